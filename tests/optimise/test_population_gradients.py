"""Every hand-derived gradient of the population optimiser, against finite differences."""

import numpy as np
import pytest

import infomax as im
from infomax._optimise.families import ScaledCurves, Staircases, WhiteSplines
from infomax._optimise.population import surrogate as _surrogate
from infomax._optimise.population.exact import StimulusNodes, TrueInformation
from infomax._optimise.population.layer import CentreSurround, FreeFilters, TunableLayer
from infomax._optimise.population.problem import checked_problem, white_space
from infomax._optimise.population.surrogate import mean_log_det

SHAPES = {
    "softplus": lambda capped: ScaledCurves.of_heights(im.tuning.Softplus(), capped),
    "logistic": lambda capped: ScaledCurves.of_heights(im.tuning.Logistic(), capped),
    "rectifier": lambda capped: ScaledCurves.of_heights(im.tuning.Rectifier(), capped),
    "smooth": WhiteSplines,
    "steps": lambda _: Staircases(np.array([0, 0.3, 0.6, 1])),
}
SETTINGS = {
    "gaussian, both limits": (im.noise.Gaussian([0.7, 1]), (-0.5, 3, 0.9), 0.3, 0.2),
    "poisson, mean": (im.noise.Poisson(0.5), (0.2, None, 1), 0.3, [0.1, 0.4]),
    "binomial, no other noise": (im.noise.Binomial(4), (0.1, 3, None), 0, 0),
}


def build(shape, setting, surround=False):
    rng = np.random.default_rng(0)
    noise, rates, *blurs = SETTINGS[setting]
    stimulus = im.stimuli.Discrete(rng.standard_normal((12, 6)) + 1)
    problem = checked_problem(stimulus, 2, noise, rates, *blurs, None)
    space = white_space(stimulus.mean, stimulus.covariance, problem.input_noise)
    filters = CentreSurround(space, (2, 3), 2) if surround else FreeFilters(space, problem.polarity)
    layer = TunableLayer(problem, space, filters, SHAPES[shape](rates[1] is not None))
    thresholds = rng.normal(0, 0.5, (2, 3 if shape == "steps" else 1))
    start = np.hstack([filters.initial(np.array([1, -1]), rng), layer.family.initial(thresholds)])
    return (
        layer,
        start + 0.02 * rng.standard_normal(start.shape),
        StimulusNodes(stimulus, space, 64),
    )


def check(function, point, rtol=2e-5):
    gradient = function(point)[1]
    for direction in np.random.default_rng(1).standard_normal((3, *point.shape)):
        up, down = (function(point + step * direction)[0] for step in (1e-6, -1e-6))
        assert np.vdot(gradient, direction) == pytest.approx((up - down) / 2e-6, rtol, abs=1e-8)


@pytest.mark.parametrize("surround", [False, True])
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("shape", SHAPES)
def test_true_information(shape, setting, surround):
    layer, start, quadrature = build(shape, setting, surround)
    channel, nodes = TrueInformation(layer), quadrature.random(np.random.default_rng(0))
    check(lambda parameters: channel(parameters, nodes, 0.2), start)


def test_drawn_patterns_give_the_same_gradient_on_average():
    layer, start, quadrature = build("steps", "poisson, mean")
    rng = np.random.default_rng(0)
    channel, nodes = TrueInformation(layer), quadrature.random(rng)
    value, gradient = channel(start, nodes, 0.2)
    values, gradients = zip(*(channel(start, nodes, 0.2, rng) for _ in range(150)), strict=True)
    assert np.mean(values) == pytest.approx(value, rel=0.03)
    assert np.linalg.norm(np.mean(gradients, axis=0) - gradient) < 0.05 * np.linalg.norm(gradient)


@pytest.mark.parametrize("surround", [False, True])
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("shape", list(SHAPES)[:-1])
def test_stand_in(shape, setting, surround, monkeypatch):
    monkeypatch.setattr(_surrogate, "_SINGLE_PRECISION_RANGE", (0, 0))
    layer, start, _ = build(shape, setting, surround)
    rng = np.random.default_rng(0)
    batch, jitter = rng.standard_normal((40, 6)), rng.standard_normal((2, 40))
    objective = _surrogate.Surrogate(layer, None)
    check(lambda parameters: objective(parameters, batch, jitter, np.full(2, np.nan)), start)


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize(("neurons", "inputs"), [(1, 3), (5, 5), (23, 30), (30, 13)])
def test_log_determinants(neurons, inputs, library):
    move = pytest.importorskip(library).asarray
    rng = np.random.default_rng(0)
    roots, logs = rng.standard_normal((1, neurons, inputs)), rng.standard_normal((7, neurons))

    def run(roots, logs):
        return [np.asarray(part)[0] for part in mean_log_det(move(roots), move(np.exp(logs)))]

    matrices = np.eye(inputs) + roots.mT * np.exp(logs)[:, None] @ roots
    assert run(roots, logs)[0] == pytest.approx(np.linalg.slogdet(matrices)[1].mean(), 1e-12)
    check(lambda point: run(point, logs)[:2], roots)
    check(lambda point: (7 * run(roots, point)[0], run(roots, point)[2]), logs)


def test_a_filter_past_the_edge_of_its_polarity():
    layer, start, _ = build("logistic", "poisson, mean")
    filters = FreeFilters(layer.space, np.array([-1, -1]))
    assert (filters.white(start[:, :6])[0] @ layer.space.basis.T).sum(axis=1).max() < 1e-12

    def cubes(parameters):
        white, back = filters.white(parameters)
        return (white**3).sum(), back(3 * white**2)

    check(cubes, start[:, :6])
