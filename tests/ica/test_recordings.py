"""Recordings as they come: each fault must cost nothing against the clean data."""

import edfio
import numpy as np
import pytest

import infomax as im
from tests.mixtures import leak, mixture

X, SOURCES = mixture()
WIDE, _ = mixture(n_channels=8)
N = len(X)


@pytest.fixture(scope="module")
def clean():
    return leak(im.ica(X).transform(X), SOURCES)


def referenced(x):
    return x - x.mean(axis=1, keepdims=True)


def interpolated(x):
    return np.column_stack([x, x @ [0.4, 0.3, 0.2, 0.1]])


def as_edf(x):
    """Round each channel to 16 bits over a range of its own."""
    return np.column_stack([edfio.EdfSignal(channel, 1).data for channel in x.T])


def noisy(x):
    x = x.copy()
    x[:, 2] += 1e4 * np.random.default_rng(1).normal(size=len(x))
    return x


DEFICIENT = {
    "referenced": referenced(mixture(n_channels=5)[0]),
    "interpolated": interpolated(X),
    "duplicated": X[:, [0, 1, 2, 3, 1]],
    "flat": np.insert(X, 2, 7.3, axis=1),
    "wide": WIDE,
}
STORED = {
    "float64": lambda x: x,
    "float32": lambda x: (x + 500).astype(np.float32),
    "float32 in volts": lambda x: x.astype(np.float32).astype(float) * 1e-6,
    "rounded": lambda x: np.round(300 * x).astype(np.int16),
    "truncated": lambda x: (300 * x).astype(np.int16),
    "edf": as_edf,
    "edf in mixed units": lambda x: as_edf(x) * np.logspace(-15, 4, x.shape[1]),
    "text": lambda x: np.round(x, 3),
}


def check(fit, x, clean, kept=slice(None)):
    sources = fit.transform(x)
    assert leak(sources[kept], SOURCES[kept]) < 1.5 * clean + 1e-4
    assert np.array_equal(fit.remove(x, []), x)
    projected = fit.inverse_transform(sources)
    np.testing.assert_allclose(fit.transform(projected)[kept], sources[kept], atol=1e-3)
    return projected


@pytest.mark.parametrize("stored", STORED)
@pytest.mark.parametrize("fault", DEFICIENT)
def test_hidden_rank(fault, stored, clean):
    x = STORED[stored](DEFICIENT[fault])
    fit = im.ica(x)
    assert (fit.rank, fit.n_components, fit.screening.n_left_out) == (4, 4, 0)
    assert fit.screening.flat.tolist() == [2] * (fault == "flat")
    error = np.abs(check(fit, x, clean) - x).max(axis=0)
    assert (error <= 0.02 * x.std(axis=0) + 1e-12 * np.abs(x).max(axis=0)).all()


@pytest.mark.parametrize(
    "x",
    [
        X * np.logspace(-15, 4, 4),
        X * 1e-200,
        X * 1e200,
        X + np.array([1e9, -1e6, 4000, 0]),
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X.astype(">f8"),
        X.astype(np.float16),
        np.round(500 * X + 30_000).astype(np.uint16),
        np.round(X * 32767 / np.abs(X).max()).astype(np.int16),
    ],
)
def test_units_offsets_and_layouts(x, clean):
    x = x.view()
    x.flags.writeable = False
    fit = im.ica(x)
    assert fit.rank == 4
    check(fit, x, clean)


@pytest.mark.parametrize("n_components", [None, 4, 0.999])
def test_one_very_noisy_channel(n_components, clean):
    x = noisy(WIDE)
    fit = im.ica(x, n_components)
    assert fit.rank == 5
    check(fit, x, clean)


def test_reduction_ignores_units_unless_told_not_to(clean):
    x = WIDE + 1e-3 * np.random.default_rng(1).normal(size=WIDE.shape)
    scaled = x * np.logspace(-15, 4, 8)
    check(im.ica(scaled, 4), scaled, clean)

    plain = im.ica(x, 2, standardise=False)
    axes = np.linalg.eigh(np.cov(x.T))[1][:, -2:]
    np.testing.assert_allclose(plain.mixing @ plain.unmixing, axes @ axes.T, atol=1e-9)


