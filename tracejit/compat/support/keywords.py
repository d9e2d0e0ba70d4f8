"""Keywords that JAX's transforms and `with` blocks have, and tracejit's lack or spell differently."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import tracejit
from tracejit.api.arguments import Function
from tracejit.compat.registry import provide
from tracejit.trace.boundary import public
from tracejit.trace.errors import located


def _in_jax(adapter: Function, name: str, parameters: list[inspect.Parameter]) -> Function:
    original = getattr(tracejit, name)
    made: Any = public(functools.update_wrapper(adapter, original, updated=()), transparent=True)
    made.__module__, made.__signature__ = "jax", inspect.Signature(parameters)  # pickle finds it in `jax`
    provide("jax", **{name: made})
    return made


def _accept_defaults(name: str, **defaults: Any) -> Function:
    """Give a transform options that JAX has retired or keeps for itself. They may only be switched off."""
    function = getattr(tracejit, name)

    def transform(*args: Any, **kwargs: Any) -> Any:
        for keyword in defaults:
            if given := kwargs.pop(keyword, None):
                raise located(NotImplementedError, f"{name}: tracejit does not support {keyword}={given!r}.")
        return function(*args, **kwargs)

    added = [inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=x) for key, x in defaults.items()]
    return _in_jax(transform, name, [*inspect.signature(function).parameters.values(), *added])


def _take_new_val(name: str) -> None:
    """Name the one argument of a `with` block as JAX does."""
    function = getattr(tracejit, name)

    def block(*args: Any, **kwargs: Any) -> Any:
        return function(*args, *([kwargs.pop("new_val")] if "new_val" in kwargs else []), **kwargs)

    (own,) = inspect.signature(function).parameters.values()
    _in_jax(block, name, [own.replace(name="new_val")])


for _name in ("grad", "linear_transpose", "value_and_grad", "vjp"):
    _accept_defaults(_name, reduce_axes=())
provide("jax", remat=_accept_defaults("checkpoint", concrete=False, static_argnames=()))
_accept_defaults("vmap", sum_match=False)
for _name in ("debug_infs", "debug_nans", "default_device", "log_compiles"):
    _take_new_val(_name)
