"""Replacing users' primitives, which no file can name, by what they are compiled as."""

from __future__ import annotations

from tracejit.primitives.higher_order import calls
from tracejit.trace.ir.program import Equation, Program
from tracejit.trace.ir.regions import map_programs
from tracejit.trace.rewriter import lowering_of
from tracejit.transforms.caching import cached


@cached
def lower_extensions(program: Program, platform: str) -> Program:
    """Each becomes a call of its lowering."""
    if all(equation.primitive.registered for equation in program.all_equations()):
        return program
    equations = []
    for equation in program.equations:
        primitive, params = equation.primitive, equation.params
        if not primitive.registered and (body := lowering_of(equation, platform)) is not None:
            primitive, params = calls.call, {"name": primitive.name, "body": body, "compiled": False}
            equation = Equation(primitive, equation.inputs, params, equation.outputs, equation.source)
        if any(equation.programs()):
            equation = equation.replace(
                params=map_programs(equation, lambda x: lower_extensions(x, platform))
            )
        equations.append(equation)
    return Program(program.inputs, equations, program.outputs)
