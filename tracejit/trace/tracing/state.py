"""Variables, which are refs and shared variables, and what a trace knows of them.

They never enter the IR: only their values do.
"""

from __future__ import annotations

import dataclasses
import os
import threading
import weakref
from typing import Any, ClassVar

from tracejit.trace.array import Array, Concrete
from tracejit.trace.ir.program import Var
from tracejit.trace.types import ArrayType, Shape


class Variable:
    """The one kind of value that changes."""

    __slots__ = ("__weakref__", "held", "home", "lock")

    noun: ClassVar[str]
    """What messages call it."""
    how_to_read: ClassVar[str]
    """The advice for one that is given in place of an array."""

    held: Concrete
    """The value. This Array is never handed out, so its memory's reference count tells who else looks."""

    def __init__(self, home: Any = None) -> None:
        self.home = home
        """The trace that it was made in. That holds its value, and then it has no `held`."""
        self.lock = threading.RLock()
        """Held by a compiled call that sets the variable."""
        _variables.add(self)

    @property
    def type(self) -> ArrayType:
        return self.held.type

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> Any:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    def require_usable(self, traced: bool) -> None:
        """Raise if it has no value any more, or has none outside a trace."""

    def snapshot(self) -> Concrete:
        """The value outside every trace, without what a running trace has set."""
        with self.lock:
            self.require_usable(traced=False)
            return self.held.with_weak_type(False)


_variables: weakref.WeakSet[Variable] = weakref.WeakSet()


def _unlock_in_child() -> None:
    """A call that another thread was making never ends here, and so sets nothing."""
    for variable in _variables:
        if variable.lock.acquire(blocking=False):
            variable.lock.release()
        else:
            variable.lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock_in_child)


@dataclasses.dataclass
class State:
    """The variables that one trace has met."""

    writable: bool = False
    """Whoever runs the Program stores what it sets."""
    repeated: bool = False
    """The Program runs again when the values have changed, so each is an input of its own."""
    values: dict[Variable, Array] = dataclasses.field(default_factory=dict)
    """What each variable holds at this point of the trace."""
    inputs: dict[Variable, Var] = dataclasses.field(default_factory=dict)
    written: dict[Variable, None] = dataclasses.field(default_factory=dict)
    """Those that outlive the trace, and were set."""
    parameters: dict[Variable, int] = dataclasses.field(default_factory=dict)
    """The refs that stand for those among the arguments, with the number of each one's leaf."""
