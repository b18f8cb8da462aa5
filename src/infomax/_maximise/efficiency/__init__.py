"""How close a recorded neuron comes to the most that its noise and rates allow."""

from ._recording import bin_recording
from ._result import Efficiency
from ._verb import efficiency

__all__ = ["Efficiency", "bin_recording", "efficiency"]
