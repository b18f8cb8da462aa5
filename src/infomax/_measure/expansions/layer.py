"""Averages over the input of neurons whose weights have full column rank."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from ..._channel.averages import expectation, quadrature_rule
from ..._channel.features import is_rough
from ..._core.checks import Array
from ..._core.errors import InputError
from ..._core.quadrature import sobol
from ..._encoder import Encoder
from ...stimuli import Gaussian, Independent, Samples, Stimulus
from .folding import monotone_pieces
from .geometry import Surface
from .reduction import DRAWS, no_density, reduced
from .samples import sample_entropy, smooth_density

_REPLICATES = 8
_STUDENT = 2.4  # The 95% half-width of a mean of so many replicates, in standard errors.
_SAMPLES_PER_DIMENSION = 20  # The fewest that can show a density.
_RARELY_FLAT = 1e-3  # A user's function is flat to rounding far into a saturating tail.
_CHUNK_ENTRIES = 2_000_000


class Layer:
    """Neurons whose weights have full column rank, and the law of their input.

    Attributes:
        encoder: The neurons.
        law: The input's distribution: one with a density, or samples of several dimensions.
        samples: The values behind `law`, if it is known only through samples.
        projected: Whether the input is a set of drives instead of the stimulus itself.
    """

    def __init__(self, encoder: Encoder, stimulus: Stimulus, rng: np.random.Generator) -> None:
        self.encoder, law = reduced(encoder, stimulus, rng)
        self.projected, self.rng = law is not stimulus, rng
        if not law.has_density and not isinstance(law, Samples):
            law = Samples(law.sample(DRAWS, rng))
        self.samples = law.values if isinstance(law, Samples) else None
        self.rank = law.dimension
        self._fewest = _SAMPLES_PER_DIMENSION * self.rank
        self.law = law.estimate if isinstance(law, Samples) and self.rank == 1 else law
        if isinstance(self.law, Samples):
            if self.law.is_discrete:
                raise no_density()
            if len(self.law.values) < self._fewest:
                raise InputError(
                    f"{len(self.law.values)} samples cannot show a density in {self.rank} "
                    f"dimensions; give at least {self._fewest}, or use method='auto'."
                )
        elif not self.law.has_density:
            raise no_density()

    @cached_property
    def smooth(self) -> Stimulus:
        """The law, or a density with a gradient that is fitted to its samples."""
        return self.law if self.samples is None else smooth_density(self.samples, self.rng)

    def drives(self, x: Array) -> Array:
        """Return A x + b."""
        return x @ self.encoder.matrix.T + self.encoder.bias

    def on_surface(self, quantity: Callable[[Surface, Array], Array], x: Array) -> Array:
        """Evaluate `quantity`(surface, points) in pieces that keep the memory small."""
        pieces = np.array_split(x, 1 + len(x) * self.encoder.n_neurons**2 // _CHUNK_ENTRIES)
        surfaces = (
            (Surface(self.encoder, self.drives(part)), part) for part in pieces if len(part)
        )
        return np.concatenate([quantity(*pair) for pair in surfaces])

    @cached_property
    def pieces(self) -> list[Array]:
        """For each neuron, the ends of the stretches of drive over which it is monotone."""
        drives = self.drives(self.law.landmarks[:, None] if self.rank == 1 else self.cloud[0])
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
    def cloud(self) -> tuple[Array, Array]:
        """Points and weights for averages: a quadrature rule, or eight independent replicates."""
        if self.rank == 1:
            nodes, weights = quadrature_rule(
                self.law, lambda x: _finite(self.log_volume(x[:, None])), self._breaks
            )
            return nodes[:, None], weights
        # With neurons to spare, every point costs a matrix factorisation.
        most = 16 if self.encoder.n_neurons == self.rank else 14
        count = 1 << int(np.clip(np.log2(2e7 / self.encoder.n_neurons**2), 10, most))
        weights = np.ones(count)
        if isinstance(self.law, Samples):
            points = self.law.values[:: 1 + len(self.law.values) // (2 * count)]
            weights = np.ones(len(points))
        elif isinstance(self.law, Gaussian):
            # Averages of 1 / f′² lie in the tails, so the points are drawn too wide and reweighted.
            normal, width = ndtri(self._sobol(count)), 1 + 2 / self.rank
            points = self.law.mean + np.sqrt(width) * normal @ self.law.factor.T
            weights = np.exp((1 - width) * (normal**2).sum(axis=1) / 2)
        elif isinstance(self.law, Independent):
            sources = zip(self.law.sources, self._sobol(count).T, strict=True)
            points = np.column_stack([law.ppf(q) for law, q in sources]) @ self.law.mixing.T
        else:
            points = self.law.sample(count, self.rng)
        return points, weights / weights.sum()

    def _sobol(self, count: int) -> Array:
        size = count // _REPLICATES
        return np.vstack([sobol(size, self.rank, self.rng) for _ in range(_REPLICATES)])

    def mean(self, values: Array) -> tuple[float, float]:
        """Return the average of values at the `cloud`'s points, and its 95% sampling error."""
        weights = self.cloud[1]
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
        values = function(self.cloud[0])
        if self.cloud[1] @ np.isneginf(values) > _RARELY_FLAT:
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
        if isinstance(law, Gaussian):
            return np.linalg.slogdet(law.factor * np.sqrt(2 * np.pi * np.e))[1], 0.0
        if isinstance(law, Samples):
            # Neighbours in a correlated series are close for a reason other than the density.
            stride = min(round(law.correlation_time), len(law.values) // self._fewest)
            value, error = sample_entropy(law.values[::stride], self.rng)
            if np.isinf(value):
                raise no_density()
            return value, error
        if isinstance(law, Independent):
            values, errors = np.transpose([_entropy(source) for source in law.sources])
            return values.sum() + np.linalg.slogdet(law.mixing)[1], errors.sum()
        return _entropy(law) if self.rank == 1 else self.mean(-law.logpdf(self.cloud[0]))


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)


def _entropy(law: Stimulus) -> tuple[float, float]:
    return expectation(law, lambda x: -_finite(law.logpdf(x[..., None])))


def _log_average(
    law: Stimulus, function: Callable[[Array], Array], breaks: Array, tol: float = 1e-10
) -> tuple[float, float]:
    """Average a logarithm, which may be −∞ at single points but not over a stretch."""
    nodes, weights = quadrature_rule(law, lambda x: _finite(function(x)), breaks, tol)
    values = function(nodes)
    flat = weights @ np.isneginf(values) > _RARELY_FLAT
    return -np.inf if flat else float(weights @ _finite(values)), 0.0
