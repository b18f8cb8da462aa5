"""Suggest which components are blinks and which are the heartbeat."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy  # Its modules load on first use, which `infomax clean` never makes.

from .._core.checks import Array
from .._core.numerics import TINY
from .._ica import Unmixing
from .preparation import Prepared

# The thresholds here are rules of thumb. Loosening any of them misses fewer artefacts, and suggests
# more components of the brain.

# For each type of reference channel: the artefact, the band in Hz, and the least correlation.
_REFERENCES = {"eog": ("blink", (1, 10), 0.6), "ecg": ("heartbeat", (5, 30), 0.5)}
_REFERENCE_SECONDS = 5  # Over less, narrow bands correlate by chance.

_FOREHEAD, _BEHIND = 0.7, 0.1  # On a map, where Fpz is at 1, AFz at 0.75, FCz at 0.25 and Cz at 0.
_LEAST_OVER_EYES, _MOST_BEHIND = 0.35, 0.2  # Mean weights, as shares of the largest.
_LEAST_SKEWNESS = 0.8
_BLINK_SECONDS, _SLOW_SHARE = 0.06, 0.6  # Averaging this long keeps a blink, but not muscle noise.

_BEAT_SECONDS = (60 / 180, 60 / 40)  # 180 to 40 beats a minute.
_QRS_SECONDS = 0.15  # A little longer than the peak of a beat.
_LOWEST_SFREQ = 50  # Below this, that peak spans under five samples.
_PEAK_SECONDS = 0.6  # A beat is the tallest within half of this, just under the shortest interval.
_PEAK_DEVIATIONS = 2.5
_RHYTHM_SECONDS, _FEWEST_INTERVALS = 10, 8  # Fewer intervals are often even by chance.
_JITTER, _EVEN_SHARE = 0.2, 0.75  # Intervals this close to the median must fill this much time.


@dataclass(frozen=True)
class Suggestion:
    """A component that looks like a "blink" or a "heartbeat", and the evidence in words."""

    component: int
    kind: str
    evidence: str


def _band(values: Array, sfreq: float, low: float, high: float) -> Array:
    """Return the Fourier coefficients between two frequencies, scaled to length one."""
    frequencies = scipy.fft.rfftfreq(len(values), 1 / sfreq)
    part = scipy.fft.rfft(values - values.mean(axis=0), axis=0)[
        (low <= frequencies) & (frequencies <= high)
    ]
    return part / np.maximum(np.linalg.norm(part, axis=0), TINY)


def _by_reference(sources: Array, prepared: Prepared) -> list[Suggestion]:
    """Compare the sources with the first run's EOG and ECG channels."""
    run, found = prepared.runs[0], []
    for number, column in enumerate(run.source.columns):
        if column.type not in _REFERENCES or column.reason or column.fault or not run.sfreq:
            continue
        artefact, band, threshold = _REFERENCES[column.type]
        start = prepared.excerpt_start
        stop = min(start + len(sources), len(run.values))
        reference = np.asarray(run.source.take([number])[start:stop], float)
        good = ~prepared.screening.left_out[start:stop] & np.isfinite(reference[:, 0])
        if good.sum() < _REFERENCE_SECONDS * run.sfreq:
            continue
        parts = [_band(side[: len(good)][good], run.sfreq, *band) for side in (sources, reference)]
        correlations = np.abs((parts[0].T @ parts[1].conj()).real)[:, 0]
        if correlations.max() > threshold:
            evidence = f"correlates at {correlations.max():.2f} with {column.name}"
            found.append(Suggestion(int(correlations.argmax()), artefact, evidence))
    return found


def _blink(source: Array, weights: Array, places: Array, sfreq: float | None) -> str:
    """A blink is a rare, slow, one-sided swing, of one sign over both eyes and faint behind."""
    front = places[:, 1] > _FOREHEAD
    left, right = front & (places[:, 0] < 0), front & (places[:, 0] > 0)
    behind = places[:, 1] < _BEHIND
    if not (left.any() and right.any() and behind.any()):
        return ""
    # Measured from the back of the head, so that the choice of reference does not matter.
    weights = weights - np.median(weights[behind])
    peak = np.abs(weights).argmax()
    weights = weights / (weights[peak] or 1)
    frontal = front[peak] and min(weights[left].mean(), weights[right].mean()) > _LEAST_OVER_EYES
    if not frontal or np.abs(weights[behind]).mean() > _MOST_BEHIND:
        return ""
    centred = source - source.mean()
    skewness = abs(np.mean(centred**2 * centred)) / np.mean(centred**2) ** 1.5
    if sfreq:
        averaged = scipy.ndimage.uniform_filter1d(centred, max(round(_BLINK_SECONDS * sfreq), 1))
        if averaged.var() <= _SLOW_SHARE * centred.var():
            return ""
    if skewness > _LEAST_SKEWNESS:
        return f"slow one-sided swings over both eyes (skewness {skewness:.1f})"
    return ""


def _heartbeat(source: Array, sfreq: float) -> str:
    """A heartbeat is a sharp peak of one sign that returns evenly, 40 to 180 times a minute."""
    if sfreq < _LOWEST_SFREQ or len(source) < _RHYTHM_SECONDS * sfreq:
        return ""
    sharp = source - scipy.ndimage.uniform_filter1d(source, round(_QRS_SECONDS * sfreq))
    sharp = sharp * np.sign(np.mean(sharp**2 * sharp))
    tallest = sharp == scipy.ndimage.maximum_filter1d(sharp, round(_PEAK_SECONDS * sfreq))
    beats = np.flatnonzero(tallest & (sharp > _PEAK_DEVIATIONS * sharp.std()))
    intervals = np.diff(beats) / sfreq
    if len(intervals) < _FEWEST_INTERVALS:
        return ""
    usual = np.median(intervals)
    even = intervals[np.abs(intervals - usual) < _JITTER * usual]
    shortest, longest = _BEAT_SECONDS
    if shortest <= usual <= longest and even.sum() > _EVEN_SHARE * np.count_nonzero(source) / sfreq:
        return f"sharp, even peaks, {60 / usual:.0f} a minute"
    return ""


def suggest(fit: Unmixing, prepared: Prepared, places: Mapping[str, Array]) -> list[Suggestion]:
    """Return the components that look like blinks or the heartbeat. Look before removing them.

    Args:
        fit: The result of `ica` on the prepared recording.
        prepared: From `prepare`. Its EOG and ECG channels, if it has any, serve as references.
        places: The channels' positions, from `positions`.
    """
    run = prepared.runs[0]
    if run.kind == "audio":
        return []
    sources = np.asfortranarray(fit.transform(prepared.excerpt))
    found = {each.component: each for each in _by_reference(sources, prepared)}
    placed = [number for number, name in enumerate(run.names) if name in places]
    points = np.array([places[run.names[number]] for number in placed]).reshape(-1, 2)
    for component, source in enumerate(sources.T):
        if evidence := _blink(source, fit.mixing[placed, component], points, run.sfreq):
            found.setdefault(component, Suggestion(component, "blink", evidence))
        elif run.sfreq and (evidence := _heartbeat(source, run.sfreq)):
            found.setdefault(component, Suggestion(component, "heartbeat", evidence))
    return [found[component] for component in sorted(found)]
