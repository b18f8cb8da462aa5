"""What the user asked for, its white coordinates, and the most that any answer could carry."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr

from ..._core import checks
from ..._core.checks import Array
from ..._core.errors import InputError
from ..._core.results import LN2
from ..._core.statistics import whiten
from ..._encoder import Encoder
from ...noise import Gaussian, Noise, as_noise
from ...stimuli import Samples, Stimulus, as_stimulus
from ..capacity import capacity_bound
from ..families import checked_polarity
from ..limits import Limits, population_limits

_MOST_NEURONS, _MOST_INPUTS = 512, 4096  # A step costs the cube of the first.
_USUAL_BUDGETS = 8  # Exponential rates pass this many times their mean once in 3,000.
_FAIR_SHARES = 2  # Of a total budget. Information is concave in it, so few neurons take more.
_RARE_DEVIATIONS = 6  # A rate this much higher again is never mistaken for a usual one.
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 100, 10_000  # More would slow the measurement for little.
_DEPENDENT = 1e-12  # A direction with a smaller share of the largest variance is rounding.
_GLITCH = 10  # A sample is one if it lies this many times their width outside the central 99%.


@dataclass(frozen=True)
class PopulationProblem:
    """A stimulus and the neurons that must encode it. Arrays have one entry per neuron or input.

    `polarity` is +1 for ON, −1 for OFF and 0 where it is free. `total_budget` is the most that the
    rates may average together, above their least.
    """

    stimulus: Stimulus
    noise: Noise
    limits: Limits
    input_noise: Array
    drive_noise: Array
    polarity: Array
    drive_correlation: Array | None = None
    total_budget: float = np.inf

    @property
    def n_neurons(self) -> int:
        return len(self.polarity)

    @property
    def shares_budget(self) -> bool:
        return bool(self.total_budget < np.inf)

    @property
    def limits_mean(self) -> bool:
        return bool(np.isfinite(self.limits.budget).any())

    @property
    def fair_budget(self) -> Array:
        """Each neuron's budget, if all have equal shares of the total."""
        return np.minimum(self.limits.budget, self.total_budget / self.n_neurons)

    @cached_property
    def drive_directions(self) -> Array:
        """A factor of the correlations of the drive noise."""
        unit = np.ones((self.n_neurons, 1))
        blank = Encoder(unit, noise=1, drive_noise=1, drive_correlation=self.drive_correlation)
        return blank.drive_noise_factor

    @cached_property
    def noise_correlations(self) -> Array:
        """The correlations of the drive noise, plus those of the output noise."""
        found = self.drive_directions @ self.drive_directions.T
        if self.noise.is_correlated:
            sd = np.sqrt(self.output_covariance.diagonal())
            found = found + self.output_covariance / np.outer(sd, sd)
        return found

    @cached_property
    def output_covariance(self) -> Array:
        """That of additive output noise."""
        factor = self.noise.additive_factor(self.n_neurons)
        return factor @ factor.T

    def unexplained(self, groups: Array) -> Array:
        """Return the covariance of each group's output noise that the other neurons leave open."""
        # Their own rates hide their noise, and vary by about half the range or twice the budget.
        rates = np.diag(np.minimum(self.limits.room / 2, 2 * self.fair_budget) ** 2)
        within = groups[..., None], groups[:, None]
        return np.linalg.inv(np.linalg.inv(self.output_covariance + rates)[within]) - rates[within]

    @cached_property
    def unexplained_noise(self) -> Noise:
        """Independent output noise: the part of each neuron's that the others do not reveal."""
        if not self.noise.is_correlated:
            return self.noise
        variances = self.unexplained(np.arange(self.n_neurons)[:, None]).ravel()
        return Gaussian(np.sqrt(np.maximum(variances, self.output_split[0].variance(variances))))

    @cached_property
    def output_split(self) -> tuple[Noise, Array]:
        """The output noise that is each neuron's own, and a factor of the rest."""
        if not self.noise.is_correlated:
            return self.noise, np.empty((self.n_neurons, 0))
        own, shared = own_and_shared(self.noise.additive_factor(self.n_neurons))
        return Gaussian(own), shared

    @cached_property
    def useful_limits(self) -> Limits:
        """The limits with the highest rate worth using: a limited mean leaves few far above it."""
        limits = self.limits
        budget = np.minimum(limits.budget, _FAIR_SHARES * self.fair_budget)
        usual = limits.min_rate + np.minimum(limits.room, _USUAL_BUDGETS * budget)
        top = self.noise.stabilise(limits.max_rate)  # A binomial's positions end there.
        rare = self.noise.unstabilise(np.fmin(self.noise.stabilise(usual) + _RARE_DEVIATIONS, top))
        return replace(limits, max_rate=np.minimum(limits.max_rate, np.fmax(usual, rare)))

    def span_in(self, noise: Noise) -> Array:
        """Return the useful range of rates, in deviations of `noise`."""
        limits = self.useful_limits
        return noise.stabilise(limits.max_rate) - noise.stabilise(limits.min_rate)

    @cached_property
    def span(self) -> Array:
        """The useful range of rates, in deviations of each neuron's own noise."""
        return self.span_in(self.output_split[0])

    def fair_limits(self, index: int) -> Limits:
        """Return one neuron's limits, with an equal share of the total budget."""
        limits = self.limits.neuron(index)
        fair = limits.min_rate + self.fair_budget[index]
        return replace(limits, mean_rate=fair if fair < limits.max_rate else np.inf)

    @cached_property
    def summed_capacities(self) -> float:
        """An upper bound in bits on what the neurons could carry about anything."""
        bound = cache(capacity_bound)  # Most neurons are alike.
        noise, limits = self.output_split[0], self.limits  # Shared noise can only lose more.
        neurons = [(noise.neuron(i), limits.neuron(i)) for i in range(self.n_neurons)]
        if len(set(neurons)) == 1:  # Capacity is concave in the budget, so equal shares are best.
            return len(neurons) * bound(neurons[0][0], self.fair_limits(0))
        return sum(bound(*neuron) for neuron in neurons)

    def encoder(self, weights: Array, tuning: object, bias: Array) -> Encoder:
        return Encoder(
            weights,
            tuning,
            noise=self.noise,
            bias=bias,
            input_noise=self.input_noise,
            drive_noise=self.drive_noise,
            drive_correlation=self.drive_correlation,
        )


