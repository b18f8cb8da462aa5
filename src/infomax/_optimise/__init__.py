"""The encoders that carry the most information. Knows nothing of files or plots."""
