"""Taking the effects out of code that runs a second time."""

from __future__ import annotations

import abc
from typing import Any

from tracejit.trace.errors import located
from tracejit.trace.ir.program import Equation, Program


class DeferredProgram(abc.ABC):
    """A parameter that only becomes a Program when it is used, as a custom derivative does."""

    @abc.abstractmethod
    def silenced(self) -> DeferredProgram:
        """The same, but its Program will have no effects."""


def without_effects(equation: Equation) -> list[Equation]:
    """Equations with the results of `equation` that print, call back and check nothing."""
    if not equation.effects:
        return [equation]
    if not equation.outputs:
        return []
    if not any(equation.programs()) and not any(
        isinstance(x, DeferredProgram) for x in equation.params.values()
    ):
        raise located(
            TypeError,
            "io_callback: its result would have to be computed again (for checkpoint, or for the gradient "
            "of a while_loop), and that would repeat its effect. Use pure_callback, or move it outside.",
            equation.source,
        )
    return [equation.replace(params={key: _strip(value) for key, value in equation.params.items()})]


def _strip(param: Any) -> Any:
    if isinstance(param, Program):
        return silenced(param)
    if isinstance(param, tuple):
        return tuple(map(_strip, param))
    return param.silenced() if isinstance(param, DeferredProgram) else param


def silenced(program: Program) -> Program:
    """The Program without its effects, and without what only they needed."""
    if not program.effects:
        return program
    needed = set(program.outputs)
    kept: list[Equation] = []
    for equation in reversed(program.equations):
        if not needed.isdisjoint(equation.outputs):
            kept += without_effects(equation)
            needed.update(equation.inputs)
    return Program(program.inputs, reversed(kept), program.outputs)