def test_a_moderately_noisy_channel_takes_no_component(clean):
    rng = np.random.default_rng(1)
    x = WIDE + 0.01 * rng.normal(size=WIDE.shape)
    x[:, 2] += 3 * rng.normal(size=N)
    check(im.ica(x, 4), x, clean)


@pytest.mark.parametrize("saved", [3, 4, 5, 6, "joined"])
def test_rounding_that_varies_is_no_source(saved):
    rng = np.random.default_rng(0)
    x = 20 * rng.laplace(size=(6000, 4)) @ rng.normal(size=(4, 6))
    if saved == "joined":
        x = np.vstack([np.round(x[:2500], 1), 0.137 * np.round(x[2500:] / 0.137) + 0.03])
    else:
        x = np.char.mod(f"%.{saved}g", x).astype(float)
    assert im.ica(x, tuning="logistic").rank == 4


def test_coarse_rounding_is_told_from_whole_number_mixtures():
    assert im.ica(np.round(2 * WIDE)).rank == 4
    counts = np.random.default_rng(0).poisson(2, (N, 2))
    assert im.ica(counts @ [[3, 2], [4, 3]], tuning="logistic").rank == 2


def test_a_thin_whole_number_mixture_of_many_counts_keeps_its_rank():
    rng = np.random.default_rng(0)
    mixing = min(
        (rng.integers(0, 4, (16, 16)) for _ in range(20)), key=lambda a: 1 / np.linalg.cond(a)
    )
    fit = im.ica(rng.poisson(2, (N, 16)) @ mixing, 2, tuning="logistic")
    assert fit.rank == 16 and not fit.screening.rounding.any()


def test_a_weak_source_above_the_rounding_is_kept():
    x = np.round((SOURCES * [300, 300, 300, 5]) @ np.linalg.qr(X[:4])[0])
    assert im.ica(x).rank == 4


def test_rounded_reference_of_whole_numbers():
    """Every channel then has the same rounding error, which adds up along the reference."""
    x = np.round(10 * mixture(n_sources=24)[0])
    assert im.ica(np.round(referenced(x)), 3).rank == 23


@pytest.mark.parametrize("size", [100, 1e4, 1e30])
@pytest.mark.parametrize("channels", ["one", "each its own", "all"])
@pytest.mark.parametrize("base", [X, DEFICIENT["referenced"]])
def test_glitches(base, channels, size, clean):
    rng = np.random.default_rng(2)
    rows = np.sort(rng.choice(N, 30, replace=False))
    x = base + 4000
    for row in rows:
        hit = {"one": [1], "each its own": [rng.integers(4)], "all": range(x.shape[1])}[channels]
        pattern = rng.normal(size=len(hit))
        x[row, hit] += size * pattern / np.abs(pattern).max() * base.std(axis=0)[hit]
    fit = im.ica(x)
    assert np.array_equal(np.flatnonzero(fit.screening.left_out), rows)
    assert fit.rank == 4
    check(fit, x, clean, ~fit.screening.left_out)


@pytest.mark.parametrize("share", [0.02, 0.15])
def test_glitches_that_are_common(share):
    rng, (x, sources) = np.random.default_rng(0), mixture(N, 6)
    hit = rng.random(N) < share
    x[hit] += 1000 * rng.normal(size=(hit.sum(), 6))
    fit = im.ica(x)
    assert np.array_equal(fit.screening.left_out, hit)
    assert leak(fit.transform(x)[~hit], sources[~hit]) < 0.01


def test_many_pops_in_every_channel_take_no_components():
    rng, x = np.random.default_rng(0), mixture(60_000)[0]
    rows = np.arange(100, 60_000, 170)
    x[rows, np.arange(len(rows)) % 4] += rng.uniform(500, 1000, len(rows))
    assert np.array_equal(np.flatnonzero(im.screen(x).left_out), rows)


def test_many_spiking_sources_over_faint_noise_are_no_glitches():
    rng = np.random.default_rng(0)
    x = (rng.random((20_000, 16)) < 0.005) @ rng.normal(size=(16, 16))
    assert im.screen(x + 0.003 * rng.normal(size=x.shape)).n_left_out == 0


