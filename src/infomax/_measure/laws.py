"""What the parts of a stimulus, taken together, say about it."""

import math

import numpy as np
from scipy.special import entr

from .._core.checks import Array
from ..stimuli import Discrete, Independent, Mixture, Stimulus


def mixed(parts: list[tuple[float, Stimulus]]) -> Stimulus:
    """Return the stimulus whose `parts()` these are."""
    shares, components = zip(*parts, strict=True)
    return Mixture(components, np.array(shares)) if len(parts) > 1 else components[0]


def atoms(law: Stimulus) -> tuple[Array, Array]:
    """Return the values that have a probability of their own, in order, and those probabilities."""
    parts = [(share, part) for share, part in law.parts() if isinstance(part, Discrete)]
    values = np.concatenate([np.empty(0), *(part.values[:, 0] for _, part in parts)])
    mass = np.concatenate([np.empty(0), *(share * part.probabilities for share, part in parts)])
    values, which = np.unique(values, return_inverse=True)
    return values, np.bincount(which, mass, len(values))


def is_discrete(law: Stimulus) -> bool:
    """Return whether `law` has nothing but atoms."""
    return all(isinstance(part, Discrete) for _, part in law.parts())


def ceiling(stimulus: Stimulus) -> float:
    """Return the most that any response could tell of a stimulus, in nats."""
    if isinstance(stimulus, Independent):
        return sum(map(ceiling, stimulus.sources))
    shares, parts = zip(*stimulus.parts(), strict=True)
    if not all(isinstance(part, Discrete) for part in parts):
        return math.inf
    mass = np.concatenate([s * part.probabilities for s, part in zip(shares, parts, strict=True)])
    if len(parts) > 1:
        mass = Discrete(np.vstack([part.values for part in parts]), mass).probabilities
    if not (sampled := stimulus.sampled()):
        return min(float(entr(mass).sum()), math.log(len(mass)))
    # Samples may have come from more even probabilities, and from more values.
    return math.log(len(mass) + sum(samples.n_unseen for _, samples in sampled))


def readings(law: Stimulus) -> tuple[str, ...]:
    """Return the notes that say how any samples were read."""
    return tuple(dict.fromkeys(samples.reading for _, samples in law.sampled()))
