"""Varied mixtures with known sources: easy, noisy, short, dependent and hopeless ones."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import optimize, signal

from tests.mixtures import KINDS, autocorrelated, gaussian


def events(shape, fewest, most):
    """Return a kind of source that is silent but for a few events of this shape."""

    def draw(rng, size):
        count, train = int(np.exp(rng.uniform(*np.log([fewest, most])))), np.zeros(size)
        train[rng.choice(size, count)] = rng.uniform(0.7, 1.3, count)
        return np.convolve(train, shape, "same")

    return draw


def bursts(rng, size):
    on = np.cumsum(rng.random(size) < 0.005) % 4 == rng.integers(4)
    return rng.laplace(size=size) * on


def wave(rng, size):
    phase = np.arange(size) * rng.uniform(0.02, 0.5) + rng.uniform(0, 7)
    return [np.sin, signal.square, signal.sawtooth][rng.integers(3)](phase)


DENSE = [*KINDS.values()]
SPARSE = [
    events([1.0], 20, 300),
    events([-0.3, -1, -0.6, 0.1, 0.35, 0.25, 0.1], 10, 100),
    events(np.exp(-np.arange(40) / 8), 6, 40),
    bursts,
]
AWKWARD = [
    wave,
    lambda rng, size: rng.poisson(1, size),
    lambda rng, size: rng.integers(0, 2, size),
    lambda rng, size: rng.integers(-1, 2, size) + 0.1 * rng.normal(size=size),
    lambda rng, size: rng.choice([-1, 0, 1], size, p=[0.17, 0.66, 0.17]) + rng.normal(0, 0.1, size),
    lambda rng, size: rng.gamma(0.2, size=size),
    lambda rng, size: rng.standard_cauchy(size),
]
FAINT = [
    lambda rng, size: rng.standard_t(rng.uniform(10, 40), size),
    lambda rng, size: rng.gamma(rng.uniform(30, 200), size=size),
]


@dataclass(frozen=True)
class Simulation:
    """Channels `x`, and the channels × sources `mixing` of sources with unit variance."""

    x: np.ndarray
    mixing: np.ndarray
    sources: np.ndarray

    def crosstalk(self, fit):
        """Return each component's share of power from other sources, or NaN if it has no source.

        Components beyond the number of sources hold only noise, and have no cross-talk to know.
        """
        power = (fit.unmixing @ self.mixing) ** 2 * self.sources[~fit.screening.left_out].var(0)
        shares = 1 - power.max(axis=1) / power.sum(axis=1)
        if len(power) > power.shape[1]:
            owners = optimize.linear_sum_assignment(power, maximize=True)[0]
            shares[~np.isin(np.arange(len(power)), owners)] = np.nan
        return shares


def mixed(rng, sources, n_channels=None, decibels=np.inf, correlated=False):
    """Mix sources, one to a column, and add white or correlated sensor noise."""
    sources = (sources - sources.mean(axis=0)) / sources.std(axis=0)
    n_sources = sources.shape[1]
    n_channels = n_channels or n_sources
    size = max(n_sources, n_channels)
    left, _, right = np.linalg.svd(rng.normal(size=(size, size)))
    condition = rng.uniform(2, 5 if decibels < 15 else 20)
    mixing = (left * np.geomspace(1, condition, size) @ right)[:n_channels, :n_sources]
    x, noise = sources @ mixing.T, rng.normal(size=(len(sources), n_channels))
    if correlated:
        noise = noise @ (np.eye(n_channels) + rng.normal(size=(n_channels,) * 2) / n_channels**0.5)
    return Simulation(x + 10 ** (-decibels / 20) * x.std() * noise / noise.std(), mixing, sources)


def drawn(rng, kinds, n_sources, n_samples):
    """Return sources of one of `kinds`, or in half the cases each of a kind of its own."""
    chosen = rng.integers(len(kinds), size=n_sources if rng.random() < 0.5 else 1)
    return np.column_stack([kinds[i](rng, n_samples) for i in np.resize(chosen, n_sources)])


def _dense(rng, k, n):
    return mixed(rng, drawn(rng, DENSE, k, n))


def _awkward(rng, k, n):
    return mixed(rng, drawn(rng, AWKWARD, k, n))


def _sparse(rng, k, n):
    return mixed(rng, drawn(rng, SPARSE, k, n))


def _sparse_in_noise(rng, k, n):
    return mixed(rng, drawn(rng, SPARSE, k, n), k, rng.uniform(8, 40), rng.random() < 0.5)


def _dense_in_noise(rng, k, n):
    return mixed(rng, drawn(rng, DENSE, k, 2 * n), k, rng.uniform(3, 20), rng.random() < 0.5)


def _spare_channels(rng, k, n):
    sources = drawn(rng, DENSE + SPARSE, k, n)
    return mixed(rng, sources, k + rng.integers(1, 6), rng.uniform(5, 30), rng.random() < 0.5)


def _both_in_noise(rng, k, n):
    sources = np.hstack([drawn(rng, SPARSE, k // 2, n), drawn(rng, DENSE, k - k // 2, n)])
    return mixed(rng, sources, k, rng.uniform(8, 30), rng.random() < 0.5)


def _slow(rng, k, n):
    pole = 1 - 10 ** rng.uniform(-2.3, -1)
    return mixed(rng, drawn(rng, [autocorrelated(kind, pole) for kind in DENSE], k, n))


def _short(rng, k, n):
    return mixed(rng, drawn(rng, DENSE, k, int(k * k * rng.uniform(5, 20)) + 50))


def _gaussians(rng, k, n):
    n = n if rng.random() < 0.6 else n // 20 + 5 * k * k
    count, kind = rng.integers(2, k + 1), autocorrelated(gaussian, rng.choice([0, 0.9]))
    noise = np.column_stack([kind(rng, n) for _ in range(count)])
    return mixed(rng, np.hstack([noise, drawn(rng, DENSE, k, n)[:, count:]]))


def _faint(rng, k, n):
    return mixed(rng, drawn(rng, FAINT, k, n))


def _shared_loudness(kinds, rng, k, n):
    slow = signal.lfilter([1], [1, -0.99], rng.normal(size=n))
    loudness = np.exp(rng.uniform(0.2, 0.6) * slow / slow.std())
    sources = drawn(rng, kinds, k, n)
    return mixed(rng, (sources - sources.mean(axis=0)) * loudness[:, None])


def _coinciding(rng, k, n):
    sources, kind = drawn(rng, SPARSE[:1], k, n), events([1.0], 3, 30)
    for pair in rng.integers(k, size=(k, 2)):
        sources[:, pair] += kind(rng, n)[:, None] * rng.uniform(0.7, 1.3, (n, 2))
    return mixed(rng, sources, k, rng.choice([15, 30, np.inf]))


def _too_many_sources(rng, k, n):
    return mixed(rng, drawn(rng, DENSE + SPARSE, k + rng.integers(1, k), n), k)


def multimodal(rng, k, n, n_modes=None):
    """Mix sources at Gauss and Hermite's nodes, which share their first moments with a Gaussian."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(n_modes or rng.integers(3, 6))
    sources = rng.choice(nodes, (n, k), p=weights / weights.sum())
    return mixed(rng, sources + rng.normal(0, 0.12, (n, k)))


