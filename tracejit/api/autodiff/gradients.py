"""`grad` and `value_and_grad`: reverse mode for a scalar, by chosen arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.api.annotations import call_checked
from tracejit.api.arguments import (
    Function,
    argument_numbers,
    as_sentence,
    is_array_like,
    name_of,
    static_field_advice,
    wraps,
)
from tracejit.api.autodiff.derivatives import Differentiated, with_fixed_parts
from tracejit.api.inspection import typeof
from tracejit.api.shared import Shared
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import conversion_advice, require_supported
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.errors import located
from tracejit.trace.observation import unobserved
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.tracer import full
from tracejit.transforms.autodiff.jvp import is_float


def _advice(leaf: Any, path: Sequence[Any]) -> str:
    """For a leaf that cannot be differentiated. Only a whole argument can be left out of `argnums`."""
    apart = "make it an argument of its own, outside argnums." if path else "leave it out of argnums."
    if not isinstance(leaf, Array | np.ndarray):
        apart = static_field_advice(path) or apart
    if is_array_like(leaf):
        return f"Write 1.0 for 1, use .astype(float), or {apart}"
    return conversion_advice(leaf) or as_sentence(apart)


def restrict(
    fun: Function,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    argnums: Any,
    operation: str,
    allow_int: bool = False,
) -> tuple[Function, tuple[Any, ...]]:
    """`fun` as a function of the arguments that `argnums` names, and their values."""
    name, numbers = f"{operation}({name_of(fun)})", argument_numbers(argnums, operation, "argnums")
    places = [n % len(args) for n in numbers if -len(args) <= n < len(args)]
    if len(set(places)) != len(numbers):
        raise located(
            TypeError,
            f"{name}: argnums={argnums} must name distinct positional arguments, "
            f"but the call has {len(args)}.",
        )
    args = [with_fixed_parts(x) if n in places else x for n, x in enumerate(args)]
    for place in places:
        leaves, structure = pytree.flatten(args[place])
        pytree.require_shallow(structure, name)
        if not leaves and pytree.flatten(args[place], lambda x: isinstance(x, Shared))[0]:
            raise located(
                TypeError,
                f"{name}: argument {place} holds only shared variables, which have no derivative. "
                "Pass their values, from .get_value().",
            )
        for number, leaf in enumerate(leaves):
            if isinstance(leaf, Array) and is_float(leaf):
                continue
            if isinstance(leaf, np.ndarray):
                require_supported(leaf, name)
            if not is_array_like(leaf) or not (allow_int or is_float(typeof(leaf))):
                path, got = structure.accessors()[number], type(leaf).__name__
                got = getattr(leaf, "dtype", got) if is_array_like(leaf) else got
                raise located(
                    TypeError,
                    f"{name}: argument {place}{path.codify('')} is {got}, but only floats can be "
                    f"differentiated. {_advice(leaf, path)}",
                )

    @wraps(fun, operation)
    def restricted(*chosen: Any) -> Any:
        given = dict(zip(places, chosen))
        return call_checked(fun, [given.get(n, x) for n, x in enumerate(args)], kwargs)

    return restricted, tuple(args[place] for place in places)


def require_holomorphic(
    name: str, holomorphic: bool, arguments: Sequence[Any], results: Sequence[Any], seeded: str
) -> None:
    """Seeding the "argument" or the "result" with ones is enough only if it is real, or by promise."""
    if holomorphic and not all(x.dtype in dtypes.COMPLEX for x in (*arguments, *results)):
        raise located(TypeError, f"{name}: with holomorphic=True the arguments and results must be complex.")
    if not holomorphic and any(
        x.dtype in dtypes.COMPLEX for x in (results if seeded == "result" else arguments)
    ):
        advice = "Pass holomorphic=True if the function is, or use jvp or vjp."
        raise located(TypeError, f"{name}: the {seeded} is complex. {advice}")


@unobserved
def _value_and_grad(
    operation: str,
    fun: Function,
    argnums: Any,
    has_aux: bool,
    holomorphic: bool,
    allow_int: bool,
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> tuple[Any, tuple[Any, ...], Any]:
    point = Differentiated(operation, *restrict(fun, args, kwargs, argnums, operation, allow_int), has_aux)
    if not point.result_structure.is_leaf() or point.result_types[0].shape or not point.wants_tangent[0]:
        container = point.result_structure.type
        got = f"a {container.__name__}".replace("a NoneType", "None") if container else point.result_types[0]
        raise located(
            TypeError,
            f"{point.name}: the function must return one float scalar, but it returned {got}. "
            "Reduce it with .sum() or .mean(), pass has_aux=True for extra results, or use jacrev or vjp.",
        )
    require_holomorphic(point.name, holomorphic, point.primals, point.result_types, "result")
    outputs, pullback = point.pullback()
    value, aux = point.results(outputs)
    gradients = pullback(full(1, (), value.dtype))
    return value, aux, gradients if isinstance(argnums, Sequence) else gradients[0]


@takes_callbacks("fun")
def grad(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """The gradient of a function that returns a float scalar, by the arguments that `argnums` names.

    With `has_aux`, `fun` returns (value, aux) and this returns (gradient, aux). Outside `jit`,
    the function may branch on its arguments' values with Python's `if` and `while`.
    With `allow_int`, those arguments may hold integers and bools, whose gradients are zeros.
    By a complex argument x + iy, the gradient is d/dx - i d/dy, as in JAX. A complex result needs
    `holomorphic=True`, the promise that makes this its complex derivative.
    """

    @wraps(fun, "grad")
    def gradient(*args: Any, **kwargs: Any) -> Any:
        _, aux, gradients = _value_and_grad(
            "grad", fun, argnums, has_aux, holomorphic, allow_int, args, kwargs
        )
        return (gradients, *aux) if has_aux else gradients

    return gradient


@takes_callbacks("fun")
def value_and_grad(
    fun: Function,
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """Like `grad`, but returns (value, gradient), or ((value, aux), gradient) with `has_aux`."""

    @wraps(fun, "value_and_grad")
    def both(*args: Any, **kwargs: Any) -> Any:
        value, aux, gradients = _value_and_grad(
            "value_and_grad", fun, argnums, has_aux, holomorphic, allow_int, args, kwargs
        )
        return (value, *aux) if has_aux else value, gradients

    return both
