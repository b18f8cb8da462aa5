"""Noise models: how a response scatters around its rate."""

from ._counts import Binomial, Counts, NegativeBinomial, Poisson
from ._gaussian import Gaussian, as_noise
from ._lattice import ResponseSplit
from ._noise import MODELS, Noise
from ._renewal import Renewal
from ._separate import Separate
from ._tabulated import Tabulated

__all__ = [
    "MODELS",
    "Binomial",
    "Counts",
    "Gaussian",
    "NegativeBinomial",
    "Noise",
    "Poisson",
    "Renewal",
    "ResponseSplit",
    "Separate",
    "Tabulated",
    "as_noise",
]
