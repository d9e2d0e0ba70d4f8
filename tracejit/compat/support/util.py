"""The helpers for lists that interpreters of jaxprs import from `jax._src.util`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tracejit.trace.errors import located

__all__ = ["safe_map", "safe_zip", "unzip2"]


def safe_zip(*iterables: Iterable[Any]) -> list[tuple[Any, ...]]:
    """`zip` as a list, of iterables that must have one length."""
    lists = list(map(list, iterables))
    if len(set(lengths := list(map(len, lists)))) > 1:
        raise located(ValueError, f"expected sequences of one length, but got the lengths {lengths}.")
    return list(zip(*lists))


def safe_map(f: Callable[..., Any], *iterables: Iterable[Any]) -> list[Any]:
    """`map` as a list, of iterables that must have one length."""
    return [f(*items) for items in safe_zip(*iterables)]


def unzip2(pairs: Iterable[tuple[Any, Any]]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The first items of the pairs, and the second."""
    firsts, seconds = list(zip(*pairs, strict=True)) or ((), ())
    return firsts, seconds
