"""The approximations of S. Marzen's note: small noise, its B² term, and a peaked stimulus.

`_reduction` keeps the directions that the neurons see, and `_layer` averages over them.
`_geometry`, `_folding`, `_noise` and `_peak` give the terms, and `_verdict` says how far to trust
them. Amounts are in nats.
"""

from .api import approximate

__all__ = ["approximate"]
