"""The most information that a noisy neuron can carry, whatever its stimulus and curve.

`search` lays levels over the rates that matter, and `newton` improves them. `candidate` gives their
information, and a bound on how much any others could gain. Amounts are in nats until `api` reports
them. A *position* is a rate in the coordinate of `Noise.stabilise`, where the noise has unit size.
"""

from .api import Capacity, capacity, capacity_bound, one_neuron_noise, solve_capacity
from .search import span, useful_top

__all__ = [
    "Capacity",
    "capacity",
    "capacity_bound",
    "one_neuron_noise",
    "solve_capacity",
    "span",
    "useful_top",
]
