"""Where the user's code enters the package: errors leave with a short traceback, and checks may watch."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from types import FrameType, ModuleType, TracebackType
from typing import Any, TypeVar

import numpy as np

from tracejit.runtime.settings import changed, config
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.scalars import TracedScalar
from tracejit.trace.errors.blame import blame_argument
from tracejit.trace.errors.source_lines import PACKAGE_FILES, Source, StoredSource
from tracejit.trace.observation import pausable
from tracejit.trace.tracing.tracer import Tracer

Function = TypeVar("Function", bound=Callable[..., Any])

_WATCHED = frozenset({"debug_infs", "debug_nans", "strict_mode"})
_ADAPTERS = (
    __file__,
    *(os.path.join(PACKAGE_FILES[0], *path) for path in (["compat"], ["api", "debugging"])),
    os.path.join(PACKAGE_FILES[0], "numpy", "interop", "augmented.py"),
)
"""Files whose functions only pass a call on."""
_INTERNAL = frozenset({"__init__", "__repr__", "concretize", "snapshot", "to_numpy", "with_weak_type"})
_DATA = frozenset(
    {Tracer, TracedScalar, Concrete, np.ndarray, bool, int, float, complex, str, type(None), type(...)}
)
_DATA_BASES = (Array, np.generic, np.dtype)
_entrances: dict[Any, Any] = {}

watchers: list[Callable[..., Any]] = []
"""At most one: (function, args, kwargs) -> result. Under a watched setting, it makes the user's calls."""


def caller_of(frame: FrameType) -> FrameType:
    """The first frame from this one outward that does more than pass a call on."""
    while frame.f_back and frame.f_code.co_filename.startswith(_ADAPTERS):
        frame = frame.f_back
    return frame


def _is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(PACKAGE_FILES)


def _line_table(line: int, instructions: int) -> bytes:
    """CPython's table for code that starts at line 1, as IPython expects of a whole file, and is at `line`.

    It has no columns, so that Python underlines nothing in the user's line.
    """
    no_columns, step = 0xE8, 2 * (line - 1)
    *digits, last = (step >> shift & 63 for shift in range(0, step.bit_length() or 1, 6))
    return bytes([no_columns, *(64 | digit for digit in digits), last, *[no_columns, 0] * (instructions - 1)])


def _frame_at(source: Source) -> TracebackType:
    """A traceback entry for a line that ran while tracing, and is no longer on the stack."""
    code = compile("raise LookupError", source.file, "exec")
    try:
        lines = _line_table(source.line, len(code.co_code) // 2)
        exec(code.replace(co_name="<traced>", co_linetable=lines), {})
    except LookupError as error:
        assert error.__traceback__ and error.__traceback__.tb_next
        return error.__traceback__.tb_next
    raise AssertionError


def shorten(error: BaseException) -> None:
    """Take the package's frames out of a traceback. Follow it with a bare `raise`, which adds none.

    They stay if the error is the package's own, and not one that it worded for the user.
    """
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    source = getattr(error, "source", None)
    source = source if isinstance(source, Source) else None
    caller = caller_of(entries[0].tb_frame.f_back or entries[0].tb_frame)
    if config.full_tracebacks or _is_ours(caller):
        return
    if source is None and len(entries) > 1 and _is_ours(entries[-1].tb_frame):
        return
    kept = [entry for entry in entries if not _is_ours(entry.tb_frame)]
    last = (kept[-1].tb_frame, kept[-1].tb_lineno) if kept else (caller, caller.f_lineno)
    is_here = not isinstance(source, StoredSource)
    if source and source.line and is_here and source != (last[0].f_code.co_filename, last[1]):
        kept.append(_frame_at(source))
    error.__traceback__ = functools.reduce(
        lambda inner, entry: TracebackType(inner, entry.tb_frame, entry.tb_lasti, entry.tb_lineno),
        reversed(kept),
        None,
    )


def _are_data(values: Iterable[Any]) -> bool:
    """Whether an operation on these can run none of the user's code, which `jit` would have to observe."""
    for value in values:
        cls = type(value)
        if cls in _DATA or issubclass(cls, _DATA_BASES):
            continue
        if cls is slice:
            parts: Sequence[Any] = value.start, value.stop, value.step
        elif cls in (tuple, list):
            parts = value
        elif str(cls.__module__).startswith("tracejit.numpy"):  # a scalar type, or `x.at[index]`
            parts = (getattr(value, "index", None),)
        elif cls is type and (value in _DATA or issubclass(value, np.generic)):
            continue
        else:
            return False
        if not _DATA.issuperset(map(type, parts)) and not _are_data(parts):
            return False
    return True


def pause_for(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Take out `jit`'s trace function for an operation on data. Returns it, to be put back, or None."""
    if (hook := sys.gettrace()) not in pausable:
        return None
    sys.settrace(None)
    if _are_data(args) and _are_data(kwargs.values()):
        return hook
    sys.settrace(hook)
    return None


def entrance(function: Function) -> Function:
    """The same function, for users to call."""
    is_operation = not hasattr(function, "is_transformed")

    def enter(*args: Any, **kwargs: Any) -> Any:
        hook = None
        try:
            if pausable and is_operation and (current := sys.gettrace()) in pausable:
                sys.settrace(None)
                hook = current
                given = (*args, *kwargs.values()) if kwargs else args  # `pause_for`, without the call
                if not _DATA.issuperset(map(type, given)) and not _are_data(given):
                    sys.settrace(hook)
                    hook = None
            if changed.isdisjoint(_WATCHED) or _is_ours(caller_of(sys._getframe(1))):
                return function(*args, **kwargs)
            return watchers[0](function, args, kwargs)
        except Exception as error:
            blame_argument(error, function, args, kwargs)
            shorten(error)
            raise
        finally:
            if hook is not None:
                sys.settrace(hook)

    return functools.wraps(function)(enter)  # type: ignore[return-value]


def behind(function: Any) -> Any:
    """What an entrance leads to. Anything else is returned as it is."""
    is_entrance = inspect.isfunction(function) and function.__globals__ is globals()
    return function.__closure__[0].cell_contents if is_entrance else function


def open_entrances(module: ModuleType, classes: Iterable[Any] = ()) -> None:
    """Put an entrance before each public function of a module, its submodules and some classes."""
    own = [name for name, x in vars(module).items() if getattr(x, "__module__", None) == module.__name__]
    for name in getattr(module, "__all__", own):
        value = vars(module).get(name)
        if inspect.ismodule(value):
            open_entrances(value)
        elif inspect.isfunction(value) and not name.startswith("_"):
            if value not in _entrances:  # so that two names of one function stay one
                made = _entrances[value] = entrance(value)
                made.__module__, made.__qualname__ = module.__name__, name  # where pickle finds it
                _entrances[made] = made
            setattr(module, name, _entrances[value])
    for cls in classes:
        for name, method in list(vars(cls).items()):
            is_public = name.endswith("__") or not name.startswith("_")
            if inspect.isfunction(method) and is_public and name not in _INTERNAL:
                setattr(cls, name, entrance(method))
            elif isinstance(method, classmethod) and is_public:
                setattr(cls, name, classmethod(entrance(method.__func__)))
