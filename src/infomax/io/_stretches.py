"""Join stretches of recordings end to end, each high-passed on its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import fft

from .._core.checks import Array


@dataclass(frozen=True)
class Stretch:
    """Rows [start, stop) of one run, which begins at row `offset` of the joined data."""

    values: Any
    start: int
    stop: int
    offset: int
    shift: Array | float = 0.0


def lowpass_kernel(highpass: float, sfreq: float) -> Array:
    """Return the complement of MNE's default high-pass, a Hamming-windowed sinc."""
    transition = min(max(highpass / 4, 2), highpass)
    half = round(3.3 * sfreq / transition) // 2
    cutoff = (highpass - transition / 2) / sfreq
    kernel = np.sinc(2 * cutoff * np.arange(-half, half + 1)) * np.hamming(2 * half + 1)
    return kernel / kernel.sum()


def _highpassed(stretch: Stretch, kernel: Array, start: int, stop: int) -> Array:
    """Filter some rows exactly as the whole stretch would be, with its two ends mirrored."""
    half = len(kernel) // 2
    first, last = max(start - half, stretch.start), min(stop + half, stretch.stop)
    margins = (half - (start - first), half - (last - stop))
    block = np.pad(np.asarray(stretch.values[first:last], float).T, ((0, 0), margins), "symmetric")
    block -= block[:, :1].copy()  # So that a flat channel gives exactly zero.
    size = fft.next_fast_len(block.shape[1], real=True)
    spectrum = fft.rfft(block, size, workers=-1) * fft.rfft(kernel, size)
    slow = fft.irfft(spectrum, size, workers=-1)[:, 2 * half : block.shape[1]]
    return (block[:, half : block.shape[1] - half] - slow).T


def joined_rows(
    stretches: Sequence[Stretch], kernel: Array | None, fill: Array, start: int, stop: int
) -> Array:
    """Return rows of the joined data, with `fill` between the stretches."""
    block = np.tile(fill, (stop - start, 1))
    for stretch in stretches:
        first = max(start - stretch.offset, stretch.start)
        last = min(stop - stretch.offset, stretch.stop)
        if first < last:
            block[first + stretch.offset - start : last + stretch.offset - start] = (
                stretch.values[first:last] + stretch.shift
                if kernel is None
                else _highpassed(stretch, kernel, first, last)
            )
    return block
