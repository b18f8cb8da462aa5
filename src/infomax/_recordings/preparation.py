"""Get recordings ready for ICA: screen them, high-pass each good stretch alone, and join them."""

import dataclasses
import math
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from .._core import checks
from .._core.checks import Array
from .._core.errors import InputError, require
from .._ica import Screening, Unmixing, ica, screen
from .._ica.api import AtMost
from .._ica.stretches import from_mask
from ..io._data import Data, Rows, spans
from ..io._reading import read_matching
from .filtering import (
    HIGHEST_EDGE,
    HIGHPASS,
    LOWEST_EDGE,
    Stretch,
    joined_rows,
    kernel_for,
    pieces_of,
)
from .sample import Sample, sample_of

NOMINAL_SFREQ = 250.0  # Stands in where none is known. It is usual in EEG.
_LOWPASS_ROOM = 2.5  # MNE's low-pass ends a quarter above its edge, which must be under Nyquist's.
# These trade memory for speed, or for how much of a recording the report shows.
_MEMORY_VALUES = 1 << 25  # 270 MB
_EXCERPT_VALUES = 1 << 23  # 67 MB
_CHUNK_VALUES = 1 << 22  # 34 MB to a Dask task
_CONNECT_SECONDS = 10  # So that a mistyped address fails soon.


def screened(data: Data, only_missing: bool = False) -> Screening:
    """Screen a file's values without the rows that it marks as bad, or only those holding NaN."""
    mask = np.zeros(len(data.values), bool)
    for first, last in data.source.bad:
        for start, stop in spans(first, last, len(data.names)):
            mask[start:stop] = not only_missing or ~np.isfinite(data.values[start:stop]).all(axis=1)
    try:
        return screen(data.values, mask)
    except InputError as error:
        raise InputError(f"{data.path.name}: {error}") from error


def mean_of(values: Any, stretches: Array) -> Array:
    """Return each channel's mean over the [start, stop) stretches."""
    total = np.zeros(values.shape[1])
    for stretch in stretches:
        for start, stop in spans(stretch[0], stretch[1], len(total)):
            total += values[start:stop].sum(axis=0, dtype=float)
    return total / max(np.diff(stretches).sum(), 1)