@pytest.mark.parametrize("count", [2, 5, 150])
@pytest.mark.parametrize("n_channels", [5, 12])
def test_pulses_of_one_pattern_get_a_component_however_few(count, n_channels):
    """Every dimension holds a source already, so the likelihood alone would spread the pulses."""
    rng, pure = np.random.default_rng(count), mixture(20_000, n_channels, seed=count)[0]
    x, rows = pure.copy(), np.linspace(100, 19_900, count).astype(int)
    pattern = 300 * rng.normal(size=n_channels)
    x[rows] += rng.uniform(0.8, 1.2, (count, 1)) * pattern
    fit = im.ica(x)
    assert not fit.screening.left_out[rows].any()
    cleaned = fit.remove(x, np.abs(fit.unmixing @ pattern).argmax())
    assert np.linalg.norm(cleaned[rows] - pure[rows]) < 0.02 * np.linalg.norm(x[rows] - pure[rows])


@pytest.mark.parametrize("length", [1, 2, 3, 7])
@pytest.mark.parametrize("offset", [4000, [90, -70, 20, 0]])
def test_lost_packets(length, offset, clean):
    x, lost = X + offset, (np.arange(100, N, 390)[:, None] + np.arange(length)).ravel()
    x[lost] = 0
    fit = im.ica(x)
    assert np.array_equal(np.flatnonzero(fit.screening.left_out), lost)
    check(fit, x, 2 * clean, ~fit.screening.left_out)


