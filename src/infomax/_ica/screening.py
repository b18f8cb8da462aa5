"""What to leave out of a fit, and the moments of the rest.

`screen_rows` runs the detectors in turn: `holds` for values that repeat, then `glitches` for those
far outside the `bulk`.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._core import checks
from .._core.checks import Array
from .._core.devices import to_numpy
from .._core.errors import InputError
from .._core.progress import Progress
from .._core.results import Result
from . import stretches as _stretches
from .backend import Block, Pool, Sums, row_sums, threads
from .bulk import Bulk, RowSample, fit_bulk, long_transients, tail_share
from .glitches import Excursions, Pulses, find_glitches, find_long
from .holds import (
    NO_FAULTS,
    as_faults,
    dead_channels,
    find_clipping,
    find_fillers,
    find_rests,
    find_runs,
    probes,
)
from .passes import product
from .rows import OverRows, RowReader
from .thresholds import THRESHOLDS


@dataclass(frozen=True, eq=False, repr=False)
class Screening(Result):
    """The samples that a fit leaves out, by cause, and how finely each channel was stored.

    Samples are listed as stretches: an integer array with one row of [start, stop) for each.

    Attributes:
        n_samples: The length of the recording.
        glitches: Samples and transients far beyond the others, whose pattern does not repeat.
        constant: Stretches in which no channel changes, such as padding and lost packets, or in
            which one is stuck.
        bad: What was passed as `bad=`.
        rounding: Each channel's rounding step in its own units, or 0 if none was found.
        flat: The numbers of the channels that never change, or are stuck for most of the time.
        stuck: The numbers of the other channels that are stuck in some of `constant`.
        clipped: Samples in which a channel is at the end of its range.
        channel_faults: A row of [channel, start, stop) for each of those faults that spares the
            other channels.
    """

    n_samples: int
    glitches: Array
    constant: Array
    bad: Array
    rounding: Array
    flat: Array
    stuck: Array = field(default_factory=lambda: np.empty(0, np.intp))
    clipped: Array = field(default_factory=_stretches.NONE.copy)
    channel_faults: Array = field(default_factory=NO_FAULTS.copy)

    @cached_property
    def _skipped(self) -> Array:
        return _stretches.union(self.faults, self.bad)

    @property
    def left_out(self) -> Array:
        """A mask over the samples, true where one is left out for any cause."""
        return _stretches.to_mask(self._skipped, 0, self.n_samples)

    @cached_property
    def n_left_out(self) -> int:
        """The number of samples that are left out."""
        return _stretches.count(self._skipped)

    @property
    def kept(self) -> Array:
        """The stretches to filter, each alone, so that no fault is smeared.

        They hold the clipped samples, since a filter does more harm at a cut than across those.
        """
        cuts = _stretches.union(self.glitches, self.constant, self.bad)
        return _stretches.complement(cuts, self.n_samples)

    @property
    def faults(self) -> Array:
        """The stretches that were found at fault: all that is left out, but for `bad`."""
        return _stretches.union(self.glitches, self.constant, self.clipped)

    def _summary(self) -> list[str]:
        kept = self.n_samples - self.n_left_out
        lines = [f"Screening: {kept:,} of {self.n_samples:,} samples kept", *findings(self)]
        if len(steps := self.rounding[self.rounding > 0]):
            ends = " to ".join(dict.fromkeys([f"{steps.min():.3g}", f"{steps.max():.3g}"]))
            lines.append(f"rounding step: {ends} in {len(steps)} of {len(self.rounding)} channels")
        return lines


def findings(screening: Screening, names: tuple[str, ...] | None = None) -> list[str]:
    """Return a line for each kind of fault that was found, with the channels' `names`."""
    causes = {
        "in glitches": screening.glitches,
        "constant": screening.constant,
        "clipped": screening.clipped,
        "marked bad": screening.bad,
    }
    lines = [
        f"left out: {count:,} sample{'s' * (count > 1)} {cause} ({_listed(found)})"
        for cause, found in causes.items()
        if (count := _stretches.count(found))
    ]
    kinds = {"flat channels": screening.flat, "channels that are stuck at times": screening.stuck}
    return lines + [
        f"{kind}: {', '.join(names[n] if names else str(n) for n in numbers)}"
        for kind, numbers in kinds.items()
        if len(numbers)
    ]


