"""Element-wise operations, conversions and `dot`. Unlike in JAX, operands promote and broadcast."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.numpy.arguments import static_int, static_ints
from tracejit.numpy.elementwise import arithmetic, logic
from tracejit.numpy.manipulation.bit_packing import reinterpreted
from tracejit.numpy.operands import ArrayLike, cast_with_warning, kind_of, shape_of, unified, unified_pair
from tracejit.numpy.products.matrix_products import as_preferred, matmul_operands
from tracejit.numpy.products.precision import precision_options
from tracejit.numpy.scalar_types import ScalarType
from tracejit.primitives import elementwise, products
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array, to_input
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree

DotDimensionNumbers = tuple[tuple[Sequence[int], Sequence[int]], tuple[Sequence[int], Sequence[int]]]
"""The annotation for `((lhs_contracted, rhs_contracted), (lhs_batch, rhs_batch))`."""


def div(x: ArrayLike, y: ArrayLike) -> Array:
    """`x / y`. Integers stay integers, and round toward zero."""
    return elementwise.div(*unified_pair("div", x, y))


def integer_pow(x: ArrayLike, y: int) -> Array:
    """`x ** y` by multiplications alone, however large the fixed integer `y` is."""
    return arithmetic.power_by_squaring(
        "integer_pow", to_array(x, "integer_pow"), static_int("integer_pow", y, "y")
    )


def clamp(min: ArrayLike, x: ArrayLike, max: ArrayLike) -> Array:
    """`x` limited to the range from `min` to `max`."""
    return arithmetic.clip(x, min, max)


def select(pred: ArrayLike, on_true: ArrayLike, on_false: ArrayLike) -> Array:
    """`on_true` where the bool `pred` holds, and `on_false` elsewhere."""
    mask = to_array(pred, "select")
    if mask.dtype != dtypes.BOOL:
        raise located(
            TypeError, f"select: expected a bool predicate, but got {mask.type}. Compare it with 0."
        )
    return logic.where(mask, on_true, on_false)


def select_n(which: ArrayLike, *cases: ArrayLike) -> Array:
    """For each element, the case with the number `which`. A number out of range picks the nearest case."""
    number = to_array(which, "select_n")
    elementwise.require_dtype("select_n", number.type, dtypes.BITWISE)
    if not cases or (number.dtype == dtypes.BOOL and len(cases) > 2):
        raise located(ValueError, f"select_n: cannot choose among {len(cases)} cases with {number.type}.")
    result, *others = unified("select_n", *cases)
    for position, case in enumerate(others):
        result = logic.where(number if number.dtype == dtypes.BOOL else number > position, case, result)
    return result


def stop_gradient(x: Any) -> Any:
    """The same pytree of values, which differentiation treats as constants."""
    leaves, structure = pytree.flatten(x)
    return pytree.unflatten(
        structure, [elementwise.stop_gradient(v) if isinstance(v, Array) else v for v in leaves]
    )


def dtype(x: Any) -> np.dtype:
    """The dtype of an array or a number. A dtype stands for an array that has it."""
    if isinstance(x, np.dtype | type | ScalarType):
        return to_input(np.empty(0, dtypes.canonical(x, "dtype")), "dtype").dtype
    return to_input(x, "dtype").dtype if isinstance(x, int | float | complex) else kind_of("dtype", x)[0]


def convert_element_type(operand: ArrayLike, new_dtype: Any) -> Array:
    """Convert to a dtype. A float becomes an integer by truncation; it saturates, and NaN is 0."""
    name = "convert_element_type"
    dtype = dtypes.canonical(new_dtype, name)
    if type(operand) is int and operand.bit_length() > 63 and dtype in dtypes.INEXACT:
        operand = float(operand)
    return cast_with_warning(name, to_array(operand, name), dtype)


def bitcast_convert_type(operand: ArrayLike, new_dtype: Any) -> Array:
    """The same bits as another dtype. A narrower one adds a last axis, and a wider one consumes it."""
    name = "bitcast_convert_type"
    x = to_input(operand, name) if type(operand) in (int, float) else to_array(operand, name)
    return reinterpreted(name, x, dtypes.canonical(new_dtype, name))


def dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """A general matrix multiplication, by `((lhs_contracted, rhs_contracted), (lhs_batch, rhs_batch))`.

    The result has the batch axes, then the other axes of `lhs`, then those of `rhs`.
    """
    x, y = matmul_operands("dot_general", (lhs, rhs), preferred_element_type)
    try:
        (left, right), (left_batch, right_batch) = dimension_numbers
    except (TypeError, ValueError):
        raise located(
            TypeError,
            f"dot_general: expected ((lhs_contracted, rhs_contracted), (lhs_batch, rhs_batch)), "
            f"but got {dimension_numbers}.",
        ) from None
    axes = [static_ints("dot_general", group, "an axis") for group in (left, right, left_batch, right_batch)]
    options = precision_options("dot_general", precision, x)
    product = products.dot_general(x, y, contract=(axes[0], axes[1]), batch=(axes[2], axes[3]), **options)
    return as_preferred(product, preferred_element_type)


def dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    *,
    dimension_numbers: Any = None,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """The product of vectors or matrices, or `dot_general` if `dimension_numbers` are given."""
    if dimension_numbers is None:
        left, right = shape_of(lhs), shape_of(rhs)
        if not {len(left), len(right)} <= {1, 2}:
            raise located(TypeError, f"dot: expected vectors or matrices, but got shapes {left} and {right}.")
        dimension_numbers = ((len(left) - 1,), (0,)), ((), ())
    return dot_general(lhs, rhs, dimension_numbers, precision, preferred_element_type)


def batch_matmul(lhs: ArrayLike, rhs: ArrayLike, precision: Any = None) -> Array:
    """The products of two stacks of matrices, whose leading axes are the same."""
    left, right = shape_of(lhs), shape_of(rhs)
    if len(left) != len(right) or len(left) < 2:
        problem = f"expected two stacks of matrices of one rank, but got shapes {left} and {right}."
        raise located(ValueError, f"batch_matmul: {problem}")
    batch = tuple(range(len(left) - 2))
    return dot_general(lhs, rhs, (((len(left) - 1,), (len(left) - 2,)), (batch, batch)), precision)
