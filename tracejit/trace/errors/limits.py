"""The limits on rank, size, nesting and length, and their errors. docs/production.md states them."""

from __future__ import annotations

import sys

from tracejit.trace.errors import located

MAX_RANK = 64
"""NumPy's own."""
MAX_INDEXED_RANK = 32
"""Beyond it NumPy's sort fails, and its `ufunc.at` crashes."""
MAX_BYTES = 2**62
MAX_NESTING = 64
"""Of transforms and control flow."""
MAX_TREE_DEPTH = 100
MAX_LENGTH = 1_000_000
"""The equations of one Program, once the jitted functions that it calls are inlined."""

_SHALLOW_NESTING, _RECURSION_LIMIT = 16, 4000
"""The nesting that fits in Python's default recursion limit, and a limit in which `MAX_NESTING` fits."""


def too_many_axes(operation: str, got: object) -> ValueError:
    return located(ValueError, f"{operation}: an array can have at most {MAX_RANK} axes, but got {got}.")


def require_indexable(operation: str, rank: int) -> None:
    if rank > MAX_INDEXED_RANK:
        raise located(
            ValueError,
            f"{operation}: expected at most {MAX_INDEXED_RANK} axes, counting those of any indices, "
            f"but got {rank}. Merge some with reshape.",
        )


def require_nesting(operation: str, depth: int) -> None:
    if depth > MAX_NESTING:
        raise located(
            RecursionError,
            f"{operation}: transforms and control flow can be nested {MAX_NESTING} deep, and this goes "
            "deeper. A function that calls itself never ends while it is traced, since both branches of a "
            "cond are traced. Write the recursion as a while_loop or a scan.",
        )
    # Each level takes a few dozen Python frames, now and in every pass that later meets the Program.
    if depth > _SHALLOW_NESTING and sys.getrecursionlimit() < _RECURSION_LIMIT:
        sys.setrecursionlimit(_RECURSION_LIMIT)


def tree_too_deep(operation: str) -> RecursionError:
    return located(
        RecursionError,
        f"{operation}: the containers of a pytree can be nested {MAX_TREE_DEPTH} deep, but this one goes "
        "deeper or contains itself. Remove any reference to a parent, and write a chain as a list.",
    )


def too_long(operation: str) -> ValueError:
    return located(
        ValueError,
        f"{operation}: a traced program can have at most {MAX_LENGTH:,} operations, and this one has more. "
        "Python loops are written out step by step: use scan, fori_loop or vmap, with little or no unroll.",
    )
