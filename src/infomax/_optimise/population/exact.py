"""The true information of a population on a finite set of stimuli, with its gradient.

The sizes here were tuned, and trade time against how well the search sees the true optimum. The
result is always measured again.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr

from ..._channel.cells import cell_nodes, graded_cuts, noisy_copies, plane_nodes, through_noise
from ..._channel.nodes import Nodes
from ..._channel.tables import ResponseGrid, discrete_information
from ..._core.checks import Array
from ..._core.numerics import HUGE, exp_floored
from ...stimuli import Samples, Stimulus
from .layer import TunableLayer
from .problem import WhiteSpace

WIDEST_SPAN = 40
"""The most noise deviations of a rate's range that are resolved."""

_SPAN_PER_STEP = 10  # A staircase needs no more: levels so far apart are confused 3 times in 1e7.
_MOST_PATTERNS, _DRAWN_PATTERNS = 2500, 256
_STEPS = (0.75, 1.0, 1.2, 1.5)  # Between responses, in deviations: the finest that fits is taken.
_FEW_COUNTS_SPAN, _EVERY_COUNT = 7, 0.5  # Within this span, counts are first tried one by one.
_MARGIN, _TAIL = 3.1, 3e-3  # Responses reach so many deviations, where a Gaussian is this dense.
_LEAST = 1e-100  # A probability whose products with two more do not underflow.
_LEAST_LOG, _FLOORED = -200, 1e-80  # A floor, and the probabilities near it, whose scores are void.

_MOST_ATOMS = 512  # More are drawn from, or put in cells.
_DRAWS = 400_000  # Stand for a stimulus that has no formula.
_MOST_POOLED = 20_000_000  # Numbers: 160 MB.
_FARTHEST = 100  # In deviations. A sample further out would swamp the gradient of its batch.
_BATCH, _NOISY_BATCH, _COPIES = 512, 96, 16  # Stimuli for a step, and draws of noise for each.
_FINEST_PLANE = 0.1  # The width of cells in two dimensions, of which there are then some 3,000.


