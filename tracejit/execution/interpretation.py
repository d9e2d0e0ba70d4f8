"""Running a Program one operation at a time, where that is sooner done than compiling it."""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import copy_from_numpy
from tracejit.trace.ir.program import CALLS_PYTHON, Equation, Program
from tracejit.trace.ir.regions import called_body
from tracejit.trace.tracing.interpreter import interpret, replay

_MOST_ELEMENTS = 1 << 25
"""NumPy computes this many in about the time that a small compilation takes."""


def is_quick_to_interpret(program: Program) -> bool:
    """It must have no loop, no callback and no user's primitive."""
    equations = list(program.all_equations())
    return (
        not program.effects & CALLS_PYTHON
        and all(x.primitive.registered and (not x.primitive.regions or called_body(x)) for x in equations)
        and sum(y.type.size for x in equations for y in x.outputs) <= _MOST_ELEMENTS
    )


def interpreted(program: Program, operands: Sequence[Array]) -> list[Array]:
    """The results are copies, as those of compiled code are: an operand may be borrowed from NumPy."""

    def run(equation: Equation, values: list[Array]) -> Sequence[Array] | Program:
        return (equation.primitive.regions and called_body(equation)) or replay(equation, values)

    return [copy_from_numpy(y.to_numpy()) for y in interpret(program, operands, run)]
