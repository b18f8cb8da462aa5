"""`efficiency` on simulated neurons whose truth is known, and `bin_recording` by hand."""

import numpy as np
import pytest
from scipy import signal, stats

import infomax as im
from infomax.noise import Binomial, Gaussian, NegativeBinomial, Poisson
from infomax.tuning import Bump, Logistic
from tests import custom

NORMAL = stats.norm()
FILTER = np.array([0.1, -0.3, 0.5, 0.8, 0.1])
NEURON = im.Encoder(2, Logistic(amplitude=10), noise=Poisson())


def record(encoder=NEURON, trials=5000, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((trials, *np.shape(encoder.weights)))
    return x, encoder.respond(x, rng)


def true_ratio(encoder, law, **limits):
    mean = encoder.rate(law.ppf((np.arange(10_000) + 0.5) / 10_000)).mean()
    capacity = im.capacity(encoder.noise, mean_rate=mean, **limits)
    return im.information(encoder, law).bits / capacity.bits


@pytest.mark.parametrize("shape", [Logistic, Bump])
@pytest.mark.parametrize("noise", [Poisson(), Binomial(7), NegativeBinomial(3), Gaussian(0.8)])
def test_the_neuron_and_its_ratio_are_recovered_from_windows(noise, shape):
    curve = shape(amplitude=6)
    x, responses = record(im.Encoder(2 * FILTER, curve, noise=noise))
    result = im.efficiency(x, responses)
    low, high = result.interval
    assert (
        low < true_ratio(im.Encoder(2, curve, noise=noise), NORMAL, max_rate=6) < high < low + 0.2
    )
    assert type(result.encoder.noise) is type(noise)
    assert result.encoder.noise.variance(3.0) == pytest.approx(noise.variance(3.0), rel=0.1)
    assert abs(result.encoder.weights @ FILTER) == pytest.approx(1, abs=0.05)
    assert np.std(result.encoder.rate(x) - curve(2 * x @ FILTER)) < 0.3
    assert result.ratio == pytest.approx(result.information.bits / result.capacity)


OWN_NOISES = [
    (custom.Gamma(), 1),
    (custom.OwnGaussian(0.8), 0),
    (custom.OwnPoisson(0.3), 0),
    (custom.ScipyPoisson(), 0),
    (custom.ShotNoise(), 0),
    (custom.LogisticNoise(), -3),
]


@pytest.mark.parametrize("weights", [2, 2 * FILTER])
@pytest.mark.parametrize(("noise", "trough"), OWN_NOISES)
def test_a_users_own_noise(noise, trough, weights):
    curve = Logistic(amplitude=6, baseline=trough)
    x, responses = record(im.Encoder(weights, curve, noise=noise))
    result = im.efficiency(x, responses, noise=noise)
    truth = true_ratio(
        im.Encoder(2, curve, noise=noise), NORMAL, min_rate=trough, max_rate=trough + 6
    )
    # Among twelve cases, one 95% interval may well miss. Its whole width is four deviations.
    assert abs(result.ratio - truth) < min(np.ptp(result.interval), 0.06)
    assert result.mean_rate == pytest.approx(trough + 3, abs=0.12)
    assert (result.notes, result.noise_scores) == ((), {type(noise).__name__: 0})
    assert (result.information.bits_per_spike is not None) == noise.is_discrete


@pytest.mark.parametrize(
    ("own", "built_in"),
    [(custom.OwnPoisson(0.3), Poisson(0.3)), (custom.OwnGaussian(0.8), Gaussian(0.8))],
)
def test_a_users_copy_of_a_noise_scores_as_the_original(own, built_in):
    recording = record(im.Encoder(2, Logistic(amplitude=6), noise=built_in))
    found, expected = (im.efficiency(*recording, noise=noise) for noise in (own, built_in))
    assert (found.ratio, *found.interval) == pytest.approx((expected.ratio, *expected.interval))


@pytest.mark.parametrize(("noise", "trough"), OWN_NOISES)
def test_a_wild_response_is_left_out_under_a_users_own_noise(noise, trough):
    x, responses = record(im.Encoder(2, Logistic(amplitude=6, baseline=trough), noise=noise), 500)
    with pytest.warns(im.DataWarning, match="Response 7 is -99,"):
        im.efficiency(x, np.where(np.arange(500) == 7, -99, responses), noise=noise)


def test_intervals_hold_the_truth():
    truth = true_ratio(NEURON, NORMAL, max_rate=10)
    intervals = [im.efficiency(*record(trials=2000, seed=seed)).interval for seed in range(12)]
    assert sum(low < truth < high for low, high in intervals) >= 10


def test_a_weak_neuron_may_level_off_where_its_fit_is_straight():
    weak = im.Encoder(2, noise=2.0)
    truth = true_ratio(weak, NORMAL, max_rate=1)
    intervals = [im.efficiency(*record(weak, 4000, seed)).interval for seed in range(15)]
    assert sum(low < truth < high for low, high in intervals) >= 14


@pytest.mark.parametrize(
    ("noise", "top", "weights"), [(Poisson(), 30, 1), (Gaussian(1), 8, -1), (Poisson(), 8, FILTER)]
)
def test_an_optimal_neuron_scores_nearly_one(noise, top, weights):
    best = im.optimal_tuning(NORMAL, noise, max_rate=top).encoder.tuning
    result = im.efficiency(*record(im.Encoder(weights, best, noise=noise), 20_000))
    assert 0.95 < result.ratio <= 1
    assert result.interval[1] > 0.999


def test_a_discrete_stimulus_in_sorted_blocks():
    encoder = im.Encoder(1, Bump(amplitude=8, baseline=1), noise=Poisson(), bias=-3)
    x = np.repeat(np.arange(8), 500)
    result = im.efficiency(x, encoder.respond(x, 0))
    truth = true_ratio(encoder, stats.randint(0, 8), max_rate=9)
    assert result.ratio == pytest.approx(truth, abs=0.04)
    assert result.interval[0] < truth < result.interval[1] < result.interval[0] + 0.1
    assert result.mean_response == pytest.approx(encoder.rate(np.arange(8)), abs=0.4)
    assert result.bin_shares == pytest.approx(np.full(8, 1 / 8))


def test_a_slow_stimulus_widens_the_interval():
    rng = np.random.default_rng(0)
    slow = signal.lfilter([np.sqrt(1 - 0.99**2)], [1, -0.99], rng.standard_normal(10_000))
    counts, order = NEURON.respond(slow, rng), rng.permutation(10_000)
    ordered, mixed = im.efficiency(slow, counts), im.efficiency(slow[order], counts[order])
    assert ordered.information.error > 2 * mixed.information.error


def test_shuffled_counts_score_nothing():
    x, counts = record(im.Encoder(FILTER, NEURON.tuning, noise=Poisson()))
    counts = np.random.default_rng(1).permutation(counts)
    assert im.efficiency(x, counts, max_rate=10).ratio < 0.003
    unknown = im.efficiency(x, counts)
    assert (unknown.ratio, unknown.interval, unknown.information.lower) == (None, None, 0)
    assert "not significant" in unknown.reason
    assert unknown.reason in repr(unknown)


def test_many_inputs_cannot_fake_information():
    rng = np.random.default_rng(0)
    assert im.efficiency(rng.normal(size=(300, 100)), rng.poisson(2, 300)).ratio is None


def test_the_capacity_and_the_optimum_obey_the_given_limits():
    x, counts = record()
    result = im.efficiency(x, counts, noise=Poisson(window=0.1), max_rate=200, mean_rate=60)
    expected = im.capacity(Poisson(), max_rate=20, mean_rate=6).bits
    assert result.capacity == pytest.approx(expected, abs=1e-4)
    assert result.optimum.information.bits == pytest.approx(expected, abs=0.03)
    assert result.optimum.encoder.rate(x).mean() == pytest.approx(60, rel=0.03)
    assert result.encoder.rate(0.0) == pytest.approx(50, rel=0.05)


def test_limits_that_the_neuron_breaks_give_no_ratio():
    with pytest.warns(im.DataWarning, match="more than the capacity"):
        assert im.efficiency(*record(), max_rate=5.2, min_rate=2).ratio is None


def test_units_and_useless_inputs_do_not_matter():
    x, responses = record(im.Encoder(FILTER, noise=0.1), 2000)
    changed = np.column_stack([x * [1e12, 1, 1e-12, 1, 1] + [0, 1e3, 0, 0, 0], np.ones(len(x))])
    expected = im.efficiency(x, responses).ratio
    assert im.efficiency(changed, 1e-9 * responses - 7e-8).ratio == pytest.approx(
        expected, abs=2e-3
    )


def test_a_falling_neuron_and_its_optimum_share_one_drive():
    x, counts = record(im.Encoder(-2, NEURON.tuning, noise=Poisson()), 2000)
    result = im.efficiency(x, counts)
    assert result.encoder.weights == result.optimum.encoder.weights == pytest.approx(-1, abs=0.05)
    assert result.optimum.encoder.rate([3, -3]) == pytest.approx([0, result.max_rate])


def test_sparse_tails_of_a_wavy_curve_do_not_fake_a_peak():
    result = im.efficiency(*record(im.Encoder(6, np.sin, noise=0.2), 20_000))
    assert (result.min_rate, result.max_rate) == pytest.approx((-1, 1), abs=0.05)


def test_a_noiseless_switch_carries_its_bit():
    on = np.random.default_rng(0).integers(2, size=2000)
    assert im.efficiency(on, on).information.bits == pytest.approx(1, abs=0.01)


def test_whole_readings_far_from_zero_are_not_counts():
    x, volts = record(im.Encoder(2, Logistic(amplitude=40, baseline=1000), noise=2), 2000)
    assert im.efficiency(x, volts.round()).encoder.noise.sd == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("wild", [50, 9999.5, -999])
@pytest.mark.parametrize("noise", [Poisson(), Binomial(10), Gaussian(1)])
def test_a_wild_response_is_left_out(noise, wild):
    x, responses = record(im.Encoder(2 * FILTER, Logistic(amplitude=9), noise=noise), 1000)
    clean = im.efficiency(np.delete(x, 7, axis=0), np.delete(responses, 7))
    with pytest.warns(im.DataWarning, match=f"Response 7 is {wild}"):
        result = im.efficiency(x, np.where(np.arange(1000) == 7, wild, responses))
    assert type(result.encoder.noise) is type(noise)
    assert result.ratio == pytest.approx(clean.ratio, abs=0.02)


def test_the_few_responses_of_a_narrowly_tuned_neuron_are_kept():
    rng = np.random.default_rng(0)
    x = rng.permutation(np.repeat(np.arange(24.0), 3))
    counts = rng.poisson(1 + 60 * (x == 10))
    assert im.efficiency(x, counts).mean_rate == pytest.approx(counts.mean())


def test_trials_that_the_fit_puts_on_the_wrong_side_of_a_step_are_kept():
    step = im.Encoder(FILTER, im.tuning.Staircase([0.3], [0, 1]), noise=0.02)
    for seed in range(3):
        assert not any("left out" in n for n in im.efficiency(*record(step, 2000, seed)).notes)


def test_a_huge_response_to_the_strongest_stimulus_is_kept():
    x = np.append(np.random.default_rng(0).normal(size=999), 5.5)
    assert not im.efficiency(x, np.random.default_rng(1).poisson(np.exp(x))).notes


def test_the_result_repeats_and_saves(tmp_path):
    result = im.efficiency(*record(trials=500))
    im.save(result, tmp_path / "fit.npz")
    assert im.load(tmp_path / "fit.npz") == result == im.efficiency(*record(trials=500))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"responses": np.zeros(200)}, "silent"),
        ({"responses": np.full(200, 3)}, "Every response"),
        ({"responses": np.ones(199)}, "199 responses"),
        ({"responses": np.ones((200, 2))}, "No cell could be fitted"),
        ({"responses": np.r_[np.nan, np.ones(199)]}, "NaN"),
        ({"responses": np.linspace(0, 1, 200), "noise": "poisson"}, "whole counts"),
        ({"responses": np.arange(200) / 3, "stimulus": np.arange(200)}, "without any noise"),
        ({"stimulus": np.ones(200)}, "never changes"),
        ({"stimulus": np.eye(200)}, "two per input"),
        ({"noise": Binomial(2)}, "from 0 to 2"),
        ({"noise": 0}, "zero"),
        ({"noise": custom.Gamma()}, "is 0, which Gamma noise never gives"),
        ({"responses": np.linspace(0, 1, 200), "noise": custom.ScipyPoisson()}, "whole counts"),
        ({"max_rate": 1}, "mean rate is"),
        ({"block": 100}, "block"),
    ],
)
def test_bad_input_is_named(change, message):
    x, counts = record(trials=200)
    with pytest.raises(im.InputError, match=message):
        im.efficiency(**{"stimulus": x, "responses": counts, **change})


