"""What the solver finds, and what it says of the result, on mixtures whose sources are known."""

import dask.array as da
import numpy as np
import pytest
from scipy import optimize, stats

import infomax as im
from infomax._ica.densities import LearnedDensity
from infomax._ica.descent import Descent
from infomax._ica.escapes import to_lower_entropy
from infomax._ica.feeds import MemoryFeed
from infomax._ica.passes import unit_rows
from tests.ica.simulations import mixed, multimodal, simulate
from tests.mixtures import (
    KINDS,
    amari,
    autocorrelated,
    crosstalk,
    gaussian,
    mir,
    square_mixture,
    white,
)

LAPLACE, UNIFORM, BIMODAL = KINDS["Laplace"], KINDS["uniform"], KINDS["bimodal"]


def worst(fit, mixing):
    return crosstalk(fit.unmixing @ mixing).max()


@pytest.mark.parametrize("tuning", ["learned", "extended"])
def test_sub_and_super_gaussian_sources_come_apart_together(tuning):
    x, mixing = square_mixture(12, 20_000, 0)
    assert worst(im.ica(x, tuning=tuning), mixing) < 0.01


@pytest.mark.parametrize("tuning", ["learned", "extended", "logistic"])
def test_three_voices_come_apart(data, tuning):
    soundfile = pytest.importorskip("soundfile")
    voices = [soundfile.read(path, 150_000)[0] for path in sorted(data.glob("speech/*.ogg"))]
    mixing = np.random.default_rng(0).normal(size=(3, 3))
    fit = im.ica(stats.zscore(voices, axis=1).T @ mixing.T, tuning=tuning)
    assert worst(fit, mixing) < 0.001


@pytest.mark.parametrize("tol", [1e-4, 1e-7, 1e-11])
def test_tol_bounds_the_relative_gradient(tol):
    x, _ = square_mixture(5, 20_000, 1, [LAPLACE])
    encoder = im.ica(x, tuning="logistic", tol=tol).encoder
    y = x @ encoder.matrix.T + encoder.bias
    # The whitened copy is in float32, which shifts the gradient by about 1e-9.
    assert np.abs(np.tanh(y / 2).T @ y / len(y) - np.eye(5)).max() < tol + 3e-9


def test_the_optimum_is_that_of_a_general_optimiser():
    x, _ = square_mixture(2, 2000, 2, [LAPLACE])
    x -= x.mean(axis=0)

    def loss(flat):
        matrix = flat.reshape(2, 2)
        return -stats.logistic.logpdf(x @ matrix.T).sum(1).mean() - np.linalg.slogdet(matrix)[1]

    fit = im.ica(x, tuning="logistic", tol=1e-7)
    best = optimize.minimize(loss, np.eye(2).ravel()).fun
    assert fit.objective * np.log(2) == pytest.approx(-best, abs=1e-6)


def test_learned_densities_beat_fixed_ones():
    mixtures = [square_mixture(6, 20_000, seed) for seed in range(5)]
    learned, extended = (
        sum(amari(im.ica(x, tuning=tuning).unmixing @ mixing) for x, mixing in mixtures)
        for tuning in ("learned", "extended")
    )
    assert learned < 0.65 * extended


def test_the_learned_curve_is_the_distribution_function():
    x, _ = square_mixture(3, 50_000, 0, [LAPLACE, KINDS["gamma(4)"], BIMODAL])
    rates = im.ica(x).encoder.rate(x)
    assert max(stats.kstest(rate, "uniform").statistic for rate in rates.T) < 0.015


