"""Ways out of saddles and poor local optima, which no small step leaves.

Each returns a new unmixing matrix to descend from, or None if it finds nothing clearly better.
"""

from dataclasses import dataclass

import numpy as np

from .._core.checks import Array
from .arrays import double, namespace
from .entropy import entropies
from .feed import Block, Feed, Sums, add_up
from .lbfgs import lowest_eigenvalues
from .passes import sources

_ANGLES = np.array([1, 2, 3, 5, 6, 7]) * np.pi / 8
_MOST_PAIRS = 16
_BLUR = 0.25
"""Entropies are compared at this resolution, or an exact lattice would beat any near miss."""
_NEARLY_GAUSSIAN = 0.02
"""Nats below a Gaussian's entropy."""


@dataclass(frozen=True, eq=False)
class _Sizes:
    """Sums |y| and |y| |y|ᵀ, whose correlations show which sources are still mixed."""

    directions: Array

    def __call__(self, block: Block) -> Sums:
        xp, sizes = namespace(block), map(abs, sources(self.directions, block, precise=False))
        return add_up({"sum": double(xp.sum(a, axis=1)), "outer": double(a @ a.T)} for a in sizes)


@dataclass(frozen=True, eq=False)
class _Moments:
    """Sums y and y yᵀ, weighted by |y|² less its mean: these point to skew and to kurtosis."""

    directions: Array

    def __call__(self, block: Block) -> Sums:
        return add_up(map(self._tile, sources(self.directions, block, precise=False)))

    def _tile(self, y: Block) -> Sums:
        excess = namespace(y).sum(y * y, axis=0) - len(y)
        return {"third": double(y @ excess), "fourth": double((y * excess) @ y.T)}


def off_saddles(unmixing: Array, curvature: Array, n_samples: int) -> Array | None:
    """Turn by 45° each pair of sources between which the loss curves downwards."""
    depth = -lowest_eigenvalues(curvature) - 0.01 - 3 / np.sqrt(n_samples)
    pairs = _best_pairs(depth)
    return _turned(unmixing, pairs, np.full(len(pairs), np.pi / 4)) if len(pairs) else None


def to_lower_entropy(feed: Feed, sample: Feed, unmixing: Array, rounding: Array) -> Array | None:
    """Look for directions of lower entropy than the sources have, and judge them on `sample`."""
    noise = rounding + _BLUR**2 * np.eye(len(unmixing))
    now = entropies(sample, _unit(unmixing), noise)
    better = _unmix_pairs(sample, unmixing, now, noise)
    return _uncover(feed, sample, unmixing, now, noise) if better is None else better


def _unmix_pairs(sample: Feed, unmixing: Array, now: Array, noise: Array) -> Array | None:
    """Turn dependent pairs. A learned density can fit their mixture, as of two bimodal sources."""
    unit, count = _unit(unmixing), sample.n_samples
    sums = sample.sum(_Sizes(unit))
    covariance = sums["outer"] / count - np.outer(sums["sum"], sums["sum"]) / count**2
    spread = np.sqrt(np.maximum(covariance.diagonal(), 1e-4))
    pairs = _best_pairs(np.abs(covariance) / np.outer(spread, spread) - 4 / np.sqrt(count))
    if not len(pairs):
        return None
    circle = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
    turned = entropies(sample, _unit(np.vstack(circle @ unit[pairs])), noise)
    gains = now[pairs].sum(axis=1)[:, None] - turned.reshape(len(pairs), 2, -1).sum(axis=1)
    best = np.argsort(-gains.max(axis=1))[: np.sum(gains.max(axis=1) > 2 * _margin(sample))]
    return (
        _turned(unmixing, pairs[best], _ANGLES[gains[best].argmax(axis=1)]) if len(best) else None
    )


def _uncover(feed: Feed, sample: Feed, unmixing: Array, now: Array, noise: Array) -> Array | None:
    """Find a source that is spread over nearly Gaussian ones too thinly to show in the gradient."""
    unit = _unit(unmixing)
    gaussian = np.log(2 * np.pi * np.e * (1 + np.vecdot(unit @ noise, unit))) / 2
    plain = gaussian - now < _NEARLY_GAUSSIAN + _margin(sample)
    if plain.sum() < 2:
        return None
    sums = feed.sum(_Moments(unit[plain]))
    axes = np.linalg.eigh(sums["fourth"])[1].T
    weights = _unit(np.vstack([axes[:2], axes[-1], sums["third"] + 1e-30]))
    found = entropies(sample, _unit(weights @ unit[plain]), noise)
    if found.min() > now[plain].min() - _margin(sample):
        return None
    # A reflection makes that direction a source, and moves the others least.
    normal = weights[found.argmin()]
    nearest = np.abs(normal).argmax()
    normal[nearest] += np.sign(normal[nearest])
    unit[plain] -= np.outer(normal, normal @ unit[plain]) * (2 / (normal @ normal))
    return _unit(unit) * np.linalg.norm(unmixing, axis=1, keepdims=True)


def _margin(sample: Feed) -> float:
    """Return how much entropy a source must lose for the loss not to be chance."""
    return 0.003 + sample.n_samples**-0.5


def _unit(rows: Array) -> Array:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _best_pairs(scores: Array) -> Array:
    """Return the pairs with the highest positive scores, one to a row, best first."""
    ranked = np.triu(scores, 1).ravel()
    best = np.flatnonzero(ranked > 0)
    best = best[np.argsort(-ranked[best])[:_MOST_PAIRS]]
    return np.column_stack(np.divmod(best, len(scores)))


def _turned(unmixing: Array, pairs: Array, angles: Array) -> Array:
    """Turn each pair that shares no source with an earlier one, and keep each row's scale."""
    unit, free = _unit(unmixing), np.ones(len(unmixing), bool)
    for pair, cos, sin in zip(pairs, np.cos(angles), np.sin(angles), strict=True):
        if free[pair].all():
            unit[pair], free[pair] = [[cos, sin], [-sin, cos]] @ unit[pair], False
    return _unit(unit) * np.linalg.norm(unmixing, axis=1, keepdims=True)
