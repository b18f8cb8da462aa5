"""`optimal_population` beside the published recipe, and against known answers.

`--large` adds 100 neurons on 16 × 16 patches, and `--device cuda` times the optimiser there.
The recipe takes a few minutes; `--no-recipe` leaves it out.
"""

import argparse
import time

import numpy as np
from scipy import stats

import infomax as im
from tests.populations import (
    INPUT_NOISE,
    MIXING,
    OUTPUT_NOISE,
    PAIR,
    PAIR_RATE,
    SOURCE,
    amari,
    best_pair_nats,
    held_out_objective,
    pair_nats,
)

from .data import patches
from .harness import show, timed

RETINA = {"noise": OUTPUT_NOISE, "input_noise": INPUT_NOISE, "mean_rate": 1}
STAND_IN = {"method": "stochastic"}


def photographs(size):
    """Return 100,000 patches of unit variance to train on, and 5,000 more to test on."""
    x = patches(size, 105_000)
    return np.split((x - x.mean()) / x.std(), [100_000])


def recipe(train, n_neurons, steps=12_000):
    """Adam at step 1e-3 on batches of 128, with automatic differentiation in float32."""
    import torch

    torch.manual_seed(0)
    x = torch.tensor(train, dtype=torch.float32)
    noise = INPUT_NOISE**2 * torch.eye(x.shape[1])
    covariances = torch.stack([torch.cov(x.T) + noise, noise])
    floor = OUTPUT_NOISE**2 * torch.eye(n_neurons)
    weights = (torch.randn(n_neurons, x.shape[1]) / x.shape[1] ** 0.5).requires_grad_()
    bias = torch.zeros(n_neurons, requires_grad=True)
    adam = torch.optim.Adam([weights, bias], lr=1e-3)
    for _ in range(steps):
        batch = x[torch.randint(len(x), (128,))]
        noisy = batch + INPUT_NOISE * torch.randn_like(batch)
        means = torch.nn.functional.softplus(noisy @ weights.T + bias).mean(dim=0)
        slopes = torch.sigmoid(batch @ weights.T + bias) / means
        gains = slopes[:, :, None] * slopes[:, None]
        factors = torch.linalg.cholesky(
            (weights @ covariances @ weights.T)[:, None] * gains + floor
        )
        total, noise = factors.diagonal(dim1=-1, dim2=-2).log().sum(dim=-1)  # Faster than logdet.
        adam.zero_grad()
        (noise - total).mean().backward()
        adam.step()
    return weights.detach().double().numpy(), bias.detach().double().numpy()


def ours(train, test, n_neurons, **options):
    """Return the seconds of the whole call, which also measures the information, and its scores."""
    seconds, best = timed(lambda: im.optimal_population(train, n_neurons, **RETINA, **options))
    found, encoder = best.information, best.encoder
    score = (
        held_out_objective(encoder.matrix, encoder.bias, train, test) if "method" in options else ""
    )
    return seconds, score, f"{found.bits:.2f} ± {found.error:.2f}"


def speed(arguments):
    train, test = photographs(10)
    runs = {"stand-in, steps=300": STAND_IN | {"steps": 300}, "stand-in": STAND_IN, "default": {}}
    if arguments.device:
        ours(train, test, 36, steps=100, device=arguments.device)  # Loads the device's libraries.
        runs[f"default, {arguments.device}"] = {"device": arguments.device}
    rows = [[name, *ours(train, test, 36, **options)] for name, options in runs.items()]
    header = ["Method", "Seconds", "Held-out stand-in (bits)", "Information (bits)"]
    if arguments.recipe:
        recipe(train, 36, steps=5)
        start = time.perf_counter()
        found = recipe(train, 36)
        seconds = time.perf_counter() - start
        rows.append(["published recipe", seconds, held_out_objective(*found, train, test), ""])
        rows = [[*row, seconds / row[1]] for row in rows]
    show("36 neurons, 10 × 10 patches", header + ["Times as fast"] * arguments.recipe, rows)
    if arguments.large:
        train, test = photographs(16)
        runs = {"stand-in": STAND_IN, "default": {}}
        rows = [
            [name, *ours(train, test, 100, device=arguments.device, **options)]
            for name, options in runs.items()
        ]
        show("100 neurons, 16 × 16 patches", header, rows)


