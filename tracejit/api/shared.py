"""Shared variables: variables that are read and set whole, and have no leaves in a pytree."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.api.variables import NotAnArray, as_value, held_on, load, store, strong
from tracejit.runtime.devices import Device
from tracejit.trace.array import Array
from tracejit.trace.boundary import public_methods
from tracejit.trace.errors import located
from tracejit.trace.pytrees import registry
from tracejit.trace.tracing.tracer import current_trace


@public_methods()
class Shared(NotAnArray):
    """A variable that holds an array. Make one with `tracejit.shared`.

    In a pytree it is a container with no leaves, so transforms and `tree.map` pass it on as it is.
    """

    __slots__ = ()
    noun, how_to_read = "shared variable", "Read it with .get_value()."

    def __init__(self, value: Any) -> None:
        trace = current_trace.get()
        if trace is not None:
            raise located(
                TypeError,
                f"shared: a variable cannot be made inside {trace.name}, which does not run once for each "
                "call. Make it outside, and call set_value inside, or use new_ref.",
            )
        super().__init__()
        array = as_value(value, "shared")
        self.held = held_on(None, array if isinstance(value, np.generic) else strong(array))

    @property
    def device(self) -> Device:
        return self.held.device

    def get_value(self) -> Array:
        """The value at this point of the program. It is not copied, and no later write changes it."""
        return load(self)

    def set_value(self, value: Any) -> None:
        """Make `value` the variable's value, on the variable's device. Python numbers take its dtype.

        The shape and the dtype may change only outside `jit`, loops and the other transforms.
        """
        array = strong(as_value(value, "set_value"), self.dtype)
        trace = current_trace.get()
        if trace is not None and array.type is not self.type:
            raise located(
                TypeError,
                f"set_value: the variable holds {self.type}, but got {array.type}. Its shape and dtype "
                f"cannot change inside {trace.name}. Convert the value, or set it outside.",
            )
        store(self, array)

    def __reduce__(self) -> tuple[Any, ...]:
        return Shared, (self.snapshot(),)

    def __repr__(self) -> str:
        return f"shared({self.type})"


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
