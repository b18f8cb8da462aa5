"""The population that carries the most information at finite noise.

`_request` checks the `_problem`. A `_layer` holds the `_filters` and `_shapes` of all neurons, in a
white `_space`. `_plan` chooses what the `_climbers` of a `_search` maximise: the true information
of a `_channel` on `_nodes`, or a `_surrogate`. `_amplitudes` then meets the limits exactly, and
`_ceilings` gives the gap. Linear neurons need no search: see `_water`.
"""

from .api import optimal_population

__all__ = ["optimal_population"]
