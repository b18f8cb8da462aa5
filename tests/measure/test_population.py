"""The information of populations, against closed forms and sums of single neurons."""

import numpy as np
import pytest
from scipy import signal, stats

import infomax as im
from infomax.stimuli import Discrete, Gaussian, Independent, Mixture
from tests.marks import slow

LN2 = np.log(2)
LOGISTIC = 0.825484076481  # Nats of a logistic neuron at A = 1, B = 0.1, for a standard normal.
STEP = im.tuning.Staircase([0.0], [0, 2])


def normal(dimension):
    return Gaussian(np.zeros(dimension), 1)


def rotation(size):
    return stats.ortho_group.rvs(size, random_state=size)


def filters(neurons, inputs):
    return np.random.default_rng(neurons).standard_normal((neurons, inputs)) / np.sqrt(inputs)


def draws(count, dimension, seed=1):
    return np.random.default_rng(seed).standard_normal((count, dimension))


def linear_nats(weights, noise, input_noise=0, drive_noise=0):
    output = noise if np.ndim(noise) == 2 else noise**2 * np.eye(len(weights))
    signal = weights @ weights.T
    total = output + input_noise**2 * signal + drive_noise**2 * np.eye(len(weights))
    return (np.linalg.slogdet(signal + total)[1] - np.linalg.slogdet(total)[1]) / 2


def assert_holds(info, nats, width):
    assert info.lower <= info.bits <= info.upper
    assert info.lower - 1e-12 <= nats / LN2 <= info.upper + 1e-12
    assert (info.upper - info.lower) * LN2 <= width


@pytest.mark.parametrize(
    ("neurons", "gain", "tuning", "noise", "each"),
    [
        (16, 1, "logistic", 0.1, LOGISTIC),
        (64, 1, "logistic", 0.01, 2.99527898944),
        (16, 10, "logistic", 0.01, 1.96445734595),
        (8, 1, "bump", 1e-4, 7.39651440786),
        (8, 1, "rectifier", 0.1, 1.30672584111),
        (8, 2, im.tuning.Logistic(amplitude=1e4), "poisson", 3.70817551982),
        (2, 1, "logistic", 0.1, LOGISTIC),
        (2, 1, "logistic", 0.01, 2.99527898944),
        (3, 2, "logistic", "poisson", 0.107117037276),
    ],
)
def test_rotated_neurons_add_up(neurons, gain, tuning, noise, each):
    encoder = im.Encoder(gain * rotation(neurons), tuning, noise=noise)
    info = im.information(encoder, normal(neurons))
    assert_holds(info, neurons * each, 0.01 * neurons * each)
    assert info.method == ("quadrature" if neurons < 4 else "monte-carlo")


@pytest.mark.parametrize(
    ("shape", "method", "precision"),
    [
        ((12, 8), "auto", 1e-9),
        ((12, 8), "monte-carlo", 0.2),
        ((3, 8), "monte-carlo", 0.1),
        ((10, 1), "quadrature", 0.005),
        ((2, 1), "quadrature", 1e-5),
        ((2, 2), "quadrature", 0.03),
    ],
)
def test_linear_neurons_with_every_noise(shape, method, precision):
    weights, noise = filters(*shape), {"noise": 0.4, "input_noise": 0.3, "drive_noise": 0.2}
    encoder = im.Encoder(weights, "linear", **noise)
    info = im.information(encoder, normal(shape[1]), method=method, precision=precision)
    assert_holds(info, linear_nats(weights, **noise), 2 * precision * LN2)


@pytest.mark.parametrize(("inputs", "method"), [(4, "auto"), (4, "monte-carlo"), (1, "quadrature")])
def test_correlated_noise(inputs, method):
    weights, covariance = filters(6, inputs), 0.04 * (0.3 * np.eye(6) + 0.7)
    encoder = im.Encoder(weights, "linear", noise=im.noise.Gaussian(covariance=covariance))
    info = im.information(encoder, normal(inputs), method=method, precision=0.05)
    assert_holds(info, linear_nats(weights, covariance), 0.07)


def test_saturating_overcomplete_neurons_match_their_average():
    # Two copies of a neuron act as one with half the noise variance.
    weights = np.vstack([10 * rotation(8)] * 2)
    info = im.information(im.Encoder(weights, noise=0.01 * np.sqrt(2)), normal(8), precision=0.3)
    assert_holds(info, 8 * 1.96445734595, 0.42)


