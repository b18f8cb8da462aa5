"""The tuning curve with which one neuron carries the most information."""

from ._verb import optimal_tuning

__all__ = ["optimal_tuning"]
