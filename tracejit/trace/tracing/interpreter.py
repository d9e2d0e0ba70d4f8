"""Running a Program one equation at a time: for a pass, on Arrays, or on NumPy alone as the oracle."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from tracejit.trace.array import Array
from tracejit.trace.ir.program import CALLS_PYTHON, Atom, Equation, Literal, Program, Var
from tracejit.trace.observation import recordings, unobserved
from tracejit.trace.tracing.short_path import short_path
from tracejit.trace.tracing.tapes import taping
from tracejit.trace.tracing.tracer import current_trace, from_literal

Value = TypeVar("Value")


class Values(dict[Atom, Array]):
    """The Array of each variable of a Program. Literals are made when asked for."""

    def __missing__(self, atom: Atom) -> Array:
        if isinstance(atom, Literal):
            return from_literal(atom)
        raise KeyError(atom)

    def read(self, atoms: Sequence[Atom]) -> list[Array]:
        return [self[x] for x in atoms]


def visit(equations: Sequence[Equation]) -> Iterator[Equation]:
    """Yield each equation, and give its source line to whatever is recorded meanwhile."""
    trace = current_trace.get()
    if trace is None:
        yield from equations
        return
    outer = trace.source
    try:
        for equation in equations:
            trace.source = equation.source
            yield equation
    finally:
        trace.source = outer


def interpret(
    program: Program,
    args: Sequence[Value],
    rule: Callable[[Equation, list[Value]], Sequence[Value] | Program],
    literal: Callable[[Literal], Any] = from_literal,
) -> list[Value]:
    """Run a Program on values of any kind: Arrays, Arrays with tangents, or the facts of an analysis.

    `rule(equation, operands)` gives an equation's results, or a Program to inline in its place.
    `literal` gives the value of a literal.
    """
    values: dict[Atom, Value] = dict(zip(program.inputs, args, strict=True))
    for equation in visit(program.equations):
        operands = [literal(x) if isinstance(x, Literal) else values[x] for x in equation.inputs]
        results = rule(equation, operands)
        if isinstance(results, Program):
            results = interpret(results, operands, rule, literal)
        values.update(zip(equation.outputs, results, strict=True))
    return [literal(x) if isinstance(x, Literal) else values[x] for x in program.outputs]


def replay(equation: Equation, operands: Sequence[Array]) -> list[Array]:
    """Apply an equation to other operands of the same types."""
    trace = current_trace.get()
    if trace is None or trace.folds:
        return equation.primitive.bind(operands, equation.params, equation.source)
    return trace.record(equation.primitive, operands, equation.params, [x.type for x in equation.outputs])


def _last_uses(program: Program) -> dict[Equation, list[Var]]:
    last = {x: equation for equation in program.equations for x in (*equation.outputs, *equation.inputs)}
    for x in program.outputs:
        last.pop(x, None)
    released: dict[Equation, list[Var]] = {}
    for x, equation in last.items():
        if isinstance(x, Var):
            released.setdefault(equation, []).append(x)
    return released


@unobserved
def evaluate(program: Program, args: Sequence[Array]) -> list[Array]:
    """Apply a Program where it is called: at once if eager, and into the current trace if not."""
    if current_trace.get() is None and not taping and not recordings and not program.effects & CALLS_PYTHON:
        if program.short_path is None:
            program.short_path = short_path(lambda given, _: _evaluated(program, given))
        if (results := program.short_path(args, {})) is not None:
            return results
    return _evaluated(program, args)


def _evaluated(program: Program, args: Sequence[Array]) -> list[Array]:
    values = Values(zip(program.inputs, args, strict=True))
    released = _last_uses(program) if current_trace.get() is None else {}
    for equation in visit(program.equations):
        values.update(zip(equation.outputs, replay(equation, values.read(equation.inputs))))
        for x in released.get(equation, ()):
            del values[x]
    return values.read(program.outputs)


def run_reference(program: Program, args: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Run a Program with each primitive's NumPy reference. Nothing is compiled, not even loops."""

    def run(equation: Equation, operands: list[np.ndarray]) -> list[np.ndarray]:
        return equation.primitive.run(operands, equation.params)

    with np.errstate(all="ignore"):
        return interpret(program, args, run, Literal.to_numpy)
