"""`clean_study`: check the arguments, see what is due, have it done, and sum it up."""

import json
import os
from collections.abc import Iterable, Sequence
from functools import partial
from importlib import import_module, metadata, util
from pathlib import Path
from typing import Any

from .._core import checks
from .._core.errors import InputError
from .._core.files import clear_scratch, locked, replacing
from .._core.progress import Progress
from .._ica.densities import DENSITIES
from .._recordings import choices
from .._recordings.montage import template
from ..io._columns import listed
from ..io._data import suffix_of
from . import bids, edits
from .inputs import FITS, MARKER, Job, jobs_in
from .job import REPORT, failure, run_job
from .overview import SUMMARY, CleanedStudy, write_overview
from .record import RECORD, Record, Settings, digest_of
from .workers import Call, Workers

_FORMATS = ("fif", "edf", "bdf", "vhdr", "set")
# A worker's memory: its libraries, then so many times its files' size, up to the most that is held
# of a recording that is read in blocks. Epochs and `.set` files are held whole, several times over.
_BASE_BYTES, _PER_BYTE, _MOST_HELD, _PER_BYTE_WHOLE = 500e6, 40, 1500e6, 14


def clean_study(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    remove: str | Iterable[str] = "suggested",
    components: float | None = None,
    tuning: str = "learned",
    highpass: float | None = None,
    montage: str | os.PathLike[str] | None = None,
    columns: str | Sequence[str] | None = None,
    sfreq: float | None = None,
    find_bad: bool = True,
    file_format: str | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    progress: bool | None = None,
) -> CleanedStudy:
    """Clean every recording in a folder or a BIDS data set, as `infomax study` does.

    A second call redoes only what is missing or has changed, and applies a person's edits of
    `components.csv` without a refit. A recording that fails is listed, and the others go on.

    Args:
        folder: Recordings at any depth, or a BIDS data set.
        out: The folder for the cleaned files, `summary.csv`, `components.csv` and `report.html`.
        remove: "suggested", "none", or the labels among the suggested, such as "blink,line".
        components: How many to fit, or a share of the variance. By default the rank, but at most
            128, and few enough to leave two samples for each weight.
        tuning: As for `ica`.
        highpass: In Hz, for the fit only. By default 1, and 0 for none.
        montage: The name of one of MNE's montages, or a file of positions.
        columns: The channels to fit and clean. By default, those of the brain.
        sfreq: The sampling rate of tables and arrays, which count as recordings only with it.
        find_bad: Whether to look for noisy and bridged channels.
        file_format: "fif", "edf", "bdf", "vhdr" or "set". By default FIF, or in BIDS the input's.
        jobs: The most cores to use. By default, all.
        scheduler: The address of a Dask scheduler whose workers see the same paths.
        force: Whether to overwrite files in `out` that no earlier call for this folder wrote.
        progress: Whether to show a bar. By default, on a terminal or in a notebook.
    """
    folder, out = Path(folder).resolve(), Path(out).resolve()
    if not folder.is_dir():
        raise InputError(f"{folder} is no folder of recordings. For one file, use infomax ica.")
    if folder.is_relative_to(out):
        raise InputError(f"{out} holds the recordings themselves; choose another --out.")
    if components is not None and not (
        0 < components < 1 or (components > 0 and components % 1 == 0)
    ):
        raise InputError(f"components must be a whole number or a share below 1, not {components}.")
    file = (
        Path(montage).resolve()
        if montage and template(montage) and Path(montage).is_file()
        else None
    )
    options = {
        "remove": choices.label_names(remove.split(",") if isinstance(remove, str) else remove),
        "components": int(components) if components and components >= 1 else components,
        "tuning": checks.choice(tuning, "tuning", DENSITIES),
        "highpass": highpass
        if highpass is None
        else float(checks.non_negative(highpass, "highpass", [0])),
        "montage": montage and str(file or montage),
        "columns": columns if columns is None or isinstance(columns, str) else list(columns),
        "sfreq": sfreq if sfreq is None else checks.positive(sfreq, "sfreq"),
        "find_bad": bool(find_bad),
        "format": file_format
        and checks.choice(file_format.lower().lstrip("."), "format", _FORMATS),
    }
    software = {name: _version(name) for name in ("mne", "mne-icalabel", "onnxruntime")}
    software |= {"montage": digest_of(file)} if file else {}
    is_bids = (folder / bids.DESCRIPTION).is_file()
    settings = Settings(folder, out, is_bids, metadata.version("infomax"), options, software)
    cores = None if jobs is None else checks.whole(jobs, "jobs")
    found = bids.sessions_in(folder) if is_bids else jobs_in(folder, sfreq is not None)
    if not found:
        raise InputError(
            f"{folder} holds no EEG or MEG recordings. Tables and arrays count only with --sfreq."
        )
    with locked(out):
        _claim(settings, found, force)
        for job in found:  # One that was killed as it ended has nothing more to write.
            clear_scratch(settings.home(job))
        workers = Workers([_memory(settings, job) for job in found], cores, scheduler)
        return _cleaned(settings, found, workers, progress)


