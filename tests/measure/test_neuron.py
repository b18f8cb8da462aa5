"""One neuron's exact information, against closed forms, identities and plain dense sums."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import special, stats

import infomax as im
from infomax import Encoder, noise, stimuli, tuning
from infomax._core.quadrature import Panels
from infomax._measure.neuron import ridge, slabs
from infomax._measure.neuron.axis import ResponseAxis
from tests.reference.information import CASES

NORMAL = stats.norm()
LN2 = np.log(2)
H_NOISE = 0.5 * np.log(2 * np.pi * np.e)


def assert_exact(info, nats, slack=0.0):
    assert info.converged
    assert info.error < 1e-7
    assert abs(info.nats - nats) <= info.error * LN2 + slack
    assert info.lower <= info.bits <= info.upper


def assert_same(one, other):
    assert_exact(one, other.nats, other.error)


def dense_rule(edges):
    nodes, weights = np.polynomial.legendre.leggauss(12)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (nodes + 1)).ravel(), (half * weights).ravel()


def dense_information(likelihood, probabilities, measure=1.0):
    """Sum over a table of stimuli × responses."""
    conditional = probabilities @ special.entr(likelihood)
    return np.sum(measure * (special.entr(probabilities @ likelihood) - conditional))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_reference_values(case):
    info = im.information(case.encoder, case.stimulus, method="quadrature")
    assert_exact(info, case.nats)
    assert info.method == "quadrature"


@pytest.mark.parametrize("sd", [1e-12, 1e-6, 1e-2, 1, 1e3])
def test_gaussian_channel(sd):
    info = im.information(Encoder(2, "linear", noise=sd, bias=1), stats.norm(3, 0.5))
    assert_exact(info, 0.5 * np.log1p(sd**-2))
    assert info.nats == pytest.approx(0.5 * np.log1p(sd**-2), rel=1e-6)


@pytest.mark.parametrize("law", [stats.cauchy(), stats.t(2), stats.levy(), stats.lognorm(0.5)])
def test_heavy_tails_reach_their_entropy(law):
    info = im.information(Encoder(1, "linear", noise=1e-6), law)
    assert_exact(info, law.entropy() - np.log(1e-6) - H_NOISE, slack=1e-9)


@pytest.mark.parametrize("sd", [1e-6, 0.03])
@pytest.mark.parametrize(
    ("function", "law", "law_of_rate"),
    [
        (np.square, NORMAL, stats.chi2(1)),
        (lambda u: np.abs(u - 0.1), stats.norm(0.1), stats.halfnorm()),
        (np.cos, stats.uniform(1, 6 * np.pi), stats.arcsine(-1, 2)),
        (lambda u: np.sin(20 * u), NORMAL, stats.arcsine(-1, 2)),
        (lambda u: u % 1, stats.uniform(0.3, 7), stats.uniform()),
        (np.log, stats.lognorm(1), NORMAL),
        (lambda u: u**10, stats.uniform(), stats.beta(0.1, 1)),
        (lambda u: 1.0 * (u > 0.3), NORMAL, stats.bernoulli(NORMAL.sf(0.3))),
        (
            lambda u: np.maximum(u, 0.3),
            stats.norm(0.3),
            stimuli.Mixture([stimuli.Discrete([0.3]), stats.halfnorm(0.3)]),
        ),
    ],
)
def test_own_functions_with_turns_kinks_and_jumps(function, law, law_of_rate, sd):
    direct = im.information(Encoder(1, "linear", noise=sd), law_of_rate)
    assert_same(im.information(Encoder(1, function, noise=sd), law), direct)


@pytest.mark.parametrize("name", sorted(tuning.FAMILIES))
def test_every_curve_against_a_dense_sum(name):
    needs = {
        "polynomial": [[0, -0.3, 0, 0.05]],
        "spline": [[-1, 0, 1, 2], [0, 1, 0.2, 0.5]],
        "staircase": [[-1, 1], [0, 1, 0.4]],
    }
    curve = tuning.FAMILIES[name](*needs.get(name, []))
    x, weights = dense_rule(np.linspace(-3, 4, 29))
    n, measure = dense_rule(np.linspace(-6, 7, 66))
    expected = dense_information(stats.norm.pdf(n, curve(x)[:, None], 0.3), weights / 7, measure)
    assert_exact(im.information(Encoder(1, curve, noise=0.3), stats.uniform(-3, 7)), expected)


@pytest.mark.parametrize(
    ("model", "top", "counts", "law"),
    [
        (noise.Poisson(0.5), 900, 700, lambda z: stats.poisson(z / 2)),
        (noise.Binomial(1), 1, 2, lambda z: stats.binom(1, z)),
        (noise.Binomial(500), 500, 501, lambda z: stats.binom(500, z / 500)),
        (noise.NegativeBinomial(0.3), 10, 1200, lambda z: stats.nbinom(0.3, 0.3 / (z + 0.3))),
        (noise.NegativeBinomial(40), 200, 700, lambda z: stats.nbinom(40, 40 / (z + 40))),
    ],
)
def test_counts_against_a_dense_sum(model, top, counts, law):
    x, weights = dense_rule(np.linspace(-8, 8, 65))
    rates, probabilities = top * special.expit(2 * x), weights * NORMAL.pdf(x)
    expected = dense_information(law(rates[:, None]).pmf(np.arange(counts)), probabilities)
    info = im.information(Encoder(2, tuning.Logistic(amplitude=top), noise=model), NORMAL)
    assert_exact(info, expected)
    assert info.bits_per_spike == pytest.approx(info.bits / (top / 2 * model.window), rel=1e-8)


def test_counts_from_a_rate_that_touches_zero():
    root, weights = dense_rule(np.linspace(0, 1, 41))
    table = stats.poisson(5 * root[:, None] ** 4).pmf(np.arange(50))
    expected = dense_information(table, weights * 4 * root**3)
    assert_exact(
        im.information(Encoder(5, "rectifier", noise="poisson"), stats.uniform()), expected
    )


@pytest.mark.parametrize("count", [1e9, 1e12, 1e15])
def test_huge_counts_reach_the_fisher_limit(count):
    law = stats.gamma(8, scale=count)
    mean_log = special.digamma(8) + np.log(count)
    info = im.information(Encoder(1, "linear", noise="poisson"), law)
    assert_exact(info, law.entropy() - mean_log / 2 - H_NOISE, slack=1 / count)


def test_a_new_noise_model_needs_no_other_change():
    @dataclass(frozen=True, eq=False)
    class Gamma(noise.Noise):
        rate_range = (0.0, np.inf)

        def mean(self, rate):
            return rate

        def variance(self, rate):
            return rate**2 / 9

        def log_likelihood(self, response, rate):
            return stats.gamma.logpdf(response, 9, scale=rate / 9)

        def stabilise(self, rate):
            return 3 * np.log(rate)

        def unstabilise(self, position):
            return np.exp(position / 3)

    x, weights = dense_rule(np.linspace(0, 2, 9))
    log_n, measure = dense_rule(np.linspace(-6, 5, 60))
    table = stats.loggamma.pdf(log_n, 9, loc=x[:, None] - np.log(9))
    info = im.information(Encoder(1, np.exp, noise=Gamma()), stats.uniform(0, 2))
    assert_exact(info, dense_information(table, weights / 2, measure))


@pytest.mark.parametrize("law", [NORMAL, stats.laplace(), stats.uniform(), stats.binom(300, 0.5)])
@pytest.mark.parametrize("sd", [1e-5, 0.2])
def test_noises_add_in_a_linear_neuron(law, sd):
    noisy = Encoder(2, "linear", noise=sd, input_noise=0.15, drive_noise=0.4)
    plain = Encoder(2, "linear", noise=np.hypot(sd, 0.5))
    assert_same(im.information(noisy, law), im.information(plain, law))


@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize("discrete", [False, True])
def test_drive_noise_against_a_dense_sum(counts, discrete):
    x, weights = (np.arange(3.0), np.ones(3)) if discrete else dense_rule(np.linspace(-1, 2, 7))
    u, widths = dense_rule(np.r_[-5:0:0.25, 0, np.geomspace(1e-6, 0.125, 10), 0.25:6:0.25])
    rates = 3 * np.maximum(u, 0)[:, None]
    n, measure = (np.arange(60), 1) if counts else dense_rule(np.linspace(-5, 22, 55))
    table = stats.poisson.pmf(n, rates) if counts else stats.norm.pdf(n, rates, 0.5)
    table = (stats.norm.pdf(u, x[:, None], 0.4) * widths) @ table
    curve = tuning.Rectifier(amplitude=3)
    neuron = Encoder(1, curve, noise="poisson" if counts else 0.5, drive_noise=0.4)
    info = im.information(neuron, stimuli.Discrete(x) if discrete else stats.uniform(-1, 3))
    assert_exact(info, dense_information(table, weights / 3, measure))


@pytest.mark.parametrize("noise", [1e-5, 3e-3, 0.3])
@pytest.mark.parametrize("curve", ["logistic", "softplus", "bump", np.sin, lambda u: -np.arctan(u)])
def test_hermite_along_the_ridge_agrees_with_panels(curve, noise, monkeypatch):
    neuron, law = Encoder(1.3, curve, noise=noise, drive_noise=0.15), stats.norm(0.4, 0.8)
    quick = im.information(neuron, law)
    monkeypatch.setattr(ridge, "_ORDERS", ())
    assert_same(quick, im.information(neuron, law))


@pytest.mark.parametrize("sd", [0.2, 2])
@pytest.mark.parametrize("curve", [tuning.Logistic(), tuning.Bump(), lambda u: np.tanh(abs(u))])
def test_wide_drive_noise_against_a_dense_sum(curve, sd):
    x, weights = dense_rule(np.linspace(-1, 2, 13))
    u, widths = dense_rule(np.arange(-17, 18, 0.125))
    n, measure = dense_rule(np.linspace(-0.4, 1.4, 31))
    table = stats.norm.pdf(u, x[:, None], sd) * widths @ stats.norm.pdf(n, curve(u)[:, None], 0.04)
    info = im.information(Encoder(1, curve, noise=0.04, drive_noise=sd), stats.uniform(-1, 3))
    assert_exact(info, dense_information(table, weights / 3, measure))


def test_the_error_covers_what_a_heavy_tail_loses_to_wide_drive_noise():
    neuron = Encoder(1.3339, tuning.Softplus(amplitude=8.278), noise=1, drive_noise=2.5321)
    finest = im.information(neuron, stats.t(3), precision=1e-9)
    assert_same(im.information(neuron, stats.t(3)), finest)


@pytest.mark.parametrize("sd", [0.007, 3])
def test_the_error_covers_a_cusp_under_drive_noise(sd):
    neuron = Encoder(3.8, lambda u: np.sqrt(np.abs(u)), noise=4e-6, drive_noise=sd)
    assert_same(im.information(neuron, NORMAL), im.information(neuron, NORMAL, precision=1e-8))


@pytest.mark.parametrize("sd", [0.01, 0.3, 3])
def test_a_precise_neuron_that_loses_the_sign_of_its_noisy_drive(sd):
    """The sign's entropy given |u|, which is log 2, is lost; that given x too was never there."""
    x, weights = dense_rule(np.linspace(0, 8 * min(sd, 1), 33))
    z, shares = dense_rule(np.linspace(-8, 8, 129))
    mean = x[:, None] / sd
    unsure = np.logaddexp(0, -2 * mean * (mean + z)) @ (shares * NORMAL.pdf(z))
    nats = 0.5 * np.log1p(sd**-2) - LN2 + 2 * unsure @ (weights * NORMAL.pdf(x))
    assert_exact(im.information(Encoder(1, np.abs, noise=1e-10, drive_noise=sd), NORMAL), nats)


