"""ICA as a scikit-learn transformer: `from infomax.sklearn import InfomaxICA`."""

from typing import Any, Self

import numpy as np

from ._core.checks import Array
from ._core.errors import require
from ._core.statistics import whiten
from ._ica import ica_as_peers

require("sklearn", "infomax.sklearn")

from sklearn.base import (  # noqa: E402
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_array, check_is_fitted, validate_data  # noqa: E402

__all__ = ["InfomaxICA"]

_FLOATS = [np.float64, np.float32]


class InfomaxICA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Independent component analysis by `infomax.ica`, with the attributes of `FastICA`.

    Args:
        n_components: A number, a share of the variance, or None for the rank of the data.
        tuning: "learned", "extended" or "logistic".
        tol: The largest entry of the relative gradient at which to stop.
        max_iter: The most steps.
        device: Where to run, such as "cuda".
        random_state: Accepted as in `FastICA`. The fit does not depend on it.

    Attributes:
        components_: The unmixing matrix, components × features. Sources have unit variance.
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
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.tuning = tuning
        self.tol = tol
        self.max_iter = max_iter
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit to `X`, which is samples × features. `y` is ignored."""
        x = validate_data(self, X, dtype="numeric", ensure_min_samples=2)
        options = self.get_params()
        del options["random_state"]
        self.result_ = fit = ica_as_peers(x, **options)
        assert fit.screening
        sources = fit.transform(x)[~fit.screening.left_out]
        white = whiten(np.atleast_2d(np.cov(sources.T, bias=True)), 0).matrix.T @ fit.unmixing
        _, scales, axes = np.linalg.svd(white, full_matrices=False)
        dtype = np.float32 if x.dtype == np.float32 else np.float64
        self.components_, self.mixing_, self.mean_, self.whitening_ = (
            array.astype(dtype)
            for array in (fit.unmixing, fit.mixing, fit.mean, (scales[:, None] * axes)[::-1])
        )
        self.n_iter_ = max(fit.n_iter, 1)  # scikit-learn counts the step that finds it converged.
        self._n_features_out = fit.n_components
        return self

    def transform(self, X: Any) -> Array:
        """Return the sources, samples × components."""
        check_is_fitted(self)
        return self.result_.transform(validate_data(self, X, dtype=_FLOATS, reset=False))

    def inverse_transform(self, X: Any) -> Array:
        """Return the features that the sources `X` mix into."""
        check_is_fitted(self)
        return self.result_.inverse_transform(check_array(X, dtype=_FLOATS))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
