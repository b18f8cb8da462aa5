"""An array stands for the distribution that it was drawn from."""

import numpy as np
import pytest
from scipy import signal, stats

import infomax as im
from infomax import Encoder, stimuli, tuning
from tests.calibration.awkward import AWKWARD
from tests.calibration.series import SERIES
from tests.marks import slow
from tests.reference.information import CASES

NORMAL = stats.norm()
SHARP = Encoder(1, "linear", noise=1e-5)


def coverage(encoder, law, count, repeats, rng):
    truth, law = im.information(encoder, law).bits, stimuli.as_stimulus(law)
    found = [im.information(encoder, law.sample(count, rng)) for _ in range(repeats)]
    return [info.lower <= truth <= info.upper for info in found], max(i.error for i in found)


def test_reference_stimuli():
    rng = np.random.default_rng(0)
    runs = [coverage(case.encoder, case.stimulus, 10_000, 3, rng) for case in CASES]
    assert np.mean([held for held, _ in runs]) >= 0.9
    assert max(error for _, error in runs) < 0.1


@pytest.mark.parametrize(("encoder", "law"), AWKWARD)
def test_awkward_stimuli(encoder, law):
    """Twice the error is four deviations. tests/calibration counts how often the bounds hold."""
    truth, rng = im.information(encoder, law).bits, np.random.default_rng(1)
    for _ in range(10):
        info = im.information(encoder, stimuli.as_stimulus(law).sample(4000, rng))
        assert abs(info.bits - truth) <= 2 * info.error < 0.6


def clusters(width):
    return stimuli.Mixture([stats.norm(k, width) for k in range(30)])


@pytest.mark.parametrize(
    ("law", "count"),
    [
        (clusters(0.01), 300),
        (clusters(0.1), 100),
        (stats.randint(0, 256), 30),
        (stats.randint(0, 256), 1000),
        (stats.binom(255, 0.4), 100),
        (stats.randint(0, 2**16), 100),
    ],
)
def test_few_samples_to_each_cluster_or_value(law, count):
    held, _ = coverage(SHARP, law, count, 10, np.random.default_rng(2))
    assert sum(held) >= 9


@pytest.mark.parametrize("count", [200, 300, 600, 3000, 20_000])
def test_a_few_near_twins_betray_very_many_tight_clusters(count):
    rng = np.random.default_rng(0)
    x = rng.choice(rng.normal(size=count), 1000) + 1e-9 * rng.normal(size=1000)
    info = im.information(Encoder(1, "linear", noise=1e-7), x)
    assert info.lower < np.log2(count) < info.upper


@pytest.mark.parametrize("unit", [1, 1 / 255, 1e-12])
def test_a_grid_is_found_in_any_unit_and_matters_only_if_resolved(unit):
    x = unit * np.random.default_rng(0).integers(4096, size=200)
    sharp, blunt = (im.information(Encoder(1 / unit, "linear", noise=b), x) for b in (1e-3, 50))
    assert 11.5 < sharp.lower <= 12
    assert blunt.error < 0.2


@pytest.mark.parametrize("encoder", [SHARP, Encoder(2, noise=0.1)])
def test_a_correlated_series_is_worth_fewer_samples(encoder):
    rng, truth = np.random.default_rng(0), im.information(encoder, NORMAL).bits
    series = signal.lfilter([np.sqrt(1 - 0.98**2)], [1, -0.98], rng.normal(size=(10, 10_500)))
    found = [im.information(encoder, x[500:]) for x in series]
    assert sum(info.lower <= truth <= info.upper for info in found) >= 9
    assert all("correlated" in repr(info) and info.error < 0.4 for info in found)


@pytest.mark.parametrize("name", ["one time", "smooth, 10 widths", "5 blocks", "100 tight blocks"])
@pytest.mark.parametrize("encoder", [SHARP, Encoder(1, "rectifier", bias=-0.5, noise=0.02)])
def test_a_slow_series_may_have_shown_little_of_its_source(encoder, name):
    truth = im.information(encoder, NORMAL).bits
    found = [im.information(encoder, SERIES[name](np.random.default_rng(s))) for s in range(12)]
    assert sum(info.lower <= truth <= info.upper for info in found) >= 10


def test_order_changes_only_the_bounds_and_sorted_samples_count_in_full():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=2000), rng.normal(5, 0.1, 3000)]
    grouped, ordered, shuffled = (
        im.information(SHARP, each) for each in (x, np.sort(x), rng.permutation(x))
    )
    assert ordered == shuffled
    assert grouped.bits == shuffled.bits
    assert grouped.error > 10 * shuffled.error
    assert "shuffle them" in repr(grouped)


def test_rows_that_are_sorted_by_one_input_count_in_full():
    x, neuron = np.random.default_rng(0).normal(size=(2000, 2)), Encoder([1, 1], noise=0.1)
    assert im.information(neuron, x[np.argsort(x[:, 1])]) == im.information(neuron, x)


def test_a_slow_series_needs_no_curve_beyond_its_range():
    x = np.exp(SERIES["4 times"](np.random.default_rng(0)))
    for curve in ("linear", np.sqrt):
        cell = Encoder(5, curve, noise="poisson")
        info = im.information(cell, x)
        assert info.lower <= im.information(cell, stats.lognorm(1)).bits <= info.upper < 6


