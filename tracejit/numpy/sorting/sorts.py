"""Sorting and partitioning. Every sort is stable; NaN is greatest, and zeros of both signs are equal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit.numpy.arguments import one_axis, require_choice, require_rank, static_ints
from tracejit.numpy.manipulation.shapes import flat_or_along, flip
from tracejit.numpy.operands import ArrayLike, cast
from tracejit.numpy.sort_primitives.declarations import sort_together, sorting_order
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located


def _check_options(name: str, kind: str | None, order: None) -> None:
    require_choice(name, "kind", kind, (None, "quicksort", "mergesort", "heapsort", "stable"))
    if order is not None:
        raise located(TypeError, f"{name}: arrays have no fields, so order= must be None. See lexsort.")


def sort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: str | None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
) -> Array:
    """A copy sorted along an axis, or flattened if that is None. The sort is stable, whatever `kind` is."""
    _check_options("sort", kind, order)
    x, axis = flat_or_along("sort", a, axis)
    if descending:
        return flip(sort_together("sort", [flip(x, axis)], axis)[0], axis)
    return sort_together("sort", [x], axis)[0]


def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: str | None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
    dtype: Any = None,
) -> Array:
    """The positions that `sort` takes its elements from. Equal elements keep their order, descending too."""
    _check_options("argsort", kind, order)
    x, axis = flat_or_along("argsort", a, axis)
    dtype = dtypes.INT64 if dtype is None else dtypes.canonical(dtype, "argsort")
    if dtype not in dtypes.INTEGER or dtypes.extremes(dtype)[1] < x.shape[axis] - 1:
        raise located(
            ValueError, f"argsort: expected an integer dtype that holds {x.shape[axis] - 1}, but got {dtype}."
        )
    if descending:
        return cast(x.shape[axis] - 1 - flip(sorting_order("argsort", [flip(x, axis)], axis), axis), dtype)
    return cast(sorting_order("argsort", [x], axis), dtype)


def lexsort(keys: ArrayLike | Sequence[ArrayLike], axis: int = -1) -> Array:
    """The indices that sort by several keys of one shape. The last key is the most significant."""
    name = "lexsort"
    if not isinstance(keys, list | tuple):
        require_rank(name, keys := to_array(keys, name), 1)
    arrays = [to_array(key, name) for key in keys]
    if len({x.shape for x in arrays}) != 1:
        raise located(
            ValueError, f"{name}: expected one or more keys of one shape, but got {[x.type for x in arrays]}."
        )
    if not arrays[0].ndim:
        return to_array(0, name).with_weak_type(False)
    return sorting_order(name, arrays[::-1], one_axis(name, axis, arrays[0].ndim))


def sort_complex(a: ArrayLike) -> Array:
    """The last axis sorted by the real part and then the imaginary one, as complex numbers."""
    x, axis = flat_or_along("sort_complex", a, -1)
    dtype = dtypes.promote([(x.dtype, x.weakness), (dtypes.COMPLEX64, False)])[0]
    return cast(sort_together("sort_complex", [x], axis)[0], dtype)


def _partitioned(name: str, a: ArrayLike, kth: Any, axis: int | None) -> tuple[Array, int]:
    x, axis = flat_or_along(name, a, axis)
    size = x.shape[axis]
    if not all(-size <= k < size for k in static_ints(name, kth, "kth")):
        raise located(ValueError, f"{name}: expected kth from {-size} to {size - 1}, but got {kth}.")
    return x, axis


def partition(a: ArrayLike, kth: int | Sequence[int], axis: int | None = -1) -> Array:
    """A copy with nothing greater before position `kth` and nothing less after it.

    It costs a whole sort. For a few of the greatest elements, `lax.top_k` is faster.
    """
    x, axis = _partitioned("partition", a, kth, axis)
    return sort_together("partition", [x], axis)[0]


def argpartition(a: ArrayLike, kth: int | Sequence[int], axis: int | None = -1) -> Array:
    """The positions that `partition` takes its elements from."""
    x, axis = _partitioned("argpartition", a, kth, axis)
    return sorting_order("argpartition", [x], axis)
