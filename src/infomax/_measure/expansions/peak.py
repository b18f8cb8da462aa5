"""The expansion of the slope about one point of a peaked stimulus."""

import numpy as np

from ..._core import checks
from ..._core.checks import Array
from ..._core.errors import InputError
from ..._encoder import Encoder
from ...stimuli import Gaussian, Samples, Stimulus
from ..reduction import independent_columns
from .geometry import Surface
from .layer import Layer
from .samples import smooth_density


def expansion_point(stimulus: Stimulus, about: object, rng: np.random.Generator) -> Array:
    """Return the stimulus that `about` names."""
    if not np.isfinite(stimulus.covariance).all():
        raise InputError(
            "The stimulus has no finite variance, so it is not peaked; "
            "use method='small-noise' or 'auto'."
        )
    if about is None or isinstance(about, str):
        name = checks.choice("mean" if about is None else about, "about", ("mean", "mode"))
        return stimulus.mean if name == "mean" else _mode(stimulus, rng)
    point = np.atleast_1d(checks.finite(about, "about", [0, 1]))
    if len(point) != stimulus.dimension:
        raise InputError(
            f"about has {len(point)} entries but the stimulus has {stimulus.dimension}; "
            "give one for each input, or 'mean' or 'mode'."
        )
    return point


def _mode(stimulus: Stimulus, rng: np.random.Generator) -> Array:
    from scipy.optimize import minimize

    if isinstance(stimulus, Gaussian):
        return stimulus.mean
    draws = stimulus.values if isinstance(stimulus, Samples) else stimulus.sample(4000, rng)
    if not stimulus.has_density:
        if len(independent_columns(draws - draws[0])) < stimulus.dimension:
            raise InputError("The stimulus has no density, so no mode; give about= as a point.")
        stimulus = smooth_density(draws, rng)
    logs = stimulus.logpdf(draws)
    if stimulus.logpdf(draws.mean(axis=0)[None])[0] >= logs.max() == logs.min():
        return stimulus.mean  # On a plateau, the middle is the natural choice.
    start, scale = draws[np.argmax(logs)], 0.01 * draws.std(axis=0)

    def depth(step: Array) -> float:
        return float(np.clip(-stimulus.logpdf((start + scale * step)[None])[0], -1e9, 1e9))

    simplex = np.eye(len(start) + 1, len(start), k=-1)
    options = {
        "xatol": 1e-7,
        "fatol": 1e-14,
        "initial_simplex": simplex,
        "adaptive": len(start) > 2,
    }
    return start + scale * minimize(depth, simplex[0], method="Nelder-Mead", options=options).x


def peaked_terms(
    encoder: Encoder, stimulus: Stimulus, layer: Layer, point: Array
) -> tuple[float, dict[str, float]]:
    """Return ½ log det(Jᵀ B⁻² J) at `point`, and the corrections that its average needs."""
    weights = encoder.matrix
    surface = Surface(layer.encoder, (weights @ point + encoder.bias)[None])
    volume = float(surface.log_volume[0])
    if np.isinf(volume):
        return volume, {}
    shift = weights @ (stimulus.mean - point)
    moments = weights @ stimulus.covariance @ weights.T + np.outer(shift, shift)
    first, third, second = map(float, surface.taylor(shift, moments))
    terms = {"third derivative": third, "second derivative": second}
    return volume, {"first order": first, **terms} if shift.any() else terms