def own_and_shared(factor: Array) -> tuple[Array, Array]:
    """Split Gaussian noise into independent deviations, and a narrow factor of the rest."""
    sd = np.linalg.norm(factor, axis=1)
    variances, axes = np.linalg.eigh(factor @ factor.T / np.outer(sd, sd))
    least = max(variances[0], 0)
    shared = variances - least > _DEPENDENT * variances[-1]
    return sd * np.sqrt(least), sd[:, None] * axes[:, shared] * np.sqrt(variances[shared] - least)


def checked_problem(
    stimulus: object,
    n_neurons: object,
    noise: object,
    rates: tuple[Any, Any, Any, Any] | None,
    input_noise: Any,
    drive_noise: Any,
    polarity: object,
) -> PopulationProblem:
    """Return the problem. `rates` holds the least, greatest, mean and total rate, if any."""
    count, model = checks.whole(n_neurons, "n_neurons"), as_noise(noise)
    law = as_stimulus(stimulus)
    if count > _MOST_NEURONS or law.dimension > _MOST_INPUTS:
        raise InputError(
            f"{count:,} neurons on {law.dimension:,} inputs are too many: the limits are "
            f"{_MOST_NEURONS:,} and {_MOST_INPUTS:,}. Give one sample to a row, or use fewer."
        )
    layout = np.ones((count, law.dimension))
    blank = Encoder(layout, noise=model, input_noise=input_noise, drive_noise=drive_noise)
    if model.is_noiseless:
        raise InputError(
            "Without output noise, a limit on the rate limits nothing; give a small positive "
            "noise, or use im.ica, which solves the noiseless case."
        )
    limits, total = Limits(-np.inf, np.inf, np.inf), np.inf
    if rates:
        limits, total = population_limits(model, count, *rates)
    noises, signs = (blank.input_noise, blank.drive_noise), checked_polarity(polarity, count)
    return PopulationProblem(law, model, limits, *noises, signs, blank.drive_correlation, total)


