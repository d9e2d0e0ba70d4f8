"""Tracers that stand for Python and NumPy scalars.

As operands those are weak arrays like any other, but a constructor such as `array([a, b])` gives them strong
dtypes. It must do the same when they are the arguments of a transformed function.
"""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.tracing.tracer import Tracer, current_trace


class Origin(enum.IntEnum):
    """What a scalar is in the plain call. An operator's result has the greater origin of its operands."""

    PYTHON = 1
    DIFFERENTIATED = 2
    """A Python number that is being differentiated, which keeps its double precision."""
    NUMPY = 3


_ORIGINS: dict[type, Origin] = {
    **dict.fromkeys((bool, int, float, complex), Origin.PYTHON),
    **dict.fromkeys((np.int64, np.float64, np.complex128), Origin.NUMPY),
}


class TracedScalar(Tracer):
    """A scalar argument that was no Array, or the result of Python's operators on those and on numbers."""

    __slots__ = ("origin",)
    origin: Origin


def origin_of(x: Any) -> Origin | None:
    """None for anything but a Python number or a weak NumPy scalar, traced or not."""
    return x.origin if type(x) is TracedScalar else _ORIGINS.get(type(x))


def standing_for(x: Array, *sources: Any, least: Origin = Origin.PYTHON) -> Array:
    """`x` as a TracedScalar, if all that it was made from are scalars."""
    origin = least
    for source in sources:
        if (found := origin_of(source)) is None:
            return x
        origin = max(origin, found)
    if not isinstance(x, Tracer) or not (x.weakness or (x.dtype == dtypes.BOOL and origin != Origin.NUMPY)):
        return x
    scalar = TracedScalar(x.builder, x.atom, x.weakness)
    scalar.origin = origin
    return scalar


def note_origin_matters() -> None:
    """The current trace would record something else for scalar arguments of other origins."""
    if (trace := current_trace.get()) is not None:
        trace.depends_on_origins = True


def example_of(x: Any) -> Any:
    """What a constructor infers its dtype from: for a TracedScalar, a value like that of the plain call."""
    if not isinstance(x, Tracer) or x.weakness is not True or x.shape:
        return x
    note_origin_matters()
    if type(x) is not TracedScalar:
        return x
    if x.origin is Origin.DIFFERENTIATED and x.dtype in dtypes.INEXACT:
        return x.with_weak_type(dtypes.FROM_INTEGERS)
    zero = x.dtype.type(0)
    return zero if x.origin is Origin.NUMPY else zero.item()
