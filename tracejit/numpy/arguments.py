"""Checking the arguments that are not arrays: axes, shapes and options.

Throughout the libraries, `name` is the public function that an error should blame, and `role` the argument.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.primitives.views import Axes
from tracejit.trace.array import Array
from tracejit.trace.errors import ConcretizationTypeError, located
from tracejit.trace.sizes import as_size
from tracejit.trace.types import Shape

Axis = int | Sequence[int] | None


def static_int(name: str, value: Any, role: str) -> int:
    """`value` as a Python int, or a dynamic size. A tracer is accepted only if its value is known now."""
    try:
        return as_size(value)
    except ConcretizationTypeError:
        raise
    except TypeError:
        raise located(TypeError, f"{name}: expected an integer as {role}, but got {value!r}.") from None


def is_sequence(value: Any) -> bool:
    if isinstance(value, Array | np.ndarray):
        return value.ndim > 0
    return isinstance(value, tuple | list | range)


def static_ints(name: str, values: Any, role: str) -> tuple[int, ...]:
    """One integer or any iterable of them, such as another library's shape, as a tuple."""
    is_many = is_sequence(values) or (
        hasattr(values, "__iter__") and not isinstance(values, Array | np.ndarray | str | bytes)
    )
    return tuple([static_int(name, value, role) for value in (values if is_many else (values,))])


def static_shape(name: str, shape: Any) -> Shape:
    sizes = static_ints(name, shape, "a size")
    if any(size < 0 for size in sizes):
        raise located(ValueError, f"{name}: expected sizes that are not negative, but got {sizes}.")
    return sizes


def one_axis(name: str, axis: Any, ndim: int) -> int:
    """An axis of an array of rank `ndim`, checked and made non-negative."""
    axis = int(static_int(name, axis, "an axis"))
    if not -ndim <= axis < ndim:
        valid = f"an axis from {-ndim} to {ndim - 1}" if ndim else "no axis for a scalar"
        raise located(np.exceptions.AxisError, f"{name}: expected {valid}, but got axis {axis}.")
    return axis % ndim


def several_axes(name: str, axis: Axis, ndim: int) -> tuple[int, ...]:
    """Distinct non-negative axes, in the order given. None means all of them."""
    if axis is None:
        return tuple(range(ndim))
    axes = tuple([one_axis(name, given, ndim) for given in static_ints(name, axis, "an axis")])
    if len(set(axes)) != len(axes):
        raise located(ValueError, f"{name}: expected distinct axes, but got {axis}.")
    return axes


def require_choice(name: str, role: str, value: Any, choices: Sequence[Any]) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise located(ValueError, f"{name}: expected {role} to be one of {listed}, but got {value!r}.")


def require_rank(name: str, x: Array, least: int) -> None:
    if x.ndim < least:
        axes = "one axis" if least == 1 else f"{least} axes"
        raise located(ValueError, f"{name}: expected an array with at least {axes}, but got {x.type}.")


def refuse_out(name: str, out: Any) -> None:
    if out is not None:
        raise located(TypeError, f"{name}: arrays are immutable, so out= must be None. Use the result.")


def sorted_axes(name: str, axis: Axis, x: Array) -> Axes:
    return tuple(sorted(several_axes(name, axis, x.ndim)))
