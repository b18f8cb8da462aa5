"""The gradient of the true information, for any number of neurons and inputs.

The others' responses do not depend on one neuron's filter or curve. So the gradient of I[x; n] in
those is that of the information which the neuron adds to theirs:

    I[x; nᵢ | n₋ᵢ] = I[uᵢ; nᵢ | n₋ᵢ] − I[uᵢ; nᵢ | n₋ᵢ, x],   for its noisy drive uᵢ.

Each curve is cut into levels, and each term is then a sum over one neuron's levels and outcomes.
That serves steps and counts as well as smooth curves and Gaussian noise. The first term needs only
the drive's `cavity` distribution. The second is what the response tells of input and drive noise.
Arrays with an axis of samples are in single precision, which halves the time.
"""

from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import grad
from scipy.special import expit

from ..._core.checks import Array
from ..._core.gradients import Traced, columns, fixed, level_shares, surprisal, with_slope
from ..._core.numerics import TINY
from .cavity import LOGISTIC_SCALE, Cavities
from .layer import Parts, TunableLayer, running_mean
from .responses import ResponseTables, response_steps
from .surrogate import ROUNDING, Surrogate, gaussian_nats

WIDEST_STEPPED = 64
"""The most noise deviations of a staircase's range that are resolved."""

_WIDEST_SMOOTH = 20  # The same for a smooth curve, which needs a level for each.
_SLIGHT_WIDENING = 1.25  # Of the noise. The best curves for that are as good for the true noise.
_FEWEST_LEVELS, _SPARE_LEVELS = 10, 4  # Ten keep 98% of a Gaussian's variance.
_COARSEST_STEP = 1.2  # Between responses, in deviations. Sums are then good to 1e-3 nats.
_GRID = 0.3 * np.sinh(np.linspace(-4.6, 4.6, 80))  # Out to 15 deviations of the drive.
# In deviations of the cavity: the blur that gives a step its gradient. It makes the drives more
# Gaussian, and at 0.25 independent sources no longer come apart.
_BLUR = 0.1
_NARROWEST_NOISE = 0.05  # In deviations of the drive. A batch has few samples in a narrower band.
_OVERLAP_SAMPLES = 32  # Each costs the cube of the number of neurons.
_DRIVE_WEIGHT = 0.3  # Of the cavities' fit to the drives, which fixes what few levels leave open.
_LEAST = 1e-12  # A probability whose logarithm and inverse are safe in single precision.
_LEAST_RATIO = 1e-4  # Of signal to noise. Below it, single precision loses a gradient.


