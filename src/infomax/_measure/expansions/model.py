"""A model cut down to the directions that its neurons see, and averages over its input."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.special import softmax

from ..._channel.averages import expectation, quadrature_rule
from ..._channel.drives import decompose
from ..._channel.features import is_rough
from ..._channel.nodes import Nodes, sobol_nodes
from ..._core.checks import Array
from ..._core.errors import InputError
from ..._core.mixture import fit_mixture
from ..._core.statistics import NEIGHBOURS, neighbour_surprisals, whiten
from ..._encoder import Encoder
from ...stimuli import Gaussian, Mixture, Samples, Stimulus
from ..reduction import Reduction, reduce
from .geometry import Surface, monotone_pieces

_DRAWS = 40_000  # They stand in for a law that has no formula. More cost time for little gain.
_SAMPLES_PER_DIMENSION = 20  # The fewest that can show a density.
_REPLICATES = 8  # Their scatter gives the error.
_STUDENT = 2.4  # The 95% half-width of a mean of so many replicates, in standard errors.
_RARELY_FLAT = 1e-3  # A user's function is flat to rounding far into a saturating tail.
_CHUNK_ENTRIES = 2_000_000  # In one array: 16 MB.

# These trade the sampling error against time.
_CLOUD_ENTRIES = 2e7  # Points × neurons², within the following powers of 2 for the points.
_LEAST_POWER, _MOST_POWER = 10, 16
_MOST_POWER_WITH_SPARE_NEURONS = 14  # Then every point costs a matrix factorisation.
_TREE_DIMENSIONS = 4  # Beyond these, a tree's search for neighbours slows steeply.
_MOST_SEARCHED = 4000  # Samples, beyond those dimensions.


class ReducedModel:
    """Neurons whose weights have full column rank, and the law of their input.

    Attributes:
        encoder: The neurons.
        law: The input's distribution: one with a density, or samples of several dimensions.
        samples: The values behind `law`, if it is known only through samples.
        projected: Whether the input is a set of drives instead of the stimulus itself.
        error: By how much its information may differ from that of the whole model.
    """

    def __init__(self, encoder: Encoder, stimulus: Stimulus, rng: np.random.Generator) -> None:
        self.encoder, law, self.error = _reduced(encoder, stimulus, rng)
        self.projected, self.rank, self.rng = law is not stimulus, law.dimension, rng
        self._fewest = _SAMPLES_PER_DIMENSION * self.rank
        self.law, self.samples = law, None
        if law.has_density:
            return
        samples = law.as_samples or Samples(law.sample(_DRAWS, rng))
        self.law, self.samples = samples.estimate if self.rank == 1 else samples, samples.values
        if samples.is_discrete or (self.rank == 1 and not self.law.has_density):
            raise _no_density()
        if self.rank > 1 and len(samples.values) < self._fewest:
            raise InputError(
                f"{len(samples.values)} samples cannot show a density in {self.rank} "
                f"dimensions; give at least {self._fewest}, or use method='auto'."
            )

    @cached_property
    def smooth(self) -> Stimulus:
        """The law, or a density with a gradient that is fitted to its samples."""
        return self.law if self.samples is None else smooth_density(self.samples, self.rng)

    def on_surface(self, quantity: Callable[[Surface, Array], Array], x: Array) -> Array:
        """Evaluate `quantity`(surface, points) in pieces that keep the memory small."""
        pieces = np.array_split(x, 1 + len(x) * self.encoder.n_neurons**2 // _CHUNK_ENTRIES)
        surfaces = (
            (Surface(self.encoder, self.encoder.drive(part)), part) for part in pieces if len(part)
        )
        return np.concatenate([quantity(*pair) for pair in surfaces])

    @cached_property
    def pieces(self) -> list[Array]:
        """For each neuron, the ends of the stretches of drive over which it is monotone."""
        drives = self.encoder.drive(
            self.law.landmarks[:, None] if self.rank == 1 else self.cloud.points
        )
        return [monotone_pieces(f, u) for f, u in zip(self.encoder.curves, drives.T, strict=True)]

    @property
    def turns(self) -> bool:
        """Whether any curve changes direction among the drives that it receives."""
        return any(len(ends) > 2 for ends in self.pieces)

    @property
    def rough(self) -> bool:
        """Whether any curve has a kink, a jump or a narrow feature among its drives."""
        pairs = zip(self.encoder.curves, self.pieces, strict=True)
        return any(
            is_rough(curve, ends[0], ends[-1])
            for curve, ends in pairs
            if curve.turns is None or len(curve.breaks)
        )

    def _kinks(self, neuron: int) -> Array:
        """Return the drives at which a neuron's curve turns or is not smooth."""
        return np.append(self.encoder.curves[neuron].breaks, self.pieces[neuron][1:-1])

    @cached_property
    def _breaks(self) -> Array:
        """The inputs, of one dimension, at which any curve has a kink."""
        gains, bias = self.encoder.matrix[:, 0], self.encoder.bias
        return np.concatenate(
            [(self._kinks(i) - bias[i]) / gains[i] for i in gains.nonzero()[0].tolist()]
        )

    @cached_property
    def cloud(self) -> Nodes:
        """Inputs for averages: a quadrature rule, or independent replicates one after another."""
        if self.rank == 1:
            nodes, weights = quadrature_rule(
                self.law, lambda x: _finite(self.log_volume(x[:, None])), self._breaks
            )
            return Nodes(weights, nodes[:, None])
        neurons = self.encoder.n_neurons
        most = _MOST_POWER if neurons == self.rank else _MOST_POWER_WITH_SPARE_NEURONS
        count = 1 << int(np.clip(np.log2(_CLOUD_ENTRIES / neurons**2), _LEAST_POWER, most))
        if self.samples is not None:
            return _equally_likely(self.samples[:: 1 + len(self.samples) // (2 * count)])
        if self.law.gaussian_factor is None:
            return _replicates(self.law, count, self.rng)
        # Averages of 1 / f′² lie in the tails, so the points are drawn too wide and reweighted.
        wide = Gaussian(self.law.mean, (1 + 2 / self.rank) * self.law.covariance)
        points = _replicates(wide, count, self.rng).points
        return Nodes(softmax(self.law.logpdf(points) - wide.logpdf(points)), points)

    def mean(self, values: Array) -> tuple[float, float]:
        """Return the average of values at the `cloud`'s points, and its 95% sampling error."""
        weights = self.cloud.weights
        if self.rank == 1:
            return float(weights @ values), 0.0
        starts = np.arange(_REPLICATES) * len(weights) // _REPLICATES
        means = np.add.reduceat(weights * values, starts) / np.add.reduceat(weights, starts)
        return float(weights @ values), float(_STUDENT * means.std(ddof=1) / np.sqrt(_REPLICATES))

    def average(
        self, function: Callable[[Array], Array], tol: float = 1e-10
    ) -> tuple[float, float]:
        """Return the average of a function of the input, and its error."""
        if self.rank == 1:
            return _log_average(self.law, lambda x: function(x[:, None]), self._breaks, tol)
        values = function(self.cloud.points)
        if self.cloud.weights @ np.isneginf(values) > _RARELY_FLAT:
            return -np.inf, 0.0
        return self.mean(_finite(values))

    def log_volume(self, x: Array) -> Array:
        """Return ½ log det(Jᵀ B⁻² J) at each point."""
        return self.on_surface(lambda surface, _: surface.log_volume, x)

    def log_slopes(self) -> tuple[float, float]:
        """Return Σ⟨log|f′|⟩ and its error, by quadrature for each drive whose law is known."""
        values, errors = np.transpose([self._log_slope(i) for i in range(self.encoder.n_neurons)])
        return float(values.sum()), float(errors.sum())

    def _log_slope(self, neuron: int) -> tuple[float, float]:
        encoder = self.encoder
        curve, row, bias = encoder.curves[neuron], encoder.matrix[neuron], encoder.bias[neuron]
        drive = self.law.project(row, bias) if self.law.has_density else None
        if drive is None:
            return self.average(lambda x: curve.log_slope(x @ row + bias))
        return _log_average(drive, curve.log_slope, self._kinks(neuron))

    @cached_property
    def entropy(self) -> tuple[float, float]:
        """The input's entropy, and its error."""
        law = self.law
        if (factor := law.gaussian_factor) is not None:
            return _gaussian_entropy(factor), 0.0
        if samples := law.as_samples:
            # Neighbours in a correlated series are close for a reason other than the density.
            stride = min(round(samples.correlation_time), len(samples.values) // self._fewest)
            return _sample_entropy(samples.values[::stride], self.rng)
        if independent := law.independent_sources:
            sources, mixing = independent
            values, errors = np.transpose([_entropy(source) for source in sources])
            return values.sum() + np.linalg.slogdet(mixing)[1], errors.sum()
        return self.mean(-law.logpdf(self.cloud.points))


def _reduced(encoder: Encoder, stimulus: Stimulus, rng: np.random.Generator) -> Reduction:
    """Return the same drives from an input of full rank: the stimulus, or some of the drives."""
    pilot = stimulus.sample(256 + 4 * stimulus.dimension, rng)
    found = reduce(encoder, stimulus, pilot)
    found = found or reduce(encoder, Samples(stimulus.sample(_DRAWS, rng)), pilot)
    if not found:
        raise _no_density()
    return found


def _no_density() -> InputError:
    return InputError(
        "The approximations need a stimulus with a density, but this one gives the neurons "
        "repeated or constant drives; use method='auto'."
    )


def _replicates(law: Stimulus, count: int, rng: np.random.Generator) -> Nodes:
    """Return about `count` points: sets of Sobol points if the law allows, or else plain draws."""
    parts = decompose(Encoder(np.eye(law.dimension), noise=1), law)  # Its drives are its inputs.
    if parts is None:
        return _equally_likely(law.sample(count, rng))
    sets = [sobol_nodes(parts, int(np.log2(count / _REPLICATES)), rng) for _ in range(_REPLICATES)]
    weights = np.concatenate([nodes.weights for nodes in sets]) / _REPLICATES
    return Nodes(weights, np.vstack([nodes.points for nodes in sets]))


def _equally_likely(points: Array) -> Nodes:
    return Nodes(np.full(len(points), 1 / len(points)), points)


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)


def _log_average(
    law: Stimulus, function: Callable[[Array], Array], breaks: Array, tol: float = 1e-10
) -> tuple[float, float]:
    """Average a logarithm, which may be −∞ at single points but not over a stretch."""
    nodes, weights = quadrature_rule(law, lambda x: _finite(function(x)), breaks, tol)
    values = function(nodes)
    flat = weights @ np.isneginf(values) > _RARELY_FLAT
    return -np.inf if flat else float(weights @ _finite(values)), 0.0


def _entropy(law: Stimulus) -> tuple[float, float]:
    return expectation(law, lambda x: -_finite(law.logpdf(x[..., None])))


def _gaussian_entropy(factor: Array) -> float:
    return float(np.linalg.slogdet(factor * np.sqrt(2 * np.pi * np.e))[1])


def _whitened(values: Array) -> tuple[Array, Array]:
    """Return white values, and L for which the values are their mean + L × the white ones."""
    axes = whiten(np.atleast_2d(np.cov(values.T)), floor=0)
    return (values - values.mean(axis=0)) @ axes.matrix, axes.factor


def _sample_entropy(values: Array, rng: np.random.Generator) -> tuple[float, float]:
    """Return the entropy behind samples of several dimensions, and its error.

    The estimate from near neighbours is compared with that for as many Gaussian draws, which
    cancels most of the bias. What is left grows with the distance, so two distances show its size.
    """
    dimension = values.shape[1]
    count = min(len(values), _DRAWS if dimension <= _TREE_DIMENSIONS else _MOST_SEARCHED)
    white, factor = _whitened(rng.choice(values, count, replace=False))
    normal = _whitened(rng.standard_normal(white.shape))[0]
    own, reference = (neighbour_surprisals(points, count) for points in (white, normal))
    if own is None or reference is None or white.shape[1] < dimension:
        raise _no_density()
    excess = own - reference
    near, far = excess.mean(axis=0)
    # A sample's determinant runs low.
    gaussian = _gaussian_entropy(factor) + dimension * (dimension + 1) / (4 * count)
    bias = abs(far - near) / ((NEIGHBOURS[1] / NEIGHBOURS[0]) ** (1 / dimension) - 1)
    scatter = np.sqrt((excess[:, 0].var() + dimension / 2) / count)
    return float(gaussian + near), float(bias + 2 * scatter)


def smooth_density(values: Array, rng: np.random.Generator) -> Mixture:
    """Return a mixture of Gaussians that is fitted to samples of full rank."""
    white, back = _whitened(values)
    fitted = fit_mixture(rng.permutation(white), rng)
    means, factors = values.mean(axis=0) + fitted.means @ back.T, back @ fitted.factors
    return Mixture(tuple(map(Gaussian, means, factors @ factors.mT)), fitted.shares)
