"""`infomax study`, from a folder or a BIDS data set to its cleaned files and tables."""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial

import mne
import mne_bids
import numpy as np
import psutil
import pytest

import infomax as im
from infomax import cli
from infomax._recordings.preparation import Prepared
from infomax._study.workers import Call, Workers, _admitted
from tests.heads import TEN_TWENTY, blinking, error_of, parts, raw_of

SECONDS = 40


def table(path, delimiter=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def rewrite(path, rows, encoding="utf-8", delimiter=","):
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)


def values(path):
    return 1e6 * mne.io.read_raw(path).get_data().T


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """A study of a plain recording, one with bad channels and mains, and a broken file."""
    top, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    (top / "in" / "deep").mkdir(parents=True)
    raw, plain = blinking(1, SECONDS)
    raw.set_montage("easycap-M1").set_annotations(mne.Annotations([3], [1], ["go"]))
    raw.info["description"] = "From the lab."
    raw.save(top / "in" / "007.fif")
    made = parts(2, seconds=SECONDS)
    x = made["brain"] + made["blink"] + made["line"]
    x[:, 2], made["brain"][:, 2] = x[:, 0] + rng.normal(0, 0.3, len(x)), made["brain"][:, 0]
    x[:, 9] += rng.normal(0, 80, len(x))
    raw_of(x).export(top / "in" / "deep" / "=<b>#.edf")
    (top / "in" / "broken.edf").write_bytes(b"0       not a recording")
    (top / "in" / "behaviour.csv").write_text("trial,rt\n1,0.3\n")
    assert cli.main(["study", str(top / "in"), "--out", str(top / "out"), "--jobs", "1"]) == 1
    return top, plain, made["brain"]


@pytest.fixture
def again(first_run, tmp_path, monkeypatch):
    """Run a copy of that study again, without its broken file. `again.fits` counts the fits."""
    shutil.copytree(first_run[0], tmp_path, dirs_exist_ok=True)
    (tmp_path / "in" / "broken.edf").unlink()
    run, fitted = (
        partial(im.io.clean_study, tmp_path / "in", tmp_path / "out", jobs=1),
        Prepared.fitted,
    )
    run.fits = []
    monkeypatch.setattr(Prepared, "fitted", lambda *a, **k: run.fits.append(1) or fitted(*a, **k))
    return run


def test_a_cleaned_file_is_the_brain_and_says_how_it_was_made(first_run):
    top, brain, _ = first_run
    old, new = (mne.io.read_raw(top / name) for name in ("in/007.fif", "out/007-clean_raw.fif"))
    assert error_of(values(top / "out/007-clean_raw.fif"), brain) < 0.2
    assert new.ch_names == TEN_TWENTY and list(new.annotations.description) == ["go"]
    assert new.get_montage() == old.get_montage() and not new.info["custom_ref_applied"]
    own, _, ours = new.info["description"].partition("\nCleaned by infomax study: ")
    said = json.loads(ours)
    assert own == "From the lab." and said["removed"] == [{"component": 0, "label": "blink"}]
    assert said["version"] and said["options"]["tuning"] == "learned"


def test_bad_channels_are_marked_and_only_the_noisy_stay_uncleaned(first_run):
    top, _, brain = first_run
    path = top / "out/deep/=<b>#-clean_raw.fif"
    assert mne.io.read_raw(path).info["bads"] == ["Fp1", "F7", "Cz"]
    assert mne.io.read_raw(path).get_montage().ch_names == TEN_TWENTY
    new, old = values(path), values(top / "in/deep/=<b>#.edf")
    np.testing.assert_allclose(new[:, 9], old[:, 9], atol=1e-3)
    assert error_of(np.delete(new, 9, 1), np.delete(brain, 9, 1)) < 0.3


def test_the_summary_and_the_report_have_every_recording(first_run):
    out = first_run[0] / "out"
    rows = {row["recording"]: row for row in table(out / "summary.csv")}
    assert list(rows) == ["007.fif", "broken.edf", "deep/=<b>#.edf"]
    assert rows["broken.edf"]["status"] == "failed" and "broken.edf" in rows["broken.edf"]["error"]
    row = rows["deep/=<b>#.edf"]
    assert [row[name] for name in ("channels_left_out", "rank", "blink", "line")] == [
        "3",
        "16",
        "1",
        "1",
    ]
    old, new = (
        mne.filter.filter_data(values(path).T, 128, 1, None)
        for path in (first_run[0] / "in/007.fif", out / "007-clean_raw.fif")
    )
    share = float(rows["007.fif"]["variance_removed"])
    assert share == pytest.approx(1 - new.var() / old.var(), abs=0.01)
    page = (out / "report.html").read_text()
    assert 'href="./fits/deep/%3D%3Cb%3E%23/report.html"' in page and "<b>" not in page
    assert page.index("broken.edf") < page.index("007.fif") and "ICLabel (Pion" in page
    assert "Before and after" in (out / row["report"]).read_text()


