"""Cut an encoder and a stimulus down to the directions that the neurons see."""

import numpy as np

from ..._core.checks import Array
from ..._core.errors import InputError
from ..._encoder import Encoder
from ...stimuli import Gaussian, Samples, Stimulus

_DEPENDENT = 1e-6  # A column that adds less than this share to the others depends on them.
DRAWS = 40_000  # They stand in for a law that has no formula.


def no_density() -> InputError:
    return InputError(
        "The approximations need a stimulus with a density, but this one gives the neurons "
        "repeated or constant drives; use method='auto'."
    )


def independent_columns(values: Array) -> Array:
    """Return the indices of a largest set of linearly independent columns, whatever their units."""
    from scipy.linalg import qr

    spans = np.abs(values).max(axis=0)
    triangle, order = qr(values / np.where(spans > 0, spans, 1), mode="r", pivoting=True)
    sides = np.abs(np.diag(triangle))
    return np.sort(order[: np.count_nonzero(sides > _DEPENDENT * sides[0])])


def reduced(
    encoder: Encoder, stimulus: Stimulus, rng: np.random.Generator
) -> tuple[Encoder, Stimulus]:
    """Return the same drives from an input of full rank: the stimulus, or some of the drives."""
    pilot = stimulus.sample(256 + 4 * stimulus.dimension, rng)
    drives = (pilot - pilot[0]) @ encoder.matrix.T
    basis = independent_columns(drives)
    if not basis.size:
        raise no_density()
    if len(basis) == stimulus.dimension:
        return encoder, stimulus
    rows = encoder.matrix[basis]
    spans = np.abs(drives[:, basis]).max(axis=0)
    weights = np.linalg.lstsq(drives[:, basis] / spans, drives)[0].T / spans
    weights[basis] = np.eye(len(basis))
    bias = encoder.bias + encoder.matrix @ pilot[0] - weights @ (rows @ pilot[0])
    law = None
    if len(basis) == 1:
        law = stimulus.project(rows[0])
    elif isinstance(stimulus, Gaussian):
        law = Gaussian(rows @ stimulus.mean, rows @ stimulus.covariance @ rows.T)
    elif isinstance(stimulus, Samples):
        law = Samples(stimulus.values @ rows.T, discrete=stimulus.discrete)
    law = law or Samples(stimulus.sample(DRAWS, rng) @ rows.T)
    return Encoder(weights, encoder.tuning, noise=encoder.noise, bias=bias), law
