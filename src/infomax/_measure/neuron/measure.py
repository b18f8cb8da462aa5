"""One neuron's information as a result: with its special cases, its errors and its limits."""



from ..._encoder import Encoder
from ..._ground.results import LN2, Information
from ...stimuli import Samples, Stimulus
from .exact import Neuron
from .sampled import neuron_sampling_error

_TOL = 3e-11  # For one panel, which leaves about 1e-9 in all.
_SAMPLES_TOL = 1e-8


def drive_of(encoder: Encoder, stimulus: Stimulus) -> Stimulus | None:
    """Return the distribution of A x + b, or None if it is out of reach."""
    weights, bias = encoder.matrix[0], float(encoder.bias[0])
    if isinstance(stimulus, Samples) and stimulus.dimension == 1:
        return stimulus.estimate.project(weights, bias)
    return stimulus.project(weights, bias)


def neuron_information(
    encoder: Encoder, stimulus: Stimulus, precision: float | None
) -> Information | None:
    drive = drive_of(encoder, stimulus)
    if drive is None:
        return None
    sampled = isinstance(stimulus, Samples)
    neuron = Neuron(encoder, drive, _SAMPLES_TOL if sampled else _TOL)
    nats, error = neuron.information()
    notes: tuple[str, ...] = ()
    if isinstance(stimulus, Samples):
        if isinstance(drive, Samples):
            stimulus, scale, shift = drive, 1.0, 0.0
        else:
            scale, shift = encoder.matrix[0, 0], encoder.bias[0]
        bias, spread = neuron_sampling_error(neuron, stimulus, scale, shift)
        nats, error, notes = nats + bias, error + spread, (stimulus.reading,)
    bits, error = max(nats, 0) / LN2, error / LN2
    return Information(bits, error, max(bits - error, 0), bits + error, "quadrature", notes=notes)
