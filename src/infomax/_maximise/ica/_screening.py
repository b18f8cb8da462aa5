"""What to leave out of a fit, and the moments of the rest."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ..._ground import checks
from ..._ground.checks import Array
from ..._ground.devices import to_numpy
from ..._ground.errors import InputError
from ..._ground.progress import Progress
from ..._ground.results import Result
from . import _stretches
from ._arrays import like, namespace
from ._bulk import fit_bulk
from ._constant import are_pauses, find_constant
from ._feed import Sums
from ._glitches import find_glitches
from ._rows import Rows, centred, select
from ._stuck import find_stuck
from ._threads import threads


@dataclass(frozen=True, eq=False, repr=False)
class Screening(Result):
    """The samples that a fit leaves out, by cause, and how finely each channel was stored.

    Samples are listed as stretches: an integer array with one row of [start, stop) for each.

    Attributes:
        n_samples: The length of the recording.
        glitches: Rare samples far beyond what the others explain.
        constant: Stretches in which no channel changes, such as padding, or one is stuck.
        bad: What was passed as `bad=`.
        rounding: Each channel's rounding step in its own units, or 0 if none was found.
        flat: The numbers of the channels that never change, or are stuck for most of the time.
        stuck: The numbers of the other channels that are stuck in some of `constant`.
    """

    n_samples: int
    glitches: Array
    constant: Array
    bad: Array
    rounding: Array
    flat: Array
    stuck: Array = field(default_factory=lambda: np.empty(0, np.intp))

    @property
    def _skipped(self) -> Array:
        return _stretches.union(self.glitches, self.constant, self.bad)

    @property
    def left_out(self) -> Array:
        """A mask over the samples, true where one is left out for any cause."""
        return _stretches.to_mask(self._skipped, 0, self.n_samples)

    @property
    def n_left_out(self) -> int:
        """The number of samples that are left out."""
        return _stretches.count(self._skipped)

    @property
    def kept(self) -> Array:
        """The stretches that remain. Filter each alone, so that no fault is smeared."""
        return _stretches.complement(self._skipped, self.n_samples)

    def _findings(self, names: tuple[str, ...] | None = None) -> list[str]:
        causes = {"in glitches": self.glitches, "constant": self.constant, "marked bad": self.bad}
        lines = [
            f"left out: {_stretches.count(found):,} samples {cause} ({_listed(found)})"
            for cause, found in causes.items()
            if len(found)
        ]
        kinds = {"flat channels": self.flat, "channels that are stuck at times": self.stuck}
        return lines + [
            f"{kind}: {', '.join(names[n] if names else str(n) for n in numbers)}"
            for kind, numbers in kinds.items()
            if len(numbers)
        ]

    def _summary(self) -> list[str]:
        kept = self.n_samples - self.n_left_out
        lines = [f"Screening: {kept:,} of {self.n_samples:,} samples kept", *self._findings()]
        if len(steps := self.rounding[self.rounding > 0]):
            ends = " to ".join(dict.fromkeys([f"{steps.min():.3g}", f"{steps.max():.3g}"]))
            lines.append(f"rounding step: {ends} in {len(steps)} of {len(self.rounding)} channels")
        return lines


@dataclass(frozen=True, eq=False)
class Survey:
    """A screening, and the moments of the samples that it keeps. Flat channels have deviation 0."""

    screening: Screening
    mean: Array
    deviation: Array
    correlation: Array


def survey(rows: Rows, bad: Any, rounding: Any, progress: bool | None = None) -> Survey:
    """Screen `rows` in four passes, and one more for each kind of fault that turns up."""
    with threads(), Progress("Screening", progress) as bar:
        return _survey(rows, bad, rounding, bar)


def _survey(rows: Rows, bad: Any, rounding: Any, bar: Progress) -> Survey:
    n, n_channels = rows.n_samples, rows.n_channels
    known = _as_screening(bad, n, n_channels)
    rounding = known.rounding if rounding is None else _checked_rounding(rounding, n_channels)
    _check_enough(rows, known._skipped)
    bar.update(0, "constant stretches")
    constant, suspects = find_constant(rows, known._skipped)
    skip = _stretches.union(known._skipped, constant)
    _check_enough(rows, skip)

    bar.update(1, "rounding")
    bulk = fit_bulk(rows, skip, rounding, known.flat)
    if len(constant) and are_pauses(rows, constant, known._skipped, bulk):
        constant, skip, suspects = _stretches.NONE, known._skipped, suspects[:0]
    stuck, dead = find_stuck(rows, skip, np.setdiff1d(suspects, known.flat))
    flat = np.array([*known.flat, *dead], np.intp)
    if stuck or dead:
        constant = _stretches.union(constant, *stuck.values())
        skip = _stretches.union(skip, constant)
        bulk = fit_bulk(rows, skip, rounding, flat)
    bar.update(2, "glitches")
    glitches = find_glitches(rows, skip, bulk)
    centre, scale = bulk.centre, bulk.scale
    skip = _stretches.union(skip, glitches)
    bar.update(3, "covariance")
    sums = rows.sum(partial(_moments, skip, centre, scale))
    shift, products = (sums[name] / (n - _stretches.count(skip)) for name in ("sum", "products"))
    if not np.isfinite(products).all():
        raise InputError("x has values too large to square; mark their rows with bad=.")
    covariance = products - np.outer(shift, shift)
    deviation = np.sqrt(np.maximum(np.diag(covariance), 0))
    deviation[deviation * scale <= 2e-15 * np.abs(centre)] = 0
    deviation[flat] = 0
    inverse = np.divide(1, deviation, out=np.zeros(n_channels), where=deviation > 0)

    screening = replace(
        known,
        glitches=_stretches.union(known.glitches, glitches),
        constant=_stretches.union(known.constant, constant),
        rounding=bulk.rounding,
        flat=np.flatnonzero(deviation == 0),
        stuck=np.union1d(known.stuck, np.fromiter(stuck, np.intp)),
    )
    correlation = covariance * np.outer(inverse, inverse)
    return Survey(screening, centre + shift * scale, deviation * scale, correlation)


def _moments(skip: Array, centre: Array, scale: Array, block: Any, start: int) -> Sums:
    values = centred(select(block, start, skip)[0], centre)
    values *= like(1 / scale, values)
    ones = namespace(values).ones_like(values[:, 0])
    return {"sum": to_numpy(ones @ values), "products": to_numpy(values.T @ values)}


def _as_screening(bad: Any, n_samples: int, n_channels: int) -> Screening:
    """Return what the caller already knows: a mask, sample numbers or an earlier screening."""
    if isinstance(bad, Screening):
        if (shape := (bad.n_samples, len(bad.rounding))) != (n_samples, n_channels):
            raise InputError(
                f"bad is the screening of data of shape {shape}, but x has shape "
                f"{(n_samples, n_channels)}; screen the same samples and channels."
            )
        return bad
    marks = checks.numeric([] if bad is None else to_numpy(bad), "bad")
    if marks.dtype == bool and marks.shape == (n_samples,):
        stretches = _stretches.from_mask(marks)
    elif marks.size and (marks.ndim > 1 or marks.dtype.kind not in "iu"):
        raise InputError(
            f"bad must be a boolean mask of the {n_samples:,} samples or a list of their numbers, "
            f"but holds {marks.dtype} with shape {marks.shape}."
        )
    elif marks.shape == (n_samples,) and n_samples > 2 and np.isin(marks, (0, 1)).all():
        stretches = _stretches.from_mask(marks == 1)  # As sample numbers, these would mean nothing.
    else:
        marks = marks.astype(np.intp).ravel()
        if len(outside := marks[(marks < -n_samples) | (marks >= n_samples)]):
            raise InputError(f"bad names sample {outside[0]}, but x has {n_samples:,} samples.")
        stretches = _stretches.from_indices(marks % n_samples)
    none = _stretches.NONE
    return Screening(n_samples, none, none, stretches, np.zeros(n_channels), none[:, 0])


def _checked_rounding(rounding: Any, n_channels: int) -> Array:
    steps = checks.non_negative(rounding, "rounding")
    if steps.size not in (1, n_channels):
        raise InputError(f"rounding has {steps.size} steps, but x has {n_channels} channels.")
    return np.broadcast_to(steps, n_channels)


def _check_enough(rows: Rows, skip: Array) -> None:
    if (kept := rows.n_samples - _stretches.count(skip)) <= rows.n_channels:
        raise InputError(
            f"Too few samples: {kept:,} of the {rows.n_samples:,} in x are neither marked bad nor "
            f"constant, for {rows.n_channels:,} channels. Give many more samples than channels."
        )


def _listed(stretches: Array) -> str:
    names = [f"{a}" if b == a + 1 else f"{a}–{b - 1}" for a, b in stretches[:5]]
    return ", ".join(names + ["…"] * (len(stretches) > 5))
