"""Bounds on the information when the stimulus is known only through samples.

Each step gives a bound on one side or both, sampling error included, and the best are kept.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._channel.drives import Draws, Drives, draw
from ..._core.checks import Array
from ..._core.mixture import fit_mixture
from ..._core.numerics import PRODUCTS_PER_EVALUATION, blocks, normalise
from ..._core.quadrature import hermite_rule
from ..._core.statistics import neighbour_surprisals, whiten
from ..._encoder import Encoder
from ..driver import BUDGET, FINEST_MONTE_CARLO, ROUGH, Estimate, Goal, Method, mean_and_margin
from .trials import (
    Controls,
    Experiment,
    Trials,
    blend,
    controlled,
    plain_evidence,
    proposals_for,
    typical_count,
    winsorise,
)

MOST_SAMPLES = 2**16
"""Every trial is compared with each of them."""

_NEIGHBOUR_SHARE, _INFO_NCE_SHARE, _MODEL_SHARE = 0.2, 0.13, 0.35  # Of the budget.
_PARTICLES = 32
_PILOT = 200  # Trials that show whether the samples resolve the responses.
_UNRESOLVED = 1.0  # A gap, in nats, that shows most responses to have no other sample near them.
_MOST_REPEATS = 16  # Of one sample among the trials, by when the samples' own scatter dominates.
_WIDE_NATS, _WIDE_SHARE = 0.1, 0.02  # A gap beyond both gets a note on its cause.
_COMPARED = 1000  # Responses from each side of the two-sample test.
_FEWEST_FOR_MISFIT = 50  # Samples. With fewer, the 12th neighbour is a quarter of them away.
_MOST_BIAS = 0.2  # In nats. Samples along a curve give log 4, and a density far less.
_MOST_TERMS = 4e7  # Candidates × terms of their scores, for InfoNCE: 160 MB.
_MOST_CORRELATED = 48  # Neurons. Beyond this, InfoNCE is better served by more candidates.


class Bound(NamedTuple):
    mean: float
    margin: float


class SampleBounds(Method):
    """Tries ever dearer bounds until two are close. `ceiling` gives a further upper one."""

    finest = FINEST_MONTE_CARLO

    def __init__(
        self,
        encoder: Encoder,
        samples: Array,
        goal: Goal,
        ceiling: Callable[[], Bound],
        log_density: Callable[[Array], Array] | None,
    ) -> None:
        self._study = _Study(encoder, samples[goal.rng.permutation(len(samples))], goal)
        self._ceiling, self._log_density = ceiling, log_density
        self._lowers: list[Bound] = []
        self._uppers: list[Bound] = []
        self._smooth: Bound | None = None  # The lower bound that rests on a fitted density.
        self._rejection = 0.0  # How surely the samples reject that density, from 0 to 1.
        self._steps = self._plan()

    def usual_error(self, estimate: Estimate) -> float:
        return ROUGH / 2

    def _best(self) -> tuple[Bound, Bound]:
        return max(self._lowers, key=lambda b: b.mean - b.margin), min(self._uppers, key=sum)

    @property
    def _gap(self) -> float:
        low, high = self._best()
        return high.mean - low.mean

    @property
    def _unsettled(self) -> bool:
        margins = (bound.margin for bound in self._best())
        return self._gap > max(self._study.goal.target(ROUGH), min(margins))

    @property
    def _resolved(self) -> bool:
        return self._uppers[0].mean - self._lowers[0].mean < _UNRESOLVED

    def _plan(self) -> Iterator[tuple[float, Callable[[float], None]]]:
        """Yield each step that may still help, with its evaluations."""
        study = self._study
        yield _NEIGHBOUR_SHARE * study.goal.budget, self._by_neighbours
        if not self._resolved and not self._log_density:
            # The samples set the limit, so the work for a precision would be vain.
            study.goal = replace(study.goal, precision=None)
        if self._unsettled and study.experiment.noise.size:
            yield _INFO_NCE_SHARE * BUDGET, self._by_info_nce
        if self._unsettled and len(study.drive) >= 8:  # Four to fit, and four to judge.
            yield _MODEL_SHARE * study.goal.budget, self._by_model
        if self._unsettled and study.redundancy() < self._gap + _WIDE_NATS:
            yield 0.0, lambda _: self._uppers.append(self._ceiling())

    def cost(self, wanted: float, allowed: float) -> float:
        if not (step := next(self._steps, None)):
            return math.inf
        evaluations, self._step = step
        return evaluations

    def _by_neighbours(self, evaluations: float) -> None:
        low, high = self._study.by_neighbours(evaluations)
        self._lowers.append(low)
        self._uppers.append(high)

    def _by_info_nce(self, evaluations: float) -> None:
        terms = _info_nce(self._study.experiment, self._study.drive, evaluations)
        self._lowers.append(Bound(*mean_and_margin(blend(terms, 0))))

    def _by_model(self, evaluations: float) -> None:
        self._smooth, high, self._rejection = self._study.by_model(self._log_density, evaluations)
        self._uppers.append(high)
        if self._smooth:
            self._lowers.append(self._smooth)

    def refine(self, evaluations: float) -> Estimate:
        self._step(evaluations)
        low, high = self._best()
        value, smooth = (low.mean + high.mean) / 2, low is self._smooth
        if smooth and not self._resolved and not self._log_density:
            value = low.mean  # The responses resolve all that the model misses.
        elif not smooth and high is not self._uppers[0]:
            # It is the lower bound that is loose, unless the samples show the model to be wrong.
            value = self._rejection * value + (1 - self._rejection) * high.mean
        lower, upper = sorted([low.mean - low.margin, high.mean + high.margin])
        notes = self._notes(value, smooth)
        value = float(np.clip(value if np.isfinite(value) else low.mean, lower, upper))
        return Estimate(value, lower, upper, "monte-carlo", self._gap, notes=notes)

    def _notes(self, value: float, smooth: bool) -> tuple[str, ...]:
        if smooth and not self._log_density:
            return ("The lower bound takes the density to be smooth between the samples.",)
        if self._gap <= max(_WIDE_NATS, _WIDE_SHARE * value):
            return ()
        if smooth:
            return ("The bounds are as far apart as the stimulus is from a mixture of Gaussians.",)
        count, advice = (
            len(self._study.drive),
            "the estimate comes from a model, and may be far too high",
        )
        if self._rejection:
            advice = "the upper one comes from a model that does not fit the samples"
        return (
            f"The bounds are wide because {count:,} samples cannot show more than "
            f"{np.log2(count):.1f} bits, and settle only values well below that. "
            f"Quote the bounds: {advice}.",
        )


class _Study:
    """Trials on the first of the samples `x`, which are in random order."""

    def __init__(self, encoder: Encoder, x: Array, goal: Goal) -> None:
        self._encoder, self._x, self.goal = encoder, x, goal
        self.drive = encoder.drive(x)
        self._typical = self.drive[goal.rng.integers(len(x), size=typical_count(encoder))]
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
        controls, reference = winsorise(
            self._controls.of(trials, log_density[rows]),
            self._controls.of(cheap, log_density[everyone]),
        )
        controls, reference = by_sample(rows, controls), by_sample(everyone, reference)
        return lambda values: Bound(*controlled(by_sample(rows, values), controls, reference))

    def _wanted(self, parts: list[Drives], evaluations: float) -> float:
        """Return the trials that the evaluations pay for, or that the error calls for if fewer."""
        experiment = self.experiment
        cost = experiment.cost(parts, _PARTICLES) + len(self.drive) * experiment.plain_cost
        needed = 8 / self.goal.target(0.75 * ROUGH) ** 2  # If a trial scatters by about a nat.
        return max(min(evaluations / cost, needed), 64)

    def by_neighbours(self, evaluations: float) -> tuple[Bound, Bound]:
        """Take p(n) from the other samples, with and without the one that was shown."""
        experiment, count = self.experiment, len(self.drive)
        bank = experiment.blur(self.drive)
        wanted = self._wanted([], evaluations)
        for size in (min(_PILOT, wanted), wanted):
            rows, trials = self._present(size, count)
            given_low, given_high = experiment.given_stimulus(trials, _PARTICLES)
            low, high, _ = plain_evidence(self._encoder, bank, trials, rows)
            if np.mean(high - low) > _UNRESOLVED:
                break
        average = self._averager(rows, trials, np.zeros(count))
        lower, upper = average(blend(given_low - high, 0)), average(given_high - low)
        # A sample so far out that no other explains it may not have been among the trials.
        return lower, Bound(upper.mean, upper.margin + 3 / (rows[-1] + 1))

    def by_model(
        self, log_density: Callable[[Array], Array] | None, evaluations: float
    ) -> tuple[Bound | None, Bound, float]:
        """Fit a Gaussian mixture q to half of the samples, and take p(n) from it for the rest.

        That overstates the information by at most KL(p(x) ‖ q(x)), which gives a lower bound too
        where the density is known, or in up to two dimensions. The two-sample score comes last.
        """
        experiment, rng, held = self.experiment, self.goal.rng, len(self.drive) // 2
        white, centre, to_drives, log_volume = self._whiten(held, log_density is not None)
        model = fit_mixture(white[held:], rng)
        parts = [
            Drives.gaussian(share, centre + to_drives @ mean, to_drives @ factor)
            for share, mean, factor in zip(model.shares, model.means, model.factors, strict=True)
        ]
        proposals = proposals_for(experiment, parts)
        rejection = self._two_sample_score(parts, min(held, _COMPARED))
        parts = [part.blurred(experiment.noise) for part in parts]
        belonging, log_model = model.posterior(white[:held])
        misfit = None
        if log_density:
            misfit = Bound(*mean_and_margin(log_density(self._x[:held]) + log_volume - log_model))
        elif white.shape[1] <= 2:
            misfit = _misfit(white, log_model)

        rows, trials = self._present(self._wanted(parts, evaluations), held)
        origin = (belonging[rows].cumsum(axis=1)[:, :-1] < rng.random((len(rows), 1))).sum(axis=1)
        cause = (
            Draws(trials.drive, origin, trials.drive[:, :0], log_model[rows]) if misfit else None
        )
        given_low, given_high = experiment.given_stimulus(trials, _PARTICLES)
        low, high = experiment.marginal(parts, proposals, trials, cause, _PARTICLES)
        nearby = plain_evidence(self._encoder, experiment.blur(self.drive), trials, rows)[0]
        blends = [blend(low, nearby, w) for w in (1e-4, 0.3, 0.9)]
        average = self._averager(rows, trials, log_model)
        upper = average(given_high - max(blends, key=np.mean))
        if misfit is None:
            return None, upper, rejection
        lower = average(blend(given_low - high, 0))
        lower = Bound(lower.mean - misfit.mean, float(np.hypot(lower.margin, misfit.margin)))
        return lower, upper, rejection

    def _two_sample_score(self, parts: list[Drives], count: int) -> float:
        """Return how well, from 0 to 1, a response's nearest neighbour tells samples from model."""
        experiment, rng = self.experiment, self.goal.rng
        drive = experiment.blur(np.vstack([self.drive[:count], draw(parts, count, rng).drive]))
        at = self._encoder.noise.whiten(self._encoder.clipped_rate(drive))
        at += rng.standard_normal(at.shape) - np.median(at, axis=0)
        closeness = at @ at.T - np.vecdot(at, at) / 2
        np.fill_diagonal(closeness, -np.inf)
        alike = np.mean((closeness.argmax(axis=1) < count) == (np.arange(2 * count) < count))
        # By chance, half are alike, to within 1.5 / √count (four deviations). At 3/4 it is sure.
        return float(np.clip(4 * (alike - 0.5 - 1.5 / np.sqrt(count)), 0, 1))

    def _whiten(self, held: int, whole: bool) -> tuple[Array, Array, Array, float]:
        """Return white coordinates of the drives (or the `whole` stimulus), and the way back.

        The way back is the drives' centre and a matrix; the last value is the log of its volume.
        """
        values = self._x if whole else self.drive
        centre = values[held:].mean(axis=0)
        centred = values - centre
        # Rounding alone varies a constant drive, and must not count as a dimension.
        centred[:, np.ptp(values[held:], axis=0) == 0] = 0
        covariance = centred[held:].T @ centred[held:] / (len(values) - held)
        forward, back, _ = whiten(covariance, -np.inf if whole else 1e-13)
        if not whole:
            return centred @ forward, centre, back, 0.0
        volume = float(np.linalg.slogdet(back)[1])
        return centred @ forward, self._encoder.drive(centre), self._encoder.matrix @ back, volume


