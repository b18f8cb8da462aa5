"""The pictures of an unmixing show the right numbers, with labels."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy import signal

import infomax as im

NAMES = ("Fp1", "Fp2", "T7", "T8", "Oz")
X = np.random.default_rng(0).laplace(size=(5000, 5))
FIT = im.Unmixing(np.eye(5), np.eye(5), np.zeros(5), channels=NAMES)


@pytest.fixture
def ax():
    return im.plot.figure().subplots()


def test_sources_keep_every_peak(ax):
    assert im.plot.sources(FIT, X, components=[3], sfreq=100, ax=ax) is ax
    assert np.ptp(ax.lines[0].get_ydata()) == pytest.approx(np.ptp(X[:, 3]))
    assert (ax.get_xlabel(), ax.get_xlim()) == ("Time (s)", (0, 50))


def test_spectra_are_those_of_scipy(ax):
    im.plot.spectra(FIT, X, sfreq=128, ax=ax)
    frequencies, power = signal.welch(X[:, 0], 128, nperseg=256)
    np.testing.assert_allclose(ax.lines[0].get_xdata(), frequencies[1:])
    np.testing.assert_allclose(ax.lines[0].get_ydata()[:-1], 10 * np.log10(power[1:-1]), atol=0.1)


@pytest.mark.parametrize(("number", "left", "front"), [(0, True, True), (1, False, True)])
def test_maps_have_the_nose_up_and_left_on_the_left(ax, number, left, front):
    image = im.plot.scalp_maps(FIT, components=[number], ax=ax).images[0].get_array()
    row, column = np.unravel_index(image.argmax(), image.shape)
    assert (column < image.shape[1] / 2, row < image.shape[0] / 2) == (left, front)


def test_reliability_marks_two_gaussian_sources(ax):
    rng = np.random.default_rng(0)
    fit = im.ica(np.column_stack([5 * X[:, 0], rng.normal(size=(5000, 2))]), tuning="extended")
    lines = {line.get_label(): line for line in im.plot.reliability(fit, ax=ax).lines}
    assert list(lines["not separated"].get_xdata()) == [1, 2]


@pytest.mark.parametrize("names", [NAMES, (r"$\frac", "$a$", "c", "d", "e"), None])
def test_each_component_gets_its_own_picture(names):
    fit = im.Unmixing(np.eye(5), np.eye(5), np.zeros(5), channels=names)
    pictures = list(im.plot.component_pictures(fit, X))
    assert len(set(pictures)) == 5
    assert Image.open(io.BytesIO(pictures[0])).width > 1000
    axes = im.plot.figure().subplots(2, 2)
    im.plot.component(fit, X, 2, sfreq=100, axes=axes)
    assert axes[0, 1].get_xlabel() == "Frequency (Hz)"


def test_bad_arguments(ax):
    with pytest.raises(im.InputError, match="from 0 to 4"):
        im.plot.sources(FIT, X, components=[5], ax=ax)
    with pytest.raises(im.InputError, match="positions are unknown"):
        im.plot.scalp_maps(FIT, {}, ax=ax)


@pytest.mark.parametrize(
    "positions",
    [
        [[0, 1], [0, 0.5], [0, 0], [0, -0.5], [0, -1]],
        [[0, 1], [1, 0], [1, 0], [-1, 0], [0, -1]],
    ],
    ids=["midline", "shared place"],
)
def test_maps_of_electrodes_in_a_line_or_in_one_place(ax, positions):
    image = im.plot.scalp_maps(FIT, np.array(positions), components=[0], ax=ax).images[0]
    values = image.get_array()
    assert values.max() == pytest.approx(1, abs=0.2)
    assert np.unravel_index(values.argmax(), values.shape)[0] < len(values) / 3
