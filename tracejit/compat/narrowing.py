"""JAX's 32-bit mode, applied where the user's code calls the libraries.

The libraries count positions in int64 and take some steps in float64, so they run unchanged. What
goes in and what comes out is narrowed, which leaves the user's code with no 64-bit array to see.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.compat import promotion
from tracejit.compat.function_rules import counting, refusals
from tracejit.compat.result_types import (
    LAX_RULES,
    NUMPY_RULES,
    SCIPY_RULES,
    Call,
    Rule,
    each_array,
    from_integers,
)
from tracejit.compat.sharding import in_layout, require_one_device
from tracejit.numpy.operands import cast
from tracejit.runtime.settings import changed, config
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.conversion import narrowed_numpy
from tracejit.trace.boundary import Hook, call_user, run_checked
from tracejit.trace.dtypes import NARROWER
from tracejit.trace.errors.warnings import warn
from tracejit.trace.tracing.tracer import Filled, Tracer

_NUMPY = (np.ndarray, np.generic)
_DTYPE_PARAMETERS = ("dtype", "new_dtype", "preferred_element_type")
_PLAIN = frozenset({Concrete, Filled, Tracer, bool, float, int, slice, str, type(None), type(...)})
"""The commonest classes of arguments that need no conversion."""
_LIKE_NUMPY = ("tracejit.nn", "tracejit.numpy", "tracejit.scipy.special")
_ON_ARRAYS = (
    *_LIKE_NUMPY,
    "tracejit.compat.spellings",
    "tracejit.random",
    "tracejit.scipy.linalg",
    "tracejit.scipy.stats",
)
_TABLES = (
    (_LIKE_NUMPY, NUMPY_RULES),
    ("tracejit.lax", LAX_RULES),
    ("tracejit.numpy", counting.RULES),
    ("tracejit.numpy", refusals.RULES),
    (("tracejit.scipy.fft", "tracejit.scipy.linalg", "tracejit.scipy.signal"), SCIPY_RULES),
)
"""The rules for the functions of each package."""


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


def _converted(x: Any) -> Any:
    """An operand of a NumPy function: an object with `__jax_array__`, also in a list, becomes that array."""
    cls = type(x)
    if cls is list or cls is tuple:
        return x if _PLAIN.issuperset(map(type, x)) else cls(map(_converted, x))
    method = None if cls in _PLAIN else getattr(cls, "__jax_array__", None)
    return x if method is None else call_user(method, x)


def _narrowed_array(x: Array) -> Array:
    return cast(x, NARROWER[x.type.dtype], x.weak_type) if x.type.dtype in NARROWER else x


def narrowed_result(x: Any, operands: Sequence[Any] = ()) -> Any:
    """An array, or a tuple or list of them, with no 64-bit dtype. `operands` are all it was computed from."""
    if isinstance(x, Array):
        if x.type.dtype not in NARROWER:
            return x
        x = from_integers(x, operands) if x.weakness and operands else x
        return _narrowed_array(x) if config.narrow_inputs else x
    return each_array(functools.partial(narrowed_result, operands=operands), x)


class _Treatment(NamedTuple):
    dtype_position: int
    """Where the function takes a dtype among its positional arguments; past the end of any if nowhere."""
    takes_arrays: bool
    """Whether its operands are arrays and numbers, and never pytrees."""
    rules: Sequence[Rule]


@functools.cache
def _treatment(function: Callable[..., Any]) -> _Treatment:
    parameters = enumerate(inspect.signature(function).parameters.values())
    positions = [n for n, x in parameters if x.name in _DTYPE_PARAMETERS and x.kind is not x.KEYWORD_ONLY]
    module = function.__module__ or ""
    tables = [table for packages, table in _TABLES if module.startswith(packages)]
    rules = [rule for table in tables for rule in table.get(function.__name__, ())]
    takes_function = any(isinstance(x, int) for x in getattr(function, "callback_parameters", ()))
    takes_arrays = module.startswith(_ON_ARRAYS) and not takes_function  # by position, unlike einsum's hook
    return _Treatment(min(positions, default=sys.maxsize), takes_arrays, rules)


def _takes_out_sharding(function: Callable[..., Any]) -> bool:
    return "out_sharding" in getattr(getattr(function, "__signature__", None), "parameters", ())


def _narrowed_keywords(function: Callable[..., Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    name = function.__name__
    return {
        key: _requested_dtype(name, value) if key in _DTYPE_PARAMETERS else narrowed_operand(value)
        for key, value in kwargs.items()
    }


def narrowed_call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call of the user's, with its operands, its `dtype=` and its result in 32 bits."""
    if "out_sharding" in kwargs and not _takes_out_sharding(function):
        name, others = function.__name__, dict(kwargs)
        require_one_device(name, "out_sharding", sharding := others.pop("out_sharding"))
        return in_layout(name, narrowed_call(function, args, others), sharding)
    position, takes_arrays, rules = _treatment(function)
    operands = list(args)
    if not _PLAIN.issuperset(map(type, args)):
        operands = list(map(narrowed_operand, map(_converted, args) if takes_arrays else args))
    if position < len(operands):
        operands[position] = _requested_dtype(function.__name__, operands[position])
    if not changed.isdisjoint(promotion.SETTINGS):
        promotion.check_promotion(function.__name__, operands)
    if kwargs:
        given = {key: _converted(x) for key, x in kwargs.items()} if takes_arrays else kwargs
        kwargs = _narrowed_keywords(function, given)
    if rules:
        call: Call = functools.partial(_plain_call, function, takes_arrays)
        for rule in rules:
            call = functools.partial(rule, call)
        return narrowed_result(call(operands, kwargs))
    return _plain_call(function, takes_arrays, operands, kwargs)


function_rules = Hook(narrowed_call)
"""The interceptor of the functions of `jax` that make arrays."""


def _plain_call(
    function: Callable[..., Any], takes_arrays: bool, args: list[Any], kwargs: dict[str, Any]
) -> Any:
    result = run_checked(function, tuple(args), kwargs)
    if isinstance(result, Array) and result.type.dtype not in NARROWER:
        return result
    return narrowed_result(result, [*args, *kwargs.values()] if takes_arrays else ())
