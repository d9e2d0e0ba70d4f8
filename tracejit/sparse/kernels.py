"""A sparse matrix times a dense one, as compiled code runs it.

Rows are independent steps of a `scan`, so threads divide them, and the result's bits do not depend on the
number of threads. Every access is a `gather`, which clamps. No operand is empty.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable

from tracejit.control_flow import cond, fori_loop, scan, while_loop
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import broadcast_in_dim, cast
from tracejit.primitives import views
from tracejit.primitives.elementwise import like, minimum
from tracejit.primitives.higher_order.control import SMALL_ARRAY
from tracejit.primitives.indexing import gather
from tracejit.primitives.reductions import reduce_sum
from tracejit.primitives.views import reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.tracing.tracer import full

_MIN_BLOCK = 256
"""The fewest entries in a block of a long row. See `_block_size`."""
_MAX_STRIDE = 9
"""Rows of up to this mean length, such as a nine-point stencil's, are unrolled whole."""

RunSum = Callable[[Array], Array]
"""Gives the sum of a fixed number of consecutive terms, from the index of the first."""


def _unsigned(index: Array) -> Array:
    """An index that needs clamping on one side only."""
    return cast(index, dtypes.UINT32 if index.itemsize == 4 else dtypes.UINT64)


def _window(x: Array, start: Array, size: int) -> Array:
    return gather(x, cast(_unsigned(start), dtypes.INT64), axes=(0,), sizes=(size,))


def take_rows(x: Array, index: Array) -> Array:
    """`x[index]`, in which an index out of bounds gives some other row."""
    shape = index.shape + x.shape[1:]
    return reshaped(_window(x, index, 1), shape) if len(x) else full(0, shape, x.dtype)


def _block_size(entries: int) -> int:
    """Each block of a long row is summed from zero, which keeps the sum accurate. It is a power of two."""
    return max(_MIN_BLOCK, 1 << math.isqrt(entries).bit_length() - 1)


def _repeat(run_sum: RunSum, size: int, start: Array, stop: Array, total: Array) -> tuple[Array, Array]:
    """Add runs of `size` entries while they fit before `stop`. Returns where they end, and the total."""
    step = lambda state: (state[0] + size, state[1] + run_sum(state[0]))
    return while_loop(lambda state: state[0] + size <= stop, step, (start, total))


def _spans(bounds: Array, entries: int) -> tuple[Array, Array]:
    """The start and the stop of each row, in order and in range whatever `bounds` holds."""
    ends = _unsigned(bounds)
    stops = minimum(ends[1:], like(entries, ends[1:]))
    return minimum(ends[:-1], stops), stops


