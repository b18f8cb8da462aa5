"""The search among optima: noisy steps on small batches, which cool until they stand still.

Real recordings have many optima, with long plateaus between them. A batch gives a step for a small
part of the cost of a pass, and its sampling noise shakes the sources out of shallow optima.

The constants were tuned on `TUNED` in `benchmarks/ica_problems.py`. The MIR there is flat in them:
other values that were tried move it about as much as different starts do.
"""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np

from .._core.checks import Array
from .backend import Sums, add_up
from .densities import SPARSE, Density, SourceSummary
from .descent import block_inverse
from .passes import Feed, Pass, averaged

_STEPS_PER_WEIGHT, _STEPS_PER_SOURCE, _MOST_STEPS = 5, 20, 900
"""The least of the three sets the length. Longer searches bring starts closer together."""
_BATCH_PER_SOURCE, _SHORTEST_BATCH = 32, 2048
"""Shorter batches are noisier, and spend more of their time outside the matrix products. Fewer and
longer ones suit EEG as well, but the longer steps that they need leave sparse sources mixed."""
_REUSE, _FEWEST_BATCHES = 4, 32
"""A long recording lends just enough samples for each batch to be used this often."""
_MOST_REUSE, _ENOUGH_STEPS = 72, 640
"""Beyond both, more steps find nothing more in a short recording."""
_STEP_SIZE, _MOMENTUM = 0.1, 0.95
"""The step size is a share of Newton's step, and falls linearly to zero."""
_NOISY_BATCHES, _MOST_BOOST = 24, 2
"""The noise of fewer batches cancels within the momentum's memory, so their steps are longer."""
_LEAST_CURVATURE, _LEAST_EIGENVALUE = 0.5, 0.02
"""Floors under a batch's Hessian. The second sets the step among nearly Gaussian sources."""
_LONGEST_DIRECTION, _LONGEST_STEP = 0.5, 0.3
"""A batch that holds a sparse source's rare event must not throw the others off."""
_FIRST_ROUND, _ROUND_GROWTH = 2.5, 1.6
"""Round r begins at step 2.5 r^1.6: rounds lengthen as the densities settle. With half as many,
coarsely rounded EEG ends lower, and its descent takes longer."""
_STEPS_PER_SUMMARY = 5
"""One batch in this many also gives a histogram and the curvature, at nearly twice the cost."""
_BROAD_ROUNDS = 10
"""Densities stay broad this long, or they would lock a mixture in, and take as long to sharpen."""
_FEWEST_ROUNDS, _FEWEST_SPARSE_ROUNDS = 2, 8
"""Under broad densities, sparse sources pass for independent while they still leak by 0.1%."""
_PRIOR_POWER = 1e-3
"""A batch may hold none of a sparse source's events, so this share of its mean power stands in."""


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
    n_steps = min(n_steps, max(_MOST_REUSE * len(batches), _ENOUGH_STEPS))
    n_samples, rng = sum(batch.n_samples for batch in batches), np.random.default_rng(0)
    epochs = [rng.permutation(len(batches)) for _ in range(n_steps // len(batches) + 1)]
    order = np.concatenate(epochs)
    first_size = _STEP_SIZE * min(max(_NOISY_BATCHES / len(batches), 1), _MOST_BOOST)

    def measure(batch: Feed, work: Pass) -> Sums:
        return batch.sum(work) | {"count": batch.n_samples}

    def refit(means: Sums, number: int) -> tuple[Array, Density]:
        broad = min(max(2 - number / _BROAD_ROUNDS, 0), 1)
        change = density.adapted(SourceSummary(means, n_samples, unmixing, rounding, broad, True))
        assert change
        return change[1][:, None] * unmixing, change[0]

    unmixing, density = refit(
        _pooled([measure(batches[0], Pass(unmixing, density, statistics=True))]), first
    )
    curvature = _curvature(
        _pooled([measure(batches[-1], Pass(unmixing, density, curvature=True))]), unmixing
    )[0]
    velocity, was_independent = np.zeros((n, n), np.float32), False
    for number in count(first):
        start, stop = (min(_first_step(r), n_steps) for r in (number, number + 1))
        if start == stop:
            return
        blocks = block_inverse(np.maximum(curvature, _LEAST_CURVATURE), _LEAST_EIGENVALUE)
        np.fill_diagonal(blocks[0], 0)
        scales = np.linalg.norm(unmixing, axis=1, keepdims=True)
        # The batches' noise is far above the rounding of float32, in which the steps are quicker.
        unit, blocks = (unmixing / scales).astype(np.float32), blocks.astype(np.float32)
        to_unit = (scales / scales.T / batches[0].n_samples).astype(np.float32)
        stretch, summaries = np.repeat(scales, n, axis=1).astype(np.float32), []
        plain = Pass(unmixing, density.rough())
        full = Pass(unmixing, density.rough(), curvature=True, statistics=True)
        for step in range(start, stop):
            batch = batches[order[step]]
            if (stop - 1 - step) % _STEPS_PER_SUMMARY:
                sums = batch.sum(plain.at(stretch * unit))
            else:
                summaries.append(sums := measure(batch, full.at(stretch * unit)))
            moments = sums["moments"].astype(np.float32)
            moments *= to_unit
            step_size = first_size * (1 - step / n_steps)
            unit = _nesterov_step(unit, velocity, moments, blocks, step_size)

        unmixing = scales * unit
        means = _pooled(summaries)
        latest, independent = _curvature(means, unmixing)
        curvature = (curvature + latest) / 2
        unmixing, density = refit(means, number + 1)
        yield unmixing, density
        fewest = _FEWEST_SPARSE_ROUNDS if _longest_row(unmixing) > SPARSE else _FEWEST_ROUNDS
        if independent and was_independent and number >= fewest:
            return
        was_independent = independent


def _first_step(round_number: int) -> int:
    return int(_FIRST_ROUND * round_number**_ROUND_GROWTH)


def _pooled(parts: list[Sums]) -> Sums:
    sums = add_up(parts)
    return averaged(sums, sums["count"])


def _nesterov_step(
    unit: Array, velocity: Array, gradient: Array, blocks: Array, step_size: float
) -> Array:
    """Return the next weights, for sources of unit variance, and update the `velocity`.

    `gradient` comes in as ⟨ψ(y) yᵀ⟩. Other threads wait for this, so it makes few new arrays.
    """
    gradient -= ((gradient.diagonal() - 1)[:, None] * unit) @ unit.T.copy()
    direction = blocks[0] * gradient
    gradient *= blocks[1]  # Which is symmetric.
    direction -= gradient.T
    if (length := _longest_row(direction)) > _LONGEST_DIRECTION:
        direction *= _LONGEST_DIRECTION / length
    velocity *= _MOMENTUM
    velocity += direction
    move = _MOMENTUM * velocity
    move += direction
    move *= -1 / max(1 / step_size, _longest_row(move) / _LONGEST_STEP)
    halfway = move @ unit
    halfway *= 0.5
    halfway += unit
    moved = move @ halfway
    moved += unit
    moved /= np.sqrt(np.vecdot(moved, moved))[:, None]
    return moved


def _longest_row(matrix: Array) -> float:
    return math.sqrt(np.vecdot(matrix, matrix).max())


def _curvature(means: Sums, unmixing: Array) -> tuple[Array, bool]:
    """Return ⟨ψ′ᵢ yⱼ²⟩ at unit variances, and whether most sources look independent.

    For independent sources it is ⟨ψ′ᵢ⟩ whatever j, which exceeds 1 unless the source is Gaussian.
    """
    variances = np.vecdot(unmixing, unmixing)[:, None]
    multipliers = means["moments"].diagonal()[:, None] - 1
    alone = variances * means["slope"][:, None] - multipliers
    prior = _PRIOR_POWER * variances.T
    shared = means["curvature"] + prior * means["slope"][:, None]
    curvature = variances * shared / (means["power"] + prior) - multipliers
    excess = curvature - alone
    dependence = np.abs(excess.sum(axis=1) - excess.diagonal())
    return curvature, bool(np.mean(dependence < alone[:, 0] - 1) > 0.5)
