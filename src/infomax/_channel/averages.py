"""Averages over a stimulus or a drive of one dimension."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from .._core.checks import Array
from .._core.numerics import EPS, TINY
from .._core.quadrature import WEIGHTS, Panels, refine, roughness
from ..stimuli import Stimulus


def weigh(law: Stimulus, panels: Panels, nodes: Array) -> tuple[Array, Array, Array]:
    """Return each panel's mass, its density at `nodes` scaled to mean 1, and how unsure that is.

    The mass comes from the distribution function, so a peak between the nodes shows as a misfit.
    """
    below, up_to = law.cdf(np.stack([panels.low, panels.high]))
    mass = np.maximum(up_to - below, 0)
    with np.errstate(over="ignore", invalid="ignore"):
        shape = np.exp(law.logpdf(nodes[..., None])) * panels.width[:, None]
        mean = shape @ WEIGHTS
    usable = (mean > TINY) & (mean < 1 / TINY)
    shape[~usable], mean[~usable] = 1, 1
    shape /= mean[:, None]
    missed = np.maximum(np.abs(mean - mass) - 4 * EPS, 0) / np.maximum(mean, mass)
    return mass, shape, np.minimum(roughness(shape) + missed, 1)


def _rule(
    law: Stimulus, function: Callable[[Array], Array], breaks: ArrayLike, tol: float
) -> tuple[Array, Array, Array, float]:
    """Return nodes, weights, the function's values and the error of its mean."""
    columns, total = [], 0.0
    for share, part in law.parts():
        if part.is_discrete:
            columns.append((part.landmarks, share * part.atoms[1], function(part.landmarks)))
            continue

        def assess(panels: Panels, part: Stimulus = part) -> tuple[Array, ...]:
            nodes = panels.nodes()
            mass, shape, misfit = weigh(part, panels, nodes)
            values = np.zeros_like(nodes)
            values[mass > 0] = function(nodes[mass > 0].ravel()).reshape(-1, nodes.shape[1])
            error = mass * (roughness(values) + misfit * np.ptp(values, axis=1))
            rounding = 100 * EPS * mass * np.abs(values).max(axis=1)
            return error, rounding, nodes, mass[:, None] * shape * WEIGHTS, values

        marks = part.landmarks
        edges = np.r_[marks, np.clip(np.ravel(breaks), marks[0], marks[-1])]
        _, error, (nodes, weights, values) = refine(assess, Panels.between(edges), tol)
        columns.append((nodes.ravel(), share * weights.ravel(), values.ravel()))
        total += share * error.sum()
    nodes, weights, values = map(np.concatenate, zip(*columns, strict=True))
    return nodes[weights > 0], weights[weights > 0], values[weights > 0], total


def quadrature_rule(
    law: Stimulus, function: Callable[[Array], Array], breaks: ArrayLike = (), tol: float = 1e-10
) -> tuple[Array, Array]:
    """Return nodes and probabilities that resolve both `law` and a vectorised `function`."""
    return _rule(law, function, breaks, tol)[:2]


def expectation(
    law: Stimulus, function: Callable[[Array], Array], breaks: ArrayLike = (), tol: float = 1e-10
) -> tuple[float, float]:
    """Return the mean of a vectorised function, which may jump at `breaks`, and its error."""
    _, weights, values, error = _rule(law, function, breaks, tol)
    return float(weights @ values), error
