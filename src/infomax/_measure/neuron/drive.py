"""The distribution of one neuron's drive, A x + b, with and without its noise."""

import numpy as np

from ..._core.checks import Array
from ..._core.errors import InputError
from ..._core.numerics import EPS
from ..._core.quadrature import TO_LEGENDRE, WEIGHTS, Panels, refine, roughness
from ..._encoder import Encoder
from ...noise import Gaussian as GaussianNoise
from ...stimuli import Affine, Discrete, Gaussian, Mixture, Piecewise, Stimulus
from ...tuning import Linear
from .axis import ResponseAxis
from .rates import WORST_NATS, rates_of
from .response import Response

_MOST_DENSITIES = 64  # Sources to convolve. Beyond this, Monte Carlo is quicker.
_MOST_PARTS, _MOST_VALUES = 256, 1 << 22  # Copies of a density in a mixture, and listed values.
_TOL = 1e-10  # Of a panel's probability: a thousand panels then leave 1e-7.
_FAINT = 1e-7  # Beside the drive. Rounding would leave a table of fainter noise under 9 digits.


def drive_noise(encoder: Encoder) -> float:
    """Return the deviation of all the noise that reaches one neuron's drive."""
    return float(
        np.hypot.reduce(np.r_[encoder.matrix[0] * encoder.input_noise, encoder.drive_noise])
    )


def drive_of(encoder: Encoder, stimulus: Stimulus) -> tuple[Stimulus, float] | None:
    """Return the `projection` that is one neuron's A x + b."""
    return projection(stimulus, encoder.matrix[0], float(encoder.bias[0]))


def projection(stimulus: Stimulus, weights: Array, bias: float) -> tuple[Stimulus, float] | None:
    """Return the distribution of `weights` · x + `bias` and the error in it, if within reach."""
    if drive := stimulus.project(weights, bias):
        return drive, 0.0
    if not (independent := stimulus.independent_sources) or stimulus.sampled():
        return None
    pairs = zip(weights @ independent[1], independent[0], strict=True)
    terms = [term for gain, source in pairs if (term := source.project(gain))]
    normal = [term for term in terms if term.gaussian_factor is not None]
    others = [term for term in terms if term.gaussian_factor is None]
    densities = [term for term in others if not term.is_discrete]
    if len(densities) > _MOST_DENSITIES:
        return None
    total: Stimulus = Discrete(np.array([bias + sum(term.mean[0] for term in normal)]))
    for term in (term for term in others if term.is_discrete):
        if len(total.landmarks) * len(term.landmarks) > (
            _MOST_PARTS if densities else _MOST_VALUES
        ):
            return None
        total = _sum(total, term)[0]
    error = 0.0
    while len(densities) > 1:  # In pairs, so that each table is made from few others.
        both, more = _sum(densities.pop(0), densities.pop(0))
        densities.append(both)
        error += more
    total = _sum(total, densities[0])[0] if densities else total
    drive, more = blurred(total, np.sqrt(sum(term.covariance[0, 0] for term in normal)), _TOL)
    return drive, error + more


def blurred(law: Stimulus, sd: float, tol: float) -> tuple[Stimulus, float]:
    """Return the distribution of x plus Gaussian noise, and the error in its probabilities."""
    if not sd:
        return law, 0.0
    exact: list[tuple[float, Stimulus]] = []
    rest: list[tuple[float, Stimulus]] = []
    for share, part in law.parts():
        marks = part.landmarks
        faint = sd < _FAINT * np.abs(marks).max()
        if part.gaussian_factor is not None:
            exact.append((share, Gaussian(part.mean, part.covariance + sd**2)))
        elif part.is_discrete and len(marks) <= (_MOST_PARTS if faint else 2):
            points = zip(share * part.atoms[1], marks, strict=True)
            exact += [(mass, Gaussian(value, np.array(sd**2))) for mass, value in points]
        else:
            rest.append((share, part))
    if not rest:
        return Mixture.of(exact), 0.0
    axis = ResponseAxis(GaussianNoise(sd))
    response = Response(rates_of(Mixture.of(rest), Linear(), axis, tol), axis)
    panels, errors, density = response.tabulate(response.first_panels(), tol)
    table, error = _table(Panels(sd * panels.low, sd * panels.high, panels.group), density / sd)
    error += errors.sum() + response.rates.error
    return Mixture.of([*exact, (sum(share for share, _ in rest), table)]), float(error)


