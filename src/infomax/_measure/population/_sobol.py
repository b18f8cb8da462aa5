"""Quadrature in several dimensions on scrambled Sobol points. May raise `TooFineError`."""

import numpy as np
from scipy.special import entr, ndtri

from ..._core.checks import Array
from ..._core.numerics import blocks
from ..._core.quadrature import sobol
from ..._core.results import LN2
from ..._encoder import Encoder
from ._channel import Channel
from ._drives import Drives, upstream_noise
from ._estimate import Estimate, Goal, margin
from ._nodes import Nodes, TooFineError
from ._outcomes import Outcomes, halves, independent_rates
from ._quadrature import simulated

_REPEATS = 8
_MOST_NEURONS = 16
_ORDER = 6


def _points(parts: list[Drives], power: int, rng: np.random.Generator) -> Nodes:
    """Return about 2 ** `power` noiseless drives, shared among the parts."""
    drives, weights = [], []
    for part in parts:
        own = max(power + round(np.log2(part.share)), 3)
        uniform = sobol(2**own, part.dimension, rng) if part.dimension else np.empty((1, 0))
        count = len(part.sources)
        sources = [source.ppf(q) for source, q in zip(part.sources, uniform.T, strict=False)]
        drives.append(
            part.at(np.reshape(sources, (count, len(uniform))).T, ndtri(uniform[:, count:]))
        )
        weights.append(np.full(len(uniform), part.share / len(uniform)))
    return Nodes(np.concatenate(weights), np.vstack(drives))


def over_patterns(encoder: Encoder, parts: list[Drives], goal: Goal) -> Estimate:
    """Sum over every pattern of a few neurons' responses, with any stimulus and noise."""
    if encoder.n_neurons > _MOST_NEURONS:
        raise TooFineError
    noise, rng = upstream_noise(encoder), goal.rng
    pilot = _points([part.blurred(noise) for part in parts], 12, rng).drive
    pilot = np.vstack([pilot, 1.5 * pilot - 0.5 * np.median(pilot, axis=0)])  # To cover the tails.
    alone, rate = independent_rates(encoder, pilot)
    outcomes = [Outcomes(alone.neuron(i), column, 4e6) for i, column in enumerate(rate.T)]
    patterns = float(np.prod([float(len(each)) for each in outcomes]))
    per_point = sum(each.seconds for each in outcomes) + 1e-8 * patterns**0.5 + 6e-11 * patterns

    best, spent = None, 0.0
    for level in range(12):
        outer, inner = (7 + level, 6 + level) if noise.size else (11 + level, 0)
        spent += _REPEATS * 2**outer * (2**inner * per_point + bool(inner) * 4e-8 * patterns)
        if spent > goal.seconds / 3 or patterns > 4e6:
            break
        repeats = [
            _entropies(encoder, outcomes, _points(parts, outer, rng), noise, inner, rng)
            for _ in range(_REPEATS)
        ]
        marginals, given, given_by_half = map(np.array, zip(*repeats, strict=True))
        each = entr(marginals).sum(axis=1) - given
        # The entropy of an estimated distribution is too low, by more for fewer points.
        pooling = entr(marginals.mean(axis=0)).sum() - entr(marginals).sum(axis=1).mean()
        halving = np.mean(given - given_by_half)
        error = margin(each.var(ddof=1) / _REPEATS, _REPEATS) + pooling + halving
        error += 10 / (_REPEATS * 2 ** (outer + inner))  # For what lies between the points.
        best = Estimate.exactly(each.mean() + pooling - halving / 2, "quadrature").widened(error)
        if goal.is_done(error, 0.003 if inner else 0.001, spent):
            break
    if best is None:
        raise TooFineError
    return best


def _entropies(
    encoder: Encoder,
    outcomes: list[Outcomes],
    nodes: Nodes,
    noise: Array,
    power: int,
    rng: np.random.Generator,
) -> tuple[Array, float, float]:
    """Return p(n), H[n | x], and H[n | x] as half of the 2 ** `power` draws of noise give it."""
    uniform = sobol(2**power, noise.shape[1], rng) if power else np.empty((1, 0))
    digits = (uniform * 2**30).astype(np.int64)
    marginal, given, given_by_half = np.zeros(1), 0.0, 0.0
    for rows in blocks(len(nodes.prior), len(uniform) * sum(map(len, outcomes)) / 4):
        prior = nodes.prior[rows]
        # Flipping digits gives each stimulus its own draws, as evenly spread as the original.
        flipped = digits ^ rng.integers(2**30, size=(len(prior), 1, noise.shape[1]))
        drive = nodes.drive[rows, None] + ndtri((flipped + 0.5) / 2**30) @ noise.T
        rate = independent_rates(encoder, drive.reshape(-1, encoder.n_neurons))[1]
        tables = [each.probabilities(column) for each, column in zip(outcomes, rate.T, strict=True)]
        first, second = halves(tables)
        if not power:
            marginal = marginal + (first * prior @ second.T).ravel()
            given = given_by_half = given + sum(prior @ _entropy(table.T) for table in tables)
            continue
        first, second = (half.reshape(len(half), len(prior), 2, -1) for half in (first, second))
        by_half = np.moveaxis(first, 0, 2) @ np.moveaxis(second, 0, 3) / first.shape[-1]
        by_half = by_half.reshape(len(prior), 2, -1)
        whole = by_half.mean(axis=1)
        marginal = marginal + prior @ whole
        given += prior @ _entropy(whole)
        given_by_half += prior @ _entropy(by_half).mean(axis=1)
    return marginal, given, given_by_half


def _entropy(probabilities: Array) -> Array:
    return -np.vecdot(probabilities, np.log(probabilities + 1e-300))


def on_plane(encoder: Encoder, parts: list[Drives], goal: Goal) -> Estimate:
    """Integrate over two dimensions for simulated responses, without upstream noise."""
    for power in range(10, 15):
        sets = [_points(parts, power, goal.rng) for _ in range(2)]
        drive = np.vstack([each.drive for each in sets])
        prior = np.concatenate([each.prior for each in sets]) / 2
        channel = Channel(encoder, Nodes(prior, drive), _ORDER)
        # Fine enough nodes leave the response unable to tell from which set its stimulus came.
        in_first = channel.pooled(prior * (np.arange(len(prior)) < len(prior) / 2))
        told = np.full(500, LN2)
        for rows, logs in channel.simulate(channel.stratified(len(told), goal.rng), goal.rng):
            chance = np.minimum(channel.ratios(logs) @ in_first, 1)
            told[rows] -= entr(chance) + entr(1 - chance)
        lost = max(told.mean(), 0)  # Also what doubling the nodes gained, and about what is left.
        if 4 * lost <= goal.error(0.02):
            return simulated(channel, drive, goal, 1.5 * lost, bits=0.01 + 2 * lost).widened(
                0, lost
            )
        if 4 * lost > goal.error(0.02) * 2 ** (15 - power):
            break
    raise TooFineError
