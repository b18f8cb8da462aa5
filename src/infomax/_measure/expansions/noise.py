"""The term of order B², and what the expansion in the noise leaves out."""

from dataclasses import dataclass

import numpy as np

from ..._core.checks import Array
from .geometry import Surface
from .layer import Layer

_ESCAPE = 3.0  # In nats: bounds what a point adds by lying within a noise deviation of an edge.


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


def noise_term(layer: Layer) -> NoiseTerm:
    """Average the B² term, and probe the density one noise deviation away from each point."""
    (points, weights), logpdf, rank = layer.cloud, layer.smooth.logpdf, layer.rank
    quartiles = np.quantile(points, [0.25, 0.75], axis=0, weights=weights, method="inverted_cdf")
    steps = 1e-6 * np.diag(quartiles[1] - quartiles[0])

    def probe(surface: Surface, x: Array) -> Array:
        ahead, behind = (np.column_stack([logpdf(x + h) for h in side]) for side in (steps, -steps))
        unbroken = np.abs(ahead + behind - 2 * logpdf(x)[:, None]) < 1e-3
        gradient = np.where(unbroken, (ahead - behind) / (2 * steps.diagonal()), 0)
        score = gradient - surface.volume_gradient
        move = np.einsum("nik,nk->ni", surface.blur, layer.rng.choice([-1.0, 1.0], x.shape))
        up, down = logpdf(x + move), logpdf(x - move)
        # Where no stimulus falls, a user's function need not be defined.
        inside = move * np.isfinite(up - down)[:, None]
        stretch = (layer.log_volume(x + inside) - layer.log_volume(x - inside)) / 2
        kink = stretch - np.vecdot(surface.volume_gradient, move)
        surprise = ((up - down) / 2 - np.vecdot(gradient, move) - kink) ** 2
        if not surface.square:  # The surface has a corner there, which counts at first order.
            surprise += np.abs(kink)
        return np.column_stack([surface.second_order(score), surprise, np.vecdot(score, move)])

    with np.errstate(all="ignore"):  # Flat curves send the probes arbitrarily far.
        terms, surprises, changes = layer.on_surface(probe, points).T
    terms = np.clip(np.nan_to_num(terms, nan=1e100), -1e100, 1e100)
    sizes = np.abs(terms)
    # For a linear curve and a Gaussian stimulus, this sum of all orders is exact.
    summed = rank / 2 * np.log1p(2 * sizes / rank)
    largest = np.argsort(-sizes)
    rare = largest[np.cumsum(weights[largest]) <= (1e-9 if rank == 1 else 2 / len(weights))]
    unseen = 3 * _ESCAPE / len(weights)
    if layer.samples is not None:  # The fitted density rounds off any edge that the true one has.
        unseen += weights @ np.fmin(np.abs(changes), _ESCAPE)
    resolved = weights[rare] @ sizes[rare] <= 0.25 * weights @ sizes < 1e30
    value, error = layer.mean(terms) if resolved else (0.0, 0.0)
    excess, edges = float(weights @ summed), float(weights @ np.fmin(surprises, _ESCAPE))
    holds = bool(resolved and edges <= max(weights @ sizes, 1e-12) * (1 + excess))
    remainder = float(weights @ (sizes - summed))
    return NoiseTerm(value, error, holds, excess, remainder, edges, float(unseen))