def test_the_grasshopper_is_more_regular_than_poisson(data):
    times, amplitude = np.loadtxt(data / "grasshopper" / "grasshopper_stimulus1.txt").T
    spikes = np.loadtxt(data / "grasshopper" / "grasshopper_spike_times1.txt")
    options = {"width": 5000, "history": 15_000, "resolution": 1000}
    result = im.efficiency(*im.bin_recording(spikes, np.log(amplitude), times=times, **options))
    assert result.encoder.noise.variance(np.array(0.5)) < 0.35
    assert result.noise_scores["poisson"] < -0.05
    assert 0 < result.interval[0] < result.ratio < result.interval[1] < 1


def test_windows_and_counts_line_up():
    spikes = [0.55, 0.3, 0.1, 0.5, 0.49, 0.95]
    windows, counts = im.bin_recording(
        spikes, np.arange(10), sampling_rate=10, width=0.2, history=0.1, resolution=0.1
    )
    assert windows.tolist() == [[0, 1, 2], [2, 3, 4], [4, 5, 6], [6, 7, 8]]
    assert counts.tolist() == [1, 2, 2, 0]


def test_uneven_samples_of_two_channels_are_averaged_over_time():
    stimulus = [[1, 10], [2, 20], [4, 40], [8, 80]]
    windows, counts = im.bin_recording([101], stimulus, times=[100, 101, 104, 106], width=4)
    assert windows == pytest.approx(np.array([[1.75, 17.5], [6, 60]]))
    assert counts.tolist() == [1, 0]


