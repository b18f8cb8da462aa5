"""From a fitted neuron to its result: the limits on its rate, its ratio, or why it has none."""

from dataclasses import asdict, replace

import numpy as np

from .._core.checks import Array
from .._core.errors import ConvergenceWarning, DataWarning, InputError, warn
from .._core.results import LN2, Information
from .._encoder import Encoder
from .._optimise.capacity import Capacity
from .._optimise.limits import Limits, checked_limits
from .._optimise.optimum import Optimum
from .._optimise.tuning import optimal_tuning
from ..noise import Noise
from ..tuning import Staircase
from .fit import FittedNeuron
from .interval import Evidence, compare, sampling_error, single_spike
from .results import Efficiency

_PICTURE_BINS = 20
_RARE_VALUE = 0.005  # A step can miss its place by this share of the trials, and lose 1e-4 bits.
_ENDS = ("min_rate", -1), ("max_rate", 1)

# How far the true peak may be from the fitted one, in standard errors. These were tuned on the
# simulated neurons of `benchmarks.efficiency.neurons`, and trade coverage against width.
_INWARD_ERRORS, _OUTWARD_ERRORS = 3, 2
_MOST_INWARDS = 0.8  # Of the way from a fitted limit to the mean, so that some capacity is left.
_MOST_E_FOLDS = 5  # By which a fitted trough may fall, so that the capacity stays finite.

# These were chosen so that chance alone seldom brings a refusal or a note.
_MOST_RATIO = 1.02  # For the interval's lower end. An optimal neuron's can just pass 1.
_NEARLY_CAPACITY = 0.99
_LIMIT_SLACK = 5  # Standard errors by which the mean rate may lie outside a given limit.
_MISFIT_SHARE = 0.2  # The variance may differ from a given noise's by this share ...
_MISFIT_ERRORS = 4  # ... and so many standard errors.
_CUT_SHARE = 1 / 3  # A filter is cut short if its oldest bin has this share of its strongest ...
_CUT_ERRORS = 3  # ... beyond so many standard errors.
_CUT_SHORT = (
    "The filter is still large at the window's oldest step, so the score may be too low; "
    "try a longer history."
)
_LIKE_DRIFT = (
    "The stimulus changes so slowly that tuning to it cannot be told from a drift. Interleave the "
    "stimuli, or give block=1 if you know that the neuron does not drift."
)


def scored(
    neuron: FittedNeuron,
    given: dict[str, float],
    block: int | None,
    width: float | None,
    inputs_per_bin: int,
    notes: list[str],
) -> Efficiency:
    """Return the result for a neuron, under the limits on its rate that were `given`."""
    fit, shape, values = neuron.noise, neuron.best.shape, neuron.reading.values
    noise, rates = fit.noise, (fit.rates(shape.held_out), fit.rates(shape.fitted))
    evidence = Evidence.of(fit, rates, shape.trials.folds, neuron.passed_over, block)
    responses, encoder = fit.shift + fit.scale * values, neuron.encoder()
    mean_rate = float(fit.rates(np.array(values.mean())))

    given = {name: rate - fit.baseline for name, rate in given.items()}
    if noise.is_discrete:
        given.setdefault("min_rate", max(noise.rate_range[0], 0.0))
    ends = [float(fit.rates(np.array(neuron.extreme(sign)[0]))) for _, sign in _ENDS]
    limits = replace(Limits(ends[0], ends[1], mean_rate), **given)
    information = _information(evidence, responses.mean() if noise.is_discrete else None)
    ratio = interval = capacity = optimum = None
    converged, notes = neuron.best.converged, notes + _notes(neuron, rates[1])
    reason = _obstacle(information, evidence, given, is_flat=ends[1] <= ends[0])
    if information.lower <= 0 and evidence.block and not block:
        notes.append(_LIKE_DRIFT)
    if reason is None:
        observed = mean_rate + (values - values.mean()) * _rate_per_value(neuron)
        _check_against_recording(limits, given, observed, fit.baseline, block)
        if fit.held_out:  # A table knows only the rates that the recording came near.
            low, high = noise.rate_range
            limits = Limits(max(limits.min_rate, low), min(limits.max_rate, high), limits.mean_rate)
        limits = checked_limits(noise, limits.min_rate, limits.max_rate, limits.mean_rate)
        margins = _margins(neuron, limits, given, mean_rate)
        own_mean = None if "mean_rate" in given else observed
        found, ratio, interval = compare(fit, evidence, limits, margins, own_mean)
        capacity, optimum = found.bits, _optimum(np.sort(neuron.drive), encoder, limits, found)
        if interval[0] > _MOST_RATIO:
            ratio = interval = None
            reason = (
                "The neuron carries more than the capacity, so the noise or the limits on the "
                "rate do not describe it; widen them, or leave them out to fit them."
            )
            warn(reason, DataWarning)
        else:
            # What passes 1 is error, which may as well have gone the other way.
            ratio, lowest = float(min(ratio, 1)), interval[0] - max(ratio - 1, 0)
            interval = float(max(lowest, 0)), float(min(interval[1], 1))
        if optimum.information.bits < _NEARLY_CAPACITY * capacity:
            notes.append(
                "The capacity is for a continuous stimulus. This one has few or repeated values, "
                "so even the best rising curve would score only "
                f"{optimum.information.bits / capacity:.3f}."
            )
    if not converged:
        warn("The filters had not settled; the information may be low.", ConvergenceWarning)

    spike = None
    if noise.is_discrete:
        unseen, seen = (fit.shift + fit.scale * each for each in (shape.held_out, shape.fitted))
        spike = single_spike(responses, unseen, seen, evidence.block)
    gains = neuron.gains(neuron.best)[:, None]
    filters = gains * neuron.weights(neuron.best)
    errors = np.abs(gains) * neuron.errors(neuron.best)
    if inputs_per_bin and information.lower > 0 and _is_cut_short(filters, errors, inputs_per_bin):
        notes.append(_CUT_SHORT)
    return Efficiency(
        *(ratio, interval, reason, information, capacity, encoder, optimum),
        limits.min_rate + fit.baseline,
        limits.max_rate + fit.baseline,
        limits.mean_rate + fit.baseline,
        *_binned(neuron.drive, responses),
        noise_scores={name: nats / LN2 for name, nats in fit.scores.items()},
        converged=converged,
        notes=tuple(notes),
        filters=filters,
        filter_errors=errors,
        shape=neuron.search.inputs.shape,
        nonlinearity=neuron.nonlinearity(),
        baseline=fit.baseline,
        single_spike_bits=spike and spike.value,
        single_spike_interval=spike and spike.interval,
        bits_per_second=width and information.bits / width,
        width=width,
        inputs_per_bin=inputs_per_bin,
    )


