"""Simulated responses, and estimates of their probability with and without the stimulus."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from ..._core.checks import Array
from ..._core.numerics import blocks, normalise
from ..._encoder import Encoder
from ...noise import Counts
from . import _particles
from ._drives import Draws, Drives, draw, jittered, upstream_noise
from ._inverse import Inverse
from ._likelihood import paired, pairwise, rates

_SAFETY = 1e-4  # The weight of a crude estimate, mixed in to limit the harm of a failed one.
_TRIED_PARTS = 4


@dataclass(frozen=True, eq=False)
class Trials:
    """Drives before and after upstream noise, the responses, and log p(response | noisy drive)."""

    drive: Array
    noisy: Array
    response: Array
    log_likelihood: Array


class Experiment:
    """Presents drives to an encoder. Each pair of estimates is (too low, too high) on average."""

    def __init__(self, encoder: Encoder, typical: Array, rng: np.random.Generator) -> None:
        """`typical` holds noiseless drives that show their range."""
        self.encoder, self.rng = encoder, rng
        self.noise = upstream_noise(encoder)
        self.inverse = Inverse(encoder, self.blur(typical))

    def blur(self, drive: Array) -> Array:
        return jittered(drive, self.noise, self.rng)

    def present(self, drive: Array) -> Trials:
        noise, noisy = self.encoder.noise, self.blur(drive)
        rate = rates(self.encoder, noisy)
        response = noise.sample(rate, self.rng).astype(float)
        return Trials(drive, noisy, response, paired(noise, response, rate))

    def seconds(self, parts: list[Drives], particles: int, bank: int) -> float:
        """Return the rough cost per trial of `given_stimulus`, `under` and `against` together."""
        own = Drives(1, self.encoder.bias, self.noise, self.noise[:, :0])
        costs = [_particles.seconds(part, self.inverse, particles) for part in [own, *parts]]
        tried = min(1, _TRIED_PARTS / max(len(parts), 1))
        return (
            costs[0] * bool(self.noise.size)
            + tried * sum(costs[1:])
            + bank * (4e-9 + 8e-11 * self.encoder.n_neurons)
            + 1e-6
        )

    def given_stimulus(self, trials: Trials, particles: int) -> tuple[Array, Array]:
        """Estimate log p(response | x)."""
        if not self.noise.size:
            return trials.log_likelihood, trials.log_likelihood
        return _particles.evidence(
            self.encoder,
            Drives(1, trials.drive, self.noise, self.noise[:, :0]),
            trials.response,
            self.inverse.landmarks(trials.response),
            (np.ones(len(trials.drive), dtype=bool), trials.noisy, trials.noisy[:, :0]),
            particles,
            self.rng,
        )

    def under(
        self,
        parts: list[Drives],
        sketches: list["Sketch"],
        trials: Trials,
        cause: Draws | None,
        particles: int,
    ) -> tuple[Array, Array]:
        """Estimate log p(response) for a mixture of noisy drives; the high side needs a `cause`.

        Parts that the `sketches` of their responses make unlikely are tried only now and then,
        and count for more when they are.
        """
        response, count = trials.response, len(trials.response)
        guess = np.log([part.share for part in parts]) + np.column_stack(
            [sketch.log_density(response) for sketch in sketches]
        )
        likely, crude = normalise(guess)
        chance = np.clip(10 * np.sqrt(likely), 0.02, 1)
        np.put_along_axis(chance, np.argsort(guess, axis=1)[:, -2:], 1, axis=1)
        tried = self.rng.random(chance.shape) < chance
        origin = cause.part if cause else np.full(count, -1)
        sources = cause.sources if cause else np.empty((count, 0))
        landmarks = self.inverse.landmarks(response)
        low, high = np.full((2, count, len(parts)), -np.inf)
        for index, part in enumerate(parts):
            rows = np.flatnonzero(tried[:, index] | (origin == index))
            behind = origin[rows] == index, trials.noisy[rows], sources[rows]
            low[rows, index], high[rows, index] = np.log(
                part.share / chance[rows, index]
            ) + np.array(
                _particles.evidence(
                    self.encoder, part, response[rows], landmarks[rows], behind, particles, self.rng
                )
            )
        low[~tried] = -np.inf
        return blend(normalise(low)[1], crude), normalise(high)[1]


def blend(log_first: Array, log_second: Array | float, weight: Array | float = _SAFETY) -> Array:
    """Mix some of a second probability into the first, which leaves a bound built on it valid."""
    return np.logaddexp(log_first + np.log1p(-weight), log_second + np.log(weight))


class Sketch:
    """A Student t fitted to responses: a crude probability that is never far too small."""

    def __init__(self, experiment: Experiment, drive: Array) -> None:
        noise, rate = experiment.encoder.noise, rates(experiment.encoder, experiment.blur(drive))
        response = noise.sample(rate, experiment.rng)
        # With a variance of at least 1, such a density sums to 1 over the whole numbers too.
        floor = 1 if isinstance(noise, Counts) else noise.variance(rate).mean(axis=0) * 0.02
        self._mean = response.mean(axis=0)
        centred = response - self._mean
        covariance = centred.T @ centred / len(centred)
        factor = np.linalg.cholesky(covariance + np.diag(floor + 1e-10 * np.diag(covariance)))
        self._whitener = np.linalg.inv(factor).T
        self._freedom = 20 + 4 * len(factor)
        self._power = (self._freedom + len(factor)) / 2
        self._peak = gammaln(self._power) - gammaln(self._freedom / 2)
        self._peak -= np.log(np.sqrt(np.pi * self._freedom) * np.diag(factor)).sum()

    def log_density(self, response: Array) -> Array:
        white = (response - self._mean) @ self._whitener
        return self._peak - self._power * np.log1p(np.vecdot(white, white) / self._freedom)


def sketches_of(experiment: Experiment, parts: list[Drives]) -> list[Sketch]:
    """Return a sketch of the responses to each part of the noiseless drives."""
    count = 256 + 8 * experiment.encoder.n_neurons
    return [Sketch(experiment, draw([part], count, experiment.rng).drive) for part in parts]


def against(
    encoder: Encoder, bank: Array, trials: Trials, own: Array | None = None
) -> tuple[Array, Array, Array]:
    """Estimate log p(response) from a `bank` of noisy drives, without each trial's `own` row.

    The third array says on how many of the drives each estimate rests, in effect.
    """
    log_likelihoods = pairwise(encoder.noise, rates(encoder, bank))
    total, support = np.empty((2, len(trials.response)))
    for rows in blocks(len(total), min(2 * len(bank), 8192)):
        logs = log_likelihoods(trials.response[rows])
        if own is not None:
            logs[np.arange(len(logs)), own[rows]] = -np.inf
        shares, total[rows] = normalise(logs)
        support[rows] = 1 / np.vecdot(shares, shares)
    others = len(bank) - (own is not None)
    high = np.logaddexp(total, trials.log_likelihood) - np.log(others + 1)
    return total - np.log(others), high, support
