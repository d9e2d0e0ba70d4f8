"""Matrices with a structure: identities, triangles, diagonals and Vandermonde's."""

from __future__ import annotations

from typing import Any

from tracejit.numpy.arguments import require_rank, several_axes, static_int, static_shape
from tracejit.numpy.conversion import chosen_dtype
from tracejit.numpy.index_values import positions
from tracejit.numpy.manipulation.shapes import moveaxis, ravel
from tracejit.numpy.namespace import DeviceLike, on_device
from tracejit.numpy.operands import ArrayLike, broadcast_in_dim, broadcasted, cast, constant, sliced
from tracejit.primitives import elementwise, views
from tracejit.primitives.views import reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located


def _rows_and_columns(name: str, rows: Any, columns: Any, k: Any) -> tuple[Array, Array]:
    """Each element's row plus `k`, and its column."""
    shape = static_shape(name, (rows, rows if columns is None else columns))
    row, column = views.iota(shape=shape, axis=0), views.iota(shape=shape, axis=1)
    if isinstance(k, Array) and not k.shape and k.dtype in dtypes.INTEGER:
        return row + cast(k, dtypes.INT64), column
    offset = static_int(name, k, "k")
    return row + max(-shape[0], min(offset, shape[1])) if offset else row, column


def eye(N: int, M: int | None = None, k: Any = 0, dtype: Any = None, *, device: DeviceLike = None) -> Array:
    """An N by M matrix with ones on the diagonal `k` places above the main one."""
    row, column = _rows_and_columns("eye", N, M, k)
    return on_device(cast(row == column, chosen_dtype("eye", dtype)), device)


def identity(n: int, dtype: Any = None) -> Array:
    """The n by n identity matrix."""
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: Any = 0, dtype: Any = None) -> Array:
    """An N by M matrix with ones on and below diagonal `k`."""
    row, column = _rows_and_columns("tri", N, M, k)
    return cast(row >= column, chosen_dtype("tri", dtype))


def _triangle(name: str, m: Any, k: Any, lower: bool) -> Array:
    x = to_array(m, name)
    require_rank(name, x, 2)
    row, column = _rows_and_columns(name, x.shape[-2], x.shape[-1], k)
    return elementwise.select(
        broadcasted(name, row >= column if lower else row <= column, x.shape), x, constant(0, x)
    )


def tril(m: ArrayLike, k: Any = 0) -> Array:
    """Zero the elements above diagonal `k` of the last two axes."""
    return _triangle("tril", m, k, lower=True)


def triu(m: ArrayLike, k: Any = 0) -> Array:
    """Zero the elements below diagonal `k` of the last two axes."""
    return _triangle("triu", m, k, lower=False)


def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The elements at `(i, i + offset)` of two axes, along a new last axis that replaces them."""
    x, offset = to_array(a, "diagonal"), static_int("diagonal", offset, "the offset")
    require_rank("diagonal", x, 2)
    x = moveaxis(x, several_axes("diagonal", (axis1, axis2), x.ndim), (-2, -1))
    *batch, rows, columns = x.shape
    row, column = max(-offset, 0), max(offset, 0)
    count, start = max(min(rows - row, columns - column), 0), row * columns + column
    flat = reshaped(x, (*batch, rows * columns))
    return sliced(flat, len(batch), start, start + count * (columns + 1), columns + 1)


def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """A square matrix with the elements of `v` on diagonal `k`."""
    x, k = ravel(v), static_int("diagflat", k, "k")
    square = broadcast_in_dim(x, (x.size, x.size), (1,))
    square = elementwise.select(eye(x.size, dtype=bool), square, constant(0, square))
    above, below = max(k, 0), max(-k, 0)
    return views.pad(square, padding=((below, above, 0), (above, below, 0))) if k else square


def diag(v: ArrayLike, k: int = 0) -> Array:
    """Diagonal `k` of a matrix, or the matrix that has a vector as that diagonal."""
    x = to_array(v, "diag")
    if x.ndim not in (1, 2):
        raise located(ValueError, f"diag: expected a vector or a matrix, but got {x.type}. Use diagonal.")
    return diagflat(x, k) if x.ndim == 1 else diagonal(x, k)


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    """A matrix whose N columns are the powers of a vector, the highest first unless `increasing`."""
    x = to_array(x, "vander")
    if x.ndim != 1:
        raise located(ValueError, f"vander: expected a vector, but got {x.type}.")
    (count,) = static_shape("vander", x.size if N is None else N)
    exponents = positions(count) if increasing else positions(count, count - 1, -1)
    return x[:, None] ** exponents.with_weak_type(True)
