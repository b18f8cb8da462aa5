"""Long inputs for ICA, made from short recordings."""

import numpy as np


def lengthened(x, n_samples):
    """Return new samples with a recording's covariance, autocorrelation and dependent sources.

    Each stretch is the recording plus a weaker copy of it at another lag.
    """
    rng = np.random.default_rng(0)
    lags = rng.integers(len(x), size=(-(-n_samples // len(x)), 2))
    parts = [np.roll(x, a, axis=0) + 0.3 * np.roll(x, b, axis=0) for a, b in lags]
    return np.vstack(parts)[:n_samples]
