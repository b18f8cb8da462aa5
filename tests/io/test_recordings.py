"""Recordings come back whole. Other libraries write them here, and read what we have written."""

import itertools
import struct
import warnings
from contextlib import contextmanager

import edfio
import h5py
import mne
import numpy as np
import pybv
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pymatreader import read_mat
from scipy import io

import infomax as im

NAMES = ["Fp1", "Cz", "Oz"]
X = 20 * np.random.default_rng(0).laplace(size=(2000, 3))
FORMATS = [".edf", ".bdf", ".fif", ".vhdr", ".set"]
SOURCES = [*FORMATS, ".fif.gz", ".fdt"]


@contextmanager
def losing_details():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".* leaves behind the (date|filters|units|subject)")
        warnings.filterwarnings("ignore", "Encountered unsupported non-voltage")
        yield


def save_edf(path, x=X, sfreq=100, more=(), marks=(), unit="uV"):
    kinds = (edfio.Bdf, edfio.BdfSignal) if path.suffix == ".bdf" else (edfio.Edf, edfio.EdfSignal)
    pairs = zip(NAMES, x.T, strict=True)
    signals = [kinds[1](values, sfreq, label=n, physical_dimension=unit) for n, values in pairs]
    signals += [kinds[1](*arguments, **options) for arguments, options in more]
    kinds[0](signals, annotations=[edfio.EdfAnnotation(*m) for m in marks] or None).write(path)
    return path


def save_set(path, x, sfreq, names, events, separate=False, **fields):
    data = x.astype("f4")
    if separate:
        data.tofile(path.with_suffix(".fdt"))
    kinds = ["STIM" if name == "Status" else "EEG" for name in names]
    content = {
        "data": path.with_suffix(".fdt").name if separate else data.T,
        "chanlocs": np.rec.fromarrays([np.array(names, object), kinds], names="labels,type"),
        "event": events,
        **{"nbchan": 1.0 * len(names), "pnts": 1.0 * len(x), "trials": 1.0, "srate": 1.0 * sfreq},
    }
    io.savemat(path, {"EEG": content | fields} if separate else content | fields)
    return path


def save(folder, suffix, x, sfreq, codes, marks):
    """Write EEG in µV, a trigger channel, and marks as (sample, length, text)."""
    path, names = folder / f"x_raw{suffix.replace('fdt', 'set')}", [*NAMES, "Status"]
    seconds = [(start / sfreq, length / sfreq, text) for start, length, text in marks]
    if suffix in (".edf", ".bdf"):
        limits = (0, 65535) if suffix == ".edf" else (-(2**23), 2**23 - 1)
        save_edf(
            path,
            x,
            sfreq,
            [((codes, sfreq), {"label": "Status", "physical_range": limits})],
            seconds,
        )
    elif suffix == ".vhdr":
        events = [
            {"onset": a, "duration": n, "description": t, "type": "Comment"} for a, n, t in marks
        ]
        events = [e | {"description": e["description"].replace(",", r"\1")} for e in events]
        pybv.write_brainvision(
            data=np.vstack([x.T / 1e6, codes]), sfreq=sfreq, ch_names=names, fname_base=path.stem,
            folder_out=folder, events=events, unit=[*["µV"] * 3, "n/a"], resolution=1,
        )  # fmt: skip
    elif suffix in (".set", ".fdt"):
        events = [(text, start + 1.0, 1.0 * length) for start, length, text in marks]
        events = np.array(events, [(name, object) for name in ("type", "latency", "duration")])
        save_set(path, np.column_stack([x, codes]), sfreq, names, events, suffix == ".fdt")
    else:
        info = mne.create_info(names, sfreq, [*["eeg"] * 3, "stim"])
        raw = mne.io.RawArray(np.vstack([x.T / 1e6, codes]), info, first_samp=777)
        raw.set_annotations(mne.Annotations(*zip(*seconds, strict=True))).save(path)
    return path


