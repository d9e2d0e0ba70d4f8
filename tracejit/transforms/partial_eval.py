"""Partial evaluation: dividing a Program into the part that can run on its known inputs, and the rest.

Reverse mode uses it to part primal values from tangents, and loops to hoist what does not change. An equation
with an unknown operand goes to the rest whole, unless its primitive has a rule here.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Concatenate, NamedTuple

from tracejit.primitives import views
from tracejit.primitives.elementwise import convert
from tracejit.primitives.higher_order import calls, control
from tracejit.primitives.higher_order.labels import label
from tracejit.primitives.windows import windows
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.ir.effects import silenced
from tracejit.trace.ir.program import Atom, Equation, Literal, Program, Var
from tracejit.trace.lists import (
    Flags,
    carry_fixpoint,
    drop_where,
    either,
    keep_where,
    merge_lists,
    partition_list,
    split_list,
)
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import inline, stage
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.trace.tracing.tracer import zeros
from tracejit.trace.types import ArrayType
from tracejit.transforms.caching import cached
from tracejit.transforms.dead_code import eliminate_dead_code

_FREE_VIEWS = (views.broadcast, views.iota, views.reshape, views.transpose, windows)


class PartialEval(NamedTuple):
    known: Program
    """The known inputs -> (the known outputs, the residuals that it computes)."""
    rest: Program
    """(The `forwarded` known inputs, the computed residuals, the unknown inputs) -> the unknown outputs."""
    unknown: Flags
    """Which outputs are unknown."""
    forwarded: Flags
    """Which known inputs the rest uses as they are. A loop never stacks these."""

    @property
    def computed(self) -> int:
        return len(self.known.outputs) - self.unknown.count(False)


Parts = tuple[list[Equation], list[Equation], Flags]
"""Known equations, unknown ones, and which results of the equation that they replace are unknown."""


@cached
def partial_eval(
    program: Program, unknown: Flags, instantiate: Flags | None = None, hoisting: bool = False
) -> PartialEval:
    """Outputs that `instantiate` flags count as unknown. When `hoisting`, effects and loops do not move."""
    unknowns: set[Atom] = set(keep_where(program.inputs, unknown))
    known_equations: list[Equation] = []
    other_equations: list[Equation] = []
    for equation in program.equations:
        flags = tuple(x in unknowns for x in equation.inputs)
        if not any(flags) and not (hoisting and _must_stay(equation)):
            known_equations.append(equation)
        elif equation.primitive in _RULES and not hoisting:
            early, late, results = _RULES[equation.primitive](equation, flags, **equation.params)
            known_equations += early
            other_equations += late
            unknowns.update(keep_where(equation.outputs, results))
        elif _needs_rule(equation) and not (hoisting or all(flags)):
            problem = f"the primitive {equation.primitive} has no partial evaluation rule, and no definition"
            raise located(NotImplementedError, f"{problem}.", equation.source)
        else:
            other_equations.append(equation)
            unknowns.update(equation.outputs)
    outputs = tuple(x in unknowns for x in program.outputs)
    outputs = either(outputs, instantiate or outputs)
    inputs = drop_where(program.inputs, unknown)
    rest = eliminate_dead_code(Program(program.inputs, other_equations, keep_where(program.outputs, outputs)))
    repeated, needed = _residuals(known_equations, rest, unknowns)
    forwarded = tuple(x in needed for x in inputs)
    computed = [x for equation in known_equations for x in equation.outputs if x in needed]
    known = Program(inputs, known_equations, drop_where(program.outputs, outputs) + computed)
    rest_inputs = keep_where(inputs, forwarded) + computed + keep_where(program.inputs, unknown)
    rest = Program(rest_inputs, [*repeated, *rest.equations], rest.outputs)
    return PartialEval(eliminate_dead_code(known), rest, outputs, forwarded)


def _needs_rule(equation: Equation) -> bool:
    """Whether `jvp` makes it compute results and tangents together, which reverse mode must then part."""
    primitive = equation.primitive
    return bool(primitive.regions and not (primitive.regions.is_fixed or primitive.definition))


def _must_stay(equation: Equation) -> bool:
    primitive = equation.primitive
    if equation.effects or (primitive.multiple and not primitive.lowering and primitive is not control.scan):
        return True
    return any(inner.primitive.multiple for program in equation.programs() for inner in program.equations)


def _free_equations(equations: Sequence[Equation]) -> set[Equation]:
    """Those that cost less to repeat than to keep: views, and conversions of positions."""
    positions = {equation.outputs[0] for equation in equations if equation.primitive is views.iota}
    return {
        equation
        for equation in equations
        if equation.primitive in _FREE_VIEWS
        or (equation.primitive is convert and equation.inputs[0] in positions)
    }


def _residuals(
    known_equations: Sequence[Equation], rest: Program, unknowns: set[Atom]
) -> tuple[list[Equation], set[Atom]]:
    """The known values that the rest reads. It repeats a view instead of keeping the view's result."""
    needed = rest.uses().keys() - unknowns
    repeated, free = [], _free_equations(known_equations)
    for equation in reversed(known_equations):
        if equation in free and equation.outputs[0] in needed:
            needed.remove(equation.outputs[0])
            needed.update(equation.inputs)
            repeated.append(equation)
    return repeated[::-1], needed


