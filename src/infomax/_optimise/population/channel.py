"""The true information of a population on a finite set of stimuli, with its gradient."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ..._core.checks import Array
from ...noise import Counts
from .layer import Layer
from .nodes import Nodes
from .shapes import Steps

WIDEST_SPAN = 40
_MOST_PATTERNS = 2500
_DRAWN_PATTERNS = 256
_LEAST = 1e-100


class Channel:
    """Sums over every pattern of responses, or, given a generator, over a few hundred draws.

    Only if `enumerated` are the patterns few enough for the first.
    Each neuron's response lies on a grid that is even in units of its noise. Where a rate's range
    holds more deviations than its curve can use, the likelihood is flattened to keep that short.
    """

    def __init__(self, layer: Layer) -> None:
        self._layer, problem, shape = layer, layer.problem, layer.shape
        widest = min(10 * shape.count, WIDEST_SPAN) if isinstance(shape, Steps) else WIDEST_SPAN
        self._stretch = np.maximum(problem.span / widest, 1)
        most = _MOST_PATTERNS // min(layer.space.rank, 2) ** 2  # A plane has more points.
        every_count = (0.1,) if isinstance(problem.noise, Counts) and problem.span.max() < 7 else ()
        for spacing in (*every_count, 0.8, 1.0, 1.2, 1.5):
            self._responses, self._log_widths = self._grid(spacing)
            self.enumerated = self._responses.shape[1] ** problem.n_neurons <= most
            if self.enumerated:
                break

    def _grid(self, spacing: float) -> tuple[Array, Array]:
        """Return each neuron's responses, and the logarithm of the width that each stands for."""
        problem = self._layer.problem
        noise, margin = problem.noise, 3.6 * self._stretch
        start = noise.stabilise(problem.floor)
        least, most = (noise.stabilise(np.full_like(start, end)) for end in noise.rate_range)
        low, high = (
            np.maximum(start - margin, least),
            np.minimum(start + problem.span + margin, most),
        )
        size = int(np.max((high - low) / self._stretch) / spacing) + 2
        responses = noise.mean(noise.unstabilise(np.linspace(low, high, size)))
        if isinstance(noise, Counts):
            responses = np.round(responses)
            responses = responses[np.diff(responses, axis=0, prepend=-1).any(axis=1)]
        gaps = np.diff(responses, axis=0)
        widths = np.vstack([gaps[:1], gaps]) + np.vstack([gaps, gaps[-1:]])
        return responses.T, np.log(widths.T + _LEAST)

    def __call__(
        self, parameters: Array, nodes: Nodes, blur: float, rng: np.random.Generator | None = None
    ) -> tuple[float, Array]:
        """Return the information in nats and its gradient. Steps are blurred by `blur`."""
        layer, problem = self._layer, self._layer.problem
        filters, curves, spread, back = layer.parts(parameters)
        share, height, back_to_drive = layer.shape.mixture(
            curves, filters @ nodes.points.T, spread, blur
        )
        mass = nodes.point_weights
        mean = (share * height).sum(axis=1) @ mass
        amplitude, amplitude_by_mean = layer.amplitude(mean, problem.useful_room, blur / 5)
        table, score = self._table(problem.floor[:, None, None] + amplitude[:, None, None] * height)

        # The levels of a staircase are the same at every point, so mixing them is a product.
        fixed = isinstance(layer.shape, Steps)
        mixed = table[..., 0] @ share if fixed else (table * share[:, None]).sum(axis=2)
        few = self.enumerated and self._every_pattern.shape[0] <= _DRAWN_PATTERNS
        value, by_mixed = self._information(mixed + _LEAST, nodes, None if few else rng)
        if fixed:
            by_share, by_table = table[..., 0].mT @ by_mixed, (by_mixed @ share.mT)[..., None]
        else:
            by_share, by_table = np.zeros(1), by_mixed[:, :, None] * share[:, None]
        by_rate = (by_table * table * score).sum(axis=1)

        by_mean = ((by_rate * height).sum(axis=(1, 2)) * amplitude_by_mean)[:, None, None] * mass
        through_mean = by_mean * share
        by_height = amplitude[:, None, None] * by_rate
        by_height += through_mean.sum(axis=2, keepdims=True) if fixed else through_mean
        by_drive, by_curves, by_spread = back_to_drive(by_share + by_mean * height, by_height)
        return value, back(by_drive @ nodes.points, by_curves, by_spread)

    def _table(self, rate: Array) -> tuple[Array, Array]:
        """Return P(response | rate) and the derivative of its logarithm, on a new second axis."""
        noise, flatten = self._layer.problem.noise, self._stretch[:, None, None, None] ** -2
        pair = self._responses[..., None, None].T, rate[:, None].T  # Neurons last, for the noise.
        log = flatten * noise.log_likelihood(*pair).T + self._log_widths[..., None, None]
        table = np.exp(np.maximum(log - log.max(axis=1, keepdims=True), -200))
        table /= table.sum(axis=1, keepdims=True)
        score = np.where(table > 1e-80, flatten * noise.score(*pair).T, 0)
        return table, score - (table * score).sum(axis=1, keepdims=True)

    def _information(
        self, table: Array, nodes: Nodes, rng: np.random.Generator | None
    ) -> tuple[float, Array]:
        """Return the information for P(response | point) of each neuron, and its gradient."""
        if rng is None:
            patterns = self._every_pattern
        else:
            origins = rng.choice(len(nodes.points), _DRAWN_PATTERNS, p=nodes.point_weights)
            below = table[..., origins].cumsum(axis=1)[:, :-1]
            patterns = self._indicators((below < rng.random(below[:, :1].shape)).sum(axis=1))
        joint = patterns @ np.log(table).reshape(-1, len(nodes.points))
        if rng is not None:
            joint -= joint.max(axis=1, keepdims=True)
        np.exp(np.maximum(joint, -300, out=joint), out=joint)
        given = joint if nodes.kernel is None else joint @ nodes.kernel.T
        marginal = (given @ nodes.weights)[:, None]
        weight = nodes.weights if rng is None else nodes.weights / (marginal * len(marginal))
        ratio = np.log(given / marginal)
        value = float(np.vdot(ratio * weight, given))
        # Probabilities sum to 1, so subtracting the value only lessens the noise of the draws.
        by_given = (ratio - value) * weight
        joint *= by_given if nodes.kernel is None else by_given @ nodes.kernel
        return value, (patterns.T @ joint).reshape(table.shape) / table

    @cached_property
    def _every_pattern(self) -> Any:
        neurons, size = self._responses.shape
        return self._indicators(np.indices((size,) * neurons).reshape(neurons, -1))

    def _indicators(self, choices: Array) -> Any:
        """Return the sparse matrix that sums, for each pattern, one entry of every neuron."""
        neurons, size = self._responses.shape
        columns = (choices.T + size * np.arange(neurons)).ravel()
        rows = np.arange(0, len(columns) + 1, neurons)
        shape = choices.shape[1], neurons * size
        return sparse.csr_array((np.ones(len(columns)), columns, rows), shape=shape)
