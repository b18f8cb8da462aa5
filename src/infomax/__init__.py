"""Measure and maximise the information that noisy neurons, n = f(Ax + b) + Bη, carry about x."""

import lazy_loader

# The public names are listed in __init__.pyi. Each loads on first use, so start-up stays short.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)

# `from infomax import *` must not need optional packages or shadow `io`, `mne` and `sklearn`.
__all__ = sorted(set(_names) - {"io", "mne", "plot", "sklearn"})
