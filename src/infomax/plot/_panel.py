"""One component at a glance: its map, its spectrum and its time course."""

import io
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from .._core.errors import InputError
from ._axes import BLUE, ORANGE
from ._ica import chosen, label_spectrum, rate_of, sources_of, thinned, time_label, welch
from ._scalp import WEIGHT_LABEL, Positions, Scalp, placed, show

if TYPE_CHECKING:
    from .._ica import Unmixing

_SIZE = (11.0, 1.9)
_BOXES = [(0.045, 0.23, 0.13, 0.66), (0.29, 0.23, 0.16, 0.66)]
_BOXES += [(0.51, 0.23, 0.22, 0.66), (0.77, 0.23, 0.22, 0.66)]
_HEAD_BOX = (0.0, 0.04, 0.17, 0.92)


class _Panel:
    """Draws the axes once, and then shows any of the components on them."""

    def __init__(
        self,
        axes: Sequence[Axes],
        fit: "Unmixing",
        x: Any,
        numbers: Sequence[int],
        sfreq: float | None,
        positions: Positions,
    ) -> None:
        self._rows, self._rate = sources_of(fit, x, numbers), rate_of(sfreq)
        self._frequencies, self._levels = welch(self._rows, self._rate)
        self._mixing = fit.mixing[:, numbers]
        length = self._rows.shape[1]
        self._window = max(min(round(10 * self._rate) if sfreq else 1000, length // 5), 1)
        weights, spectrum, whole, detail = axes
        self._courses = whole, detail
        self._channels, points = placed(fit, positions)
        self._scalp = Scalp(points) if len(points) >= 3 else None
        self.artists = self._lay_out_weights(weights, fit.channels)
        self.artists += [ax.plot([], color=BLUE, lw=0.7)[0] for ax in axes[1:]]
        self.artists += whole.plot([], color=ORANGE, lw=3, transform=whole.get_xaxis_transform())
        top = self._levels.max() + 3
        spectrum.set(xlim=(0, self._frequencies[-1]), ylim=(max(self._levels.min(), top - 80), top))
        label_spectrum(spectrum, sfreq)
        whole.set(xlim=(0, length / self._rate), xlabel=time_label(sfreq), ylabel="Source (s.d.)")
        detail.set(xlim=(0, self._window / self._rate))
        detail.set_xlabel(f"{time_label(sfreq)} within the marked part")
        for ax in axes:
            ax.spines[["top", "right"]].set_visible(False)

    def _lay_out_weights(self, ax: Axes, names: Sequence[str] | None) -> list[Any]:
        if self._scalp:
            image = show(ax, np.zeros((2, 2)), (-1, 1, -1, 1))
            ax.set(xlim=(-1.02, 1.02), ylim=(-1.02, 1.1))
            return [image, *self._scalp.decorate(ax, np.zeros((1, 2)))]
        count = len(self._mixing)
        ax.set(xlim=(-0.6, count - 0.4), ylim=(-1.1, 1.1), xlabel="Channel", ylabel=WEIGHT_LABEL)
        ax.set_yticks([-1, 0, 1])
        ax.axhline(0, color="0.5", lw=0.6)
        ticks = range(0, count, -(-count // 4))
        labels = [names[tick][:5] if names else str(tick) for tick in ticks]
        ax.set_xticks(ticks, labels, parse_math=False)
        return ax.plot([], color=BLUE, lw=min(60 / count, 10), solid_capstyle="butt")

    def show(self, place: int) -> float:
        """Show one of the components, and return the reach of its time course's axis."""
        row, weights = self._rows[place], self._mixing[:, place]
        if self._scalp:
            self.artists[0].set_data(self._scalp.image(weights[self._channels]))
        else:
            bars = np.outer(weights / np.abs(weights).max(), [0, 1, np.nan])
            self.artists[0].set_data(np.repeat(np.arange(len(weights)), 3), bars.ravel())
        # The part to enlarge is a lively one, but not the one with the most extreme event.
        parts = row[: len(row) // self._window * self._window].reshape(-1, self._window)
        start = self._window * int(np.argsort(parts.var(axis=1))[int(0.8 * (len(parts) - 1))])
        spectrum, whole, detail, mark = self.artists[-4:]
        spectrum.set_data(self._frequencies, self._levels[place])
        for line, part in ((whole, row), (detail, row[start : start + self._window])):
            samples, values = thinned(part)
            line.set_data(samples / self._rate, values)
        mark.set_data(np.array([start, start + self._window]) / self._rate, [0.97, 0.97])
        reach = 6 * 2.0 ** np.ceil(np.log2(max(np.abs(row).max() / 6, 0.5)))
        for ax in self._courses:
            ax.set_ylim(-reach, reach)
        return reach


def component(
    fit: "Unmixing",
    x: Any,
    number: int,
    *,
    sfreq: float | None = None,
    positions: Positions = None,
    axes: Sequence[Axes] | None = None,
) -> Sequence[Axes]:
    """Draw one component's map, its spectrum, its time course and a part of that enlarged.

    Args:
        fit: The result of `ica`.
        x: The samples × channels to show.
        number: The component.
        sfreq: The sampling rate in Hz.
        positions: As for `scalp_maps`. Without positions, the map is a bar for each channel.
        axes: Four axes to draw on.
    """
    numbers = chosen(fit, [number], 1)
    if axes is None:
        from matplotlib import pyplot

        axes = list(pyplot.subplots(1, 4, figsize=(13, 2.6), layout="constrained")[1])
    if np.size(axes) != 4:  # type: ignore[arg-type]
        raise InputError("axes must be four axes: for the map, the spectrum and two time courses.")
    _Panel(list(np.ravel(axes)), fit, x, numbers, sfreq, positions).show(0)  # type: ignore[arg-type]
    return axes


def component_pictures(
    fit: "Unmixing", x: Any, *, sfreq: float | None = None, positions: Positions = None
) -> Iterator[bytes]:
    """Yield every component's picture, as drawn by `component`, as the bytes of a PNG file."""
    figure = Figure(figsize=_SIZE, dpi=110)
    canvas = FigureCanvasAgg(figure)
    boxes = [_HEAD_BOX, *_BOXES[1:]] if len(placed(fit, positions)[0]) >= 3 else _BOXES
    with matplotlib.rc_context({"font.size": 8.5}):
        axes = [figure.add_axes(box) for box in boxes]
        panel = _Panel(axes, fit, x, range(fit.n_components), sfreq, positions)
    for artist in panel.artists:
        artist.set_animated(True)
    # Ticks and text take nearly all of the time, so they are drawn once for each range.
    backgrounds = {}
    for number in range(fit.n_components):
        reach = panel.show(number)
        if reach not in backgrounds:
            canvas.draw()  # type: ignore[no-untyped-call]
            backgrounds[reach] = canvas.copy_from_bbox(figure.bbox)  # type: ignore[no-untyped-call]
        canvas.restore_region(backgrounds[reach])  # type: ignore[no-untyped-call]
        for artist in panel.artists:
            figure.draw_artist(artist)
        file = io.BytesIO()
        pixels = Image.fromarray(np.asarray(canvas.buffer_rgba()))  # type: ignore[no-untyped-call]
        pixels.convert("RGB").quantize(method=Image.Quantize.FASTOCTREE).save(
            file, "png", compress_level=3
        )
        yield file.getvalue()
