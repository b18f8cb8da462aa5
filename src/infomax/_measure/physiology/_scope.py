"""Which encoders these measures take, and how much work they spend."""

from ..._core.errors import InputError
from ..._encoder import Encoder
from ..api import check_encoder
from ..noises import is_noiseless

ORDER = 6  # Quadrature nodes to a panel.
SECONDS = 1.0  # The work allowed, in predicted time.
TOO_FINE = (
    "The noise is too small beside the range of the responses to integrate over, or it is both "
    "correlated and joined by drive noise. Raise the noise, or leave one kind of it out."
)


def check_supported(encoder: Encoder) -> None:
    """Refuse anything but an encoder with one input and some output noise."""
    check_encoder(encoder)
    if encoder.n_inputs != 1:
        raise InputError(
            f"This needs a stimulus of one dimension, but the encoder takes {encoder.n_inputs}. "
            "Give a population's weights as a column, neurons × 1."
        )
    if is_noiseless(encoder.noise):
        raise InputError("This needs output noise, but the noise level is 0; give a small one.")