class StimulusNodes:
    """Makes nodes for one stimulus: cells in one or two dimensions, and draws in any number."""

    def __init__(self, stimulus: Stimulus, space: WhiteSpace, resolution: int) -> None:
        if stimulus.as_samples and (stimulus.dimension == 1 or stimulus.is_discrete):
            stimulus = stimulus.as_samples.estimate
        self._stimulus, self._space = stimulus, space
        self._scores = np.linspace(-4.5, 4.5, resolution)
        self._deviation = np.sqrt(space.noise)
        self._planes: dict[float, Nodes] = {}
        self.atoms = None
        if stimulus.is_discrete and len(stimulus.atoms[1]) <= _MOST_ATOMS:
            self.atoms = Nodes(stimulus.atoms[1], space.whiten(stimulus.atoms[0]))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._space.whiten(self._stimulus.sample(count, rng))

    def pool(self) -> Array:
        """Return white samples to draw batches from."""
        if self._stimulus.as_samples:
            white = self._space.whiten(self._stimulus.as_samples.values)
        else:
            count = min(_DRAWS, _MOST_POOLED // self._space.rank)
            white = self.draw(count, np.random.default_rng(0))
        return np.clip(white, -_FARTHEST, _FARTHEST, out=white)

    def random(self, rng: np.random.Generator) -> Nodes:
        """Return fresh draws, which can show no more than the logarithm of their number."""
        noisy = self._deviation.any()
        count = _NOISY_BATCH if noisy else _BATCH
        nodes = self.atoms or Nodes(np.full(count, 1 / count), self.draw(count, rng))
        return noisy_copies(nodes, self._deviation, _COPIES, rng) if noisy else nodes

    def cells(self, layer: TunableLayer, parameters: Array, blur: float) -> Nodes:
        """Return nodes that resolve these neurons on a stimulus of one or two dimensions."""
        if self._space.rank == 2:
            return self._plane(max(1.25 * blur, _FINEST_PLANE))
        filters, curves, _, _ = layer.parts(parameters)
        return self._line((filters * layer.family.thresholds(curves)).ravel(), blur)

    def _line(self, steep: Array, width: float) -> Nodes:
        """Return cells along one dimension, which shrink below `width` near the `steep` points."""
        deviation = self._deviation[0]
        nodes = self.atoms or cell_nodes(
            self._law, graded_cuts(self._quantiles, steep, max(width, deviation))
        )
        if not deviation:
            return nodes
        cuts = graded_cuts(self._quantiles + deviation * self._scores, steep, width)
        points = np.concatenate([cuts[:1], (cuts[1:] + cuts[:-1]) / 2, cuts[-1:]])
        return through_noise(nodes, deviation, cuts, points[:, None])

    @cached_property
    def _law(self) -> Stimulus:
        axis = self._space.basis[:, 0]
        law = self._stimulus.project(axis, -float(self._space.centre @ axis))
        return law or Samples(self.draw(_DRAWS, np.random.default_rng(0)))

    @cached_property
    def _quantiles(self) -> Array:
        return self._law.ppf(ndtr(self._scores))

    def _plane(self, width: float) -> Nodes:
        if self.atoms and not self._deviation.any():
            return self.atoms
        if width not in self._planes:
            clean, noisy = self._pairs
            # Every atom keeps a cell of its own. Otherwise the noise hides detail below its size.
            widths = 1e-6 if self.atoms else np.maximum(self._deviation / 2, width)
            behind = clean if self._deviation.any() else None
            self._planes[width] = plane_nodes(noisy, width, behind, widths)
        return self._planes[width]

    @cached_property
    def _pairs(self) -> tuple[Array, Array]:
        rng = np.random.default_rng(0)
        clean = self.draw(_DRAWS, rng)
        return clean, clean + self._deviation * rng.standard_normal(clean.shape)


class TrueInformation:
    """Sums over every pattern of responses, or, given a generator, over a few hundred draws.

    Only if `enumerated` are the patterns few enough for the first. Where a rate's range holds more
    deviations than its curve can use, the noise is widened, by flattening its likelihood.
    """

    def __init__(self, layer: TunableLayer) -> None:
        self._layer, problem, steps = layer, layer.problem, layer.family.n_steps
        widest = min(_SPAN_PER_STEP * steps, WIDEST_SPAN) if steps else WIDEST_SPAN
        self._widening = np.maximum(problem.span / widest, 1)
        most = _MOST_PATTERNS // min(layer.space.rank, 2) ** 2  # A plane has more points.
        few_counts = problem.noise.is_discrete and problem.span.max() < _FEW_COUNTS_SPAN
        for step in (_EVERY_COUNT, *_STEPS) if few_counts else _STEPS:
            grids = [self._grid(index, step) for index in range(problem.n_neurons)]
            size = max(len(grid.responses) for grid in grids)
            self.enumerated = size**problem.n_neurons <= most
            if self.enumerated:
                break
        # All neurons get as many responses, by repeating their last with no weight.
        self._responses = np.empty((problem.n_neurons, size))
        self._log_weights = np.full_like(self._responses, -np.inf)
        for responses, logs, grid in zip(self._responses, self._log_weights, grids, strict=True):
            responses[:] = np.pad(grid.responses, (0, size - len(grid.responses)), mode="edge")
            logs[: len(grid.weights)] = np.log(grid.weights)

    def _grid(self, index: int, step: float) -> ResponseGrid:
        """Return one neuron's responses, `step` deviations of its widened noise apart."""
        problem, widening = self._layer.problem, self._widening[index]
        noise, margin = problem.noise.neuron(index), _MARGIN * (widening - 1)
        low = float(noise.stabilise(problem.limits.min_rate[index]))
        positions = np.linspace(low - margin, low + problem.span[index] + margin, 2 * WIDEST_SPAN)
        positions = positions.clip(*noise.position_range)
        return ResponseGrid(noise, noise.unstabilise(positions), step * widening, _TAIL)

    def __call__(
        self, parameters: Array, nodes: Nodes, blur: float, rng: np.random.Generator | None = None
    ) -> tuple[float, Array]:
        """Return the information in nats and its gradient. Steps are blurred by `blur`."""
        layer, problem = self._layer, self._layer.problem
        filters, curves, spread, back = layer.parts(parameters)
        share, height, back_to_drive = layer.family.noisy_heights(
            curves, filters @ nodes.points.T, spread, blur
        )
        mass = nodes.point_weights
        mean = (share * height).sum(axis=1) @ mass
        limits, rounding = problem.useful_limits, blur / 5
        amplitude = limits.rescale(mean, layer.family.highest, rounding)
        amplitude_by_mean = limits.rescale_slope(mean, amplitude, rounding)
        floor = problem.limits.min_rate[:, None, None]
        table, score = self._table(floor + amplitude[:, None, None] * height)

        # The levels of a staircase are the same at every point, so mixing them is a product.
        fixed = layer.family.n_steps > 0
        mixed = table[..., 0] @ share if fixed else (table * share[:, None]).sum(axis=2)
        few = self.enumerated and self._every_pattern.shape[0] <= _DRAWN_PATTERNS
        value, by_mixed = self._of_tables(mixed + _LEAST, nodes, None if few else rng)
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
        noise, flatten = self._layer.problem.noise, self._widening[:, None, None, None] ** -2
        pair = self._responses[..., None, None].T, rate[:, None].T  # Neurons last, for the noise.
        with np.errstate(invalid="ignore", divide="ignore"):  # Some responses may be impossible.
            logs, score = noise.log_likelihood(*pair).T, noise.score(*pair).T
        logs = flatten * np.fmax(logs, -HUGE) + self._log_weights[..., None, None]
        table = exp_floored(logs - logs.max(axis=1, keepdims=True), _LEAST_LOG)
        table /= table.sum(axis=1, keepdims=True)
        score = np.where((table > _FLOORED) & np.isfinite(score), flatten * score, 0)
        return table, score - (table * score).sum(axis=1, keepdims=True)

    def _of_tables(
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
        if rng is None:
            joint = exp_floored(joint)
        else:
            joint -= joint.max(axis=1, keepdims=True)
            joint = exp_floored(joint)
            joint *= 1 / (len(joint) * (joint @ nodes.point_weights)[:, None])
        found = discrete_information(nodes, joint)
        joint *= found.gradient(baseline=found.nats)
        return found.nats, (patterns.T @ joint).reshape(table.shape) / table

    @cached_property
    def _every_pattern(self) -> Any:
        neurons, size = self._responses.shape
        return self._indicators(np.indices((size,) * neurons).reshape(neurons, -1))

    def _indicators(self, choices: Array) -> Any:
        """Return the sparse matrix that sums, for each pattern, one entry of every neuron."""
        from scipy import sparse

        neurons, size = self._responses.shape
        columns = (choices.T + size * np.arange(neurons)).ravel()
        rows = np.arange(0, len(columns) + 1, neurons)
        shape = choices.shape[1], neurons * size
        return sparse.csr_array((np.ones(len(columns)), columns, rows), shape=shape)
