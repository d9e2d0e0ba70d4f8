"""Dividing long operations of a decomposed Program, so that each kernel has work for every thread."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.gpu_nvptx.codegen.builder import BLOCK
from tracejit.gpu_nvptx.codegen.matmul import THIN
from tracejit.gpu_nvptx.codegen.matmul_tiles import SMALL_SIDE
from tracejit.kernels.costs import SHORT_AXIS
from tracejit.primitives import elementwise, indexing, reductions, views
from tracejit.primitives.elementwise import like, select
from tracejit.primitives.higher_order import control
from tracejit.primitives.products import dot_general, free_axes
from tracejit.primitives.views import reshape, slice_axis
from tracejit.primitives.windows import resized
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.ir.program import Equation, Program
from tracejit.trace.ir.regions import map_programs
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import rewrite, stage
from tracejit.trace.sizes import (
    ceil_div,
    hint,
    is_dynamic,
    structurally,
)
from tracejit.trace.tracing.tracer import full

_THREADS = 1 << 17
"""Enough to fill a large GPU."""
_BLOCKS = _THREADS // BLOCK
_RUN = 64
"""The fewest elements that one thread reduces or scans, so that it repays its launch."""
_MIN_PARTS = 4
"""Dividing work into fewer parts gains less than the second kernel costs."""
_ROW_RUN = 4096
"""The fewest elements of a row that a block of threads reduces, as `_RUN` is for one thread."""
_SERIAL_UPDATES = 32
"""Up to this many updates that may set one place are made one after another."""
_MIN_TERMS, _LONG_CONTRACTION, _MAX_TERMS = 256, 2048, 8192
"""Contraction lengths: of the shortest part, of one worth dividing, and of the longest accurate part."""
_TABLE_PLACES, _TABLE_PARTS = 1 << 26, 32
"""A scatter's table has an int64 for each place. A larger one is made in at most this many parts."""


@structurally
def divide(program: Program) -> Program:
    return rewrite(program, _divided)


def _divided(equation: Equation, operands: list[Array]) -> list[Array] | None:
    primitive = equation.primitive
    if primitive in reductions.COMBINERS:
        return [_reduce(primitive, operands[0], equation.params["axes"])]
    if primitive in _RULES:
        return [_RULES[primitive](*operands, **equation.params)]
    if all(map(control.is_small, equation.programs())):
        return None
    return primitive.bind(operands, map_programs(equation, divide))


