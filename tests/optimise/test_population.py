"""`optimal_population` against closed forms, other verbs and simulation."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, stats

import infomax as im
from infomax._optimise.population import api as _verb
from infomax._optimise.population import plan as _plan
from tests import populations as cases

NORMAL = stats.norm()
QUICK = {"noise": 0.5, "input_noise": 0.3, "mean_rate": 1, "method": "stochastic", "steps": 150}


@pytest.fixture(scope="module")
def pixels():
    """Heavy-tailed patches of 3 × 3, whose neighbours are correlated."""
    positions = np.indices((3, 3)).reshape(2, -1).T
    blur = np.exp(-((positions[:, None] - positions) ** 2).sum(axis=2))
    return np.random.default_rng(0).laplace(size=(4000, 9)) @ blur


@pytest.fixture
def unmeasured(monkeypatch):
    """Skip the measurement, which takes longer than a short search, and keep what it was given."""
    given = []

    def information(encoder, stimulus, **_):
        given.append(stimulus)
        return im.Information(0.0, 0.0, 0.0, 0.0, "skipped")

    monkeypatch.setattr(_verb, "information", information)
    return given


def binary_pair(stimulus=NORMAL, **options):
    return im.optimal_population(stimulus, 2, noise="poisson", family="binary", **options)


def thresholds(best):
    neurons = zip(best.encoder.curves, best.encoder.matrix[:, 0], strict=True)
    return np.sort([curve.thresholds[0] * weight for curve, weight in neurons])


@pytest.mark.parametrize(
    "problem",
    [
        {"noise": "poisson", "max_rate": 10, "mean_rate": 2},
        {"noise": "poisson", "mean_rate": 2, "family": "softplus"},
        {"noise": 0.1, "max_rate": 1, "family": "logistic", "drive_noise": 0.3},
    ],
)
def test_one_neuron_matches_optimal_tuning(problem):
    expected = im.optimal_tuning(NORMAL, **problem).information.nats
    padded = im.stimuli.Gaussian([0, 0], np.diag([1, 0]))  # Two inputs, so the search runs.
    for stimulus in (NORMAL, padded):
        best = im.optimal_population(stimulus, 1, **problem)
        assert best.information.nats == pytest.approx(expected, abs=1e-4)
        assert best.encoder.weights.ndim == 2


@pytest.mark.parametrize("count", [0.3, 1, 5, 1000])
def test_on_off_equals_on_on_with_fewer_spikes(count):
    on_off, on_on = (
        binary_pair(max_rate=count, polarity=polarity).information
        for polarity in (["on", "off"], "on")
    )
    silent = np.exp(-count)  # The capacity of this three-state channel tends to log 3.
    expected = np.log1p(2 * (1 - silent) * silent ** (silent / (1 - silent)))
    assert [on_off.nats, on_on.nats] == pytest.approx([expected] * 2, abs=1e-7)
    assert on_off.bits_per_spike > 1.05 * on_on.bits_per_spike


def test_own_noise_merges_thresholds_and_shared_noise_parts_them():
    plain, own, shared = (
        np.ptp(thresholds(binary_pair(max_rate=5, polarity="on", **noise)))
        for noise in ({}, {"drive_noise": 0.8}, {"input_noise": 0.8})
    )
    assert own < 0.01
    assert shared > 1.5 * plain


@pytest.mark.parametrize(
    "stimulus", [stats.cauchy(), stats.lognorm(1), stats.norm(3e12, 1e12), stats.norm(0, 1e-12)]
)
def test_only_quantiles_matter_without_input_noise(stimulus):
    assert binary_pair(stimulus, max_rate=40).information.nats == pytest.approx(np.log(3), abs=1e-6)


def test_many_binary_neurons_share_out_the_stimulus():
    best = im.optimal_population(NORMAL, 7, noise=0.01, max_rate=1, family="binary", starts=1)
    assert best.information.bits == pytest.approx(3, abs=5e-3)


def test_a_discrete_stimulus_is_told_apart_and_the_gap_closes():
    corners = im.stimuli.Discrete([[0, 0], [0, 1], [1, 0], [1, 1]])
    best = im.optimal_population(corners, 2, noise=0.01, max_rate=1)
    assert best.information.bits == pytest.approx(2, abs=1e-5)
    assert best.gap < 1e-5


def test_independent_inputs_let_each_neuron_reach_capacity():
    stimulus = im.stimuli.Gaussian(np.zeros(4), np.eye(4))
    best = im.optimal_population(stimulus, 2, noise=1, max_rate=3, starts=1, steps=200)
    assert best.information.bits == pytest.approx(2 * im.capacity(1, max_rate=3).bits, abs=0.02)
    assert best.objective is None


def test_input_noise_makes_the_ica_filters_poor():
    stimulus = im.stimuli.Independent([cases.SOURCE] * 2, cases.MIXING)
    unmixing, step = np.linalg.inv(cases.MIXING), im.tuning.Staircase([0], [0, cases.PAIR_RATE])
    with_ica = im.information(im.Encoder(unmixing, step, **cases.PAIR), stimulus)
    best = im.optimal_population(
        stimulus, 2, max_rate=cases.PAIR_RATE, family="binary", **cases.PAIR
    )
    assert with_ica.nats == pytest.approx(cases.pair_nats(unmixing, [0, 0]), abs=0.005)
    assert best.information.nats == pytest.approx(cases.best_pair_nats(), abs=0.005)
    assert best.information.nats > 3 * with_ica.nats


def test_vanishing_noise_gives_the_ica_filters(unmeasured):
    rng = np.random.default_rng(0)
    sources = np.hstack([rng.laplace(size=(20_000, 2)), rng.uniform(-2, 2, (20_000, 1))])
    x = sources @ rng.standard_normal((3, 3))
    with_glitch = np.vstack([x, np.full(3, 1e6)])
    best = im.optimal_population(with_glitch, 3, noise=1e-4, max_rate=1, starts=1, steps=600)
    assert cases.amari(best.encoder.matrix @ im.ica(x).mixing) < 0.02


@pytest.mark.parametrize(("neurons", "drive_noise"), [(1, 0), (2, 0), (3, 0.3), (5, 0)])
def test_no_linear_population_beats_water_filling(neurons, drive_noise):
    rng = np.random.default_rng(neurons)
    root = rng.standard_normal((3, 3)) * [2, 1, 0.2]
    signal, noise = root @ root.T, np.diag([0.2, 0.5, 0.3]) ** 2

    def loss(flat):
        rows = flat.reshape(neurons, 3)
        rows = (
            rows
            * np.sqrt((2 - drive_noise**2) / np.diag(rows @ (signal + noise) @ rows.T))[:, None]
        )
        floor = rows @ noise @ rows.T + (1 + drive_noise**2) * np.eye(neurons)
        return np.linalg.slogdet([floor, floor + rows @ signal @ rows.T])[1] @ [0.5, -0.5]

    best = im.optimal_population(
        stats.multivariate_normal([1, 2, 3], signal),
        neurons,
        noise=1,
        max_variance=2,
        input_noise=[0.2, 0.5, 0.3],
        drive_noise=drive_noise,
        polarity="off",
    )
    searched = optimize.minimize(loss, rng.standard_normal(3 * neurons), tol=1e-8)
    assert best.information.nats == pytest.approx(-searched.fun, abs=1e-6)
    weights = best.encoder.matrix
    assert np.diag(weights @ (signal + noise) @ weights.T) == pytest.approx(2 - drive_noise**2)
    assert (weights.sum(axis=1) < 0).all()


@pytest.mark.parametrize("method", ["exact", "stochastic"])
@pytest.mark.parametrize("family", [None, "binary", "equalizer", "softplus", np.tanh])
def test_the_result_meets_its_limits(family, method, unmeasured):
    x = np.random.default_rng(0).laplace(size=3000)
    limits = {"min_rate": 0.5, "max_rate": [4, 6], "mean_rate": [1.2, 1.5]}
    options = {"family": family, "method": method, "starts": 1, "steps": 150}
    best = im.optimal_population(x, 2, noise=1, input_noise=0.3, **limits, **options)
    noisy = x + 0.3 * stats.norm.ppf((np.arange(200)[:, None] + 0.5) / 200)
    rates = best.encoder.rate(noisy.ravel())
    assert rates.min() >= 0.5 - 1e-12
    assert (rates.max(axis=0) <= np.array([4, 6]) + 1e-12).all()
    assert rates.mean(axis=0) == pytest.approx(
        [1.2, 1.5], rel=0.01 if family == "equalizer" else 3e-3
    )


@pytest.mark.parametrize("filters", ["free", "centre-surround"])
def test_polarity_and_saving(pixels, filters, tmp_path, unmeasured):
    polarity = ["on", "off", "off", 1]
    best = im.optimal_population(pixels, 4, polarity=polarity, filters=filters, starts=1, **QUICK)
    weights = best.encoder.matrix
    peaks = weights[range(4), np.abs(weights).argmax(axis=1)]
    assert np.sign(weights.sum(axis=1) if filters == "free" else peaks).tolist() == [1, -1, -1, 1]
    im.save(best, tmp_path / "best.npz")
    assert im.load(tmp_path / "best.npz") == best


def test_the_objective_is_the_published_one_on_unseen_samples(pixels, unmeasured):
    options = QUICK | {"noise": cases.OUTPUT_NOISE, "input_noise": cases.INPUT_NOISE}
    best = im.optimal_population(pixels, 5, starts=1, **options)
    unseen = unmeasured[0].values
    assert len(unseen) == len(pixels) // 10
    expected = cases.held_out_objective(best.encoder.matrix, best.encoder.bias, pixels, unseen)
    assert best.objective == pytest.approx(expected, rel=5e-3)


def test_a_device_gives_the_same_population(pixels, unmeasured):
    pytest.importorskip("torch")
    here, there = (
        im.optimal_population(pixels, 4, starts=1, device=device, **QUICK)
        for device in (None, "cpu")
    )
    assert there.objective == pytest.approx(here.objective, abs=1e-3)
    assert there.encoder.matrix == pytest.approx(here.encoder.matrix, abs=0.05)


@pytest.mark.parametrize("calls", [20, 200])
def test_ctrl_c_returns_and_the_checkpoint_resumes(
    pixels, calls, tmp_path, monkeypatch, unmeasured
):
    def run(**options):
        return im.optimal_population(pixels, 3, starts=2, **QUICK | options)

    whole, step, countdown = run(), _plan.StandInPlan._stand_in, iter(range(calls, -10_000, -1))

    def interrupted(*args):
        if next(countdown) == 0:
            raise KeyboardInterrupt
        return step(*args)

    monkeypatch.setattr(_plan.StandInPlan, "_stand_in", interrupted)
    with pytest.warns(im.ConvergenceWarning, match="interrupted"):
        stopped = run(checkpoint=tmp_path / "run")
    assert not stopped.converged
    assert 0.5 * whole.objective < stopped.objective != whole.objective
    assert run(checkpoint=tmp_path / "run") == whole
    before = next(countdown)
    assert run(checkpoint=tmp_path / "run") == whole
    assert next(countdown) == before - 1  # A finished search takes no more steps.
    with pytest.raises(im.InputError, match="other settings"):
        run(checkpoint=tmp_path / "run", mean_rate=2)


def test_a_checkpoint_of_the_first_release_resumes(tmp_path, monkeypatch, unmeasured):
    """That release stopped at step 76 of the final 150. Unbroken, it gave the result below."""
    path = shutil.copy(Path(__file__).parents[1] / "saved/population-checkpoint-1.npz", tmp_path)
    covariance = [[2, 0.6, 0.2], [0.6, 1, -0.3], [0.2, -0.3, 0.5]]
    step, calls = _plan.StandInPlan._stand_in, []
    monkeypatch.setattr(
        _plan.StandInPlan, "_stand_in", lambda *args: calls.append(1) or step(*args)
    )
    best = im.optimal_population(
        im.stimuli.Gaussian([1, 0, -1], covariance), 2, starts=2, checkpoint=path, **QUICK
    )
    assert len(calls) < QUICK["steps"]
    assert best.objective == pytest.approx(1.837734632, abs=1e-6)
    expected = [[1.360741, 2.783898, -1.371593], [3.055152, -1.460795, 2.039105]]
    np.testing.assert_allclose(best.encoder.matrix, expected, atol=1e-4)


def test_another_file_is_not_overwritten(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(im.InputError, match="not a checkpoint"):
        binary_pair(max_rate=1, checkpoint=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


def test_too_few_steps_warn(pixels, unmeasured):
    with pytest.warns(im.ConvergenceWarning, match="steps="):
        assert not im.optimal_population(pixels, 4, **QUICK | {"steps": 5}).converged


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_rate": None}, "no maximum"),
        ({"min_rate": 2}, "above min_rate"),
        ({"mean_rate": -1}, "above min_rate"),
        ({"noise": "poisson", "min_rate": -1}, "needs rates"),
        ({"noise": 0}, "im.ica"),
        ({"noise": [1, 2, 3]}, "3 neurons"),
        ({"noise": im.noise.Gaussian(covariance=[[1, 0.5], [0.5, 1]])}, "independent"),
        ({"max_variance": 1}, "linear neurons"),
        ({"max_rate": None, "max_variance": 1, "noise": "poisson"}, "Gaussian noise"),
        ({"max_rate": None, "max_variance": 1, "drive_noise": 1}, "cannot be met"),
        ({"max_rate": None, "max_variance": 1, "stimulus": stats.cauchy()}, "finite variance"),
        (
            {"max_rate": None, "mean_rate": 1, "stimulus": stats.cauchy(), "family": "softplus"},
            "mean",
        ),
        ({"n_neurons": 0}, "n_neurons"),
        ({"n_neurons": 10**6}, "too many"),
        ({"polarity": ["on", "up"]}, "polarity"),
        ({"family": "sigmoidal"}, "Unknown family"),
        ({"filters": "centre-surround", "image_shape": (2, 2)}, "image_shape"),
        ({"input_noise": -1}, "negative"),
        ({"stimulus": np.full((50, 2), 0.1)}, "constant"),
        ({"stimulus": [1, 2, np.nan]}, "NaN"),
        ({"noise": 1e-4, "method": "exact"}, "too many stimuli"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(im.InputError, match=message):
        im.optimal_population(
            **{"stimulus": NORMAL, "n_neurons": 2, "noise": 1, "max_rate": 1} | change
        )
