"""Ways out of saddles and poor local optima, which no small step leaves.

They are one mechanism: propose to recombine some sources, and accept what improves the objective.
No proposal lowers the determinant, so the objective is a sum of one cost for each source.

    proposal            finds                                    cost
    `_saddles`          pairs with negative curvature            energy under the fixed density
    `_shared_events`    mixtures of mostly silent sources        log of the events' summed size
    `_dependent_pairs`  mixtures that a learned density fits     entropy
    `_hidden_modes`     multimodal ones with Gaussian kurtosis   entropy
    `_shears`           a mixture that holds another component   entropy
    `_hidden_sources`   a source spread over Gaussian ones       entropy

`pinned_start` is for the one trap that the objective cannot show: a few huge pulses.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy  # Its modules load on first use, which most fits never make.

from .._core.checks import Array
from .backend import Block, Sums, column_sums, namespace, row_sums
from .densities import SPARSE, Density
from .descent import lowest_eigenvalues
from .passes import (
    Feed,
    OverSources,
    averaged,
    energies,
    entropies,
    pair_cumulants,
    product,
    unit_rows,
)

_MOST_PAIRS = 16
"""Pairs that are tried at a time. Each adds up to six rows to the pass that judges them."""
_LEAST_DEPTH, _DEPTH_ERRORS = 0.01, 3
"""A saddle's curvature is below zero by the first, and by the second in units of 1 / √N."""
_CORRELATION_ERRORS = 4
"""Standard errors by which a pair must correlate. Chance does so once in 16,000 pairs."""
_LEAST_VARIANCE = 1e-4
"""Stands in for that of a binary source's size, which is constant."""
_CORRELATED = 0.3
"""A source correlates by more with a sum of up to ten that holds it."""
_ANGLES = np.array([1, 2, 3]) * np.pi / 8
"""A quarter turn only swaps a pair, so these leave it within 11° of any direction."""
BLUR = 0.25
"""Entropies are compared at this resolution, or an exact lattice would beat any near miss."""
_LEAST_GAIN = 0.003
"""Nats for each source, beyond the sampling error, without which a new descent is not worth it."""
_NEARLY_GAUSSIAN = 0.02
"""Nats below a Gaussian's entropy. Laplace's density is 0.07 below it."""
_DULL, _BLURRED_MODES = 0.4, 0.15
"""A kurtosis too small to guide a fit, and more nats than a sum of two such sources keeps."""
_MOST_SHARED = 0.2
"""Mixtures of such sources share less kurtosis with the others. EEG shares more, and is spared."""
_FEWEST_HIDING, _RIPPLE_STEPS = 3, 10
"""Turns find the modes of a pair. These steps find some of two dozen, and the descent the rest."""
_SILENT, _LEAST_TURN = 4, 0.03
"""A source's deviation over its mean size if it is active a sixteenth of the time, and the radians
that mix in 0.1% of another. That adds about as many nats, which is the gain that is asked for."""
_SPREAD = 0.02
"""The share of a pulse's power that may lie outside its own component."""
_BENEATH = 4
"""The samples beneath the pulses blur their mean by up to this many times the usual variance."""

_Cost: TypeAlias = Callable[[Array, Array], Array]
"""Takes directions in rows and the sources that they would become, and gives the nats of each."""


class _Recombination(NamedTuple):
    """A `matrix` that recombines `sources`. Its rows `judged` must beat the best of those."""

    sources: Array
    matrix: Array
    judged: Array


def off_saddles(feed: Feed, unmixing: Array, density: Density, curvature: Array) -> Array | None:
    """Return better weights for fixed densities, or None if there is no saddle to leave."""
    if not (proposals := _saddles(curvature, feed.n_samples)):
        return None
    gains = np.linalg.norm(unmixing, axis=1, keepdims=True)

    def cost(directions: Array, numbers: Array) -> Array:
        own = density.arranged(numbers, np.ones(len(numbers)))
        nats = energies(feed, gains[numbers] * unit_rows(directions), own)
        return nats + np.log(np.linalg.norm(directions, axis=1))

    now = cost(unit_rows(unmixing), np.arange(len(unmixing)))
    return _improved(unmixing, proposals, cost, now, margin=0)


