"""A population's responses to a stimulus of finitely many nodes: summed over, or simulated."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.special import xlogy

from ..._core.checks import Array
from ..._core.numerics import blocks
from ..._core.quadrature import normal_grid
from ..._encoder import Encoder
from ._likelihood import pairwise, rates
from ._nodes import Nodes, TooFineError
from ._outcomes import halves, tables, without_flat_ends

_MOST_PATTERNS = 1e7


class Channel:
    """The likelihood of responses at each node, with drive noise but not yet input noise.

    Nodes that give the same rates are pooled: `column` says where each drive went.
    """

    def __init__(self, encoder: Encoder, nodes: Nodes, order: int) -> None:
        self._encoder, self._order, self.prior = encoder, order, nodes.prior
        drive = without_flat_ends(encoder, nodes.drive)
        telling = np.where(encoder.drive_noise > 0, drive, rates(encoder, drive))
        rows = np.ascontiguousarray(telling).view(f"V{8 * encoder.n_neurons}")[:, 0]
        _, first, which = np.unique(rows, return_index=True, return_inverse=True)
        self.column = np.argsort(np.argsort(first))[which]  # In the order of the nodes.
        self._drive = drive[np.sort(first)]
        self.kernel = None if nodes.kernel is None else self.pooled(nodes.kernel)
        self.mass = self.pooled(self.prior) if self.kernel is None else self.prior @ self.kernel

    def pooled(self, weights: Array) -> Array:
        """Add up weights whose last axis runs over the drives of the nodes."""
        order = np.argsort(self.column, kind="stable")
        starts = np.flatnonzero(np.diff(self.column[order], prepend=-1))
        return np.add.reduceat(weights[..., order], starts, axis=-1)

    def at_stimuli(self, likelihood: Array) -> Array:
        """Turn likelihoods with a column for each pooled drive into one for each stimulus."""
        return likelihood[:, self.column] if self.kernel is None else likelihood @ self.kernel.T

    @property
    def seconds(self) -> float:
        """The rough cost of one response at every stimulus."""
        size, neurons = self._drive.shape
        own = size * (6e-9 + neurons * (8e-10 if self._encoder.drive_noise.any() else 6e-11))
        through = 0 if self.kernel is None else len(self.prior) * (8e-9 + 6e-11 * size)
        return own + through + 5e-8 * neurons

    def mean_rate(self) -> float:
        """Return the mean of the neurons' summed rates."""
        sd = self._encoder.drive_noise
        offsets, shares = normal_grid(6, 97) if sd.any() else normal_grid(0, 1)
        sums = [self.mass @ rates(self._encoder, self._drive + z * sd).sum(axis=1) for z in offsets]
        return float(shares @ sums)

    def _halves(self, most_patterns: float) -> tuple[Array, Array]:
        if self._encoder.n_neurons > np.log2(max(most_patterns, 1)) + 4:
            raise TooFineError
        return halves(tables(self._encoder, self._drive, self._order, most_patterns))

    def patterns(self, seconds: float) -> Iterator[Array]:
        """Return blocks of the probabilities of every pattern of responses, if time allows."""
        first, second = self._halves(seconds / (self.seconds + 6e-9 * len(self.prior)))
        pairs = np.divmod(np.arange(len(first) * len(second)), len(second))
        width = max(len(self.mass), len(self.prior))
        return (first[pairs[0][r]] * second[pairs[1][r]] for r in blocks(len(pairs[0]), width))

    def divergences(self, seconds: float) -> Array:
        """Return KL(p(n | x) ‖ p(n)) at each stimulus, by summing over all patterns."""
        if self.kernel is not None:
            total = np.zeros(len(self.prior))
            for likelihood in map(self.at_stimuli, self.patterns(seconds)):
                likelihood += 1e-300
                ratio = likelihood / (likelihood @ self.prior)[:, None]
                total += np.einsum("ij,ij->j", likelihood, np.log(ratio))
            return total
        # The neurons are independent given x, so all the work is two matrix products.
        first, second = self._halves(min(_MOST_PATTERNS, seconds / (1e-10 * len(self.mass))))
        log_marginal = np.log(first * self.mass @ second.T + 1e-300)
        own = xlogy(first, first).sum(axis=0) + xlogy(second, second).sum(axis=0)
        return (own - np.einsum("ij,ij->j", first, log_marginal @ second))[self.column]

    @cached_property
    def _tables(self) -> list[Array]:
        return tables(self._encoder, self._drive, self._order, np.inf)

    def stratified(self, count: int, rng: np.random.Generator, given: int | None = None) -> Array:
        """Draw a pooled drive from each of `count` equal strata; for one stimulus if `given`."""
        if given is not None and self.kernel is None:
            return np.full(count, self.column[given])
        cumulative = np.cumsum(
            self.mass if given is None or self.kernel is None else self.kernel[given]
        )
        strata = (np.arange(count) + rng.random(count)) * (cumulative[-1] / count)
        return np.minimum(np.searchsorted(cumulative, strata), len(cumulative) - 1)

    def simulate(self, columns: Array, rng: np.random.Generator) -> Iterator[tuple[slice, Array]]:
        """Draw a response to each of these pooled drives; yield its log-likelihood at every one."""
        noise, count = self._encoder.noise, len(columns)
        cuts = blocks(count, min(max(len(self.mass), len(self.prior)) * 2, 8192))
        if not self._encoder.drive_noise.any():
            rate = rates(self._encoder, self._drive)
            log_likelihoods = pairwise(noise, rate)
            return ((r, log_likelihoods(noise.sample(rate[columns[r]], rng))) for r in cuts)
        from scipy.sparse import csr_array

        chosen, start = np.empty((count, len(self._tables)), dtype=int), 0
        for index, table in enumerate(self._tables):
            lifted = (np.cumsum(table, axis=0) + np.arange(table.shape[1])).T.ravel()
            found = np.searchsorted(lifted, columns + rng.random(count)) - columns * len(table)
            chosen[:, index] = start + np.clip(found, 0, len(table) - 1)
            start += len(table)
        logs = np.log(np.vstack(self._tables), dtype=np.float32)
        ends = chosen.shape[1] * np.arange(count + 1)
        picks = csr_array(
            (np.ones(chosen.size, np.float32), chosen.ravel(), ends), (count, len(logs))
        )
        return ((rows, (picks[rows] @ logs).astype(float)) for rows in cuts)

    def ratios(self, log_likelihood: Array) -> Array:
        """Turn what `simulate` yields into p(n | drive) / p(n), in place."""
        log_likelihood -= log_likelihood.max(axis=1, keepdims=True)
        ratio = np.exp(np.maximum(log_likelihood, -300, out=log_likelihood), out=log_likelihood)
        ratio *= 1 / (ratio @ self.mass)[:, None]
        return ratio
