"""Files that survive a crash."""

import numpy as np
import pytest

from infomax import InputError
from infomax._core.files import Checkpoint, atomic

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
        with atomic(tmp_path / "notes") as scratch, scratch.open("w") as file:
            file.writelines(text)

    write("old")
    with pytest.raises(KeyboardInterrupt):
        write(map(str, interrupted()))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
