"""Sliding windows as a view, and their transpose. Convolution, pooling and unfolding are built on them."""

from __future__ import annotations

import functools
import math

import numpy as np

from tracejit.primitives import views
from tracejit.primitives.elementwise import Operation, add, bitwise_or, convert
from tracejit.primitives.views import replaced
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.sizes import same, same_shape
from tracejit.trace.tracing.tracer import zeros
from tracejit.trace.types import ArrayType

_MAX_TERMS = 8
"""The most shifted copies that one sum adds. Longer windows are nested, so that code stays short."""


def window_count(length: int, size: int, stride: int, dilation: int) -> int:
    """How many windows fit in a length."""
    return max((length - views.spread_length(size, dilation - 1)) // stride + 1, 0)


def _windows_type(x: ArrayType, axis: int, size: int, stride: int, dilation: int) -> ArrayType:
    views.require_axes("windows", x, [axis])
    if size < 0 or min(stride, dilation) < 1:
        raise located(
            ValueError,
            "windows: expected a size that is not negative and a positive stride and dilation, "
            f"but got {size}, {stride} and {dilation}.",
        )
    return x.with_shape((*replaced(x.shape, axis, window_count(x.shape[axis], size, stride, dilation)), size))


def _windows_reference(x: np.ndarray, axis: int, size: int, stride: int, dilation: int) -> np.ndarray:
    shape = _windows_type(ArrayType(x.shape, x.dtype), axis, size, stride, dilation).shape
    step = x.strides[axis]
    strides = (*replaced(x.strides, axis, step * stride), step * dilation)
    return np.lib.stride_tricks.as_strided(x.view(f"V{x.itemsize}"), shape, strides, writeable=False).view(
        x.dtype
    )


def resized(x: Array, axis: int, low: int, high: int, gap: int = 0) -> Array:
    """`x` with zeros before, after and between its elements along an axis. A negative amount cuts."""
    length = low + views.spread_length(x.shape[axis], gap) + high
    if length <= 0:
        return zeros(x.type.with_shape(replaced(x.shape, axis, 0)))
    amounts = (low if low >= 0 else 0, high if high >= 0 else 0, gap)
    if not same_shape(amounts, (0, 0, 0)):
        x = views.pad(x, padding=tuple(amounts if n == axis else (0, 0, 0) for n in range(x.ndim)))
    start = max(-low, 0)
    return x if same(length, x.shape[axis]) else views.slice_axis(x, axis, start, start + length)


def overlap_add(y: Array, axis: int, length: int, stride: int, dilation: int) -> Array:
    """The transpose of `windows`: each element is added to the place, of `length`, that it stands for."""
    size, count, shape = y.shape[-1], y.shape[axis], y.shape[:-1]
    if y.size == 0:
        return zeros(y.type.with_shape(replaced(shape, axis, length)))
    if y.dtype in dtypes.HALF:
        wide = overlap_add(convert(y, dtype=dtypes.FLOAT32), axis, length, stride, dilation)
        return convert(wide, dtype=y.dtype)
    if dilation == 1 and stride > 1:
        # Every `stride` neighbouring places form a row, and whole rows overlap with a stride of 1.
        taps = math.ceil(size / stride)
        y = views.reshape(resized(y, len(shape), 0, taps * stride - size), shape=(*shape, taps, stride))
        rows = overlap_add(views.move_axis(y, y.ndim - 1, axis + 1), axis, count + taps - 1, 1, 1)
        covered = rows.shape[axis] * stride
        return resized(views.reshape(rows, shape=replaced(shape, axis, covered)), axis, 0, length - covered)
    if size > _MAX_TERMS:  # a long window is a window of short ones
        groups = math.ceil(size / _MAX_TERMS)
        y = resized(y, len(shape), 0, groups * _MAX_TERMS - size)
        inner = (count - 1) * stride + (_MAX_TERMS - 1) * dilation + 1
        y = overlap_add(views.reshape(y, shape=(*shape, groups, _MAX_TERMS)), axis, inner, stride, dilation)
        return overlap_add(y, axis, length, 1, dilation * _MAX_TERMS)
    spare = length - views.spread_length(count, stride - 1)
    terms = [
        resized(
            views.reshape(views.slice_axis(y, len(shape), tap, tap + 1), shape=shape),
            axis,
            tap * dilation,
            spare - tap * dilation,
            stride - 1,
        )
        for tap in range(size)
    ]
    return functools.reduce(bitwise_or if y.dtype == dtypes.BOOL else add, terms)


windows: Operation = views.linear(
    "windows",
    _windows_type,
    _windows_reference,
    lambda cotangent, x, axis, size, stride, dilation: overlap_add(
        cotangent, axis, x.shape[axis], stride, dilation
    ),
    lambda x, axis, **params: windows(x, axis=axis + 1, **params),
)
"""`axis` becomes the number of windows, and a new last axis runs along each."""
