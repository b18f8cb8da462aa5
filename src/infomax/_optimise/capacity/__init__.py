"""The most information that a noisy neuron can carry, whatever its stimulus and curve.

`search` takes the rates within `reach`, lays levels over them (`start`), and improves those by the
`narrow` or the `wide` method. `newton` moves a `candidate` on a `channel` within its `budget`, and
`bound` says how much any other could gain. Amounts are in nats until `_verb` makes the `result`.
"""

from .api import capacity, capacity_bound, one_neuron_noise, solve_capacity
from .result import Capacity

__all__ = ["Capacity", "capacity", "capacity_bound", "one_neuron_noise", "solve_capacity"]
