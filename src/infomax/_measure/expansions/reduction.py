"""Cut an encoder and a stimulus down to the directions that the neurons see."""

import numpy as np

from ..._core.errors import InputError
from ..._encoder import Encoder
from ...stimuli import Samples, Stimulus
from ..reduction import reduce

DRAWS = 40_000  # They stand in for a law that has no formula.


def no_density() -> InputError:
    return InputError(
        "The approximations need a stimulus with a density, but this one gives the neurons "
        "repeated or constant drives; use method='auto'."
    )


def reduced(
    encoder: Encoder, stimulus: Stimulus, rng: np.random.Generator
) -> tuple[Encoder, Stimulus]:
    """Return the same drives from an input of full rank: the stimulus, or some of the drives."""
    pilot = stimulus.sample(256 + 4 * stimulus.dimension, rng)
    found = reduce(encoder, stimulus, pilot)
    found = found or reduce(encoder, Samples(stimulus.sample(DRAWS, rng)), pilot)
    if not found:
        raise no_density()
    return found.encoder, found.stimulus
