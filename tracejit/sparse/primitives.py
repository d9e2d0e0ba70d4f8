"""The two primitives of sparse matrices, each of which is a transpose of the other.

After their two numeric operands both take the *layout* of a matrix: the row and the column of each
entry, then its `SortedEntries` by rows, and by columns. An entry outside the `shape` is padding.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.control_flow import scan
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import cast, widened
from tracejit.primitives import views
from tracejit.primitives.elementwise import Operation, is_linear, like, not_linear, require_dtype
from tracejit.primitives.products import bilinear_jvp
from tracejit.primitives.reductions import reduce_sum
from tracejit.primitives.views import reshaped
from tracejit.sparse import grouping, kernels
from tracejit.sparse.kernels import take_rows
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.lists import merge_lists, partition_list
from tracejit.trace.primitive import Primitive
from tracejit.trace.tracing.tracer import full
from tracejit.trace.types import ArrayType, Shape

Offsets = tuple[tuple[int, ...], tuple[int, ...]]
"""The diagonals of each order's `table`."""

_REFERENCE_BLOCK = 1024
"""An eager product sums a longer row in blocks of this many entries, for accuracy."""
_REFERENCE_ELEMENTS = 1 << 18
"""An eager sampled product works on this many elements at a time, to bound its memory."""


class SortedEntries(NamedTuple):
    """The entries in order of their rows. A part that is not known, or not needed, is empty."""

    bounds: Any
    """Where each row starts, and where the last one stops. Without it, each product sorts the entries."""
    columns: Any
    order: Any
    """Where each entry is stored, unless they are stored in this order."""
    table: Any
    """See `grouping.diagonal_table`."""


def _transposed_layout(
    layout: Sequence[Any], shape: Shape, offsets: Offsets
) -> tuple[list[Any], dict[str, Any]]:
    """The layout and the parameters of the transposed matrix."""
    row, col, *orders = layout
    return [col, row, *orders[4:], *orders[:4]], {"shape": shape[::-1], "offsets": offsets[::-1]}


def _require_operands(name: str, got: Sequence[ArrayType], shapes: Sequence[Shape]) -> None:
    require_dtype(name, got[0], dtypes.ORDERED | dtypes.COMPLEX)
    expected = [got[0].with_shape(shape) for shape in shapes]
    if list(got) != expected:
        raise located(TypeError, f"{name}: expected the operands {expected}, but got {list(got)}.")


def _product_type(
    data: ArrayType, x: ArrayType, row: ArrayType, *_: Any, shape: Shape, offsets: Offsets
) -> Any:
    width = x.shape[-1] if x.ndim else 1
    _require_operands("sparse_product", (data, x), (row.shape, (shape[1], width)))
    return x.with_shape((shape[0], width))


def _sampled_type(y: ArrayType, x: ArrayType, row: ArrayType, *_: Any, shape: Shape, offsets: Offsets) -> Any:
    width = x.shape[-1] if x.ndim else 1
    _require_operands("sampled_product", (y, x), [(size, width) for size in shape])
    return x.with_shape(row.shape)


def _summing_dtype(dtype: np.dtype) -> np.dtype:
    return dtypes.FLOAT64 if dtype in dtypes.FLOATING else dtypes.COMPLEX128 if dtype.kind == "c" else dtype


def _product_reference(
    data: np.ndarray,
    x: np.ndarray,
    row: np.ndarray,
    col: np.ndarray,
    *orders: Any,
    shape: Shape,
    offsets: Offsets,
) -> np.ndarray:
    from scipy.sparse import csr_array

    if not (data.size and x.size and shape[0]):
        return np.zeros((shape[0], x.shape[1]), x.dtype)
    bounds, columns, order, _ = orders[:4]
    if not bounds.size:
        bounds, order = grouping.host_grouping(
            np.where((row >= 0) & (row < shape[0]), row, shape[0]), shape[0]
        )
        columns = col if order is None else col[order]
    values = data[order] if order is not None and order.size else data
    # SciPy does not check indices, so they are clipped. It also sums a row sequentially, so long rows are cut
    # into blocks.
    bounds, columns = np.maximum.accumulate(bounds.clip(0, len(data))), columns.clip(0, shape[1] - 1)
    bounds[0], wide = 0, _summing_dtype(x.dtype)

    def times(values: np.ndarray, columns: np.ndarray, bounds: np.ndarray, x: np.ndarray) -> np.ndarray:
        return csr_array((values, columns, bounds), (len(bounds) - 1, len(x))) @ x

    values, dense = values.astype(wide, copy=False), x.astype(wide, copy=False)
    if np.diff(bounds).max() <= _REFERENCE_BLOCK:
        return times(values, columns, bounds, dense).astype(x.dtype, copy=False)
    cuts = np.sort(np.concatenate([bounds, np.arange(0, bounds[-1], _REFERENCE_BLOCK)]))
    parts, firsts = times(values, columns, cuts, dense), np.searchsorted(cuts, bounds)
    result, filled = np.zeros((shape[0], x.shape[1]), x.dtype), firsts[:-1] < firsts[1:]
    result[filled] = np.add.reduceat(parts, firsts[:-1][filled], dtype=wide)
    return result


def _is_inside(row: Any, col: Any, shape: Shape) -> Any:
    return (row < shape[0]) & (col < shape[1])