def _fresh(atoms: Sequence[Atom]) -> list[Var]:
    return [Var(x.type) for x in atoms]


def _call(equation: Equation, flags: Flags, body: Program, **params: Any) -> Parts:
    parts, known = partial_eval(body, flags), drop_where(equation.inputs, flags)
    residuals = _fresh(parts.known.outputs[parts.unknown.count(False) :])
    unknown_results, known_results = partition_list(equation.outputs, parts.unknown)
    early = equation.replace(known, {**params, "body": parts.known}, known_results + residuals)
    operands = keep_where(known, parts.forwarded) + residuals + keep_where(equation.inputs, flags)
    late = equation.replace(operands, {**params, "body": parts.rest}, unknown_results)
    return [early], [late], parts.unknown


def _is_kept(equation: Equation) -> bool:
    """Whether a checkpoint's policy picked its result, or a value inside it."""
    if equation.primitive is label:
        return equation.params["name"] is None
    inner = () if equation.primitive is calls.checkpoint else equation.programs()
    return any(_is_kept(x) for program in inner for x in program.equations)


def _checkpoint(equation: Equation, flags: Flags, body: Program, repeated: bool) -> Parts:
    """The rest takes the known inputs and what a policy picked, and computes its residuals again."""
    parts, known = partial_eval(body, flags), drop_where(equation.inputs, flags)
    results, residuals = split_list(parts.known.outputs, parts.unknown.count(False))
    picked, others = partition_list(parts.known.equations, list(map(_is_kept, parts.known.equations)))
    candidates = [y for x in picked for y in x.outputs]
    again = silenced(Program([*parts.known.inputs, *candidates], others, residuals))
    used = eliminate_dead_code(again).uses() if picked else ()
    kept = [x for x in candidates if x in used]
    again = eliminate_dead_code(Program([*parts.known.inputs, *kept], again.equations, again.outputs))
    forward, saved = eliminate_dead_code(parts.known, [*results, *kept]), _fresh(kept)

    def rest(*args: Array) -> list[Array]:
        inputs, values, unknowns = split_list(args, len(known), len(kept))
        computed = evaluate(again, inputs + values)
        return evaluate(parts.rest, [*keep_where(inputs, parts.forwarded), *computed, *unknowns])

    operands = known + saved + keep_where(equation.inputs, flags)
    late_params = {"body": eliminate_dead_code(stage(rest, [x.type for x in operands])), "repeated": True}
    unknown_results, known_results = partition_list(equation.outputs, parts.unknown)
    early = equation.replace(known, {"body": forward, "repeated": repeated}, known_results + saved)
    return [early], [equation.replace(operands, late_params, unknown_results)], parts.unknown


