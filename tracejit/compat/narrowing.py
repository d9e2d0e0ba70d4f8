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

from tracejit.compat.sharding import require_one_device
from tracejit.numpy.interop import dispatch
from tracejit.numpy.operands import cast
from tracejit.runtime.settings import config
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import narrowed_numpy
from tracejit.trace.boundary import pause_for, shorten
from tracejit.trace.dtypes import NARROWER
from tracejit.trace.errors.source_lines import PACKAGE_FILES
from tracejit.trace.errors.warnings import warn
from tracejit.trace.observation import pausable
from tracejit.trace.tracing.tracer import Tracer, is_tracer

_NUMPY = (np.ndarray, np.generic)
_DTYPE_PARAMETERS = ("dtype", "new_dtype", "preferred_element_type")


def narrowed_dtype(dtype: np.dtype) -> np.dtype:
    return NARROWER.get(dtype, dtype) if config.narrow_inputs else dtype


def _requested(name: str, given: Any) -> Any:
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


def _operand(x: Any) -> Any:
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


def _is_library(depth: int) -> bool:
    """Whether the code this many calls above the caller is tracejit's own."""
    return sys._getframe(depth + 1).f_code.co_filename.startswith(PACKAGE_FILES)


def _dtype_position(function: Callable[..., Any]) -> int:
    """Where the function takes a dtype among its positional arguments; past the end of any if nowhere."""
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name in _DTYPE_PARAMETERS and parameter.kind is not parameter.KEYWORD_ONLY:
            return position
    return sys.maxsize


def _narrow_keywords(name: str, function: Callable[..., Any], kwargs: dict[str, Any]) -> None:
    if "out_sharding" not in getattr(getattr(function, "__signature__", None), "parameters", ()):
        require_one_device(name, "out_sharding", kwargs.pop("out_sharding", None))
    for key, value in kwargs.items():
        kwargs[key] = _requested(name, value) if key in _DTYPE_PARAMETERS else _operand(value)


def narrowing(function: Callable[..., Any], *, shared: bool = False) -> Callable[..., Any]:
    """`function` under JAX's rules. A `shared` one is left as it is for calls from the libraries."""
    name, position = getattr(function, "__name__", "call"), _dtype_position(function)

    @functools.wraps(function)
    def narrowed(*args: Any, **kwargs: Any) -> Any:
        if shared and _is_library(1):
            return function(*args, **kwargs)
        hook = pause_for(args, kwargs) if pausable else None
        try:
            operands = list(map(_operand, args))
            if position < len(operands):
                operands[position] = _requested(name, operands[position])
            if kwargs:
                _narrow_keywords(name, function, kwargs)
            return narrowed_result(function(*operands, **kwargs), operands)
        except Exception as error:
            shorten(error)
            raise
        finally:
            if hook is not None:
                sys.settrace(hook)

    return narrowed


def narrow_methods(cls: type, exempt: Sequence[str] = ()) -> None:
    """Put the methods of a class under JAX's rules, in place."""
    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method) and name not in ("__init__", "__repr__", *exempt):
            setattr(cls, name, narrowing(method, shared=True))


def narrow_numpy_calls() -> None:
    """Narrow the Arrays that NumPy's functions return. Only an operator narrows its operands too."""

    def finish(result: Any, operands: Sequence[Any]) -> Any:
        return result if _is_library(2) else narrowed_result(result, operands)

    def array_ufunc(self: Array, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        # As in JAX, `ndarray += tracer` is `ndarray = ndarray + tracer`, whoever else holds the array.
        if options and is_tracer(inputs[-1]) and dispatch.is_augmented_assignment(sys._getframe(1)):
            options = {}
        if not options and method == "__call__" and dispatch.is_reflected_operator(ufunc, inputs):
            inputs = inputs if _is_library(1) else tuple(map(_operand, inputs))
        return finish(dispatch.array_ufunc(self, ufunc, method, *inputs, **options), inputs)

    def array_function(self: Array, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return finish(dispatch.array_function(self, function, types, args, kwargs), args)

    Array.__array_ufunc__ = Tracer.__array_ufunc__ = array_ufunc  # type: ignore[attr-defined]
    Array.__array_function__ = array_function  # type: ignore[attr-defined]
