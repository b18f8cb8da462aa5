"""Sources in Gaussian sensor noise, and what the fit says of its own cross-talk."""

import dask.array as da
import numpy as np
import pytest
from scipy import signal, stats

import infomax as im
from infomax._ica import backend
from infomax._ica.densities import LogisticDensity
from infomax._ica.feeds import MemoryFeed
from infomax._ica.reliability import Scatter
from tests.ica.simulations import SPARSE, mixed, simulate
from tests.mixtures import KINDS

SPIKES, BIPHASIC, CALCIUM, BURSTS = SPARSE
LAPLACE = KINDS["Laplace"]


def noisy(kinds, decibels, correlated=False, n_channels=None, n_samples=20_000, seed=1):
    rng = np.random.default_rng(seed)
    sources = np.column_stack([kind(rng, n_samples) for kind in kinds])
    return mixed(rng, sources, n_channels, decibels, correlated)


@pytest.mark.parametrize("correlated", [False, True])
@pytest.mark.parametrize(
    ("kinds", "decibels", "n_channels"),
    [
        ([SPIKES] * 4, 15, 4),
        ([BIPHASIC] * 6, 16, 6),
        ([CALCIUM] * 2, 15, 2),
        ([SPIKES, CALCIUM, BURSTS, LAPLACE, KINDS["uniform"]], 15, 5),
        ([SPIKES, BIPHASIC, CALCIUM], 15, 7),
        ([LAPLACE] * 5, 3, 5),
    ],
)
def test_sources_are_found_in_noise(kinds, decibels, n_channels, correlated):
    case = noisy(kinds, decibels, correlated, n_channels, 80_000 if decibels < 10 else 20_000)
    fit = im.ica(case.x)
    # Spare channels can take up the noise, and leave too little cross-talk to correct.
    assert np.nanmax(case.crosstalk(fit)) < (0.01 if fit.noise_corrected else 0.001)
    assert fit.noise_corrected or n_channels > len(kinds)
    assert ("sensor noise" in repr(fit)) == fit.noise_corrected
    assert fit.screening.n_left_out == 0
    np.testing.assert_allclose(fit.transform(case.x).std(axis=0), 1, rtol=1e-6)


def test_flat_sources_that_noise_has_mixed_by_halves_are_flagged_and_come_apart():
    case = simulate("dense, with noise", 4005)
    plain = im.ica(case.x, sensor_noise=False)
    assert np.sum(case.crosstalk(plain) > 0.4) == 2 == plain.reliability.flagged.sum()
    assert case.crosstalk(im.ica(case.x)).max() < 0.02


def test_dense_sources_come_apart_once_the_sparse_ones_have_left_their_components():
    case = simulate("both, with noise", 3002)
    assert case.crosstalk(im.ica(case.x)).max() < 0.01


@pytest.mark.parametrize("options", [{"sensor_noise": False}, {"tuning": "logistic"}])
def test_the_bias_of_an_uncorrected_fit_is_reported(options):
    case = noisy([LAPLACE] * 4, 2, True, n_samples=200_000, seed=4)
    fit = im.ica(case.x, **options)
    true = case.crosstalk(fit).max()
    assert true > 0.02 and not fit.noise_corrected
    assert 0.5 < fit.reliability.crosstalk.max() / true < 5


@pytest.mark.parametrize("family", ["dense", "autocorrelated", "several Gaussians"])
def test_clean_data_are_not_corrected(family):
    for seed in range(200, 205):
        x = simulate(family, seed).x
        assert im.ica(x) == im.ica(x, sensor_noise=False)


@pytest.mark.parametrize(("run", "columns"), [("S004R03", "1::4"), ("S002R04", "5::8")])
@pytest.mark.parametrize("n_samples", [8000, 16_000])
def test_eeg_is_not_corrected_even_if_short(data, run, columns, n_samples):
    first, step = map(int, columns.split("::"))
    prepared = im.io.prepare(im.io.read(data / "eeg-motor" / f"{run}.edf"))
    assert not im.ica(prepared.values[:n_samples][:, first::step]).noise_corrected


@pytest.mark.parametrize("route", ["disk", "dask", "tensor"])
def test_every_route_allows_for_noise(route, tmp_path, monkeypatch):
    case = noisy([SPIKES] * 4, 15)
    if route == "disk":
        monkeypatch.setattr(backend, "SMALL", 200_000)
        np.save(tmp_path / "x.npy", case.x)
        x = np.load(tmp_path / "x.npy", mmap_mode="r")
    else:
        x = da.from_array(case.x, (7000, 4)) if route == "dask" else case.x
    if route == "tensor":
        x = pytest.importorskip("torch").tensor(x)
    fit = im.ica(x)
    assert fit.noise_corrected and case.crosstalk(fit).max() < 0.01


def test_steins_equations_give_the_leaks_whatever_the_noise():
    rng = np.random.default_rng(0)
    sources = stats.zscore(rng.laplace(size=(2, 400_000)), axis=1)
    y = [[1, 0.05], [-0.03, 1]] @ sources + [[0.5, 0], [0.4, 0.3]] @ rng.normal(size=sources.shape)
    root = np.linalg.cholesky(np.cov(y))
    white = np.linalg.solve(root, y - y.mean(axis=1, keepdims=True)).astype(np.float32)
    scatter = Scatter(MemoryFeed([white]), 2 * root, LogisticDensity())
    errors = np.sqrt(scatter.leak_variances)
    assert errors.max() < 0.006
    assert (np.abs(scatter.leaks - [[0, 0.05], [-0.03, 0]]) <= 3 * errors).all()


def test_waves_that_separate_raise_no_alarm():
    time, rng = np.linspace(0, 12, 3000), np.random.default_rng(5)
    waves = np.column_stack(
        [np.sin(2.3 * time), signal.square(3 * time), signal.sawtooth(7 * time)]
    )
    case = mixed(rng, waves + 0.15 * rng.normal(size=waves.shape))
    fit = im.ica(case.x)
    assert case.crosstalk(fit).max() < 0.04 and not fit.reliability.flagged.any()


def test_flags_follow_the_true_crosstalk():
    families = ["several Gaussians", "shared loudness", "dense, with noise", "few samples"]
    cases = [simulate(family, seed) for family in families for seed in range(300, 308)]
    fits = [im.ica(case.x) for case in cases]
    true = np.concatenate([case.crosstalk(fit) for case, fit in zip(cases, fits, strict=True)])
    flagged = np.concatenate([fit.reliability.flagged for fit in fits])
    assert np.sum(true > 0.1) > 30 and flagged[true > 0.1].mean() > 0.95
    assert np.sum(true < 0.01) > 30 and flagged[true < 0.01].mean() < 0.05


def test_sources_without_a_component_often_show_as_crosstalk():
    cases = [simulate("more sources than channels", seed) for seed in range(300, 306)]
    fits = [im.ica(case.x) for case in cases]
    flagged = [
        f.reliability.flagged[c.crosstalk(f) > 0.1] for c, f in zip(cases, fits, strict=True)
    ]
    assert np.concatenate(flagged).mean() > 1 / 3


def test_the_correction_keeps_sources_apart_that_have_no_kurtosis():
    """Cauchy sources draw a correction here, which turns the rest by their kurtoses."""
    case = simulate("few-valued and heavy-tailed", 7028)
    assert np.sum(np.abs(stats.kurtosis(case.sources)) < 0.1) == 2
    assert case.crosstalk(im.ica(case.x)).max() < 0.01
