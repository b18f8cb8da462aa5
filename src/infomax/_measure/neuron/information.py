"""One neuron's information, given the distribution of its drive, with its errors."""

import math
from functools import cached_property

import numpy as np

from ..._channel.averages import expectation
from ..._channel.tables import ResponseGrid
from ..._core.checks import Array
from ..._core.numerics import TINY
from ..._core.quadrature import hermite_rule, ranges
from ..._encoder import Encoder
from ...noise import Gaussian as GaussianNoise
from ...stimuli import Samples, Stimulus
from ...tuning import Curve, Linear
from ..driver import Estimate
from ..sampling_error import MORE_SAMPLES, sampling_error
from .axis import ResponseAxis
from .conditions import Conditional, Conditions
from .drive import blurred, drive_noise, drive_of
from .rates import rates_of
from .response import Response

# The error to accept in one panel, and in all. Samples are far less sure than either anyway.
_TOL, _GOAL = 3e-11, 1e-5
_SAMPLES_TOL, _SAMPLES_GOAL = 1e-8, 1e-3
_BESIDE_NOISE = 10  # Times that error for I(rate; n), as the term for drive noise has 200 times it.
_ATOM_SPACING = 0.1  # In deviations, where a panel spans a few of them.
_VANISHING = 1e-140  # A noise for which any two rates that differ are told apart.
_NOISE, _NOISE_SHARES = hermite_rule(7)
_TOO_ROUGH = "Rounding, or a curve or density too rough to resolve, allows no better."


def neuron_estimate(
    encoder: Encoder, stimulus: Stimulus, precision: float | None
) -> Estimate | None:
    """Return the information of one neuron, or None if its drive's distribution is out of reach."""
    found = drive_of(encoder, stimulus)
    if found is None:
        return None
    drive, drive_error = found
    sampled, noise, most = drive.sampled(), encoder.noise.neuron(0), drive.most_information
    tol, goal = (_SAMPLES_TOL, _SAMPLES_GOAL) if sampled else (_TOL, _GOAL)
    if precision:
        tol = max(min(tol, precision / 1000), 1e-13)
    if noise.is_noiseless:
        neuron, nats, numerical = _noiseless(encoder, drive, tol)
    else:
        neuron = Neuron(encoder, drive, tol)
        nats, numerical = neuron.information()
    if nats == math.inf:
        return Estimate(nats, nats, nats, "quadrature", notes=drive.readings)

    atoms, slabs, *_ = neuron.response.rates
    if not most:
        nats, numerical, sampled = 0.0, 0.0, []
    elif len(atoms.mass) == 1 and not len(slabs.low):  # The rate is constant.
        nats = 0.0
    error = numerical = numerical + drive_error
    if most and not (noise.is_additive or noise.is_discrete):
        # A density with a kink is summed over atoms about as well as on a lattice of their spacing.
        error += ResponseGrid(noise, neuron.response.extreme_rates, _ATOM_SPACING).defect
    for share, samples in sampled:
        bias, spread = _sampling_error(neuron, samples)
        if neuron.curve.is_stepped:  # It may be at capacity, which nothing can pass.
            bias, spread = 0.0, spread + bias
        nats, error = nats + share * bias, error + share * spread

    shortfall = None
    if error > precision if precision else numerical > goal:
        shortfall = MORE_SAMPLES if numerical < error / 2 else _TOO_ROUGH
    return Estimate(
        *(nats, nats - error, nats + error, "quadrature"),
        notes=drive.readings,
        shortfall=shortfall,
        mean_count=_mean_count(neuron) if noise.is_discrete else None,
    ).within(0, most)


class Neuron:
    """The chain x → rate → response, in which I(x; n) = I(rate; n) − I(rate; n | x).

    The last term is what the response tells of the noise in the drive, and is 0 without any.
    """

    def __init__(self, encoder: Encoder, drive: Stimulus, tol: float) -> None:
        self.drive, self.curve, self.tol = drive, encoder.curves[0], tol
        self.axis = ResponseAxis(encoder.noise.neuron(0))
        self.sd = drive_noise(encoder)
        self._rates_tol = tol * (_BESIDE_NOISE if self.sd else 1)
        self.noisy_drive, self._blur_error = blurred(drive, self.sd, self._rates_tol)
        rates = rates_of(self.noisy_drive, self.curve, self.axis, self._rates_tol)
        self.response = Response(rates, self.axis)

    def information(self) -> tuple[float, float]:
        """Return the information and its error."""
        (total,), (error,) = self.response.transmitted(3 * self._rates_tol)
        if not self.sd:
            return float(total), float(error)
        _, mean, mean_error = self.conditional_information
        return float(total - mean), float(error + self._blur_error + mean_error)

    @cached_property
    def features(self) -> Array:
        """Where the kinks and jumps of an unknown curve were found: in the finest panels."""
        edges = self.response.rates.edges
        if self.curve.turns is not None or len(edges) < 4:
            return np.empty(0)
        width = np.diff(edges)
        limit = np.minimum(1.01 * np.minimum(width[:-2], width[2:]), (self.sd or np.inf) / 100)
        finest = 1 + np.flatnonzero(width[1:-1] <= limit)
        return edges[np.union1d(finest, finest + 1)]

    @cached_property
    def conditional_information(self) -> Conditional:
        """I(rate; n | drive) as a function of the drive."""
        conditions = Conditions(self.curve, self.axis, self.sd, self.response.rates, self.tol)
        return conditions.table(self.drive, self.noisy_drive)