@pytest.mark.parametrize("sd", [1e-6, 1e-3])
@pytest.mark.parametrize("jump", [0, 0.3])
def test_faint_drive_noise_at_an_unknown_jump(jump, sd):
    own = Encoder(1, lambda u: 1.0 * (u > jump), noise=0.01, drive_noise=sd)
    x, weights = dense_rule(jump + sd * np.linspace(-10, 10, 21))
    on, overall = special.ndtr((x - jump) / sd), NORMAL.sf(jump / np.hypot(1, sd))
    wasted = (special.entr(on) + special.entr(1 - on)) @ (weights * NORMAL.pdf(x))
    assert_exact(im.information(own, NORMAL), stats.bernoulli(overall).entropy() - wasted)


def test_the_error_covers_close_steps_under_drive_noise():
    stairs = tuning.Staircase([-1, 0, 0.1, 2], [0, 1, 0.4, 0.5, 1], amplitude=13.8)
    neuron = Encoder(0.7006, stairs, noise="poisson", drive_noise=0.1434)
    assert_same(im.information(neuron, NORMAL), im.information(neuron, NORMAL, precision=1e-9))


def test_an_unknown_kink_exactly_at_zero_under_drive_noise():
    curves = lambda u: np.clip(u, 0, 1), tuning.Clipped(tuning.Linear(), 0, 1)
    own, known = (Encoder(0.4144, f, noise=1.47e-5, drive_noise=0.2573) for f in curves)
    assert_same(im.information(own, stats.t(3)), im.information(known, stats.t(3), precision=1e-9))


