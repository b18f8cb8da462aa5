"""Signs that samples are not independent draws from a density: a grid, or correlation in time."""

import numpy as np

from .._core.checks import Array

_MOST_STEPS = 1 << 17
_BLOCKS = 512


def grid_step(values: Array) -> float | None:
    """Return the step of an even grid that holds all these sorted, distinct values, if any."""
    if not 10 <= len(values) <= _MOST_STEPS:  # Fewer would lie on some fine grid by chance.
        return None
    gaps, span = np.sort(np.diff(values)), values[-1] - values[0]
    # The least gap is a whole number of steps. Try each number on the next few gaps, then on all.
    tried = np.arange(1, int(1.001 * _MOST_STEPS * (gaps[0] / span)) + 1)
    ratios = gaps[:, None][:8] / gaps[0] * tried
    for count in tried[(np.abs(ratios - np.round(ratios)) < 0.02).all(axis=0)][:20]:
        step = span / np.round(gaps / gaps[0] * count).sum()
        places = (values - values[0]) / step
        if np.abs(places - np.round(places)).max() < 0.02:
            return float(step)
    return None


def correlation_time(x: Array) -> float:
    """Return how many successive values of a series are worth one independent draw.

    Values that are sorted, or grouped in a few long runs, were arranged so, and count in full.
    """
    size = max(len(x) // _BLOCKS, 1)
    count = len(x) // size
    x = x[: size * count].reshape(count, size)
    low, middle, high = np.quantile(x[:, 0], [0.125, 0.5, 0.875])
    longest = 1.0
    for event in (x <= low, x <= middle, x >= high, (x <= low) | (x >= high)):
        shares = np.count_nonzero(event, axis=1) / size
        share = shares.mean()
        if not 0 < share < 1:
            continue
        products = np.correlate(shares - share, shares - share, "full")[count - 1 :] / count
        times = (2 * np.cumsum(products) - products[0]) * size / (share * (1 - share))
        if times[1] > 1 + 12 / np.sqrt(count):  # More than chance would give.
            lags = np.argmax(products <= 0)  # From here on, the products are noise.
            if lags > count / 5:
                return 1.0
            longest = max(longest, times[lags - 1])
    return float(longest)
