"""Sorting several arrays together, and finding the greatest elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit.numpy.arguments import one_axis, static_int
from tracejit.numpy.indexing.selection import take_in_bounds
from tracejit.numpy.operands import ArrayLike
from tracejit.numpy.sort_primitives.declarations import sort_together, top_positions
from tracejit.primitives.views import move_axis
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
