"""Tell whether a checkpoint belongs to a search, and upgrade those of the first release."""

import re
from functools import partial

import numpy as np

from ..._core.checks import Array
from ..._core.files import Checkpoint
from .optimisers import SearchState
from .plan import Plan, StandInPlan


def first_state(store: Checkpoint | None, plan: Plan, curves: object, seed: int) -> SearchState:
    """Return the saved state of the search, or else its start.

    `curves` describes the family and the filters that were asked for.
    """
    first = plan.initial(seed, 0)
    fresh = SearchState(seed, 0, first, -np.inf, first)
    if store is None:
        return fresh
    layer, problem, limits = plan.layer, plan.layer.problem, plan.layer.problem.limits
    # The covariance stands for the stimulus.
    numbers = [limits.min_rate, limits.room, limits.budget, problem.polarity, problem.input_noise]
    numbers += [problem.drive_noise, np.abs(layer.space.covariance).sum(axis=0)]
    if problem.drive_correlation is not None:
        numbers.append(problem.drive_correlation.ravel())
    if problem.noise.is_correlated:
        numbers.append(problem.noise.additive_factor(problem.n_neurons).ravel())
    if problem.shares_budget:
        numbers.append(np.array([problem.total_budget]))
    subject = re.sub(" at 0x[0-9a-f]+", "", f"({problem.n_neurons}, {problem.noise!r}, {curves}, ")
    true = not isinstance(plan, StandInPlan)
    text = f"{subject}{true}, {plan.starts}, {plan.optimiser.length(True)})"

    def upgraded(saved: dict[str, Array]) -> dict[str, Array]:
        """The first release had other searches than today's default. Their filters carry over."""
        if not (true and "mark" in saved and str(saved.get("text")).startswith(subject)):
            return saved
        start, size = first.copy(), layer.filters.size
        found = saved["best" if saved["value"] < saved["best_value"] else "parameters"]
        if found.shape[1] >= size:  # Otherwise the numbers differ too, and it is refused.
            start[:, :size] = found[:, :size]
        state = fresh._replace(best=start, parameters=start)._asdict() | {"text": text}
        return {"numbers": saved["numbers"]} | {name: np.array(v) for name, v in state.items()}

    fingerprint = {"text": text, "numbers": np.concatenate(numbers)}
    saved = store.resume(fingerprint, partial(np.allclose, rtol=1e-9, atol=0), upgraded)
    if saved is None:
        return fresh
    return SearchState._make(
        saved[name][()] if name in saved else usual for name, usual in fresh._asdict().items()
    )
