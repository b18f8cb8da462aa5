"""The default fit on real problems: how far its starts differ, what it costs, and AMICA beside it.

Cost is the whole call on one thread, in units of one pass's two matrix products. jamica takes
minutes a problem, so its fits are kept in the folder `--jamica`, and made only if they are missing.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import infomax as im

from .harness import show, timed
from .ica_inputs import lengthened
from .ica_problems import HELD_OUT, TUNED
from .ica_quality import amica


def products_seconds(n_components, n_samples):
    """Time y = W x and y xᵀ in float32, on tiles that stay in cache."""
    rng, length = np.random.default_rng(0), 2**17 // n_components
    matrix, tile = (rng.random((n_components, n), np.float32) for n in (n_components, length))
    return timed(lambda: (matrix @ tile) @ tile.T, 31)[0] * n_samples / length


def cost(x, rank, **options):
    """Return the cost of a fit, its seconds and the fit."""
    seconds, fit = timed(partial(im.ica, x, rank, **options))
    return seconds / products_seconds(fit.n_components, len(x)), seconds, fit


def amica_bits(name, problem, folder):
    if not (path := folder / f"{name}.npy").exists():
        np.save(path, problem.from_white(np.array(amica(problem.white(problem.x), 2000))))
    return problem.mir(np.load(path))


def starts(options):
    for title, problems in {"Tuned on": TUNED, "Held out": HELD_OUT}.items():
        rows = []
        for name, make in problems.items():
            problem = make()
            others = [{"start": "random", "rng": seed} for seed in range(1, options.starts)]
            runs = [cost(problem.x, problem.rank, standardise=False, **o) for o in [{}, *others]]
            costs, seconds, fits = zip(*runs, strict=True)
            bits = [problem.mir(fit.unmixing) for fit in fits]
            theirs = amica_bits(name, problem, options.jamica) if options.jamica else np.nan
            size = f"{fits[0].n_components} × {len(problem.x):,}"
            scores = [f"{b:.3f}" for b in (bits[0], np.ptp(bits), min(bits) - theirs)]
            rows.append([name, size, *scores, np.mean(seconds), np.mean(costs), max(costs)])
        header = ["problem", "size", "MIR", "spread", "least − AMICA's", "s", "cost", "worst cost"]
        show(f"{title}: the default and {options.starts - 1} random starts", header, rows)


def long(options):
    rows = []
    for name in ("S001", "S002", "S004", "S004, 32 channels"):
        for n_samples in (300_000, 1_000_000):
            x = lengthened((TUNED | HELD_OUT)[name]().x, n_samples)
            units, seconds, fit = cost(x, None)
            rows.append([name, f"{n_samples:,}", seconds, fit.n_iter, units])
    show("Lengthened recordings", ["problem", "samples", "s", "steps", "cost"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (starts, long)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--starts", type=int, default=4)
    parser.add_argument("--jamica", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    im.ica(np.random.default_rng(0).laplace(size=(1000, 4)))  # Loads the modules.
    with threadpool_limits(1):
        for part in arguments.only:
            parts[part](arguments)
