"""Taking the effects out of code that runs a second time."""

from __future__ import annotations

from typing import Any

from tracejit.trace.errors import located
from tracejit.trace.ir.program import Equation, Program


def without_effects(step: Equation) -> list[Equation]:
    """Equations with the results of `step` that print, call back and check nothing."""
    if not step.effects:
        return [step]
    if not step.outputs:
        return []
    if not any(step.programs()):
        raise located(
            TypeError,
            "io_callback: its result would have to be computed again (for checkpoint, or for the gradient "
            "of a while_loop), and that would repeat its effect. Use pure_callback, or move it outside.",
            step.source,
        )
    params = {key: _strip(value) for key, value in step.params.items()}
    return [Equation(step.primitive, step.inputs, params, step.outputs, step.source)]


def _strip(param: Any) -> Any:
    if isinstance(param, Program):
        return silenced(param)
    if isinstance(param, tuple):
        return tuple(map(_strip, param))
    return param.silenced() if hasattr(param, "silenced") else param


def silenced(program: Program) -> Program:
    """The Program without its effects, and without what only they needed."""
    if not program.effects:
        return program
    needed = set(program.outputs)
    kept: list[Equation] = []
    for step in reversed(program.equations):
        if not needed.isdisjoint(step.outputs):
            kept += without_effects(step)
            needed.update(step.inputs)
    return Program(program.inputs, reversed(kept), program.outputs)
