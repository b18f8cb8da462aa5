"""`infomax clean`: remove components from recordings."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import infomax as im

from ._options import Decimal, Force, Json, Sfreq, Transpose, Variable
from ._output import RESULT, claim, labels, say, show

# Ogg would lose a little more at each writing, and the others cannot be written.
_INSTEAD = {".ogg": ".wav", ".xls": ".csv", ".ods": ".csv"}
_COMPANIONS = {".vhdr": (".vmrk", ".eeg"), ".set": (".fdt",)}


def _components(text: str) -> list[int]:
    """Read "0,3,5-7"."""
    numbers = set[int]()
    for part in [] if text.strip().lower() == "none" else text.replace(",", " ").split():
        found = re.fullmatch(r"(?:IC)?(\d{1,5})(?:-(\d{1,5}))?", part, re.ASCII | re.I)
        if not found or int(found[2] or found[1]) < int(found[1]):
            raise im.InputError(f"--remove needs numbers such as 0,3,5-7, or none, not {text!r}.")
        numbers.update(range(int(found[1]), int(found[2] or found[1]) + 1))
    return sorted(numbers)


def _ending(data: "im.io.Data", asked: str | None) -> str:
    """Return how the name of a cleaned file ends."""
    own = ".fif" if data.kind == "recording" else data.path.suffix.lower()
    suffix = asked or _INSTEAD.get(own, own)
    # MNE warns of any FIF file whose name does not end like this.
    return ("-epo" if data.source.epoched else "_raw") * suffix.startswith(".fif") + suffix


def _targets(
    files: list[Path], out: Path, wanted: str | None, read: Callable[[Path], "im.io.Data"]
) -> list[Path]:
    """Return the file that each input becomes."""
    asked = wanted and f".{wanted.lower().lstrip('.')}"
    if asked and asked not in (*im.io.WRITABLE, *(file.suffix.lower() for file in files)):
        raise im.InputError(f"Unknown --format {wanted}; choose from {', '.join(im.io.WRITABLE)}.")
    folder = out.is_dir() and out.suffix != ".zarr"
    if re.fullmatch(r"\.[a-z]\w*", out.suffix.lower()) and not folder:
        if len(files) > 1:
            raise im.InputError(f"Several files cannot all become {out}; give --out a folder.")
        if asked and not out.name.lower().endswith(asked):
            raise im.InputError(f"--out {out} is not of --format {wanted}; drop one of the two.")
        return [out]
    return [
        out / f"{label}-clean{_ending(read(file), asked)}"
        for file, label in zip(files, labels(files), strict=True)
    ]


def _listing(target: Path) -> Path:
    """Return the table of what stays uncleaned, for a file that holds no annotations."""
    return target.with_name(f"{target.name}.uncleaned.csv")


def _written(target: Path) -> list[Path]:
    """Return the files that writing `target` may replace."""
    companions = _COMPANIONS.get(target.suffix.lower(), ())
    return [target, _listing(target), *map(target.with_suffix, companions)]


def _load(path: Path) -> "im.Unmixing":
    path = path / RESULT if path.is_dir() else path
    if path.suffix.lower() not in (".npz", ".mat") or not path.exists():
        raise im.InputError(f"{path} is no saved fit; first give the --out folder of infomax ica.")
    fit = im.io.read_eeglab(path) if path.suffix.lower() == ".mat" else im.load(path)
    if not isinstance(fit, im.Unmixing):
        raise im.InputError(f"{path} holds {type(fit).__name__}, not a fit of infomax ica.")
    return fit


def clean(
    fit: Annotated[
        Path, typer.Argument(metavar="FIT", help="The folder or result.npz from infomax ica.")
    ],
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="The runs to clean.")],
    remove: Annotated[
        list[str],
        typer.Option(metavar="0,3", help="The components to remove, as in the report, or none."),
    ],
    out: Annotated[
        Path,
        typer.Option(metavar="PATH", help="A folder, or one file whose suffix sets the format."),
    ],
    file_format: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="SUFFIX",
            help="fif, edf, bdf, vhdr, set, csv, tsv, txt, npy, npz, mat, wav, flac or ogg. "
            "By default recordings become FIF, and other files keep their format.",
        ),
    ] = None,
    sfreq: Sfreq = None,
    variable: Variable = None,
    decimal: Decimal = None,
    transpose: Transpose = False,
    json: Json = False,
    force: Force = False,
) -> None:
    """Remove components from recordings, with a saved fit.

    Channels are matched by name. In its own format, a file is copied with only the cleaned
    samples replaced. What another format leaves behind is named. Faults that cannot be cleaned
    are annotated BAD_uncleaned, or listed in a table beside a file that holds no annotations.

    \b
    Examples:
      infomax clean fit run1.edf run2.edf --remove 0,3 --out cleaned
      infomax clean fit run1.edf --remove 0 --out run1-clean.edf
      infomax clean fit eeg.csv --remove 1 --out eeg-clean.csv
    """
    components = _components(",".join(remove))
    unmixing = _load(fit)
    options: dict[str, Any] = {
        "variable": variable,
        "decimal": decimal,
        "transpose": transpose,
        "sfreq": sfreq,
    }
    names = unmixing.channels or [str(number) for number in range(unmixing.n_channels)]
    read = partial(im.io.read_matching, names=names, lazy=True, **options)
    targets = _targets(files, out, file_format, read)
    claim((path for target in targets for path in _written(target)), force)
    if any(target.exists() and target.samefile(fit / RESULT) for target in targets if fit.is_dir()):
        raise im.InputError(
            f"{fit / RESULT} is an input, which is never overwritten; change --out."
        )
    records = []
    for file, target in zip(files, targets, strict=True):
        target.parent.mkdir(parents=True, exist_ok=True)
        screening = im.io.clean(unmixing, file, target, components, **options)
        faults = screening.faults if components else screening.faults[:0]
        record = {"file": file, "out": target, "removed": components}
        records.append(record | {"unchanged": screening.n_left_out, "uncleaned": faults})
        if not json:
            removed = ", ".join(map(str, components)) or "none"
            say(f"Wrote {target}; components removed: {removed}.")
            if count := int((faults[:, 1] - faults[:, 0]).sum()):
                listing = _listing(target)
                where = f"listed in {listing}" if listing.exists() else "annotated BAD_uncleaned"
                say(f"  {count:,} samples with faults stay uncleaned, and are {where}.")
    if json:
        show({"files": records}, json)
