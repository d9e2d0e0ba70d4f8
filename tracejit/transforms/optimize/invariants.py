"""Carries that a loop only passes on, which are consts in all but name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit.trace.ir.program import Atom, Equation, Program, Var, new_equation
from tracejit.trace.ir.regions import Regions
from tracejit.trace.lists import Flags, drop_where, keep_where, merge_lists, partition_list
from tracejit.transforms.caching import cached


@cached
def forwarded_inputs(program: Program) -> tuple[int | None, ...]:
    """For each output, the number of the input that it always equals, if there is one."""
    numbers: dict[Atom, int] = {x: n for n, x in enumerate(program.inputs)}
    for equation in program.equations:
        if equation.primitive.regions and not equation.primitive.regions.is_fixed:
            for x, operand in zip(equation.outputs, _forwarded_operands(Regions(equation))):
                if operand is not None and equation.inputs[operand] in numbers:
                    numbers[x] = numbers[equation.inputs[operand]]
    return tuple(map(numbers.get, program.outputs))


def _forwarded_operands(regions: Regions) -> list[int | None]:
    if regions.is_loop:
        return [n if flag else None for n, flag in enumerate(_invariant_carries(regions), regions.consts)]
    agreed = zip(*map(forwarded_inputs, regions.bodies))
    return [n + regions.selectors if n is not None and set(others) <= {n} else None for n, *others in agreed]


def _invariant_carries(loop: Regions) -> Flags:
    """Which carries a loop's body returns as it got them, perhaps through calls, branches and loops."""
    numbers = forwarded_inputs(loop.bodies[0])[: loop.carries] if loop.carries else ()
    return tuple(number == n for n, number in enumerate(numbers, loop.consts))


def without_invariant_carries(equation: Equation) -> Program | None:
    """A Program that does what a loop does, with such carries as consts. None if it has none."""
    loop = Regions(equation)
    if not any(invariant := _invariant_carries(loop)):
        return None
    dropped = invariant + (False,) * (len(equation.outputs) - loop.carries)

    def reordered(items: Sequence[Any]) -> list[Any]:
        _, consts, carries, xs = loop.split(items)
        more_consts, carries = partition_list(carries, invariant)
        return [*consts, *more_consts, *carries, *xs]

    params = loop.rebuilt(
        [Program(reordered(x.inputs), x.equations, drop_where(x.outputs, dropped)) for x in loop.bodies],
        loop.test and Program(reordered(loop.test.inputs), loop.test.equations, loop.test.outputs),
        loop.consts + sum(invariant),
        loop.carries - sum(invariant),
    )
    inputs = [Var(x.type) for x in equation.inputs]
    smaller = new_equation(equation.primitive, reordered(inputs), equation.source, **params)
    unchanged = keep_where(loop.split(inputs)[2], invariant)
    return Program(inputs, [smaller], merge_lists(dropped, unchanged, smaller.outputs))
