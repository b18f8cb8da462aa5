"""Fit the noise around known rates, and choose among its models."""

from collections.abc import Callable

import numpy as np

from ..._ground.checks import Array
from ..._ground.errors import InputError
from ...noise import MODELS, Binomial, Counts, Gaussian, NegativeBinomial, Noise, Poisson, as_noise

_EVIDENCE = 3.0  # The log-likelihood by which a second parameter must beat Poisson counts.


def kinds_for(noise: object, responses: Array) -> tuple[type[Noise], ...] | Noise:
    """Return the model that was given, or the kinds to fit, the simplest first."""
    uncountable = (responses < 0) | (responses != np.round(responses))
    if noise is None:
        return (Gaussian,) if uncountable.any() else (Poisson, Binomial, NegativeBinomial)
    kind = MODELS.get(noise.lower().replace("-", "_")) if isinstance(noise, str) else noise
    fitted = isinstance(kind, type) and kind in _FITTERS
    model = None if fitted else as_noise(noise)
    if model is None:
        assert isinstance(kind, type)
        counts, most = issubclass(kind, Counts), np.inf
    else:
        if model.n_neurons not in (None, 1):
            raise InputError(f"noise is for {model.n_neurons} neurons; give that of one.")
        model = model.neuron(0)
        if not model.variance(model.unstabilise(np.ones(1))).all():
            raise InputError("noise is zero, so the capacity is infinite; leave it out to fit it.")
        counts, most = isinstance(model, Counts), model.mean(np.array(model.rate_range[1]))
    wrong = uncountable | (responses > np.round(most))
    if counts and wrong.any():
        raise InputError(
            f"This noise gives whole counts from 0 to {most:g}, but response {np.argmax(wrong)} is "
            f"{responses[wrong][0]:g}; pass counts, not rates, or leave out noise to fit it."
        )
    return model or (kind,)  # type: ignore[return-value]


def first_guess(kinds: tuple[type[Noise], ...], responses: Array) -> Noise:
    """Return a model under which to fit the first curve."""
    return Poisson() if issubclass(kinds[0], Counts) else Gaussian(responses.std())


def fit_noise(
    kinds: tuple[type[Noise], ...], responses: Array, rates: Array, parameters: float
) -> list[Noise]:
    """Return the best model of each kind, with the one that suits the responses first."""
    spare = max(1 - parameters / len(responses), 0.1)
    models = [_FITTERS[kind](responses, rates, spare) for kind in kinds]
    scores = np.array([_likelihood(model, responses, rates) for model in models])
    # A curve that follows the noise makes counts look more regular than they are.
    scores[0] += _EVIDENCE + parameters**2 / (2 * len(responses))
    return [models[i] for i in np.argsort(-scores)]


def _likelihood(noise: Noise, responses: Array, rates: Array) -> float:
    rates = np.minimum(rates, noise.rate_range[1] * (1 - 1 / len(rates)))
    return float(noise.log_likelihood(responses, rates).sum())


def _gaussian(responses: Array, rates: Array, spare: float) -> Noise:
    sd = np.sqrt(np.mean((responses - rates) ** 2) / spare)
    if sd <= 1e-7 * responses.std():
        raise InputError(
            "The responses follow the stimulus without any noise, so the capacity is infinite; "
            "pass single trials, or state the noise with noise=."
        )
    return Gaussian(sd)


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
    least = responses.max()

    def build(trials: float) -> Noise:
        return Binomial(round(trials))

    return _likeliest(build, least, responses, rates)


_FITTERS: dict[type[Noise], Callable[[Array, Array, float], Noise]] = {
    Gaussian: _gaussian,
    Poisson: lambda responses, rates, spare: Poisson(),
    Binomial: _binomial,
    NegativeBinomial: lambda n, rates, spare: _likeliest(NegativeBinomial, 0.01, n, rates),
}
