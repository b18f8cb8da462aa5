"""Do the bounds of `efficiency` hold on kinds of cell that played no part in its design?

Run `python -m benchmarks.cells [REPEATS] [KIND ...]`. No truth here uses infomax. Responses are
simulated at a grid of rates and tallied, and the capacity of that table is found by Blahut–Arimoto.
"""

import sys
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal, special
from scipy.special import entr, expit

import infomax as im

from .harness import show

LEVELS, DRAWS, BINS = 61, 100_000, 120  # Of the table that gives the truth.


class Kind(NamedTuple):
    """`record(rng, trials)` gives stimuli and rates, and `respond(rng, rates)` their responses."""

    record: Callable
    respond: Callable
    trials: int = 20_000
    options: tuple = ()
    counts: bool = True

    def truth(self):
        """Return the information in bits, and its share of the capacity."""
        rng = np.random.default_rng(12345)
        rates = np.concatenate([self.record(rng, 20_000)[1] for _ in range(25)])
        low = 0 if self.counts else rates.min()
        grid = low + (rates.max() - low) * np.linspace(0, 1, LEVELS) ** 2
        first, share = np.divmod(np.interp(rates, grid, range(LEVELS)).clip(0, LEVELS - 1.001), 1)
        first = first.astype(int)
        used = np.bincount(first, 1 - share, LEVELS) + np.bincount(first + 1, share, LEVELS)
        drawn = np.array([self.respond(rng, np.full(DRAWS, rate)) for rate in grid])
        edges = np.unique(drawn[:, :2000])
        if not self.counts:
            edges = np.quantile(drawn[:, :2000], np.linspace(0, 1, BINS))
        table = np.array([np.bincount(edges.searchsorted(n), None, len(edges) + 1) for n in drawn])
        table, means, used = table / DRAWS, drawn.mean(axis=1), used / len(rates)
        nats = entr(used @ table).sum() - used @ entr(table).sum(axis=1)
        return nats / np.log(2), nats / capacity(
            table, (means - means[0]) / (used @ means - means[0])
        )

    def score(self, seed):
        rng = np.random.default_rng(seed)
        x, rates = self.record(rng, self.trials)
        return im.efficiency(x, self.respond(rng, rates), **dict(self.options), progress=False)


def capacity(table, costs):
    """Return the most nats at a mean cost of at most 1."""
    own = entr(table).sum(axis=1)

    def at(price):
        p = np.full(len(table), 1 / len(table))
        for _ in range(1000):
            p = p * np.exp(-own - table @ np.log(p @ table + 1e-300) - price * costs)
            p = np.maximum(p / p.sum(), 1e-30)
        return entr(p @ table).sum() - p @ own, p @ costs

    low, high = 0, 3
    for _ in range(14):
        nats, cost = at((low + high) / 2)
        low, high = ((low + high) / 2, high) if cost > 1 else (low, (low + high) / 2)
    return nats


# Stimuli.


def drawn(stimulus, rate):
    def record(rng, trials):
        x = stimulus(rng, trials)
        return x, rate(x)

    return record


def filtered(filters, rate, pole=0.0, binary=False):
    """Overlapping windows of frames, and a function of their drives, which have deviation 1."""
    steps, size = filters.shape[1], filters[0, 0].size
    memory = pole ** np.abs(np.arange(steps) - np.arange(steps)[:, None])
    flat = filters.reshape(len(filters), steps, size)
    flat = flat / np.sqrt(np.einsum("ksi,st,kti->k", flat, memory, flat))[:, None, None]

    def record(rng, trials):
        frames = rng.standard_normal((trials + steps + 100, size))
        frames = signal.lfilter([np.sqrt(1 - pole**2)], [1, -pole], frames, axis=0)
        frames = np.sign(frames) if binary else frames
        x = sliding_window_view(frames.ravel(), steps * size)[::size][-trials:]
        drives = sum(frames[101 + s : 101 + s + trials] @ flat[:, s].T for s in range(steps))
        return x, rate(*drives.T)

    return record


def kernels(steps, count):
    lags = np.arange(steps)[::-1] / steps * 12
    return np.array([special.eval_laguerre(k, lags * 2) * np.exp(-lags) for k in range(count)])


