"""Products and diagonals under the array API's rules, and chains of products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit.numpy.arguments import one_axis, require_rank
from tracejit.numpy.creation import matrices
from tracejit.numpy.operands import ArrayLike
from tracejit.numpy.products import matrix_products
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located


def matmul(
    x1: ArrayLike, x2: ArrayLike, /, *, precision: Any = None, preferred_element_type: Any = None
) -> Array:
    """`x1 @ x2`."""
    return matrix_products.matmul(x1, x2, precision=precision, preferred_element_type=preferred_element_type)


def tensordot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axes: Any = 2,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """The sum of products over the last `axes` of `x1` and the first of `x2`, or over two lists of axes."""
    return matrix_products.tensordot(
        x1, x2, axes, precision=precision, preferred_element_type=preferred_element_type
    )


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The outer product of two vectors. Unlike `numpy.outer`, it flattens nothing."""
    x1, x2 = to_array(x1, "outer"), to_array(x2, "outer")
    if x1.ndim != 1 or x2.ndim != 1:
        raise located(ValueError, f"outer: expected two vectors, but got {x1.type} and {x2.type}. Use ravel.")
    return matrix_products.outer(x1, x2)


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross product of vectors of 3 elements along an axis."""
    x1, x2 = to_array(x1, "cross"), to_array(x2, "cross")
    if any(x.shape[one_axis("cross", axis, x.ndim)] != 3 for x in (x1, x2)):
        raise located(
            ValueError, f"cross: expected 3 elements along axis {axis}, but got {x1.type} and {x2.type}."
        )
    return matrix_products.cross(x1, x2, axis=axis)


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """A diagonal of each matrix in the last two axes."""
    x = to_array(x, "diagonal")
    require_rank("diagonal", x, 2)
    return matrices.diagonal(x, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> Array:
    """The sum of a diagonal of each matrix in the last two axes."""
    x = to_array(x, "trace")
    require_rank("trace", x, 2)
    return matrix_products.trace(x, offset, -2, -1, dtype)


def _cheapest_splits(sizes: Sequence[int]) -> dict[tuple[int, int], int]:
    """Where to divide each run of a chain, in which matrix k has the shape `sizes[k : k + 2]`."""
    costs, splits = {(k, k + 1): 0 for k in range(len(sizes) - 1)}, {}
    for length in range(2, len(sizes)):
        for start, stop in enumerate(range(length, len(sizes))):
            costs[start, stop], splits[start, stop] = min(
                (costs[start, k] + costs[k, stop] + sizes[start] * sizes[k] * sizes[stop], k)
                for k in range(start + 1, stop)
            )
    return splits


def multi_dot(arrays: Sequence[ArrayLike], *, precision: Any = None) -> Array:
    """The product of a chain of matrices, in the order that costs least. Its ends may be vectors."""
    chain = [to_array(x, "multi_dot") for x in arrays]
    ranks = [x.ndim for x in chain]
    if len(chain) < 2 or not {ranks[0], ranks[-1]} <= {1, 2} or set(ranks[1:-1]) - {2}:
        raise located(
            ValueError,
            "multi_dot: expected two or more matrices, of which the first and the last may be vectors, "
            f"but got {[x.type for x in chain]}.",
        )
    ends = [x.shape[axis] if x.ndim == 2 else 1 for x, axis in ((chain[0], 0), (chain[-1], 1))]
    splits = _cheapest_splits([ends[0], *(len(x) for x in chain[1:]), ends[1]])

    def run(start: int, stop: int) -> Array:
        if stop - start == 1:
            return chain[start]
        return matrix_products.matmul(
            run(start, splits[start, stop]), run(splits[start, stop], stop), precision=precision
        )

    return run(0, len(chain))
