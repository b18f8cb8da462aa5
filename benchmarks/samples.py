"""The information from samples in many dimensions: how large is `error`, and does it hold?

`--hard` runs stimuli that none of the fitted densities suits, and `--photographs` real patches.
"""

import argparse

import numpy as np
from scipy import ndimage, signal, special, stats

import infomax as im
from infomax.stimuli import Discrete, Gaussian, Independent, Mixture

from .data import patches
from .harness import show, timed

COUNT = 50_000
SPIKES = im.tuning.Logistic(amplitude=30)
STAIRS = im.tuning.Staircase([-0.7, 0, 0.7], [0, 1, 2, 3])
EXPONENTIAL, UNIFORM = stats.expon(-1), stats.uniform(-(3**0.5), 12**0.5)
LAPLACE, LOGNORMAL = stats.laplace(scale=0.5**0.5), stats.lognorm(1, -0.7, 0.5)
BIMODAL = Mixture([stats.norm(-1, 0.3), stats.norm(1, 0.3)])


def white(size):
    return Gaussian(np.zeros(size), 1)


def rotation(size, seed=0):
    return stats.ortho_group.rvs(size, random_state=seed)


def filters(neurons, inputs, seed=0):
    return np.random.default_rng(seed).standard_normal((neurons, inputs)) / np.sqrt(inputs)


def clusters(count, size, apart, own_shapes):
    rng = np.random.default_rng(count)
    shapes = [filters(size, 2 * size, k) if own_shapes else np.eye(size) for k in range(count)]
    parts = [Gaussian(apart * rng.standard_normal(size), 0.25 * s @ s.T) for s in shapes]
    return Mixture(parts, rng.uniform(1, 3, count))


def sizes(side):
    """Return a stimulus like patches of images: one smooth covariance at four contrasts."""
    grid = np.indices((side, side)).reshape(2, -1).T
    shape = np.exp(-np.linalg.norm(grid[:, None] - grid, axis=2) / 4) / 1.25
    parts = [Gaussian(np.zeros(side**2), scale * shape) for scale in (0.1, 0.5, 2, 5)]
    return Mixture(parts, [4, 3, 2, 1])


# A case gives an encoder, a function from a count and a seed to samples, and one for the truth.


def unmixed(sources, curve, **noise):
    """Each neuron sees one of the mixed sources, so that their informations add."""
    mixing = rotation(len(sources)) * np.geomspace(0.5, 2, len(sources)) @ rotation(len(sources), 1)
    one = im.Encoder(1, curve, **noise)
    return (
        im.Encoder(np.linalg.inv(mixing), curve, **noise),
        Independent(sources, mixing).sample,
        lambda: (sum(im.information(one, s).bits * sources.count(s) for s in set(sources)), 0),
    )


def known(law, neurons, curve, gain=1, **noise):
    """Random filters. The truth is measured with the distribution itself."""
    encoder = im.Encoder(gain * filters(neurons, law.dimension), curve, **noise)

    def truth():
        info = im.information(encoder, law)
        return info.bits, info.error

    return encoder, law.sample, truth


def sharp(law, noise=1e-3):
    """Linear neurons with so little noise that the information follows from the entropy."""
    size = law.dim
    bits = (law.entropy() - size * stats.norm(0, noise).entropy()) / np.log(2)
    return im.Encoder(rotation(size), "linear", noise=noise), law.rvs, lambda: (bits, 0)


