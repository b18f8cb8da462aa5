"""Quasi-Newton steps: L-BFGS, preconditioned by the 2 × 2 blocks of the Hessian."""

import numpy as np

from .._core.checks import Array

_FLOOR = 0.01
_LENGTH = 12


def lowest_eigenvalues(curvature: Array) -> Array:
    """Return that of each block [[h_ij, 1], [1, h_ji]], which couples sources i and j."""
    return (curvature + curvature.T - np.sqrt((curvature - curvature.T) ** 2 + 4)) / 2


def block_inverse(curvature: Array, floor: float = _FLOOR) -> Array:
    """Return a and b for which the blocks, made positive, have the inverse G ↦ a G − b Gᵀ."""
    lowest = lowest_eigenvalues(curvature)
    lifted = curvature + np.maximum(np.maximum(floor, -lowest) - lowest, 0)
    scale = 1 / (lifted * lifted.T - 1)
    inverse = np.array([lifted.T * scale, scale])
    np.fill_diagonal(inverse[0], 1 / (np.maximum(curvature.diagonal(), 0) + 1))
    np.fill_diagonal(inverse[1], 0)
    return inverse


class Memory:
    """Recent steps s and changes y of the gradient, scaled to s · y = 1, in ring buffers.

    The two loops of L-BFGS are then four matrix products and the inverse of one triangle.
    """

    def __init__(self, n_sources: int) -> None:
        length = min(_LENGTH, 2 * n_sources**2)
        self.steps = np.zeros((length, n_sources**2))
        self.changes = np.zeros_like(self.steps)
        self.inverse = np.zeros((length, length))
        self.count = 0

    def forget(self) -> None:
        """Drop every pair."""
        self.inverse[:] = 0

    def add(self, step: Array, change: Array) -> None:
        """Store a pair whose product is positive, in place of the oldest."""
        slot, norm = self.count % len(self.steps), np.sqrt(np.vdot(step, change))
        self.steps[slot], self.changes[slot] = step.ravel() / norm, change.ravel() / norm
        self.inverse[slot] = self.inverse[:, slot] = 0
        self.inverse[:, slot] = -self.inverse @ (self.steps @ self.changes[slot])
        self.inverse[slot, slot] = 1
        self.count += 1

    def direction(self, gradient: Array, blocks: Array) -> Array:
        """Return the step to the minimum of the quadratic model."""
        alpha = self.inverse @ (self.steps @ gradient.ravel())
        rest = gradient - (alpha @ self.changes).reshape(gradient.shape)
        step = blocks[0] * rest - blocks[1] * rest.T
        beta = (alpha - self.changes @ step.ravel()) @ self.inverse
        return -step - (beta @ self.steps).reshape(gradient.shape)
