"""Dividing long operations of a decomposed Program, so that each kernel has work for every thread."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.primitives import control, elementwise, indexing, reductions, views
from tracejit.primitives.elementwise import like, select
from tracejit.primitives.products import dot_general
from tracejit.primitives.views import reshape, slice_axis
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.interpreter import Values, replay, visit
from tracejit.trace.program import Program
from tracejit.trace.tracer import full, stage

_THREADS = 1 << 17
"""Enough to fill a large GPU."""
_RUN = 64
_COMBINE = {
    "add": elementwise.add,
    "mul": elementwise.mul,
    "max": elementwise.maximum,
    "min": elementwise.minimum,
}


def divide(program: Program) -> Program:
    def run(*args: Array) -> list[Array]:
        values = Values(zip(program.inputs, args))
        for step in visit(program.equations):
            operands, primitive = values.read(step.inputs), step.primitive
            if primitive in reductions.COMBINERS:
                results = [_reduce(primitive, operands[0], step.params["axes"])]
            elif primitive in _RULES:
                results = [_RULES[primitive](*operands, **step.params)]
            elif not all(map(control.is_small, step.programs())):
                results = primitive.bind(
                    operands, {key: _inside(value) for key, value in step.params.items()}
                )
            else:
                results = replay(step, operands)
            values.update(zip(step.outputs, results))
        return values.read(program.outputs)

    return stage(run, program.input_types)


def _inside(param: Any) -> Any:
    return (
        tuple(map(_inside, param))
        if isinstance(param, tuple)
        else divide(param)
        if isinstance(param, Program)
        else param
    )


def _chunks(x: Array, axis: int, length: int) -> tuple[Array, Array | None]:
    """The whole chunks along an axis, which becomes two, and what is left over."""
    size = x.shape[axis]
    whole = size - size % length
    chunked = reshape(
        slice_axis(x, axis, 0, whole), shape=(*x.shape[:axis], whole // length, length, *x.shape[axis + 1 :])
    )
    return chunked, slice_axis(x, axis, whole, size) if whole < size else None


def _chunk_length(size: int, parts: int, least: int) -> int:
    return max(1 << (size // max(parts, 1)).bit_length(), least)


def _reduce(primitive: elementwise.Operation, x: Array, axes: views.Axes) -> Array:
    long = sorted(axis for axis in axes if x.shape[axis] > 1)
    length = math.prod(x.shape[axis] for axis in long)
    results = x.size // length
    # Along rows, a block of threads shares each reduction. Down columns, a thread has each to itself.
    along_rows = bool(long) and math.prod(x.shape[long[-1] + 1 :]) == 1
    least, parts = (4096, _THREADS // 256 // results) if along_rows else (_RUN, _THREADS // results)
    if length <= 4 * least or parts < 4:
        return primitive(x, axes=axes)
    shape, first = tuple(x.shape[axis] for axis in views.other_axes(x.ndim, axes)), long[0]
    run = next(n for n in range(first, x.ndim + 1) if n not in axes)
    x = reshape(x, shape=(*x.shape[:first], math.prod(x.shape[first:run]), *x.shape[run:]))
    later = tuple(axis - (run - first - 1) for axis in long if axis >= run)
    inner = length // x.shape[first]
    chunked, rest = _chunks(
        x, first, min(_chunk_length(x.shape[first], parts, -(-least // inner)), x.shape[first] // 2)
    )
    total = _reduce(primitive, primitive(chunked, axes=(first + 1, *views.shifted(later))), (first,))
    if rest is not None:
        total = _COMBINE[reductions.COMBINERS[primitive]](total, _reduce(primitive, rest, (first, *later)))
    return reshape(total, shape=shape)


def _dot(x: Array, y: Array, contract: Any, batch: Any, **options: Any) -> Array:
    """A deep product with few results is the sum of a batch of shallower ones, and more accurate so."""
    depth = math.prod(x.shape[axis] for axis in contract[0])
    results = x.size * y.size // (depth**2 * math.prod(x.shape[axis] for axis in batch[0]))
    parts = max(_THREADS // results, depth // 8192)
    axes = max(zip(*contract), key=lambda pair: x.shape[pair[0]], default=None)
    if axes is None or parts < 4 or depth < 2048 or x.shape[axes[0]] < 8:
        return dot_general(x, y, contract=contract, batch=batch, **options)
    size = x.shape[axes[0]]
    length = min(_chunk_length(size, parts, -(-256 * size // depth)), size // 2)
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
    if size <= 4 * _RUN or x.size // size >= _THREADS // 4:
        return reductions.cumulative(x, axis=axis, combine=combine, reverse=reverse)
    if reverse:
        return views.reverse(_cumulative(views.reverse(x, axes=(axis,)), axis, combine, False), axes=(axis,))
    neutral = (
        -0.0 if combine == "add" and x.dtype in dtypes.FLOATING else reductions.identity(combine, x.dtype)
    )

    def filler(count: int) -> Array:
        return full(neutral, (*x.shape[:axis], count, *x.shape[axis + 1 :]), x.dtype)

    whole = views.concatenate(x, filler(-size % _RUN), axis=axis) if size % _RUN else x
    runs = reductions.cumulative(_chunks(whole, axis, _RUN)[0], axis=axis + 1, combine=combine, reverse=False)
    count = runs.shape[axis]
    ends = reshape(slice_axis(runs, axis + 1, _RUN - 1, _RUN), shape=filler(count).shape)
    before = views.concatenate(
        filler(1), _cumulative(slice_axis(ends, axis, 0, count - 1), axis, combine, False), axis=axis
    )
    combined = _COMBINE[combine](reductions.spread(before, runs.shape, (axis + 1,)), runs)
    return slice_axis(reshape(combined, shape=whole.shape), axis, 0, size)


def _scatter(x: Array, updates: Array, *starts: Array, axes: views.Axes, combine: str, unique: bool) -> Array:
    """Of the updates that set one place, find the last and drop the others. They can then be made at once."""
    sizes = indexing.window_sizes(updates, starts, axes)
    if combine == "set" and not unique and starts[0].size > 32 and set(sizes) == {1}:
        starts, unique = _last_only([x.shape[axis] for axis in axes], starts), True
    return indexing.scatter(x, updates, *starts, axes=axes, combine=combine, unique=unique)


def _last_only(sizes: Sequence[int], starts: Sequence[Array]) -> tuple[Array, ...]:
    every, ones, positions = tuple(range(len(sizes))), (1,) * len(sizes), starts[0].shape
    numbers = reshape(views.iota(shape=(starts[0].size,), axis=0), shape=positions + ones)
    last = indexing.scatter(
        full(-1, tuple(sizes), dtypes.INT64), numbers, *starts, axes=every, combine="max", unique=False
    )
    wins = elementwise.eq(indexing.gather(last, *starts, axes=every, sizes=ones), numbers)
    return select(reshape(wins, shape=positions), starts[0], like(-1, starts[0])), *starts[1:]


_RULES: dict[Any, Callable[..., Array]] = {
    dot_general: _dot,
    reductions.cumulative: _cumulative,
    indexing.scatter: _scatter,
}
