"""What the package tells `jit` of its own reads, since only the user's code is observed while tracing.

The observer is in `guards`. Hot paths test `recordings` before they call `tell`, which is slower.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

if TYPE_CHECKING:
    from tracejit.trace.array import Concrete

Function = TypeVar("Function", bound=Callable[..., Any])


class Listener(Protocol):
    is_busy: bool
    """Whether it is in one of these methods, where no code may be observed."""

    def depend_on_values(self, array: Any) -> None:
        """Python looked at the elements of an Array or a NumPy array."""

    def depend_on_identity(self, value: Any) -> None:
        """The Program refers to this very object."""

    def depend_on_fields(self, node: Any) -> None:
        """An object was flattened by its attributes."""

    def include(self, guards: Any, values: Any) -> None:
        """A jitted function was called, whose guards read these values."""

    def can_borrow(self, array: np.ndarray) -> bool:
        """Whether a NumPy array is older than the trace, and may change."""

    def note_copy(self, array: np.ndarray, copy: Concrete) -> None:
        """A NumPy array became an operand."""

    def note_variant(self, original: Any, variant: Any) -> None:
        """An Array was copied with another weak flag, or a NumPy array was narrowed to 32 bits."""


class _ThreadState(threading.local):
    record: Any = None
    paused: Any = None
    """The trace function that `observed` puts back."""


thread = _ThreadState()
recordings: list[Listener] = []
"""The records that are being made, in all threads."""
pausable: list[Callable[..., Any]] = []
"""The trace functions that no debugger shares, and so can be switched off. They slow Python 3.11 down."""

DATA_TYPES: set[type] = {np.ndarray, bool, int, float, complex, str, type(None), type(...)}
"""An operation on values of these classes runs none of the user's code. Array's classes add themselves."""
DATA_HOLDERS: dict[type, Callable[[Any], Iterable[Any]]] = {
    tuple: iter,
    list: iter,
    slice: lambda x: (x.start, x.stop, x.step),
}
"""Classes that are data if their parts are, with the function that lists the parts."""


def are_data(values: Iterable[Any]) -> bool:
    """Whether an operation on these can run none of the user's code, which `jit` would have to observe."""
    for value in values:
        cls = type(value)
        if cls in DATA_TYPES or issubclass(cls, (np.generic, np.dtype)):
            continue
        if cls in DATA_HOLDERS:
            if not are_data(DATA_HOLDERS[cls](value)):
                return False
        elif cls is not type or not (value in DATA_TYPES or issubclass(value, np.generic)):
            return False
    return True


def tell(event: str, *args: Any) -> Any:
    """Call a method of this thread's `Listener`. None if it has none."""
    if (record := thread.record) is None or record.is_busy:
        return None
    record.is_busy = True
    try:
        return getattr(record, event)(*args)
    finally:
        record.is_busy = False


def unguarded(read: Callable[[], Any]) -> Any:
    """Make a read that adds no guard. The caller must `tell` if its Program comes to rely on the result."""
    if (record := thread.record) is None or record.is_busy:
        return read()
    record.is_busy = True
    try:
        return read()
    finally:
        record.is_busy = False


def unobserved(function: Function) -> Function:
    """For a function of the package that runs the user's code only through `observed`, if at all."""

    @functools.wraps(function)
    def paused(*args: Any, **kwargs: Any) -> Any:
        if not pausable or (hook := sys.gettrace()) not in pausable:
            return function(*args, **kwargs)
        sys.settrace(None)
        thread.paused = hook
        try:
            return function(*args, **kwargs)
        finally:
            thread.paused = None
            sys.settrace(hook)

    return paused  # type: ignore[return-value]


def observed(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the user's code, perhaps from an `unobserved` function."""
    if not recordings or (hook := thread.paused) is None:
        return function(*args, **kwargs)
    thread.paused = None
    sys.settrace(hook)
    try:
        return function(*args, **kwargs)
    finally:
        if sys.gettrace() is not hook:
            thread.record.is_complete = False
        elif hook in pausable:  # it is not once a debugger has started
            sys.settrace(None)
            thread.paused = hook