def _noiseless(encoder: Encoder, drive: Stimulus, tol: float) -> tuple[Neuron, float, float]:
    """Return a neuron that stands in for one with B = 0, its information, and the error."""
    curve, sd = encoder.curves[0], drive_noise(encoder)

    def stand_in(tuning: Curve, noise: float, before: float) -> tuple[Neuron, float, float]:
        neuron = Neuron(Encoder(1, tuning, noise=noise, drive_noise=before), drive, tol)
        return neuron, *neuron.information()

    sharp = Neuron(Encoder(1, curve, noise=_VANISHING, drive_noise=sd), drive, max(tol, 1e-8))
    slabs = sharp.response.rates.slabs
    if not len(slabs.low):
        return stand_in(curve, _VANISHING, sd)
    if not sd:
        return sharp, math.inf, 0.0
    # The response tells at most what the noisy drive does, and all of it if the curve inverts.
    _, most, _ = whole = stand_in(Linear(), sd, 0)
    if curve.is_invertible:
        return whole
    size = _VANISHING * np.median(np.maximum(-slabs.low, slabs.high))
    # What is left falls at least fivefold from one to the other, even at a turn of the curve.
    _, coarse, _ = stand_in(curve, 1e-7 * size, sd)
    neuron, fine, error = stand_in(curve, 1e-9 * size, sd)
    settled = abs(fine - coarse) < _GOAL
    return neuron, fine, error + (abs(fine - coarse) / 4 if settled else most - fine)


def _sampling_error(neuron: Neuron, samples: Samples) -> tuple[float, float]:
    """Return `sampling_error` for samples of a neuron's drive."""
    axis = neuron.axis
    offsets = neuron.sd * _NOISE if neuron.sd else np.zeros(1)
    shares = _NOISE_SHARES if neuron.sd else np.ones(1)

    def positions(x: Array) -> Array:
        return axis.position(axis.noise.checked(neuron.curve(x[:, None] + offsets)))

    def influence(x: Array) -> Array:
        at = positions(x)
        nats = _divergences(neuron.response, at.ravel()).reshape(at.shape) @ shares
        return nats - neuron.conditional_information.function(x) if neuron.sd else nats

    def separation(low: Array, high: Array) -> Array:
        ends = positions(low), positions(high)
        scatter = sum((end - (end @ shares)[:, None]) ** 2 @ shares for end in ends) / 2
        return np.abs((ends[1] - ends[0]) @ shares) / np.sqrt(1 + scatter)

    low, high = axis.position(axis.noise.clip_rates(np.array(neuron.curve.rate_range)))
    return sampling_error(samples, influence, separation, min(high - low, 1e3))


def _divergences(response: Response, position: Array) -> Array:
    """Return KL(p(n | rate) ‖ p(n)) at each position, to the few digits that an error needs."""
    axis, step, tail = response.axis, 1.0, 1e-5
    if axis.noise.is_additive:  # Offsets keep their digits where positions are huge.
        offsets, weights = GaussianNoise(1.0).response_rule(np.zeros(1), step, tail)
        at = (position[:, None] + offsets).ravel()
        owner, which = np.repeat(np.arange(len(position)), len(offsets)), np.arange(len(at))
        weights = np.tile(weights, len(position))
    else:
        responses, weights = axis.noise.response_rule(axis.rate(position), step, tail)
        placed = axis.has_position(responses)
        at = axis.locate(responses[placed])
        weights = weights[placed] / axis.spacing(at)
        near = np.searchsorted(at, [position - axis.reach, position + axis.reach])
        owner, which = next(ranges(near[0], near[1], len(at) * len(position)))
    log = axis.log_kernel(at)(which, position[owner] - at[which])
    mass = np.exp(log) * weights[which] + TINY
    ratio = log - np.log(response.density(at) + TINY)[which]
    return np.bincount(owner, mass * ratio, len(position)) / np.bincount(owner, mass, len(position))


def _mean_count(neuron: Neuron) -> float:
    atoms, slabs, *_ = neuron.response.rates
    top = neuron.axis.rate(np.r_[atoms.position, slabs.high].max())
    typical = min(float(top), float(np.abs(neuron.curve(neuron.noisy_drive.landmarks)).mean()))
    tol = 1e-10 * (typical or float(top))
    breaks = np.r_[neuron.curve.breaks, neuron.features]
    mean = neuron.axis.noise.mean
    tol *= float(mean(top) / top) if top else 1
    return expectation(neuron.noisy_drive, lambda u: mean(neuron.curve(u)), breaks, tol)[0]
