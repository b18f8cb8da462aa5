"""The note's approximations against reference values, closed forms and exact quadrature."""

import warnings

import numpy as np
import pytest
from scipy import integrate, signal, stats

import infomax as im
from infomax._measure.reduction import Reduction
from infomax.stimuli import Gaussian, Independent
from infomax.tuning import Polynomial
from tests import custom
from tests.reference.information import CASES

LN2 = np.log(2)
METHODS = ["small-noise", "second-order", "peaked"]
NORMAL, UNIT = stats.norm(), stats.uniform()
NARROW = stats.norm(0, 0.1)


# The small-noise and peaked values, in nats, of each reference case with Gaussian noise.
FORMULAS = [
    (5.96652886626, 5.96651460718),
    (5.27926666985, 5.27926578461),
    (6.89017834178, 6.89017828655),
    (2.99305181929, 2.96887582487),
    (0.690466726299, 0.666290731874),
    (-1.61211836669, -1.63629436112),
    (-1.20087078336, -19.4785390821),
    (-70.5912388725, -2492.17595399),
    (6.9365226526, 6.93775527898),
    (4.82941770271, 4.90517018599),
    (3.30991684488, 5.30258509299),
    (2.55751604676, 30),
    (2.27230004146, 297.697414907),
    (8.07515894925 - LN2, None),
    (1.86055085082 - LN2, None),
    (None, None),
    (None, None),
    (1.31285023299, None),
    (2.46409803242, None),
    (2.06427630178, None),
    (0.883646559789, None),
    (5.48881674578, None),
]