def _misfit(white: Array, log_model: Array) -> Bound | None:
    """Estimate KL(p ‖ q) from nearest neighbours, or return None if p seems to have no density."""
    if len(white) < _FEWEST_FOR_MISFIT or not white.shape[1]:
        return None
    if (surprisals := neighbour_surprisals(white, len(log_model))) is None:
        return None
    near, far = -surprisals.T - log_model
    # The bias doubles from the 3rd neighbour to the 12th. On a curve it grows far faster.
    bias = float(np.mean(near - far))
    if abs(bias) > _MOST_BIAS:
        return None
    mean, margin = mean_and_margin(near)
    return Bound(max(mean + bias, 0), margin + abs(bias))


def _info_nce(experiment: Experiment, drive: Array, evaluations: float) -> Array:
    """Return the terms of the InfoNCE bound for the first rows of `drive`, in random order.

    It is how well a response picks out its own stimulus among the others (van den Oord 2018).
    Any score gives a valid bound. This one is a Gaussian approximation of p(n | x), which unlike
    the likelihood at one noisy drive has the upstream noise averaged out.
    """
    neurons = drive.shape[1]
    pairs = np.triu_indices(neurons) if neurons <= _MOST_CORRELATED else np.diag_indices(neurons)
    width = len(pairs[0]) + neurons + 1
    drive = drive[: min(int(_MOST_TERMS / width), MOST_SAMPLES)]
    each = (1 + width / PRODUCTS_PER_EVALUATION) / 2  # In single precision.
    count = int(np.clip(evaluations / (len(drive) * each), 256, 20_000))
    response = experiment.present(drive[:count]).response
    centre, scale = response.mean(axis=0), response.std(axis=0)
    scale[scale == 0] = 1
    terms = np.vstack(
        [
            _score_terms(experiment, drive[rows], centre, scale, pairs)
            for rows in blocks(len(drive), width)
        ]
    )
    if np.abs(terms[:, -1]).max() < 1e4:
        terms = terms.astype(np.float32)
    values = np.empty(len(response))
    for rows in blocks(len(response), len(drive) / 16):
        n = (response[rows] - centre) / scale
        features = np.column_stack([n[:, pairs[0]] * n[:, pairs[1]], n, np.ones(len(n))])
        scores = features.astype(terms.dtype) @ terms.T
        values[rows] = np.diagonal(scores, rows.start) - normalise(scores)[1]
    return values + np.log(len(drive))


