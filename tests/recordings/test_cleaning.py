"""Cleaning around faults: no channel gets worse, no edge makes a step, nothing goes unmarked."""

import edfio
import mne
import numpy as np
import pytest
from scipy import signal

import infomax as im
from infomax._ica import result as _removal
from infomax.io import _data
from tests import heads

N, SFREQ = 12_000, 256
NAMES = [f"E{number}" for number in range(8)]
RNG = np.random.default_rng(0)
MIXING = RNG.normal(size=(8, 8)) * [60, 8, 8, 6, 6, 4, 4, 3]
SOURCES = signal.lfilter([0.4], [1, -0.9], RNG.laplace(size=(N, 8)), axis=0)
SOURCES[:, 0] = 5 * np.exp(-(((np.arange(N) % 500 - 250) / 40) ** 2))  # Blinks.
SOURCES -= SOURCES.mean(axis=0)
X = SOURCES @ MIXING.T + 100 * np.arange(8)
BLINKS = np.outer(SOURCES[:, 0], MIXING[:, 0])
FIT = im.Unmixing(np.linalg.inv(MIXING), MIXING, X.mean(axis=0), channels=NAMES)


def cleaned(tmp_path, x, components=(0,)):
    im.io.write_table(tmp_path / "x.csv", dict(zip(NAMES, x.T, strict=True)))
    screening = im.io.clean(FIT, tmp_path / "x.csv", tmp_path / "y.csv", components)
    return im.io.read(tmp_path / "y.csv", NAMES).values, screening


def added_steps(x, y):
    """Return how much more each channel changes after cleaning, in the blinks' largest change."""
    more = np.abs(np.diff(y, axis=0)) - np.abs(np.diff(x, axis=0))
    return more.max(axis=0) / np.abs(np.diff(BLINKS, axis=0)).max()


@pytest.mark.parametrize("value", ["held", "rail"])
@pytest.mark.parametrize(("start", "stop"), [(1250, 2740), (0, 760), (11_240, N)])
def test_the_other_channels_are_cleaned_while_one_is_stuck(tmp_path, value, start, stop):
    x = X.copy()
    x[start:stop, 3] = x[start, 3] if value == "held" else 5000
    y, screening = cleaned(tmp_path, x)
    assert screening.faults.tolist() == [[start, stop]]
    assert screening.channel_faults.tolist() == [[3, start, stop]]
    left = np.delete(y - (X - BLINKS), 3, axis=1)[start:stop]
    assert left.std(axis=0).max() < 0.1 * BLINKS.std(axis=0).max()
    assert added_steps(x, y).max() < 1.5


@pytest.mark.parametrize("fault", ["drop-out", "glitch", "clipping", "two stuck in turn"])
def test_edges_make_no_step_however_the_rows_are_cut(tmp_path, monkeypatch, fault):
    x = X.copy()
    if fault == "drop-out":
        x[1250:1600] = x[1250]
    elif fault == "glitch":
        x[1250] += 1e4 * np.cos(np.arange(8))
    elif fault == "clipping":
        x = np.minimum(x, np.quantile(x, 0.99, axis=0))
    else:
        x[1250:1750, 1], x[1700:2260, 5] = x[1250, 1], x[1700, 5]
    y, screening = cleaned(tmp_path, x)
    assert screening.n_left_out and added_steps(x, y).max() < 2
    sound = ~screening.left_out
    assert (y - (X - BLINKS))[sound].std(axis=0).max() < 0.02 * BLINKS.std()

    monkeypatch.setattr(_removal, "_LONGEST_BRIDGE", 256)
    whole = cleaned(tmp_path, x)[0]
    monkeypatch.setattr(_data, "_BLOCK_VALUES", 8 * 301)
    np.testing.assert_allclose(cleaned(tmp_path, x)[0], whole, atol=1e-8)


def test_a_recording_too_long_to_hold_is_written_like_a_short_one(tmp_path, monkeypatch):
    made = heads.parts(seconds=20)
    heads.raw_of(made["brain"] + made["line"]).export(tmp_path / "x.vhdr")
    order = heads.TEN_TWENTY[::-1]
    fit, found = im.Unmixing(np.eye(19), np.eye(19), np.zeros(19), channels=order), []
    for held in (10**9, 0):
        monkeypatch.setattr("infomax.io._writing._HELD_VALUES", held)
        monkeypatch.setattr("infomax.io._data._BLOCK_VALUES", held or 19 * 700)
        im.io.clean(fit, tmp_path / "x.vhdr", tmp_path / "y_raw.fif", ["mains"])
        found.append(im.io.read(tmp_path / "y_raw.fif").values)
    np.testing.assert_allclose(*found, atol=1e-4)
    assert heads.error_of(found[1], made["brain"]) < 0.02


