"""Cells outside the one-filter Poisson model: their noise, filters, fields and angles."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, stats
from scipy.special import entr, expit

import infomax as im
from infomax.noise import Binomial, Renewal, Tabulated

GRID = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)


def table_bits(table):
    """Return the information of rows of probabilities that are equally likely."""
    return (entr(table.mean(axis=0)).sum() - entr(table).sum(axis=1).mean()) / np.log(2)


def poisson_bits(rates):
    return table_bits(stats.poisson.pmf(np.arange(40), rates[:, None]))


def assert_holds(result, bits, widest=0.2):
    found = result.information
    assert found.lower < bits < found.upper < found.lower + widest * bits


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_counts_as_regular_as_a_clock(rng):
    x = rng.standard_normal(10_000)
    result = im.efficiency(x, np.floor(3 * expit(2 * x) + rng.random(len(x))))
    bits = table_bits(np.maximum(1 - np.abs(np.arange(4) - 3 * expit(2 * GRID)[:, None]), 0))
    assert_holds(result, bits)
    assert result.interval[0] < bits / 2 < result.interval[1]  # Four counts without noise: 2 bits.
    assert isinstance(result.encoder.noise, Renewal)


def test_calcium_signals_and_their_unit(rng):
    x = rng.standard_normal(4000)
    spikes = rng.poisson(2 * expit(2 * x))
    signal = spikes + np.hypot(0.05, 0.2 * spikes) * rng.standard_normal(len(x))
    result, counts = im.efficiency(x, signal), np.arange(15)[:, None]
    shapes = np.diff(stats.norm.cdf(np.arange(-1, 20, 0.02), counts, np.hypot(0.05, 0.2 * counts)))
    assert_holds(result, table_bits(stats.poisson.pmf(counts, 2 * expit(2 * GRID)).T @ shapes))
    assert isinstance(result.encoder.noise, Tabulated)
    limits = {name: getattr(result, name) for name in ("min_rate", "max_rate", "mean_rate")}
    assert im.capacity(result.encoder.noise, **limits, tol=0.01).bits == pytest.approx(
        result.capacity, abs=0.01
    )
    assert im.efficiency(x, 300 * signal - 1e4).interval == pytest.approx(result.interval, abs=1e-3)


@pytest.mark.parametrize(
    "convert",
    [
        lambda n: n / 10,
        lambda n: n - 2.37,
        lambda n: n + 100,
        lambda n: np.round(n / 0.7),
        stats.zscore,
    ],
)
def test_the_unit_and_origin_of_counts_change_nothing(convert, rng):
    x = rng.standard_normal(1000)
    counts = rng.poisson(10 * expit(2 * x))
    expected, found = im.efficiency(x, counts), im.efficiency(x, convert(counts))
    assert (found.ratio, *found.interval) == pytest.approx((expected.ratio, *expected.interval))
    assert found.single_spike_bits == pytest.approx(expected.single_spike_bits)
    assert found.rate(x).mean() == pytest.approx(convert(counts).mean(), abs=0.05)
    assert found.baseline == pytest.approx(convert(counts).min(), abs=0.05)


@pytest.mark.filterwarnings("ignore:Response")
@pytest.mark.parametrize("count", [4, 8])
def test_one_odd_count_does_not_move_the_ceiling(count, rng):
    x = rng.standard_normal(20_000)
    counts = rng.binomial(3, expit(2 * x))
    clean = im.efficiency(x, counts)
    counts[np.argmax(counts)] = count
    result = im.efficiency(x, counts)
    assert result.encoder.noise == Binomial(3)
    assert result.ratio == pytest.approx(clean.ratio, abs=0.003)


def test_a_complex_cell_has_two_filters(rng):
    x, truth = rng.standard_normal((12_000, 12)), stats.ortho_group.rvs(12, random_state=0)[:2]
    rates = 5 * (1 - np.exp(-np.sum((x @ truth.T) ** 2, axis=1) / 4))
    counts = rng.poisson(rates)
    result = im.efficiency(x[:8000], counts[:8000], width=0.02)
    assert_holds(result, poisson_bits(rates))
    assert np.linalg.svd(result.filters @ truth.T)[1] == pytest.approx([1, 1], abs=0.05)
    assert np.std(result.rate(x[8000:]) - rates[8000:]) < 0.15
    assert result.rate(x[0]) == pytest.approx(result.rate(x[:5])[0])
    assert np.linalg.norm(truth @ result.encoder.weights) == pytest.approx(1, abs=0.05)
    assert result.bits_per_second == pytest.approx(50 * result.information.bits)
    low, high = result.single_spike_interval
    assert low < -entr(rates / rates.mean()).mean() / np.log(2) < high < low + 0.05

    single = im.efficiency(x, counts, n_filters=1)
    assert len(single.filters) == 1 and "More filters" in single.notes[0]


def test_rectified_subunits_are_not_forced_into_a_quadratic_form(rng):
    x = rng.standard_normal((15_000, 8))
    rates = 5 * expit(1.5 * np.maximum(x[:, :4], 0).sum(axis=1) - 4)
    result = im.efficiency(x, rng.poisson(rates))
    assert_holds(result, poisson_bits(rates))
    assert np.std(result.rate(x) - rates) < 0.2


def test_a_place_field(rng, tmp_path):
    x = rng.uniform(0, 80, (6000, 2))
    rates = 0.05 + 5 * np.exp(-np.sum((x - [30, 45]) ** 2, axis=1) / 200)
    result = im.efficiency(x, rng.poisson(rates))
    assert_holds(result, poisson_bits(rates))
    assert result.rate([[30, 45], [70, 10]]) == pytest.approx([5.05, 0.05], rel=0.1, abs=0.05)
    im.save(result, tmp_path / "field.npz")
    assert np.array_equal(im.load(tmp_path / "field.npz").rate(x), result.rate(x))


def test_an_angle_joins_up(rng):
    angles = rng.uniform(-180, 180, 3000)
    rates = 0.2 + 5 * np.exp(3 * (np.cos(np.deg2rad(angles - 175)) - 1))
    result = im.efficiency(angles, rng.poisson(rates), period=360)
    assert_holds(result, poisson_bits(rates))
    for rate in result.rate, result.encoder.rate:
        assert rate([-185, 175, 535]) == pytest.approx([rate(175)] * 3)
        assert rate(175) == pytest.approx(5.2, rel=0.08)


def test_a_movie_has_a_clean_filter_with_honest_errors(rng):
    y, x = np.mgrid[-5:5, -5:5]
    frame = np.exp(-(x**2 + y**2) / 3) - 0.4 * np.exp(-(x**2 + y**2) / 9)
    truth = np.multiply.outer([0, -0.2, -0.5, 0.4, 1, 0.3], frame).ravel()
    truth /= np.linalg.norm(truth)
    windows = sliding_window_view(rng.choice([-1, 1], 600_000).astype("i1"), 600)[::100]
    rates = 3 * expit(2 * windows @ truth - 1)
    result = im.efficiency(windows, rng.poisson(rates), shape=(6, 10, 10))
    assert_holds(result, poisson_bits(rates), widest=0.25)
    assert result.filters[0] @ truth > 0.985  # The plain average reaches 0.93.
    assert np.mean(np.abs(result.filters - truth) < 2 * result.filter_errors) > 0.8
    assert result.filter_errors.max() < 0.03
    ax = im.plot.filters(result, ax=im.plot.figure().subplots())
    assert [text.get_text() for text in ax.texts] == ["-5", "-4", "-3", "-2", "-1", "0"]


def test_windows_that_are_read_in_blocks_give_the_same_fit(rng, monkeypatch):
    frames = rng.standard_normal((3000, 4, 3))
    spikes = np.repeat(np.arange(1, 3001) + 0.5, rng.poisson(3 * expit(2 * frames[:, 1, 1])))[:-9]
    options = {"sampling_rate": 1, "width": 1, "history": 2}
    windows, counts = im.bin_recording(spikes, frames, **options)
    expected = im.efficiency(windows, counts, shape=(3, 4, 3))
    monkeypatch.setattr("infomax._efficiency.windows._MOST_HELD", 0)
    monkeypatch.setattr("infomax._efficiency.inputs._MOST_HELD", 100_000)
    lazy = im.bin_recording(spikes, frames, **options)[0]
    assert not isinstance(lazy, np.ndarray)
    assert np.array_equal(lazy[counts > 0], windows[counts > 0])
    assert (lazy @ np.ones(36), lazy.std(), lazy[5, 7]) == (
        pytest.approx(windows.sum(axis=1)),
        windows.std(),
        windows[5, 7],
    )
    result = im.efficiency(lazy, counts)
    assert result.shape == (3, 4, 3)
    assert result.rate(lazy) == pytest.approx(expected.rate(windows), abs=0.02)


def test_a_curve_turns_only_if_the_trials_insist(rng):
    x = rng.standard_normal(3000)
    rising, bump = rng.poisson(4 * expit(3 * x)), rng.poisson(4 * np.exp(-((x - 0.7) ** 2)))
    assert np.diff(im.efficiency(x, rising).rate(GRID)).min() >= 0
    free, forced = im.efficiency(x, bump), im.efficiency(x, bump, monotone=True)
    assert free.rate(2.5) < 1 < forced.rate(2.5)
    assert forced.information.bits < free.information.lower
    assert forced.information.upper > free.information.bits  # The bounds allow for the wrong model.


def wander(rng, shape, width):
    smooth = ndimage.gaussian_filter1d(rng.standard_normal(shape), width, axis=0, mode="wrap")
    return smooth / smooth.std()


@pytest.mark.parametrize(
    "stimulus",
    [
        lambda rng: wander(rng, (2000, 20), 40),
        lambda rng: rng.permutation(20).repeat(100),
    ],
)
def test_a_drift_is_not_taken_for_tuning_to_a_slow_stimulus(stimulus, rng):
    for _ in range(2):
        counts = rng.poisson(3 * np.exp(wander(rng, 2000, 60) / 2))
        result = im.efficiency(stimulus(rng), counts)
        assert result.information.lower == 0 and result.ratio is None


def test_a_cell_that_runs_down_is_not_tuned_to_the_order_of_its_blocks(rng):
    result = im.efficiency(rng.permutation(8).repeat(250), rng.poisson(np.linspace(8, 2, 2000)))
    assert result.information.lower == 0 and "drift" in result.notes[-1]


def test_a_drifting_cell_keeps_its_tuning_to_slow_inputs(rng):
    x = wander(rng, (6000, 6), 8)
    gains = np.exp(wander(rng, 6000, 60) / 4)
    result = im.efficiency(x, rng.poisson(8 * expit(2 * x[:, 1]) * gains))
    rates = 8 * expit(2 * GRID[5::10, None, None]) * gains[::50, None]
    assert_holds(result, table_bits(stats.poisson.pmf(np.arange(40), rates).mean(axis=1)), 0.5)


def test_a_sorted_table_of_conditions_is_no_slow_stimulus(rng):
    x = np.indices((6, 5)).reshape(2, -1).T.repeat(60, axis=0)[:, ::-1]
    rates = 1 + 2 * x[:, 0] * np.exp(-((x[:, 1] - 2) ** 2) / 2)
    assert_holds(im.efficiency(x, rng.poisson(rates)), poisson_bits(rates), widest=0.25)


def test_failures_that_vanish_at_the_peak(rng):
    """At its best the cell fires on every trial or on none: a channel of two inputs."""
    chances = expit(1.5 * GRID - 1)[:, None]
    silent, active = stats.poisson.pmf(np.arange(40), [[0], [8]])
    share = chances.mean()
    capacity = (entr((1 - share) * silent + share * active) - share * entr(active)).sum()
    truth = table_bits((1 - chances) * silent + chances * active) * np.log(2) / capacity
    for _ in range(4):
        x = rng.standard_normal(10_000)
        counts = rng.poisson(8, len(x)) * (rng.random(len(x)) < expit(1.5 * x - 1))
        low, high = im.efficiency(x, counts).interval
        assert low < truth < high < low + 0.2


def test_silence_is_found_below_counts_that_vary_more_than_poisson(rng):
    x = rng.standard_normal(10_000)
    counts = rng.poisson(rng.gamma(40 + 40 * expit(2 * x)))
    assert im.efficiency(x, counts - 0.5).baseline == pytest.approx(0, abs=10)
    assert counts.min() > 12


def test_a_glitch_in_the_stimulus_does_not_hide_its_input(rng):
    x = rng.standard_normal((2000, 5))
    counts = rng.poisson(5 * expit(2 * x[:, 2]))
    x[100, 2] = 1e5
    assert_holds(im.efficiency(x, counts), poisson_bits(5 * expit(2 * GRID)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (2, 2)}, "4 inputs, but a window has 6"),
        ({"period": 360}, "cosines"),
        ({"n_filters": 7}, "6 at most"),
        ({"n_filters": 2, "monotone": True}, "one filter"),
        ({"monotone": "yes"}, "True, False or None"),
        ({"max_rate": [1, 2]}, "one for each cell"),
    ],
)
def test_bad_options_are_named(options, message, rng):
    with pytest.raises(im.InputError, match=message):
        im.efficiency(rng.normal(size=(100, 6)), rng.poisson(1, 100), **options)


def test_the_whole_lgn_movie(data):
    from scipy.io import loadmat

    file = loadmat(data / "neurons" / "cat-lgn.mat")
    result = im.efficiency(np.moveaxis(file["stim"], 2, 0), file["counts"], history=3, n_filters=1)
    assert result.shape == (4, 16, 16)
    assert np.unravel_index(result.filters.argmax(), result.shape) == (2, 7, 8)
    assert result.encoder.noise.variance(np.array(2.0)) < 1
    assert result.interval[0] < result.interval[1] < 0.9
