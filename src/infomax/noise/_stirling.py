"""Parts of a log-likelihood that keep their digits however large the count (Loader 2000)."""

import numpy as np
from scipy.special import gammaln, xlogy

from .._core.checks import Array


def log_peak(count: Array | float) -> Array:
    """Return the Poisson log-probability of `count` when that is also the mean."""
    small, large = np.clip(count, 0, 30), np.maximum(count, 30.0)
    inverse = large**-2
    series = (1 / 12 - (1 / 360 - (1 / 1260 - inverse / 1680) * inverse) * inverse) / large
    direct = xlogy(small, small) - small - gammaln(small + 1)
    value = np.where(small < 30, direct, -0.5 * np.log(2 * np.pi * large) - series)
    return np.where(np.less(count, 0), -np.inf, value)


def log_ratio(surplus: Array, mean: Array) -> Array:
    """Return log((`mean` + `surplus`) / `mean`), kept finite where either is zero."""
    return np.log1p(np.maximum(surplus / np.maximum(mean, 1e-250), 1e-16 - 1))