def drifting_gabors(steps, side):
    t, y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in (steps, side, side)), indexing="ij")
    wave = np.exp(-2 * (t - 0.3) ** 2 - 4 * x**2 - 3 * y**2 + 1j * (4 * x + 2 * y - 3 * t))
    return np.array([wave.real, wave.imag])


def walk(rng, trials):
    return np.abs((rng.uniform(0, 2, 2) + np.cumsum(rng.normal(0, 0.1, (trials, 2)), 0)) % 2 - 1)


def wander(rng, trials, width, count=1):
    """Smooth Gaussian signals of deviation 1, which turn about once in four widths."""
    kernel = np.exp(-(np.linspace(-4, 4, 8 * width + 1) ** 2) / 2)[:, None]
    white = rng.standard_normal((trials + 8 * width, count))
    return signal.fftconvolve(white, kernel / np.linalg.norm(kernel), "valid", axes=0)


def blob(x, centre, width):
    return np.exp(-np.sum((x[:, :2] - centre) ** 2, axis=1) / (2 * width**2))


def von_mises(angles, period, peak, sharpness):
    return np.exp(sharpness * (np.cos(2 * np.pi * (angles - peak) / period) - 1))


# Noises.


def poisson(rng, rates):
    return rng.poisson(rates)


def drifting(rng, rates):
    """The gain wanders by half, over some hundreds of trials."""
    return rng.poisson(rates * np.exp(wander(rng, len(rates), 200)[:, 0] / 2))


def dead_time(rng, rates):
    """No spike for a seventh of a bin after each."""
    waits = rng.exponential(size=(8, len(rates))) / (rates + 1e-12) + 1 / 7
    return np.sum(np.cumsum(waits, axis=0) - 1 / 7 < 1, axis=0)


def conway_maxwell(rng, rates):
    counts = np.arange(25)[:, None]
    logs = 2.5 * (special.xlogy(counts, rates) - special.gammaln(counts + 1))
    return np.sum(special.softmax(logs, axis=0).cumsum(axis=0) < rng.random(len(rates)), axis=0)


def indicator(rng, rates):
    spikes = rng.poisson(rates)
    return 100 + 80 * spikes / (spikes + 3) + rng.normal(0, 5, len(rates))


def skewed(rng, rates):
    return rates + (1 + (rates + 70) / 10) * (rng.gamma(3, size=len(rates)) - 3) / np.sqrt(3)


def kinds():
    normal = np.random.Generator.standard_normal
    movie = drifting_gabors(6, 10)
    return {
        "dead time, correlated windows": Kind(
            filtered(kernels(25, 2)[1:], lambda u: 9 * expit(2.5 * u - 1), 0.7), dead_time
        ),
        "Conway–Maxwell counts, contrasts": Kind(
            drawn(lambda r, n: r.lognormal(-2, 1.2, n), lambda c: 0.3 + 7 * c**2 / (c**2 + 0.02)),
            conway_maxwell,
            8000,
        ),
        "lapses, a dip": Kind(
            drawn(lambda r, n: r.uniform(-3, 3, n), lambda x: 9 - 8.5 * np.exp(-(x**2))),
            lambda r, m: r.poisson(m) * (r.random(len(m)) > 0.15),
            10_000,
        ),
        "wandering gain, orientation": Kind(
            drawn(lambda r, n: r.uniform(0, 180, n), lambda a: 1 + 14 * von_mises(a, 180, 170, 2)),
            lambda r, m: r.poisson(m * r.lognormal(0, 0.35, len(m))),
            6000,
            (("period", 180),),
        ),
        "bursts, in whole Hz": Kind(
            drawn(normal, lambda x: 0.05 + 2 * expit(-3 * x)),
            lambda r, m: np.round(((k := r.poisson(m)) + r.poisson(1.2 * k)) / 0.15),
        ),
        "ON–OFF, one spike at most": Kind(
            filtered(kernels(20, 2), lambda a, b: 0.4 * (expit(4 * a - 4) + expit(-4 * b - 4))),
            lambda r, m: (r.random(len(m)) < m).astype(int),
            60_000,
        ),
        "coincidence, binary stimulus": Kind(
            filtered(kernels(30, 2), lambda a, b: 6 * expit(4 * a) * expit(4 * b), binary=True),
            poisson,
        ),
        "normalisation pool of three": Kind(
            filtered(
                kernels(30, 4), lambda a, *b: 8 * expit(3 * a) / (1 + 0.5 * sum(v**2 for v in b))
            ),
            poisson,
        ),
        "simple cell, movie, z-scored": Kind(
            filtered(movie[:1], lambda u: 5 * expit(3 * u - 2), 0.4),
            lambda r, m: (r.poisson(r.gamma(4, m / 4)) - 1.3) / 2.1,
            options=(("shape", (6, 10, 10)),),
        ),
        "complex cell, movie": Kind(
            filtered(movie, lambda a, b: 6 * (a**2 + b**2) ** 2 / (6 + (a**2 + b**2) ** 2)),
            poisson,
            options=(("shape", (6, 10, 10)),),
        ),
        "two place fields, a walk": Kind(
            drawn(walk, lambda x: 0.05 + 3 * blob(x, 0.3, 0.1) + 2 * blob(x, [0.8, 0.6], 0.14)),
            poisson,
            30_000,
        ),
        "place and heading": Kind(
            drawn(
                lambda r, n: r.uniform(0, [1, 1, 360], (n, 3)),
                lambda x: 0.05 + 5 * blob(x, 0.55, 0.25) * von_mises(x[:, 2], 360, 20, 1),
            ),
            poisson,
            options=(("period", (None, None, 360)),),
        ),
        "failures that vanish at the peak": Kind(
            drawn(normal, lambda x: expit(1.5 * x - 1)),
            lambda r, m: r.poisson(8, len(m)) * (r.random(len(m)) < m),
            10_000,
        ),
        "saturating calcium indicator": Kind(
            drawn(normal, lambda x: 0.3 + 5 * expit(3 * x)), indicator, 10_000, counts=False
        ),
        "skewed voltage, windows": Kind(
            filtered(kernels(15, 1), lambda u: -60 + 10 * np.tanh(1.5 * u), 0.5),
            skewed,
            counts=False,
        ),
        "log-normal amplitudes, a bump": Kind(
            drawn(normal, lambda x: 2 + 10 * np.exp(-((x - 0.3) ** 2))),
            lambda r, m: m * r.lognormal(0, 0.3, len(m)),
            10_000,
            counts=False,
        ),
    }


