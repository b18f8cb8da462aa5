"""The loop that chooses a method and its effort, on methods whose errors are known."""

import math

import numpy as np
import pytest

from infomax._core.progress import Progress
from infomax._measure.driver import BUDGET, ROUGH, Estimate, Goal, Method, best_estimate


class Sampler(Method):
    """Has the error `floor` + `scale` / √evaluations."""

    def __init__(self, scale, floor=0.0, first=1e3):
        self.scale, self.floor, self.first, self.spent = scale, floor, first, 0.0

    def usual_error(self, estimate):
        return 0.01

    def plan_step(self, wanted, allowed):
        return max(wanted, self.first) if self.first <= allowed else math.inf

    def refine(self, evaluations):
        self.spent += evaluations
        error = self.floor + self.scale / math.sqrt(self.spent)
        return Estimate(0, -error, error, "", 2 * self.floor, self.spent)


def run(*methods, precision=None):
    return best_estimate(methods, Goal(precision, np.random.default_rng(0), Progress("", False)))


@pytest.mark.parametrize("precision", [None, 0.1, 1e-3])
def test_it_stops_soon_after_the_target(precision):
    method, spare, target = Sampler(30), Sampler(1), precision or 0.01
    assert run(method, spare, precision=precision).error <= target
    assert method.spent < 1.3 * (30 / target) ** 2
    assert not spare.spent


def test_it_keeps_to_the_budget_and_then_tries_the_next_method():
    slow, unaffordable, quick = Sampler(1e4), Sampler(0, first=2 * BUDGET), Sampler(1)
    assert run(slow, unaffordable, quick).error <= ROUGH
    assert 0.8 * BUDGET < slow.spent <= BUDGET
    assert not unaffordable.spent


def test_the_tightest_estimate_is_kept():
    assert run(Sampler(1, floor=0.1), Sampler(1, floor=0.3)).error == pytest.approx(0.1, rel=0.01)
    assert run(Sampler(0, first=2 * BUDGET)) is None


def test_a_hopeless_precision_gets_only_the_usual_work():
    method = Sampler(30)
    assert run(method, precision=1e-9).error <= 0.01
    assert method.spent < 6 * (30 / 0.01) ** 2
