"""Calls that tracejit answers and JAX refuses, where the call is more likely a mistake than not."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tracejit.compat.result_types import Call, argument, dtype_of, rule_table
from tracejit.numpy.indexing.index_parsing import entries_of, parse
from tracejit.numpy.operands import shape_of
from tracejit.runtime.settings import config
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located


def _of_an_axis(name: str, call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    result = call(args, kwargs)
    if not shape_of(args[0]):
        raise located(ValueError, f"{name}: expected an array with an axis, but got a scalar.")
    return result


def _complex_variance(name: str, call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    result = call(args, kwargs)
    is_real = argument(args, kwargs, 2, "dtype") is not None and result.dtype not in dtypes.COMPLEX
    if is_real and dtype_of(argument(args, kwargs, 0, "a")) in dtypes.COMPLEX:
        raise located(
            ValueError,
            f"{name}: a real dtype= is ambiguous for complex numbers, whose imaginary parts NumPy would drop "
            "from the mean. Leave it out, and convert the result with .astype.",
        )
    return result


def _from_something(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    result = call(args, kwargs)
    if result.size and 0 in (shape := shape_of(argument(args, kwargs, 0, "a"))):
        raise located(IndexError, f"take: an array of shape {shape} has no element to take.")
    return result


def _scalar_in_vector(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """`row in matrix` would be true as soon as any one element matched."""
    if args[0].ndim != 1 or shape_of(args[1]):
        raise located(
            ValueError,
            f"in: expected a scalar and a vector, but got shapes {shape_of(args[1])} and {args[0].shape}. "
            "Compare them with ==, and reduce with .any() or .all().",
        )
    return call(args, kwargs)


def check_static_indices(x: Array, given: Any) -> None:
    """Under `jax_check_static_indices`, an integer that is out of bounds raises, instead of being clamped."""
    if config.static_indices != "check":
        return
    parts = given if isinstance(given, tuple) else (given,)
    static = {int(part) for part in parts if isinstance(part, int | np.integer)}
    index = parse(entries_of(given, x.shape), x.shape)
    for pick, size, axis in zip(index.picks, index.source, index.labels):
        if isinstance(pick, int) and pick in static and not -size <= pick < size:
            raise located(IndexError, f"index: {pick} is out of bounds for axis {axis} of {x.type}.")


def _checked_get(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if kwargs.get("mode") in (None, "promise_in_bounds"):
        check_static_indices(args[0].array, args[0].index)
    return call(args, kwargs)


RULES = rule_table(
    *[(functools.partial(_of_an_axis, name), name) for name in ("cumulative_prod", "cumulative_sum")],
    *[(functools.partial(_complex_variance, name), name) for name in ("nanstd", "nanvar", "std", "var")],
    (_from_something, "take"),
    (_scalar_in_vector, "_contains"),
    (_checked_get, "get"),
)
