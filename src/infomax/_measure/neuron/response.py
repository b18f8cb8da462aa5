"""The distribution of the response, and what it tells of the rate: an integral or a sum."""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np
from scipy.special import entr

from ..._core.checks import Array
from ..._core.numerics import EPS, LOG_ROOT_2PI, TINY, blocks
from ..._core.quadrature import (
    ORDER,
    WEIGHTS,
    Panels,
    ranges,
    refine,
    roughness,
    usual_budget,
)
from ...noise import ResponseSplit
from .axis import ResponseAxis
from .rates import WORST_NATS, Atoms, Rates
from .slabs import CHUNK, TO_POWERS, moments

_STRIDE = 4.5  # The width of a first panel where there are atoms. At 6, most calls cut one again.
_MOST_DEPTH = 4  # Of overlapping slabs, beyond which they share edges.
_STEP, _TAIL = 0.25, 1e-16  # For `Noise.split_responses`: its sums are then exact to rounding.
# The trapezoid rule in log n sums half a Gaussian to exp(−π² / (2 × step)), or 2e-11.
_LOG_STEP = 0.2
_GAUSSIAN_LOG = -LOG_ROOT_2PI - 0.5  # The mean of log L for Gaussian noise.
_CUT_OFF = 2e-11  # Covers the tails of the stimulus and of the noise that are left out.


