"""Arrays that record what is done to them, so that a formula for arrays can also be compiled.

A function of a tile of sources is called with a `Traced` tile. The sums that it returns then
describe it, and `compiled` turns that description into one loop. This module is the namespace of
such arrays, and has only what the passes need.
"""

import sys
from typing import Any, Self

import numpy as np

from .._core.checks import Array

float32 = np.dtype(np.float32)


class Traced:
    """The result of `operation` on `operands`, with one row to a source.

    `value` is a constant's number, the array of a column or table, or the length of a tally.
    """

    __slots__ = ("dtype", "n_rows", "operands", "operation", "value")

    def __init__(
        self, operation: str, operands: tuple[Self, ...], n_rows: int, dtype: Any, value: Any = None
    ) -> None:
        self.operation, self.operands, self.value = operation, operands, value
        self.n_rows, self.dtype = n_rows, dtype

    def derived(self, operation: str, *operands: Any, value: Any = None) -> Self:
        """Return `operation` of other traced arrays or numbers, in the shape and type of this."""
        kind = type(self)
        traced = tuple(
            each if isinstance(each, kind) else kind("constant", (), 0, self.dtype, each)
            for each in operands
        )
        n_rows = max(each.n_rows for each in (self, *traced))
        return kind(operation, traced, n_rows, self.dtype, value)

    def given(self, operation: str, values: Array) -> Self:
        """Return `values` as an input of the compiled loop, which may change from call to call."""
        return self.derived(operation, value=np.ascontiguousarray(values, self.dtype))

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return sys.modules[__name__]

    def __len__(self) -> int:
        return self.n_rows

    def __getitem__(self, part: slice) -> Self:
        assert self.operation == "table"
        return self.given("table", self.value[part])

    def __add__(self, other: Any) -> Self:
        return self.derived("add", self, other)

    def __sub__(self, other: Any) -> Self:
        return self.derived("subtract", self, other)

    def __rsub__(self, other: Any) -> Self:
        return self.derived("subtract", other, self)

    def __mul__(self, other: Any) -> Self:
        return self.derived("multiply", self, other)

    def __truediv__(self, other: Any) -> Self:
        return self.derived("divide", self, other)

    def __rshift__(self, bits: int) -> Self:
        return self.derived("shift", self, bits)

    def __neg__(self) -> Self:
        return self * -1

    def __abs__(self) -> Self:
        return self.derived("abs", self)

    __radd__, __rmul__ = __add__, __mul__


def exp(a: Traced) -> Traced:
    return a.derived("exp", a)


def log(a: Traced) -> Traced:
    return a.derived("log", a)


def tanh(a: Traced) -> Traced:
    return a.derived("tanh", a)


def trunc(a: Traced) -> Traced:
    return a.derived("trunc", a)


def minimum(a: Traced, b: Any) -> Traced:
    return a.derived("minimum", a, b)


def maximum(a: Traced, b: Any) -> Traced:
    return a.derived("maximum", a, b)


def clip(a: Traced, low: Any, high: Any) -> Traced:
    return minimum(maximum(a, low), high)


def equal(a: Traced, b: Traced) -> Traced:
    """Return 1 where they are equal and 0 elsewhere, as numbers."""
    return a.derived("equal", a, b)


def astype(a: Traced, dtype: Any) -> Traced:
    """Return `a`, since a loop has one type of number."""
    assert dtype == a.dtype
    return a


def ones_like(a: Traced) -> Traced:
    return a.derived("constant", value=1)


def vecdot(a: Traced, b: Traced) -> Traced:
    return a.derived("row_sums", a * b)
