"""The information of populations: do the bounds hold the truth, how far apart, and how soon?"""

import numpy as np
from scipy import stats

import infomax as im

from .data import patches
from .harness import show, timed

LN2 = np.log(2)


def normal(dimension):
    return im.stimuli.Gaussian(np.zeros(dimension), 1)


def filters(neurons, inputs):
    return np.random.default_rng(0).standard_normal((neurons, inputs)) / np.sqrt(inputs)


def bumps(**noise):
    curve, bias = im.tuning.Bump(amplitude=20), np.linspace(-9, 9, 100)
    return im.Encoder(np.full((100, 1), 3), curve, bias=bias, noise="poisson", **noise)


def row(name, encoder, stimulus, truth=None, target="", **options):
    seconds, info = timed(lambda: im.information(encoder, stimulus, **options))
    lower, upper = info.lower * LN2, info.upper * LN2
    held = "" if truth is None else "yes" if lower <= truth <= upper else "NO"
    apart = f"{upper - lower:.3g} ({(upper - lower) / info.nats:.2%})"
    known = "" if truth is None else f"{truth:.3f}"
    return name, f"{lower:.3f} to {upper:.3f}", known, held, apart, seconds, target


def rotated():
    for neurons in (16, 64):
        turn = stats.ortho_group.rvs(neurons, random_state=0)
        for gain in (1, 10):
            for noise in (0.01, 0.1):
                truth = neurons * im.information(im.Encoder(gain, noise=noise), normal(1)).nats
                name = f"{neurons} rotated, A = {gain}, B = {noise}"
                target = "1% in 10 s" if gain == 1 else "10% in 60 s"
                encoder = im.Encoder(gain * turn, noise=noise)
                yield row(name, encoder, normal(neurons), truth, target)


def entangled():
    for neurons, inputs in ((16, 16), (64, 64), (64, 16)):
        encoder = im.Encoder(filters(neurons, inputs), noise=0.1)
        yield row(f"{neurons} × {inputs} mixed, A = 1, B = 0.1", encoder, normal(inputs))
    for neurons, inputs, gain in ((64, 64, 1), (64, 64, 10), (96, 64, 10), (200, 128, 10)):
        encoder = im.Encoder(gain * filters(neurons, inputs), noise=0.01)
        yield row(f"{neurons} × {inputs} mixed, A = {gain}, B = 0.01", encoder, normal(inputs))
    encoder = im.Encoder(filters(64, 32), "linear", noise=0.1, input_noise=0.2)
    truth = im.information(encoder, normal(32)).nats
    yield row("64 × 32 linear, input noise", encoder, normal(32), truth, method="monte-carlo")
    sources = im.stimuli.Independent([stats.laplace()] * 16)
    yield row("16 × 16 mixed, Laplace sources", im.Encoder(filters(16, 16), noise=0.05), sources)


def on_a_line():
    yield row("100 Poisson bumps", bumps(), normal(1), target="0.01 nats in 5 s")
    yield row("  with input noise 0.1", bumps(input_noise=0.1), normal(1))
    yield row("  with drive noise 0.3", bumps(drive_noise=0.3), normal(1))


def sampled():
    for inputs, noise in ((1, 1e-5), (2, 1e-5), (16, 0.1)):
        encoder = im.Encoder(filters(inputs + 2, inputs), "linear", noise=noise)
        name = f"10,000 samples in {inputs}-D, B = {noise}"
        truth = im.information(encoder, normal(inputs)).nats
        yield row(name, encoder, normal(inputs).sample(10_000, rng=1), truth)
    x = patches(10, 20_000)
    x, weights = (x - x.mean()) / x.std(), 3 * filters(36, 100)
    encoder = im.Encoder(weights, "softplus", noise=2, input_noise=0.4)
    yield row("36 softplus on 20,000 patches", encoder, x)


if __name__ == "__main__":
    header = "Case", "Bounds, nats", "Truth", "Held", "Apart", "Seconds", "Target"
    rows = [*rotated(), *entangled(), *on_a_line(), *sampled()]
    show("Information of populations", header, rows)
