"""Holding back Ctrl-C."""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]  # its wrapper `signal` costs 20 µs a call
import contextlib
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def deferring_interrupts() -> Iterator[None]:
    """Ctrl-C takes effect at the end of the block."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[Any] = []
    signal.signal(signal.SIGINT, lambda *args: received.append(args))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if received:
            handler(*received[0])
