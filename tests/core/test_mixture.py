"""A fitted mixture of Gaussians is close to the density that the samples came from."""

import numpy as np
import pytest
from scipy import stats

from infomax._core.mixture import fit_mixture, separate_clusters
from infomax.stimuli import Gaussian, Mixture, as_stimulus


@pytest.mark.parametrize(
    ("law", "most"),
    [
        (Gaussian(np.zeros(3)), 0.005),
        (Mixture([Gaussian([-1, 0], 0.04), Gaussian([1, 1], 0.2)], [1, 2]), 0.03),
        (as_stimulus(stats.multivariate_t(np.zeros(12), df=4)), 0.1),
    ],
)
def test_the_divergence_from_the_truth_is_small(law, most):
    rng = np.random.default_rng(0)
    model, unseen = fit_mixture(law.sample(4000, rng), rng), law.sample(20_000, rng)
    belonging, log_density = model.posterior(unseen)
    assert 0 < np.mean(law.logpdf(unseen) - log_density) < most
    assert belonging.mean(axis=0) == pytest.approx(model.shares, abs=0.03)


@pytest.mark.parametrize("count", [1, 3, 20])
def test_clusters_are_found_and_not_split(count):
    rng = np.random.default_rng(count)
    truth = rng.integers(count, size=8000)
    x = 4 * rng.normal(size=(count, 16))[truth] + rng.uniform(-2, 2, (8000, 16))
    labels = separate_clusters(x @ np.linalg.cholesky(np.linalg.inv(np.cov(x.T))), rng)
    assert len(set(labels)) == len(set(zip(labels, truth, strict=True))) == count