def opened(path):
    """Return the EEG in µV, the trigger codes and the marks, without infomax."""
    if path.suffix in (".edf", ".bdf"):
        edf = (edfio.read_bdf if path.suffix == ".bdf" else edfio.read_edf)(path)
        values, rate = (
            np.column_stack([s.data for s in edf.signals]),
            edf.signals[0].sampling_frequency,
        )
        marks = [(mark.onset, mark.duration or 0, mark.text) for mark in edf.annotations]
    else:
        raw = mne.io.read_raw(path)
        values = raw.get_data().T * [1e6, 1e6, 1e6, 1e6 if path.suffix == ".set" else 1]
        marks = [
            (m["onset"] - raw.first_time, m["duration"], m["description"]) for m in raw.annotations
        ]
        rate = raw.info["sfreq"]
    texts = (text.removeprefix("Comment/").removeprefix("Bad Interval/") for *_, text in marks)
    marks = {
        (round(a * rate), round(b * rate), t) for (a, b, _), t in zip(marks, texts, strict=True)
    }
    return values[:, :3], values[:, 3].round(6), marks


@pytest.mark.parametrize(("first", "second"), list(itertools.product(SOURCES, FORMATS)))
@settings(max_examples=3, phases=[Phase.generate])
@given(
    sfreq=st.sampled_from([256, 100, 500, 2048]),
    scale=st.sampled_from([1, 300]),
    code=st.integers(1, 65535),
    texts=st.lists(
        st.sampled_from(["a, b", "BAD_x", "geöffnet", "feedback/bad", "1:2"]), min_size=1
    ),
    seed=st.integers(0, 99),
)
def test_values_triggers_and_events_survive_every_pair_of_formats(
    tmp_path_factory, first, second, sfreq, scale, code, texts, seed
):
    folder, rng, length = tmp_path_factory.mktemp("pair"), np.random.default_rng(seed), 2 * sfreq
    x, codes = 20 * rng.laplace(size=(length, 3)) + [0, 4000, -50], np.zeros(length)
    codes[30:33], codes[90] = code, 1
    marks = {(int(rng.integers(length - 9)), int(rng.integers(9)), text) for text in texts}
    marks.add((length - 1, 1, "end"))
    with losing_details():
        data = im.io.read(save(folder, first, x, sfreq, codes, sorted(marks)))
        assert (data.names, data.sfreq) == (tuple(NAMES), pytest.approx(sfreq))
        np.testing.assert_allclose(data.values, x, atol=0.01)
        new = data.values * [1, scale, -scale]
        im.io.write(folder / f"y{second}", new, like=data, annotations=[(5, 8, "BAD_uncleaned")])
    values, found_codes, found = opened(folder / f"y{second}")
    step = np.ptp([*new, *x], axis=0) / (2**16 if second == ".edf" else 2**24)
    assert (np.abs(values - new) <= step + 3e-7 * np.abs(new)).all()
    np.testing.assert_array_equal(found_codes, codes)
    triggers = {".vhdr": "Stimulus/S{:3}", ".set": "{}"}.get(second)
    if triggers and data.path.suffix != second:
        marks |= {(30, 0, triggers.format(code)), (90, 0, triggers.format(1))}
    assert found == marks | {(5, 3, "BAD_uncleaned")}


def edited(path, old, new):
    content = path.read_bytes()
    assert old in content and len(old) == len(new)
    path.write_bytes(content.replace(old, new))
    return path


@pytest.mark.parametrize(
    ("unit", "scale"),
    [
        *((unit, 1) for unit in (b"uv", b"UV", b"microV", "µV".encode(), "μV".encode())),
        *[(b"\xb5V", 1), (b"\x83\xcaV", 1), (b"uV\0\0\0\0\0\0", 1)],
        *[(b"mV", 1e3), (b"mv", 1e3), (b"Volts", 1e6), (b"nV", 1e-3)],
    ],
)
def test_every_spelling_of_a_voltage(tmp_path, unit, scale):
    data = im.io.read(edited(save_edf(tmp_path / "x.edf"), b"uV      ", unit.ljust(8)))
    np.testing.assert_allclose(data.values / scale, X, atol=0.01)
    np.testing.assert_allclose(im.io.to_mne(data).get_data().T * 1e6 / scale, X, atol=0.01)
    im.io.write(tmp_path / "y.edf", 2 * data.values, like=data)
    np.testing.assert_allclose(im.io.read(tmp_path / "y.edf").values / scale, 2 * X, atol=0.02)


