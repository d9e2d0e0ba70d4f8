"""`convolution`: a product of filters with sliding windows, whose transposes are convolutions too.

The input is [groups, batch, channels, *spatial], the filters are [groups, filters, channels, *kernel],
and the result is [groups, batch, filters, *positions]. Other layouts are views of these.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.primitives import views
from tracejit.primitives.elementwise import Operation, is_linear, not_linear, require_dtype
from tracejit.primitives.products import bilinear_jvp, dot_general
from tracejit.primitives.views import move_axis, replaced, reshape, slice_axis, spread_length
from tracejit.primitives.windows import resized, window_count, windows
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.contract import Traits
from tracejit.trace.errors import located
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import run_reference
from tracejit.trace.tracing.tracer import zeros
from tracejit.trace.types import ArrayType, Shape

Padding = tuple[tuple[int, int], ...]

_REFERENCE_ELEMENTS = 1 << 24
"""The most elements of windows that the reference copies at once, which bounds its memory."""


def _convolution_type(
    x: ArrayType,
    w: ArrayType,
    strides: Shape,
    padding: Padding,
    input_dilation: Shape,
    kernel_dilation: Shape,
    tf32: bool = False,
) -> ArrayType:
    require_dtype("convolution", x, dtypes.ARITHMETIC)
    ranks = {x.ndim - 3, w.ndim - 3, *map(len, (strides, padding, input_dilation, kernel_dilation))}
    if x.dtype != w.dtype or len(ranks) > 1 or x.shape[:3:2] != w.shape[:3:2]:
        raise located(
            TypeError,
            "convolution: expected an input and filters of one dtype, with equal groups and channels and "
            f"{len(strides)} spatial axes, but got {x} and {w}.",
        )
    if min((*strides, *input_dilation, *kernel_dilation), default=1) < 1:
        raise located(ValueError, "convolution: expected positive strides and dilations.")
    lengths = [
        spread_length(n, gap - 1) + sum(ends) for n, gap, ends in zip(x.shape[3:], input_dilation, padding)
    ]
    return x.with_shape(
        (*x.shape[:2], w.shape[1], *map(window_count, lengths, w.shape[3:], strides, kernel_dilation))
    )


def _with_axis(params: dict[str, Any], axis: int, **values: Any) -> dict[str, Any]:
    """The parameters with other values for one spatial axis."""
    return {**params, **{name: replaced(params[name], axis - 3, value) for name, value in values.items()}}


def _by_phases(x: Array, w: Array, axis: int, count: int, params: dict[str, Any]) -> Array:
    """A convolution of a dilated input, with no product of the zeros in between.

    Positions that are equal modulo the dilation, a phase, meet the same taps. So each phase is a filter of
    its own over the input as it is. There are two kinds: the first phases may have one tap more.
    """
    period, size = params["input_dilation"][axis - 3], w.shape[axis]
    first = size - 1 - params["padding"][axis - 3][0]  # in the result of a convolution with full padding
    start, stop = first // period, (first + count - 1) // period + 1
    taps, longer = divmod(size, period)
    w = resized(views.reverse(w, axes=(axis,)), axis, 0, period - longer)
    w = move_axis(reshape(w, shape=replaced(w.shape, axis, taps + 1, period)), axis + 1, 2)
    parts = []
    for low, high, length in ((0, longer, taps + 1), (longer, period, taps)):
        if low < high:
            part = views.reverse(
                slice_axis(slice_axis(w, 2, low, high), axis + 1, 0, length), axes=(axis + 1,)
            )
            part = reshape(part, shape=(w.shape[0], w.shape[1] * (high - low), *part.shape[3:]))
            ends = (length - 1 - start, stop - x.shape[axis])
            y = _in_products(x, part, **_with_axis(params, axis, padding=ends, input_dilation=1))
            parts.append(reshape(y, shape=replaced(y.shape, 2, w.shape[1], high - low)))
    y = move_axis(views.concatenate(*parts, axis=3), 3, axis + 1)
    y = reshape(y, shape=(*y.shape[:axis], (stop - start) * period, *y.shape[axis + 2 :]))
    return slice_axis(y, axis, first - start * period, first - start * period + count)


def _in_products(x: Array, w: Array, **params: Any) -> Array:
    result = _convolution_type(x.type, w.type, **params)
    if not (result.size and x.size and w.size):
        return zeros(result)
    spatial = range(3, x.ndim)
    steps = list(zip(spatial, params["strides"], params["input_dilation"], params["kernel_dilation"]))
    for axis, stride, gap, dilation in steps:
        if gap > 1 and stride == dilation == 1:
            return _by_phases(x, w, axis, result.shape[axis], params)
    amounts = [
        (low if low >= 0 else 0, high if high >= 0 else 0, step[2] - 1)
        for (low, high), step in zip(params["padding"], steps)
    ]
    x = views.pad(x, padding=((0, 0, 0),) * 3 + tuple(amounts))
    for (axis, stride, _, dilation), (low, high) in zip(steps, params["padding"]):
        x = resized(x, axis, 0 if low >= 0 else low, 0 if high >= 0 else high)
        x = windows(x, axis=axis, size=w.shape[axis], stride=stride, dilation=dilation)
    contract = (2, *spatial), (2, *range(w.ndim, x.ndim))
    options = {"tf32": True} if params.get("tf32") else {}
    return move_axis(dot_general(w, x, contract=contract, batch=((0,), (0,)), **options), 1, 2)


def _convolution_reference(x: np.ndarray, w: np.ndarray, **params: Any) -> np.ndarray:
    """NumPy copies the windows to multiply them, so a large convolution goes a piece at a time."""
    types = ArrayType(x.shape, x.dtype), ArrayType(w.shape, w.dtype)
    result = _convolution_type(*types, **params)
    copied = result.size // max(w.shape[1], 1) * math.prod(w.shape[2:])
    axis = max((1, *range(3, x.ndim)), key=lambda n: (n == 1 and result.shape[1] > 1, result.shape[n]))
    if copied <= max(_REFERENCE_ELEMENTS, 2 * x.size) or result.shape[axis] == 1:
        return run_reference(stage(lambda *args: [_in_products(*args, **params)], types), [x, w])[0]
    if axis == 1:
        return np.concatenate(
            [_convolution_reference(part, w, **params) for part in np.array_split(x, 2, 1)], 1
        )
    (low, high), stride = params["padding"][axis - 3], params["strides"][axis - 3]
    half = result.shape[axis] // 2
    ends = (low, high - (result.shape[axis] - half) * stride), (low - half * stride, high)
    return np.concatenate(
        [_convolution_reference(x, w, **_with_axis(params, axis, padding=pair)) for pair in ends], axis
    )


def _convolution_transpose(
    cotangent: Array,
    x: Any,
    w: Any,
    strides: Shape,
    padding: Padding,
    input_dilation: Shape,
    kernel_dilation: Shape,
    **options: Any,
) -> list[Array | None]:
    if is_linear(x) and is_linear(w):
        raise not_linear("a convolution of two inputs")
    if not (cotangent.size and x.size and w.size):
        return [None, None]
    inputs, kernels, outputs = (
        [spread_length(size, gap - 1) for size, gap in zip(array.shape[3:], gaps)]
        for array, gaps in ((x, input_dilation), (w, kernel_dilation), (cotangent, strides))
    )
    lengths = list(zip(inputs, kernels, outputs, [low for low, _ in padding]))
    if is_linear(x):
        by_x = convolution(
            cotangent,
            views.reverse(move_axis(w, 1, 2), axes=tuple(range(3, w.ndim))),
            strides=input_dilation,
            padding=tuple((k - 1 - low, n + low - out) for n, k, out, low in lengths),
            input_dilation=strides,
            kernel_dilation=kernel_dilation,
            **options,
        )
        return [by_x, None]
    by_w = convolution(
        move_axis(x, 1, 2),
        move_axis(cotangent, 1, 2),
        strides=kernel_dilation,
        padding=tuple((low, out + k - 1 - n - low) for n, k, out, low in lengths),
        input_dilation=input_dilation,
        kernel_dilation=strides,
        **options,
    )
    return [None, move_axis(by_w, 1, 2)]


def _convolution_batch(operands: Sequence[Array], mapped: Sequence[bool], **params: Any) -> Array:
    """The batch becomes more groups if both operands are mapped, and otherwise more inputs or filters."""
    axis = 0 if all(mapped) else 1

    def folded(x: Array) -> Array:
        x = move_axis(x, 0, axis)
        return reshape(x, shape=(*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))

    y = convolution(*[folded(x) if is_mapped else x for x, is_mapped in zip(operands, mapped)], **params)
    source, place = operands[mapped.index(True)], axis + (not mapped[0])
    return move_axis(
        reshape(y, shape=replaced(y.shape, place, source.shape[0], source.shape[axis + 1])), place, 0
    )


convolution: Operation = Primitive(
    "convolution",
    _convolution_type,
    _convolution_reference,
    jvp=lambda primals, result, tangents, **params: bilinear_jvp(convolution, primals, tangents, params),
    transpose=_convolution_transpose,
    batch=_convolution_batch,
    traits=Traits(sums=True, drawn_as="matmul"),
    lowering=lambda platform, x, w, **params: _in_products(x, w, **params),
)
"""A correlation: the filters are not flipped. `padding` may be negative."""