@pytest.mark.parametrize(("gain", "noise"), [(10, 0.01), (1, 0.1)])
def test_mixed_neurons_get_tight_bounds(gain, noise):
    encoder = im.Encoder(gain * filters(20, 16), noise=noise)
    info = im.information(encoder, normal(16), precision=0.1 * gain + 0.1)
    assert info.upper - info.lower < 0.05 * info.bits


@pytest.mark.parametrize("source", [stats.laplace(), stats.uniform(-2, 4), stats.cauchy()])
def test_unmixed_sources_add_up(source):
    mixing = filters(5, 5) + np.eye(5)
    encoder = im.Encoder(np.linalg.inv(mixing), noise=0.05)
    info = im.information(encoder, Independent([source] * 5, mixing), precision=0.1)
    assert_holds(info, 5 * im.information(im.Encoder(1, noise=0.05), source).nats, 0.14)


@pytest.mark.parametrize("noise", [im.noise.Binomial(4), im.noise.NegativeBinomial(2)])
def test_other_counts_with_upstream_noise(noise):
    settings = {"noise": noise, "input_noise": 0.2, "drive_noise": 0.5}
    curve = im.tuning.Logistic(amplitude=4)
    info = im.information(im.Encoder(3 * rotation(6), curve, **settings), normal(6), precision=0.25)
    one = im.information(im.Encoder(3, curve, **settings), normal(1))
    assert_holds(info, 6 * one.nats, 0.35)
    assert info.bits / info.bits_per_spike == pytest.approx(12, rel=0.01)


@pytest.mark.parametrize("input_noise", [0, 0.3])
@pytest.mark.parametrize("neurons", [2, 40])
def test_poisson_copies_act_as_one_neuron(neurons, input_noise):
    def measure(count, peak):
        curve = im.tuning.Bump(amplitude=peak)
        encoder = im.Encoder(np.ones((count, 1)), curve, noise="poisson", input_noise=input_noise)
        return im.information(encoder, stats.laplace())

    many, one = measure(neurons, 20 / neurons), measure(1, 20)
    assert_holds(many, one.nats, 1e-5 if neurons == 2 else 0.01)
    assert many.bits / many.bits_per_spike == pytest.approx(one.bits / one.bits_per_spike, rel=1e-5)


def test_two_binary_neurons_reach_three_levels():
    curve, third = im.tuning.Staircase([0.0], [0, 40]), stats.norm.ppf(2 / 3)
    encoder = im.Encoder([[1], [-1]], curve, bias=-third, noise="poisson")
    assert_holds(im.information(encoder, stats.norm()), np.log(3), 1e-6)


def test_quadrature_and_monte_carlo_agree_on_steps_with_input_noise():
    sources = Independent([stats.laplace(scale=0.5**0.5)] * 2, [[1, 0.8], [0.8, 1]])
    encoder = im.Encoder([[1, 0.9], [0.9, 1]], STEP, bias=[0.9, -0.9], noise=1, input_noise=0.5)
    summed = im.information(encoder, sources)
    assert summed.error < 0.005
    simulated = im.information(encoder, sources, method="monte-carlo", precision=0.06)
    assert_holds(simulated, summed.nats, 0.09)


def test_far_apart_components_add_their_entropy():
    weights = filters(6, 4)
    mixture = Mixture([Gaussian(np.full(4, shift), 1) for shift in range(0, 600, 100)])
    info = im.information(im.Encoder(weights, "linear", noise=0.2), mixture, precision=0.1)
    assert_holds(info, linear_nats(weights, 0.2) + np.log(6), 0.14)


def test_multivariate_t_at_small_noise():
    law = stats.multivariate_t(np.zeros(4), df=5)
    info = im.information(im.Encoder(np.eye(4), "linear", noise=1e-3), law, precision=0.15)
    assert_holds(info, law.entropy() - 2 * np.log(2 * np.pi * np.e * 1e-6), 0.21)


def test_singular_covariance():
    stimulus = Gaussian(np.zeros(6), np.diag([1, 1, 1, 1, 0, 0]))
    info = im.information(im.Encoder(np.eye(6), noise=0.1), stimulus, precision=0.05)
    assert_holds(info, 4 * LOGISTIC, 0.07)


def test_one_neuron_by_monte_carlo():
    encoder = im.Encoder(1, "bump", noise=0.05)
    info = im.information(encoder, stats.norm(), method="monte-carlo", precision=0.03)
    assert_holds(info, 1.50616502956, 0.042)


def test_a_function_is_needed_only_where_the_stimulus_lies():
    encoder = im.Encoder([[1], [2]], np.sqrt, noise=0.01)
    exact = im.information(im.Encoder(3, np.sqrt, noise=0.01), stats.expon()).nats
    assert_holds(im.information(encoder, stats.expon(), method="monte-carlo"), exact, 0.04)


