import ast
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

import infomax as im

ROOT = Path(im.__file__).parent
LAYERS = [
    {"_core"},
    {"stimuli", "tuning", "noise", "_encoder"},
    {"_channel"},
    {"_measure"},
    {"_optimise", "_ica"},
    {"_efficiency"},
    {"io", "_recordings", "plot", "sklearn", "mne"},
    {"cli", "__main__"},
]
LAYER_OF = {name: depth for depth, names in enumerate(LAYERS) for name in names}
MODULES = [path.relative_to(ROOT) for path in ROOT.rglob("*.py") if path != ROOT / "__init__.py"]


def imported(module):
    """Yield the dotted name of everything of infomax that a module imports."""
    package = ".".join(["infomax", *module.parts[:-1]])
    for node in ast.walk(ast.parse((ROOT / module).read_text(encoding="utf-8"))):
        names = []
        if isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{base}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        yield from (name.split(".")[1:] for name in names if name.split(".")[0] == "infomax")


def test_each_layer_imports_only_from_those_above_it():
    for module in MODULES:
        own = LAYER_OF[module.with_suffix("").parts[0]]
        for name in imported(module):
            # The package's own namespace holds the adapters too.
            depth = LAYER_OF.get(name[0] if name else "", LAYER_OF["io"])
            assert depth <= own, f"{module} imports {'.'.join(name)}"
            if own == LAYER_OF["cli"] and depth < own:
                assert not any(part.startswith("_") for part in name), f"{module}: {name}"


def test_public_names():
    assert set(im.__all__) == {
        *("Encoder", "noise", "stimuli", "tuning", "save", "load"),
        *("information", "Information", "response_density", "ResponseDensity"),
        *("fisher_information", "stimulus_specific_information", "SpecificInformation"),
        *("capacity", "Capacity", "optimal_tuning", "optimal_population", "Optimum"),
        *("efficiency", "Efficiency", "bin_recording"),
        *("ica", "Unmixing", "Reliability", "screen", "Screening"),
        *("InputError", "InfomaxWarning", "ConvergenceWarning", "ApproximationWarning"),
        "DataWarning",
    }
    assert all(getattr(im, name).__doc__ for name in im.__all__)


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import infomax.cli", ["numpy", "scipy", "rich"]),
        (
            "import infomax as im; im.information, im.ica, im.efficiency, im.optimal_population",
            ["matplotlib", "pandas", "mne", "sklearn", "torch", "dask", "infomax.io"],
        ),
    ],
)
def test_imports_stay_light(code, absent):
    check = f"{code}; import sys; print([name for name in {absent} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "[]"
