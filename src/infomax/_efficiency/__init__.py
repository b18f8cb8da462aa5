"""How close a recorded neuron comes to the most that its noise and rates allow.

`binning` turns spike times into trials. `fit` fits a neuron to them, from its `filter`, `curves`
and `noise`. `interval` scores that neuron and compares it with the capacity, and `api` reports.
"""

from .api import Efficiency, efficiency
from .binning import bin_recording

__all__ = ["Efficiency", "bin_recording", "efficiency"]