def to_lower_entropy(
    feed: Feed, sample: Feed, unmixing: Array, density: Density, rounding: Array
) -> Array | None:
    """Return better weights for learned densities, as judged on `sample`, or None."""
    unit, noise = unit_rows(unmixing), rounding + BLUR**2 * np.eye(len(unmixing))
    margin = _LEAST_GAIN + sample.n_samples**-0.5

    def cost(directions: Array, numbers: Array) -> Array:
        return entropies(sample, unit_rows(directions), noise)

    def sheared_cost(directions: Array, numbers: Array) -> Array:
        return cost(directions, numbers) + np.log(np.linalg.norm(directions, axis=1))

    now = cost(unit, np.arange(len(unit)))
    structure = np.log(2 * np.pi * np.e * (1 + np.vecdot(unit @ noise, unit))) / 2 - now
    sums = sample.sum(OverSources(unmixing, partial(_features, density)))
    means = averaged(sums, sample.n_samples)
    better = _improved(unmixing, _dependent_pairs(means, sample.n_samples), cost, now, margin)
    if better is None:
        modes = _hidden_modes(sample, unmixing, means["fourth"], structure)
        better = _improved(unmixing, modes, cost, now, margin)
    if better is None:
        better = _improved(unmixing, _shears(unmixing), sheared_cost, now, margin)
    if better is not None:
        return better
    plain = np.flatnonzero(structure < _NEARLY_GAUSSIAN + margin)
    return _improved(unmixing, _hidden_sources(feed, unit, plain), cost, now, margin)


def apart_by_events(feed: Feed, unmixing: Array) -> Array | None:
    """Return better weights for mostly silent sources under learned densities, or None.

    They are judged by their events' summed size, since entropies miss so few. Where sensor noise
    is what mixed them, a descent would only mix them again, so this comes after its correction.
    """

    def cost(directions: Array, numbers: Array) -> Array:
        return np.log1p(feed.sum(OverSources(unit_rows(directions), _event_sizes))["size"])

    # Learned densities have a mean size of about 1.
    silent = np.flatnonzero(np.linalg.norm(unmixing, axis=1) > _SILENT)
    if not (proposals := _shared_events(feed, unmixing, silent)):
        return None
    return _improved(unmixing, proposals, cost, cost(unmixing, silent), _LEAST_TURN)


def _improved(
    unmixing: Array, proposals: list[_Recombination], cost: _Cost, now: Array, margin: float
) -> Array | None:
    """Make the proposals that gain over `margin` a source, best first, or return None.

    The sources cost `now`. None is turned twice, and each keeps its scale.
    """
    if not proposals:
        return None
    unit = unit_rows(unmixing)
    directions = np.vstack([each.matrix[each.judged] @ unit[each.sources] for each in proposals])
    costs = cost(directions, np.concatenate([each.sources[each.judged] for each in proposals]))
    counts = np.array([len(each.judged) for each in proposals])
    before = [np.sort(now[each.sources])[: len(each.judged)].sum() for each in proposals]
    gains = (before - np.add.reduceat(costs, np.cumsum(counts) - counts)) / counts

    free = np.ones(len(unit), bool)
    for number in np.argsort(-gains)[: np.sum(gains > margin)]:
        chosen, matrix, _ = proposals[number]
        if free[chosen].all():
            unit[chosen], free[chosen] = matrix @ unit[chosen], False
    return None if free.all() else unit_rows(unit) * np.linalg.norm(unmixing, axis=1, keepdims=True)


def _saddles(curvature: Array, n_samples: int) -> list[_Recombination]:
    """Propose to turn the pairs between which the loss curves downwards."""
    depth = -lowest_eigenvalues(curvature) - _LEAST_DEPTH - _DEPTH_ERRORS / np.sqrt(n_samples)
    return _pair_turns(depth)


def _shared_events(feed: Feed, unmixing: Array, silent: Array) -> list[_Recombination]:
    """Propose Jacobi's turn of each `silent` pair, to its highest sum of fourth moments."""
    if len(silent) < 2:
        return []
    sums = feed.sum(OverSources(unit_rows(unmixing[silent]), _pair_moments))
    own, odd = sums["fourth"].diagonal(), sums["cubes"] - sums["cubes"].T
    angles = np.arctan2(4 * odd, own + own[:, None] - 6 * sums["fourth"]) / 4
    return [
        _Recombination(silent[pair], _turn(angles[*pair]), np.arange(2))
        for pair in _best_pairs(np.abs(angles) - _LEAST_TURN)
    ]


