"""Fit the noise around known mean responses, and choose among its models.

Formulas are tried from the simplest on, and each replaces the last only if it predicts better.
Where responses simulated from the winner do not look like the real ones, a table is tried.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from .._core.checks import Array, canonical
from .._core.errors import InputError
from .._core.numerics import TINY
from ..noise import (
    MODELS,
    Binomial,
    Gaussian,
    NegativeBinomial,
    Noise,
    Poisson,
    Renewal,
    as_noise,
)
from .histograms import HistogramFit
from .responses import Reading
from .trials import FOLDS, Folds

_COUNTS = ("poisson", "binomial", "negative_binomial", "renewal")
_KINDS = (*_COUNTS, "gaussian", "tabulated")
_NOISELESS = 1e-4  # Of the responses' deviation. The spline itself is no more exact than this.
_LEAST_SD = 0.5  # A density stands for probabilities only if it is wide beside a step of 1.
_RARE_FLOOR = 0.01  # A least count that is rarer than this may not be silence.
_POOLS_PER_DEVIATION = 25  # Of means, so that pooling them adds 1e-4 to the variance.
_LEAST_SHAPE = 0.01  # Of negative binomial counts, whose deviation is then ten times their mean.
_NEARLY_POISSON = 300  # Times the greatest count. The variance is then Poisson's to 0.3%.
_REGULARITIES = 0.1, 1e5  # From bursts of ten spikes to a clock.
_CLEAR = 2  # Standard errors from Poisson's variance. Nearer, no other model could win.
_SIMULATED = 20_000  # Responses at least, so that they add little to the noise of a check.
_MISFIT = 3  # Standard errors of χ². Chance passes this in about one recording in a hundred.


@dataclass(frozen=True)
class NoiseFit:
    """A fitted noise, whose mean response is `shift` + `scale` × that of the `Reading`'s values.

    Attributes:
        noise: The model.
        responses: In its units.
        shift: See above.
        scale: See above.
        held_out: The same model fitted without each fold, if it has many parameters.
        variants: Models whose squared changes to the capacity sum to that capacity's variance.
        hidden: The nats a trial that the model may miss, as far as a more flexible one shows.
        scores: The log-likelihood a trial of each model that was tried, less that of this one.
        baseline: The response, as given, at a rate of 0.
    """

    noise: Noise
    responses: Array
    shift: float
    scale: float
    held_out: list[Noise] = field(default_factory=list)
    variants: list[tuple[float, Noise]] = field(default_factory=list)
    hidden: float = 0.0
    scores: dict[str, float] = field(default_factory=dict)
    baseline: float = 0.0

    def rates(self, means: Array) -> Array:
        """Return the rates that give these mean values of the `Reading`."""
        return self.noise.clip_rates(self.noise.rate_for(self.shift + self.scale * means))

    def means(self, rates: Array) -> Array:
        return (self.noise.mean(rates) - self.shift) / self.scale


def asked_for(noise: object) -> Noise | str | None:
    """Return the model that was given, or the name of the kind to fit, if either."""
    if noise is None:
        return None
    named = MODELS.get(canonical(noise)) if isinstance(noise, str) else noise
    for name in _KINDS:
        if MODELS[name] is named:
            return name
    model = as_noise(noise)
    if model.n_neurons not in (None, 1):
        raise InputError(f"noise is for {model.n_neurons} neurons; give that of one.")
    return model.neuron(0)


def check_responses(responses: Array, asked: Noise | str | None) -> None:
    """Refuse responses that the noise which was asked for never gives."""
    if not isinstance(asked, Noise):
        if asked in _COUNTS:
            _check_counts(responses, np.inf)
    elif asked.is_discrete:
        _check_counts(responses, asked.response_range[1])
    else:
        _check_possible(responses, asked)


def _check_counts(responses: Array, most: float) -> None:
    wrong = (responses < 0) | (responses != np.round(responses)) | (responses > most)
    if wrong.any():
        raise InputError(
            f"This noise gives whole counts from 0 to {most:g}, but response {np.argmax(wrong)} is "
            f"{responses[wrong][0]:g}; pass counts, not rates, or leave out noise to fit it."
        )


@np.errstate(all="ignore")
def _check_possible(responses: Array, noise: Noise) -> None:
    rates = noise.clip_rates(noise.rate_for(responses))
    if not noise.variance(rates).any():
        raise InputError("noise is zero, so the capacity is infinite; leave it out to fit it.")
    wrong = ~np.isfinite(noise.log_likelihood(responses, rates))
    if wrong.any():
        raise InputError(
            f"Response {np.argmax(wrong)} is {responses[wrong][0]:g}, which "
            f"{type(noise).__name__} noise never gives; choose another, or leave it out to fit it."
        )


def read(responses: Array, asked: Noise | str | None) -> Reading:
    """Return the reading of the responses that suits what was asked for."""
    if isinstance(asked, Noise):
        return Reading.under(asked, responses)
    if asked in _COUNTS:
        link = Reading.under(Poisson() if responses.max() > 1 else Binomial(1), responses).link
        return Reading(responses, 0.0, 1.0, link, True, 0)
    return Reading.under(Gaussian(1), responses) if asked == "gaussian" else Reading.of(responses)


@dataclass(frozen=True)
class NoiseSearch:
    """The search for the noise of `responses`, which have this `reading`.

    `limits` are those on the mean response that were given, which a table must reach.
    """

    responses: Array
    reading: Reading
    asked: Noise | str | None
    limits: list[float]
    folds: Folds
    rng: np.random.Generator

    def best(self, held_out: Array, fitted: Array, misfits: bool = False) -> NoiseFit:
        """Return the noise around means of the reading's values, as fitted and as held out.

        `misfits` says that the formulas are already known not to describe the responses.
        """
        reading, asked = self.reading, self.asked
        # Residuals are too small around the one and too large around the other, by about as much.
        means = (held_out + fitted) / 2
        if isinstance(asked, Noise):
            name = asked.name or type(asked).__name__
            return NoiseFit(asked, self.responses, reading.origin, reading.unit, scores={name: 0.0})
        formulas = self._formulas(means)
        best, logs = next(formulas)
        scores = {best.noise.name: float(logs.mean())}
        for other, own in formulas:
            scores[other.noise.name] = max(scores.get(other.noise.name, -np.inf), float(own.mean()))
            if self.folds.favour(own - logs):
                best, logs = other, own
        if asked == "tabulated" or (asked is None and (misfits or self._misfits(best, means))):
            table, own = self._table(best, means)
            scores["tabulated"] = float(own.mean())
            if asked or self.folds.favour(own - logs):
                best, logs = table, own
            else:
                gain, error = self.folds.total(own - logs)
                best = replace(best, hidden=max((gain + error) / len(logs) + table.hidden, 0))
        scores = {name: score - float(logs.mean()) for name, score in scores.items()}
        return self._in_given_units(replace(best, scores=scores | {best.noise.name: 0.0}))

    def _in_given_units(self, fit: NoiseFit) -> NoiseFit:
        """Give counts the window and the baseline that turn their rates into responses."""
        if not fit.noise.is_discrete:
            return fit
        reading = self.reading

        def windowed(noise: Noise) -> Noise:
            return replace(noise, window=1 / reading.unit)  # type: ignore[call-arg]

        return replace(
            fit,
            noise=windowed(fit.noise),
            held_out=list(map(windowed, fit.held_out)),
            variants=[(share, windowed(noise)) for share, noise in fit.variants],
            baseline=0.0
            if fit.shift == reading.uncounted
            else reading.origin - reading.unit * fit.shift,
        )

    def _formulas(self, means: Array) -> Iterator[tuple[NoiseFit, Array]]:
        """Yield the best of each kind, the simplest first, with each trial's log-likelihood."""
        reading, values = self.reading, self.reading.values
        if not reading.is_lattice:
            yield self._gaussian(means)
            return
        if self.asked in _COUNTS:
            yield _PooledCounts(values, means, 0).fit(str(self.asked))
            return
        variance, has_floor = np.mean((values - means) ** 2), np.mean(values == 0) >= _RARE_FLOOR
        may_be_rounded = not has_floor and variance > _LEAST_SD**2
        # The least response may be any count. Zero as given, and then none, are the first guesses.
        for shift in dict.fromkeys([reading.uncounted or 0, 0]):
            counts = _PooledCounts(values, means, shift)
            yield (poisson := counts.fit("poisson"))
            if may_be_rounded and shift > values.max():  # So far from 0, any formula is Gaussian.
                yield self._gaussian(means)
            differs = False
            for name in ("binomial", "negative_binomial"):
                yield (found := counts.fit(name))
                differs |= self.folds.favour(found[1] - poisson[1])
            if differs and values.max() + shift > 1:  # It is slow, and of no use otherwise.
                yield counts.fit("renewal")
            if may_be_rounded:
                yield self._gaussian(means)
        if not has_floor and (shift := round(variance - values.mean())) > 0:
            yield _PooledCounts(values, means, shift).fit("poisson")
        if not has_floor and reading.uncounted is None and (shift := _vanishing(values, means)) > 0:
            yield _PooledCounts(values, means, shift).fit("renewal")

    def _gaussian(self, means: Array) -> tuple[NoiseFit, Array]:
        reading = self.reading
        means = reading.as_given(means)
        sd = float(np.sqrt(np.mean((self.responses - means) ** 2)))
        if sd <= _NOISELESS * self.responses.std():
            raise InputError(
                "The responses follow the stimulus without any noise, so the capacity is infinite; "
                "pass single trials, or state the noise with noise=."
            )
        fit = NoiseFit(Gaussian(sd), self.responses, reading.origin, reading.unit)
        return fit, fit.noise.log_likelihood(self.responses, means) + np.log(reading.unit)

    def _misfits(self, fit: NoiseFit, means: Array) -> bool:
        """Return whether real and simulated responses fall differently into coarse classes."""
        draws, rates = _SIMULATED // len(means) or 1, fit.rates(means)
        centres, thinned = fit.noise.mean(rates), slice(None, None, len(means) // 2000 + 1)
        group = sum(
            centres > edge for edge in np.quantile(centres[thinned], [0.25, 0.5, 0.75, 0.9])
        )
        squares = np.bincount(group, (fit.responses - centres) ** 2)
        precision = np.sqrt(np.bincount(group) / (squares + TINY))[group]
        low, high = np.quantile(fit.responses[thinned], [0, 1])
        step = max((high - low) / 24, fit.noise.is_discrete) or 1

        def tallies(responses: Array) -> list[Array]:
            distance = 2.5 * np.arcsinh((responses - centres) * precision).clip(-3, 3) + 8
            place = ((responses - low) / step).clip(-1, 30) + 1.5
            classes = 16 * group + distance.astype(int), place.astype(int)
            return [np.bincount(each.ravel(), minlength=80) for each in classes]

        simulated = fit.noise.sample(np.tile(rates, (draws, 1)), self.rng)
        if self.reading.is_lattice:
            simulated = fit.shift + fit.scale * np.rint((simulated - fit.shift) / fit.scale)
        for real, drawn in zip(tallies(fit.responses), tallies(simulated), strict=True):
            used = real + drawn > 0
            squares = (real - drawn / draws)[used] ** 2 * draws / (real + drawn)[used]
            if squares.sum() - used.sum() > _MISFIT * np.sqrt(2 * used.sum()):
                return True
        return False

    def _table(self, formula: NoiseFit, means: Array) -> tuple[NoiseFit, Array]:
        """Return a table in the units of the best formula, and its held-out log-likelihoods."""
        limits = (np.array(self.limits) - self.reading.origin) / self.reading.unit
        reach = formula.shift + formula.scale * np.r_[means, limits]
        centres, counts = reach[: len(means)], formula.noise.is_discrete
        span = 0 if counts else reach.min(), reach.max()
        step = formula.scale * self.reading.is_lattice
        histograms = HistogramFit(formula.responses, centres, span, counts, step)
        *unseen, whole = histograms.noises(self.folds)
        logs = np.empty(len(means))
        for noise, rows in zip(unseen, self.folds.members, strict=True):
            logs[rows] = noise.log_likelihood(formula.responses[rows], centres[rows])
        fit = NoiseFit(
            *(whole, histograms.binned, formula.shift, formula.scale),
            held_out=list(unseen),
            variants=[((FOLDS - 1) / FOLDS, noise) for noise in unseen],  # The jackknife.
            hidden=histograms.coarseness,
        )
        return fit, _forgiving(logs + np.log(formula.scale), len(logs), np.ptp(self.reading.values))


def _vanishing(values: Array, means: Array) -> int:
    """Return how far below 0 the variance would vanish, if it clearly grows with the mean."""
    centred, squares = means - means.mean(), (values - means) ** 2
    rise = centred @ squares
    if rise <= _CLEAR * np.linalg.norm(centred * (squares - squares.mean())):
        return 0
    return round(squares.mean() * (centred @ centred) / rise - means.mean())


def _forgiving(logs: Array, count: int, width: float) -> Array:
    """Mix in one trial's worth of an even distribution, so that no one response decides."""
    return np.logaddexp(logs, -np.log(count * (width + 1)))


class _PooledCounts:
    """Counts of `values` + `shift`, with trials of one count and nearly one mean taken together."""

    def __init__(self, values: Array, means: Array, shift: int) -> None:
        self._responses, self._shift, means = values + shift, shift, means + shift
        # A regular neuron's counts change where its mean passes a whole number.
        row = (2 * _POOLS_PER_DEVIATION * np.sqrt(means)).astype(int) + means.clip(0, 50).astype(
            int
        )
        width = int(values.max()) + 1
        cells, self._which, self._sizes = np.unique(
            row * width + values.astype(int), return_inverse=True, return_counts=True
        )
        self._counts, row = (cells % width + shift).astype(float), cells // width
        row = np.cumsum(np.diff(row, prepend=row[0]) > 0)
        sums = np.bincount(row, np.bincount(self._which, means))
        self._means, self._width = (sums / np.bincount(row, self._sizes))[row], width

    def _logs(self, noise: Noise) -> Array:
        count = len(self._responses)
        rates = np.minimum(self._means, noise.rate_range[1] * (1 - 1 / count))
        return _forgiving(noise.log_likelihood(self._counts, rates), count, self._width)

    def _likeliest(self, build: Callable[[float], Noise], low: float, high: float) -> float:
        """Search the logarithm of a parameter, from `low` to `high`."""
        from scipy.optimize import minimize_scalar

        def loss(log: float) -> float:
            return -float(self._sizes @ self._logs(build(np.exp(log))))

        bounds = np.log([low, high])
        found = minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 0.02}).x
        best = min(found, *bounds, key=loss)
        return float(low if best == bounds[0] else high if best == bounds[1] else np.exp(best))

    def _a_deviation_on(self, build: Callable[[float], Noise], value: float, top: float) -> Noise:
        """Return the model whose parameter is a standard error above `value`, or `top`."""
        best, factor = self._sizes @ self._logs(build(value)), 1.02
        while value * factor < top and self._sizes @ self._logs(build(value * factor)) > best - 0.5:
            factor **= 2
        return build(min(value * factor**0.75, top))

    def fit(self, name: str) -> tuple[NoiseFit, Array]:
        """Return the best model of a kind, and each trial's log-likelihood."""
        top, variants = _NEARLY_POISSON * self._counts.max(), []
        noise: Noise = Poisson()
        # The variance is m + `dispersion` × m². Where that is near Poisson's, this estimate serves.
        squares = self._sizes @ self._means**2
        dispersion = self._sizes @ ((self._counts - self._means) ** 2 - self._counts) / squares
        dispersion *= -1 if name == "binomial" else 1
        is_clear = dispersion > _CLEAR * np.sqrt(2 / squares) or name == "renewal"
        value = 1 / max(dispersion, 1 / top)
        if name == "binomial":
            # The greatest few counts may be faults, so the ceiling can lie below them.
            order = np.argsort(-self._counts)
            rare = np.searchsorted(
                np.cumsum(self._sizes[order]), len(self._responses) // 10_000 + 1
            )
            least = max(self._counts[order[rare]], 1)
            if is_clear:
                value = self._likeliest(lambda n: Binomial(round(n)), least, top)
            noise = Binomial(round(max(value, least)))
        elif name != "poisson":
            build: Callable[[float], Noise] = Renewal if name == "renewal" else NegativeBinomial
            low, top = _REGULARITIES if name == "renewal" else (_LEAST_SHAPE, top)
            if is_clear:
                value = self._likeliest(build, low, top)
                variants = [(1.0, self._a_deviation_on(build, value, top))]
            noise = build(value)
        fit = NoiseFit(noise, self._responses, self._shift, 1.0, variants=variants)
        return fit, self._logs(noise)[self._which]
