"""Fit the noise around known rates, and choose among its models."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._core.checks import Array, canonical
from .._core.errors import InputError
from .._core.statistics import grid_step
from ..noise import MODELS, Binomial, Counts, Gaussian, NegativeBinomial, Noise, Poisson, as_noise

_OFF_STEP = 0.05  # In spikes. Rates are often written to a few digits.
_NOT_COUNTS = 0.05  # The log-likelihood per trial by which Gaussian noise must beat all counts.
_EVIDENCE = 4.0  # The log-likelihood by which a second parameter must beat Poisson counts.


def kinds_for(noise: object, responses: Array) -> tuple[type[Noise], ...] | Noise:
    """Return the model that was given, or the kinds to fit, the simplest first."""
    if noise is None:
        if _uncountable(responses).any():
            return (Gaussian,)
        # Whole numbers that never reach zero may be the readings of a converter, not counts.
        counts = (Poisson, Binomial, NegativeBinomial)
        return (*counts, Gaussian) if responses.all() else counts
    named = MODELS.get(canonical(noise)) if isinstance(noise, str) else noise
    for kind in _FITTERS:
        if kind is named:
            if issubclass(kind, Counts):
                _check_counts(responses, np.inf)
            return (kind,)
    model = as_noise(noise)
    if model.n_neurons not in (None, 1):
        raise InputError(f"noise is for {model.n_neurons} neurons; give that of one.")
    model = model.neuron(0)
    if isinstance(model, Counts):
        _check_counts(responses, model.response_range[1])
    elif not model.variance(responses).all():
        raise InputError("noise is zero, so the capacity is infinite; leave it out to fit it.")
    return model


def count_step(responses: Array) -> float:
    """Return what one spike adds to these responses if they are counts turned into rates, or 1."""
    values = np.union1d(responses, 0)
    if values[0] < 0 or len(values) > len(responses) / 2 or (len(values) == 3 and responses.all()):
        return 1.0
    if len(values) < 2 or not (step := grid_step(values, 1, _OFF_STEP)):
        return 1.0
    rounded = step < 1.01 and abs(np.log10(step) - np.round(np.log10(step))) < 1e-3
    # Fine steps far from zero are a converter's.
    return step if not rounded and (step > 1 or responses.min() < 3 * step) else 1.0


def _uncountable(responses: Array) -> Array:
    return (responses < 0) | (responses != np.round(responses))


def _check_counts(responses: Array, most: float) -> None:
    wrong = _uncountable(responses) | (responses > most)
    if wrong.any():
        raise InputError(
            f"This noise gives whole counts from 0 to {most:g}, but response {np.argmax(wrong)} is "
            f"{responses[wrong][0]:g}; pass counts, not rates, or leave out noise to fit it."
        )


def first_guess(kinds: tuple[type[Noise], ...], responses: Array, window: float) -> Noise:
    """Return a model under which to fit the first curve."""
    return Poisson(window) if issubclass(kinds[0], Counts) else Gaussian(responses.std())


def fit_noise(
    kinds: tuple[type[Noise], ...], responses: Array, rates: Array, parameters: float, window: float
) -> list[Noise]:
    """Return the best model of each kind, with the one that suits the responses first."""
    rates = rates * window
    spare = max(1 - parameters / len(responses), 0.1)
    models = [_FITTERS[kind](responses, rates, spare) for kind in kinds]
    scores = np.array([_likelihood(model, responses, rates) for model in models])
    # A curve that follows the noise makes counts look more regular than they are.
    scores[0] += _EVIDENCE + parameters**2 / (2 * len(responses))
    if isinstance(last := models[-1], Gaussian) and len(models) > 1:
        # A density stands for probabilities only where it is wider than the step between counts.
        scores[-1] -= _NOT_COUNTS * len(responses) if last.sd > 0.5 else np.inf
    elif isinstance(last, Gaussian) and last.sd <= 1e-7 * responses.std():
        raise InputError(
            "The responses follow the stimulus without any noise, so the capacity is infinite; "
            "pass single trials, or state the noise with noise=."
        )
    ranked = [models[i] for i in np.argsort(-scores) if not i or np.isfinite(scores[i])]
    return [replace(m, window=window) if isinstance(m, Counts) else m for m in ranked]  # type: ignore[call-arg]


def _likelihood(noise: Noise, responses: Array, rates: Array) -> float:
    rates = np.clip(rates, noise.rate_range[0], noise.rate_range[1] * (1 - 1 / len(rates)))
    return float(noise.log_likelihood(responses, rates).sum())


def _gaussian(responses: Array, rates: Array, spare: float) -> Noise:
    return Gaussian(max(np.sqrt(np.mean((responses - rates) ** 2) / spare), 1e-9 * responses.std()))


def _likeliest(
    build: Callable[[float], Noise], least: float, responses: Array, rates: Array
) -> Noise:
    """Search the logarithm of a parameter, from `least` to where the counts are nearly Poisson."""
    from scipy.optimize import minimize_scalar

    if len(rates) > 100_000:
        some = np.random.default_rng(0).choice(len(rates), 100_000, replace=False)
        responses, rates = responses[some], rates[some]

    def loss(log: float) -> float:
        return -_likelihood(build(np.exp(log)), responses, rates)

    bounds = np.log([least, 300 * max(responses.max(), least)])
    found = minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 2e-3}).x
    return build(np.exp(min(found, bounds[0], key=loss)))


def _binomial(responses: Array, rates: Array, spare: float) -> Noise:
    return _likeliest(lambda trials: Binomial(round(trials)), responses.max(), responses, rates)


_FITTERS: dict[type[Noise], Callable[[Array, Array, float], Noise]] = {
    Gaussian: _gaussian,
    Poisson: lambda responses, rates, spare: Poisson(),
    Binomial: _binomial,
    NegativeBinomial: lambda n, rates, spare: _likeliest(NegativeBinomial, 0.01, n, rates),
}