def usual():
    kinds = [EXPONENTIAL, UNIFORM, LAPLACE, BIMODAL, stats.norm()]
    return {
        "Gaussian 20, logistic": known(white(20), 20, "logistic", noise=0.05),
        "Gaussian 64, 48 linear, input noise": known(
            white(64), 48, "linear", noise=0.3, input_noise=0.2
        ),
        "Gaussian 16, 40 Poisson": known(white(16), 40, SPIKES, 2, noise="poisson"),
        "exponential 20, logistic": unmixed([EXPONENTIAL] * 20, "logistic", noise=0.02),
        "exponential 64, linear": unmixed([EXPONENTIAL] * 64, "linear", noise=0.1),
        "exponential 20, 14 random": known(
            Independent([EXPONENTIAL] * 20), 14, "linear", noise=0.1
        ),
        "lognormal 32, Poisson": unmixed([LOGNORMAL] * 32, SPIKES, noise="poisson"),
        "gamma 12, 24 random softplus": known(
            Independent([stats.gamma(2, -1.4, 0.7)] * 12),
            24,
            "softplus",
            noise=0.1,
            input_noise=0.1,
        ),
        "Laplace 32, drive noise": unmixed([LAPLACE] * 32, "tanh", noise=0.05, drive_noise=0.2),
        "Laplace 16, random logistic": known(
            Independent([LAPLACE] * 16), 16, "logistic", noise=0.02
        ),
        "Student(3) 24, linear": unmixed([stats.t(3)] * 24, "linear", noise=0.2),
        "Cauchy 10, logistic": unmixed([stats.cauchy()] * 10, "logistic", noise=0.03),
        "uniform 48, linear": unmixed([UNIFORM] * 48, "linear", noise=0.05),
        "uniform 24, staircases": unmixed([UNIFORM] * 24, STAIRS, noise=0.3),
        "bimodal 20, linear": unmixed([BIMODAL] * 20, "linear", noise=0.1),
        "five kinds 30, logistic": unmixed(kinds * 6, "logistic", noise=0.03),
        "exponential 40, high noise": unmixed([EXPONENTIAL] * 40, "linear", noise=1),
        "multivariate t(4) 20, linear": sharp(stats.multivariate_t(np.zeros(20), df=4)),
        "multivariate t(3) 64, linear": sharp(stats.multivariate_t(np.zeros(64), df=3)),
        "contrasts 36, 24 softplus": known(sizes(6), 24, "softplus", 3, noise=0.5, input_noise=0.2),
        "3 clusters 64, linear": known(clusters(3, 64, 1, True), 64, "linear", noise=0.2),
        "8 clusters 20, logistic": known(clusters(8, 20, 1, True), 20, "logistic", noise=0.02),
        "30 clusters 32, Poisson": known(
            clusters(30, 32, 1, False), 48, SPIKES, 2, noise="poisson"
        ),
        "12 overlapping 10, linear": known(clusters(12, 10, 0.4, True), 10, "linear", noise=0.05),
    }


def pairs(pair, copies, noise):
    """Independent copies of a `pair` of inputs, rotated. The truth comes from a fine histogram."""
    turn, step = rotation(2 * copies), noise / 2.5

    def draw(count, seed):
        rng = np.random.default_rng(seed)
        return np.hstack([pair(*rng.standard_normal((2, count))) for _ in range(copies)]) @ turn.T

    def truth():
        x = pair(*np.random.default_rng(0).standard_normal((2, 4_000_000)))
        edges = [np.arange(c.min() - 5 * noise, c.max() + 5 * noise, step) for c in x.T]
        blurred = ndimage.gaussian_filter(np.histogram2d(*x.T, edges)[0], (2.5**2 - 1 / 12) ** 0.5)
        nats = special.entr(blurred / len(x)).sum() - 2 * stats.norm(0, noise / step).entropy()
        return copies * nats / np.log(2), 0

    return im.Encoder(rotation(2 * copies, 1), "linear", noise=noise), draw, truth


def specks(count, size, width, noise):
    """Clusters so far apart that their label adds to the information within one."""
    centres = np.random.default_rng(0).standard_normal((count, size))
    bits = np.log2(count) + size / 2 * np.log2(1 + (width / noise) ** 2)

    def draw(samples, seed):
        rng = np.random.default_rng(seed)
        return rng.choice(centres, samples) + width * rng.standard_normal((samples, size))

    return im.Encoder(np.eye(size), "linear", noise=noise), draw, lambda: (bits, 0)


def sphere(size, noise):
    def draw(count, seed):
        return stats.uniform_direction(size).rvs(count, seed)

    area = np.log(2) + size / 2 * np.log(np.pi) - special.gammaln(size / 2)
    bits = (area - (size - 1) * stats.norm(0, noise).entropy()) / np.log(2)
    return im.Encoder(np.eye(size), "linear", noise=noise), draw, lambda: (bits, 0)


def fewer(count, case):
    encoder, draw, truth = case
    return encoder, lambda _, seed: draw(count, seed), truth


