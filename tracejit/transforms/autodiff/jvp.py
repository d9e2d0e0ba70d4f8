"""Forward mode. A tangent that is known to be zero is None, and is never computed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.primitives.higher_order import calls, control
from tracejit.primitives.higher_order.callbacks import callback
from tracejit.primitives.views import instantiate_zeros
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Atom, Equation, Program
from tracejit.trace.lists import (
    Flags,
    carry_fixpoint,
    drop_none,
    drop_where,
    either,
    keep_where,
    merge_lists,
    not_none,
    split_list,
)
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import Values, evaluate, replay, visit
from tracejit.trace.tracing.tracer import differentiating, literal_of
from tracejit.transforms.caching import cached
from tracejit.transforms.dead_code import keep_outputs
from tracejit.transforms.optimize.conditional_updates import predicate_updates
from tracejit.transforms.optimize.invariants import as_consts, invariant_carries
from tracejit.transforms.optimize.recognition import recognize_attention

Tangents = list[Array | None]
Results = tuple[list[Array], Tangents]


def is_float(x: Any) -> bool:
    """Whether an array or a type has derivatives: it is real or complex floating point."""
    return x.dtype in dtypes.INEXACT


@cached
def jvp_program(program: Program, moving: Flags, wanted: Flags | None = None) -> tuple[Program, Flags]:
    """(inputs, the tangents of the `moving` ones) -> (outputs, some tangents), and which have them.

    A `wanted` output has a tangent even if it is zero.
    """
    count = len(program.inputs)
    has_tangent: list[bool] = []

    def both(*args: Array) -> list[Array]:
        results, tangents = push_forward(program, args[:count], merge_lists(moving, args[count:]))
        has_tangent.extend(either(not_none(tangents), wanted or not_none(tangents)))
        return results + keep_where(instantiate_zeros(results, tangents), has_tangent)

    return stage(both, program.input_types + keep_where(program.input_types, moving)), tuple(has_tangent)


def push_forward(program: Program, args: Sequence[Array], seeds: Sequence[Array | None]) -> Results:
    program = predicate_updates(recognize_attention(program))
    values = Values(zip(program.inputs, args))
    tangents: dict[Atom, Array | None] = dict(zip(program.inputs, seeds))
    for equation in visit(program.equations):
        operands, moving = values.read(equation.inputs), [tangents.get(x) for x in equation.inputs]
        still = all(t is None for t in moving) or not any(is_float(x.type) for x in equation.outputs)
        if equation.primitive in _RULES and not still:
            results, outgoing = _RULES[equation.primitive](equation, operands, moving, **equation.params)
        elif equation.primitive.definition and not equation.primitive.jvp and not still:
            definition = functools.partial(equation.primitive.definition, **equation.params)
            results, outgoing = push_forward(stage(definition, [x.type for x in operands]), operands, moving)
        else:
            results, rule = replay(equation, operands), equation.primitive.jvp
            if still or rule is None:
                outgoing = []
            else:
                differentiating(equation.primitive.name)
                if equation.primitive.multiple:
                    outgoing = rule(operands, results, moving, **equation.params)
                else:
                    outgoing = [rule(operands, results[0], moving, **equation.params)]
        values.update(zip(equation.outputs, results))
        tangents.update(zip(equation.outputs, map(_unless_zero, outgoing)))
    return values.read(program.outputs), [tangents.get(x) for x in program.outputs]


def _unless_zero(tangent: Array | None) -> Array | None:
    literal = None if tangent is None else literal_of(tangent)
    return None if literal is not None and literal.value == 0 else tangent


def _divide(results: Sequence[Array], has_tangent: Flags) -> Results:
    primals, tangents = split_list(list(results), len(has_tangent))
    return primals, merge_lists(has_tangent, tangents)


def _call(
    equation: Equation, operands: list[Array], tangents: Tangents, body: Program, **params: Any
) -> Results:
    moving = not_none(tangents)
    both, has_tangent = jvp_program(body, moving)
    return _divide(equation.primitive(*operands, *drop_none(tangents), body=both, **params), has_tangent)


def _custom_jvp(
    equation: Equation,
    operands: list[Array],
    tangents: Tangents,
    name: str,
    body: Program,
    rule: calls.CustomRule,
    captured: int,
) -> Results:
    used = keep_outputs(body, (True,) * len(body.outputs))[1]
    if drop_none(keep_where(tangents[:captured], used[:captured])):
        raise located(
            TypeError,
            f"{name} has a custom derivative, but also depends on a differentiated value that its rule "
            "does not cover: one from its closure, or one of its nondiff_argnums. Pass that value as an "
            "ordinary argument.",
            equation.source,
        )
    moved = keep_where(
        instantiate_zeros(operands[captured:], tangents[captured:]), map(is_float, operands[captured:])
    )
    return _divide(evaluate(rule.program(), operands + moved), tuple(map(is_float, body.output_types)))


def _custom_linear(
    equation: Equation, operands: list[Array], tangents: Tangents, name: str, source: Any, **params: Any
) -> Results:
    raise calls.forward_mode_error(name, source)


def _callback(equation: Equation, operands: list[Array], tangents: Tangents, **params: Any) -> Results:
    raise located(
        TypeError,
        "a callback cannot be differentiated, because Python code is opaque. Give it a derivative with "
        "custom_vjp or custom_jvp, or pass its arguments through lax.stop_gradient.",
        equation.source,
    )


def _regrouped(
    program: Program, inputs: Sequence[Sequence[bool]], outputs: Sequence[Sequence[bool]]
) -> Program:
    """Move each group's tangents from the end to just after the group. A group is given as its flags."""

    def regroup(atoms: Sequence[Any], groups: Sequence[Sequence[bool]]) -> list[Any]:
        parts = split_list(atoms, *map(len, groups), *map(sum, groups))
        return [x for primals, tangents in zip(parts, parts[len(groups) : -1]) for x in (*primals, *tangents)]

    return Program(regroup(program.inputs, inputs), program.equations, regroup(program.outputs, outputs))


