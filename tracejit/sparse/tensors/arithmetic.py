"""Arithmetic on Tensors. An operand may be dense, and a result is dense if it would be full."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tracejit.numpy as tnp
from tracejit.numpy.operands import promoted, shape_of, widened
from tracejit.primitives.products import Pair, dot_general, free_axes
from tracejit.sparse import combining, patterns
from tracejit.sparse.grouping import added_at
from tracejit.sparse.kernels import take_rows
from tracejit.sparse.patterns import Pattern
from tracejit.sparse.tensors import layout, shapes
from tracejit.sparse.tensors.layout import Tensor, raveled
from tracejit.sparse.validation import refuse_if
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import current_trace, is_tracer
from tracejit.trace.types import ArrayType

Operand = Any
"""A Tensor, or anything that is an array."""


def densified(x: Operand) -> Any:
    return layout.to_dense(x) if isinstance(x, Tensor) else x


def map_entries(function: Callable[[Array], Array], x: Tensor, is_linear: bool = False) -> Tensor:
    """An element-wise function that maps zero to zero."""
    x = x if is_linear else layout.distinct(x)
    return x.with_data(function(x.masked(x.coordinates()[1])))


def _common_shape(x: Operand, y: Operand) -> tuple[int, ...]:
    return tnp.broadcast_shapes(shape_of(x), shape_of(y))


def negative(x: Operand) -> Operand:
    return x.with_data(-x.data) if isinstance(x, Tensor) else tnp.negative(x)


def add(x: Operand, y: Operand) -> Operand:
    shape = _common_shape(x, y)
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        if x.indices is y.indices and x.shape == y.shape:
            return x.with_data(x.data + y.data)
        return shapes.joined([shapes.broadcast_to(x, shape), shapes.broadcast_to(y, shape)])
    return tnp.add(densified(x), densified(y))


def scaled(operation: Callable[[Any, Any], Array], x: Tensor, factor: Any) -> Tensor:
    """`x` times or over a dense array, at the entries alone."""
    x = shapes.broadcast_to(x, _common_shape(x, factor))
    y = x.with_data(
        operation(x.data, layout.at_entries(x, tnp.asarray(factor)) if shape_of(factor) else factor)
    )
    return y.with_data(y.masked(y.coordinates()[1]))


def divide(x: Operand, y: Operand) -> Tensor:
    if isinstance(y, Tensor):
        problem = "a division by a sparse array would be dense"
        raise located(NotImplementedError, f"divide: {problem}. Apply sparse.todense to it first.")
    return scaled(tnp.divide, x, y)


def multiply(x: Operand, y: Operand) -> Tensor:
    x, y = (x, y) if isinstance(x, Tensor) else (y, x)
    if not isinstance(y, Tensor):
        return scaled(tnp.multiply, x, y)
    if x is y:
        return map_entries(lambda data: data * data, x)
    shape = _common_shape(x, y)
    x, y = (layout.with_layout(shapes.broadcast_to(each, shape)) for each in (x, y))
    y = layout.without_duplicates(y, y.nse + 1)  # so that every search finds a place
    wanted, keys = layout.keys_of(x), layout.keys_of(y)
    places = tnp.searchsorted(keys, wanted)
    coordinates, inside = x.coordinates()
    return x.with_data(x.data * y.data[places]).at(coordinates, inside & (keys[places] == wanted), shape)


def _as_matrix(x: Tensor, rows: Sequence[int], columns: Sequence[int]) -> tuple[Array, Pattern]:
    """The matrix that has these axes along its rows and its columns. One may be along both."""
    flat, (height, width) = (
        layout.with_layout(x),
        (math.prod(x.shape[n] for n in own) for own in (rows, columns)),
    )
    # Indices that a trace has captured are sorted now, and not at every call.
    is_constant = not is_tracer(flat.indices) and current_trace.get() is not None
    with layout.now_if_known(flat.indices):
        coordinates, inside = flat.coordinates()
        row, col = (
            tnp.where(inside, raveled([coordinates[n] for n in own], [x.shape[n] for n in own], inside), end)
            for own, end in ((rows, height), (columns, width))
        )
    if not is_constant:
        return flat.masked(inside), patterns.from_sorted(False, (height, width), row, col)
    (kept,) = np.nonzero(inside.to_numpy())
    pattern = patterns.fixed(False, (height, width), row.to_numpy()[kept], col.to_numpy()[kept])
    return flat.data if len(kept) == flat.nse else flat.data[kept], pattern


def _times(data: Array, pattern: Pattern, matrix: Array) -> Array:
    """For one column, compiled code takes fewer passes to add up unsorted entries than to sort them."""
    if matrix.shape[1] != 1 or not matrix.size or not is_tracer(pattern.indices[0]):
        return pattern.times(data, matrix)
    row, col = pattern.coordinates()
    terms = widened(data) * widened(take_rows(matrix[:, 0], col))
    return added_at(tnp.zeros(pattern.shape[0], terms.dtype), terms, row).astype(data.dtype)


def dot(x: Operand, y: Operand, contract: Pair, batch: Pair) -> Operand:
    """`dot_general`. A batch of matrices is one matrix, with them as blocks along its diagonal."""
    a, b = promoted("dot_general", *(each.data if isinstance(each, Tensor) else each for each in (x, y)))
    x, y = (each.with_data(data) if isinstance(each, Tensor) else data for each, data in ((x, a), (y, b)))
    types = [ArrayType(each.shape, a.dtype) for each in (x, y)]
    (result,) = dot_general.result_types(types, {"contract": contract, "batch": batch})
    rows, columns = free_axes(types[0], types[1], contract, batch)
    if not isinstance(x, Tensor):
        if not isinstance(y, Tensor):
            return dot_general(x, y, contract=contract, batch=batch)
        first, middle = len(batch[0]), len(batch[0]) + len(columns)
        order = [*range(first), *range(middle, result.ndim), *range(first, middle)]
        return dot(y, x, contract[::-1], batch[::-1]).transpose(order)
    data, pattern = _as_matrix(x, batch[0] + rows, batch[0] + contract[0])
    inner, width = batch[1] + contract[1], math.prod(y.shape[n] for n in columns)
    if not isinstance(y, Tensor):
        matrix = y.transpose(inner + columns).reshape(pattern.shape[1], width)
        return _times(data, pattern, matrix).reshape(result.shape)
    other_data, other = _as_matrix(y, inner, columns)
    is_known = current_trace.get() is None or all(isinstance(p, patterns.Fixed) for p in (pattern, other))
    capacity = None if is_known else min(pattern.nse * other.nse, result.size)
    data, pattern = combining.multiply("dot_general", data, pattern, other_data, other, capacity)
    return layout.from_keys(data, pattern.keys(), result.shape, x.indices.dtype)


def matmul(x: Operand, y: Operand) -> Operand:
    left, right = shape_of(x), shape_of(y)
    refuse_if(
        not left or not right, f"matmul: expected no scalar, but got the shapes {left} and {right}. Use *."
    )
    if len(left) == 1 or len(right) <= 2:
        return dot(x, y, ((len(left) - 1,), (max(len(right) - 2, 0),)), ((), ()))
    batch = tnp.broadcast_shapes(left[:-2], right[:-2])
    x, y = (
        (shapes.broadcast_to if isinstance(each, Tensor) else tnp.broadcast_to)(each, batch + each.shape[-2:])
        for each in (x, y)
    )
    return dot(x, y, ((len(batch) + 1,), (len(batch),)), (tuple(range(len(batch))),) * 2)