def one_neuron():
    """A second, constant input makes the search run, since one input goes to the other verb."""
    problem = {"noise": im.noise.Poisson(), "max_rate": 10}
    padded = im.stimuli.Gaussian([0, 0], np.diag([1, 0]))
    found = im.optimal_population(padded, 1, **problem).information.nats
    return found - im.optimal_tuning(stats.norm(), **problem).information.nats


def linear():
    """Two of three inputs are worth using, and their shares are found here by a plain search."""
    variances, share = np.array([4, 1, 0.01]), np.linspace(0, 1, 1_000_001)
    stimulus = im.stimuli.Gaussian(np.zeros(3), np.diag(variances))
    best = im.optimal_population(stimulus, 3, noise=1, input_noise=0.5, max_variance=1)
    powers, noisy = 3 * np.stack([share, 1 - share], axis=1), 0.25 / (variances[:2] + 0.25)
    return best.information.nats - np.log((1 + powers) / (1 + noisy * powers)).sum(axis=1).max() / 2


def distance_from_ica():
    rng = np.random.default_rng(0)
    sources = np.hstack([rng.laplace(size=(20_000, 3)), rng.uniform(-2, 2, (20_000, 1))])
    x = sources @ rng.standard_normal((4, 4))
    best = im.optimal_population(x, 4, noise=1e-4, max_rate=1)
    return amari(best.encoder.matrix @ im.ica(x).mixing)


def noisy_mixture(with_ica_filters):
    stimulus = im.stimuli.Independent([SOURCE] * 2, MIXING)
    if with_ica_filters:
        encoder = im.Encoder(
            np.linalg.inv(MIXING), im.tuning.Staircase([0], [0, PAIR_RATE]), **PAIR
        )
        return im.information(encoder, stimulus).nats
    best = im.optimal_population(stimulus, 2, max_rate=PAIR_RATE, family="binary", **PAIR)
    return best.information.nats


def pair(max_rate, polarity):
    settings = {"noise": im.noise.Poisson(), "family": "binary", "polarity": polarity}
    return im.optimal_population(stats.norm(), 2, max_rate=max_rate, **settings).information.bits


def answers():
    def difference():
        return max(abs(pair(top, ["on", "off"]) - pair(top, "on")) for top in (0.3, 1, 5, 30))

    searched, unmixed = best_pair_nats(), pair_nats(np.linalg.inv(MIXING), [0, 0])
    checks = [
        ("One neuron less optimal_tuning (nats)", "within 1e-4", one_neuron),
        ("Linear neurons less water-filling (nats)", "within 1e-6", linear),
        ("Amari distance from ica, B = 1e-4", "under 0.02", distance_from_ica),
        ("Binary pair with input noise (nats)", f"{searched:.4f}", lambda: noisy_mixture(False)),
        ("The same with the ICA filters (nats)", f"{unmixed:.4f}", lambda: noisy_mixture(True)),
        ("Poisson pair at 30 spikes, less log₂3 (bits)", "0", lambda: pair(30, None) - np.log2(3)),
        ("ON–OFF less ON–ON, worst of four rates (bits)", "within 1e-6", difference),
    ]
    rows = [[name, target, *timed(check)[::-1]] for name, target, check in checks]
    show("Known answers", ["Case", "Target", "Measured", "Seconds"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true")
    parser.add_argument("--device")
    parser.add_argument("--recipe", action=argparse.BooleanOptionalAction, default=True)
    answers()
    speed(parser.parse_args())