class ConditionalInformation:
    """Parameters are the layer's, followed by the cavities'.

    Attributes:
        cavity_steps: Their step sizes, negative since they descend what the layer climbs.
    """

    def __init__(self, layer: TunableLayer, device: Any) -> None:
        self._layer, self._device, problem = layer, device, layer.problem
        self._noise, steps = problem.unexplained_noise, layer.family.n_steps
        span = problem.span_in(self._noise).max()
        widest = WIDEST_STEPPED if steps else _WIDEST_SMOOTH
        self._tables = ResponseTables(
            layer, self._noise, widest, response_steps(problem, [_COARSEST_STEP])[0]
        )
        self._levels = steps + 1
        if not steps:
            self._levels = int(max(min(span, widest) + _SPARE_LEVELS, _FEWEST_LEVELS))
        self._limits = problem.useful_limits if steps else problem.limits
        self.cavity_steps = -Cavities.step_sizes(problem.n_neurons, self._levels)

    def gradient(
        self, parameters: Array, batch: Array, rng: np.random.Generator, memory: Array
    ) -> Array:
        """Return the gradient on a batch of white samples. `memory` is that of `running_mean`.

        Where the tables widen the noise of smooth curves, the finer detail is added as if the
        curves were straight across it. That is the stand-in at the true noise, less that at the
        wider.
        """
        layer, widening, before = self._layer, self._tables.widening, memory.copy()
        gradient = grad(self._nats)(parameters, batch.astype(np.float32), rng, memory)
        if layer.family.n_steps or widening.max() < _SLIGHT_WIDENING:
            return gradient
        size, batch = len(layer.step_sizes), batch[: len(batch) // 4]
        jitter = rng.standard_normal((len(parameters), len(batch)))
        fine, coarse = (
            grad(Surrogate(layer, self._device, louder).nats)(
                parameters[:, :size], batch, jitter, before.copy()
            )
            for louder in (1.0, widening)
        )
        # The stand-in misses effects of the curves' ends, which shrink with the noise. With fewer
        # neurons than dimensions it also misses the entropy of the drives, which does not.
        missed = gradient[:, :size] - coarse
        first = layer.filters.size if len(parameters) < layer.space.rank else 0
        missed[:, first:] /= widening[:, None]
        gradient[:, :size] = fine + missed
        return gradient

    def _nats(
        self, parameters: Traced, batch: Array, rng: np.random.Generator, memory: Array
    ) -> Traced:
        """Return what each neuron adds, summed, with the cavities' surprise at the drives."""
        layer, problem, size = self._layer, self._layer.problem, len(self._layer.step_sizes)
        parts = layer.parts(columns(parameters, 0, size))
        # From here on, drives and thresholds are in deviations of the noisy drive.
        unit = (1 + np.square(fixed(parts.spread)))[:, None] ** -0.5
        filters, upstream = _single(parts.filters * unit), _single(layer.upstream(parts) * unit)
        drive = clean = filters @ batch.T
        if upstream.size:
            drive = clean + upstream @ _felt_noise(fixed(upstream), len(batch), rng)
        thresholds, heights = self._steps(parts, unit, memory)
        edges = anp.expand_dims(_single(thresholds), 2)
        levels = (fixed(drive)[:, None] > fixed(edges)).sum(axis=1)

        mean = None
        if problem.limits_mean:
            mean = running_mean(_mean_height(drive, edges, heights, levels), memory)
        excess = anp.expand_dims(layer.amplitudes(parts, mean, self._limits, ROUNDING), 1) * heights
        table = _single(self._tables(problem.limits.min_rate[:, None] + excess) + _LEAST)
        entropies = surprisal(table).sum(axis=1, keepdims=True)

        signal = fixed(filters) * np.sqrt(layer.space.signal, dtype=np.float32)
        cavities = Cavities(
            _single(columns(parameters, size, None)),
            signal @ signal.T + fixed(upstream) @ fixed(upstream).T,
            fixed(thresholds),
            fixed(table),
            _drawn_outcomes(fixed(table), levels, rng),
        )
        shares = _blurred_shares(drive, edges, cavities)
        expected = anp.log(table @ cavities.shares(edges))
        outcomes, own_entropy = table @ shares, (entropies @ shares).sum(axis=2)
        total = -(outcomes * expected).sum() - own_entropy.sum()
        total = total + _DRIVE_WEIGHT * cavities.surprise(fixed(drive))
        nats, given = _double(total) / len(batch), None
        if upstream.size:
            variance = (upstream * upstream).sum(axis=1, keepdims=True) + _LEAST
            sharpness = (variance + _NARROWEST_NOISE**2) ** -0.5
            given = _shares_around(clean, edges, sharpness)
            likelihood = table @ given
            logs = anp.log(likelihood)
            each = -(likelihood * logs).sum(axis=1) - (entropies @ given).reshape(clean.shape)
            # The drawn noise gives the same on average. Where it is most of the drive, its scatter
            # cancels that of the first term, which would otherwise drown the gradient.
            drawn = -(outcomes * logs).sum(axis=(1, 2)) - own_entropy.reshape(-1)
            lost = each.sum(axis=1)
            lost = lost + fixed(variance)[:, 0] * (drawn - lost)
            # Narrower noise matters only near a threshold, and so in proportion to its width.
            deviation = anp.sqrt(variance)
            real = deviation * sharpness
            nats = nats - _double((lost * real.reshape(-1)).sum()) / len(batch)
            if layer.space.noise.any() or problem.drive_correlation is not None:
                some = columns(each, 0, _OVERLAP_SAMPLES) * real
                nats = nats + self._overlap(_double(some), _double(upstream / deviation))
        if problem.noise.is_correlated:
            nats = nats + self._correlation_gain(excess, shares, given)
        return nats

    def _steps(self, parts: Parts, unit: Array, memory: Array) -> tuple[Traced, Traced]:
        """Return thresholds and heights. A smooth curve gets the few levels that follow it best."""
        layer, count = self._layer, self._levels
        thresholds, heights = layer.family.as_steps(parts.curves, _GRID / unit)
        thresholds = thresholds * unit
        if layer.family.n_steps:
            return thresholds, heights
        above = expit(fixed(thresholds) / -LOGISTIC_SCALE)
        mass = np.abs(np.diff(above, prepend=1, append=0)) + TINY
        mean = np.where(np.isnan(memory), np.vecdot(mass, fixed(heights)), memory)
        amplitude = layer.amplitudes(Parts(*map(fixed, parts)), mean, self._limits, ROUNDING)
        rate = self._limits.min_rate[:, None] + amplitude[:, None] * fixed(heights)
        # The best quantiser spaces its levels by this cube root (Panter and Dite 1951).
        travel = np.cbrt(mass * np.gradient(self._tables.positions(rate), axis=1) ** 2).cumsum(1)
        marks = travel[:, -1:] * np.arange(1, count) / count
        cuts, order = (travel[:, None, :-1] < marks[..., None]).sum(axis=2), np.arange(count - 1)
        # No two cuts may coincide, or a level would be empty.
        cuts = np.maximum.accumulate(cuts - order, axis=1).clip(0, mass.shape[1] - count) + order
        level = (cuts[..., None] < np.arange(mass.shape[1])).sum(axis=1, keepdims=True)
        members = (level == np.arange(count)[:, None]) * mass[:, None]
        members /= members.sum(axis=2, keepdims=True)
        means = (members @ anp.expand_dims(heights, 2)).reshape(len(cuts), count)
        return thresholds[np.arange(len(cuts))[:, None], cuts], means

    def _overlap(self, each: Traced, directions: Traced) -> Traced:
        """Return how much of what `each` neuron tells of its upstream noise is told by others too.

        Each is replaced by the linear neuron that tells as much, and those have a closed form.
        """
        ratios = anp.expm1(2 * each) + _LEAST_RATIO
        together = gaussian_nats(anp.expand_dims(directions, 0), ratios, self._device)
        return each.sum() / each.shape[1] - together

    def _correlation_gain(self, excess: Traced, shares: Traced, given: Traced | None) -> Traced:
        """Return what correlations of the output noise would add, if the rates were Gaussian."""
        problem, widening = self._layer.problem, self._tables.widening
        alone = np.diag(self._noise.variance(problem.limits.min_rate) * widening**2)
        true = problem.output_covariance + alone * (1 - widening**-2)

        def average(values: Traced, over: Traced) -> Traced:
            return (anp.expand_dims(values, 1) @ _double(over)).reshape(len(values), -1)

        rate = average(excess, shares)
        blurred = anp.diag((average(excess**2, shares) - rate**2).mean(axis=1))

        def gain(scatter: Traced) -> Traced:
            covariance = scatter @ scatter.T / scatter.shape[1] + blurred
            first, second = (anp.linalg.slogdet(covariance + noise)[1] for noise in (true, alone))
            return (first - second) / 2

        whole = gain(rate - rate.mean(axis=1, keepdims=True))
        return whole if given is None else whole - gain(rate - average(excess, given))


def _single(x: Traced) -> Traced:
    return x.astype(np.float32)


def _double(x: Traced) -> Traced:
    """Autograd then turns the gradient back to single precision, where it would not otherwise."""
    return x.astype(float)


def _felt_noise(upstream: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw columns of standard normal noise, less the part that reaches no drive.

    That part would change nothing but the scatter of the gradient.
    """
    directions = np.linalg.qr(upstream.T).Q
    return directions @ rng.standard_normal((directions.shape[1], count), np.float32)


def _drawn_outcomes(table: Array, levels: Array, rng: np.random.Generator) -> Array:
    below = table.cumsum(axis=1)[:, :-1].transpose(0, 2, 1)[np.arange(len(table))[:, None], levels]
    return (below < rng.random((*levels.shape, 1), np.float32)).sum(axis=2)


def _shares_around(centre: Traced, edges: Traced, sharpness: Traced) -> Traced:
    """Return each level's share of a Gaussian of deviation 1 / `sharpness`.

    Its distribution function is taken to within 3e-4 (Page 1977), which is several times quicker.
    """
    z = (anp.expand_dims(centre, 1) - edges) * anp.expand_dims(sharpness, 1)
    square = np.square(fixed(z))
    tanh = np.tanh(fixed(z) * (0.79788 + 0.035677 * square))
    slope = (1 - tanh * tanh) * (0.39894 + 0.053516 * square)
    return level_shares(with_slope(z, 0.5 + 0.5 * tanh, slope))


def _blurred_shares(drive: Traced, edges: Traced, cavities: Cavities) -> Traced:
    """Return each level's share of a blurred drive, drawn inwards to keep the cavity's variance."""
    centre = fixed(cavities.centre)
    shrunk = with_slope(drive, centre + (1 - _BLUR**2) ** 0.5 * (fixed(drive) - centre), 1)
    return _shares_around(shrunk, edges, 1 / (_BLUR * fixed(cavities.deviation)))


def _mean_height(drive: Traced, edges: Traced, heights: Traced, levels: Array) -> Traced:
    """Return the mean height at these `levels`, with the gradient of that of blurred drives."""
    shares = _shares_around(drive, edges, np.full((1, 1), 1 / _BLUR, np.float32))
    smooth = (_double(shares.mean(axis=2)) * heights).sum(axis=1)
    return with_slope(smooth, np.take_along_axis(fixed(heights), levels, axis=1).mean(axis=1), 1)
