"""Stimuli: the distribution of x."""

from ._combined import Independent, Mixture
from ._continuous import Distribution, Gaussian, Multivariate
from ._convert import as_stimulus
from ._points import Discrete
from ._samples import Samples
from ._scalar import Piecewise
from ._stimulus import Stimulus

__all__ = [
    "Discrete",
    "Distribution",
    "Gaussian",
    "Independent",
    "Mixture",
    "Multivariate",
    "Piecewise",
    "Samples",
    "Stimulus",
    "as_stimulus",
]
