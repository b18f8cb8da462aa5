"""Known sources for the tests and benchmarks of `ica`, and how well a fit recovers them."""

import numpy as np
from scipy import signal, stats

KINDS = {
    "Laplace": lambda rng, size: rng.laplace(size=size),
    "uniform": lambda rng, size: rng.uniform(size=size),
    "exponential": lambda rng, size: rng.exponential(size=size),
    "bimodal": lambda rng, size: rng.choice([-1, 1], size) + 0.4 * rng.normal(size=size),
    "t3": lambda rng, size: rng.standard_t(3, size),
    "gamma(4)": lambda rng, size: rng.gamma(4, size=size),
}


def gaussian(rng, size):
    return rng.normal(size=size)


def autocorrelated(kind, pole):
    """Return a kind of source that is low-passed, and keeps the distribution of its values."""

    def draw(rng, size):
        smooth = signal.lfilter([1], [1, -pole], rng.normal(size=size))
        return np.sort(kind(rng, size))[smooth.argsort().argsort()]

    return draw


def mixture(n_samples=8000, n_sources=4, n_channels=None, seed=0):
    """Return channels and the Laplace, uniform, exponential and t₃ sources that make them."""
    rng = np.random.default_rng(seed)
    draws = [KINDS[name] for name in ("Laplace", "uniform", "exponential", "t3")]
    sources = np.column_stack([draws[i % 4](rng, n_samples) for i in range(n_sources)])
    sources = (sources - sources.mean(axis=0)) / sources.std(axis=0)
    return sources @ rng.normal(size=(n_sources, n_channels or n_sources)), sources


def square_mixture(n_sources, n_samples, seed, kinds=None):
    """Return samples × channels and the mixing matrix of sources with unit variance."""
    rng, kinds = np.random.default_rng(seed), kinds or [*KINDS.values()]
    sources = np.array([kinds[(seed + i) % len(kinds)](rng, n_samples) for i in range(n_sources)])
    mixing = rng.normal(size=(n_sources, n_sources))
    return (sources / sources.std(axis=1, keepdims=True)).T @ mixing.T, mixing


def white(x):
    """Return the symmetrically whitened channels."""
    variances, axes = np.linalg.eigh(np.cov(x.T, bias=True))
    return (x - x.mean(axis=0)) @ (axes / np.sqrt(variances)) @ axes.T


def leak(found, sources):
    """Return the largest share of a source's best component that is made of the other sources."""
    centred = sources - sources.mean(axis=0)
    powers = np.linalg.lstsq(centred / centred.std(axis=0), found - found.mean(axis=0))[0] ** 2
    best = np.abs(np.corrcoef(sources.T, found.T)[: len(powers), len(powers) :]).argmax(axis=1)
    return np.max(1 - powers[np.arange(len(powers)), best] / powers[:, best].sum(axis=0))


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
