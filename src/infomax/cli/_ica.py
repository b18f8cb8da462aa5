"""`infomax ica`: unmix recordings."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import infomax as im

from ._common import Columns, Force, Json, Out, claim, say, show, tell
from ._ica_output import Unmixed, outputs
from ._options import Decimal, Variable

if TYPE_CHECKING:
    from infomax.io import Data

Sfreq = Annotated[
    float | None, typer.Option(metavar="HZ", help="The sampling rate of a table or an array.")
]
Transpose = Annotated[
    bool, typer.Option("--transpose", help="The array is stored as channels x samples.")
]


def _read(files: list[Path], columns: str | None, each: bool, **options: Any) -> list[list["Data"]]:
    """Read the files as groups to fit. Files that are joined give the channels of the first."""
    runs = [im.io.read(file, columns, lazy=True, **options) for file in files]
    if each:
        return [[run] for run in runs]
    # What any run marks as bad, or holds constant, would distort the fit of them all.
    faults = ("marked bad", "constant")
    unfit = {name for run in runs for name, why in run.skipped.items() if why in faults}
    names = tuple(name for name in runs[0].names if name not in unfit)
    for run in runs:
        if len([name for name in run.names if name not in runs[0].skipped]) > len(runs[0].names):
            tell(f"Only the channels that {files[0].name} has are read from {run.path.name}.")
    return [
        [
            run
            if run.names == names
            else im.io.read_matching(run.path, names, lazy=True, **options)
            for run in runs
        ]
    ]


def labels(files: list[Path]) -> list[str]:
    """Name each file's output after it, with a number in front if two names are the same."""
    stems = [Path(file.name.removesuffix(".gz")).stem for file in files]
    distinct = len({stem.casefold() for stem in stems}) == len(stems)
    return stems if distinct else [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]


def ica(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Recordings, tables, arrays or sounds.")
    ],
    out: Out = None,
    each: Annotated[
        bool, typer.Option("--each", help="Fit each file alone, instead of all joined.")
    ] = False,
    components: Annotated[
        float | None,
        typer.Option(metavar="N", help="How many components, or a share of the variance below 1."),
    ] = None,
    tuning: Annotated[
        str, typer.Option(metavar="KIND", help="learned, extended or logistic.")
    ] = "learned",
    highpass: Annotated[
        float | None,
        typer.Option(
            metavar="HZ",
            help="High-pass for the fit only; 0 for none. By default 1 for recordings, and for "
            "tables and arrays with --sfreq.",
        ),
    ] = None,
    sfreq: Sfreq = None,
    montage: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Electrode positions: an MNE montage, or a file."),
    ] = None,
    columns: Columns = None,
    variable: Variable = None,
    decimal: Decimal = None,
    transpose: Transpose = False,
    sources: Annotated[
        bool | None,
        typer.Option(help="Write the sources. By default they are, except those of recordings."),
    ] = None,
    eeglab: Annotated[
        bool, typer.Option("--eeglab", help="Also write EEGLAB's matrices, as eeglab.mat.")
    ] = False,
    tol: Annotated[
        float | None, typer.Option(help="The largest entry of the relative gradient to accept.")
    ] = None,
    max_iter: Annotated[int | None, typer.Option(help="The most steps to take.")] = None,
    device: Annotated[str | None, typer.Option(metavar="NAME", help="A GPU, such as cuda.")] = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="A Dask scheduler, whose workers read the files."),
    ] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save progress here, and resume from it.")
    ] = None,
    json: Json = False,
    force: Force = False,
) -> None:
    """Unmix a recording into independent components.

    Glitches and padding are left out of the fit. The report shows each component's map, spectrum
    and time course, and suggests blinks and the heartbeat; `infomax clean` removes them.

    \b
    Examples:
      infomax ica run1.edf run2.edf --out fit
      infomax ica eeg.csv --sfreq 128 --out fit
      infomax ica microphones.wav --out voices
    """
    if not out and (eeglab or sources):
        raise im.InputError("--eeglab and --sources need a folder to write to; pass --out.")
    options = {"variable": variable, "decimal": decimal, "transpose": transpose, "sfreq": sfreq}
    groups = _read(files, columns, each, **options)
    names = labels(files) if len(groups) > 1 else [""]
    folders = [out and out / name for name in names]
    for runs, folder in zip(groups, folders, strict=True):
        if folder:
            claim((folder / name for name in outputs(runs[0], sources, eeglab)), force)
    places = [im.io.positions(runs[0], montage) for runs in groups]
    records = []
    for runs, name, folder, positions in zip(groups, names, folders, places, strict=True):
        prepared = im.io.prepare(runs, highpass)
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        state = checkpoint and checkpoint.with_stem(checkpoint.stem + f"-{name}" * bool(name))
        with prepared.distributed(scheduler) if scheduler else prepared.stored(folder) as samples:
            fit = im.ica(
                samples,
                int(components) if components and components.is_integer() else components,
                tuning=tuning,
                bad=prepared.screening,
                channels=runs[0].names,
                tol=tol,
                max_iter=max_iter,
                device=device,
                checkpoint=state,
            )
        unmixed = Unmixed(fit, prepared, positions, im.io.suggest(fit, prepared, positions), folder)
        if not json:
            say(unmixed.summary())
        unmixed.save(sources, eeglab)
        records.append(unmixed.record())
    if json:
        show(records if each else records[0], json)
    if not out:
        tell("Nothing was saved; pass --out DIR for the fit and its report.")
