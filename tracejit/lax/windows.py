"""Reductions over a window that grows or slides along axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.lax import layout
from tracejit.numpy import arithmetic
from tracejit.numpy.arguments import one_axis, require_choice, static_shape
from tracejit.numpy.creation import positions
from tracejit.numpy.elementary import logaddexp
from tracejit.numpy.joining import join
from tracejit.numpy.operands import ArrayLike, as_float, cast_like, conform, sliced, widened
from tracejit.numpy.reductions import reduce
from tracejit.numpy.shapes import flip
from tracejit.primitives.reductions import cumulative
from tracejit.trace.array import Array
from tracejit.trace.conversion import to_array
from tracejit.trace.errors import located

_COMBINERS: dict[Any, str] = {
    arithmetic.add: "add",
    arithmetic.multiply: "mul",
    arithmetic.maximum: "max",
    arithmetic.minimum: "min",
}
_UNROLLED_WINDOW = 32


def _running(name: str, combine: str, doc: str) -> Callable[..., Array]:
    def running(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
        x = to_array(operand, name, borrow=True)
        return cumulative(x, axis=one_axis(name, axis, x.ndim), combine=combine, reverse=bool(reverse))

    running.__name__, running.__qualname__, running.__doc__ = name, name, doc
    return running


cumsum = _running("cumsum", "add", "Running sums along an axis, from its end if `reverse`. Nothing widens.")
cumprod = _running("cumprod", "mul", "Running products along an axis, from its end if `reverse`.")
cummax = _running("cummax", "max", "Running maxima along an axis, from its end if `reverse`.")
cummin = _running("cummin", "min", "Running minima along an axis, from its end if `reverse`.")


def cumlogsumexp(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
    """`log(cumsum(exp(x)))` along an axis, with no overflow or underflow on the way."""
    x = as_float("cumlogsumexp", operand)
    axis = one_axis("cumlogsumexp", axis, x.ndim)
    total = widened(flip(x, axis) if reverse else x)
    for level in range(max(x.shape[axis] - 1, 0).bit_length()):
        reach = 1 << level
        later = logaddexp(sliced(total, axis, 0, -reach), sliced(total, axis, reach, None))
        total = join([sliced(total, axis, 0, reach), later], axis)
    return cast_like(flip(total, axis) if reverse else total, x)


def _same_padding(length: int, span: int, stride: int, lower: bool) -> tuple[int, int]:
    total = max((-(-length // stride) - 1) * stride + span - length, 0)
    before = (total + lower) // 2
    return before, total - before


def reduce_window(
    operand: ArrayLike,
    init_value: ArrayLike,
    computation: Callable[[Array, Array], Array],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: str | Sequence[tuple[int, int]] = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Array:
    """Combine the elements of each sliding window of one array with an element-wise `computation`.

    `init_value` must be its identity, and fills the padding. `padding` is "VALID", "SAME", "SAME_LOWER"
    or a pair for each axis.
    """
    name, x = "reduce_window", to_array(operand, "reduce_window")
    given = (window_dimensions, window_strides, base_dilation, window_dilation)
    sizes, strides, spacings, dilations = settings = [
        (1,) * x.ndim if v is None else static_shape(name, v) for v in given
    ]
    if any(len(setting) != x.ndim or 0 in setting for setting in settings) or not (
        isinstance(padding, str) or len(padding) == x.ndim
    ):
        raise located(
            ValueError,
            f"{name}: expected a positive size, stride and dilation, and a padding, per axis of {x.type}, "
            f"but got {settings} and {padding}.",
        )
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations)]
    if isinstance(padding, str):
        require_choice(name, "padding", padding.upper(), ("VALID", "SAME", "SAME_LOWER"))
        valid, lower = padding.upper() == "VALID", padding.upper() == "SAME_LOWER"
        padding = [(0, 0) if valid else _same_padding(*axis, lower) for axis in zip(x.shape, spans, strides)]
    kind = x.dtype, x.weak_type
    x = layout.pad(
        x, conform(name, init_value, kind), [(*ends, gap - 1) for ends, gap in zip(padding, spacings)]
    )
    counts = tuple(
        max((length - span) // stride + 1, 0) for length, span, stride in zip(x.shape, spans, strides)
    )
    result = conform(name, init_value, kind, counts)
    if result.size and computation in _COMBINERS and math.prod(sizes) > _UNROLLED_WINDOW:
        for axis, size in enumerate(sizes):
            windows = positions(counts[axis], 0, strides[axis])[:, None] + positions(size, 0, dilations[axis])
            x = reduce(name, _COMBINERS[computation], x.take(windows, axis, mode="clip"), (axis + 1,))
        return computation(result, x)
    for offsets in itertools.product(*map(range, sizes)):
        starts = [offset * dilation for offset, dilation in zip(offsets, dilations)]
        result = computation(
            result, x[tuple(slice(a, a + n * step, step) for a, n, step in zip(starts, counts, strides))]
        )
    return result