def _score_terms(
    experiment: Experiment, drive: Array, centre: Array, scale: Array, pairs: tuple[Array, ...]
) -> Array:
    """Return the coefficients of each row's log-density in n_i n_j, n_i and 1."""
    encoder, upstream, neurons = experiment.encoder, experiment.noise, drive.shape[1]
    sd = np.linalg.norm(upstream, axis=1)
    points, weights = hermite_rule(9)
    rate = encoder.clipped_rate(drive + points[:, None, None] * sd)
    expected = (encoder.noise.mean(rate) - centre) / scale
    mean, slope = np.tensordot([weights, weights * points], expected, 1)
    spread = (expected - mean) ** 2 + encoder.noise.variance(rate) / scale**2
    variance = np.tensordot(weights, spread, 1) * (1 + 1e-9) + 1e-10
    if len(pairs[0]) == neurons:
        quadratic, linear, log_volume = -0.5 / variance, mean / variance, np.log(variance).sum(1)
    else:
        unit = upstream / np.where(sd > 0, sd, 1)[:, None]
        covariance = slope[:, :, None] * (unit @ unit.T) * slope[:, None]
        covariance[:, range(neurons), range(neurons)] = variance
        precision, log_volume = np.linalg.inv(covariance), np.linalg.slogdet(covariance)[1]
        quadratic = -precision[:, pairs[0], pairs[1]] * np.where(pairs[0] == pairs[1], 0.5, 1)
        linear = np.vecdot(precision, mean[:, None])
    return np.column_stack([quadratic, linear, -(np.vecdot(linear, mean) + log_volume) / 2])