def test_headers_and_annotations_against_the_standard(tmp_path):
    path = save_edf(tmp_path / "x.edf", marks=[(3, None, "geXffnet")])
    content = path.read_bytes().replace(b"geX", b"ge\xf6")
    signals = content[256:1280].replace(b".", b",").replace(b"  ", b"\0\0")
    path.write_bytes(
        content[:256] + signals.replace(b"EDF Annotations ", b"EDF Annotations\0") + content[1280:]
    )
    data = im.io.read(path)
    assert data.names == tuple(NAMES) and im.io.to_mne(data).annotations.description == ["geöffnet"]
    np.testing.assert_allclose(data.values, X, atol=0.01)
    im.io.write(tmp_path / "y.edf", data.values / 2, like=data)
    assert (tmp_path / "y.edf").read_bytes()[:1280] == path.read_bytes()[:1280]


@pytest.mark.parametrize("suffix", [".edf", ".bdf"])
def test_gaps_in_time_are_cuts_and_move_no_event(tmp_path, suffix):
    marks = [
        (2, 1, "BAD_move"),
        (12, None, "late"),
        (9.5, 90.7, "long"),
        (13, None, "feedback/bad"),
    ]
    path, form = save_edf(tmp_path / f"x{suffix}", marks=marks), suffix[1:].upper().encode()
    edited(path, form + b"+C", form + b"+D")
    for second in range(10, 20):  # From 10 s on, the clock is 80 s ahead.
        edited(path, b"+%d\x14" % second, b"+%d\x14" % (second + 80))
    data = im.io.read(path)
    assert data.source.bad.tolist() == [[200, 300], [1000, 1000], [1000, 1000]]
    with pytest.warns(im.DataWarning, match="the lengths of the gaps"):
        im.io.write(tmp_path / "y_raw.fif", data.values, like=data)
    found = {
        m["description"]: (m["onset"], m["duration"])
        for m in mne.read_annotations(tmp_path / "y_raw.fif")
    }
    assert (found["late"], found["EDGE boundary"], found["long"][0]) == ((12, 0), (10, 0), 9.5)
    step = 1000 * (np.arange(2000) >= 1000)[:, None]
    im.io.write(tmp_path / f"y{suffix}", X + step, like=data, annotations=[(1500, 1550, "new")])
    new = (edfio.read_bdf if suffix == ".bdf" else edfio.read_edf)(tmp_path / f"y{suffix}")
    assert {(92, None, "late"), (95, 0.5, "new")} < set(new.annotations) and not new.is_continuous
    assert np.abs(im.io.prepare(im.io.read(tmp_path / f"y{suffix}")).values[:]).max() < 250


def test_other_rates_units_and_status_bits_stay_to_the_bit(tmp_path):
    status = 0x1C0000 + 7.0 * (np.arange(2000) % 500 < 9)
    more = [
        ((X[:, 0] / 900, 100), {"label": "x", "physical_dimension": "G"}),
        ((37 + X[:20, 0] / 99, 1), {"label": "Temp", "physical_dimension": "degC"}),
        ((X[:, :2].ravel(), 200), {"label": "Mic"}),
        ((np.arange(2000.0) % 129, 100), {"label": "y", "physical_dimension": "uV"}),
        ((status, 100), {"label": "Status", "physical_range": (-(2**23), 2**23 - 1)}),
    ]
    data = im.io.read(save_edf(tmp_path / "x.bdf", more=more))
    assert data.names == tuple(NAMES)
    im.io.write(tmp_path / "y.bdf", data.values * [1, 1, 5], like=data)
    old, new = (edfio.read_bdf(tmp_path / name).signals for name in ("x.bdf", "y.bdf"))
    assert [
        a.label for a, b in zip(old, new, strict=True) if not np.array_equal(a.data, b.data)
    ] == ["Oz"]
    with pytest.warns(im.DataWarning, match=r"rates of Temp.*status bits.*columns Mic.*x \(G\)"):
        im.io.write(tmp_path / "y_raw.fif", data.values, like=data)
    raw = mne.io.read_raw(tmp_path / "y_raw.fif")
    assert raw.get_channel_types(["x", "Temp", "Status"]) == ["misc", "misc", "stim"]
    np.testing.assert_allclose(raw.get_data("x")[0], X[:, 0] / 900, atol=1e-6)
    assert mne.find_events(raw)[:, 2].tolist() == [7] * 3


