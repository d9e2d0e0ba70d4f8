"""`checkpoint`: less memory in reverse mode, for more computing."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.api.arguments import Function, argument_numbers, name_of, require_function, wraps
from tracejit.api.tracing import trace_function
from tracejit.primitives.higher_order import calls
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.boundary import as_user
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.tracer import current_trace


def _wrapped(tree: Any) -> Any:
    leaves, structure = pytree.flatten(tree)
    if not any(isinstance(x, np.ndarray) for x in leaves):
        return tree
    arrays = [to_input(x, "checkpoint") if isinstance(x, np.ndarray) else x for x in leaves]
    return pytree.unflatten(structure, arrays)


def checkpoint(
    fun: Function | None = None, *, prevent_cse: bool = True, static_argnums: int | Sequence[int] = ()
) -> Any:
    """Make reverse mode keep only this function's inputs, and compute its inner values again when needed.

    NumPy arguments become arrays unless they are in `static_argnums`; other Python values stay as they
    are, listed or not. The second computation is never merged with the first, whatever `prevent_cse`
    says, and it repeats no print or callback. Without `fun`, this returns a decorator.
    """
    static = argument_numbers(static_argnums, "checkpoint", "static_argnums")
    if fun is None:
        return functools.partial(checkpoint, prevent_cse=prevent_cse, static_argnums=static_argnums)

    require_function(fun, "checkpoint")
    fun = as_user(fun)

    @wraps(fun, "checkpoint")
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        args = tuple(x if n in static or n - len(args) in static else _wrapped(x) for n, x in enumerate(args))
        kwargs = _wrapped(kwargs)
        if current_trace.get() is None:
            return fun(*args, **kwargs)
        name = f"checkpoint({name_of(fun)})"
        traced = trace_function(name, lambda: fun(*args, **kwargs), [], known=[], writable=True)
        return traced.results(calls.checkpoint(*traced.captured, body=traced.program, repeated=False))

    return checkpointed


remat = checkpoint
