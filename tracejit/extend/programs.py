"""Reading and evaluating Programs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tracejit.api.arguments import Function, as_arrays, name_of, require_function
from tracejit.api.inspection import trace_shapes
from tracejit.primitives.elementwise import convert
from tracejit.trace.array import Array
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Equation, Program
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.tracing import interpreter
from tracejit.trace.types import ArrayType
from tracejit.transforms.autodiff.jvp import is_float


class TracedFunction(NamedTuple):
    """What `trace` returns."""

    program: Program
    """It takes `captured` and then the leaves of the arguments, and gives the leaves of the result."""
    captured: list[Array]
    """The arrays that the function read from its closure, or made from NumPy data."""
    structure: PyTreeDef
    """That of the result."""


@takes_callbacks("fun")
def trace(fun: Function, /, *args: Any, **kwargs: Any) -> TracedFunction:
    """The Program of a function as it is written, for arguments like these or for ShapeDtypeStructs."""
    require_function(fun, "trace")
    traced = trace_shapes(f"trace({name_of(fun)})", fun, args, kwargs)
    return TracedFunction(traced.program, traced.captured, traced.structure)


def conformed(operation: str, values: Sequence[Any], types: Sequence[ArrayType]) -> list[Array]:
    """Arrays of exactly these types, from arrays and numbers that fit them."""
    if len(values) != len(types):
        raise located(TypeError, f"{operation}: expected {len(types)} values, but got {len(values)}.")
    arrays = as_arrays(values, operation, lambda n: f"value {n}")
    for n, (x, type) in enumerate(zip(arrays, types)):
        if x.type is not type:
            if x.shape != type.shape or not x.weakness or is_float(x) > is_float(type):
                raise located(TypeError, f"{operation}: value {n} should be {type}, but is {x.type}.")
            arrays[n] = convert(x, dtype=type.dtype)
    return arrays


@takes_callbacks("rule")
def evaluate(
    program: Program,
    args: Sequence[Any],
    rule: Callable[[Equation, list[Array]], Sequence[Any] | Program | None] | None = None,
) -> list[Array]:
    """Run a Program on a list of arrays. Under a transform, it is traced like any other code.

    `rule(equation, operands)` may return a list of results for an equation, a Program to run in its place, or
    None to leave it as it is.
    """
    operands = conformed("evaluate", args, program.input_types)
    if rule is None:
        return interpreter.evaluate(program, operands)
    return interpreter.interpret(program, operands, functools.partial(_apply, rule))


def _apply(rule: Callable[..., Any], equation: Equation, operands: list[Array]) -> Sequence[Array] | Program:
    results = rule(equation, operands)
    if results is None or isinstance(results, Program):
        return interpreter.replay(equation, operands) if results is None else results
    if not isinstance(results, list | tuple):
        raise located(
            TypeError, f"evaluate: the rule for {equation.primitive} must return a list of results."
        )
    return conformed(f"evaluate's rule for {equation.primitive}", results, [y.type for y in equation.outputs])
