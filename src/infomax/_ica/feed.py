"""The seam between the solver, which sees only small matrices, and wherever the samples live."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeAlias

Block: TypeAlias = Any
"""Centred, whitened float32 data of any array library: components × consecutive samples."""

Sums: TypeAlias = dict[str, Any]
"""Small float64 arrays, by name, that add up over blocks."""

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
        """Deal the samples at random into feeds of about `length`, and return `most` or fewer."""


def add_up(parts: Iterable[Sums]) -> Sums:
    """Add in the order given, so that the total does not depend on who finished first."""
    total: Sums = {}
    for part in parts:
        total = {name: total[name] + value for name, value in part.items()} if total else part
    return total
