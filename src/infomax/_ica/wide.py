"""More channels than samples, as in images: fit the leading principal components, and map back."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._core.checks import Array
from .._core.errors import InputError
from . import stretches as _stretches
from .backend import check_fits
from .holds import NO_FAULTS
from .rows import RowReader, check_finite
from .screening import Screened, as_screening
from .whitening import Whitening

_FLOOR = 1e-12
"""A share of the largest variance that is safely above the errors of an eigenvalue in float64."""


@dataclass(frozen=True, eq=False)
class Projection:
    """`scores` are `(x - mean) @ matrix.T`, and `patterns` takes them back to the channels."""

    scores: RowReader
    bad: Array
    mean: Array
    matrix: Array
    patterns: Array
    variances: Array
    rank: int

    @classmethod
    def of(cls, rows: RowReader, bad: Any, count: int, standardise: bool) -> "Projection":
        """Find at most `count` axes from the products of the rows that are not `bad`."""
        check_fits(24 * rows.n_samples * rows.n_channels, "Reducing x", "Pick fewer channels.")
        x = rows.sample(_stretches.NONE, rows.n_samples)
        left_out = as_screening(bad, *x.shape).left_out
        check_finite(x, 0, _stretches.from_mask(left_out), "x")
        kept = x[~left_out]
        mean, variances = kept.mean(axis=0), kept.var(axis=0) * (np.ptp(kept, axis=0) > 0)
        if not variances.any():
            raise InputError("Every channel of x is constant, so there is nothing to unmix.")
        scales = np.sqrt(variances) if standardise else 1.0 * (variances > 0)
        weights = np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)
        kept = (kept - mean) * weights
        powers, vectors = np.linalg.eigh(kept @ kept.T)
        rank = int(np.sum(powers > _FLOOR * powers[-1]))
        leading = slice(-1, -1 - min(count, rank), -1)
        axes = kept.T @ (vectors[:, leading] / np.sqrt(powers[leading]))
        matrix, patterns = axes.T * weights, scales[:, None] * axes
        scores = RowReader((x - mean) @ matrix.T)
        return cls(scores, left_out, mean, matrix, patterns, variances, rank)

    def restored(self, found: Screened, white: Whitening) -> tuple[Screened, Whitening]:
        """Express in the channels what was found of the scores."""
        mean, flat = self.mean + self.patterns @ found.mean, np.flatnonzero(self.variances == 0)
        screening = replace(
            found.screening,
            rounding=np.zeros(len(mean)),
            flat=flat,
            stuck=flat[:0],
            channel_faults=NO_FAULTS.copy(),
        )
        matrix, patterns = white.matrix @ self.matrix, self.patterns @ white.patterns
        return (
            replace(found, screening=screening, mean=mean, deviation=np.sqrt(self.variances)),
            Whitening(mean, matrix, patterns, self.rank, white.skip),
        )
