"""The classes and functions that exported files and the disk cache may name.

Decoding rebuilds only what is registered here, so it runs no code that a file chooses. A stored name, and a
record's fields, never change: the Python names and places may.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Stored = TypeVar("Stored", bound=Callable[..., Any])

by_name: dict[str, Callable[..., Any]] = {}
names: dict[Callable[..., Any], str] = {}


def stored_as(name: str) -> Callable[[Stored], Stored]:
    """Register a function, or a dataclass or named tuple whose fields can all be stored."""

    def register(target: Stored) -> Stored:
        if by_name.setdefault(name, target) is not target:
            raise ValueError(f"{by_name[name]!r} is already stored as {name!r}.")
        names[target] = name
        return target

    return register
