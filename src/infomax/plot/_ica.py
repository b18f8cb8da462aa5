"""Pictures of an unmixing: sources, their spectra, and how well they are separated."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from .._core import checks
from .._core.checks import Array
from .._core.errors import InputError
from ._axes import BLUE, ORANGE, axes

if TYPE_CHECKING:
    from .._ica import Unmixing

_COLUMNS = 700


def chosen(fit: "Unmixing", components: Sequence[int] | None, most: int) -> list[int]:
    """Return the components asked for, or the first `most`."""
    if components is None:
        return list(range(min(fit.n_components, most)))
    numbers = [checks.whole(number, "A component", 0) for number in np.ravel(components)]
    if not numbers or max(numbers) >= fit.n_components:
        raise InputError(f"Choose components from 0 to {fit.n_components - 1}, not {numbers}.")
    return numbers


def sources_of(fit: "Unmixing", x: Any, numbers: Sequence[int]) -> Array:
    """Return the time courses, one to a row, each about its median."""
    rows = np.asarray(fit.transform(x)).T[list(numbers)]
    return rows - np.median(rows[:, :: max(rows.shape[1] // 5000, 1)], axis=1, keepdims=True)


def rate_of(sfreq: float | None) -> float:
    """Return samples per unit of the time axis."""
    return 1.0 if sfreq is None else checks.positive(sfreq, "sfreq")


def time_label(sfreq: float | None) -> str:
    """Name the time axis."""
    return "Time (s)" if sfreq else "Sample"


def label_spectrum(ax: Axes, sfreq: float | None) -> None:
    """Name the axes of a spectrum."""
    ax.set_xlabel("Frequency (Hz)" if sfreq else "Frequency (cycles/sample)")
    ax.set_ylabel("Power (dB re 1/Hz)" if sfreq else "Power density (dB)")


def thinned(row: Array) -> tuple[Array, Array]:
    """Return sample numbers and values that look like the whole row, with every peak kept."""
    if len(row) <= 4 * _COLUMNS:
        return np.arange(len(row)), row
    starts = np.linspace(0, len(row), _COLUMNS, endpoint=False).astype(int)
    extremes = np.column_stack([np.minimum.reduceat(row, starts), np.maximum.reduceat(row, starts)])
    return np.repeat(starts, 2), extremes.ravel()


def welch(rows: Array, rate: float) -> tuple[Array, Array]:
    """Return frequencies above zero, and each row's power density there in dB."""
    length = int(min(np.clip(2 * rate, 256, 2048), max(rows.shape[1] // 4, 2)))
    window = np.hanning(length + 2)[1:-1]
    powers = []
    for row in rows:
        pieces = np.lib.stride_tricks.sliding_window_view(row, length)[:: length // 2]
        spectrum = np.fft.rfft((pieces - pieces.mean(axis=1, keepdims=True)) * window)
        powers.append(np.mean(np.abs(spectrum[:, 1:]) ** 2, axis=0))
    density = 2 * np.array(powers) / (rate * window @ window)
    return np.fft.rfftfreq(length, 1 / rate)[1:], 10 * np.log10(np.maximum(density, 1e-20))


def sources(
    fit: "Unmixing",
    x: Any,
    *,
    components: Sequence[int] | None = None,
    sfreq: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw time courses one below the other, by default the first 16.

    Args:
        fit: The result of `ica`.
        x: The samples × channels to show; pass a slice to zoom in.
        components: The components' numbers.
        sfreq: The sampling rate in Hz, for a time axis in seconds.
        ax: The axes to draw on.
    """
    numbers, rate = chosen(fit, components, 16), rate_of(sfreq)
    rows = sources_of(fit, x, numbers)
    gap = max(6, round(1.5 * float(np.median(np.quantile(np.abs(rows), 0.9995, axis=1)))))
    ax = axes(ax)
    for place, row in enumerate(rows):
        samples, values = thinned(row)
        ax.plot(samples / rate, values - gap * place, color=(BLUE, "0.25")[place % 2], lw=0.6)
    ax.set_yticks(-gap * np.arange(len(rows)), list(map(str, numbers)))
    ax.set(xlabel=time_label(sfreq), ylabel=f"Component ({gap} s.d. apart)")
    ax.set(xlim=(0, rows.shape[1] / rate), ylim=(-gap * len(rows), gap))
    return ax


def spectra(
    fit: "Unmixing",
    x: Any,
    *,
    components: Sequence[int] | None = None,
    sfreq: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw power spectra by Welch's method, by default the first 8. See `sources`."""
    numbers = chosen(fit, components, 8)
    frequencies, levels = welch(sources_of(fit, x, numbers), rate_of(sfreq))
    ax = axes(ax)
    ax.plot(frequencies, levels.T, lw=1, label=list(map(str, numbers)))
    ax.legend(title="Component", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    ax.set_xlim(0, frequencies[-1])
    label_spectrum(ax, sfreq)
    return ax


def reliability(fit: "Unmixing", *, ax: Axes | None = None) -> Axes:
    """Draw each component's expected cross-talk, and mark those that are flagged."""
    if fit.reliability is None:
        raise InputError("This fit has no reliability, as it was imported; fit it with ica.")
    shares, flagged = np.clip(100 * fit.reliability.crosstalk, 1e-6, 100), fit.reliability.flagged
    ax = axes(ax)
    for marked, style, colour, label in (
        (~flagged, "o", BLUE, "separated"),
        (flagged, "X", ORANGE, "not separated"),
    ):
        if marked.any():
            ax.plot(np.flatnonzero(marked), shares[marked], style, color=colour, label=label)
    ax.set(yscale="log", xlabel="Component", ylabel="Expected cross-talk (% of power)")
    ax.set(xlim=(-0.7, len(shares) - 0.3), ylim=(min(shares.min() / 2, 0.5), 150))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
    return ax
