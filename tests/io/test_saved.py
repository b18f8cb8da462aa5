import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

import infomax as im
from tests.results import examples

VERSION_1 = Path(__file__).parents[1] / "saved" / "version-1"


def test_every_kind_of_result_comes_back_equal(tmp_path):
    kinds = {kind for name in im.__all__ if dataclasses.is_dataclass(kind := getattr(im, name))}
    assert {type(result) for result in examples().values()} == kinds
    for name, result in examples().items():
        im.save(result, tmp_path / name)
        loaded = im.load(tmp_path / name)
        assert loaded == result and repr(loaded) == repr(result), name


def test_files_of_version_1_open_whole():
    old = {path.stem: im.load(path) for path in VERSION_1.glob("*.npz")}
    assert {name: type(value) for name, value in old.items()}.items() <= {
        name: type(value) for name, value in examples().items()
    }.items()
    assert len(old) == 15
    assert old["layer"] == examples()["layer"]
    assert old["capacity"].nats == pytest.approx(0.65286881, abs=1e-6)
    assert old["density"](1.5) == pytest.approx(0.13031, abs=1e-4)
    assert old["unmixing"].channels == ("Fz", "µ <b>", "$x$")
    assert old["unmixing"].screening.glitches.tolist() == [[100, 101]]
    assert old["unmixing"].unmixing @ old["unmixing"].mixing == pytest.approx(np.eye(3))
    assert all(repr(value) for value in old.values())


def test_a_function_cannot_be_saved_and_the_old_file_survives(tmp_path):
    path = tmp_path / "neuron.npz"
    im.save(im.Encoder(1, noise=1), path)
    with pytest.raises(im.InputError, match="spline"):
        im.save(im.Encoder(1, np.sin, noise=1), path)
    with pytest.raises(im.InputError, match=r"save\(result, path\)"):
        im.save(path, im.Encoder(1, noise=1))
    assert im.load(path) == im.Encoder(1, noise=1)
    assert list(tmp_path.iterdir()) == [path]


def test_damage_is_an_error_never_another_result(tmp_path):
    path, encoder = tmp_path / "neuron.npz", im.Encoder([1, 2], noise=1)
    im.save(encoder, path)
    whole = path.read_bytes()
    for place in range(0, len(whole), 7):
        flipped = whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]
        for damaged in (whole[:place], flipped):
            path.write_bytes(damaged)
            try:
                assert im.load(path) == encoder
            except im.InputError as error:
                assert "Cannot load" in str(error)


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ({"format": "infomax", "version": 2}, "version 2.*upgrade"),
        ({"format": "other"}, "not written by"),
        ({"format": "infomax", "version": 1, "content": {"array": "objects"}}, "damaged"),
        (
            {"format": "infomax", "version": 1, "content": {"type": "save", "fields": {}}},
            "unknown type",
        ),
    ],
)
def test_foreign_and_newer_files_are_refused(tmp_path, manifest, cause):
    np.savez(tmp_path / "f.npz", manifest=json.dumps(manifest), objects=np.array([{}]))
    with pytest.raises(im.InputError, match=cause):
        im.load(tmp_path / "f.npz")
