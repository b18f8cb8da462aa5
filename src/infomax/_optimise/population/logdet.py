"""Log-determinants of many small matrices, with their gradients, on any array library.

This is nearly all the work of the stochastic optimiser, and what a device takes over.
"""

from typing import Any

from array_api_compat import array_namespace, device, is_numpy_array

_LEAF = 10


def mean_log_det(roots: Any, precision: Any) -> tuple[Any, Any, Any]:
    """Return ⟨log det(I + Rᵀ diag(λ) R)⟩ over the rows λ of `precision`, for each R of `roots`.

    `roots` is cases × neurons × inputs, and `precision` is samples × neurons. The gradients in R
    and in log λ follow, the second as cases × samples × neurons, and not divided by the samples.
    """
    # The smaller determinant is better conditioned, but forming it is costly if it is large too.
    _, neurons, inputs = roots.shape
    form = _over_inputs if inputs < min(neurons, max(neurons / 2, 64)) else _over_neurons
    return form(array_namespace(roots), roots, precision)


def _over_neurons(xp: Any, roots: Any, precision: Any) -> tuple[Any, Any, Any]:
    """The determinant is also det(R Rᵀ + diag(1 / λ)) × Π λ."""
    cases, (samples, size) = len(roots), precision.shape
    matrices = xp.empty((cases, samples, size * size), dtype=roots.dtype, device=device(roots))
    matrices[...] = xp.reshape(roots @ roots.mT, (cases, 1, -1))
    matrices[..., :: size + 1] += 1 / precision
    factors = inverse_factors(xp.reshape(matrices, (cases, samples, size, size)))
    value = xp.sum(xp.log(precision / xp.linalg.diagonal(factors) ** 2), axis=(1, 2))
    stacked = xp.reshape(factors, (cases, samples * size, size))
    by_roots = 2 * (stacked.mT @ stacked) @ roots
    inverse_diagonal = xp.einsum("csij,csij->csj", factors, factors)
    return value / samples, by_roots / samples, 1 - inverse_diagonal / precision


def _over_inputs(xp: Any, roots: Any, precision: Any) -> tuple[Any, Any, Any]:
    (cases, neurons, size), samples = roots.shape, len(precision)
    outer = xp.reshape(roots[..., None] * roots[..., None, :], (cases, neurons, -1))
    matrices = precision @ outer
    matrices[..., :: size + 1] += 1
    factors = inverse_factors(xp.reshape(matrices, (cases, samples, size, size)))
    value = -2 * xp.sum(xp.log(xp.linalg.diagonal(factors)), axis=(1, 2))
    inverses = xp.reshape(factors.mT @ factors, (cases, samples, -1))
    weighted = xp.reshape(precision.mT @ inverses, (cases, neurons, size, size))
    by_roots = 2 * (weighted @ roots[..., None])[..., 0]
    return value / samples, by_roots / samples, precision * (inverses @ outer.mT)


def inverse_factors(matrices: Any) -> Any:
    """Return L⁻¹ for each positive definite L Lᵀ of a stack, which may be overwritten."""
    xp = array_namespace(matrices)
    if not is_numpy_array(matrices):
        return xp.linalg.inv(xp.linalg.cholesky(matrices))
    # NumPy's own routines take one matrix at a time in float64, which is several times slower.
    _invert_halves(xp, xp.reshape(matrices, (-1, *matrices.shape[-2:])))
    return matrices


def _invert_halves(xp: Any, stack: Any) -> None:
    size = stack.shape[-1]
    if size <= _LEAF:
        return _eliminate(xp, stack)
    half = size // 2
    first, second = stack[:, :half, :half], stack[:, half:, half:]
    _invert_halves(xp, first)
    above = first @ stack[:, :half, half:]
    below = above.mT.copy()
    second -= below @ above
    _invert_halves(xp, second)
    stack[:, half:, :half] = second @ -(below @ first)
    stack[:, :half, half:] = 0


def _eliminate(xp: Any, stack: Any) -> None:
    """Gaussian elimination of all matrices at once, with the stack as the fastest axis."""
    size = stack.shape[-1]
    work = xp.moveaxis(stack, 0, -1).copy()
    least = xp.finfo(stack.dtype).eps * work[range(size), range(size)]
    for k in range(size):
        scale = 1 / xp.sqrt(xp.maximum(work[k, k], least[k]))
        work[k, k] = 1
        work[k] *= scale
        column = work[k, k + 1 :]
        work[k + 1 :, k] = 0
        work[k + 1 :] -= column[:, None] * work[k]
        column[...] = 0
    stack[...] = xp.moveaxis(work, -1, 0)
