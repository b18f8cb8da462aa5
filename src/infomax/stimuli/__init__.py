"""Stimuli: the distribution of x."""

from ._combined import Independent, Mixture
from ._continuous import Distribution, Gaussian, Multivariate
from ._convert import as_stimulus
from ._points import Discrete, Samples
from ._stimulus import Stimulus

__all__ = [
    "Discrete",
    "Distribution",
    "Gaussian",
    "Independent",
    "Mixture",
    "Multivariate",
    "Samples",
    "Stimulus",
    "as_stimulus",
]
