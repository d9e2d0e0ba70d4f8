"""`checkpoint`: less memory in reverse mode, for more computing."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tracejit.api.tracing import Function, argument_numbers, name_of, trace_function, wraps
from tracejit.primitives import calls
from tracejit.trace.tracer import current_trace


def checkpoint(
    fun: Function | None = None, *, prevent_cse: bool = True, static_argnums: int | Sequence[int] = ()
) -> Any:
    """Make reverse mode keep only this function's inputs, and compute its inner values again when needed.

    The function gets its arguments as they were passed, so Python values stay Python values and
    `static_argnums` is never needed. The second computation is never merged with the first, whatever
    `prevent_cse` says, and it repeats no print or callback. Without `fun`, this returns a decorator.
    """
    argument_numbers(static_argnums, "checkpoint", "static_argnums")
    if fun is None:
        return functools.partial(checkpoint, prevent_cse=prevent_cse, static_argnums=static_argnums)

    @wraps(fun, "checkpoint")
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        if current_trace.get() is None:
            return fun(*args, **kwargs)
        traced = trace_function(f"checkpoint({name_of(fun)})", lambda: fun(*args, **kwargs), [], known=[])
        return traced.results(calls.checkpoint(*traced.captured, body=traced.program, repeated=False))

    return checkpointed


remat = checkpoint
