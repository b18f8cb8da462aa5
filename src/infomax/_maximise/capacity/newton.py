"""Damped Newton steps on the levels' positions and probabilities together."""

import numpy as np

from ..._ground.checks import Array
from .bound import importance
from .budget import tilt
from .candidate import Candidate
from .channel import Rows

_CLOSEST = 0.02  # Levels nearer than this, in noise deviations, become one.
_ROUNDING = 4e-15


def ascend(candidate: Candidate, tol: float, steps: int) -> Candidate:
    """Improve `candidate` until no level's excess is much above `tol`, or for `steps` steps."""
    caution = 0.1
    for _ in range(steps):
        model = _Model(candidate, move=True)
        if model.residual < tol / 4:
            break
        floor = candidate.value - _ROUNDING * max(abs(candidate.value), 0.1)
        floor -= 2e-13 * candidate.price * (candidate.probabilities @ candidate.costs)  # Of `tilt`.
        for _ in range(8):
            trial = model.step(caution)
            if trial.value < floor:
                # The valley is curved: solving for the probabilities again returns to its floor.
                trial = _Model(trial, move=False).step(1e-3)
            if trial.value >= floor:
                break
            caution *= 10
        else:
            break
        candidate, caution = trial, max(caution / 10, 1e-4)
    return candidate


class _Model:
    """The quadratic model at a candidate, in δp / √p and √p × δposition, where it is well scaled."""

    def __init__(self, candidate: Candidate, move: bool) -> None:
        self.candidate, problem = candidate, candidate.problem
        rows, positions, count = candidate.rows, candidate.positions, len(candidate.positions)
        excess, slope, curvature, moving = candidate.expansion(rows)
        held = (positions <= problem.channel.low) & (slope <= 1e-60)
        held |= (positions >= problem.channel.high) & (slope >= -1e-60)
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
        positions = old.positions.copy()
        positions[self.free] += np.clip(change[count:] / self.root[self.free], -1, 1)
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
