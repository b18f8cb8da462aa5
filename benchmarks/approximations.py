"""The note's approximations: their errors, their warnings and their time beside the true value."""

import warnings

import numpy as np
from scipy import stats

import infomax as im
from tests.reference.information import CASES

from .harness import show, timed

METHODS = ("small-noise", "second-order", "peaked")


def run(encoder, stimulus, method):
    """Return the seconds, the result and whether it warned."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", im.ApproximationWarning)
        seconds, result = timed(lambda: im.information(encoder, stimulus, method=method))
    return seconds, result, bool(caught)


def reference():
    cases = [case for case in CASES if isinstance(case.encoder.noise, im.noise.Gaussian)]
    rows = []
    for method in METHODS:
        seconds, results, warned = zip(
            *(run(c.encoder, c.stimulus, method) for c in cases), strict=True
        )
        off, warned = (
            np.abs([r.nats - c.nats for r, c in zip(results, cases, strict=True)]),
            np.array(warned),
        )
        far, near = warned[off > 0.05], warned[off < 1e-4]
        shares = [f"{group.sum()} of {len(group)}" for group in (far, near)]
        rows.append([method, *shares, 1e3 * np.median(seconds)])
    header = ["Method", "Warn, if off by > 0.05 nats", "Warn, if within 1e-4", "Median ms"]
    show(f"{len(cases)} reference neurons", header, rows)


def populations():
    rows = []
    one = im.information(im.Encoder(1, noise=0.01), stats.norm()).bits
    for size in (2, 16, 64):
        encoder = im.Encoder(stats.ortho_group.rvs(size, random_state=0), noise=0.01)
        stimulus = im.stimuli.Gaussian(np.zeros(size))
        for method in ("auto", *METHODS):
            seconds, result, warned = run(encoder, stimulus, method)
            rows.append([size, method, result.bits - size * one, result.error, warned, seconds])
    header = ["Neurons", "Method", "Off by (bits)", "Stated error", "Warns", "Seconds"]
    show("Rotated logistic neurons, A = 1, B = 0.01", header, rows)


if __name__ == "__main__":
    reference()
    populations()
