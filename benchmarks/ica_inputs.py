"""Mixtures whose sources are known, and the scores of an unmixing."""

import numpy as np
from scipy import signal, stats

from . import data

KINDS = {
    "Laplace": lambda rng, size: rng.laplace(size=size),
    "uniform": lambda rng, size: rng.uniform(size=size),
    "exponential": lambda rng, size: rng.exponential(size=size),
    "bimodal": lambda rng, size: rng.choice([-1, 1], size) + 0.4 * rng.normal(size=size),
    "t3": lambda rng, size: rng.standard_t(3, size),
    "gamma(4)": lambda rng, size: rng.gamma(4, size=size),
}


def mixture(n_sources, n_samples, seed, kinds=None):
    """Return samples × channels and the mixing matrix of sources with unit variance."""
    rng, kinds = np.random.default_rng(seed), kinds or [*KINDS.values()]
    sources = np.array([kinds[(seed + i) % len(kinds)](rng, n_samples) for i in range(n_sources)])
    mixing = rng.normal(size=(n_sources, n_sources))
    return (sources / sources.std(axis=1, keepdims=True)).T @ mixing.T, mixing


def autocorrelated(kind, pole):
    """Return a kind of source that is low-passed, and keeps the distribution of its values."""

    def draw(rng, size):
        smooth = signal.lfilter([1], [1, -pole], rng.normal(size=size))
        return np.sort(kind(rng, size))[smooth.argsort().argsort()]

    return draw


def lengthened(x, n_samples):
    """Return new samples with a recording's covariance, autocorrelation and dependent sources.

    Each stretch is the recording plus a weaker copy of it at another lag.
    """
    rng = np.random.default_rng(0)
    lags = rng.integers(len(x), size=(-(-n_samples // len(x)), 2))
    parts = [np.roll(x, a, axis=0) + 0.3 * np.roll(x, b, axis=0) for a, b in lags]
    return np.vstack(parts)[:n_samples]


def white(x):
    mean, matrix = data.whitener(x)
    return (x - mean) @ matrix.T


def amari(product):
    """Return the Amari distance of unmixing @ mixing from a scaled permutation."""
    size = np.abs(product)
    excess = [(size.sum(axis=axis) / size.max(axis=axis) - 1).mean() for axis in (0, 1)]
    return float(np.mean(excess))


def crosstalk(product):
    """Return the share of each component's power that comes from other sources than its own."""
    return 1 - (product**2).max(axis=1) / (product**2).sum(axis=1)


def mir(unmixing, w):
    """Return the mutual information reduction over the whitened data `w`, in bits."""
    before, after = (
        stats.differential_entropy(rows, axis=1, method="vasicek").sum()
        for rows in (w.T.copy(), unmixing @ w.T)
    )
    return float(before - after + np.linalg.slogdet(unmixing)[1]) / np.log(2)
