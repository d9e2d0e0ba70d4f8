"""Reading and setting a variable's whole value: the mechanism under refs and shared variables."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from tracejit.api.devices import device_put
from tracejit.primitives.checks import require_weak_fit
from tracejit.primitives.elementwise import convert
from tracejit.runtime.devices import Device
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.arrays.placement import committed_device
from tracejit.trace.arrays.sources import samples
from tracejit.trace.boundary import public_methods
from tracejit.trace.errors import located
from tracejit.trace.tracing.state import Variable
from tracejit.trace.tracing.tracer import current_trace


def as_value(value: Any, operation: str) -> Array:
    """Nested lists of Python numbers are weak, as the numbers are."""
    if isinstance(value, list | tuple):
        is_plain = set(map(type, samples(operation, value))) <= {int, float, complex}
        array = to_input(np.array(value), operation)
        return array.with_weak_type(is_plain and array.dtype != dtypes.UINT64)
    return to_input(value, operation)


def strong(x: Array, preferred: np.dtype | None = None) -> Array:
    """A new Array for `x`. A weak one takes the `preferred` dtype if its kind allows, or else the default."""
    dtype = x.dtype
    if x.weakness:
        if preferred is not None and preferred != dtypes.KEY and dtypes.kind(dtype) <= dtypes.kind(preferred):
            dtype = preferred
        elif dtype in dtypes.INEXACT:
            dtype = dtypes.canonical(complex if dtype in dtypes.COMPLEX else float)
    if dtype != x.dtype:
        require_weak_fit(x, dtype)
        x = convert(x, dtype=dtype)
    return x.with_weak_type(False)


def held_on(device: Device | None, x: Array) -> Concrete:
    """An Array for a variable to hold."""
    if not isinstance(x, Concrete) or x.is_deleted():  # a leaked tracer and a donated array raise here
        x = Concrete(x.to_numpy(), x.type)
    return device_put(x.with_weak_type(False), device).pin()


def load(variable: Variable) -> Array:
    """The value at this point of the program."""
    trace = current_trace.get()
    if trace is None:
        return variable.snapshot()
    variable.require_usable(traced=True)
    return trace.read(variable).with_weak_type(False)


def store(variable: Variable, value: Array) -> None:
    """Set the value, on the variable's device. In a trace it must have the variable's type."""
    trace = current_trace.get()
    with variable.lock:
        variable.require_usable(traced=trace is not None)
        if trace is None:
            variable.held = held_on(committed_device([variable.held]), value)
            return
    trace.write(variable, value.with_weak_type(False))


@public_methods()
class NotAnArray(Variable):
    """A variable that says how to read it, wherever it is used as an array."""

    __slots__ = ()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise located(TypeError, f"expected an array, but got a {self.noun}. {self.how_to_read}")

    __array__ = __neg__ = __abs__ = __float__ = __int__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _refuse
    __rmatmul__ = _refuse

    def __bool__(self) -> bool:
        raise located(TypeError, f"bool(): a {self.noun} has no truth value. {self.how_to_read}")