def test_a_narrow_feature_of_an_own_function_under_wide_drive_noise():
    box = tuning.Staircase([0.36, 0.38], [0, 1, 0])
    own, known = (Encoder(1, f, noise=0.01, drive_noise=0.5) for f in (lambda u: box(u), box))
    assert_same(im.information(own, NORMAL), im.information(known, NORMAL))


@pytest.mark.parametrize("width", [2, 5, 40])
def test_moments_of_gaussian_noise_over_a_slab(width):
    at, slab = np.linspace(-8, width + 8, 50), Panels.between(np.array([0.0, width]))
    ((_, _, found),) = slabs.moments(slab, ResponseAxis(noise.Gaussian(1.0)), at, True)
    rates, weights = dense_rule(np.linspace(0, width, 81))
    powers = (2 * rates / width - 1) ** np.arange(slabs.TERMS)[:, None] * weights
    logs = NORMAL.logpdf(rates[:, None] - at)
    misses = np.abs(found - powers @ [np.exp(logs), np.exp(logs) * logs])
    assert misses[:, :8].max() < 1e-12
    assert misses.max() < 1e-6  # The highest powers have tiny coefficients.


def test_what_rounding_hides():
    assert im.information(Encoder(1e-20, noise=0.1, bias=1), stats.laplace()).bits == 0
    values = stimuli.Discrete([1, 2, 3])
    faint = im.information(Encoder(1, noise=0.1, input_noise=1e-20), values)
    assert_same(faint, im.information(Encoder(1, noise=0.1), values))
    assert_exact(im.information(Encoder(1e200, "linear", noise=1), stats.norm(0, 1e-200)), LN2 / 2)