def _grouped_operands(operands: list[Array], tangents: Tangents, groups: Sequence[Flags]) -> list[Array]:
    sizes = list(map(len, groups))
    parts = zip(
        split_list(operands, *sizes), split_list(instantiate_zeros(operands, tangents), *sizes), groups
    )
    return [x for primals, moved, flags in parts for x in (*primals, *keep_where(moved, flags))]


def _loop(
    rule: Callable[..., Results], equation: Equation, operands: list[Array], tangents: Tangents, **params: Any
) -> Results:
    """A carry that never changes becomes a const, so it is not stacked, and its cotangent is accurate."""
    consts, carries = params["consts"], params.get("carries", len(equation.outputs))
    invariant = invariant_carries(params["body"], consts, carries)
    if not any(invariant):
        return rule(equation, operands, tangents, **params)

    def moved(items: list[Any]) -> list[Any]:
        fixed, start, rows = split_list(items, consts, carries)
        return fixed + keep_where(start, invariant) + drop_where(start, invariant) + rows

    def restored(items: list[Any], results: list[Any]) -> list[Any]:
        final, stacked = split_list(results, invariant.count(False))
        return (
            merge_lists(invariant, keep_where(items[consts : consts + carries], invariant), final) + stacked
        )

    params.update(body=as_consts(params["body"], consts, invariant), consts=consts + sum(invariant))
    if "test" in params:
        params["test"] = as_consts(params["test"], consts, invariant, is_body=False)
    else:
        params["carries"] = invariant.count(False)
    results, outgoing = rule(equation, moved(operands), moved(tangents), **params)
    return restored(operands, results), restored(tangents, outgoing)


def _scan(
    equation: Equation,
    operands: list[Array],
    tangents: Tangents,
    body: Program,
    consts: int,
    carries: int,
    **params: Any,
) -> Results:
    fixed, start, rows = split_list(not_none(tangents), consts, carries)
    carried = carry_fixpoint(start, lambda flags: jvp_program(body, fixed + flags + rows)[1])
    both, has_tangent = jvp_program(
        body, fixed + carried + rows, carried + (False,) * (len(body.outputs) - carries)
    )
    results = control.scan(
        *_grouped_operands(operands, tangents, [fixed, carried, rows]),
        body=_regrouped(both, [fixed, carried, rows], [carried, has_tangent[carries:]]),
        consts=consts + sum(fixed),
        carries=carries + sum(carried),
        **params,
    )
    final, moved, stacked, stacked_moved = split_list(
        results, carries, sum(carried), len(body.outputs) - carries
    )
    return final + stacked, merge_lists(has_tangent, moved + stacked_moved)


def _while(
    equation: Equation, operands: list[Array], tangents: Tangents, test: Program, body: Program, consts: int
) -> Results:
    fixed, start = split_list(not_none(tangents), consts)
    carried = carry_fixpoint(start, lambda flags: jvp_program(body, fixed + flags)[1])
    both = jvp_program(body, fixed + carried, carried)[0]
    wider_test = stage(lambda *args: evaluate(test, args[: len(test.inputs)]), both.input_types)
    results = control.while_loop(
        *_grouped_operands(operands, tangents, [fixed, carried]),
        test=_regrouped(wider_test, [fixed, carried], [(False,)]),
        body=_regrouped(both, [fixed, carried], [carried]),
        consts=consts + sum(fixed),
    )
    return _divide(results, carried)


def _cond(
    equation: Equation, operands: list[Array], tangents: Tangents, branches: tuple[Program, ...]
) -> Results:
    moving = not_none(tangents[1:])
    has_tangent = either(*[jvp_program(branch, moving)[1] for branch in branches])
    both = tuple(jvp_program(branch, moving, has_tangent)[0] for branch in branches)
    return _divide(control.cond(*operands, *drop_none(tangents[1:]), branches=both), has_tangent)


_RULES: dict[Any, Callable[..., Results]] = {
    calls.call: _call,
    calls.checkpoint: _call,
    calls.custom_jvp: _custom_jvp,
    calls.custom_linear: _custom_linear,
    callback: _callback,
    control.scan: functools.partial(_loop, _scan),
    control.while_loop: functools.partial(_loop, _while),
    control.cond: _cond,
}
