"""`Renewal` against simulated spike trains, `Tabulated` against its own table, and populations."""

import numpy as np
import pytest
from scipy import stats

import infomax as im
from infomax.noise import Binomial, NegativeBinomial, Poisson, Renewal, Separate, Tabulated

COUNTS = np.arange(400.0)


def chances(noise, rate):
    return np.exp(noise.log_likelihood(COUNTS, np.array(rate)))


@pytest.mark.parametrize("regularity", [0.3, 2.5, 40])
def test_renewal_counts_are_those_of_a_train_with_gamma_intervals(regularity):
    rng = np.random.default_rng(0)
    spikes = np.cumsum(rng.gamma(regularity, 1 / regularity, 200_000))
    counts = np.bincount((spikes / 2.3).astype(int))[:-1]
    noise = Renewal(regularity, window=0.1)
    for found in counts, noise.sample(np.full(len(counts), 23.0), rng):
        assert np.bincount(found, minlength=400) / len(found) == pytest.approx(
            chances(noise, 23.0), abs=0.006
        )


@pytest.mark.parametrize("regularity", [0.3, 1, 7, 1e4])
@pytest.mark.parametrize("mean", [0, 1e-3, 1, 4.4, 130])
def test_renewal_moments_are_those_of_its_probabilities(regularity, mean):
    noise = Renewal(regularity)
    p = chances(noise, mean)
    assert (p.sum(), p @ COUNTS) == pytest.approx((1, mean), abs=1e-9)
    assert noise.variance(np.array(mean)) == pytest.approx(p @ (COUNTS - mean) ** 2, abs=1e-7)
    assert noise.unstabilise(noise.stabilise(np.array(mean))) == pytest.approx(mean)


def test_renewal_runs_from_poisson_to_a_clock():
    found = Renewal(1).log_likelihood(COUNTS[:60], np.array(6.0))
    assert found == pytest.approx(stats.poisson.logpmf(COUNTS[:60], 6), rel=1e-8)
    assert chances(Renewal(1e6), 2.25)[:5] == pytest.approx([0, 0, 0.75, 0.25, 0], abs=1e-9)


@pytest.mark.parametrize("counts", [False, True])
def test_a_table_gives_the_mean_that_is_asked_for(counts):
    rows = [[0.7, 0.2, 0.1, 0], [0.3, 0.4, 0.2, 0.1], [0, 0.1, 0.3, 0.6]]
    noise = Tabulated([-0.5, 0.5, 1.5, 3.5, 8.5], rows, counts, window=2)
    responses, widths = noise.response_rule(np.ones(1))
    for rate, row in zip(noise.rate_range, rows[::2], strict=True):
        assert np.exp(noise.log_likelihood(responses, rate)) * widths == pytest.approx(row)
    draws = noise.sample(np.full(100_000, 1.1), np.random.default_rng(0))
    assert (draws.mean(), draws.var()) == pytest.approx(
        (2.2, float(noise.variance(1.1))), rel=0.015
    )


def test_a_table_of_two_rows_has_the_capacity_of_their_channel():
    noise = Tabulated([0, 1, 2], [[0.9, 0.1], [0.1, 0.9]])
    found = im.capacity(noise, min_rate=noise.rate_range[0], max_rate=np.inf)
    assert found.bits == pytest.approx(1 - stats.entropy([0.9, 0.1], base=2), abs=1e-6)


def test_each_neuron_keeps_its_own_parameters_and_range(tmp_path):
    noise = Binomial([2, 5], window=0.5)
    assert (noise.n_neurons, noise.neuron(1)) == (2, Binomial(5, 0.5))
    with pytest.raises(im.InputError, match="from 0 to 4, but the rate reaches 6"):
        noise.checked(np.array([6.0, 6.0]))
    mixed = im.Encoder([[1], [2], [3]], noise=Separate([Renewal(3), 0.2, "poisson"]))
    im.save(mixed, tmp_path / "cells.npz")
    assert im.load(tmp_path / "cells.npz") == mixed
    assert mixed.neuron(2).noise == Poisson()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: NegativeBinomial([1, 2], [1, 2, 3]), "different numbers"),
        (lambda: Renewal([1, 0]), "positive"),
        (lambda: im.Encoder(1, noise=Poisson([1, 2])), "for 2 neurons"),
        (lambda: Separate([Poisson([1, 2])]), "one neuron"),
        (lambda: Tabulated([0, 1, 2], [[0.1, 0.9], [0.9, 0.1]]), "rise"),
        (lambda: Tabulated([0, 1, 2], [[1, 1], [0, 1]]), "sum to 1"),
        (lambda: Tabulated([0, 1, 2], np.eye(2), counts=True), "halfway"),
    ],
)
def test_bad_noise_is_refused(build, message):
    with pytest.raises(im.InputError, match=message):
        build()
