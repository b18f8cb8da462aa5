"""What the commands write replaces the old whole, and never an input."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import infomax as im
from infomax.cli import main

X = np.random.default_rng(0).laplace(size=(500, 2)) @ [[1, 0.5], [0.2, 1]]
FIT = ["ica", "x.npy", "--out", "fit", "--force"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)


def contents(folder="fit"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_result_folder_changes_whole(monkeypatch):
    assert main([*FIT, "--eeglab"]) == 0
    Path("fit/mine.txt").write_text("notes")
    before = contents()

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(im.io, "write_report", interrupt)
        assert main([*FIT, "--components", "1"]) == 130
    assert contents() == before
    assert main([*FIT, "--components", "1", "--no-sources"]) == 0
    assert before.keys() - contents().keys() == {"eeglab.mat", "sources.npy"}


def test_two_runs_do_not_share_a_folder(monkeypatch, capsys):
    statuses, fit = [], im.io.Prepared.fitted

    def intrude(*arguments, **options):
        other = ["capacity", "--noise", "1", "--max-rate", "1", "--out", "fit", "--force"]
        statuses.append(main(other))
        return fit(*arguments, **options)

    monkeypatch.setattr(im.io.Prepared, "fitted", intrude)
    assert (main(FIT), statuses) == (0, [2])
    assert "Another run is writing" in capsys.readouterr().err


def test_force_replaces_no_input(capsys):
    Path("fit").mkdir()
    np.save("fit/sources.npy", X)
    im.save(im.Encoder(1, noise=1), "fit/result.npz")
    before = contents()
    Path("link.npy").symlink_to("fit/sources.npy")
    for command in (["ica", "link.npy"], ["info", "norm", "--encoder", "fit/result.npz"]):
        assert main([*command, "--out", "fit", "--force"]) == 2
        assert "is an input" in capsys.readouterr().err
    assert contents() == before


def test_a_run_that_fails_leaves_no_folder():
    assert main(["ica", "x.npy", "--components", "3", "--out", "a/b"]) == 2
    assert not Path("a").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has other permissions.")
def test_overwriting_keeps_permissions_and_follows_links():
    Path("kept.csv").touch(0o600)
    Path("link.csv").symlink_to("kept.csv")
    im.io.write_table("link.csv", {"x": [1]})
    assert Path("link.csv").is_symlink() and Path("kept.csv").read_text() == "x\n1\n"
    assert Path("kept.csv").stat().st_mode & 0o777 == 0o600


def test_the_scratch_of_a_killed_run_goes_but_not_that_of_a_live_one():
    script = "import os, infomax as im\nwith im.io.staged('.') as w: (w / 'a').touch(); os._exit(1)"
    subprocess.run([sys.executable, "-c", script], check=False)
    (dead,) = Path().glob(".infomax-*/a")
    with im.io.staged(".") as live:
        im.io.write_table("a.csv", {"x": [1]})
        assert live.exists() and not dead.exists()


@pytest.mark.filterwarnings("ignore:.* leaves behind")
@pytest.mark.parametrize("suffix", [".npy", ".mat", ".edf", ".fif", ".vhdr", ".set"])
def test_no_file_is_open_when_it_moves(monkeypatch, suffix):
    import psutil

    from infomax._core import files

    def checked(work, *arguments, move=files._move):
        process = psutil.Process()
        held = [*process.open_files(), *getattr(process, "memory_maps", list)()]
        assert not [each for each in held if work.resolve() in Path(each.path).parents]
        move(work, *arguments)

    monkeypatch.setattr(files, "_move", checked)
    im.io.write(f"a{suffix}", X, sfreq=100)
    im.io.write(f"b{suffix}", 2 * X, like=im.io.read(f"a{suffix}"), annotations=[(1, 2, "a")])
    assert im.io.read(f"b{suffix}").values == pytest.approx(2 * X, abs=1e-3)