def _is_cut_short(filters: Array, errors: Array, inputs_per_bin: int) -> bool:
    """Say whether the first filter has clearly not died away where its window begins."""
    starts = np.arange(0, filters.shape[1], inputs_per_bin)
    sure = np.maximum(np.abs(filters[0]) - _CUT_ERRORS * errors[0], 0)[:inputs_per_bin]
    return bool(sure @ sure > _CUT_SHARE**2 * np.add.reduceat(filters[0] ** 2, starts).max())


def _information(evidence: Evidence, mean_count: float | None) -> Information:
    bits, (lower, upper) = evidence.information.value, evidence.information.interval
    return Information(
        *(bits, (upper - lower) / 2, lower, np.inf if evidence.saturated else upper),
        "held-out likelihood",
        bits_per_spike=mean_count and bits / float(mean_count),
    )


def _rate_per_value(neuron: FittedNeuron) -> float:
    means = np.array([neuron.extreme(sign)[0] for _, sign in _ENDS])
    return float(np.ptp(neuron.noise.rates(means)) / np.ptp(means)) if np.ptp(means) else 0.0


def _margins(
    neuron: FittedNeuron, limits: Limits, given: dict[str, float], mean_rate: float
) -> tuple[Limits, Limits]:
    """Return the narrowest and the widest that the fitted limits may truly be."""
    fit, shape = neuron.noise, neuron.best.shape
    (levels, errors), narrow, wide = shape.levels, {}, {}
    middle = np.clip(min(mean_rate, limits.mean_rate), limits.min_rate, limits.max_rate)
    order = np.argsort(shape.held_out)
    trials = shape.trials
    variances = trials.link.variance(shape.held_out) / trials.weights * neuron.best.dispersion
    for name, sign in _ENDS:
        if name in given:
            continue
        extreme, error = neuron.extreme(sign)
        outwards = max(_OUTWARD_ERRORS * error, np.max(sign * (levels - extreme) + errors))
        # Weak data give a straight line, which runs on where the neuron may have levelled off.
        # So the inward margin rests on plain means of the trials with the most extreme rates.
        rows = order[::-sign]
        sums = np.cumsum(sign * neuron.reading.values[rows])
        sums -= _INWARD_ERRORS * np.sqrt(np.cumsum(variances[rows]))
        shown = np.max(sums / np.arange(1, len(rows) + 1))
        inwards = max(_INWARD_ERRORS * error, sign * extreme - shown)
        end, slope = getattr(limits, name), _rate_per_value(neuron)
        narrow[name] = end - sign * min(slope * inwards, _MOST_INWARDS * abs(end - middle))
        wide[name] = _widened(fit.noise, end, sign * slope * outwards)
    return replace(limits, **narrow), replace(limits, **wide)


def _widened(noise: Noise, end: float, change: float) -> float:
    """Return a limit on the rate after this change, within what the noise allows."""
    low, high = noise.rate_range
    if end + change <= low and np.isinf(noise.position_range[0]):
        # Noise in proportion to the rate has no limit to its capacity there, so move by a factor.
        return low + (end - low) * float(np.exp(max(change / (end - low), -_MOST_E_FOLDS)))
    return float(np.clip(end + change, low, high))


