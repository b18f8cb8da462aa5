"""Maximise the likelihood of whitened data, which is the information as the noise vanishes.

Learned densities, which have many optima, are first annealed on small batches. Every fit then
descends to the nearest optimum, on a subsample that grows to all the data, and at the end of each
stage looks for a way out to a better one.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from .._core.checks import Array
from .._core.progress import Progress
from ..tuning import Curve
from .annealing import anneal
from .backend import threads
from .densities import DENSITIES, Density, LearnedDensity
from .descent import Descent, DescentState, Iterate, Tolerance
from .escapes import apart_by_events, off_saddles, to_lower_entropy
from .passes import Feed, mean_loss, unit_rows

_TOL = 0.05
"""In sampling errors. Stopping this far from the optimum adds 0.25% to the weights' variance."""
_STAGE_TOL = 0.4
"""A subsample's optimum is itself most of a sampling error away from that of the next."""
_MAX_ITER = 2000
"""Only a guard: the slowest fits in the benchmarks take some hundreds of steps."""
_PER_WEIGHT, _PER_WEIGHT_ANNEALED = 3, 20
"""With fewer samples for each weight, a subsample's optimum says little about that of the whole,
or less than annealing has found."""
_FEWEST_SAMPLES = 4000
"""A pass over fewer costs mostly overhead, so a stage on them saves nothing."""
_GROWTH = 4
"""Each subsample is this many times the last, which halves its sampling error."""
_NEAR_ON_SAMPLE = 4
"""A start that is this many sampling errors from a subsample's optimum is not near the whole's."""
_JUDGED_SAMPLES = 10_000
"""Entropies from so many samples are good to about 0.01 nats, which is what escapes must gain."""
_MOST_ESCAPES = 10
"""A guard against cycles. One escape turns many pairs at once."""
_ANNEALING = -1
"""The number of the stage before the descent."""
_PREFIX = "solver."
"""Of the solver's keys in a checkpoint."""


@dataclass(frozen=True, eq=False)
class Separation:
    """An optimum, in the whitened space of the feed.

    Attributes:
        unmixing: Gives sources of unit variance.
        gains: The density is that of `gains × sources`.
        density: The density of each source.
        rounding: The covariance of the rounding noise.
        loss: The negative log-likelihood, in nats per sample.
        gradient: The largest entry of the relative gradient.
        converged: Whether the optimum was reached.
        n_iter: The number of steps.
        noise_corrected: Whether the optimum was then corrected for sensor noise.
    """

    unmixing: Array
    gains: Array
    density: Density
    rounding: Array
    loss: float
    gradient: float
    converged: bool
    n_iter: int
    noise_corrected: bool = False

    @property
    def weights(self) -> Array:
        """The unmixing matrix at the scales that the density expects."""
        return self.gains[:, None] * self.unmixing

    def curves(self) -> Curve | tuple[Curve, ...]:
        """Return the f for which the neurons respond with f(gains × sources)."""
        return self.density.curves(len(self.gains))

    def arranged(self, order: Array, signs: Array) -> Self:
        """Return the same optimum with the sources `signs × sources[order]`."""
        return replace(
            self,
            unmixing=signs[:, None] * self.unmixing[order],
            gains=self.gains[order],
            density=self.density.arranged(order, signs),
        )


class _Place(NamedTuple):
    """How far a fit has come: all that a checkpoint holds."""

    unmixing: Array
    density: Density
    stage: int
    n_iter: int

    def packed(self) -> dict[str, Array]:
        state = {"unmixing": self.unmixing, "counts": np.array([self.stage, self.n_iter])}
        return {_PREFIX + name: value for name, value in (state | self.density.arrays()).items()}

    @classmethod
    def unpacked(cls, saved: Mapping[str, Array], density: Density) -> Self:
        arrays = {name: saved[_PREFIX + name] for name in density.arrays()}
        stage, n_iter = map(int, saved[_PREFIX + "counts"])
        return cls(saved[_PREFIX + "unmixing"], replace(density, **arrays), stage, n_iter)


def solve(
    feed: Feed,
    tuning: str = "learned",
    *,
    tol: float | None = None,
    max_iter: int | None = None,
    start: Array | None = None,
    rounding: Array | None = None,
    progress: bool | None = None,
    resume: Mapping[str, Array] | None = None,
    on_step: Callable[[dict[str, Array]], None] | None = None,
) -> Separation:
    """Return the optimum that is reached from `start`, by default the identity.

    `rounding` is the covariance of the rounding noise. After each step, `on_step` gets the state,
    from which another call can `resume`.
    """
    n, max_iter = feed.n_components, max_iter or _MAX_ITER
    density, final = DENSITIES[tuning].initial(n), _tolerance(tol)
    rounding = np.zeros((n, n)) if rounding is None else rounding
    sizes = _stage_sizes(feed, density)
    last = len(sizes) - 1

    @cache
    def sample(size: int) -> Feed:
        return feed if size >= feed.n_samples else feed.subsample(size)

    def report(place: _Place, status: str) -> None:
        bar.update(place.n_iter, status)
        if on_step:
            on_step(place.packed())

    with threads(), Progress("ICA", progress) as bar:
        unmixing = np.eye(n) if start is None else unit_rows(start)
        place, point = _Place(unmixing, density, _ANNEALING if density.learned else 0, 0), None
        if resume is not None:
            place = _Place.unpacked(resume, density)
        elif start is not None and place.stage < last:
            point, near = _is_near_optimum(place, sample(sizes[0]), feed, rounding)
            place = _Place(point.unmixing, point.density, last if near else place.stage, 0)

        if place.stage == _ANNEALING:
            rounds = anneal(feed, place.unmixing, place.density, rounding, place.n_iter)
            for unmixing, density in islice(rounds, max(max_iter - place.n_iter, 0)):
                place = _Place(unmixing, density, _ANNEALING, place.n_iter + 1)
                report(place, "annealing")

        for stage in range(min(max(place.stage, 0), last), last + 1):
            descent = Descent(sample(sizes[stage]), rounding)
            aim = final if stage == last else Tolerance(final.gradient, _STAGE_TOL)
            first = descent.start(place.unmixing, place.density, place.n_iter, point)
            for state in _descend(descent, descent.rescaled(first), aim, max_iter, sample):
                point, stepped = state.point, state.n_iter > place.n_iter
                place = _Place(point.unmixing, point.density, stage, state.n_iter)
                if stepped:
                    report(place, f"gradient {point.largest:.1e} on {sizes[stage]:,} samples")
        return _separation(descent, state, final)


