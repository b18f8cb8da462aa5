"""Aim the weights at the edges of a staircase, where a smooth curve's gradient gives out."""

import numpy as np
from scipy.special import expit

from .._core.checks import Array
from .curves import Trials

_NEAR = 0.2  # The share of the trials, those closest to a step, that decide the direction.


def sharpened(white: Array, direction: Array, trials: Trials) -> Array:
    """Return the direction along which the trials fall most cleanly onto the staircase's levels.

    This is an ordinal regression with noisy labels. Its steps are soft, and they sharpen of
    their own accord as the direction improves.
    """
    from scipy.optimize import minimize

    noise, steps = trials.noise, trials.staircase.curve.breaks
    distance = np.abs(trials.drive[:, None] - steps).min(axis=1)
    near = np.flatnonzero(distance <= np.quantile(distance, _NEAR))
    softness = max(distance[near].max(), 1e-6) / 6
    x, drive = white[trials.order[near]], trials.drive[near]
    x = x - np.outer(drive, direction)
    logs = noise.log_likelihood(noise.mean(trials.observed[near, None]), trials.staircase.levels)
    logs = (logs - logs.max(axis=1, keepdims=True)) / trials.scale
    chances = np.exp(logs) + 1e-4
    rises, size = np.diff(chances), len(direction)

    def loss(parameters: Array) -> tuple[float, Array]:
        tilt, shifts, sharpness = parameters[:size], parameters[size:-1], np.exp(parameters[-1])
        places = steps / softness + shifts
        order = np.argsort(places)
        beyond = sharpness * ((drive / softness + x @ tilt)[:, None] - places[order])
        passed = expit(beyond)
        likelihood = chances[:, 0] + (passed * rises).sum(axis=1)
        pull = rises * passed * (1 - passed) / likelihood[:, None]
        moves = -pull.sum(axis=0)[np.argsort(order)]
        gradient = np.append(
            sharpness * np.append(pull.sum(axis=1) @ x, moves), np.vdot(pull, beyond)
        )
        return -np.log(likelihood).sum(), -gradient

    start = np.zeros(size + len(steps) + 1)
    bounds = [(-6, 6)] * (len(start) - 1) + [(-1, 4)]
    found = minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": 50, "ftol": 1e-4}).x
    tilt = found[:size] - direction * (direction @ found[:size])
    return direction + softness * tilt