def _optimum(drive: Array, encoder: Encoder, limits: Limits, capacity: Capacity) -> Optimum:
    """Return the best rising curve of the sorted `drive`, as a neuron with the fitted weights."""
    lag = max(int(_RARE_VALUE * len(drive)), 1)
    if (drive[lag:] == drive[:-lag]).any():
        options = {**asdict(limits), "polarity": "on", "tol": 10 * capacity.gap + 1e-4}
        best = optimal_tuning(drive, encoder.noise, **options, progress=False)
        return replace(best, encoder=replace(encoder, tuning=best.encoder.tuning))
    # Steps at the drive's quantiles use each level as often as the capacity does.
    below = capacity.probabilities.cumsum()[:-1].clip(0, 1) * (len(drive) - 1)
    cuts = np.interp(below, range(len(drive)), drive)
    used = np.append(np.diff(cuts, prepend=-np.inf) > 0, True)
    curve = Staircase(cuts[used[:-1]], capacity.levels[used])
    carried = Information(capacity.bits, capacity.gap, capacity.bits, capacity.upper, "capacity")
    return Optimum(replace(encoder, tuning=curve), carried, capacity.gap, True)


def _binned(drive: Array, responses: Array) -> tuple[Array, Array, Array, Array]:
    """Return the mean drive, the mean response, its error and the share of trials in each bin."""
    order = np.sort(drive)
    edges = order[np.append(True, np.diff(order) > 0)]
    if len(edges) > 2 * _PICTURE_BINS:
        edges = np.unique(order[np.arange(_PICTURE_BINS) * len(order) // _PICTURE_BINS])
    which = np.searchsorted(edges, drive, side="right") - 1
    sizes = np.bincount(which)
    means = np.bincount(which, responses) / sizes
    variances = np.bincount(which, (responses - means[which]) ** 2) / np.maximum(sizes - 1, 1)
    return np.bincount(which, drive) / sizes, means, np.sqrt(variances / sizes), sizes / len(drive)


def _obstacle(
    information: Information, evidence: Evidence, given: dict[str, float], is_flat: bool
) -> str | None:
    """Say why the recording supports no ratio, if it does not."""
    missing = " and ".join(name for name, _ in _ENDS if name not in given)
    if missing and (information.lower <= 0 or is_flat):
        return (
            "The information is not significant, so the recording does not show the neuron's "
            "range of rates. First check that stimulus and responses line up: that all times have "
            "one unit and origin, and that history covers the latency. If they do, and the neuron "
            f"is just weak, give {missing}."
        )
    if evidence.saturated:
        return (
            "The responses are so precise that these few trials cannot show all of the "
            "information; record more."
        )
    return None


def _check_against_recording(
    limits: Limits, given: dict[str, float], observed: Array, baseline: float, block: int | None
) -> None:
    """Refuse limits that leave out the recorded mean rate, or allow no information."""
    for name, sign in _ENDS:
        excess = sign * (observed.mean() - given.get(name, sign * np.inf))
        if excess > 0 and excess > _LIMIT_SLACK * sampling_error(observed, block)[0]:
            raise InputError(
                f"{name} is {given[name] + baseline:g}, but the neuron's mean rate is "
                f"{observed.mean() + baseline:.4g}; give rates per trial, in the responses' units."
            )
    if limits.mean_rate <= limits.min_rate:
        raise InputError(
            f"The mean rate, {limits.mean_rate + baseline:.4g}, is not above min_rate, "
            f"{limits.min_rate + baseline:.4g}, so the capacity is zero; lower min_rate."
        )


def _notes(neuron: FittedNeuron, rates: Array) -> list[str]:
    """Say how the responses were read, what was fitted, and what the model leaves out."""
    fit, reading, model, notes = neuron.noise, neuron.reading, neuron.best, []
    if reading.is_lattice and fit.noise.is_discrete and (reading.unit != 1 or fit.baseline):
        start = f" from {fit.baseline:.4g}" if fit.baseline else ""
        notes.append(f"The responses rise in steps of {reading.unit:.4g}{start}, read as spikes.")
    if (count := model.drives.shape[1]) > 1:
        what = f"a field over the {count} inputs" if model.filters is None else f"{count} filters"
        notes.append(f"The model has {what}; `encoder` is the best neuron with one filter.")
    if neuron.search.has_more_filters:
        notes.append(
            "More filters would predict better, and the bounds do not count what they add."
        )
    if len(fit.scores) == 1 and not fit.held_out:
        squares = (fit.responses - fit.noise.mean(rates)) ** 2
        expected = fit.noise.variance(rates[:: len(rates) // 1000 + 1]).mean()
        error = squares.std() / np.sqrt(min(len(squares), 1000))
        if abs(squares.mean() - expected) > _MISFIT_SHARE * squares.mean() + _MISFIT_ERRORS * error:
            share = squares.mean() / expected
            notes.append(
                f"Responses vary {share:.2g} times as much around the curve as this noise would."
            )
    return notes
