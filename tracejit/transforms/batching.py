"""Batching, which is `vmap`. A mapped value always has its lanes on its first axis.

Where lanes may take different paths there are two ways to keep each from disturbing the others.
Small bodies, and any that call Python, become a `scan` over the lanes with no carry: each lane then
runs exactly its own path, and the back end runs such steps side by side. Large bodies stay batched,
so that their products stay matrix products, and an inactive lane borrows an active lane's operands.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.primitives import elementwise, indexing, reductions, views
from tracejit.primitives.distributed import collectives
from tracejit.primitives.higher_order import calls, control
from tracejit.primitives.higher_order.callbacks import callback
from tracejit.primitives.views import batch_size, move_axis, repeat_first
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.ir.program import CALLS_PYTHON, Atom, Equation, Program
from tracejit.trace.lists import (
    Flags,
    carry_fixpoint,
    drop_where,
    either,
    keep_where,
    merge_lists,
    split_list,
)
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import Values, evaluate, replay, visit
from tracejit.trace.tracing.tracer import zeros
from tracejit.trace.types import ArrayType
from tracejit.transforms.autodiff.jvp import is_float
from tracejit.transforms.caching import cached
from tracejit.transforms.optimize.conditional_updates import predicate_updates
from tracejit.transforms.partition.variation import refuse_divergent_collectives

Results = tuple[Sequence[Array], Sequence[bool]]

_CARRY_SHARE = 16
"""Copying a carry this many times as large as anything that a step touches would dominate the step."""


def _types(types: Sequence[ArrayType], mapped: Sequence[bool], lanes: int) -> list[ArrayType]:
    return [type.stacked(lanes) if is_mapped else type for type, is_mapped in zip(types, mapped, strict=True)]


def _widen(
    values: Sequence[Array], mapped: Sequence[bool], wanted: Sequence[bool], lanes: int
) -> list[Array]:
    return [
        repeat_first(x, lanes) if want and not has else x
        for x, has, want in zip(values, mapped, wanted, strict=True)
    ]


@cached
def batch_program(
    program: Program, mapped: Flags, lanes: int, wanted: Flags | None = None
) -> tuple[Program, Flags]:
    """The Program over `lanes` lanes, and which outputs are mapped. The `wanted` ones always are."""
    results: list[bool] = []

    def run(*args: Array) -> list[Array]:
        outputs, flags = _run_batched(program, args, mapped)
        results.extend(either(flags, wanted or flags))
        return _widen(outputs, flags, results, lanes)

    return stage(run, _types(program.input_types, mapped, lanes)), tuple(results)


def _run_batched(program: Program, args: Sequence[Array], mapped: Sequence[bool]) -> Results:
    values = Values(zip(program.inputs, args))
    varying: set[Atom] = set(keep_where(program.inputs, mapped))
    for equation in visit(program.equations):
        operands, flags = values.read(equation.inputs), tuple(x in varying for x in equation.inputs)
        results: Sequence[Array]
        if not any(flags):
            results = replay(equation, operands)
        elif equation.primitive in collectives.ACROSS_LANES:
            result, is_mapped = collectives.batched(equation.primitive, operands, flags, **equation.params)
            results = [result]
            varying.update(equation.outputs * is_mapped)
        elif equation.primitive.batch:
            made = equation.primitive.batch(operands, flags, **equation.params)
            results = made if equation.primitive.multiple else [made]
            varying.update(equation.outputs)
        else:
            results, result_flags = _RULES[equation.primitive](
                equation, operands, flags, batch_size(operands, flags), **equation.params
            )
            varying.update(keep_where(equation.outputs, result_flags))
        values.update(zip(equation.outputs, results))
    return values.read(program.outputs), [x in varying for x in program.outputs]


def _alone(equation: Equation) -> Program:
    return stage(lambda *args: replay(equation, args), [x.type for x in equation.inputs])


def _lane_by_lane(equation: Equation, operands: list[Array], mapped: Flags, lanes: int) -> Results:
    whole = _alone(equation)
    body = Program(
        drop_where(whole.inputs, mapped) + keep_where(whole.inputs, mapped), whole.equations, whole.outputs
    )
    arguments = drop_where(operands, mapped) + keep_where(operands, mapped)
    results = control.scan(
        *arguments, body=body, consts=mapped.count(False), carries=0, length=lanes, reverse=False
    )
    return results, [True] * len(results)


def _call(
    equation: Equation, operands: list[Array], mapped: Flags, lanes: int, body: Program, **params: Any
) -> Results:
    batched, flags = batch_program(body, mapped, lanes)
    return equation.primitive(*operands, body=batched, **params), flags


@dataclasses.dataclass(frozen=True, repr=False)
class _BatchedRule(calls.CustomRule):
    rule: calls.CustomRule
    mapped: Flags
    lanes: int
    summed: Flags = ()
    """Outputs whose lanes are added up: the cotangents of values that all lanes share."""

    def program(self) -> Program:
        inner = self.rule.program()
        batched = batch_program(inner, self.mapped, self.lanes, (True,) * len(inner.outputs))[0]
        if not any(self.summed):
            return batched

        def run(*args: Array) -> list[Array]:
            return [
                reductions.reduce_sum(x, axes=(0,)) if summed else x
                for x, summed in zip(evaluate(batched, args), self.summed)
            ]

        return stage(run, batched.input_types)


def _custom_jvp(
    equation: Equation,
    operands: list[Array],
    mapped: Flags,
    lanes: int,
    body: Program,
    rule: calls.CustomRule,
    **params: Any,
) -> Results:
    captured, everything = params["captured"], (True,) * len(body.outputs)
    tangents = tuple(keep_where(mapped[captured:], map(is_float, operands[captured:])))
    batched = batch_program(body, mapped, lanes, everything)[0]
    return calls.custom_jvp(
        *operands, body=batched, rule=_BatchedRule(rule, mapped + tangents, lanes), **params
    ), everything


def _custom_linear(
    equation: Equation,
    operands: list[Array],
    mapped: Flags,
    lanes: int,
    backward: calls.CustomRule,
    results: Any,
    **params: Any,
) -> Results:
    (residuals, tangents), everything = split_list(mapped, params["residuals"]), (True,) * len(results)
    rule = _BatchedRule(backward, residuals + everything, lanes, tuple(not flag for flag in tangents))
    return calls.custom_linear(
        *operands, backward=rule, results=tuple(_types(results, everything, lanes)), **params
    ), everything


def _callback(
    equation: Equation,
    operands: list[Array],
    mapped: Flags,
    lanes: int,
    function: Any,
    results: Any,
    pure: bool,
) -> Results:
    batched = None if mapped[0] else function.batched(mapped[1:], lanes)
    if batched is None:
        return _lane_by_lane(equation, operands, mapped, lanes)
    everything = (True,) * len(results)
    return callback(
        *operands, function=batched, results=tuple(_types(results, everything, lanes)), pure=pure
    ), everything


def _scan(
    equation: Equation,
    operands: list[Array],
    mapped: Flags,
    lanes: int,
    body: Program,
    consts: int,
    carries: int,
    **params: Any,
) -> Results:
    fixed, start, rows = split_list(mapped, consts, carries)
    carried = carry_fixpoint(start, lambda flags: batch_program(body, fixed + flags + rows, lanes)[1])
    batched, flags = batch_program(
        body, fixed + carried + rows, lanes, carried + (False,) * (len(body.outputs) - carries)
    )
    fills_vectors = lanes >= 2 * control.MIN_LANES and all(
        x.size <= control.SMALL_ARRAY for x in body.input_types[: consts + carries]
    )
    is_apart = (fills_vectors or not carries) and control.is_small(body)
    if lanes and (is_apart or (carries and _would_copy(body, batched, consts + carries))):
        if carries:
            each = _lane_by_lane(equation, operands, mapped, lanes)[0]
        else:
            each = _merged_lanes(operands, mapped, lanes, body, consts, params["length"])
        return [y if varies else y[0] for y, varies in zip(each, flags)], flags
    const_values, carry_values, row_values = split_list(operands, consts, carries)
    row_values = [move_axis(x, 0, 1) if is_mapped else x for x, is_mapped in zip(row_values, rows)]
    arguments = const_values + _widen(carry_values, start, carried, lanes) + row_values
    results = control.scan(*arguments, body=batched, consts=consts, carries=carries, **params)
    return [move_axis(y, 1, 0) if n >= carries and flags[n] else y for n, y in enumerate(results)], flags


def _would_copy(body: Program, batched: Program, count: int) -> bool:
    """Whether a loop's steps touch little of a large operand, of which the batched steps would touch all.

    That happens where lanes take different paths, and it would make the loop's time, or its gradient's,
    quadratic. `count` is the number of consts and carries.
    """
    pairs = [(x.size, y.size) for x, y in zip(body.input_types[:count], batched.input_types) if x != y]
    largest, whole = max(pairs, default=(0, 0))
    touched = lambda program: control.largest_touched(predicate_updates(program), skips_rare=True)
    if largest <= control.SMALL_ARRAY or _CARRY_SHARE * touched(body) > largest:
        return False
    return touched(batched) >= whole or any(
        equation.primitive is control.scan and not equation.params["carries"] and x.type.size >= whole
        for equation in batched.all_equations()
        for x in (*equation.inputs, *equation.outputs)
    )


def _merged_lanes(
    operands: list[Array], mapped: Flags, lanes: int, body: Program, consts: int, length: int
) -> list[Array]:
    """Independent steps in independent lanes are one longer run of independent steps."""
    const_values, row_values = split_list(operands, consts)
    # A const that differs between lanes is looked up by the lane's number, so that it is not copied.
    numbers = views.iota(shape=(lanes, length), axis=0)
    rows = [numbers, *_widen(row_values, mapped[consts:], [True] * len(row_values), lanes)]

    def run(*args: Array) -> list[Array]:
        fixed, (number,), own = split_list(args, consts, 1)
        picked = [_lane(x, number) if is_mapped else x for x, is_mapped in zip(fixed, mapped)]
        return evaluate(body, [*picked, *own])

    merged = stage(run, [*(x.type for x in const_values), control.COUNTER, *body.input_types[consts:]])
    flat = [views.reshape(x, shape=(lanes * length, *x.shape[2:])) for x in rows]
    results = control.scan(
        *const_values, *flat, body=merged, consts=consts, carries=0, length=lanes * length, reverse=False
    )
    return [views.reshape(y, shape=(lanes, length, *y.shape[1:])) for y in results]


def _lane(x: Array, number: Array) -> Array:
    return views.reshape(indexing.gather(x, number, axes=(0,), sizes=(1,)), shape=x.shape[1:])


def _keeps_lanes_apart(equation: Equation, lanes: int) -> bool:
    return (
        lanes == 0
        or all(map(control.is_small, equation.programs()))
        or any(
            inner.primitive is callback or inner.effects & CALLS_PYTHON
            for program in equation.programs()
            for inner in program.all_equations()
        )
    )


def _while(
    equation: Equation,
    operands: list[Array],
    mapped: Flags,
    lanes: int,
    test: Program,
    body: Program,
    consts: int,
) -> Results:
    fixed, start = split_list(mapped, consts)
    carried = carry_fixpoint(start, lambda flags: batch_program(body, fixed + flags, lanes)[1])
    batched_test, (diverges,) = batch_program(test, fixed + carried, lanes)
    if diverges:
        refuse_divergent_collectives(equation)
    if (
        diverges
        and not test.effects & CALLS_PYTHON
        and any(map(is_float, keep_where(operands[:consts], fixed)))
    ):
        (runs,) = evaluate(batched_test, _widen(operands, mapped, fixed + carried, lanes))
        operands = [_used_where(runs, x) if flag else x for x, flag in zip(operands, fixed)] + operands[
            consts:
        ]
    if diverges and _keeps_lanes_apart(equation, lanes):
        return _lane_by_lane(equation, operands, mapped, lanes)
    if not diverges:
        batched_body = batch_program(body, fixed + carried, lanes, carried)[0]
        if lanes and _would_copy(body, batched_body, len(operands)):
            each = _lane_by_lane(equation, operands, mapped, lanes)[0]
            return [y if varies else y[0] for y, varies in zip(each, carried)], carried
        arguments = _widen(operands, mapped, fixed + carried, lanes)
        return control.while_loop(*arguments, test=batched_test, body=batched_body, consts=consts), carried
    everything = (True,) * len(start)
    idle = Program(body.inputs, (), body.inputs[consts:])

    def advance(*args: Array) -> list[Array]:
        going = elementwise.convert(evaluate(test, args)[0], dtype=dtypes.INT64)
        return control.cond(going, *args, branches=(idle, body))

    batched_body = batch_program(stage(advance, body.input_types), fixed + everything, lanes, everything)[0]
    if _would_copy(body, batched_body, len(operands)):
        return _lane_by_lane(equation, operands, mapped, lanes)
    each_test = batch_program(test, fixed + everything, lanes)[0]
    any_test = stage(
        lambda *args: [reductions.reduce_max(*evaluate(each_test, args), axes=(0,))], each_test.input_types
    )
    arguments = _widen(operands, mapped, fixed + everything, lanes)
    return control.while_loop(*arguments, test=any_test, body=batched_body, consts=consts), everything


def _is_harmless(branch: Program) -> bool:
    """Whether a branch can run on any operands: it ends, raises nothing, and `where` masks its gradient."""
    return all(
        equation.primitive.family in ("elementwise", "view")
        or equation.primitive in (calls.call, reductions.reduce_sum)
        for equation in branch.all_equations()
    )


def _where(active: Array, picked: Array, other: Array) -> Array:
    return elementwise.select(views.broadcast(active, shape=picked.shape, axes=(0,)), picked, other)


def _used_where(active: Array, x: Array) -> Array:
    """`x`, with a masked cotangent in the other lanes, whether or not the lanes run apart."""
    return _where(active, x, elementwise.stop_gradient(x)) if is_float(x) else x


def _cond(
    equation: Equation, operands: list[Array], mapped: Flags, lanes: int, branches: tuple[Program, ...]
) -> Results:
    (index, *values), flags = operands, mapped[1:]
    if not mapped[0]:
        wanted = either(*[batch_program(branch, flags, lanes)[1] for branch in branches])
        batched = tuple(batch_program(branch, flags, lanes, wanted)[0] for branch in branches)
        return control.cond(*operands, branches=batched), wanted
    refuse_divergent_collectives(equation)
    harmless = [_is_harmless(branch) for branch in branches]
    if not all(harmless) and _keeps_lanes_apart(equation, lanes):
        used = [
            {*branch.outputs, *(x for inner in branch.equations for x in inner.inputs)} for branch in branches
        ]
        for n in keep_where(range(len(values)), flags):
            for number, branch in enumerate(branches):
                if branch.inputs[n] not in used[number]:
                    values[n] = _used_where(index != number, values[n])
        return _lane_by_lane(equation, [index, *values], mapped, lanes)
    everything = (True,) * len(equation.outputs)
    results: list[Array] = []
    for number, branch in enumerate(branches):
        active, whole = index == number, batch_program(branch, flags, lanes, everything)[0]
        outputs = (
            evaluate(whole, values) if harmless[number] else _on_active_lanes(whole, active, values, flags)
        )
        results = [_where(active, new, old) for new, old in zip(outputs, results)] if number else outputs
    return results, everything


def _on_active_lanes(branch: Program, active: Array, operands: Sequence[Array], mapped: Flags) -> list[Array]:
    """Run a batched branch if any lane takes it. The other lanes repeat the work of the first that does."""

    def run(active: Array, *args: Array) -> list[Array]:
        first = reductions.argmax(active, axis=0)
        lent = [
            repeat_first(elementwise.stop_gradient(_lane(x, first)), x.shape[0])
            for x in keep_where(args, mapped)
        ]
        own = [_where(active, x, other) for x, other in zip(keep_where(args, mapped), lent)]
        return evaluate(branch, merge_lists(mapped, own, drop_where(args, mapped)))

    types = [active.type, *branch.input_types]
    skip = stage(lambda *args: list(map(zeros, branch.output_types)), types)
    any_active = elementwise.convert(reductions.reduce_max(active, axes=(0,)), dtype=dtypes.INT64)
    return control.cond(any_active, active, *operands, branches=(skip, stage(run, types)))


_RULES: dict[Any, Callable[..., Results]] = {
    calls.call: _call,
    calls.checkpoint: _call,
    calls.custom_jvp: _custom_jvp,
    calls.custom_linear: _custom_linear,
    callback: _callback,
    control.scan: _scan,
    control.while_loop: _while,
    control.cond: _cond,
}
