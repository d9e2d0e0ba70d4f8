"""What `jax.checking_leaks` and `jax.no_tracing` check as each trace ends."""

from __future__ import annotations

import collections
import functools
import gc
import types
from collections.abc import Iterator
from typing import Any

from tracejit.compat.options import OPTIONS
from tracejit.guards.kinds import is_own_class
from tracejit.trace.errors import UnexpectedTracerError, located
from tracejit.trace.errors.source_lines import PACKAGE_FILES
from tracejit.trace.ir.program import Var
from tracejit.trace.tracing.tracer import Trace, Tracer

_NOT_SEARCHED = (type, types.ModuleType, types.CodeType, types.FrameType, types.TracebackType)


def _global_names(code: types.CodeType) -> set[str]:
    inner = [_global_names(x) for x in code.co_consts if isinstance(x, types.CodeType)]
    return set(code.co_names).union(*inner)


def _variables(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        yield from ((name, x) for x in gc.get_referents(cell))
    if not function.__code__.co_filename.startswith(PACKAGE_FILES):
        known = function.__globals__
        yield from ((name, known[name]) for name in _global_names(function.__code__) if name in known)


def _held(x: Any, name: str) -> list[tuple[str, Any]]:
    """What an object refers to, each under the name of the last variable on the way to it.

    The package's own objects hold tracers rightly, so only the functions in them are followed.
    """
    if isinstance(x, types.FunctionType):
        held, is_own = list(_variables(x)), x.__code__.co_filename.startswith(PACKAGE_FILES)
    elif is_own := is_own_class(type(x)):
        held = [(name, y) for y in getattr(x, "__dict__", {}).values()]
    elif isinstance(x, functools.partial) and not name:  # ours, with a trace's own arguments
        held = [(name, x.func)]
    else:
        held = [] if isinstance(x, _NOT_SEARCHED) else [(name, y) for y in gc.get_referents(x)]
    return [("", y) for _, y in held if callable(y)] if is_own else held


def _require_no_leak(trace: Trace, function: Any) -> None:
    pending, seen = collections.deque([("", function)]), {id(function): function}
    while pending:
        name, x = pending.popleft()
        if isinstance(x, Tracer) and x.builder is trace and isinstance(x.atom, Var):
            problem = f"Leaked trace: {trace.name} left a traced {x.type} array in {name or 'its own object'}"
            raise located(UnexpectedTracerError, f"{problem}. Return it from the function instead.")
        for item in _held(x, name):
            if id(item[1]) not in seen and gc.is_tracked(item[1]):
                seen[id(item[1])] = item[1]
                pending.append(item)


def check_trace(trace: Trace, function: Any, jitted: bool) -> None:
    if jitted and OPTIONS.read("jax_no_tracing"):
        problem = f"{trace.name} had to be traced, but no_tracing is set"
        raise located(RuntimeError, f"{problem}. jax.log_compiles() shows the reason.")
    if OPTIONS.read("jax_check_tracer_leaks"):
        _require_no_leak(trace, function)
