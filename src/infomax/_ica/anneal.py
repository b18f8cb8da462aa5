"""The search among optima: noisy steps on small batches, which cool until they stand still.

Real recordings have many optima, with long plateaus between them. A batch gives a step for a small
part of the cost of a pass, and its sampling noise shakes the sources out of shallow optima.

The constants were chosen on `TUNED` in `benchmarks/ica_problems.py`. The MIR there is flat in them:
other values that were tried move it about as much as different starts do.
"""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np

from .._core.checks import Array
from .densities import Density, Survey
from .feed import Feed, Sums, add_up
from .lbfgs import block_inverse
from .passes import Pass
from .solution import deviations

_STEPS_PER_WEIGHT, _STEPS_PER_SOURCE, _MOST_STEPS = 5, 40, 1800
_BATCH_PER_SOURCE, _SHORTEST_BATCH = 32, 2048
_REUSE, _FEWEST_BATCHES = 8, 32
"""A long recording lends just enough samples for each batch to be used this often."""
_RATE, _MOMENTUM = 0.1, 0.95
_FLOOR = 0.02
"""The least curvature that a step assumes, which sets the pace among nearly Gaussian sources."""
_LONGEST_KICK, _LONGEST_STEP = 0.5, 0.3
"""A batch that holds a sparse source's rare event must not throw the others off."""
_SURVEYED = 4
"""One batch in this many also gives a histogram and the curvature."""
_BROAD_ROUNDS = 12
"""Densities stay broad this long, or they would lock a mixture in, and take as long to sharpen."""
_FEWEST_ROUNDS = 8


def anneal(
    feed: Feed, unmixing: Array, density: Density, rounding: Array, first: int = 0
) -> Iterator[tuple[Array, Density]]:
    """Yield the state after each round of steps from the `first`, which refits the densities.

    Independent sources end the search early, since no other optimum can then be higher.
    """
    n = len(unmixing)
    n_steps = min(_STEPS_PER_WEIGHT * n * n, _STEPS_PER_SOURCE * n, _MOST_STEPS)
    batches = feed.batches(
        max(_BATCH_PER_SOURCE * n, _SHORTEST_BATCH), max(n_steps // _REUSE, _FEWEST_BATCHES)
    )
    n_samples, rng = sum(batch.n_samples for batch in batches), np.random.default_rng(0)
    epochs = [rng.permutation(len(batches)) for _ in range(n_steps // len(batches) + 1)]
    order = np.concatenate(epochs)

    def survey(batch: Feed) -> Sums:
        sums = batch.sum(Pass(unmixing, density, curvature=True, statistics=True))
        return sums | {"count": batch.n_samples}

    def refit(means: Sums, number: int) -> tuple[Array, Density]:
        broad = min(max(2 - number / _BROAD_ROUNDS, 0), 1)
        scales = np.linalg.norm(unmixing, axis=1), deviations(unmixing, rounding)
        change = density.adapted(Survey(means, n_samples, *scales, broad))
        assert change
        return change[1][:, None] * unmixing, change[0]

    unmixing, density = refit(_means([survey(batches[0])]), first)
    curvature = _curvature(_means([survey(batches[-1])]), unmixing)[0]
    velocity, was_independent = np.zeros((n, n)), False
    for number in count(first):
        # Rounds lengthen as the densities settle.
        start, stop = (min(int(3 * r**1.6), n_steps) for r in (number, number + 1))
        if start == stop:
            return
        blocks = block_inverse(np.maximum(curvature, 0.5), _FLOOR)
        np.fill_diagonal(blocks[0], 0)
        scales = np.linalg.norm(unmixing, axis=1, keepdims=True)
        unit, ratios, surveys = unmixing / scales, scales / scales.T, []
        for step in range(start, stop):
            batch = batches[order[step]]
            if (stop - 1 - step) % _SURVEYED == 0:
                surveys.append(sums := survey(batch))
            else:
                sums = batch.sum(Pass(unmixing, density))
            moments = sums["moments"] * (ratios / batch.n_samples)
            gradient = moments - (moments.diagonal() - 1)[:, None] * (unit @ unit.T)
            direction = blocks[0] * gradient - blocks[1] * gradient.T
            direction /= max(math.sqrt(np.vecdot(direction, direction).max()) / _LONGEST_KICK, 1)
            velocity = _MOMENTUM * velocity + direction
            move = direction + _MOMENTUM * velocity  # Nesterov's.
            length = math.sqrt(np.vecdot(move, move).max())
            move /= -max(n_steps / (_RATE * (n_steps - step)), length / _LONGEST_STEP)
            unit = unit + move @ (unit + move @ unit / 2)
            unit /= np.sqrt(np.vecdot(unit, unit))[:, None]
            unmixing = scales * unit

        means = _means(surveys)
        latest, independent = _curvature(means, unmixing)
        curvature = (curvature + latest) / 2
        unmixing, density = refit(means, number + 1)
        yield unmixing, density
        if independent and was_independent and number >= _FEWEST_ROUNDS:
            return
        was_independent = independent


def _means(surveys: list[Sums]) -> Sums:
    sums = add_up(surveys)
    return {name: value / sums["count"] for name, value in sums.items()}


def _curvature(means: Sums, unmixing: Array) -> tuple[Array, bool]:
    """Return ⟨ψ′ᵢ yⱼ²⟩ at unit variances, and whether most sources look independent.

    For independent sources it is ⟨ψ′ᵢ⟩ whatever j, which exceeds 1 unless the source is Gaussian.
    """
    variances = np.vecdot(unmixing, unmixing)[:, None]
    multipliers = means["moments"].diagonal()[:, None] - 1
    alone = variances * means["slope"][:, None] - multipliers
    # A batch may hold none of a sparse source's events, so the mean power stands in for a little.
    slight = 1e-3 * variances.T
    shared = means["curvature"] + slight * means["slope"][:, None]
    curvature = variances * shared / (means["power"] + slight) - multipliers
    excess = curvature - alone
    dependence = np.abs(excess.sum(axis=1) - excess.diagonal())
    return curvature, bool(np.mean(dependence < alone[:, 0] - 1) > 0.5)
