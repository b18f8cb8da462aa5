"""Fit a whole neuron to a recording: its mean response and its noise, each in the other's light."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._core.checks import Array
from .._core.errors import DataWarning, warn
from .._core.progress import Progress
from .._core.statistics import memory
from .._encoder import Encoder
from ..noise import Noise
from ..tuning import Curve, Spline, Staircase
from .filters import Cascade, aligned
from .inputs import Inputs
from .interval import clustering
from .noise import NoiseFit, NoiseSearch, check_responses, read
from .pooling import PooledCurve
from .responses import Reading, stragglers, wild
from .search import MOST_FIELD_AXES, ModelSearch
from .steps import Steps
from .trials import FOLDS, RUNS, FoldedTrials, Folds
from .windows import inputs_per_bin

_WASTEFUL = 1.25  # A fit whose variance is this many times what the noise allows is made again.
_WEIGHTS = 30  # No trial counts for more, or less, than a usual one by over this factor.
_FALLING = -0.7  # The correlation of drive and rate below which a curve falls, and is no bump.
_SURE = 4  # Standard errors. The highest of many fitted rates runs high, so two are too few.
_CELLS_PER_KNOT = 3  # Of the encoder's spline, which the verbs then take three times as fast.


@dataclass(frozen=True)
class Recording:
    """A stimulus of trials × inputs, and what is asked of each neuron's fit to it."""

    x: Any
    shape: tuple[int, ...]
    periods: list[float | None]
    n_filters: int | None
    monotone: bool | None
    block: int | None

    @cached_property
    def inputs(self) -> Inputs:
        """All of the trials, which neurons share."""
        return Inputs(self.x, self.shape, np.arange(len(self.x)))

    @cached_property
    def inputs_per_bin(self) -> int:
        """How far successive windows move on, or 0 if the trials are no overlapping windows."""
        return inputs_per_bin(self.x, self.shape)

    @cached_property
    def is_sorted(self) -> bool:
        """Whether the trials were put in order, as in a table, which is then no slow stimulus."""
        if math.prod(self.shape) > MOST_FIELD_AXES or self.block:
            return False
        x = np.asarray(self.x, dtype=float).reshape(len(self.x), -1)
        return _is_in_order(np.diff(x, axis=0))


def _is_in_order(steps: Array) -> bool:
    """Say whether one column of steps never turns back, and the others are so within its ties."""
    if not steps.size:
        return not steps.shape[1]
    return any(
        ((column >= 0).all() or (column <= 0).all())
        and _is_in_order(np.delete(steps[column == 0], index, axis=1))
        for index, column in enumerate(steps.T)
    )