def _span(rng, n, share):
    length = max(int(share * n), 1)
    return slice(start := rng.integers(n - length), start + length), length


def burst(rng, n, k, kind=gaussian):
    """Return noise in all channels, over one stretch of 1% to 25% of the recording."""
    fault, (span, length) = np.zeros((n, k)), _span(rng, n, 10 ** rng.uniform(-2, -0.6))
    noise = np.column_stack([kind(rng, length) for _ in range(k)])
    fault[span] = noise * 10 ** rng.uniform(0.7, 1.7)
    return fault


def noisy_electrode(rng, n, k):
    return burst(rng, n, k) * np.eye(k)[rng.integers(k)]


def decays(rng, n, k):
    """Return one to three transients, each with its own pattern."""
    fault = np.zeros((n, k))
    for _ in range(rng.integers(1, 4)):
        span, length = _span(rng, n, 10 ** rng.uniform(-2, -1))
        pattern = rng.normal(size=k) * rng.uniform(10, 45)
        fault[span] += np.exp(-5 * np.arange(length) / length)[:, None] * pattern
    return fault


def pops(rng, n, k):
    """Return short decays in one channel."""
    train = events(np.exp(-np.arange(40) / 8), 5, 100)(rng, n)
    return np.outer(train * rng.uniform(15, 45), np.eye(k)[rng.integers(k)])


DISTURBANCES = {
    "burst": burst,
    "heavy-tailed burst": partial(burst, kind=KINDS["Laplace"]),
    "noisy electrode": noisy_electrode,
    "decays": decays,
    "pops": pops,
}


def disturbed(rng, k, n, disturbance=None, kinds=DENSE):
    """Add a disturbance, in the channels' deviations, to a mixture with no channel to spare."""
    case = mixed(rng, drawn(rng, kinds, k, n))
    disturbance = disturbance or DISTURBANCES[rng.choice([*DISTURBANCES])]
    return replace(case, x=case.x + disturbance(rng, n, k) * case.x.std(axis=0))


FAMILIES = {
    "dense": _dense,
    "few-valued and heavy-tailed": _awkward,
    "sparse": _sparse,
    "sparse, with noise": _sparse_in_noise,
    "dense, with noise": _dense_in_noise,
    "both, with noise": _both_in_noise,
    "noise and spare channels": _spare_channels,
    "autocorrelated": _slow,
    "few samples": _short,
    "several Gaussians": _gaussians,
    "nearly Gaussian": _faint,
    "shared loudness": partial(
        _shared_loudness, [gaussian, KINDS["Laplace"], KINDS["exponential"]]
    ),
    "more sources than channels": _too_many_sources,
    "coinciding events": _coinciding,
    "shared loudness, flat sources": partial(
        _shared_loudness, [KINDS["uniform"], KINDS["bimodal"]]
    ),
    "multimodal, with Gaussian kurtosis": lambda rng, k, n: multimodal(rng, k + 6, n),
    "bursts, transients and pops": disturbed,
}
BEYOND_THE_MODEL = ["more sources than channels", "coinciding events"]
"""Families that no unmixing separates, or whose likelihood is highest where they are mixed."""


def simulate(family, seed):
    """Return one mixture of a family, with 2 to 16 sources and 5,000 to 40,000 samples."""
    rng = np.random.default_rng([seed, list(FAMILIES).index(family)])
    n_sources = rng.choice([2, 3, 3, 4, 4, 5, 6, 8, 12, 16])
    return FAMILIES[family](rng, n_sources, int(rng.uniform(5000, 40_000)))
