"""A table as people save it gives the same numbers as a clean one, or an error that says why."""

import numpy as np
import openpyxl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import infomax as im

X = np.random.default_rng(0).laplace(size=(40, 3)).round(4) * [1, 1000, 1]
X[:, 1] = X[:, 1].round(1)
NAMES = ("Fp1", "Fp2", "Cz")


def rows(delimiter=",", spell=str, before=lambda n: [], after=lambda n: []):
    cells = ([*before(n), *map(spell, row), *after(n)] for n, row in enumerate(X.tolist()))
    return "".join(delimiter.join(map(str, row)) + "\n" for row in cells)


def comma(value):
    return str(value).replace(".", ",")


def german(value):
    return f"{value:,}".translate(str.maketrans(".,", ",."))


CLEAN = "Fp1,Fp2,Cz\n" + rows()
FORMS = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "runs of spaces": "  Fp1   Fp2  Cz\n" + rows("  ", "{:12}".format),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": "Fp1;Fp2;Cz\n" + rows(";", comma),
    "decimal commas and spaces": "Fp1 Fp2 Cz\n" + rows(" ", comma),
    "quoted decimal commas": "Fp1,Fp2,Cz\n" + rows(",", lambda v: f'"{comma(v)}"'),
    "thousands": "Fp1,Fp2,Cz\n" + rows(",", '"{:,}"'.format),
    "german thousands": "Fp1;Fp2;Cz\n" + rows(";", german),
    "minus signs": CLEAN.replace("-", "−"),
    "byte-order mark": "\ufeff" + CLEAN,
    "comments": "# run 1, 128 Hz\n" + CLEAN.replace("\n", "\n# 1,2,3\n", 3),
    "comments after rows": CLEAN.rstrip() + " # the last\n",
    "header in a comment": "# Fp1 Fp2 Cz\n" + rows(" "),
    "title": "Session 2, 10-20 system\nRate,128\n2024\n\n" + CLEAN,
    "padded title": "Resting state,,\n,,\n" + CLEAN,
    "units": "Fp1,Fp2,Cz\nµV,µV,µV\n" + rows(),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n", 5),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("\n", "\nFp1,Fp2,Cz\n", 4),
    "totals": "name,Fp1,Fp2,Cz\n" + rows(before=lambda n: ["a"]) + "Total,1,2,3\nEnd of file\n",
    "row names of R": '"Fp1" "Fp2" "Cz"\n' + rows(" ", before=lambda n: [f'"{n + 1}"']),
    "index of pandas": ",Fp1,Fp2,Cz\n" + rows(before=lambda n: [n]),
    "dates": "when,Fp1,Fp2,Cz\n" + rows(before=lambda n: [f"2024-03-01 10:00:{n:02}"]),
    "rounded time": "x,Fp1,Fp2,Cz\n" + rows(before=lambda n: [f"{n / 128:.3f}"]),
    "label": "Fp1,Fp2,Cz,eyes\n" + rows(after=lambda n: [n // 15 % 2]),
    "sparse marker": "Fp1,Fp2,Cz,Marker\n" + rows(after=lambda n: [7] * (n == 20)),
    "text": "Fp1,Fp2,Cz,note\n" + rows(after=lambda n: ['"a, ""b"" #1\nc; d"' if n % 9 else ""]),
    "numbered text": "image, Fp1, Fp2, Cz\n" + rows(", ", before=lambda n: [f"photo {n}"]),
    "numbered text and tabs": "image\tFp1\tFp2\tCz\n" + rows("\t", before=lambda n: [f"a {n}"]),
    "comments below text": "who,Fp1,Fp2,Cz\n#me,1,2,3\n"
    + rows(before=lambda n: ["a"]).replace("\n", "\n#b,1,2,3\nSubtotal,1,2,3\n", 2),
    "events": "Fp1,Fp2,Cz,Elements\n" + rows().replace("\n", "\n,,,/muse/elements/blink\n", 30),
    "remarks beyond the columns": CLEAN.replace("0.0913", "0.0913,moved, twice"),
    "names in a title": "title:a, sampling:128, labels:Fp1 Fp2 Cz, chan:3, units:emotiv\n" + rows(),
    "names in a comment": "# Channels: Fp1, Fp2, Cz\n# Rate: 128\n" + rows(),
    "numbers after #": "id,Fp1,Fp2,Cz\n" + rows(before=lambda n: [f"run1 #{n}"]),
    "colours": "Fp1\tFp2\tCz\tink\tside\n" + rows("\t", after=lambda n: ["#ff0000", n % 2]),
    "long preamble": "# gain: 1\n" * 3000 + CLEAN,
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "other units": "Fp1,Fp2,Cz,x\nuV,uV,uV,g\n" + rows(after=lambda n: [np.sin(n)]),
    "heart": "Fp1,Fp2,Cz,ECG\n" + rows(after=lambda n: [np.sin(n)]),
}


@pytest.fixture
def read(tmp_path):
    def read(text, *columns, encoding="utf-8", **options):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return im.io.read(tmp_path / "table.csv", *columns, **options)

    return read


@pytest.mark.filterwarnings("ignore:new.tsv leaves behind the rows")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_read_and_written_back_as_the_clean_one(read, tmp_path, form):
    data = read(FORMS[form])
    assert data.names == NAMES
    np.testing.assert_array_equal(data.values, X)
    for name in ("new.csv", "new.tsv"):
        im.io.write(tmp_path / name, X / 3, like=data)
        again = im.io.read(tmp_path / name)
        np.testing.assert_array_equal(again.values, X / 3)
        assert (again.names, again.skipped) == (NAMES, data.skipped)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_and_all_else_survive_writing(read, tmp_path, encoding):
    text = "Übung\r\n# 3 µV\r\nt;Fp1 (µV);Fp2;Cz;who\r\n"
    text += rows(";", comma, lambda n: [f"{n:03}"], lambda n: ["José"]).replace("\n", "\r\n")
    data = read(text, encoding=encoding)
    assert data.names[0] == "Fp1 (µV)"
    new = data.values.copy()
    new[0, 0] = 7.25
    im.io.write(tmp_path / "new.csv", new, like=data)
    assert (tmp_path / "new.csv").read_bytes() == text.replace(comma(X[0, 0]), "7,25").encode(
        encoding
    )


@pytest.mark.parametrize("header", ["", "0,1,2\n", "My recording\n"])
def test_without_names_no_row_is_lost_or_invented(read, header):
    data = read(header + rows())
    assert data.names == ("0", "1", "2")
    np.testing.assert_array_equal(data.values, X)


def test_a_header_of_numbers_is_noted_and_a_lone_comma_is_seen(read):
    data = read("400,450,500\n" + rows())
    assert data.names == ("400", "450", "500") and "skipped as the header" in data.notes[0]
    whole = "1;2\n2;1\n" * 2000
    assert read(f"a;b\n{whole}7,5;2\n{whole}", "a").values.max() == 7.5
    with pytest.raises(im.InputError, match="may group thousands"):
        read(f"a;b\n{whole}7,500;2\n{whole}")


def test_a_word_that_starts_with_a_hash_hides_no_column(read):
    assert read("Ch1 #1,Ch2 #2,Ch3 #3\n" + rows()).names == ("Ch1 #1", "Ch2 #2", "Ch3 #3")
    for cell in ("\t#ff0000\t", "\t#1 left\t", "\t#\t", ",run 1 #2 left,"):
        text = "".join(f"{a}{cell}{b}{cell[0]}{c}\n" for a, b, c in X)
        np.testing.assert_array_equal(read(text).values, X)


@pytest.mark.parametrize(("spell", "cell"), [(comma, "1.125"), (str, "1,125")])
def test_a_cell_with_the_other_decimal_mark_is_not_taken_for_thousands(read, spell, cell):
    text = f"a;b;c\n{rows(';', spell)}{cell};1;2\n{rows(';', spell)}"
    with pytest.raises(im.InputError, match=r"line 42, column 'a'.*another decimal mark"):
        read(text)
    assert read(text, decimal=spell(0.5)[1]).values[40, 0] == 1125


def test_spike_times_and_a_timed_stimulus(read):
    spikes = read("# mode: 3\n# intensity (dB): 76.4\n" + "".join(f"{n * n}\n" for n in range(20)))
    np.testing.assert_array_equal(spikes.values[:, 0], np.arange(20) ** 2)
    stimulus = read("".join(f"{50 * n}  {n // 10 % 2}\n" for n in range(400)))
    np.testing.assert_array_equal(stimulus.time, 50 * np.arange(400))
    np.testing.assert_array_equal(stimulus.values[:, 0], np.arange(400) // 10 % 2)


def test_columns_that_are_asked_for_are_given_in_that_order(read):
    text = "Fp1,Fp2,Cz,class\n" + rows(after=lambda n: [n % 2])
    assert read(text).skipped == {"class": "label"}
    assert "class (label)" in str(read(text))
    assert read(text, "class, FP1.").names == ("class", "Fp1")
    assert read(text, ["1-2", 0]).names == ("Fp2", "Cz", "Fp1")
    assert read(text, signals_only=False).names == (*NAMES, "class")


def test_counts_are_not_taken_for_labels(read):
    counts = np.random.default_rng(0).poisson(2, (200, 3))
    text = "".join(f"{n / 10},{a},{b},{c}\n" for n, (a, b, c) in enumerate(counts))
    np.testing.assert_array_equal(read(text).values, counts)


@pytest.mark.parametrize(
    ("text", "decimal", "expected"),
    [
        ("x\n0,05\n1,5\n", None, [[0.05], [1.5]]),
        ("a,b\n0,5\n1,5\n", None, [[0, 5], [1, 5]]),
        ("0,5\n1,5\n", ".", [[0, 5], [1, 5]]),
        ("0,5\n1,5\n", ",", [[0.5], [1.5]]),
        ("1,234;5,678\n2,345;1,111\n", ",", [[1.234, 5.678], [2.345, 1.111]]),
        ("1,234;5,678\n2,345;1,111\n", ".", [[1234, 5678], [2345, 1111]]),
    ],
)
def test_commas_are_settled_by_evidence_or_by_the_option(read, text, decimal, expected):
    np.testing.assert_array_equal(read(text, decimal=decimal).values, expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,5\n1,5\n", "two whole numbers or one with a decimal comma"),
        ("1,234;5,678\n2,345;1,111\n", "may group thousands"),
        ("Fp1,Fp2,Cz\n" + rows(",", comma), "line 1 has 3 names, but the rows below have 6"),
        (CLEAN + "1.5,,2.5\n" + rows(), "line 42, column 'Fp2', is empty"),
        (CLEAN + "1.5,NaN,2.5\n", "line 42, column 'Fp2', holds 'NaN'"),
        (CLEAN + "#N/A,1.5,2.5\n", "line 42, column 'Fp1', holds '#N/A'"),
        (CLEAN + "1.5,2.5,3.5,4.5\n", "line 42 has 4 cells"),
        (CLEAN + "1.5,2.5", "line 42, column 'Cz', is empty"),
        ("Fp1,Fp2,Cz\nabout 1.5,2.5,3.5\n" + rows(), "line 2, column 'Fp1', holds 'about 1.5'"),
        ("1.5x,2.5,3.5\n" + rows(), "line 1, column '0', holds '1.5x'"),
        ("x\nabout 1.5\n2.5\n3.5\n", "line 2, column 'x'"),
        ("a,b,c,d\n" + rows(after=lambda n: [f"{n}.5 mV"]), "column 'd', holds '0.5 mV'"),
        ("stimulus,n\nabout 1.5,2\n2.5,3\n3.5,1\n", "line 2, column 'stimulus'"),
        ("x\n2.5\n3.5\nabout 1.5\n", "line 4, column 'x'"),
        ('x\n2.5\n""\n3.5\n', "line 3, column 'x', is empty"),
        ('x\n""\n2.5\n3.5\n', "line 2, column 'x', is empty"),
        ("x\n\uff11\uff0e\uff15\n2.5\n3.5\n", "line 2, column 'x', holds"),
        ("\uff11\uff0e\uff15\n2.5\n3.5\n", "line 1, column '0', holds"),
        ("image,x\nphoto 0,\nphoto 1,2.5\nphoto 2,3.5\n", "line 2, column 'x', is empty"),
        ("image,x\ncat,2.5\ndog,3.5\nowl,\n", "line 4, column 'x', is empty"),
        ('who,x\na,1.5\n"b,2.5\nc,3.5\n"d,4.5\ne,5.5\n', "line 3 has a quote"),
        ("a,b\n", "no rows of numbers"),
        ("", "is empty"),
    ],
)
def test_faults_name_their_cause(read, text, message):
    with pytest.raises(im.InputError, match=message):
        read(text)


def test_a_gap_in_a_lone_column_is_noted(read):
    data = read("x\n2.5\n\n3.5\n1.5\n\n")
    assert data.values[:, 0].tolist() == [2.5, 3.5, 1.5]
    assert data.notes == ("Line 3, '', was skipped as a gap.",)
    assert "Line 2" in read("x\n\n3.5\n1.5\n").notes[0]
    assert not read("x\n2.5\n3.5\n\n").notes
    assert read('A title\n""\nx\n2.5\n3.5\n').names == ("x",)


def test_a_fault_matters_only_in_a_column_that_is_wanted(read):
    assert read(CLEAN + "1.5,oops,2.5\n", "Fp1,Cz").values.shape == (41, 2)


@pytest.mark.parametrize(
    ("row", "sound"),
    [("1.5,2.5,3.5,4.5", 2), ("1.5,2,5,3.5", 1), ("1,234.5,2.5,3.5", 0), ("1.5,2.5", 0)],
)
def test_a_cell_too_many_or_too_few_spoils_only_the_columns_that_it_may_shift(read, row, sound):
    text = CLEAN + row + "\n" + rows()
    for number, name in enumerate(NAMES):
        if number < sound:
            assert read(text, name).values[40, 0] == [1.5, 2.5][number]
        else:
            with pytest.raises(im.InputError, match="line 42"):
                read(text, name)


@pytest.mark.parametrize(
    ("title", "sfreq"),
    [
        ("%OpenBCI Raw EXG Data\n%Sample Rate = 250.0 Hz", 250),
        ("title:a, sampling:128, subject:b", 128),
        ("# Sampling Rate (Hz):= 1000.00", 1000),
        ("# fs = 2,5 kHz", 2500),
        ("Sampling frequency,512,", 512),
        ("Sampling rate,250,250,250", 250),
        ("# Sampling rate: 1,000 Hz", 1000),
        ("# Sampling rate: 256,000 Hz", 256),
        ("# Sampling rate: 2 048 Hz", 2048),
        ("# fs = 1,024 kHz", 1024),
        ("# fs = 2.5e+02", 250),
        ("# Sampling interval: 4 ms\n# samples: 40\n# firing rate: 20", None),
    ],
)
def test_a_rate_that_the_header_states_is_used(read, title, sfreq):
    assert read(f"{title}\n{CLEAN}").sfreq == sfreq
    assert read(f"{title}\n{CLEAN}", sfreq=7).sfreq == 7


@pytest.mark.parametrize("named", [False, True])
def test_channels_as_rows(read, tmp_path, named):
    def text(x):
        lines = ([name] * named + row for name, row in zip(NAMES, x.T.tolist(), strict=True))
        return "# run 1\n" + "".join(";".join(map(comma, line)) + "\n" for line in lines)

    data = read(text(X), transpose=True)
    assert data.names == (NAMES if named else ("0", "1", "2"))
    np.testing.assert_array_equal(data.values, X)
    im.io.write(tmp_path / "new.csv", X / 7 + 0.01, like=data)
    assert (tmp_path / "new.csv").read_text() == text(X / 7 + 0.01)


def test_a_long_table_is_read_in_blocks_that_lose_no_row(read, monkeypatch):
    monkeypatch.setattr("infomax.io._tables._PARSED", 5000)
    body = rows(before=lambda n: ['"a\nb"' if n == 7 else "c"]).replace("\n", "\n\n") * 100
    data = read("who,Fp1,Fp2,Cz\n" + body)
    np.testing.assert_array_equal(data.values, np.tile(X, (100, 1)))


def test_values_that_were_changed_in_place_are_written(read, tmp_path):
    data = read(CLEAN)
    data.values[:, 1] *= 2
    im.io.write(tmp_path / "new.csv", data.values, like=data)
    np.testing.assert_array_equal(im.io.read(tmp_path / "new.csv").values, X * [1, 2, 1])


def test_a_spreadsheet_keeps_its_other_cells_and_sheets(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], sheet = "Exported in 2024", book.create_sheet("run")
    for row in [["Session 2"], [], [None, "who", *NAMES], *([None, "a", *x] for x in X.tolist())]:
        sheet.append(row)
    sheet["C4"].number_format, book.create_sheet("sums")["A1"] = "0.0", "=SUM(run!C:C)"
    book.save(tmp_path / "x.xlsx")
    data = im.io.read(tmp_path / "x.xlsx")
    assert data.names == NAMES and np.array_equal(data.values, X)
    im.io.write(tmp_path / "y.xlsx", X / 3, like=data)
    new = openpyxl.load_workbook(tmp_path / "y.xlsx")
    assert (new["run"]["A1"].value, new["run"]["C4"].number_format) == ("Session 2", "0.0")
    assert new["sums"]["A1"].value == "=SUM(run!C:C)"
    np.testing.assert_array_equal([row[2:] for row in new["run"].values][3:], X / 3)
    with pytest.raises(im.InputError, match="no sheet 'other'; it has Sheet, run, sums"):
        im.io.read(tmp_path / "x.xlsx", variable="other")


def test_only_the_eeg_of_headsets_is_read(tmp_path):
    rng, count = np.random.default_rng(0), 1000
    sparse = rng.normal(size=count) * (np.arange(count) % 10 == 0)
    held = rng.normal(size=count // 5).repeat(5)
    others = ["Accelerometer_X", "Alpha_TP9", "Analog Channel 0", "IEOG", "EXG1"]
    columns = {name: rng.laplace(size=count) for name in ["EXG Channel 0", "RAW_TP9", *others]}
    im.io.write_table(
        tmp_path / "x.csv", columns | {"a": sparse, "b": held, "c": np.arange(count) % 256}
    )
    assert im.io.read(tmp_path / "x.csv").names == ("EXG Channel 0", "RAW_TP9")


@given(
    st.sampled_from([",", ";", "\t", "|", " ", ", "]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([str, comma, german, "{:.5e}".format, '"{}"'.format]),
    st.sampled_from(["", "photo_{}", "photo {}", '"a, {}"', "2024-03-01T10:00:{:02}"]),
    st.lists(st.sampled_from(["", "# 1,2;3", "Resting state"]), max_size=2),
    st.booleans(),
)
@settings(max_examples=300)
def test_no_mixture_of_habits_is_misread(
    tmp_path_factory, delimiter, ending, spell, label, top, named
):
    assume(
        not ("," in delimiter and spell in (comma, german))
        and (delimiter, label) != (" ", "photo {}")
    )
    path = tmp_path_factory.getbasetemp() / "habits.csv"
    header = delimiter.join(["who"] * bool(label) + list(NAMES)) + "\n"
    body = rows(delimiter, spell, before=lambda n: [label.format(n)] * bool(label))
    path.write_bytes("\n".join([*top, header * named + body]).replace("\n", ending).encode())
    data = im.io.read(path)
    np.testing.assert_array_equal(data.values, X)
    assert data.names == NAMES or not named


def test_names_are_not_formulas_in_what_is_written(read, tmp_path):
    im.io.write_table(tmp_path / "new.csv", {"=A1": ["@x", "-1.5", "b,c"], "n": [-1, 2, 3]})
    assert (tmp_path / "new.csv").read_text() == "'=A1,n\n'@x,-1\n-1.5,2\n\"b,c\",3\n"
    assert im.io.read(tmp_path / "new.csv", "n").skipped == {"=A1": "text"}
    data = read("+A1,Fp2,Cz\n" + rows())
    for name, start in {"new.csv": "+A1,", "new.tsv": "'+A1\t"}.items():
        im.io.write(tmp_path / name, -data.values, like=data)
        assert (tmp_path / name).read_text().startswith(start)
        assert im.io.read(tmp_path / name).names == data.names


@pytest.mark.parametrize(
    ("name", "is_stimulus"),
    [
        *((name, False) for name in ("Trial no.", "onset", "t (µs)", "#", "sweep", "epoch")),
        *((name, True) for name in ("rise time", "block size", "number", "stimulus", "frame1")),
    ],
)
def test_a_stimulus_lacks_only_the_bookkeeping_that_a_recording_lacks(tmp_path, name, is_stimulus):
    rng, path = np.random.default_rng(0), tmp_path / "trials.csv"
    column = rng.integers(5, size=40) if is_stimulus else np.cumsum(rng.integers(1, 5, 40))
    im.io.write_table(path, {"a": rng.random(40), name: column, "b": rng.random(40)})
    assert im.io.read(path).names == ("a", "b")
    assert (name in im.io.read_stimulus(path).names) == is_stimulus


def test_missing_cells_come_as_nan_only_if_asked_for(tmp_path):
    path = tmp_path / "track.csv"
    path.write_text(",".join(NAMES) + "\n" + rows() + "1.5,,2.5\nNaN,3,4\n" + rows())
    with pytest.raises(im.InputError, match=r"line 4[23]"):
        im.io.read(path)
    expected = np.vstack([X, [[1.5, np.nan, 2.5], [np.nan, 3, 4]], X])
    np.testing.assert_array_equal(im.io.read(path, missing=True).values, expected)
