"""Scalp maps."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from .._core import checks
from .._core.checks import Array
from .._core.errors import InputError
from .._recordings.montage import positions as standard_positions
from ._axes import axes, chosen

if TYPE_CHECKING:
    from .._ica import Unmixing

Positions = Mapping[str, Any] | Array | None
WEIGHT_LABEL = "Weight / largest"
_PIXELS = 120
_ANGLES = np.linspace(0, 2 * np.pi, 65)


def _spline(points: Array, at: Array) -> Array:
    """Return the basis of thin-plate splines through `points`, with a plane, at other points."""
    squares = ((at[:, None] - points) ** 2).sum(axis=2)
    return np.column_stack([squares * np.log(np.maximum(squares, 1e-30)), np.ones(len(at)), at])


def placed(fit: "Unmixing", positions: Positions) -> tuple[list[int], Array]:
    """Return the numbers of the channels whose positions are known, and those positions."""
    names = fit.channels or ()
    if positions is None:
        positions = standard_positions(names)
    if isinstance(positions, Mapping):
        numbers = [number for number, name in enumerate(names) if name in positions]
        points = np.array([positions[names[n]] for n in numbers] or np.empty((0, 2)), float)
    else:
        numbers, points = list(range(fit.n_channels)), checks.finite(positions, "positions", [2])
    if points.shape != (len(numbers), 2):
        raise InputError(
            f"positions must be (x, y) for {len(numbers)} channels, not {points.shape}."
        )
    return numbers, points


class Scalp:
    """Turns weights at the electrodes into an image that fills the square from -1 to 1."""

    def __init__(self, points: Array) -> None:
        self.head = 1 / (0.14 + max(1.0, float(np.hypot(*points.T).max())))
        self.points = points * self.head
        side = np.linspace(-1, 1, _PIXELS)
        grid = np.stack(np.meshgrid(side, -side), axis=-1).reshape(-1, 2)
        basis = _spline(self.points, self.points)
        system = np.vstack([basis, np.pad(basis[:, -3:].T, ((0, 0), (0, 3)))])
        self._matrix = _spline(self.points, grid) @ np.linalg.pinv(system)[:, : len(points)]
        # Far from the electrodes the spline would only be guessing.
        directions = np.array([np.sin(_ANGLES), np.cos(_ANGLES)])
        reach = (self.points @ directions).max(axis=0) + 0.14 * self.head
        self._outside = (grid @ directions > reach).any(axis=1)

    def image(self, weights: Array) -> Array:
        """Interpolate the weights as shares of the largest."""
        values = self._matrix @ (weights / (np.abs(weights).max() or 1))
        return np.where(self._outside, np.nan, values).reshape(_PIXELS, _PIXELS)

    def decorate(self, ax: Axes, centres: Array) -> list[Any]:
        """Draw the head, its nose and the electrodes about each centre."""
        nose = [[np.nan] * 2, [-0.15, 0.99], [0, 1.14], [0.15, 0.99], [np.nan] * 2]
        outline = self.head * np.vstack([np.column_stack([np.sin(_ANGLES), np.cos(_ANGLES)]), nose])
        lines, dots = ((centres[:, None] + p).reshape(-1, 2).T for p in (outline, self.points))
        size = 2.2 if len(centres) < 20 else 1.4
        ax.set_axis_off()
        return [*ax.plot(*lines, color="0.15", lw=0.9), *ax.plot(*dots, "k.", ms=size, mew=0)]


def show(ax: Axes, image: Array, extent: tuple[float, float, float, float]) -> AxesImage:
    """Draw maps with their colour bar."""
    drawn = ax.imshow(image, cmap="RdBu_r", vmin=-1, vmax=1, extent=extent, interpolation="nearest")
    bar = ax.inset_axes((1.03, 0.15, 0.04 / max(extent[1] / 4, 1), 0.7))
    ax.figure.colorbar(drawn, cax=bar, ticks=[-1, 0, 1], label=WEIGHT_LABEL)
    return drawn


def scalp_maps(
    fit: "Unmixing",
    positions: Positions = None,
    *,
    components: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a grid of the components' maps, seen from above with the nose up.

    Args:
        fit: The result of `ica`.
        positions: (x, y) by channel name, as from `io.positions`, or channels × 2. By default
            they follow from standard channel names.
        components: The components' numbers; by default the first 72.
        ax: The axes to draw on.
    """
    numbers = chosen(fit.n_components, components, 72)
    channels, points = placed(fit, positions)
    if len(channels) < 3:
        raise InputError(
            "The channels' positions are unknown; pass positions=im.io.positions(...)."
        )
    scalp = Scalp(points)
    across = min(len(numbers), max(int(np.ceil(np.sqrt(2 * len(numbers)))), 7))
    down = -(-len(numbers) // across)
    above, beside = _PIXELS // 4, _PIXELS // 20
    tiles = np.full((down * across, _PIXELS + above, _PIXELS + 2 * beside), np.nan, np.float32)
    for tile, number in zip(tiles, numbers, strict=False):
        tile[above:, beside:-beside] = scalp.image(fit.mixing[channels, number])
    height, width = 2 * np.array(tiles.shape[1:]) / _PIXELS
    rows, columns = np.divmod(np.arange(len(numbers)), across)
    centres = np.column_stack([width * (columns + 0.5), 1 - height * (rows + 1)])
    ax = axes(ax)
    show(
        ax,
        np.block([list(row) for row in np.split(tiles, down)]),
        (0, width * across, -height * down, 0),
    )
    scalp.decorate(ax, centres)
    for number, (x, y) in zip(numbers, centres, strict=True):
        ax.text(x - 1, y + 0.9, str(number), fontsize="small", va="bottom")
    ax.set_title("Scalp maps by component")
    return ax