@dataclasses.dataclass
class _RowSums:
    """Sums of consecutive entries, each times the part of the dense operand that its column picks."""

    values: Array
    columns: Array
    read: Callable[[Array], Array]
    zero: Array

    def _times(self, factors: Array, columns: Array) -> Array:
        dense = self.read(columns)
        return broadcast_in_dim(factors, dense.shape, range(factors.ndim)) * dense

    def _unrolled(self, size: int, start: Array) -> Array:
        factors, columns = _window(self.values, start, size), _window(self.columns, start, size)
        first, *others = [self._times(factors[n], columns[n]) for n in range(size)]
        return sum(others, first)

    def _block(self, size: int, start: Array) -> Array:
        if self.zero.ndim and self.zero.size <= SMALL_ARRAY:
            # These large temporaries also stop vectorization over rows, which would make every load a gather.
            terms = self._times(_window(self.values, start, size), _window(self.columns, start, size))
            return reduce_sum(terms, axes=(0,))
        step = lambda n, total: total + self._unrolled(4, start + cast(4 * n, start.dtype))
        return fori_loop(0, size // 4, step, self.zero)

    def row(self, start: Array, stop: Array, rows: int) -> Array:
        entries = len(self.values)
        block, mean = _block_size(entries), min(max(round(entries / rows), 2), entries)
        # Blocks come off the end, so that the short loops have a counter of their own, in a register.
        rest = start + ((stop - start) & block - 1)
        total = self.zero
        # A stencil's whole row takes one iteration.
        for size in dict.fromkeys((mean if mean <= _MAX_STRIDE else 4, 1)):
            start, total = _repeat(functools.partial(self._unrolled, size), size, start, rest, total)
        if entries >= block:
            total += _repeat(functools.partial(self._block, block), block, rest, stop, self.zero)[1]
        return total


def by_rows(values: Array, columns: Array, bounds: Array, x: Array) -> Array:
    """For a matrix `x` on the CPU: a row of the result is summed in vector registers."""
    terms = _RowSums(values, columns, functools.partial(take_rows, x), full(0, x.shape[1:], x.dtype))
    row = functools.partial(terms.row, rows=len(bounds) - 1)
    return scan(lambda _, span: (None, row(*span)), None, _spans(bounds, len(values)))[1]


def by_elements(values: Array, columns: Array, bounds: Array, x: Array) -> Array:
    """For a GPU: a thread takes one element of the result, so that neighbours read neighbours in `x`."""
    (starts, stops), rows, width = _spans(bounds, len(values)), len(bounds) - 1, x.shape[1]

    def element(_: None, number: Array) -> tuple[None, Array]:
        def read(column: Array) -> Array:
            at = cast(column, dtypes.INT64), number % width
            return reshaped(gather(x, *at, axes=(0, 1), sizes=(1, 1)), ())

        terms, row = _RowSums(values, columns, read, full(0, (), x.dtype)), number // width
        return None, terms.row(take_rows(starts, row), take_rows(stops, row), rows)

    return reshaped(scan(element, None, views.iota(shape=(rows * width,), axis=0))[1], (rows, width))


def by_entries(values: Array, columns: Array, bounds: Array, x: Array) -> Array:
    """For a vector `x` on the CPU: all terms in one pass, then a masked vector of them for each row.

    A loop over a short row would end at a branch that the processor cannot predict.
    """
    entries, rows = len(values), len(bounds) - 1
    # About twice the mean length of a row, so that most rows fit in one masked vector.
    size = min(8 if entries <= 4 * rows else 16 if entries <= 12 * rows else 32, entries)
    terms, block = values * take_rows(x, columns), _block_size(entries)

    def masked(start: Array, stop: Array) -> Array:
        first = minimum(start, like(entries - size, start))  # the last windows move back to stay inside
        window = _window(terms, first, size)
        offsets = cast(views.iota(shape=(size,), axis=0), start.dtype) + (first - start)  # unsigned: it wraps
        return where(offsets < stop - start, window, like(0, window))

    def whole_block(start: Array) -> Array:
        return reduce_sum(_window(terms, start, block), axes=(0,))

    def with_the_rest(total: Array, start: Array, stop: Array) -> Array:
        start += size
        if entries >= block:
            start, total = _repeat(whole_block, block, start, stop, total)
        step = lambda state: (state[0] + size, state[1] + masked(state[0], stop))
        rest = while_loop(lambda state: state[0] < stop, step, (start, full(0, (size,), total.dtype)))[1]
        return total + reduce_sum(rest, axes=(0,))

    def row(_: None, span: tuple[Array, Array]) -> tuple[None, Array]:
        total = reduce_sum(masked(*span), axes=(0,))
        return None, cond(span[1] - span[0] > size, with_the_rest, lambda total, *_: total, total, *span)

    return scan(row, None, _spans(bounds, entries))[1]


def by_diagonals(values: Array, table: Array, offsets: tuple[int, ...], x: Array) -> Array:
    """For a vector `x` and a stencil. `table[d, r]` is the entry at (r, r + offsets[d]), or -1 if none is."""
    rows, before = table.shape[1], max(-min(offsets), 0)
    x = views.pad(x, padding=((before, max(max(offsets) + rows - len(x), 0), 0),))
    terms = []
    for entries, offset in zip(table, offsets):
        term = take_rows(values, entries) * x[before + offset :][:rows]
        terms.append(where(entries >= 0, term, like(0, term)))
    return sum(terms[1:], terms[0])
