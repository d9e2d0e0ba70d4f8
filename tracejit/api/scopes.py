"""Names for parts of a computation."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from tracejit.api.arguments import Function, name_of, wraps
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.errors import located


@contextlib.contextmanager
def _noting(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"  in the scope {name!r}")
        raise


def named_scope(name: str) -> Any:
    """A `with` block or a decorator that names what it computes.

    An exception that is raised while it runs or is traced carries the name as a note. Values and
    compiled code do not change: `explain` identifies kernels by their source lines.
    """
    if not isinstance(name, str):
        raise located(TypeError, f"named_scope: expected a string as the name, but got {name!r}.")
    return _noting(name)


@takes_callbacks("fun")
def named_call(fun: Function, *, name: str | None = None) -> Function:
    """`fun` inside a `named_scope`, which by default has the function's own name."""
    scope = named_scope(name_of(fun) if name is None else name)
    return wraps(fun, "named_call")(scope(fun))
