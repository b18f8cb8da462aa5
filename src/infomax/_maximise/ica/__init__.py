"""Independent component analysis: screening → whitening → solver → one pass over the data."""

from ._reliability import Reliability
from ._removal import Removal
from ._screening import Screening
from ._smears import find_smears
from ._unmixing import Unmixing
from ._verb import ica, ica_as_peers, screen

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
