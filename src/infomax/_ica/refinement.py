"""Mend what the likelihood's optimum leaves mixed, and say how much is expected to remain."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._core.checks import Array
from .escapes import pinned_start
from .loudness import allow_for_loudness
from .passes import Feed
from .reliability import Scatter, expected_pairs
from .sensor_noise import allow_for_noise
from .solver import Separation, solve_pinned, solve_silent

_LEVELLED_NOTE = "Flat sources that grow loud together were unmixed with their loudness levelled."


class Refined(NamedTuple):
    """A fit, and what is known of it."""

    fit: Separation
    pairs: Array
    """As in `Reliability`."""
    identified: Array
    """As in `Scatter`."""
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Refinement:
    """The user's options, and whether passes are worth compiling."""

    sensor_noise: bool
    tol: float | None
    max_iter: int | None
    compiled: bool

    def __call__(
        self,
        feed: Feed,
        fit: Separation,
        truncated: bool,
        pulses: tuple[Array, Array] | None = None,
    ) -> Refined:
        """Refine a fit of learned densities, and only judge one of fixed densities.

        The samples are `truncated` if large ones were left out. `pulses` are the whitened patterns
        and the counts that `pinned_start` takes.
        """
        scatter, levelled = Scatter(feed, fit.weights, fit.density), list[tuple[Array, Scatter]]()
        if fit.density.learned and fit.converged and self.sensor_noise:
            fit, scatter = allow_for_noise(feed, fit, scatter)
        measured = fit
        if fit.density.learned and not fit.noise_corrected:
            if (fit := solve_silent(feed, fit, self.tol, self.max_iter)) is not measured:
                measured, scatter = fit, Scatter(feed, fit.weights, fit.density)
            if fit.converged:
                fit, levelled = allow_for_loudness(feed, fit, scatter, self.compiled)
                if (
                    pulses
                    and not levelled
                    and (pinned := pinned_start(feed, fit.unmixing, *pulses))
                ):
                    fit = solve_pinned(feed, fit, *pinned, self.tol, self.max_iter)
        if fit is not measured:
            scatter = Scatter(feed, fit.weights, fit.density)
        pairs = expected_pairs(scatter, fit.noise_corrected, truncated)
        for members, own in levelled:  # Which are judged among themselves by the levelled samples.
            pairs[np.ix_(members, members)] = expected_pairs(own, False, truncated)
        return Refined(fit, pairs, scatter.identified, (_LEVELLED_NOTE,) * bool(levelled))
