"""What sorting compiles to. Each algorithm is stable, and sorts the rows of matrices of one shape.

The shortest rows go through a sorting network, and short ones are ranked by comparing all pairs. Neither has
a branch, so both vectorize. Long ones take a radix sort, for which the GPU has kernels of its own. The first
`count` operands are the keys.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from tracejit.control_flow import scan, while_loop
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import gather_rows
from tracejit.numpy.manipulation.joining import concatenate, stack
from tracejit.numpy.operands import cast, constant, widened
from tracejit.primitives import elementwise, views
from tracejit.primitives.higher_order.control import SMALL_ARRAY
from tracejit.primitives.indexing import gather, scatter
from tracejit.primitives.views import reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.dtypes import INT32, INT64
from tracejit.trace.tracing.tracer import full, zeros

_LONGEST_NETWORK = 12
"""A network's code grows as the square of the row's length."""
_LONGEST_RANKED = 256
"""Ranking takes time quadratic in the row's length, and wins only up to here."""
_WIDEST_DIGIT = 11
"""The most bits in a pass of the radix sort: its 2,048 counters fit in the first-level cache."""
_MOST_MOVED = 3
"""On a GPU, up to this many operands go through every pass. More are gathered once, at the end."""
_MOST_SELECTED = 32
"""`top_k` makes a pass for each of up to this many results. More take a sort."""
_LEAST_BLOCK = 16
"""The narrowest block whose maximum is worth finding first, in `greatest_columns`."""

Sort = Callable[..., list[Array]]
"""The `sort` primitive, which is declared with these algorithms."""


def ordered_bits(x: Array) -> Array:
    """Signed integers of 32 or 64 bits that sort as `x` does.

    Zeros are equal, and NaNs equal and greatest.
    """
    if x.dtype in dtypes.FLOATING:
        x = widened(x)
        bits = elementwise.bitcast(x, dtype=np.dtype(f"i{x.itemsize}"))
        greatest = dtypes.extremes(bits.dtype)[1]
        return where(x != x, greatest, where(bits < 0, -(bits & greatest), bits))
    if x.dtype in (dtypes.UINT32, dtypes.UINT64):
        bits = elementwise.bitcast(x, dtype=np.dtype(f"i{x.itemsize}"))
        return bits ^ dtypes.extremes(bits.dtype)[0]
    return cast(x, INT64 if x.dtype == INT64 else INT32)


def _iota(shape: Sequence[int], axis: int) -> Array:
    """Indices along an axis: int32 if twice the largest fits, since a SIMD vector holds more of those."""
    return cast(views.iota(shape=tuple(shape), axis=axis), INT32 if shape[axis] < 2**29 else INT64)


def _precedes(first: Sequence[Array], second: Sequence[Array], if_equal: Array | None = None) -> Array:
    """Whether one list of keys comes before another. Earlier keys count for more."""
    before = first[-1] < second[-1]
    if if_equal is not None:
        before = before | ((first[-1] == second[-1]) & if_equal)
    for one, other in zip(first[-2::-1], second[-2::-1]):
        before = (one < other) | ((one == other) & before)
    return before


def _take_columns(x: Array, columns: Array) -> Array:
    starts = views.iota(shape=columns.shape, axis=0), cast(columns, INT64)
    return reshaped(gather(x, *starts, axes=(0, 1), sizes=(1, 1)), columns.shape)


def _scatter_columns(x: Array, columns: Array) -> Array:
    """Each element sent to its column. The columns of a row are all different."""
    starts = views.iota(shape=x.shape, axis=0), cast(columns, INT64)
    updates = reshaped(x, (*x.shape, 1, 1))
    return scatter(zeros(x.type), updates, *starts, axes=(0, 1), combine="set", unique=True)


def _padded_to_multiple(key: Array, multiple: int, value: int) -> Array:
    return concatenate([key, full(value, (len(key), -key.shape[1] % multiple), key.dtype)], 1)


def _by_network(operands: Sequence[Array], count: int) -> list[Array]:
    """Odd-even transposition sort, unrolled so that a row stays in registers."""
    length = operands[0].shape[1]
    columns = [[x[:, n] for x in (*map(ordered_bits, operands[:count]), *operands)] for n in range(length)]
    for step in range(length):
        for n in range(step % 2, length - 1, 2):
            low, high = columns[n : n + 2]
            swap = _precedes(high[:count], low[:count])
            columns[n] = [elementwise.select(swap, y, x) for x, y in zip(low, high)]
            columns[n + 1] = [elementwise.select(swap, x, y) for x, y in zip(low, high)]
    return [stack(parts, 1) for parts in list(zip(*columns))[count:]]


def _ranks(keys: Sequence[Array]) -> Array:
    """How many elements of its row come before each."""
    numbers = _iota(keys[0].shape[1:], 0)
    others, own = [key[:, :, None] for key in keys], [key[:, None, :] for key in keys]
    return cast(_precedes(others, own, numbers[:, None] < numbers), INT32).sum(1, dtype=INT32)


def _by_ranks(operands: Sequence[Array], count: int) -> list[Array]:
    ranks = _ranks([ordered_bits(x) for x in operands[:count]])
    return [_scatter_columns(x, ranks) for x in operands]


