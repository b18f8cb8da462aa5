"""What physiologists report beside the information, for a stimulus of one dimension."""

from ._fisher import fisher_information
from ._specific import SpecificInformation, stimulus_specific_information

__all__ = ["SpecificInformation", "fisher_information", "stimulus_specific_information"]