def _version(package: str) -> str:
    return metadata.version(package) if util.find_spec(package.replace("-", "_")) else ""


def _claim(settings: Settings, jobs: Sequence[Job], force: bool) -> None:
    """Mark the output as this study's, unless that would overwrite what is not."""
    out, marker = settings.out, settings.out / FITS / MARKER
    places = {"folder": str(settings.folder), "relative": os.path.relpath(settings.folder, out)}
    if marker.exists():
        said = marker.read_text("utf-8", "replace")
        if not force and not any(json.dumps(place) in said for place in places.values()):
            raise InputError(f"{out} holds another study; pass --force, or change --out.")
    else:
        stems = [out / stem for job in jobs for stem in job.runs.values()]
        names = (SUMMARY, REPORT, choices.TABLE, FITS, *[bids.DESCRIPTION] * settings.bids)
        ends = ("_raw.fif", "-epo.fif", ".json", *(f".{name}" for name in _FORMATS))
        paths = [*(out / name for name in names), *(Path(f"{s}{e}") for s in stems for e in ends)]
        taken = [p for p in paths if p.is_file() or (p.is_dir() and any(p.glob("[!.]*")))]
        if taken and not force:
            raise InputError(f"{taken[0]} exists; pass --force to overwrite it, or change --out.")
        inputs = {settings.folder / run for job in jobs for run in job.runs}
        if inside := [path for path in inputs if path.is_relative_to(out)]:
            raise InputError(f"{out} holds the recording {inside[0].name}; choose another --out.")
    marker.parent.mkdir(exist_ok=True)
    with replacing(marker) as scratch:
        scratch.write_text(json.dumps(places), "utf-8")


def _memory(settings: Settings, job: Job) -> int:
    """Estimate a job's peak, from the sizes of the files that share each recording's name."""
    size, whole = 0, 0
    for path in (settings.folder / run for run in job.runs):
        parts = (
            path.rglob("*") if path.is_dir() else map(path.with_suffix, (".eeg", ".fdt", ".dat"))
        )
        own = sum(file.stat().st_size for file in (path, *parts) if file.is_file())
        held = suffix_of(path) in (".set", ".csv", ".tsv", ".txt") or "epo.fif" in path.name
        size, whole = size + own, whole + own * held
    return int(_BASE_BYTES + min(_PER_BYTE * size, _MOST_HELD) + _PER_BYTE_WHOLE * whole)


def _cleaned(
    settings: Settings, jobs: Sequence[Job], workers: Workers, progress: Any
) -> CleanedStudy:
    out = settings.out
    records = {job.name: Record.load(settings.home(job)) for job in jobs}
    before = dict(records)
    edited = edits.read_edits(out, records)
    own = {
        name: [e for e in edits.edits_for(name, edited, records) if e["edited"]] for name in records
    }

    def is_current(job: Job, edits: Sequence[choices.Row]) -> bool:
        record = records[job.name]
        order = settings.order(job, [row for row in edits if row["fit"] == record.fit])
        return record.is_current(settings, job, order)

    due = [job for job in jobs if not is_current(job, own[job.name])]
    calls = [Call(partial(run_job, j, settings, own[j.name]), _memory(settings, j)) for j in due]
    with Progress("Study", progress, len(due), at_once=bool(due)) as bar:
        bar.update(0, f"0 of {len(due):,}")
        for count, (place, result) in enumerate(workers.results(calls), 1):
            if not isinstance(result, Record):
                cause = f"Its worker died, perhaps for want of memory ({type(result).__name__})."
                result = Record(recordings=[failure(run, cause) for run in due[place].runs])
            records[due[place].name] = result
            if count == len(due) - 1:  # A core has just come free.
                import_module("matplotlib.figure")
            bar.update(count, f"{count:,} of {len(due):,}")

    latest = edits.read_edits(out, before)  # A person may have edited it meanwhile.
    notes = edits.write_table(out, latest, records)
    if latest != edited:
        notes.append(f"{choices.TABLE} changed during this run; run again to apply that.")
    homes = {file.parent for file in (out / FITS).rglob(RECORD)} - {settings.home(j) for j in jobs}
    if gone := sorted(home.relative_to(out / FITS).as_posix() for home in homes):
        notes.append(f"No longer in the study, though their outputs remain: {listed(gone)}.")
    n_edits = sum(
        row["fit"] == records[name].fit and row["remove"] != row["suggested"]
        for name in records
        for row in own[name]
    )
    rows = [row for record in records.values() for row in record.recordings]
    if settings.bids:
        done = [row["recording"] for row in rows if not row["error"]]
        bids.write_description(settings.folder, out, settings.version, done)
    redone = tuple(run for job in due for run in job.runs)
    return CleanedStudy(out, write_overview(settings, rows, n_edits), redone, tuple(notes))
