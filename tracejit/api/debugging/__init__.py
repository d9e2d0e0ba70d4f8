"""Modes that check a program, and the compiler on it. Each is a setting, and a `with` block."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from tracejit.api.arguments import name_of
from tracejit.api.debugging import strict
from tracejit.execution.debugging import nans
from tracejit.runtime.settings import config
from tracejit.trace import boundary
from tracejit.trace.arrays.placement import hooks


def debug_mode(enable: bool = True) -> AbstractContextManager[None]:
    """In this `with` block every compiled call is checked against the NumPy interpreter, which is slow.

    A pass or a kernel that gives other values, writes out of bounds or leaves a result unwritten raises
    `errors.CompilerError`. Cached functions are traced again, and one that no longer traces to the same
    thing, as when it reads a clock or a random generator, raises `errors.StaleTraceError`.
    """
    return config.override(debug_mode=enable)


def debug_nans(enable: bool = True) -> AbstractContextManager[None]:
    """In this `with` block a NaN in a result raises FloatingPointError at the line that made it.

    That line may be in a loop or a backward pass. A NaN that `where` discards is no error.
    """
    return config.override(debug_nans=enable)


def debug_infs(enable: bool = True) -> AbstractContextManager[None]:
    """Like `debug_nans`, for infinities. Those passed in or written out, as in masks, are allowed."""
    return config.override(debug_infs=enable)


def log_compiles(enable: bool = True) -> AbstractContextManager[None]:
    """In this `with` block the logger "tracejit" says when a jitted function is traced, and what changed."""
    return config.override(log_compiles=enable)


def strict_mode(enable: bool = True) -> AbstractContextManager[None]:
    """In this `with` block tracejit's warnings are errors.

    So are broadcasting between arrays of different ranks, and transfers between host and GPU that no
    `device_put`, `device_get` or `asarray` asked for.
    """
    return config.override(strict_mode=enable)


def _check_call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    result = strict.call(function, args, kwargs) if config.strict_mode else function(*args, **kwargs)
    is_transform = hasattr(function, "is_transformed") or any(map(callable, args))
    nans.require_clean(result, None if is_transform else name_of(function).strip("_"))
    return result


boundary.checks.intercept, hooks.watch_primitive = _check_call, nans.run_primitive
