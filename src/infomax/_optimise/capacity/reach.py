"""How far the rates that matter reach."""

import math

import numpy as np

from ...noise import Noise
from ..limits import Limits
from .bound import beyond
from .start import lattice, spacing


def span(noise: Noise, low: float, high: float) -> float:
    """Return the distance between two rates in noise deviations."""
    return float(np.diff(noise.stabilise(np.array([low, high])))[0])


def useful_top(noise: Noise, limits: Limits, tol: float) -> float:
    """Return `max_rate`, or a lower rate above which the mean limit leaves under `tol` to gain."""
    low, top = limits.min_rate, limits.max_rate
    if limits.mean_rate == math.inf:
        return top
    clear = float(noise.unstabilise(noise.stabilise(np.array(low)) + 1))
    trial = low + max(4 * (limits.mean_rate - low), min(clear, top) - low)
    while trial < top:
        step = max(spacing(tol), span(noise, low, trial) / 500)
        positions, p = lattice(noise, limits, trial, step)
        further = trial - low
        if len(p) > 2:
            rates, density = noise.unstabilise(positions), p / np.gradient(positions)
            price = np.log(density[1] / density[-1]) / (rates[-1] - rates[1])
            base = -np.log(density[1] * np.sqrt(2 * np.pi * np.e)) - price * (rates[1] - low)
            folds = np.log(beyond(noise, low, trial, base, price) / (tol / 10) + 1e-300)
            if folds < 0:
                return trial
            further = min(further, (1.1 * folds + 0.5) / price) if price > 0 else further
        trial += float(further)
    return top
