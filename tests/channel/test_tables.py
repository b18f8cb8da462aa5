"""The information of a table, against its definition and finite differences."""

import numpy as np
import pytest
from scipy import sparse, stats

from infomax._channel.nodes import Nodes
from infomax._channel.tables import Outcomes, Patterns, discrete_information
from infomax.noise import Poisson

RNG = np.random.default_rng(0)
KERNEL = RNG.dirichlet(np.ones(5), 4)
TABLES = [RNG.dirichlet(np.ones(size), 5).T for size in (2, 3, 4)]
JOINT = np.einsum("ip,jp,kp->ijkp", *TABLES).reshape(-1, 5)


@pytest.fixture(params=[None, KERNEL, sparse.csr_array(KERNEL)], ids=["plain", "dense", "sparse"])
def nodes(request):
    weights = np.arange(1.0, 6 if request.param is None else 5)
    return Nodes(weights / weights.sum(), np.zeros((5, 1)), request.param)


def test_information_is_the_drop_in_entropy(nodes):
    given = JOINT if nodes.kernel is None else JOINT @ KERNEL.T
    expected = stats.entropy(given @ nodes.weights) - stats.entropy(given) @ nodes.weights
    found = discrete_information(nodes, JOINT)
    assert found.nats == pytest.approx(expected)
    assert Patterns.of(TABLES).divergences(nodes) == pytest.approx(found.divergences)


def test_gradient_matches_finite_differences(nodes):
    move = np.random.default_rng(1).normal(size=JOINT.shape) * JOINT * 1e-6
    above, below = (discrete_information(nodes, JOINT + side * move).nats for side in (1, -1))
    slope = np.vdot(discrete_information(nodes, JOINT).gradient(), move)
    assert slope == pytest.approx((above - below) / 2, rel=1e-5)


def test_a_neuron_that_is_silent_or_firing_has_two_outcomes():
    rates = np.array([0.0, 3.0])
    table = Outcomes(Poisson(), rates).probabilities(rates)
    assert table == pytest.approx(np.array([[1, np.exp(-3)], [0, 1 - np.exp(-3)]]))