@pytest.mark.parametrize(
    ("law", "law_of_drive"),
    [
        (stats.multivariate_normal([1, 0], [[2, 1], [1, 5]]), stats.norm(1, 3)),
        (stats.multivariate_t([0, 0], [[1, 1], [1, 1]], 3, allow_singular=True), stats.t(3, 0, 2)),
        (stats.uniform([0, 0], 1), stats.triang(0.5, 0, 2)),
        (stimuli.Independent([stats.expon()] * 3, [[1, 0, 1], [0, 1, 0]]), stats.gamma(3)),
        (stimuli.Independent([stats.laplace(), stats.bernoulli(1)]), stats.laplace(1)),
        (stimuli.Independent([stats.expon(), NORMAL]), stats.exponnorm(1)),
        (stimuli.Independent([stats.bernoulli(0.3)] * 2), stats.binom(2, 0.3)),
        (stimuli.Discrete([[0, 1], [1, 0], [1, 1]]), stimuli.Discrete([1, 2], [2, 1])),
    ],
)
def test_a_vector_of_weights(law, law_of_drive):
    info = im.information(Encoder([1, 1], noise=0.01, bias=-1), law)
    assert_same(info, im.information(Encoder(1, noise=0.01, bias=-1), law_of_drive))


def test_many_values_and_many_steps():
    values = stimuli.Discrete(np.arange(50_000))
    assert_exact(im.information(Encoder(1, "linear", noise=1e-3), values), np.log(50_000))
    stairs = tuning.Staircase(np.arange(1, 50_000), np.arange(50_000))
    blurred = im.information(Encoder(1, "linear", noise=500), values)
    assert_same(im.information(Encoder(1, stairs, noise=500), stats.uniform(0, 50_000)), blurred)


def test_no_output_noise():
    def nats(curve, law, **more):
        return im.information(Encoder(1, curve, noise=0, **more), law).nats

    assert nats("logistic", NORMAL) == np.inf
    assert nats(np.sign, NORMAL) == pytest.approx(np.log(2), abs=1e-9)
    assert nats("bump", stimuli.Discrete([-1, 0, 1], [1, 2, 1])) == pytest.approx(np.log(2))
    for curve in ("logistic", np.sinh):
        assert nats(curve, NORMAL, input_noise=0.5) == pytest.approx(np.log(5) / 2, abs=1e-7)