def test_an_unusual_recording_comes_first(first_run, tmp_path):
    from infomax._study.overview import write_overview
    from infomax._study.record import Record, Settings

    row = Record.load(first_run[0] / "out/fits/007").recordings[0]
    rows = [row | {"recording": f"r{n}.fif", "seconds_left_out": 6 * (n == 4)} for n in range(6)]
    options = {"highpass": None, "find_bad": True, "tuning": "learned"}
    settings = Settings(tmp_path, tmp_path, False, "1", options, {"mne": "", "mne-icalabel": ""})
    judged = write_overview(settings, rows, 0)
    assert [bool(row["unusual"]) for row in judged] == [n == 4 for n in range(6)]
    page = (tmp_path / "report.html").read_text()
    assert page.index("r4.fif") < page.index("r0.fif") < page.index("r5.fif")


def test_only_what_is_missing_or_changed_is_redone(again, tmp_path):
    cleaned = tmp_path / "out/007-clean_raw.fif"
    first, written = cleaned.read_bytes(), cleaned.stat().st_mtime_ns
    assert again().redone == ()
    (tmp_path / "in/007.fif").touch()
    again()
    assert cleaned.stat().st_mtime_ns == written
    cleaned.write_bytes(b"Someone's own work.")
    assert again().redone == ("007.fif",) and cleaned.read_bytes() == first and not again.fits
    (kept,) = tmp_path.glob("out/fits/007/changed-*")
    assert kept.read_bytes() == b"Someone's own work."


@pytest.mark.parametrize("form", [("utf-8", ","), ("utf-8-sig", ";"), ("utf-16", "\t")])
def test_an_edit_overrules_without_a_refit_however_the_table_is_saved(again, tmp_path, form):
    path = tmp_path / "out/components.csv"
    rows = [row | {"why": ""} for row in table(path)]
    rows[0] |= {"remove": "FALSE", "why": "à voir", "recording": "1/7/2024"}
    rewrite(path, rows[::-1], *form)
    assert again().redone == ("007.fif",) and not again.fits
    np.testing.assert_allclose(
        values(tmp_path / "out/007-clean_raw.fif"), values(tmp_path / "in/007.fif"), atol=1e-3
    )
    assert [table(path)[0][name] for name in ("suggested", "remove", "why")] == [
        "yes",
        "no",
        "à voir",
    ]
    assert (
        again().redone == () and "1 of the automatic" in (tmp_path / "out/report.html").read_text()
    )


def test_edits_do_not_pass_to_a_new_fit_and_are_not_lost(first_run, again, tmp_path):
    path = tmp_path / "out/components.csv"
    rows = table(path)
    rows[1]["remove"] = "perhaps"
    rewrite(path, rows)
    with pytest.raises(im.InputError, match="row 3: remove is 'perhaps'"):
        again()
    rows[1]["remove"] = "yes"
    rewrite(path, rows)
    (tmp_path / "in/007.fif").write_bytes(b"For now, unreadable.")
    assert "no longer apply" in again().notes[0]
    blinking(3, SECONDS)[0].save(tmp_path / "in/007.fif", overwrite=True)
    again()
    assert len(again.fits) == 1 and all(row["remove"] == row["suggested"] for row in table(path))
    assert table(tmp_path / "out/components-outdated.csv") == [rows[1] | {"edited": "yes"}]
    (tmp_path / "in/007.fif").unlink()
    shutil.copy(first_run[0] / "in/007.fif", tmp_path / "in/a.fif")
    study = again()
    assert study.recordings[0]["removed"] == 2 and "outputs remain: 007" in study.notes[0]
    assert not (tmp_path / "out/components-outdated.csv").exists()


def test_an_edit_outlasts_other_options_and_holds_for_clean(again, tmp_path):
    rows = table(path := tmp_path / "out/components.csv")
    rows[0] |= {"remove": "no", "label": "Heart"}
    rewrite(path, rows)
    again(remove="line")
    assert again().recordings[0]["removed"] == 0 and table(path)[0]["label"] == "heartbeat"
    words = [tmp_path / "out/fits/007", tmp_path / "in/007.fif", "--out", tmp_path / "x_raw.fif"]
    assert cli.main(["clean", *map(str, words), "--remove", "suggested"]) == 0
    np.testing.assert_array_equal(values(words[3]), values(words[1]))


