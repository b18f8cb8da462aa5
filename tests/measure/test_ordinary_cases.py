"""Cases that estimators of information often get wrong, for one neuron and for several."""

import numpy as np
import pytest
from scipy import stats

import infomax as im
from infomax import Encoder, stimuli, tuning

RNG = np.random.default_rng(0)
DRAWS, PAIRS = RNG.normal(size=1000), RNG.normal(size=(300, 2))


@pytest.fixture(params=[1.0, [[1.0], [-0.5]]], ids=["one", "two"])
def weights(request):
    return np.array(request.param)


@pytest.fixture(params=[0.05, "poisson"])
def noise(request):
    return request.param


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, bool])
@pytest.mark.parametrize("top", [8, 100_000])
def test_integers_give_what_their_floats_give(weights, dtype, top):
    x = np.random.default_rng(1).integers(top, size=400).astype(dtype)
    encoder = Encoder(weights / x.max(), noise=0.1)
    assert im.information(encoder, x) == im.information(encoder, x.astype(float))


@pytest.mark.parametrize("input_noise", [0, 0.3])
@pytest.mark.parametrize("x", [np.full(50, 0.3), stimuli.Discrete([2]), stimuli.Gaussian(1, 0)])
def test_a_constant_stimulus_gives_exactly_zero(weights, noise, x, input_noise):
    info = im.information(Encoder(weights, noise=noise, input_noise=input_noise), x)
    assert (info.bits, info.lower, info.upper) == (0, 0, 0)


@pytest.mark.parametrize("x", [stats.laplace(), DRAWS])
def test_a_deaf_neuron_gives_exactly_zero(weights, noise, x):
    assert im.information(Encoder(0 * weights, noise=noise), x).bits == 0


@pytest.mark.parametrize("sd", [1e-9, 0.01, 0.1])
@pytest.mark.parametrize("x", [np.tile([-1, 1], 50), stats.bernoulli(0.5), np.array([0.0, 1.0])])
def test_two_values_never_give_more_than_one_bit(weights, sd, x):
    info = im.information(Encoder(weights, "linear", noise=sd), x)
    assert 0.999 < info.bits <= 1
    assert info.upper <= 1


@pytest.mark.parametrize("sd", [10, 1e4, 1e12])
@pytest.mark.parametrize("x", [stats.norm(), DRAWS, np.tile([0, 1], 50)])
def test_nothing_is_negative(weights, sd, x):
    info = im.information(Encoder(weights, noise=sd), x)
    assert 0 <= info.lower <= info.bits <= info.upper
    assert info.bits < 1e-3


@pytest.mark.parametrize("input_noise", [0, 0.2])
@pytest.mark.parametrize(
    "scaled",
    [
        lambda unit: stats.norm(unit, unit),
        lambda unit: stats.laplace(0, unit),
        lambda unit: DRAWS * unit,
        lambda unit: np.maximum(DRAWS, 0) * unit,
        lambda unit: np.round(DRAWS) * unit,
    ],
    ids=["normal", "laplace", "samples", "rectified", "discrete"],
)
def test_the_unit_changes_nothing(weights, scaled, input_noise):
    def bits(unit):
        encoder = Encoder(weights / unit, noise=0.1, input_noise=input_noise * unit)
        return im.information(encoder, scaled(unit)).bits

    assert [bits(1e-12), bits(1e12)] == pytest.approx([bits(1)] * 2, abs=1e-9, rel=0)


@pytest.mark.parametrize("x", [stats.norm(), DRAWS])
def test_a_u_shaped_curve_carries_information(weights, x):
    info = im.information(Encoder(weights, tuning.Polynomial([0, 0, 1]), noise=0.1), x)
    gain = np.linalg.norm(weights**2)
    truth = im.information(Encoder(gain, "linear", noise=0.1), stats.chi2(1)).bits
    assert truth > 2
    assert info.bits == pytest.approx(truth, abs=1.5 * info.error + 1e-9)


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("sampled", [False, True])
def test_a_singular_covariance_works(rows, sampled):
    matrix = np.array([[1, 0.5], [0.2, -1]])[:rows]
    law = stats.multivariate_normal([0, 0], [[1, 2], [2, 4]], allow_singular=True)
    info = im.information(Encoder(matrix, noise=0.1), np.outer(DRAWS, [1, 2]) if sampled else law)
    truth = im.information(Encoder(matrix @ [[1], [2]], noise=0.1), stats.norm())
    assert info.bits == pytest.approx(truth.bits, abs=1.5 * (info.error + truth.error))
    assert info.error < 0.2


def test_a_direction_that_a_singular_covariance_lacks_gives_zero():
    law = stimuli.Gaussian([0, 0], np.outer([0.1, 0.3], [0.1, 0.3]))
    assert im.information(Encoder([3, -1], "linear", noise=1e-12), law).bits == 0


def test_nan_is_an_error(weights):
    with pytest.raises(im.InputError, match="NaN at index 2"):
        im.information(Encoder(weights, noise=0.1), [0, 1, np.nan, 3])


def test_data_frames_work_and_inputs_are_left_alone():
    import pandas as pd

    encoder, x = Encoder([1, 2], noise=0.1), PAIRS.copy()
    assert im.information(encoder, pd.DataFrame(x)) == im.information(encoder, x)
    np.testing.assert_array_equal(x, PAIRS)