def indifferent():
    """Stimuli for a cell that drifts and ignores them, so that the truth is 0 bits."""
    return {
        "one slow input": lambda r, n: wander(r, n, 300),
        "place, a slow walk": lambda r, n: np.tanh(wander(r, n, 200, 2)),
        "20 slow inputs": lambda r, n: wander(r, n, 150, 20),
        "20 stimuli, one block each": lambda r, n: r.permutation(20).repeat(n // 20),
    }


def false_alarms(name, stimulus, repeats):
    kind = Kind(drawn(stimulus, lambda x: np.full(len(x), 3.0)), drifting, 10_000)
    with warnings.catch_warnings(action="ignore", category=im.DataWarning):
        found = [kind.score(seed).information for seed in range(repeats)]
    return [name, np.mean([each.lower == 0 for each in found]), np.median([f.bits for f in found])]


def coverage(name, kind, repeats):
    truths, start = kind.truth(), time.process_time()
    with warnings.catch_warnings(action="ignore", category=im.DataWarning):
        results = [kind.score(seed) for seed in range(repeats)]
    seconds = (time.process_time() - start) / repeats
    bounds = [[(r.information.lower, r.information.upper), r.interval] for r in results]
    low, high = np.transpose(bounds, (2, 0, 1))
    held, widths = (low <= truths) & (truths <= high), (high - low) / truths
    return (
        held,
        widths,
        [name, *np.c_[truths, held.mean(axis=0), np.median(widths, 0)].flat, seconds],
    )


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 20
    found = [coverage(name, kinds()[name], count) for name in sys.argv[2:] or kinds()]
    held, widths, rows = zip(*found, strict=True)
    shares, medians = np.vstack(held).mean(axis=0), np.median(np.vstack(widths), axis=0)
    total = ["All", "", shares[0], medians[0], "", shares[1], medians[1], ""]
    header = ["Cell", "Bits", "Held", "Width", "Ratio", "Held", "Width", "Seconds"]
    show(
        f"{count} recordings each; widths are medians, as shares of the truth",
        header,
        [*rows, total],
    )
    if not sys.argv[2:]:
        rows = [false_alarms(*each, count) for each in indifferent().items()]
        show("A drifting cell that ignores the stimulus", ["Stimulus", "Held", "Median bits"], rows)
