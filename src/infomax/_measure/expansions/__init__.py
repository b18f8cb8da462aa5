"""The approximations of S. Marzen's note: small noise, its B² term, and a peaked stimulus.

`model` keeps the directions that the neurons see, and averages over them. `geometry` gives the
leading order at each point, and `corrections` the terms beyond it. `api` sums them, and says how
far to trust the sum. Amounts are in nats.
"""

from .api import approximate

__all__ = ["approximate"]
