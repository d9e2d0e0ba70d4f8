"""`jit` itself."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from tracejit.api.arguments import Function, name_of, wraps
from tracejit.api.jit.dynamic import DynamicJitted
from tracejit.api.jit.fastpath import MISS
from tracejit.api.jit.jitted import Jitted, jitted_functions, select_arguments
from tracejit.runtime.settings import config
from tracejit.trace.errors import located
from tracejit.trace.errors.tracebacks import shorten


def jit(
    fun: Function | None = None,
    /,
    *,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Sequence[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
    keep_unused: bool = False,
    inline: bool = False,
    dynamic_shapes: Mapping[int | str, Any] | str | None = None,
) -> Any:
    """Compile a function to native code, once for each combination of shapes and dtypes.

    Static arguments are ordinary Python values, which must be hashable; each new value compiles
    again. A donated argument's memory may be reused for a result, and the array cannot be used
    afterwards. Each call sees the present values of the globals, closure variables, attributes, items
    and arrays that the function reads, and traces again if it must. `keep_unused` and `inline` change
    nothing: the compiler decides which nested calls to inline.

    With `dynamic_shapes`, one compilation serves every size of some axes. It gives the shapes of arguments by
    name or by position, as in `{"x": "batch, length, 64"}`, or it is "auto", for the axes that have changed.
    Without `fun`, this returns a decorator.
    """
    if fun is None:
        return functools.partial(
            jit,
            static_argnums=static_argnums,
            static_argnames=static_argnames,
            donate_argnums=donate_argnums,
            donate_argnames=donate_argnames,
            dynamic_shapes=dynamic_shapes,
        )

    if isinstance(fun, staticmethod):
        raise located(TypeError, "jit: it would undo @staticmethod. Put @staticmethod above @jit.")
    if inspect.isgeneratorfunction(fun):
        raise located(
            TypeError, f"jit: {name_of(fun)} is a generator, which cannot be traced. Return a list."
        )

    @wraps(fun, "jit", guarded=False)  # a public wrapper would cost a fifth of a small call
    def jitted(*args: Any, **kwargs: Any) -> Any:
        try:
            result = state.fast_path(args, kwargs)
            return state.call_another_signature(args, kwargs) if result is MISS else result
        except Exception as error:
            shorten(error)
            raise

    static = select_arguments(fun, static_argnums, static_argnames, "static")
    donated = select_arguments(fun, donate_argnums, donate_argnames, "donate")
    if static & donated:
        raise located(
            ValueError, f"jit: an argument cannot be both static and donated, but {set(static & donated)} is."
        )
    is_dynamic = dynamic_shapes is not None
    state = (
        DynamicJitted(fun, static, donated, dynamic_shapes) if is_dynamic else Jitted(fun, static, donated)
    )
    jitted_functions[jitted] = weakref.ref(state)
    jitted.clear_cache = state.clear  # type: ignore[attr-defined]
    return jitted


def disable_jit(disable: bool = True) -> AbstractContextManager[None]:
    """Inside this `with` block nothing compiles: jitted functions run as plain Python, on NumPy."""
    return config.override(disable_jit=disable)
