"""Dead-code elimination: removing what no output and no effect needs, in calls, loops and branches too."""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.trace.ir.program import Atom, Equation, Program
from tracejit.trace.ir.regions import Regions
from tracejit.trace.lists import Flags, carry_fixpoint, either, keep_where
from tracejit.transforms.caching import cached


def eliminate_dead_code(program: Program, outputs: Sequence[Atom] | None = None) -> Program:
    """With `outputs`, the Program returns those in place of its own."""
    outputs = program.outputs if outputs is None else outputs
    needed = set(outputs)
    kept = []
    for equation in reversed(program.equations):
        if equation.effects or not needed.isdisjoint(equation.outputs):
            if equation.primitive.regions and not equation.primitive.regions.is_fixed:
                equation = _with_outputs(equation, tuple(x in needed for x in equation.outputs))
            kept.append(equation)
            needed.update(equation.inputs)
    return Program(program.inputs, reversed(kept), outputs)


@cached
def keep_outputs(program: Program, outputs: Flags) -> tuple[Program, Flags]:
    """The Program with only these outputs, and which inputs it then uses."""
    live = eliminate_dead_code(program, keep_where(program.outputs, outputs))
    used = live.uses()
    return live, tuple(x in used for x in program.inputs)


def _with_inputs(program: Program, inputs: Flags) -> Program:
    if all(inputs):
        return program
    return Program(keep_where(program.inputs, inputs), program.equations, program.outputs)


def _with_outputs(equation: Equation, outputs: Flags) -> Equation:
    """A call, a branch or a loop with only these results, and the carries and operands that they need."""
    regions = Regions(equation)
    consts, ys = regions.consts, outputs[regions.carries :]
    tests = [keep_outputs(regions.test, (True,))] if regions.test else []

    def live(carried: Flags) -> list[tuple[Program, Flags]]:
        return [keep_outputs(body, carried + ys) for body in regions.bodies] + tests

    def used(carried: Flags) -> Flags:
        return either(*[inputs for _, inputs in live(carried)])

    carried = carry_fixpoint(outputs[: regions.carries], lambda carried: used(carried)[consts:])
    inputs = used(carried)
    inputs = inputs[:consts] + carried + inputs[consts + regions.carries :]
    programs = [_with_inputs(program, inputs) for program, _ in live(carried)]
    test = programs.pop() if tests else None
    return equation.replace(
        keep_where(equation.inputs, (True,) * regions.selectors + inputs),
        regions.rebuilt(programs, test, sum(inputs[:consts]), sum(carried)),
        keep_where(equation.outputs, carried + ys),
    )
