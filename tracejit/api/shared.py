"""Shared variables: the one kind of value that changes."""

from __future__ import annotations

import os
import threading
import weakref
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
from tracejit.trace.pytrees import registry
from tracejit.trace.tracing.tracer import current_trace
from tracejit.trace.types import ArrayType, Shape


def _as_array(value: Any, operation: str) -> Array:
    """Nested lists of Python numbers are weak, as the numbers are."""
    if isinstance(value, list | tuple):
        is_plain = set(map(type, samples(operation, value))) <= {int, float, complex}
        array = to_input(np.array(value), operation)
        return array.with_weak_type(is_plain and array.dtype != dtypes.UINT64)
    return to_input(value, operation)


def _strong(x: Array, preferred: np.dtype | None = None) -> Array:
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


def _on(device: Device | None, x: Array) -> Concrete:
    if not isinstance(x, Concrete) or x.is_deleted():  # a leaked tracer and a donated array raise here
        x = Concrete(x.to_numpy(), x.type)
    return device_put(x, device).pin()


@public_methods()
class Shared:
    """A variable that holds an array. Make one with `tracejit.shared`.

    In a pytree it is a container with no leaves, so transforms and `tree.map` pass it on as it is.
    """

    __slots__ = ("__weakref__", "held", "lock")

    def __init__(self, value: Any) -> None:
        trace = current_trace.get()
        if trace is not None:
            raise located(
                TypeError,
                f"shared: a variable cannot be made inside {trace.name}, which does not run once for each "
                "call. Make it outside, and call set_value inside.",
            )
        array = _as_array(value, "shared")
        self.held = _on(
            None, array.with_weak_type(False) if isinstance(value, np.generic) else _strong(array)
        )
        """The value. This Array is never handed out, so its memory's reference count tells who else looks."""
        self.lock = threading.RLock()
        """Held by a compiled call that sets the variable."""
        _variables.add(self)

    @property
    def type(self) -> ArrayType:
        return self.held.type

    @property
    def shape(self) -> Shape:
        return self.held.shape

    @property
    def dtype(self) -> np.dtype:
        return self.held.dtype

    @property
    def ndim(self) -> int:
        return self.held.ndim

    @property
    def device(self) -> Device:
        return self.held.device

    def snapshot(self) -> Concrete:
        """The value outside every trace, without what a running trace has set."""
        with self.lock:
            return self.held.with_weak_type(False)

    def get_value(self) -> Array:
        """The value at this point of the program. It is not copied, and no later write changes it."""
        trace = current_trace.get()
        return self.snapshot() if trace is None else trace.read(self).with_weak_type(False)

    def set_value(self, value: Any) -> None:
        """Make `value` the variable's value, on the variable's device. Python numbers take its dtype.

        The shape and the dtype may change only outside `jit`, loops and the other transforms.
        """
        array = _strong(_as_array(value, "set_value"), self.dtype)
        trace = current_trace.get()
        if trace is None:
            with self.lock:
                self.held = _on(committed_device([self.held]), array)
        elif array.type is not self.type:
            raise located(
                TypeError,
                f"set_value: the variable holds {self.type}, but got {array.type}. Its shape and dtype "
                f"cannot change inside {trace.name}. Convert the value, or set it outside.",
            )
        else:
            trace.write(self, array)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise located(TypeError, "expected an array, but got a shared variable. Read it with .get_value().")

    __array__ = __neg__ = __abs__ = __float__ = __int__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _refuse
    __rmatmul__ = _refuse

    def __bool__(self) -> bool:
        raise located(TypeError, "bool(): a shared variable has no truth value. Read it with .get_value().")

    def __reduce__(self) -> tuple[Any, ...]:
        return Shared, (self.snapshot(),)

    def __repr__(self) -> str:
        return f"shared({self.type})"


_variables: weakref.WeakSet[Shared] = weakref.WeakSet()


def _unlock_in_child() -> None:
    """A call that another thread was making never ends here, and so sets nothing."""
    for variable in _variables:
        if variable.lock.acquire(blocking=False):
            variable.lock.release()
        else:
            variable.lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock_in_child)
registry.register(
    "shared", Shared, lambda variable: ((), variable, None), lambda variable, children: variable
)


def shared(value: Any) -> Shared:
    """A variable with `get_value()` and `set_value(x)`, which work eagerly and under every transform.

    It starts with a copy of `value`, on that array's device. A jitted function reads it anew at each
    call, without compiling again, and updates it in place when nothing else holds the old value.
    A value that was read earlier never changes, and a call that raises sets nothing.
    """
    return Shared(value)