def _dependent_pairs(means: Sums, n_samples: int) -> list[_Recombination]:
    """Propose to turn the pairs whose sizes or energies correlate.

    Sizes show mixed bimodal sources. Energies show that the modes of others are rare together.
    """
    correlations = []
    for name in ("size", "energy"):
        covariance = means[f"{name} outer"] - np.outer(means[name], means[name])
        spread = np.sqrt(np.maximum(covariance.diagonal(), _LEAST_VARIANCE))
        correlations.append(np.abs(covariance) / np.outer(spread, spread))
    return _pair_turns(np.maximum(*correlations) - _CORRELATION_ERRORS / np.sqrt(n_samples))


def _hidden_modes(
    sample: Feed, unmixing: Array, fourth: Array, structure: Array
) -> list[_Recombination]:
    """Propose the sources that FastICA finds with a contrast that ripples, as modes do.

    It searches the components that have a Gaussian's kurtosis, and an entropy that is only a little
    `structure` below it. Their densities cannot lead the way, since mixtures have no ripple.
    """
    unit, variances = unit_rows(unmixing), np.vecdot(unmixing, unmixing)
    cumulants = pair_cumulants(fourth / np.outer(variances, variances), unit @ unit.T)
    dull = np.flatnonzero((np.abs(cumulants.diagonal()) < _DULL) & (structure < _BLURRED_MODES))
    shared = np.median(cumulants.sum(axis=1) - cumulants.diagonal())
    if (n := len(dull)) < _FEWEST_HIDING or shared > _MOST_SHARED:
        return []
    rows = orthogonal(np.random.default_rng(0).normal(size=(n, n)) @ unit[dull])
    for _ in range(_RIPPLE_STEPS):
        sums = sample.sum(OverSources(rows, _ripples))
        step = sums["moments"] - np.diag(sums["slope"])
        rows = orthogonal(step) @ rows
    strengths = np.abs(step.diagonal())
    found = np.flatnonzero(strengths >= strengths.max() / 2)
    return [_Recombination(dull, rows @ np.linalg.pinv(unit[dull]), found)]


def orthogonal(matrix: Array) -> Array:
    """Return the nearest matrix with orthonormal rows."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return left @ right


def _ripples(y: Block) -> Sums:
    """Sum g(y) yᵀ and g′(y) for the fifth Hermite function, which ripples like sin 3y."""
    q = y * y * 2
    bell, fifth = namespace(y).exp(q * -0.25), (q - 10) * q + 15
    slope = (((q - 6) * q + 3) * 5 - q * fifth * 0.5) * bell
    return {"moments": product(y * fifth * bell, y), "slope": row_sums(slope)}


def _shears(unmixing: Array) -> list[_Recombination]:
    """Propose to take one dense source out of another with which it correlates.

    Sparse ones correlate through sensor noise, and would gain by mixing to cancel it.
    """
    unit, dense = unit_rows(unmixing), np.linalg.norm(unmixing, axis=1) < SPARSE
    correlation = unit @ unit.T * np.outer(dense, dense)
    return [
        _Recombination(both, np.array([[1, -correlation[*pair]], [0, 1]]), np.arange(2))
        for pair in _best_pairs(np.abs(correlation) - _CORRELATED)
        for both in (pair, pair[::-1])
    ]


def _best_pairs(scores: Array) -> Array:
    """Return the pairs with the highest positive scores."""
    rows, columns = np.nonzero(scores > 0)
    pairs = np.column_stack([rows, columns])[rows < columns]
    return pairs[np.argsort(-scores[pairs[:, 0], pairs[:, 1]])[:_MOST_PAIRS]]


def _pair_turns(scores: Array) -> list[_Recombination]:
    """Return each turn of the best pairs."""
    return [
        _Recombination(pair, _turn(angle), np.arange(2))
        for pair in _best_pairs(scores)
        for angle in _ANGLES
    ]


def _turn(angle: float) -> Array:
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def _hidden_sources(feed: Feed, unit: Array, plain: Array) -> list[_Recombination]:
    """Propose as sources the most kurtotic and skewed directions among the nearly Gaussian `plain`.

    A source may be spread over them too thinly to show in the gradient.
    """
    if len(plain) < 2:
        return []
    sums = feed.sum(OverSources(unit[plain], _weighted_moments))
    axes = np.linalg.eigh(sums["fourth"])[1].T
    directions = [axes[0], axes[1], axes[-1]]
    if sums["third"].any():
        directions.append(sums["third"] / np.linalg.norm(sums["third"]))
    return [_reflection(plain, direction) for direction in directions]


def _reflection(numbers: Array, direction: Array) -> _Recombination:
    """Return Householder's, which makes `direction` a source and moves the others least."""
    nearest, normal = np.abs(direction).argmax(), direction.copy()
    normal[nearest] += np.sign(normal[nearest])
    matrix = np.eye(len(normal)) - np.outer(normal, normal) * (2 / (normal @ normal))
    return _Recombination(numbers, matrix, np.array([nearest]))