@dataclass(frozen=True)
class FittedNeuron:
    """A neuron fitted to a recording.

    Attributes:
        search: The inputs, and the models that were passed over.
        single: The best model with one filter.
        best: The best model.
        noise: The noise around `best`.
        reading: How the responses were read.
        passed_over: The nats a trial by which another model of the mean may predict better.
    """

    search: ModelSearch
    single: Cascade
    best: Cascade
    noise: NoiseFit
    reading: Reading
    passed_over: float

    def extreme(self, sign: int, model: Cascade | None = None) -> tuple[float, float]:
        """Return the peak (`sign` 1) or trough (−1) of the reading's values, and its error.

        That is where the mean is most surely extreme, not where a few trials happen to be.
        """
        levels, errors = (model or self.best).shape.levels
        beyond_mean = sign * levels >= min(sign * self.reading.values.mean(), max(sign * levels))
        link = self.reading.link
        sure = sign * link.coordinate(levels) - _SURE * errors / link.variance(link.inside(levels))
        surest = np.argmax(np.where(beyond_mean, sure, -np.inf))
        return float(levels[surest]), float(errors[surest])

    def weights(self, model: Cascade) -> Array:
        """Return a model's filters as weights on the inputs, in the fit to all trials."""
        inputs = self.search.inputs
        if model.filters is None:
            return np.diag(inputs.scale)[inputs.scale > 0]
        return inputs.weights(model.filters[-1])

    def gains(self, model: Cascade) -> Array:
        """Return the factors that give each drive deviation 1, and let the response rise with it.

        The inputs of a field keep their signs, and so does a bump over one input.
        """
        drives, means = model.drives[-1], model.shape.fitted
        sd = np.where(drives.std(axis=1) > 0, drives.std(axis=1), 1)
        covariances = drives @ (means - means.mean()) / (len(means) * sd)
        if model.filters is not None:
            return np.where(covariances < 0, -1, 1) / sd
        may_flip = len(drives) == 1 and not any(self.search.periods)
        margin = 0 if getattr(model.shape, "is_monotone", False) else _FALLING * means.std()
        return np.where(may_flip & (covariances < margin), -1, 1) / sd

    @cached_property
    def drive(self) -> Array:
        """The `encoder`'s drive on each trial, rounded so that equal windows tie."""
        return np.round(self.gains(self.single)[0] * self.single.drives[-1, 0], 11)

    def errors(self, model: Cascade) -> Array:
        """Return the standard errors of `weights`.

        The posterior takes its prior for granted, so the jackknife over folds may show more.
        """
        if model.filters is None or model.prior is None or model.precision is None:
            return np.zeros_like(self.weights(model))
        inputs = self.search.inputs
        jackknife = np.sqrt(FOLDS - 1) * inputs.weights(aligned(model.filters))[:-1].std(axis=0)
        return np.maximum(model.prior.errors(inputs, model.precision)[-1], jackknife)

    def encoder(self) -> Encoder:
        """Return the neuron of one filter, with its curve kept between its trough and its peak."""
        model, (gain,) = self.single, self.gains(self.single)
        low, high = sorted(self.extreme(sign, model)[0] for sign in (-1, 1))
        kind: type[Spline | Staircase] = Spline
        (places,), means = model.shape.table
        if isinstance(model.shape, Steps):
            kind, places, means = Staircase, model.shape.curve.thresholds, model.shape.curve.levels
        else:
            kept = np.unique(np.r_[: len(places) : _CELLS_PER_KNOT, len(places) - 1])
            places, means = places[kept], means[kept]
        if model.filters is None and any(self.search.periods):
            # A curve is flat past its ends, so it is repeated for a turn beyond every angle seen.
            period, drive = places[-1], model.drives[-1, 0]
            turns = np.arange(drive.min() // period - 1, drive.max() // period + 2)
            places, means = (turns[:, None] * period + places[:-1]).ravel(), means[:-1]
            means = np.tile(means, len(turns))
        way = int(np.sign(gain))
        curve: Curve = kind((gain * places)[::way], self.noise.rates(means.clip(low, high))[::way])
        weights = gain * self.weights(model)[0]
        bias = -float(weights @ self.search.inputs.mean)
        return Encoder(np.squeeze(weights), curve, noise=self.noise.noise, bias=bias)

    def nonlinearity(self) -> dict[str, Any]:
        """Return the best model's nonlinearity as `Efficiency` holds it, for the scaled drives."""
        model, gains = self.best, self.gains(self.best)
        (nodes, means), inputs = model.shape.table, self.search.inputs
        found: dict[str, Any] = {"offsets": -gains * (self.weights(model) @ inputs.mean)}
        if isinstance(model.shape, PooledCurve):
            (form, subunits, own), units = model.shape.poolings[-1], np.append(gains, 1)
            found["pooling"] = form / np.outer(units, units), subunits / units, own
        else:
            means = np.flip(means, tuple(np.flatnonzero(gains < 0)))
            nodes = [np.sort(gain * each) for gain, each in zip(gains, nodes, strict=True)]
        circular = [False] * len(nodes)
        if model.filters is None:
            circular = [
                bool(p) for p, s in zip(self.search.periods, inputs.scale, strict=True) if s
            ]
        seen = model.shape.fitted  # A spline runs wild where there were no trials.
        means = self.reading.as_given(means.clip(seen.min(), seen.max()))
        return found | {"nodes": tuple(nodes), "circular": tuple(circular), "means": means}


def screened_fit(
    recording: Recording,
    responses: Array,
    noise: Noise | str | None,
    limits: list[float],
    rng: np.random.Generator,
    bar: Progress,
) -> tuple[FittedNeuron, list[str]]:
    """Return the neuron, fitted without any wild responses, and a note on those."""

    def fitted_without(left_out: Array) -> FittedNeuron:
        rows = np.flatnonzero(~left_out)
        check_responses(np.where(left_out, responses[rows[0]], responses), noise)
        rows = rng.permutation(rows) if recording.is_sorted else rows
        is_whole = not (left_out.any() or recording.is_sorted)
        inputs = recording.inputs if is_whole else Inputs(recording.x, recording.shape, rows)
        search = ModelSearch(
            inputs, recording.periods, recording.n_filters, recording.monotone, bar
        )
        block = recording.block or _shared_memory(inputs, responses[rows])
        folds = Folds.dealt(len(rows), block, rng)
        reading = read(responses[rows], noise)
        return _fit(search, NoiseSearch(responses[rows], reading, noise, limits, folds, rng))

    suspects = stragglers(responses)
    neuron = fitted_without(suspects)
    if not suspects.any():
        return neuron, []
    weights = neuron.weights(neuron.single)
    left_out = wild(responses, suspects, recording.inputs.drives(weights)[0])
    if (left_out != suspects).any():
        neuron = fitted_without(left_out)
    if not left_out.any():
        return neuron, []
    first, others = int(np.argmax(left_out)), left_out.sum() - 1
    note = (
        f"Response {first} is {responses[first]:g}, far from those to similar stimuli, and was "
        f"left out{f' with {others} more like it' if others else ''}."
    )
    warn(note, DataWarning)
    return neuron, [note]


def _shared_memory(inputs: Inputs, responses: Array) -> int | None:
    """Return for how many trials both stimulus and responses remember, if that is over a run.

    Within that time, a model can learn a drift from a held-out trial's neighbours, and pass it off
    as tuning.
    """
    run = max(len(responses) / RUNS, 1)
    if (span := memory(responses).span) <= run:
        return None
    # A mix at random remembers as long as the slowest inputs do, and takes one pass over them.
    mix = np.random.default_rng(0).standard_normal((1, len(inputs.scale))) * inputs.scale
    span = min(span, memory(inputs.drives(mix)[0]).span)
    return int(span) if span > run else None


def _fit(search: ModelSearch, noises: NoiseSearch) -> FittedNeuron:
    reading, folds = noises.reading, noises.folds
    trials = FoldedTrials(reading.values, reading.link, folds, np.ones(len(reading.values)))
    single = search.one_filter(trials)
    best = search.best(single)
    passed_over = max(
        (sum(folds.total(rival.gains_over(best))) for rival in search.rivals), default=0
    )
    search.rivals.clear()
    search.bar.update(0, "noise")
    noise = noises.best(best.shape.held_out, best.shape.fitted)
    if weighted := _weighted(trials, best, noise):
        refit = search.reweighted(best, weighted)
        single, best = refit if single is best else single, refit
        noise = noises.best(best.shape.held_out, best.shape.fitted, misfits=bool(noise.held_out))
    return FittedNeuron(search, single, best, noise, reading, max(passed_over, 0) / len(folds.run))


def _weighted(trials: FoldedTrials, model: Cascade, noise: NoiseFit) -> FoldedTrials | None:
    """Return the trials weighted as the noise asks, if the fit without that wastes much of them."""
    means, link = model.shape.held_out, trials.link
    levels = link.inside(np.linspace(means.min(), means.max(), 64))
    rates = noise.rates(levels)
    slopes = np.gradient(noise.means(rates)) / np.where(np.gradient(rates), np.gradient(rates), 1)
    variances = np.maximum(
        noise.noise.variance(rates) / noise.scale**2, slopes**2 / noise.noise.fisher(rates)
    )
    nearest = np.rint((means - levels[0]) / (np.ptp(levels) or 1) * 63).astype(int).clip(0, 63)
    weights = (link.variance(levels) / variances.clip(1e-100))[nearest]
    weights = np.clip(weights / np.median(weights), 1 / _WEIGHTS, _WEIGHTS)
    weights /= weights.mean()
    factor = clustering((trials.responses - model.shape.fitted) * (means - trials.mean))
    if max(np.mean(1 / weights), factor / 2) < _WASTEFUL:
        return None
    return replace(trials, weights=weights, clustering=factor)