class ResponseFamily:
    """Distributions of the rate with noise added, which share the places of their atoms and slabs.

    Attributes:
        axis: The noise.
        points: The positions of the atoms.
        slabs: Intervals of position, which may overlap.
        weights: How much the error of each distribution counts.
        masses: The total probability of each.
        errors: By how much the information of each may be off for being held in this form.
    """

    axis: ResponseAxis
    points: Array
    slabs: Panels
    weights: Array
    masses: Array
    errors: Array

    def sums(self, at: Array) -> Array:
        """Return ⟨L⟩ and ⟨L log L⟩, as 2 × distributions × sorted responses of likelihood L.

        For Gaussian noise the second may be left out, as its integral is known.
        """
        raise NotImplementedError

    def sums_without_position(self, responses: Array) -> Array:
        """Return the same per unit of responses that have no position.

        Slabs keep clear of the ends of the rates, so only atoms give such responses.
        """
        raise NotImplementedError

    def without_lone_atoms(self) -> tuple[Array, "ResponseFamily"]:
        """Return the information in atoms that no response confuses with others, and the rest."""
        raise NotImplementedError

    def _are_lone(self, position: Array, low: Array, high: Array) -> Array:
        """Return which sorted positions are far from each other, and from these intervals."""
        gap = 2 * self.axis.reach
        apart = np.diff(position) > gap
        lone = (np.r_[True, apart] & np.r_[apart, True])[: len(position)]
        begun = np.searchsorted(np.sort(low - gap), position, side="right")
        return lone & (begun == np.searchsorted(np.sort(high + gap), position))

    @cached_property
    def _depth(self) -> float:
        """How many slabs overlap where one begins, on average."""
        low, high, _ = self.slabs
        ended = np.searchsorted(np.sort(high), np.sort(low))
        return float(np.sum(np.arange(len(low)) - ended)) / max(len(low), 1)

    @cached_property
    def extreme_rates(self) -> Array:
        """The least and greatest rates that occur."""
        spanned = np.r_[self.points, self.slabs.low, self.slabs.high]
        return self.axis.noise.clip_rates(self.axis.rate(np.array([spanned.min(), spanned.max()])))

    def count_range(self) -> tuple[float, float]:
        """Return the least and greatest counts that occur."""
        least, most = self.axis.noise.count_range(self.extreme_rates, _TAIL)
        return least[0], most[1]

    def first_panels(self) -> Panels:
        """Return panels of position that cover every response, with an edge at every feature."""
        (low, high, _), reach = self.slabs, self.axis.reach
        around = np.unique(np.floor(self.points / _STRIDE))[:, None] + np.arange(-2, 4)
        ends = np.sort(np.concatenate([low, high]))
        spanned = np.concatenate([self.points, ends])
        if self._depth > _MOST_DEPTH:
            # The many branches of a wavy curve can share edges, on a grid as fine as each slab.
            step = np.exp2(np.floor(np.log2(high - low)) - 1)
            ends = np.unique(np.round(np.stack([low, high]) / step) * step)
        # Where two slabs meet, their ends differ only by rounding, and one edge serves both.
        ends = ends[np.diff(ends, prepend=-np.inf) > 0.5]
        edges = np.r_[around.ravel() * _STRIDE, ends, spanned.min() - reach, spanned.max() + reach]
        return Panels.between(np.clip(edges, *self.axis.ends))

    def _refine(
        self, assess: Callable[[Panels], tuple[Array, ...]], panels: Panels, tol: float
    ) -> tuple[Panels, Array, list[Array]]:
        # A panel costs as much as the slabs that overlap in it, and need not beat their accuracy.
        budget = usual_budget(panels) / max(self._depth, 1)
        tol = max(tol, float(self.weights @ self.errors) / 1000)
        return refine(assess, panels, tol, budget, self.axis.core)

    def transmitted(self, tol: float) -> tuple[Array, Array]:
        """Return the information of each distribution, and its error."""
        whole = self.masses  # Just under 1, for the tails that are left out.
        total, rest = self.without_lone_atoms()
        total -= entr(whole)
        error = self.errors + _CUT_OFF + WORST_NATS * np.abs(1 - whole)
        if not (len(rest.points) or len(rest.slabs.low)):
            return total, error
        nats, found, doubt = rest._over_responses(tol)
        total += nats
        # Whatever the integral stepped over shows as probability that is missing.
        return total, error + doubt + np.abs(rest.masses - found) * (WORST_NATS + np.abs(total))

    def _over_responses(self, tol: float) -> Array:
        """Return rows of the information, the probability found, and the error of the integral."""
        axis, totals = self.axis, np.zeros((3, len(self.weights)))
        split = axis.noise.split_responses(self.extreme_rates, _STEP * axis.unit, _TAIL)

        def add(sums: Array, weights: Array) -> None:
            totals[1] += sums[0] @ weights
            totals[0] += _integrand(sums) @ weights

        def assess(panels: Panels) -> tuple[Array, ...]:
            at = panels.nodes()
            sums = self.sums(at.ravel())
            share = split.share(at.ravel() * axis.unit) if axis.noise.is_discrete else None
            density = sums[0] if share is None else sums[0] * share
            found, size = density.reshape(-1, ORDER) @ WEIGHTS, self.weights @ density
            values = _integrand(sums)
            if share is not None:
                values *= share
            size = (size + np.abs(self.weights @ values)).reshape(at.shape).max(axis=1)
            values = values.reshape(-1, ORDER)
            each = np.array([values @ WEIGHTS, found, roughness(values)])
            each = each.reshape(3, -1, len(at)) * panels.width
            return self.weights @ each[2], size * _blur(panels), each.transpose(2, 0, 1)

        placed = axis.has_position(split.counts)
        if placed.any():
            at = axis.locate(split.counts[placed])
            add(self.sums(at), split.weights[placed] / axis.spacing(at))
        if split.low < split.high:
            panels = self._between_counts(split) if axis.noise.is_discrete else self.first_panels()
            totals += self._refine(assess, panels, tol)[2][0].sum(axis=0)
        if (self.masses - totals[1] > _CUT_OFF).any():
            responses, weights = rule_without_position(self, split.counts[~placed])
            if len(responses):
                add(self.sums_without_position(responses), weights)
        return totals

    def _between_counts(self, split: ResponseSplit) -> Panels:
        """Return the panels over which counts are integrated, cut where their share changes."""
        axis, panels = self.axis, self.first_panels()
        blend = np.linspace(split.low, split.low + split.width, 4) / axis.unit
        panels = Panels.between(np.r_[panels.low, panels.high, blend])
        ends = axis.locate(np.array(self.count_range()))
        return panels.within(*np.clip(ends, split.low / axis.unit, split.high / axis.unit))