@pytest.mark.parametrize(
    ("change", "message"),
    [({"code": 100_001}, "change the values of 'STI 014'"), ({"name": "a" * 17}, "rename")],
)
def test_what_another_format_would_change_is_refused(tmp_path, change, message):
    codes = np.resize([0, 1, 0, change.get("code", 2)], len(X))
    info = mne.create_info(
        [change.get("name", "Fp1"), "Cz", "Oz", "STI 014"], 100, [*["eeg"] * 3, "stim"]
    )
    mne.io.RawArray(np.vstack([X.T / 1e6, codes]), info).save(tmp_path / "x_raw.fif")
    data = im.io.read(tmp_path / "x_raw.fif")
    with pytest.raises(im.InputError, match=f"{message}.*write FIF"):
        im.io.write(tmp_path / "y.edf", data.values, like=data)
    assert [path.name for path in tmp_path.iterdir()] == ["x_raw.fif"]


@pytest.mark.parametrize("layout", ["MULTIPLEXED", "VECTORIZED", "ASCII"])
@pytest.mark.parametrize("scale", [0.5, 1000])
def test_brainvision_keeps_its_text_and_widens_its_integers(tmp_path, layout, scale):
    digital = (10 * X).round().astype("<i2")
    form = "BINARY\r\n[Binary Infos]\r\nBinaryFormat=INT_16"
    if layout == "ASCII":
        layout, form = "MULTIPLEXED", "ASCII\r\n[ASCII Infos]\r\nSkipLines=0"
        np.savetxt(tmp_path / "a.dat", digital, "%d")
    else:
        (digital if layout == "MULTIPLEXED" else digital.T).tofile(tmp_path / "a.dat")
    channels = (
        "[Channel Infos]\r\nCh1=Fp1,,0.1,µV\r\nCh2=Cz,,0.1,uv\r\nCh3=Oz,,0.1\r\n[Comment]\r\n°"
    )
    (tmp_path / "x.vhdr").write_bytes(
        "Brain Vision Data Exchange Header File Version 1.0\r\n[Common Infos]\r\nDataFile=a.dat\r\n"
        f"MarkerFile=x.vmrk\r\nNumberOfChannels=3\r\nSamplingInterval=3906.25\r\n"
        f"DataOrientation={layout}\r\nDataFormat={form}\r\n{channels}".encode("latin-1")
    )
    markers = b"[Marker Infos]\r\nMk1=New Segment,,1,1,0\r\nMk2=Optic,O  1,78,1,2\r\n"
    (tmp_path / "x.vmrk").write_bytes(
        b"Brain Vision Data Exchange Marker File, Version 1.0\r\n" + markers
    )
    data = im.io.read(tmp_path / "x.vhdr")
    np.testing.assert_allclose(data.values, digital / 10)
    im.io.write(tmp_path / "y.vhdr", data.values * [scale, 1, 1], like=data)
    assert (tmp_path / "y.vmrk").read_bytes().endswith(markers)
    assert (tmp_path / "y.vhdr").read_bytes().endswith(channels.encode("latin-1"))
    new = mne.io.read_raw(tmp_path / "y.vhdr")
    assert new.orig_format == ("short" if scale < 1 and "INT" in form else "single")
    np.testing.assert_allclose(
        new.get_data().T * [1e7, 10, 1e7], digital * [float(scale), 1, 1], atol=0.51
    )


@pytest.mark.parametrize("separate", [False, True])
def test_eeglab_keeps_its_fields_but_not_stale_sources(tmp_path, separate):
    events = np.array(
        [("go", 101.0, 0.4, True)], [(n, object) for n in ("type", "latency", "rt", "hit")]
    )
    fields = {"urevent": events, "history": "pop_loadset", "icaact": X.T, "flags": np.array([True])}
    data = im.io.read(save_set(tmp_path / "x.set", X, 100, NAMES, events, separate, **fields))
    im.io.write(tmp_path / "y.set", -data.values, like=data, annotations=[(5, 9, "BAD_x")])
    new = io.loadmat(tmp_path / "y.set", mat_dtype=True)
    new = new["EEG"][0, 0] if separate else new
    assert new["flags"].dtype == new["event"]["hit"][0, 1].dtype == bool and not new["icaact"].size
    assert (new["history"], new["urevent"]["rt"], new["event"]["rt"][0, 1]) == (
        "pop_loadset",
        0.4,
        0.4,
    )
    np.testing.assert_allclose(
        mne.io.read_raw(tmp_path / "y.set").get_data().T * 1e6, -X, rtol=1e-6
    )
    with pytest.warns(im.DataWarning, match="urevent; the history; the events' fields rt, hit"):
        im.io.write(tmp_path / "y_raw.fif", data.values, like=data)


