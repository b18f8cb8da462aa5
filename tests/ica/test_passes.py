"""The pass, the densities and the feeds, against finite differences and plain formulas."""

import pickle
import threading
import time

import numpy as np
import pytest
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

from infomax._ica import histograms
from infomax._ica.densities import DENSITIES
from infomax._ica.descent import Lbfgs, block_inverse
from infomax._ica.feeds import DeviceFeed, MemoryFeed
from infomax._ica.passes import Pass
from infomax._ica.solver import solve

RNG = np.random.default_rng(0)
N = 30_000
SOURCES = stats.zscore([RNG.laplace(size=N), RNG.uniform(size=N), RNG.gamma(3, size=N)], axis=1)
BLOCK = SOURCES.astype(np.float32)
FEED = MemoryFeed(np.split(BLOCK, [7, 9000], axis=1))
NEAR = np.eye(3) + 0.1 * RNG.normal(size=(3, 3))


@pytest.fixture(scope="module", params=DENSITIES)
def solution(request):
    return solve(FEED, request.param)


def test_score_and_slope_are_derivatives_of_the_energy(solution):
    y, step = np.tile(np.linspace(-6, 6, 241), (3, 1)), 0.02
    density = solution.density
    score, slope, _ = density.terms(y, True, False)
    rise = density.energy(y + step) - density.energy(y - step)
    np.testing.assert_allclose(score, rise / (2 * step), atol=0.03, rtol=0.01)
    rise = density.terms(y + step, False, False)[0] - density.terms(y - step, False, False)[0]
    assert np.abs(slope - rise / (2 * step)).mean() < 0.03 * np.abs(slope).mean()


def test_the_curve_has_the_density_as_its_slope(solution):
    y, curves = np.tile(np.linspace(-1.2, 1.2, 25), (3, 1)), solution.curves()
    curves = curves if isinstance(curves, tuple) else [curves] * 3
    expected = -solution.density.energy(y) - solution.density.log_normalisers(3)[:, None]
    np.testing.assert_allclose([f.log_slope(y[0]) for f in curves], expected, atol=1e-3)
    np.testing.assert_allclose([f([-1e4, 1e4]) for f in curves], [[0, 1]] * 3, atol=1e-12)


def test_a_mirrored_source_has_the_mirrored_density(solution):
    y, order, signs = RNG.normal(size=(3, 50)), np.array([2, 0, 1]), np.array([-1, 1, -1])
    mirrored = solution.density.arranged(order, signs).energy(signs[:, None] * y[order])
    np.testing.assert_allclose(mirrored, solution.density.energy(y)[order], atol=1e-8)


@pytest.mark.parametrize(("precise", "error"), [(True, 1e-12), (False, 2e-3)])
def test_the_pass_sums_its_formulas(solution, precise, error):
    y = NEAR @ BLOCK
    score, slope, _ = solution.density.terms(y, True, False)
    sums = FEED.sum(pickle.loads(pickle.dumps(Pass(NEAR, solution.density, precise, True))))
    np.testing.assert_allclose(sums["moments"] / N, score @ y.T / N, atol=error, rtol=error)
    np.testing.assert_allclose(sums["curvature"], slope @ (y * y).T, rtol=30 * error)


@pytest.mark.parametrize("precise", [False, True])
def test_tensors_give_the_same_sums(solution, precise):
    torch = pytest.importorskip("torch")
    function = Pass(NEAR, solution.density, precise, curvature=True, statistics=True)
    sums = DeviceFeed([torch.as_tensor(BLOCK)]).sum(function)
    for name, expected in FEED.sum(function).items():
        np.testing.assert_allclose(sums[name] / N, expected / N, atol=1e-4, rtol=1e-4)


def test_a_fit_on_tensors_ends_at_the_same_loss(solution):
    pytest.importorskip("torch")
    feeds = FEED, DeviceFeed(FEED.blocks, "cpu")
    first, second = (solve(feed, solution.density.name, tol=1e-7) for feed in feeds)
    assert first.converged and second.converged
    # The feeds deal different batches, of which the last learned densities keep a trace.
    assert first.loss == pytest.approx(second.loss, abs=5e-6 if solution.density.learned else 5e-7)


def threads_used(n_samples):
    feed = MemoryFeed([np.zeros((8, n_samples // 4), np.float32)] * 4)

    def name(block):
        time.sleep(0.05 * (n_samples > 4000))  # Long enough for a helper to wake.
        return {"names": [threading.current_thread().name]}

    return set(feed.sum(name)["names"])


def test_small_problems_and_a_limit_of_one_start_no_thread():
    before, here = threadpool_info(), {threading.current_thread().name}
    assert threads_used(4000) == here
    with threadpool_limits(1):
        assert threads_used(400_000) == here
    with threadpool_limits(2):
        assert threads_used(400_000) > here
    assert threadpool_info() == before


def test_a_subsample_is_spread_out_and_follows_no_period():
    numbers = np.arange(160_000, dtype=np.float32)[None]
    chosen = np.hstack(MemoryFeed(np.split(numbers, 10, axis=1)).subsample(10_000).blocks)[0]
    assert np.histogram(chosen, 20, (0, 160_000))[0].tolist() == [500] * 20
    assert np.bincount(chosen.astype(int) % 16).min() > 500


def test_blurring_adds_variance_and_rescaling_multiplies_it():
    z = histograms.centres(128)
    shares = stats.norm.pdf(z, scale=0.5)[None] * histograms.widths(128)
    assert histograms.blurred(shares, np.array([0.4])) @ z**2 == pytest.approx(0.41, rel=0.02)
    assert histograms.rescaled(shares, np.array([2.0])) @ z**2 == pytest.approx(1, rel=0.02)


def test_the_direction_is_that_of_bfgs_from_the_inverse_blocks():
    curvature, memory = 2 + RNG.random((2, 2)), Lbfgs.empty(4)
    hessian = np.diag(curvature.ravel()) + np.eye(4)[[0, 2, 1, 3]]
    inverse, pairs = np.linalg.inv(hessian), []
    for step in RNG.normal(size=(11, 4)):
        pairs.append((step, step * RNG.uniform(1, 3, 4)))
        memory = memory.added(*pairs[-1])
    for step, change in pairs[-len(memory.steps) :]:
        keep = np.eye(4) - np.outer(step, change) / (step @ change)
        inverse = keep @ inverse @ keep.T + np.outer(step, step) / (step @ change)
    gradient = RNG.normal(size=(2, 2))
    direction = memory.direction(gradient, block_inverse(curvature))
    np.testing.assert_allclose(direction.ravel(), -inverse @ gradient.ravel())
