"""Known sources for the tests of `ica`, and how well a fit recovers them."""

import numpy as np


def mixture(n_samples=8000, n_sources=4, n_channels=None, seed=0):
    """Return channels and the Laplace, uniform, exponential and t₃ sources that make them."""
    rng = np.random.default_rng(seed)
    draws = [
        rng.laplace,
        rng.uniform,
        rng.exponential,
        lambda size: rng.standard_t(3, size),
    ]
    sources = np.column_stack([draws[i % 4](size=n_samples) for i in range(n_sources)])
    sources = (sources - sources.mean(axis=0)) / sources.std(axis=0)
    return sources @ rng.normal(size=(n_sources, n_channels or n_sources)), sources


def leak(found, sources):
    """Return the largest share of a source's best component that is made of the other sources."""
    centred = sources - sources.mean(axis=0)
    powers = np.linalg.lstsq(centred / centred.std(axis=0), found - found.mean(axis=0))[0] ** 2
    best = np.abs(np.corrcoef(sources.T, found.T)[: len(powers), len(powers) :]).argmax(axis=1)
    return np.max(1 - powers[np.arange(len(powers)), best] / powers[:, best].sum(axis=0))
