"""Turning the large arrays that rules made into inputs, which compiled code reads where they lie."""

from __future__ import annotations

import numpy as np

from tracejit.primitives.higher_order.control import SMALL_ARRAY
from tracejit.trace.ir.program import Atom, Equation, Program, Var
from tracejit.trace.ir.regions import Regions
from tracejit.trace.rewriter import constant
from tracejit.trace.types import ArrayType

Constant = tuple[bytes, ArrayType]


def _constants(equation: Equation) -> list[Constant]:
    """The large ones that it is, or holds in regions that can take more operands."""
    if equation.primitive is constant:
        data, type = equation.params["data"], equation.params["type"]
        return [(data, type)] if type.size > SMALL_ARRAY else []
    if not equation.primitive.regions or equation.primitive.regions.is_fixed:
        return []
    return [x for program in equation.programs() for inner in program.equations for x in _constants(inner)]


def _taking(program: Program, constants: list[Constant]) -> Program:
    inputs = {key: Var(key[1]) for key in constants}
    renamed: dict[Atom, Atom] = {}
    equations = []
    for equation in program.equations:
        operands, params = [renamed.get(x, x) for x in equation.inputs], equation.params
        if held := list(dict.fromkeys(_constants(equation))):
            if equation.primitive is constant:
                renamed[equation.outputs[0]] = inputs[held[0]]
                continue
            regions = Regions(equation)
            bodies, test = (
                [_taking(x, held) for x in regions.bodies],
                regions.test and _taking(regions.test, held),
            )
            params = regions.rebuilt(bodies, test, regions.consts + len(held))
            operands[regions.selectors : regions.selectors] = map(inputs.__getitem__, held)
        equations.append(equation.replace(operands, params))
    return Program(
        [*inputs.values(), *program.inputs], equations, [renamed.get(x, x) for x in program.outputs]
    )


def lift_constants(program: Program) -> tuple[Program, list[np.ndarray]]:
    """The Program with those arrays as its first inputs, and their values."""
    constants = list(dict.fromkeys(x for equation in program.equations for x in _constants(equation)))
    values = [np.frombuffer(data, type.dtype).reshape(type.shape) for data, type in constants]
    return _taking(program, constants) if constants else program, values
