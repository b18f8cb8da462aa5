"""Errors, checks, results, files, progress and shared numerics. Knows nothing of neurons."""
