"""Upper bounds on what any population within the limits could carry."""

from functools import cache

import numpy as np
from scipy.special import entr

from ..._core.results import LN2
from ...stimuli import Discrete, Samples
from ..capacity import capacity_bound
from .problem import Problem
from .space import white_space


def summed_capacities(problem: Problem) -> float:
    """Return an upper bound in bits on what the neurons could carry about anything."""
    bound = cache(capacity_bound)  # Most neurons are alike.
    return sum(bound(problem.noise.neuron(i), limits) for i, limits in enumerate(problem.limits))


def stimulus_ceiling(problem: Problem) -> float:
    """Return an upper bound in bits on what this many noisy drives could tell of the stimulus."""
    stimulus, bounds = problem.stimulus, [np.inf]
    if isinstance(stimulus, Discrete):
        bounds.append(entr(stimulus.probabilities).sum())
    elif isinstance(stimulus, Samples) and stimulus.is_discrete:
        bounds.append(np.log(len(stimulus.empirical.values)))
    if problem.input_noise.any() and np.isfinite(stimulus.covariance).all():
        # No stimulus of this covariance passes more through Gaussian noise than a Gaussian one.
        space = white_space(stimulus.mean, stimulus.covariance, problem.input_noise)
        with np.errstate(divide="ignore"):
            bounds.append(np.log1p(space.signal / space.noise)[: problem.n_neurons].sum() / 2)
    return float(min(bounds) / LN2)
