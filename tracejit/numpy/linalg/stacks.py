"""Stacks of matrices: checking what users pass, and the small operations that every algorithm shares."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracejit.numpy.arguments import require_rank
from tracejit.numpy.creation.matrices import diagonal
from tracejit.numpy.elementwise.complex_numbers import conjugate
from tracejit.numpy.indexing.selection import put_along_axis, take_along_axis
from tracejit.numpy.operands import (
    Kind,
    broadcast_in_dim,
    broadcasted,
    cast,
    common_kind,
    conform,
    constant,
    permuted,
    real_dtype,
    widened,
)
from tracejit.numpy.products.matrix_products import matmul
from tracejit.primitives import complex_parts, elementwise, views
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.dtypes import COMPLEX128, FLOAT64, WHOLE
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full
from tracejit.trace.types import Shape


def float_operands(name: str, *operands: Any) -> tuple[list[Array], Kind]:
    """The operands as strong floats of at least single precision, and the kind that results should have."""
    kind = common_kind(name, operands, floating=True)
    return [widened(conform(name, x, kind)).with_weak_type(False) for x in operands], kind


def matrix_operand(name: str, a: Any, square: bool = False) -> tuple[Array, Kind]:
    """`float_operands` for one operand, which must be a matrix or a stack of them."""
    (x,), kind = float_operands(name, a)
    if square:
        require_square(name, x)
    require_rank(name, x, 2)
    return x, kind


def require_square(name: str, x: Array) -> None:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise located(
            ValueError,
            f"{name}: expected square matrices, of shape (..., n, n), but got {x.type}. "
            "For other shapes there are lstsq, pinv, qr and svd.",
        )


def is_complex(x: Any) -> bool:
    return x.dtype.kind == "c"


def in_double_precision(x: Array) -> Array:
    return cast(x, COMPLEX128 if is_complex(x) else FLOAT64)


def as_complex(x: Array) -> Array:
    return cast(x, WHOLE[real_dtype(x.dtype)])


def as_result(x: Array, kind: Kind) -> Array:
    """A result in the precision of the user's operands."""
    dtype, weak = kind
    if is_complex(x):
        return cast(x, x.dtype, weak)
    return cast(x, real_dtype(dtype), weak)


def squared_magnitude(x: Array) -> Array:
    if not is_complex(x):
        return x * x
    real, imaginary = complex_parts.real(x), complex_parts.imag(x)
    return real * real + imaginary * imaginary


def abs1(x: Array) -> Array:
    """|real| + |imaginary|: LAPACK's cheap magnitude, by which it chooses pivots."""
    return abs(complex_parts.real(x)) + abs(complex_parts.imag(x)) if is_complex(x) else abs(x)


def transposed_matrices(x: Array) -> Array:
    """The transpose of each matrix."""
    return permuted(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def adjoint(x: Array) -> Array:
    return conjugate(transposed_matrices(x))


def hermitian_part(x: Array) -> Array:
    return x * 0.5 + adjoint(x) * 0.5


def precise_matmul(x: Array, y: Array) -> Array:
    """A matrix multiplication that keeps full precision on a GPU, whatever the default is."""
    return matmul(x, y, precision="highest")


def iota(shape: Shape, axis: int) -> Array:
    return views.iota(shape=shape, axis=axis % len(shape))


def diagonal_distance(shape: Shape) -> Array:
    """Each entry's row minus its column: positive below the diagonal."""
    return iota(shape, -2) - iota(shape, -1)


def where_like(mask: Array, x: Array, otherwise: Any = 0) -> Array:
    """`where` whose result has the type of `x`. The mask and `otherwise` are broadcast to it."""
    other = otherwise if isinstance(otherwise, Array) else constant(otherwise, x)
    return elementwise.select(broadcasted("linalg", mask, x.shape), x, broadcasted("linalg", other, x.shape))


def triangle(x: Array, lower: bool, strict: bool = False) -> Array:
    distance = diagonal_distance(x.shape) if lower else -diagonal_distance(x.shape)
    return where_like(distance >= int(strict), x)


def identity(shape: Shape, dtype: np.dtype) -> Array:
    return broadcasted(
        "linalg", where_like(diagonal_distance(shape[-2:]) == 0, full(1, shape[-2:], dtype)), shape
    )


def diagonal_of(x: Array) -> Array:
    return diagonal(x, 0, -2, -1)


def as_row(x: Array) -> Array:
    return reshaped(x, (*x.shape[:-1], 1, x.shape[-1]))


def as_column(x: Array) -> Array:
    return reshaped(x, (*x.shape, 1))


def per_matrix(values: Array, shape: Shape) -> Array:
    """One value for each matrix, broadcast to a shape that starts with the stack's."""
    return broadcast_in_dim(values, shape, range(values.ndim))


def nan_unless(x: Array, good: Array) -> Array:
    """`x` with NaN throughout each matrix whose flag in `good` is false."""
    return where_like(
        per_matrix(good, x.shape), x, complex(math.nan, math.nan) if is_complex(x) else math.nan
    )


def take_rows(x: Array, order: Array) -> Array:
    return take_along_axis(x, as_column(order), -2, mode="clip")


def inverse_order(order: Array) -> Array:
    numbers = cast(iota(order.shape, -1), order.dtype)
    return put_along_axis(numbers, order, numbers, -1, inplace=False, mode="clip")
