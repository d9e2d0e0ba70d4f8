"""Diagonals, triangles and grids."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.numpy.arguments import (
    refuse_out,
    require_choice,
    require_rank,
    several_axes,
    static_int,
    static_shape,
)
from tracejit.numpy.creation.filled import arange, asarray, chosen_dtype, linspace, positions
from tracejit.numpy.manipulation.joining import stack
from tracejit.numpy.manipulation.shapes import moveaxis, ravel
from tracejit.numpy.namespace import DeviceLike, on_device
from tracejit.numpy.operands import ArrayLike, cast, constant, place, promoted, sliced, stretch
from tracejit.numpy.reducing.reductions import sum
from tracejit.primitives import elementwise, views
from tracejit.primitives.views import reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full


def _rows_and_columns(name: str, rows: Any, columns: Any, k: Any) -> tuple[Array, Array]:
    """Each element's row plus `k`, and its column."""
    shape = static_shape(name, (rows, rows if columns is None else columns))
    row, column = views.iota(shape=shape, axis=0), views.iota(shape=shape, axis=1)
    if isinstance(k, Array) and not k.shape and k.dtype in dtypes.INTEGER:
        return row + cast(k, dtypes.INT64), column
    return row + k if static_int(name, k, "k") else row, column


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
        stretch(name, row >= column if lower else row <= column, x.shape), x, constant(0, x)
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


def trace(
    a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None
) -> Array:
    """The sum of a diagonal."""
    refuse_out("trace", out)
    return sum(diagonal(a, offset, axis1, axis2), -1, dtype)


def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """A square matrix with the elements of `v` on diagonal `k`."""
    x, k = ravel(v), static_int("diagflat", k, "k")
    square = place(x, (x.size, x.size), (1,))
    square = elementwise.select(eye(x.size, dtype=bool), square, constant(0, square))
    above, below = max(k, 0), max(-k, 0)
    return views.pad(square, padding=((below, above, 0), (above, below, 0))) if k else square


def diag(v: ArrayLike, k: int = 0) -> Array:
    """Diagonal `k` of a matrix, or the matrix that has a vector as that diagonal."""
    x = to_array(v, "diag")
    if x.ndim not in (1, 2):
        raise located(ValueError, f"diag: expected a vector or a matrix, but got {x.type}. Use diagonal.")
    return diagflat(x, k) if x.ndim == 1 else diagonal(x, k)


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """The index of the main diagonal of an array with `ndim` axes of size n."""
    n, ndim = static_shape("diag_indices", (n, ndim))
    return (positions(n),) * ndim


def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    """The index of the main diagonal of `arr`, whose axes have one size."""
    x = to_array(arr, "diag_indices_from", borrow=True)
    if x.ndim < 2 or len(set(x.shape)) != 1:
        raise located(ValueError, f"diag_indices_from: expected 2 or more equal sizes, but got {x.type}.")
    return diag_indices(x.shape[0], x.ndim)


def _triangle_indices(name: str, find: Any, n: Any, k: Any, m: Any) -> tuple[Array, Array]:
    n, m = static_shape(name, (n, n if m is None else m))
    rows, columns = find(n, static_int(name, k, "k"), m)
    return asarray(rows), asarray(columns)


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, Array]:
    """The rows and columns on and below diagonal `k` of an n by m matrix."""
    return _triangle_indices("tril_indices", np.tril_indices, n, k, m)


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, Array]:
    """The rows and columns on and above diagonal `k` of an n by m matrix."""
    return _triangle_indices("triu_indices", np.triu_indices, n, k, m)


def _matrix_shape(name: str, arr: Any) -> tuple[int, ...]:
    x = to_array(arr, name, borrow=True)
    if x.ndim != 2:
        raise located(ValueError, f"{name}: expected a matrix, but got {x.type}.")
    return x.shape


def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, Array]:
    """`tril_indices` for the shape of a matrix."""
    rows, columns = _matrix_shape("tril_indices_from", arr)
    return tril_indices(rows, k, columns)


def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, Array]:
    """`triu_indices` for the shape of a matrix."""
    rows, columns = _matrix_shape("triu_indices_from", arr)
    return triu_indices(rows, k, columns)


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    """A matrix whose N columns are the powers of a vector, the highest first unless `increasing`."""
    x = to_array(x, "vander")
    if x.ndim != 1:
        raise located(ValueError, f"vander: expected a vector, but got {x.type}.")
    (count,) = static_shape("vander", x.size if N is None else N)
    exponents = positions(count) if increasing else positions(count, count - 1, -1)
    return x[:, None] ** exponents.with_weak_type(True)


def meshgrid(*xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> list[Array]:
    """The coordinates of the grid that vectors span. "xy" exchanges the first two axes; "ij" does not."""
    require_choice("meshgrid", "indexing", indexing, ("xy", "ij"))
    vectors, axes = [ravel(to_array(x, "meshgrid")) for x in xi], list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    if sparse:
        return [
            reshaped(x, [x.size if n == axis else 1 for n in range(len(xi))])
            for x, axis in zip(vectors, axes)
        ]
    shape = tuple(vectors[axis].size for axis in axes)
    return [place(x, shape, (axis,)) for x, axis in zip(vectors, axes)]


def indices(dimensions: Sequence[int], dtype: Any = None, sparse: bool = False) -> Any:
    """Each element's position along each axis: stacked, or as a tuple that broadcasts if `sparse`."""
    dtype = dtypes.INT64 if dtype is None else dtypes.canonical(dtype, "indices")
    ranges = [arange(size, dtype=dtype) for size in static_shape("indices", dimensions)]
    grids = meshgrid(*ranges, sparse=sparse, indexing="ij")
    return tuple(grids) if sparse else stack(grids) if grids else full(0, (0,), dtype)


def ix_(*args: Any) -> tuple[Array, ...]:
    """An index that picks every combination of the given positions, one vector of them for each axis."""
    vectors = [asarray(x) for x in args]
    if any(x.ndim != 1 for x in vectors):
        raise located(ValueError, f"ix_: expected vectors, but got {[x.type for x in vectors]}.")
    vectors = [x.nonzero()[0] if x.dtype == dtypes.BOOL else x if x.size else positions(0) for x in vectors]
    return tuple(meshgrid(*vectors, sparse=True, indexing="ij"))


def slice_values(bounds: slice) -> Array:
    """The values that a slice stands for. An imaginary step is a count that includes the end."""
    start = 0 if bounds.start is None else bounds.start
    if isinstance(bounds.step, complex):
        return linspace(start, bounds.stop, int(abs(bounds.step)))
    return arange(start, bounds.stop, bounds.step)


class _Grid:
    """Index it with slices to get their grid: stacked from `mgrid`, and as a sparse list from `ogrid`."""

    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            return slice_values(key)
        grids = meshgrid(*promoted("grid", *map(slice_values, key)), sparse=self.sparse, indexing="ij")
        return grids if self.sparse else stack(grids)


mgrid, ogrid = _Grid(sparse=False), _Grid(sparse=True)
