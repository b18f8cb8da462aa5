"""The result of ICA, and the ways to apply it: to sound rows, and across a recording's faults."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import scipy  # Its modules load on first use, which most fits never make.

from .._core import checks
from .._core.checks import Array
from .._core.errors import InputError
from .._core.results import Result
from .._encoder import Encoder
from . import stretches as _stretches
from .backend import check_fits, double, like, namespace
from .reliability import FLAG, Reliability
from .rows import DaskReader, RowReader, centred, check_finite, reader_for
from .screening import Screening, findings

_LONGEST_BRIDGE = 2**14
"""A longer fault is bridged in parts, so that any rows can be cleaned from those near them."""
_EXPLAINED = 0.9
"""A glitch that loses this share of its power is an event of the removed components."""


@dataclass(frozen=True, eq=False, repr=False)
class Unmixing(Result):
    """Independent components: `sources = (x - mean) @ unmixing.T`, each of unit variance.

    They are ordered by the variance that they explain, and the largest entry of each column of
    `mixing` is positive. The methods take every kind of input that `ica` takes and work in blocks.
    They return float32 for float32, a tensor for a tensor and a lazy Dask array for a Dask array.
    Their `out=` is any floating-point array that takes slices, such as a memory map.

    Attributes:
        unmixing: Components × channels.
        mixing: Channels × components, in the channels' units.
        mean: Each channel's mean over the samples that were fitted.
        explained_variance: Each component's share of the summed variance of the channels.
        rank: The number of dimensions above the channels' rounding noise.
        tuning: The kind of density that was fitted.
        objective: log₂|det A| + Σ⟨log₂ f′⟩ in bits per sample, the mean log-likelihood.
        mir: The mutual information reduction from whitened channels to sources, in bits per sample.
        gradient: The largest entry of the relative gradient at the end.
        converged: False if the fit stopped before the gradient fell below `tol`.
        n_iter: The number of steps.
        reliability: Each component's expected cross-talk, and which are flagged for it.
        encoder: The noiseless neurons f(A x + b). Each f is a source's distribution function.
        screening: The samples that were left out, flat channels and rounding steps.
        channels: The channels' names, if they were given.
        notes: Anything else that is needed to read the result.
        noise_corrected: Whether the fit was corrected for sensor noise. `gradient`, `converged` and
            `n_iter` are then those of the search before the correction.
    """

    unmixing: Array
    mixing: Array
    mean: Array
    explained_variance: Array | None = None
    rank: int | None = None
    tuning: str | None = None
    objective: float = math.nan
    mir: float = math.nan
    gradient: float = math.nan
    converged: bool = True
    n_iter: int = 0
    reliability: Reliability | None = None
    encoder: Encoder | None = None
    screening: Screening | None = None
    channels: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    noise_corrected: bool = False

    def __post_init__(self) -> None:
        self._set(
            unmixing=checks.finite(self.unmixing, "unmixing", [2]),
            mixing=checks.finite(self.mixing, "mixing", [2]),
            mean=checks.finite(self.mean, "mean", [1]),
            explained_variance=self.explained_variance,
        )
        if self.mixing.shape != self.unmixing.shape[::-1] or len(self.mean) != self.n_channels:
            raise InputError(
                f"unmixing {self.unmixing.shape}, mixing {self.mixing.shape} and mean "
                f"{self.mean.shape} disagree; unmixing is components × channels."
            )
        self._set(channels=checked_names(self.channels, self.n_channels))

    @property
    def n_components(self) -> int:
        """The number of components."""
        return self.unmixing.shape[0]

    @property
    def n_channels(self) -> int:
        """The number of channels."""
        return self.unmixing.shape[1]

    def transform(self, x: Any, *, out: Any = None) -> Any:
        """Return the sources of `x`, as samples × components."""
        rows = self._recording(x)
        function = partial(_affine, self.mean, self.unmixing.T, None)
        return self._apply(function, rows, "x", self.n_components, out)

    def inverse_transform(self, sources: Any, *, out: Any = None) -> Any:
        """Return the channels that `sources` make, as samples × channels."""
        rows = _with_columns(sources, "sources", self.n_components, "components")
        function = partial(_affine, np.zeros(self.n_components), self.mixing.T, self.mean)
        return self._apply(function, rows, "sources", self.n_channels, out)

    def remove(self, x: Any, components: Any, *, out: Any = None) -> Any:
        """Return `x` less the numbered `components`.

        Everything else stays as it is: offsets, and whatever lies outside the fitted subspace.
        """
        rows, chosen = self._recording(x), self._numbers(components)
        function = partial(_without, self.mean, self.unmixing[chosen].T, self.mixing[:, chosen].T)
        return self._apply(function, rows, "x", self.n_channels, out)

    def _recording(self, x: Any) -> RowReader:
        rows = _with_columns(x, "x", self.n_channels, "channels")
        names = column_names(x)
        if names and self.channels and names != self.channels and set(names) & set(self.channels):
            place = next(i for i, name in enumerate(names) if name != self.channels[i])
            raise InputError(
                f"Column {place} of x is {names[place]!r}, but the fit has "
                f"{self.channels[place]!r} there; pass x[list(fit.channels)]."
            )
        return rows

    def _numbers(self, components: Any) -> Array:
        listed = sorted(components) if isinstance(components, set | frozenset) else components
        chosen, count = np.atleast_1d(checks.numeric(listed, "components")), self.n_components
        if chosen.dtype == bool and chosen.shape == (count,):
            return np.flatnonzero(chosen)
        whole = chosen.ndim == 1 and chosen.dtype.kind in "iu"
        if chosen.size and not (whole and chosen.min() >= 0 and chosen.max() < count):
            raise InputError(
                f"components must be whole numbers from 0 to {count - 1}, not {components!r}."
            )
        return np.unique(chosen).astype(int)

    def _apply(self, function: Any, rows: RowReader, name: str, width: int, out: Any) -> Any:
        shape = (rows.n_samples, width)
        # The rows that the fit was told are bad may still hold NaN, which then stays in its row.
        same = self.screening is not None and self.screening.n_samples == rows.n_samples
        skip = self.screening.bad if self.screening and same else _stretches.NONE
        function = partial(_checked, function, skip, name)
        xp = namespace(rows.data) if rows.is_tensor else np
        dtype = xp.float32 if rows.precision > 1e-10 else xp.float64
        if out is not None:
            _check_out(out, shape)
        if isinstance(rows, DaskReader):
            lazy = rows.mapped(function, width, dtype)
            if out is None:
                return lazy
            DaskReader(lazy).fetch(out)
            return out
        if out is None and rows.is_tensor:
            out = xp.empty(shape, dtype=dtype, device=rows.data.device)
        elif out is None:
            n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
            check_fits(n_bytes, f"A result of shape {shape}", "Pass an array on disk as out=.")
            out = np.empty(shape, dtype)
        rows.store(function, out)
        return out

    def _summary(self) -> list[str]:
        lines = [f"Unmixing: {self.n_components} components of {self.n_channels} channels"]
        if self.rank is not None:
            lines[0] += f" (rank {self.rank})"
        if self.tuning is not None:
            state = "converged in" if self.converged else "NOT converged after"
            lines.append(f"{self.tuning} densities, {state} {self.n_iter} steps")
        if self.noise_corrected:
            lines.append("sensor noise was allowed for: the noiseless fit had mixed the sources")
        if math.isfinite(self.mir):
            lines.append(f"mutual information reduction: {self.mir:.3f} bits per sample")
        if self.explained_variance is not None:
            lines.append(f"explained variance: {self.explained_variance.sum():.1%}")
        if self.reliability is not None:
            line = f"expected cross-talk: median {np.median(self.reliability.crosstalk):.2%}"
            flagged = np.flatnonzero(self.reliability.flagged).tolist()
            listed = f"{'components' if len(flagged) > 1 else 'component'} {str(flagged)[1:-1]}"
            named = listed if len(flagged) <= 10 else f"{len(flagged)} components"
            lines.append(f"{line}; over {FLAG:.0%} in {named}" if flagged else line)
        if self.screening:
            lines += findings(self.screening, self.channels)
        return [*lines, *self.notes]


def column_names(x: Any) -> tuple[str, ...] | None:
    """Return the names of a data frame's columns, if they are text."""
    names = tuple(getattr(x, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def checked_names(channels: Any, count: int) -> tuple[str, ...] | None:
    """Return one name for each channel, or None."""
    if channels is None:
        return None
    if isinstance(channels, str) or not np.iterable(channels) or len(list(channels)) != count:
        raise InputError(f"channels must be a list of {count} names, one for each channel.")
    return tuple(map(str, channels))


def _with_columns(x: Any, name: str, count: int, kind: str) -> RowReader:
    rows = reader_for(x, name)
    if rows.n_channels != count:
        advice = f"transpose it: {name}.T" if rows.n_samples == count else f"give samples × {kind}"
        shape = (rows.n_samples, rows.n_channels)
        raise InputError(f"{name} has shape {shape}, but the fit has {count} {kind}; {advice}.")
    return rows


def _check_out(out: Any, shape: tuple[int, int]) -> None:
    if tuple(getattr(out, "shape", ())) != shape or not hasattr(out, "dtype"):
        found = getattr(out, "shape", type(out).__name__)
        raise InputError(f"out must be an array of shape {shape}, but is {found}.")
    if reader_for(out, "out").is_integer:
        raise InputError(f"out must hold floating-point numbers; {out.dtype} would cut them off.")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise InputError("out is read-only; open it for writing.")


def _checked(function: Any, skip: Array, name: str, block: Any, start: int) -> Any:
    check_finite(block, start, skip, name)
    return function(block)


def _affine(before: Array, matrix: Array, after: Array | None, block: Any) -> Any:
    values = centred(block, before)
    values = values @ like(matrix, values)
    return values if after is None else values + like(after, values)


def _without(mean: Array, unmixing: Array, mixing: Array, block: Any) -> Any:
    sources = _affine(mean, unmixing, None, block)
    return double(block) - sources @ like(mixing, sources)


class Removal:
    """Cleans any rows of `values`, which are samples × the fit's channels and can be sliced.

    It neither spreads a fault nor makes a step. Across one, what is removed follows the changes
    that the sound channels show, and is tilted to meet its exact values at both ends. With no sound
    channel, that is a straight line.

    Attributes:
        screening: What stays uncleaned, in one channel or in all.
    """

    def __init__(
        self, fit: Unmixing, components: Any, values: Any, screening: Screening, unusable: Array
    ) -> None:
        """`fit` has the mean of `values`. The channels numbered `unusable` fail throughout."""
        self._fit, self._chosen, self._values = fit, fit._numbers(components), values
        self._unusable = np.isin(np.arange(fit.n_channels), unusable)
        self._filters: dict[bytes, Array] = {}
        removed = np.array([self._is_removed(*glitch) for glitch in screening.glitches], bool)
        faults = screening.channel_faults
        faults = faults[~_stretches.overlap(faults[:, 1:], screening.glitches[removed])]
        self.screening = replace(
            screening, glitches=screening.glitches[~removed], channel_faults=faults
        )
        self._by_channel = [faults[faults[:, 0] == n, 1:] for n in range(fit.n_channels)]
        self._faulty = _stretches.union(self.screening.faults, screening.bad)
        self._partial = _stretches.union(faults[:, 1:])

    def _is_removed(self, start: int, stop: int) -> bool:
        """Say whether a glitch has the pattern of the components, as a lone pulse has."""
        rows = np.asarray(self._values[max(start - 1, 0) : min(stop, start + _LONGEST_BRIDGE) + 1])
        change = np.nan_to_num(np.diff(rows.astype(float), axis=0)) * ~self._unusable
        rest = change - self._removed(change, np.broadcast_to(self._unusable, change.shape))
        sizes = np.linalg.norm(self._fit.mixing, axis=1)
        before, after = (np.linalg.norm(a[:, sizes > 0] / sizes[sizes > 0]) for a in (change, rest))
        return bool(after**2 < (1 - _EXPLAINED) * before**2)

    def __call__(self, start: int, stop: int) -> Array:
        """Return these rows less the components."""
        if not _stretches.overlap(np.array([[start, stop]]), self._faulty)[0]:
            block = np.asarray(self._values[start:stop], float)
            missing = np.broadcast_to(self._unusable, block.shape)
            return block - self._removed(block - self._fit.mean, missing)
        first = start // _LONGEST_BRIDGE * _LONGEST_BRIDGE
        last = min(-(-stop // _LONGEST_BRIDGE) * _LONGEST_BRIDGE + 1, len(self._values))
        block = np.array(self._values[first:last], float)
        faulty, missing = self._faults(first, last)
        centred = np.where(missing, 0, block - self._fit.mean)
        removed = self._removed(centred, missing)

        numbers = np.arange(first, last)
        bridged = faulty & ((numbers % _LONGEST_BRIDGE > 0) | (numbers == 0))
        near = np.flatnonzero(np.convolve(bridged, [1, 1, 1])[1:-1])
        if len(ends := near[~bridged[near]]):
            either = missing[near[1:]] | missing[near[:-1]]
            changes = self._removed(np.diff(centred[near], axis=0), either)
            path = np.cumulative_sum(changes, axis=0, include_initial=True)
            misses = removed[ends] - path[~bridged[near]]
            removed[near] = path + np.transpose([np.interp(near, ends, miss) for miss in misses.T])
        return (block - removed)[start - first : stop - first]

    def _faults(self, start: int, stop: int) -> tuple[Array, Array]:
        """Mark the rows that have a fault, and the values that cannot be used."""
        faulty = _stretches.to_mask(self._faulty, start, stop)
        whole = faulty & ~_stretches.to_mask(self._partial, start, stop)
        own = np.transpose([_stretches.to_mask(each, start, stop) for each in self._by_channel])
        return faulty, own | whole[:, None] | self._unusable

    def _removed(self, centred: Array, missing: Array) -> Array:
        """Return the components' part in each sound value, estimated from the sound values."""
        removed = np.empty(centred.shape)
        edges = np.flatnonzero(np.r_[True, (missing[1:] != missing[:-1]).any(axis=1), True])
        for start, stop in pairwise(edges):
            sound = ~missing[start]
            patterns = self._fit.mixing[:, self._chosen] * sound[:, None]
            removed[start:stop] = centred[start:stop] @ self._filter(sound).T @ patterns.T
        return removed

    def _filter(self, sound: Array) -> Array:
        """Return the weights that give the components' expected values from these channels."""
        if (key := sound.tobytes()) not in self._filters:
            weights = self._fit.unmixing
            if weights[:, ~sound].any():
                sizes = np.linalg.norm(self._fit.mixing, axis=1)
                sizes[sizes == 0] = 1
                mixing = self._fit.mixing / sizes[:, None]
                # What the fit left out must not be amplified. It is no stronger than what it kept.
                outside = scipy.linalg.null_space(weights * sizes) * np.linalg.svdvals(mixing)[-1]
                model = np.hstack([mixing, outside]) * sound[:, None]
                weights = np.linalg.pinv(model, rtol=1e-6) * sound / sizes
            self._filters[key] = weights[self._chosen]
        return self._filters[key]
