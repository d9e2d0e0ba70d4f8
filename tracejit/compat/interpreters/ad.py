"""`jax.interpreters.ad`: derivative and transpose rules for JAX's primitives."""

from __future__ import annotations

import functools
from typing import Any

from tracejit.api.autodiff.zeros import zero_tangent_of
from tracejit.compat.interpreters.avals import UndefinedPrimal, Zero, spec_of_aval, typeof
from tracejit.compat.interpreters.primitives import Primitive, Rule, primitive_jvps, primitive_transposes
from tracejit.compat.registry import provide
from tracejit.trace import dtypes
from tracejit.trace.errors import CustomDerivativeError
from tracejit.trace.tracing.tracer import Trace, Tracer, zeros
from tracejit.transforms.autodiff.activity import has_tangent


def _innermost_derivative(x: Tracer) -> Trace | None:
    return next((trace for trace in reversed(x.builder.derivatives) if has_tangent(x, trace)), None)


# In JAX a value belongs to the innermost transform that it depends on, wherever it was computed.
Tracer._trace = property(lambda x: _innermost_derivative(x) or x.builder)  # type: ignore[attr-defined]


class _WithTangent(type):
    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, Tracer) and _innermost_derivative(x) is not None


class JVPTracer(metaclass=_WithTangent):
    """Only for `isinstance`, which then says whether a value has a tangent."""


def zeros_like_aval(aval: Any) -> Any:
    type, weak = spec = spec_of_aval(aval)
    return zero_tangent_of(spec) if aval.dtype == dtypes.FLOAT0 else zeros(type).with_weak_type(weak)


def instantiate_zeros(tangent: Any) -> Any:
    return zeros_like_aval(tangent.aval) if isinstance(tangent, Zero) else tangent


def is_undefined_primal(x: Any) -> bool:
    return isinstance(x, UndefinedPrimal)


def add_tangents(x: Any, y: Any) -> Any:
    return y if isinstance(x, Zero) else x if isinstance(y, Zero) else x + y


def defjvp2(primitive: Primitive, *rules: Rule | None) -> None:
    """Set a rule for each operand: `rule(tangent, result, *primals)` is its term, and None is no term."""

    def jvp(primals: Any, tangents: Any, **params: Any) -> Any:
        result = primitive.bind(*primals, **params)
        pairs = [(rule, t) for rule, t in zip(rules, tangents) if rule and not isinstance(t, Zero)]
        terms = [rule(t, result, *primals, **params) for rule, t in pairs]
        return result, functools.reduce(add_tangents, terms, Zero.from_primal_value(result))

    primitive_jvps[primitive] = jvp


def defjvp(primitive: Primitive, *rules: Rule | None) -> None:
    """Like `defjvp2`, for rules that do not take the result."""

    def ignoring_result(rule: Rule) -> Rule:
        return lambda tangent, result, *primals, **params: rule(tangent, *primals, **params)

    defjvp2(primitive, *[rule and ignoring_result(rule) for rule in rules])


def deflinear2(primitive: Primitive, transpose_rule: Rule) -> None:
    """Declare a primitive linear in all its operands. The rule takes the cotangent, and then those."""
    primitive_jvps[primitive] = lambda primals, tangents, **params: (
        primitive.bind(*primals, **params),
        primitive.bind(*map(instantiate_zeros, tangents), **params),
    )
    primitive_transposes[primitive] = transpose_rule


def deflinear(primitive: Primitive, transpose_rule: Rule) -> None:
    """Like `deflinear2`, for a rule that takes only the cotangent."""
    deflinear2(primitive, lambda cotangent, *operands, **params: transpose_rule(cotangent, **params))


def defbilinear(prim: Primitive, lhs_rule: Rule, rhs_rule: Rule) -> None:
    """Declare a primitive linear in each of its two operands, with a transpose rule for each."""
    defjvp(
        prim,
        lambda t, x, y, **params: prim.bind(t, y, **params),
        lambda t, x, y, **params: prim.bind(x, t, **params),
    )
    primitive_transposes[prim] = lambda cotangent, x, y, **params: (
        (lhs_rule(cotangent, x, y, **params), None)
        if is_undefined_primal(x)
        else (None, rhs_rule(cotangent, x, y, **params))
    )


provide(
    "jax.interpreters.ad",
    "jax._src.interpreters.ad",
    CustomJVPException=CustomDerivativeError,
    CustomVJPException=CustomDerivativeError,
    JVPTracer=JVPTracer,
    UndefinedPrimal=UndefinedPrimal,
    defbilinear=defbilinear,
    defjvp=defjvp,
    defjvp2=defjvp2,
    deflinear=deflinear,
    deflinear2=deflinear2,
    add_tangents=add_tangents,
    instantiate_zeros=instantiate_zeros,
    is_undefined_primal=is_undefined_primal,
    primitive_jvps=primitive_jvps,
    primitive_transposes=primitive_transposes,
)
provide(
    "jax.interpreters.ad",
    "jax._src.interpreters.ad",
    "jax._src.ad_util",
    Zero=Zero,
    add_jaxvals=add_tangents,
    zeros_like_aval=zeros_like_aval,
    zeros_like_jaxval=lambda x: zeros_like_aval(typeof(x)),
)
