"""Named composites: library functions that stay one equation, with an optional derivative of their own."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

from tracejit.primitives.higher_order.calls import CustomRule, RuleProgram, call, custom_jvp
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.placement import hooks
from tracejit.trace.errors.source_lines import Source, user_source
from tracejit.trace.ir.program import Equation, Program
from tracejit.trace.lists import Flags
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.tracer import current_trace, differentiating
from tracejit.trace.types import ArrayType

Function = Callable[..., Array]
Form = Literal["elementwise", "along axes", "reduction"]
"""How a result depends on operands of one shape. The last two take `axes`, which the last removes."""
Params = tuple[tuple[str, Any], ...]


@functools.lru_cache(maxsize=1024)
def _body(function: Function, types: tuple[ArrayType, ...], params: Params, source: Source) -> Program:
    return stage(lambda *args: [function(*args, **dict(params)).with_weak_type(False)], types, source)


@dataclasses.dataclass(frozen=True, repr=False)
class _LibraryRule(CustomRule):
    name: str
    function: Function
    jvp: Function
    types: tuple[ArrayType, ...]
    params: Params
    source: Source

    def specialize(self, nonzero: Flags) -> RuleProgram:
        def both(*args: Array) -> list[Array]:
            primals, given = args[: len(self.types)], iter(args[len(self.types) :])
            tangents = [next(given) if x.dtype in dtypes.INEXACT else None for x in primals]
            result = self.function(*primals, **dict(self.params))
            differentiating(self.name)
            return [result, self.jvp(primals, result, tangents, **dict(self.params))]

        types = [*self.types, *(t for t in self.types if t.dtype in dtypes.INEXACT)]
        return RuleProgram(stage(both, types, self.source), (True,) * len(nonzero))


def is_composite(equation: Equation, name: str) -> bool:
    """Whether it is the library's function of this name, with its own derivative, perhaps batched."""
    is_named = equation.primitive is custom_jvp and equation.params["name"] == name
    return is_named and isinstance(equation.params["rule"].original, _LibraryRule)


def composite_params(equation: Equation) -> tuple[dict[str, Any], int]:
    """The parameters of such an equation, and how many batch axes its first operand has gained."""
    rule = equation.params["rule"].original
    return dict(rule.params), equation.inputs[0].type.ndim - rule.types[0].ndim


def composite(
    name: str, jvp: Function | None = None, form: Form | None = None
) -> Callable[[Function], Function]:
    """Decorate `f(*arrays, **hashable_params) -> Array`, which must capture no arrays.

    `jvp(primals, result, tangents, **params)` gives the result's tangent. The tangent of a float
    operand is always an array, and that of any other is None. The result must then be a float.
    With a `form`, an eager call runs compiled code that serves any size.
    """

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def apply(*args: Array, **params: Any) -> Array:
            trace = current_trace.get()
            if trace is None:
                compiled = form and hooks.run_composite(function, args, params, form)
                result = (
                    compiled[0] if compiled else function(*[x.with_weak_type(False) for x in args], **params)
                )
            else:
                types, fixed = tuple(x.type for x in args), tuple(params.items())
                source = trace.source or user_source()
                body = _body(function, types, fixed, source)
                if jvp is None:
                    (result,) = call(*args, name=name, body=body, compiled=False)
                else:
                    rule = _LibraryRule(name, apply, jvp, types, fixed, source)
                    (result,) = custom_jvp(*args, name=name, body=body, rule=rule, captured=0)
            alike = [x.weakness for x in args if x.dtype == result.dtype]
            return result.with_weak_type(bool(alike) and dtypes.joint_weakness(alike))

        return apply

    return decorate
