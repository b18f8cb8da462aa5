"""What to expect of a filter: that it is smooth, compact in its window, or of low rank.

Each is a basis with an order, along which the size of the true coefficients falls. How fast it
falls is read from the estimate itself, by isotonic regression (empirical Bayes). The basis is the
one whose shrunken filters predict held-out trials best.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from .._core.checks import Array
from .inputs import Inputs, along_axes
from .trials import FOLDS

_SIGNIFICANT = 2  # Standard errors by which coefficients must outgrow their noise to be kept.
_LEAST_VARIANCE = 1e-6  # Of the noise's. Above 0, so that every filter has some direction.
_DECADES = 10  # Of variance that a filter may draw on, shared among the axes of a window.
_HARMLESS = 3  # In log-likelihood: about the chance difference between two fits that are as good.
_NEIGHBOURHOOD = 7  # Inputs in all, around each one, whose sizes tell its own.


@dataclass(frozen=True)
class FilterPrior:
    """Independent coefficients of these `variances`, after `rotations` of a white filter's axes.

    The filter is then scaled by `dampings` along each axis, which fade out the directions in which
    the stimulus hardly varies. Noise there costs no prediction, but would swamp the weights.
    """

    rotations: list[Array]
    variances: Array
    dampings: tuple[Array, ...] = ()

    @cached_property
    def _damping(self) -> Array:
        return reduce(np.multiply.outer, self.dampings, np.ones(1)).ravel()

    def _scaled(self, filters: Array, factors: Array) -> Array:
        coefficients = along_axes(self.rotations, filters) * factors
        return along_axes([rotation.mT for rotation in self.rotations], coefficients)

    def pull(self, filters: Array) -> Array:
        """Return the prior's precision matrix times `filters`."""
        return self._scaled(filters / self._damping, 1 / self.variances) / self._damping

    def shrink(self, estimates: Array, precision: Array) -> Array:
        """Return the posterior mean, given `estimates` whose coordinates have this `precision`."""
        shares = self.variances / (self.variances + 1 / precision)
        return self._damping * self._scaled(estimates, shares)

    def errors(self, inputs: Inputs, precision: Array) -> Array:
        """Return the posterior deviation of each weight."""
        parts = zip(inputs.axes, self.dampings, self.rotations, strict=True)
        squares = [(axis * damping @ rotation.mT) ** 2 for axis, damping, rotation in parts]
        return np.sqrt(along_axes(squares, 1 / (precision + 1 / self.variances))) * inputs.scale


def learn_prior(inputs: Inputs, estimates: Array, precision: Array) -> FilterPrior:
    """Return the best prior for `estimates` of fits × filters × white coordinates."""
    # What each fold alone says of the filters, by the jackknife.
    unseen = FOLDS * estimates[-1] - (FOLDS - 1) * estimates[:-1]

    def loss(prior: FilterPrior) -> float:
        """Return minus the held-out log-likelihood, to second order and up to a constant."""
        misses = prior.shrink(estimates, precision)[:-1] - unseen
        return float(np.sum(precision[:-1] * misses**2)) / (2 * (FOLDS - 1))

    best = min(_priors(inputs, estimates, precision), key=loss)
    spreads = [(matrix**2).sum(axis=0) for matrix in inputs.axes]  # One over each variance.
    bearable = loss(best) + _HARMLESS
    for ridge in 0.1 ** np.arange(1, _DECADES // len(spreads) + 1):  # The first harmless one.
        dampings = tuple((1 + ridge) / (1 + ridge * each / each.min()) for each in spreads)
        if loss(damped := replace(best, dampings=dampings)) <= bearable:
            break
    return damped


def _priors(inputs: Inputs, estimates: Array, precision: Array) -> Iterator[FilterPrior]:
    from scipy.ndimage import uniform_filter

    lead, sizes = estimates.shape[:-1], [matrix.shape[1] for matrix in inputs.axes]

    def energies(rotations: list[Array]) -> Array:
        return precision * along_axes(rotations, estimates) ** 2

    def falling_along_axes(rotations: list[Array]) -> FilterPrior:
        found = energies(rotations)
        ranks = [_expected(energy.reshape(sizes)) for energy in found.reshape(-1, inputs.size)]
        return FilterPrior(rotations, _variances(found, np.array(ranks)) / precision)

    # The stimulus's own axes: weights are small in the directions in which it hardly varies.
    yield falling_along_axes([np.eye(size) for size in sizes])
    yield (smooth := falling_along_axes(inputs.smooth_axes))

    local = [matrix / np.linalg.norm(matrix, axis=0) for matrix in inputs.axes]
    found = energies(local)
    windows = found.reshape(*lead, *inputs.shape)
    side = 2 * int(_NEIGHBOURHOOD ** (1 / len(sizes)) / 2 + 0.4) + 1
    around = uniform_filter(windows, [1] * len(lead) + [side] * len(sizes), mode="mirror")
    yield FilterPrior(local, _variances(found, around - windows / side ** len(sizes)) / precision)

    if len(sizes) > 1:
        windows, rotations = smooth.shrink(estimates, precision).reshape(*lead, *sizes), []
        for axis, size in enumerate(sizes):
            lines = np.moveaxis(windows, len(lead) + axis, len(lead)).reshape(*lead, size, -1)
            rotations.append(np.linalg.eigh(lines @ lines.mT)[1][..., ::-1].mT)
        yield falling_along_axes(rotations)


def _expected(energy: Array) -> Array:
    """Return a rank for each coefficient: the product of a falling profile for each axis."""
    from scipy.optimize import isotonic_regression

    if energy.ndim == 1:
        return -np.arange(len(energy))
    profiles = []
    for axis, size in enumerate(energy.shape):
        means = np.moveaxis(energy, axis, 0).reshape(size, -1).mean(axis=1)
        noise = np.sqrt(2 * size / energy.size) / np.arange(1, size + 1)
        profiles.append(np.maximum(isotonic_regression(means, increasing=False).x - 1, noise))
    return reduce(np.multiply.outer, profiles).ravel()


def _variances(energies: Array, ranks: Array) -> Array:
    """Return the likeliest variances that rise with `ranks`, in units of the noise's."""
    from scipy.optimize import isotonic_regression

    flat = energies.reshape(-1, energies.shape[-1])
    variances = np.empty_like(flat)
    for row, order in enumerate(np.argsort(ranks.reshape(flat.shape), kind="stable")):
        fit = isotonic_regression(flat[row, order])
        sizes = np.diff(fit.blocks)
        real = fit.x - 1 > _SIGNIFICANT * np.repeat(np.sqrt(2 / sizes), sizes)
        variances[row, order] = np.where(real, fit.x - 1, _LEAST_VARIANCE)
    return variances.reshape(energies.shape)