AWKWARD = {
    "Cauchy": lambda rng, size: rng.standard_cauchy(size),
    "gamma(0.2)": lambda rng, size: rng.gamma(0.2, size=size),
    "counts": lambda rng, size: rng.poisson(1, size),
    "binary": lambda rng, size: rng.integers(0, 2, size),
    "mostly zero": lambda rng, size: rng.normal(size=size) * (rng.random(size) < 0.1),
    "unit spikes": lambda rng, size: (rng.random(size) < 0.01) + 1e-3 * rng.normal(size=size),
    "sine": lambda rng, size: np.sin(np.arange(size) * rng.uniform(0.02, 1)),
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_sources(kind):
    x, mixing = square_mixture(5, 10_000, 1, [AWKWARD[kind]])
    assert worst(im.ica(x), mixing) < 0.005


@pytest.mark.parametrize(
    ("tuning", "kind"), [("learned", BIMODAL), ("extended", UNIFORM), ("logistic", LAPLACE)]
)
def test_a_start_at_45_degrees_is_left(tuning, kind):
    first, second = stats.zscore(kind(np.random.default_rng(0), (2, 3000)), axis=1)
    sources = np.vstack([np.column_stack([first, second]), np.column_stack([second, first])])
    mixing = np.array([[1, 1], [1, -1]])  # By symmetry, the gradient of the turn is exactly zero.
    assert worst(im.ica(sources @ mixing, tuning=tuning), mixing) < 0.005


def test_sparse_sources_are_annealed_until_they_come_apart_exactly():
    case = simulate("sparse", 801)
    assert case.crosstalk(im.ica(case.x)).max() < 1e-5


def test_sources_are_found_among_many_gaussian_ones():
    x, mixing = square_mixture(30, 20_000, 0, [UNIFORM, AWKWARD["sine"], *[gaussian] * 28])
    assert np.abs(im.ica(x).unmixing @ mixing)[:, :2].max(axis=0).min() > 0.99


def test_rounding_earns_no_information():
    x = np.random.default_rng(0).normal(size=(20_000, 2)) @ [[20, 20], [0, 0.8]]
    assert abs(im.ica(np.round(x)).mir) < 0.02


@pytest.mark.parametrize("tuning", ["learned", "extended", "logistic"])
def test_a_start_at_the_optimum_stays_there(tuning):
    x, _ = square_mixture(6, 40_000, 3, [LAPLACE, KINDS["t3"]])
    cold = im.ica(x, tuning=tuning)
    warm = im.ica(x, tuning=tuning, start=cold)
    assert warm.n_iter <= 3 < cold.n_iter
    np.testing.assert_allclose(warm.unmixing @ cold.mixing, np.eye(6), atol=2e-3)


def test_starts_end_together_on_real_eeg(data):
    prepared = im.io.prepare(im.io.read(data / "eeg-motor" / "S004R04.edf", "0-19"))
    x, bad = prepared.values[:], prepared.screening
    bits = [im.ica(x, bad=bad, start="random", rng=seed).mir for seed in range(8)]
    assert np.std(bits) < 0.015 and np.mean(bits) > 0.86


def test_a_fit_that_is_cut_short_says_so():
    with pytest.warns(im.ConvergenceWarning):
        fit = im.ica(square_mixture(6, 40_000, 0)[0], max_iter=2)
    assert (fit.converged, fit.n_iter) == (False, 2)


def test_mir_agrees_with_scipy():
    w = white(square_mixture(6, 20_000, 0)[0])
    fit = im.ica(w)
    assert fit.mir == pytest.approx(mir(fit.unmixing, w), abs=0.02)


@pytest.mark.parametrize("tuning", ["learned", "extended"])
@pytest.mark.parametrize("pole", [0, 0.95])
def test_predicted_crosstalk_is_the_real_one(tuning, pole):
    kinds, powers = [autocorrelated(kind, pole) for kind in KINDS.values()], []
    for seed in range(6):
        x, mixing = square_mixture(6, 15_000, seed, kinds)
        fit = im.ica(x, tuning=tuning)
        assert not fit.reliability.flagged.any()
        powers.append([fit.reliability.crosstalk, crosstalk(fit.unmixing @ mixing)])
    predicted, real = np.mean(powers, axis=(0, 2))
    assert 0.5 < predicted / real < 2


@pytest.mark.parametrize("tuning", ["learned", "extended", "logistic"])
@pytest.mark.parametrize("pole", [0, 0.9])
def test_two_gaussian_sources_are_flagged(tuning, pole):
    kinds = [autocorrelated(kind, pole) for kind in (gaussian, gaussian, LAPLACE, KINDS["t3"])]
    x, mixing = square_mixture(4, 20_000, 0, kinds)
    fit = im.ica(x, tuning=tuning)
    is_gaussian = np.abs(fit.unmixing @ mixing).argmax(axis=1) < 2
    assert fit.reliability.flagged.tolist() == is_gaussian.tolist()
    assert "Not separated" in repr(fit.reliability)


def test_the_crosstalk_of_sources_that_outlast_a_segment_is_right_to_a_factor_of_two():
    kinds = [autocorrelated(kind, 0.995) for kind in KINDS.values()]
    mixtures = [square_mixture(6, 4000, seed, kinds) for seed in range(12)]
    fits = [(im.ica(x), mixing) for x, mixing in mixtures]
    ratios = [fit.reliability.crosstalk / crosstalk(fit.unmixing @ mixing) for fit, mixing in fits]
    assert 0.5 < np.median(ratios) < 2


def test_a_density_that_does_not_suit_its_sources_is_flagged():
    x, _ = square_mixture(2, 20_000, 0, [UNIFORM])
    assert im.ica(x, tuning="logistic").reliability.flagged.all()


def test_sums_of_three_valued_sources_with_a_gaussians_kurtosis_are_taken_apart():
    """One of the sums holds another component, so no rotation of a pair improves on them."""
    rng = np.random.default_rng(0)
    sources = rng.choice([-1, 0, 1], (3, 8000), p=[0.17, 0.66, 0.17]) + rng.normal(
        0, 0.1, (3, 8000)
    )
    feed, rounding = MemoryFeed([stats.zscore(sources, axis=1).astype("f4")]), np.zeros((3, 3))
    unmixing = unit_rows(np.array([[1.0, 1, 1], [1, -1, 0], [0, 0, 1]]))
    for _ in range(2):
        point = Descent(feed, rounding).start(unmixing, LearnedDensity.initial(3), 0).point
        unmixing = to_lower_entropy(feed, feed, point.unmixing, point.density, rounding)
    assert crosstalk(unmixing).max() < 0.001


@pytest.mark.parametrize(("n_sources", "decibels", "seed"), [(24, 60, 108), (40, np.inf, 109)])
def test_many_sources_of_a_few_dozen_spikes_come_apart(n_sources, decibels, seed):
    """A learned density fits the spikes of a mixed pair as well, and entropies hardly see them."""
    rng, shape = np.random.default_rng(seed), (20_000, n_sources)
    case = mixed(rng, (rng.random(shape) < 0.002) * rng.uniform(0.8, 1.2, shape), decibels=decibels)
    assert case.crosstalk(im.ica(case.x)).max() < 0.01


@pytest.mark.parametrize("n_modes", [3, 4, 5])
def test_a_dozen_multimodal_sources_with_a_gaussians_kurtosis_come_apart(n_modes):
    for seed in range(3):
        case = multimodal(np.random.default_rng(seed), 12, 6000, n_modes)
        assert case.crosstalk(im.ica(case.x)).max() < 0.005


def loud_together(kinds, n_groups=1, n_samples=10_000):
    """Mix sources whose groups each share a loudness, which changes every hundred samples."""
    rng = np.random.default_rng(0)
    sources = stats.zscore([kind(rng, n_samples) for kind in kinds], axis=1).T
    loudness = rng.lognormal(0, 0.6, (n_samples // 100, n_groups)).repeat(100, axis=0)
    return mixed(rng, sources * loudness[:, np.arange(len(kinds)) % n_groups])


@pytest.mark.parametrize(
    ("kinds", "n_groups"),
    [([UNIFORM] * 2, 1), ([UNIFORM, BIMODAL] * 5, 1), ([UNIFORM] * 6, 2), ([BIMODAL] * 3, 1)],
)
def test_flat_sources_that_grow_loud_together_come_apart(kinds, n_groups):
    case = loud_together(kinds, n_groups)
    fit = im.ica(case.x)
    assert case.crosstalk(fit).max() < 0.005 and not fit.reliability.flagged.any()
    assert "levelled" in repr(fit)
    np.testing.assert_allclose(fit.transform(case.x).std(axis=0), 1, rtol=1e-5)
    assert (
        max(stats.kstest(rate, "uniform").statistic for rate in fit.encoder.rate(case.x).T) < 0.04
    )


@pytest.mark.parametrize("route", ["dask", "tensor"])
def test_every_route_levels_the_loudness(route):
    case = loud_together([UNIFORM] * 3)
    x = da.from_array(case.x, (3000, 3)) if route == "dask" else case.x
    if route == "tensor":
        x = pytest.importorskip("torch").tensor(x)
    assert case.crosstalk(im.ica(x)).max() < 0.005


@pytest.mark.parametrize("kind", [LAPLACE, gaussian])
def test_other_sources_that_grow_loud_together_are_not_levelled(kind):
    assert not im.ica(loud_together([kind] * 4).x).notes
