"""Lists that are divided by a flag for each item, and the fixpoint that flags a loop's carries."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

Flags = tuple[bool, ...]
Item = TypeVar("Item")


def keep_where(items: Iterable[Item], flags: Iterable[bool]) -> list[Item]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def drop_where(items: Iterable[Item], flags: Iterable[bool]) -> list[Item]:
    return [item for item, flag in zip(items, flags, strict=True) if not flag]


def partition_list(items: Sequence[Item], flags: Sequence[bool]) -> tuple[list[Item], list[Item]]:
    """The items whose flag is set, and the others."""
    return keep_where(items, flags), drop_where(items, flags)


def merge_lists(
    flags: Iterable[bool], when_set: Iterable[Any], when_clear: Iterable[Any] | None = None
) -> list[Any]:
    """The inverse of `partition_list`. Without `when_clear` the gaps are None."""
    chosen, others = iter(when_set), iter(when_clear or ())
    return [next(chosen) if flag else next(others, None) for flag in flags]


def not_none(items: Iterable[Any]) -> Flags:
    return tuple(item is not None for item in items)


def drop_none(items: Iterable[Item | None]) -> list[Item]:
    return [item for item in items if item is not None]


def either(*groups: Sequence[bool]) -> Flags:
    """The element-wise `or`."""
    return tuple(map(any, zip(*groups, strict=True)))


def split_list(items: Sequence[Item], *counts: int) -> list[Any]:
    """Consecutive parts with these lengths, and then the rest."""
    parts, start = [], 0
    for count in counts:
        parts.append(items[start : start + count])
        start += count
    return [*parts, items[start:]]


def carry_fixpoint(initial: Sequence[bool], after_step: Callable[[Flags], Sequence[bool]]) -> Flags:
    """The least flags that include `initial` and that a step of the loop adds nothing to."""
    flags = tuple(initial)
    while flags and (wider := either(flags, after_step(flags)[: len(flags)])) != flags:
        flags = wider
    return flags
