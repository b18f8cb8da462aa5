"""Neurons without output noise, measured through stand-ins that have a negligible amount."""

from dataclasses import replace

import numpy as np

from ..._core.checks import Array
from ..._encoder import Encoder
from ...noise import Gaussian
from ...stimuli import Discrete, Stimulus
from ...tuning import Curve, Linear
from ..curves import curve_points, is_invertible
from ._choice import estimate
from ._drives import decompose, upstream_noise
from ._estimate import Estimate, Goal
from ._linear import closed_form, gaussian_channel

_NEGLIGIBLE = 1e-5


def without_noise(
    encoder: Encoder, stimulus: Stimulus, drive: Array, method: str, goal: Goal
) -> Estimate:
    """Return the information when some Gaussian noise is zero. `drive` holds noiseless draws."""
    assert isinstance(encoder.noise, Gaussian)
    parts = decompose(encoder, stimulus)
    nats = closed_form(encoder, parts) if parts else None
    if nats is not None:
        return Estimate.exactly(nats, "closed-form")

    upstream, sd = upstream_noise(encoder), encoder.noise.sd * np.ones(encoder.n_neurons)
    blur, graded, pieces = np.linalg.norm(upstream, axis=1), [], [p for _, p in stimulus.parts()]
    listed = [piece.values for piece in pieces if isinstance(piece, Discrete)]
    for index in np.flatnonzero(sd == 0).tolist():
        curve, reach = encoder.curves[index], 8 * blur[index]
        if len(listed) == len(pieces) and not reach:
            drives = np.vstack(listed) @ encoder.matrix[index] + encoder.bias[index]
        else:
            ends = drive[:, index].min() - reach, drive[:, index].max() + reach
            drives = curve_points(curve, *ends)
            if len(drives) > 1 and curve.derivative(drives).any():
                graded.append(index)
                sd[index] = _NEGLIGIBLE * np.ptp(curve(drives))
                continue
        levels = np.unique(curve(drives))
        steps = np.diff(levels)
        sd[index] = (
            steps[steps > 1e-14 * np.abs(levels).max()].min(initial=np.ptp(levels) or 1) / 30
        )

    signal = (drive - drive[0])[:256, graded].T
    if (
        graded
        and len(listed) < len(pieces)
        and gaussian_channel(signal, upstream[graded]) == np.inf
    ):
        return Estimate.exactly(np.inf, "closed-form")

    def stand_in(curves: tuple[Curve, ...], noise: Array) -> Estimate:
        changed = replace(encoder, tuning=curves, noise=Gaussian(noise))
        return estimate(changed, stimulus, method, goal).widened(_NEGLIGIBLE**1.5)

    # Graded responses tell at most what their noisy drives do, and all of it if the curves invert.
    curves = tuple(Linear() if i in graded else c for i, c in enumerate(encoder.curves))
    most = stand_in(curves, np.where(np.isin(range(len(sd)), graded), _NEGLIGIBLE * blur, sd))
    if all(is_invertible(encoder.curves[index]) for index in graded):
        return most
    least = stand_in(encoder.curves, sd)
    return replace(least, upper=max(most.upper, least.upper))
