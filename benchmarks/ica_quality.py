"""How well ICA separates: on EEG, on synthetic sources and on speech.

jamica takes minutes a recording, so it runs only with `--jamica`. `--only` picks tables.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import soundfile
from picard import picard
from sklearn.decomposition import FastICA

import infomax as im
from tests.mixtures import amari, crosstalk, mir, square_mixture

from . import data
from .harness import show, timed


def ours(x, **options):
    return im.ica(x, **options).unmixing


def extended_picard(x, **options):
    whitening, unmixing, _ = picard(x.T, **{"ortho": False, "extended": True, **options})
    return unmixing @ whitening


def fastica(x):
    return FastICA(max_iter=1000, random_state=0).fit(x).components_


def amica(x, steps):
    import jamica

    whitening, unmixing, *_ = jamica.amica(x.T.copy(), max_iter=steps, random_state=0)
    return unmixing if whitening is None else unmixing @ whitening


METHODS = {"ours": ours, "Picard": partial(extended_picard, random_state=0), "FastICA": fastica}


def eeg(options):
    methods = METHODS | ({"jamica": partial(amica, steps=options.jamica)} if options.jamica else {})
    rows, scores = [], {method: [] for method in methods}
    for name in data.SAMPLING_RATE:
        w, dithered = data.whitened(name), data.whitened(name, dither=True)
        held = data.held_out(name, len(w))
        results = {method: timed(partial(run, w[~held])) for method, run in methods.items()}
        for method, (seconds, unmixing) in results.items():
            scores[method].append([mir(unmixing, dithered[part]) for part in (~held, held)])
            shown = [f"{bits:.4f}" for bits in scores[method][-1]]
            rows.append([name, method, *shown, seconds, seconds / results["ours"][0]])
    for method, bits in scores.items():
        rows.append(["mean", method, *(f"{mean:.4f}" for mean in np.mean(bits, axis=0)), "", ""])
    header = ["data", "method", "training", "held out", "s", "× our time"]
    show("MIR on dithered data, in bits", header, rows)


def mean_amari(method, mixtures):
    return float(np.mean([amari(method(x) @ mixing) for x, mixing in mixtures]))


def synthetic(options):
    rows = []
    for n, n_samples, repeats in [(8, 20_000, 12), (16, 20_000, 6), (32, 20_000, 3), (4, 500, 60)]:
        mixtures = [square_mixture(n, n_samples, seed) for seed in range(repeats)]
        own, *others = (mean_amari(method, mixtures) for method in METHODS.values())
        rows.append([f"{n} × {n_samples:,}", own, *others, *(own / other for other in others)])
    show("Mean Amari distance", ["sources", *METHODS, "÷ Picard", "÷ FastICA"], rows)


class Known:
    """A true density in Picard's form, from −log p and its two derivatives."""

    def __init__(self, energy, score, slope):
        self.log_lik, self.score_and_der = energy, lambda y: (score(y), slope(y))


def oracle(options):
    cases = {
        "logistic": (
            lambda rng, size: rng.logistic(size=size),
            Known(
                lambda y: np.logaddexp(y, -y) * 2,
                lambda y: 2 * np.tanh(y),
                lambda y: 2 - 2 * np.tanh(y) ** 2,
            ),
        ),
        "t5": (
            lambda rng, size: rng.standard_t(5, size),
            Known(
                lambda y: 3 * np.log(5 + y * y),
                lambda y: 6 * y / (5 + y * y),
                lambda y: 6 * (5 - y * y) / (5 + y * y) ** 2,
            ),
        ),
        "exp(−y⁴)": (
            lambda rng, size: rng.gamma(0.25, size=size) ** 0.25 * rng.choice([-1, 1], size),
            Known(lambda y: (y * y) ** 2 / 8, lambda y: y * y * y / 2, lambda y: 1.5 * y * y),
        ),
    }
    rows = []
    for name, (kind, density) in cases.items():
        mixtures = [square_mixture(8, 20_000, seed, [kind]) for seed in range(8)]
        own = mean_amari(ours, mixtures)
        # The oracle also starts at the true sources, so it meets no local optimum.
        unmixed = [(x @ np.linalg.inv(mixing).T, np.eye(8)) for x, mixing in mixtures]
        known = partial(picard, fun=density, ortho=False, whiten=False, w_init=np.eye(8))
        best = mean_amari(lambda s, known=known: known(s.T)[1], unmixed)
        rows.append([name, own, best, own / best])
    show("Mean Amari distance, 8 × 20,000", ["sources", "ours", "true density", "ratio"], rows)


def speech(options):
    voices = [soundfile.read(path)[0] for path in sorted((data.DATA / "speech").glob("*.ogg"))]
    voices = np.column_stack([voice[: min(map(len, voices))] for voice in voices])
    mixing = np.random.default_rng(0).normal(size=(3, 3))
    rows = []
    for tuning in ("learned", "extended", "logistic"):
        seconds, unmixing = timed(partial(ours, voices @ mixing.T, tuning=tuning))
        rows.append(
            [tuning, 100 * crosstalk(unmixing @ mixing * voices.std(axis=0)).max(), seconds]
        )
    show("Three voices", ["tuning", "worst cross-talk, % of power", "s"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (eeg, synthetic, oracle, speech)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--jamica", nargs="?", const=2000, type=int, metavar="STEPS")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    im.ica(square_mixture(4, 1000, 0)[0])  # Loads the modules.
    for name in arguments.only:
        parts[name](arguments)
