"""Independent component analysis: screening → whitening → solver → one pass over the data."""

from ._reliability import Reliability
from ._screening import Screening
from ._unmixing import Unmixing
from ._verb import ica, screen

__all__ = ["Reliability", "Screening", "Unmixing", "ica", "screen"]
