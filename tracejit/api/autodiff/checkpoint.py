"""`checkpoint`: less memory in reverse mode, for more computing."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.api.arguments import (
    Function,
    argument_numbers,
    flatten_arrays,
    name_of,
    require_function,
    wraps,
)
from tracejit.api.float0 import is_float0
from tracejit.api.tracing import trace_function
from tracejit.primitives.higher_order import calls
from tracejit.primitives.higher_order.labels import label
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.boundary import as_user, follows_jax, unwrap
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Equation, Program
from tracejit.trace.ir.regions import map_programs
from tracejit.trace.pytrees import pytree
from tracejit.trace.rewriter import rewrite
from tracejit.trace.tracing.interpreter import replay
from tracejit.trace.tracing.tracer import current_trace


def _is_converted(x: Any) -> bool:
    """In JAX the function gets an array for a number too, and may call its methods."""
    if isinstance(x, np.ndarray):
        return not is_float0(x)
    return follows_jax() and (type(x) in (int, float, complex) or isinstance(x, np.number))


def _wrapped(tree: Any) -> Any:
    leaves, structure = pytree.flatten(tree)
    if not any(map(_is_converted, leaves)):
        return tree
    arrays = [to_input(x, "checkpoint") if _is_converted(x) else x for x in leaves]
    return pytree.unflatten(structure, arrays)


def everything_saveable(primitive: Any, /, *types: Any, **params: Any) -> bool:
    """Keep every value, as if there were no `checkpoint`."""
    return True


def _marked(program: Program, policy: Callable[..., bool]) -> Program:
    """The Program with a `label` on each value that the policy picks."""

    def mark(equation: Equation, operands: list[Array]) -> Sequence[Array] | Program | None:
        primitive, regions = equation.primitive, equation.primitive.regions
        if primitive is calls.call:
            return equation.params["body"]
        if regions and not regions.is_call:
            return primitive.bind(operands, map_programs(equation, lambda inner: _marked(inner, policy)))
        if not policy(primitive, *[x.type for x in operands], **equation.params):
            return None
        return [label(y, name=None) for y in replay(equation, operands)]

    return rewrite(program, mark)


def checkpoint_name(x: Any, name: str) -> Any:
    """`x`, an array or a pytree of them, under a name that a policy of `checkpoint` can pick."""
    if not isinstance(name, str):
        raise located(TypeError, f"checkpoint_name: name must be a string, but got {name!r}.")
    leaves, structure = flatten_arrays(x, "checkpoint_name", "x")
    return pytree.unflatten(structure, [label(y, name=name).with_weak_type(y.weakness) for y in leaves])


def checkpoint(
    fun: Function | None = None,
    *,
    prevent_cse: bool = True,
    policy: Callable[..., bool] | None = None,
    static_argnums: int | Sequence[int] = (),
) -> Any:
    """Make reverse mode keep only this function's inputs, and compute its inner values again when needed.

    NumPy arguments become arrays unless they are in `static_argnums`; other Python values stay as they
    are, listed or not. The second computation is never merged with the first, whatever `prevent_cse`
    says, and it repeats no print or callback. Without `fun`, this returns a decorator.

    A `policy` from `checkpoint_policies` picks inner values to keep as well. If it picks one inside a loop
    or a branch, all that the derivative needs of that loop or branch is kept.
    """
    static = argument_numbers(static_argnums, "checkpoint", "static_argnums")
    if fun is None:
        return functools.partial(
            checkpoint, prevent_cse=prevent_cse, policy=policy, static_argnums=static_argnums
        )

    require_function(fun, "checkpoint")
    if policy is not None and not callable(policy):
        raise located(TypeError, f"checkpoint: policy must be a function, but got {policy!r}.")
    fun, policy = as_user(fun), unwrap(policy)

    @wraps(fun, "checkpoint")
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        args = tuple(x if n in static or n - len(args) in static else _wrapped(x) for n, x in enumerate(args))
        kwargs = _wrapped(kwargs)
        if current_trace.get() is None or policy is everything_saveable:
            return fun(*args, **kwargs)
        name = f"checkpoint({name_of(fun)})"
        traced = trace_function(name, lambda: fun(*args, **kwargs), [], known=[], writable=True)
        body = traced.program if policy is None else _marked(traced.program, policy)
        return traced.results(calls.checkpoint(*traced.captured, body=body, repeated=False))

    return checkpointed


remat = checkpoint
