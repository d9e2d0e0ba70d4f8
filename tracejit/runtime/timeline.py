"""A record of when calls and compilations ran, for a profile."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple


class Event(NamedTuple):
    name: str
    thread: int
    start: int
    end: int
    """Both are nanoseconds of `time.perf_counter_ns`."""
    details: Mapping[str, Any]


events: list[Event] | None = None
"""None unless a profile is being recorded."""


@contextlib.contextmanager
def span(name: str, /, **details: Any) -> Iterator[None]:
    """Record this `with` block, if a profile was being recorded as it began."""
    record, start = events, time.perf_counter_ns()
    try:
        yield
    finally:
        if record is not None:
            record.append(Event(name, threading.get_native_id(), start, time.perf_counter_ns(), details))
