"""The results of docs/published.md, against formulas and sums that do not use infomax."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import infomax as im
from tests.marks import slow
from tests.populations import both_below

NORMAL = stats.norm()
X = np.linspace(-6, 6, 241)
CHANCES = NORMAL.pdf(X) / NORMAL.pdf(X).sum()


def bits(likelihood, chances=CHANCES):
    """Return the information in a table with a row per stimulus, and a column per response."""
    own = special.entr(likelihood).sum(axis=1)
    return (special.entr(chances @ likelihood).sum() - chances @ own) / np.log(2)


def patterns(thresholds, deviations, correlation=0):
    """Return the chances that two noisy ON cells give 00, 01, 10 and 11, at each of `X`."""
    margins = (np.c_[thresholds] - X) / np.reshape(deviations, (-1, 1))
    both, (first, second) = both_below(*margins, correlation), special.ndtr(margins)
    return np.c_[both, first - both, second - both, 1 - first - second + both].clip(0)


def maximum(function, start):
    options = {"initial_simplex": start + 0.3 * np.eye(3, 2), "xatol": 1e-3, "fatol": 1e-8}
    found = optimize.minimize(lambda p: -function(p), start, method="Nelder-Mead", options=options)
    return found.x, -found.fun


def thresholds(best):
    """Return where each binary cell switches, on the stimulus's axis."""
    steps = np.array([curve.thresholds[0] for curve in best.encoder.curves])
    return (steps - best.encoder.bias) / best.encoder.matrix[:, 0]


# Gjorgjieva, Meister and Sompolinsky (2019).


@pytest.mark.parametrize(("count", "stimulus"), [(1, stats.laplace()), (4, stats.gamma(2))])
def test_every_mix_of_on_and_off_carries_the_same_and_the_even_one_spikes_least(count, stimulus):
    size, silent = 6, np.exp(-count)
    ratio = silent ** (silent / (1 - silent))
    states = 1 + size * (1 - silent) * ratio
    per_spike = []
    for off in range(4):
        polarity = ["off"] * off + ["on"] * (size - off)
        options = {"max_rate": count, "family": "binary", "polarity": polarity, "starts": 1}
        best = im.optimal_population(stimulus, size, noise="poisson", **options)
        active = ratio / states * (1 + (1 - silent) * np.r_[:off, : size - off])
        below = stimulus.cdf(thresholds(best))
        assert np.r_[np.sort(below[:off]), np.sort(1 - below[off:])] == pytest.approx(
            active, abs=1e-3
        )
        assert best.information.bits == pytest.approx(np.log2(states), abs=1e-5)
        per_spike.append(best.information.bits_per_spike)
        assert per_spike[-1] == pytest.approx(np.log2(states) / (count * active.sum()), rel=2e-3)
    assert np.all(np.diff(per_spike) > 0)


# Kastner, Baccus and Sharpee (2015).


def shared_out(surplus, deviations, total):
    """Return the thresholds and bits of two cells that spike with chances total / 2 ± surplus."""
    places = np.hypot(1, deviations) * NORMAL.isf(total / 2 + np.array([surplus, -surplus]))
    return places, bits(patterns(places, deviations))


def critical_noise(total):
    def curvature(deviation):
        return shared_out(1e-3, deviation, total)[1] - shared_out(0, deviation, total)[1]

    return optimize.brentq(curvature, 0.2, 2)


def spiking_pair(deviations, total):
    options = {"family": "binary", "polarity": "on", "drive_noise": deviations}
    noise = im.noise.Binomial(1)
    return im.optimal_population(NORMAL, 2, noise=noise, max_rate=1, total_rate=total, **options)


def test_the_critical_noises_are_those_of_the_manual():
    assert [critical_noise(0.4), critical_noise(0.2)] == pytest.approx([0.579, 0.597], abs=5e-4)


@pytest.mark.parametrize(
    ("total", "shares"),
    [
        (0.4, 0.5),
        (0.4, 0.95),
        (0.4, 1.05),
        slow(0.2, 0.95),
        slow(0.2, 1.05),
        slow(0.1, 0.5),
        slow(0.1, 1.05),
        slow(0.4, [1.1, 1.3]),
    ],
)
def test_thresholds_split_below_a_critical_noise(total, shares):
    deviations = np.multiply(shares, critical_noise(total))
    surplus = optimize.minimize_scalar(
        lambda surplus: -shared_out(surplus, deviations, total)[1], bounds=(0, 0.49 * total)
    ).x
    places, expected = shared_out(surplus, deviations, total)
    best = spiking_pair(deviations, total)
    found = thresholds(best) if np.ndim(shares) else np.sort(thresholds(best))
    assert found == pytest.approx(places, abs=0.02)  # The quieter cell has the lower threshold.
    assert best.information.bits == pytest.approx(expected, rel=2e-3)
    assert (np.ptp(found) < 0.01) == (shares == 1.05)


# Brinkman, Weber, Rieke and Shea-Brown (2016).


