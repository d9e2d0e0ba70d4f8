"""Operations that speak to the compiler, and leave values as they are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit import tree
from tracejit.api.arguments import require_function
from tracejit.api.devices import default_backend
from tracejit.api.scopes import named_call
from tracejit.numpy.arguments import static_int
from tracejit.numpy.elementwise.complex_numbers import on_parts
from tracejit.primitives import elementwise
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.boundary import call_user, takes_callbacks
from tracejit.trace.contract import Traits
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full

_PLATFORMS = {"cpu": ("cpu",), "gpu": ("cuda", "gpu")}
"""The keywords of `platform_dependent` that stand for each backend."""


def _through_integers(x: Array) -> Array:
    """No pass matches a formula across a bitcast, and the pair costs no instruction."""
    return elementwise.bitcast(elementwise.bitcast(x, dtype=np.dtype(f"i{x.itemsize}")), dtype=x.dtype)


_barrier: elementwise.Operation = elementwise.elementwise(
    "optimization_barrier",
    lambda x: x,
    lambda x: x,
    definition=_through_integers,
    jvp=lambda primals, result, tangents: _barrier(tangents[0]),
    transpose=lambda cotangent, x: [_barrier(cotangent)],
    traits=Traits(exact=True),
)


def optimization_barrier(operand: Any, /) -> Any:
    """The same pytree of values, each rounded to its dtype before anything uses it.

    No formula is made stable across the barrier, and no multiplication is fused into an addition. Kernels
    are still fused, since that changes no value.
    """

    def guarded(leaf: Any) -> Array:
        x = to_input(leaf, "optimization_barrier")
        return on_parts(_barrier, x) if x.dtype in dtypes.INEXACT else x

    return tree.map(guarded, operand)


def stage(x: Any, /) -> Array:
    """A number or an array as an Array. Inside a transform, all that is computed from it is traced."""
    return to_input(x, "stage")


def platform_dependent(
    *args: Any, default: Callable[..., Any] | None = None, **per_platform: Callable[..., Any]
) -> Any:
    """Call the function for the default backend, `cpu=` or `cuda=`, or else `default`, with `args`.

    The choice is made while tracing, so the other functions are never called.
    """
    for function in (*per_platform.values(), *([] if default is None else [default])):
        require_function(function, "platform_dependent")
    backend = default_backend()
    chosen = next((per_platform[key] for key in _PLATFORMS[backend] if key in per_platform), default)
    if chosen is None:
        problem = (
            f"there is no default, and no function for {_PLATFORMS[backend][0]} among {[*per_platform]}."
        )
        raise located(ValueError, f"platform_dependent: {problem}")
    return call_user(chosen, *args)


@takes_callbacks("decomposition")
def composite(decomposition: Callable[..., Any], name: str, version: int = 0) -> Callable[..., Any]:
    """Name a function as one operation, as `named_call` does.

    No back end has kernels for such names, so `decomposition` is always what runs, and what is transformed.
    """
    require_function(decomposition, "composite")
    static_int("composite", version, "the version")
    return named_call(decomposition, name=name)


def create_token(_: Any = None) -> Array:
    """A token for code that orders its effects by hand. It is empty: effects always run in program order."""
    return full(False, (0,), dtypes.BOOL)


def after_all(*operands: Any) -> Array:
    """A token that follows all of these: see `create_token`."""
    for token in operands:
        if not isinstance(token, Array) or token.type is not create_token().type:
            raise located(TypeError, f"after_all: expected tokens from create_token, but got {token!r}.")
    return create_token()
