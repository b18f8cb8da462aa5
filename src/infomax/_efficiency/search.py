"""Choose the model of the mean response: each richer one is kept if it predicts held-out trials."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .._core.checks import Array
from .._core.progress import Progress
from .filters import Cascade, aligned, descend, further_filters, triggered_average
from .inputs import Inputs
from .pooling import PooledCurve
from .splines import SplineFit, varies_across
from .steps import Steps
from .trials import FoldedTrials

MOST_FILTERS = 12  # Their quadratic form has 90 coefficients.
MOST_FIELD_AXES = 3  # A spline over more has too many coefficients.
_PROMISING = 3.5  # The held-out score of a direction that is worth a fit, in standard errors.


@dataclass
class ModelSearch:
    """The search for one neuron's model.

    Attributes:
        inputs: The stimulus.
        periods: For each input that is an angle, its period.
        n_filters: How many filters to fit, if that is not left to the search.
        monotone: Whether the curve of one filter must run one way, if that is not left to it.
        bar: Shows progress.
        rivals: Each model that was passed over for a simpler one.
        has_more_filters: Whether more filters than `n_filters` show in the residuals.
    """

    inputs: Inputs
    periods: list[float | None]
    n_filters: int | None
    monotone: bool | None
    bar: Progress
    rivals: list[Cascade] = field(default_factory=list)
    has_more_filters: bool = False

    def _better(self, simple: Cascade, rich: Cascade) -> Cascade:
        if rich.beats(simple):
            return rich
        self.rivals.append(replace(rich, filters=None, drives=np.empty(0), prior=None))
        return simple

    def _refined(self, model: Cascade, tries: int = 1) -> Cascade:
        """Settle the filters, and add knots until that has failed to help so many times."""
        best = model = descend(self.inputs, model)
        while tries and not isinstance(model.shape, Steps):
            if (shape := model.shape.finer(model.drives)) is None:
                break
            model = replace(model, shape=shape)
            if model.beats(best):
                best = model = descend(self.inputs, model)
            else:
                best, tries = self._better(best, model), tries - 1
        return best

    @cached_property
    def _axes(self) -> tuple[Array, list[float | None]]:
        """The standardised inputs as drives that all fits share, and their periods."""
        pairs = zip(self.periods, self.inputs.scale, strict=True)
        return self.inputs.standardised()[None], [p and p * scale for p, scale in pairs if scale]

    def _field(self, trials: FoldedTrials) -> Cascade:
        """Return a spline over the inputs themselves."""
        drives, periods = self._axes
        # A field of many small bumps shows nothing until the knots are close enough.
        tries = 2 if len(periods) == 2 else 1
        return self._refined(Cascade(None, drives, SplineFit.of(drives, trials, periods)), tries)

    def one_filter(self, trials: FoldedTrials) -> Cascade:
        """Return the best model with one filter, and a curve of any shape."""
        self.bar.update(0, "one filter")
        if np.count_nonzero(self.inputs.scale) == 1:
            return self._plainest(self._field(trials))
        filters, score = triggered_average(self.inputs, trials)
        residuals = trials.responses - trials.mean
        axes, scores = further_filters(self.inputs, trials, residuals, None, MOST_FILTERS)
        if scores[0] > max(score, _PROMISING) and not self.monotone:  # A bump, or a dip.
            filters = axes[:, :1]
        drives = self.inputs.project(filters := aligned(filters))
        curve = SplineFit.of(drives, trials, [None])
        return self._plainest(self._refined(Cascade(filters, drives, curve)))

    def _plainest(self, model: Cascade) -> Cascade:
        """Return the curve as one that runs one way, or as steps, if the trials allow or ask."""
        curve = model.shape
        assert isinstance(curve, SplineFit)
        if curve.grid.axes[0].is_circular:
            return model
        if self.monotone is not False:
            one_way = replace(model, shape=curve.monotone())
            chosen = self._better(one_way, model)
            self.rivals += [model] if self.monotone else []
            model = one_way if self.monotone else chosen
        assert isinstance(model.shape, SplineFit)
        wants_detail = curve.grid.level or curve.may_miss_detail
        if wants_detail and (steps := Steps.of(model.drives[:, 0], model.shape, model.dispersion)):
            return self._better(model, replace(model, shape=steps))
        return model

    def best(self, single: Cascade) -> Cascade:
        """Return the model with as many filters as predict better, or as were asked for."""
        if single.filters is None:
            return single
        trials, count = single.shape.trials, np.count_nonzero(self.inputs.scale)
        best = single
        if self.n_filters != count or count > MOST_FIELD_AXES:
            best = self._with_more_filters(single)
        if count > MOST_FIELD_AXES or self.n_filters not in (None, count):
            return best
        self.bar.update(0, "a field")
        if self.n_filters or any(self.periods):  # On a circle, no straight filter is plainer.
            return self._field(trials)
        if varies_across(*self._axes, trials, best.shape.fitted):
            return self._better(best, self._field(trials))
        return best

    def _with_more_filters(self, single: Cascade) -> Cascade:
        """Add filters under a quadratic form while they help, then try freer nonlinearities."""
        model, trials, count = single, single.shape.trials, np.count_nonzero(self.inputs.scale)
        # With as many filters as inputs, the field is the same model.
        most = min(self.inputs.size, MOST_FILTERS, count - (count <= MOST_FIELD_AXES))
        tried = None
        while (known := model.filters) is not None and known.shape[1] < most:
            residuals, have = trials.responses - model.shape.fitted, known.shape[1]
            found, scores = further_filters(self.inputs, trials, residuals, known, most - have)
            promising = int(np.count_nonzero(scores > _PROMISING))
            extra = self.n_filters - have if self.n_filters else min(promising, have + 2)
            if not extra:
                self.has_more_filters = bool(promising)
                break
            self.bar.update(0, f"{have + extra} filters")
            tried = self._quadratic(aligned(np.hstack([known, found[:, :extra]])), model)
            if not self.n_filters and self._better(model, tried) is model:
                break
            model = tried
        if model is not single:
            return self._freed(model)
        # Two filters may act together in a way that no quadratic form shows.
        is_pair = tried is not None and tried.drives.shape[1] == 2
        return self._better(single, self._freed(tried)) if tried and is_pair else single

    def _quadratic(self, filters: Array, near: Cascade) -> Cascade:
        """Return a quadratic model that starts from these filters and the model `near` it."""
        drives, shape = self.inputs.project(filters), near.shape
        signals = shape.signals if isinstance(shape, PooledCurve) else near.drives[:, 0]
        return self._refined(
            Cascade(filters, drives, PooledCurve.of(drives, shape.trials, signals))
        )

    def _freed(self, model: Cascade) -> Cascade:
        """Return a quadratic model, or one with subunits or a spline if that predicts better."""
        count = model.drives.shape[1]
        assert isinstance(model.shape, PooledCurve)
        if count > 2:
            rectified = replace(model, shape=model.shape.with_subunits())
            if self._better(model, rectified) is rectified:
                model = self._refined(rectified)
        if count > 2 and not self.n_filters:
            # Further filters may only be making up for the shape of the nonlinearity on two.
            pair = self._refined(self._spline(self._strongest(model, 2), model))
            if self._better(pair, model) is pair:
                return pair
        if count > MOST_FIELD_AXES:
            return model
        spline = descend(self.inputs, self._spline(self._strongest(model, count), model))
        # Over three drives, more knots take too long to try on the off chance.
        if count < MOST_FIELD_AXES or spline.beats(model):
            spline = self._refined(spline)
        return self._better(model, spline)

    def _strongest(self, model: Cascade, count: int) -> Array:
        """Return the directions among a model's filters along which its response changes most."""
        assert isinstance(model.shape, PooledCurve)
        slopes = model.shape.linearised()[1]
        return aligned(np.linalg.eigh(slopes @ slopes.mT)[1].mT[:, ::-1][:, :count] @ model.filters)

    def _spline(self, filters: Array, near: Cascade) -> Cascade:
        drives = self.inputs.project(filters)
        shape = SplineFit.of(drives, near.shape.trials, [None] * filters.shape[1])
        return Cascade(filters, drives, shape)

    def reweighted(self, model: Cascade, trials: FoldedTrials) -> Cascade:
        """Return the model fitted again, now that the noise says how much each trial counts."""
        if isinstance(model.shape, Steps):
            return model
        shape = model.shape.refitted(model.drives, trials)
        return descend(self.inputs, replace(model, shape=shape))
