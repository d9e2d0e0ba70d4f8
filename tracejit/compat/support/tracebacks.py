"""`jax._src.traceback_util` and `jax.extend.source_info_util`: libraries hide their frames with these."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple

from tracejit.api.arguments import Function
from tracejit.trace.errors import tracebacks
from tracejit.trace.errors.source_lines import PACKAGE_FILES

_not_sources: list[str] = []
_scopes: ContextVar[tuple[str, ...]] = ContextVar("tracejit_name_stack", default=())


def include_frame(frame: FrameType) -> bool:
    """Whether a traceback would show this frame."""
    return not frame.f_code.co_filename.startswith((*PACKAGE_FILES, *tracebacks.excluded))


def api_boundary(fun: Function, **options: Any) -> Function:
    """The function itself. Excluded frames go as an exception passes through any of tracejit's functions."""
    return fun


class NameStack(tuple[str, ...]):
    def extend(self, name: str) -> NameStack:
        return NameStack((*self, name))

    def __str__(self) -> str:
        return "/".join(self)


class SourceInfo(NamedTuple):
    traceback: str | None
    name_stack: NameStack


def current_name_stack() -> NameStack:
    """The names that `extend_name_stack` has entered."""
    return NameStack(_scopes.get())


@contextlib.contextmanager
def set_name_stack(name_stack: NameStack) -> Iterator[NameStack]:
    token = _scopes.set(name_stack)
    try:
        yield name_stack
    finally:
        _scopes.reset(token)


def current() -> SourceInfo:
    """The innermost line that is neither tracejit's nor excluded."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename.startswith((*PACKAGE_FILES, *_not_sources)):
        frame = frame.f_back
    line = frame and f"{frame.f_code.co_filename}:{frame.f_lineno} ({frame.f_code.co_qualname})"
    return SourceInfo(line or None, current_name_stack())


def user_context(traceback: Any, *, name_stack: NameStack | None = None) -> Any:
    """Enter a name stack. An equation's line is always that of the code which makes it."""
    return set_name_stack(current_name_stack() if name_stack is None else name_stack)


TRACEBACK_UTIL = {
    "_exclude_paths": tracebacks.excluded,
    "api_boundary": api_boundary,
    "include_frame": include_frame,
    "register_exclusion": tracebacks.excluded.append,
}
SOURCE_INFO_UTIL = {
    "NameStack": NameStack,
    "SourceInfo": SourceInfo,
    "current": current,
    "current_name_stack": current_name_stack,
    "extend_name_stack": lambda name: set_name_stack(current_name_stack().extend(name)),
    "new_name_stack": lambda name="": NameStack([name] if name else []),
    "new_source_info": lambda: SourceInfo(None, NameStack()),
    "register_exclusion": _not_sources.append,
    "reset_name_stack": lambda: set_name_stack(NameStack()),
    "set_name_stack": set_name_stack,
    "summarize": lambda source_info, num_frames=1: source_info.traceback or "",
    "user_context": user_context,
}
