import json
import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import infomax as im
from infomax.cli import app, main


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    """Run a command that must succeed, and return its JSON."""

    def run(line):
        assert main([*line.split(), "--json"]) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    return run


def test_every_command_has_examples(capsys):
    for command in app.registered_commands:
        name = command.callback.__name__
        assert main([name, "--help"]) == 0
        assert f"  infomax {name}" in capsys.readouterr().out


@pytest.mark.parametrize(("about", "point"), [("mode", "0.38"), ("0.5", "0.5")])
def test_info_expands_about_the_point_given(run, about, point):
    result = run(f"info gamma:20,0,0.02 --noise 0.001 --method peaked --about {about}")
    assert result["notes"] == [f"Expanded about x = {point}."]


def test_info_meets_reference_values(run):
    result = run("info laplace:0,1 --weights 2 --tuning softplus --noise 0.2 --out o")
    assert result["bits"] * math.log(2) == pytest.approx(1.60801971577, abs=1e-7)
    assert im.load("o/result.npz").bits == result["bits"]
    assert "data:image/png;base64," in Path("o/report.html").read_text(encoding="utf-8")
    counts = run("info norm --weights 2 --amplitude 10 --noise poisson")
    assert counts["bits"] * math.log(2) == pytest.approx(0.614813920108, abs=1e-7)
    pair = run("info norm --weights 1;2 --tuning polynomial:0,1 --noise 1 --out pair")
    assert pair["bits"] == pytest.approx(math.log2(6) / 2, abs=1e-3)


def test_capacity_and_tuning_agree_with_info(run):
    limit = run("capacity --noise poisson --max-rate 5 --out limit")
    assert limit["bits"] * math.log(2) == pytest.approx(0.71066461443821, abs=1e-6)
    np.savetxt("x.csv", np.random.default_rng(0).normal(size=2000), header="contrast", comments="")
    best = run("tuning x.csv --noise poisson --max-rate 5 --out best")["information"]["bits"]
    assert best == pytest.approx(limit["bits"], abs=0.01)
    assert run("info x.csv --encoder best/result.npz")["bits"] == pytest.approx(best)


def test_efficiency_of_a_table_and_of_spike_times(run):
    rng = np.random.default_rng(0)
    x = rng.choice([-1.0, 0.5, 1, 2], 3000)
    counts = rng.poisson(2.0 * (x > 0.7))
    np.savetxt("trials.csv", np.c_[x, counts], delimiter=",", header="level,n", comments="")
    table = run("efficiency trials.csv --response n --out o")
    np.savetxt("stimulus.txt", np.c_[np.arange(3000), x])
    np.savetxt("spikes.txt", np.repeat(np.arange(3000) + 0.5, counts), header="spike times")
    spikes = run("efficiency stimulus.txt --spikes spikes.txt --width 1")
    assert table["ratio"] > 0.9
    assert spikes["ratio"] == pytest.approx(table["ratio"], abs=0.01)


def test_efficiency_of_many_cells_with_a_gap_and_an_angle(run):
    rng, times = np.random.default_rng(0), np.arange(3000) / 10
    heading = rng.uniform(0, 360, 3000)
    counts = [rng.poisson(2 + 1.8 * np.cos(np.deg2rad(heading - peak))) for peak in (0, 90)]
    seen = (times < 100) | (times >= 200)
    table = {"delimiter": ",", "comments": ""}
    np.savetxt("track.csv", np.c_[times, heading][seen], header="time,heading", **table)
    spikes = [np.c_[times + 0.05, times * 0 + 7 + i].repeat(n, 0) for i, n in enumerate(counts)]
    np.savetxt("spikes.csv", np.vstack(spikes), header="time,unit", **table)
    line = "efficiency track.csv --spikes spikes.csv --cell-column unit --width 0.1 --period 360"
    cells = run(f"{line} --out o")["cells"]
    expected = im.efficiency(heading[seen], counts[1][seen], period=360, width=0.1)
    assert cells["8"]["bits_per_second"] == pytest.approx(expected.bits_per_second)
    assert Path("o/cells.csv").read_text().splitlines()[2].startswith(f"8,{expected.ratio:.6f}"[:7])
    assert Path("o/report.html").read_text(encoding="utf-8").count("base64,") == 3


