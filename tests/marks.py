"""Cases that the README's test command leaves to `pytest -m slow`."""

import pytest


def slow(*values):
    """Return one more case of a long test. Each test keeps a case without this mark."""
    return pytest.param(*values, marks=pytest.mark.slow)
