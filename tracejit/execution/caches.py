"""The caches that `clear_caches` empties. Each registers itself here."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

owners: weakref.WeakSet[Any] = weakref.WeakSet()
"""Objects that come and go, such as jitted functions. Each has a method `clear`."""
_clearers: list[Callable[[], object]] = []


def on_clear(*clearers: Callable[[], object]) -> None:
    _clearers.extend(clearers)


def clear() -> None:
    for clearer in [*(owner.clear for owner in list(owners)), *_clearers]:
        clearer()