@pytest.mark.parametrize("method", ["auto", "monte-carlo"])
def test_limits(method):
    encoder = im.Encoder(filters(5, 3), noise=1e-9)
    two = im.information(encoder, np.tile([[0, 0, 0], [1, 2, 3]], (500, 1)), method=method)
    assert 0.99 < two.bits <= two.upper <= 1
    assert im.information(encoder, np.ones((50, 3)), method=method).upper == 0
    drowned = im.Encoder(filters(5, 3), noise=1e4)
    assert 0 <= im.information(drowned, normal(3), method=method).lower < 1e-6


def test_no_output_noise():
    weights = filters(4, 2)
    assert im.information(im.Encoder(weights, noise=0), normal(2)).bits == np.inf
    assert_holds(im.information(im.Encoder(np.eye(3), STEP, noise=0), normal(3)), 3 * LN2, 0.002)
    listed = im.information(im.Encoder(weights, noise=0), Discrete(draws(5, 2)))
    assert_holds(listed, np.log(5), 1e-6)
    blurred = im.information(im.Encoder(weights, noise=0, drive_noise=0.3), normal(2))
    assert_holds(blurred, linear_nats(weights, 0.3), 1e-6)


@pytest.mark.parametrize(
    ("inputs", "stimulus"),
    [
        (1, lambda unit: stats.laplace(scale=unit)),
        (1, lambda unit: unit * draws(500, 1)),
        (4, lambda unit: Gaussian(np.full(4, unit), unit**2 * (np.eye(4) + 0.2))),
        (4, lambda unit: unit * draws(200, 4)),
    ],
)
def test_units_do_not_matter(inputs, stimulus):
    def bits(unit):
        encoder = im.Encoder(filters(6, inputs) / unit, noise=0.3, input_noise=0.2 * unit)
        return im.information(encoder, stimulus(unit), precision=0.5).bits

    assert bits(1e12) == pytest.approx(bits(1e-12), abs=1e-9)


@pytest.mark.parametrize(
    ("inputs", "noise", "width"), [(1, 0.3, 0.1), (1, 1e-6, 0.25), (2, 0.5, 0.15), (2, 1e-5, 0.3)]
)
def test_samples_in_few_dimensions(inputs, noise, width):
    weights = filters(3, inputs)
    info = im.information(im.Encoder(weights, "linear", noise=noise), draws(2000, inputs))
    assert_holds(info, linear_nats(weights, noise), width)
    assert "read as" in info.notes[0]


def test_samples_on_a_curve_are_not_taken_for_a_density():
    angle = np.random.default_rng(0).uniform(0, 2 * np.pi, 500)
    ring = np.column_stack([np.cos(angle), np.sin(angle)])
    info = im.information(im.Encoder(np.eye(2), "linear", noise=1e-5), ring)
    assert_holds(info, np.log(2 * np.pi / np.sqrt(2 * np.pi * np.e * 1e-10)), np.inf)
    assert info.bits - info.error < np.log2(2 * np.pi / np.sqrt(2 * np.pi * np.e * 1e-10))
    assert "does not fit" in repr(info)


@pytest.mark.parametrize("seed", range(3))
def test_a_slowly_drifting_stimulus_counts_as_fewer_samples(seed):
    steps = np.random.default_rng(seed).normal(size=(5200, 3))
    x = signal.lfilter([np.sqrt(1 - 0.98**2)], [1, -0.98], steps, axis=0)[200:]
    info = im.information(im.Encoder(np.eye(3), "linear", noise=0.5), x)
    assert info.lower < 1.5 * np.log2(5) < info.upper
    assert info.bits == pytest.approx(1.5 * np.log2(5), abs=0.5)


@pytest.mark.parametrize("upstream", [0, 0.002])
def test_a_narrow_feature_of_a_function_is_found(upstream):
    def spike(u):
        return np.exp(-(((u - 0.777) / 0.001) ** 2))

    law = stats.uniform(0.5, 0.5) if upstream else stats.norm()
    pair = im.Encoder([[1], [1]], spike, noise=0.1 * 2**0.5, input_noise=upstream)
    alone = im.Encoder(1000, lambda u: np.exp(-(u**2)), bias=-777, noise=0.1, input_noise=upstream)
    info, truth = im.information(pair, law), im.information(alone, law).bits
    assert info.lower < truth < info.upper < truth + 0.01
    assert truth > 0.004