@dataclass(frozen=True, eq=False, repr=False)
class Prepared:
    """Recordings joined end to end, and ready for `ica(..., bad=screening)`.

    Attributes:
        values: Samples × channels, read and filtered when sliced.
        screening: What to leave out of the fit, and each channel's rounding step.
        highpass: The filter's edge in Hz, or 0 if there is none.
        runs: What was read from each file.
        screenings: That of each run alone.
        lowpass: The filter's upper edge in Hz, if it has one.
    """

    values: Rows
    screening: Screening
    highpass: float
    runs: tuple[Data, ...]
    screenings: tuple[Screening, ...]
    lowpass: float | None = None

    @cached_property
    def kept(self) -> tuple[Array, ...]:
        """For each run, the [start, stop) rows that are not left out."""
        return tuple(screening.kept for screening in self.screenings)

    def decimated(self) -> "Prepared":
        """Return as few of the samples as hold the band below `lowpass`, for a quicker fit."""
        step = int((self.runs[0].sfreq or 0) / (_LOWPASS_ROOM * (self.lowpass or math.inf))) or 1
        if step == 1:
            return self
        values, old = self.values, self.screening

        def fetch(start: int, stop: int) -> Array:
            parts = spans(start, stop, step * values.shape[1])
            return np.vstack([values[a * step : b * step : step].copy() for a, b in parts])

        shape = (-(-len(values) // step), values.shape[1])
        left_out = from_mask(old.left_out[::step])
        none = left_out[:0]
        screening = Screening(shape[0], none, none, left_out, old.rounding, old.flat)
        return dataclasses.replace(self, values=Rows(fetch, shape), screening=screening)

    @contextmanager
    def stored(self, folder: Path | None = None) -> Iterator[Any]:
        """Yield the values filtered once for all: in memory, or if long in a scratch file."""
        if np.prod(self.values.shape) <= _MEMORY_VALUES:
            yield np.asarray(self.values)
        elif not self.highpass:
            yield self.values
        else:
            with tempfile.TemporaryFile(dir=folder) as file:
                # Written, not mapped, so that a full disk is an error rather than a crash.
                for start, stop in spans(0, *self.values.shape):
                    file.write(self.values[start:stop].astype(np.float32).data)
                file.flush()
                yield np.memmap(file, np.float32, "r", shape=self.values.shape)

    @contextmanager
    def distributed(self, scheduler: str) -> Iterator[Any]:
        """Connect to a Dask scheduler, and yield an array that its workers read and filter."""
        dask_array = require("dask.array", "A cluster")
        chunks = (max(_CHUNK_VALUES // self.values.shape[1], 1), -1)
        with connected(scheduler):
            yield dask_array.from_array(self.values, chunks, name=False, meta=np.empty((0, 0)))

    def fitted(
        self,
        n_components: float | None = None,
        *,
        at_most: int | None = None,
        folder: Path | None = None,
        scheduler: str | None = None,
        **options: Any,
    ) -> Unmixing:
        """Return `ica` of the values, with the screening and the channels' names.

        Args:
            n_components: As for `ica`.
            at_most: Without `n_components`, a limit on their number. The rank that a file's
                Maxwell filter left is one too, though rounding may hide it.
            folder: Where a long recording may have a scratch file.
            scheduler: The address of a Dask scheduler, to fit on its workers.
            **options: Other keywords of `ica`.
        """
        names = self.runs[0].names
        most = min(at_most or len(names), max(map(_stated_rank, self.runs)))
        count = AtMost(most) if n_components is None and most < len(names) else n_components
        with self.distributed(scheduler) if scheduler else self.stored(folder) as samples:
            return ica(samples, count, bad=self.screening, channels=names, **options)

    @property
    def excerpt_start(self) -> int:
        """The row at which `excerpt` starts: 0, or in a long recording the first that is kept."""
        long = np.prod(self.values.shape) > _EXCERPT_VALUES
        return int(self.screening.kept[0, 0]) if long else 0

    @cached_property
    def excerpt(self) -> Array:
        """All of the values, or as many from the start as pictures need."""
        start = self.excerpt_start
        return self.values[start : start + _EXCERPT_VALUES // self.values.shape[1]]

    @cached_property
    def sample(self) -> Sample:
        """Up to five minutes from all along the runs, high-passed at 1 Hz."""
        return self.sample_of({number: run.values for number, run in enumerate(self.runs)})

    def sample_of_run(self, number: int) -> Sample:
        """Return such a sample of one run alone."""
        return self.sample_of({number: self.runs[number].values}) if self.runs[1:] else self.sample

    def sample_of(self, signals: Mapping[int, Any]) -> Sample:
        """Return such a sample of any signals that go with the runs, given by the runs' numbers."""
        runs = [(rows, pieces_of(self.runs[n], self.kept[n])) for n, rows in signals.items()]
        return sample_of(runs, self.runs[0].sfreq or NOMINAL_SFREQ, len(self.runs[0].names))

    def sources(self, fit: Unmixing) -> Rows:
        """Return the sources of every sample, unfiltered, about each run's own mean."""
        offsets = np.cumsum([0, *(len(run.values) for run in self.runs)])
        whole = [
            Stretch(run.values, 0, len(run.values), offset, -mean_of(run.values, kept))
            for run, kept, offset in zip(self.runs, self.kept, offsets, strict=False)
        ]
        centred = partial(joined_rows, whole, None, np.zeros(fit.n_channels))
        shape = (len(self.values), fit.n_components)
        return Rows(lambda start, stop: centred(start, stop) @ fit.unmixing.T, shape)


def _stated_rank(run: Data) -> int:
    """Return the number of channels, less the dimensions that a Maxwell filter has removed."""
    inst, n_meg = run.source.mne, sum(kind in ("mag", "grad") for kind in run.types)
    steps = inst.info["proc_history"] if inst is not None else []
    free = [step["max_info"]["sss_info"].get("nfree") for step in steps if step.get("max_info")]
    return len(run.names) - n_meg + min([n_meg, *filter(None, free)])


@contextmanager
def connected(scheduler: str) -> Iterator[Any]:
    """Yield a client of a Dask scheduler that has workers."""
    try:
        client = require("distributed", "A cluster").Client(scheduler, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error
    with client:
        if not client.nthreads():
            raise InputError(f"The scheduler at {scheduler} has no workers; start some first.")
        yield client


def prepare(
    runs: Data | Sequence[Data], highpass: float | None = None, lowpass: float | None = None
) -> Prepared:
    """Find glitches and padding, then filter each good stretch alone, so that none is smeared.

    Args:
        runs: One recording from `read`, or several with the same channels in the same order.
        highpass: The edge of a zero-phase filter in Hz, or 0 for none. By default it is 1 Hz if
            the sampling rate is known, except for sound. Unfiltered runs are moved to the mean
            of the first.
        lowpass: An upper edge in Hz, which is used with a high-pass if the rate allows it.
    """
    runs = (runs,) if isinstance(runs, Data) else tuple(runs)
    _check_runs(runs)
    highpass = _edge(runs[0], highpass)
    parts = [screened(run) for run in runs]
    offsets = np.cumsum([0, *(len(run.values) for run in runs)])
    width = len(runs[0].names)
    sfreq = runs[0].sfreq or 0
    lowpass = lowpass if lowpass and 0 < highpass < lowpass < sfreq / _LOWPASS_ROOM else None
    kernel = kernel_for(highpass, lowpass, sfreq) if highpass else None
    means = [
        np.zeros(width) if highpass else mean_of(run.values, part.kept)
        for run, part in zip(runs, parts, strict=True)
    ]
    stretches = [
        Stretch(run.values, int(start), int(stop), int(offset), means[0] - mean)
        for run, part, mean, offset in zip(runs, parts, means, offsets, strict=False)
        for start, stop in pieces_of(run, part.kept)
    ]
    values = Rows(partial(joined_rows, stretches, kernel, means[0]), (int(offsets[-1]), width))
    return Prepared(values, _joined(parts, offsets), highpass, runs, tuple(parts), lowpass)


def read_together(runs: Sequence[Data], without: Iterable[str] = (), **options: Any) -> list[Data]:
    """Give runs the channels of the first, less those that any has as bad or constant.

    Args:
        runs: What `read` gave for each file.
        without: The names of more channels to leave out.
        **options: The keywords that they were read with.
    """
    faults = ("marked bad", "constant")
    unfit = {name for run in runs for name, why in run.skipped.items() if why in faults}
    names = tuple(name for name in runs[0].names if name not in unfit.union(without))
    return [
        run.narrowed(names)
        if set(names) <= set(run.names)
        else read_matching(run.path, names, lazy=True, **options)
        for run in runs
    ]


def event_marks(run: Data) -> Array:
    """Return 1 at each row where an annotation, a trigger or an epoch begins, and 0 elsewhere."""
    marks, source = np.zeros(len(run.values)), run.source
    if source.epoched:
        marks[:: len(source.mne.times)] = 1
    elif source.mne is not None:
        from ..io._eeg.reading import events

        marks[[row for row, _, _ in events(source.mne) if 0 <= row < len(marks)]] = 1
    for number in (n for n in source.readable if source.columns[n].type == "stim"):
        marks[1:][np.diff(np.asarray(source.take([number]))[:, 0]) > 0] = 1
    return marks


def _check_runs(runs: Sequence[Data]) -> None:
    if not runs:
        raise InputError("Give at least one recording.")
    for run in runs:
        name, (n_samples, n_channels) = run.path.name, run.values.shape
        if run.kind == "image":
            raise InputError(f"{name} is a picture, not a recording; cut it into patches first.")
        if n_channels < 2:
            message = f"{name} has one signal, and unmixing needs at least two."
            raise InputError(" ".join([message, *run.notes]))
        if n_samples <= n_channels:
            raise InputError(
                f"{name} has too few samples: {n_samples} rows of {n_channels} channels. "
                "If its rows are the channels, pass --transpose."
            )
        if n_channels != len(runs[0].names) or run.sfreq != runs[0].sfreq:
            raise InputError(
                f"{name} and {runs[0].path.name} differ in their channels or sampling rate, "
                "so they cannot be joined; fit each alone with --each."
            )


def _edge(first: Data, highpass: float | None) -> float:
    if highpass is None:
        highpass = HIGHPASS if first.sfreq and first.kind != "audio" else 0
    highpass = float(checks.non_negative(highpass, "highpass", [0]))
    if highpass and not first.sfreq:
        raise InputError(f"Filtering {first.path.name} needs its sampling rate; pass --sfreq.")
    if highpass and first.sfreq and not LOWEST_EDGE < highpass / first.sfreq < HIGHEST_EDGE:
        raise InputError(
            f"A high-pass at {highpass:g} Hz does not suit a sampling rate of {first.sfreq:g} Hz; "
            "change --highpass, or pass 0 for none."
        )
    return highpass


def _joined(parts: Sequence[Screening], offsets: Array) -> Screening:
    stretches: dict[str, Any] = {
        cause: np.vstack(
            [getattr(part, cause) + at for part, at in zip(parts, offsets, strict=False)]
        )
        for cause in ("glitches", "constant", "clipped", "bad")
    }
    faults = [
        p.channel_faults + np.array([0, at, at]) for p, at in zip(parts, offsets, strict=False)
    ]
    return dataclasses.replace(
        parts[0],
        n_samples=int(offsets[-1]),
        rounding=np.max([part.rounding for part in parts], axis=0),
        flat=np.unique(np.concatenate([part.flat for part in parts])),
        stuck=np.unique(np.concatenate([part.stuck for part in parts])),
        channel_faults=np.vstack(faults),
        **stretches,
    )