def test_a_file_in_the_way_is_kept_and_an_empty_channel_is_marked(again, tmp_path):
    raw = blinking(3, SECONDS)[0]
    raw._data[5] = np.nan
    raw.save(tmp_path / "in/b_ica.fif")
    (tmp_path / "out/b_ica-clean_raw.fif").write_bytes(b"mine")
    row = again().recordings[1]
    assert row["bad_channels"] == "flat: F4" and "in the way" in row["notes"]
    assert [file.read_bytes() for file in tmp_path.glob("out/fits/b_ica/changed-*")] == [b"mine"]


def test_other_labels_need_no_refit(again, tmp_path):
    study = again(remove="line")
    assert [(row["blink"], row["line"]) for row in study.recordings] == [(0, 0), (0, 1)]
    assert not again.fits


def test_another_format_replaces_the_first_and_has_its_record_beside_it(again, tmp_path):
    first = values(tmp_path / "out/007-clean_raw.fif")
    again(file_format="vhdr")
    np.testing.assert_allclose(values(tmp_path / "out/007-clean.vhdr"), first, atol=1e-3)
    assert json.loads((tmp_path / "out/007-clean.json").read_text())["removed"][0]["component"] == 0
    assert not any(tmp_path.glob("out/*.fif")) and not again.fits


def test_nothing_of_another_is_overwritten(again, tmp_path):
    shutil.copytree(tmp_path / "in", tmp_path / "second")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/summary.csv").write_text("mine")
    for folder, out, options, message in [
        ("second", "out", {}, "another study"),
        ("in", "mine", {}, "summary.csv exists"),
        ("in", "in", {"force": True}, "holds the recordings"),
        ("in", "in/deep", {"force": True}, "holds the recording"),
        ("mine", "new", {}, "no EEG or MEG"),
        ("in", "new", {"remove": "brain"}, "is no label"),
        ("in", "new", {"montage": "none-such"}, "Cannot use"),
    ]:
        with pytest.raises(im.InputError, match=message):
            im.io.clean_study(tmp_path / folder, tmp_path / out, **options)
    assert (tmp_path / "mine/summary.csv").read_text() == "mine" and not (tmp_path / "new").exists()


def test_a_killed_run_leaves_no_worker_and_ends_with_the_same_files(first_run):
    top = first_run[0]
    command = [sys.executable, "-m", "infomax", "study", top / "in", "--out", top / "killed"]
    fits = [top / "killed" / fit.relative_to(top / "out") for fit in top.glob("out/**/result.npz")]
    with subprocess.Popen([*command, "--jobs", "2"]) as process:
        # By name, since a search would enter scratch folders just as they vanish.
        while not any(fit.exists() for fit in fits):
            assert process.poll() is None
            time.sleep(0.02)
        workers = psutil.Process(process.pid).children()
        process.kill()
    psutil.wait_procs(workers, 10, lambda _: None)
    assert all(not each.is_running() or each.status() == "zombie" for each in workers)
    im.io.clean_study(top / "in", top / "killed", jobs=1)
    assert contents(top / "killed") == contents(top / "out")


def test_a_run_clears_the_scratch_of_a_recording_that_is_done(again, tmp_path):
    home = tmp_path / "out" / "fits" / "007"
    before = contents(home)
    (home / ".infomax-killed").mkdir()
    (home / ".infomax-killed.lock").touch()
    again()
    assert not any(home.glob(".infomax-*")) and contents(home) == before and not again.fits


def test_a_worker_that_dies_takes_only_its_own_call():
    calls = [Call(partial(os._exit, 1), 2), Call(partial(abs, -1), 1), Call(partial(abs, -2), 1)]
    results = dict(Workers([1, 1, 1], 2, None).results(calls))
    assert isinstance(results.pop(0), Exception) and results == {1: 1, 2: 2}


def test_calls_that_run_together_fit_the_memory():
    from concurrent.futures import ThreadPoolExecutor

    held, peaks = [], []

    def work(size):
        held.append(size)
        time.sleep(0.02)
        peaks.append(held.copy())
        held.remove(size)

    calls = [Call(partial(work, size), size) for size in (6, 6, 3, 12, 1, 3)]
    assert len(list(_admitted(calls, partial(ThreadPoolExecutor, 1), 4, 10))) == 6
    assert all(sum(sizes) <= 10 or sizes == [12] for sizes in peaks) and max(map(len, peaks)) > 1


def test_a_cluster_gives_the_same_files(again, tmp_path):
    from distributed import LocalCluster

    paths = list(tmp_path.glob("out/**/*.fif"))
    first = [values(path) for path in paths]
    shutil.rmtree(tmp_path / "out")
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with LocalCluster(processes=False, host="127.0.0.1", protocol="tcp://", **options) as cluster:
        assert not again(scheduler=cluster.scheduler_address).failed
    for path, old in zip(paths, first, strict=True):
        np.testing.assert_allclose(values(path), old, atol=1)


