"""The true information under Gaussian output noise of any covariance, from draws alone.

It is the mean of log p(n | x) − log p(n). Each density is a mean of Gaussians, around the rates of
other draws: of the input and drive noise for the first, and of the stimulus too for the second.
Nothing is assumed of how neurons depend on each other, but N draws resolve at most log N. So a
large population is taken a pair at a time.
"""

import autograd.numpy as anp
import numpy as np
from autograd import grad

from ..._core.checks import Array
from ..._core.gradients import Traced, columns, fixed, with_slope
from ..._core.numerics import normalise
from .layer import TunableLayer, running_mean
from .surrogate import ROUNDING

# These were tuned, and trade time against the last fraction of a percent.
_RIVALS_PER_RESPONSE = 4
_REPEATS, _HEARD = 32, 8  # Draws of upstream noise on one stimulus, and those that get a response.
_PAIR_RIVALS = 256  # A pair with over 8 bits has so little noise that it needs no correction.
_CLOSE = 0.3  # A correlation. At 0.5, a pair without the correction ends only 1% short.
_BLUR = 0.1  # Of steps, in deviations of the drive, as in the terms that a pair corrects.
_SINGLE_PRECISION = 1e4  # The greatest squared rate, in deviations, whose rounding is harmless.


class ContrastedInformation:
    """Tells each drawn response's own stimulus from so many `rivals`, in each group of neurons.

    `members` is groups × neurons, and `noises` holds the covariance of each group's noise.

    Attributes:
        size: The samples in a batch.
    """

    def __init__(self, layer: TunableLayer, members: Array, noises: Array, rivals: int) -> None:
        self._layer, self._members, self._rivals = layer, members, rivals
        self._whiteners = np.linalg.inv(np.linalg.cholesky(noises))
        is_noisy = layer.problem.input_noise.any() or layer.problem.drive_noise.any()
        self._repeats, self._heard = (_REPEATS, _HEARD) if is_noisy else (1, 1)
        self.size = rivals + rivals // (_RIVALS_PER_RESPONSE * self._heard)

    def nats(
        self, parameters: Traced, batch: Array, blur: float, rng: np.random.Generator, memory: Array
    ) -> Traced:
        """Return the groups' summed information. `memory` is that of `running_mean`."""
        return self._information(*self._rates(parameters, batch, blur, rng, memory), rng).sum()

    def beyond_gaussian(
        self, parameters: Traced, batch: Array, blur: float, rng: np.random.Generator, memory: Array
    ) -> Traced:
        """Return each group's information, less that of Gaussian rates with its covariances."""
        rivals, repeats = self._rates(parameters, batch, blur, rng, memory)
        found = self._information(rivals, repeats, rng) - _gaussian_nats(rivals)
        if self._repeats == 1:
            return found
        scatter = repeats - repeats.mean(axis=2, keepdims=True)
        return found + _gaussian_nats(scatter.reshape(len(found), -1, repeats.shape[-1]))

    def shortage(self, parameters: Array, batch: Array, rng: np.random.Generator) -> float:
        """Return the share of either density that is owed to the response's own draw.

        It is near 0 if the draws resolve the information, and near 1 if they are too few.
        """
        rates = self._rates(parameters, batch, _BLUR, rng, np.full(len(parameters), np.nan))
        own, rivals, source = self._log_densities(*rates, rng)
        upstream = np.exp(source - own).mean() / self._repeats if self._repeats > 1 else 0
        return float(max(np.exp(own - np.logaddexp(own, rivals)).mean(), upstream))

    def _information(self, rivals: Traced, repeats: Traced, rng: np.random.Generator) -> Traced:
        own, others, _ = self._log_densities(rivals, repeats, rng)
        return np.log(self._rivals + 1) + anp.mean(own - anp.logaddexp(own, others), axis=1)

    def _log_densities(
        self, rivals: Traced, repeats: Traced, rng: np.random.Generator
    ) -> tuple[Traced, Traced, Array]:
        """Return log p(n | x), its sum over rivals, and the same given the upstream noise too."""
        groups, _, count = rivals.shape
        sources = repeats[:, :, : self._heard]
        # Groups share their draws of noise, so that the scatter of a difference cancels.
        responses = sources + rng.standard_normal(sources.shape[1:]).astype(sources.dtype)
        return (
            _log_sum(responses, repeats).reshape(groups, -1) - np.log(self._repeats),
            _log_sum(responses.reshape(groups, -1, count), rivals),
            np.vecdot(fixed(sources), fixed(responses) - fixed(sources) / 2).reshape(groups, -1),
        )

    def _rates(
        self, parameters: Traced, batch: Array, blur: float, rng: np.random.Generator, memory: Array
    ) -> tuple[Traced, Traced]:
        """Return centred rates, in coordinates in which each group's noise is white.

        The rivals' are groups × stimuli × neurons, and the others' have repeats before the last.
        """
        layer, problem = self._layer, self._layer.problem
        x = np.vstack([batch[: self._rivals], batch[self._rivals :].repeat(self._repeats, axis=0)])
        parts = layer.parts(parameters)
        drive, upstream = parts.filters @ x.T, layer.upstream(parts)
        if upstream.size:
            drive = drive + upstream @ rng.standard_normal((upstream.shape[1], len(x)))
        shares, levels = layer.family.noisy_heights(parts.curves, drive, np.zeros(len(drive)), blur)
        heights = (shares * levels).sum(axis=1)
        mean = running_mean(heights.mean(axis=1), memory) if problem.limits_mean else None
        limits = problem.useful_limits if layer.family.n_steps else problem.limits
        chosen = np.eye(len(drive))[self._members] * layer.amplitudes(parts, mean, limits, ROUNDING)
        rates = self._whiteners @ chosen @ (heights - fixed(heights).mean(axis=1, keepdims=True))
        if np.square(fixed(rates)).sum(axis=1).max() < _SINGLE_PRECISION:
            rates = rates.astype(np.float32)
        rates, (groups, count) = anp.swapaxes(rates, 1, 2), self._members.shape
        rivals, others = columns(rates, 0, self._rivals), columns(rates, self._rivals, None)
        return rivals, others.reshape(groups, -1, self._repeats, count)


