"""Batching, which is `vmap`. A mapped value always has the batch as its first axis.

Where the elements of a batch may take different paths, there are two ways to keep each from disturbing the
others. Small bodies, and any that call Python, become a `scan` over the batch with no carry: each element
then runs exactly its own path, and the back end runs such steps in parallel. Large bodies stay batched, so
that their matrix multiplications stay large, and an inactive element borrows an active one's operands.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Concatenate

from tracejit.primitives import elementwise, indexing, reductions, views
from tracejit.primitives.higher_order import calls, control
from tracejit.primitives.higher_order.callbacks import callback
from tracejit.primitives.views import batch_size, move_axis, repeat_first
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.contract import Unbatched
from tracejit.trace.ir.program import CALLS_PYTHON, Equation, Program
from tracejit.trace.lists import (
    Flags,
    carry_fixpoint,
    drop_none,
    either,
    keep_where,
    merge_lists,
    partition_list,
    split_list,
)
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import definition_of, stage
from tracejit.trace.sizes import hint
from tracejit.trace.tracing.interpreter import evaluate, interpret, replay
from tracejit.trace.tracing.tracer import from_literal, zeros
from tracejit.transforms.autodiff.jvp import is_float
from tracejit.transforms.caching import cached
from tracejit.transforms.dead_code import keep_outputs
from tracejit.transforms.optimize.conditional_updates import predicate_updates
from tracejit.transforms.optimize.invariants import forwarded_inputs, without_invariant_carries
from tracejit.transforms.partition.variation import refuse_divergent_collectives

Results = tuple[Sequence[Array], Sequence[bool]]

_CARRY_SHARE = 16
"""Copying a carry this many times as large as anything that a step touches would dominate the step."""


def _widen(
    values: Sequence[Array], mapped: Sequence[bool], instantiate: Sequence[bool], size: int
) -> list[Array]:
    return [
        repeat_first(x, size) if want and not has else x
        for x, has, want in zip(values, mapped, instantiate, strict=True)
    ]


@cached
def batch_program(
    program: Program, mapped: Flags, size: int, instantiate: Flags | None = None
) -> tuple[Program, Flags]:
    """The Program over a batch, and which outputs are mapped. Those that `instantiate` flags always are."""
    results: list[bool] = []

    def run(*args: Array) -> list[Array]:
        pairs = interpret(program, list(zip(args, mapped)), _batch, lambda x: (from_literal(x), False))
        outputs, flags = [x for x, _ in pairs], [is_mapped for _, is_mapped in pairs]
        results.extend(either(flags, instantiate or flags))
        return _widen(outputs, flags, results, size)

    types = [x.stacked(size) if flag else x for x, flag in zip(program.input_types, mapped, strict=True)]
    return stage(run, types), tuple(results)


def _batch(equation: Equation, pairs: list[tuple[Array, bool]]) -> list[tuple[Array, bool]] | Program:
    primitive, params = equation.primitive, equation.params
    operands, mapped = [x for x, _ in pairs], tuple(is_mapped for _, is_mapped in pairs)
    if not any(mapped):
        return [(y, False) for y in replay(equation, operands)]
    size = batch_size(operands, mapped)
    if primitive in _RULES:
        return list(zip(*_RULES[primitive](equation, operands, mapped, size, **params)))
    if primitive.batch:
        made = primitive.listed(primitive.batch(operands, mapped, **params))
    elif primitive.maps_leading_axes:
        made = primitive.bind(views.broadcast_batch(operands, mapped), params)
    else:
        return definition_of(equation, "batching")
    results = [(y.value, False) if isinstance(y, Unbatched) else (y, True) for y in made]
    expected = [
        x.type if isinstance(y, Unbatched) else x.type.stacked(size)
        for x, y in zip(equation.outputs, itertools.chain(made, itertools.repeat(None)))
    ]
    primitive.require_types("batching rule", [y for y, _ in results], expected, equation.source)
    return results


def _one_at_a_time(equation: Equation, operands: list[Array], mapped: Flags, size: int) -> Results:
    whole = stage(lambda *args: replay(equation, args), [x.type for x in equation.inputs])
    row_inputs, const_inputs = partition_list(whole.inputs, mapped)
    rows, consts = partition_list(operands, mapped)
    body = Program(const_inputs + row_inputs, whole.equations, whole.outputs)
    results = control.scan(
        *consts, *rows, body=body, consts=len(consts), carries=0, length=size, reverse=False
    )
    return results, [True] * len(results)


def _call(
    equation: Equation, operands: list[Array], mapped: Flags, size: int, body: Program, **params: Any
) -> Results:
    batched, flags = batch_program(body, mapped, size)
    return equation.primitive(*operands, body=batched, **params), flags


@dataclasses.dataclass(frozen=True, repr=False)
class _BatchedRule(calls.TransformedRule):
    operands: Flags
    tangents: Flags
    """Which of its operands, and of all the tangents that it could take, are mapped."""
    size: int
    summed: Flags = ()
    """Outputs that are summed over the batch: the cotangents of values that all of it shares."""
    shared: Flags = ()
    """Results that are the same for the whole batch, and have no batch axis."""

    def specialize(self, nonzero: Flags) -> calls.RuleProgram:
        inner, takes, gives = self.rule.specialize(nonzero)
        mapped = (*self.operands, *keep_where(self.tangents, takes))
        wanted = tuple(not flag for flag in self.shared) + (True,) * (len(inner.outputs) - len(self.shared))
        batched, flags = batch_program(inner, mapped, self.size, wanted)

        def run(*args: Array) -> list[Array]:
            outputs = [
                x if has == want else x[0] for x, has, want in zip(evaluate(batched, args), flags, wanted)
            ]
            if not any(self.summed):
                return outputs
            summed = keep_where(self.summed, gives) if gives else self.summed
            return [reductions.reduce_sum(x, axes=(0,)) if flag else x for x, flag in zip(outputs, summed)]

        program = stage(run, batched.input_types) if any(self.summed) or flags != wanted else batched
        return calls.RuleProgram(program, takes, gives)


def _custom_jvp(
    equation: Equation,
    operands: list[Array],
    mapped: Flags,
    size: int,
    body: Program,
    rule: calls.CustomRule,
    **params: Any,
) -> Results:
    """A float's tangent may differ across the batch where its value does not, so every float is mapped."""
    captured = params["captured"]
    tangents = tuple(keep_where(mapped[captured:], map(is_float, operands[captured:])))
    batched, flags = batch_program(
        body, mapped, size, tuple(is_float(y) or not size for y in body.output_types)
    )
    rule = _BatchedRule(rule, mapped, tangents, size, shared=tuple(not flag for flag in flags))
    return calls.custom_jvp(*operands, body=batched, rule=rule, **params), flags


