"""`optimal_population`: check the request, choose a regime, and report."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._core import checks
from ..._core.checks import Array, Seed
from ..._core.devices import to_device
from ..._core.errors import ConvergenceWarning, InputError, warn
from ..._core.files import Checkpoint
from ..._core.results import LN2
from ..._encoder import Encoder
from ..._measure.api import information
from ...stimuli import Samples
from ...tuning import Curve
from ..families import checked_family
from ..limits import Limits
from ..optimum import Optimum
from ..tuning import optimal_tuning
from .layer import CentreSurround, Filters, FreeFilters, TunableLayer
from .linear import water_fill
from .optimisers import search
from .plan import Plan, choose_family, is_tractable
from .problem import (
    PopulationProblem,
    WhiteSpace,
    bulk_moments,
    checked_problem,
    hold_out,
    stimulus_ceiling,
    summed_capacities,
    white_space,
)
from .surrogate import objective


def optimal_population(
    stimulus: object,
    n_neurons: int,
    *,
    noise: object,
    min_rate: ArrayLike = 0,
    max_rate: ArrayLike | None = None,
    mean_rate: ArrayLike | None = None,
    max_variance: float | None = None,
    input_noise: ArrayLike = 0,
    drive_noise: ArrayLike = 0,
    family: object = None,
    polarity: str | int | Sequence[str | int | None] | None = None,
    filters: str = "free",
    image_shape: tuple[int, int] | None = None,
    method: str = "auto",
    starts: int | None = None,
    steps: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    device: Any = None,
    rng: Seed = 0,
    progress: bool | None = None,
) -> Optimum:
    """Find the filters, thresholds and curves with which neurons carry the most information.

    With few neurons or few dimensions the true information is maximised, from several starts.
    With many of both, or with very little noise, a stochastic optimiser maximises the objective
    of Karklin and Simoncelli (2011) in its place. Linear neurons under `max_variance` have a
    closed form, water-filling. Ctrl-C ends a search and returns the best so far.

    Args:
        stimulus: A SciPy distribution, an object of `im.stimuli`, or an array or data frame with
            one sample to a row.
        n_neurons: The size of the population.
        noise: A model of `im.noise`, independent across neurons, or the deviation B of Gaussian
            noise.
        min_rate: The least rate. Like the next two, a number or one per neuron.
        max_rate: The greatest rate.
        mean_rate: The most that each rate may average, with input and drive noise.
        max_variance: In place of those three, the variance of each linear neuron's rate.
        input_noise: The deviation of noise added to x, as a number or one per input.
        drive_noise: The deviation of noise added to each neuron's own A x + b. Staircases and
            splines have filters of unit length, so for them it is in the stimulus's units.
        family: "staircase", "binary", "smooth", "equalizer", or a curve of `im.tuning` (a name,
            an object or a function). By default a staircase, or a spline where that would need
            many steps; with the stochastic optimiser a spline under `max_rate`, and softplus
            under `mean_rate` alone.
        polarity: "on", "rising" or +1, or "off", "falling" or −1, in any letter case, for all
            neurons or for each; None leaves one free. It is the sign of a free filter's summed
            weights, or of a centre. Curves rise with the drive.
        filters: "free", or "centre-surround" with free positions, widths and surround strengths.
            By default half of the centres are ON.
        image_shape: The rows and columns of each sample, for "centre-surround". By default square.
        method: "auto", "exact" for the true information, or "stochastic" for the stand-in.
        starts: How many starts to try.
        steps: The length of a search that draws samples. More give a slightly better result.
        checkpoint: A file in which the search is saved as it goes, and from which it resumes.
        device: A PyTorch device such as "cuda", for the stochastic optimiser's matrix work.
        rng: A seed or generator.
        progress: Whether to show a bar on long runs. By default, on a terminal or in a notebook.

    Returns:
        The encoder, which meets the limits; its true `information`; and `gap`, the distance from
        the lower bound on that to a true upper bound. `objective` is the stand-in's value, if one
        was used. From 200 continuous samples of over two dimensions, a tenth is left out of the
        search, and the result is measured on those.

    Raises:
        InputError: If there is no limit, or the limits cannot be met.
    """
    rates = (min_rate, max_rate, mean_rate)
    linear = max_variance is not None
    problem = checked_problem(
        stimulus, n_neurons, noise, None if linear else rates, input_noise, drive_noise, polarity
    )
    kind = checked_family(family)
    shape = _checked_image_shape(filters, image_shape, problem.stimulus.dimension)
    checks.choice(method, "method", ("auto", "exact", "stochastic"))
    starts = None if starts is None else checks.whole(starts, "starts")
    steps = None if steps is None else checks.whole(steps, "steps")
    to_device(np.zeros(1), device)
    generator = checks.generator(rng)

    if linear:
        limited = np.any(min_rate) or max_rate is not None or mean_rate is not None
        if limited or shape or not (kind is None or (isinstance(kind, Curve) and kind.is_linear)):
            raise InputError(
                "max_variance is for linear neurons with free filters, whose rates have no bounds; "
                "leave out either it, or the other limits, family and filters."
            )
        return _linear(problem, checks.positive(max_variance, "max_variance"), generator, progress)
    if n_neurons == problem.stimulus.dimension == 1 and method != "stochastic":
        return _lone(problem, kind, generator, progress)

    space = white_space(*bulk_moments(problem.stimulus), problem.input_noise)
    exact = method != "stochastic" and is_tractable(problem, space, kind in ("binary", "staircase"))
    if method == "exact" and not exact:
        raise InputError(
            "These neurons can tell too many stimuli apart for the true information to be "
            "maximised; use fewer neurons or inputs, more noise, or method='stochastic'."
        )
    seen, unseen = (problem, problem.stimulus) if space.rank <= 2 else hold_out(problem)
    if seen is not problem:
        space = white_space(*bulk_moments(seen.stimulus), problem.input_noise)
    fields: Filters = (
        CentreSurround(space, shape, n_neurons) if shape else FreeFilters(space, problem.polarity)
    )
    layer = TunableLayer(seen, space, fields, choose_family(problem, kind, exact))
    plan = Plan(layer, exact, steps, device)

    starts = starts or plan.starts
    store = None if checkpoint is None else Checkpoint(checkpoint, "optimal_population")
    settings = (n_neurons, problem.noise, kind, shape, exact, starts, plan.optimiser.length(True))
    saved = _resumed(store, problem, space, settings) if store else None
    seed = int(generator.integers(2**62))
    parameters, shortfall = search(
        plan.optimiser, plan.initial, starts, seed, store, saved, progress
    )
    if shortfall:
        advice = "Run it again to resume." if store else "The result is the best so far."
        advice = advice if "interrupted" in shortfall else "Raise steps= or starts= to go further."
        warn(f"The search for the best population {shortfall}. {advice}", ConvergenceWarning)

    encoder = replace(layer, problem=problem).within_limits(parameters)
    value = None if exact else objective(encoder, unseen, problem.stimulus, device) / LN2
    notes = [
        f"Maximised the true information, from {starts} start{'s' if starts > 1 else ''}."
        if exact
        else "Maximised the objective of Karklin and Simoncelli, a stand-in for the information."
    ]
    if kind == "equalizer" or (not exact and kind in ("binary", "staircase")):
        encoder = _recurved(problem, encoder, str(kind), generator)
        notes.append(f"The filters were found with smooth curves, then given {kind} ones.")
    if seen is not problem:
        notes.append("The result was measured on samples that the search did not see.")
    measured = information(encoder, unseen, rng=generator, progress=progress)
    gap = max(min(summed_capacities(problem), stimulus_ceiling(problem)) - measured.lower, 0.0)
    return Optimum(encoder, measured, gap, not shortfall, value, tuple(notes))


def _checked_image_shape(filters: object, shape: Any, inputs: int) -> tuple[int, int] | None:
    """Return the rows and columns that centre–surround filters lie on, or None for free ones."""
    if isinstance(filters, str):
        filters = filters.replace("center", "centre").replace("_", "-")
    free = checks.choice(filters, "filters", ("free", "centre-surround")) == "free"
    if shape is None and free:
        return None
    sides = (math.isqrt(inputs),) * 2 if shape is None else shape
    if np.shape(sides) == (2,):
        rows, columns = (checks.whole(side, "Each side of image_shape") for side in sides)
        if rows * columns == inputs:
            return None if free else (rows, columns)
    raise InputError(
        f"image_shape must be the rows and columns of the {inputs} inputs, but is {shape!r}."
    )


def _resumed(
    store: Checkpoint, problem: PopulationProblem, space: WhiteSpace, settings: object
) -> dict[str, Array] | None:
    """Return the search's saved state, if there is one. The covariance stands for the stimulus."""
    limits = problem.limits
    numbers = [limits.min_rate, limits.room, limits.budget, problem.polarity]
    numbers += [problem.input_noise, problem.drive_noise, np.abs(space.covariance).sum(axis=0)]
    text = re.sub(" at 0x[0-9a-f]+", "", repr(settings))  # A function's address varies.
    fingerprint = {"text": text, "numbers": np.concatenate(numbers)}
    return store.resume(fingerprint, partial(np.allclose, rtol=1e-9, atol=0))


