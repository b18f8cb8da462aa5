"""Stimuli: the distribution of x."""

from ._composite import Independent, Mixture, as_stimulus
from ._densities import Distribution, Gaussian, Multivariate, Piecewise
from ._samples import Samples
from ._stimulus import Affine, Discrete, Stimulus

__all__ = [
    "Affine",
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
