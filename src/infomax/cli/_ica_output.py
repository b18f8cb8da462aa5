"""What `infomax ica` prints and writes."""

import dataclasses
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import infomax as im

from ._common import REPORT, RESULT, as_json, tell

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from infomax.io import Data, Prepared, Section, Suggestion

_EEGLAB = "eeglab.mat"
_MATRICES = ("mixing.csv", "unmixing.csv")
_PICTURES = ("maps", "sources", "spectra", "reliability")


def _source_files(run: "Data", wanted: bool | None, count: int) -> list[str]:
    if wanted is False or (wanted is None and run.kind == "recording"):
        return []
    if run.kind == "audio":
        return [f"source-{number}.wav" for number in range(count)]
    return ["sources.csv" if run.kind == "table" else "sources.npy"]


def outputs(run: "Data", sources: bool | None, eeglab: bool) -> list[str]:
    """Name every file that the fit of this run may write."""
    names = [RESULT, REPORT, *_MATRICES, *(f"{name}.png" for name in _PICTURES)]
    return names + _source_files(run, sources, len(run.names)) + [_EEGLAB] * eeglab


@dataclasses.dataclass(frozen=True)
class Unmixed:
    """A fit, with what it was made from and the folder that it goes to."""

    fit: "im.Unmixing"
    prepared: "Prepared"
    positions: Mapping[str, Any]
    suggestions: list["Suggestion"]
    folder: Path | None

    def summary(self) -> str:
        """Describe the input, the fit and the suggestions."""
        edge = self.prepared.highpass
        lines = [str(run) for run in self.prepared.runs]
        if edge:
            lines.append(f"High-passed at {edge:g} Hz, for the fit only.")
        elif self.positions and not self.prepared.runs[0].sfreq:
            lines.append("Not high-passed, which EEG should be: pass --sfreq.")
        lines.append(str(self.fit))
        lines += [
            f"Component {s.component} may be a {s.kind}: {s.evidence}." for s in self.suggestions
        ]
        return "\n".join(lines)

    def record(self) -> dict[str, Any]:
        """Give the same for scripts, without the learned curves."""
        runs = self.prepared.runs
        return {
            **as_json(dataclasses.replace(self.fit, encoder=None)),
            "n_components": self.fit.n_components,
            "files": [
                {"path": run.path, "skipped": run.skipped, "notes": run.notes} for run in runs
            ],
            "sfreq": runs[0].sfreq,
            "highpass": self.prepared.highpass,
            "suggestions": self.suggestions,
            "out": self.folder,
        }

    def save(self, sources: bool | None, eeglab: bool) -> None:
        """Write the fit, its matrices, its sources, its pictures and the report."""
        if not (folder := self.folder):
            return
        fit, run = self.fit, self.prepared.runs[0]
        im.save(fit, folder / RESULT)
        headings = [f"IC{number}" for number in range(fit.n_components)]
        for name, matrix in zip(_MATRICES, (fit.mixing.T, fit.unmixing), strict=True):
            columns = dict(zip(headings, matrix, strict=True))
            im.io.write_table(folder / name, {"channel": run.names, **columns})
        if eeglab:
            im.io.write_eeglab(fit, folder / _EEGLAB, unit="uV")
        if files := _source_files(run, sources, fit.n_components):
            values = self.prepared.sources(fit)
            if run.kind == "audio":
                for name, sound in zip(files, values[:].T, strict=True):
                    im.io.write(folder / name, 0.9 * sound / abs(sound).max(), sfreq=run.sfreq)
            elif run.kind == "table":
                im.io.write_table(folder / files[0], dict(zip(headings, values[:].T, strict=True)))
            else:
                im.io.write(folder / files[0], values)
        title = f"Components of {', '.join(run.path.name for run in self.prepared.runs)}"
        im.io.write_report(folder / REPORT, title, self._sections(folder))
        tell(f"Wrote the fit, its pictures and {folder / REPORT}")

    def _figures(self) -> Iterator[tuple[str, "Figure"]]:
        fit, x, sfreq = self.fit, self.prepared.excerpt, self.prepared.runs[0].sfreq
        count = fit.n_components
        if self.positions:
            figure = im.plot.figure(10, 1.6 + 0.55 * min(count, 72) ** 0.5)
            im.plot.scalp_maps(fit, self.positions, ax=figure.subplots())
            yield "maps", figure
        figure = im.plot.figure(10, 2.4 + 0.2 * min(count, 16))
        im.plot.sources(fit, x, sfreq=sfreq, ax=figure.subplots())
        yield "sources", figure
        figure = im.plot.figure(10, 3)
        im.plot.spectra(fit, x, sfreq=sfreq, ax=figure.subplots())
        yield "spectra", figure
        figure = im.plot.figure(10, 3)
        im.plot.reliability(fit, ax=figure.subplots())
        yield "reliability", figure

    def _sections(self, folder: Path) -> Iterator["Section"]:
        run, x = self.prepared.runs[0], self.prepared.excerpt
        part = f"The pictures show the first {len(x):,} samples." * (
            len(x) < len(self.prepared.values)
        )
        yield im.io.Section("Result", part, summary=self.summary())
        numbers = ",".join(str(each.component) for each in self.suggestions) or "none"
        command = ["infomax", "clean", str(folder), str(run.path), "--remove", numbers]
        for option, value in run.options.items():
            command += [f"--{option}"] * bool(value) + [value] * isinstance(value, str)
        advice = "Suggestions are guesses: look at each component below, and name those to remove."
        yield im.io.Section("Cleaning", advice, shlex.join([*command, "--out", "cleaned"]))
        for name, figure in self._figures():
            picture = im.io.write_picture(figure, folder / f"{name}.png")
            yield im.io.Section(name.capitalize(), picture=picture)
        pictures = im.plot.component_pictures(
            self.fit, x, sfreq=run.sfreq, positions=self.positions
        )
        for number, picture in enumerate(pictures):
            yield self._component(number, picture)

    def _component(self, number: int, picture: bytes) -> "Section":
        fit, run = self.fit, self.prepared.runs[0]
        peak = abs(fit.mixing[:, number]).argmax()
        size = f"{abs(fit.mixing[peak, number]):.3g} {run.units[peak]}".strip()
        heading = f"Component {number}"
        text = f"Its standard deviation is largest in channel {run.names[peak]} ({size})."
        if fit.explained_variance is not None and fit.reliability is not None:
            text = f"{fit.explained_variance[number]:.1%} of the variance. {text}"
            text += f" Expected cross-talk {fit.reliability.crosstalk[number]:.1%}"
            text += (
                ", so its time course may differ in another run."
                if fit.reliability.flagged[number]
                else "."
            )
        found = [each for each in self.suggestions if each.component == number]
        for each in found:
            heading += f": {each.kind}?"
            text += f" Why it may be a {each.kind}: {each.evidence}."
        return im.io.Section(heading, text, picture=picture, highlighted=bool(found))
