"""One job: find bad channels, fit, label, and write the cleaned files and their report."""

import json
import math
import os
import re
import shutil
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .._core.errors import DataWarning, InputError, collected_warnings, warn
from .._ica import Unmixing
from .._ica.stretches import NONE
from .._recordings import channels, choices
from .._recordings.choices import Row
from .._recordings.cleaning import cleaned_sample, numbers_of, write_cleaned
from .._recordings.labels import ARTEFACTS, Suggestion, label
from .._recordings.mains import MAINS
from .._recordings.montage import place_electrodes, positions
from .._recordings.preparation import Prepared, prepare, read_together, screened
from .._recordings.report import fit_sections
from ..io._data import Data, suffix_of
from ..io._reading import WRITABLE, read
from ..io._report import Section, write_report
from ..io._saved import load, save
from . import bids
from .inputs import Job, stem_of
from .record import Record, Settings, digest_of, stats_of

LOWPASS = 100.0
"""In Hz. ICLabel was trained on fits of this band, and fewer samples hold it."""
_MOST_COMPONENTS = 128  # Artefacts lie in the largest dimensions, and the time goes as the square.
_SAMPLES_PER_WEIGHT = 2  # The least. With fewer, components begin to be single events.
_RESULT, REPORT = "result.npz", "report.html"
_UNPLACED = "No positions are known, so blinks may be missed: pass --montage."
_DRAWING = threading.Lock()  # Matplotlib's settings are global, and a Dask worker has threads.


def failure(run: str, error: BaseException | str) -> Row:
    """Return the summary's row for a recording that could not be cleaned."""
    known = isinstance(error, str | InputError | OSError | ModuleNotFoundError)
    text = str(error) if known else f"{type(error).__name__}: {error}"
    return {"recording": run, "status": "failed", "error": " ".join(text.split())}


def run_job(job: Job, settings: Settings, edits: Sequence[Row]) -> Record:
    """Do what is still to do, and return the record. A failure is a row in it."""
    work = _Work(job, settings)
    try:
        return work.done(edits)
    except Exception as error:  # Whatever is wrong with one recording must not stop the others.
        rows = [work.failures.get(run) or failure(run, error) for run in job.runs]
        return Record(recordings=rows)


