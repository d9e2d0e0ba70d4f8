"""Matrix multiplications of quantized operands, with a scale for each block of a contracted axis."""

from __future__ import annotations

from typing import Any

from tracejit.lax.arithmetic import dot_general
from tracejit.numpy.arguments import several_axes
from tracejit.numpy.operands import ArrayLike, as_float, cast, widened
from tracejit.primitives.views import reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located


def _scaled(name: str, operand: Any, scale: Any, contracted: Any) -> Array:
    x = widened(as_float(name, operand))
    if scale is None:
        return x
    factors, axes = widened(as_float(name, scale)), several_axes(name, contracted, x.ndim)
    pairs = list(zip(x.shape, factors.shape))
    if factors.ndim != x.ndim or not all(
        size == count or (axis in axes and count and size % count == 0)
        for axis, (size, count) in enumerate(pairs)
    ):
        raise located(
            TypeError,
            f"{name}: the scales of {x.type} must have its shape, with a divisor of each contracted size, "
            f"but got {factors.type}.",
        )
    blocks = reshaped(x, [n for size, count in pairs for n in (count, size // max(count, 1))])
    return reshaped(blocks * reshaped(factors, [n for count in factors.shape for n in (count, 1)]), x.shape)


def scaled_product(name: str, operands: Any, scales: Any, numbers: Any, dtype: Any) -> Array:
    """`dot_general` of the scaled operands, in at least float32, rounded to `dtype`."""
    try:
        (left, right), (_, _) = numbers
    except (TypeError, ValueError):
        raise located(
            TypeError, f"{name}: expected dot_general's dimension_numbers, but got {numbers}."
        ) from None
    x, y = (_scaled(name, *given) for given in zip(operands, scales, (left, right)))
    return cast(dot_general(x, y, numbers), dtypes.canonical(dtype, name))


def scaled_dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    *,
    lhs_scale: ArrayLike | None = None,
    rhs_scale: ArrayLike | None = None,
    dimension_numbers: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """`dot_general` of operands whose blocks along the contracted axes are each multiplied by a scale.

    The default is a multiplication of two matrices, or of two stacks, with a bfloat16 result.
    """
    name = "scaled_dot"
    x, y = as_float(name, lhs), as_float(name, rhs)
    if dimension_numbers is None:
        if x.ndim != y.ndim or x.ndim < 2:
            raise located(TypeError, f"{name}: {x.type} and {y.type} need dimension_numbers.")
        batch = tuple(range(x.ndim - 2))
        dimension_numbers = ((x.ndim - 1,), (x.ndim - 2,)), (batch, batch)
    dtype = dtypes.BFLOAT16 if preferred_element_type is None else preferred_element_type
    return scaled_product(name, (x, y), (lhs_scale, rhs_scale), dimension_numbers, dtype)
