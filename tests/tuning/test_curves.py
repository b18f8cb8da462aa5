import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import infomax as im
from infomax import tuning

PARAMETERS = {
    "polynomial": ([0.5, -1, 0.2, 0.3],),
    "spline": ([-3, -1, 0.5, 2, 3], [0, 0.1, 2, 2.5, 2.5]),
    "staircase": ([-1, 0.5], [0, 2, 1]),
}
CURVES = [
    family(*PARAMETERS.get(name, ()), amplitude=-1.7, baseline=0.4)
    for name, family in tuning.FAMILIES.items()
] + [tuning.NakaRushton(0.7), tuning.Function(lambda u: np.sin(u) + u**2)]
DRIVES = np.linspace(-4, 4, 41) + 0.037
every_curve = pytest.mark.parametrize("curve", CURVES, ids=lambda curve: type(curve).__name__)


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("linear", lambda u: u),
        ("logistic", lambda u: 1 / (1 + np.exp(-u))),
        ("tanh", np.tanh),
        ("softplus", lambda u: np.log(1 + np.exp(u))),
        ("rectifier", lambda u: u * (u > 0)),
        ("bump", lambda u: np.exp(-(u**2) / 2)),
        ("Naka-Rushton", lambda u: (u > 0) * u**2 / (1 + u**2)),
    ],
)
def test_names_give_their_formulas(name, formula):
    assert tuning.as_curve(name)(DRIVES) == pytest.approx(formula(DRIVES), abs=1e-14)


@every_curve
@pytest.mark.parametrize("order", [1, 2, 3])
def test_derivatives_match_finite_differences(curve, order):
    step = 1e-3 if isinstance(curve, tuning.Function) else 1e-6
    above, below = (curve.derivative(DRIVES + h, order - 1) for h in (step, -step))
    expected = (above - below) / (2 * step)
    assert curve.derivative(DRIVES, order) == pytest.approx(expected, rel=1e-5, abs=1e-5)


@every_curve
def test_curves_are_what_they_declare(curve):
    u = np.linspace(-6, 6, 2001)
    rate, (low, high) = curve(u), curve.rate_range
    assert low - 1e-12 <= rate.min() <= rate.max() <= high + 1e-12
    assert np.exp(curve.log_slope(u)) == pytest.approx(np.abs(curve.derivative(u)), abs=1e-12)
    assert np.shape(curve(0.3)) == () and curve.derivative(np.ones((2, 3)), 2).shape == (2, 3)
    if curve.turns is not None:
        for piece in np.split(rate, np.searchsorted(u, curve.turns)):
            assert (np.diff(piece) >= -1e-12).all() or (np.diff(piece) <= 1e-12).all()


def test_slopes_survive_saturation():
    assert tuning.Logistic().derivative(50) == pytest.approx(np.exp(-50), rel=1e-12, abs=0)
    assert tuning.Logistic().log_slope([-2000, 2000]).tolist() == [-2000, -2000]
    assert tuning.Tanh().log_slope(1000) == pytest.approx(np.log(4) - 2000)
    assert tuning.Bump().derivative(1e200, 3) == 0


@given(
    st.lists(st.floats(0, 100), min_size=2, max_size=10),
    st.none() | st.floats(-10, 1000),
)
def test_spline_through_rising_values_rises(steps, slope):
    knots, values = np.arange(len(steps)), np.cumsum(steps)
    curve = tuning.Spline(knots, values, None if slope is None else np.full(len(steps), slope))
    assert curve(knots) == pytest.approx(values)
    assert np.diff(curve(np.linspace(-2, 12, 500))).min() >= -1e-10


def test_staircase_steps_at_its_thresholds():
    assert tuning.Staircase([0, 1], [5, 7, 9])([-1, 0, 0.5, 1]).tolist() == [5, 7, 7, 9]
    assert tuning.Staircase([], [3])(1.0) == 3


@pytest.mark.parametrize("gain", [1e-3, 1, 300])
def test_differences_of_a_function_adapt_to_its_scale(gain):
    curve = tuning.Function(lambda u: np.tanh(gain * u))
    expected = gain / np.cosh(DRIVES) ** 2
    assert curve.derivative(DRIVES / gain) == pytest.approx(expected, rel=1e-6)


def test_differences_near_a_kink_and_the_edge_of_the_domain():
    assert tuning.Function(np.abs).derivative([-1e-3, 1e-3]) == pytest.approx([-1, 1])
    assert tuning.Function(np.log).derivative([1e-4, 1e6]) == pytest.approx([1e4, 1e-6])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: tuning.as_curve("sigmoidal"), "choose from"),
        (lambda: tuning.as_curve("spline"), "knots, values"),
        (lambda: tuning.as_curve(3), "vectorised function"),
        (lambda: tuning.Spline([0, 0], [1, 2]), "increase"),
        (lambda: tuning.Spline([0, 1], [1, 2, 3]), "2 knots but 3 values"),
        (lambda: tuning.Staircase([0], [1]), "2 levels"),
        (lambda: tuning.Logistic(amplitude=np.nan), "NaN"),
        (lambda: tuning.Function(lambda u: max(u, 0))(DRIVES), "numpy.vectorize"),
        (lambda: tuning.Function(np.sqrt)(DRIVES), "NaN at drive"),
    ],
)
def test_bad_curves_name_the_cause(make, cause):
    with pytest.raises(im.InputError, match=cause):
        make()
