"""Moving an update after the reads of the array that it changes, so that it can be made in place."""

from __future__ import annotations

import collections
import heapq

from tracejit.primitives import indexing, views
from tracejit.trace.ir.program import Atom, Program


def reads_before_updates(program: Program) -> Program:
    """The same order, except that an update, and what needs it, waits for its array's last read."""
    equations = program.equations
    if not any(equation.primitive is indexing.scatter for equation in equations):
        return program
    bases: dict[Atom, Atom] = {}
    last_read: dict[Atom, int] = {}
    makers: dict[Atom, int] = {}
    followers, waiting, last_effect = collections.defaultdict(list), [], None
    for position, equation in enumerate(equations):
        if equation.primitive is views.reshape:
            bases[equation.outputs[0]] = bases.get(equation.inputs[0], equation.inputs[0])
        last_read.update((bases.get(x, x), position) for x in equation.inputs)
        needed = {makers[x] for x in equation.inputs if x in makers}
        if equation.effects:
            needed.update(() if last_effect is None else [last_effect])
            last_effect = position
        for earlier in needed:
            followers[earlier].append(position)
        waiting.append(len(needed))
        makers.update(dict.fromkeys(equation.outputs, position))

    def priority(position: int) -> tuple[float, int]:
        equation = equations[position]
        if equation.primitive is indexing.scatter:
            return last_read[bases.get(equation.inputs[0], equation.inputs[0])] + 0.5, position
        return position, position

    ready, ordered = sorted(priority(position) for position, count in enumerate(waiting) if not count), []
    while ready:
        position = heapq.heappop(ready)[1]
        ordered.append(equations[position])
        for follower in followers[position]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, priority(follower))
    return Program(program.inputs, ordered, program.outputs)
