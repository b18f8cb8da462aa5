"""The verb `efficiency`: its result, and the reasons for which it gives no ratio."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core import checks
from .._core.checks import Array, Seed
from .._core.errors import ConvergenceWarning, DataWarning, InputError, warn
from .._core.progress import Progress
from .._core.results import LN2, Information, Result
from .._encoder import Encoder
from .._optimise.limits import Limits, checked_limits, upper_limit
from .._optimise.optimum import Optimum
from .._optimise.tuning import optimal_tuning
from .fit import FOLDS, FittedNeuron, screened_fit
from .interval import Evidence, compare, noise_scores

_FEWEST_TRIALS = 50  # Ten to a fold.
_MOST_INPUTS = 2000  # Each round of the fit inverts a matrix of this size.
_PICTURE_BINS = 20

# These were chosen so that chance alone seldom brings a refusal or a note.
_MOST_RATIO = 1.02  # For the interval's lower end. An optimal neuron's can just pass 1.
_NEARLY_CAPACITY = 0.99
_LIMIT_SLACK = 5  # Standard errors by which the mean rate may lie outside a given limit.
_MISFIT_SHARE = 0.2  # The variance may differ from the noise's by this share ...
_MISFIT_ERRORS = 4  # ... and so many standard errors.


@dataclass(frozen=True, eq=False, repr=False)
class Efficiency(Result):
    """How much of its capacity a neuron uses. Every amount of information is in bits per trial.

    Attributes:
        ratio: The information over the capacity, or None if the recording cannot tell.
        interval: Holds the true ratio with 95% confidence.
        reason: Why there is no ratio.
        information: What the fitted model carries, scored on trials that it was not fitted to.
        capacity: The most that any curve could carry with this noise and these limits.
        encoder: The fitted neuron. Its drive has mean 0 and deviation 1 over the recording.
            A neuron whose rate falls with the stimulus has negative weights and a rising curve.
        optimum: The best rising curve of that same drive.
        min_rate: The least rate that the capacity allows.
        max_rate: The greatest.
        mean_rate: The greatest mean rate.
        drive: The mean drive in each of about 20 bins of trials.
        mean_response: The mean response in each bin.
        response_error: Its standard error.
        bin_shares: The share of the trials in each bin.
        noise_scores: The held-out log-likelihood of each noise model, less the chosen one's.
        converged: False if the fit or the capacity stopped early.
        notes: What was fitted, and anything else needed to read the result.
    """

    ratio: float | None
    interval: tuple[float, float] | None
    reason: str | None
    information: Information
    capacity: float | None
    encoder: Encoder
    optimum: Optimum | None
    min_rate: float
    max_rate: float
    mean_rate: float
    drive: Array
    mean_response: Array
    response_error: Array
    bin_shares: Array
    noise_scores: Mapping[str, float]
    converged: bool
    notes: tuple[str, ...] = ()

    def _summary(self) -> list[str]:
        if self.ratio is None or self.interval is None:
            lines = [f"Efficiency: no ratio. {self.reason}"]
        else:
            low, high = self.interval
            lines = [f"Efficiency: {self.ratio:.3f} (95% interval {low:.3f} to {high:.3f})"]
        lines += self.information._summary()
        if self.capacity is not None:
            lines.append(
                f"Capacity: {self.capacity:.4g} bits for rates from {self.min_rate:.4g} to "
                f"{self.max_rate:.4g}, with a mean of at most {self.mean_rate:.4g}"
            )
        lines.append(f"Noise: {self.encoder.noise!r}")
        return lines + list(self.notes) + ([] if self.converged else ["Did not converge"])


def efficiency(
    stimulus: ArrayLike,
    responses: ArrayLike,
    *,
    noise: Any = None,
    min_rate: float | None = None,
    max_rate: float | None = None,
    mean_rate: float | None = None,
    block: int | None = None,
    rng: Seed = 0,
    progress: bool | None = None,
) -> Efficiency:
    """Fit a neuron to a recording, and find what share of its capacity it uses.

    The weights, a curve of any shape and the noise are fitted, and the information is scored on
    held-out trials. Rates are mean responses per trial, unless `noise` has a `window`.

    Args:
        stimulus: One value or one window per trial, in the order recorded. See `bin_recording`.
        responses: One spike count or other response per trial. Rates that are whole multiples of
            one step are read as counts. A few wild responses are left out, with a warning.
        noise: A `Noise` (built in or your own), a Gaussian level, or the name of a kind to fit.
            By default, counts are Poisson, binomial or negative binomial, whichever suits, and
            other responses are Gaussian.
        min_rate: The least rate open to the neuron. By default 0 for counts, and otherwise
            the fitted trough.
        max_rate: The greatest. By default the fitted peak; `inf` lifts the limit.
        mean_rate: The greatest mean rate. By default the recorded one; `inf` lifts the limit.
        block: For how many trials the recording stays correlated. By default it is estimated.
        rng: Seeds the folds and the bootstrap.
        progress: Whether to show a bar. By default, on a terminal or in a notebook.

    Returns:
        The ratio with its interval, or the reason that there is none, and the fitted neuron.

    Raises:
        InputError: If the neuron is silent, or the trials are too few.
    """
    x, n = _checked(stimulus, responses)
    named = {"min_rate": min_rate, "max_rate": max_rate, "mean_rate": mean_rate}
    given = {name: _rate(rate, name) for name, rate in named.items() if rate is not None}
    if block is not None and checks.whole(block, "block") > len(n) // FOLDS:
        raise InputError(f"block is {block}, but {len(n)} trials allow {len(n) // FOLDS} at most.")
    generator = checks.generator(rng)
    with Progress("Efficiency", progress, FOLDS + 1) as bar:
        model, n, notes = screened_fit(x, n, noise, block, generator, bar)
    if model.noise.is_discrete:
        given.setdefault("min_rate", max(model.noise.rate_range[0], 0.0))
    fitted = Limits(model.extreme(-1), model.extreme(1), float(model.observed.mean()))
    limits = replace(fitted, **given)
    evidence, encoder = Evidence.of(model, n, block, generator), model.encoder()

    ratio = interval = capacity = optimum = None
    converged, notes = model.converged, notes + _misfit_notes(model, n)
    reason = _obstacle(model, evidence, given)
    if reason is None:
        _check_against_recording(limits, given, fitted.mean_rate, evidence)
        limits = checked_limits(model.noise, limits.min_rate, limits.max_rate, limits.mean_rate)
        found, ratio, interval = compare(model, evidence, limits, given.keys(), generator)
        capacity, optimum = found.bits, _optimum(model, encoder, limits)
        converged = converged and found.converged
        if interval[0] > _MOST_RATIO:
            ratio = interval = None
            reason = (
                "The neuron carries more than the capacity, so the noise or the limits on the "
                "rate do not describe it; widen them, or leave them out to fit them."
            )
            warn(reason, DataWarning)
        else:
            ratio, interval = min(ratio, 1.0), (min(interval[0], 1.0), min(interval[1], 1.0))
        if optimum.information.bits < _NEARLY_CAPACITY * capacity:
            notes.append(
                "The stimulus repeats its values so often that the best rising curve reaches only "
                f"{optimum.information.bits / capacity:.3f} of the capacity."
            )
    if not converged:
        warn("The fit or the capacity had not settled; the ratio may be low.", ConvergenceWarning)
    return Efficiency(
        ratio,
        interval,
        reason,
        evidence.information,
        capacity,
        encoder,
        optimum,
        limits.min_rate,
        limits.max_rate,
        limits.mean_rate,
        *_binned(model.drive, n),
        noise_scores={name: nats / LN2 for name, nats in noise_scores(model, n).items()},
        converged=converged,
        notes=tuple(notes),
    )


def _rate(value: object, name: str) -> float:
    return checks.number(value, name) if name == "min_rate" else upper_limit(value, name)


def _checked(stimulus: ArrayLike, responses: ArrayLike) -> tuple[Array, Array]:
    x = np.atleast_1d(checks.finite(stimulus, "stimulus"))
    n = checks.finite(responses, "responses", [1, 2])
    if n.size != len(n):
        raise InputError(f"responses has shape {n.shape}; give one neuron's, one per trial.")
    if len(x) != len(n):
        raise InputError(
            f"stimulus has {len(x):,} rows but there are {len(n):,} responses; give one of each "
            "per trial. im.bin_recording builds both from spike times."
        )
    x, n = x.reshape(len(x), -1), n.ravel()
    if not n.any():
        raise InputError(
            f"The neuron is silent: there are no spikes in its {len(n):,} responses, so it has "
            "no efficiency. Check the unit and the origin of the spike times."
        )
    if not np.ptp(n):
        raise InputError(f"Every response is {n[0]:g}, so the neuron carries no information.")
    if len(n) < max(_FEWEST_TRIALS, 2 * x.shape[1]) or x.shape[1] > _MOST_INPUTS:
        raise InputError(
            f"There are {len(n):,} trials of {x.shape[1]:,} inputs. The fit needs at least "
            f"{_FEWEST_TRIALS} trials and two per input, and at most {_MOST_INPUTS:,} inputs; "
            "record for longer, or use shorter or coarser windows."
        )
    return x, n


def _optimum(model: FittedNeuron, encoder: Encoder, limits: Limits) -> Optimum:
    """Return the best rising curve of the fitted drive, as a neuron with the fitted weights."""
    best = optimal_tuning(model.drive, model.noise, **asdict(limits), polarity="on", progress=False)
    return replace(best, encoder=replace(encoder, tuning=best.encoder.tuning))


def _binned(drive: Array, responses: Array) -> tuple[Array, Array, Array, Array]:
    """Return the mean drive, the mean response, its error and the share of trials in each bin."""
    edges = np.unique(drive)
    if len(edges) > 2 * _PICTURE_BINS:
        edges = np.quantile(drive, np.arange(_PICTURE_BINS) / _PICTURE_BINS, method="lower")
    which = np.searchsorted(np.unique(edges), drive, side="right") - 1
    sizes = np.bincount(which)
    means = np.bincount(which, responses) / sizes
    variances = np.bincount(which, (responses - means[which]) ** 2) / np.maximum(sizes - 1, 1)
    return np.bincount(which, drive) / sizes, means, np.sqrt(variances / sizes), sizes / len(drive)


def _obstacle(model: FittedNeuron, evidence: Evidence, given: dict[str, float]) -> str | None:
    """Say why the recording supports no ratio, if it does not."""
    missing = " and ".join(name for name in ("min_rate", "max_rate") if name not in given)
    flat = model.extreme(1) <= model.extreme(-1)
    if missing and (evidence.information.lower <= 0 or flat):
        return (
            "The information is not significant, so the recording does not show the neuron's "
            f"range of rates; give {missing}."
        )
    if evidence.saturated:
        return (
            "The responses are so precise that these few trials cannot show all of the "
            "information; record more."
        )
    return None


def _check_against_recording(
    limits: Limits, given: dict[str, float], mean: float, evidence: Evidence
) -> None:
    """Refuse limits that leave out the recorded mean rate, or allow no information."""
    slack = _LIMIT_SLACK * evidence.rate_errors.std()
    for name, sign in (("min_rate", -1), ("max_rate", 1)):
        if name in given and sign * (mean - given[name]) > slack:
            raise InputError(
                f"{name} is {given[name]:g}, but the neuron's mean rate is {mean:.4g}; give rates "
                "in the responses' own units, per trial."
            )
    if limits.mean_rate <= limits.min_rate:
        raise InputError(
            f"The mean rate, {limits.mean_rate:.4g}, is not above min_rate, {limits.min_rate:.4g}, "
            "so the capacity is zero; lower min_rate."
        )


def _misfit_notes(model: FittedNeuron, responses: Array) -> list[str]:
    """Say so if the responses scatter much more or less than the noise model does."""
    rates = model.fit.curve(model.drive)
    squares = (responses - model.noise.mean(rates)) ** 2
    excess = squares - model.noise.variance(rates)
    error = excess.std() / np.sqrt(len(excess))
    if abs(excess.mean()) <= _MISFIT_SHARE * squares.mean() + _MISFIT_ERRORS * error:
        return []
    share = squares.mean() / model.noise.variance(rates).mean()
    return [f"Responses vary {share:.2g} times as much around the curve as this noise would."]
