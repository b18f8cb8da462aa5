import os
from pathlib import Path

import hypothesis
import matplotlib
import pytest

os.environ["MNE_LOGGING_LEVEL"] = "error"
matplotlib.use("Agg")
hypothesis.settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True)
hypothesis.settings.load_profile("quick")


def pytest_configure(config):
    """Under `-n`, give each worker one thread, or their BLAS threads compete for the cores."""
    if config.getoption("numprocesses", None):
        for library in ("OMP", "OPENBLAS", "MKL"):
            os.environ[f"{library}_NUM_THREADS"] = "1"


@pytest.fixture(scope="session")
def data():
    """The folder of real recordings. Tests that ask for it skip where it is absent."""
    folder = Path(os.environ.get("INFOMAX_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real recordings are absent; set INFOMAX_DATA")
    return folder
