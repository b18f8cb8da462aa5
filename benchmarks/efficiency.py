"""Coverage, bias and time of `efficiency` on simulated neurons whose true ratio is known.

Run `python -m benchmarks.efficiency [REPEATS]`.
"""

import sys
import time
from typing import NamedTuple

import numpy as np
from scipy import signal, stats

import infomax as im
from infomax.noise import Binomial, NegativeBinomial, Poisson
from infomax.tuning import Bump, Logistic, Softplus

from .harness import show

TRIALS, LAGS = 20_000, 20
NORMAL = stats.norm()
FILTER = np.sin(np.arange(LAGS) / 3) * np.exp(-np.arange(LAGS) / 8)


def values(law):
    """Independent trials, whose drive is the stimulus."""

    def record(rng):
        x = law.rvs(TRIALS, random_state=rng)
        return x, x

    return record


def windows(memory=0.0, weights=FILTER):
    """Overlapping windows of a Gaussian AR(1) signal, and a standard normal drive."""
    lags = np.arange(len(weights))
    weights = weights / np.sqrt(weights @ memory ** np.abs(lags - lags[:, None]) @ weights)

    def record(rng):
        noise = rng.standard_normal(TRIALS + 500)
        x = signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise)
        x = np.lib.stride_tricks.sliding_window_view(x, len(weights))[-TRIALS:]
        return x, x @ weights

    return record


class Neuron(NamedTuple):
    encoder: im.Encoder
    record: object = values(NORMAL)
    law: object = NORMAL
    max_rate: float | None = None  # Given to the fit, where the curve has no peak of its own.

    def truth(self):
        rates = self.encoder.rate(self.law.ppf((np.arange(200_000) + 0.5) / 200_000))
        counts = isinstance(self.encoder.noise, im.noise.Counts)
        limits = {
            "min_rate": 0 if counts else rates.min(),
            "max_rate": self.max_rate or rates.max(),
        }
        capacity = im.capacity(self.encoder.noise, mean_rate=rates.mean(), **limits)
        return im.information(self.encoder, self.law).bits / capacity.bits

    def score(self, seed, shuffle=False):
        rng = np.random.default_rng(seed)
        x, drive = self.record(rng)
        responses = self.encoder.respond(drive, rng)
        responses = rng.permutation(responses) if shuffle else responses
        return im.efficiency(x, responses, max_rate=self.max_rate, rng=seed, progress=False)


def neurons():
    def logistic(gain, top, noise, bias=0):
        return im.Encoder(gain, Logistic(amplitude=top), noise=noise, bias=bias)

    def optimal(noise, top):
        return im.optimal_tuning(NORMAL, noise, max_rate=top).encoder

    eight, laplace = stats.randint(0, 8), stats.laplace()
    tuned = im.Encoder(1, Bump(amplitude=8, baseline=0.5), noise=Poisson(), bias=-3)
    softplus = im.Encoder(2, Softplus(amplitude=2), noise=Poisson())
    return {
        "Poisson, logistic": Neuron(logistic(2, 10, Poisson())),
        "Poisson, sparse": Neuron(logistic(3, 0.5, Poisson(), -3)),
        "Poisson, softplus, max_rate given": Neuron(softplus, max_rate=25),
        "Poisson, eight orientations": Neuron(tuned, values(eight), eight),
        "Poisson, slow stimulus": Neuron(logistic(2, 10, Poisson()), windows(0.98, np.ones(1))),
        "Gaussian, logistic": Neuron(logistic(2, 1, 0.1)),
        "Gaussian, weak": Neuron(logistic(2, 1, 2.0)),
        "Gaussian, Laplace stimulus": Neuron(logistic(1.5, 1, 0.02), values(laplace), laplace),
        "Gaussian, correlated windows": Neuron(logistic(3, 1, 0.2), windows(0.9)),
        "Binomial, windows": Neuron(logistic(2, 3, Binomial(4)), windows()),
        "Negative binomial, bump, windows": Neuron(
            im.Encoder(1, Bump(amplitude=8), noise=NegativeBinomial(4)), windows(0.5)
        ),
        "Optimal Poisson": Neuron(optimal(Poisson(), 30)),
        "Optimal Gaussian": Neuron(optimal(1.0, 8)),
        "Optimal Poisson, windows": Neuron(optimal(Poisson(), 10), windows()),
    }


def coverage(cases, repeats):
    rows, held = [], []
    for name, neuron in cases.items():
        truth, start = neuron.truth(), time.perf_counter()
        results = [neuron.score(seed) for seed in range(len(held), len(held) + repeats)]
        seconds = (time.perf_counter() - start) / repeats
        ratios = np.array([result.ratio for result in results])
        low, high = np.transpose([result.interval for result in results])
        inside = (low <= truth) & (truth <= high + 1e-5)  # The capacity's own tolerance.
        kinds = np.mean([r.encoder.noise.name == neuron.encoder.noise.name for r in results])
        held += list(inside)
        width = np.mean(high - low)
        rows.append(
            [name, truth, ratios.mean(), ratios.min(), width, inside.mean(), kinds, seconds]
        )
    rows.append(["All", "", "", "", "", np.mean(held), "", ""])
    header = ["Neuron", "True ratio", "Mean", "Least", "Interval width", "Coverage (≥ 0.9)"]
    title = f"{repeats} recordings of {TRIALS:,} trials each"
    show(title, [*header, "Right noise", "Seconds"], rows)


def shuffled(cases, repeats):
    rows = []
    for name in ("Poisson, logistic", "Binomial, windows"):
        neuron = cases[name]
        limited = neuron._replace(max_rate=neuron.encoder.tuning.rate_range[1])
        ratios = [limited.score(seed, shuffle=True).ratio for seed in range(repeats)]
        withheld = [neuron.score(seed, shuffle=True).ratio is None for seed in range(repeats)]
        rows.append([name, max(ratios), np.mean(withheld)])
    header = ["Neuron", "Greatest ratio, max_rate given", "Share with no ratio otherwise"]
    show(f"{repeats} recordings with shuffled counts", header, rows)


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 12
    coverage(neurons(), count)
    shuffled(neurons(), count // 2)
