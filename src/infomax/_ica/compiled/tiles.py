"""The loops that every pass shares: y = W x on a tile, products of tiles, and the sum over tasks.

BLAS would copy both operands of each product, and take a lock to do so. These products work on
tiles where they lie in a thread's own cache, a few rows at a time, with the sums in registers.
"""

from functools import cache
from typing import Any, NamedTuple

from .emitter import INDEX, REALS, WORD, Address, Code, Value
from .library import load, processor

TILE = 512
"""The most samples in a tile. Three of them, for 64 sources, fit the second cache of any core."""
STRIDE = TILE + 16
"""From one row of a tile to the next. With a power of two they would evict each other."""
ROWS = 4
"""That a product works on at a time. Sums of products are padded to a multiple of it."""
STRIP = 64
"""A multiple of the samples that y = W x works on at a time, on any processor."""
SLICE = 1024
"""Sums that are added over the tasks as one piece of work. Their number is padded to a multiple."""
LINE = 16
"""Samples in a line of the cache."""


class JobLayout(NamedTuple):
    """What the compiled functions are told of a job: counts, and the addresses of arrays."""

    n_tasks: Any
    bounds: Any
    """Task t is the tiles from `bounds[t]` to `bounds[t + 1]`."""
    tiles: Any
    """For each: its address, the stride of its rows, its length, and its first sample's number.

    For a recording's rows, the first two are the addresses of their numbers and of a `RowLayout`.
    """
    matrix: Any
    """W, or 0 for the identity."""
    n_components: Any
    n_rows: Any
    formula: Any
    """The function that `formulas` wrote."""
    operands: Any
    """Two words for each step of the formula: where its array is, and that array's length."""
    n_products: Any
    products: Any
    """For each: the places of its two tiles in the scratch, and of its sum in a task's."""
    scratch: Any
    """For each thread: y, then the formula's other tiles, and last a strip of x."""
    scratch_size: Any
    n_sums: Any
    parts: Any
    """Each task's sums."""
    totals: Any


class RowLayout(NamedTuple):
    """Where the values of a recording are, and what is done to each as it is read."""

    address: Any
    sample_stride: Any
    channel_stride: Any
    shifts: Any
    """Each channel's centre, and then each one's factor, in float64."""


def read_layout(code: Code, address: Value, kind: Any = JobLayout) -> Any:
    """Return the layout at `address`, as values of the function that is being written."""
    words = code.memory(address)
    return kind(*(words[number] for number in range(len(kind._fields))))


@cache
def shared_loops(size: int, stored: int) -> dict[str, int]:
    """Return "task" and "total" for numbers of `size` bytes, which a `Crew` can run.

    They read blocks, or else the rows of a recording whose numbers take `stored` bytes.
    """
    return load(["task", "total"], _write, size, stored)


def _write(module: Any, size: int, stored: int) -> None:
    real, lanes = REALS[size], processor().vector_bytes // size
    across = processor().n_registers // 2 // ROWS  # Half of the registers hold sums.
    with Code(module, "task", 3) as code:
        address, task, thread = code.arguments
        layout = read_layout(code, address)
        sums = code.memory(layout.parts, real) + task * layout.n_sums
        scratch = code.memory(layout.scratch, real) + thread * layout.scratch_size
        with code.range(0, layout.n_sums, lanes) as place:
            sums[place] = code.constant(real, 0).spread(lanes)
        bounds = code.memory(layout.bounds)
        with code.range(bounds[task], bounds[task + 1]) as number:
            tile = code.memory(layout.tiles) + number * 4
            _unmix(code, layout, tile, scratch, stored, lanes, across)
            code.call(layout.formula, address, task, thread, tile[2], tile[3])
            with code.range(0, layout.n_products) as product:
                places = code.memory(layout.products) + product * 3
                operands = scratch + places[0], scratch + places[1], sums + places[2]
                _add_product(code, *operands, layout.n_rows, tile[2], lanes, across)
    with Code(module, "total", 3) as code:
        _total(code, read_layout(code, code.arguments[0]), code.arguments[1], real, lanes)


def _unmix(
    code: Code, layout: JobLayout, tile: Address, y: Address, stored: int, lanes: int, across: int
) -> None:
    """Write W x into `y`, with zeros from the tile's end to that of its last strip."""
    x, stride, length, width = code.memory(tile[0], REALS[4]), tile[1], tile[2], lanes * across
    matrix, n = code.memory(layout.matrix, y.kind), layout.n_components
    strip, zero = y + (layout.scratch_size - n * STRIP), code.constant(y.kind, 0).spread(lanes)
    plain = layout.matrix.equals(0)
    with code.range(0, length, width) as start:
        if stored:
            _gather_strip(code, tile, start, n, REALS[stored], strip, width)
        else:
            _copy_strip(code, x + start, stride, n, length - start, strip, width)
        with code.range(0, plain.chooses(n, 0)) as k:
            y[k * STRIDE + start] = strip.vector(k * width, width)
        with code.range(0, plain.chooses(n.alike(0), layout.n_rows), ROWS) as first:
            rows = [(first + i).at_most(layout.n_rows - 1) for i in range(ROWS)]
            # The next strip comes from memory while this one is multiplied.
            for row in [] if stored else rows:
                for ahead in range(width, 2 * width, LINE):
                    (x + row * stride + start + ahead).prefetch()
            weights = [matrix + row * n for row in rows]
            sums = [[code.variable(zero) for _ in range(across)] for _ in rows]
            with code.range(0, n) as k:
                values = [(strip + k * width).vector(j * lanes, lanes) for j in range(across)]
                for own, row_weights in zip(sums, weights, strict=True):
                    weight = row_weights[k].spread(lanes)
                    for total, value in zip(own, values, strict=True):
                        total[0] = weight.times_plus(value, total[0])
            for row, own in zip(rows, sums, strict=True):
                out = y + row * STRIDE + start
                for j, total in enumerate(own):
                    out[j * lanes] = total[0]


