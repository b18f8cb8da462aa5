"""Arrays, sound and pictures, against files that their own libraries write and read."""

import pickle

import h5py
import numpy as np
import pytest
import soundfile
import zarr
from PIL import Image
from pymatreader import read_mat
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


@pytest.mark.filterwarnings("ignore:y.* leaves behind the other variables")
@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.parametrize("transpose", [False, True])
def test_arrays(tmp_path, name, transpose):
    timed = np.column_stack([np.arange(len(X)) / 100, X])
    SAVERS[name](tmp_path / name, timed.T if transpose else timed)
    data = im.io.read(tmp_path / name, transpose=transpose, lazy=True)
    assert data.skipped == {"0": "time"}
    np.testing.assert_array_equal(data.values[100:200], X[100:200])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(data.values)), X)
    for new in dict.fromkeys(["y.npy", "y.npz", "y.mat", f"y{data.path.suffix}"]):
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


@pytest.mark.parametrize("white", [255, 1023, 65535])
def test_the_white_of_a_pgm_is_1(tmp_path, white):
    pixels = np.array([0, white], ">u2" if white > 255 else "u1")
    (tmp_path / "x.pgm").write_bytes(b"P5 2 1 %d\n" % white + pixels.tobytes())
    assert im.io.read(tmp_path / "x.pgm").values.tolist() == [[0, 1]]


@pytest.mark.parametrize("compress", [False, True])
def test_a_matlab_file_keeps_every_other_byte(tmp_path, compress):
    others = {
        "flags": np.array([True, False]),
        "n": np.int8(3),
        "cells": np.array(["a", 1], object),
    }
    run = {"before": np.array([True]), "x": X.astype("f4"), "after": "µV"}
    io.savemat(tmp_path / "x.mat", {"run": run, **others}, do_compression=compress)
    io.savemat(tmp_path / "others.mat", others, do_compression=compress)
    data = im.io.read(tmp_path / "x.mat")
    im.io.write(tmp_path / "y.mat", -X, like=data)
    assert (tmp_path / "y.mat").read_bytes().endswith((tmp_path / "others.mat").read_bytes()[128:])
    new = io.loadmat(tmp_path / "y.mat", mat_dtype=True)["run"][0, 0]
    assert (new["before"].dtype, new["x"].dtype, new["after"]) == (bool, "f4", "µV")
    np.testing.assert_array_equal(new["x"], -X.astype("f4"))


def test_other_members_and_the_arrays_own_form_are_kept(tmp_path):
    table = np.rec.fromarrays([np.arange(len(X)), *X.T], names="trial,a,b,c")
    np.savez_compressed(tmp_path / "x.npz", table=table, notes=np.array([{"a": 1}], object))
    im.io.write(tmp_path / "y.npz", -X, like=im.io.read(tmp_path / "x.npz"))
    with np.load(tmp_path / "y.npz", allow_pickle=True) as new:
        assert new["notes"].tolist() == [{"a": 1}] and new["table"].dtype == table.dtype
        np.testing.assert_array_equal(new["table"]["b"], -X[:, 1])
    save_new_mat(tmp_path / "x.mat", (1000 * X).astype("i2"))
    im.io.write(tmp_path / "y.mat", 1e6 * X, like=im.io.read(tmp_path / "x.mat"))
    new = read_mat(tmp_path / "y.mat")
    assert new["rate"] == 100 and np.array_equal(new["x"], 1e6 * X)


def test_a_complex_matrix_of_matlab_is_refused(tmp_path):
    save_new_mat(tmp_path / "x.mat", np.rec.fromarrays([X, X], names="real,imag"))
    with pytest.raises(im.InputError, match=r"complex numbers of shape \(1250, 3\)"):
        im.io.read(tmp_path / "x.mat")


def test_an_archive_that_would_fill_the_memory_is_not_read(tmp_path, monkeypatch):
    monkeypatch.setattr("infomax._core.files._MOST_UNPACKED", 10**4)
    np.savez_compressed(tmp_path / "x.npz", x=X)
    np.savez_compressed(tmp_path / "zeros.npz", x=np.zeros((10**5, 2)))
    assert im.io.read(tmp_path / "x.npz").values.shape == X.shape
    for read in (im.io.read, im.load):
        with pytest.raises(im.InputError, match="would unpack"):
            read(tmp_path / "zeros.npz")


def test_an_unknown_format_is_named_as_such(tmp_path):
    (tmp_path / "x.xdf").write_bytes(b"XDF:" + bytes(range(256)))
    with pytest.raises(im.InputError, match="in a format that infomax does not read"):
        im.io.read(tmp_path / "x.xdf")


FORMATS = [".fif", ".edf", ".bdf", ".vhdr", ".set", ".xlsx", ".gdf", ".sqd"]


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
