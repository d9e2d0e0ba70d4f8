"""Naming the argument that an error is about."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_MAX_DEPTH, _MAX_ITEMS = 8, 10_000
"""How far to search an argument's containers, which may be huge or contain themselves."""


class ArgumentName(str):
    """What a message calls a leaf of a function's arguments."""

    static_advice: str
    """How to make that leaf static under `jit`, as a sentence that starts in lower case."""


def with_culprit(error: TypeError, culprit: Any) -> TypeError:
    """Mark an error with the value that it refuses, or with that value's dtype."""
    error.culprit = culprit  # type: ignore[attr-defined]
    return error


def blame(error: Exception, name: str) -> None:
    """Add the name of the refused value to the message, once."""
    if vars(error).pop("culprit", None) is not None:
        problem, at, line = str(error).partition("\n  at ")
        error.args = (f"{problem} This is {name}.{at}{line}",)


def _parts(name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    yield name, value
    if isinstance(value, list | tuple | dict) and depth < _MAX_DEPTH:
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _parts(f"{name}[{key!r}]", part, depth + 1)


def _is_like(x: Any, culprit: Any) -> bool:
    if isinstance(culprit, np.dtype):
        return isinstance(x, np.ndarray | np.generic) and x.dtype == culprit
    if isinstance(culprit, np.ndarray):  # masked, and perhaps only a row of the argument
        return isinstance(x, np.ndarray) and hasattr(x, "_mask")
    return x is culprit


def blame_argument(
    error: Exception, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    """If the error refuses something that is among these arguments, make it say which."""
    culprit = vars(error).get("culprit")
    if culprit is None:
        return
    try:
        arguments = inspect.signature(function).bind_partial(*args, **kwargs).arguments
    except (TypeError, ValueError):
        arguments = {"args": args, **kwargs}
    for argument in arguments.items():
        for name, x in itertools.islice(_parts(*argument), _MAX_ITEMS):
            if _is_like(x, culprit):
                blame(error, f"the argument {name}")
                return
