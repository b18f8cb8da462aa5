"""How the commands deliver a result: on the terminal, as JSON, and in a folder."""

import dataclasses
import json
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import infomax as im

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    Draw = Callable[[], Mapping[str, Figure]]

RESULT, REPORT = "result.npz", "report.html"


def plain(text: object) -> str:
    """Spell out control characters, so that a name from a file cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def tell(message: str) -> None:
    """Print one line on stderr."""
    print(plain(" ".join(message.split())), file=sys.stderr)


def say(text: object) -> None:
    """Print lines on stdout, even where its encoding lacks a character."""
    encoding = sys.stdout.encoding or "utf-8"
    lines = "\n".join(map(plain, str(text).split("\n")))
    print(lines.encode(encoding, "replace").decode(encoding))


def as_json(value: Any) -> Any:
    """Turn a result into plain data. JSON has no infinity or NaN, so those become null."""
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"type": type(value).__name__, **as_json(fields)}
    if isinstance(value, Mapping):
        return {key: as_json(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return as_json(value.tolist())
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def show(result: object, json_wanted: bool) -> None:
    """Print a result's summary, or all of it as JSON."""
    say(json.dumps(as_json(result)) if json_wanted else result)


def claim(paths: Iterable[Path], force: bool) -> None:
    """Refuse, before any work is done, to write where that would lose a file or fail."""
    for path in paths:
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir():
            raise im.InputError(f"{folder} is a file, not a folder; choose another --out.")
        if path.is_dir():
            raise im.InputError(f"{path} is a folder; choose another --out.")
        if path.exists() and not force:
            raise im.InputError(f"{path} exists; pass --force to overwrite it, or change --out.")


def labels(files: list[Path]) -> list[str]:
    """Name each file's output after it, with a number in front if two names are the same."""
    stems = [Path(file.name.removesuffix(".gz")).stem for file in files]
    distinct = len({stem.casefold() for stem in stems}) == len(stems)
    return stems if distinct else [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]


def picture(draw: Callable[..., object], *arguments: object) -> "Figure":
    """Return a new figure on which a function of `im.plot` has drawn."""
    figure = im.plot.figure()
    draw(*arguments, ax=figure.subplots())
    return figure


@dataclasses.dataclass(frozen=True)
class Output:
    """Where a command with one result and a few named pictures delivers them."""

    folder: Path | None
    force: bool
    json: bool
    pictures: tuple[str, ...]

    def __post_init__(self) -> None:
        if self.folder:
            names = [RESULT, REPORT, *(f"{name}.png" for name in self.pictures)]
            claim((self.folder / name for name in names), self.force)

    def deliver(self, result: object, title: str, draw: "Draw") -> None:
        """Print the result, and write it if there is a folder."""
        show(result, self.json)
        self.write(result, title, draw, str(result))

    def write(self, result: object, title: str, draw: "Draw", summary: str) -> None:
        """Save the result, its pictures and a report that holds them."""
        if not self.folder:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        im.save(result, self.folder / RESULT)
        sections = [im.io.Section("Result", summary=summary)]
        for name, figure in draw().items():
            picture = im.io.write_picture(figure, self.folder / f"{name}.png")
            sections.append(im.io.Section(name.capitalize(), picture=picture))
        im.io.write_report(self.folder / REPORT, title, sections)
        tell(f"Wrote the result, its pictures and {self.folder / REPORT}")
