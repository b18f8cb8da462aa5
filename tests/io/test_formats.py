"""Arrays, sound, pictures and recordings, against files that their own libraries write and read."""

import pickle

import edfio
import h5py
import mne
import numpy as np
import pytest
import soundfile
import zarr
from PIL import Image
from scipy import io

import infomax as im

X = np.random.default_rng(0).laplace(size=(1250, 3)) / 20


def save_new_mat(path, x):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("x", data=x.T).attrs["MATLAB_class"] = np.bytes_("double")
        file.create_dataset("rate", data=[[100.0]])
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_hdf5(path, x):
    with h5py.File(path, "w") as file:
        file["run/x"] = x


SAVERS = {
    "x.npy": np.save,
    "x.npz": lambda path, x: np.savez(path, x=x, rate=100, names=["a", "b", "c"]),
    "old.mat": lambda path, x: io.savemat(path, {"EEG": {"data": x, "srate": 100}}),
    "new.mat": save_new_mat,
    "x.h5": save_hdf5,
    "x.zarr": zarr.save_array,
}


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("transpose", [False, True])
def test_arrays(tmp_path, name, transpose):
    timed = np.column_stack([np.arange(len(X)) / 100, X])
    SAVERS[name](tmp_path / name, timed.T if transpose else timed)
    data = im.io.read(tmp_path / name, transpose=transpose, lazy=True)
    assert data.skipped == {"0": "time"}
    np.testing.assert_array_equal(data.values[100:200], X[100:200])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(data.values)), X)
    for new in ("y.npy", "y.npz", "y.mat"):
        im.io.write(tmp_path / new, 2 * X, like=data)
        again = im.io.read(tmp_path / new, transpose=transpose, signals_only=False)
        np.testing.assert_array_equal(again.values, timed * [1, 2, 2, 2])


def test_other_variables_are_kept_and_several_matrices_need_a_name(tmp_path):
    io.savemat(tmp_path / "x.mat", {"EEG": {"data": X, "srate": 100}, "other": X[:5]})
    with pytest.raises(im.InputError, match=r"--variable: EEG/data \(1250, 3\), other"):
        im.io.read(tmp_path / "x.mat")
    data = im.io.read(tmp_path / "x.mat", variable="EEG.data")
    im.io.write(tmp_path / "y.mat", -X, like=data)
    saved = io.loadmat(tmp_path / "y.mat", simplify_cells=True)
    assert saved["EEG"]["srate"] == 100
    np.testing.assert_array_equal(np.vstack([saved["EEG"]["data"], saved["other"]]), [*-X, *X[:5]])


@pytest.mark.parametrize(("name", "error"), [("x.wav", 4e-5), ("x.flac", 4e-5), ("x.ogg", 0.2)])
def test_sound(tmp_path, name, error):
    soundfile.write(tmp_path / name, X, 8000)
    data = im.io.read(tmp_path / name)
    assert (data.kind, data.sfreq) == ("audio", 8000)
    np.testing.assert_allclose(data.values, X, atol=error)
    im.io.write(tmp_path / "same.wav", data.values, like=data)
    np.testing.assert_array_equal(soundfile.read(tmp_path / "same.wav")[0], data.values)
    im.io.write(tmp_path / "loud.wav", 50 * X, like=data)
    np.testing.assert_allclose(soundfile.read(tmp_path / "loud.wav")[0], 50 * X, rtol=1e-6)
    with pytest.raises(im.InputError, match="would clip"):
        im.io.write(tmp_path / "loud.flac", 50 * X, like=data)
    assert not (tmp_path / "loud.flac").exists()


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P", "I;16"])
def test_pictures_are_grey_from_0_to_1(tmp_path, mode):
    grey = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)
    deep = Image.fromarray(grey * np.uint16(257))
    (deep if mode == "I;16" else Image.fromarray(grey).convert(mode)).save(tmp_path / "x.png")
    np.testing.assert_allclose(im.io.read(tmp_path / "x.png").values, grey / 255, atol=1e-9)