def test_efficiency_of_a_movie_with_time_last(run):
    rng = np.random.default_rng(0)
    movie = rng.choice([-1, 1], (4, 5, 2000))
    np.savez("movie.npz", stim=movie, n=rng.poisson(2 + 1.5 * np.roll(movie[1, 3], 1)))
    found = run("efficiency movie.npz --variable stim --response n --history 2 --out o")
    assert found["shape"] == [3, 4, 5]
    assert np.reshape(found["filters"], (3, 4, 5))[1, 1, 3] == pytest.approx(1, abs=0.05)


def test_population_on_images(run):
    Image.fromarray((255 * im.io.sample_photographs()[0][::4, ::4]).astype("u1")).save("a.png")
    result = run(
        "population a.png a.png --neurons 3 --noise 1 --max-variance 2 --patch 3 --patches 2000 "
        "--out o"
    )
    assert np.shape(result["encoder"]["weights"]) == (3, 9)
    assert {path.name for path in Path("o").iterdir()} == {
        *("filters.png", "curves.png", "mosaic.png", "result.npz", "report.html")
    }


def test_demo_gains_information(run):
    result = run("demo")
    assert result["after_bits"] * math.log(2) == pytest.approx(1.2867, abs=0.01)
    assert result["before_bits"] < result["after_bits"] and result["filters_gain_bits"] > 0
    assert Path("infomax-demo/filters.png").is_file()


def test_nothing_is_overwritten_without_force(run, capsys):
    first = run("capacity --noise 1 --max-rate 2 --out o")
    assert main(["capacity", "--noise", "1", "--max-rate", "4", "--out", "o"]) == 2
    assert "--force" in capsys.readouterr().err
    assert im.load("o/result.npz").bits == first["bits"]
    run("capacity --noise 1 --max-rate 4 --out o --force")
    assert im.load("o/result.npz").bits > first["bits"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("info norm", "--noise"),
        ("info norm --noise -1", "negative"),
        ("info norm --noise binomial", "binomial:TRIALS"),
        ("info nope.csv --noise 1", "nope.csv"),
        ("info gamma --noise 1", "gamma:A,LOC,SCALE"),
        ("info norm:0,x --noise 1", "numbers"),
        ("info norm --noise 1 --weights 1,2", "input"),
        ("info norm --noise 1 --encoder a.npz", "--encoder"),
        ("info \x1b[2J.csv --noise 1", r"\x1b[2J"),
        ("capacity --noise 1", "limit"),
        ("capacity --noise 1 --max-rate x", "--max-rate"),
        ("efficiency a.csv", "--response"),
        ("frobnicate", "frobnicate"),
    ],
)
def test_bad_input_is_one_line(line, cause, capsys):
    assert main(line.split()) == 2
    out, err = capsys.readouterr()
    assert not out and err.count("\n") == 1 and cause in err


def test_text_in_a_report_stays_text():
    hostile = "<script>alert(1)</script>"
    section = im.io.Section(hostile, hostile, hostile, [[hostile], [hostile]], b"png", True)
    im.io.write_report("report.html", hostile, [section])
    page = Path("report.html").read_text(encoding="utf-8")
    assert "<script>" not in page and "&lt;script&gt;" in page


def test_patches_are_cut_from_the_images():
    image = np.arange(30.0).reshape(5, 6)
    cut = im.io.patches(image, 2, 50)
    assert (cut - cut[:, :1] == [0, 1, 6, 7]).all() and len(cut) == 50
    assert im.io.contrasts(image, 9, size=3) == pytest.approx(0)
