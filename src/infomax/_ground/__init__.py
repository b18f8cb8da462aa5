"""Errors, input checks, results, progress and shared numerics. Knows nothing of neurons."""
