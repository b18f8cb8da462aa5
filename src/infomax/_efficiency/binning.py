"""From spike times and a sampled stimulus to one window and one count per trial."""

import numpy as np
from numpy.typing import ArrayLike

from .._core import checks
from .._core.checks import Array
from .._core.errors import DataWarning, InputError, warn

_MOST_ENTRIES = 500_000_000  # In all the windows: 4 GB.
_MISTAKEN_UNIT = 100  # So many spikes, all within 1 / so much of the stimulus, suggest s for ms.
_ROUNDING = 1e-6  # In bins: 0.3 / 0.1 must count as 3.


def bin_recording(
    spike_times: ArrayLike,
    stimulus: ArrayLike,
    *,
    width: float,
    sampling_rate: float | None = None,
    times: ArrayLike | None = None,
    history: float = 0.0,
    resolution: float | None = None,
) -> tuple[Array, Array]:
    """Count spikes in consecutive bins, and cut out the stimulus that led up to each bin.

    All times share one unit, whichever it is. The first bin starts `history` after the stimulus
    does, and an unfinished last bin is dropped. A spike on an edge belongs to the later bin.

    Args:
        spike_times: When the neuron fired, in any order.
        stimulus: One sample to a row, with a column per channel if there are several.
            Each sample holds until the next.
        width: The length of a bin.
        sampling_rate: Stimulus samples per unit of time, the first at time 0.
        times: Instead of `sampling_rate`, the time of each stimulus sample.
        history: How far a window reaches back before its bin starts.
        resolution: The longest step within a window. By default, `width`.

    Returns:
        Windows and counts, one bin to a row, as `efficiency` takes them. A window holds the mean
        stimulus in equal steps from `history` before the bin to its end, oldest first, with
        the channels of one step side by side.
    """
    values = checks.finite(stimulus, "stimulus", [1, 2])
    values = values.reshape(len(values), -1)
    start, edges = _sample_edges(len(values), sampling_rate, times)
    width = checks.positive(width, "width")
    history = float(checks.non_negative(history, "history", [0]))
    step = width if resolution is None else checks.positive(resolution, "resolution")
    n_bins = int((edges[-1] - history) / width + _ROUNDING)
    n_steps = max(int(np.ceil((history + width) / step - _ROUNDING)), 1)
    if n_bins < 1:
        raise InputError(
            f"The stimulus lasts {edges[-1]:g}, which is less than history + width = "
            f"{history + width:g}; give all times in the same unit."
        )
    if n_bins * n_steps * values.shape[1] > _MOST_ENTRIES:
        raise InputError(
            f"{n_bins:,} windows of {n_steps * values.shape[1]:,} values exceed the limit of "
            f"{_MOST_ENTRIES:,} in all; check the units, or raise width or resolution."
        )
    counts = _counts(spike_times, start, edges[-1], history, width, n_bins)
    cuts = width * np.arange(n_bins)[:, None] + np.linspace(0, history + width, n_steps + 1)
    windows = [_means(channel, edges, cuts) for channel in values.T]
    return np.stack(windows, axis=-1).reshape(n_bins, -1), counts


def _sample_edges(count: int, rate: float | None, times: ArrayLike | None) -> tuple[float, Array]:
    """Return when the stimulus starts, and the edges of its samples counted from then."""
    if (rate is None) == (times is None):
        raise InputError("Give either sampling_rate= or times=, to place the stimulus in time.")
    if rate is not None:
        return 0.0, np.arange(count + 1) / checks.positive(rate, "sampling_rate")
    onsets = checks.finite(times, "times", [1])
    if len(onsets) != count or count < 2:
        raise InputError(f"times has {len(onsets)} entries for {count} stimulus samples.")
    gaps = np.diff(onsets)
    if gaps.min() <= 0:
        raise InputError(f"times must increase, but do not at index {np.argmax(gaps <= 0) + 1}.")
    return float(onsets[0]), np.append(onsets, onsets[-1] + np.median(gaps)) - onsets[0]


def _counts(
    spike_times: ArrayLike, start: float, duration: float, history: float, width: float, n_bins: int
) -> Array:
    if not checks.numeric(spike_times, "spike_times").size:
        return np.zeros(n_bins, dtype=int)
    spikes = checks.finite(np.squeeze(spike_times), "spike_times", [0, 1]).ravel() - start
    outside = np.count_nonzero((spikes < 0) | (spikes > duration))
    message = (
        f"{outside:,} of {len(spikes):,} spikes fall outside the stimulus, which runs from "
        f"{start:g} to {start + duration:g}; check that all times have the same unit and origin."
    )
    if outside == len(spikes):
        raise InputError(message)
    if outside > len(spikes) / 2:
        warn(message, DataWarning)
    if len(spikes) > _MISTAKEN_UNIT and not outside and spikes.max() < duration / _MISTAKEN_UNIT:
        warn(
            f"Every spike falls in the first {spikes.max():g} of a stimulus that lasts "
            f"{duration:g}; check that all times have the same unit.",
            DataWarning,
        )
    bins = np.floor((spikes - history) / width + _ROUNDING)
    return np.bincount(bins[(bins >= 0) & (bins < n_bins)].astype(int), minlength=n_bins)


def _means(channel: Array, edges: Array, cuts: Array) -> Array:
    """Return the mean of a held signal between neighbouring cuts."""
    centre = channel.mean()
    area = np.append(0, np.cumsum((channel - centre) * np.diff(edges)))
    means = centre + np.diff(np.interp(cuts, edges, area)) / np.diff(cuts)
    # Where the signal never changes, copy it: rounding would blur a discrete stimulus.
    margin = _ROUNDING * (cuts[0, 1] - cuts[0, 0])
    first = np.searchsorted(edges[1:-1], cuts[:, :-1] + margin)
    last = np.searchsorted(edges[1:-1], cuts[:, 1:] - margin)
    changes = np.append(0, np.cumsum(np.diff(channel) != 0))
    return np.where(changes[first] == changes[last], channel[first], means)