def _custom_linear(
    equation: Equation,
    operands: list[Array],
    mapped: Flags,
    size: int,
    backward: calls.CustomRule,
    results: Any,
    **params: Any,
) -> Results:
    (residuals, tangents), everything = split_list(mapped, params["residuals"]), (True,) * len(results)
    rule = _BatchedRule(backward, residuals, everything, size, tuple(not flag for flag in tangents))
    stacked = tuple(y.stacked(size) for y in results)
    return calls.custom_linear(*operands, backward=rule, results=stacked, **params), everything


def _callback(
    equation: Equation, operands: list[Array], mapped: Flags, size: int, function: Any, **params: Any
) -> Results:
    batched = None if mapped[0] else function.batched(mapped[1:], size)
    if batched is None:
        return _one_at_a_time(equation, operands, mapped, size)
    stacked = tuple(y.stacked(size) for y in params["results"])
    return callback(*operands, function=batched, results=stacked, pure=params["pure"]), [True] * len(stacked)


def _scan(
    equation: Equation,
    operands: list[Array],
    mapped: Flags,
    size: int,
    body: Program,
    consts: int,
    carries: int,
    **params: Any,
) -> Results:
    fixed, start, rows = split_list(mapped, consts, carries)
    carried = carry_fixpoint(start, lambda flags: batch_program(body, fixed + flags + rows, size)[1])
    batched, flags = batch_program(
        body, fixed + carried + rows, size, carried + (False,) * (len(body.outputs) - carries)
    )
    fills_vectors = hint(size) >= 2 * control.MIN_LANES and all(
        hint(x.size) <= control.SMALL_ARRAY for x in body.input_types[: consts + carries]
    )
    one_at_a_time = (fills_vectors or not carries) and control.is_small(body)
    if size and (one_at_a_time or (carries and _would_copy(body, batched, consts + carries))):
        if carries:
            each = _one_at_a_time(equation, operands, mapped, size)[0]
        else:
            each = _flattened_steps(operands, mapped, size, body, consts, params["length"])
        return [y if varies else y[0] for y, varies in zip(each, flags)], flags
    const_values, carry_values, row_values = split_list(operands, consts, carries)
    row_values = [move_axis(x, 0, 1) if is_mapped else x for x, is_mapped in zip(row_values, rows)]
    arguments = const_values + _widen(carry_values, start, carried, size) + row_values
    results = control.scan(*arguments, body=batched, consts=consts, carries=carries, **params)
    return [move_axis(y, 1, 0) if n >= carries and flags[n] else y for n, y in enumerate(results)], flags