def solve_pinned(
    feed: Feed,
    fit: Separation,
    start: Array,
    pinned: Array,
    tol: float | None,
    max_iter: int | None,
) -> Separation:
    """Go on from `fit` at `start`, and descend with the maps of the `pinned` components fixed."""
    descent = Descent(feed, fit.rounding, pinned)
    first = descent.start(unit_rows(start), LearnedDensity.initial(len(start)), fit.n_iter)
    return _finished(descent, first, tol, max_iter)


def solve_silent(
    feed: Feed, fit: Separation, tol: float | None, max_iter: int | None
) -> Separation:
    """Go on from `fit` for as long as a pair of mostly silent sources can be turned apart."""
    descent = Descent(feed, fit.rounding)
    for _ in range(_MOST_ESCAPES):
        spent = fit.n_iter >= (max_iter or _MAX_ITER)
        if spent or (turned := apart_by_events(feed, fit.weights)) is None:
            break
        fit = _finished(descent, descent.start(turned, fit.density, fit.n_iter), tol, max_iter)
    return fit


def _finished(
    descent: Descent, first: DescentState, tol: float | None, max_iter: int | None
) -> Separation:
    for state in descent.run(first, _tolerance(tol), max_iter or _MAX_ITER):  # noqa: B007
        pass
    return _separation(descent, state, _tolerance(tol))


def _tolerance(tol: float | None) -> Tolerance:
    return Tolerance(tol, 0) if tol else Tolerance(0, _TOL)


def _stage_sizes(feed: Feed, density: Density) -> list[int]:
    """Return the number of samples in each stage of the descent."""
    per_weight = _PER_WEIGHT_ANNEALED if density.learned else _PER_WEIGHT
    sizes, fewest = [feed.n_samples], max(per_weight * feed.n_components**2, _FEWEST_SAMPLES)
    while (size := sizes[0] // _GROWTH) >= fewest:
        sizes.insert(0, size)
    # Annealing takes the place of the smallest.
    return sizes[1:] if density.learned and len(sizes) > 1 else sizes


def _is_near_optimum(
    place: _Place, sample: Feed, feed: Feed, rounding: Array
) -> tuple[Iterate, bool]:
    """Scale a start, and say if it is within sampling error, so that early stages would spoil it.

    The `sample` turns most starts down cheaply.
    """
    unmixing, density, point = place.unmixing, place.density, None
    for part, errors in ((sample, _NEAR_ON_SAMPLE), (feed, 1)):
        descent = Descent(part, rounding)
        point = descent.rescaled(descent.start(unmixing, density, 0, point)).point
        unmixing, density = point.unmixing, point.density
        if point.distance > errors:
            return point, False
    assert point
    return point, True


def _descend(
    descent: Descent,
    state: DescentState,
    tol: Tolerance,
    max_iter: int,
    sample: Callable[[int], Feed],
) -> Iterator[DescentState]:
    """Yield each state on the way to an optimum from which no escape is found."""
    feed, rounding = descent.feed, descent.rounding
    for escapes in range(_MOST_ESCAPES + 1):
        for state in descent.run(state, tol, max_iter):  # noqa: B020
            yield state
        if escapes == _MOST_ESCAPES or state.n_iter >= max_iter:
            return
        point = state.point
        if point.density.learned:
            better = to_lower_entropy(
                feed, sample(_JUDGED_SAMPLES), point.unmixing, point.density, rounding
            )
        else:
            better = off_saddles(feed, point.unmixing, point.density, point.hessian.curvature)
        if better is None:
            return
        state = descent.start(better, point.density, state.n_iter)


def _separation(descent: Descent, state: DescentState, tol: Tolerance) -> Separation:
    point = state.point
    gains = np.linalg.norm(point.unmixing, axis=1)
    return Separation(
        unmixing=point.unmixing / gains[:, None],
        gains=gains,
        density=point.density,
        rounding=descent.rounding,
        loss=mean_loss(descent.feed, point.unmixing, point.density),
        gradient=point.largest,
        converged=point.meets(tol),
        n_iter=state.n_iter,
    )
