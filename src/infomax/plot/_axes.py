"""Axes for the pictures."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._core.errors import InputError
from .._encoder import Encoder

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#c3cad1"


def figure(width: float = 6.4, height: float = 4.0) -> Figure:
    """Return a figure that pyplot does not know of: it opens no window and needs no closing."""
    return Figure(figsize=(width, height), dpi=110, layout="constrained")


def axes(ax: Axes | None, **options: Any) -> Axes:
    """Return the user's axes, or new ones that `plt.show()` and notebooks display."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained", **options)[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def encoder_of(source: object) -> Encoder:
    """Return an encoder, or the one that a result holds."""
    encoder = getattr(source, "encoder", source)
    if not isinstance(encoder, Encoder):
        raise InputError(f"Give an Encoder, or a result with one, not {type(source).__name__}.")
    return encoder