@pytest.mark.parametrize("length", [1, 40])
@pytest.mark.parametrize("stored", ["float64", "rounded"])
@pytest.mark.parametrize("channels", [slice(None), slice(1, 2)])
def test_many_gaps_of_zeros_in_data_with_no_offset(length, stored, channels, clean):
    x, rng = STORED[stored](X.copy()), np.random.default_rng(0)
    length = max(length, 20 * bool(channels.start))
    lost = (rng.random(N // length) < 0.3).repeat(length)
    x[lost, channels] = 0
    fit = im.ica(x)
    assert np.mean(fit.screening.left_out == lost) > 0.999
    check(fit, x, 2 * clean, ~lost)


def test_a_few_lost_samples_near_the_signal():
    x, lost = X + X[:3].sum(axis=0), np.arange(100, N, 150)
    x[lost] = 0
    assert np.array_equal(np.flatnonzero(im.screen(x).left_out), lost)


def test_a_channel_rests_when_the_only_sources_that_reach_it_do():
    for seed in range(5):
        sources = bursts(np.random.default_rng(seed), (20_000, 3))
        sources[:, 2] = np.random.default_rng(seed).uniform(size=20_000)
        assert im.screen(sources @ [[1, 2, 1], [0, 1, 0.5], [0, 0, 0.5]]).n_left_out == 0


def test_packets_that_some_channels_lose(clean):
    x, lost = X + 4000, (np.arange(500, N, 1600)[:, None] + np.arange(4)).ravel()
    x[lost, 1:3] = 0
    fit = im.ica(x)
    assert np.array_equal(np.flatnonzero(fit.screening.left_out), lost)
    check(fit, x, clean, ~fit.screening.left_out)


def test_packets_that_repeat_the_last_row_in_rounded_data():
    x = np.round(30 * X)
    for start in range(100, N, 390):
        x[start : start + 6] = x[start]
    assert im.screen(x).constant.tolist() == [[t, t + 6] for t in range(100, N, 390)]


@pytest.mark.parametrize(("size", "start"), [(200, 0), (1e6, 0), (1e4, 9000)])
@pytest.mark.parametrize("slowest", [150, 350])
@pytest.mark.parametrize("n_sources", [3, 10])
def test_an_amplifier_that_settles(size, start, slowest, n_sources):
    rng, (x, sources) = np.random.default_rng(0), mixture(20_000, n_sources, seed=1)
    decay = np.exp(-np.arange(9000)[:, None] / rng.uniform(slowest / 3, slowest, n_sources))
    x[start : start + 9000] += size * x.std(axis=0) * rng.normal(size=n_sources) * decay
    fit = im.ica(x)
    kept = ~fit.screening.left_out
    assert not kept[start : start + 100].any() and kept.mean() > 1 - slowest / 800
    assert leak(fit.transform(x)[kept], sources[kept]) < 0.01


TRANSIENTS = {
    "decay": lambda time: np.exp(-time * [1, 1.5, 2, 3]),
    "step": np.ones_like,
    "ringing": lambda time: np.sin(30 * time + np.arange(4)),
}


@pytest.mark.parametrize("shape", TRANSIENTS)
@pytest.mark.parametrize(("start", "stop"), [(0, 2400), (2500, 5700)])
def test_a_transient_that_lasts_for_much_of_the_recording(shape, start, stop, clean):
    x, time = X.copy(), np.linspace(0, 1, stop - start)[:, None]
    x[start:stop] += TRANSIENTS[shape](time) * [400, -300, 200, 500]
    fit = im.ica(x)
    kept = ~fit.screening.left_out
    assert not kept[start:stop].any() and kept.mean() > 0.35
    check(fit, x, 4 * clean, kept)


@pytest.mark.parametrize("size", [25, 70])
def test_a_long_transient_that_is_modest_and_cut_by_the_spikes_of_a_source(size, clean):
    sources = SOURCES.copy()
    sources[3000:5000] += size / 2
    sources[[3600, 4300], 3] -= 2 * size
    x = sources @ np.linalg.lstsq(SOURCES, X)[0]
    fit = im.ica(x)
    assert fit.screening.glitches.tolist() == [[3000, 6000]]
    check(fit, x, 4 * clean, ~fit.screening.left_out)


def test_a_recording_that_drifts_throughout_is_left_to_the_filter(data):
    x = np.asarray(im.io.read(data / "formats" / "dc-coupled.bdf").values[:])
    assert im.screen(x).n_left_out == 1


def test_pops_that_an_average_reference_has_shared_out(clean):
    x, rows = mixture(n_channels=5)[0], np.arange(300, N, 500)
    x[rows, 1] += np.linspace(500, 900, len(rows))
    fit = im.ica(x := referenced(x))
    assert np.array_equal(np.flatnonzero(fit.screening.left_out), rows)
    assert not len(fit.screening.channel_faults)
    check(fit, x, clean, ~fit.screening.left_out)


@pytest.mark.parametrize("share", [0.01, 0.05, 0.15])
@pytest.mark.parametrize("rounded", [False, True])
def test_clipping(share, rounded):
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(40_000, 3)) * rng.lognormal(size=(400, 3)).repeat(100, axis=0)
    x = 1000 * sources @ X[:3, :3]
    rail = np.quantile(np.abs(x), 1 - share)
    x = np.round(x.clip(-rail, rail)) if rounded else x.clip(-rail, rail)
    fit = im.ica(x)
    assert leak(sources @ X[:3, :3] @ fit.unmixing.T, sources) < 0.01
    assert not fit.noise_corrected
    assert np.mean(fit.screening.left_out == (np.abs(x) > rail - 0.5).any(axis=1)) > 0.995
    assert "clipped" in repr(fit) and np.diff(fit.screening.kept).sum() > 39_900


def test_clipped_voices(data):
    soundfile = pytest.importorskip("soundfile")
    voices = np.column_stack([soundfile.read(f, 150_000)[0] for f in sorted(data.glob("speech/*"))])
    x = voices / voices.std(axis=0) @ X[:3, :3]
    for rail in np.quantile(np.abs(x), [0.9, 0.99]):
        assert leak(x @ im.ica(x.clip(-rail, rail)).unmixing.T, voices) < 0.005


@pytest.mark.parametrize("levels", [20, 300, 60_000])
def test_the_ends_of_a_rounded_sine_or_ramp_are_no_rails(levels):
    time = np.arange(200_000)[:, None]
    x = np.hstack([np.sin(time / 7.3), np.random.default_rng(0).uniform(-1, 1, time.shape)])
    assert im.screen(np.round(levels / 2 * x)).n_left_out == 0


def test_given_rounding_replaces_what_the_values_show():
    assert not im.ica(np.round(100 * X), rounding=0).screening.rounding.any()


def test_all_faults_at_once(clean):
    x, rows = DEFICIENT["referenced"].copy(), [0, 777, 5000, 5001, N - 1]
    x[rows, [1, 2, 3, 3, 0]] += 1000
    x[6000:6300] = 0
    x = as_edf(referenced(x) + 300 * np.arange(5)) * np.logspace(-15, 4, 5)
    fit = im.ica(x)
    assert (fit.rank, fit.screening.n_left_out) == (4, 305)
    check(fit, x, clean, ~fit.screening.left_out)


@pytest.mark.parametrize("value", ["zero", "held"])
@pytest.mark.parametrize("base", [X, DEFICIENT["referenced"]])
def test_a_channel_that_is_stuck_at_times(base, value, clean):
    x, stretches = np.round(100 * base + 4000), [[1000, 1100], [5500, N]]
    for start, stop in stretches:
        x[start:stop, 1] = 0 if value == "zero" else x[start, 1]
    fit = im.ica(x, channels=list("abcde")[: x.shape[1]])
    assert (fit.rank, fit.screening.constant.tolist()) == (4, stretches)
    assert "stuck at times: b" in repr(fit)
    check(fit, x, 2 * clean, ~fit.screening.left_out)


def test_a_channel_that_is_stuck_nearly_throughout_is_dropped(clean):
    x = WIDE.copy()
    x[500:, 1] = 9
    fit = im.ica(x)
    assert (fit.rank, fit.screening.n_left_out, fit.screening.flat.tolist()) == (4, 0, [1])
    check(fit, x, clean)


def test_stuck_stretches_are_found_across_blocks():
    x = np.tile(X, (40, 1))
    x[1001:150_003, 2] = 0
    assert im.screen(x).constant.tolist() == [[1001, 150_003]]


@pytest.mark.parametrize("value", ["zero", "held"])
def test_constant_stretches(value, clean):
    x, stretches = X + 4000, [[0, 300], [2000, 2010], [7000, N]]
    for start, stop in stretches:
        x[start:stop] = 0 if value == "zero" else x[start]
    fit = im.ica(x)
    assert fit.screening.constant.tolist() == stretches
    assert fit.screening.kept.tolist() == [[300, 2000], [2010, 7000]]
    assert "1,310 samples constant (0–299, 2000–2009, 7000–7999)" in repr(fit)
    check(fit, x, 2 * clean, ~fit.screening.left_out)


def test_padding_across_blocks_and_longer_than_the_signal():
    x = np.zeros((300_000, 4))
    x[100_000 : 100_000 + N] = X
    assert im.screen(x).kept.tolist() == [[100_000, 100_000 + N]]


def test_padding_after_binary_sources():
    x = np.random.default_rng(0).integers(0, 2, (N, 3)) @ X[:3, :3]
    x[-200:] = 9
    assert im.screen(x).constant.tolist() == [[N - 200, N]]


def bursts(rng, shape):
    ends = np.cumsum(rng.random(shape) < 0.004, axis=0)
    return rng.laplace(size=shape) * (ends % 3 == 1)


GENUINE = {
    "t3": lambda rng, shape: rng.standard_t(3, shape),
    "lognormal": lambda rng, shape: rng.lognormal(size=shape),
    "spikes": lambda rng, shape: rng.normal(size=shape) * (rng.random(shape) < 0.01),
    "spikes over noise": lambda rng, shape: (
        (rng.random(shape) < 0.005) + 1e-3 * rng.normal(size=shape)
    ),
    "pauses": bursts,
    "rectified": lambda rng, shape: np.maximum(rng.normal(size=shape), 0),
    "binary": lambda rng, shape: rng.integers(0, 2, shape),
    "ternary": lambda rng, shape: rng.integers(-1, 2, shape),
    "square waves": lambda rng, shape: np.sign(np.sin(np.arange(shape[0])[:, None] / [7, 23, 60])),
}


@pytest.mark.parametrize("kind", GENUINE)
@pytest.mark.parametrize("mixing", [X[:3, :3], [[1, 1, 0], [1, 2, 1], [0, 1, 2]]])
def test_genuine_sources_are_left_whole(kind, mixing):
    sources = GENUINE[kind](np.random.default_rng(3), (20_000, 3))
    x = sources @ mixing
    fit = im.ica(x)
    assert (fit.rank, fit.screening.n_left_out) == (3, 0)
    assert not fit.screening.rounding.any()
    assert leak(fit.transform(x), sources) < 0.01


@pytest.mark.parametrize("kind", GENUINE)
def test_sources_that_are_already_apart_are_not_taken_for_stuck_channels(kind):
    assert im.screen(GENUINE[kind](np.random.default_rng(3), (20_000, 3))).n_left_out == 0


@pytest.mark.parametrize("rate", [0.0003, 0.002])
def test_a_few_spikes_in_each_source_are_no_glitches(rate):
    rng = np.random.default_rng(0)
    sources = (rng.random((20_000, 3)) < rate) + 1e-3 * rng.normal(size=(20_000, 3))
    assert im.screen(sources @ X[:3, :3]).n_left_out == 0


def test_rounding_steps_are_read_from_the_values():
    steps = np.array([1e-15, 0.003, 0.5, 2]) * X.std(axis=0) / 100
    x = np.round(X * [1e-15, 1, 1, 1] / steps) * steps + np.array([0, 0.1234, -7, 4000])
    np.testing.assert_allclose(im.screen(x).rounding, steps, rtol=1e-6)
    assert not im.screen(X).rounding.any()


def test_screening_carries_over_a_filter():
    raw = np.insert(np.round(100 * DEFICIENT["referenced"]), 0, 3, axis=1)
    raw[500, 1], raw[-50:] = 1e6, 3
    found = im.screen(raw)
    filtered = np.full(raw.shape, np.nan)
    for start, stop in found.kept:
        part = raw[start:stop]
        filtered[start:stop] = part - np.pi / 4 * np.roll(part, 1, axis=0)
    fit = im.ica(filtered, bad=found)
    assert fit.rank == 4
    assert fit.screening == found
    assert im.ica(filtered, bad=found.left_out, rounding=1).rank == 4


def test_bad_samples_have_no_effect():
    mask = np.arange(N) % 1000 < 100
    x = np.where(mask[:, None], np.nan, X)
    expected = im.ica(X[~mask], tuning="logistic", tol=1e-6)
    for bad in (mask, np.flatnonzero(mask), mask.astype(int)):
        fit = im.ica(x, bad=bad, tuning="logistic", tol=1e-6)
        assert fit.objective == pytest.approx(expected.objective, abs=1e-6)
        assert np.array_equal(fit.screening.left_out, mask)
    assert np.array_equal(np.isnan(fit.remove(x, [0])), np.isnan(x))


def read(path):
    return np.column_stack([signal.data for signal in edfio.read_edf(path).signals])


def test_arithmetic_recording_has_rank_18(data):
    fit = im.ica(read(data / "eeg-arithmetic" / "Subject00_1.edf"), 2)
    assert fit.rank == 18
    assert fit.screening.kept.tolist() == [[0, 90_010]]


def test_eye_state_recording_has_four_glitches(data):
    x = np.loadtxt(data / "eeg-eye-state" / "eeg-eye-state.csv", delimiter=",", skiprows=1)
    assert np.flatnonzero(im.screen(x[:, :14]).left_out).tolist() == [898, 10386, 11509, 13179]


def test_blinks_are_kept_and_padding_is_not(data):
    found = im.screen(read(data / "eeg-motor" / "S001R03.edf"))
    assert found.kept.tolist() == [[0, 19_920]]
    np.testing.assert_allclose(found.rounding, 1)


def test_image_patches_are_left_whole():
    from skimage.data import camera

    patches = np.lib.stride_tricks.sliding_window_view(camera(), (6, 6))[::3, ::3]
    fit = im.ica(patches.reshape(-1, 36), 2)
    assert (fit.rank, fit.screening.n_left_out) == (36, 0)
