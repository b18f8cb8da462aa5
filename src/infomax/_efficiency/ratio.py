"""The information in a recording, its share of the capacity, and how sure both are."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from .._core.checks import Array
from .._core.results import LN2, Information
from .._core.statistics import block_length
from .._optimise.capacity import Capacity, solve_capacity
from .._optimise.limits import Limits
from ..noise import Counts
from .model import Model
from .scores import resampled_means, trial_scores


@dataclass(frozen=True)
class Evidence:
    """The information, and bootstrap draws of what the ratio depends on.

    Held-out scores fall short of the truth by what the fit got wrong, and scores on the fitted
    trials overshoot it. So the lower bound rests on the first, and the upper on the second.

    Attributes:
        information: The held-out estimate and its bounds.
        pessimistic: Draws of the information in bits, around the held-out score.
        optimistic: The same draws, around the score on the fitted trials.
        rate_errors: The error of the mean rate in each draw.
        clustering: By what factor correlated trials widen the curve's standard errors.
        saturated: Whether the trials are too few to show all of the information.
    """

    information: Information
    pessimistic: Array
    optimistic: Array
    rate_errors: Array
    clustering: float
    saturated: bool

    @classmethod
    def of(
        cls, model: Model, responses: Array, block: int | None, rng: np.random.Generator
    ) -> "Evidence":
        """Score a fitted model, and resample the scores."""
        count, rates = len(responses), model.fit.curve(model.drive)
        unseen = trial_scores(model.noise, responses, model.held_out)[0]
        seen = trial_scores(model.noise, responses, rates)[0]
        # Each trial's own rate is part of the marginal, which hides this much of its score.
        hidden = float(np.mean(np.expm1(seen)).clip(0)) / count
        residuals = model.observed - rates
        columns = np.column_stack([unseen / LN2, seen / LN2, model.observed, residuals])
        block = block or max(block_length(unseen), block_length(model.observed))
        errors = resampled_means(columns, block, rng)
        score = float(unseen.mean()) / LN2
        pessimistic = score - errors[:, 0]
        optimistic = max((seen.mean() + hidden) / LN2, score) - errors[:, 1]
        bits = max(score, 0.0)
        lower = float(np.clip(np.quantile(pessimistic, 0.025), 0, bits))
        # A curve that was judged flat can still hide a few parameters' worth of information.
        upper = max(float(np.quantile(optimistic, 0.975)), bits + 4 / (count * LN2))
        saturated = hidden > 0.2
        information = Information(
            bits,
            max(upper - bits, bits - lower) / 2,
            lower,
            np.inf if saturated else upper,
            "held-out likelihood",
            bits_per_spike=bits / responses.mean() if isinstance(model.noise, Counts) else None,
        )
        independent = residuals.std() / np.sqrt(count)
        clustering = max(errors[:, 3].std() / independent, 1) if independent else 1
        return cls(information, pessimistic, optimistic, errors[:, 2], clustering, saturated)


def compare(
    model: Model,
    evidence: Evidence,
    limits: Limits,
    given: Collection[str],
    rng: np.random.Generator,
) -> tuple[Capacity, float, tuple[float, float]]:
    """Return the capacity, the ratio and its interval, which allows for each fitted limit."""
    capacity = solve_capacity(model.noise, limits)

    def change(**moved: float) -> float:
        """Return how the logarithm of the capacity changes with these limits."""
        if not moved:
            return 0.0
        return float(
            np.log(solve_capacity(model.noise, replace(limits, **moved)).bits / capacity.bits)
        )

    narrow, wide = {}, {}
    middle = np.clip(min(model.observed.mean(), limits.mean_rate), limits.min_rate, limits.max_rate)
    for name, sign in (("min_rate", -1), ("max_rate", 1)):
        if name not in given:
            end = getattr(limits, name)
            inwards, outwards = evidence.clustering * np.array(model.extreme_margins(sign))
            narrow[name] = end - sign * min(inwards, 0.8 * abs(end - middle))
            wide[name] = np.clip(end + sign * outwards, *model.noise.rate_range)
    draws = rng.standard_normal(len(evidence.rate_errors)) / 2
    shifts = np.abs(draws) * np.where(draws > 0, change(**wide), change(**narrow))
    if "mean_rate" not in given and (error := evidence.rate_errors.std()):
        shifts -= change(mean_rate=limits.mean_rate + error) * evidence.rate_errors / error
    capacities, information = capacity.bits * np.exp(shifts), evidence.information
    ratio = information.bits / capacity.bits
    low = np.clip(np.quantile(evidence.pessimistic / capacities, 0.025), 0, ratio)
    high = float(np.quantile(evidence.optimistic / capacities, 0.975))
    if not information.lower:
        high = max(high, information.upper / capacity.bits)
    return capacity, ratio, (float(low), max(high, ratio))


def noise_scores(model: Model, responses: Array) -> dict[str, float]:
    """Return each noise model's held-out log-likelihood per trial, less the chosen one's."""
    if len(model.noises) == 1:
        return {model.noise.name: 0.0}
    logs = [np.add(*trial_scores(noise, responses, model.held_out)) for noise in model.noises]
    return {
        n.name: float(np.mean(own - logs[0])) for n, own in zip(model.noises, logs, strict=True)
    }
