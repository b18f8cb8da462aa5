"""Fit the noise around known rates, and choose among its models."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._core.checks import Array, canonical
from .._core.errors import InputError
from .._core.statistics import grid_step
from ..noise import MODELS, Binomial, Gaussian, NegativeBinomial, Noise, Poisson, as_noise

_COUNTS = (Poisson, Binomial, NegativeBinomial)
_NOISELESS = 1e-7  # Of the responses' deviation: the rounding of single precision.
_LEAST_SD = 0.5  # A density stands for probabilities only if it is wide beside a step of 1.
_MOST_SEARCHED = 100_000  # Trials. More hardly move the one parameter that is sought.
_LEAST_SHAPE = 0.01  # Of negative binomial counts, whose deviation is then ten times their mean.
_NEARLY_POISSON = 300  # Times the greatest count. The variance is then Poisson's to 0.3%.

# These were tuned on simulated neurons, to choose the kind that they were simulated from.
_NOT_COUNTS = 0.05  # The log-likelihood per trial by which Gaussian noise must beat all counts.
_EVIDENCE = 4.0  # The log-likelihood by which a second parameter must beat Poisson counts.
_OFF_STEP = 0.05  # In spikes. Rates are often written to a few digits.
_NEAR_ZERO = 3  # In steps. Fine steps that never come this near zero are a converter's.


def kinds_for(noise: object, responses: Array) -> tuple[type[Noise], ...] | Noise:
    """Return the model that was given, or the kinds to fit, the simplest first."""
    if noise is None:
        if _uncountable(responses).any():
            return (Gaussian,)
        # Whole numbers that never reach zero may be the readings of a converter, not counts.
        return (*_COUNTS, Gaussian) if responses.all() else _COUNTS
    named = MODELS.get(canonical(noise)) if isinstance(noise, str) else noise
    for kind in _FITTERS:
        if kind is named:
            if kind in _COUNTS:
                _check_counts(responses, np.inf)
            return (kind,)
    model = as_noise(noise)
    if model.n_neurons not in (None, 1):
        raise InputError(f"noise is for {model.n_neurons} neurons; give that of one.")
    model = model.neuron(0)
    if model.is_discrete:
        _check_counts(responses, model.response_range[1])
    else:
        _check_possible(responses, model)
    return model


def count_step(responses: Array) -> float:
    """Return what one spike adds to these responses if they are counts turned into rates, or 1."""
    values = np.union1d(responses, 0)
    if values[0] < 0 or len(values) > len(responses) / 2 or (len(values) == 3 and responses.all()):
        return 1.0
    if len(values) < 2 or not (step := grid_step(values, 1, _OFF_STEP)):
        return 1.0
    if step < 1.01 and abs(np.log10(step) - np.round(np.log10(step))) < 1e-3:
        return 1.0  # A step of 1, 0.1, 0.01 and so on comes from rounding.
    return step if step > 1 or responses.min() < _NEAR_ZERO * step else 1.0


def _uncountable(responses: Array) -> Array:
    return (responses < 0) | (responses != np.round(responses))


def _check_counts(responses: Array, most: float) -> None:
    wrong = _uncountable(responses) | (responses > most)
    if wrong.any():
        raise InputError(
            f"This noise gives whole counts from 0 to {most:g}, but response {np.argmax(wrong)} is "
            f"{responses[wrong][0]:g}; pass counts, not rates, or leave out noise to fit it."
        )


@np.errstate(all="ignore")
def _check_possible(responses: Array, noise: Noise) -> None:
    rates = noise.clip_rates(noise.rate_for(responses))
    if not noise.variance(rates).any():
        raise InputError("noise is zero, so the capacity is infinite; leave it out to fit it.")
    wrong = ~np.isfinite(noise.log_likelihood(responses, rates))
    if wrong.any():
        raise InputError(
            f"Response {np.argmax(wrong)} is {responses[wrong][0]:g}, which "
            f"{type(noise).__name__} noise never gives; choose another, or leave it out to fit it."
        )


def first_guess(kinds: tuple[type[Noise], ...], responses: Array, window: float) -> Noise:
    """Return a model under which to fit the first curve."""
    return Poisson(window) if kinds[0] in _COUNTS else Gaussian(responses.std())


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
    if not models[-1].is_discrete:
        sd = np.sqrt(models[-1].variance(rates[0]))
        if len(models) > 1:
            scores[-1] -= _NOT_COUNTS * len(responses) if sd > _LEAST_SD else np.inf
        elif sd <= _NOISELESS * responses.std():
            raise InputError(
                "The responses follow the stimulus without any noise, so the capacity is infinite; "
                "pass single trials, or state the noise with noise=."
            )
    ranked = [models[i] for i in np.argsort(-scores) if not i or np.isfinite(scores[i])]
    return [replace(m, window=window) if m.is_discrete else m for m in ranked]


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

    if len(rates) > _MOST_SEARCHED:
        some = np.random.default_rng(0).choice(len(rates), _MOST_SEARCHED, replace=False)
        responses, rates = responses[some], rates[some]

    def loss(log: float) -> float:
        return -_likelihood(build(np.exp(log)), responses, rates)

    bounds = np.log([least, _NEARLY_POISSON * max(responses.max(), least)])
    found = minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 2e-3}).x
    return build(np.exp(min(found, bounds[0], key=loss)))


def _binomial(responses: Array, rates: Array, spare: float) -> Noise:
    return _likeliest(lambda trials: Binomial(round(trials)), responses.max(), responses, rates)


_FITTERS: dict[type[Noise], Callable[[Array, Array, float], Noise]] = {
    Gaussian: _gaussian,
    Poisson: lambda responses, rates, spare: Poisson(),
    Binomial: _binomial,
    NegativeBinomial: lambda n, rates, spare: _likeliest(NegativeBinomial, _LEAST_SHAPE, n, rates),
}