def hoist(body: Program, consts: int) -> PartialEval:
    """What a loop's body computes from its consts alone, and the rest, which takes that as consts."""
    varying = (False,) * consts + (True,) * (len(body.inputs) - consts)
    return partial_eval(body, varying, (True,) * len(body.outputs), hoisting=True)


def _scan(equation: Equation, flags: Flags, body: Program, consts: int, carries: int, **params: Any) -> Parts:
    fixed, start, rows = split_list(flags, consts, carries)
    carried = carry_fixpoint(start, lambda carry: partial_eval(body, fixed + carry + rows).unknown)
    parts = partial_eval(body, fixed + carried + rows, carried + (False,) * (len(body.outputs) - carries))
    const_atoms, carry_atoms, row_atoms = split_list(equation.inputs, consts, carries)
    unknown_consts, known_consts = partition_list(const_atoms, fixed)
    unknown_carries, known_carries = partition_list(carry_atoms, carried)
    unknown_rows, known_rows = partition_list(row_atoms, rows)
    unknown_results, known_results = partition_list(equation.outputs, parts.unknown)

    # A residual becomes a const of the second loop, a row that it is given, or a row that the first stacks.
    hoisted = hoist(parts.known, len(known_consts))
    before, computed = inline(hoisted.known, known_consts)
    invariants, first = keep_where(known_consts, hoisted.forwarded) + computed, hoisted.rest
    count = parts.unknown.count(False)
    outer: dict[Atom, Atom] = dict(zip(first.inputs, invariants))
    given_rows: dict[Atom, Atom] = dict(zip(first.inputs[len(invariants) + len(known_carries) :], known_rows))
    invariant_views, repeated_outputs = _invariant_views(first, outer)
    before += invariant_views
    forwarded_consts, forwarded_others = split_list(parts.forwarded, len(known_consts))
    inner_residuals = [*keep_where(first.inputs[len(invariants) :], forwarded_others), *first.outputs[count:]]
    invariant = [x in repeated_outputs for x in inner_residuals]
    const_residuals, row_residuals = partition_list(inner_residuals, invariant)
    stacked = {x: Var(x.type.stacked(params["length"])) for x in row_residuals if x not in given_rows}
    first = eliminate_dead_code(first, [*first.outputs[:count], *stacked])
    early = equation.replace(
        invariants + known_carries + known_rows,
        dict(body=first, consts=len(invariants), carries=len(known_carries), **params),
        known_results + list(stacked.values()),
    )

    given, residuals, late_consts, late_carries, late_rows = split_list(
        parts.rest.inputs, sum(forwarded_consts), len(inner_residuals), sum(fixed), sum(carried)
    )
    second_consts = [*given, *keep_where(residuals, invariant), *late_consts]
    second_inputs = [*second_consts, *late_carries, *drop_where(residuals, invariant), *late_rows]
    second = Program(second_inputs, parts.rest.equations, parts.rest.outputs)
    operands = keep_where(known_consts, forwarded_consts) + [repeated_outputs[x] for x in const_residuals]
    operands += unknown_consts + unknown_carries
    operands += [given_rows.get(x) or stacked[x] for x in row_residuals] + unknown_rows
    late_params = dict(body=second, consts=len(second_consts), carries=sum(carried), **params)
    return [*before, early], [equation.replace(operands, late_params, unknown_results)], parts.unknown


def _invariant_views(body: Program, outer: dict[Atom, Atom]) -> tuple[list[Equation], dict[Atom, Atom]]:
    """Outside the loop: the views that the body takes of its consts, and each invariant value's atom."""
    equations, outer, free = [], dict(outer), _free_equations(body.equations)
    for equation in body.equations:
        if equation in free and all(x in outer or isinstance(x, Literal) for x in equation.inputs):
            operands = [outer.get(x, x) for x in equation.inputs]
            equations.append(equation.replace(operands, outputs=_fresh(equation.outputs)))
            outer[equation.outputs[0]] = equations[-1].outputs[0]
    return equations, outer


