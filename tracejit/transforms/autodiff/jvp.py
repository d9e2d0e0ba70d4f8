"""Forward mode. A tangent that is known to be zero is None, and is never computed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Concatenate

from tracejit.primitives.higher_order import calls
from tracejit.primitives.higher_order.callbacks import callback
from tracejit.primitives.views import instantiate_zeros
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.contract import Tangent, zero_tangent
from tracejit.trace.errors import CustomDerivativeError, located
from tracejit.trace.ir.program import Equation, Program, Var
from tracejit.trace.ir.regions import Regions, map_programs
from tracejit.trace.lists import (
    Flags,
    carry_fixpoint,
    drop_none,
    either,
    keep_where,
    merge_lists,
    not_none,
    split_list,
)
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import definition_of, rewrite, stage
from tracejit.trace.tracing.interpreter import evaluate, interpret, replay
from tracejit.trace.tracing.tracer import differentiating, from_literal, literal_of
from tracejit.transforms.caching import cached
from tracejit.transforms.dead_code import keep_outputs
from tracejit.transforms.optimize.conditional_updates import predicate_updates
from tracejit.transforms.optimize.invariants import without_invariant_carries
from tracejit.transforms.optimize.recognition import recognize_attention

Dual = tuple[Array, Tangent]
Results = tuple[list[Array], list[Tangent]]


def is_float(x: Any) -> bool:
    """Whether an array or a type has derivatives: it is real or complex floating point."""
    return x.dtype in dtypes.INEXACT


@cached
def jvp_program(program: Program, nonzero: Flags, instantiate: Flags | None = None) -> tuple[Program, Flags]:
    """(inputs, the `nonzero` tangents) -> (outputs, some tangents), and which outputs have them.

    An output that `instantiate` flags has a tangent even if it is zero.
    """
    count = len(program.inputs)
    has_tangent: list[bool] = []

    def both(*args: Array) -> list[Array]:
        results, tangents = push_forward(program, args[:count], merge_lists(nonzero, args[count:]))
        has_tangent.extend(either(not_none(tangents), instantiate or not_none(tangents)))
        return results + keep_where(instantiate_zeros(results, tangents), has_tangent)

    return stage(both, program.input_types + keep_where(program.input_types, nonzero)), tuple(has_tangent)


@cached
def without_rules(program: Program) -> Program:
    """The Program with each function that has a custom derivative replaced by its body."""

    def plain(equation: Equation, operands: list[Array]) -> list[Array] | Program:
        if equation.primitive is calls.custom_jvp:
            return equation.params["body"]
        if equation.primitive.regions:
            equation = equation.replace(params=map_programs(equation, without_rules))
        return replay(equation, operands)

    return rewrite(program, plain)


def push_forward(program: Program, args: Sequence[Array], tangents: Sequence[Tangent]) -> Results:
    """Record a Program and its derivative. Returns the outputs, and their tangents."""
    program = predicate_updates(recognize_attention(program))
    outputs = interpret(program, list(zip(args, tangents)), _differentiate, lambda x: (from_literal(x), None))
    return [x for x, _ in outputs], [tangent for _, tangent in outputs]


def _differentiate(equation: Equation, duals: list[Dual]) -> list[Dual] | Program:
    primitive, params = equation.primitive, equation.params
    operands, tangents = [x for x, _ in duals], [tangent for _, tangent in duals]
    if (
        all(tangent is None for tangent in tangents)
        or primitive.jvp is zero_tangent
        or not any(is_float(x.type) for x in equation.outputs)
    ):
        return [(y, None) for y in replay(equation, operands)]
    if primitive.jvp:
        results = replay(equation, operands)
        differentiating(primitive.name)
        result = results if primitive.multiple else results[0]
        outgoing = primitive.listed(primitive.jvp(operands, result, tangents, **params))
    elif primitive.value_and_jvp:
        results, outgoing = map(primitive.listed, primitive.value_and_jvp(operands, tangents, **params))
        primitive.require_results("jvp rule", results, equation)
    elif primitive in _RULES:
        results, outgoing = _RULES[primitive](equation, operands, tangents, **params)
    elif primitive.regions and not primitive.regions.is_fixed and not primitive.definition:
        # As a const, a carry that never changes is not stacked, and its cotangent is summed accurately.
        if (simpler := without_invariant_carries(equation)) is not None:
            return simpler
        results, outgoing = _through_regions(equation, operands, tangents)
    else:
        return definition_of(equation, "derivative")
    primitive.require_results("jvp rule", outgoing, equation, allows_none=True)
    return list(zip(results, map(_unless_zero, outgoing)))


def _unless_zero(tangent: Tangent) -> Tangent:
    literal = None if tangent is None else literal_of(tangent)
    return None if literal is not None and literal.value == 0 else tangent


def _through_regions(equation: Equation, operands: list[Array], tangents: list[Tangent]) -> Results:
    """The same call, branch or loop, with tangents after each group of operands and results."""
    regions = Regions(equation)
    _, consts, start, xs = regions.split(not_none(tangents))

    def reached(carried: Flags) -> Flags:
        return either(*[jvp_program(body, consts + carried + xs)[1] for body in regions.bodies])

    carried = carry_fixpoint(start, reached)
    ys = reached(carried)[regions.carries :]

    def differentiated(body: Program) -> Program:
        both, has_tangent = jvp_program(body, consts + carried + xs)
        if has_tangent != carried + ys:
            both = jvp_program(body, consts + carried + xs, carried + ys)[0]
        if not regions.is_loop:
            return both
        return Program(
            _grouped(both.inputs, consts, carried, xs), both.equations, _grouped(both.outputs, carried, ys)
        )

    bodies, test = list(map(differentiated, regions.bodies)), regions.test
    if test:
        unused = [Var(x.type) for x in keep_where(test.inputs, consts + carried + xs)]
        test = Program(_grouped([*test.inputs, *unused], consts, carried, xs), test.equations, test.outputs)
    selector = (False,) * regions.selectors
    seeds = keep_where(instantiate_zeros(operands, tangents), selector + consts + carried + xs)
    params = regions.rebuilt(bodies, test, regions.consts + sum(consts), regions.carries + sum(carried))
    results = equation.primitive.bind(_grouped(operands + seeds, selector, consts, carried, xs), params)
    final, final_tangents, stacked, stacked_tangents = split_list(
        results, len(carried), sum(carried), len(ys)
    )
    return final + stacked, merge_lists(carried + ys, final_tangents + stacked_tangents)


def _grouped(items: Sequence[Any], *groups: Flags) -> list[Any]:
    """Move each group's tangents from the end to just after the group. A group is given as its flags."""
    parts = split_list(items, *map(len, groups), *map(sum, groups))
    return [x for primals, tangents in zip(parts, parts[len(groups) : -1]) for x in (*primals, *tangents)]


