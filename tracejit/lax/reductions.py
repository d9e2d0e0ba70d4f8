"""Reductions along axes, which keep the dtype of their operand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracejit.numpy.arguments import one_axis
from tracejit.numpy.operands import ArrayLike, cast
from tracejit.numpy.reducing import reductions
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located


def _reduction(name: str, combine: str, doc: str) -> Callable[..., Array]:
    def apply(operand: ArrayLike, axes: Sequence[int]) -> Array:
        x, along = reductions.operand_and_axes(name, operand, axes)
        if combine in ("max", "min") and x.dtype in dtypes.COMPLEX:
            return (reductions.max if combine == "max" else reductions.min)(x, along)
        return reductions.reduce(name, combine, x, along)

    apply.__name__, apply.__qualname__, apply.__doc__ = name, name, doc
    return apply


reduce_sum = _reduction("reduce_sum", "add", "The sum along axes. Integers keep their dtype.")
reduce_prod = _reduction("reduce_prod", "mul", "The product along axes. Integers keep their dtype.")
reduce_max = _reduction("reduce_max", "max", "The greatest element along axes, or the dtype's least if none.")
reduce_min = _reduction("reduce_min", "min", "The least element along axes, or the dtype's greatest if none.")


def _position(
    name: str, find: Callable[..., Array], operand: ArrayLike, axis: int, index_dtype: Any
) -> Array:
    x, dtype = to_array(operand, name, borrow=True), dtypes.canonical(index_dtype, name)
    if dtype not in dtypes.INTEGER:
        raise located(TypeError, f"{name}: expected an integer dtype as index_dtype, but got {dtype}.")
    return cast(find(x, one_axis(name, axis, x.ndim)), dtype)


def argmax(operand: ArrayLike, axis: int, index_dtype: Any) -> Array:
    """The position of the first greatest element along an axis, or of the first NaN."""
    return _position("argmax", reductions.argmax, operand, axis, index_dtype)


def argmin(operand: ArrayLike, axis: int, index_dtype: Any) -> Array:
    """The position of the first least element along an axis, or of the first NaN."""
    return _position("argmin", reductions.argmin, operand, axis, index_dtype)