class PairCorrection:
    """What the conditional search misses of the noise that `pairs` share, with these covariances.

    That search takes the true information under independent noise, and adds the gain that Gaussian
    rates would have from the correlations. Here each pair's true gain takes the place of that.

    Attributes:
        size: The samples in a batch.
    """

    def __init__(self, layer: TunableLayer, pairs: Array, shared: Array) -> None:
        alone = layer.problem.unexplained_noise.variance(layer.problem.limits.min_rate)
        noises = np.vstack([shared, np.eye(2) * alone[pairs, None]])
        self._contrast = ContrastedInformation(layer, np.tile(pairs, (2, 1)), noises, _PAIR_RIVALS)
        self._signs, self.size = np.repeat([1, -1], len(pairs)), self._contrast.size

    @classmethod
    def of(cls, layer: TunableLayer) -> "PairCorrection | None":
        """Return it for the closest pairs, if there are any, and no more of them than neurons."""
        problem = layer.problem
        if not problem.noise.is_correlated:
            return None
        pairs = np.transpose(np.triu_indices(problem.n_neurons, 1))
        shared = problem.unexplained(pairs)
        closeness = np.abs(shared[:, 0, 1]) / np.sqrt(shared[:, 0, 0] * shared[:, 1, 1])
        kept = np.argsort(-closeness)[: min(problem.n_neurons, np.sum(closeness > _CLOSE))]
        return cls(layer, pairs[kept], shared[kept]) if len(kept) else None

    def gradient(
        self, parameters: Array, batch: Array, rng: np.random.Generator, memory: Array
    ) -> Array:
        def nats(point: Traced) -> Traced:
            return self._contrast.beyond_gaussian(point, batch, _BLUR, rng, memory) @ self._signs

        return grad(nats)(parameters)


def _gaussian_nats(rates: Traced) -> Traced:
    """Return what Gaussian rates with the same second moments would carry through white noise."""
    covariance = (anp.swapaxes(rates, 1, 2) @ rates).astype(float) / rates.shape[1]
    return anp.linalg.slogdet(covariance + np.eye(rates.shape[2]))[1] / 2


def _log_sum(responses: Traced, centres: Traced) -> Traced:
    """Return log Σ exp(r · c − c · c / 2) over the rows c of `centres`, for each row r."""
    halves = (centres * centres).sum(axis=-1, keepdims=True) / 2
    shares, logs = normalise(fixed(responses) @ fixed(centres).mT - fixed(halves).mT)
    # The mean exponent under fixed shares has the same gradient, and needs only products.
    mean = (responses * (shares @ centres) - (shares @ halves) / responses.shape[-1]).sum(axis=-1)
    return with_slope(mean, logs.reshape(mean.shape), 1).astype(float)