def _chunks(x: Array, axis: int, length: int) -> tuple[Array, Array | None]:
    """The whole chunks along an axis, which becomes two, and what is left over."""
    size = x.shape[axis]
    whole = size - size % length
    chunked = reshape(
        slice_axis(x, axis, 0, whole), shape=(*x.shape[:axis], whole // length, length, *x.shape[axis + 1 :])
    )
    return chunked, slice_axis(x, axis, whole, size) if whole < size else None


def _filled_chunks(x: Array, axis: int, count: int, length: int, filler: Any = 0) -> Array:
    """An axis as `count` chunks. The last is filled up, since a dynamic axis may leave nothing over."""
    size = x.shape[axis]
    x = resized(x, axis, 0, count * length - size)
    if filler != 0:
        x = select(views.iota(shape=x.shape, axis=axis) < size, x, like(filler, x))
    return reshape(x, shape=(*x.shape[:axis], count, length, *x.shape[axis + 1 :]))


def _chunk_length(size: int, parts: int, least: int) -> int:
    return max(1 << (hint(size) // max(parts, 1)).bit_length(), least)


def _reduce(primitive: elementwise.Operation, x: Array, axes: views.Axes) -> Array:
    long = sorted(axis for axis in axes if hint(x.shape[axis]) > 1)
    length = math.prod(hint(x.shape[axis]) for axis in long)
    results = hint(x.size) // length
    # Along rows, a block of threads shares each reduction. Down columns, a thread has each to itself.
    along_rows = bool(long) and math.prod(x.shape[long[-1] + 1 :]) == 1
    least, parts = (_ROW_RUN, _BLOCKS // results) if along_rows else (_RUN, _THREADS // results)
    if length <= _MIN_PARTS * least or parts < _MIN_PARTS:
        return primitive(x, axes=axes)
    shape, first = tuple(x.shape[axis] for axis in views.other_axes(x.ndim, axes)), long[0]
    run = next(n for n in range(first, x.ndim + 1) if n not in axes)
    x = reshape(x, shape=(*x.shape[:first], math.prod(x.shape[first:run]), *x.shape[run:]))
    later = tuple(axis - (run - first - 1) for axis in long if axis >= run)
    size = x.shape[first]
    shortest = ceil_div(least, length // hint(size))
    if is_dynamic(size):  # a chunk for the hint could be nearly all filling
        neutral = reductions.identity(reductions.COMBINERS[primitive], x.dtype)
        chunked, rest = _filled_chunks(x, first, ceil_div(size, shortest), shortest, neutral), None
    else:
        chunked, rest = _chunks(x, first, min(_chunk_length(size, parts, shortest), size // 2))
    total = _reduce(primitive, primitive(chunked, axes=(first + 1, *views.shifted(later))), (first,))
    if rest is not None:
        total = reductions.OPERATIONS[reductions.COMBINERS[primitive]](
            total, _reduce(primitive, rest, (first, *later))
        )
    return reshape(total, shape=shape)


def _dot(x: Array, y: Array, contract: Any, batch: Any, **options: Any) -> Array:
    """Split-K: a long contraction with few results is the sum of a batch of shorter ones."""
    terms = math.prod(x.shape[axis] for axis in contract[0])
    if is_dynamic(terms):
        return _dynamic_dot(x, y, contract, batch, terms, options)
    if terms >= _LONG_CONTRACTION and sum(x.shape[axis] > 1 for axis in contract[0]) > 1:
        return _nested_dot(x, y, contract, batch, terms, options)
    parts = _parts(x, y, batch, terms)
    axes = max(zip(*contract), key=lambda pair: x.shape[pair[0]], default=None)
    if axes is None or parts < _MIN_PARTS or terms < _LONG_CONTRACTION:
        return dot_general(x, y, contract=contract, batch=batch, **options)
    size = x.shape[axes[0]]
    length = min(_chunk_length(size, parts, _MIN_TERMS), size // 2)
    return _chunked_dot(x, y, contract, batch, axes, length, options)


def _parts(x: Array, y: Array, batch: Any, terms: int) -> int:
    results = hint(x.size * y.size) // hint(terms**2 * math.prod(x.shape[axis] for axis in batch[0]))
    return max(_THREADS // results, hint(terms) // _MAX_TERMS)


def _dynamic_dot(x: Array, y: Array, contract: Any, batch: Any, terms: int, options: Any) -> Array:
    """It is always divided, since it may be too long for one sum to be accurate."""
    longest = min(_chunk_length(terms, _parts(x, y, batch, terms), _MIN_TERMS), _MAX_TERMS)
    count = ceil_div(terms, longest)
    # Long chunks shrink to fit, or a short contraction would be nearly all filling.
    length = longest if longest <= _MIN_TERMS else ceil_div(terms, count)
    operands, shared = [], []
    for z, contracted, own in zip((x, y), contract, batch):
        others = views.other_axes(z.ndim, contracted)
        z = views.transpose(z, permutation=(*contracted, *others))
        z = reshape(z, shape=(terms, *z.shape[len(contracted) :]))
        operands.append(_filled_chunks(z, 0, count, length))
        shared.append((0, *(2 + others.index(axis) for axis in own)))
    products = dot_general(*operands, contract=((1,), (1,)), batch=tuple(shared), **options)
    return _reduce(reductions.reduce_sum, products, (0,))


def _nested_dot(x: Array, y: Array, contract: Any, batch: Any, terms: int, options: Any) -> Array:
    """A contraction over several axes, as a convolution's, is divided from the outermost."""
    matrices = math.prod(hint(x.shape[axis]) for axis in batch[0])
    free = [
        [hint(z.shape[n]) for n in axes]
        for z, axes in zip((x, y), free_axes(x.type, y.type, contract, batch))
    ]
    if min(map(math.prod, free)) > THIN:
        parts = _BLOCKS // (matrices * math.prod(math.ceil(math.prod(sizes) / SMALL_SIDE) for sizes in free))
        min_terms = _MIN_TERMS
    else:  # a thread takes all steps of the short axes
        min_terms = 2 * _RUN
        parts = _THREADS // (matrices * math.prod(n for sizes in free for n in sizes if n > SHORT_AXIS))
    parts = min(max(parts, terms // _MAX_TERMS), terms // min_terms)
    if parts < _MIN_PARTS:
        return dot_general(x, y, contract=contract, batch=batch, **options)
    inner, outer = list(zip(*contract)), []
    while (size := x.shape[inner[0][0]]) <= parts:
        parts //= size
        outer.append(inner.pop(0))
    contract, batch = tuple(zip(*inner)), tuple(zip(*outer, *zip(*batch))) or batch
    if parts == 1:
        products = dot_general(x, y, contract=contract, batch=batch, **options)
    else:  # with nothing left over, one launch does all
        least = size // parts
        length = next((n for n in range(least, min(2 * least, size // 2) + 1) if size % n == 0), least)
        products = _chunked_dot(x, y, contract, batch, inner[0], length, options)
    return _reduce(reductions.reduce_sum, products, tuple(range(len(outer)))) if outer else products


def _chunked_dot(
    x: Array, y: Array, contract: Any, batch: Any, axes: Sequence[int], length: int, options: Any
) -> Array:
    (left, left_rest), (right, right_rest) = _chunks(x, axes[0], length), _chunks(y, axes[1], length)

    def moved(pair: Any) -> list[views.Axes]:
        return [tuple(n + (n >= axis) for n in group) for group, axis in zip(pair, axes)]

    chunk_batch = tuple((axis, *group) for axis, group in zip(axes, moved(batch)))
    products = dot_general(left, right, contract=tuple(moved(contract)), batch=chunk_batch, **options)
    total = _reduce(reductions.reduce_sum, products, (0,))
    if left_rest is None or right_rest is None:
        return total
    return elementwise.add(total, _dot(left_rest, right_rest, contract, batch, **options))


def _cumulative(x: Array, axis: int, combine: str, reverse: bool) -> Array:
    """Runs that each start afresh, combined with the running total of the runs before them."""
    size = x.shape[axis]
    if hint(size) <= _MIN_PARTS * _RUN or hint(x.size) // hint(size) >= _THREADS // _MIN_PARTS:
        return reductions.cumulative(x, axis=axis, combine=combine, reverse=reverse)
    if reverse:
        return views.reverse(_cumulative(views.reverse(x, axes=(axis,)), axis, combine, False), axes=(axis,))
    neutral = (
        -0.0 if combine == "add" and x.dtype in dtypes.FLOATING else reductions.identity(combine, x.dtype)
    )

    count = ceil_div(size, _RUN)
    runs = _filled_chunks(x, axis, count, _RUN)  # nothing reads what follows from the filling
    runs = reductions.cumulative(runs, axis=axis + 1, combine=combine, reverse=False)
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    ends = _cumulative(reshape(slice_axis(runs, axis + 1, _RUN - 1, _RUN), shape=shape), axis, combine, False)
    before = slice_axis(resized(ends, axis, 1, 0), axis, 0, count)
    before = select(views.iota(shape=shape, axis=axis) > 0, before, like(neutral, before))
    combined = reductions.OPERATIONS[combine](reductions.spread(before, runs.shape, (axis + 1,)), runs)
    return slice_axis(
        reshape(combined, shape=(*shape[:axis], count * _RUN, *shape[axis + 1 :])), axis, 0, size
    )


def _scatter(x: Array, updates: Array, *starts: Array, axes: views.Axes, combine: str, unique: bool) -> Array:
    """Of the updates that set one place, find the last and drop the others. They can then be made at once."""
    sizes = indexing.window_sizes(updates, starts, axes)
    if combine == "set" and not unique and hint(starts[0].size) > _SERIAL_UPDATES and set(sizes) == {1}:
        starts, unique = _last_only([x.shape[axis] for axis in axes], starts), True
    return indexing.scatter(x, updates, *starts, axes=axes, combine=combine, unique=unique)


def _last_only(sizes: Sequence[int], starts: Sequence[Array]) -> tuple[Array, ...]:
    find = _are_last if is_dynamic(*sizes) or math.prod(sizes) <= _TABLE_PLACES else _are_last_in_parts
    return select(find(sizes, starts), starts[0], like(-1, starts[0])), *starts[1:]


def _are_last(sizes: Sequence[int], starts: Sequence[Array]) -> Array:
    """Whether each update is inside the array, and is the last one to its place."""
    every, ones, positions = tuple(range(len(sizes))), (1,) * len(sizes), starts[0].shape
    numbers = reshape(views.iota(shape=(starts[0].size,), axis=0), shape=positions + ones)
    last = indexing.scatter(
        full(-1, tuple(sizes), dtypes.INT64), numbers, *starts, axes=every, combine="max", unique=False
    )
    wins = elementwise.eq(indexing.gather(last, *starts, axes=every, sizes=ones), numbers)
    return reshape(wins, shape=positions)


def _are_last_in_parts(sizes: Sequence[int], starts: Sequence[Array]) -> Array:
    """A loop takes a range of the places at a time, so that the table is no larger than an array of bytes."""
    place, fits = like(0, starts[0]), full(True, starts[0].shape, dtypes.BOOL)
    for start, size in zip(starts, sizes):
        place, fits = place * size + start, fits & (start >= 0) & (start < size)
    length = max(_TABLE_PLACES, -(-math.prod(sizes) // _TABLE_PARTS))

    def step(place: Array, wins: Array) -> list[Array]:
        return [place - length, wins | _are_last([length], [place])]

    carries = select(fits, place, like(-1, place)), like(False, fits)
    body, count = stage(step, [x.type for x in carries]), -(-math.prod(sizes) // length)
    return control.scan(*carries, body=body, consts=0, carries=2, length=count, reverse=False)[1]


_RULES: dict[Primitive[Any], Callable[..., Array]] = {
    dot_general: _dot,
    reductions.cumulative: _cumulative,
    indexing.scatter: _scatter,
}