def _copy_strip(
    code: Code, x: Address, stride: Value, n: Value, left: Value, strip: Address, width: int
) -> None:
    """Copy `width` samples of `n` rows, or the `left` that there are and then zeros."""
    with code.range(0, n) as k:
        source, target = x + k * stride, strip + k * width
        with code.when(left > width - 1):
            target[0] = source.vector(0, width).cast("fpext", strip.kind)
        with code.when(left < width):
            target[0] = code.constant(strip.kind, 0).spread(width)
            with code.range(0, left) as t:
                target[t] = source[t].cast("fpext", strip.kind)


def _gather_strip(
    code: Code, tile: Address, start: Value, n: Value, kind: Any, strip: Address, width: int
) -> None:
    """Do likewise for a recording's rows, which are centred and scaled in float64."""
    rows, count = read_layout(code, tile[1], RowLayout), processor().vector_bytes // 8
    numbers, shifts = code.memory(tile[0]) + start, code.memory(rows.shifts, REALS[8])
    values, left = code.memory(rows.address, kind), tile[2] - start
    with code.range(0, n.alike(width), count) as t:
        samples = [
            values + numbers[(t + lane).at_most(left - 1)] * rows.sample_stride
            for lane in range(count)
        ]
        inside = lanes_under(left - t, count)
        with code.range(0, n) as k:
            offset = k * rows.channel_stride
            # A diagonal through the next strip meets each of its lines, by rows or by columns.
            (samples[0] + (offset + (width + (k & count - 1)) * rows.sample_stride)).prefetch()
            value = code.vector([sample[offset] for sample in samples]).cast("fpext", REALS[8])
            value = (value - shifts[k].spread(count)) * shifts[n + k].spread(count)
            strip[k * width + t] = inside.chooses(value, 0).cast("fptrunc", strip.kind)


def lanes_under(limit: Value, count: int) -> Value:
    """Mark the first `limit` of `count` lanes."""
    numbers = limit.code.vector([limit.code.constant(INDEX, lane) for lane in range(count)])
    return numbers < limit.cast("trunc", INDEX).spread(count)


def _add_product(
    code: Code,
    a: Address,
    b: Address,
    out: Address,
    n: Value,
    length: Value,
    lanes: int,
    across: int,
) -> None:
    """Add a bᵀ to `out`. Past the last row, that row stands in, and fills the padding."""
    padded, zero = (n + (ROWS - 1)) & -ROWS, code.constant(a.kind, 0).spread(lanes)
    with code.range(0, n, ROWS) as top, code.range(0, n, across) as left:
        rows = [a + (top + i).at_most(n - 1) * STRIDE for i in range(ROWS)]
        columns = [b + (left + j).at_most(n - 1) * STRIDE for j in range(across)]
        sums = [code.variable(zero) for _ in range(ROWS * across)]
        with code.range(0, length, lanes) as t:
            values = [column.vector(t, lanes) for column in columns]
            for i, row in enumerate(rows):
                own = row.vector(t, lanes)
                for total, value in zip(sums[i * across :], values, strict=False):
                    total[0] = own.times_plus(value, total[0])
        totals = lane_sums([total[0] for total in sums])
        for i in range(ROWS):
            target = out + ((top + i) * padded + left)
            own = totals.shuffled(range(i * across, (i + 1) * across))
            target[0] = target.vector(0, across) + own


def lane_sums(vectors: list[Value]) -> Value:
    """Return a vector of the sum over each one's lanes, for a number that is a power of two."""

    def neighbours_added(a: Value, b: Value, count: int) -> Value:
        return a.shuffled(range(0, count, 2), b) + a.shuffled(range(1, count, 2), b)

    for _ in range(vectors[0].type.count.bit_length() - 1):
        count = vectors[0].type.count
        pairs = zip(vectors[::2], vectors[1::2], strict=False)
        halved = [neighbours_added(a, b, 2 * count) for a, b in pairs]
        vectors = halved or [neighbours_added(vectors[0], vectors[0], count)]
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [a.shuffled(range(2 * a.type.count), b) for a, b in pairs]
    return vectors[0]


def _total(code: Code, layout: JobLayout, number: Value, real: Any, lanes: int) -> None:
    """Add one slice of the tasks' sums, in their order and in float64."""
    totals = code.memory(layout.totals, REALS[8]) + number * SLICE
    parts, size = code.memory(layout.parts, real) + number * SLICE, code.constant(WORD, SLICE)
    with code.range(0, size, lanes) as place:
        totals[place] = code.constant(REALS[8], 0).spread(lanes)
    with code.range(0, layout.n_tasks) as task, code.range(0, size, lanes) as place:
        part = (parts + task * layout.n_sums).vector(place, lanes).cast("fpext", REALS[8])
        totals[place] = totals.vector(place, lanes) + part
