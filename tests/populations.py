"""Populations whose score is worked out here, without infomax, for tests and benchmarks."""

import numpy as np
from scipy import optimize, special, stats

INPUT_NOISE, OUTPUT_NOISE = 0.4, 2.0


def held_out_objective(weights, bias, train, test):
    """Score softplus neurons in bits, with plain NumPy, once scaled to a mean rate of exactly 1."""
    nodes, shares = np.polynomial.hermite_e.hermegauss(21)
    drive, blur = train @ weights.T + bias, INPUT_NOISE * np.linalg.norm(weights, axis=1)
    means = shares @ [np.logaddexp(0, drive + node * blur).mean(axis=0) for node in nodes]
    slopes = stats.logistic.cdf(test @ weights.T + bias) * shares.sum() / means
    noise = INPUT_NOISE**2 * weights @ weights.T
    total, floor = (
        weights @ np.cov(train.T) @ weights.T + noise,
        OUTPUT_NOISE**2 * np.eye(len(bias)),
    )
    both = np.stack([total, noise])
    nats = [np.linalg.slogdet(both * np.outer(g, g) + floor)[1] @ [0.5, -0.5] for g in slopes]
    return float(np.mean(nats) / np.log(2))


def amari(product):
    rows, columns = (np.abs(side) / np.abs(side).max(axis=0) for side in (product, product.T))
    return (rows.sum() + columns.sum() - 2 * len(rows)) / (2 * len(rows) * (len(rows) - 1))


# Two Laplace sources of unit variance, mixed, and seen by two binary neurons.
MIXING = np.array([[1, 0.8], [0.8, 1]])
SOURCE = stats.laplace(scale=0.5**0.5)
PAIR = {"noise": 1, "input_noise": 0.5}
PAIR_RATE = 2


def both_below(first, second, correlation):
    """Return the bivariate normal distribution function, as an integral over the correlation."""
    nodes, shares = np.polynomial.legendre.leggauss(24)
    half = np.arcsin(np.clip(correlation, -1, 1)) / 2
    angles = half * (nodes[:, None] + 1)
    distance = (first**2 + second**2 - 2 * first * second * np.sin(angles)) / np.cos(angles) ** 2
    excess = half * shares @ np.exp(-distance / 2) / (2 * np.pi)
    return special.ndtr(first) * special.ndtr(second) + excess


def pair_nats(weights, thresholds):
    """Return the information of the pair, if each fires where its drive passes its threshold."""
    nodes, shares = np.polynomial.legendre.leggauss(20)
    nodes = (nodes + 1) / 2
    sizes, shares = 8 * nodes**2, shares * nodes * SOURCE.pdf(8 * nodes**2)  # Dense near the cusp.
    values, shares = np.r_[-sizes, sizes], np.r_[shares, shares] / (2 * shares.sum())
    x = MIXING @ np.reshape(np.meshgrid(values, values), (2, -1))
    chances = np.outer(shares, shares).ravel()

    lengths = np.linalg.norm(weights, axis=1)
    margins = (np.c_[thresholds] - weights @ x) / (PAIR["input_noise"] * lengths[:, None])
    both = both_below(*margins, weights[0] @ weights[1] / lengths.prod())
    first, second = special.ndtr(margins)
    patterns = np.c_[both, first - both, second - both, 1 - first - second + both].clip(0)

    responses = np.arange(-5, PAIR_RATE + 5.1, 0.75)
    table = stats.norm.pdf(responses, [[0], [PAIR_RATE]], PAIR["noise"])
    table /= table.sum(axis=1, keepdims=True)
    likelihood = patterns @ np.kron(table, table)
    return special.entr(chances @ likelihood).sum() - chances @ special.entr(likelihood).sum(axis=1)


def best_pair_nats():
    """Return the most that the simplex method finds, starting from the filters of ICA."""

    def loss(point):
        angles, thresholds = point.reshape(2, 2)
        return -pair_nats(np.c_[np.cos(angles), np.sin(angles)], thresholds)

    unmixing = np.linalg.inv(MIXING)
    start = np.r_[np.arctan2(unmixing[:, 1], unmixing[:, 0]), 0, 0]
    options = {"initial_simplex": start + 0.5 * np.eye(5, 4), "xatol": 1e-2, "fatol": 1e-6}
    return -optimize.minimize(loss, start, method="Nelder-Mead", options=options).fun


def image_like(side, length=4):
    """Return Gaussian patches of four contrasts, whose information can be measured closely."""
    from infomax.stimuli import Gaussian, Mixture

    pixels = np.indices((side, side)).reshape(2, -1).T
    covariance = np.exp(-np.linalg.norm(pixels[:, None] - pixels, axis=2) / length)
    variances, shares = np.array([0.1, 0.5, 2, 5]), np.array([0.4, 0.3, 0.2, 0.1])
    parts = [Gaussian(np.zeros(side**2), covariance * v) for v in variances / (variances @ shares)]
    return Mixture(parts, shares)
