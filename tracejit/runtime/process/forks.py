"""Locks that survive `fork`. A child has only the forking thread, so no other may hold a lock then."""

from __future__ import annotations

import logging  # noqa: F401
import os
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, Generic, TypeVar

from tracejit.runtime.package import ROOT

Value = TypeVar("Value")

compile_lock = threading.RLock()
"""Held around every use of MLIR and LLVM, whose own locks a child could not recover."""
registry_lock = threading.RLock()
"""Held briefly, around a change to a table of the whole process. Take no other lock under it."""

WAIT_SECONDS = 10
"""How long to wait for a thread that may be waiting for us."""
_overwrite_lock = threading.RLock()
_overwriting: list[int] = []
"""The threads whose data is half written."""


def uninterrupted(function: Callable[..., Value], *args: Any) -> Value:
    """Call a function that overwrites data in place. A fork waits for it, and other threads do not."""
    thread, entered = threading.get_ident(), False
    try:
        with _overwrite_lock:
            entered = True
            _overwriting.append(thread)
        return function(*args)
    finally:
        if entered:
            _overwriting.remove(thread)


def is_importing(frame: FrameType) -> bool:
    """Whether this stack is inside an import that the package started."""
    while (caller := frame.f_back) is not None:
        is_import = frame.f_code.co_filename.startswith("<frozen importlib")
        if is_import and caller.f_code.co_filename.startswith(ROOT):
            return True
        frame = caller
    return False


def wait_while(is_busy: Callable[[FrameType], bool]) -> None:
    """Wait until `is_busy` holds for no other thread's stack, or for WAIT_SECONDS."""
    own, deadline = threading.get_ident(), time.monotonic() + WAIT_SECONDS
    while time.monotonic() < deadline and any(
        is_busy(frame) for thread, frame in sys._current_frames().items() if thread != own
    ):
        time.sleep(0.002)


def _before_fork() -> None:
    _overwrite_lock.acquire()
    while set(_overwriting) - {threading.get_ident()}:
        time.sleep(0.0005)
    compile_lock.acquire()
    # LLVM and SciPy are imported on first use, and a child would wait for ever for a half-imported module.
    wait_while(is_importing)
    registry_lock.acquire()


def _after_fork() -> None:
    for lock in (_overwrite_lock, compile_lock, registry_lock):
        lock.release()


# The hook that was registered last runs first. This one must come ahead of `logging`'s, which is why that is
# imported above: it takes a lock that the compilation we wait for may need.
os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


class cached_property(Generic[Value]):
    """`functools.cached_property` without its lock, which Python 3.11 shares among all instances."""

    def __init__(self, function: Callable[[Any], Value]) -> None:
        self.function, self.__doc__ = function, function.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self.function.__name__, self.function(instance))