def hold_out(problem: PopulationProblem) -> tuple[PopulationProblem, Stimulus]:
    """Return the problem to train on, and the stimulus on which to measure the result."""
    samples = problem.stimulus.as_samples
    if not samples or samples.is_discrete or len(samples.values) < 2 * _FEWEST_HELD_OUT:
        return problem, problem.stimulus
    order = np.random.default_rng(0).permutation(len(samples.values))
    unseen, seen = np.split(order, [np.clip(len(order) // 10, _FEWEST_HELD_OUT, _MOST_HELD_OUT)])
    parts = [Samples(samples.values[np.sort(rows)], discrete=False) for rows in (seen, unseen)]
    return replace(problem, stimulus=parts[0]), parts[1]


@dataclass(frozen=True)
class WhiteSpace:
    """The coordinates (x − `centre`) @ `basis`, in order of falling signal-to-noise ratio.

    Along each, the stimulus has variance `signal` and the input noise `noise`, which sum to 1.
    Neither correlates across coordinates. Directions in which nothing varies are left out.
    """

    centre: Array
    basis: Array
    signal: Array
    noise: Array
    covariance: Array  # Of the stimulus with its input noise, in the user's units.

    @property
    def rank(self) -> int:
        return self.basis.shape[1]

    @cached_property
    def dual(self) -> Array:
        """The matrix that takes weights on x to weights on these coordinates."""
        return self.covariance @ self.basis

    def whiten(self, x: Array) -> Array:
        return (x - self.centre) @ self.basis


def white_space(centre: Array, covariance: Array, input_noise: Array) -> WhiteSpace:
    """Return the space of a stimulus with these moments."""
    # A constant column has the variance of its mean's rounding error, not 0.
    varies = np.sqrt(np.diag(covariance)) > 1e-13 * np.abs(centre)
    if not varies.any():
        raise InputError("The stimulus is constant, so no population can carry anything about it.")
    covariance = np.where(np.outer(varies, varies), covariance, 0)
    total = covariance + np.diag(input_noise**2)
    basis = whiten(total, _DEPENDENT).matrix[:, ::-1]
    if input_noise.any():
        basis = basis @ np.linalg.eigh(basis.T * input_noise**2 @ basis)[1]
    basis = basis * np.where(basis.sum(axis=0) < 0, -1, 1)
    signal = np.maximum(((covariance @ basis) * basis).sum(axis=0), 0)
    return WhiteSpace(centre, basis, signal, input_noise**2 @ basis**2, total)


def bulk_moments(stimulus: Stimulus) -> tuple[Array, Array]:
    """Return a centre and a covariance for the bulk of the stimulus, whatever its tails."""
    if stimulus.dimension == 1:
        low, middle, high = stimulus.ppf(ndtr(np.array([-1.0, 0, 1])))
        if low < middle < high and stimulus.gaussian_factor is None:
            return np.array([middle]), np.array([[((high - low) / 2) ** 2]])
    if stimulus.as_samples:
        x = stimulus.as_samples.values
        low, high = np.quantile(x[:: len(x) // 2000 + 1], [0.005, 0.995], axis=0)
        reach = np.where(high > low, _GLITCH * (high - low), np.inf)
        glitches = ((x < low - reach) | (x > high + reach)).any(axis=1)
        if 0 < glitches.mean() < 0.5:
            stimulus = Samples(x[~glitches])
    with np.errstate(invalid="ignore"):
        mean, covariance = stimulus.mean, stimulus.covariance
    if np.isfinite(covariance).all():
        return mean, covariance
    draws = stimulus.sample(100_000, rng=0)
    draws = np.clip(draws, *np.quantile(draws, [0.01, 0.99], axis=0))
    return draws.mean(axis=0), np.atleast_2d(np.cov(draws.T))


def stimulus_ceiling(problem: PopulationProblem) -> float:
    """Return an upper bound in bits on what this many noisy drives could tell of the stimulus."""
    stimulus = problem.stimulus
    bounds = [stimulus.most_information]
    if problem.input_noise.any() and np.isfinite(stimulus.covariance).all():
        # No stimulus of this covariance passes more through Gaussian noise than a Gaussian one.
        space = white_space(stimulus.mean, stimulus.covariance, problem.input_noise)
        with np.errstate(divide="ignore"):
            bounds.append(np.log1p(space.signal / space.noise)[: problem.n_neurons].sum() / 2)
    return float(min(bounds) / LN2)
