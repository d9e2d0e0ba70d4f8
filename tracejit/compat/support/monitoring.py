"""`jax.monitoring`: events that libraries report, and their listeners. tracejit itself reports none."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit.trace.errors import located

Listener = Callable[..., None]


class _Channel:
    def __init__(self) -> None:
        self.listeners: list[Listener] = []

    def record(self, event: str, *values: Any, **details: Any) -> None:
        """Tell every listener of an event."""
        for listener in tuple(self.listeners):
            listener(event, *values, **details)

    def register(self, callback: Listener) -> None:
        """Call a function with each event of this kind."""
        self.listeners.append(callback)

    def unregister(self, callback: Listener) -> None:
        """Stop calling a listener."""
        if callback not in self.listeners:
            raise located(ValueError, f"monitoring: {callback!r} is not a listener of this kind of event.")
        self.listeners.remove(callback)


_events, _durations, _spans, _scalars = _CHANNELS = [_Channel() for _ in range(4)]


def record_event_duration_secs(event: str, duration: float, **details: Any) -> None:
    """Report that something took this many seconds."""
    _durations.record(event, duration, **details)


def record_event_time_span(event: str, start_time: float, end_time: float, **details: Any) -> None:
    """Report when something began and ended."""
    _spans.record(event, start_time, end_time, **details)


def record_scalar(event: str, value: float, **details: Any) -> None:
    """Report a number."""
    _scalars.record(event, value, **details)


def clear_event_listeners() -> None:
    """Forget the listeners of every kind."""
    for channel in _CHANNELS:
        channel.listeners.clear()


NAMES = {
    "clear_event_listeners": clear_event_listeners,
    "record_event": _events.record,
    "record_event_duration_secs": record_event_duration_secs,
    "record_event_time_span": record_event_time_span,
    "record_scalar": record_scalar,
    "register_event_duration_secs_listener": _durations.register,
    "register_event_listener": _events.register,
    "register_event_time_span_listener": _spans.register,
    "register_scalar_listener": _scalars.register,
    "unregister_event_duration_listener": _durations.unregister,
    "unregister_event_listener": _events.unregister,
    "unregister_event_time_span_listener": _spans.unregister,
    "unregister_scalar_listener": _scalars.unregister,
}
