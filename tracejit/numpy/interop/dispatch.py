"""What NumPy's own functions do when they are given an Array.

On a tracer they become their namesakes in this library. On arrays with data they stay NumPy's, and give
NumPy's results, so that code which goes on to write to a result still works.
"""

from __future__ import annotations

import collections
import functools
import sys
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from tracejit.numpy.conversion import asarray, astype
from tracejit.numpy.namespace import counterparts
from tracejit.numpy.reducing import reductions
from tracejit.primitives.views import reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import is_foreign, scalar_type
from tracejit.trace.arrays.scalars import Origin, standing_for
from tracejit.trace.errors import CANNOT_WRITE, ConcretizationTypeError, located
from tracejit.trace.tracing.tracer import Tracer

_SEQUENCES = (list, tuple, collections.deque)
_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
_OPERATORS = _COMPARISONS | {
    *(np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder, np.divmod, np.power),
    *(np.matmul, np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift),
}
_UFUNC_REDUCTIONS: dict[tuple[np.ufunc, str], Callable[..., Array]] = {
    (np.add, "reduce"): reductions.sum,
    (np.multiply, "reduce"): reductions.prod,
    (np.maximum, "reduce"): reductions.max,
    (np.minimum, "reduce"): reductions.min,
    (np.logical_and, "reduce"): reductions.all,
    (np.logical_or, "reduce"): reductions.any,
    (np.add, "accumulate"): reductions.cumsum,
    (np.multiply, "accumulate"): reductions.cumprod,
}
_READS_NO_DATA = {np.shape, np.ndim, np.size, np.iscomplexobj, np.isrealobj, np.result_type, np.can_cast}
_CONSTRUCTORS = {np.array, np.asarray, np.arange, np.empty, np.zeros, np.ones, np.full, np.eye, np.identity}
"""These are dispatched only by `like=`, which asks for an Array."""
_WRITERS = {"copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}
"""These write to their first argument. Their namesakes here return a new array instead."""
_OUR_NAMES = {"psi": "digamma"}
_OUR_KEYWORDS: dict[Any, dict[str, str]] = {np.clip: {"a_min": "min", "a_max": "max"}}
_NDARRAY = np.empty(0)
"""Its `__array_function__` runs NumPy's own implementation, with no more dispatch."""


@functools.lru_cache(maxsize=1024)
def namesake(function: Any) -> Any:
    """Our version of a function of NumPy or of `scipy.special`, or None."""
    name = function.__name__
    for library, ours in counterparts.items():
        if getattr(sys.modules.get(library), name, None) is function:
            return getattr(ours, _OUR_NAMES.get(name, name), None)
    return None


def _holds_tracer(x: Any) -> bool:
    return any(map(_holds_tracer, x)) if isinstance(x, _SEQUENCES) else isinstance(x, Tracer)


def _replaced(x: Any, replace: Callable[[Array], np.ndarray]) -> Any:
    if isinstance(x, Array):
        return replace(x)
    if isinstance(x, _SEQUENCES):
        parts = [_replaced(part, replace) for part in x]
        return tuple(parts) if isinstance(x, tuple) else parts
    return x


def _without_data(x: Array) -> np.ndarray:
    return np.ndarray(x.shape, x.dtype, bytes(x.itemsize), strides=(0,) * x.ndim)


def _for_numpy(name: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The arguments with a read-only view for each Array. A tracer must be one whose value is known."""
    outputs = kwargs.get("out")
    if any(isinstance(x, Array) for x in (outputs if isinstance(outputs, tuple) else (outputs,))):
        raise located(
            TypeError, f"{name}: out= must be a NumPy array, as an Array is immutable. Use the result."
        )
    try:
        return _replaced(args, np.asarray), {key: _replaced(x, np.asarray) for key, x in kwargs.items()}
    except ConcretizationTypeError as error:
        reason = (
            "cannot write a traced value to a NumPy array. Remove out=, and use the result"
            if outputs is not None
            else CANNOT_WRITE
            if name.endswith(".at") or name in _WRITERS
            else "this call has no traced form. Use tracejit.numpy, or wrap it in tracejit.pure_callback"
        )
        raise type(error)(f"{name}: {reason}.\n{error}") from None


def as_operand(x: Any) -> Any:
    return x if isinstance(x, Array | np.ndarray) or scalar_type(x) else asarray(x)


def is_reflected_operator(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> bool:
    """Whether this is how NumPy spells `ndarray + Array`, which must agree with `Array + ndarray`."""
    first = inputs[0]
    return (
        ufunc in _OPERATORS
        and (type(first) is np.ndarray or isinstance(first, np.generic))
        and first.dtype.newbyteorder("=") in dtypes.ANY
    )


def is_traced_update(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Whether this is how NumPy spells `ndarray += tracer`, and the like. `@=` adds `axes`."""
    return (
        method == "__call__"
        and options.keys() - {"axes"} == {"out"}
        and options["out"][0] is inputs[0]
        and isinstance(inputs[-1], Tracer)
        and ufunc not in _COMPARISONS
        and ufunc.nout == 1
        and is_reflected_operator(ufunc, inputs)
    )


def _traced_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """The result in this library, or None if the call has no counterpart here."""
    if (ufunc, method) in _UFUNC_REDUCTIONS and "out" not in options:
        given = {key: x for key, x in options.items() if key != "dtype" or x is not None}
        return _UFUNC_REDUCTIONS[ufunc, method](as_operand(inputs[0]), **{"axis": 0, **given})
    function = namesake(ufunc)
    allowed = {"dtype", "axis"} if ufunc.signature else {"dtype"}
    if function is None or method not in ("__call__", "outer") or options.keys() - allowed:
        return None
    dtype = options.get("dtype")
    operands = [as_operand(x) if dtype is None else asarray(x, dtype) for x in inputs]
    if method == "outer":
        first = asarray(operands[0])
        operands[0] = reshaped(first, first.shape + (1,) * np.ndim(operands[1]))
    result = function(*operands, **{key: x for key, x in options.items() if key != "dtype"})
    return astype(result, dtype) if dtype is not None and isinstance(result, Array) else result


def _has_own_ufuncs(x: Any) -> bool:
    """Whether this is an object that cannot become an array, and to which NumPy will turn next."""
    return hasattr(type(x), "__array_ufunc__") and not isinstance(x, Array | np.ndarray) and not is_foreign(x)


def array_ufunc(self: Array, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """`Array.__array_ufunc__`: run a ufunc, or one of its methods, that has an Array among its arguments."""
    if any(map(_has_own_ufuncs, inputs)):
        return NotImplemented
    if method == "__call__" and not options and is_reflected_operator(ufunc, inputs):
        first, second = inputs
        # NumPy makes a scalar an array before it compares it, which would lose its weakness.
        first = first[()] if ufunc in _COMPARISONS and not first.ndim else first
        return standing_for(namesake(ufunc)(first, second), first, second)
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    if method == "at" and isinstance(inputs[0], Array):
        raise located(TypeError, f"{name}: an Array is immutable. Write x = x.at[i].add(y), or the like.")
    if _holds_tracer((*inputs, *options.values())):
        result = _traced_ufunc(ufunc, method, inputs, options)
        if result is not None:
            return standing_for(result, *inputs, least=Origin.NUMPY)
    inputs, options = _for_numpy(name, inputs, options)
    return getattr(ufunc, method)(*inputs, **options)


def array_function(
    self: Array, function: Any, types: Collection[type], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """`Array.__array_function__`: run a NumPy function that has an Array among its arguments."""
    if function in _CONSTRUCTORS:
        return namesake(function)(*args, **{key: x for key, x in kwargs.items() if key != "order"})
    if function in _READS_NO_DATA:
        args, kwargs = (
            _replaced(args, _without_data),
            {k: _replaced(x, _without_data) for k, x in kwargs.items()},
        )
    else:
        traced = any(issubclass(kind, Tracer) for kind in types)
        if function is np.broadcast_arrays and any(isinstance(x, list) for x in args):
            traced = False  # Matplotlib's lists may hold None, which only NumPy takes
        writes = kwargs.get("out") is not None or function.__name__ in _WRITERS
        if traced and not writes and (ours := namesake(function)) is not None:
            keywords = _OUR_KEYWORDS.get(function, {})
            return ours(*args, **{keywords.get(key, key): x for key, x in kwargs.items() if key != "out"})
        args, kwargs = _for_numpy(function.__name__, args, kwargs)
    if all(issubclass(kind, Array) or kind is np.ndarray for kind in types):
        # Not dispatched again: an Array inside some other container would come back here for ever.
        return _NDARRAY.__array_function__(function, (np.ndarray,), args, kwargs)
    return function(*args, **kwargs)
