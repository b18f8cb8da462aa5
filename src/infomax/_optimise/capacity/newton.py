"""Damped Newton steps on the levels' positions and probabilities, and new levels where they lack.

The constants here were tuned for speed. None can make the bound of `shortfall` untrue.
"""

import numpy as np

from ..._channel.tables import ResponseTable
from ..._core.checks import Array
from ..._core.numerics import TINY
from ..limits import MARGIN
from .candidate import Candidate, Shortfall, shortfall

_CLOSEST = 0.02  # Levels nearer than this, in noise deviations, become one.
_PATIENCE = 8  # Rounds in a row that may fail to cut the shortfall by a tenth.
_FEW_LEVELS = 12  # With so few, further steps are cheap, and pin down the levels' places too.
_MOST_DAMPING = 1e8  # A step so short gains no more than rounding, as gains go with its square.
_STARVED = 0.5  # A level with more excess stays put until it has its due, or it would flee others.
_OWN_SHARE = 0.25  # A level that causes more of its own responses may shrink, but not leave.
_LEAST_GROWTH = 0.1  # Of such a level's probability in one step.
_MOST_NEW_PROBABILITY = 0.1  # So that new levels do not swamp the rest.
_LEVEL = 1e-60  # Slopes below this come from the floor on the likelihoods.


def refine(candidate: Candidate, tol: float, rounds: int = 40) -> tuple[Candidate, float]:
    """Alternate Newton steps with new levels; return the best candidate and its shortfall."""
    best, least, stalled = candidate, np.inf, 0
    for _ in range(rounds):
        candidate = _ascend(candidate, tol)
        found = shortfall(candidate, tol)
        stalled = 0 if found.nats < 0.9 * least else stalled + 1
        if found.nats < least:
            best, least = candidate, found.nats
        if least <= tol or stalled > _PATIENCE:
            break
        candidate = _with_new_levels(candidate, found)
    return best, least


def _with_new_levels(candidate: Candidate, found: Shortfall) -> Candidate:
    """Add the levels that are lacking, except where there is one already."""
    detail = candidate.problem.stretch.detail
    new = np.abs(found.positions[:, None] - candidate.positions).min(axis=1) > detail / 5
    # Each probability would suffice alone, so two close together would overshoot.
    new[new] = np.diff(found.positions[new], prepend=-np.inf) > 3 * detail
    if not new.any():
        return candidate
    probabilities = np.minimum(found.probabilities[new], _MOST_NEW_PROBABILITY)
    return _feasible(
        candidate,
        np.append(candidate.positions, found.positions[new]),
        np.append(candidate.probabilities, probabilities),
    )


def _ascend(candidate: Candidate, tol: float) -> Candidate:
    """Improve `candidate` until no level's excess is much above `tol`, or for a dozen steps."""
    model, damping = _Quadratic(candidate, move=True), 1.0
    for step in range(30):
        few = len(model.root) <= _FEW_LEVELS
        if model.residual < tol / (100 if few else 4) or (step >= 12 and not few):
            break
        while (better := _advance(model, damping)) is None:
            damping *= 10
            if damping > _MOST_DAMPING:
                return model.candidate
        model, damping = better, max(damping / 10, 1)
    return model.candidate


def _advance(model: "_Quadratic", damping: float) -> "_Quadratic | None":
    """Return the model after one step, if that step is a gain."""
    old = model.candidate
    spent = old.price * (old.probabilities @ old.costs)
    rounding = 4e-15 * max(abs(old.value), 0.1) + 2 * MARGIN * spent
    trial = model.step(damping)
    if trial.value < old.value - rounding:
        # The valley is curved: solving for the probabilities again returns to its floor.
        trial = _Quadratic(trial, move=False).step(damping=1e-3)
        if trial.value < old.value - rounding:
            return None
    new = _Quadratic(trial, move=True)
    flatter = new.residual < model.residual or new.gradient_norm < model.gradient_norm
    return new if flatter or trial.value > old.value + rounding else None