@dataclass(frozen=True, eq=False)
class Screened:
    """A screening, and the moments of the samples that it keeps. Flat channels have deviation 0."""

    screening: Screening
    skip: Array
    """The stretches that are left out."""
    mean: Array
    deviation: Array
    correlation: Array
    pulses: Pulses

    @property
    def covariance(self) -> Array:
        """That of the kept samples."""
        return self.correlation * np.outer(self.deviation, self.deviation)

    def scaled(self, factors: Array) -> "Screened":
        """Return what would be found if each channel were multiplied by its factor."""
        return replace(
            self,
            screening=replace(self.screening, rounding=factors * self.screening.rounding),
            mean=factors * self.mean,
            deviation=factors * self.deviation,
            pulses=self.pulses._replace(
                patterns=factors * self.pulses.patterns.reshape(-1, len(factors))
            ),
        )


def screen_rows(rows: RowReader, bad: Any, rounding: Any, progress: bool | None = None) -> Screened:
    """Screen `rows` in four passes, and one more for each kind of fault that turns up.

    If `bad` is the result for these very rows, there is nothing to do.
    """
    if isinstance(bad, Screened):
        return bad
    with threads(), Progress("Screening", progress) as bar:
        return _screen(rows, bad, rounding, bar)


def _screen(rows: RowReader, bad: Any, rounding: Any, bar: Progress) -> Screened:
    n, n_channels = rows.n_samples, rows.n_channels
    found = as_screening(bad, n, n_channels)
    given = None if rounding is None else _checked_rounding(rounding, n_channels)
    _check_enough(rows, found)
    bar.update(0, "repeated values")
    found, sample = _with_holds(rows, found)

    bar.update(1, "glitches")
    steps = np.maximum(found.rounding, sample.rounding()) if given is None else given
    found, bulk, pulses = _with_glitches(rows, found, sample, steps)
    _check_enough(rows, found)

    bar.update(2, "covariance")
    centre, scale = bulk.centre, bulk.scale
    moments = OverRows(centre, 1 / scale, None, _moments, True, found._skipped, rows.compiled)
    sums = rows.shared_sum(partial(_fetched, moments))
    shift, products = (sums[name] / (n - found.n_left_out) for name in ("sum", "products"))
    if not np.isfinite(products).all():
        raise InputError("x has values too large to square; mark their rows with bad=.")
    covariance = products - np.outer(shift, shift)
    deviation = np.sqrt(np.maximum(np.diag(covariance), 0))
    deviation[deviation * scale <= 2e-15 * np.abs(centre)] = 0
    deviation[found.flat] = 0
    inverse = np.divide(1, deviation, out=np.zeros(n_channels), where=deviation > 0)
    screening = replace(found, rounding=steps, flat=np.flatnonzero(deviation == 0))
    correlation = covariance * np.outer(inverse, inverse)
    mean = centre + shift * scale
    return Screened(screening, found._skipped, mean, deviation * scale, correlation, pulses)


def _with_holds(rows: RowReader, known: Screening) -> tuple[Screening, RowSample]:
    """Add the values that repeat too often to what is known, and draw a sample of the rest."""
    constant, held_rows, stuck = find_runs(rows, known._skipped)
    sample = RowSample.of(rows, known._skipped)
    rests = find_rests(sample, constant, stuck)
    if len(constant) or len(stuck):
        still = sample.ordered[:, 0] == sample.ordered[:, -1]
        resting = np.isfinite(rests) | still
        if np.isfinite(rests).any():
            constant = constant[held_rows != probes(np.where(still, sample.centre, rests)[None])]
        stuck = stuck[~np.isin(stuck[:, 0], [*np.flatnonzero(resting), *known.flat])]
        known = _extended(known, constant=constant)
        _check_enough(rows, known)
        known = _with_faults(known, "constant", stuck)
        known = replace(known, stuck=np.union1d(known.stuck, np.setdiff1d(stuck[:, 0], known.flat)))
        sample = RowSample.of(rows, known._skipped)
    if len(fillers := find_fillers(rows, known._skipped, sample)):
        known = _extended(known, constant=fillers)
        _check_enough(rows, known)
        sample = RowSample.of(rows, known._skipped)
    clipped = find_clipping(rows, known._skipped, sample.ordered, rests)
    if len(clipped) and len(clipped := clipped[~np.isin(clipped[:, 0], known.flat)]):
        known = _with_faults(known, "clipped", clipped)
        sample = RowSample.of(rows, known._skipped)
    return known, sample


