"""Files that survive a crash."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from infomax import InputError
from infomax._core.files import Checkpoint, replacing

PROBLEM = {"method": "newton", "data": np.arange(3.0)}


def run(path, steps, problem=PROBLEM):
    """Count on from where the checkpoint stopped, and return the state that it held."""
    with Checkpoint(path, "count") as checkpoint:
        saved = checkpoint.resume(problem, np.allclose)
        start = saved["step"] if saved else 0
        for step in steps:
            checkpoint.step({"step": start + step})
    return saved


def interrupted():
    yield from (1, 2, 3)
    raise KeyboardInterrupt


def test_a_run_resumes_from_its_last_step_however_it_ended(tmp_path):
    path = tmp_path / "run.npz"
    with pytest.raises(KeyboardInterrupt):
        run(path, interrupted())
    assert run(path, [1, 2]) == {"step": 3}
    assert run(path, [], PROBLEM | {"data": np.arange(3.0) + 1e-12}) == {"step": 5}
    assert list(tmp_path.iterdir()) == [path]


def test_the_first_step_is_written_at_once_and_the_next_only_when_due(tmp_path, monkeypatch):
    path, now = tmp_path / "run.npz", [100.0]
    monkeypatch.setattr("infomax._core.files.time.monotonic", lambda: now[0])
    checkpoint = Checkpoint(path, "count")
    checkpoint.resume(PROBLEM, np.allclose)
    for step, wait, written in [(1, 0, 1), (2, 0.1, 1), (3, 5, 3)]:
        now[0] += wait
        checkpoint.step({"step": step})
        assert run(path, []) == {"step": written}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "adam"}, "other data"),
        ({"data": np.ones(3)}, "other data"),
        ({"data": np.arange(4.0)}, "other data"),
        ({"rank": np.array(2)}, "not a checkpoint of count"),
    ],
)
def test_another_problem_is_refused_and_leaves_the_file_alone(tmp_path, change, message):
    path = tmp_path / "run.npz"
    run(path, [1])
    with pytest.raises(InputError, match=message):
        run(path, [1], PROBLEM | change)
    assert run(path, []) == {"step": 1}


def test_a_bad_path_or_a_damaged_file_is_named(tmp_path):
    (tmp_path / "text").write_text("step 3")
    cases = {3: "path of a file", tmp_path / "no" / "run": "folder", tmp_path / "text": "damaged"}
    for path, message in cases.items():
        with pytest.raises(InputError, match=message):
            Checkpoint(path, "count")


def test_a_failed_write_keeps_the_old_file(tmp_path):
    def write(text):
        with replacing(tmp_path / "notes") as scratch, scratch.open("w") as file:
            file.writelines(text)

    write("old")
    with pytest.raises(KeyboardInterrupt):
        write(map(str, interrupted()))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def note(folder, text):
    with replacing(folder / "notes") as scratch:
        scratch.write_text(text)


@pytest.mark.skipif(os.name == "nt", reason="Windows copies no locked file")
def test_the_next_write_clears_what_a_kill_at_any_step_left(tmp_path):
    (live := tmp_path / "live").mkdir()
    note(live, "old")
    killed = {}

    def copy_before_system_calls(_, event, function):
        """A copy is what a kill leaves: the files, and no lock held."""
        is_system_call = event == "c_call" and function.__module__ == os.name
        if is_system_call and (state := frozenset(live.rglob("*"))) not in killed:
            killed[state] = shutil.copytree(live, tmp_path / str(len(killed)))

    sys.setprofile(copy_before_system_calls)
    try:
        note(live, "new")
    finally:
        sys.setprofile(None)
    assert max(map(len, killed)) >= 3  # The notes, a lock and a scratch folder.
    for folder in killed.values():
        assert (folder / "notes").read_text() in ("old", "new")
        note(folder, "next")
        assert list(folder.iterdir()) == [folder / "notes"]


def test_writers_in_one_folder_leave_each_other_alone(tmp_path):
    def write(number):
        with replacing(tmp_path / str(number)) as scratch:
            scratch.write_text(str(number))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(64)))
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {
        str(n): str(n) for n in range(64)
    }


@pytest.mark.skipif(os.name == "nt", reason="Windows has other permissions and links")
def test_a_checkpoint_keeps_its_link_and_permissions(tmp_path):
    path, link = tmp_path / "run.npz", tmp_path / "link.npz"
    run(path, [1])
    path.chmod(0o600)
    link.symlink_to(path)
    run(link, [1])
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert run(path, []) == {"step": 2}
    assert set(tmp_path.iterdir()) == {path, link}


def test_a_checkpoint_that_would_fill_the_memory_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr("infomax._core.files._MOST_UNPACKED", 10**5)
    np.savez_compressed(tmp_path / "run.npz", step=np.zeros(10**5))
    with pytest.raises(InputError, match="would unpack"):
        Checkpoint(tmp_path / "run.npz", "count")
