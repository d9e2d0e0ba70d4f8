"""The short path of an eager call: finding the tape for its arguments, or recording one."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tracejit.runtime import timeline
from tracejit.runtime.devices import CPU, current_device
from tracejit.runtime.settings import config, overrides
from tracejit.trace import boundary
from tracejit.trace.array import Concrete
from tracejit.trace.tracing.tapes import quiet, record
from tracejit.trace.tracing.tracer import current_trace

CALLS_BEFORE_TAPE = 3
"""Recording takes about as long as this many calls."""
_KEPT_TAPES = 512
"""For how many kinds of call one function keeps a tape or a count."""
_WATCHFUL = ("debug_infs", "debug_mode", "debug_nans", "disable_jit", "strict_mode")
_PLAIN = frozenset({bool, int, str, type(None), type(...), type})


_paths: weakref.WeakKeyDictionary[Any, dict[Hashable, Any]] = weakref.WeakKeyDictionary()


class _DeviceTapes:
    """The GPU's back end sets these as it is imported."""

    array_class: type | None = None
    record: Callable[..., Callable[..., Any] | None]


on_device = _DeviceTapes()


def clear_tapes() -> None:
    for tapes in list(_paths.values()):
        tapes.clear()


def _static_key(x: Any) -> tuple[Any, ...]:
    """It raises TypeError for a value that may hold an array, or may change."""
    cls = type(x)
    if cls in _PLAIN or isinstance(x, np.dtype):
        return cls, x
    if cls is float:
        return cls, x or repr(x)  # the two zeros are equal
    if cls is slice:
        return cls, _static_key(x.start), _static_key(x.stop), _static_key(x.step)
    if cls is tuple:
        return cls, tuple(map(_static_key, x))
    raise TypeError


def _placed_key(x: Any) -> tuple[Any, ...]:
    """It raises TypeError for an array that is not in a GPU's memory."""
    residence = x.holder
    if residence is None or residence.accelerator is None:
        raise TypeError
    return x.type, x.weakness, residence.accelerator, residence.committed


def _key(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
    """None if the call can have no tape."""
    key: Any = ()
    placed = on_device.array_class
    try:
        for x in args:
            cls = type(x)
            if cls is Concrete:
                key += x.type, x.weakness
            else:
                key += (cls, x) if cls is int else _placed_key(x) if cls is placed else _static_key(x)
        return (*key, *kwargs, *map(_static_key, kwargs.values())) if kwargs else key
    except TypeError:
        return None


def _recorded(function: Callable[..., Any], args: tuple[Any, ...]) -> Callable[..., Any] | None:
    """A tape, if the arrays are all plain or all on a GPU, and nothing is watching their operations."""
    if config.mesh or any(getattr(config, name) for name in _WATCHFUL):
        return None
    classes = set(map(type, args))
    if on_device.array_class in classes:
        return None if Concrete in classes else on_device.record(function, args)
    return record(function, args) if Concrete in classes and current_device() is CPU else None


def short_path(call: Callable[..., Any]) -> Callable[[tuple[Any, ...], dict[str, Any]], Any]:
    """A function of (args, kwargs) that gives what `call` would, or else None."""
    tapes: dict[Hashable, Any] = {}
    """Each is a tape, None if there can be none, or the number of calls so far."""
    settings, tracing, overridden, in_quiet = None, current_trace.get, overrides.get, quiet.copy

    def run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        nonlocal settings
        if tracing() is not None or overridden() or timeline.events is not None:
            return None
        if config.base is not settings:
            tapes.clear()
            settings = config.base
        key: Any
        if len(args) != 2 or kwargs or type(x := args[0]) is not Concrete:
            key = _key(args, kwargs)
        elif (cls := type(y := args[1])) is Concrete:  # most calls are operators
            key = x.type, x.weakness, y.type, y.weakness
        else:
            key = (x.type, x.weakness, int, y) if cls is int else _key(args, kwargs)
        tape = tapes.get(key, 0)
        if type(tape) is int:
            if key is None:
                return None
            if len(tapes) >= _KEPT_TAPES:
                tapes.clear()
            if tape < CALLS_BEFORE_TAPE:
                tapes[key] = tape + 1
                return None
            tape = tapes[key] = _recorded(lambda *given: call(given, kwargs), args)
        try:
            return tape and in_quiet().run(tape, *args)
        except Exception:  # the call itself will raise, and name the user's present line
            return None

    _paths[run] = tapes
    return run


boundary.short_paths.make = short_path
