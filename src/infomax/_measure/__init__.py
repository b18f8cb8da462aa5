"""How much information a response carries. Knows nothing of optimisers."""
