import warnings

import numpy as np
import pytest
from scipy import stats

from infomax import InputError, stimuli
from infomax._channel.averages import expectation
from infomax.stimuli import (
    Discrete,
    Gaussian,
    Independent,
    Mixture,
    Piecewise,
    Samples,
    as_stimulus,
)

X, Q = np.linspace(-3.03, 4, 29), np.array([1e-6, 0.1, 0.45, 0.8, 0.999])


@pytest.mark.parametrize(
    ("stimulus", "law"),
    [
        (stats.norm(1, 2), stats.norm(1, 2)),
        (stats.Normal(mu=1, sigma=2), stats.norm(1, 2)),
        (stats.Uniform(a=-1, b=2), stats.uniform(-1, 3)),
        (stats.gamma(3), stats.gamma(3)),
        (as_stimulus(stats.gumbel_r()).project(-2, 1), stats.gumbel_l(1, 2)),
        (Mixture([stats.uniform(), stats.uniform(1, 3)], [1, 3]), stats.uniform(0, 4)),
        (stats.Mixture([stats.Uniform(a=0, b=1), stats.Uniform(a=1, b=2)]), stats.uniform(0, 2)),
        (Piecewise([0, 1, 2], [[0.5, 0.5], [0.5, -0.5]]), stats.triang(0.5, 0, 2)),
        (Piecewise([0, 1, 4], [[0.25], [0.75]]), stats.uniform(0, 4)),
        (Independent([stats.expon(), stats.norm()]).project([2, 0]), stats.expon(0, 2)),
    ],
)
def test_densities_match_scipy(stimulus, law):
    found = as_stimulus(stimulus)
    for name, at in (("cdf", X), ("sf", X), ("ppf", Q), ("isf", Q)):
        np.testing.assert_allclose(getattr(found, name)(at), getattr(law, name)(at), atol=1e-9)
    np.testing.assert_allclose(np.exp(found.logpdf(X[:, None])), law.pdf(X), atol=1e-12)
    assert (found.mean[0], found.covariance[0, 0]) == pytest.approx(law.stats())
    assert expectation(found, np.square)[0] == pytest.approx(law.moment(2))
    assert stats.kstest(found.sample(500, rng=0)[:, 0], law.cdf).pvalue > 1e-3


@pytest.mark.parametrize("law", [stats.poisson(2), stats.binom(4, 0.3, loc=-1), stats.geom(0.01)])
def test_discrete_laws_match_scipy(law):
    found = as_stimulus(law)
    assert isinstance(found, Discrete)
    np.testing.assert_allclose(found.cdf(X), law.cdf(X), atol=1e-12)
    np.testing.assert_array_equal(found.ppf(Q), law.ppf(Q))
    assert (found.mean[0], found.covariance[0, 0]) == pytest.approx(law.stats())


def test_quantiles_of_a_mixture_land_on_its_atoms():
    mixed = Mixture([Discrete([1e-20]), stats.norm()])
    assert mixed.ppf(np.array([0.3, 0.7])).tolist() == [1e-20] * 2
    assert not mixed.has_density


def test_many_dimensions():
    mixing = np.array([[1, 0.5], [-1, 2]])
    law = stats.multivariate_normal([0, 0], mixing @ mixing.T)
    x = law.rvs(5, random_state=0)
    for found in (as_stimulus(law), Independent([stats.norm()] * 2, mixing)):
        np.testing.assert_allclose(found.logpdf(x), law.logpdf(x))
        np.testing.assert_allclose(np.cov(found.sample(20_000, rng=0).T), law.cov, atol=0.15)
        assert found.project([1, 1], 3) == Gaussian(3, 6.25)
    assert Gaussian([0, 0], [[1e-24, 0], [0, 1e24]]).has_density
    assert not Gaussian([0, 0], np.ones((2, 2))).has_density


def test_the_rule_for_samples():
    rng = np.random.default_rng(0)
    x = rng.normal(size=5000)
    for tied in (rng.integers(8, size=200), rng.integers(2, size=(200, 3)), x.round(1), x[:19]):
        assert Samples(tied).is_discrete
    for smooth in (x, x.astype(np.float16), rng.choice(x, 5000), np.maximum(x, 2)):
        assert not Samples(smooth).is_discrete
    (share, atoms), (_, density) = Samples(np.clip(x, -1, 2)).parts()
    assert atoms.values.ravel().tolist() == [-1, 2]
    assert share == np.mean((x < -1) | (x > 2))
    assert density.has_density
    assert isinstance(Samples(rng.choice(x, 5000)).estimate, Piecewise)


def test_a_histogram_leaves_gaps_empty():
    x = np.random.default_rng(0).uniform(size=(300, 10)) + 100 * np.arange(10)
    found = Samples(x.ravel()).estimate
    np.testing.assert_allclose(
        found.cdf(np.array([2, 99, 402, 499])), [0.1, 0.1, 0.5, 0.5], atol=1e-3
    )
    assert found.cdf(np.array(99)) == found.cdf(np.array(2))


def test_an_expectation_finds_a_jump_beside_an_edge():
    value, error = expectation(as_stimulus(stats.uniform()), lambda x: np.exp(x) * (x > 0.500001))
    assert abs(value - (np.e - np.exp(0.500001))) <= error < 1e-9


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: as_stimulus(stats.t), "lacks its parameters"),
        (lambda: as_stimulus(stats.norm(0, -1)), "invalid parameters"),
        (lambda: as_stimulus(stats.zipf(1.5)), "spreads over"),
        (lambda: as_stimulus(["a", "b"]), "text"),
        (lambda: as_stimulus(np.ones((1, 5))), "one sample"),
        (lambda: as_stimulus(np.ones((2, 2, 2))), "shape"),
        (lambda: Samples([1, 2], discrete="yes"), "True, False or None"),
        (lambda: Discrete([1, 2], [1, -1]), "negative"),
        (lambda: Discrete([1, 2], [1]), "2 numbers"),
        (lambda: Mixture([]), "at least one"),
        (lambda: Mixture([stats.norm(), Gaussian([0, 0])]), "differ in dimension"),
        (lambda: Independent([stats.norm()], np.eye(2)), "2 columns for 1"),
        (lambda: Gaussian([0, 0], [[1, 2], [2, 1]]), "covariance"),
        (lambda: stimuli.Piecewise([1, 0], [[1]]), "increase"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_a_list_of_distributions_is_refused_with_the_two_things_it_may_mean():
    with pytest.raises(InputError, match=r"Independent.*Mixture"):
        stimuli.as_stimulus([stats.norm(), stats.laplace()])


def test_far_tails_leak_no_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(as_stimulus(stats.beta(0.5, 2)).landmarks) > 10
        assert Gaussian(0, 0.01).cdf(np.array([-1e308, 1e308])).tolist() == [0, 1]


def test_independent_samples_are_not_called_correlated():
    draws = np.random.default_rng(0).normal(size=(100, 600))
    assert all(Samples(x).correlation_time == 1 for x in draws)
