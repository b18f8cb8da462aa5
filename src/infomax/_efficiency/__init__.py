"""How close a recorded neuron comes to the most that its noise and rates allow."""

from .api import efficiency
from .recording import bin_recording
from .result import Efficiency

__all__ = ["Efficiency", "bin_recording", "efficiency"]
