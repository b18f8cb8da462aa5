"""Where the truth lies, and which assumption is to blame when a formula misses it."""

import numpy as np

from .geometry import whitener
from .layer import Layer
from .noise import NoiseTerm

TOLERANCE = 0.02
"""An approximation that is further off than this, in nats, is out of its range."""

ASSUMPTIONS = {
    "noise": "the noise is not small beside the detail in the distribution of rates",
    "peak": "the stimulus is not peaked enough for the curve's slope to be nearly constant",
    "flat": "the curve is flat where the stimulus falls, so the noise is never small there",
    "folds": "the curve is not monotone, so several stimuli give one rate",
    "fisher": (
        "the Fisher information of the rates is infinite or rests on very rare stimuli, as their "
        "density jumps or piles up, so the B² term does not hold"
    ),
    "samples": "the samples are too few to show the stimulus's entropy",
}


def blamed(doubts: dict[str, float]) -> list[str]:
    """Return the assumptions that account for a real part of the error, the worst first."""
    least = min(max(doubts.values()), TOLERANCE / 2)
    return sorted((name for name in doubts if doubts[name] >= least), key=lambda n: -doubts[n])


def estimated_bounds(
    layer: Layer, noise: NoiseTerm, leading: float, added: float, sampling: float
) -> tuple[float, float, float]:
    """Return bounds from the first terms that are left out, and the size of those terms."""
    ceiling = _ceiling(layer)
    if np.isinf(leading):
        return 0.0, ceiling, 0.0
    smooth = 3 * noise.remainder if added else noise.excess
    slack = 2 * smooth + noise.edges + noise.unseen + sampling
    lower, upper = leading + added - slack, min(leading + added + slack, ceiling)
    if layer.encoder.n_neurons == layer.rank:  # Noise can only add to the entropy of the rates.
        lower = max(lower, leading - sampling)
    if upper < max(lower, 0):
        lower, upper = 0.0, ceiling
    return max(lower, 0.0), upper, smooth + noise.edges


def _ceiling(layer: Layer) -> float:
    """Return what Gaussian rates of the same covariance would carry, which no others exceed."""
    points, weights = layer.cloud
    rates = layer.encoder.activate(layer.drives(points)) @ whitener(layer.encoder).T
    centred = np.sqrt(weights)[:, None] * (rates - weights @ rates)
    sampling = 4 * np.sqrt(layer.encoder.n_neurons * weights @ weights)
    return float(np.log1p(np.linalg.svdvals(centred) ** 2).sum() / 2 + sampling)