def test_eeglab_in_matlabs_newer_format(tmp_path):
    X.astype("f4").tofile(tmp_path / "x.fdt")
    fields = {"nbchan": 3, "pnts": len(X), "trials": 1, "srate": 100, "icaact": X, "data": "x.fdt"}
    with h5py.File(tmp_path / "x.set", "w", userblock_size=512) as file:
        for name, value in (fields | {"chanlocs": np.zeros(2, "u8")}).items():
            text = isinstance(value, str)
            stored = np.array([*map(ord, value)], "u2")[:, None] if text else np.atleast_2d(value)
            file.create_dataset(name, data=stored).attrs["MATLAB_class"] = np.bytes_(
                "char" if text else "double"
            )
        file["chanlocs"].attrs["MATLAB_empty"] = np.uint8(1)
    with (tmp_path / "x.set").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    data = im.io.read(tmp_path / "x.set")
    assert not im.io.write(
        tmp_path / "other.set", -data.values, like=data, annotations=[(1, 2, "a")]
    )
    new = read_mat(tmp_path / "other.set")
    assert new["data"] == "other.fdt" and not np.size(new["icaact"])
    np.testing.assert_allclose(np.fromfile(tmp_path / "other.fdt", "f4"), -X.ravel(), rtol=1e-6)


@pytest.mark.parametrize(("scale", "form"), [(0.5, "short"), (1000, "single")])
def test_fif_keeps_its_integers_and_its_skipped_buffers(tmp_path, scale, form):
    info = mne.create_info(NAMES, 100, "eeg")
    for channel in info["chs"]:
        channel["cal"] = 1e-7
    raw = mne.io.RawArray(X.T / 1e6, info, first_samp=50).set_meas_date(1_700_000_000)
    raw.set_annotations(mne.Annotations(3, 2, "BAD_ACQ_SKIP")).save(
        tmp_path / "x_raw.fif", fmt="short"
    )
    data = im.io.read(tmp_path / "x_raw.fif")
    im.io.write(
        tmp_path / "y_raw.fif", data.values * [scale, 1, 1], like=data, annotations=[(7, 9, "a")]
    )
    old, new = (mne.io.read_raw(tmp_path / name) for name in ("x_raw.fif", "y_raw.fif"))
    assert (new.orig_format, list(new.annotations)[1:]) == (form, list(old.annotations))
    assert new.info["file_id"]["secs"] == old.info["file_id"]["secs"]
    np.testing.assert_allclose(new.get_data().T, old.get_data().T * [scale, 1, 1], atol=0.51e-7)


def test_a_split_fif_and_the_events_of_a_long_session(tmp_path):
    values = np.tile(X.T / 1e6, 70)
    raw = mne.io.RawArray(values, mne.create_info(NAMES, 2048, "eeg"), first_samp=2048 * 20_000)
    assert len(raw.save(tmp_path / "x_raw.fif", split_size="2MB")) > 1
    data = im.io.read(tmp_path / "x_raw.fif")
    im.io.write(tmp_path / "y_raw.fif", -data.values, like=data, annotations=[(1001, 1002, "a")])
    new = mne.io.read_raw(tmp_path / "y_raw.fif")
    assert mne.events_from_annotations(new)[0][0, 0] - new.first_samp == 1001
    np.testing.assert_allclose(new.get_data(), -values, rtol=1e-6)
    with pytest.raises(im.InputError, match="is a part of"):
        im.io.write(tmp_path / "x_raw-1.fif", data.values, like=data)


