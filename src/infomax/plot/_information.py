"""Pictures of amounts of information, and of the distributions behind them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from .._core import checks
from .._core.errors import InputError
from .._core.results import Information, with_error
from ._axes import BLUE, GREY, axes

if TYPE_CHECKING:  # So that a picture does not load the verbs of the others.
    from .._measure.density import ResponseDensity
    from .._measure.physiology import SpecificInformation
    from .._optimise.capacity import Capacity

_VISIBLE = 1e-4  # Of the highest density; far below one pixel.


def information(result: Information, *, ax: Axes | None = None) -> Axes:
    """Draw a measurement with its 95% bounds, below the terms that sum to it."""
    ax = axes(ax)
    ax.barh(list(result.terms), list(result.terms.values()), color=GREY, height=0.6)
    ax.barh(["Information"], [result.bits], color=BLUE, height=0.6)
    top = min(result.upper, max(3 * abs(result.bits), result.lower + 1))  # A bound may be infinite.
    row = len(result.terms)
    ax.plot([result.lower, top], [row, row], "k|-")
    ax.axvline(0, color="k", linewidth=0.5)
    title = f"{with_error(result.bits, result.error)} bits ({result.method})"
    ax.set(xlabel="Bits", title=title, ylim=(row + 1, -1))
    return ax


def information_against_noise(
    levels: ArrayLike,
    results: Sequence[Information],
    *,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one measurement for each noise level, with their 95% bounds as a band."""
    noise, ax = checks.finite(levels, "levels", [1]), axes(ax)
    if len(noise) != len(results):
        raise InputError(f"There are {len(noise)} noise levels but {len(results)} results.")
    bits, lower, upper = np.array([(r.bits, r.lower, r.upper) for r in results]).T
    (line,) = ax.plot(noise, bits, label=label)
    ax.fill_between(noise, lower, upper, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.set(xscale="log", xlabel="Noise, B (units of the response)", ylabel="Information (bits)")
    if label:
        ax.legend(frameon=False)
    return ax


def capacity(result: "Capacity", *, ax: Axes | None = None) -> Axes:
    """Draw the rates that reach the capacity, and how often each is used."""
    ax = axes(ax)
    ax.vlines(result.levels, 0, result.probabilities, color=BLUE)
    ax.plot(result.levels, result.probabilities, ".", color=BLUE)
    title = f"Capacity {result.bits:.4f} bits, on {len(result.levels)} levels"
    ax.set(xlabel="Rate (in the unit of the limits)", ylabel="Probability", title=title)
    ax.set_ylim(bottom=0)
    return ax


def density(result: "ResponseDensity", *, ax: Axes | None = None) -> Axes:
    """Draw the distribution of a neuron's response."""
    ax = axes(ax)
    step: Literal["mid"] | None = "mid" if result.discrete else None
    ax.fill_between(result.responses, result.density, step=step, color=BLUE, linewidth=0.5)
    if result.discrete:
        ax.set(xlabel="Count (spikes)", ylabel="Probability")
    else:
        ax.set(xlabel="Response", ylabel="Density (per unit of response)")
    visible = result.responses[result.density > _VISIBLE * result.density.max()]
    ax.set_ylim(bottom=0)
    if visible[0] < visible[-1]:  # Heavy tails would leave the bulk a sliver.
        margin = 1 if result.discrete else 0
        ax.set_xlim(visible[0] - margin, visible[-1] + margin)
    return ax


def specific_information(result: "SpecificInformation", *, ax: Axes | None = None) -> Axes:
    """Draw the stimulus-specific information, with its error as a band."""
    ax = axes(ax)
    ax.plot(result.at, result.bits, color=BLUE)
    band = result.bits - result.error, result.bits + result.error
    ax.fill_between(result.at, *band, color=BLUE, alpha=0.2, linewidth=0)
    ax.set(xlabel="Stimulus", ylabel="Stimulus-specific information (bits)")
    return ax
