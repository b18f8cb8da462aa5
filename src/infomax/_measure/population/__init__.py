"""The true information of many neurons. Amounts are in nats until `_measure` makes the result.

`_choice` picks among the methods:

- `_linear` is the closed form.
- `_quadrature` and `_sobol` lay `_nodes` over the stimulus; a `_channel` sums over the neurons'
  `_outcomes`, or simulates them.
- `_bounds` runs `_trials`, and estimates each response's probability with `_particles`, guided
  by `_propagation` over the posterior's `_factors` and the curves' `_inverse`; `_controls`
  narrow the error.
- `_samples` bounds it from samples alone, with `_contrast` and a fitted mixture of Gaussians.

`_sampling_error` widens the bounds where the stimulus was estimated from samples.
"""

from ._channel import Channel
from ._measure import population_information
from ._nodes import Nodes, TooFineError, blur, drives_at, line_nodes, stimulus_rule

__all__ = [
    "Channel",
    "Nodes",
    "TooFineError",
    "blur",
    "drives_at",
    "line_nodes",
    "population_information",
    "stimulus_rule",
]
