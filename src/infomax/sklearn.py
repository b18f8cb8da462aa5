"""ICA as a scikit-learn transformer: `from infomax.sklearn import InfomaxICA`."""

from typing import Any, Self

import numpy as np

from ._core.checks import Array, choice
from ._core.errors import ConvergenceWarning, require
from ._core.statistics import whiten
from ._ica import ica_as_peers

require("sklearn", "infomax.sklearn")

from sklearn import exceptions  # noqa: E402
from sklearn.base import (  # noqa: E402
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_array, check_is_fitted, validate_data  # noqa: E402

__all__ = ["InfomaxICA"]

_FLOATS = [np.float64, np.float32]


class _NotConvergedWarning(ConvergenceWarning, exceptions.ConvergenceWarning):
    """A filter for either library's warning catches this one."""


class InfomaxICA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Independent component analysis by `infomax.ica`, as a drop-in for `FastICA`.

    Args:
        n_components: A number, a share of the variance, or None for the rank of the data.
        tuning: "learned", "extended" or "logistic".
        tol: The largest entry of the relative gradient at which to stop.
        max_iter: The most steps.
        device: Where to run, such as "cuda".
        whiten: As in `FastICA`, "unit-variance" gives sources of variance 1, and
            "arbitrary-variance" of length 1. With False, no mean is subtracted.
        algorithm, fun, fun_args, w_init, whiten_solver, random_state: These steer the solver of
            `FastICA`, and have no effect here.

    Attributes:
        components_: The unmixing matrix, components × features.
        mixing_: Features × components.
        mean_: The mean of each feature.
        whitening_: The matrix that takes the data to white principal components.
        n_iter_: The steps taken.
        result_: The whole `Unmixing`, with its reliability and what was left out.
    """

    def __init__(
        self,
        n_components: float | None = None,
        *,
        tuning: str = "learned",
        tol: float | None = None,
        max_iter: int | None = None,
        device: str | None = None,
        whiten: str | bool = "unit-variance",
        algorithm: str = "parallel",
        fun: Any = "logcosh",
        fun_args: dict[str, Any] | None = None,
        w_init: Any = None,
        whiten_solver: str = "svd",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.tuning = tuning
        self.tol = tol
        self.max_iter = max_iter
        self.device = device
        self.whiten = whiten
        self.algorithm = algorithm
        self.fun = fun
        self.fun_args = fun_args
        self.w_init = w_init
        self.whiten_solver = whiten_solver
        self.random_state = random_state

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit to `X`, which is samples × features. `y` is ignored."""
        x = validate_data(self, X, dtype="numeric", ensure_min_samples=2)
        if self.whiten is not False:
            choice(self.whiten, "whiten", ("unit-variance", "arbitrary-variance"))
        options = {name: getattr(self, name) for name in ("tuning", "tol", "max_iter", "device")}
        self.result_ = fit = ica_as_peers(x, self.n_components, _NotConvergedWarning, **options)
        assert fit.screening
        sources = fit.transform(x)[~fit.screening.left_out]
        white = whiten(np.atleast_2d(np.cov(sources.T, bias=True)), 0).matrix.T @ fit.unmixing
        _, scales, axes = np.linalg.svd(white, full_matrices=False)
        dtype = np.float32 if x.dtype == np.float32 else np.float64
        size = len(x) ** 0.5 if self.whiten == "arbitrary-variance" else 1
        mean = fit.mean * bool(self.whiten)
        self.components_, self.mixing_, self.mean_, self.whitening_ = (
            array.astype(dtype)
            for array in (
                fit.unmixing / size,
                fit.mixing * size,
                mean,
                (scales[:, None] * axes)[::-1],
            )
        )
        self.n_iter_ = max(fit.n_iter, 1)  # scikit-learn counts the step that finds it converged.
        return self

    def transform(self, X: Any, copy: bool = True) -> Array:
        """Return the sources, samples × components. `X` is never modified, whatever `copy` is."""
        check_is_fitted(self)
        x = validate_data(self, X, dtype=_FLOATS, reset=False)
        return (x - self.mean_) @ self.components_.T

    def inverse_transform(self, X: Any, copy: bool = True) -> Array:
        """Return the features that the sources `X` mix into."""
        check_is_fitted(self)
        return check_array(X, dtype=_FLOATS) @ self.mixing_.T + self.mean_

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
