"""Predicted cross-talk beside the true one of known mixtures, and beside split halves of EEG.

The constants of `_ica/reliability.py` were fitted on seeds below 400 and on problems of `TUNED`.
"""

import argparse
import warnings

import numpy as np
from scipy import optimize, stats

import infomax as im
from tests.ica.simulations import BEYOND_THE_MODEL, FAMILIES, simulate

from .harness import show
from .ica_problems import HELD_OUT


def flags(true, predicted):
    """Count the badly mixed components that are flagged, and the well separated ones."""
    groups = predicted[true > 0.1] > 0.05, predicted[true < 0.01] > 0.05
    return [f"{flagged.sum()} of {len(flagged)}" for flagged in groups]


def simulations(options):
    rows, within = [], []
    for family in FAMILIES:
        cases = [simulate(family, options.seed + seed) for seed in range(options.repeats)]
        fits = [im.ica(case.x) for case in cases]
        truths = [case.crosstalk(fit) for case, fit in zip(cases, fits, strict=True)]
        worst = [100 * np.nanmax(each) for each in truths]
        shares = np.hstack(truths), np.hstack([fit.reliability.crosstalk for fit in fits])
        corrected = sum(fit.noise_corrected for fit in fits)
        rows.append([family, np.median(worst), max(worst), corrected, *flags(*shares)])
        within += [shares] * (family not in BEYOND_THE_MODEL)
    rows.append(["all within the model", "", "", "", *flags(*np.hstack(within))])
    header = ["sources", "worst component: median, %", "most, %", "corrected for noise"]
    title = f"{options.repeats} mixtures of each family"
    show(title, [*header, "over 10%, flagged", "under 1%, flagged"], rows)


def split_halves(problem):
    """Return the share of power in which two halves' components differ, and its prediction."""
    first = np.arange(len(problem.x)) * 16 // len(problem.x) % 2 == 0
    a, b = (im.ica(problem.x[half], problem.rank) for half in (first, ~first))
    powers = (a.unmixing @ b.mixing) ** 2
    powers /= powers.sum(axis=1, keepdims=True)
    own, other = optimize.linear_sum_assignment(powers, maximize=True)
    pure = (1 - a.reliability.crosstalk) * (1 - b.reliability.crosstalk[other])
    return 1 - powers[own, other], 1 - pure


def halves(options):
    results = {name: split_halves(make()) for name, make in HELD_OUT.items() if "×" not in name}
    rows = []
    for name, (seen, predicted) in (results | {"all": np.hstack([*results.values()])}).items():
        flagged = predicted > 0.1  # Each half has its own 5%.
        medians = [100 * np.median(seen[group]) for group in (~flagged, flagged)]
        ratio, rank = np.median(predicted / seen), stats.spearmanr(seen, predicted).statistic
        wolves = f"{flagged[seen < 0.05].sum()} of {np.sum(seen < 0.05)}"
        rows.append([name, f"{flagged.sum()} of {len(seen)}", *medians, ratio, rank, wolves])
    header = ["recording", "flagged", "others differ by, %", "flagged differ by, %"]
    more = ["predicted ÷ seen", "rank correlation", "differ under 5%, flagged"]
    show("Two fits, on alternate sixteenths", header + more, rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (simulations, halves)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--repeats", type=int, default=40)
    parser.add_argument("--seed", type=int, default=5000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in arguments.only:
        parts[part](arguments)
