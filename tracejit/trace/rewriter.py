"""Making Programs in a pass: from a Python function, from another Program, or from a definition."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.trace.array import Array
from tracejit.trace.boundary import as_library
from tracejit.trace.contract import Traits
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import UNKNOWN_SOURCE, Source
from tracejit.trace.ir.program import CALLS_PYTHON, Atom, Equation, Literal, Program, Var
from tracejit.trace.ir.regions import called_body
from tracejit.trace.primitive import Primitive
from tracejit.trace.tracing.interpreter import interpret, replay
from tracejit.trace.tracing.tracer import Trace, is_tracer
from tracejit.trace.types import ArrayType

constant: Primitive[Array] = Primitive(
    "constant",
    lambda data, type: type,
    lambda data, type: np.frombuffer(data, type.dtype).reshape(type.shape),
    weak_from=None,
    traits=Traits(exact=True),
)
"""constant(data, type): an array that a rule made, as its bytes. A rewritten Program has no captures."""


@as_library
def stage(
    function: Callable[..., Sequence[Array]], types: Sequence[ArrayType], source: Source | None = None
) -> Program:
    """Trace a function of flat, strong arguments. Any data that it uses becomes a constant."""
    with Trace("a rewrite") as trace:
        trace.source = source or trace.source
        program, captured = trace.finish(function(*[trace.add_input(type) for type in types]))
    return with_constants(program, captured) if captured else program


def with_constants(program: Program, captured: Sequence[Array]) -> Program:
    """The Program with these values in place of its first inputs."""
    equations = []
    for variable, x in zip(program.inputs, captured):
        source = next((user.source for user in program.equations if variable in user.inputs), None)
        if is_tracer(x):
            problem = f"a primitive's rule uses a traced {x.type} array that is not among its operands"
            raise located(TypeError, f"{problem}. Pass it to the primitive.", source)
        params = {"data": x.to_numpy().tobytes(), "type": x.type}
        equations.append(Equation(constant, (), params, [variable], source or UNKNOWN_SOURCE))
    return Program(program.inputs[len(captured) :], [*equations, *program.equations], program.outputs)


def rewrite(
    program: Program, rule: Callable[[Equation, list[Array]], Sequence[Array] | Program | None]
) -> Program:
    """The Program with each equation replaced by what `rule(equation, operands)` records.

    The rule returns the results, or a Program to rewrite in the equation's place, or None to keep it.
    """

    def apply(equation: Equation, operands: list[Array]) -> Sequence[Array] | Program:
        results = rule(equation, operands)
        return replay(equation, operands) if results is None else results

    return stage(lambda *args: interpret(program, args, apply), program.input_types)


def inline(
    program: Program, operands: Sequence[Atom], opens: Callable[[Equation], bool] = lambda equation: False
) -> tuple[list[Equation], list[Atom]]:
    """A Program's equations on these operands, and its outputs. Calls that it `opens` are inlined too."""
    equations: list[Equation] = []

    def copy(equation: Equation, inputs: list[Atom]) -> Sequence[Atom] | Program:
        if opens(equation) and (body := called_body(equation)):
            return body
        equations.append(equation.replace(inputs=inputs, outputs=[Var(x.type) for x in equation.outputs]))
        return equations[-1].outputs

    def same(literal: Literal) -> Atom:
        return literal

    return equations, interpret(program, operands, copy, same)


def expansion(equation: Equation, rule: Callable[..., Any], role: str) -> Program | None:
    """What a primitive's definition or lowering records for an equation. None if it returns None."""
    primitive, declined = equation.primitive, False

    def run(*operands: Array) -> Sequence[Array]:
        nonlocal declined
        results = rule(*operands, **equation.params)
        declined = results is None
        return [] if declined else primitive.listed(results)

    program = stage(run, [x.type for x in equation.inputs], equation.source)
    if declined:
        return None
    primitive.require_types(role, program.output_types, [x.type for x in equation.outputs], equation.source)
    return program


def definition_of(equation: Equation, missing: str) -> Program:
    """What stands in for an equation whose primitive lacks a rule. With no definition, this raises."""
    primitive = equation.primitive
    program = primitive.definition and expansion(equation, primitive.definition, "definition")
    if program is None:
        problem = f"the primitive {primitive} has no {missing} rule, and no definition to derive one from"
        raise located(NotImplementedError, f"{problem}.", equation.source)
    if program.effects & ~equation.effects & CALLS_PYTHON:  # or passes would drop, repeat or reorder them
        raise located(TypeError, f"the definition of {primitive} has undeclared effects.", equation.source)
    return program


GPU_WITH_LIBRARIES = "gpu with libraries"
"""The platform of a GPU whose process has NVIDIA's libraries. A primitive's own lowering sees it as "gpu"."""
library_lowerings: dict[Any, Callable[..., Any]] = {}
"""By primitive: what that platform tries first. It is like a definition, and may decline by giving None."""


def lowering_of(equation: Equation, platform: str) -> Program | None:
    """What an equation is compiled as. None if it is left to the back end."""
    primitive = equation.primitive
    if platform == GPU_WITH_LIBRARIES:
        rule, platform = library_lowerings.get(primitive), "gpu"
        if rule and (program := expansion(equation, rule, "library's lowering")) is not None:
            return program
    if primitive.lowering:
        return expansion(equation, functools.partial(primitive.lowering, platform), "lowering")
    return primitive.definition and definition_of(equation, "lowering")
