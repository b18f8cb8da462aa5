"""The tuning curve with which one neuron carries the most information.

`api` poses a `task` for each polarity, and hands it to the search for the family that is asked for:
`staircases`, `splines`, or `parametric` for a given shape.
"""

from .api import optimal_tuning

__all__ = ["optimal_tuning"]
