"""Transposing a Program that is linear in some of its inputs: the last step of reverse mode."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, NamedTuple

from tracejit.primitives import elementwise, views
from tracejit.primitives.higher_order import calls, control
from tracejit.primitives.reductions import reduce_sum
from tracejit.trace.array import Array
from tracejit.trace.ir.program import Atom, Equation, Program
from tracejit.trace.lists import (
    Flags,
    carry_fixpoint,
    drop_where,
    keep_where,
    merge_lists,
    not_none,
    partition_list,
    split_list,
)
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import definition_of, stage
from tracejit.trace.sizes import hint
from tracejit.trace.tracing.interpreter import Values, evaluate, replay, visit
from tracejit.trace.types import ArrayType
from tracejit.transforms.autodiff import first_order
from tracejit.transforms.autodiff.accumulation import (
    LoopSums,
    is_indexed,
    is_read_in_part,
    wide_types,
    widened,
)
from tracejit.transforms.autodiff.cotangents import (
    DENSE,
    MASKED,
    ZERO,
    Cotangent,
    Cotangents,
    Kinds,
    Sum,
    deliver,
    dense,
    joined_kinds,
    kinds_of,
    pack,
    packed_types,
    unpack,
)
from tracejit.transforms.autodiff.first_order import Operand
from tracejit.transforms.autodiff.reversal import reverse_while
from tracejit.transforms.caching import cached
from tracejit.transforms.partial_eval import partial_eval

_STACKED_COTANGENT_ELEMENTS = 1 << 22
"""Independent steps each store their own cotangent for the consts, if all those together are no larger."""


class Transposed(NamedTuple):
    program: Program
    """(The other inputs, the sums to add to, the outputs' cotangents) -> the linear inputs' cotangents."""
    kinds: Kinds


class Started(NamedTuple):
    """The sums so far of a Program's first linear inputs, which it adds to, in place if it can."""

    kinds: Kinds = ()
    types: tuple[ArrayType, ...] = ()
    """Of the sums as they go in and come out, which may be wider than the inputs."""


def _repacked(result: Transposed, kinds: Kinds, types: Sequence[ArrayType]) -> Program:
    def run(*args: Array) -> list[Array]:
        return pack(unpack(evaluate(result.program, args), result.kinds), kinds, types)

    return result.program if kinds == result.kinds else stage(run, result.program.input_types)


@cached
def transpose_program(
    program: Program,
    linear: Flags,
    kinds: Kinds,
    masks: bool = False,
    started: Started | None = None,
    wide: frozenset[ArrayType] = frozenset(),
) -> Transposed:
    """`kinds` describes the outputs' cotangents. Results are masked only if `masks` allows it.

    Values of the `wide` types have float32 cotangents, both going in and coming out.
    """
    types, known = partition_list(program.input_types, linear)
    start_kinds, start_types = started or Started()
    start_seeds = packed_types(start_types, start_kinds)
    sum_types = [*start_types, *widened(types[len(start_types) :], wide)]
    result_kinds: list[int] = []

    def run(*args: Array) -> list[Array]:
        values, starts, cotangents = split_list(args, len(known), len(start_seeds))
        sums = list(map(Sum, types))
        deliver(sums[: len(start_kinds)], unpack(starts, start_kinds))
        pull_back(program, merge_lists(linear, sums, values), unpack(cotangents, kinds))
        totals = [total.take() for total in sums]
        result_kinds.extend(kinds_of(totals, masks))
        return pack(totals, tuple(result_kinds), sum_types)

    seeds = start_seeds + packed_types(widened(program.output_types, wide), kinds)
    return Transposed(stage(run, known + seeds), tuple(result_kinds))


def pull_back(program: Program, operands: Sequence[Operand], cotangents: Cotangents) -> None:
    """Add to the sum of each linear operand what the outputs' cotangents give it."""
    values = Values((x, y) for x, y in zip(program.inputs, operands) if isinstance(y, Array))
    sums: dict[Atom, Sum] = {x: y for x, y in zip(program.inputs, operands) if isinstance(y, Sum)}
    linear_equations = []
    for equation in visit(program.equations):
        if any(x in sums for x in equation.inputs):
            linear_equations.append(equation)
            sums.update((x, Sum(x.type)) for x in equation.outputs)
        else:
            values.update(zip(equation.outputs, replay(equation, values.read(equation.inputs))))
    for x, cotangent in zip(program.outputs, cotangents):
        if cotangent is not None and x in sums:
            sums[x].add(cotangent)
    for equation in visit(linear_equations[::-1]):
        if equation.primitive in (views.reshape, views.transpose):
            first_order.pass_updates(equation, sums[equation.outputs[0]], sums[equation.inputs[0]])
        rule = _RULES.get(equation.primitive)
        keeps_width = (
            bool(rule) or equation.primitive.family == "elementwise" or first_order.only_moves(equation)
        )
        arriving = [sums.pop(x).total(keeps_width) for x in equation.outputs]
        if any(not_none(arriving)):
            arguments = [sums[x] if x in sums else values[x] for x in equation.inputs]
            if rule:
                rule(equation, arguments, arriving, **equation.params)
            elif not equation.primitive.transpose:
                _through_definition(equation, arguments, arriving)
            elif equation.primitive.multiple:
                first_order.transpose_several(equation, arguments, arriving)
            else:
                first_order.transpose_simple(equation, arguments, arriving[0])  # type: ignore[arg-type]


def _through_definition(equation: Equation, operands: list[Operand], cotangents: Cotangents) -> None:
    if not equation.primitive.definition:
        raise elementwise.not_linear(equation.primitive.name)
    pull_back(definition_of(equation, "transpose"), operands, cotangents)


def _parts(operands: Sequence[Operand]) -> tuple[Flags, list[Any], list[Any]]:
    """Which operands are linear, their sums, and the values of the others."""
    linear = tuple(isinstance(x, Sum) for x in operands)
    return linear, *partition_list(operands, linear)


def _lend(
    sums: Sequence[Sum], bodies: Sequence[Program], wide: frozenset[ArrayType]
) -> tuple[Started, list[Array]]:
    """The sums so far of the large operands that some Programs index, for them to add to in place."""
    starts = [x.take() if any(is_indexed(x.type, body) for body in bodies) else None for x in sums]
    own = widened([x.type for x in sums], wide)
    types = tuple(type if start is None else start.value.type for type, start in zip(own, starts))
    return Started(kinds_of(starts), types), pack(starts, kinds_of(starts), types)


def _already_wide(equation: Equation, cotangents: Cotangents) -> list[ArrayType]:
    return [y.type for y, given in zip(equation.outputs, cotangents) if given and given.value.type != y.type]


def _call(
    equation: Equation, operands: list[Operand], cotangents: Cotangents, body: Program, **params: Any
) -> None:
    linear, sums, known = _parts(operands)
    wide = wide_types(_already_wide(equation, cotangents), [body])
    kinds, (started, starts) = kinds_of(cotangents), _lend(sums, [body], wide)
    transposed, result_kinds = transpose_program(body, linear, kinds, True, started, wide)
    seeds = pack(cotangents, kinds, widened(body.output_types, wide))
    results = equation.primitive(*known, *starts, *seeds, body=transposed, **params)
    deliver(sums, unpack(results, result_kinds))


def _custom_linear(
    equation: Equation,
    operands: list[Operand],
    cotangents: Cotangents,
    backward: calls.CustomRule,
    residuals: int,
    **params: Any,
) -> None:
    values, sums = split_list(operands, residuals)
    program, takes, gives = backward.specialize(not_none(cotangents))
    seeds = keep_where(dense(cotangents, params["results"]), takes)
    results = list(map(Cotangent, evaluate(program, values + seeds)))
    deliver(sums, merge_lists(gives, results) if gives else results)


def _cond(
    equation: Equation, operands: list[Operand], cotangents: Cotangents, branches: tuple[Program, ...]
) -> None:
    index, (linear, sums, known) = operands[0], _parts(operands[1:])
    if not isinstance(index, Array):
        raise elementwise.not_linear("a branch that depends on an input")
    wide = wide_types(_already_wide(equation, cotangents), branches)
    kinds, (started, starts) = kinds_of(cotangents), _lend(sums, branches, wide)
    transposed = [transpose_program(branch, linear, kinds, True, started, wide) for branch in branches]
    # Where the branches differ, a mask says what the one that ran gave. It would cost too much to fill
    # one for an operand that they only index.
    joined = tuple(
        MASKED
        if len(set(choices)) > 1 and not any(is_read_in_part(x.type, branch) for branch in branches)
        else max(choices)
        for x, *choices in zip(sums, *[result.kinds for result in transposed])
    )
    agreeing = tuple(_repacked(result, joined, started.types) for result in transposed)
    seeds = pack(cotangents, kinds, widened(branches[0].output_types, wide))
    deliver(sums, unpack(control.cond(index, *known, *starts, *seeds, branches=agreeing), joined))


def _carried_kinds(
    body: Program, linear: Flags, consts: int, wide: frozenset[ArrayType], final: Kinds, stacked: Kinds = ()
) -> tuple[Kinds, Transposed]:
    """The kinds that hold a loop's carried cotangents at every step, and its body transposed for them."""
    kinds, tried = final, set()
    while True:
        transposed = transpose_program(body, linear, kinds + stacked, True, None, wide)
        given = transposed.kinds[consts : consts + len(kinds)]
        if joined_kinds(kinds, given) != kinds:
            kinds = joined_kinds(kinds, given)
            continue
        # A carry whose last cotangent has no mask may still get one from each step.
        tried.add(kinds)
        masked = tuple(MASKED if (kind, new) == (DENSE, MASKED) else kind for kind, new in zip(kinds, given))
        if masked in tried:
            return kinds, transposed
        kinds = masked


def _scan(
    equation: Equation,
    operands: list[Operand],
    cotangents: Cotangents,
    body: Program,
    consts: int,
    carries: int,
    length: int,
    reverse: bool,
) -> None:
    const_operands, carry_operands, row_operands = split_list(operands, consts, carries)
    linear_consts, const_sums, known_consts = _parts(const_operands)
    linear_rows, row_sums, known_rows = _parts(row_operands)
    # After partial evaluation every carry is linear, even one that starts from a known zero.
    linear = linear_consts + (True,) * carries + linear_rows
    const_types, carry_types, row_types = split_list(
        keep_where(body.input_types, linear), len(const_sums), carries
    )
    wide = wide_types(carry_types, [body])
    carry_types = widened(carry_types, wide)
    final, stacked = split_list(cotangents, carries)
    stacked_kinds = kinds_of(stacked)
    carry_kinds, transposed = _carried_kinds(
        body, linear, len(const_sums), wide, kinds_of(final), stacked_kinds
    )
    const_kinds, reached, row_kinds = split_list(transposed.kinds, len(const_sums), carries)
    rows = known_rows + pack(stacked, stacked_kinds, [y.type for y in equation.outputs[carries:]])
    backward = {"consts": len(known_consts), "length": length, "reverse": not reverse}

    # Independent steps stay independent if each gives its own cotangent for the consts.
    stacked_size = length * sum(type.size for type in const_types)
    if carries == 0 and hint(stacked_size) <= _STACKED_COTANGENT_ELEMENTS and control.is_small(body):
        results = control.scan(*known_consts, *rows, body=transposed.program, carries=0, **backward)
        by_consts, by_rows = split_list(results, len(packed_types(const_types, const_kinds)))
        totals = [reduce_sum(x, axes=(0,)) for x in by_consts]
        return deliver([*const_sums, *row_sums], unpack(totals + by_rows, transposed.kinds))

    sums = LoopSums(const_sums, const_kinds, body, length)
    if any(sums.kinds):
        started = Started(sums.kinds, tuple(sums.types))
        transposed = transpose_program(body, linear, carry_kinds + stacked_kinds, True, started, wide)
    start = pack(final, carry_kinds, carry_types)

    def step_back(*args: Array) -> list[Array]:
        fixed, summed, carried, row, seeds = split_list(
            args, len(known_consts), len(sums.start), len(start), len(known_rows)
        )
        seeds = pack(unpack(seeds, stacked_kinds), stacked_kinds, widened(body.output_types[carries:], wide))
        results = evaluate(transposed.program, [*fixed, *row, *summed[: sums.packed], *carried, *seeds])
        accumulators, others = split_list(unpack(results, transposed.kinds), len(const_sums))
        following = pack(others, carry_kinds + row_kinds, carry_types + row_types)
        return sums.after_step(accumulators, summed) + following

    fixed = known_consts + sums.start + start
    types = [x.type for x in fixed] + [x.type.with_shape(x.shape[1:]) for x in rows]
    results = control.scan(
        *fixed, *rows, body=stage(step_back, types), carries=len(sums.start) + len(start), **backward
    )
    summed, others = split_list(results, len(sums.start))
    by_carries, by_rows = split_list(unpack(others, carry_kinds + row_kinds), carries)
    deliver(const_sums, sums.finish(summed))
    deliver(
        carry_operands, [x if kind != ZERO or length == 0 else None for x, kind in zip(by_carries, reached)]
    )
    deliver(row_sums, by_rows)


def _while(
    equation: Equation,
    operands: list[Operand],
    cotangents: Cotangents,
    test: Program,
    body: Program,
    consts: int,
) -> None:
    fixed, start = split_list(tuple(isinstance(x, Sum) for x in operands), consts)
    carried = carry_fixpoint(start, lambda flags: partial_eval(body, fixed + flags).unknown)
    decided = partial_eval(test, fixed + carried)
    if decided.unknown[0]:
        raise elementwise.not_linear("a loop whose condition depends on an input")
    parts = partial_eval(body, fixed + carried, carried)
    const_sums: list[Any] = keep_where(operands[:consts], fixed)
    count, final = len(const_sums), keep_where(cotangents, carried)
    linear = (False,) * (len(parts.rest.inputs) - count - len(final)) + (True,) * (count + len(final))
    wide = wide_types(keep_where(body.output_types, carried), [parts.rest])
    carry_kinds, transposed = _carried_kinds(parts.rest, linear, count, wide, kinds_of(final))
    if not any(carry_kinds):
        return
    sums = LoopSums(const_sums, transposed.kinds[:count], parts.rest, math.inf)
    if any(sums.kinds):
        started = Started(sums.kinds, tuple(sums.types))
        transposed = transpose_program(parts.rest, linear, carry_kinds, True, started, wide)
    carry_types = widened(keep_where(body.output_types, carried), wide)

    def step_back(saved: Sequence[Array], totals: Sequence[Array]) -> list[Array]:
        summed, seeds = split_list(totals, len(sums.start))
        results = evaluate(transposed.program, [*saved, *summed[: sums.packed], *seeds])
        accumulators, others = split_list(unpack(results, transposed.kinds), count)
        return sums.after_step(accumulators, summed) + pack(others, carry_kinds, carry_types)

    totals = sums.start + pack(final, carry_kinds, carry_types)
    known_consts, known_carries = split_list(drop_where(operands, fixed + carried), fixed.count(False))
    totals = reverse_while(decided.known, parts, known_consts, known_carries, step_back, totals)
    summed, others = split_list(totals, len(sums.start))
    deliver(const_sums, sums.finish(summed))
    deliver(keep_where(operands[consts:], carried), unpack(others, carry_kinds))


_RULES: dict[Primitive[Any], Callable[Concatenate[Equation, Any, Any, ...], None]] = {
    elementwise.select: first_order.transpose_select,
    views.static_slice: first_order.transpose_slice,
    calls.call: _call,
    calls.checkpoint: _call,
    calls.custom_jvp: lambda equation, operands, cotangents, body, **params: pull_back(
        body, operands, cotangents
    ),
    calls.custom_linear: _custom_linear,
    control.cond: _cond,
    control.scan: _scan,
    control.while_loop: _while,
}