def _would_copy(body: Program, batched: Program, count: int) -> bool:
    """Whether a loop's steps touch little of a large operand, of which the batched steps would touch all.

    That happens where elements take different paths, and it would make the loop's time, or its gradient's,
    quadratic. `count` is the number of consts and carries.
    """
    pairs = [
        (hint(x.size), hint(y.size)) for x, y in zip(body.input_types[:count], batched.input_types) if x != y
    ]
    largest, whole = max(pairs, default=(0, 0))
    touched = lambda program: control.largest_touched(predicate_updates(program), skips_rare=True)
    if largest <= control.SMALL_ARRAY or _CARRY_SHARE * touched(body) > largest:
        return False
    return touched(batched) >= whole or any(
        equation.primitive is control.scan and not equation.params["carries"] and hint(x.type.size) >= whole
        for equation in batched.all_equations()
        for x in (*equation.inputs, *equation.outputs)
    )


def _flattened_steps(
    operands: list[Array], mapped: Flags, size: int, body: Program, consts: int, length: int
) -> list[Array]:
    """Independent steps for each element of a batch are one longer run of independent steps."""
    const_values, row_values = split_list(operands, consts)
    # A mapped const is looked up by the element's number, so that it is not copied.
    numbers = views.iota(shape=(size, length), axis=0)
    rows = [numbers, *_widen(row_values, mapped[consts:], [True] * len(row_values), size)]

    def run(*args: Array) -> list[Array]:
        fixed, (number,), own = split_list(args, consts, 1)
        picked = [indexing.row(x, number) if is_mapped else x for x, is_mapped in zip(fixed, mapped)]
        return evaluate(body, [*picked, *own])

    merged = stage(run, [*(x.type for x in const_values), control.COUNTER, *body.input_types[consts:]])
    flat = [views.reshape(x, shape=(size * length, *x.shape[2:])) for x in rows]
    results = control.scan(
        *const_values, *flat, body=merged, consts=consts, carries=0, length=size * length, reverse=False
    )
    return [views.reshape(y, shape=(size, length, *y.shape[1:])) for y in results]


def _runs_one_at_a_time(equation: Equation, size: int) -> bool:
    """Whether a branch or a loop that diverges should run for one element of the batch at a time."""
    inside = [inner for program in equation.programs() for inner in program.all_equations()]
    if size and any(map(control.spans_batch, inside)):
        return False
    calls_python = any(inner.primitive is callback or inner.effects & CALLS_PYTHON for inner in inside)
    return size == 0 or calls_python or all(map(control.is_small, equation.programs()))


def _while(
    equation: Equation,
    operands: list[Array],
    mapped: Flags,
    size: int,
    test: Program,
    body: Program,
    consts: int,
) -> Results:
    fixed, start = split_list(mapped, consts)
    carried = carry_fixpoint(start, lambda flags: batch_program(body, fixed + flags, size)[1])
    batched_test, (diverges,) = batch_program(test, fixed + carried, size)
    if not diverges:
        batched_body = batch_program(body, fixed + carried, size, carried)[0]
        if size and _would_copy(body, batched_body, len(operands)):
            each = _one_at_a_time(equation, operands, mapped, size)[0]
            return [y if varies else y[0] for y, varies in zip(each, carried)], carried
        arguments = _widen(operands, mapped, fixed + carried, size)
        return control.while_loop(*arguments, test=batched_test, body=batched_body, consts=consts), carried
    refuse_divergent_collectives(equation)
    if (smaller := without_invariant_carries(equation)) is not None:  # or each element would get a copy
        batched, flags = batch_program(smaller, mapped, size)
        return evaluate(batched, operands), flags
    if not test.effects & CALLS_PYTHON and any(map(is_float, keep_where(operands[:consts], fixed))):
        (runs,) = evaluate(batched_test, _widen(operands, mapped, fixed + carried, size))
        masked = [_used_where(runs, x) if flag else x for x, flag in zip(operands, fixed)]
        operands = masked + operands[consts:]
    if _runs_one_at_a_time(equation, size):
        return _one_at_a_time(equation, operands, mapped, size)
    everything = (True,) * len(start)
    idle = Program(body.inputs, (), body.inputs[consts:])

    def advance(*args: Array) -> list[Array]:
        going = elementwise.convert(evaluate(test, args)[0], dtype=dtypes.INT64)
        return control.cond(going, *args, branches=(idle, body))

    batched_body = batch_program(stage(advance, body.input_types), fixed + everything, size, everything)[0]
    if _would_copy(body, batched_body, len(operands)):
        return _one_at_a_time(equation, operands, mapped, size)
    each_test = batch_program(test, fixed + everything, size)[0]
    any_test = stage(
        lambda *args: [reductions.reduce_max(*evaluate(each_test, args), axes=(0,))], each_test.input_types
    )
    arguments = _widen(operands, mapped, fixed + everything, size)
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
    """`x`, with a masked cotangent in the inactive elements, whether or not they run one at a time."""
    return _where(active, x, elementwise.stop_gradient(x)) if is_float(x) else x