@pytest.mark.parametrize("name", ["x-epo.fif", "x.set"])
def test_epochs_stay_epochs(tmp_path, name):
    events = np.column_stack([500 * np.arange(10) + 70, np.zeros(10, int), np.arange(10) % 2 + 1])
    values = X.reshape(10, 200, 3).swapaxes(1, 2) / 1e6
    epochs = mne.EpochsArray(
        values, mne.create_info(NAMES, 100, "eeg"), events, -0.5, {"a": 1, "b": 2}
    )
    (epochs.export if name == "x.set" else epochs.save)(tmp_path / name)
    data, read = (
        im.io.read(tmp_path / name),
        {".fif": mne.read_epochs, ".set": mne.read_epochs_eeglab},
    )
    old = read[data.path.suffix](data.path)
    for out in (tmp_path / "y-epo.fif", tmp_path / f"y{name}"):
        im.io.write(out, X * [1, 2, 3], like=data)
        new = read[out.suffix](out)
        assert (new.tmin, new.event_id, new.events.tolist()) == (
            -0.5,
            old.event_id,
            old.events.tolist(),
        )
        np.testing.assert_allclose(new.get_data(), values * [[1], [2], [3]], rtol=1e-6)
    with pytest.raises(im.InputError, match="epochs' events; write FIF"):
        im.io.write(tmp_path / "y.edf", X, like=data)


@pytest.mark.parametrize("suffix", [".vhdr", ".set"])
def test_positions_are_carried_over(tmp_path, suffix):
    raw = mne.io.RawArray(X.T / 1e6, mne.create_info(["Fp1", "C4", "Oz"], 100, "eeg"))
    raw.set_montage("easycap-M1").save(tmp_path / "x_raw.fif")
    im.io.write(tmp_path / f"y{suffix}", X, like=im.io.read(tmp_path / "x_raw.fif"))
    old, new = (
        [c["loc"][:3] for c in r.info["chs"]]
        for r in (raw, mne.io.read_raw(tmp_path / f"y{suffix}"))
    )
    np.testing.assert_allclose(new, old, atol=1e-6)


def test_other_makers_formats_go_to_fif(tmp_path):
    codes = np.arange(len(X)) % 700 == 5
    header = struct.pack(">i6hi5hih", 4, 2020, 1, 1, 1, 1, 1, 0, 250, 3, 1, 0, 0, len(X), 1)
    samples = np.column_stack([X, codes]).astype(">f4")
    (tmp_path / "egi.raw").write_bytes(header + b"DIN1" + samples.tobytes())
    data = im.io.read(tmp_path / "egi.raw")
    im.io.write(tmp_path / "y_raw.fif", -data.values, like=data)
    expected = np.column_stack([-X / 1e6, codes])
    np.testing.assert_allclose(mne.io.read_raw(tmp_path / "y_raw.fif").get_data().T, expected, 1e-6)
    with pytest.raises(im.InputError, match=r"Cannot write a \.raw file"):
        im.io.write(tmp_path / "y.raw", data.values, like=data)


@pytest.mark.parametrize("suffix", FORMATS)
def test_an_event_at_the_very_end_stays(tmp_path, suffix):
    data = im.io.read(save(tmp_path, ".edf", X, 100, 0 * X[:, 0], [(len(X), 0, "end, at last")]))
    with losing_details():
        im.io.write(tmp_path / f"y{suffix}", -data.values, like=data)
    assert opened(tmp_path / f"y{suffix}")[2] == {(len(X), 0, "end, at last")}


@pytest.mark.parametrize("suffix", [".fif", ".set"])
def test_a_counter_is_neither_fitted_nor_written_as_eeg(tmp_path, suffix):
    count, scale = np.arange(len(X)) % 128.0, {"physical_range": (-300, 300)}
    more = [((count, 100), {"label": "COUNTER", "physical_dimension": "uV", **scale})]
    more += [((0 * count, 100), {"label": "Pz", "physical_dimension": "uV", **scale})]
    data = im.io.read(save_edf(tmp_path / "x.edf", more=more))
    assert data.skipped == {"COUNTER": "index", "Pz": "constant"}
    im.io.write(tmp_path / f"y{suffix}", -data.values, like=data)
    new = mne.io.read_raw(tmp_path / f"y{suffix}")
    assert new.get_channel_types()[3:] == ["misc", "eeg"]
    np.testing.assert_allclose(new.get_data()[3] * 1e6, count, atol=0.01)