def test_epochs_and_split_files_are_one_recording_each(tmp_path):
    from infomax._study.inputs import jobs_in

    raw, brain = blinking(4, SECONDS)
    (folder := tmp_path / "in").mkdir()
    epochs = mne.make_fixed_length_epochs(raw, 4, preload=True)
    epochs.save(folder / "a-epo.fif")
    epochs.average().save(folder / "a-ave.fif")
    im.io.clean_study(folder, folder / "out", jobs=1)
    new = mne.read_epochs(folder / "out/a-epo-clean-epo.fif")
    np.testing.assert_array_equal(new.events, epochs.events)
    assert error_of(1e6 * np.hstack(new.get_data()).T, brain) < 0.25
    raw.save(folder / "long_raw.fif", split_size=2**20 + 250_000)
    assert (folder / "long_raw-1.fif").exists()
    for name in ("b.fif", "b-1.fif"):
        raw.save(folder / name)
    assert [job.name for job in jobs_in(folder, False)] == ["a-epo", "b-1", "b", "long_raw"]


def test_a_bids_session_shares_a_fit_and_becomes_a_derivative(tmp_path):
    root, out, brains = tmp_path / "bids", tmp_path / "bids/derivatives/infomax", {}
    for run in (1, 2, 3):
        raw, brains[run] = blinking(run, SECONDS // 2, head=5)
        raw.set_montage("easycap-M1").set_annotations(mne.Annotations([1, 5], 1, ["go", "BAD_x"]))
        if run == 2:
            raw._data[:, 1500:1550] = 0
            raw._data[16] += np.random.default_rng(0).normal(0, 8e-5, raw.n_times)
        path = mne_bids.BIDSPath("01", "a", "rest", run=run, datatype="eeg", root=root)
        path = mne_bids.write_raw_bids(raw, path, format="BrainVision", allow_preload=True)
        listing = path.copy().update(suffix="channels", extension=".tsv").fpath
        rows = table(listing, "\t")
        rows[4]["status"], rows[8]["type"] = "bad" if run == 1 else "good", "MISC"
        rewrite(listing, rows, delimiter="\t")
    path.fpath.with_suffix(".eeg").unlink()

    study = im.io.clean_study(root, out, jobs=1)
    assert [row["status"] for row in study.recordings] == ["cleaned", "cleaned", "failed"]
    assert [fit.parent.name for fit in out.glob("fits/*/result.npz")] == ["sub-01_ses-a_eeg"]
    fit = im.load(out / "fits/sub-01_ses-a_eeg/result.npz")
    assert set(TEN_TWENTY) - set(fit.channels) == {"Fz", "C3", "P8"}
    assert study.recordings[0]["seconds_left_out"] == 1
    path.update(root=out, run=2, description="clean")
    new = mne_bids.read_raw_bids(path)
    assert new.info["bads"] == ["Fz", "P8"] and new.get_channel_types("C3") == ["misc"]
    assert list(new.annotations.description) == ["go", "BAD_x", "BAD_uncleaned"]
    assert len(new.get_montage().ch_names) == 18
    picks = [TEN_TWENTY.index(name) for name in fit.channels]
    assert error_of(1e6 * new.get_data(picks)[:, :1500].T, brains[2][:1500, picks]) < 0.25
    said = json.loads(path.fpath.with_suffix(".json").read_text())
    assert said["TaskName"] == "rest" and said["Infomax"]["removed"][0]["label"] == "blink"
    described = json.loads((out / "dataset_description.json").read_text())
    assert described["DatasetType"] == "derivative"
    assert described["GeneratedBy"][0]["Name"] == "infomax"


def test_real_eyes_closed_keep_their_alpha_and_lose_their_mains(data, tmp_path):
    from scipy import signal

    (tmp_path / "in").mkdir()
    shutil.copy(data / "eeg-motor/S004R02.edf", tmp_path / "in")
    im.io.clean_study(tmp_path / "in", tmp_path / "out")
    (hertz, old), (_, new) = (
        signal.welch(values(path)[:9600], 160, nperseg=640, axis=0)
        for path in (tmp_path / "in/S004R02.edf", tmp_path / "out/S004R02-clean_raw.fif")
    )
    alpha, line = (hertz >= 8) & (hertz <= 13), abs(hertz - 60) <= 0.5
    assert new[alpha, 60:63].sum() > 0.95 * old[alpha, 60:63].sum()
    assert new[line].sum() < 0.1 * old[line].sum()


def test_a_note_in_chinese_is_read_as_it_was_written(tmp_path):
    from infomax._recordings import choices

    row = {
        "component": 0,
        "label": "blink",
        "suggested": "yes",
        "remove": "no",
        "why": "劣疵绊拆劣",
    }
    choices.write_rows(path := tmp_path / "components.csv", [row] * 3)
    assert choices.read_rows(path)[0]["why"] == row["why"]
