"""Sums and extrema that ignore NaN. Unlike NumPy's, they do not warn when every element is NaN."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.numpy.arguments import Axis
from tracejit.numpy.elementwise import logic
from tracejit.numpy.operands import ArrayLike, constant
from tracejit.numpy.reducing import reductions
from tracejit.primitives.elementwise import select
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array


def _nan_replaced(name: str, a: Any, value: float) -> Array:
    x = to_array(a, name)
    return select(x != x, constant(value, x), x) if x.dtype in dtypes.INEXACT else x


def nansum(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """`sum`, with NaN as 0."""
    return reductions.sum(_nan_replaced("nansum", a, 0), axis, dtype, out, keepdims, initial, where)


def nanprod(
    a: ArrayLike,
    axis: Axis = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """`prod`, with NaN as 1."""
    return reductions.prod(_nan_replaced("nanprod", a, 1), axis, dtype, out, keepdims, initial, where)


def nancumsum(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
    """`cumsum`, with NaN as 0."""
    return reductions.cumsum(_nan_replaced("nancumsum", a, 0), axis, dtype, out)


def nancumprod(a: ArrayLike, axis: int | None = None, dtype: Any = None, out: None = None) -> Array:
    """`cumprod`, with NaN as 1."""
    return reductions.cumprod(_nan_replaced("nancumprod", a, 1), axis, dtype, out)


def _nan_if_all_nan(extreme: Array, a: Any, axis: Axis, keepdims: bool, initial: Any) -> Array:
    if initial is not None or extreme.dtype not in dtypes.INEXACT:
        return extreme
    return select(logic.isnan(a).all(axis, keepdims=keepdims), constant(np.nan, extreme), extreme)


def nanmax(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The greatest element that is not NaN, or NaN if there is none."""
    extreme = reductions.max(_nan_replaced("nanmax", a, -np.inf), axis, out, keepdims, initial, where)
    return _nan_if_all_nan(extreme, a, axis, keepdims, initial)


def nanmin(
    a: ArrayLike,
    axis: Axis = None,
    out: None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The least element that is not NaN, or NaN if there is none."""
    extreme = reductions.min(_nan_replaced("nanmin", a, np.inf), axis, out, keepdims, initial, where)
    return _nan_if_all_nan(extreme, a, axis, keepdims, initial)


def _arg_extreme(
    extreme: Callable[..., Array], a: Any, axis: int | None, out: None, keepdims: bool | None
) -> Array:
    found = a == extreme(a, axis, out, keepdims=True)
    return logic.where(found.any(axis, keepdims=bool(keepdims)), found.argmax(axis, keepdims=keepdims), -1)


def nanargmax(a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
    """The index of the greatest element that is not NaN. If there is none it is -1, where NumPy raises."""
    return _arg_extreme(nanmax, a, axis, out, keepdims)


def nanargmin(a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None) -> Array:
    """The index of the least element that is not NaN. If there is none it is -1, where NumPy raises."""
    return _arg_extreme(nanmin, a, axis, out, keepdims)
