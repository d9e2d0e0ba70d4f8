"""Removing what no output and no effect needs, down into calls, loops and branches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit.primitives.higher_order import calls, control
from tracejit.trace.ir.program import Atom, Equation, Program
from tracejit.trace.lists import Flags, carry_fixpoint, either, keep_where
from tracejit.transforms.caching import cached


def eliminate_dead_code(program: Program) -> Program:
    needed: set[Atom] = set(program.outputs)
    kept = []
    for equation in reversed(program.equations):
        if equation.effects or not needed.isdisjoint(equation.outputs):
            if equation.primitive in _RULES:
                equation = _RULES[equation.primitive](
                    equation, tuple(x in needed for x in equation.outputs), **equation.params
                )
            kept.append(equation)
            needed.update(equation.inputs)
    return Program(program.inputs, reversed(kept), program.outputs)


@cached
def keep_outputs(program: Program, outputs: Flags) -> tuple[Program, Flags]:
    """The Program with only these outputs, and which inputs it then uses."""
    pruned = eliminate_dead_code(
        Program(program.inputs, program.equations, keep_where(program.outputs, outputs))
    )
    used = {x for equation in pruned.equations for x in equation.inputs}.union(pruned.outputs)
    return pruned, tuple(x in used for x in program.inputs)


def _taking(program: Program, inputs: Flags) -> Program:
    return (
        program
        if all(inputs)
        else Program(keep_where(program.inputs, inputs), program.equations, program.outputs)
    )


def _reduced(equation: Equation, inputs: Flags, outputs: Flags, **params: Any) -> Equation:
    return Equation(
        equation.primitive,
        keep_where(equation.inputs, inputs),
        {**equation.params, **params},
        keep_where(equation.outputs, outputs),
        equation.source,
    )


def _call(equation: Equation, outputs: Flags, body: Program, **params: Any) -> Equation:
    body, inputs = keep_outputs(body, outputs)
    return _reduced(equation, inputs, outputs, body=_taking(body, inputs))


def _scan(
    equation: Equation, outputs: Flags, body: Program, consts: int, carries: int, **params: Any
) -> Equation:
    stacked = outputs[carries:]
    carried = carry_fixpoint(outputs[:carries], lambda flags: keep_outputs(body, flags + stacked)[1][consts:])
    body, used = keep_outputs(body, carried + stacked)
    inputs = used[:consts] + carried + used[consts + carries :]
    return _reduced(
        equation,
        inputs,
        carried + stacked,
        body=_taking(body, inputs),
        consts=sum(used[:consts]),
        carries=sum(carried),
    )


def _while(equation: Equation, outputs: Flags, test: Program, body: Program, consts: int) -> Equation:
    test, tested = keep_outputs(test, (True,))
    carried = carry_fixpoint(
        either(outputs, tested[consts:]), lambda flags: keep_outputs(body, flags)[1][consts:]
    )
    body, used = keep_outputs(body, carried)
    inputs = either(used, tested)[:consts] + carried
    return _reduced(
        equation,
        inputs,
        carried,
        test=_taking(test, inputs),
        body=_taking(body, inputs),
        consts=sum(inputs[:consts]),
    )


def _cond(equation: Equation, outputs: Flags, branches: tuple[Program, ...]) -> Equation:
    pruned = [keep_outputs(branch, outputs) for branch in branches]
    inputs = either(*[used for _, used in pruned])
    return _reduced(
        equation, (True, *inputs), outputs, branches=tuple(_taking(branch, inputs) for branch, _ in pruned)
    )


_RULES: dict[Any, Callable[..., Equation]] = {
    calls.call: _call,
    calls.checkpoint: _call,
    control.scan: _scan,
    control.while_loop: _while,
    control.cond: _cond,
}
