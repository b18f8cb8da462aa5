"""Bounds on the information when the stimulus is known only through samples.

Each method gives a bound on one side or both, sampling error included, and the best are kept.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import digamma

from ..._core.checks import Array
from ..._core.mixture import fit_mixture
from ..._core.results import LN2
from ..._core.statistics import principal_axes
from ..._encoder import Encoder
from ._contrast import contrast
from ._controls import Controls, controlled, tamed
from ._drives import Draws, Drives, draw
from ._estimate import Estimate, Goal, mean_and_margin
from ._likelihood import positions, rates
from ._trials import Experiment, Trials, against, blend, sketches_of

MOST_SAMPLES = 2**16
_PARTICLES = 32
_PILOT = 200
_CONTRAST_SECONDS = 0.8
_MOST_REPEATS = 16
_COMPARED = 1000


class Bound(NamedTuple):
    mean: float
    margin: float


def from_samples(
    encoder: Encoder,
    samples: Array,
    goal: Goal,
    ceiling: Callable[[], Bound],
    log_density: Callable[[Array], Array] | None,
) -> Estimate:
    """Bound the information. `ceiling` gives a further upper bound, at some cost."""
    x = samples[goal.rng.permutation(len(samples))]
    study = _Study(encoder, x, goal)
    near = study.by_neighbours()
    lowers, uppers, resolved = [near[0]], [near[1]], near[1].mean - near[0].mean < 1
    if not resolved and not log_density:  # The samples set the limit, so more work would be vain.
        study.goal = goal = replace(goal, precision=None)

    def best() -> tuple[Bound, Bound]:
        return max(lowers, key=lambda b: b.mean - b.margin), min(uppers, key=sum)

    def unsettled() -> bool:
        low, high = best()
        goal.bar.update(0, f"{low.mean / LN2:.3g} to {high.mean / LN2:.3g} bits")
        return high.mean - low.mean > max(goal.error(0.02), min(low.margin, high.margin))

    if unsettled() and study.experiment.noise.size:
        terms = contrast(study.experiment, study.drive, _CONTRAST_SECONDS)
        lowers.append(Bound(*mean_and_margin(blend(terms, 0))))
    smooth, belied = None, 0.0
    if unsettled() and len(x) >= 8:
        smooth, modelled, belied = study.by_model(log_density)
        lowers += [smooth] if smooth else []
        uppers.append(modelled)
    low, high = best()
    if unsettled() and study.redundancy() < high.mean - low.mean + 0.1:
        uppers.append(ceiling())
    low, high = best()

    value, notes = (low.mean + high.mean) / 2, []
    if low is smooth and not resolved and not log_density:
        value = low.mean  # The responses resolve all that the model misses.
    elif low is not smooth and high is not near[1]:
        # It is the lower bound that is loose, unless the samples show the model to be wrong.
        value = belied * value + (1 - belied) * high.mean
    lower, upper = sorted([low.mean - low.margin, high.mean + high.margin])
    if low is smooth and not log_density:
        notes.append("The lower bound takes the density to be smooth between the samples.")
    elif high.mean - low.mean > max(0.1, 0.02 * value):
        notes.append(
            "The bounds are as far apart as the stimulus is from a mixture of Gaussians."
            if low is smooth
            else f"The bounds are wide because {len(x):,} samples cannot show more than "
            f"{np.log2(len(x)):.1f} bits, and settle only values well below that. "
            "Quote the bounds: "
            + (
                "the upper one comes from a model that does not fit the samples."
                if belied
                else "the estimate comes from a model, and may be far too high."
            )
        )
    value = float(np.clip(value if np.isfinite(value) else low.mean, lower, upper))
    return Estimate(value, lower, upper, "monte-carlo", high.mean - low.mean, tuple(notes))


class _Study:
    """Trials on the first of the samples `x`, which are in random order."""

    def __init__(self, encoder: Encoder, x: Array, goal: Goal) -> None:
        self._encoder, self._x, self.goal = encoder, x, goal
        self.drive = x @ encoder.matrix.T + encoder.bias
        self._typical = self.drive[goal.rng.integers(len(x), size=2048 + 8 * encoder.n_neurons)]
        self.experiment = Experiment(encoder, self._typical, goal.rng)
        self._controls = Controls(self.experiment, self._typical)

    def redundancy(self) -> float:
        """Return roughly how far the sum of the neurons' own informations overstates the truth."""
        response = self.experiment.present(self._typical).response
        varying = response[:, np.ptp(response, axis=0) > 0]
        standard = (varying - varying.mean(axis=0)) / varying.std(axis=0)
        return float(-np.linalg.slogdet(standard.T @ standard / len(standard))[1] / 2)

    def _present(self, wanted: float, available: int) -> tuple[Array, Trials]:
        """Run about `wanted` trials, repeating the samples if there are too few."""
        distinct = int(min(wanted, available))
        rows = np.tile(np.arange(distinct), int(min(wanted // distinct, _MOST_REPEATS)))
        return rows, self.experiment.present(self.drive[rows])

    def _averager(
        self, rows: Array, trials: Trials, log_density: Array
    ) -> Callable[[Array], Bound]:
        """Return a function from a value per trial to its mean, with one vote for each sample."""

        def by_sample(rows: Array, values: Array) -> Array:
            return values.reshape(-1, rows[-1] + 1, *values.shape[1:]).mean(axis=0)

        everyone, cheap = self._present(min(8 * len(rows) + 8000, 2e5), len(log_density))
        controls, reference = tamed(
            self._controls.of(trials, log_density[rows]),
            self._controls.of(cheap, log_density[everyone]),
        )
        controls, reference = by_sample(rows, controls), by_sample(everyone, reference)
        return lambda values: Bound(*controlled(by_sample(rows, values), controls, reference))

    def _wanted(self, cost: float, share: float) -> float:
        needed = 8 / self.goal.error(0.015) ** 2
        return max(min(share * self.goal.seconds / cost, needed), 64)

    def by_neighbours(self) -> tuple[Bound, Bound]:
        """Take p(n) from the other samples, with and without the one that was shown."""
        experiment, count = self.experiment, len(self.drive)
        bank = experiment.blur(self.drive)
        cost = experiment.seconds([], _PARTICLES, count)
        wanted = self._wanted(cost, 0.2)
        for size in (min(_PILOT, wanted), wanted):
            rows, trials = self._present(size, count)
            given_low, given_high = experiment.given_stimulus(trials, _PARTICLES)
            low, high, _ = against(self._encoder, bank, trials, rows)
            if np.mean(high - low) > 1:
                break
        average = self._averager(rows, trials, np.zeros(count))
        lower, upper = average(blend(given_low - high, 0)), average(given_high - low)
        # A sample so far out that no other explains it may not have been among the trials.
        return lower, Bound(upper.mean, upper.margin + 3 / (rows[-1] + 1))

    def by_model(
        self, log_density: Callable[[Array], Array] | None
    ) -> tuple[Bound | None, Bound, float]:
        """Fit a Gaussian mixture q to half of the samples, and take p(n) from it for the rest.

        That overstates the information by at most KL(p(x) ‖ q(x)), which gives a lower bound too
        where the density is known, or in up to two dimensions. The last value is `_belied`.
        """
        experiment, rng, held = self.experiment, self.goal.rng, len(self.drive) // 2
        white, centre, to_drives, log_volume = self._whiten(held, log_density is not None)
        model = fit_mixture(white[held:], rng)
        parts = [
            Drives.gaussian(share, centre + to_drives @ mean, to_drives @ factor)
            for share, mean, factor in zip(model.shares, model.means, model.factors, strict=True)
        ]
        sketches = sketches_of(experiment, parts)
        belied = self._belied(parts, min(held, _COMPARED))
        parts = [part.blurred(experiment.noise) for part in parts]
        belonging, log_model = model.posterior(white[:held])
        misfit = None
        if log_density:
            misfit = Bound(*mean_and_margin(log_density(self._x[:held]) + log_volume - log_model))
        elif white.shape[1] <= 2:
            misfit = _misfit(white, log_model)

        rows, trials = self._present(
            self._wanted(experiment.seconds(parts, _PARTICLES, len(self.drive)), 0.35), held
        )
        origin = (belonging[rows].cumsum(axis=1)[:, :-1] < rng.random((len(rows), 1))).sum(axis=1)
        cause = (
            Draws(trials.drive, origin, trials.drive[:, :0], log_model[rows]) if misfit else None
        )
        given_low, given_high = experiment.given_stimulus(trials, _PARTICLES)
        low, high = experiment.under(parts, sketches, trials, cause, _PARTICLES)
        nearby = against(self._encoder, experiment.blur(self.drive), trials, rows)[0]
        blends = [blend(low, nearby, w) for w in (1e-4, 0.3, 0.9)]
        average = self._averager(rows, trials, log_model)
        upper = average(given_high - max(blends, key=np.mean))
        if misfit is None:
            return None, upper, belied
        lower = average(blend(given_low - high, 0))
        lower = Bound(lower.mean - misfit.mean, float(np.hypot(lower.margin, misfit.margin)))
        return lower, upper, belied

    def _belied(self, parts: list[Drives], count: int) -> float:
        """Return how well, from 0 to 1, a response's nearest neighbour tells samples from model."""
        experiment, rng = self.experiment, self.goal.rng
        drive = experiment.blur(np.vstack([self.drive[:count], draw(parts, count, rng).drive]))
        at = positions(self._encoder.noise, rates(self._encoder, drive))
        at += rng.standard_normal(at.shape) - np.median(at, axis=0)
        closeness = at @ at.T - np.vecdot(at, at) / 2
        np.fill_diagonal(closeness, -np.inf)
        alike = np.mean((closeness.argmax(axis=1) < count) == (np.arange(2 * count) < count))
        return float(np.clip(4 * (alike - 0.5 - 1.5 / np.sqrt(count)), 0, 1))

    def _whiten(self, held: int, whole: bool) -> tuple[Array, Array, Array, float]:
        """Return white coordinates of the drives (or the `whole` stimulus), and the way back.

        The way back is the drives' centre and a matrix; the last value is the log of its volume.
        """
        values = self._x if whole else self.drive
        centre = values[held:].mean(axis=0)
        scale = np.ptp(values[held:], axis=0)
        scale[scale == 0] = np.inf
        standard = (values - centre) / scale
        covariance = standard[held:].T @ standard[held:] / (len(values) - held)
        variances, axes = principal_axes(covariance, -np.inf if whole else 1e-13)
        sd = np.sqrt(variances)
        back = np.where(scale < np.inf, scale, 0)[:, None] * axes * sd
        if not whole:
            return standard @ (axes / sd), centre, back, 0.0
        matrix, volume = self._encoder.matrix, float(np.linalg.slogdet(back)[1])
        return standard @ (axes / sd), matrix @ centre + self._encoder.bias, matrix @ back, volume


def _misfit(white: Array, log_model: Array) -> Bound | None:
    """Estimate KL(p ‖ q) from nearest neighbours, or return None if p seems to have no density."""
    from scipy.spatial import KDTree

    count, size, ranks = *white.shape, np.array([3, 12])
    if count < 50 or not size:
        return None
    distance = KDTree(white).query(white[: len(log_model)], ranks + 1)[0]
    if not distance.all():
        return None
    ball = (2, np.pi)[size - 1] * distance**size
    near, far = (digamma(ranks) - digamma(count) - np.log(ball) - log_model[:, None]).T
    # The bias doubles from the 3rd neighbour to the 12th. On a curve it grows far faster.
    bias = float(np.mean(near - far))
    if abs(bias) > 0.2:
        return None
    mean, margin = mean_and_margin(near)
    return Bound(max(mean + bias, 0), margin + abs(bias))