def test_a_lone_pulse_of_a_removed_component_goes_with_it(tmp_path):
    x = X.copy()
    x[3000] += 500 * MIXING[:, 4]
    y, screening = cleaned(tmp_path, x, [4])
    assert screening.n_left_out == 0
    assert np.abs(y - (X - np.outer(SOURCES[:, 4], MIXING[:, 4]))).max() < 0.5
    assert cleaned(tmp_path, x, [0])[1].faults.tolist() == [[3000, 3001]]


def test_a_reduced_fit_amplifies_nothing_that_it_left_out(tmp_path):
    """Without the stuck channel, the seven components are all but dependent."""
    outside = np.linalg.svd(MIXING[:, :7])[0][:, 7]
    mixing = MIXING[:, :7].copy()
    mixing[:, 6] = mixing[:, :6] @ np.full(6, 0.1) + 5 * np.eye(8)[3] + 1e-3 * outside
    x = SOURCES[:, :7] @ mixing.T + 0.1 * np.random.default_rng(1).normal(size=X.shape)
    x[2000:5000, 3] = x[2000, 3]
    fit = im.Unmixing(np.linalg.pinv(mixing), mixing, x.mean(axis=0), channels=NAMES)
    im.io.write_table(tmp_path / "x.csv", dict(zip(NAMES, x.T, strict=True)))
    im.io.clean(fit, tmp_path / "x.csv", tmp_path / "y.csv", [0])
    left = im.io.read(tmp_path / "y.csv", NAMES).values - (x - BLINKS)
    assert np.delete(left[2000:5000], 3, axis=1).std(axis=0).max() < 0.1 * BLINKS.std(axis=0).max()


def test_a_flat_channel_stays_flat_and_spoils_no_other(tmp_path):
    x = X.copy()
    x[:, 3] = 7
    with pytest.warns(im.DataWarning, match="E3"):
        y = cleaned(tmp_path, x)[0]
    assert (y[:, 3] == 7).all()
    assert np.delete(y - (X - BLINKS), 3, axis=1).std(axis=0).max() < 0.1 * BLINKS.std(axis=0).max()


@pytest.mark.filterwarnings("ignore:y.* leaves behind the (date|subject)")
@pytest.mark.parametrize("suffix", ["_raw.fif", ".edf", ".bdf", ".vhdr", ".set"])
@pytest.mark.parametrize("given", ["x.edf", "x_raw.fif"])
def test_what_stays_uncleaned_is_annotated(tmp_path, given, suffix):
    x = X[: 40 * SFREQ].copy()
    x[1251:1702, 3] = x[1251, 3]
    if given == "x.edf":  # Plain EDF, which has no place for annotations yet.
        pairs = zip(NAMES, x.T, strict=True)
        signals = [edfio.EdfSignal(v, SFREQ, label=n, physical_dimension="uV") for n, v in pairs]
        edf = edfio.Edf(signals)
        edf.local_patient_identification = "Ann Example"
        edf.local_recording_identification = "bed 4"
        edf.write(tmp_path / given)
    else:
        info = mne.create_info(NAMES, SFREQ, "eeg")
        mne.io.RawArray(1e-6 * x.T, info, first_samp=77).save(tmp_path / given)
    out = tmp_path / f"y{suffix}"
    im.io.clean(FIT, tmp_path / given, out, [0])
    assert im.io.read(out).source.bad.tolist() == [[1251, 1702]]
    new = mne.io.read_raw(out)
    assert new.annotations.description[-1].endswith("BAD_uncleaned")
    assert np.isnan(new.get_data(0, reject_by_annotation="NaN")).sum() == 1702 - 1251
    if given[1:] == suffix == ".edf":
        edf = edfio.read_edf(out)
        assert edf.reserved == "EDF+C" and edf.local_patient_identification.endswith("Ann Example")
    im.io.clean(FIT, tmp_path / given, out, [])
    assert not len(im.io.read(out).source.bad)


def test_real_pulses_are_removed_from_real_eeg(tmp_path, data):
    raw = mne.io.read_raw(data / "eeg-motor" / "S004R04.edf", preload=True).pick(range(1, 64, 5))
    pure, rows, pattern = raw.get_data(), [900, 7000, 15_000], np.cos(np.arange(13) / 3)
    raw._data[:, rows] += 3e-3 * pattern[:, None]
    raw.save(tmp_path / "x_raw.fif")
    prepared = im.io.prepare(im.io.read(tmp_path / "x_raw.fif"))
    fit = im.ica(prepared.values[:], bad=prepared.screening)
    pulse = np.abs(fit.unmixing @ pattern).argmax()
    im.io.clean(fit, tmp_path / "x_raw.fif", tmp_path / "y_raw.fif", [pulse])
    assert np.abs(mne.io.read_raw(tmp_path / "y_raw.fif").get_data() - pure)[:, rows].max() < 1e-4
