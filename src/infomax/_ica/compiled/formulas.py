"""Turn the trace of a function of a tile into one loop, which keeps its terms in registers."""

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from .emitter import INDEX, REALS, Address, Code, Value
from .library import load, processor
from .tiles import STRIDE, TILE, lane_sums, lanes_under, read_layout

_RESULTS = ("store", "kept", "row_sums", "tally")


class Step(NamedTuple):
    """An operation on the results of earlier steps, which are given by their numbers."""

    operation: str
    operands: tuple[int, ...]
    constant: float | None


@cache
def formula_loop(steps: tuple[Step, ...], size: int) -> int:
    """Return the address of a function of layout, task, thread, a tile's length and its start."""
    return load(["formula"], _write, steps, size)["formula"]


def _write(module: Any, steps: tuple[Step, ...], size: int) -> None:
    with Code(module, "formula", 5) as code:
        # All rows must be added up before any can use their sum, so each such has a loop before.
        for number, step in enumerate(steps):
            if step.operation == "column_sums":
                _sweep(code, steps, [number], size)
        _sweep(code, steps, [i for i, step in enumerate(steps) if step.operation in _RESULTS], size)


def _sweep(code: Code, steps: tuple[Step, ...], wanted: list[int], size: int) -> None:
    """Write a loop over the tile that takes the `wanted` steps, and those that they need."""
    real, lanes = REALS[size], processor().vector_bytes // size
    address, task, thread, length, start = code.arguments
    layout = read_layout(code, address)
    sums = code.memory(layout.parts, real) + task * layout.n_sums
    scratch = code.memory(layout.scratch, real) + thread * layout.scratch_size
    words, zero = code.memory(layout.operands), code.constant(real, 0).spread(lanes)
    places, lengths = ([words[2 * i + j] for i in range(len(steps))] for j in (0, 1))

    @cache
    def result(i: int) -> Any:
        operation, earlier, constant = steps[i]
        if operation == "column_sums" and i not in wanted:
            return scratch.vector(places[i] + t, lanes)
        operands = list(map(result, earlier))
        match operation:
            case "sources":
                return here.vector(0, lanes)
            case "constant":
                return constant
            case "column":
                return code.memory(places[i], real)[row].spread(lanes)
            case "cycle":
                return code.memory(places[i], real).vector(start % (lengths[i] - TILE) + t, lanes)
            case "table":
                return code.memory(places[i], real), lengths[i]
            case "look_up":
                return _gather(operands[0][0], operands[0][1], operands[1])
            case "look_up_pair":
                return _gather_pairs(operands[0][0], operands[0][1], operands[1])
            case "store":
                here[places[i]] = inside.chooses(_alike(operands, zero)[0], 0)
            case "kept":
                out = code.memory(places[i], REALS[4])
                out[row * lengths[i] + start + t] = operands[0].cast("fptrunc", REALS[4])
            case "row_sums":
                totals[i][0] = totals[i][0] + inside.chooses(_alike(operands, zero)[0], 0)
            case "column_sums":
                above = (row > 0).chooses(scratch.vector(places[i] + t, lanes), 0)
                scratch[places[i] + t] = above + operands[0]
            case "tally":
                weights = inside.chooses(zero.alike(operands[1]), 0)
                _tally(sums + places[i], lengths[i], operands[0], weights)
            case _:
                return _ELEMENTWISE[operation](*_alike(operands, zero))
        return None

    with code.range(0, layout.n_rows) as row:
        totals = {i: code.variable(zero) for i in wanted if steps[i].operation == "row_sums"}
        with code.range(0, length, lanes) as t:
            inside, here = lanes_under(length - t, lanes), scratch + (row * STRIDE + t)
            for i in wanted:
                result(i)
        for i, total in totals.items():
            out = sums + places[i]
            out[row] = out[row] + lane_sums([total[0]]).lane(0)


def _alike(operands: list[Any], default: Value) -> list[Value]:
    """Give Python's numbers the type of the other operand."""
    model = next((each for each in operands if isinstance(each, Value)), default)
    return [model.alike(each) for each in operands]


