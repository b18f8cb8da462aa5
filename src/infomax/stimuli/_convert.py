"""Read whatever may stand for a stimulus."""

from typing import Any

import numpy as np

from .._core.errors import InputError
from ._combined import Independent, Mixture
from ._continuous import Distribution, Gaussian, Multivariate, scipy_call
from ._points import Discrete
from ._samples import Samples
from ._stimulus import Stimulus

_NEGLIGIBLE = 1e-15
_MOST_VALUES = 1_000_000


def as_stimulus(stimulus: object) -> Stimulus:
    """Return the stimulus that a SciPy distribution, an array or a data frame stands for."""
    if isinstance(stimulus, Stimulus):
        return stimulus
    if _is_scipy(stimulus):
        return _from_scipy(stimulus)
    first = stimulus[0] if isinstance(stimulus, list | tuple) and stimulus else None
    if isinstance(first, Stimulus) or _is_scipy(first):
        raise InputError(
            "stimulus is a list of distributions; give im.stimuli.Independent([...]) for one "
            "to an input, or im.stimuli.Mixture([...]) for draws from each in turn."
        )
    return Samples(stimulus)  # type: ignore[arg-type]


def _is_scipy(value: object) -> bool:
    return hasattr(type(value), "rvs") or hasattr(type(value), "icdf")


def _from_scipy(law: Any) -> Stimulus:
    from scipy import stats

    kinds = {kind.__name__ for kind in type(law).__mro__}
    family = getattr(law, "dist", law)
    if "multi_rv_generic" in kinds or getattr(law, "numargs", 0) > 0:
        raise InputError("The SciPy distribution lacks its parameters; call it, as in stats.t(3).")
    if "multivariate_normal_frozen" in kinds:
        return Gaussian(law.mean, law.cov)
    if "multi_rv_frozen" in kinds:
        return Multivariate(law)
    if isinstance(law, stats.Mixture):
        return Mixture(tuple(law.components), law.weights)
    median = scipy_call(law, "median")
    if not np.isfinite(median).all():
        raise InputError("The SciPy distribution has invalid parameters, such as NaN or scale ≤ 0.")
    normal = getattr(family, "name", "") == "norm" or isinstance(law, stats.Normal)
    if normal and median.ndim <= 1:
        variances = np.broadcast_to(scipy_call(law, "var"), median.size)
        if ((variances > 1e-280) & (variances < 1e280)).all():  # Else the square lost the scale.
            return Gaussian(median.ravel(), np.diag(variances))
    if median.ndim:
        return _independent(law, median)
    if isinstance(family, stats.rv_discrete) or "DiscreteDistribution" in kinds:
        return _discrete(law, family)
    return Distribution(law)


def _independent(law: Any, median: Any) -> Stimulus:
    """Read a distribution with vector parameters as that many independent inputs."""
    if median.ndim > 1 or not hasattr(law, "dist"):
        raise InputError(
            f"The SciPy distribution has parameters of shape {median.shape}; "
            "list its inputs one by one in im.stimuli.Independent([...])."
        )

    def part(i: int) -> Stimulus:
        args = [np.broadcast_to(value, median.shape)[i] for value in law.args]
        named = {key: np.broadcast_to(value, median.shape)[i] for key, value in law.kwds.items()}
        return _from_scipy(law.dist(*args, **named))

    return part(0) if len(median) == 1 else Independent(tuple(map(part, range(len(median)))))


def _discrete(law: Any, family: Any) -> Discrete:
    if hasattr(family, "xk"):
        return Discrete(family.xk + (law.support()[0] - family.xk[0]), family.pk)
    centre = float(scipy_call(law, "median"))
    # Widening a window is safe where SciPy's own search for a far quantile exhausts memory.
    for reach in (_MOST_VALUES // 1000, _MOST_VALUES // 30, _MOST_VALUES // 2):
        values = centre + np.arange(-reach, reach + 1)
        mass = scipy_call(law, "pmf", values)
        if max(mass[0], mass[-1]) * reach < _NEGLIGIBLE and mass.sum() > 1 - 1e-9:
            return Discrete(values, np.where(mass > _NEGLIGIBLE / reach, mass, 0))
    raise InputError(
        f"The discrete distribution spreads over more than {_MOST_VALUES:,} values; "
        "list the ones that matter in im.stimuli.Discrete, or pass samples."
    )
