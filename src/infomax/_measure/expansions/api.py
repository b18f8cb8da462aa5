"""Assemble an approximation from its terms."""

from collections.abc import Callable

import numpy as np

from ..._core.errors import ApproximationWarning, InputError, warn
from ..._core.results import LN2, Information
from ..._encoder import Encoder
from ...noise import Gaussian
from ...stimuli import Samples, Stimulus
from ..reduction import independent_columns
from .folding import Folding
from .geometry import whitener
from .layer import Layer
from .noise import noise_term
from .peak import expansion_point, peaked_terms
from .verdict import ASSUMPTIONS, TOLERANCE, blamed, estimated_bounds


def approximate(
    encoder: Encoder,
    stimulus: Stimulus,
    method: str,
    *,
    about: object,
    rng: np.random.Generator,
    measure: Callable[[], Information],
) -> Information:
    """Return the "small-noise", "second-order" or "peaked" value. Warn if it is out of range.

    `measure` gives the true information, for where nothing cheaper can judge that.
    """
    _check(encoder, method)
    layer = Layer(encoder, stimulus, rng)
    point = expansion_point(stimulus, about, rng) if method == "peaked" else None
    terms, sampling = _small_noise(layer)
    leading, added, noise = sum(terms.values()), 0.0, None
    failed, notes = [], [stimulus.reading] if isinstance(stimulus, Samples) else []

    if method == "second-order" and np.isfinite(leading):
        noise = noise_term(layer)
        added = terms["second order"] = noise.value
        sampling += noise.error
        failed += [] if noise.holds else ["fisher"]

    # Exact values are cheap for one drive, and the only sound guide unless the curves are
    # smooth and monotone.
    exact = layer.rank == 1 or layer.turns or layer.rough
    if exact:
        truth = measure()
        lower, upper = truth.lower * LN2, truth.upper * LN2
        missed = max(lower - leading - added, leading + added - upper)
    else:
        noise = noise or noise_term(layer)
        lower, upper, missed = estimated_bounds(layer, noise, leading, added, sampling)
    doubts = {"noise": missed} if np.isfinite(leading) else {"flat": np.inf}

    if point is not None:
        volume, corrections = peaked_terms(encoder, stimulus, layer, point)
        doubts["folds"] = -terms.get("folding", 0.0)
        terms = _terms(layer, volume) | corrections
        if np.isinf(volume):
            doubts["flat"] = np.inf
        elif np.isfinite(leading):
            doubts["peak"] = abs(sum(terms.values()) - leading - doubts["folds"])
        where = np.array2string(point.squeeze(), threshold=8, formatter={"all": "{:.6g}".format})
        notes.append(f"Expanded about x = {where}.")

    value = sum(terms.values())
    off = max(lower - value, value - upper) if exact else sum(doubts.values())
    failed += blamed(doubts) if off > TOLERANCE else []
    failed += ["samples"] if layer.samples is not None and sampling > 5 * TOLERANCE else []
    if failed:
        notes.append(
            f"The {method} formula is out of its range: "
            f"{'; and '.join(ASSUMPTIONS[name] for name in failed)}. It gives {value / LN2:.4g} "
            f"bits, and the truth lies from {lower / LN2:.4g} to {upper / LN2:.4g}; "
            "use method='auto'."
        )
        warn(notes[-1], ApproximationWarning)
    return Information(
        bits=float(value / LN2),
        error=float(max(upper - value, value - lower) / LN2),
        lower=float(min(lower, value) / LN2),
        upper=float(max(upper, value) / LN2),
        method=method,
        terms={name: float(nats / LN2) for name, nats in terms.items()},
        notes=tuple(notes),
    )


def _check(encoder: Encoder, method: str) -> None:
    if not isinstance(encoder.noise, Gaussian):
        found = f"{type(encoder.noise).__name__} noise"
    elif encoder.input_noise.any() or encoder.drive_noise.any():
        found = "input or drive noise"
    elif encoder.noise.is_noiseless:
        found = "a noise level of 0"
    else:
        return
    raise InputError(
        f"The {method} formula is for Gaussian noise added to the rates, but this encoder has "
        f"{found}; use method='auto'."
    )


def _terms(layer: Layer, volume: float) -> dict[str, float]:
    """Split H[x] + `volume` − ½ D log 2πe into the terms of the note."""
    encoder = layer.encoder
    terms = {"drive entropy" if layer.projected else "stimulus entropy": layer.entropy[0]}
    noise = -layer.rank * np.log(2 * np.pi * np.e) / 2
    if encoder.n_neurons > layer.rank:
        return terms | {"noise entropy": noise, "log volume": volume}
    precision, gain = (np.linalg.slogdet(m)[1] for m in (whitener(encoder), encoder.matrix))
    terms["noise entropy"] = noise + precision
    if not layer.projected:
        terms["log weights"] = gain
    return terms | {"log slope": volume - precision - gain}


def _small_noise(layer: Layer) -> tuple[dict[str, float], float]:
    """Return the terms of the leading order, and their sampling error."""
    encoder = layer.encoder
    if encoder.n_neurons > layer.rank:
        volume, error = layer.average(layer.log_volume)
    else:
        slopes, error = layer.log_slopes()
        volume = slopes + np.linalg.slogdet(whitener(encoder) @ encoder.matrix)[1]
    terms = _terms(layer, volume)
    if layer.turns and np.isfinite(volume):
        logpdf = layer.law.logpdf if layer.law.has_density else layer.smooth.logpdf
        basis = independent_columns(encoder.matrix.T)
        folding = layer.average(Folding(encoder, logpdf, layer.pieces, basis), 1e-8)[0]
        terms["folding"] = 0.0 - folding
    return terms, error + layer.entropy[1]