def slow(pole, case):
    """Turn draws of a Gaussian into a series with the same distribution."""
    encoder, draw, truth = case

    def series(count, seed):
        steps = draw(count + 5000, seed)
        return signal.lfilter([np.sqrt(1 - pole**2)], [1, -pole], steps, axis=0)[5000:]

    return encoder, series, truth


def turned(source, size, noise):
    """Rotated linear neurons, whose total is that of one neuron to each source."""
    one = im.Encoder(1, "linear", noise=noise)
    encoder = im.Encoder(rotation(size), "linear", noise=noise)
    draw = Independent([source] * size, rotation(size, 1)).sample
    return encoder, draw, lambda: (size * im.information(one, source).bits, 0)


def hard():
    def ring(a, b):
        return np.c_[a, b] / np.hypot(a, b)[:, None]

    def wave(frequency):
        return lambda a, b: np.c_[a, np.sin(frequency * a) + 0.2 * b]

    sparse = Mixture([Discrete([0]), stats.norm(0, 2)], [4, 1])
    overcomplete = Independent([LAPLACE] * 24, filters(12, 24, 5))
    return {
        "6 rings": pairs(ring, 6, 0.05),
        "16 rings, high noise": pairs(ring, 16, 0.4),
        "8 slow waves": pairs(wave(2), 8, 0.1),
        "8 fast waves": pairs(wave(8), 8, 0.1),
        "sphere 16": sphere(16, 1e-4),
        "10 products a, ab": pairs(lambda a, b: np.c_[a, a * b], 10, 0.1),
        "12 signs a, |b| sign a": pairs(lambda a, b: np.c_[a, abs(b) * np.sign(a)], 12, 0.1),
        "300 clusters 20": specks(300, 20, 0.1, 0.05),
        "5,000 clusters 32": specks(5000, 32, 0.2, 0.1),
        "sparse sources 24": turned(sparse, 24, 0.05),
        "binary sources 32": turned(Discrete([-1, 1]), 32, 0.3),
        "sources of 30 values 16": turned(Discrete(np.linspace(-1.7, 1.7, 30)), 16, 0.01),
        "24 sources in 12": known(overcomplete, 12, "logistic", noise=0.03),
        "300 samples, exponential 20": fewer(300, turned(EXPONENTIAL, 20, 0.1)),
        "100 samples, Gaussian 32": fewer(100, known(white(32), 32, "linear", noise=0.1)),
        "slow series 16": slow(0.99, known(white(16), 16, "linear", noise=0.1)),
    }


def row(name, encoder, samples, truth=None):
    seconds, info = timed(lambda: im.information(encoder, samples))
    check = "failed" if "failed" in repr(info) else "passed" if "passed" in repr(info) else ""
    found = info.bits, info.error, info.error / info.bits, f"{info.lower:.1f} to {info.upper:.1f}"
    if not truth:
        return name, "", "", *found, check, seconds
    bits, own_error = truth
    held = abs(info.bits - bits) <= np.hypot(info.error, own_error)
    return name, float(bits), "yes" if held else "NO", *found, check, seconds


def photographs():
    x = patches(10, 100_000)
    x, weights = (x - x.mean()) / x.std(), filters(36, 100)
    weights = 6 * (weights - 0.8 * weights.mean(axis=1, keepdims=True))
    for noise, input_noise in ((2, 0.4), (0.2, 0.04), (0.01, 0)):
        encoder = im.Encoder(weights, "softplus", noise=noise, input_noise=input_noise)
        for count in (10_000, 100_000):
            yield row(f"{count:,} patches, B = {noise}", encoder, x[:count])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hard", action="store_true")
    parser.add_argument("--photographs", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.photographs:
        rows = list(photographs())
    else:
        cases = (hard if options.hard else usual)().items()
        rows = [
            row(name, e, draw(COUNT, options.seed), truth()) for name, (e, draw, truth) in cases
        ]
    header = "Case", "Truth", "Held", "Bits", "Error", "Share", "Bounds", "Check", "Seconds"
    show("Information from samples", header, rows)
    if not options.photographs:
        held, small = sum(r[2] == "yes" for r in rows), sum(r[5] < 0.06 for r in rows)
        print(f"Of {len(rows)} errors, {held} cover the truth and {small} are under 6%.")
