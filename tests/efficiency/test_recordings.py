"""Gaps, angles and rounded times in `bin_recording`; many cells, pynapple objects and NWB files."""

import datetime

import numpy as np
import pytest
from scipy.special import expit

import infomax as im

RNG = np.random.default_rng(0)
TIMES, X = np.arange(1500) / 10, RNG.standard_normal(1500)
COUNTS = {"on": RNG.poisson(4 * expit(2 * X)), "off": RNG.binomial(3, expit(-3 * X))}
SPIKES = {name: np.repeat(TIMES + 0.05, counts) for name, counts in COUNTS.items()}


@pytest.mark.parametrize("marked", ["missing", "nan", "masked"])
def test_time_with_no_stimulus_is_left_out(marked):
    lost = (TIMES >= 40) & (TIMES < 100)
    stimulus, times = {
        "missing": (X[~lost], TIMES[~lost]),
        "nan": (np.where(lost, np.nan, X), TIMES),
        "masked": (np.ma.masked_array(X, lost), TIMES),
    }[marked]
    windows, counts = im.bin_recording(SPIKES["on"], stimulus, times=times, width=0.1, history=0.2)
    kept = np.r_[2:400, 1002:1500]
    assert np.array_equal(windows, X[kept[:, None] + [-2, -1, 0]])
    assert np.array_equal(counts, COUNTS["on"][kept])


def test_a_stimulus_that_lists_only_its_changes_can_be_held():
    options = {"times": [0, 1, 2, 3, 4, 20, 21], "width": 1}
    assert len(im.bin_recording([], np.arange(7), **options)[0]) == 7
    assert len(im.bin_recording([], np.arange(7), **options, max_gap=np.inf)[0]) == 22


def test_angles_are_averaged_as_angles():
    stimulus = np.c_[[350, 10, 170, 190, 340, 350], np.arange(6)]
    windows = im.bin_recording([], stimulus, sampling_rate=1, width=2, period=[360, None])[0]
    assert windows == pytest.approx(np.array([[0, 0.5], [180, 2.5], [345, 4.5]]))


@pytest.mark.parametrize(("start", "kind"), [(0, "f4"), (500, "f4"), (1.7e9, "f8")])
def test_rounded_times_fall_in_their_own_bins(start, kind):
    ticks, shown = np.sort(RNG.choice(60_000, 2000, replace=False)), RNG.integers(3, size=60_000)
    spikes, times = ((start + each / 1000).astype(kind) for each in (ticks, np.arange(60_000)))
    windows, counts = im.bin_recording(spikes, shown, times=times, width=0.001)
    assert np.array_equal(counts, np.bincount(ticks, minlength=60_000))
    assert np.array_equal(windows[:, 0], shown)


@pytest.mark.parametrize("kind", ["f4", "f8"])
def test_unix_times_that_went_through_float32_are_refused(kind):
    spikes = (1.7e9 + SPIKES["on"]).astype("f4").astype(kind)
    with pytest.raises(im.InputError, match=r"float32.*too coarse"):
        im.bin_recording(spikes, X, times=1.7e9 + TIMES, width=0.1)


def test_many_cells_score_as_each_alone_and_make_one_encoder():
    windows, counts = im.bin_recording({**SPIKES, "dead": []}, X, sampling_rate=10, width=0.1)
    results = im.efficiency(windows, counts)
    assert list(results) == [im.efficiency(X, COUNTS[name]) for name in ("on", "off")]
    assert "silent" in results.skipped["dead"] and "Cell dead was skipped" in repr(results)
    assert results.table["cell"] == ["on", "off", "dead"]
    assert results.table["ratio"][1] == results["off"].ratio and np.isnan(results.table["ratio"][2])
    pair = results.encoder
    assert [pair.noise.neuron(i) for i in (0, 1)] == [im.noise.Poisson(), im.noise.Binomial(3)]
    assert pair.rate(X)[:, 1] == pytest.approx(results["off"].encoder.rate(X))
    alone = [cell.information.bits for cell in results]
    assert max(alone) < im.information(pair, X).bits < sum(alone)
    matrix = im.bin_recording(list(SPIKES.values()), X, sampling_rate=10, width=0.1)[1]
    assert im.efficiency(X, matrix)[1] == results["off"]


def test_history_counts_trials_when_there_are_no_times():
    result = im.efficiency(X, np.roll(COUNTS["on"], 2), history=4)
    assert result.filters[0] == pytest.approx([0, 0, 1, 0, 0], abs=0.06)


def test_pynapple_objects_and_nwb_files(tmp_path):
    nap, pynwb = pytest.importorskip("pynapple"), pytest.importorskip("pynwb")
    stimulus, expected = nap.Tsd(TIMES, X), im.efficiency(X, COUNTS["off"], width=0.1)
    group = nap.TsGroup({3: nap.Ts(SPIKES["on"]), 7: nap.Ts(SPIKES["off"])})
    assert im.efficiency(stimulus, group, width=0.1)[7] == expected
    binned = nap.TsdFrame(TIMES + 0.05, np.c_[COUNTS["on"], COUNTS["off"]], columns=["a", "b"])
    assert im.efficiency(stimulus, binned)["b"].bits_per_second == pytest.approx(
        expected.bits_per_second
    )
    awake = nap.IntervalSet([0, 100], [50, 120])
    for pair in (group.restrict(awake), stimulus), (group, stimulus.restrict(awake)):
        counts = im.bin_recording(*pair, width=0.1)[1][7]
        assert np.array_equal(counts, COUNTS["off"][np.r_[:500, 1000:1200]])

    file = pynwb.NWBFile("two cells", "test", datetime.datetime.now(datetime.UTC))
    file.add_stimulus(pynwb.TimeSeries(name="contrast", data=X, unit="1", timestamps=TIMES))
    for spikes in SPIKES.values():
        file.add_unit(spike_times=spikes)
    with pynwb.NWBHDF5IO(tmp_path / "session.nwb", "w") as writer:
        writer.write(file)
    found = im.efficiency("contrast", tmp_path / "session.nwb", width=0.1)
    assert found[1].ratio == pytest.approx(expected.ratio, abs=0.01)
    with pytest.raises(im.InputError, match=r"no time series 'speed'.*contrast"):
        im.efficiency("speed", tmp_path / "session.nwb", width=0.1)