class _Quadratic:
    """The quadratic model at a candidate, in δp / √p and √p × δposition for even scales.

    Unless the levels may `move`, only their probabilities vary.
    """

    def __init__(self, candidate: Candidate, move: bool) -> None:
        self.candidate, problem = candidate, candidate.problem
        table, positions, count = candidate.table, candidate.positions, len(candidate.positions)
        excess, slope, curvature, mass_slopes = candidate.expansion(positions, table)
        held = (positions <= problem.stretch.low) & (slope <= _LEVEL)
        held |= (positions >= problem.stretch.high) & (slope >= -_LEVEL)
        held |= excess > _STARVED
        self.free = free = np.flatnonzero(~held) if move else np.empty(0, int)
        self.root = root = np.sqrt(candidate.probabilities)
        misfit = np.abs(excess)
        misfit[free] += slope[free] ** 2 / (np.abs(curvature[free]) + np.abs(slope[free]) + TINY)
        self.residual = (misfit * candidate.importance(table.rates)).max()

        scale = np.concatenate([root, root[free]])
        effects = np.concatenate([table.mass, mass_slopes[free]]) * scale[:, None]
        effects /= np.sqrt(candidate.response)
        hessian, shifts = effects @ effects.T, np.arange(count, len(scale))  # Of −information.
        hessian[shifts, shifts] -= curvature[free]
        hessian[shifts, free] -= slope[free]
        hessian[free, shifts] -= slope[free]
        gradient = scale * np.concatenate([excess, slope[free]])

        if problem.prices is None:
            normals = self._normals(scale)
            across = normals.T @ normals
            along = np.eye(len(scale)) - across
            hessian, gradient = along @ hessian @ along + across, along @ gradient
        eigenvalues, self.axes = np.linalg.eigh(hessian)
        self.curvatures, self.gradient = np.abs(eigenvalues), gradient @ self.axes
        self.gradient_norm = np.sqrt(self.gradient @ self.gradient)

    def _normals(self, scale: Array) -> Array:
        """Return the unit directions that would change the total probability and any spending."""
        candidate = self.candidate
        total = np.concatenate([self.root, np.zeros(len(self.free))])
        if not candidate.price:
            return total[None]
        centred = candidate.costs - candidate.probabilities @ candidate.costs
        cost_slopes = candidate.cost_slopes(candidate.table.rates)[self.free]
        spending = scale * np.concatenate([centred, cost_slopes])
        return np.array([total, spending / np.linalg.norm(spending)])

    def step(self, damping: float) -> Candidate:
        """Return the candidate after a step that is at most 1 / `damping` long."""
        old, count = self.candidate, len(self.root)
        ridge = damping * self.gradient_norm + 1e-15
        change = self.axes @ (self.gradient / (self.curvatures + ridge))
        growth = 1 + change[:count] / self.root
        if not self.free.size:
            growth = np.maximum(growth, _LEAST_GROWTH)
            return _feasible(old, old.positions, old.probabilities * growth, old.table)
        positions, reach = old.positions.copy(), 4 * old.problem.stretch.detail
        positions[self.free] += np.clip(change[count:] / self.root[self.free], -reach, reach)
        own_share = np.vecdot(old.table.mass, old.table.mass / old.response) * old.probabilities
        growth = np.maximum(growth, np.where(own_share < _OWN_SHARE, 0, _LEAST_GROWTH))
        growth[0] = max(growth[0], _LEAST_GROWTH)  # The budget may be met only with the lowest.
        return _feasible(old, positions, old.probabilities * growth)


def _feasible(
    old: Candidate, positions: Array, probabilities: Array, table: ResponseTable | None = None
) -> Candidate:
    """Return a candidate that meets the limits of `old`. Given a `table`, the levels stay put."""
    problem, stretch = old.problem, old.problem.stretch
    if table is None:
        positions, probabilities = _merged(positions, probabilities, stretch.low, stretch.high)
        table = stretch.table(positions)
    if problem.prices is None:
        probabilities = problem.limits.tilt(probabilities, table.rates, spend_all=old.price > 0)
    return Candidate(problem, positions, probabilities, table)


def _merged(positions: Array, probabilities: Array, low: float, high: float) -> tuple[Array, Array]:
    """Return the levels in order and in range, without empty ones, and with close ones joined."""
    order = positions.argsort()
    order = order[probabilities[order] > 0]
    positions, probabilities = positions[order].clip(low, high), probabilities[order]
    apart = positions[1:] - positions[:-1] > _CLOSEST * min(1, positions[-1] - positions[0])
    if apart.all():
        return positions, probabilities
    group = np.append(0, apart.cumsum())
    mass = np.bincount(group, probabilities)
    centres = np.bincount(group, probabilities * positions) / mass
    centres[[0, -1]] = positions[[0, -1]]
    return centres, mass
