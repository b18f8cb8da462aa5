import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

import infomax as im
from tests.results import examples


@pytest.fixture
def ax():
    return im.plot.figure().subplots()


@pytest.mark.parametrize(
    ("function", "example"),
    [
        ("tuning", "neuron"),
        ("tuning", "layer"),
        ("tuning", "optimum"),
        ("filters", "population"),
        ("filters", "unmixing"),
        ("information", "approximation"),
        ("density", "density"),
        ("specific_information", "specific"),
        ("capacity", "capacity"),
        ("efficiency", "efficiency"),
        ("filters", "efficiency"),
        ("cells", "efficiencies"),
    ],
)
def test_pictures_are_labelled_and_use_the_axes_given(function, example, ax):
    assert getattr(im.plot, function)(examples()[example], ax=ax) is ax
    assert ax.get_xlabel() and ax.has_data() and not pyplot.get_fignums()
    assert im.io.write_picture(ax.figure).startswith(b"\x89PNG")


@pytest.mark.parametrize("stimulus", [stats.cauchy(), [0, 1, 1, 2] * 9, np.ones(30)])
def test_the_curve_shown_is_the_rate(stimulus, ax):
    neuron = examples()["neuron"]
    x, rate = im.plot.tuning(neuron, stimulus, ax=ax).lines[0].get_data()
    assert rate == pytest.approx(neuron.rate(x))
    assert ax.get_ylim()[1] < 9


def test_information_against_noise_opens_its_own_axes():
    results = [im.information(im.Encoder(1, "linear", noise=b), stats.norm()) for b in (1, 3)]
    ax = im.plot.information_against_noise([1, 3], results)
    assert ax.lines[0].get_ydata() == pytest.approx(np.log2([2, 10 / 9]) / 2)
    pyplot.close(ax.figure)


def test_filters_are_tiled_and_mosaics_count_polarities(ax):
    encoder = im.Encoder(np.diag([2, -3, 1, 1])[:3], noise=1)
    sheet = im.plot.filters(encoder, (2, 2), ax=ax).images[0].get_array()
    assert (sheet[0, 0], sheet[0, 4], sheet[4, 0]) == (1, -1, 1)
    legend = im.plot.mosaic(encoder, (2, 2), ax=ax).get_legend()
    assert [text.get_text() for text in legend.texts] == ["2 ON", "1 OFF"]
    with pytest.raises(im.InputError, match="shape"):
        im.plot.filters(encoder, (3, 3), ax=ax)


def test_efficiency_of_one_input_is_drawn_in_its_units(ax):
    rng = np.random.default_rng(0)
    degrees = rng.choice([0, 45, 90, 135], 2000)
    im.plot.efficiency(im.efficiency(degrees, rng.poisson(8 - degrees / 20)), ax=ax)
    x, counts = ax.lines[0].get_data()
    assert sorted(x) == pytest.approx([0, 45, 90, 135], abs=1e-6)
    assert counts == pytest.approx(8 - x / 20, abs=0.4)


def test_a_field_is_drawn_in_the_units_of_its_inputs(ax):
    rng = np.random.default_rng(0)
    places = rng.uniform(0, [100, 40], (3000, 2))
    rates = 0.1 + 6 * np.exp(-np.sum((places - [70, 15]) ** 2, axis=1) / 200)
    mesh = im.plot.field(im.efficiency(places, rng.poisson(rates)), ax=ax).collections[0]
    inside = mesh.get_coordinates()[:-1, :-1][mesh.get_array() > 3]
    assert list(inside.mean(axis=0)) == pytest.approx([70, 15], abs=1.5)
