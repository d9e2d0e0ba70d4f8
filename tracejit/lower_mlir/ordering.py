"""Moving an update after the reads of the array that it changes, so that it can be made in place."""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.primitives import indexing, views
from tracejit.trace.program import Atom, Equation, Program

_PASSES = 3
"""Each pass frees one more link in a chain of updates."""


def reads_before_updates(program: Program) -> Program:
    equations: Sequence[Equation] = program.equations
    for _ in range(_PASSES if any(step.primitive is indexing.scatter for step in equations) else 0):
        equations = _delay_updates(equations)
    return Program(program.inputs, equations, program.outputs)


def _delay_updates(equations: Sequence[Equation]) -> list[Equation]:
    bases: dict[Atom, Atom] = {}
    last_read: dict[Atom, int] = {}
    for position, step in enumerate(equations):
        if step.primitive is views.reshape:
            bases[step.outputs[0]] = bases.get(step.inputs[0], step.inputs[0])
        last_read.update((bases.get(x, x), position) for x in step.inputs)
    ordered: list[Equation] = []
    held: list[Equation] = []
    waiting: set[Atom] = set()
    release, holds_effect = -1, False
    for position, step in enumerate(equations):
        is_update = step.primitive is indexing.scatter
        read_until = last_read[bases.get(step.inputs[0], step.inputs[0])] if is_update else -1
        if not waiting.isdisjoint(step.inputs) or (step.effects and holds_effect) or read_until > position:
            release = max(release, read_until)
            held.append(step)
            waiting.update(step.outputs)
            holds_effect |= bool(step.effects)
        else:
            ordered.append(step)
        if position >= release:
            ordered += held
            held, waiting, holds_effect = [], set(), False
    return ordered
