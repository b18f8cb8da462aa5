"""One neuron's exact information: accuracy, time, and samples beside scikit-learn."""

import numpy as np
from scipy import stats
from sklearn.feature_selection import mutual_info_regression

import infomax as im
from tests.reference.information import CASES

from .harness import show, timed

LN2 = np.log(2)
N_SAMPLES, REPEATS = 10_000, 20
INPUT_NOISES = 0.01, 0.1, 0.3, 1


def reference():
    runs = [timed(lambda c=case: im.information(c.encoder, c.stimulus), 5) for case in CASES]
    seconds = np.array([time for time, _ in runs])
    misses = np.array([abs(info.nats - c.nats) for c, (_, info) in zip(CASES, runs, strict=True)])
    errors = np.array([info.error * LN2 for _, info in runs])
    rows = [
        ("largest miss, nats", misses.max(), "1e-7"),
        ("rows whose error covers the miss", int((errors >= misses).sum()), len(CASES)),
        ("median call, ms", 1e3 * np.median(seconds), 20),
        ("slowest call, ms", 1e3 * seconds.max(), ""),
    ]
    show("Reference values", ["Figure", "Measured", "Target"], rows)


def sweeps():
    draws = np.random.default_rng(0).normal(size=N_SAMPLES)
    cases = {
        "logistic, normal": ("logistic", stats.norm()),
        "softplus, Laplace": ("softplus", stats.laplace()),
        "bump, Student t(3)": ("bump", stats.t(3)),
        "own function with a kink, normal": (lambda u: np.tanh(abs(u - 0.3)), stats.norm()),
        "logistic, 10,000 samples": ("logistic", draws),
    }

    def seconds(curve, stimulus, **upstream):
        levels = np.geomspace(1e-6, 10, 200)
        neurons = (im.Encoder(2, curve, noise=noise, **upstream) for noise in levels)
        return timed(lambda: [im.information(neuron, stimulus) for neuron in neurons])[0]

    rows = []
    for name, case in cases.items():
        plain = seconds(*case)
        noisy = [seconds(*case, input_noise=sd) for sd in INPUT_NOISES]
        noisy.append(seconds(*case, drive_noise=0.1))
        rows.append((name, plain, *(each / plain for each in noisy)))
    header = ["Case", "Seconds", *(f"× with input noise {sd}" for sd in INPUT_NOISES)]
    header.append("× with drive noise 0.1")
    show("200 noise levels from 1e-6 to 10 (targets 2 s and 3×)", header, rows)


def samples():
    rng = np.random.default_rng(0)
    rows, pooled = [], []
    for case in (case for case in CASES if isinstance(case.encoder.noise, im.noise.Gaussian)):
        runs = []
        for _ in range(REPEATS):
            x = case.stimulus.rvs(N_SAMPLES, random_state=rng)
            n = case.encoder.respond(x, rng=rng)
            ours, info = timed(lambda x=x, c=case: im.information(c.encoder, x))
            theirs, (peer,) = timed(
                lambda x=x, n=n: mutual_info_regression(x[:, None], n, random_state=0)
            )
            held = info.lower <= case.nats / LN2 <= info.upper
            runs.append(
                (held, info.error * LN2, info.nats - case.nats, peer - case.nats, ours, theirs)
            )
        rows.append((case.name, *_summary(runs)))
        pooled += runs
    header = [
        "Case",
        "Within bounds",
        "Stated error",
        "RMS",
        "RMS, scikit-learn",
        "ms",
        "ms, scikit-learn",
    ]
    title = f"{N_SAMPLES:,} samples, {REPEATS} repeats; errors in nats"
    show(title, header, [*rows, ("pooled", *_summary(pooled))])


def _summary(runs):
    held, error, ours, theirs, *seconds = np.transpose(runs)
    rms = np.sqrt(np.mean(np.square([ours, theirs]), axis=1))
    return held.mean(), error.mean(), *rms, *(1e3 * np.median(seconds, axis=1))


def scaling():
    rng, neuron = np.random.default_rng(0), im.Encoder(1, "logistic", noise=1e-4)
    truth = im.information(neuron, stats.norm()).nats
    rows = []
    for count in 10 ** np.arange(2, 8):
        x = rng.normal(size=count)
        seconds, info = timed(lambda x=x: im.information(neuron, x))
        rows.append((f"{count:,}", 1e3 * seconds, info.nats - truth, info.error * LN2))
    show("Logistic, B = 1e-4, normal samples", ["Samples", "ms", "Miss", "Stated error"], rows)


if __name__ == "__main__":
    reference()
    sweeps()
    samples()
    scaling()
