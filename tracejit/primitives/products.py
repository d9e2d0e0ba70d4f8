"""`dot_general`: every matrix, vector and batched product."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.primitives import views
from tracejit.primitives.elementwise import Operation, add, is_linear, not_linear, require_dtype
from tracejit.primitives.views import Axes, other_axes, require_axes, shifted
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.contract import Traits
from tracejit.trace.errors import located
from tracejit.trace.primitive import Primitive
from tracejit.trace.types import ArrayType, remembered

Pair = tuple[Axes, Axes]

_BLOCK = 1024
"""The terms that one call of BLAS adds. It may add them in order, so its error grows with their number."""
_LONGEST_UNBLOCKED = 4 * _BLOCK
"""Up to this contraction length, blocks would cost more time than they gain accuracy."""
_FEWEST_TILED = 64
"""With this many rows and columns, BLAS multiplies in tiles whose contraction length is a few hundred."""
_PARTIAL_ELEMENTS = 1 << 18
"""How many elements of the blocks' products are held at once, so that they stay in the cache."""


def free_axes(x: Any, y: Any, contract: Pair, batch: Pair) -> Pair:
    """The axes of each operand that appear in the result, after the batch axes."""
    return other_axes(x.ndim, contract[0] + batch[0]), other_axes(y.ndim, contract[1] + batch[1])


def _sizes(x: Any, axes: Axes) -> tuple[int, ...]:
    return tuple(x.shape[axis] for axis in axes)


@remembered
def _dot_type(x: ArrayType, y: ArrayType, contract: Pair, batch: Pair, tf32: bool = False) -> ArrayType:
    require_dtype("dot_general", x, dtypes.ARITHMETIC)
    if x.dtype != y.dtype:
        raise located(TypeError, f"dot_general: expected operands of one dtype, but got {x} and {y}.")
    require_axes("dot_general", x, contract[0] + batch[0])
    require_axes("dot_general", y, contract[1] + batch[1])
    for role, (left, right) in (("contracted", contract), ("batch", batch)):
        if _sizes(x, left) != _sizes(y, right):
            raise located(
                TypeError,
                f"dot_general: the {role} axes must have equal sizes, but axes {left} of {x} have "
                f"{_sizes(x, left)} and axes {right} of {y} have {_sizes(y, right)}.",
            )
    rows, columns = free_axes(x, y, contract, batch)
    return x.with_shape(_sizes(x, batch[0] + rows) + _sizes(y, columns))


