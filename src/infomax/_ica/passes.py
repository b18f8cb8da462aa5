"""The one pass over the data: a block of samples goes in, and small sums come out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._core.checks import Array
from .arrays import double, is_on_cpu, like, namespace, row_sums
from .feed import Block, Feed, Sums, add_up
from .threads import crowding

if TYPE_CHECKING:
    from .densities import Density

_CPU_TILE = 2**17
"""Numbers in a tile: few enough to stay in cache, enough that threads seldom meet at the GIL."""
_GPU_TILE = 2**26
_SHORTEST_TILE = 512
_THIN_ROWS, _THIN_WORK = 34, 10**6
"""Up to these sizes, OpenBLAS multiplies without copying its operands."""
_GPU_RUN = 2048


def tile_length(block: Block, n_rows: int) -> int:
    """Return how many samples of `n_rows` sources to work on at a time."""
    numbers = _CPU_TILE * crowding() if is_on_cpu(block) else _GPU_TILE
    return max(numbers // n_rows, _SHORTEST_TILE)


def sources(unmixing: Array, block: Block, precise: bool, length: int = 0) -> Iterator[Block]:
    """Yield `unmixing @ block` tile by tile, in float64 if `precise` and otherwise in float32."""
    length = length or tile_length(block, len(unmixing))
    matrix = like(unmixing, double(block[:1, :1]) if precise else block)
    for start in range(0, block.shape[1], length):
        tile = block[:, start : start + length]
        yield matrix @ (double(tile) if precise else tile)


def run_products(a: Block, b: Block, run: int) -> Block:
    """Return a bᵀ for each `run` consecutive samples and for the rest, stacked, in float64."""
    xp, length = namespace(a), a.shape[1]
    whole = length - length % run
    left, right = (xp.reshape(m[:, :whole], (m.shape[0], whole // run, run)) for m in (a, b))
    products = xp.permute_dims(left, (1, 0, 2)) @ xp.permute_dims(right, (1, 2, 0))
    return double(xp.concat([products, (a[:, whole:] @ b[:, whole:].T)[None]]))


def product(a: Block, b: Block) -> Block:
    """Return a bᵀ in float64. A thin product is both faster and more exact in short runs."""
    n, length = a.shape
    run = (_THIN_WORK // n**2 if n <= _THIN_ROWS else length) if is_on_cpu(a) else _GPU_RUN
    return double(a @ b.T) if run >= length else namespace(a).sum(run_products(a, b, run), axis=0)


@dataclass(frozen=True, eq=False)
class Pass:
    """Sums over samples of y = W x and its score ψ(y).

    "moments" is Σ ψ(y) yᵀ. `curvature` adds Σ ψ′(y) (y²)ᵀ under that name, and `statistics` adds
    whatever the density needs to adapt itself.
    """

    unmixing: Array
    density: "Density"
    precise: bool = False
    curvature: bool = False
    statistics: bool = False
    energy: bool = False

    def __call__(self, block: Block) -> Sums:
        return add_up(map(self._tile, sources(self.unmixing, block, self.precise)))

    def _tile(self, y: Block) -> Sums:
        score, slope, sums = self.density.terms(y, self.curvature, self.statistics, self.energy)
        sums["moments"] = product(score, y)
        if self.curvature:
            y *= y
            sums["curvature"], sums["power"] = product(slope, y), row_sums(y)
            sums["slope"] = row_sums(slope)
        return sums


@dataclass(frozen=True, eq=False)
class _Energy:
    """Sums each source's −log f′(y), without its constant, as "energy"."""

    unmixing: Array
    density: "Density"

    def __call__(self, block: Block) -> Sums:
        xp, tiles = namespace(block), sources(self.unmixing, block, precise=False)
        energies = (self.density.energy(y) for y in tiles)
        return add_up({"energy": xp.sum(e, axis=1, dtype=xp.float64)} for e in energies)


def mean_energy(feed: Feed, unmixing: Array, density: "Density") -> float:
    """Return −Σ⟨log f′(y)⟩, in nats."""
    energies = feed.sum(_Energy(unmixing, density))["energy"] / feed.n_samples
    return float(np.sum(energies + density.log_normalisers(len(unmixing))))


def head(block: Block, share: float) -> Block:
    """Return the first `share` of the block's samples."""
    return block[:, : math.ceil(share * block.shape[1])]
