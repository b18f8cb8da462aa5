"""`optimal_population`: check the request, choose a regime, and report."""

import math
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._core import checks
from ..._core.checks import Seed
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
from .checkpoints import first_state
from .layer import CentreSurround, Filters, FreeFilters, TunableLayer
from .linear import best_linear, has_even_noise
from .locality import localised
from .optimisers import search
from .plan import ConditionalPlan, ContrastPlan, choose_family, choose_plan
from .problem import (
    PopulationProblem,
    bulk_moments,
    checked_problem,
    hold_out,
    stimulus_ceiling,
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
    total_rate: float | None = None,
    max_variance: float | None = None,
    input_noise: ArrayLike = 0,
    drive_noise: Any = 0,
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

    The true information is maximised: by quadrature in one or two dimensions, and otherwise by a
    search that draws samples. Linear neurons under `max_variance` have a closed form,
    water-filling. Ctrl-C ends a search and returns the best so far.

    Args:
        stimulus: A SciPy distribution, an object of `im.stimuli`, or an array or data frame with
            one sample to a row.
        n_neurons: The size of the population.
        noise: A model of `im.noise`, or the deviation B of Gaussian noise. For correlated noise,
            give `im.noise.Gaussian(covariance=...)`.
        min_rate: The least rate. Like the next two, a number or one per neuron.
        max_rate: The greatest rate.
        mean_rate: The most that each rate may average, with input and drive noise.
        total_rate: The most that the sum of all rates may average. The search shares it out.
        max_variance: In place of those four, the variance of each linear neuron's rate.
        input_noise: The deviation of noise added to x, as a number or one per input.
        drive_noise: The deviation of noise added to each neuron's own A x + b, or its covariance
            matrix. Staircases and splines have filters of unit length, so for them it is in the
            stimulus's units.
        family: "staircase", "binary", "smooth", "equalizer", or a curve of `im.tuning` (a name,
            an object or a function). By default a staircase, or a spline where that would need
            many steps or noise would blur them; with the stand-in a spline under `max_rate`, and
            softplus under `mean_rate` alone.
        polarity: "on", "rising" or +1, or "off", "falling" or −1, in any letter case, for all
            neurons or for each; None leaves one free. It is the sign of a free filter's summed
            weights, or of a centre. Curves rise with the drive.
        filters: "free", or "centre-surround" with free positions, widths and surround strengths.
            By default half of the centres are ON.
        image_shape: The rows and columns of each sample, for "centre-surround". By default square.
        method: "auto" or "exact" for the true information, or "stochastic" for the objective of
            Karklin and Simoncelli (2011), which stands in for it.
        starts: How many starts to try.
        steps: The length of a search that draws samples. More give a slightly better result.
        checkpoint: A file in which the search is saved as it goes, and from which it resumes.
        device: A PyTorch device such as "cuda", for the search's determinants.
        rng: A seed or generator.
        progress: Whether to show a bar on long runs. By default, on a terminal or in a notebook.

    Returns:
        The encoder, which meets the limits; its true `information`; and `gap`, the distance from
        the lower bound on that to a true upper bound. `objective` is the value of what a search
        that draws samples has maximised. From 200 continuous samples of over two dimensions, a
        tenth is left out of the search, and the result is measured on those.

    Raises:
        InputError: If there is no limit, or the limits cannot be met.
    """
    rates = (min_rate, max_rate, mean_rate, total_rate)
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
        limited = np.any(min_rate) or any(rate is not None for rate in rates[1:])
        if limited or shape or not (kind is None or (isinstance(kind, Curve) and kind.is_linear)):
            raise InputError(
                "max_variance is for linear neurons with free filters, whose rates have no bounds; "
                "leave out either it, or the other limits, family and filters."
            )
        return _linear(problem, checks.positive(max_variance, "max_variance"), generator, progress)
    if n_neurons == problem.stimulus.dimension == 1 and method != "stochastic":
        return _lone(problem, kind, generator, progress)

    space = white_space(*bulk_moments(problem.stimulus), problem.input_noise)
    stand_in, stepped = method == "stochastic", kind in ("binary", "staircase")
    if stand_in and problem.noise.is_correlated:
        raise InputError(
            "The stand-in needs output noise that is independent across neurons; leave method out."
        )
    seen, unseen = (problem, problem.stimulus) if space.rank <= 2 else hold_out(problem)
    if seen is not problem:
        space = white_space(*bulk_moments(seen.stimulus), problem.input_noise)
    fields: Filters = (
        CentreSurround(space, shape, n_neurons) if shape else FreeFilters(space, problem.polarity)
    )
    layer = TunableLayer(seen, space, fields, choose_family(problem, space, kind, stand_in))
    plan = choose_plan(layer, stand_in, stepped, steps, device)
    starts = plan.starts = starts or plan.starts
    store = None if checkpoint is None else Checkpoint(checkpoint, "optimal_population")
    state = first_state(store, plan, f"{kind!r}, {shape!r}", int(generator.integers(2**62)))
    parameters, shortfall = search(plan.optimiser, plan.initial, starts, state, store, progress)
    if shortfall:
        advice = "Run it again to resume." if store else "The result is the best so far."
        advice = advice if "interrupted" in shortfall else "Raise steps= or starts= to go further."
        warn(f"The search for the best population {shortfall}. {advice}", ConvergenceWarning)

    parameters = parameters[:, : len(layer.step_sizes)]
    if not (shape or stand_in):
        parameters = localised(layer, parameters)
    encoder = replace(layer, problem=problem).within_limits(parameters)
    value = objective(encoder, unseen, problem.stimulus, device) / LN2 if stand_in else None
    notes = [
        "Maximised the objective of Karklin and Simoncelli, a stand-in for the information."
        if stand_in
        else f"Maximised the true information, from {starts} start{'s' if starts > 1 else ''}."
    ]
    if kind == "equalizer" or (stand_in and stepped):
        encoder = _recurved(problem, encoder, str(kind), generator)
        notes.append(f"The filters were found with smooth curves, then given {kind} ones.")
    if seen is not problem:
        notes.append("The result was measured on samples that the search did not see.")
    measured = information(encoder, unseen, rng=generator, progress=progress)
    gap = max(min(problem.summed_capacities, stimulus_ceiling(problem)) - measured.lower, 0.0)
    value = measured.bits if isinstance(plan, ConditionalPlan | ContrastPlan) else value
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


def _linear(
    problem: PopulationProblem, variance: float, rng: Seed, progress: bool | None
) -> Optimum:
    encoder = best_linear(problem, variance)
    measured = information(encoder, problem.stimulus, rng=rng, progress=progress)
    own = problem.output_split[0].variance(np.zeros(problem.n_neurons))
    capacities = np.log1p(variance / own) / 2
    gap = max(min(capacities.sum() / LN2, stimulus_ceiling(problem)) - measured.lower, 0.0)
    if not has_even_noise(problem):
        note = "The best linear neurons found for a Gaussian stimulus of this covariance."
    elif problem.stimulus.gaussian_factor is None:
        note = "Water-filling: the best linear neurons for a Gaussian stimulus of this covariance."
    else:
        note = "Water-filling: no linear neurons carry more."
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
        limits = problem.limits.neuron(i)
        if problem.shares_budget:  # Each keeps what the search gave it.
            used = limits.spending(encoder.neuron(i), problem.stimulus) * limits.budget
            limits = replace(limits, mean_rate=limits.min_rate + used)
        alone = PopulationProblem(
            drive,
            problem.noise.neuron(i),
            Limits.of_population([limits]),
            np.linalg.norm([row * problem.input_noise], axis=1),
            problem.drive_noise[i : i + 1],
            np.ones(1, int),
        )
        curves += _lone(alone, family, rng, False).encoder.curves
    return problem.encoder(weights, curves, np.zeros(len(weights)))
