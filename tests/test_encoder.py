import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import infomax as im


def test_rate_follows_the_shape_of_the_weights():
    x = np.random.default_rng(0).normal(size=(5, 2))
    assert im.Encoder(2, noise=1, bias=1).rate(x[:, 0]) == pytest.approx(expit(2 * x[:, 0] + 1))
    assert im.Encoder([1, 2], noise=1).rate(pd.DataFrame(x)) == pytest.approx(expit(x @ [1, 2]))
    assert im.Encoder([[1], [2]], noise=1).rate(x[:, 0]) == pytest.approx(expit(x[:, :1] * [1, 2]))
    assert im.Encoder(2, noise=1).rate(0) == 0.5
    assert im.Encoder(np.ones((3, 2)), noise=1).rate(x[0]).shape == (3,)


def test_each_neuron_may_have_its_own_curve():
    mixed = im.Encoder(np.eye(2), ["rectifier", np.cos], noise=1)
    assert mixed.rate([[-1, 0], [2, np.pi]]).tolist() == [[0, 1], [2, -1]]
    curves = [im.tuning.Logistic(amplitude=a, baseline=1) for a in (2, 4)]
    scaled = im.Encoder(np.eye(2), curves, noise=[1, 3])
    assert scaled.rate([0, 0]).tolist() == [2, 3]
    assert scaled.activate(np.zeros(2), 1).tolist() == [0.5, 1]
    assert scaled.neuron(1) == im.Encoder([0, 1], curves[1], noise=3)


def test_input_noise_is_shared_and_drive_noise_is_not():
    encoder = im.Encoder([[1], [2]], "linear", noise=0.5, input_noise=1, drive_noise=[2, 0])
    responses = encoder.respond(np.zeros(100_000), rng=0)
    assert np.cov(responses.T) == pytest.approx(np.array([[5.25, 2], [2, 4.25]]), abs=0.06)
    assert (responses == encoder.respond(np.zeros(100_000), rng=0)).all()


def test_counts_have_the_mean_of_rate_times_window():
    encoder = im.Encoder(1, "linear", noise=im.noise.Poisson(window=0.5))
    assert encoder.respond(np.full(50_000, 6), rng=0).mean() == pytest.approx(3, abs=0.03)
    with pytest.raises(im.InputError, match="rate reaches -1"):
        encoder.respond([-1, 1])


def test_an_encoder_cannot_change():
    weights = np.ones(2)
    encoder = im.Encoder(weights, noise=1)
    weights[0] = 5
    assert encoder.weights.tolist() == [1, 1]
    with pytest.raises(dataclasses.FrozenInstanceError):
        encoder.bias = 1
    assert dataclasses.replace(encoder, noise=2).noise.sd == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"weights": np.nan}, "weights is NaN"),
        ({"weights": [[1, np.inf]]}, "infinity at row 0, column 1"),
        ({"weights": []}, "empty"),
        ({"weights": np.ones((2, 2, 2))}, "shape"),
        ({"weights": [[1, 2], [3]]}, "rectangular"),
        ({"weights": "one"}, "text"),
        ({"weights": 1j}, "complex"),
        ({"noise": -1}, "noise level must not be negative"),
        ({"noise": [1, 2]}, "noise is for 2 neurons"),
        ({"input_noise": -1}, "input_noise must not be negative"),
        ({"bias": [1, 2]}, "bias has 2 entries"),
        ({"tuning": ["tanh", "tanh"]}, "2 curves"),
    ],
)
def test_bad_encoders_name_the_cause(arguments, cause):
    with pytest.raises(im.InputError, match=cause):
        im.Encoder(**{"weights": 1, "noise": 1, **arguments})


def test_stimuli_of_the_wrong_width_are_refused():
    with pytest.raises(im.InputError, match=r"shape \(2, 5\)"):
        im.Encoder([1, 2], noise=1).rate(np.ones((2, 5)))


@pytest.mark.parametrize("correlation", [0.8, -0.4, 1])
def test_correlated_drive_noise(correlation, tmp_path):
    sd = np.array([0.5, 1])
    covariance = np.outer(sd, sd) * [[1, correlation], [correlation, 1]]
    pair = im.Encoder([[1], [-1]], "linear", noise=0.3, drive_noise=covariance)
    total = covariance + 0.09 * np.eye(2)
    assert np.cov(pair.respond(np.zeros(100_000), rng=0).T) == pytest.approx(total, abs=0.02)
    nats = np.log1p(pair.matrix[:, 0] @ np.linalg.solve(total, pair.matrix[:, 0])) / 2
    for method in ("auto", "quadrature", "monte-carlo"):
        found = im.information(pair, stats.norm(), method=method)
        assert found.nats == pytest.approx(nats, abs=found.error + 1e-9)
    im.save(pair, tmp_path / "pair.npz")
    assert im.load(tmp_path / "pair.npz") == pair
    with pytest.raises(im.InputError, match="for 2 neurons"):
        im.Encoder(np.ones((3, 1)), noise=1, drive_noise=covariance)


def test_drive_noise_that_is_wholly_shared_is_input_noise():
    cells = {"weights": np.full((3, 1), 2), "bias": [-1, 0, 1], "noise": im.noise.Poisson(5)}
    shared = im.information(im.Encoder(**cells, drive_noise=np.ones((3, 3))), stats.laplace())
    expected = im.information(im.Encoder(**cells, input_noise=0.5), stats.laplace())
    assert shared.bits == pytest.approx(expected.bits, abs=shared.error)
