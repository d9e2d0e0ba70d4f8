"""The checks that refuse a malformed matrix: at once if its indices are known, and otherwise as it runs."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.numpy.conversion import asarray
from tracejit.numpy.index_values import positions
from tracejit.numpy.operands import cast
from tracejit.primitives.higher_order.callbacks import Raiser, callback
from tracejit.runtime.storable import stored_as
from tracejit.sparse.patterns import Pattern, Varying, fixed, index_dtype, known_value
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import Source, user_source
from tracejit.trace.observation import tell
from tracejit.trace.types import Shape


@stored_as("sparse check")
def _refusal(message: str, source: Source) -> ValueError:
    return located(ValueError, message, source)


def refuse_if(condition: Any, message: str) -> None:
    """Raise a ValueError if a NumPy or traced condition holds."""
    if isinstance(condition, Array):
        callback(condition, function=Raiser(_refusal, (message, user_source())), results=(), pure=False)
    elif condition:
        raise located(ValueError, message)


def is_scipy(x: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(x)


def checked_numbers(name: str, x: Any) -> Array:
    values = asarray(x).with_weak_type(False)
    if values.dtype not in dtypes.ORDERED | dtypes.COMPLEX:
        raise located(TypeError, f"{name}: expected numbers, but got {values.type}.")
    return values


def checked_shape(name: str, shape: Any) -> tuple[int, int]:
    try:
        rows, columns = map(operator.index, shape)
    except (TypeError, ValueError):
        rows = columns = -1
    refuse_if(min(rows, columns) < 0, f"{name}: expected the shape (rows, columns), but got {shape!r}.")
    refuse_if(
        (rows + 1) * (columns + 1) >= 2**63,
        f"{name}: expected fewer than 2**63 positions, but the shape {shape} has more.",
    )
    return rows, columns


def checked_capacity(name: str, nse: Any) -> int | None:
    if nse is None:
        return None
    if not isinstance(nse, int | np.integer) or isinstance(nse, bool):
        raise located(TypeError, f"{name}: expected a Python integer for nse, but got {nse!r}.")
    refuse_if(nse < 0, f"{name}: expected nse of 0 or more, but got {nse}.")
    return int(nse)


def too_small(name: str, nse: int, needed: int | None = None) -> str:
    count = "more" if needed is None else needed
    return f"{name}: the result has room for nse={nse} entries, but needs {count}. Pass a larger nse."


def _require_vector(name: str, role: str, index: Any, length: int, reason: str) -> None:
    refuse_if(
        index.shape != (length,) or (index.dtype not in dtypes.INTEGER and length > 0),
        f"{name}: expected {role} to be {length} integers, {reason}, "
        f"but got {index.dtype} of the shape {index.shape}.",
    )


def _require_positions(name: str, role: str, index: Any, entries: int, size: int) -> None:
    _require_vector(name, role, index, entries, "one for each value")
    bad = (index < 0) | (index >= size)
    got = (
        f"{index[bad][0]} at entry {bad.argmax()}" if isinstance(bad, np.ndarray) and bad.any() else "others"
    )
    refuse_if(bad.any(), f"{name}: expected {role} from 0 up to but not including {size}, but got {got}.")


def require_coo(name: str, row: Any, col: Any, entries: int, shape: Shape) -> None:
    _require_positions(name, "row", row, entries, shape[0])
    _require_positions(name, "col", col, entries, shape[1])


def require_csr(name: str, indices: Any, indptr: Any, entries: int, shape: Shape) -> None:
    _require_positions(name, "indices", indices, entries, shape[1])
    _require_vector(name, "indptr", indptr, shape[0] + 1, "one more than the matrix has rows")
    got = f", but got {np.array2string(indptr, threshold=12)}" if isinstance(indptr, np.ndarray) else ""
    refuse_if(
        (indptr[0] != 0) | (indptr[-1] != entries) | (indptr[1:] < indptr[:-1]).any(),
        f"{name}: expected indptr to go from 0 to the number of values, {entries}, and never fall{got}.",
    )


def checked_pattern(name: str, compressed: bool, shape: Shape, indices: Sequence[Any], nse: int) -> Pattern:
    """The pattern of the indices that a constructor was given. It is fixed if both arrays are known."""
    given = [x if isinstance(x, np.ndarray) else asarray(x) for x in indices]
    values = [x if isinstance(x, np.ndarray) else known_value(x) for x in given]
    first, second = (x if value is None else value for x, value in zip(given, values))
    for index in (first, second):
        tell("depend_on_values", index)
    (require_csr if compressed else require_coo)(name, first, second, nse, shape)
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return fixed(compressed, shape, first, second)
    return Varying(compressed, shape, *(cast(asarray(x), index_dtype(shape, nse)) for x in given))


def checked_varying(name: str, pattern: Varying, nse: int) -> Varying:
    """A pattern whose indices were leaves, with valid ones of its own dtype."""
    indices, dtype = list(map(asarray, pattern.indices)), index_dtype(pattern.shape, nse)
    refuse_if(
        any(x.dtype not in dtypes.INTEGER for x in indices),
        f"{name}: expected integer indices, but got {[x.type for x in indices]}. "
        "To change only the values, use with_data.",
    )
    if not pattern.is_valid:
        values: list[Any] = list(map(known_value, indices))
        is_known = all(x is not None for x in values)
        first, second = values if is_known else indices
        require_padded(name, pattern.compressed, first, second, pattern.shape)
        pattern.is_valid = is_known  # a traced check may be in a trace or a branch that never runs
    if all(x.dtype == dtype and x is y for x, y in zip(indices, pattern.indices)):
        return pattern
    return Varying(pattern.compressed, pattern.shape, *(cast(x, dtype) for x in indices))


def require_padded(name: str, compressed: bool, first: Any, second: Any, shape: Shape) -> None:
    """For the indices of a varying pattern, which have the right shapes and may end with padding."""
    outside = lambda index, size: (index < 0) | (index >= size)
    if compressed:
        entries = (np.arange if isinstance(second, np.ndarray) else positions)(len(first)) < second[-1]
        falls = (second[0] != 0) | (second[-1] > len(first)) | (second[1:] < second[:-1]).any()
        bad = falls | (entries & outside(first, shape[1])).any()
    else:
        entries = (first != shape[0]) | (second != shape[1])
        bad = (entries & (outside(first, shape[0]) | outside(second, shape[1]))).any()
    refuse_if(
        bad,
        f"{name}: the matrix has malformed indices. Those of a varying pattern are leaves, so tree.map "
        "cannot compute with it, or combine two patterns. Use .fixed(), operators such as + and *, or "
        ".with_data().",
    )


def require_scipy(name: str, matrix: Any) -> None:
    """SciPy's arrays can be changed after its own checks, and its conversions trust them."""
    from scipy.sparse import issparse

    if not issparse(matrix):
        problem = f"expected a SciPy sparse matrix, but got {type(matrix).__name__}"
        raise located(TypeError, f"{name}: {problem}. For a dense one use from_dense.")
    shape = checked_shape(name, matrix.shape)
    if matrix.format in ("csr", "csc", "bsr"):
        blocks = matrix.format == "bsr"
        refuse_if(
            matrix.data.ndim != 1 + 2 * blocks
            or 0 in matrix.data.shape[1:]
            or matrix.indices.shape != matrix.data.shape[:1],
            f"{name}: expected an index for each value, "
            f"but got the shapes {matrix.indices.shape} and {matrix.data.shape}.",
        )
        if blocks:
            shape = (shape[0] // matrix.blocksize[0], shape[1] // matrix.blocksize[1])
        used = matrix.indices[: matrix.indptr[-1] if matrix.indptr.ndim == 1 and matrix.indptr.size else None]
        require_csr(name, used, matrix.indptr, len(used), shape[::-1] if matrix.format == "csc" else shape)
    elif matrix.format == "coo":
        refuse_if(matrix.data.ndim != 1, f"{name}: expected a vector of values, but got {matrix.data.shape}.")
        require_coo(name, matrix.row, matrix.col, len(matrix.data), shape)
    elif matrix.format == "lil":
        lengths = [list(map(len, lists)) for lists in (matrix.rows, matrix.data)]
        refuse_if(
            lengths[0] != lengths[1] or len(lengths[0]) != shape[0],
            f"{name}: expected a list of columns and an equally long list of values for each row.",
        )
        columns = np.array([column for row in matrix.rows for column in row])
        _require_positions(name, "columns", columns, len(columns), shape[1])
    elif matrix.format == "dia":
        refuse_if(matrix.data.ndim != 2, f"{name}: expected a row of values for each diagonal.")
        _require_vector(name, "offsets", matrix.offsets, len(matrix.data), "one for each diagonal")
