"""The likelihood of a response, integrated over slabs of rates against the powers of their place.

A slab's density is a polynomial in its place, which runs from −1 to 1. So these moments give the
density of the response, for one polynomial or for many.
"""

from collections.abc import Iterator

import numpy as np
from numpy.polynomial import legendre
from scipy.special import ndtr

from ..._core.checks import Array
from ..._core.numerics import LOG_ROOT_2PI
from ..._core.quadrature import Panels, ranges
from .axis import ResponseAxis

TERMS = 16
"""Of a slab's polynomial: as many as `ORDER` nodes give exactly, for a density as smooth."""
TO_POWERS = np.array(
    [np.pad(legendre.leg2poly(row), (0, TERMS - 1 - k)) for k, row in enumerate(np.eye(TERMS))]
)
"""Takes rows of Legendre coefficients to those of 1, x, x², …."""
CHUNK = 15_000
"""Entries to an array, so that the work stays in cache."""

_DEGREES = np.arange(TERMS)[:, None]
_NOWHERE = 20.0  # In deviations. The density there is 1e-87, whose products do not underflow.


def within_reach(slabs: Panels, axis: ResponseAxis, at: Array) -> tuple[Array, Array]:
    """Return the range of the sorted responses `at` that each slab reaches."""
    return at.searchsorted(slabs.low - axis.core), at.searchsorted(slabs.high + axis.core, "right")


def moments(
    slabs: Panels, axis: ResponseAxis, at: Array, with_logs: bool
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield slabs, the responses `within_reach` of each, and moments, as kinds × powers × pairs.

    The kinds are of the likelihood L and, `with_logs`, of L log L.
    """
    additive, (nodes, shares) = axis.noise.is_additive, axis.core_rule
    log_kernel, most = axis.log_kernel(at), CHUNK // (TERMS // 4 if additive else len(nodes))
    powers = None if additive else np.vander(nodes[:, 0], TERMS, increasing=True).T
    for slab, node in ranges(*within_reach(slabs, axis, at), most):
        left, right = slabs.low[slab] - at[node], slabs.high[slab] - at[node]
        if powers is None:
            yield slab, node, _gaussian_moments(left, right, with_logs)
            continue
        near, far = np.maximum(left, -axis.core), np.minimum(right, axis.core)
        half = np.maximum(far - near, 0) / 2
        logs = log_kernel(node, near + half * (nodes + 1))
        part = np.exp(logs) * shares
        found = powers @ np.array([part, part * logs] if with_logs else [part])
        # Those are moments about the middle of the nodes, in their own scale.
        found *= half * np.vander(2 * half / (right - left), TERMS, increasing=True).T
        middle = (near + far - (left + right)) / (right - left)
        for k in range(1, TERMS):
            found[:, k:] += middle * found[:, k - 1 : -1]
        yield slab, node, found


def _gaussian_moments(left: Array, right: Array, with_logs: bool) -> Array:
    """Return the moments for a standard normal offset z, in slabs from `left` to `right`.

    The place is t = centre + scale × z, and integrating tᵏ z φ(z) by parts gives each moment from
    the two before it. That keeps its digits because no slab is narrower than 2 deviations.
    """
    scale = 2 / (right - left)
    centre = -(left + right) / (right - left)
    ends = np.clip([left, right], -_NOWHERE, _NOWHERE)
    density = np.exp(-0.5 * ends * ends - LOG_ROOT_2PI)
    at_ends = density[0] - density[1], -density[0] - density[1]  # For even and odd powers.
    tails = ndtr(np.where(centre < 0, -ends, ends))  # The smaller tails keep their digits.
    found = np.empty((1 + with_logs, TERMS, len(left)))
    plain, by_offset = found[0], np.empty((TERMS - 1, len(left)))
    plain[0], steps = np.abs(tails[1] - tails[0]), _DEGREES * scale
    by_offset[0] = at_ends[0]
    for k in range(TERMS - 1):
        if k:
            np.add(steps[k] * plain[k - 1], at_ends[k % 2], out=by_offset[k])
        np.add(centre * plain[k], scale * by_offset[k], out=plain[k + 1])
    if with_logs:  # The same step gives the moments of z² φ(z).
        logs, slopes = found[1], 0.5 * ends * density
        np.multiply(plain, -0.5 - LOG_ROOT_2PI, out=logs)
        logs[::2] += slopes[1] - slopes[0]
        logs[1::2] += slopes[1] + slopes[0]
        logs[1:] -= 0.5 * steps[1:] * by_offset
    return found
