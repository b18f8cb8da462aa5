"""The distribution of the drives A x + b, as a mixture of sums of independent sources."""

from dataclasses import dataclass, replace

import numpy as np

from .._core.checks import Array
from .._encoder import Encoder
from ..stimuli import Stimulus

_MOST_PARTS = 64  # Monte Carlo handles each part of a mixture apart, so its work grows with them.
DEPENDENT = 1e-12
"""A direction with under this share of the largest length is rounding: about 5,000 ulp."""


def fewest_columns(factor: Array) -> Array:
    """Return F of full column rank with F Fᵀ = `factor` `factor`ᵀ.

    F depends smoothly on that product alone, so a change of units leaves every draw as it was.
    """
    size = np.linalg.norm(factor, axis=1, keepdims=True)
    if not size.any():
        return factor[:, :0]
    axes, lengths, _ = np.linalg.svd(factor / np.where(size > 0, size, 1), full_matrices=False)
    kept = (axes * lengths)[:, lengths > DEPENDENT * lengths[0]]
    turn, triangle = np.linalg.qr(kept.T @ np.random.default_rng(0).standard_normal(kept.shape))
    return size * kept @ (turn * np.sign(np.diag(triangle)))


def upstream_noise(encoder: Encoder) -> Array:
    """Return F for which input and drive noise add F × a standard normal vector to the drives."""
    shared = encoder.matrix * encoder.input_noise
    return fewest_columns(np.hstack([shared, encoder.drive_noise_factor]))


def add_upstream_noise(drive: Array, noise: Array, rng: np.random.Generator) -> Array:
    """Add a draw of the `upstream_noise` to each row."""
    return drive + rng.standard_normal((len(drive), noise.shape[1])) @ noise.T


@dataclass(frozen=True, eq=False)
class Drives:
    """u = `centre` + `mixing` @ `sources` + `factor` @ a standard normal vector.

    `share` is its probability within a mixture. `centre` may have a row for each response.
    """

    share: float
    centre: Array
    factor: Array
    mixing: Array
    sources: tuple[Stimulus, ...] = ()

    @classmethod
    def gaussian(cls, share: float, centre: Array, factor: Array) -> "Drives":
        return cls(share, centre, fewest_columns(factor), factor[:, :0])

    @property
    def dimension(self) -> int:
        """The number of independent variables."""
        return len(self.sources) + self.factor.shape[1]

    def blurred(self, noise: Array) -> "Drives":
        """Return these drives with the Gaussian noise of `upstream_noise` added."""
        return replace(self, factor=fewest_columns(np.hstack([self.factor, noise])))

    def at(self, sources: Array, normal: Array) -> Array:
        return self.centre + sources @ self.mixing.T + normal @ self.factor.T


def decompose(encoder: Encoder, stimulus: Stimulus) -> list[Drives] | None:
    """Return the parts of the noiseless drives, or None if the stimulus has no such form."""
    return _parts(stimulus, encoder.matrix, encoder.bias)


def _parts(stimulus: Stimulus, matrix: Array, bias: Array) -> list[Drives] | None:
    none, parts = matrix[:, :0], []
    for share, part in stimulus.parts():
        found: list[Drives] | None = None
        if (factor := part.gaussian_factor) is not None:
            found = [Drives.gaussian(1, bias + matrix @ part.mean, matrix @ factor)]
        elif part.is_discrete and len(part.atoms[1]) <= _MOST_PARTS:
            points = zip(*part.atoms, strict=True)
            found = [Drives(mass, bias + matrix @ x, none, none) for x, mass in points]
        elif independent := part.independent_sources:
            found = _sum_of(independent[0], matrix @ independent[1], bias)
        if found is None:
            return None
        parts += [replace(each, share=share * each.share) for each in found]
    return parts


def _sum_of(sources: tuple[Stimulus, ...], matrix: Array, bias: Array) -> list[Drives] | None:
    """Keep each source that has a density, and branch on the parts of any other."""
    none = matrix[:, :0]
    parts = [Drives(1, bias, none, none)]
    for source, column in zip(sources, matrix.T[:, :, None], strict=True):
        if not column.any():
            continue
        terms: list[Drives] | None = [Drives(1, 0 * bias, none, column, (source,))]
        if source.gaussian_factor is not None or not source.has_density:
            terms = _parts(source, column, 0 * bias)
        if terms is None or len(parts) * len(terms) > _MOST_PARTS:
            return None
        parts = [
            Drives(
                part.share * term.share,
                part.centre + term.centre,
                np.hstack([part.factor, term.factor]),
                np.hstack([part.mixing, term.mixing]),
                part.sources + term.sources,
            )
            for part in parts
            for term in terms
        ]
    return [part.blurred(none) for part in parts]


@dataclass(frozen=True, eq=False)
class Draws:
    """Noiseless drives, one to a row, with the part and the values of the sources behind each."""

    drive: Array
    part: Array
    sources: Array
    log_density: Array


def draw(parts: list[Drives], count: int, rng: np.random.Generator) -> Draws:
    """Draw from a mixture of drives. `log_density` is that of the independent variables."""
    shares = np.array([part.share for part in parts])
    which = rng.choice(len(parts), count, p=shares / shares.sum())
    drive = np.empty((count, len(parts[0].centre)))
    values = np.zeros((count, max(len(part.sources) for part in parts)))
    log_density = np.log(shares)[which]
    for index, part in enumerate(parts):
        rows = np.flatnonzero(which == index)
        normal = rng.standard_normal((len(rows), part.factor.shape[1]))
        log_density[rows] -= np.einsum("ij,ij->i", normal, normal) / 2
        for column, source in enumerate(part.sources):
            drawn = source.sample(len(rows), rng)
            values[rows, column] = drawn[:, 0]
            log_density[rows] += source.logpdf(drawn)
        drive[rows] = part.at(values[rows, : len(part.sources)], normal)
    return Draws(drive, which, values, log_density)
