"""One neuron's information in nats. `derive.py` works out every value again."""

from typing import Any, NamedTuple

from scipy import stats

from infomax import Encoder
from infomax.tuning import Logistic, Polynomial


class Case(NamedTuple):
    name: str
    encoder: Encoder
    stimulus: Any
    nats: float


# The stimulus, the weight, the curve and its parameter, the noise, and the information.
ROWS = [
    (stats.norm(1, 0.2), 1, "logistic", 1, 0.0001, 5.96653224014),
    (stats.norm(1, 0.1), 1, "logistic", 1, 0.0001, 5.27927973952),
    (stats.norm(1, 0.05), 1, "logistic", 1, 1e-05, 6.8901788605),
    (stats.norm(0, 1), 1, "logistic", 1, 0.01, 2.99527898944),
    (stats.norm(0, 1), 1, "logistic", 1, 0.1, 0.825484076481),
    (stats.norm(0, 1), 1, "logistic", 1, 1, 0.0212322134125),
    (stats.norm(0, 1), 10, "logistic", 1, 0.01, 1.96445734595),
    (stats.norm(0, 1), 100, "logistic", 1, 0.01, 0.893308865479),
    (stats.norm(0, 0.1), 1, "cubic", 1, 0.0001, 6.93652312733),
    (stats.norm(0, 0.1), 1, "cubic", 0.1, 0.0001, 4.82945663259),
    (stats.norm(0, 0.1), 1, "cubic", 0.01, 0.0001, 3.31378168617),
    (stats.norm(0, 0.1), 1, "cubic", 0.001, 0.0001, 2.68416549417),
    (stats.norm(0, 0.1), 1, "cubic", 0.0001, 0.0001, 2.58849314147),
    (stats.norm(0, 1), 1, "bump", None, 0.0001, 7.39651440786),
    (stats.norm(0, 1), 1, "bump", None, 0.05, 1.50616502956),
    (stats.norm(0, 1), 1, "rectifier", None, 0.1, 1.30672584111),
    (stats.norm(0, 1), 1, "rectifier", None, 0.001, 3.79293505685),
    (stats.laplace(), 2, "softplus", None, 0.2, 1.60801971577),
    (stats.laplace(), 1.5, "logistic", 1, 0.02, 2.5390589296),
    (stats.lognorm(1), 1, "naka_rushton", None, 0.03, 2.14051487248),
    (stats.uniform(), 1, "linear", None, 0.1, 1.0642860169),
    (stats.uniform(), 1, "linear", None, 0.001, 5.49062314035),
    (stats.norm(0, 1), 2, "logistic", 1, "poisson", 0.107117037276),
    (stats.norm(0, 1), 2, "logistic", 10, "poisson", 0.614813920108),
    (stats.norm(0, 1), 2, "logistic", 100, "poisson", 1.52460071876),
    (stats.norm(0, 1), 2, "logistic", 10000, "poisson", 3.70817551982),
]


def _curve(name, parameter):
    if name == "cubic":
        return Polynomial([0, parameter, 0, 1])
    return Logistic(amplitude=parameter) if name == "logistic" else name


CASES = [
    Case(
        f"info_{number:02}", Encoder(weight, _curve(curve, parameter), noise=noise), stimulus, nats
    )
    for number, (stimulus, weight, curve, parameter, noise, nats) in enumerate(ROWS, 1)
]
