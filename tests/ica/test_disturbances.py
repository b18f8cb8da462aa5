"""Loud disturbances that screening keeps must not mix the sources, nor loud sources be lost."""

import dask.array as da
import numpy as np
import pytest
from scipy import stats

import infomax as im
from tests.ica.simulations import (
    DENSE,
    SPARSE,
    burst,
    bursts,
    disturbed,
    drawn,
    events,
    mixed,
    noisy_electrode,
    pops,
)
from tests.mixtures import KINDS

N = 20_000


def is_calmed(fit):
    return "calm samples" in repr(fit)


def long_decay(rng, n, k):
    return np.outer(20 * np.exp(-np.arange(n) / 400), rng.normal(size=k))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("disturbance", [burst, noisy_electrode, long_decay, pops])
def test_sources_come_apart_beside_a_disturbance(disturbance, seed):
    case = disturbed(np.random.default_rng(seed), 4, N, disturbance)
    fit = im.ica(case.x)
    assert case.crosstalk(fit).max() < 0.01 and not fit.reliability.flagged.any()


def test_a_fit_of_the_calm_samples_describes_the_whole_recording():
    case = disturbed(np.random.default_rng(0), 4, N, noisy_electrode)
    fit = im.ica(case.x)
    kept = case.x[~fit.screening.left_out]
    assert is_calmed(fit)
    np.testing.assert_allclose(fit.transform(kept).std(axis=0), 1, rtol=1e-5)
    np.testing.assert_allclose(fit.inverse_transform(fit.transform(kept)), kept, atol=1e-8)
    assert max(stats.kstest(rate, "uniform").statistic for rate in fit.encoder.rate(kept).T) < 0.04


@pytest.mark.parametrize("route", ["dask", "tensor", "compiled"])
def test_every_route_finds_the_calm_samples(route):
    n = 10 * N if route == "compiled" else N
    case = disturbed(np.random.default_rng(0), 3, n, noisy_electrode)
    x = da.from_array(case.x, (3000, 3)) if route == "dask" else case.x
    if route == "tensor":
        x = pytest.importorskip("torch").tensor(x)
    fit = im.ica(x)
    assert is_calmed(fit) and case.crosstalk(fit).max() < 0.005


@pytest.mark.parametrize("seed", range(3))
def test_repeated_pulses_keep_their_component_and_the_crowded_ones_are_flagged(seed):
    rng = np.random.default_rng(seed)
    pulses = events(np.hanning(30), 20, 40)(rng, N)
    case = disturbed(rng, 4, N, lambda rng, n, k: np.outer(30 * pulses, rng.normal(size=k)))
    fit = im.ica(case.x)
    match = np.abs(np.corrcoef(pulses, fit.transform(case.x).T)[0, 1:])
    crowded = case.crosstalk(fit) > 0.1
    crowded[match.argmax()] = False
    assert match.max() > 0.9 and not is_calmed(fit)
    assert fit.reliability.flagged[crowded].all()


@pytest.mark.parametrize("kind", [SPARSE[1], bursts])
@pytest.mark.parametrize("noise", ["Laplace", "uniform"])
def test_the_sensor_noise_between_events_is_not_taken_for_the_sources(kind, noise):
    rng = np.random.default_rng(1)
    case = mixed(rng, drawn(rng, [kind], 3, N))
    hiss = KINDS[noise](rng, case.x.shape)
    fit = im.ica(case.x + 0.03 * case.x.std() * hiss / hiss.std())
    assert not is_calmed(fit) and case.crosstalk(fit).max() < 0.02


@pytest.mark.parametrize("seed", range(4))
def test_an_undisturbed_fit_is_left_alone(seed):
    rng = np.random.default_rng(seed)
    fit = im.ica(mixed(rng, drawn(rng, DENSE, 5, N)).x)
    assert not fit.notes and not fit.reliability.flagged.any()
