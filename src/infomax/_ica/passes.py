"""Passes over whitened data: a block of samples goes in, and small sums come out.

`Feed` is the seam between the solver, which sees only small matrices, and wherever the samples
live. `Pass` is the function that the solver sends through it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Protocol, Self, TypeAlias

import numpy as np

from .._core.checks import Array
from .._core.results import LN2
from .backend import (
    Block,
    Pool,
    Sums,
    add_up,
    cycled,
    double,
    indices,
    is_on_cpu,
    like,
    namespace,
    row_sums,
    tally,
)
from .compilable import Compilable
from .densities import Density, deviations
from .histograms import position, spacing_entropy
from .tracing import Traced

MOST_SAMPLES = 2**20
"""That reliability and MIR read. More would refine them far beyond their use."""
_CPU_TILE = 2**17
"""Numbers in a tile: few enough to stay in cache, enough that threads seldom meet at the GIL."""
_GPU_TILE = 2**26
"""256 MB of float32, so that a GPU launches few kernels and still has room for their copies."""
_SHORTEST_TILE = 512
"""Samples, so that a product with many sources does not spend its time on loading the weights."""
_THIN_ROWS, _THIN_WORK = 34, 10**6
"""Up to these sizes, OpenBLAS multiplies without copying its operands."""
_GPU_RUN = 2048
"""Samples that a GPU adds in float32, before their sums are added in float64."""
_ENTROPY_CELLS = 1024
"""Cells of 0.005 deviations at the centre, which is half the narrowest window of the estimate."""
_LEAST_DITHER = 0.01
"""Deviations. A finer comb of values is lost in that window anyway."""

BlockFunction: TypeAlias = Callable[[Block], Sums]
"""Picklable and free of side effects. It cuts a block into tiles and picks its own precision."""


class Feed(Protocol):
    """A source of blocks, which may be of any lengths but are the same on every pass."""

    @property
    def n_samples(self) -> int:
        """The number of samples in all blocks together."""

    @property
    def n_components(self) -> int:
        """The number of rows in each block."""

    def sum(self, function: BlockFunction) -> Sums:
        """Return the sum of `function` over all blocks, as NumPy arrays."""

    def subsample(self, n_samples: int) -> "Feed":
        """Return a cheaper feed of roughly `n_samples`, spread over the whole recording."""

    def batches(self, length: int, most: int) -> Sequence["Feed"]:
        """Deal samples at random into `most` or fewer equal feeds, of about `length`."""


def averaged(sums: Sums, count: float) -> Sums:
    """Return the means, given the sums over `count` samples."""
    return {name: value / count for name, value in sums.items()}


class OverSources(Compilable):
    """A `BlockFunction` that adds up `terms` of the sources y = W x, over a `share` of the samples.

    `terms` takes a tile of y, which it may overwrite, and returns sums over its samples. It is
    written once for all arrays, among them the `Traced` ones from which it is compiled.
    """

    def __init__(
        self,
        unmixing: Array,
        terms: Callable[[Block], Sums],
        precise: bool = False,
        share: float = 1,
    ) -> None:
        self.unmixing, self.terms, self.precise, self.share = unmixing, terms, precise, share

    def __call__(self, block: Block) -> Sums:
        return add_up(
            map(self.terms, sources(self.unmixing, head(block, self.share), self.precise))
        )

    def at(self, unmixing: Array) -> Self:
        """Change the weights, and keep what has been compiled."""
        self.unmixing = unmixing
        return self

    def shared_out(self, tiling: Any, pool: Pool | None) -> Sums:
        """Return the sums over a `compiled.Tiling`, from all threads of `pool`."""
        return self._job(len(self.unmixing), self.precise)(self.unmixing, tiling, pool)

    def compiled(self, block: Array) -> Sums:
        """Return what a call does, from compiled code on this thread."""
        from .compiled import Tiling

        return self.shared_out(Tiling([head(block, self.share)]), None)


@dataclass(frozen=True, eq=False)
class OverRuns(Compilable):
    """Like `OverSources`, for statistics that are not linear in the sums over each `run` samples.

    `terms` gives `run_sums` and `run_products` under the names `by_run`, and `pooled` takes all
    that it gives to sums over the runs.
    """

    unmixing: Array
    terms: Callable[[Block], Sums]
    pooled: Callable[[Sums], Sums]
    by_run: tuple[str, ...]
    run: int
    share: float

    def __call__(self, block: Block) -> Sums:
        length = max(tile_length(block, len(block)) // self.run, 1) * self.run
        tiles = sources(self.unmixing, head(block, self.share), False, length)
        return add_up(self.pooled(self.terms(y)) for y in tiles)

    def compiled(self, block: Array) -> Sums:
        """Return what a call does, from compiled code on this thread."""
        from .compiled import Tiling

        tiling = Tiling([head(block, self.share)], self.run)
        sums = self._job(len(self.unmixing), False).by_task(self.unmixing, tiling)
        return self.pooled({k: v if k in self.by_run else v.sum(axis=0) for k, v in sums.items()})


class Pass(OverSources):
    """Sums over samples of y = W x and its score ψ(y).

    "moments" is Σ ψ(y) yᵀ. `curvature` adds Σ ψ′(y) (y²)ᵀ under that name, and `statistics` adds
    whatever the density needs to adapt itself.
    """

    def __init__(
        self,
        unmixing: Array,
        density: Density,
        precise: bool = False,
        curvature: bool = False,
        statistics: bool = False,
        energy: bool = False,
    ) -> None:
        super().__init__(
            unmixing, partial(_moments, density, curvature, statistics, energy), precise
        )


def _moments(density: Density, curvature: bool, statistics: bool, energy: bool, y: Block) -> Sums:
    score, slope, sums = density.terms(y, curvature, statistics, energy)
    sums["moments"] = product(score, y)
    if curvature:
        y *= y
        sums["curvature"], sums["power"] = product(slope, y), row_sums(y)
        sums["slope"] = row_sums(slope)
    return sums


def mean_loss(feed: Feed, unmixing: Array, density: Density) -> float:
    """Return the negative log-likelihood, −log|det W| − Σ⟨log f′(y)⟩, in nats."""
    return float(energies(feed, unmixing, density).sum() - np.linalg.slogdet(unmixing)[1])


def energies(feed: Feed, unmixing: Array, density: Density) -> Array:
    """Return each source's −⟨log f′(y)⟩, in nats."""
    means = feed.sum(OverSources(unmixing, partial(_energy, density)))["energy"] / feed.n_samples
    return means + density.log_normalisers(len(unmixing))