def _with_glitches(
    rows: RowReader, known: Screening, sample: RowSample, rounding: Array
) -> tuple[Screening, Bulk, Pulses]:
    """Add the glitches to what is known, and return the bulk from which they stand out."""
    n_kept, count = known.n_samples - known.n_left_out, 0
    tail = tail_share(sample, n_kept)
    if (transients := long_transients(sample, tail, rounding)).any():
        sample = replace(sample, values=sample.values[~transients])
        bulk = fit_bulk(sample, tail, rounding, known.flat)
        known = _with_excursions(known, find_long(rows, known._skipped, bulk))
    while True:
        bulk = fit_bulk(sample, tail, rounding, known.flat)
        glitches, pulses = find_glitches(rows, known._skipped, bulk)
        if not len(glitches.stretches):
            return known, bulk, pulses
        found = _with_excursions(known, glitches)
        # The end of a long transient has widened the bulk, and shows once that is described anew.
        grown, count = (
            found.n_left_out - known.n_left_out - count,
            found.n_left_out - known.n_left_out,
        )
        if grown <= tail * n_kept or count > n_kept / 2:
            return found, bulk, pulses
        sample = RowSample.of(rows, found._skipped)


def _with_excursions(known: Screening, glitches: Excursions) -> Screening:
    """Leave out the `glitches`, and what trails unseen after the longer ones."""
    lengths = np.diff(glitches.stretches)[:, 0]
    trails = np.where(lengths >= THRESHOLDS.apart, THRESHOLDS.trail * lengths, 0).astype(int)
    stretches = np.minimum(glitches.stretches + np.outer(trails, [0, 1]), known.n_samples)
    lone = np.isin(glitches.channels, range(len(known.rounding)))
    faults = np.column_stack([glitches.channels, stretches])[lone]
    return _extended(known, glitches=stretches, channel_faults=faults)


def _with_faults(known: Screening, cause: str, faults: Array) -> Screening:
    """Leave out the samples at which single channels fail, or else the worst of the channels."""
    dead = dead_channels(faults, known._skipped, known.n_samples, len(known.rounding))
    faults = faults[~np.isin(faults[:, 0], dead)]
    known = replace(known, flat=np.union1d(known.flat, dead))
    return _extended(known, channel_faults=faults, **{cause: faults[:, 1:]})


def _extended(known: Screening, channel_faults: Array = NO_FAULTS, **causes: Array) -> Screening:
    faults = np.vstack([known.channel_faults, channel_faults])
    more: dict[str, Any] = {
        cause: _stretches.union(getattr(known, cause), found) for cause, found in causes.items()
    }
    return replace(known, channel_faults=as_faults(faults[:, 0], faults[:, 1:]), **more)


def _moments(y: Block) -> Sums:
    return {"sum": row_sums(y), "products": product(y, y)}


def _fetched(moments: OverRows, pool: Pool | None, block: Any, start: int) -> Sums:
    return {name: to_numpy(value) for name, value in moments(pool, block, start)[0].items()}


def as_screening(bad: Any, n_samples: int, n_channels: int) -> Screening:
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


def _check_enough(rows: RowReader, found: Screening) -> None:
    if (kept := rows.n_samples - found.n_left_out) <= rows.n_channels:
        raise InputError(
            f"Too few samples: {kept:,} of the {rows.n_samples:,} in x are neither marked bad nor "
            f"constant, for {rows.n_channels:,} channels. Give many more samples than channels."
        )


def _listed(stretches: Array) -> str:
    names = [f"{a}" if b == a + 1 else f"{a}–{b - 1}" for a, b in stretches[:5]]
    return ", ".join([*names, "…"] if len(stretches) > len(names) else names)