def _cond(
    equation: Equation, operands: list[Array], mapped: Flags, size: int, branches: tuple[Program, ...]
) -> Results:
    (index, *values), flags = operands, mapped[1:]
    if not mapped[0]:
        instantiate = either(*[batch_program(branch, flags, size)[1] for branch in branches])
        batched = tuple(batch_program(branch, flags, size, instantiate)[0] for branch in branches)
        return control.cond(*operands, branches=batched), instantiate
    refuse_divergent_collectives(equation)
    harmless = [_is_harmless(branch) for branch in branches]
    if any(passed := _passed_through(branches, flags)):
        others = [not flag for flag in passed]
        varying = tuple(keep_outputs(branch, tuple(others))[0] for branch in branches)
        smaller = equation.replace(params={"branches": varying}, outputs=keep_where(equation.outputs, others))
        same = [values[n] for n in drop_none(keep_where(forwarded_inputs(branches[0]), passed))]
        return merge_lists(passed, same, _cond(smaller, operands, mapped, size, varying)[0]), others
    if not all(harmless) and _runs_one_at_a_time(equation, size):
        used = [branch.uses() for branch in branches]
        for n in keep_where(range(len(values)), flags):
            for number, branch in enumerate(branches):
                if branch.inputs[n] not in used[number]:
                    values[n] = _used_where(index != number, values[n])
        return _one_at_a_time(equation, [index, *values], mapped, size)
    everything = (True,) * len(equation.outputs)
    results: list[Array] = []
    for number, branch in enumerate(branches):
        active, whole = index == number, batch_program(branch, flags, size, everything)[0]
        outputs = evaluate(whole, values) if harmless[number] else _where_active(whole, active, values, flags)
        results = [_where(active, new, old) for new, old in zip(outputs, results)] if number else outputs
    return results, everything


def _passed_through(branches: Sequence[Program], mapped: Flags) -> Flags:
    """Which results are one and the same operand, shared by the whole batch, in every branch."""
    sources = zip(*map(forwarded_inputs, branches))
    return tuple(n is not None and not mapped[n] and set(others) <= {n} for n, *others in sources)


def _where_active(branch: Program, active: Array, operands: Sequence[Array], mapped: Flags) -> list[Array]:
    """Run a batched branch if any element takes it. The others repeat the work of the first that does."""

    def run(active: Array, *args: Array) -> list[Array]:
        first = reductions.argmax(active, axis=0)
        own, shared = partition_list(args, mapped)
        lent = [repeat_first(elementwise.stop_gradient(indexing.row(x, first)), x.shape[0]) for x in own]
        own = [_where(active, x, other) for x, other in zip(own, lent)]
        return evaluate(branch, merge_lists(mapped, own, shared))

    types = [active.type, *branch.input_types]
    skip = stage(lambda *args: list(map(zeros, branch.output_types)), types)
    any_active = elementwise.convert(reductions.reduce_max(active, axes=(0,)), dtype=dtypes.INT64)
    return control.cond(any_active, active, *operands, branches=(skip, stage(run, types)))


_RULES: dict[Primitive[Any], Callable[Concatenate[Equation, list[Array], Flags, int, ...], Results]] = {
    calls.call: _call,
    calls.checkpoint: _call,
    calls.custom_jvp: _custom_jvp,
    calls.custom_linear: _custom_linear,
    callback: _callback,
    control.scan: _scan,
    control.while_loop: _while,
    control.cond: _cond,
}
