"""Transposing a Program that is linear in some of its inputs: the last step of reverse mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tracejit.primitives import calls, control, elementwise, indexing, views
from tracejit.primitives.indexing import Update
from tracejit.primitives.reductions import reduce_sum
from tracejit.primitives.windows import windows
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.interpreter import Values, evaluate, replay, visit
from tracejit.trace.program import Atom, Equation, Program
from tracejit.trace.tracer import full, stage, zeros
from tracejit.trace.types import ArrayType
from tracejit.transforms.cotangents import Cotangent, Sum
from tracejit.transforms.flags import (
    Flags,
    cached,
    carry_fixpoint,
    cut,
    flagged,
    given,
    merge,
    present,
    unflagged,
)
from tracejit.transforms.reversal import reverse_while
from tracejit.transforms.split import split

ZERO, DENSE, MASKED = 0, 1, 2
"""How a cotangent crosses into or out of a Program: not at all, as a value, or as a value and a mask."""
Kinds = tuple[int, ...]
Cotangents = Sequence[Cotangent | None]
Operand = Array | Sum
"""A known operand is its value. A linear one is the sum that its cotangent is added to."""

_STACKED_COTANGENT_ELEMENTS = 1 << 22


class Transposed(NamedTuple):
    program: Program
    """(The other inputs, the sums to add to, the outputs' cotangents) -> the linear inputs' cotangents."""
    kinds: Kinds


def _kinds(cotangents: Cotangents, masks: bool = True) -> Kinds:
    return tuple(ZERO if c is None else MASKED if masks and c.mask is not None else DENSE for c in cotangents)


def _pack(cotangents: Cotangents, kinds: Kinds, types: Sequence[ArrayType]) -> list[Array]:
    """Cotangents as arrays. Each kind may be wider than its cotangent needs."""
    arrays = []
    for cotangent, kind, type in zip(cotangents, kinds, types, strict=True):
        if kind:
            arrays += dense([cotangent], [type])
        if kind == MASKED:
            mask = None if cotangent is None else cotangent.mask
            arrays.append(full(cotangent is not None, type.shape, dtypes.BOOL) if mask is None else mask)
    return arrays


def _unpack(arrays: Sequence[Array], kinds: Kinds) -> list[Cotangent | None]:
    items = iter(arrays)
    return [
        Cotangent(next(items), next(items) if kind == MASKED else None, True) if kind else None
        for kind in kinds
    ]


def _packed_types(types: Sequence[ArrayType], kinds: Kinds) -> list[ArrayType]:
    return [
        t
        for type, kind in zip(types, kinds, strict=True)
        for t in (type, type.with_dtype(dtypes.BOOL))[:kind]
    ]


def _repacked(result: Transposed, kinds: Kinds, types: Sequence[ArrayType]) -> Program:
    def run(*args: Array) -> list[Array]:
        return _pack(_unpack(evaluate(result.program, args), result.kinds), kinds, types)

    return result.program if kinds == result.kinds else stage(run, result.program.input_types)


@cached
def transpose_program(
    program: Program, linear: Flags, kinds: Kinds, masks: bool = False, summed: Kinds | None = None
) -> Transposed:
    """`kinds` describes the outputs' cotangents. Results are masked only if `masks` allows it.

    `summed` describes a sum so far for each linear input, which is added to in place if it can be.
    """
    known, types = unflagged(program.input_types, linear), flagged(program.input_types, linear)
    start_kinds = summed or (ZERO,) * len(types)
    result_kinds: list[int] = []

    def run(*args: Array) -> list[Array]:
        values, starts, cotangents = cut(args, len(known), sum(start_kinds))
        sums = list(map(Sum, types))
        _deliver(sums, _unpack(starts, start_kinds))
        pull_back(program, merge(linear, sums, values), _unpack(cotangents, kinds))
        totals = [total.total() for total in sums]
        result_kinds.extend(_kinds(totals, masks))
        return _pack(totals, tuple(result_kinds), types)

    seeds = _packed_types(types, start_kinds) + _packed_types(program.output_types, kinds)
    return Transposed(stage(run, known + seeds), tuple(result_kinds))


def pull_back(program: Program, operands: Sequence[Operand], cotangents: Cotangents) -> None:
    """Add to the sum of each linear operand what the outputs' cotangents give it."""
    values = Values((x, y) for x, y in zip(program.inputs, operands) if isinstance(y, Array))
    sums: dict[Atom, Sum] = {x: y for x, y in zip(program.inputs, operands) if isinstance(y, Sum)}
    linear_steps = []
    for step in visit(program.equations):
        if any(x in sums for x in step.inputs):
            linear_steps.append(step)
            sums.update((x, Sum(x.type)) for x in step.outputs)
        else:
            values.update(zip(step.outputs, replay(step, values.read(step.inputs))))
    for x, cotangent in zip(program.outputs, cotangents):
        if cotangent is not None and x in sums:
            sums[x].add(cotangent)
    for step in visit(linear_steps[::-1]):
        arriving = [sums.pop(x).total() for x in step.outputs]
        if any(present(arriving)):
            arguments = [sums[x] if x in sums else values[x] for x in step.inputs]
            rule = _RULES.get(step.primitive)
            if rule:
                rule(step, arguments, arriving, **step.params)
            else:
                _simple(step, arguments, arriving[0])  # type: ignore[arg-type]


def _simple(step: Equation, operands: list[Operand], cotangent: Cotangent) -> None:
    primitive, mask = step.primitive, cotangent.mask
    if primitive.transpose is None:
        raise elementwise.not_linear(primitive.name)
    arguments: list[Any] = [x.type if isinstance(x, Sum) else x for x in operands]
    moves = primitive.family == "view" or primitive is reduce_sum
    keeps_mask = mask is not None and (moves or primitive.family == "elementwise")
    adds_up = not keeps_mask or primitive in (views.broadcast, windows)
    values = primitive.transpose(cotangent.plain() if adds_up else cotangent.value, *arguments, **step.params)
    masks = [mask if keeps_mask else None] * len(values)
    if mask is not None and moves:  # a mask moves as the values do, and a sum of bools is their `any`
        as_bools = [x.with_dtype(dtypes.BOOL) if isinstance(x, ArrayType) else x for x in arguments]
        masks = primitive.transpose(mask, *as_bools, **step.params)
    zeroed = adds_up or (cotangent.zeroed and (moves or primitive is elementwise.add))
    for operand, value, moved_mask in zip(operands, values, masks):
        if isinstance(operand, Sum) and value is not None:
            operand.add(value if isinstance(value, Update) else Cotangent(value, moved_mask, zeroed))


def _select(step: Equation, operands: list[Operand], cotangents: list[Cotangent]) -> None:
    condition, picked, other = operands
    if not isinstance(condition, Array):
        raise elementwise.not_linear("a choice that depends on an input")
    if isinstance(picked, Sum):
        picked.add(cotangents[0].restricted(condition))
    if isinstance(other, Sum):
        other.add(cotangents[0].restricted(elementwise.bitwise_not(condition)))


def _slice(
    step: Equation, operands: list[Sum], cotangents: list[Cotangent], starts: Any, stops: Any, steps: Any
) -> None:
    """A small part of a large array is added in place, where padding it would cost the whole."""
    (x,), (cotangent,) = operands, cotangents
    if cotangent.mask is not None or set(steps) != {1} or x.type.size < max(64 * cotangent.value.size, 256):
        return _simple(step, [x], cotangent)
    corner, axes = [full(start, (), dtypes.INT64) for start in starts], tuple(range(len(starts)))
    x.add(
        Update(
            lambda total: indexing.scatter(
                total, cotangent.value, *corner, axes=axes, combine="add", unique=True
            )
        )
    )


def _parts(operands: Sequence[Operand]) -> tuple[Flags, list[Any], list[Any]]:
    """Which operands are linear, their sums, and the values of the others."""
    linear = tuple(isinstance(x, Sum) for x in operands)
    return linear, flagged(operands, linear), unflagged(operands, linear)


def _deliver(sums: Sequence[Sum], cotangents: Cotangents) -> None:
    for total, cotangent in zip(sums, cotangents, strict=True):
        if cotangent is not None:
            total.add(cotangent)


def _lend(sums: Sequence[Sum], body: Program, linear: Flags) -> list[Array | None]:
    """The sums so far of the large operands that a Program indexes, for it to add to in place."""
    indexed = {
        step.inputs[0].type
        for step in body.all_equations()
        if step.primitive in (indexing.gather, views.static_slice)
    }
    return [
        total.take() if total.type in indexed and total.type.size > control.SMALL_ARRAY else None
        for total in sums
    ]


def _call(
    step: Equation, operands: list[Operand], cotangents: Cotangents, body: Program, **params: Any
) -> None:
    linear, sums, known = _parts(operands)
    kinds, starts = _kinds(cotangents), _lend(sums, body, linear)
    transposed, result_kinds = transpose_program(body, linear, kinds, True, tuple(map(int, present(starts))))
    results = step.primitive(
        *known, *given(starts), *_pack(cotangents, kinds, body.output_types), body=transposed, **params
    )
    _deliver(sums, _unpack(results, result_kinds))


def _custom_linear(
    step: Equation,
    operands: list[Operand],
    cotangents: Cotangents,
    backward: calls.Rule,
    residuals: int,
    **params: Any,
) -> None:
    values, sums = cut(operands, residuals)
    results = evaluate(backward.program(), values + dense(cotangents, params["results"]))
    for total, result in zip(sums, results, strict=True):
        if isinstance(total, Sum):
            total.add(Cotangent(result))


def dense(cotangents: Cotangents, types: Sequence[ArrayType]) -> list[Array]:
    return [zeros(type) if c is None else c.plain() for c, type in zip(cotangents, types, strict=True)]


def _cond(
    step: Equation, operands: list[Operand], cotangents: Cotangents, branches: tuple[Program, ...]
) -> None:
    index, (linear, sums, known) = operands[0], _parts(operands[1:])
    if not isinstance(index, Array):
        raise elementwise.not_linear("a branch that depends on an input")
    kinds = _kinds(cotangents)
    starts: list[Array | None] = [None] * len(sums)
    for branch in branches:
        starts = [old if old is not None else new for old, new in zip(starts, _lend(sums, branch, linear))]
    summed = tuple(map(int, present(starts)))
    transposed = [transpose_program(branch, linear, kinds, True, summed) for branch in branches]
    widest = tuple(map(max, zip(*[result.kinds for result in transposed])))
    agreeing = tuple(_repacked(result, widest, [total.type for total in sums]) for result in transposed)
    seeds = _pack(cotangents, kinds, branches[0].output_types)
    _deliver(sums, _unpack(control.cond(index, *known, *given(starts), *seeds, branches=agreeing), widest))


def start_of(total: Sum) -> Array:
    start = total.take()
    return zeros(total.type) if start is None else start


def _scan(
    step: Equation,
    operands: list[Operand],
    cotangents: Cotangents,
    body: Program,
    consts: int,
    carries: int,
    length: int,
    reverse: bool,
) -> None:
    const_operands, carry_operands, row_operands = cut(operands, consts, carries)
    (linear_consts, const_sums, known_consts), (linear_rows, row_sums, known_rows) = (
        _parts(const_operands),
        _parts(row_operands),
    )
    # After `split` every carry is linear, even one that starts from a known zero.
    linear = linear_consts + (True,) * carries + linear_rows
    types, stacked = flagged(body.input_types, linear), cotangents[carries:]
    const_types, carry_types, _ = cut(types, len(const_sums), carries)
    output_kinds = (DENSE,) * carries + _kinds(stacked)
    # Masks cross the rows and the consts, since that is where `split` cut the body in two.
    unsummed = transpose_program(body, linear, output_kinds, True)
    const_kinds, carry_kinds, row_kinds = cut(unsummed.kinds, len(const_sums), carries)
    # Independent steps stay independent if each gives its own cotangent for the consts.
    stacked_size = length * sum(type.size for type in const_types)
    independent = carries == 0 and stacked_size <= _STACKED_COTANGENT_ELEMENTS and control.is_small(body)
    starts: list[Cotangent | None] = [None] * len(const_sums)
    transposed, start_kinds = unsummed, (ZERO,) * len(const_sums)
    if not independent:
        starts = [
            Cotangent(start_of(total)) if kind == DENSE else None
            for total, kind in zip(const_sums, const_kinds)
        ]
        start_kinds = const_kinds
        transposed = transpose_program(
            body, linear, output_kinds, True, const_kinds + (ZERO,) * (len(types) - len(const_sums))
        )
    kinds = const_kinds + (DENSE,) * carries + row_kinds
    step_back = _repacked(transposed, kinds, types)
    loop_carries = _pack(starts, start_kinds, const_types) + dense(cotangents[:carries], carry_types)
    loop_rows = known_rows + _pack(stacked, output_kinds[carries:], [y.type for y in step.outputs[carries:]])
    fixed, rows, carried, seeds = cut(step_back.inputs, len(known_consts), len(known_rows), len(loop_carries))
    results = control.scan(
        *known_consts,
        *loop_carries,
        *loop_rows,
        body=Program([*fixed, *carried, *rows, *seeds], step_back.equations, step_back.outputs),
        consts=len(known_consts),
        carries=len(loop_carries),
        length=length,
        reverse=not reverse,
    )
    if independent:
        results[: sum(const_kinds)] = [reduce_sum(x, axes=(0,)) for x in results[: sum(const_kinds)]]
    reached = const_kinds + tuple(kind or length == 0 for kind in carry_kinds) + row_kinds
    for operand, result, is_reached in zip(
        [*const_sums, *carry_operands, *row_sums], _unpack(results, kinds), reached
    ):
        if isinstance(operand, Sum) and result is not None and is_reached:
            operand.add(result)


def _while(
    step: Equation, operands: list[Operand], cotangents: Cotangents, test: Program, body: Program, consts: int
) -> None:
    fixed, start = cut(tuple(isinstance(x, Sum) for x in operands), consts)
    carried = carry_fixpoint(start, lambda flags: split(body, fixed + flags).unknown)
    decided = split(test, fixed + carried)
    if decided.unknown[0]:
        raise elementwise.not_linear("a loop whose condition depends on an input")
    parts = split(body, fixed + carried, carried)
    const_sums: list[Any] = flagged(operands[:consts], fixed)
    residuals = len(parts.rest.inputs) - sum(fixed + carried)
    linear, summed = (
        (False,) * residuals + (True,) * sum(fixed + carried),
        (DENSE,) * sum(fixed) + (ZERO,) * sum(carried),
    )
    transposed, kinds = transpose_program(parts.rest, linear, (DENSE,) * sum(carried), False, summed)
    types = flagged(body.input_types, fixed + carried)

    def step_back(saved: Sequence[Array], totals: Sequence[Array]) -> list[Array]:
        return dense(_unpack(evaluate(transposed, [*saved, *totals]), kinds), types)

    totals = list(map(start_of, const_sums)) + dense(flagged(cotangents, carried), types[sum(fixed) :])
    known_consts, known_carries = cut(unflagged(operands, fixed + carried), fixed.count(False))
    results = reverse_while(decided.known, parts, known_consts, known_carries, step_back, totals)
    for operand, result in zip(flagged(operands, fixed + carried), results):
        if isinstance(operand, Sum):
            operand.add(Cotangent(result))


_RULES: dict[Any, Callable[..., None]] = {
    elementwise.select: _select,
    views.static_slice: _slice,
    calls.call: _call,
    calls.checkpoint: _call,
    calls.custom_jvp: lambda step, operands, cotangents, body, **params: pull_back(
        body, operands, cotangents
    ),
    calls.custom_linear: _custom_linear,
    control.cond: _cond,
    control.scan: _scan,
    control.while_loop: _while,
}