def _while(equation: Equation, flags: Flags, test: Program, body: Program, consts: int) -> Parts:
    """The trip count is unknown, so nothing is stacked. The rest repeats the whole loop, silently."""
    fixed, start = split_list(flags, consts)
    carried = carry_fixpoint(start, lambda carry: partial_eval(body, fixed + carry).unknown)
    decided = partial_eval(test, fixed + carried)
    if decided.unknown[0]:
        return [], [equation], (True,) * len(equation.outputs)
    forward = partial_eval(body, fixed + carried, carried).known
    params = dict(
        test=eliminate_dead_code(decided.known, decided.known.outputs[:1]),
        body=eliminate_dead_code(forward, forward.outputs[: carried.count(False)]),
        consts=fixed.count(False),
    )
    unknown_results, known_results = partition_list(equation.outputs, carried)
    early = equation.replace(drop_where(equation.inputs, fixed + carried), params, known_results)
    results = merge_lists(carried, unknown_results, _fresh(known_results))
    late_params = dict(test=silenced(test), body=silenced(body), consts=consts)
    return [early], [equation.replace(params=late_params, outputs=results)], carried


def _slots(types: Sequence[ArrayType]) -> list[tuple[ArrayType, int]]:
    """Each type, with how many of it came before."""
    counters: dict[ArrayType, Iterator[int]] = collections.defaultdict(itertools.count)
    return [(type, next(counters[type])) for type in types]


def _cond(equation: Equation, flags: Flags, branches: tuple[Program, ...]) -> Parts:
    if flags[0]:
        return [], [equation], (True,) * len(equation.outputs)
    (index, *operands), flags = equation.inputs, flags[1:]
    unknown = either(*[partial_eval(branch, flags).unknown for branch in branches])
    splits = [partial_eval(branch, flags, unknown) for branch in branches]
    count, known = unknown.count(False), drop_where(operands, flags)
    # Only one branch runs, so their residuals share results. Each gives zeros for those that it does not use.
    slots = [_slots(parts.known.output_types[count:]) for parts in splits]
    every = list(dict.fromkeys(slot for group in slots for slot in group))
    shared = [Var(type) for type, _ in every]
    forwarded = either(*[parts.forwarded for parts in splits])
    late_operands = keep_where(known, forwarded) + shared + keep_where(operands, flags)

    def early_branch(own: int) -> Program:
        def run(*args: Array) -> list[Array]:
            results, computed = split_list(evaluate(splits[own].known, args), count)
            filled = dict(zip(slots[own], computed))
            return results + [filled[slot] if slot in filled else zeros(slot[0]) for slot in every]

        return stage(run, [x.type for x in known], equation.source)

    def late_branch(own: int) -> Program:
        def run(*args: Array) -> list[Array]:
            given, residuals, unknowns = split_list(args, sum(forwarded), len(every))
            filled = dict(zip(every, residuals))
            used = keep_where(merge_lists(forwarded, given), splits[own].forwarded)
            return evaluate(splits[own].rest, [*used, *(filled[slot] for slot in slots[own]), *unknowns])

        return stage(run, [x.type for x in late_operands], equation.source)

    def branching(make: Callable[[int], Program], inputs: list[Atom], outputs: list[Var]) -> list[Equation]:
        params = {"branches": tuple(map(make, range(len(branches))))}
        return [equation.replace([index, *inputs], params, outputs)]

    early = branching(early_branch, known, drop_where(equation.outputs, unknown) + shared)
    return early, branching(late_branch, late_operands, keep_where(equation.outputs, unknown)), unknown


_RULES: dict[Primitive[Any], Callable[Concatenate[Equation, Flags, ...], Parts]] = {
    calls.call: _call,
    calls.checkpoint: _checkpoint,
    control.scan: _scan,
    control.while_loop: _while,
    control.cond: _cond,
}