def _table(panels: Panels, density: Array) -> tuple[Piecewise, float]:
    """Return the density with these values at the nodes, and the error that its total shows."""
    order = np.argsort(panels.low)
    order = order[panels.width[order] > 0]
    series = (density @ TO_LEGENDRE * panels.width[:, None])[order]
    total = series[:, 0].sum()
    if not total > 0:
        raise InputError(
            "The noise in the drive is lost in the rounding of the drive; set it to 0."
        )
    table = Piecewise(np.r_[panels.low[order], panels.high.max()], series / total)
    return table, float(WORST_NATS * abs(total - 1))


def _sum(first: Stimulus, second: Stimulus) -> tuple[Stimulus, float]:
    """Return the distribution of the sum of independent variables, and its error."""
    terms: list[tuple[float, Stimulus]] = []
    error = 0.0
    for a, one in first.parts():
        for b, other in second.parts():
            points, rest = (one, other) if one.is_discrete else (other, one)
            if not points.is_discrete:
                table, more = _convolved(one, other)
                terms.append((a * b, table))
                error += a * b * more
            elif rest.is_discrete:
                values = np.add.outer(points.landmarks, rest.landmarks).ravel()
                mass = np.outer(points.atoms[1], rest.atoms[1]).ravel()
                terms.append((a * b, Discrete(values, mass)))
            else:
                shifts = zip(points.atoms[1], points.landmarks, strict=True)
                terms += [(a * b * mass, Affine(rest, 1.0, value)) for mass, value in shifts]
    return Mixture.of(terms), error


def _convolved(one: Stimulus, other: Stimulus) -> tuple[Piecewise, float]:
    a, b = one.landmarks, other.landmarks

    def density(y: Array) -> tuple[Array, Array]:
        def assess(panels: Panels) -> tuple[Array, ...]:
            there = y[panels.group]
            x = panels.nodes(2 * EPS * np.abs(there))[..., None]
            values = np.exp(one.logpdf(x) + other.logpdf(there[:, None, None] - x))
            values = np.where(np.isfinite(values), values, 0) * panels.width[:, None]
            return roughness(values) * span, 1e-10 * span * values.max(axis=1), values @ WEIGHTS

        marks = np.hstack([np.tile(a, (len(y), 1)), y[:, None] - b])
        ends = np.maximum(a[0], y - b[-1]), np.minimum(a[-1], y - b[0])
        marks = np.clip(marks, ends[0][:, None], ends[1][:, None])
        panels = Panels.between(marks.ravel(), np.repeat(np.arange(len(y)), marks.shape[1]))
        panels, errors, (parts,) = refine(assess, panels, _TOL, 100 * len(y))
        return np.bincount(panels.group, parts, len(y)), np.bincount(panels.group, errors, len(y))

    def assess(panels: Panels) -> tuple[Array, ...]:
        y = panels.nodes()
        values, errors = (found.reshape(y.shape) for found in density(y.ravel()))
        inner = errors @ WEIGHTS / span * panels.width
        return roughness(values) * panels.width + inner, 4 * inner, values

    levels = np.array([1e-14, 1e-8, 1e-4, 0.03, 0.5])
    edges = np.r_[one.ppf(levels) + other.ppf(levels), one.isf(levels) + other.isf(levels)]
    span = edges[-2] - edges[3]  # Turns an error in the density into one in probability.
    edges = np.r_[np.clip(edges, a[0] + b[0], a[-1] + b[-1]), a[0] + b[0], a[-1] + b[-1]]
    panels, errors, (values,) = refine(assess, Panels.between(edges), _TOL, 600)
    table, error = _table(panels, values)
    return table, error + float(errors.sum())