def test_a_curve_too_rough_to_resolve_says_so():
    with pytest.warns(im.ConvergenceWarning, match="too rough"):
        info = im.information(Encoder(1e7, np.sin, noise=1), NORMAL)
    truth = im.information(Encoder(1, "linear", noise=1), stats.arcsine(-1, 2))
    assert not info.converged
    assert info.lower <= truth.bits <= info.upper


def test_precision():
    neuron = Encoder(1, "bump", noise=1e-5)
    assert im.information(neuron, NORMAL, precision=1e-10).error <= 1e-10
    with pytest.warns(im.ConvergenceWarning, match="1e-15 that was asked for"):
        assert not im.information(neuron, NORMAL, precision=1e-15).converged


@pytest.mark.parametrize(
    ("encoder", "stimulus", "options", "message"),
    [
        (2.0, NORMAL, {}, "must be an im.Encoder"),
        (Encoder([1, 2], noise=1), NORMAL, {}, "dimension 1, but the encoder takes 2"),
        (Encoder(1, noise=1), NORMAL, {"method": "exact"}, "Unknown method"),
        (Encoder(1, noise=1), NORMAL, {"precision": 0}, "precision must be positive"),
        (Encoder(1, noise=1), NORMAL, {"about": 0}, "only for"),
        (Encoder(1, noise=1), NORMAL, {"method": "peaked", "precision": 1}, "no precision"),
        (Encoder(1, noise=1), [], {}, "empty"),
        (Encoder(1, noise=1), [0, np.inf], {}, "infinity at index 1"),
        (Encoder(1, "linear", noise="poisson"), NORMAL, {}, "needs rates from 0"),
        (Encoder(1, np.exp, noise=1), stats.cauchy(), {}, "stays below"),
        (Encoder(1, np.sqrt, noise=1), NORMAL, {}, "gives NaN"),
    ],
)
def test_bad_input(encoder, stimulus, options, message):
    with pytest.raises(im.InputError, match=message):
        im.information(encoder, stimulus, **options)


@pytest.mark.parametrize("input_noise", [0, 0.2])
@pytest.mark.parametrize("centre", [-0.123, 0.777, 2.9])
def test_a_narrow_feature_of_an_own_function_is_found(centre, input_noise):
    box = tuning.Staircase([centre - 2e-4, centre + 2e-4], [0, 30, 0])
    own, known = (
        im.information(Encoder(1, f, noise="poisson", input_noise=input_noise), NORMAL)
        for f in (lambda u: 30 * (np.abs(u - centre) < 2e-4), box)
    )
    assert_same(own, known)
    assert own.bits_per_spike == pytest.approx(known.bits_per_spike, rel=1e-3)


@pytest.mark.parametrize("width", [1e-4, 3e-5])
def test_a_population_resolves_any_narrow_feature_that_it_finds(width):
    box = tuning.Staircase([0.777 - width / 2, 0.777 + width / 2], [0, 30, 0])
    own, known = (Encoder([[1], [-1]], f, noise="poisson") for f in (lambda u: box(u), box))
    assert im.information(own, NORMAL).bits == pytest.approx(im.information(known, NORMAL).bits)


def test_vectorize_does_not_round_rates_to_whole_numbers():
    own = np.vectorize(lambda u: 0 if u < 0 else u)
    assert_same(*(im.information(Encoder(1, f, noise=0.02), NORMAL) for f in (own, "rectifier")))


@pytest.mark.parametrize("function", [lambda u: u / u.max(), lambda u: u - u.mean(), np.cumsum])
def test_a_function_of_all_drives_at_once_is_refused(function):
    with pytest.raises(im.InputError, match="whatever the other drives"):
        Encoder(1, function, noise=0.1)


def test_an_own_function_need_not_be_defined_beyond_the_stimulus():
    own = im.information(Encoder(1, np.arccos, noise=0.01), stats.arcsine(-1, 2))
    known = im.information(Encoder(1, "linear", noise=0.01), stats.uniform(0, np.pi))
    assert own.bits == pytest.approx(known.bits, abs=1e-6)
