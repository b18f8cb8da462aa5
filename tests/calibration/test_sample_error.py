"""`error` from samples in many dimensions, where the bounds are too wide to say anything."""

import numpy as np
from scipy import stats

import infomax as im
from infomax._measure import driver
from tests.calibration.binomial import assert_covers

SIZE, COUNT, NOISE = 6, 1500, 1e-3
STUDENT = stats.multivariate_t(np.zeros(SIZE), df=3)


def sources(law):
    return lambda rng: (law.rvs((COUNT, SIZE), rng), SIZE * law.entropy())


def student(rng):
    return STUDENT.rvs(COUNT, rng), STUDENT.entropy()


def clusters(rng):
    x, entropy = sources(stats.norm())(rng)
    return x + 20 * np.eye(SIZE)[rng.integers(4, size=COUNT)], entropy + np.log(4)


def curved(rng):
    """No fitted density has this form. The shear keeps the entropy."""
    x, entropy = sources(stats.norm())(rng)
    x[:, 1::2] += x[:, ::2] ** 2
    return x, entropy


KINDS = [sources(stats.expon()), sources(stats.uniform()), student, clusters, curved]


def test_the_error_holds_the_truth(monkeypatch):
    """The noise is so small that the information is the entropy less the noise's."""
    monkeypatch.setattr(driver, "BUDGET", 2e7)
    encoder = im.Encoder(stats.ortho_group.rvs(SIZE, random_state=0), "linear", noise=NOISE)

    def interval(rng):
        x, entropy = KINDS[rng.integers(len(KINDS))](rng)
        info = im.information(encoder, x, rng=rng)
        truth = (entropy - SIZE * stats.norm(0, NOISE).entropy()) / np.log(2)
        return (info.bits - info.error) / truth, (info.bits + info.error) / truth

    assert_covers(interval, 1, widest=0.2)
