"""What a finite sample leaves unknown about the information, and how a shortfall is reported."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._core.checks import Array
from .._core.errors import ConvergenceWarning, warn
from .._core.numerics import Z95
from .._core.results import Information
from ..stimuli import Discrete, Samples, Stimulus

MORE_SAMPLES = "More samples would narrow it."

_PROBES = 100
_RESOLVED = 2 * np.sqrt(np.pi)  # The range, in noise deviations, that counts as one more value.


def falling_short(result: Information, precision: float | None, cause: str) -> Information:
    """Warn that `result` is less precise than it should be, and mark it so."""
    asked = f", not the {precision:.2g} that was asked for" if precision else ""
    warn(f"The information is known to {result.error:.2g} bits{asked}. {cause}", ConvergenceWarning)
    return replace(result, converged=False, notes=(*result.notes, cause))


def sampling_error(
    samples: Samples,
    influence: Callable[[Array], Array],
    separation: Callable[[Array, Array], Array],
    span: float = np.inf,
) -> tuple[float, float]:
    """Return what to add to the information of `samples.estimate`, and a 95% half-width.

    Args:
        samples: Of one dimension.
        influence: Gives KL(p(n | x) ‖ p(n)) at each x. The information is its mean.
        separation: Gives the distance between the responses to two x, in noise deviations.
        span: The greatest such distance, which limits what x beyond the samples could add.
    """
    x = np.sort(samples.values[:, 0])
    count = len(x)
    ranks = _telling_ranks(x, separation)
    probes, which = np.unique(x[ranks], return_inverse=True)
    shares = np.diff(np.r_[0, (ranks[1:] + ranks[:-1] + 1) / 2, count]) / count
    values = influence(probes)[which]
    variance = shares @ (values - shares @ values) ** 2

    # As in Miller's correction, each value or bin that the response tells apart costs 1 / 2N.
    freedom = ends = unseen = clumping = 0.0
    for share, part in samples.parts():
        marks = part.landmarks
        if len(marks) < 2:
            continue
        resolved = _resolved(separation(marks[:-1], marks[1:]))
        if isinstance(part, Discrete):
            # Values seen once stand for others that were not seen.
            once = np.isclose(share * count * part.probabilities, 1)
            ends += 1.5 * float(resolved @ once[1:])
        else:
            # Each cluster of a histogram lacks the tails beyond its samples, a small one most.
            sizes = np.diff(part.cdf(marks)) * share * count
            empty = sizes < 0.1
            resolved[empty] = 0
            bins, size = (np.bincount(np.cumsum(empty), each) for each in (resolved, sizes))
            ends += np.minimum(bins, 3).sum() + 4 * np.minimum(bins, 1) @ np.exp(-(size**2) / 300)
            unseen = min(np.log(count), span**2 / 2) / count
            clumping = _clumping(x, part, share, separation)
        freedom += resolved.sum()
    bias, time = (freedom + ends) / (2 * count), samples.correlation_time
    unseen += (time - 1) * min(freedom, 2) / count
    deviation = np.sqrt(time * variance / (count - 1) + freedom / (2 * count**2) + unseen**2)
    return float(bias), float(Z95 * deviation + bias / 2 + ends / (6 * count) + clumping)


def _resolved(distance: Array) -> Array:
    return distance / np.hypot(distance, _RESOLVED)


def _clumping(
    x: Array, density: Stimulus, share: float, separation: Callable[[Array, Array], Array]
) -> float:
    """Return how much may be lost to clusters that have too few samples to show in the histogram.

    They bring neighbours closer than `density` would, which matters if the response can tell.
    """
    x = x[np.diff(x, prepend=-np.inf) > 0]
    rank = np.arange(1, len(x) - 1, 1 + len(x) // 4000)
    nearer = np.where(x[rank + 1] - x[rank] < x[rank] - x[rank - 1], rank + 1, rank - 1)
    here = density.cdf(x[rank])
    # For draws from `density` these are exponential, and the logarithms have mean 0.
    nearest = 2 * len(x) * np.abs(density.cdf(x[nearer]) - here)
    logs = np.log(np.maximum(nearest, 1e-3)) + np.euler_gamma
    reach = np.clip(here + np.array([[-2], [2]]) / len(x), 0, 1)
    weights = _resolved(separation(*density.ppf(reach))) ** 2
    loss, scatter = -weights @ logs, 1.4 * np.linalg.norm(weights)
    chance = np.sqrt(2 * np.log(max(len(x) / 80, 3))) * scatter
    return share * 2 * loss / len(rank) if loss > chance else 0.0


def _telling_ranks(x: Array, separation: Callable[[Array, Array], Array]) -> Array:
    """Return ranks that are spread over the samples, their tails, and the responses to them."""
    last = len(x) - 1
    fine = np.linspace(0, last, min(len(x), 30 * _PROBES)).round().astype(int)
    path = np.r_[0, np.cumsum(np.minimum(separation(x[fine[:-1]], x[fine[1:]]), 1))]
    # The offset keeps rounding from deciding where a step of the path falls.
    steps = (np.arange(_PROBES) + np.euler_gamma) / _PROBES
    tail = np.geomspace(1, max(last / _PROBES, 1), 12).astype(int) - 1
    along = fine[np.searchsorted(path, steps * path[-1])]
    return np.unique(np.r_[(steps * len(x)).astype(int), along, tail, last - tail])
