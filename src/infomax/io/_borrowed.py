"""Names of other packages that users reach through `io`. A lazy stub can only name siblings."""

from .._core.files import staged
from .._recordings.cleaning import clean
from .._recordings.montage import positions
from .._recordings.preparation import Prepared, prepare
from .._recordings.suggestions import Suggestion, suggest

__all__ = ["Prepared", "Suggestion", "clean", "positions", "prepare", "staged", "suggest"]