def _blocked_matmul(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right` for two stacks of matrices. A long contraction is summed in blocks."""
    (batch, rows, length), columns = left.shape, right.shape[2]
    size = batch * rows * columns
    if length <= _LONGEST_UNBLOCKED or left.dtype not in dtypes.INEXACT or not size:
        return left @ right
    # A large multiplication keeps BLAS's pace only in long blocks, which BLAS divides again by itself.
    block = _LONGEST_UNBLOCKED if min(rows, columns) >= _FEWEST_TILED else _BLOCK
    count = length // block
    whole, together = count * block, max(_PARTIAL_ELEMENTS // size, 1)
    lefts = left[:, :, :whole].reshape(batch, rows, count, block).transpose(2, 0, 1, 3)
    rights = right[:, :whole].reshape(batch, count, block, columns).transpose(1, 0, 2, 3)
    total = np.zeros((batch, rows, columns), np.promote_types(left.dtype, np.float64))
    for start in range(0, count, together):
        partial = lefts[start : start + together] @ rights[start : start + together]
        total += partial[0] if len(partial) == 1 else partial.sum(0, total.dtype)
    if whole < length:
        total += left[:, :, whole:] @ right[:, whole:]
    return total.astype(left.dtype, copy=False)


@functools.lru_cache(maxsize=1024)
def _prepared_dot(
    x: ArrayType, y: ArrayType, contract: Pair, batch: Pair, tf32: bool = False
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    rows, columns = free_axes(x, y, contract, batch)
    is_plain = x.dtype not in dtypes.HALF and 1 < math.prod(_sizes(x, contract[0])) <= _LONGEST_UNBLOCKED
    if is_plain and x.ndim == y.ndim == 2 and len(rows) == len(columns) == len(contract[0]) == 1:
        if rows == (0,) and columns == (1,):
            return np.matmul
        return lambda left, right: (left.T if rows[0] else left) @ (right if columns[0] else right.T)

    def grouping(operand: ArrayType, *groups: Axes) -> Callable[[np.ndarray], np.ndarray]:
        order, sizes = sum(groups, ()), [math.prod(_sizes(operand, group)) for group in groups]
        working = dtypes.FLOAT32 if operand.dtype in dtypes.HALF else operand.dtype
        return lambda values: values.transpose(order).reshape(sizes).astype(working, copy=False)

    as_left, as_right = grouping(x, batch[0], rows, contract[0]), grouping(y, batch[1], contract[1], columns)
    shape = _sizes(x, batch[0] + rows) + _sizes(y, columns)

    def multiply(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        left, right = as_left(left), as_right(right)
        product = left * right if left.shape[2] == 1 else _blocked_matmul(left, right)
        return product.reshape(shape).astype(x.dtype, copy=False)

    return multiply


def _dot_reference(x: np.ndarray, y: np.ndarray, **params: Any) -> np.ndarray:
    return _prepared_dot(ArrayType(x.shape, x.dtype), ArrayType(y.shape, y.dtype), **params)(x, y)


def bilinear_jvp(
    product: Operation, primals: Sequence[Array], tangents: Sequence[Array | None], params: dict[str, Any]
) -> Array:
    """The product rule, for a primitive that is linear in each of its first two operands."""
    (x, y, *rest), (dx, dy, *_) = primals, tangents
    terms = [] if dx is None else [product(dx, y, *rest, **params)]
    terms += [] if dy is None else [product(x, dy, *rest, **params)]
    return add(*terms) if len(terms) == 2 else terms[0]


def _dot_transpose(
    cotangent: Array, x: Any, y: Any, contract: Pair, batch: Pair, **options: Any
) -> list[Array | None]:
    if is_linear(x) and is_linear(y):
        raise not_linear("a product of two inputs")
    rows, columns = free_axes(x, y, contract, batch)
    shared = tuple(range(len(batch[0])))
    result_rows = tuple(range(len(shared), len(shared) + len(rows)))
    result_columns = other_axes(cotangent.ndim, shared + result_rows)

    def partners(known: int) -> Axes:
        """The linear operand's contracted axes, in the order in which the known one holds theirs."""
        return tuple(axis for _, axis in sorted(zip(contract[known], contract[1 - known])))

    if is_linear(x):
        product = dot_general(
            cotangent, y, contract=(result_columns, columns), batch=(shared, batch[1]), **options
        )
        order = batch[0] + rows + partners(1)
    else:
        product = dot_general(x, cotangent, contract=(rows, result_rows), batch=(batch[0], shared), **options)
        order = batch[1] + partners(0) + columns
    placed = views.transpose(product, permutation=views.inverse_permutation(order))
    return [placed, None] if is_linear(x) else [None, placed]


def _dot_batch(
    operands: Sequence[Array], mapped: Sequence[bool], contract: Pair, batch: Pair, **options: Any
) -> Array:
    x, y = operands
    if all(mapped):
        contract = (shifted(contract[0]), shifted(contract[1]))
        return dot_general(
            x, y, contract=contract, batch=((0, *shifted(batch[0])), (0, *shifted(batch[1]))), **options
        )
    # The mapped operand goes first, so that the batch becomes rows of one larger matrix.
    side = mapped.index(True)
    batched, shared = operands[side], operands[1 - side]
    contract, batch = ((shifted(pair[side]), pair[1 - side]) for pair in (contract, batch))
    product = dot_general(batched, shared, contract=contract, batch=batch, **options)
    first = len(batch[0])
    own = tuple(range(first + 1, batched.ndim - len(contract[0])))
    others = other_axes(product.ndim, (*range(first + 1), *own))
    return views.transpose(
        product, permutation=(first, *range(first), *(others + own if side else own + others))
    )


dot_general: Operation = Primitive(
    "dot_general",
    _dot_type,
    _dot_reference,
    prepare=_prepared_dot,
    jvp=lambda primals, result, tangents, **params: bilinear_jvp(dot_general, primals, tangents, params),
    transpose=_dot_transpose,
    batch=_dot_batch,
    traits=Traits(sums=True, drawn_as="matmul"),
)
"""`contract` and `batch` each pair axes of x with axes of y.

The result has the batch axes, x's others, and then y's others. With `tf32=True`, a GPU may round
float32 operands to 11 bits.
"""
