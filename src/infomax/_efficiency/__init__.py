"""How close a recorded neuron comes to the most that its noise and rates allow.

`sources` and `binning` turn recordings into `windows` and responses, which `responses` reads and
`inputs` whitens. `search` chooses a model of the mean response by held-out likelihood (`trials`):
`filters` under `priors`, and a nonlinearity (`splines`, `pooling` or `steps`). `noise` chooses the
noise around it, a formula or `histograms`, and `fit` joins the two. `interval` scores that neuron
and compares it with the capacity, and `api` gives the `results`.
"""

from .api import efficiency
from .binning import bin_recording
from .results import Efficiencies, Efficiency

__all__ = ["Efficiencies", "Efficiency", "bin_recording", "efficiency"]
