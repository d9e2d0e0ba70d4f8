"""Making the index arrays of diagonals, triangles and grids."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.numpy.arguments import static_int, static_shape
from tracejit.numpy.conversion import asarray
from tracejit.numpy.creation.ranges import arange, meshgrid
from tracejit.numpy.index_values import positions
from tracejit.numpy.manipulation.joining import stack
from tracejit.numpy.operands import ArrayLike
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full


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