def _custom_jvp(
    equation: Equation,
    operands: list[Array],
    tangents: list[Tangent],
    name: str,
    body: Program,
    rule: calls.CustomRule,
    captured: int,
) -> Results:
    used = keep_outputs(body, (True,) * len(body.outputs))[1]
    if drop_none(keep_where(tangents[:captured], used[:captured])):
        raise located(
            CustomDerivativeError,
            f"{name} has a custom derivative, but also depends on a differentiated value that its rule "
            "does not cover: one from its closure, or one of its nondiff_argnums. Pass that value as an "
            "ordinary argument.",
            equation.source,
        )
    covered = [n >= captured and is_float(x) for n, x in enumerate(operands)]
    program, takes, gives = rule.specialize(not_none(keep_where(tangents, covered)))
    seeds = keep_where(keep_where(instantiate_zeros(operands, tangents), covered), takes)
    results, outgoing = split_list(evaluate(program, operands + seeds), len(body.outputs))
    return results, merge_lists(map(is_float, results), merge_lists(gives, outgoing) if gives else outgoing)


def _custom_linear(equation: Equation, *args: Any, name: str, source: Any, **params: Any) -> Results:
    raise calls.forward_mode_error(name, source)


def _callback(equation: Equation, *args: Any, **params: Any) -> Results:
    raise located(
        TypeError,
        "a callback cannot be differentiated, because Python code is opaque. Give it a derivative with "
        "custom_vjp or custom_jvp, or pass its arguments through lax.stop_gradient.",
        equation.source,
    )


_RULES: dict[Primitive[Any], Callable[Concatenate[Equation, list[Array], list[Tangent], ...], Results]] = {
    calls.custom_jvp: _custom_jvp,
    calls.custom_linear: _custom_linear,
    callback: _callback,
}