def test_a_held_stimulus_stays_discrete():
    shown = np.random.default_rng(0).choice([0.1, 0.7, 1.3], 500)
    windows, counts = im.bin_recording([], np.repeat(shown, 30), sampling_rate=100, width=0.3)
    assert np.array_equal(windows[:, 0], shown)
    assert not counts.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 1}, "either"),
        ({"width": 200, "sampling_rate": 1}, "same unit"),
        ({"width": 0.001, "sampling_rate": 1000}, "outside the stimulus"),
        ({"width": 1, "times": np.zeros(100)}, "increase"),
        ({"width": 1e-9, "sampling_rate": 1}, "limit"),
    ],
)
def test_bad_timing_is_named(options, message):
    with pytest.raises(im.InputError, match=message):
        im.bin_recording([5, 50], np.arange(100), **options)


@pytest.mark.parametrize("seconds", [0.5, 0.3, 2])
def test_rates_score_as_the_counts_that_they_came_from(seconds):
    x, counts = record(trials=500)
    as_counts, as_rates = im.efficiency(x, counts), im.efficiency(x, (counts / seconds).round(2))
    assert as_rates.ratio == pytest.approx(as_counts.ratio, abs=1e-3)
    assert as_rates.encoder.noise.window == pytest.approx(seconds, rel=1e-3)
    assert as_rates.max_rate == pytest.approx(as_counts.max_rate / seconds, rel=1e-3)


def test_a_converters_steps_are_not_spikes():
    x, volts = record(im.Encoder(2, Logistic(amplitude=10, baseline=10), noise=2.0), 2000)
    for responses in (volts.round(1), (4 * volts).round() / 4, 16 * (volts + 100).round()):
        assert isinstance(im.efficiency(x, responses).encoder.noise, Gaussian)
