"""The capacity and the best tuning curve: accuracy, and speed beside Blahut–Arimoto and dit.

The peers take minutes; `--no-peers` leaves them out.
"""

import sys
from functools import partial

import numpy as np
from scipy import special, stats

import infomax as im
from tests.reference.capacity import CASES

from .harness import show, timed

LN2 = np.log(2)
GAP = 1e-6  # In nats.
DIT_SECONDS = 10


def table(noise, max_rate):
    """Return p(response | rate) for 512 rates, with as few responses as a gap of 1e-6 allows."""
    rates = np.linspace(0, max_rate, 512)[:, None]
    if noise == "poisson":
        rows = stats.poisson.pmf(np.arange(stats.poisson.isf(1e-8, max_rate) + 1), rates)
    else:
        rows = stats.norm.pdf(np.arange(-6, max_rate + 6.1, 0.5), rates)
    rows[rows < 1e-100] = 0  # Subnormal products would slow the peers.
    return rows / rows.sum(axis=1, keepdims=True)


def blahut_arimoto(rows):
    """Iterate until the gap on these inputs is `GAP`, at two matrix-vector products a step."""
    negentropy, columns = -special.entr(rows).sum(axis=1), np.ascontiguousarray(rows.T)
    p = np.full(len(rows), 1 / len(rows))
    while True:
        for _ in range(50):  # Neither normalising nor checking is needed at every step.
            p *= np.exp(negentropy - np.log(columns @ p) @ columns)
        p = np.maximum(p / p.sum(), 1e-100)
        nats, gap = certificate(rows, p, negentropy)
        if gap <= GAP:
            return nats


def certificate(rows, p, negentropy):
    divergences = negentropy - rows @ np.log(p @ rows)
    return p @ divergences, divergences.max() - p @ divergences


def run_dit(rows):
    """Tighten dit's tolerance until it is accurate or slow; return its seconds and its gap."""
    from dit.algorithms.channelcapacity import channel_capacity

    for tol in 10.0 ** -np.arange(5, 15):
        seconds, (_, p) = timed(partial(channel_capacity, rows, rtol=tol, atol=tol))
        gap = certificate(rows, p, -special.entr(rows).sum(axis=1))[1]
        if gap <= GAP or seconds > DIT_SECONDS / 3:
            break
    return seconds, gap


def against_peers():
    rows = []
    for noise, max_rate in ((1.0, 8), (1.0, 20), ("poisson", 30)):
        ours, result = timed(partial(im.capacity, noise, max_rate=max_rate, tol=GAP / LN2), 51)
        theirs, nats = timed(partial(blahut_arimoto, table(noise, max_rate)))
        dit = run_dit(table(noise, max_rate))
        rows.append(
            [noise, max_rate, 1e3 * ours, theirs, round(theirs / ours), result.nats - nats, *dit]
        )
    header = ["noise", "max_rate", "infomax, ms", "Blahut–Arimoto, s", "ratio (target 1,000)"]
    show("To a gap of 1e-6 nats", [*header, "our lead, nats", "dit, s", "dit's gap"], rows)


def reference():
    rows = []
    for noise, max_rate, mean_rate, nats, levels in CASES:
        run = partial(im.capacity, noise, max_rate=max_rate, mean_rate=mean_rate, tol=1e-9)
        seconds, result = timed(run, 3)
        miss = np.abs(result.levels - np.array(levels.split(), float)).max() if levels else "-"
        error = abs(result.nats - nats)
        rows.append([noise, max_rate, mean_rate, error, result.gap, miss, 1e3 * seconds])
    header = ["noise", "max_rate", "mean_rate", "error, nats", "gap, bits", "levels off by", "ms"]
    show("Reference values at tol=1e-9 (targets: 1e-9, 1e-9, 0.01)", header, rows)


def wide():
    rows = []
    for noise, limit, rate in [
        (1.0, "max_rate", 1e3),
        ("poisson", "max_rate", 1e4),
        (1.0, "max_rate", 1e6),
        ("poisson", "max_rate", 1e6),
        ("poisson", "mean_rate", 1e6),
        (1.0, "mean_rate", 1e5),
    ]:
        seconds, result = timed(partial(im.capacity, noise, **{limit: rate}), 3)
        rows.append(
            [noise, f"{limit}={rate:g}", result.bits, result.gap, len(result.levels), seconds]
        )
    header = ["noise", "limit", "bits", "gap, bits", "levels", "s"]
    show("Wide ranges (targets: under 5 s; gap 1e-4, or 1e-3 at 1e6)", header, rows)


def curves():
    from skimage import data

    stimuli = {"normal": stats.norm(), "8-bit pixels": data.camera().ravel()}
    rows = []
    for name, stimulus in stimuli.items():
        for family in (None, "smooth", "equalizer", "binary", "logistic", "softplus"):
            run = partial(im.optimal_tuning, stimulus, "poisson", max_rate=30, family=family)
            seconds, best = timed(run, 3)
            differs = abs(im.information(best.encoder, stimulus).bits - best.information.bits)
            rows.append([name, family, best.information.bits, best.gap, differs, 1e3 * seconds])
    header = ["stimulus", "family", "bits", "gap, bits", "measured apart, differs by", "ms"]
    show("optimal_tuning for Poisson counts up to 30", header, rows)


if __name__ == "__main__":
    reference()
    wide()
    curves()
    if "--no-peers" not in sys.argv:
        against_peers()