def _energy(density: Density, y: Block) -> Sums:
    """Sum each source's −log f′(y), without its constant."""
    return {"energy": row_sums(double(density.energy(y)))}


def information_reduction(feed: Feed, unmixing: Array, reference: Array, rounding: Array) -> float:
    """Return how many bits of mutual information `unmixing` leaves less than `reference` does."""
    share = min(MOST_SAMPLES / feed.n_samples, 1)
    both = entropies(feed, np.vstack([reference, unmixing]), rounding, share)
    before, after = both.reshape(2, -1).sum(axis=1) - np.linalg.slogdet([reference, unmixing])[1]
    return float(before - after) / LN2


def entropies(feed: Feed, directions: Array, rounding: Array, share: float = 1) -> Array:
    """Return the entropy along each direction, in nats, from `share` of each block.

    The sources are dithered by their rounding noise, whose covariance is `rounding`, so that a
    comb of values earns nothing.
    """
    counts = partial(_counts, deviations(directions, rounding))
    sums = feed.sum(OverSources(directions, counts, share=share))
    return spacing_entropy(sums["counts"].reshape(-1, _ENTROPY_CELLS))


def _counts(dither: Array, y: Block) -> Sums:
    """Count each source, with noise of deviation `dither`, in each cell."""
    if dither.max() > _LEAST_DITHER:
        y += like(dither[:, None], y) * cycled(_noise(), y)
    return {"counts": tally(indices(position(y, _ENTROPY_CELLS)), len(y) * _ENTROPY_CELLS)}


@cache
def _noise() -> Array:
    """Return a prime number of values, so that their repeats keep step with no period."""
    return np.random.default_rng(0).standard_normal(4099, dtype=np.float32)


def tile_length(block: Block, n_rows: int) -> int:
    """Return how many samples of `n_rows` sources to work on at a time."""
    numbers = _CPU_TILE if is_on_cpu(block) else _GPU_TILE
    return max(numbers // n_rows, _SHORTEST_TILE)


def sources(unmixing: Array, block: Block, precise: bool, length: int = 0) -> Iterator[Block]:
    """Yield `unmixing @ block` tile by tile, in float64 if `precise` and otherwise in float32."""
    length = length or tile_length(block, len(unmixing))
    matrix = like(unmixing, double(block[:1, :1]) if precise else block)
    for start in range(0, block.shape[1], length):
        tile = block[:, start : start + length]
        yield matrix @ (double(tile) if precise else tile)


def head(block: Block, share: float) -> Block:
    """Return the first `share` of the block's samples."""
    return block[:, : math.ceil(share * block.shape[1])]


def product(a: Block, b: Block) -> Block:
    """Return a bᵀ in float64. A thin product is both faster and more exact in short runs."""
    if isinstance(a, Traced):
        return a.derived("product", a, b)
    n, length = a.shape
    run = (_THIN_WORK // n**2 if n <= _THIN_ROWS else length) if is_on_cpu(a) else _GPU_RUN
    return double(a @ b.T) if run >= length else namespace(a).sum(run_products(a, b, run), axis=0)


def run_products(a: Block, b: Block, run: int) -> Block:
    """Return a bᵀ for each `run` consecutive samples and for the rest, stacked, in float64."""
    if isinstance(a, Traced):
        return product(a, b)
    xp, length = namespace(a), a.shape[1]
    whole = length - length % run
    left, right = (m[:, :whole].reshape(len(m), whole // run, run).swapaxes(0, 1) for m in (a, b))
    products = left @ right.swapaxes(1, 2)
    if whole < length:
        products = xp.concat([products, (a[:, whole:] @ b[:, whole:].T)[None]])
    return double(products)


def run_sums(a: Block, run: int) -> Block:
    """Return the sums of the rows over the runs of `run_products`: runs × rows."""
    if isinstance(a, Traced):
        return row_sums(a)
    if not isinstance(a, np.ndarray):
        return run_products(a, namespace(a).ones_like(a[:1]), run)[:, :, 0]
    return double(np.add.reduceat(a, np.arange(0, a.shape[1], run), axis=1)).T


def unit_rows(unmixing: Array) -> Array:
    """Return the weights that give the same sources at unit variance."""
    return unmixing / np.sqrt(np.vecdot(unmixing, unmixing))[:, None]


def pair_cumulants(fourth: Array, correlation: Array) -> Array:
    """Return the cumulants of y_i, y_i, y_j and y_j, given ⟨y_i² y_j²⟩ at unit variances."""
    return fourth - 1 - 2 * correlation**2