def logistic_bits(point, upstream, downstream):
    """Score a logistic curve of this log-gain and midpoint. No `downstream` means 5 spikes."""
    rates = special.expit(np.exp(point[0]) * (X[:, None] - point[1]))
    if downstream:
        table = NORMAL.pdf(np.arange(-6, 1 / downstream + 6, 0.5) - rates / downstream)
    else:
        table = stats.poisson.pmf(np.arange(30), 5 * rates)
    if upstream:
        table = NORMAL.pdf((X[:, None] - X) / upstream) @ table
    return bits(table / table.sum(axis=1, keepdims=True))


@pytest.mark.parametrize(("upstream", "downstream"), [(0, 0.05), (1, 0.05), (0, 0.2), (0, None)])
def test_the_place_of_the_noise_shapes_the_curve(upstream, downstream):
    (log_gain, midpoint), expected = maximum(
        lambda point: logistic_bits(point, upstream, downstream), [0.5, 0]
    )
    limits = {"noise": downstream or "poisson", "max_rate": 1 if downstream else 5}
    best = im.optimal_tuning(NORMAL, family="logistic", input_noise=upstream, **limits)
    gain = best.encoder.matrix.item()
    assert abs(gain) == pytest.approx(np.exp(log_gain), rel=0.01)
    assert -best.encoder.bias.item() / abs(gain) == pytest.approx(midpoint, abs=0.01)
    assert best.information.bits == pytest.approx(expected, abs=1e-4)


def covariance(deviation, correlation):
    return deviation**2 * np.array([[1, correlation], [correlation, 1]])


def downstream_table(correlation, sign=1):
    """Return the responses to each pattern under a noise of 0.3. A `sign` of −1 flips one cell."""
    responses = np.stack(np.meshgrid(*[np.arange(-1.5, 2.55, 0.1)] * 2), axis=-1).reshape(-1, 2)
    noise = stats.multivariate_normal(cov=covariance(0.3, correlation))
    rates = [(first, second) for first in (0, 1) for second in (0, 1)[::sign]]
    return np.array([noise.pdf(responses - rate) for rate in rates]) * 0.1**2


def binary_pair(**options):
    return im.optimal_population(NORMAL, 2, max_rate=1, family="binary", starts=3, **options)


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_correlated_upstream_noise_parts_the_thresholds(correlation):
    table = downstream_table(0)
    places, expected = maximum(lambda p: bits(patterns(p, 0.6, correlation) @ table), [-0.3, 0.3])
    best = binary_pair(noise=0.3, drive_noise=covariance(0.6, correlation), polarity="on")
    assert np.sort(thresholds(best)) == pytest.approx(np.sort(places), abs=0.02)
    assert best.information.bits == pytest.approx(expected, abs=best.information.error + 1e-5)
    assert (np.ptp(thresholds(best)) < 0.02) == (correlation == 0)


@pytest.mark.parametrize(("correlation", "sign"), [(0.8, -1), (-0.8, 1)])
def test_correlated_downstream_noise_chooses_the_polarity(correlation, sign):
    def most(sign):
        table = downstream_table(correlation, sign)[[0, 2, 3]]
        return maximum(lambda logs: bits(table, special.softmax([*logs, 0])), [0, 0])[1]

    best = binary_pair(noise=im.noise.Gaussian(covariance=covariance(0.3, correlation)))
    assert np.sign(best.encoder.matrix.prod()) == sign
    assert best.information.bits == pytest.approx(most(sign), abs=best.information.error + 1e-4)
    assert best.information.lower > most(-sign)


# Ganguli and Simoncelli (2014).


def test_evenly_shared_bumps_have_fisher_information_in_proportion_to_the_prior_squared():
    size, gain, prior = 30, 10, stats.gamma(3)

    def cell(place):
        return lambda x: gain * np.exp(-((size * prior.cdf(x) - place) ** 2) / 2)

    cells = im.Encoder(np.ones((size, 1)), [*map(cell, np.arange(size) + 0.5)], noise="poisson")
    x = prior.ppf(np.linspace(0.2, 0.8, 9))
    expected = np.sqrt(2 * np.pi) * gain * (size * prior.pdf(x)) ** 2
    assert im.fisher_information(cells, x) == pytest.approx(expected, rel=1e-3)


def test_free_bumps_follow_the_prior_with_equal_gains():
    size = 12
    cells = im.optimal_population(
        NORMAL, size, noise="poisson", total_rate=5, family="bump", starts=1, steps=1200
    ).encoder
    centres, widths = -cells.bias / cells.matrix[:, 0], 1 / np.abs(cells.matrix[:, 0])
    gains = np.array([curve.amplitude for curve in cells.curves])
    ranks = size * NORMAL.cdf(np.sort(centres))
    assert ranks == pytest.approx(np.arange(size) + 0.5, abs=0.5)
    assert gains.std() < 0.1 * gains.mean()

    def exponent(x, values):
        return np.polyfit(NORMAL.logpdf(x), np.log(values), 1)[0]

    assert exponent(centres, widths) == pytest.approx(-1, abs=0.25)
    x = NORMAL.ppf(np.linspace(0.05, 0.95, 1000))
    assert exponent(x, im.fisher_information(cells, x)) == pytest.approx(2, abs=0.35)
