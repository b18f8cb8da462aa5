"""Independent component analysis: screening → whitening → solver → one pass over the data."""

from .api import ica, ica_as_peers, screen
from .reliability import Reliability
from .removal import Removal
from .screening import Screening
from .smears import find_smears
from .unmixing import Unmixing

__all__ = [
    "Reliability",
    "Removal",
    "Screening",
    "Unmixing",
    "find_smears",
    "ica",
    "ica_as_peers",
    "screen",
]