def _sampled_reference(
    y: np.ndarray, x: np.ndarray, row: np.ndarray, col: np.ndarray, *_: Any, shape: Shape, offsets: Offsets
) -> np.ndarray:
    result, wide = np.zeros(row.shape, x.dtype), _summing_dtype(x.dtype)
    if y.size and x.size:
        step = max(_REFERENCE_ELEMENTS // x.shape[1], 1)
        for part in (slice(start, start + step) for start in range(0, len(row), step)):
            left, right = y.take(row[part], 0, mode="clip"), x.take(col[part], 0, mode="clip")
            result[part] = (left.astype(wide) * right.astype(wide)).sum(1, wide)
        result[~_is_inside(row, col, shape)] = 0
    return result


def _product_lowering(
    platform: str,
    data: Array,
    x: Array,
    row: Array,
    col: Array,
    *orders: Array,
    shape: Shape,
    offsets: Offsets,
) -> Array:
    result = ArrayType((shape[0], x.shape[1]), x.dtype)
    if not (data.size and x.size and result.size):
        return full(0, result.shape, x.dtype)
    (bounds, columns, order, table), values, x = orders[:4], widened(data), widened(x)
    is_vector = x.shape[1] == 1
    if is_vector and table.size:
        y = kernels.by_diagonals(values, table, offsets[0], x[:, 0])
        return cast(reshaped(y, result.shape), result.dtype)
    if not bounds.size:
        bounds = grouping.row_bounds(row, shape[0])
        order = grouping.counting_order(row, bounds) if platform == "cpu" else grouping.sorting_order(row)
        columns = take_rows(col, order)
    values = take_rows(values, order) if order.size else values
    if platform != "cpu":
        y = kernels.by_elements(values, columns, bounds, x)
    elif is_vector:
        y = kernels.by_entries(values, columns, bounds, x[:, 0])
    else:
        y = kernels.by_rows(values, columns, bounds, x)
    return cast(reshaped(y, result.shape), result.dtype)


def _sampled_lowering(
    platform: str, y: Array, x: Array, row: Array, col: Array, *_: Array, shape: Shape, offsets: Offsets
) -> Array:
    totals = reduce_sum(widened(take_rows(y, row)) * widened(take_rows(x, col)), axes=(1,))
    return cast(where(_is_inside(row, col, shape), totals, like(0, totals)), x.dtype)


def _product_transpose(cotangent: Array, data: Any, x: Any, *layout: Array, **params: Any) -> list[Any]:
    if is_linear(data) and is_linear(x):
        raise not_linear("a product of two inputs")
    if is_linear(data):
        return [sampled_product(cotangent, x, *layout, **params), None, *[None] * len(layout)]
    transposed, transposed_params = _transposed_layout(layout, **params)
    return [None, sparse_product(data, cotangent, *transposed, **transposed_params), *[None] * len(layout)]


def _sampled_transpose(cotangent: Array, y: Any, x: Any, *layout: Array, **params: Any) -> list[Any]:
    if is_linear(y) and is_linear(x):
        raise not_linear("a product of two inputs")
    if is_linear(y):
        return [sparse_product(cotangent, x, *layout, **params), None, *[None] * len(layout)]
    transposed, transposed_params = _transposed_layout(layout, **params)
    return [None, sparse_product(cotangent, y, *transposed, **transposed_params), *[None] * len(layout)]


def _scan_over_batch(
    primitive: Operation, operands: Sequence[Array], mapped: Sequence[bool], **params: Any
) -> Array:
    def step(_: None, rows: list[Array]) -> tuple[None, Array]:
        return None, primitive(*merge_lists(mapped, rows, shared), **params)

    batched, shared = partition_list(operands, mapped)
    return scan(step, None, batched)[1]


def _product_batch(operands: Sequence[Array], mapped: Sequence[bool], **params: Any) -> Array:
    """A batch of dense operands becomes more columns."""
    data, x, *layout = operands
    if mapped[0] or any(mapped[2:]):
        return _scan_over_batch(sparse_product, operands, mapped, **params)
    batch_size, inner, width = x.shape
    y = sparse_product(
        data, reshaped(views.move_axis(x, 0, 1), (inner, batch_size * width)), *layout, **params
    )
    return views.move_axis(reshaped(y, (len(y), batch_size, width)), 1, 0)


sparse_product: Operation = Primitive(
    "sparse_product",
    _product_type,
    _product_reference,
    jvp=lambda primals, result, tangents, **params: bilinear_jvp(sparse_product, primals, tangents, params),
    transpose=_product_transpose,
    batch=_product_batch,
    weak_from=slice(2),
    lowering=_product_lowering,
)
"""sparse_product(data, x, *layout, shape, offsets): the matrix with these values, times the matrix `x`."""

sampled_product: Operation = Primitive(
    "sampled_product",
    _sampled_type,
    _sampled_reference,
    jvp=lambda primals, result, tangents, **params: bilinear_jvp(sampled_product, primals, tangents, params),
    transpose=_sampled_transpose,
    batch=lambda operands, mapped, **params: _scan_over_batch(sampled_product, operands, mapped, **params),
    weak_from=slice(2),
    lowering=_sampled_lowering,
)
"""sampled_product(y, x, *layout, shape, offsets): `y @ x.T` at each entry, and zero for padding."""
