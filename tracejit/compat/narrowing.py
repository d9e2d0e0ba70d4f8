"""JAX's 32-bit mode, applied where the user's code calls the libraries.

The libraries count positions in int64 and take some steps in float64, so they run unchanged. What
goes in and what comes out is narrowed, which leaves the user's code with no 64-bit array to see.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.compat import promotion
from tracejit.compat.sharding import require_one_device
from tracejit.numpy.operands import cast
from tracejit.runtime.settings import changed, config
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import narrowed_numpy
from tracejit.trace.boundary import run_checked
from tracejit.trace.dtypes import NARROWER
from tracejit.trace.errors.warnings import warn

_NUMPY = (np.ndarray, np.generic)
_DTYPE_PARAMETERS = ("dtype", "new_dtype", "preferred_element_type")


def narrowed_dtype(dtype: np.dtype) -> np.dtype:
    return NARROWER.get(dtype, dtype) if config.narrow_inputs else dtype


def _requested_dtype(name: str, given: Any) -> Any:
    """A `dtype=` argument in 32 bits. Like JAX, it warns if that is not what the user spelled out."""
    if given is None or not config.narrow_inputs:
        return given
    try:
        dtype = dtypes.canonical(given)
    except TypeError:
        return given  # the function has its own message
    if dtype in NARROWER and not any(given is python for python in (int, float, complex)):
        warn(
            f"{name}: dtype {dtype} was requested, but becomes {NARROWER[dtype]} in JAX's 32-bit mode. "
            'Call jax.config.update("jax_enable_x64", True), or set JAX_ENABLE_X64=1.'
        )
    return NARROWER.get(dtype, given)


def narrowed_operand(x: Any) -> Any:
    return narrowed_numpy(x) if isinstance(x, _NUMPY) and x.dtype in NARROWER and config.narrow_inputs else x


def _is_weak_float(x: Any) -> bool:
    if isinstance(x, Array):
        return x.weak_type and x.dtype not in dtypes.INTEGER
    return isinstance(x, float | complex) or (type(x) in (list, tuple) and any(map(_is_weak_float, x)))


def _is_strong(x: Any) -> bool:
    return not x.weak_type if isinstance(x, Array) else isinstance(x, _NUMPY)


def narrowed_result(x: Any, operands: Sequence[Any] = ()) -> Any:
    """An array, or a tuple or list of them, with no 64-bit dtype."""
    if isinstance(x, Array):
        if x.type.dtype not in NARROWER or not config.narrow_inputs:
            return x
        weak = x.weak_type
        if weak and x.dtype not in dtypes.INTEGER and any(map(_is_strong, operands)):
            weak = any(map(_is_weak_float, operands))  # in JAX a float made from strong integers is strong
        return cast(x, NARROWER[x.dtype], weak)
    if isinstance(x, tuple | list):
        parts = [narrowed_result(part, operands) for part in x]
        if any(new is not old for new, old in zip(parts, x)):
            return getattr(type(x), "_make", type(x))(parts)
    return x


@functools.cache
def _dtype_position(function: Callable[..., Any]) -> int:
    """Where the function takes a dtype among its positional arguments; past the end of any if nowhere."""
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name in _DTYPE_PARAMETERS and parameter.kind is not parameter.KEYWORD_ONLY:
            return position
    return sys.maxsize


def _narrowed_keywords(function: Callable[..., Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    name = function.__name__
    if "out_sharding" not in getattr(getattr(function, "__signature__", None), "parameters", ()):
        require_one_device(name, "out_sharding", kwargs.pop("out_sharding", None))
    return {
        key: _requested_dtype(name, value) if key in _DTYPE_PARAMETERS else narrowed_operand(value)
        for key, value in kwargs.items()
    }


def narrowed_call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call of the user's, with its operands, its `dtype=` and its result in 32 bits."""
    operands, position = list(map(narrowed_operand, args)), _dtype_position(function)
    if position < len(operands):
        operands[position] = _requested_dtype(function.__name__, operands[position])
    if not changed.isdisjoint(promotion.SETTINGS):
        promotion.check_promotion(function.__name__, operands)
    if kwargs:
        kwargs = _narrowed_keywords(function, kwargs)
    return narrowed_result(run_checked(function, tuple(operands), kwargs), operands)
