"""Pictures of results. Each function draws on `ax`, or on new axes, and returns them."""

from ._axes import figure
from ._filters import filters, mosaic
from ._ica import reliability, sources, spectra
from ._information import (
    capacity,
    density,
    information,
    information_against_noise,
    specific_information,
)
from ._panel import component, component_pictures
from ._scalp import scalp_maps
from ._tuning import efficiency, tuning

__all__ = [
    "capacity",
    "component",
    "component_pictures",
    "density",
    "efficiency",
    "figure",
    "filters",
    "information",
    "information_against_noise",
    "mosaic",
    "reliability",
    "scalp_maps",
    "sources",
    "specific_information",
    "spectra",
    "tuning",
]