def test_a_slow_switch_carries_at_most_a_bit():
    info = im.information(SHARP, np.repeat([0, 1, 0], [300, 500, 200]))
    assert info.lower < 0.7
    assert info.upper == pytest.approx(1)


def test_a_chance_tie_in_float32_is_not_discrete():
    x = np.random.default_rng(0).normal(size=100_000).astype(np.float32)
    info = im.information(SHARP, x)
    assert len(np.unique(x)) < len(x)
    assert info.lower <= np.log2(1e5) <= info.upper < info.lower + 0.02
    assert "read as draws from a density;" in info.notes[0]


def test_the_reading_is_shown_and_can_be_overridden():
    pixels = np.random.default_rng(0).integers(256, size=20_000)
    info = im.information(SHARP, pixels)
    assert "discrete stimulus of 256 values" in repr(info)
    assert info.bits == pytest.approx(8, abs=0.005)
    smooth = im.information(SHARP, stimuli.Samples(pixels, discrete=False))
    assert smooth.lower <= im.information(SHARP, stats.uniform(0, 255)).bits <= smooth.upper
    listed = im.information(SHARP, stimuli.Samples(np.arange(64), discrete=True))
    assert listed.bits == pytest.approx(6)


@pytest.mark.parametrize("count", [10, 300])
def test_a_doubtful_reading_widens_the_bounds(count):
    info = im.information(SHARP, np.random.default_rng(0).integers(256, size=count))
    assert info.lower <= 8 <= info.upper
    assert "both readings" in repr(info)


def grid(*sides):
    return stimuli.Discrete(np.indices(sides).reshape(len(sides), -1).T)


def linear(weights, noise):
    return Encoder(weights, "linear", noise=noise)


@pytest.mark.parametrize(
    ("encoder", "law", "count", "most"),
    [
        (linear(1, 0.01), grid(100), 100, 0.4),
        (linear(1, 0), grid(100), 100, 0.4),
        (linear(1, 3), grid(100), 100, 0.3),
        (Encoder(0.1, bias=-5, noise=0.003), grid(100), 100, 0.5),
        slow(linear([[1], [-2]], 0.01), grid(100), 100, 0.4),
        (linear(1, 0.01), stimuli.Discrete(np.arange(100) ** 2), 100, 0.5),
        (linear(1, 1e-6), stimuli.Discrete(np.sqrt(np.arange(300))), 300, 0.3),
        (linear([1, np.sqrt(2)], 1e-4), grid(20, 20), 400, 0.3),
        (linear([0.1, 0.1], 1e-4), grid(200, 200), 400, 0.5),
        (linear(np.eye(2), 0.01), grid(20, 20), 400, 0.3),
        (linear(np.eye(2), 0.3), grid(20, 20), 400, 0.4),
        (linear([[1, 1], [1, -1]], 0.01), grid(80, 80), 500, 0.6),
    ],
)
def test_the_value_follows_the_reading_that_samples_support(encoder, law, count, most):
    info, truth = im.information(encoder, law.sample(count, 0)), im.information(encoder, law).bits
    assert abs(info.bits - truth) < info.error < most


def test_whole_numbers_in_many_dimensions_carry_their_entropy():
    x = np.random.default_rng(0).integers(40, size=(4000, 6))
    info = im.information(linear(stats.ortho_group.rvs(6, random_state=0), 1e-4), x)
    assert info.bits == pytest.approx(6 * np.log2(40), abs=0.5)
    assert "even grid" in repr(info)


@pytest.mark.parametrize("size", [1, 2])
def test_rounding_that_the_response_cannot_resolve_changes_nothing(size):
    x, encoder = np.random.default_rng(0).normal(size=(600, size)), linear(np.eye(size), 0.1)
    rounded, exact = (im.information(encoder, each) for each in (x.round(2), x))
    assert rounded.bits == pytest.approx(exact.bits, abs=0.05)
    assert "draws from a density" in repr(rounded)


def test_a_series_that_holds_its_values_is_not_discrete():
    rng = np.random.default_rng(0)
    held = np.repeat(rng.normal(size=3000), rng.geometric(0.6, size=3000))
    assert im.information(SHARP, held).bits == pytest.approx(np.log2(1e5), abs=1)


def test_samples_within_a_mixture_keep_their_error():
    x = np.random.default_rng(0).normal(size=1000)
    info = im.information(SHARP, stimuli.Mixture([x, stats.norm(50)]))
    assert info.lower <= np.log2(1e5) + 1 <= info.upper
    assert 0.01 < info.error < 0.1


def test_too_fine_a_precision_asks_for_more_samples():
    x = np.random.default_rng(0).normal(size=1000)
    with pytest.warns(im.ConvergenceWarning, match="More samples"):
        assert not im.information(Encoder(1, tuning.Tanh(), noise=0.1), x, precision=1e-4).converged


def test_mixed_sources_of_many_levels_are_resolved():
    levels, turn = stimuli.Discrete(np.linspace(-1.7, 1.7, 25)), stats.ortho_group.rvs(6, 1, 0)
    x = stimuli.Independent([levels] * 6, turn).sample(12_000, 0)
    info = im.information(linear(np.eye(6), 0.01), x)
    assert abs(info.bits - 6 * np.log2(25)) < info.error < 1.2
