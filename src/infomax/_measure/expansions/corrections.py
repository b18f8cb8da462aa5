"""The terms beyond the leading order: that of order B², and those of a peaked stimulus."""

from dataclasses import dataclass

import numpy as np

from ..._core import checks
from ..._core.checks import Array
from ..._core.errors import InputError
from ..._core.numerics import HUGE
from ..._encoder import Encoder
from ...stimuli import Stimulus
from ..reduction import independent_columns
from .geometry import Surface
from .model import ReducedModel, smooth_density

_ESCAPE = 3.0  # In nats: bounds what a point adds by lying within a noise deviation of an edge.
_DIFFERENCE = 1e-6  # The step of the density's finite differences, in interquartile ranges.
_JUMP = 1e-3  # A second difference of the log-density. A kink gives about 1e-6, and a jump 1.
_MOST_FROM_RAREST = 0.25  # Tuned: an average that owes more to its rarest points may diverge.
_RAREST_IN_QUADRATURE = 1e-9  # The probability that counts as rarest. Of drawn points, two do.
_DIVERGED = 1e30  # Only a slope that has rounded to zero gives so large an average.
_NEGLIGIBLE = 1e-12  # In nats. The probes of a smooth density leave this much by rounding.
_MODE_DRAWS = 4000  # The search for the mode starts from the likeliest of them.


@dataclass(frozen=True)
class NoiseTerm:
    """What small noise adds to the information beyond its leading order, in nats.

    Attributes:
        value: The B² term, or 0 if it diverges or rests on the rarest of the points.
        error: Its sampling error.
        holds: Whether it is the largest correction as the noise vanishes.
        excess: The size of everything beyond the leading order, where the density is smooth.
        remainder: The size of everything beyond the B² term, where the density is smooth.
        edges: The size of what jumps of the density add, which is of first order in B.
        unseen: What could hide between the points.
    """

    value: float
    error: float
    holds: bool
    excess: float
    remainder: float
    edges: float
    unseen: float


def noise_term(model: ReducedModel) -> NoiseTerm:
    """Average the B² term, and probe the density one noise deviation away from each point."""
    points, weights = model.cloud.points, model.cloud.weights
    logpdf, rank = model.smooth.logpdf, model.rank
    quartiles = np.quantile(points, [0.25, 0.75], axis=0, weights=weights, method="inverted_cdf")
    steps = _DIFFERENCE * np.diag(quartiles[1] - quartiles[0])

    def probe(surface: Surface, x: Array) -> Array:
        ahead, behind = (np.column_stack([logpdf(x + h) for h in side]) for side in (steps, -steps))
        unbroken = np.abs(ahead + behind - 2 * logpdf(x)[:, None]) < _JUMP
        gradient = np.where(unbroken, (ahead - behind) / (2 * steps.diagonal()), 0)
        score = gradient - surface.volume_gradient
        move = np.einsum("nik,nk->ni", surface.blur, model.rng.choice([-1.0, 1.0], x.shape))
        up, down = logpdf(x + move), logpdf(x - move)
        # Where no stimulus falls, a user's function need not be defined.
        inside = move * np.isfinite(up - down)[:, None]
        stretch = (model.log_volume(x + inside) - model.log_volume(x - inside)) / 2
        kink = stretch - np.vecdot(surface.volume_gradient, move)
        surprise = ((up - down) / 2 - np.vecdot(gradient, move) - kink) ** 2
        if not surface.square:  # The surface has a corner there, which counts at first order.
            surprise += np.abs(kink)
        return np.column_stack([surface.second_order(score), surprise, np.vecdot(score, move)])

    with np.errstate(all="ignore"):  # Flat curves send the probes arbitrarily far.
        terms, surprises, changes = model.on_surface(probe, points).T
    terms = np.clip(np.nan_to_num(terms, nan=HUGE), -HUGE, HUGE)
    sizes = np.abs(terms)
    # For a linear curve and a Gaussian stimulus, this sum of all orders is exact.
    summed = rank / 2 * np.log1p(2 * sizes / rank)
    largest = np.argsort(-sizes)
    rarest = _RAREST_IN_QUADRATURE if rank == 1 else 2 / len(weights)
    rare = largest[np.cumsum(weights[largest]) <= rarest]
    unseen = 3 * _ESCAPE / len(weights)  # What no point hit has under 3 / N, with 95% confidence.
    if model.samples is not None:  # The fitted density rounds off any edge that the true one has.
        unseen += weights @ np.fmin(np.abs(changes), _ESCAPE)
    size = weights @ sizes
    resolved = size < _DIVERGED and weights[rare] @ sizes[rare] <= _MOST_FROM_RAREST * size
    value, error = model.mean(terms) if resolved else (0.0, 0.0)
    excess, edges = float(weights @ summed), float(weights @ np.fmin(surprises, _ESCAPE))
    holds = bool(resolved and edges <= max(size, _NEGLIGIBLE) * (1 + excess))
    remainder = float(weights @ (sizes - summed))
    return NoiseTerm(value, error, holds, excess, remainder, edges, float(unseen))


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

    if stimulus.gaussian_factor is not None:
        return stimulus.mean
    samples = stimulus.as_samples
    draws = samples.values if samples else stimulus.sample(_MODE_DRAWS, rng)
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
    encoder: Encoder, stimulus: Stimulus, model: ReducedModel, point: Array
) -> tuple[float, dict[str, float]]:
    """Return ½ log det(Jᵀ B⁻² J) at `point`, and the corrections that its average needs."""
    weights = encoder.matrix
    surface = Surface(model.encoder, (weights @ point + encoder.bias)[None])
    volume = float(surface.log_volume[0])
    if np.isinf(volume):
        return volume, {}
    shift = weights @ (stimulus.mean - point)
    moments = weights @ stimulus.covariance @ weights.T + np.outer(shift, shift)
    first, third, second = map(float, surface.taylor(shift, moments))
    terms = {"third derivative": third, "second derivative": second}
    return volume, {"first order": first, **terms} if shift.any() else terms
