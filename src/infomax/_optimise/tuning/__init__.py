"""The tuning curve with which one neuron carries the most information."""

from .api import optimal_tuning

__all__ = ["optimal_tuning"]