def _linear(
    problem: PopulationProblem, variance: float, rng: Seed, progress: bool | None
) -> Optimum:
    encoder = water_fill(problem, variance)
    measured = information(encoder, problem.stimulus, rng=rng, progress=progress)
    capacities = np.log1p(variance / problem.noise.variance(np.zeros(problem.n_neurons))) / 2
    gap = max(min(capacities.sum() / LN2, stimulus_ceiling(problem)) - measured.lower, 0.0)
    note = (
        "Water-filling: no linear neurons carry more."
        if problem.stimulus.gaussian_factor is not None
        else "Water-filling: the best linear neurons for a Gaussian stimulus of this covariance."
    )
    return Optimum(encoder, measured, gap, True, notes=(note,))


def _lone(
    problem: PopulationProblem, family: str | Curve | None, rng: Seed, progress: bool | None
) -> Optimum:
    """One neuron with one input has a solver of its own, with a tighter gap."""
    best = optimal_tuning(
        problem.stimulus,
        problem.noise.neuron(0),
        **asdict(problem.limits.neuron(0)),
        family=family,
        polarity=int(problem.polarity[0]) or None,
        input_noise=problem.input_noise[0],
        drive_noise=problem.drive_noise[0],
        rng=rng,
        progress=progress,
    )
    found = best.encoder
    return replace(best, encoder=problem.encoder(found.matrix, found.curves, found.bias))


def _recurved(problem: PopulationProblem, encoder: Encoder, family: str, rng: Seed) -> Encoder:
    """Keep the filters, and give each neuron the curve of `family` that is best for it alone."""
    weights = encoder.matrix / np.linalg.norm(encoder.matrix, axis=1, keepdims=True)
    curves: list[Curve] = []
    for i, row in enumerate(weights):
        drive = problem.stimulus.project(row) or Samples(problem.stimulus.sample(100_000, 0) @ row)
        alone = PopulationProblem(
            drive,
            problem.noise.neuron(i),
            Limits.of_population([problem.limits.neuron(i)]),
            np.linalg.norm([row * problem.input_noise], axis=1),
            problem.drive_noise[i : i + 1],
            np.ones(1, int),
        )
        curves += _lone(alone, family, rng, False).encoder.curves
    return problem.encoder(weights, curves, np.zeros(len(weights)))
