"""`optimal_tuning` against the capacity, exhaustive searches and random curves."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pytest
from scipy import optimize, special, stats

import infomax as im
from infomax._optimise.limits import checked_limits
from infomax._optimise.tuning.task import Cells, Score, Task
from infomax.noise import Binomial, Gaussian, NegativeBinomial, Poisson
from infomax.stimuli import Discrete, as_stimulus
from infomax.tuning import Clipped, Curve, Linear, Logistic, Polynomial, Softplus, Spline, Staircase

RNG = np.random.default_rng(0)
NORMAL = stats.norm()
PIXELS = (255 * RNG.beta(2, 5, 20_000)).astype(np.uint8)
RECTIFIED = np.maximum(RNG.normal(size=3000), 0)
THREE = Discrete([0, 1, 2], [1, 2, 1])


@dataclass(frozen=True, eq=False, repr=False)
class Arctan(Curve):
    """A curve that the library does not know."""

    shape_range = (-np.pi / 2, np.pi / 2)

    def shape(self, u, order):
        return (np.arctan(u), 1 / (1 + u**2))[order]


@pytest.mark.parametrize("stimulus", [NORMAL, stats.cauchy(1e6, 1e-3), stats.lognorm(2)])
def test_the_staircase_reaches_the_capacity(stimulus):
    best = im.optimal_tuning(stimulus, "poisson", max_rate=30, mean_rate=3, tol=1e-9)
    assert isinstance(best.encoder.tuning, Staircase)
    assert best.information.nats == pytest.approx(0.93406137350909, abs=1e-7)
    assert best.gap < 1e-6


@pytest.mark.parametrize(
    ("family", "stimulus", "noise", "arguments"),
    [
        (None, PIXELS, Poisson(), {"max_rate": 30}),
        (None, PIXELS, Gaussian(1e-3), {"max_rate": 1, "polarity": "on"}),
        (None, RECTIFIED, Poisson(), {"max_rate": 50, "mean_rate": 4}),
        (None, RNG.laplace(size=2000), Gaussian(1), {"min_rate": -2, "mean_rate": -1}),
        (None, NORMAL, Gaussian(0.2), {"max_rate": 1, "input_noise": 0.3, "polarity": "off"}),
        ("smooth", stats.expon(), Binomial(20), {"mean_rate": 4}),
        ("smooth", THREE, Gaussian(0.2), {"max_rate": 1, "drive_noise": 0.3}),
        ("equalizer", RECTIFIED, Poisson(), {"mean_rate": 20}),
        ("equalizer", PIXELS, NegativeBinomial(5), {"min_rate": 1, "max_rate": 40}),
        ("binary", PIXELS, Poisson(), {"max_rate": 9, "mean_rate": 1}),
        ("logistic", stats.gamma(2), Poisson(), {"max_rate": 30, "mean_rate": 5}),
        ("tanh", NORMAL, Gaussian(0.1), {"max_rate": 1, "input_noise": 0.2, "drive_noise": 0.3}),
        ("softplus", NORMAL, Poisson(), {"mean_rate": 5, "polarity": "on"}),
        ("linear", NORMAL, Poisson(), {"max_rate": 20, "polarity": "on"}),
        ("rectifier", PIXELS, Gaussian(1), {"max_rate": 10, "polarity": "off"}),
        ("bump", THREE, Gaussian(1), {"max_rate": 2}),
        ("naka_rushton", stats.lognorm(1), Poisson(), {"max_rate": 30}),
        (Polynomial([0, 1, 0, 1]), stats.uniform(), Gaussian(1), {"max_rate": 4, "polarity": 1}),
        (Arctan(), NORMAL, Gaussian(1), {"min_rate": 3, "max_rate": 20}),
    ],
)
def test_results_are_true_and_within_limits(family, stimulus, noise, arguments, tmp_path):
    best = im.optimal_tuning(stimulus, noise, family=family, **arguments)
    limits = {name: value for name, value in arguments.items() if name.endswith("rate")}
    assert best.converged
    assert im.information(best.encoder, stimulus).bits == best.information.bits
    assert best.information.bits > 0.4 * im.capacity(noise, **limits).bits

    sampled = isinstance(stimulus, np.ndarray)
    x = stimulus if sampled else as_stimulus(stimulus).ppf((np.arange(10**5) + 0.5) / 10**5)
    rates = best.encoder.rate(x)
    assert rates.min() >= limits.get("min_rate", 0) - 1e-12
    assert rates.max() <= limits.get("max_rate", np.inf) + 1e-12
    assert rates.mean() <= limits.get("mean_rate", np.inf) + (1e-9 if sampled else 1e-3)
    if not isinstance(family, Arctan):
        im.save(best, tmp_path / "best.npz")
        assert im.load(tmp_path / "best.npz") == best


@pytest.mark.parametrize(
    ("stimulus", "noise", "arguments"),
    [
        (NORMAL, Gaussian(1), {"max_rate": 3}),
        (NORMAL, Poisson(), {"max_rate": 10, "mean_rate": 2}),
        (THREE, Gaussian(1), {"max_rate": 2}),
        (THREE, Poisson(), {"max_rate": 100, "family": "binary"}),
        (NORMAL, Gaussian(0.05), {"max_rate": 1, "input_noise": 1, "family": "equalizer"}),
    ],
)
def test_no_random_curve_beats_the_value_plus_the_gap(stimulus, noise, arguments):
    best = im.optimal_tuning(stimulus, noise, **arguments)
    rng, top, blur = (
        np.random.default_rng(1),
        arguments["max_rate"],
        arguments.get("input_noise", 0),
    )
    x = as_stimulus(stimulus).ppf((np.arange(10_000) + 0.5) / 10_000)
    for trial in range(6 if blur else 40):
        knots, heights = np.sort(rng.normal(0.5, 1, 5)), top * rng.beta(0.2, 0.2, 5)
        curve = Spline(knots, heights) if trial % 2 else Staircase(knots[1:], heights)
        scale = min(1, 0.999 * arguments.get("mean_rate", np.inf) / curve(x).mean())
        rival = im.Encoder(1, replace(curve, amplitude=scale), noise=noise, input_noise=blur)
        assert im.information(rival, stimulus).bits <= best.information.bits + best.gap


@pytest.mark.parametrize("mean_rate", [None, 4])
@pytest.mark.parametrize("count", [100, 500])
def test_a_staircase_fitted_to_samples_never_passes_the_capacity(count, mean_rate):
    x, limits = np.random.default_rng(count).normal(size=count), {"mean_rate": mean_rate}
    best = im.optimal_tuning(x, "poisson", max_rate=30, **limits)
    assert best.information.bits <= im.capacity("poisson", max_rate=30, **limits).upper + 1e-7
    assert best.information.lower < im.information(best.encoder, NORMAL).bits


def test_a_bump_wins_on_a_discrete_stimulus():
    rising = im.optimal_tuning(THREE, 1, max_rate=2)
    bump = im.optimal_tuning(THREE, 1, max_rate=2, monotone=False)
    assert rising.information.nats == pytest.approx(0.266, abs=5e-4)
    assert bump.information.nats == pytest.approx(0.33683082034683, abs=1e-8)
    assert rising.information.bits + rising.gap >= bump.information.bits


@pytest.mark.parametrize("monotone", [True, False])
def test_discrete_searches_beat_an_exhaustive_grid(monotone):
    shares = np.array([0.1, 0.35, 0.05, 0.3, 0.2])
    rates = np.array(list(product(np.linspace(0, 3, 6) ** 2, repeat=5)))
    steps = np.diff(rates)
    rates = rates[
        (rates @ shares <= 2.5) & ((steps >= 0).all(1) | (steps <= 0).all(1) | (not monotone))
    ]
    rows = stats.poisson.pmf(np.arange(35), rates[..., None])
    nats = special.rel_entr(rows, (shares @ rows)[:, None]).sum(axis=2) @ shares
    best = im.optimal_tuning(
        Discrete(np.arange(5), shares), "poisson", max_rate=9, mean_rate=2.5, monotone=monotone
    )
    assert nats.max() - 1e-9 <= best.information.nats <= nats.max() + 0.1


@pytest.mark.parametrize("limits", [{"max_rate": 1e4}, {"mean_rate": 12}])
def test_a_discrete_stimulus_gives_all_its_entropy_at_low_noise(limits):
    best = im.optimal_tuning(THREE, 1, **limits)
    assert best.information.bits == pytest.approx(1.5, abs=1e-6)
    assert best.gap < 1e-6


def test_polarity_sets_the_direction_and_by_default_takes_the_better():
    skewed = Discrete([0, 1], [0.3, 0.7])
    on, off, either = (
        im.optimal_tuning(skewed, "poisson", mean_rate=0.2, polarity=polarity)
        for polarity in ("rising", "falling", None)
    )
    assert on.encoder.rate([0, 1]) == pytest.approx([0, 0.2 / 0.7])
    assert off.encoder.rate([0, 1]) == pytest.approx([0.2 / 0.3, 0])
    assert either == off


def test_the_equalizer_has_its_closed_forms():
    x = np.linspace(-2.5, 2.5, 21)
    for noise, limits, expected in [
        (1e-3, {"max_rate": 2}, 2 * NORMAL.cdf(x)),
        ("poisson", {"max_rate": 100}, 100 * NORMAL.cdf(x) ** 2),
        (1e-3, {"mean_rate": 3}, -3 * NORMAL.logsf(x)),
    ]:
        best = im.optimal_tuning(NORMAL, noise, family="equalizer", **limits)
        np.testing.assert_allclose(best.encoder.rate(x), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("sd", [1e-3, 1e-9])
def test_the_equalizer_is_best_as_noise_vanishes(sd):
    best = im.optimal_tuning(stats.laplace(), sd, max_rate=1, family="equalizer")
    expected = -np.log(sd * np.sqrt(2 * np.pi * np.e)) + 1.8063946 * sd
    assert best.information.nats == pytest.approx(expected, abs=1e-5)
    assert best.gap < 4e-3


def test_the_logistic_family_finds_a_logistic_distribution_function():
    best = im.optimal_tuning(stats.logistic(40, 5), 1e-5, max_rate=1, family="logistic")
    assert best.encoder.weights == pytest.approx(0.2, rel=2e-3)
    assert best.encoder.bias == pytest.approx(-8, rel=2e-3)


@pytest.mark.parametrize("family", ["logistic", special.expit, Logistic(amplitude=-3, baseline=1)])
def test_a_family_matches_a_separate_search(family):
    def loss(point):
        neuron = im.Encoder(point[0], Logistic(amplitude=12), noise="poisson", bias=point[1])
        return -im.information(neuron, NORMAL).bits

    expected = -optimize.minimize(loss, [4, -1], options={"gtol": 1e-4}).fun
    best = im.optimal_tuning(NORMAL, "poisson", max_rate=12, family=family, polarity="on")
    assert best.information.bits == pytest.approx(expected, abs=1e-5)


def test_a_periodic_function_is_fitted_on_its_own_scale():
    best = im.optimal_tuning(stats.uniform(), 1e-2, max_rate=1, family=np.sin, polarity="on")
    assert best.encoder.weights < 100
    assert best.gap < 0.2


def test_two_levels_reach_the_capacity_at_high_noise():
    for family, within in (("binary", 1e-8), ("logistic", 1e-5)):
        best = im.optimal_tuning(NORMAL, "poisson", max_rate=1, family=family)
        assert best.information.nats == pytest.approx(0.30249015717416, abs=within)


def test_smooth_curves_keep_their_slope_limit():
    x, bits = np.linspace(-6, 6, 5001), []
    for limit in (0.2, 0.5, 5):
        best = im.optimal_tuning(NORMAL, 0.1, max_rate=1, family="smooth", max_slope=limit)
        slopes = best.encoder.tuning.derivative(x)
        assert slopes.min() >= -1e-12
        assert slopes.max() <= limit * (1 + 1e-9)
        bits.append(best.information.bits)
    line = im.Encoder(0.2, Clipped(Linear(), 0, 1), noise=0.1, bias=0.5)
    assert bits[0] == pytest.approx(im.information(line, NORMAL).bits, abs=1e-3)
    assert bits[0] < bits[1] < bits[2] <= im.capacity(0.1, max_rate=1).upper


def test_freer_families_carry_more_under_input_noise():
    bits = [
        im.optimal_tuning(
            NORMAL, 0.1, max_rate=1, input_noise=0.3, family=family, polarity="on"
        ).information.bits
        for family in ("binary", "equalizer", "logistic", "smooth", None)
    ]
    assert (np.diff(bits) > 0).all()
    assert bits[-1] < 0.5 * np.log2(1 + 1 / 0.09)


@pytest.mark.parametrize(
    ("noise", "top", "blur"), [(Poisson(), 20, 0), (Binomial(30), 20, 0.3), (Gaussian(1), 300, 0)]
)
def test_the_gradient_on_cells_matches_finite_differences(noise, top, blur):
    task = Task(as_stimulus(NORMAL), noise, checked_limits(noise, 0, top, None), blur, 0)
    cells = Cells.of(task, task.noisy_law, blur)
    score = Score(task, cells)
    rates = top * (0.1 + 0.8 * special.expit(cells.values))
    change = 1e-5 * np.random.default_rng(0).normal(size=len(rates))
    numeric = (score(cells, rates + change)[0] - score(cells, rates - change)[0]) / 2
    assert score(cells, rates)[1] @ change == pytest.approx(numeric, rel=1e-4)


def test_a_clipped_curve_knows_where_it_saturates():
    curve = Clipped(Softplus(), 0.5, 3)
    np.testing.assert_allclose(curve.breaks, np.log(np.expm1([0.5, 3])))
    np.testing.assert_allclose(curve([-9, 0, 9]), [0.5, np.log(2), 3])
    np.testing.assert_allclose(curve.derivative([-9, 0, 9]), [0, 0.5, 0])
    assert curve.rate_range == (0.5, 3)


@pytest.mark.parametrize(
    ("stimulus", "arguments", "message"),
    [
        (NORMAL, {"max_rate": None}, "no maximum"),
        (np.ones(50), {}, "only one value"),
        (np.eye(3), {}, "dimension 3"),
        ([1, np.nan, 2], {}, "NaN"),
        (NORMAL, {"family": "wiggly"}, "Unknown family"),
        (NORMAL, {"family": "polynomial"}, "needs parameters"),
        (NORMAL, {"family": np.ones_like}, "constant"),
        (NORMAL, {"family": "smooth", "monotone": False}, "always monotone"),
        (NORMAL, {"monotone": "falling"}, "polarity"),
        (NORMAL, {"polarity": "up"}, "Unknown polarity"),
        (NORMAL, {"max_slope": 1}, "only for"),
        (NORMAL, {"input_noise": -1}, "negative"),
    ],
)
def test_bad_input_is_refused(stimulus, arguments, message):
    with pytest.raises(im.InputError, match=message):
        im.optimal_tuning(stimulus, 1, **{"max_rate": 1, **arguments})
