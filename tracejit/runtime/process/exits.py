"""A clean exit. Python's way of ending a daemon thread aborts the process if it is inside MLIR or optree."""

from __future__ import annotations

import atexit
import threading
from types import FrameType

from tracejit.runtime.process import forks

closing = False
"""Whether every exit hook has run. From then on, call `make_way` after each use of optree."""
_barrier = threading.RLock()
callers_of_optree = {"optree.ops"}
"""The modules that call its native code. A thread whose innermost frame is in one may be inside that."""


def make_way() -> None:
    """Stop for good, unless this thread is the one that exits or has a compilation to finish."""
    if not forks.compile_lock._is_owned():  # type: ignore[attr-defined]
        with _barrier:
            pass


def _is_in_the_way(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") in callers_of_optree or forks.is_importing(frame)


class _LastHook:
    """Acts when `atexit` drops it, after all hooks have run: one of them may wait for a thread to compile."""

    called = False  # a child of `multiprocessing` drops the hooks without running them

    def __call__(self) -> None:
        self.called = True

    def __del__(self) -> None:
        global closing
        if self.called:
            closing = _barrier.acquire()
            forks.compile_lock.acquire(timeout=forks.WAIT_SECONDS)
            forks.wait_while(_is_in_the_way)


atexit.register(_LastHook())
