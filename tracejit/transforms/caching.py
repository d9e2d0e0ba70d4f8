"""The cache of rewritten Programs, which is also where the verifier checks them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from tracejit.runtime.settings import config
from tracejit.trace.errors import CompilerError, located
from tracejit.trace.ir.program import Program, check_program
from tracejit.trace.observation import unobserved

Rewrite = TypeVar("Rewrite", bound=Callable[..., Any])

_CACHED_REWRITES = 512
_CACHED_EQUATIONS = 1_000_000
"""The entries of each pass, and the equations of all of them, which bound the memory that is kept."""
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