class _Work:
    def __init__(self, job: Job, settings: Settings) -> None:
        self._job, self._settings, self._home = job, settings, settings.home(job)
        self._reading = {"sfreq": settings.options["sfreq"], "bids": settings.bids}
        self._preparations: dict[frozenset[str], Prepared] = {}
        self.failures: dict[str, Row] = {}

    def done(self, edits: Sequence[Row]) -> Record:
        settings, old = self._settings, Record.load(self._home)
        runs = dict(self._opened())
        if not runs:
            return Record(recordings=list(self.failures.values()))
        inputs = stats_of(settings.folder, self._files(list(runs.values())))
        contents = {name: digest_of(settings.folder / name) for name in inputs}
        problem = digest_of([contents, settings.fit_options])
        own = [row for row in edits if row["fit"] == old.fit]
        if problem == old.problem and old.is_written(
            settings.out, self._home, settings.order(self._job, own)
        ):
            (record := replace(old, inputs=inputs)).save(self._home)  # They were only touched.
            return record

        self._home.mkdir(parents=True, exist_ok=True)
        record = replace(old, order="")
        record.save(self._home)  # From here on, a run that is killed has no outputs to trust.
        if not (fitted := problem == old.problem and self._saved_fit(old.fit)):
            with collected_warnings() as notes:
                fitted, bad = self._fitted(list(runs.values()))
            save(fitted, self._home / _RESULT)
            name = choices.name_of(fitted)
            record = Record(problem, name, bad, notes, outputs=old.outputs)
            record.save(self._home)
        unsound = [name for name, why in record.bad.items() if why != channels.BRIDGED]
        prepared = self._prepared(list(runs.values()), unsound)
        fit = _extended(fitted, prepared)
        self._preparations.clear()  # Each holds a sample.

        places = positions(prepared.runs[0], settings.options["montage"])
        suggested = [
            replace(each, remove=each.remove and each.kind in settings.options["remove"])
            for each in label(fit, prepared, places)
        ]
        own = [row for row in edits if row["fit"] == record.fit]
        cleaning = _Cleaning(
            settings, self._home, record, fitted, fit, prepared, choices.overruled(suggested, own)
        )
        rows, written = dict(self.failures), [self._home / _RESULT, self._home / REPORT]
        self._delete_outputs(old)
        for number, name in enumerate(runs):
            try:
                with collected_warnings() as notes:
                    row, files = cleaning.write(number, name, self._job.runs[name], runs[name])
                    if not places:
                        warn(_UNPLACED, DataWarning)
            except Exception as error:  # The session's other runs may still be written.
                rows[name] = failure(name, error)
                continue
            report = (self._home / REPORT).relative_to(settings.out).as_posix()
            rows[name] = row | {
                "report": report,
                "notes": " | ".join(_in_options([*record.notes, *notes])),
            }
            written += files
        with _DRAWING:
            write_report(self._home / REPORT, self._job.name, cleaning.sections(places, rows))

        record.order, record.inputs = settings.order(self._job, own), inputs
        record.components = choices.rows_of(fit, suggested)
        record.recordings = [rows[name] for name in self._job.runs]
        record.outputs = {
            file.relative_to(settings.out).as_posix(): (file.stat().st_size, digest_of(file))
            for file in written
        }
        record.save(self._home)
        return record

    def _opened(self) -> Iterator[tuple[str, Data]]:
        for name in self._job.runs:
            try:
                path, columns = self._settings.folder / name, self._settings.options["columns"]
                run = read(path, columns, lazy=True, **self._reading)
                if len(self._job.runs) > 1:  # So that damage deep inside it fails this run alone.
                    screened(run)
                yield name, run
            except Exception as error:  # Each format's library has its own errors.
                self.failures[name] = failure(name, error)

    def _files(self, runs: Sequence[Data]) -> list[str]:
        files = [file for run in runs for file in (run.path, *run.source.companions)]
        files += [file for run in runs if run.path.is_dir() for file in run.path.rglob("*")]
        names = {Path(os.path.relpath(file, self._settings.folder)).as_posix() for file in files}
        return sorted(names.union(self._job.sidecars))

    def _delete_outputs(self, old: Record) -> None:
        """Delete those of the last run that no one has changed since."""
        for name, (_, digest) in old.outputs.items():
            path = self._settings.out / name
            inside = path.is_relative_to(self._settings.out) and ".." not in path.parts
            if inside and path.parent != self._home and digest_of(path) == digest:
                path.unlink()

    def _saved_fit(self, name: str) -> Unmixing | None:
        try:
            fit = load(self._home / _RESULT)
        except InputError:
            return None
        return fit if choices.name_of(fit) == name else None

    def _prepared(self, runs: Sequence[Data], without: Iterable[str]) -> Prepared:
        if (key := frozenset(without)) not in self._preparations:
            together = read_together(runs, key, **self._reading)
            self._preparations[key] = prepare(together, self._settings.options["highpass"], LOWPASS)
        return self._preparations[key]

    def _fitted(self, runs: Sequence[Data]) -> tuple[Unmixing, dict[str, str]]:
        options = self._settings.options
        bad = {n: "flat" for run in runs for n, why in run.skipped.items() if why == "constant"}
        prepared = self._prepared(runs, bad)
        # A faulty channel hides the time by which the others are judged, so those come first.
        for find in (channels.faulty, channels.unlike) if options["find_bad"] else ():
            if found := find(prepared):
                prepared = self._prepared(runs, bad := bad | found)
        fewer = prepared.decimated()
        count = fewer.screening.n_samples - fewer.screening.n_left_out
        most = min(_MOST_COMPONENTS, max(math.isqrt(count // _SAMPLES_PER_WEIGHT), 2))
        asked = options["components"]
        share, most = (asked, most) if asked and asked < 1 else (None, asked or most)
        fit = fewer.fitted(
            share, at_most=most, folder=self._home, tuning=options["tuning"], progress=False
        )
        return replace(fit, screening=prepared.screening), bad


def _in_options(notes: Iterable[str]) -> Iterator[str]:
    """Say `ica`'s warning of too few samples in a study's terms, the same for every recording."""
    short = "It is short for so many channels, so its smaller components are mostly noise."
    return (short if note.startswith("Too few samples") else note for note in notes)


def _parts_of(target: Path) -> list[Path]:
    """Return a cleaned file, with its markers, its samples, its later parts and its faults."""
    parts = re.escape(stem_of(target)) + r"(-\d+)?\.(fif(\.gz)?|[eb]df|set|fdt|vhdr|vmrk|eeg)"
    files = target.parent.iterdir()
    return sorted(file for file in files if re.fullmatch(rf"{parts}(\.uncleaned\.csv)?", file.name))


@contextmanager
def _set_aside(home: Path, target: Path) -> Iterator[None]:
    """Keep whatever is in the way of `target`, unless it turns out to be the same file."""

    def kept_as(file: Path) -> Path:
        return home / f"changed-{digest_of(file)[:8]}-{file.name}"

    for file in _parts_of(target):
        shutil.move(file, kept_as(file))
    yield
    for file in _parts_of(target) if any(home.glob("changed-*")) else ():
        kept_as(file).unlink(missing_ok=True)
    for file in sorted(home.glob("changed-*")):
        if stem_of(target) in file.name:
            warn(f"A file that was in the way is kept beside the fit, as {file.name}.", DataWarning)


def _extended(fit: Unmixing, prepared: Prepared) -> Unmixing:
    """Add the maps at the bridged electrodes, by regression. They record soundly, if twice over."""
    names = prepared.runs[0].names
    if names == fit.channels:
        return fit
    known, unmixing = np.isin(names, fit.channels or ()), np.zeros((fit.n_components, len(names)))
    unmixing[:, known], mean = fit.unmixing, np.zeros(len(names))
    sources = prepared.sample.through(unmixing).values.astype(float)
    mixing = np.linalg.lstsq(sources @ sources.T, sources @ prepared.sample.values.T)[0].T
    mixing[known], mean[known] = fit.mixing, fit.mean
    wider: dict[str, Any] = {
        "unmixing": unmixing,
        "mixing": mixing,
        "mean": mean,
        "channels": names,
    }
    return replace(fit, encoder=None, screening=None, **wider)


@dataclass(frozen=True, eq=False)
class _Cleaning:
    """A fit, the same with every channel that is cleaned, and the choices made of it."""

    settings: Settings
    home: Path
    record: Record
    fitted: Unmixing
    fit: Unmixing
    prepared: Prepared
    labels: list[Suggestion]

    @cached_property
    def _removed(self) -> dict[int | str, str]:
        return {each.component: each.kind for each in self.labels if each.remove}

    def write(self, number: int, name: str, stem: str, whole: Data) -> tuple[Row, list[Path]]:
        """Write one run's cleaned file. Return its row of the summary, and all that was written."""
        settings, run = self.settings, self.prepared.runs[number]
        # BIDS allows no FIF for EEG, so there a format that can be written stays.
        own = suffix_of(run.path) if settings.bids and suffix_of(run.path) in WRITABLE else ".fif"
        suffix = f".{settings.options['format']}" if settings.options["format"] else own
        is_fif = suffix.startswith(".fif")
        ending = ("-epo" if run.source.epoched else "_raw") * (is_fif and not settings.bids)
        target = settings.out / f"{stem}{ending}{suffix}"
        target.parent.mkdir(parents=True, exist_ok=True)
        marked = {
            channel: why if other is run else "bad in another run"
            for other in (*self.prepared.runs, run)
            for channel, why in other.skipped.items()
            if why == "marked bad"
        }
        bad = marked | self.record.bad
        provenance = {
            "version": settings.version,
            "source": name,
            "options": settings.options,
            "fit": self.record.fit,
            "removed": [{"component": n, "label": kind} for n, kind in self._removed.items()],
            "bad_channels": bad,
        }

        def header(inst: Any) -> None:
            found = [name for name in inst.ch_names if name in bad]
            inst.info["bads"] = list(dict.fromkeys([*inst.info["bads"], *found]))
            lines = [
                inst.info["description"],
                f"Cleaned by infomax study: {json.dumps(provenance)}",
            ]
            inst.info["description"] = "\n".join(filter(None, lines))
            place_electrodes(inst, settings.options["montage"])

        components, screening = list(self._removed), self.prepared.screenings[number]
        if len(screening.bad):  # What is only marked as bad is cleaned too.
            screening = screened(run, only_missing=True)
        with _set_aside(self.home, target):
            edit = header if is_fif else None
            screening = write_cleaned(self.fit, run, screening, target, components, edit)
        files = _parts_of(target)
        if settings.bids:
            faults = screening.faults if numbers_of(components) and not run.source.epoched else NONE
            spans = [(a / run.needed_sfreq, (b - a) / run.needed_sfreq) for a, b in faults]
            found = {channel: why for channel, why in bad.items() if why != "marked bad"}
            told = run.source.names, found, spans, provenance
            files += bids.write_sidecars(settings.folder, name, target, *told)
        elif not is_fif:  # Its header has no room for this.
            files.append(bids.write_text(settings.out / f"{stem}.json", provenance))
        return self._row(number, name, whole, target, bad), files

    def _row(self, number: int, name: str, whole: Data, target: Path, bad: Any) -> Row:
        prepared, run = self.prepared, self.prepared.runs[number]
        start = sum(len(earlier.values) for earlier in prepared.runs[:number])
        assert self.fitted.screening and self.fitted.channels
        left_out = self.fitted.screening.left_out[start : start + len(run.values)]
        before = prepared.sample_of_run(number)
        after = cleaned_sample(self.fit, run, before, list(self._removed))
        old, new = (np.vecdot(each.values, each.values).astype(float) for each in (before, after))
        # Each type of sensor has its own unit, so it counts by its number of channels.
        kinds = np.equal.outer(run.types, run.types)
        left = np.mean(kinds @ new / (kinds @ old))
        counts = Counter(kind for n, kind in self._removed.items() if n != MAINS)
        return {
            "recording": name,
            "status": "cleaned",
            "channels": len({*whole.names, *bad}),
            "channels_left_out": len({*whole.names, *bad} - {*self.fitted.channels}),
            "bad_channels": "; ".join(
                f"{cause}: {', '.join(channel for channel in bad if bad[channel] == cause)}"
                for cause in dict.fromkeys(bad.values())
            ),
            "seconds": round(len(left_out) / run.needed_sfreq, 2),
            "seconds_left_out": round(float(left_out.sum() / run.needed_sfreq), 2),
            "rank": self.fit.rank,
            "components": self.fit.n_components,
            "removed": counts.total(),
            **{kind.replace(" ", "_"): counts.pop(kind, 0) for kind in ARTEFACTS},
            "other": counts.total(),
            "mains_subtracted": "yes" if MAINS in self._removed else "no",
            "variance_removed": round(float(1 - left), 4) + 0.0,
            "labelled_by": "ICLabel"
            if any("ICLabel" in x.evidence for x in self.labels)
            else "MNE",
            "output": target.relative_to(self.settings.out).as_posix(),
            "error": "",
        }

    def sections(self, places: Mapping[str, Any], rows: Mapping[str, Row]) -> Iterator[Section]:
        """Yield the report."""
        lines = [*map(str, self.prepared.runs), str(self.fitted)]
        for name, row in rows.items():
            said = [
                row.get("bad_channels") and f"left out as {row['bad_channels']}",
                row.get("notes"),
            ]
            lines += [f"{name}: {text}" for text in (*said, row["error"]) if text]
        advice = (
            f"To overrule a choice, edit the remove column of {choices.TABLE}, in the rows of "
            f"{self.record.fit}, and run the same command again."
        )
        yield Section("Result", advice, "\n".join(lines))
        yield from fit_sections(self.fit, self.prepared, places, self.labels)
