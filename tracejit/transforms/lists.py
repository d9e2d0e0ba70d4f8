"""Lists that are divided by a flag for each item, and the fixpoint that flags a loop's carries."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from tracejit.runtime.settings import config
from tracejit.trace.errors import CompilerError, located
from tracejit.trace.ir.program import Program, check_program
from tracejit.trace.observation import unobserved

Flags = tuple[bool, ...]
Item = TypeVar("Item")
Rewrite = TypeVar("Rewrite", bound=Callable[..., Any])

_CACHED_REWRITES = 512
_CACHED_EQUATIONS = 1_000_000
_caches: list[Any] = []
_equations = 0


def require_valid(program: Program, maker: str) -> Program:
    try:
        check_program(program)
    except AssertionError as error:
        raise located(CompilerError, f"the pass {maker} made a {error}") from None
    return program


def _count(program: Program) -> None:
    """The number of entries bounds nothing if the Programs are huge, so their equations are counted too."""
    global _equations
    _equations += len(program.equations)
    if _equations > _CACHED_EQUATIONS:
        clear_rewrites()


def cached(rewrite: Rewrite) -> Rewrite:
    """Keep a rewrite's recent results. Under `check_ir` and `debug_mode`, validate its Programs."""

    @functools.lru_cache(maxsize=_CACHED_REWRITES)
    @functools.wraps(rewrite)
    def checked(*args: Any, **options: Any) -> Any:
        result, is_checking = rewrite(*args, **options), config.check_ir or config.debug_mode
        for part in result if isinstance(result, tuple) else (result,):
            if isinstance(part, Program):
                _count(require_valid(part, rewrite.__name__.strip("_")) if is_checking else part)
        return result

    _caches.append(checked)
    return unobserved(checked)  # type: ignore[return-value]


def clear_rewrites() -> None:
    global _equations
    _equations = 0
    for cache in _caches:
        cache.cache_clear()


def flagged(items: Iterable[Item], flags: Iterable[bool]) -> list[Item]:
    return [item for item, flag in zip(items, flags, strict=True) if flag]


def unflagged(items: Iterable[Item], flags: Iterable[bool]) -> list[Item]:
    return [item for item, flag in zip(items, flags, strict=True) if not flag]


def merge(
    flags: Iterable[bool], when_set: Iterable[Any], when_clear: Iterable[Any] | None = None
) -> list[Any]:
    """The inverse of `flagged` and `unflagged`. Without `when_clear` the gaps are None."""
    chosen, others = iter(when_set), iter(when_clear or ())
    return [next(chosen) if flag else next(others, None) for flag in flags]


def present(items: Iterable[Any]) -> Flags:
    return tuple(item is not None for item in items)


def given(items: Iterable[Item | None]) -> list[Item]:
    return [item for item in items if item is not None]


def either(*groups: Sequence[bool]) -> Flags:
    return tuple(map(any, zip(*groups, strict=True)))


def cut(items: Sequence[Item], *counts: int) -> list[Any]:
    """Consecutive parts with these lengths, and then the rest."""
    parts, start = [], 0
    for count in counts:
        parts.append(items[start : start + count])
        start += count
    return [*parts, items[start:]]


def carry_fixpoint(initial: Sequence[bool], after_step: Callable[[Flags], Sequence[bool]]) -> Flags:
    """The least flags that include `initial` and that a step of the loop adds nothing to."""
    flags = tuple(initial)
    while (wider := either(flags, after_step(flags)[: len(flags)])) != flags:
        flags = wider
    return flags