def _features(density: Density, y: Block) -> Sums:
    """Sum |y| and the energy, the outer product of each, and that of y²."""
    features = {"size": abs(y), "energy": density.energy(y)}
    sums = {name: row_sums(each) for name, each in features.items()} | _fourth_moments(y)
    return sums | {f"{name} outer": product(each, each) for name, each in features.items()}


def _event_sizes(y: Block) -> Sums:
    """Sum what lies beyond one deviation, which leaves out the noise and the resting level."""
    excess = abs(y) - 1
    return {"size": row_sums(excess + abs(excess))}


def _pair_moments(y: Block) -> Sums:
    return {"cubes": product(y * y * y, y)} | _fourth_moments(y)


def _weighted_moments(y: Block) -> Sums:
    """Sum y and y yᵀ, weighted by |y|² less its mean: these point to skew and to kurtosis."""
    weighted = y * (column_sums(y * y) - len(y))
    return {"third": row_sums(weighted), "fourth": product(weighted, y)}


def pinned_start(
    feed: Feed, unmixing: Array, patterns: Array, counts: Array
) -> tuple[Array, Array] | None:
    """Return an unmixing with a component for each pattern, and their numbers, if one is spread.

    A learned density's tails are so heavy that a few pulses cost little wherever they go, and the
    likelihood may spread them over many components, none of which would then remove them.
    `patterns` has the mean of `counts` pulses in each column, whitened, with the commonest first.
    """
    n, chosen = len(unmixing), list[int]()
    for number, pattern in enumerate(patterns.T):
        rest = pattern - patterns[:, chosen] @ np.linalg.lstsq(patterns[:, chosen], pattern)[0]
        if len(chosen) < n - 1 and _stands_out(rest @ rest, pattern @ pattern, n, counts[number]):
            chosen.append(number)
    powers = (unmixing @ patterns[:, chosen]) ** 2
    total = powers.sum(axis=0)
    if not _stands_out(total - powers.max(axis=0), total, n, counts[chosen]).any():
        return None
    columns, components = scipy.optimize.linear_sum_assignment((powers / total).T, maximize=True)
    mixing = np.linalg.inv(unmixing)
    mixing[:, components] = patterns[:, chosen][:, columns]
    # With the other maps at right angles to the patterns, the pulses' components are the quietest.
    others, span = np.setdiff1d(range(n), components), np.linalg.qr(patterns[:, chosen])[0]
    mixing[:, others] -= span @ (span.T @ mixing[:, others])
    start = np.linalg.inv(mixing)
    # A pattern may also be a blend of two sources, and pinning that would gather nothing.
    gathers = _shared_kurtosis(feed, start) < _shared_kurtosis(feed, unmixing) / 2
    return (start, components) if gathers else None


def _stands_out(power: Array, total: Array, n_components: int, counts: Array) -> Array:
    return power > _SPREAD * total + _BENEATH * n_components / counts


def _shared_kurtosis(feed: Feed, unmixing: Array) -> float:
    """Return the sum of the fourth cumulants between components, which shared events make large."""
    unit = unit_rows(unmixing)
    fourth = feed.sum(OverSources(unit, _fourth_moments))["fourth"] / feed.n_samples
    cumulants = np.abs(pair_cumulants(fourth, unit @ unit.T))
    return float(cumulants.sum() - cumulants.trace())


def _fourth_moments(y: Block) -> Sums:
    squares = y * y
    return {"fourth": product(squares, squares)}
