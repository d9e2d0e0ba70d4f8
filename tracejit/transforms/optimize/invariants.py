"""Carries that a loop only passes on, which are consts in all but name."""

from __future__ import annotations

from tracejit.primitives.higher_order import calls, control
from tracejit.trace.ir.program import Atom, Equation, Program
from tracejit.trace.lists import Flags, drop_where, keep_where, split_list
from tracejit.transforms.caching import cached


@cached
def _forwarded(program: Program) -> tuple[int | None, ...]:
    """For each output, the number of the input that it always equals, if there is one."""
    numbers: dict[Atom, int] = {x: n for n, x in enumerate(program.inputs)}
    for equation in program.equations:
        if equation.primitive.multiple:
            for x, operand in zip(equation.outputs, _forwarded_operands(equation)):
                if operand is not None and equation.inputs[operand] in numbers:
                    numbers[x] = numbers[equation.inputs[operand]]
    return tuple(map(numbers.get, program.outputs))


def _forwarded_operands(equation: Equation) -> list[int | None]:
    params = equation.params
    if equation.primitive in (calls.call, calls.checkpoint):
        return list(_forwarded(params["body"]))
    if equation.primitive is control.cond:
        agreed = zip(*map(_forwarded, params["branches"]))
        return [n + 1 if n is not None and set(others) <= {n} else None for n, *others in agreed]
    if equation.primitive in (control.scan, control.while_loop):
        flags = invariant_carries(
            params["body"], params["consts"], params.get("carries", len(equation.outputs))
        )
        return [n if flag else None for n, flag in enumerate(flags, params["consts"])]
    return []


def invariant_carries(body: Program, consts: int, carries: int) -> Flags:
    """Which carries a loop's body returns as it got them, perhaps through calls, branches and loops."""
    return tuple(number == n for n, number in enumerate(_forwarded(body)[:carries], consts))


def as_consts(program: Program, consts: int, invariant: Flags, is_body: bool = True) -> Program:
    """A loop's body or test, in which these carries follow the consts. A body no longer returns them."""
    fixed, carried, rows = split_list(program.inputs, consts, len(invariant))
    inputs = [*fixed, *keep_where(carried, invariant), *drop_where(carried, invariant), *rows]
    following, stacked = split_list(program.outputs, len(invariant))
    outputs = [*drop_where(following, invariant), *stacked] if is_body else program.outputs
    return Program(inputs, program.equations, outputs)