def quietly(encoder, stimulus, method, **options):
    """Return the result, and what it warned of."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", im.ApproximationWarning)
        result = im.information(encoder, stimulus, method=method, **options)
    return result, " ".join(str(warning.message) for warning in caught)


def miss(encoder, stimulus, method, **options):
    exact = im.information(encoder, stimulus).nats
    return abs(quietly(encoder, stimulus, method, **options)[0].nats - exact)


def rotation(size):
    return stats.ortho_group.rvs(size, random_state=size)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("row", range(len(FORMULAS)))
def test_reference_rows(row, method):
    (_, encoder, stimulus, exact), (small, peaked) = CASES[row], FORMULAS[row]
    result, warned = quietly(encoder, stimulus, method)
    expected = {"small-noise": small, "peaked": peaked}.get(method)
    if expected is not None:
        assert result.nats == pytest.approx(expected, abs=1e-8)
    off = abs(result.nats - exact)
    assert warned or off <= 0.05
    assert not warned or off > 1e-4
    assert result.lower - 1e-9 <= exact / LN2 <= result.upper + 1e-9
    assert result.error * LN2 == pytest.approx(off, abs=1e-7)
    assert sum(result.terms.values()) == pytest.approx(result.bits)


@pytest.mark.parametrize(
    ("encoder", "stimulus", "method", "assumption"),
    [
        (im.Encoder(1, noise=0.1), NORMAL, "small-noise", "noise is not small"),
        (im.Encoder(1, Polynomial([0, 0.01, 0, 1]), noise=1e-4), NARROW, "peaked", "not peaked"),
        (im.Encoder(1, "rectifier", noise=1e-3), NORMAL, "small-noise", "flat"),
        (im.Encoder(1, "linear", noise=1e-3), UNIT, "second-order", "Fisher"),
        (im.Encoder(1, "bump", noise=1e-4, bias=0.5), NORMAL, "peaked", "not monotone"),
    ],
)
def test_the_warning_names_the_assumption(encoder, stimulus, method, assumption):
    with pytest.warns(im.ApproximationWarning, match=assumption):
        im.information(encoder, stimulus, method=method)


def test_the_notes_own_term_can_be_read_apart():
    terms = im.information(im.Encoder(1, noise=1e-4), stats.norm(1, 0.2), method="peaked").terms
    assert (sum(terms.values()) - terms["second derivative"]) * LN2 == pytest.approx(5.970786)
    assert terms["second derivative"] * LN2 == pytest.approx(-0.02 * np.tanh(0.5) ** 2)


def test_the_matrix_example():
    encoder = im.Encoder([[1, 0.5], [-0.3, 2]], noise=1e-5)
    stimulus = Gaussian([0.7, 0.4], np.diag([0.01, 0.02]))
    peaked = im.information(encoder, stimulus, method="peaked")
    small = im.information(encoder, stimulus, method="small-noise")
    correction = peaked.terms["third derivative"] + peaked.terms["second derivative"]
    assert correction * LN2 == pytest.approx(-0.021645, abs=5e-7)
    truth = small.terms["log slope"] - peaked.terms["log slope"]
    assert truth * LN2 == pytest.approx(-0.021503, abs=5e-7)
    assert peaked.lower <= small.bits <= peaked.upper < peaked.lower + 1e-3


@pytest.mark.parametrize(("method", "power"), [("small-noise", 2), ("second-order", 4)])
def test_errors_shrink_with_the_noise(method, power):
    large, small = (miss(im.Encoder(1, noise=b), stats.norm(1, 0.5), method) for b in (4e-3, 2e-3))
    assert np.log2(large / small) == pytest.approx(power, abs=0.05)


def test_the_peaked_error_shrinks_as_the_fourth_power_of_the_width():
    encoder = im.Encoder(1, noise=1e-7)
    large, small = (miss(encoder, stats.norm(1, sd), "peaked") for sd in (0.2, 0.1))
    assert np.log2(large / small) == pytest.approx(4, abs=0.05)


def test_a_jump_in_the_density_makes_the_error_first_order():
    excess = miss(im.Encoder(1, "linear", noise=1e-3), UNIT, "small-noise")
    assert excess == pytest.approx(1.8063946e-3)


def test_a_jump_inside_the_density_is_not_read_as_a_slope():
    stimulus = im.stimuli.Mixture([stats.norm(-1, 0.3), UNIT])
    result, warned = quietly(im.Encoder(1, noise=1e-4), stimulus, "second-order")
    assert "Fisher" in warned
    assert result.error < 0.01


def test_about_the_mode_or_a_point():
    encoder, skewed = im.Encoder(1, noise=1e-6), stats.gamma(4, loc=1, scale=0.02)
    at_mode = im.information(encoder, skewed, method="peaked", about="mode")
    assert at_mode.terms["first order"] * LN2 == pytest.approx(-np.tanh(1.06 / 2) * 0.02)
    at_point = im.information(encoder, skewed, method="peaked", about=1.06)
    assert at_point.bits == pytest.approx(at_mode.bits)
    assert at_mode.error < 1e-4


@pytest.mark.parametrize("shape", [(3, 3), (2, 4), (5, 2)])
@pytest.mark.parametrize("singular", [False, True])
def test_linear_neurons_match_the_closed_form(shape, singular):
    rng = np.random.default_rng(0)
    weights, factor = rng.normal(size=shape), rng.normal(size=(shape[1], shape[1] + 2))
    factor = factor[:, :2] if singular else factor
    noise = 1e-6 * (np.eye(shape[0]) + 0.5)
    signal = weights @ factor @ factor.T @ weights.T
    exact = np.linalg.slogdet(np.eye(shape[0]) + np.linalg.solve(noise, signal))[1] / 2
    encoder = im.Encoder(weights, "linear", noise=im.noise.Gaussian(covariance=noise), bias=1)
    stimulus = Gaussian(np.ones(shape[1]), factor @ factor.T)
    first, second = (im.information(encoder, stimulus, method=m) for m in METHODS[:2])
    assert first.lower <= exact / LN2 <= first.upper
    assert abs(second.nats - exact) < 0.01 * abs(first.nats - exact) < 1e-5


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("source", "curve", "gain", "sd"),
    [
        (NORMAL, "logistic", 0.3, 1e-3),
        (NORMAL, "logistic", 10, 0.01),
        (NORMAL, lambda u: np.maximum(u, u / 4), 1, 0.01),
        (stats.laplace(), "softplus", 0.3, 1e-3),
        (UNIT, "linear", 1, 0.03),
    ],
)
def test_bounds_hold_the_truth_for_unmixed_sources(source, curve, gain, sd, method):
    exact = 2 * im.information(im.Encoder(gain, curve, noise=sd), source).bits
    encoder = im.Encoder(gain * rotation(2).T, curve, noise=sd)
    result, warned = quietly(encoder, Independent([source] * 2, rotation(2)), method)
    assert result.lower <= exact <= result.upper
    assert warned or abs(result.bits - exact) * LN2 < 0.05


def test_the_second_order_term_of_a_bent_surface():
    # Two neurons trace a circle, and far more of it than the noise blurs.
    def encoder(sd):
        return im.Encoder([[1], [1]], [np.sin, np.cos], noise=sd)

    stimulus = stats.norm(0, 0.4)
    term = im.information(encoder(0.02), stimulus, method="second-order").terms["second order"]
    assert term * LN2 == pytest.approx(0.02**2 * (1 / (2 * 0.4**2) - 1 / 4), rel=1e-3)
    assert miss(encoder(0.02), stimulus, "second-order") < 0.02 * term


def test_peaked_with_more_neurons_than_inputs():
    weights = np.random.default_rng(1).normal(size=(5, 2))
    encoder = im.Encoder(weights, noise=1e-7, bias=np.linspace(-1, 1, 5))

    def gap(width):
        stimulus = Gaussian([0.3, -0.2], width**2 * np.array([[1, 0.6], [0.6, 2]]))
        small, peaked = (im.information(encoder, stimulus, method=m).nats for m in METHODS[::2])
        return abs(small - peaked)

    assert np.log2(gap(0.2) / gap(0.1)) == pytest.approx(4, abs=0.3)


@pytest.mark.parametrize("curve", ["bump", lambda u: np.exp(-u * u / 2)])
def test_folding_off_centre_is_the_entropy_of_the_side(curve):
    def side(u):
        return NORMAL.pdf(u - 0.5) * np.logaddexp(0, -u)

    result, _ = quietly(im.Encoder(1, curve, noise=1e-6, bias=0.5), NORMAL, "small-noise")
    assert result.terms["folding"] * LN2 == pytest.approx(-integrate.quad(side, -9, 9)[0], abs=1e-5)


def test_a_population_folds_only_where_every_neuron_does():
    def folding(bias):
        encoder = im.Encoder([[1], [2]], "bump", noise=0.01, bias=bias)
        return quietly(encoder, NORMAL, "small-noise")[0].terms["folding"]

    assert folding(0) == pytest.approx(-1)
    assert folding([0, 1]) == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [1, 3])
def test_samples(size, method):
    x = np.random.default_rng(0).laplace(size=(4000, size))
    exact = size * im.information(im.Encoder(0.2, noise=1e-3), stats.laplace()).bits
    result, _ = quietly(im.Encoder(0.2 * np.eye(size), noise=1e-3), x, method)
    assert result.lower <= exact <= result.upper
    assert result.error < 0.1 * size


def test_few_samples_in_many_dimensions_warn():
    x = np.random.default_rng(0).laplace(size=(500, 12))
    with pytest.warns(im.ApproximationWarning, match="too few"):
        im.information(im.Encoder(np.eye(12), "linear", noise=1e-3), x, method="small-noise")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_do_not_matter(unit, method):
    def bits(scale):
        encoder = im.Encoder(0.3 * rotation(2) / [scale, 1], noise=1e-3)
        return im.information(encoder, Gaussian([scale, 0], np.diag([scale**2, 1])), method=method)

    assert bits(unit).bits == pytest.approx(bits(1).bits, abs=1e-7)


@pytest.mark.parametrize(
    ("encoder", "stimulus", "options", "message"),
    [
        (im.Encoder(1, noise="poisson"), NORMAL, {}, "Poisson"),
        (im.Encoder(1, noise=custom.ShotNoise()), NORMAL, {}, "fixed size.*ShotNoise"),
        (im.Encoder(1, noise=custom.LogisticNoise()), NORMAL, {}, "Gaussian.*LogisticNoise"),
        (im.Encoder(1, noise=0.1, input_noise=0.1), NORMAL, {}, "input or drive"),
        (im.Encoder(1, noise=0), NORMAL, {}, "level of 0"),
        (im.Encoder(0, noise=0.1), NORMAL, {}, "density"),
        (im.Encoder(1, noise=0.1), np.arange(800) % 8, {}, "density"),
        (im.Encoder(1, noise=0.1), stats.cauchy(), {}, "variance"),
        (im.Encoder(1, noise=0.1), NORMAL, {"about": "median"}, "about"),
        (im.Encoder(1, noise=0.1), NORMAL, {"about": [0, 1]}, "about"),
    ],
)
def test_what_the_formulas_do_not_cover_is_refused(encoder, stimulus, options, message):
    with pytest.raises(im.InputError, match=message):
        im.information(encoder, stimulus, method="peaked", **options)


@pytest.mark.parametrize("curve", [lambda u: u + 5 * (u > 0.2), lambda u: np.clip(u, -3.4, 3.4)])
def test_bounds_hold_where_an_own_function_jumps_or_is_rarely_flat(curve):
    truth = 2 * im.information(im.Encoder(1, curve, noise=3e-3), stats.norm()).bits
    pair = im.Encoder(np.eye(2), curve, noise=3e-3)
    info = im.information(pair, stats.norm([0, 0]), method="small-noise")
    assert info.lower <= truth <= info.upper


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (3, 2)])
def test_a_users_own_gaussian_noise_is_gaussian(shape, method):
    weights, stimulus = np.random.default_rng(0).normal(size=shape), stats.norm([0] * shape[1], 0.2)
    own, built_in = (
        quietly(im.Encoder(weights, noise=noise), stimulus, method)[0]
        for noise in (custom.OwnGaussian(1e-3), 1e-3)
    )
    assert own.terms == pytest.approx(built_in.terms)
    assert (own.lower, own.upper) == pytest.approx((built_in.lower, built_in.upper))


def test_a_mixture_of_far_clusters_adds_the_entropy_of_their_shares():
    stimulus = im.stimuli.Mixture([Gaussian([0, 0]), Gaussian([30, 0])], [1, 9])
    exact = np.log2(1 + 1e6) + stats.entropy([1, 9], base=2)
    info = im.information(im.Encoder(np.eye(2), "linear", noise=1e-3), stimulus, method=METHODS[0])
    assert info.lower <= exact <= info.upper < info.lower + 2e-3


def test_the_bounds_allow_for_the_error_of_the_reduction(monkeypatch):
    monkeypatch.setattr(
        "infomax._measure.expansions.model.reduce", lambda *model: Reduction(*model[:2], LN2 / 4)
    )
    info = im.information(im.Encoder(1, noise=1e-5), NARROW, method="small-noise")
    assert (info.bits - info.lower, info.upper - info.bits) == pytest.approx((0.25, 0.25))
    assert info.error == pytest.approx(0.25, abs=1e-5)


def test_a_function_in_single_precision_has_a_slope():
    single, double = (
        im.information(im.Encoder(1, curve, noise=3e-3), stats.norm(0, 0.3), method="small-noise")
        for curve in (lambda u: np.tanh(u.astype(np.float32)), "tanh")
    )
    assert single.bits == pytest.approx(double.bits, abs=1e-4)


def test_correlated_samples_of_two_dimensions_show_less():
    x = signal.lfilter([0.2], [1, -0.98], np.random.default_rng(0).normal(size=(2, 5000))).T
    with pytest.warns(im.ApproximationWarning, match="too few"):
        info = im.information(im.Encoder(np.eye(2), "linear", noise=1e-3), x, method="small-noise")
    assert info.lower <= np.log2(0.04 / (1 - 0.98**2) / 1e-6) <= info.upper