@pytest.mark.parametrize("input_noise", [0, 0.1])
def test_samples_in_many_dimensions_give_wide_bounds_and_say_why(input_noise):
    weights = filters(10, 8)
    encoder = im.Encoder(weights, "linear", noise=0.05, input_noise=input_noise)
    info, truth = im.information(encoder, draws(1000, 8)), linear_nats(weights, 0.05, input_noise)
    assert_holds(info, truth, truth)
    assert 9 < info.lower < np.log2(1000)
    assert info.upper * LN2 < truth + 0.6
    assert info.nats == pytest.approx(truth, abs=0.5)
    assert abs(info.nats - truth) < info.error * LN2 < 0.15 * truth
    for words in ("±", "95% bounds", "1,000 samples cannot show", "passed its check"):
        assert words in repr(info)


@pytest.mark.parametrize(
    "source", [stats.expon(), *map(slow, [stats.uniform(-2, 4), stats.cauchy(), Discrete([-1, 1])])]
)
def test_samples_of_mixed_sources_give_a_small_error(source):
    x = Independent([source] * 16, rotation(16)).sample(10_000, rng=0)
    info = im.information(im.Encoder(np.eye(16), "linear", noise=0.2), x)
    truth = 16 * im.information(im.Encoder(1, "linear", noise=0.2), source).bits
    assert abs(info.bits - truth) < info.error < 0.08 * truth


def test_sources_are_found_behind_fewer_neurons():
    law = Independent([stats.expon()] * 8)
    encoder = im.Encoder(filters(6, 8), "linear", noise=0.02)
    info = im.information(encoder, law.sample(10_000, rng=0))
    assert info.bits == pytest.approx(im.information(encoder, law, precision=0.15).bits, abs=0.3)
    assert "passed its check" in repr(info)


def test_a_failed_check_widens_the_error_to_the_bounds():
    rng = np.random.default_rng(0)
    x = rng.choice(draws(400, 10), 6000) + 0.01 * draws(6000, 10)
    info = im.information(im.Encoder(np.eye(10), "linear", noise=0.001), x)
    assert_holds(info, np.log(400) + 5 * np.log(101), np.inf)
    assert info.error >= (info.upper - info.lower) / 2
    assert "widened to the bounds" in repr(info)
    assert "±" not in repr(info)


def test_a_precision_for_samples_is_that_of_the_error():
    encoder, x = im.Encoder(filters(8, 8), "linear", noise=0.01), draws(4000, 8)
    assert im.information(encoder, x, precision=3).converged
    with pytest.warns(im.ConvergenceWarning, match="More samples"):
        assert not im.information(encoder, x, precision=0.3).converged


def test_sources_behind_saturating_neurons_get_tight_bounds():
    """Far along a flat curve, an exponential tail alone holds the posterior."""
    law, encoder = Independent([stats.expon(-1)] * 20), im.Encoder(np.eye(20), noise=0.02)
    truth = 20 * im.information(encoder.neuron(0), law).nats
    assert_holds(im.information(encoder, law), truth, 0.01 * truth)


def test_independent_neurons_own_informations_tighten_the_upper_bound():
    x = np.sign(draws(1000, 12, seed=2)) + 0.1 * draws(1000, 12)
    info = im.information(im.Encoder(np.eye(12), "linear", noise=0.05), x)
    truth = 12 * np.log(2 * np.sqrt(5))
    assert truth < info.upper * LN2 < truth + 1.5
    assert info.nats == pytest.approx(truth, abs=0.5)


def test_a_precision_out_of_reach_warns():
    encoder = im.Encoder(rotation(8), noise=0.01)
    with pytest.warns(im.ConvergenceWarning, match="asked for"):
        info = im.information(encoder, normal(8), precision=1e-7)
    assert not info.converged


def test_refusals():
    encoder = im.Encoder(rotation(20), noise=0.01)
    for method in ("closed-form", "quadrature"):
        with pytest.raises(im.InputError, match='method="auto"'):
            im.information(encoder, normal(20), method=method)
    with pytest.raises(im.InputError, match="needs rates from 0"):
        im.information(im.Encoder(rotation(3), "linear", noise="poisson"), normal(3))


def test_noise_that_rounding_hides_is_refused():
    with pytest.raises(im.InputError, match="lost in the rounding"):
        im.information(im.Encoder([[1], [-2]], "bump", noise=1e-20), stats.norm())
    linear = im.information(im.Encoder([[3], [4]], "linear", noise=1e-20), stats.norm())
    assert linear.bits == pytest.approx(np.log2(5e20))
