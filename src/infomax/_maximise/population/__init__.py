"""The population that carries the most information at finite noise."""

from ._verb import optimal_population

__all__ = ["optimal_population"]