def _counting_sort(operands: Sequence[Array], digits: Array, buckets: int) -> list[Array]:
    """The vectors, stably sorted by `digits`: one pass of a radix sort."""
    one = constant(1, _iota(digits.shape, 0))
    counts = full(0, (buckets,), one.dtype).at[digits].add(one, mode="promise_in_bounds")

    def put(target: Array, value: Array, position: Array) -> Array:
        start = cast(position, INT64)
        return scatter(target, reshaped(value, (1,)), start, axes=(0,), combine="set", unique=True)

    def step(state: tuple[Array, list[Array]], row: list[Array]) -> tuple[tuple[Array, list[Array]], None]:
        (free, targets), (digit, *values) = state, row
        slot = gather_rows(free, cast(digit, INT64))
        return (put(free, slot + 1, digit), [put(x, value, slot) for x, value in zip(targets, values)]), None

    start = counts.cumsum(dtype=one.dtype) - counts, [zeros(x.type) for x in operands]
    return scan(step, start, [digits, *operands])[0][1]


def _radix_passes(operands: Sequence[Array], which: int) -> list[Array]:
    """The vectors, sorted by `operands[which]`. Digits above the range of its values are skipped."""
    key = ordered_bits(operands[which])
    width, unsigned = 8 * key.itemsize, np.dtype(f"u{key.itemsize}")
    passes = -(-width // min(_WIDEST_DIGIT, key.size.bit_length() - 2))
    digit_bits, least = -(-width // passes), key.min()
    spread = elementwise.bitcast(key.max() - least, dtype=unsigned)

    def step(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        shift, vectors = state
        offsets = elementwise.bitcast(ordered_bits(vectors[which]) - least, dtype=unsigned)
        digits = cast((offsets >> shift) & ((1 << digit_bits) - 1), dtypes.UINT16)
        return shift + digit_bits, _counting_sort(vectors, digits, 1 << digit_bits)

    return while_loop(lambda state: spread >> state[0] != 0, step, (full(0, (), unsigned), list(operands)))[1]


def _by_radix(operands: Sequence[Array], count: int) -> list[Array]:
    def one_row(row: list[Array]) -> list[Array]:
        return functools.reduce(_radix_passes, reversed(range(count)), row)

    if operands[0].shape[0] == 1:
        return [x[None] for x in one_row([x[0] for x in operands])]
    # The dummy carry stops the loop from being vectorized over rows, which would give each SIMD lane its own
    # counters and buffers.
    return scan(lambda done, row: (done + 1, one_row(row)), 0, list(operands))[1]


def _by_kernels(sort: Sort, operands: Sequence[Array], count: int) -> list[Array]:
    """The GPU's kernels take one key. The columns are sorted by each in turn, and the operands move once."""
    order = sort(operands[count - 1], _iota(operands[0].shape, 1), keys=1)[1]
    for key in reversed(operands[: count - 1]):
        order = sort(_take_columns(key, order), order, keys=1)[1]
    return [_take_columns(x, order) for x in operands]


def _is_ranked(platform: str, length: int) -> bool:
    """A loop over small arrays runs on one GPU thread, which cannot launch a sort's kernels."""
    return length <= (_LONGEST_RANKED if platform == "cpu" else max(_LONGEST_RANKED, SMALL_ARRAY))


def has_kernels(platform: str, operands: Sequence[Array], count: int) -> bool:
    """Whether the back end sorts these as they are."""
    is_plain = count == 1 and len(operands) <= _MOST_MOVED
    return platform != "cpu" and is_plain and not _is_ranked(platform, operands[0].shape[-1])


def sorted_rows(platform: str, sort: Sort, operands: Sequence[Array], count: int) -> list[Array]:
    """Matrices with each row in the order of the keys."""
    length = operands[0].shape[1]
    if length <= _LONGEST_NETWORK:
        return _by_network(operands, count)
    if _is_ranked(platform, length):
        return _by_ranks(operands, count)
    return _by_radix(operands, count) if platform == "cpu" else _by_kernels(sort, operands, count)


def _greatest(sort: Sort, key: Array, k: int) -> Array:
    """The columns of the `k` greatest keys of each row: by a pass for each if they are few, or by a sort."""
    numbers, (least, greatest) = _iota(key.shape, 1), dtypes.extremes(key.dtype)
    if k > min(_MOST_SELECTED, key.shape[1] // 4):
        return sort(~key, numbers, keys=1)[1][:, :k]

    def step(last: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        left = _precedes([key], [last[0][:, None]], numbers > last[1][:, None])
        best = where(left, key, least).max(1)
        column = where(left & (key == best[:, None]), numbers, key.shape[1]).min(1)
        return (best, column), column

    start = full(greatest, key.shape[:1], key.dtype), full(-1, key.shape[:1], numbers.dtype)
    return scan(step, start, length=k)[1].T


def greatest_columns(sort: Sort, x: Array, k: int) -> Array:
    """The columns of the `k` greatest elements of each row, from the greatest.

    They lie in the `k` blocks of a row with the greatest maxima, so a long row is read only once.
    """
    key, (rows, length) = ordered_bits(x), x.shape
    if length < 4 * _LEAST_BLOCK * k:
        return cast(_greatest(sort, key, k), INT64)
    width = max(_LEAST_BLOCK, 1 << (length // k).bit_length() // 2)
    key = _padded_to_multiple(key, width, dtypes.extremes(key.dtype)[0])
    maxima = reshaped(key, (rows, key.shape[1] // width, width)).max(2)
    (blocks,) = sort(_greatest(sort, maxima, k), keys=1)
    columns = reshaped(cast(blocks, INT64)[:, :, None] * width + _iota((width,), 0), (rows, k * width))
    return cast(_take_columns(columns, _greatest(sort, _take_columns(key, columns), k)), INT64)
