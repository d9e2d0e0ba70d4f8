"""The IR's own primitives as JAX names them, for code that reads jaxprs and binds their equations again."""

from __future__ import annotations

import functools
from typing import Any

from tracejit import lax
from tracejit.api.arguments import as_arrays
from tracejit.compat.interpreters.jaxprs import ClosedJaxpr, Jaxpr
from tracejit.compat.interpreters.primitives import JaxApplication, Primitive
from tracejit.compat.narrowing import narrowed_call
from tracejit.compat.registry import provider
from tracejit.extend.programs import conformed
from tracejit.primitives.views import stretched
from tracejit.trace import primitive as ir
from tracejit.trace.array import Array
from tracejit.trace.boundary import public_methods, unwrap
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Equation, Program
from tracejit.trace.ir.regions import map_programs
from tracejit.trace.rewriter import with_constants

_NAMES = {"call": "jit", "checkpoint": "remat2", "custom_jvp": "custom_jvp_call", "label": "name"}
"""JAX's name for a primitive, where that is not ours."""
_PARAMETERS = {
    "call": {"body": "jaxpr"},
    "checkpoint": {"body": "jaxpr"},
    "custom_jvp": {"body": "call_jaxpr", "captured": "num_consts"},
    "scan": {"body": "jaxpr", "consts": "num_consts", "carries": "num_carry"},
    "while": {"test": "cond_jaxpr", "body": "body_jaxpr"},
}
_FUNCTIONS = """abs acos acosh add asin asinh atan atan2 atanh cbrt ceil conj cos cosh digamma div erf erf_inv
    erfc exp exp2 expm1 floor integer_pow lgamma log log1p logistic max min mul neg pow rem rsqrt sign sin
    sinh sqrt square stop_gradient sub tan tanh"""
"""Those that are bound by calling their namesake in `lax`, which broadcasts numbers."""


def _program(value: Any) -> Any:
    if isinstance(value, ClosedJaxpr):
        return with_constants(value.jaxpr.program, as_arrays(value.consts, "bind", lambda n: f"constant {n}"))
    if isinstance(value, tuple) and value and isinstance(value[0], ClosedJaxpr):
        return tuple(map(_program, value))
    return value.program if isinstance(value, Jaxpr) else value


@public_methods()
class Builtin(Primitive):
    """One of JAX's own primitives. Its equations have the IR's parameters, under JAX's names for bodies."""

    def __init__(self, name: str, own: ir.Primitive[Any] | None) -> None:
        super().__init__(name)
        self.own, self.multiple_results = own, bool(own and own.multiple)

    def bind(self, /, *args: Any, **params: Any) -> Any:
        """Apply the primitive."""
        if self.name in _FUNCTIONS.split():
            given = {key: x for key, x in params.items() if x is not None}
            return narrowed_call(unwrap(getattr(lax, self.name)), args, given)
        if self.own is None:
            raise located(NotImplementedError, f"{self}: no jaxpr of tracejit's has this primitive to bind.")
        names = {theirs: ours for ours, theirs in _PARAMETERS.get(self.own.name, {}).items()}
        params = {names.get(key, key): _program(x) for key, x in params.items()}
        operands: list[Array] = as_arrays(args, self.name, lambda n: f"operand {n}")
        if self.own.family == "elementwise":
            shape = max((x.shape for x in operands), key=len)
            operands = [stretched(x, shape) for x in operands]
        elif self.own.regions and self.own.regions.is_call:
            operands = conformed(self.name, operands, params["body"].input_types)
        return self.own(*operands, **params)

    impl = bind


@functools.cache
def _named(name: str) -> Builtin:
    ours = next((ours for ours, theirs in _NAMES.items() if theirs == name), name)
    return Builtin(name, ir.PRIMITIVES.get(ours))


@functools.cache
def builtin(primitive: ir.Primitive[Any]) -> Builtin:
    found = _named(_NAMES.get(primitive.name, primitive.name))
    return found if found.own is primitive else Builtin(primitive.name, primitive)


def _describe(equation: Equation) -> tuple[Primitive, dict[str, Any]]:
    if isinstance(application := equation.params.get("application"), JaxApplication):
        return application.primitive, application.params

    def view(program: Program) -> Any:
        is_open = equation.primitive.name == "checkpoint"
        return Jaxpr(program) if is_open else ClosedJaxpr(Jaxpr(program), [])

    names = _PARAMETERS.get(equation.primitive.name, {})
    return builtin(equation.primitive), {
        names.get(key, key): x for key, x in map_programs(equation, view).items()
    }


Jaxpr.describe = _describe


@provider("jax.lax", "jax.extend.core.primitives")
def _lax_primitives() -> dict[str, Any]:
    names = [*_FUNCTIONS.split(), "cond", "dot_general", "scan", "while"]
    return {f"{name}_p": _named(name) for name in names}


@provider("jax.extend.core.primitives", "jax.custom_derivatives")
def _custom_primitives() -> dict[str, Any]:
    return {f"{name}_p": _named(name) for name in ("custom_jvp_call", "custom_vjp_call")}


@provider("jax.extend.core.primitives")
def _call_primitives() -> dict[str, Any]:
    return (
        {"remat_p": _named("remat2")}
        | {f"{name}_p": Builtin(name, None) for name in ("call", "closed_call")}
        | {"jit_p": _named("jit")}
    )


@provider("jax._src.ad_util")
def _stop_gradient() -> dict[str, Any]:
    return {"stop_gradient_p": _named("stop_gradient")}
