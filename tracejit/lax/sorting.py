"""Sorting several arrays together, and finding the greatest elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracejit.numpy.arguments import one_axis, static_int
from tracejit.numpy.indexing.selection import take_in_bounds
from tracejit.numpy.operands import ArrayLike
from tracejit.numpy.sort_primitives.declarations import sort_together, top_positions
from tracejit.primitives.elementwise import require_dtype
from tracejit.primitives.views import move_axis
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located


def _sorted(name: str, operands: Sequence[Any], dimension: int, num_keys: int) -> list[Array]:
    arrays, keys = [to_array(x, name) for x in operands], static_int(name, num_keys, "num_keys")
    if len({x.shape for x in arrays}) != 1:
        raise located(
            TypeError,
            f"{name}: expected one or more arrays of one shape, but got {[x.type for x in arrays]}.",
        )
    if not 1 <= keys <= len(arrays):
        raise located(ValueError, f"{name}: expected num_keys from 1 to {len(arrays)}, but got {keys}.")
    return sort_together(name, arrays, one_axis(name, dimension, arrays[0].ndim), keys)


def sort(
    operand: ArrayLike | Sequence[ArrayLike], dimension: int = -1, is_stable: bool = True, num_keys: int = 1
) -> Any:
    """Sort an array, or a sequence of them by the first `num_keys`, of which the first counts most.

    It is always stable. NaN is greatest, and zeros of both signs are equal.
    """
    if isinstance(operand, list | tuple):
        return tuple(_sorted("sort", operand, dimension, num_keys))
    return _sorted("sort", [operand], dimension, num_keys)[0]


def sort_key_val(
    keys: ArrayLike, values: ArrayLike, dimension: int = -1, is_stable: bool = True
) -> tuple[Array, Array]:
    """The keys sorted, and the values in the same order."""
    first, second = _sorted("sort_key_val", [keys, values], dimension, 1)
    return first, second


def top_k(operand: ArrayLike, k: int, *, axis: int = -1) -> tuple[Array, Array]:
    """The `k` greatest elements along an axis, from the greatest, and their positions.

    NaN is greatest. Of equal elements the earlier comes first.
    """
    x = to_array(operand, "top_k")
    axis, last = one_axis("top_k", axis, x.ndim), x.ndim - 1
    found = move_axis(top_positions(move_axis(x, axis, last), k=static_int("top_k", k, "k")), last, axis)
    return take_in_bounds(x, found, axis), found


def _extremes(name: str, doc: str, greatest: bool) -> Callable[..., list[Array]]:
    def find(
        operand: ArrayLike,
        k: int,
        reduction_dimension: int = -1,
        recall_target: float = 0.95,
        reduction_input_size_override: int = -1,
        aggregate_to_topk: bool = True,
    ) -> list[Array]:
        x = to_array(operand, name)
        require_dtype(name, x.type, dtypes.FLOATING)
        if not 0 < recall_target <= 1:
            raise located(ValueError, f"{name}: expected a recall_target in (0, 1], but got {recall_target}.")
        axis = one_axis(name, reduction_dimension, x.ndim)
        if not 0 <= static_int(name, k, "k") <= x.shape[axis]:
            raise located(ValueError, f"{name}: expected k from 0 to {x.shape[axis]}, but got {k}.")
        found = top_k(x if greatest else -x, k, axis=axis)[1]
        return [take_in_bounds(x, found, axis), found]

    find.__name__, find.__qualname__, find.__doc__ = name, name, doc
    return find


approx_max_k = _extremes(
    "approx_max_k", "`top_k`. It is exact, and gives `k` elements whatever the options allow.", greatest=True
)
approx_min_k = _extremes("approx_min_k", "`approx_max_k` for the least elements.", greatest=False)