def _integrand(sums: Array) -> Array:
    """Return ⟨L log L⟩ − ⟨L⟩ log ⟨L⟩, whose integral is the information, in the place of `sums`.

    For a large table, fresh memory would cost as much as the arithmetic.
    """
    step = max(CHUNK // max(sums.shape[2], 1), 1)
    for first in range(0, sums.shape[1], step):
        block = sums[:, first : first + step]
        logs = np.maximum(block[0], TINY)
        np.log(logs, out=logs)
        if len(sums) == 1:
            block[0] *= np.subtract(_GAUSSIAN_LOG, logs, out=logs)
        else:
            block[1] -= np.multiply(logs, block[0], out=logs)
    return sums[-1]


def _blur(panels: Panels) -> Array:
    """Return how much the rounding of positions can change the integral of a function of size 1."""
    return 30 * EPS * np.maximum(-panels.low, panels.high) * np.minimum(panels.width, 100)


class Response(ResponseFamily):
    """One distribution of the rate, with its noise added."""

    def __init__(self, rates: Rates, axis: ResponseAxis) -> None:
        self.rates, self.axis, self.weights = rates, axis, np.ones(1)
        self.points, self.slabs = rates.atoms.position, rates.slabs
        self.masses = np.array([rates.atoms.mass.sum() + rates.densities[:, 0] @ self.slabs.width])
        self.errors = np.array([rates.error])
        self._powers = TO_POWERS.T @ rates.densities.T

    def density(self, at: Array) -> Array:
        """Return the density per unit of position, at positions in any order."""
        places, which = np.unique(at, return_inverse=True)
        return self._sums(places, False)[0, which].reshape(at.shape)

    def sums(self, at: Array) -> Array:
        return self._sums(at, True)[:, None]

    def _sums(self, at: Array, with_logs: bool) -> Array:
        sums, log_kernel = np.zeros((1 + with_logs, len(at))), self.axis.log_kernel(at)

        def add(node: Array, parts: Iterable[Array]) -> None:
            first = node.min()
            for total, part in zip(sums, parts, strict=False):
                found = np.bincount(node - first, part)
                total[first : first + len(found)] += found

        position, mass = self.rates.atoms
        start = np.searchsorted(position, at - self.axis.reach)
        stop = np.searchsorted(position, at + self.axis.reach, side="right")
        for node, atom in ranges(start, stop, CHUNK):
            logs = log_kernel(node, position[atom] - at[node])
            part = mass[atom] * np.exp(logs)
            add(node, (part, part * logs))
        for slab, node, found in moments(self.slabs, self.axis, at, with_logs):
            add(node, np.einsum("akp,kp->ap", found, self._powers.take(slab, axis=1)))
        np.maximum(sums[0], 0, out=sums[0])
        return sums

    @np.errstate(all="ignore")
    def sums_without_position(self, responses: Array) -> Array:
        position, mass = self.rates.atoms
        sums = np.zeros((2, len(responses)))
        for rows in blocks(len(mass), len(responses)):
            logs = self.axis.noise.log_likelihood(responses, self.axis.rate(position[rows, None]))
            logs = np.fmax(logs, np.log(TINY))
            likelihood = np.exp(logs)
            sums += mass[rows] @ [likelihood, likelihood * logs]
        np.maximum(sums[0], 0, out=sums[0])
        return sums[:, None]

    def without_lone_atoms(self) -> tuple[Array, ResponseFamily]:
        position, mass = self.rates.atoms
        lone = self._are_lone(position, self.slabs.low, self.slabs.high) & (mass > 0)
        if not lone.any():
            return np.zeros(1), self
        others = self.rates._replace(atoms=Atoms(position[~lone], mass[~lone]))
        return entr(mass[lone]).sum(keepdims=True), Response(others, self.axis)

    def tabulate(self, panels: Panels, tol: float) -> tuple[Panels, Array, Array]:
        """Resolve the density. Return the panels, their errors, and its values at their nodes."""

        def assess(some: Panels) -> tuple[Array, ...]:
            at = some.nodes()
            density = self._sums(at.ravel(), False)[0].reshape(at.shape)
            return roughness(density) * some.width, 2 * density.max(axis=1) * _blur(some), density

        panels, error, (density,) = self._refine(assess, panels, tol)
        return panels, error, density


def rule_without_position(response: ResponseFamily, counts: Array) -> tuple[Array, Array]:
    """Return a rule for the responses beyond the range of means: `counts`, if they are counted.

    Others are evenly spaced in the logarithm of their distance from that range.
    """
    noise, (low, high) = response.axis.noise, response.axis.noise.mean_range
    if noise.is_discrete or np.isinf(noise.mean_range).all():
        return counts, np.ones(len(counts))
    sd = np.sqrt(noise.variance(response.extreme_rates))
    distances = np.exp(np.arange(np.log(_CUT_OFF * sd.min()), np.log(100 * sd.max()), _LOG_STEP))
    responses = np.append(low - distances, high + distances)
    return responses[np.isfinite(responses)], _LOG_STEP * np.tile(distances, 2)[
        np.isfinite(responses)
    ]