@pytest.mark.parametrize("suffix", [".edf", ".vhdr"])
def test_a_type_that_is_left_behind_is_named(tmp_path, suffix):
    info = mne.create_info(NAMES, 100, ["eog", "eeg", "eeg"])
    mne.io.RawArray(X.T / 1e6, info).save(tmp_path / "x_raw.fif")
    data = im.io.read(tmp_path / "x_raw.fif")
    with pytest.warns(im.DataWarning, match=r"the types of Fp1 \(eog\)"):
        im.io.write(tmp_path / f"y{suffix}", data.values, like=data)


@pytest.mark.parametrize("epoched", [False, True])
@pytest.mark.parametrize("suffix", [".fif", ".edf"])
def test_the_format_that_is_advised_for_foreign_names_works(tmp_path, suffix, epoched):
    raw = mne.io.RawArray(X.T / 1e6, mne.create_info(["Stirn ä", "Cz", "Oz"], 100, "eeg"))
    inst = mne.make_fixed_length_epochs(raw, 5, preload=True) if epoched else raw
    inst.export(tmp_path / "x.set")
    data = im.io.read(tmp_path / "x.set")
    advice, out = ("the recording's own", "y.set") if epoched else (r"\.vhdr", "y.vhdr")
    with pytest.raises(im.InputError, match=f"write {advice}"):
        im.io.write(tmp_path / f"y{suffix}", X, like=data)
    im.io.write(tmp_path / out, X, like=data)
    new = (mne.read_epochs_eeglab if epoched else mne.io.read_raw)(tmp_path / out)
    assert new.ch_names == raw.ch_names


def test_an_event_that_fif_cannot_spell_is_refused_for_a_format_that_can(tmp_path):
    data = im.io.read(save_edf(tmp_path / "x.edf", marks=[(1, 0, "глаза")]))
    with pytest.raises(im.InputError, match=r"глаза.*write \.vhdr"):
        im.io.write(tmp_path / "y_raw.fif", X, like=data)
    im.io.write(tmp_path / "y.vhdr", X, like=data)
    assert mne.io.read_raw(tmp_path / "y.vhdr").annotations.description[0] == "Comment/глаза"


@pytest.mark.parametrize("name", ["y.FIF", "y.VHDR", "y.SET"])
def test_a_suffix_in_capitals_that_mne_cannot_open_is_refused(tmp_path, name):
    with pytest.raises(im.InputError, match="in lower case"):
        im.io.write(tmp_path / name, X, sfreq=100)


def test_a_file_that_is_cut_short(tmp_path):
    fif = save(tmp_path, ".fif", X, 100, 0 * X[:, 0], [(1, 1, "a")])
    for path in (fif, save_edf(tmp_path / "x.edf")):
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 + 1])
    with pytest.raises(im.InputError, match="cut short"):
        im.io.read(tmp_path / "x_raw.fif")
    assert "cut short, after 9 records" in str(im.io.read(tmp_path / "x.edf"))


@pytest.mark.filterwarnings("ignore:.* leaves behind")
@pytest.mark.parametrize(
    "pattern", ["b*.bdf", "dc*.bdf", "*.set", "*.sqd", "*.fif", "*.vhdr", "*/**/*.vhdr"]
)
def test_real_files_come_back_as_mne_reads_them(tmp_path, data, pattern):
    path = next((data / "formats").glob(pattern))
    read = {".set": mne.read_epochs_eeglab, ".fif": mne.read_epochs} if pattern == "*.set" else {}
    old, recording = read.get(path.suffix, mne.io.read_raw)(path), im.io.read(path)
    for suffix in {".fif", path.suffix} - {".sqd"}:
        im.io.write(tmp_path / f"y{suffix}", -recording.values, like=recording)
        new = read.get(suffix, mne.io.read_raw)(tmp_path / f"y{suffix}")
        signs = np.where(np.isin(old.ch_names, recording.names), -1, 1)[:, None]
        error = np.abs(new.get_data() - signs * old.get_data()).max(axis=-1)
        assert (error <= 1e-4 * np.abs(old.get_data()).max(axis=-1)).all()
        if read:
            assert np.array_equal(new.events, old.events)
        else:
            assert list(new.annotations.description) == list(old.annotations.description)
            assert np.allclose(new.annotations.onset, old.annotations.onset, atol=1e-4)
