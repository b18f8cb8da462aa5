"""Pictures of tuning curves."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from .._core.checks import Array
from .._core.errors import InputError
from .._encoder import Encoder
from ..noise import Counts
from ..stimuli import Samples, as_stimulus
from ._axes import BLUE, GREY, ORANGE, axes, encoder_of

if TYPE_CHECKING:
    from .._efficiency import Efficiency

_DRAWS = 50_000


def tuning(source: object, stimulus: object = None, *, ax: Axes | None = None) -> Axes:
    """Draw each neuron's rate, over a histogram of the stimulus if one is given.

    `source` is an `Encoder` or a result that holds one. The horizontal axis is the stimulus where
    that has one dimension. Otherwise it is each neuron's drive, standardised if there is a
    stimulus.
    """
    encoder, ax = encoder_of(source), axes(ax)
    x = None if stimulus is None else _draws(stimulus, encoder)
    if encoder.n_inputs == 1:
        along, gain, offset, label = x, encoder.matrix[:, 0], encoder.bias, "Stimulus"
    elif x is None:
        along, gain, offset, label = None, np.ones(1), np.zeros(encoder.n_neurons), "Drive, Ax + b"
    else:
        drives = x[: 1 + _DRAWS // encoder.n_neurons] @ encoder.matrix.T + encoder.bias
        gain, offset = drives.std(axis=0), drives.mean(axis=0)
        along = (drives - offset) / np.where(gain > 0, gain, 1)
        label = "Drive (standard deviations from its mean)"
    low, high = _steep_part(encoder, gain, offset) if along is None else _bulk(along)
    if along is not None:
        _histogram(ax, along.ravel(), low, high)
    grid = np.linspace(low, high, 2000)
    lines = ax.plot(grid, encoder.activate(grid[:, None] * gain + offset), color=BLUE)
    if len(lines) > 1:
        for line, weights in zip(lines, encoder.matrix, strict=True):
            line.set(color=BLUE if weights.sum() >= 0 else ORANGE, linewidth=1, alpha=0.8)
    counted = isinstance(encoder.noise, Counts)
    unit = "spikes per unit of time" if counted else "units of the response"
    ax.set(xlabel=label, ylabel=f"Rate ({unit})", xlim=(low, high))
    if information := getattr(source, "information", None):
        ax.set_title(f"{information.bits:.3f} bits")
    return ax


def _draws(stimulus: object, encoder: Encoder) -> Array:
    law = as_stimulus(stimulus)
    if law.dimension != encoder.n_inputs:
        raise InputError(f"The stimulus has {law.dimension} inputs, not {encoder.n_inputs}.")
    few = isinstance(law, Samples) and len(law.values) <= _DRAWS
    return law.values if isinstance(law, Samples) and few else law.sample(_DRAWS, rng=0)


def _bulk(values: Array) -> tuple[float, float]:
    """Return the span of all but the far tails, with a margin."""
    low, high = np.quantile(values, [0.005, 0.995])
    margin = 0.08 * (high - low) or 1
    return low - margin, high + margin


def _steep_part(encoder: Encoder, gain: Array, offset: Array) -> tuple[float, float]:
    drives = np.concatenate([curve.breaks for curve in encoder.curves])
    if np.unique(drives).size < 2:
        drives = drives.sum() / max(drives.size, 1) + np.array([-5, 5])
    return _bulk((drives[:, None] - offset) / np.where(gain == 0, 1, gain))


def _histogram(ax: Axes, values: Array, low: float, high: float) -> None:
    """Shade the stimulus behind the curves, on no scale of its own."""
    levels, counts = np.unique(values, return_counts=True)
    behind: dict[str, Any] = {
        "color": GREY,
        "transform": ax.get_xaxis_transform(),
        "label": "Stimulus",
    }
    if len(levels) <= 300 and counts.mean() > 2:
        width = min(600 / len(levels), 6) / 2
        ax.vlines(levels, 0, 0.8 * counts / counts.max(), linewidth=width, **behind)
    else:
        counts, edges = np.histogram(values, 80, (low, high))
        ax.stairs(0.8 * counts / counts.max(), edges, fill=True, **behind)
    ax.ignore_existing_data_limits = not ax.lines


def efficiency(result: "Efficiency", *, ax: Axes | None = None) -> Axes:
    """Draw a neuron's mean responses, its fitted curve and the best curve within its limits."""
    ax, fitted = axes(ax), result.encoder
    offset, gain, name = 0.0, 1.0, "Drive (standard deviations)"
    if fitted.n_inputs == 1 and fitted.matrix.any():
        offset, gain, name = fitted.bias[0], fitted.matrix[0, 0], "Stimulus"
    at = (result.drive - offset) / gain
    ax.errorbar(at, result.mean_response, result.response_error, fmt="k.", label="Recorded")
    drive = np.linspace(*_bulk(result.drive), 1000)
    for source, colour, label in ((result, BLUE, "Fitted"), (result.optimum, ORANGE, "Best")):
        if source is not None:
            encoder = encoder_of(source)
            mean = encoder.noise.mean(encoder.curves[0](drive))
            ax.plot((drive - offset) / gain, mean, color=colour, label=label)
    title = f"{result.information.bits:.3f} bits"
    if result.ratio is not None and result.interval is not None:
        low, high = result.interval
        title += f", {result.ratio:.0%} of capacity ({low:.0%} to {high:.0%})"
    unit = "spikes" if isinstance(result.encoder.noise, Counts) else "units of the response"
    ax.set(xlabel=name, ylabel=f"Mean response ({unit})", title=title)
    ax.legend(frameon=False)
    return ax