def _within(index: Value, length: Value) -> Value:
    """Keep an index inside its array, whatever the data were."""
    return index.intrinsic("umin", (length - 1).cast("trunc", INDEX).spread(index.type.count))


def _gather(table: Address, length: Value, index: Value) -> Value:
    index = _within(index, length)
    return table.code.vector([table[index.lane(lane)] for lane in range(index.type.count)])


def _gather_pairs(table: Address, length: Value, index: Value) -> Value:
    """Return the pairs one after the other, each loaded as one number of twice the size."""
    assert table.kind == REALS[4]
    pairs = _gather(Address(table.code, table.ir, REALS[8]), length >> 1, index)
    kind = ir.VectorType(table.kind, 2 * index.type.count)
    return Value(table.code, table.code.builder.bitcast(pairs.ir, kind))


def _tally(counts: Address, length: Value, index: Value, weights: Value) -> None:
    index = _within(index, length)
    for lane in range(index.type.count):
        cell = counts + index.lane(lane)
        cell[0] = cell[0] + weights.lane(lane)


def _format(a: Value) -> tuple[Any, Any]:
    """Return the properties of `a`'s numbers, and the type of integer that holds their bits."""
    info = np.finfo(np.float32 if a.type.element == REALS[4] else np.float64)
    return info, ir.IntType(info.bits)


def _series(a: Value, coefficient: Callable[[int], float], reach: float) -> Value:
    """Sum a power series, from a⁰ to where its terms are lost in rounding for |a| ≤ `reach`."""
    least = _format(a)[0].eps / 2
    count = next(k for k in range(99) if coefficient(k) * reach**k < least)
    total = a.alike(coefficient(count - 1))
    for k in reversed(range(count - 1)):
        total = total.times_plus(a, coefficient(k))
    return total


def _exponential(a: Value) -> tuple[Value, Value]:
    """Return 2ᵏ and eʳ − 1, where a = k log 2 + r. Far from underflow, which is slow."""
    info, integer = _format(a)
    limit = math.log(info.max) / 4
    a = a.at_least(-limit).at_most(limit)
    # Adding so large a number rounds to a whole one, and leaves it in the last bits.
    large = 1.5 * 2.0**info.nmant + info.maxexp - 1
    shifted = a.times_plus(1 / math.log(2), large)
    rest = (shifted - large).times_plus(-math.log(2), a)
    power = (shifted.cast("bitcast", integer) << info.nmant).cast("bitcast", a.type.element)
    return power, rest * _series(rest, lambda k: 1 / math.factorial(k + 1), math.log(2) / 2)


def _exp(a: Value) -> Value:
    power, excess = _exponential(a)
    return power.times_plus(excess, power)


def _tanh(a: Value) -> Value:
    power, excess = _exponential(a + a)
    less_one = power.times_plus(excess, power - 1)
    return less_one / (less_one + 2)


def _log(a: Value) -> Value:
    """Return k log 2 + 2 artanh((m − 1) / (m + 1)), for a = 2ᵏ m > 0 with m near 1."""
    (info, integer), real = _format(a), a.type.element
    bits = a.cast("bitcast", integer)
    k = (bits - a.alike(0.5**0.5).cast("bitcast", integer)) >> info.nmant
    m = (bits - (k << info.nmant)).cast("bitcast", real)
    ratio = (m - 1) / (m + 1)
    rest = ratio * _series(ratio * ratio, lambda k: 2 / (2 * k + 1), (3 - 8**0.5) ** 2)
    return k.cast("sitofp", real).times_plus(math.log(2), rest)


_ELEMENTWISE: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "shift": operator.rshift,
    "minimum": Value.at_most,
    "maximum": Value.at_least,
    "equal": lambda a, b: a.equals(b).chooses(a.alike(1), 0),
    "abs": lambda a: a.intrinsic("fabs"),
    "trunc": lambda a: a.cast("fptosi", INDEX).cast("sitofp", a.type.element),
    "indices": lambda a: a.at_least(0).cast("fptosi", INDEX),
    "first": lambda pairs: pairs.shuffled(range(0, pairs.type.count, 2)),
    "second": lambda pairs: pairs.shuffled(range(1, pairs.type.count, 2)),
    "exp": _exp,
    "log": _log,
    "tanh": _tanh,
}
