"""What a noise model defines, and all that the verbs ask of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from .._core import checks
from .._core.checks import Array
from .._core.errors import InputError
from .._core.numerics import HUGE, LOG_ROOT_2PI, TINY, blocks
from .._core.results import Frozen
from ._lattice import ResponseSplit, covering, derivative, sinh_rule

MODELS: dict[str, type["Noise"]] = {}
"""Every noise model that has a name. Subclassing `Noise` with a `name` adds to it."""

_FEW_COUNTS = 400  # A blend of counts and lattice has about 100 terms, and costs more to set up.
_MOST_COUNTS = 1e7  # Summed one by one. A table of more would not fit in memory.
_FINEST_ROUGH_STEP = 0.5  # Above this the trapezoid rule is off by 1e-6, so exact counts are vain.
_REACHES = np.r_[np.arange(3, 10, 0.5), np.geomspace(10, 200, 16)]  # Tried, in deviations.
_SKELETON_SIZE = 6  # Twice the rank that is sought, so that a higher one shows.
_SKELETON_ERROR = 1e-6  # In nats: far below the error of any simulation.


@dataclass(frozen=True, eq=False)
class Noise(Frozen):
    """The distribution of a response given a rate.

    A new model defines `mean`, `variance`, `log_likelihood`, `stabilise`, `unstabilise` and
    `sample`, and `rate_range` if rates are limited. All else follows from those, and is overridden
    only for speed. Every method works element by element, with neurons on the last axis.
    Logarithms are natural. A *position* is a rate in the coordinate of `stabilise`.
    """

    name: ClassVar[str] = ""
    # The fields that may hold a value for each neuron, each with the check of one value.
    _per_neuron: ClassVar[Mapping[str, Callable[[object, str], float]]] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__dict__.get("name"):
            MODELS[cls.name] = cls

    # What a model defines.

    @property
    def rate_range(self) -> tuple[float, float]:
        """The rates for which the model is defined: by default, all that `stabilise` takes."""
        with np.errstate(all="ignore"):
            return 0.0 if np.isnan(self.stabilise(np.full(1, -HUGE))).any() else -np.inf, np.inf

    @property
    def n_neurons(self) -> int | None:
        """How many neurons the parameters are for, or None if they serve any number."""
        return next(map(len, self._varying().values()), None)

    def neuron(self, index: int) -> "Noise":
        """Return the noise of one neuron alone."""
        own = {name: values[index].item() for name, values in self._varying().items()}
        return replace(self, **own) if own else self

    def _varying(self) -> dict[str, Array]:
        fields = {name: getattr(self, name) for name in self._per_neuron}
        return {name: values for name, values in fields.items() if np.ndim(values)}

    def _check_per_neuron(self) -> None:
        for name, check in self._per_neuron.items():
            value = getattr(self, name)
            if checks.finite(value, name, [0, 1]).ndim:
                each = np.array([check(one, name) for one in np.asarray(value).tolist()])
                self._set(**{name: each})
            else:
                self._set(**{name: check(value, name)})
        if len({len(values) for values in self._varying().values()}) > 1:
            raise InputError(
                f"{' and '.join(self._varying())} are for different numbers of neurons."
            )

    def mean(self, rate: Array) -> Array:
        """Return the mean response, which rises with the rate."""
        raise self._lacks("mean")

    def variance(self, rate: Array) -> Array:
        """Return the variance of the response."""
        raise self._lacks("variance")

    def log_likelihood(self, response: Array, rate: Array) -> Array:
        """Return log p(response | rate) for each neuron alone."""
        raise self._lacks("log_likelihood")

    def stabilise(self, rate: Array) -> Array:
        """Return ∫ √fisher: the coordinate in which the noise has unit size at every rate."""
        raise self._lacks("stabilise")

    def unstabilise(self, position: Array) -> Array:
        """Return the rate at a coordinate of `stabilise`."""
        raise self._lacks("unstabilise")

    def sample(self, rate: Array, rng: np.random.Generator) -> Array:
        """Draw one response for each rate."""
        raise self._lacks("sample")

    def _lacks(self, method: str) -> InputError:
        return InputError(
            f"This needs the method `{method}`, which {type(self).__name__} noise does not define."
        )

    # What kind of noise it is.

    @cached_property
    def _probe_rates(self) -> Array:
        """A column of rates on several scales, well inside `rate_range`."""
        low, high = self.rate_range
        scales = np.geomspace(0.13, 1300, 5)[:, None]
        if np.isfinite(high):
            return high - (scales if np.isinf(low) else (high - low) / (1 + scales**0.3))
        return scales + (low if np.isfinite(low) else 0)

    @cached_property
    def is_discrete(self) -> bool:
        """Whether responses are counts, so that `log_likelihood` is of a probability."""
        if type(self).sample is Noise.sample:
            return False
        rates = np.tile(self._probe_rates, (4, self.n_neurons or 1))
        draws = self.sample(rates, np.random.default_rng(0))
        return bool(np.all(draws == np.round(draws)) and np.min(draws) >= 0)

    @cached_property
    @np.errstate(all="ignore")
    def is_additive(self) -> bool:
        """Whether n = rate + Bη, for a fixed B and standard normal η."""
        if np.isfinite(self.rate_range).any():
            return False
        rates, sd = self._probe_rates * np.array([[1], [-1], [1], [-1], [1]]), self._deviations(1)
        z = np.array([-3, 0.5, 2])[:, None, None]
        logs = self.log_likelihood(rates * sd + z * sd, rates * sd)
        return np.allclose(logs, -z * z / 2 - np.log(sd) - LOG_ROOT_2PI, rtol=0, atol=1e-9)

    @cached_property
    @np.errstate(all="ignore")
    def is_exponential_family(self) -> bool:
        """Whether the score in the position is (response − mean) / deviation."""
        rates = self._probe_rates
        mean, sd = self.mean(rates), np.sqrt(self.variance(rates))
        responses = mean + np.array([0, 1, 2])[:, None, None] * sd
        if self.is_discrete:
            responses = np.minimum(np.round(responses), self.response_range[1])
        scores = self.score(responses, rates) / np.sqrt(self.fisher(rates))
        return np.allclose(scores, (responses - mean) / sd, rtol=1e-6, atol=1e-6)

    @property
    def is_correlated(self) -> bool:
        """Whether neurons share some of their noise."""
        return False

    @property
    def is_noiseless(self) -> bool:
        """Whether any neuron has no noise at all."""
        return False

    @cached_property
    def deviation_growth(self) -> float:
        """How fast the deviation of the response grows with its mean, at high rates."""
        rates = np.sort(self._probe_rates, axis=0)[-2:]
        growth = np.diff(np.sqrt(self.variance(rates)), axis=0) / np.diff(self.mean(rates), axis=0)
        return float(max(growth.max(), 0))

    @cached_property
    @np.errstate(all="ignore")
    def position_range(self) -> tuple[float, float]:
        """The positions of one neuron's least and greatest rates."""
        low, high = self.stabilise(np.array(self.rate_range, dtype=float))
        return float(low), float(high)

    @cached_property
    def mean_range(self) -> tuple[float, float]:
        """The least and greatest mean responses."""
        low, high = self.mean(np.array(self.rate_range, dtype=float))
        return float(low), float(high)

    @cached_property
    def response_range(self) -> tuple[float, float]:
        """Limits that no response passes."""
        if not self.is_discrete:
            return -np.inf, np.inf
        high = self.rate_range[1]
        certain = high < np.inf and not self.variance(np.array(high))
        return 0.0, float(np.round(self.mean_range[1])) if certain else np.inf

    # One neuron at a time.

    def checked(self, rate: Array) -> Array:
        """Return `rate`, clipped where rounding left `rate_range`; refuse any further outside."""
        low, high = self._rate_ends
        outside = np.abs(np.clip(rate, low, high) - rate) > 1e-12 * np.abs(rate).max(initial=0)
        if outside.any():
            low, high, rate = (
                np.broadcast_to(v, outside.shape)[outside] for v in (low, high, rate)
            )
            raise InputError(
                f"{type(self).__name__} noise needs rates from {low[0]:g} to {high[0]:g}, but the "
                f"rate reaches {rate[0]:g}; choose a curve within that range."
            )
        return np.clip(rate, np.where(low == 0, self._usable_rates[0], low), high)

    @property
    def _rate_ends(self) -> tuple[Any, Any]:
        """Each neuron's own `rate_range`. That of a population spans them all."""
        return self.rate_range

    def clip_rates(self, rate: Array) -> Array:
        """Return the nearest rates at which the likelihood is defined."""
        return np.clip(rate, *self._usable_rates)

    @cached_property
    def _usable_rates(self) -> tuple[Any, Any]:
        low, high = self._rate_ends
        # A likelihood written with the rate's logarithm has no value at a rate of 0.
        return np.where(low == 0, 1 / HUGE, np.maximum(low, -HUGE)), np.minimum(high, HUGE)

    def rate_for(self, response: Array) -> Array:
        """Return the rate whose mean response is `response`, or the nearest that is allowed."""
        before, rate = (probe + np.zeros(np.shape(response)) for probe in self._probe_rates[1:3, 0])
        for _ in range(50):  # The secant method, whose first step is exact for a linear mean.
            miss, rise = response - self.mean(rate), self.mean(rate) - self.mean(before)
            step = np.divide(miss * (rate - before), rise, out=np.zeros_like(rate), where=rise != 0)
            before, rate = rate, self.clip_rates(rate + step)
            if np.allclose(rate, before, rtol=1e-14, atol=0):
                break
        return rate

    def fisher(self, rate: Array) -> Array:
        """Return the Fisher information about the rate: by default, as `stabilise` implies it."""
        variance = derivative(self.unstabilise, self.stabilise(rate)) ** 2
        return 1 / np.where(variance > 0, variance, TINY**0.5)  # Finite where noise vanishes.

    def divergence(self, rate: Array, other: Array) -> Array:
        """Return KL(p(n | rate) ‖ p(n | other)), at least to second order in their distance."""
        return (self.stabilise(rate) - self.stabilise(other)) ** 2 / 2

    def mean_squared_score(self, rate: Array) -> Array:
        """Return the true Fisher information, even if `stabilise` only steadies the variance."""
        if type(self).fisher is not Noise.fisher or self.is_exponential_family:
            return self.fisher(rate)
        found = np.empty(rate.shape)
        for index in range(rate.shape[-1]):
            noise = self.neuron(index)
            for rows in blocks(len(rate), 1000):
                own = rate[rows, index, None]
                responses, weights = noise.response_rule(own[:, 0])
                with np.errstate(all="ignore"):
                    mass = np.exp(noise.log_likelihood(responses, own)) * weights
                    found[rows, index] = np.nansum(mass * noise.score(responses, own) ** 2, axis=1)
        return found

    def score(self, response: Array, rate: Array) -> Array:
        """Return the derivative of `log_likelihood` in the rate."""
        step = 1e-4 / np.sqrt(self.fisher(rate))  # Truncation and rounding are then both near 1e-9.
        if self.is_discrete:  # Towards its least rate, the likelihood of a count is a power of it.
            height = rate - self.rate_range[0]
            step = np.where(height > 0, np.minimum(step, 1e-4 * height), step)
        below, above = self.clip_rates(rate - step), self.clip_rates(rate + step)
        rise = self.log_likelihood(response, above) - self.log_likelihood(response, below)
        return rise / (above - below)

    def response_slope(self, position: Array) -> Array:
        """Return the derivative of the mean response in the position."""
        if self.is_additive or self.is_discrete:  # As in any exponential family.
            return np.sqrt(self.variance(self.unstabilise(position)))
        return derivative(lambda at: self.mean(self.unstabilise(at)), position)

    @np.errstate(all="ignore")
    def response_reach(self, position: Array, tail: float) -> tuple[float, float]:
        """Return how far below and above any of these positions all but `tail` of responses lie."""
        if self.is_additive:
            distance = float(np.sqrt(-2 * (np.log(tail) + LOG_ROOT_2PI)))
            return distance, distance
        at = np.clip(position + np.multiply.outer(_REACHES, [[-1], [1]]), *self.position_range)
        responses = self.mean(self.unstabilise(at))
        responses = np.round(responses) if self.is_discrete else responses
        logs = self.log_likelihood(responses, self.unstabilise(position))
        matters = (logs + np.log(self.response_slope(at)) > np.log(tail)).any(axis=2)
        below, above = _REACHES[matters[:-1].sum(axis=0)]
        return float(below), float(above)

    def count_range(self, rate: Array, tail: float = 1e-16) -> tuple[Array, Array]:
        """Return the counts below and above which each rate leaves at most `tail`."""
        rate = np.asarray(rate, dtype=float)
        mean, spread = self.mean(rate), np.sqrt(self.variance(rate)) + 1
        # Chernoff: the mass beyond n is at most p(n | rate) / p(n | the rate whose mean is n).
        sides = np.array([-1, 1]).reshape(2, *[1] * rate.ndim)
        outwards = sides * mean + np.multiply.outer(1.15 ** np.arange(-4, 60), [spread])
        counts = np.clip(sides * np.ceil(outwards), *self.response_range)
        enough = self._surprise(counts, rate) >= -np.log(tail)
        enough[-1] = True
        low, high = np.take_along_axis(counts, enough.argmax(axis=0)[None], axis=0)[0]
        return low, high

    def _surprise(self, count: Array, rate: Array) -> Array:
        """Return log p(count | its likeliest rate) − log p(count | `rate`)."""
        return self.log_likelihood(count, self.rate_for(count)) - self.log_likelihood(count, rate)

    def response_rule(
        self, rates: Array, step: float = 0.25, tail: float = 1e-14
    ) -> tuple[Array, Array]:
        """Return sorted responses, and weights that make sums over them stand for integrals.

        The rule covers all but `tail` of one neuron's responses to each of `rates`. It is the
        trapezoid rule on responses `step` deviations apart, with small counts taken one by one.
        A step of 0.25 is exact to about 1e-12, and one of 0.5 to 1e-7.
        """
        rough = self.is_discrete and step > _FINEST_ROUGH_STEP
        step /= max(1, self.deviation_growth)  # Skewed noise has detail finer than its deviation.
        if rough:
            counts = np.unique(np.round(self._lattice(rates, step, tail, self.position_range)[1]))
            return counts, np.gradient(counts) if len(counts) > 1 else np.ones(1)
        split = self.split_responses(rates, step, tail)
        if split.low > split.high:
            return split.counts, split.weights
        at, responses = self._lattice(rates, step, tail, (split.low, split.high))
        if not self.is_discrete and self._passes_the_means(at, rates, tail):
            return sinh_rule(self.mean(rates), np.sqrt(self.variance(rates)), step, tail)
        responses = np.append(split.counts, responses)
        weights = np.append(split.weights, step * self.response_slope(at) * split.share(at))
        order = np.argsort(responses, kind="stable")
        order = order[weights[order] > 0]
        return responses[order], weights[order]

    def _lattice(
        self, rates: Array, step: float, tail: float, ends: tuple[float, float]
    ) -> tuple[Array, Array]:
        """Return evenly spaced positions around `rates` and within `ends`, and their responses."""
        positions = self.stabilise(rates)
        first = positions.min()
        below, above = self.response_reach(np.linspace(first, positions.max(), 5), tail)
        at = first + step * covering(*(positions - first + [[-below], [above]]) / step)
        at = np.unique(np.clip(at, *ends))
        return at, self.mean(self.unstabilise(at))

    @np.errstate(all="ignore")
    def _passes_the_means(self, at: Array, rates: Array, tail: float) -> bool:
        """Return whether the responses to `rates` reach past the positions, or a lattice `at`."""
        if self.is_additive:
            return False
        if at[0] <= self.position_range[0] or at[-1] >= self.position_range[1]:
            return True
        sd = np.sqrt(self.variance(rates))
        beyond = np.array(self.mean_range)[:, None] + np.outer([-1e-3, 1e-3], sd)
        return bool((self.log_likelihood(beyond, rates) + np.log(sd) > np.log(tail)).any())

    def split_responses(self, rates: Array, step: float, tail: float) -> ResponseSplit:
        """Return the counts to sum one by one, and where responses are integrated over instead."""
        if not self.is_discrete:
            return ResponseSplit(np.empty(0), np.empty(0), -np.inf, np.inf, 1.0)
        (first, _), (_, last) = self.count_range(np.array([rates.min(), rates.max()]), tail)
        start = None if last - first < _FEW_COUNTS else self._first_smooth_position(step)
        if start is None:
            if last - first > _MOST_COUNTS:
                raise InputError(
                    f"{type(self).__name__} noise gives over {_MOST_COUNTS:g} different counts; "
                    "lower the rates, or define its likelihood between whole numbers too."
                )
            counts = np.arange(first, last + 1)
            return ResponseSplit(counts, np.ones(len(counts)), np.inf, -np.inf, 1.0)
        (low, high), top = self.position_range, self.response_range[1]
        split = ResponseSplit.blending(start, high - (start - low), step)
        zone = np.arange(float(self.mean(self.unstabilise(np.array(start + split.width)))) + 1)
        if zone[-1] < first and last < top - zone[-1]:
            return split
        counts = np.union1d(zone, top - zone)
        counts = counts[(first <= counts) & (counts <= last)]
        weights = 1 - split.share(self.stabilise(self.rate_for(counts)))
        return split._replace(counts=counts, weights=np.asarray(weights))

    def _first_smooth_position(self, step: float) -> float | None:
        """Return from where on a lattice of this `step` is coarser than the counts, if anywhere."""
        counts = np.arange(1, min(_FEW_COUNTS, self.response_range[1]) / 2)
        rates = self.rate_for(counts)
        smooth = step * np.sqrt(self.variance(rates)) >= 1
        smooth &= self.log_likelihood(counts + 0.5, rates) > np.log(TINY)
        return float(self.stabilise(rates[smooth][0])) if smooth.any() else None

    # Whole populations, which lie along the last axis.

    def _deviations(self, n_neurons: int) -> Array:
        return np.sqrt(self.variance(np.zeros(self.n_neurons or n_neurons)))

    def additive_factor(self, n_neurons: int) -> Array:
        """Return the lower triangular B of a noise that `is_additive`."""
        return np.diag(self._deviations(n_neurons))

    def whiten(self, rate: Array, /) -> Array:
        """Return coordinates of rates in which the noise is independent and of unit size."""
        return self.stabilise(rate)

    def joint_log_likelihood(self, response: Array, rate: Array) -> Array:
        """Return log p(response | rate) of all neurons together."""
        return self.log_likelihood(response, rate).sum(axis=-1)

    def pairwise_log_likelihood(self, rate: Array) -> Callable[[Array], Array]:
        """Return a function from rows of responses to log-likelihoods, a column per row of `rate`.

        In an exponential family, log p(n | r) is a sum of three products a(n) b(r), so that the
        table is a matrix product. Its terms follow from a few responses and rates, by the skeleton
        decomposition. Any other noise is evaluated pair by pair.
        """
        positions = self.stabilise(rate)
        shares = (np.arange(_SKELETON_SIZE)[:, None] + 0.5) / _SKELETON_SIZE
        span = np.ptp(positions, axis=0) + 6  # Responses spread further than their rates.
        rates = self.unstabilise(positions.min(axis=0) + shares * span)
        rates = np.minimum(
            rates, rate.min(axis=0) + shares * (self._rate_ends[1] - rate.min(axis=0))
        )
        responses = np.round(self.mean(rates)) if self.is_discrete else self.mean(rates)
        core = self.log_likelihood(responses[:, None], rates).transpose(2, 0, 1)
        terms = self.log_likelihood(responses[:, None], rate).transpose(2, 0, 1)

        def directly(response: Array) -> Array:
            cuts = blocks(len(response), 8 * rate.size)
            return np.vstack([self.joint_log_likelihood(response[r, None], rate) for r in cuts])

        if not (np.isfinite(core).all() and np.isfinite(terms).all()):
            return directly
        to_skeleton = np.linalg.pinv(core, rcond=1e-13) @ terms

        def as_product(response: Array) -> Array:
            logs = self.log_likelihood(response[:, None], rates).mT.reshape(len(response), -1)
            return logs @ to_skeleton.reshape(-1, len(rate))

        trial = self.sample(rate[:: len(rate) // 4 + 1], np.random.default_rng(0))
        exact = np.allclose(as_product(trial), directly(trial), rtol=1e-9, atol=_SKELETON_ERROR)
        return as_product if exact else directly
