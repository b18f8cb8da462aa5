"""Suggest which components are blinks and which are the heartbeat."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from .._core.checks import Array
from .._ica import Unmixing
from .preparation import Prepared

# The band in Hz in which a component is compared with each kind of reference channel.
_REFERENCES = {"eog": ("blink", (1, 10), 0.6), "ecg": ("heartbeat", (5, 30), 0.5)}
_FOREHEAD = 0.7


@dataclass(frozen=True)
class Suggestion:
    """A component that looks like a "blink" or a "heartbeat", and the evidence in words."""

    component: int
    kind: str
    evidence: str


def _band(values: Array, sfreq: float, low: float, high: float) -> Array:
    """Return the Fourier coefficients between two frequencies, scaled to length one."""
    frequencies = fft.rfftfreq(len(values), 1 / sfreq)
    part = fft.rfft(values - values.mean(axis=0), axis=0)[
        (low <= frequencies) & (frequencies <= high)
    ]
    return part / np.maximum(np.linalg.norm(part, axis=0), np.finfo(float).tiny)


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
        if good.sum() < 5 * run.sfreq:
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
    behind = places[:, 1] < 0.1
    if not (left.any() and right.any() and behind.any()):
        return ""
    # Measured from the back of the head, so that the choice of reference does not matter.
    weights = weights - np.median(weights[behind])
    peak = np.abs(weights).argmax()
    weights = weights / (weights[peak] or 1)
    frontal = front[peak] and min(weights[left].mean(), weights[right].mean()) > 0.35
    if not frontal or np.abs(weights[behind]).mean() > 0.2:
        return ""
    centred = source - source.mean()
    skew = abs(np.mean(centred**2 * centred)) / np.mean(centred**2) ** 1.5
    # Averages over 60 ms keep a blink and lose muscle noise.
    slow = (
        not sfreq
        or ndimage.uniform_filter1d(centred, max(round(0.06 * sfreq), 1)).var()
        > 0.6 * centred.var()
    )
    return (
        f"slow one-sided swings over both eyes (skewness {skew:.1f})" if skew > 0.8 and slow else ""
    )


def _heartbeat(source: Array, sfreq: float) -> str:
    """A heartbeat is a sharp peak of one sign that returns evenly, 40 to 180 times a minute."""
    if sfreq < 50 or len(source) < 10 * sfreq:
        return ""
    sharp = source - ndimage.uniform_filter1d(source, round(0.15 * sfreq))
    sharp = sharp * np.sign(np.mean(sharp**2 * sharp))
    tallest = sharp == ndimage.maximum_filter1d(sharp, round(0.6 * sfreq))
    intervals = np.diff(np.flatnonzero(tallest & (sharp > 2.5 * sharp.std()))) / sfreq
    if len(intervals) < 8:
        return ""
    usual = np.median(intervals)
    even = intervals[np.abs(intervals - usual) < 0.2 * usual]
    if 1 / 3 <= usual <= 1.5 and even.sum() > 0.75 * np.count_nonzero(source) / sfreq:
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