@pytest.fixture
def raw():
    trigger = np.zeros(len(X))
    trigger[[10, 700]] = 5, 255
    info = mne.create_info(["Fp1", "Cz", "ECG", "Status"], 100, ["eeg", "eeg", "ecg", "stim"])
    raw = mne.io.RawArray(np.vstack([X.T * 1e-3, trigger]), info, first_samp=300, verbose="error")
    raw.set_meas_date(1_700_000_000)
    return raw.set_annotations(mne.Annotations([1, 4], [0.5, 1], ["go", "BAD_move"]))


FORMATS = [".fif", ".edf", ".bdf", ".vhdr", ".set"]


@pytest.mark.filterwarnings("ignore:Encountered unsupported non-voltage units")
@pytest.mark.parametrize("first", FORMATS)
@pytest.mark.parametrize("second", [".fif", ".edf", ".vhdr"])
def test_recordings_keep_everything_else_through_two_formats(tmp_path, raw, first, second):
    raw.save(tmp_path / "0_raw.fif", verbose="error")
    data = im.io.read(tmp_path / "0_raw.fif")
    assert data.skipped == {"ECG": "ECG channel", "Status": "trigger"}
    im.io.write(tmp_path / f"1{first}", data.values, like=data)
    data = im.io.read(tmp_path / f"1{first}")
    assert (data.names, data.units, data.sfreq) == (("Fp1", "Cz"), ("µV", "µV"), 100)
    np.testing.assert_array_equal(data.source.bad, [[400, 500]])
    np.testing.assert_allclose(data.values, 1e3 * X[:, :2], atol=0.02)

    im.io.write(tmp_path / f"2{second}", 3 * data.values, like=data)
    new = mne.io.read_raw(tmp_path / f"2{second}", verbose="error")
    assert new.ch_names == raw.ch_names
    np.testing.assert_allclose(new.get_data()[:3], 1e-3 * (X * [3, 3, 1]).T, atol=1e-7)
    np.testing.assert_allclose(new.annotations.onset - new.first_time, [1, 4])
    assert [text.split("/")[-1] for text in new.annotations.description] == ["go", "BAD_move"]
    trigger = new.get_data("Status")[0]
    np.testing.assert_allclose(trigger, raw.get_data("Status")[0], atol=1e-3)


@pytest.mark.parametrize(("unit", "scale"), [("mV", 1e3), ("V", 1e6), ("uv", 1), ("", 1)])
def test_edf_with_mixed_rates_and_units_is_written_back_to_the_bit(tmp_path, unit, scale):
    def signal(label, values, rate=125, unit="uV"):
        return edfio.EdfSignal(values, rate, label=label, physical_dimension=unit)

    signals = [signal("EEG Fz", X[:, 0]), signal("EEG Cz", X[:, 1], unit=unit)]
    signals += [signal("Belt", X[::5, 2], 25), signal("Oxygen", X[:, 2], unit="%")]
    edfio.Edf(signals).write(tmp_path / "x.edf")
    data = im.io.read(tmp_path / "x.edf")
    assert data.skipped == {"Belt": "sampled at 25 Hz", "Oxygen": "auxiliary channel"}
    np.testing.assert_allclose(data.values / [1, scale], X[:, :2], atol=1e-4)
    im.io.write(tmp_path / "y.edf", data.values, like=data)
    assert (tmp_path / "y.edf").read_bytes() == (tmp_path / "x.edf").read_bytes()
    im.io.write(tmp_path / "y_raw.fif", data.values, like=data)
    old, new = (mne.io.read_raw(tmp_path / n, verbose="error") for n in ("x.edf", "y_raw.fif"))
    np.testing.assert_allclose(new.get_data(), old.get_data(), rtol=1e-6, atol=1e-14)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mat", ".wav", ".png", ".csv", *FORMATS])
def test_damaged_files_are_refused_by_name(tmp_path, suffix):
    (tmp_path / f"x{suffix}").write_bytes(bytes(range(256)) * 3)
    with pytest.raises(im.InputError, match=f"x{suffix}"):
        im.io.read(tmp_path / f"x{suffix}")


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "x.npz", x=X, notes=np.array([{}], object))
    np.testing.assert_array_equal(im.io.read(tmp_path / "x.npz").values, X)
    np.save(tmp_path / "x.npy", np.array([{}], object))
    with pytest.raises(im.InputError, match="object"):
        im.io.read(tmp_path / "x.npy")
