import numpy as np
import pytest
from scipy import stats

import infomax as im


@pytest.mark.parametrize("sd", [1e-6, 0.1, 30])
@pytest.mark.parametrize("drive_noise", [0, 0.5])
def test_linear_gaussian(sd, drive_noise):
    neuron = im.Encoder(2, "linear", noise=sd, bias=1, drive_noise=drive_noise)
    density = im.response_density(neuron, stats.norm())
    truth = stats.norm(1, np.sqrt(4 + sd**2 + drive_noise**2))
    at = truth.rvs((3, 40), random_state=0)
    np.testing.assert_allclose(density(at), truth.pdf(at), rtol=1e-7)
    np.testing.assert_allclose(density.density, truth.pdf(density.responses), atol=1e-9)
    assert np.trapezoid(density.density, density.responses) == pytest.approx(1, abs=2e-3)
    assert not density.discrete


def test_an_atom_beside_a_density():
    density = im.response_density(im.Encoder(1, "rectifier", noise=1e-4), stats.norm())
    at, wide = np.array([-2e-4, 0, 1e-4, 5e-4, 1]), np.hypot(1, 1e-4)
    rising = stats.norm.pdf(at, 0, wide) * stats.norm.cdf(at / wide / 1e-4)
    np.testing.assert_allclose(density(at), stats.norm.pdf(at, 0, 1e-4) / 2 + rising, rtol=1e-9)
    assert density(-1.0) == 0


@pytest.mark.parametrize("scale", [2, 1e4])
def test_gamma_rates_give_negative_binomial_counts(scale):
    neuron = im.Encoder(1, "linear", noise="poisson")
    density = im.response_density(neuron, stats.gamma(3, scale=scale))
    truth = stats.nbinom(3, 1 / (1 + scale))
    np.testing.assert_allclose(density.density, truth.pmf(density.responses), atol=1e-10)
    assert truth.cdf(density.responses[-1]) - truth.cdf(density.responses[0] - 1) > 1 - 1e-6
    assert density.discrete
    assert density([-1, 0.5]).tolist() == [0, 0]


def test_samples_and_saving(tmp_path):
    x = np.random.default_rng(0).uniform(size=20_000)
    density = im.response_density(im.Encoder(1, "linear", noise=0.05), x)
    assert density(0.5) == pytest.approx(1, abs=0.05)
    assert "read as draws from a density" in repr(density)
    im.save(density, tmp_path / "density.npz")
    assert im.load(tmp_path / "density.npz")(0.5) == density(0.5)


@pytest.mark.parametrize(
    ("encoder", "message"),
    [(im.Encoder([[1], [2]], noise=1), "pass one"), (im.Encoder(1, noise=0), "above 0")],
)
def test_bad_input(encoder, message):
    with pytest.raises(im.InputError, match=message):
        im.response_density(encoder, stats.norm())
