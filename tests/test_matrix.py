"""Every verb on every noise and curve, built in or a user's own, against sums on dense grids."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import special, stats

import infomax as im
from infomax import noise as noises
from infomax import tuning
from tests import custom
from tests.marks import slow

LOW, HIGH = 1.0, 9.0  # The rates of every neuron here.
STIMULUS = stats.uniform(-2, 4)
X = (np.arange(1200) + 0.5) / 300 - 2  # Every corner of the curves falls between two of these.


def tabulated(edges, law, counts=False):
    """Return the histograms of a SciPy distribution at rates around those used here."""
    rows = np.diff(law(np.linspace(0.5, 14, 50)[:, None]).cdf(edges))
    return noises.Tabulated(edges, rows / rows.sum(axis=1, keepdims=True), counts)


NOISES = {
    "gaussian": noises.Gaussian(1.5),
    "poisson": noises.Poisson(0.7),
    "binomial": noises.Binomial(12),
    "negative_binomial": noises.NegativeBinomial(5),
    "renewal": noises.Renewal(2.5),
    "tabulated": tabulated(np.geomspace(0.05, 40, 25), lambda rate: stats.gamma(6, 0, rate / 6)),
    "tabulated counts": tabulated(np.r_[-1:12, 13, 16, 25] + 0.5, stats.poisson, True),
    "own gaussian": custom.OwnGaussian(1.5),
    "own poisson": custom.OwnPoisson(0.7),
    "scipy poisson": custom.ScipyPoisson(),
    "gamma": custom.Gamma(),
    "shot noise": custom.ShotNoise(),
    "logistic noise": custom.LogisticNoise(),
}
SHAPES = {
    **{name: tuning.as_curve(name) for name in ("linear", "logistic", "tanh", "softplus")},
    **{name: tuning.as_curve(name) for name in ("rectifier", "bump", "naka_rushton")},
    "polynomial": tuning.Polynomial([0, 1, 0.3, 0.1]),
    "spline": tuning.Spline([-1, 0, 0.5, 1], [0, 0.2, 0.9, 1]),
    "staircase": tuning.Staircase([-0.5, 1], [0, 0.4, 1]),
    "own class": custom.Algebraic(),
    "own function": tuning.as_curve(lambda u: np.tanh(np.abs(u - 0.5))),
}
every_noise = pytest.mark.parametrize("noise", NOISES)
# A curve reaches a noise only through its rates, so the slowest noises meet just two curves.
MEETINGS = [
    (noise, curve)
    for noise in NOISES
    for curve in SHAPES
    if curve in ("logistic", "staircase") or not noise.startswith(("renewal", "tabulated"))
]
every_pair = pytest.mark.parametrize(("noise", "curve"), MEETINGS)
# For long tests, the quick run has each noise with one curve, and each curve with one noise.
every_pair_slowly = pytest.mark.parametrize(
    ("noise", "curve"),
    [(n, c) if n == "poisson" or c == "logistic" else slow(n, c) for n, c in MEETINGS],
)


def test_every_registered_model_is_here():
    for registry, here in ((noises.MODELS, NOISES), (tuning.FAMILIES, SHAPES)):
        built_in = {
            name for name, kind in registry.items() if kind.__module__.startswith("infomax")
        }
        assert built_in - {"separate"} <= here.keys()  # That one has the last tests to itself.


@cache
def scaled(curve, reach=2):
    """Return the curve with rates from LOW to HIGH over the stimulus, and at ±`reach`."""
    heights = SHAPES[curve](np.r_[-reach, np.linspace(-2, 2, 4001), reach])
    amplitude = (HIGH - LOW) / np.ptp(heights)
    return replace(SHAPES[curve], amplitude=amplitude, baseline=LOW - amplitude * heights.min())


def responses(noise):
    """Return a dense grid of responses, and the width that each stands for."""
    if noise == "tabulated":
        edges = NOISES[noise].edges
        return edges[:-1] + np.diff(edges) / 3, np.diff(edges)
    if NOISES[noise].is_discrete:
        counts = np.arange(13.0 if noise == "binomial" else 110.0)
        return counts, np.ones(len(counts))
    if noise == "gamma":
        grid = np.geomspace(0.01, 80, 150)
        return grid, grid * np.log(grid[1] / grid[0])
    grid = np.linspace(-25, 55, 240)
    return grid, np.full(len(grid), grid[1] - grid[0])


def table(noise, rates):
    """Return the probability of each response (a column) at each rate."""
    grid, widths = responses(noise)
    return np.exp(NOISES[noise].log_likelihood(grid, rates[:, None])) * widths


def dense_bits(*tables):
    """Return the information of one or two neurons about equally likely stimuli."""
    first, second = (*tables, np.ones((len(tables[0]), 1)))[:2]
    given = sum(special.entr(each).sum(axis=1).mean() for each in tables)
    return (special.entr(first.T @ second / len(first)).sum() - given) / np.log(2)


@every_pair
def test_measures_of_one_neuron(noise, curve):
    f, model = scaled(curve), NOISES[noise]
    neuron, given = im.Encoder(1, f, noise=model), table(noise, f(X))
    assert im.information(neuron, STIMULUS).bits == pytest.approx(dense_bits(given), abs=2e-5)

    grid, widths = responses(noise)
    assert im.response_density(neuron, STIMULUS)(grid) * widths == pytest.approx(
        given.mean(axis=0), abs=1e-5
    )

    at = X[[330, 700]]
    lowered = np.log2(len(X)) - stats.entropy(given + 1e-300, base=2)
    specific = im.stimulus_specific_information(neuron, STIMULUS, at)
    assert specific.bits == pytest.approx(given[[330, 700]] @ lowered, abs=2e-4)

    here, above, below = (table(noise, f(at + step)) for step in (0, 1e-5, -1e-5))
    fisher = np.sum(((above - below) / 2e-5) ** 2 / (here + 1e-300), axis=1)
    assert im.fisher_information(neuron, at) == pytest.approx(fisher, rel=1e-5, abs=1e-9)


@every_pair_slowly
def test_information_of_a_pair(noise, curve):
    f = scaled(curve)
    truth = dense_bits(table(noise, f(X)), table(noise, f(-X)))
    pair = im.Encoder([[1], [-1]], f, noise=NOISES[noise])
    summed = im.information(pair, STIMULUS)
    assert (summed.method, summed.bits) == ("quadrature", pytest.approx(truth, abs=2e-5))
    if curve in ("linear", "bump", "staircase"):  # Monte Carlo takes a hundred times as long.
        simulated = im.information(pair, STIMULUS, method="monte-carlo", precision=0.2)
        assert simulated.bits == pytest.approx(truth, abs=1.5 * simulated.error)


@every_noise
def test_upstream_noise_and_samples(noise):
    f, shifts = scaled("logistic"), np.linspace(-5, 5, 41)
    f = replace(f, baseline=LOW)
    shares = special.softmax(-(shifts**2) / 2)
    x = X[1::3]
    first, second = (
        sum(
            share * table(noise, f(sign * x + 0.3 * z))
            for z, share in zip(shifts, shares, strict=True)
        )
        for sign in (1, -1)
    )
    pair = im.Encoder([[1], [-1]], f, noise=NOISES[noise], drive_noise=0.3)
    assert im.information(pair, STIMULUS).bits == pytest.approx(dense_bits(first, second), abs=3e-5)
    alone = im.information(pair.neuron(0), STIMULUS)
    assert alone.bits == pytest.approx(dense_bits(first), abs=3e-5)
    sampled = im.information(pair.neuron(0), STIMULUS.rvs(3000, random_state=0))
    assert sampled.bits == pytest.approx(alone.bits, abs=1.5 * sampled.error)
    assert sampled.error < 0.05


@every_noise
@pytest.mark.parametrize("method", ["closed-form", "small-noise", "second-order", "peaked"])
def test_formulas_take_gaussian_noise_of_any_class_and_name_any_other(noise, method):
    neuron = im.Encoder(100, "linear", noise=NOISES[noise], bias=2000)
    if "gaussian" in noise:
        found = im.information(neuron, stats.norm(), method=method)
        assert found.bits == pytest.approx(np.log2(1 + (100 / 1.5) ** 2) / 2, abs=2e-4)
    else:
        with pytest.raises(im.InputError, match=r"Gaussian noise|needs rates"):
            im.information(neuron, stats.norm(), method=method)


@cache
def dense_capacity(noise):
    """Return bounds in bits on the capacity of a grid of rates, by Blahut–Arimoto."""
    rows = table(noise, np.linspace(LOW, HIGH, 161))
    own, p = -special.entr(rows).sum(axis=1), np.full(len(rows), 1 / len(rows))
    for _ in range(20_000):
        divergences = own - rows @ np.log(p @ rows + 1e-300)
        p = p * np.exp(divergences)
        p = np.maximum(p / p.sum(), 1e-100)
    return p @ divergences / np.log(2), divergences.max() / np.log(2)


@every_noise
def test_capacity_and_the_free_curves(noise):
    lower, upper = dense_capacity(noise)
    limits = {"min_rate": LOW, "max_rate": HIGH}
    found = im.capacity(NOISES[noise], **limits)
    assert lower - 1e-6 <= found.bits <= upper + 1e-4  # The grid lacks the best levels' places.
    halves = im.Encoder(1, im.tuning.Staircase([0], [LOW, HIGH]), noise=NOISES[noise])
    binary = found.bits - im.information(halves, STIMULUS).bits + 1e-9
    for family, loss in (None, 1e-5), ("smooth", 0.2), ("equalizer", 0.5), ("binary", binary):
        best = im.optimal_tuning(STIMULUS, NOISES[noise], family=family, **limits)
        assert found.bits - loss <= best.information.bits <= found.upper + 1e-9


@every_pair_slowly
def test_best_curves_beat_a_given_one_within_the_limits(noise, curve):
    limits = {"min_rate": LOW, "max_rate": HIGH, "family": SHAPES[curve]}
    # A bounded shape keeps within the limits at every drive, not only at the stimulus's.
    f = scaled(curve, 1e6 if np.isfinite(SHAPES[curve].rate_range).all() else 2)
    one = im.optimal_tuning(STIMULUS, NOISES[noise], polarity="on", **limits)
    two = im.optimal_population(STIMULUS, 2, noise=NOISES[noise], starts=1, **limits)
    for best in one, two:
        rates = best.encoder.rate(X).reshape(len(X), -1)
        assert LOW - 1e-9 <= rates.min() <= rates.max() <= HIGH + 1e-9
        dense = dense_bits(*(table(noise, column) for column in rates.T))
        assert best.information.bits == pytest.approx(dense, abs=0.01)  # Steps fall between X.
    assert dense_bits(table(noise, f(X))) - 0.01 < one.information.bits < two.information.bits


@every_pair
def test_efficiency_of_a_simulated_neuron(noise, curve):
    f, x = scaled(curve), STIMULUS.rvs(3000, random_state=1)
    n = im.Encoder(1, f, noise=NOISES[noise]).respond(x, rng=2)
    limits = {"min_rate": LOW, "max_rate": HIGH, "mean_rate": np.inf}
    found = im.efficiency(x, n, noise=NOISES[noise], **limits)
    truth = dense_bits(table(noise, f(X))) / dense_capacity(noise)[0]
    assert found.ratio == pytest.approx(truth, abs=max(np.ptp(found.interval), 0.02))
    assert np.ptp(found.interval) < 0.25


PAIRS = {
    "poisson": noises.Poisson([0.5, 1.5]),
    "binomial": noises.Binomial([10, 14]),
    "negative_binomial": noises.NegativeBinomial([2, 9]),
    "renewal": noises.Renewal([0.6, 4]),
    "counts of two kinds": noises.Separate([noises.Binomial(12), NOISES["tabulated counts"]]),
    "counts and volts": noises.Separate([noises.Poisson(0.7), 1.5]),
}


@pytest.mark.parametrize("name", PAIRS)
def test_each_neuron_of_a_pair_has_its_own_noise(name):
    f, noise = scaled("logistic", 1e6), PAIRS[name]

    def tables(*rates):
        for index, rate in enumerate(rates):
            own = noise.neuron(index)
            grid, widths = responses("poisson" if own.is_discrete else "gaussian")
            yield np.exp(own.log_likelihood(grid, rate[:, None])) * widths

    pair, truth = im.Encoder([[1], [-1]], f, noise=noise), dense_bits(*tables(f(X), f(-X)))
    summed = im.information(pair, STIMULUS)
    assert summed.bits == pytest.approx(truth, abs=2e-5)
    assert summed.bits_per_spike == (pytest.approx(truth / 10, 1e-3) if noise.is_discrete else None)
    simulated = im.information(pair, STIMULUS, method="monte-carlo", precision=0.4)
    assert simulated.bits == pytest.approx(truth, abs=1.5 * simulated.error)
    alone = [im.fisher_information(pair.neuron(index), [0.5]) for index in (0, 1)]
    assert im.fisher_information(pair, [0.5]) == pytest.approx(sum(alone))
    assert np.isfinite(im.stimulus_specific_information(pair, STIMULUS, [0.5]).bits).all()
    drawn = pair.respond(np.zeros(20_000), rng=0)
    assert drawn.var(axis=0) == pytest.approx(noise.variance(pair.rate(0.0)), rel=0.05)

    limits = {"min_rate": LOW, "max_rate": HIGH, "family": "logistic"}
    best = im.optimal_population(STIMULUS, 2, noise=noise, starts=1, **limits)
    dense = dense_bits(*tables(*best.encoder.rate(X).T))
    assert truth < best.information.bits == pytest.approx(dense, abs=0.01)
