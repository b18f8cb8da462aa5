"""The population optimisers' gradients, against finite differences and against each other."""

import numpy as np
import pytest
from autograd import value_and_grad

import infomax as im
from infomax._optimise.families import ScaledCurves, Staircases, WhiteSplines
from infomax._optimise.population import surrogate as _surrogate
from infomax._optimise.population.conditional import ConditionalInformation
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
SHARED = np.array([[0.1, 0.05], [0.05, 0.2]])
SETTINGS = {
    "gaussian, both limits": (im.noise.Gaussian([0.7, 1]), (-0.5, 3, 0.9, None), 0.3, 0.2),
    "poisson, mean": (im.noise.Poisson(0.5), (0.2, None, 1, None), 0.3, [0.1, 0.4]),
    "binomial, no other noise": (im.noise.Binomial(4), (0.1, 3, None, None), 0, 0),
    "total, shared drive noise": (0.8, (0, 3, None, 1.5), 0, SHARED),
}
CORRELATED = {"correlated": (im.noise.Gaussian(covariance=4 * SHARED), (0, 2, None, None), 0.2, 0)}


def build(shape, setting, stimulus, surround=False):
    rng = np.random.default_rng(0)
    noise, rates, *blurs = (SETTINGS | CORRELATED)[setting]
    problem = checked_problem(stimulus, 2, noise, rates, *blurs, None)
    space = white_space(stimulus.mean, stimulus.covariance, problem.input_noise)
    shape_of_image = (len(stimulus.mean) // 2, 2)
    filters = (
        CentreSurround(space, shape_of_image, 2)
        if surround
        else FreeFilters(space, problem.polarity)
    )
    layer = TunableLayer(problem, space, filters, SHAPES[shape](rates[1] is not None))
    thresholds = rng.normal(0, 0.5, (2, 3 if shape == "steps" else 1))
    start = layer.start(filters.initial(np.array([1, -1]), rng), thresholds)
    return layer, start + 0.02 * rng.standard_normal(start.shape)


def gaussian(dimension):
    return im.stimuli.Gaussian(np.ones(dimension), np.eye(dimension) + 0.5)


def check(function, point, rtol=2e-5):
    gradient = function(point)[1]
    for direction in np.random.default_rng(1).standard_normal((3, *point.shape)):
        up, down = (function(point + step * direction)[0] for step in (1e-6, -1e-6))
        assert np.vdot(gradient, direction) == pytest.approx((up - down) / 2e-6, rtol, abs=1e-8)


def quadrature(layer, start, blur):
    nodes = StimulusNodes(layer)
    information, cells = TrueInformation(layer, nodes), nodes.cells(start, blur)
    return lambda point, rng=None: value_and_grad(information.nats)(point, cells, blur, rng)


@pytest.mark.parametrize("setting", SETTINGS | CORRELATED)
@pytest.mark.parametrize("shape", SHAPES)
def test_true_information_on_a_line(shape, setting):
    layer, start = build(shape, setting, gaussian(1))
    check(quadrature(layer, start, 0.2), start)


@pytest.mark.parametrize("surround", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_true_information_of_a_few_stimuli(shape, surround):
    stimulus = im.stimuli.Discrete(gaussian(6).sample(12, 0))
    layer, start = build(shape, "total, shared drive noise", stimulus, surround)
    check(quadrature(layer, start, 0.2), start)


@pytest.mark.parametrize("setting", ["poisson, mean", "binomial, no other noise"])
def test_drawn_patterns_give_the_same_gradient_on_average(setting, monkeypatch):
    layer, start = build("steps", setting, gaussian(1))
    nats, rng = quadrature(layer, start, 0.2), np.random.default_rng(0)
    value, gradient = nats(start)
    monkeypatch.setattr("infomax._optimise.population.exact._DRAWN_PATTERNS", 20)
    values, gradients = zip(*(nats(start, rng) for _ in range(300)), strict=True)
    assert np.mean(values) == pytest.approx(value, rel=0.03)
    assert np.linalg.norm(np.mean(gradients, axis=0) - gradient) < 0.1 * np.linalg.norm(gradient)


@pytest.mark.parametrize("setting", ["gaussian, both limits", "binomial, no other noise"])
@pytest.mark.parametrize("shape", ["softplus", "smooth", "steps"])
def test_the_conditional_gradient_is_that_of_the_true_information(shape, setting):
    layer, start = build(shape, setting, gaussian(2))
    start[:, :2] = [[1, 0], [0.8, 0.6]]
    conditional, rng, memory = (
        ConditionalInformation(layer, None),
        np.random.default_rng(0),
        np.full(2, np.nan),
    )
    cavities, gradients = np.zeros((2, len(conditional.cavity_steps))), []
    for _ in range(80):  # Only the cavities learn.
        batch = rng.standard_normal((2000, 2)) * np.sqrt(layer.space.signal)
        found = conditional.gradient(np.hstack([start, cavities]), batch, rng, memory)
        own, others = np.hsplit(found, [start.shape[1]])
        cavities += 10 * conditional.cavity_steps * others
        gradients.append(own)
    true = quadrature(layer, start, 0.05)(start)[1]
    assert np.linalg.norm(np.mean(gradients[20:], axis=0) - true) < 0.15 * np.linalg.norm(true)


@pytest.mark.parametrize("surround", [False, True])
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("shape", list(SHAPES)[:-1])
def test_stand_in(shape, setting, surround, monkeypatch):
    monkeypatch.setattr(_surrogate, "_SINGLE_PRECISION_RANGE", (0, 0))
    layer, start = build(shape, setting, gaussian(6), surround)
    rng = np.random.default_rng(0)
    batch, jitter = rng.standard_normal((40, 6)), rng.standard_normal((2, 40))
    objective = value_and_grad(_surrogate.Surrogate(layer, None).nats)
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
    layer, start = build("logistic", "poisson, mean", gaussian(6))
    filters = FreeFilters(layer.space, np.array([-1, -1]))
    assert (filters.white(start[:, :6]) @ layer.space.basis.T).sum(axis=1).max() < 1e-12
    check(value_and_grad(lambda point: (filters.white(point) ** 3).sum()), start[:, :6])
