"""The functions of `jax.lax` that give the shape of a convolution or a pooling, by tracing one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracejit import lax
from tracejit.api.inspection import ShapeDtypeStruct
from tracejit.api.inspection.shapes import eval_shape
from tracejit.compat.registry import provide
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.types import Shape

Sizes = Sequence[int]


def _shape(function: Callable[..., Array], *shapes: Sizes) -> Shape:
    return eval_shape(function, *[ShapeDtypeStruct(shape, dtypes.FLOAT32) for shape in shapes]).shape


def _convolved(lhs: Sizes, rhs: Sizes, strides: Sizes, padding: Any, numbers: Any, by_batch: int) -> Shape:
    """Features may be in groups, so their counts are not compared."""
    layouts, kernel = lax.conv_dimension_numbers(lhs, rhs, numbers), list(rhs)
    kernel[layouts.rhs_spec[1]] = lhs[layouts.lhs_spec[1]]
    options: dict[str, Any] = {"dimension_numbers": layouts, "batch_group_count": by_batch}
    return _shape(lambda x, w: lax.conv_general_dilated(x, w, strides, padding, **options), lhs, kernel)


def conv_shape_tuple(
    lhs_shape: Sizes, rhs_shape: Sizes, strides: Sizes, pads: Any, batch_group_count: int = 1
) -> Shape:
    """The shape of the result of `conv`."""
    return _convolved(lhs_shape, rhs_shape, strides, pads, None, batch_group_count)


def conv_general_shape_tuple(
    lhs_shape: Sizes, rhs_shape: Sizes, window_strides: Sizes, padding: Any, dimension_numbers: Any
) -> Shape:
    """The shape of the result of `conv_general_dilated`, with no dilation."""
    return _convolved(lhs_shape, rhs_shape, window_strides, padding, dimension_numbers, 1)


def conv_transpose_shape_tuple(
    lhs_shape: Sizes, rhs_shape: Sizes, window_strides: Sizes, padding: Any, dimension_numbers: Any
) -> Shape:
    """The shape of the result of `conv_transpose`."""
    transposed = lambda x, w: lax.conv_transpose(x, w, window_strides, padding, None, dimension_numbers)
    return _shape(transposed, lhs_shape, rhs_shape)


def reduce_window_shape_tuple(
    operand_shape: Sizes,
    window_dimensions: Sizes,
    window_strides: Sizes,
    padding: Any,
    base_dilation: Sizes | None = None,
    window_dilation: Sizes | None = None,
) -> Shape:
    """The shape of the result of `reduce_window`."""
    window = window_dimensions, window_strides, padding, base_dilation, window_dilation
    return _shape(lambda x: lax.reduce_window(x, 0.0, lax.add, *window), operand_shape)


def conv_general_permutations(dimension_numbers: Sequence[str]) -> tuple[Sizes, ...]:
    """Layouts such as ("NHWC", "HWIO", "NHWC") as axes."""
    shape = (1,) * len(dimension_numbers[0])
    return tuple(lax.conv_dimension_numbers(shape, shape, dimension_numbers))


provide(
    "jax.lax",
    conv_general_permutations=conv_general_permutations,
    conv_general_shape_tuple=conv_general_shape_tuple,
    conv_shape_tuple=conv_shape_tuple,
    conv_transpose_shape_tuple=conv_transpose_shape_tuple,
    reduce_window_shape_tuple=reduce_window_shape_tuple,
)
