"""How near `optimal_population` comes to known optima, and how it compares with the stand-in.

Name any of "white", "pairs", "binary", "images" and "close" to run only those parts.
"""

import argparse
import warnings

import numpy as np
from scipy import special, stats

import infomax as im
from tests.populations import image_like

from .harness import show, timed

POISSON = {"noise": "poisson"}
IMAGES = [  # The side, the neurons and the problem.
    (4, 10, {"noise": 2, "input_noise": 0.4, "mean_rate": 1}),
    (4, 16, {"noise": 0.5, "input_noise": 0.3, "max_rate": 2}),
    (4, 24, {"noise": 1, "input_noise": 0.2, "max_rate": 2}),
    (5, 14, {"noise": 0.2, "input_noise": 0.1, "mean_rate": 1}),
    (5, 20, POISSON | {"mean_rate": 1}),
    (5, 16, POISSON | {"input_noise": 0.2, "max_rate": 10}),
    (4, 12, {"noise": 0.02, "input_noise": 0.05, "max_rate": 1}),
    (3, 16, {"noise": 0.01, "input_noise": 0.01, "max_rate": 1}),
    (5, 16, {"noise": 1, "drive_noise": 0.2, "max_rate": 4, "family": "logistic"}),
    (5, 16, {"noise": 1, "input_noise": 0.3, "mean_rate": 1, "filters": "centre-surround"}),
    (4, 16, {"noise": 0.05, "max_rate": 1, "family": "smooth"}),
    (6, 18, {"noise": 6, "input_noise": 1.2, "mean_rate": 1, "family": "softplus"}),
]


def white(size):
    return im.stimuli.Gaussian(np.zeros(size), 1)


def search(stimulus, count, problem):
    return timed(lambda: im.optimal_population(stimulus, count, **problem))


def described(problem):
    return ", ".join(f"{name} {value}" for name, value in problem.items())


def with_error(found):
    return f"{found.bits:.2f} ± {found.error:.2f}"


def known_optima():
    """Neurons on orthogonal axes each reach the capacity, and no population does better."""
    gaussian = {"noise": 1, "max_rate": 2}
    cases = [(16, count, gaussian) for count in (8, 12, 13, 14)] + [(64, 64, gaussian)]
    cases += [(count, count, POISSON | {"max_rate": 3}) for count in (8, 32, 64)]
    cases += [(24, 20, {"noise": 1, "mean_rate": 3}), (24, 20, POISSON | {"mean_rate": 0.5})]
    cases += [(12, 12, {"noise": 1, "mean_rate": 7.5}), (32, 32, {"noise": 0.01, "max_rate": 1})]
    rows = []
    for inputs, count, problem in cases:
        seconds, best = search(white(inputs), count, problem)
        optimum, found = count * im.capacity(**problem).bits, best.information
        name = f"{count} on {inputs}, {described(problem)}"
        rows.append([name, with_error(found), optimum, found.bits / optimum, seconds])
    show("White stimuli", ["Neurons", "Bits", "Optimum", "Share (target 0.98)", "Seconds"], rows)


def correlated_pairs():
    """Each pair has noise and inputs of its own, so each can carry what one pair does alone."""
    rows = []
    for correlation, top in (0.5, 2), (0.8, 2), (0.95, 1):
        block = [[1, correlation], [correlation, 1]]
        for count in (1, 2, 4, 8):
            noise = im.noise.Gaussian(covariance=np.kron(np.eye(count), block))
            problem = {"noise": noise, "max_rate": top}
            seconds, best = search(white(2 * count + 1), 2 * count, problem)
            optimum, found = count * best_switches(block, top), best.information
            name = f"{2 * count}, correlation {correlation}, max_rate {top}"
            rows.append([name, with_error(found), optimum, found.bits / optimum, seconds])
    show("Correlated pairs", ["Neurons", "Bits", "Best switches", "Share", "Seconds"], rows)


def best_switches(covariance, top):
    """Return the most bits of two steps at the median, over how often they differ."""
    grid, noise = np.mgrid[-5:7:0.05, -5:7:0.05].T, stats.multivariate_normal(cov=covariance)
    alike, apart = (
        noise.pdf(grid - [0, rate]) + noise.pdf(grid - [top, top - rate]) for rate in (0, top)
    )
    shares = np.linspace(0, 0.5, 101)
    entropy = max(special.entr(s * apart + (0.5 - s) * alike).sum() for s in shares) * 0.05**2
    return (entropy - noise.entropy()) / np.log(2)


def binary_cells():
    rows = []
    for top in (0.3, 1, 5):
        silent, misses, times = np.exp(-top), [], []
        for count in range(2, 21):
            for off in (0, count // 3 or 1):
                polarity = [-1] * off + [1] * (count - off)
                options = {"max_rate": top, "family": "binary", "polarity": polarity}
                seconds, best = search(stats.norm(), count, POISSON | options)
                optimum = np.log2(1 + count * (1 - silent) * silent ** (silent / (1 - silent)))
                misses.append(abs(best.information.bits - optimum))
                times.append(seconds)
        rows.append([top, max(misses), np.median(times), max(times)])
    header = ["Most spikes", "Worst miss, bits (target 1e-4)", "Median seconds", "Most seconds"]
    show("2 to 20 binary cells, all ON or mixed", header, rows)


def beside_the_stand_in():
    rows = []
    for side, count, problem in IMAGES:
        true, stand_in = (
            im.optimal_population(image_like(side), count, method=method, **problem).information
            for method in ("auto", "stochastic")
        )
        name = f"{count} on {side} × {side}, {described(problem)}"
        rows.append([name, with_error(true), with_error(stand_in), true.bits / stand_in.bits - 1])
    show("Image-like stimuli", ["Neurons", "Default", "Stand-in", "Gain"], rows)


def measured_closely():
    """The references are what a network that learns the responses' density has reached."""
    cases = [
        (white(16), 14, {"noise": 1, "max_rate": 2}, 6.75),
        (image_like(6), 24, {"noise": 0.5, "input_noise": 0.3, "max_rate": 2}, 10.25),
        (image_like(6), 24, {"noise": 2, "input_noise": 0.4, "mean_rate": 1}, 6.87),
    ]
    rows = []
    for stimulus, count, problem, reference in cases:
        encoder = im.optimal_population(stimulus, count, **problem).encoder
        with warnings.catch_warnings(action="ignore"):  # The precision only buys more work.
            found = im.information(encoder, stimulus, precision=reference / 150, rng=1)
        rows.append([f"{count}, {described(problem)}", with_error(found), reference])
    show("Measured closely", ["Neurons", "Bits", "Reference"], rows)


PARTS = {
    "white": known_optima,
    "pairs": correlated_pairs,
    "binary": binary_cells,
    "images": beside_the_stand_in,
    "close": measured_closely,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS)
    for part in parser.parse_args().parts:
        PARTS[part]()
