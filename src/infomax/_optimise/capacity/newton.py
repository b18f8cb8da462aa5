"""Damped Newton steps on the levels' positions and probabilities together."""

import numpy as np

from ..._core.checks import Array
from .bound import importance
from .budget import MARGIN, tilt
from .candidate import Candidate
from .channel import Rows

_CLOSEST = 0.02  # Levels nearer than this, in noise deviations, become one.


def ascend(candidate: Candidate, tol: float) -> Candidate:
    """Improve `candidate` until no level's excess is much above `tol`, or for a dozen steps."""
    model, caution = _Model(candidate, move=True), 1.0
    for step in range(30):
        few = len(model.root) <= 12  # Further steps are then cheap, and pin down their places too.
        if model.residual < tol / (100 if few else 4) or (step >= 12 and not few):
            break
        while (better := _advance(model, caution)) is None:
            caution *= 10
            if caution > 1e8:
                return model.candidate
        model, caution = better, max(caution / 10, 1)
    return model.candidate


def _advance(model: "_Model", caution: float) -> "_Model | None":
    """Return the model after one step, if that step is a gain."""
    old = model.candidate
    spent = old.price * (old.probabilities @ old.costs)
    rounding = 4e-15 * max(abs(old.value), 0.1) + 2 * MARGIN * spent
    trial = model.step(caution)
    if trial.value < old.value - rounding:
        # The valley is curved: solving for the probabilities again returns to its floor.
        trial = _Model(trial, move=False).step(1e-3)
        if trial.value < old.value - rounding:
            return None
    new = _Model(trial, move=True)
    flatter = new.residual < model.residual or new.pull @ new.pull < model.pull @ model.pull
    return new if flatter or trial.value > old.value + rounding else None


class _Model:
    """The quadratic model at a candidate, in δp / √p and √p × δposition for even scales."""

    def __init__(self, candidate: Candidate, move: bool) -> None:
        self.candidate, problem = candidate, candidate.problem
        rows, positions, count = candidate.rows, candidate.positions, len(candidate.positions)
        excess, slope, curvature, moving = candidate.expansion(rows)
        held = (positions <= problem.channel.low) & (slope <= 1e-60)
        held |= (positions >= problem.channel.high) & (slope >= -1e-60)
        held |= excess > 0.5  # Until it has its due probability, a level would flee the others.
        self.free = free = np.flatnonzero(~held & move)
        self.root = root = np.sqrt(candidate.probabilities)
        misfit = np.abs(excess)
        misfit[free] += slope[free] ** 2 / (np.abs(curvature[free]) + np.abs(slope[free]) + 1e-300)
        self.residual = (misfit * importance(candidate, rows.rates)).max()

        scale = np.concatenate([root, root[free]])
        effects = np.concatenate([rows.mass, moving[free]]) * scale[:, None]
        effects /= np.sqrt(candidate.response)
        bowl, shifts = effects @ effects.T, np.arange(count, len(scale))
        bowl[shifts, shifts] -= curvature[free]
        bowl[shifts, free] -= slope[free]
        bowl[free, shifts] -= slope[free]
        gradient = scale * np.concatenate([excess, slope[free]])

        if problem.prices is None:
            normals = np.zeros((1 + bool(candidate.price), len(scale)))
            normals[0, :count] = root
            if candidate.price:
                centred = candidate.costs - candidate.probabilities @ candidate.costs
                normals[1] = scale * np.concatenate([centred, candidate.cost_slopes(rows)[free]])
                normals[1] /= np.linalg.norm(normals[1])
            across = normals.T @ normals
            along = np.eye(len(scale)) - across
            bowl, gradient = along @ bowl @ along + across, along @ gradient
        eigenvalues, self.axes = np.linalg.eigh(bowl)
        self.stiffness, self.pull = np.abs(eigenvalues), gradient @ self.axes

    def step(self, caution: float) -> Candidate:
        """Return the candidate after a step that is at most 1 / `caution` long."""
        old, count = self.candidate, len(self.root)
        damping = caution * np.sqrt(self.pull @ self.pull) + 1e-15
        change = self.axes @ (self.pull / (self.stiffness + damping))
        growth = 1 + change[:count] / self.root
        if not self.free.size:
            return rebuild(
                old, old.positions, old.probabilities * np.maximum(growth, 0.1), old.rows
            )
        positions, reach = old.positions.copy(), 4 * old.problem.channel.step
        positions[self.free] += np.clip(change[count:] / self.root[self.free], -reach, reach)
        # A level leaves only if others cover its responses; a lone one shrinks instead.
        covered = np.vecdot(old.rows.mass, old.rows.mass / old.response) * old.probabilities < 0.25
        growth = np.maximum(growth, np.where(covered, 0, 0.1))
        growth[0] = max(growth[0], 0.1)
        return rebuild(old, positions, old.probabilities * growth)


def rebuild(
    old: Candidate, positions: Array, probabilities: Array, rows: Rows | None = None
) -> Candidate:
    """Return a feasible candidate for the problem of `old`. Given `rows`, the levels stay put."""
    problem, channel = old.problem, old.problem.channel
    if rows is None:
        positions, probabilities = _merged(positions, probabilities, channel.low, channel.high)
        rows = channel.rows(positions)
    if problem.prices is None:
        costs = np.maximum(rows.rates - problem.min_rate, 0)
        probabilities = tilt(probabilities, costs, problem.budget, spend_all=old.price > 0)
    return Candidate(problem, positions, probabilities, rows)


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
