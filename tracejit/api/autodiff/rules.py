"""When a user's derivative rule is traced.

An ordinary rule is traced at the moment that its function is called. It then sees its closure as it is at the
call, and what it captures becomes operands. A rule usually calls its own function. Such a call refers to the
rule that is being traced, which ends the recursion. Any other custom call that is nested too deeply is traced
only if it is differentiated.

A rule that takes symbolic zeros is traced once for each pattern of them, when that is known: at the call if a
derivative stands right around it, and otherwise late, by the pass that differentiates it.
"""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from tracejit.api.autodiff import cells
from tracejit.api.tracing import Traced
from tracejit.guards.recording import with_deferred_guards
from tracejit.primitives.higher_order import calls
from tracejit.runtime.settings import UNTRACED, config, overrides
from tracejit.trace.array import Array, Concrete
from tracejit.trace.boundary import follows_jax
from tracejit.trace.errors import ConcretizationTypeError, located
from tracejit.trace.ir.program import Literal, Program, Var
from tracejit.trace.lists import Flags, keep_where, partition_list, split_list
from tracejit.trace.rewriter import inline, with_constants
from tracejit.trace.tracing.state import State
from tracejit.trace.tracing.tracer import Trace, capture_key, current_trace, is_tracer, outside_trace
from tracejit.transforms.autodiff.activity import has_tangent
from tracejit.transforms.autodiff.jvp import is_float

_MAX_NESTING = 3


class TracedRule(calls.CustomRule):
    """A rule's Program, or the error that tracing it raised. The Program may refer to this rule."""

    _comparing = threading.local()

    def __init__(self, name: str, result: Program | Exception | Callable[[], Program] | None = None) -> None:
        self.name, self.result = name, result

    def specialize(self, nonzero: Flags) -> calls.RuleProgram:
        if callable(self.result):
            self.result = self.result()
        if self.result is None:
            raise located(
                TypeError,
                f"{self.name}: its derivative rule differentiates the function itself, without end.",
            )
        if isinstance(self.result, Exception):
            raise self.result
        return calls.RuleProgram(self.result, (True,) * len(nonzero))

    def __hash__(self) -> int:
        return hash(self.name)

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, TracedRule):
            return self is other
        if isinstance(self.result, Exception):
            return type(self.result) is type(other.result) and str(self.result) == str(other.result)
        if not isinstance(self.result, Program):
            return False
        # Two rules that refer to themselves are equal if they are so on the assumption that they are.
        assumed, pair = vars(self._comparing), f"{id(self)} {id(other)}"
        if pair in assumed:
            return True
        assumed[pair] = True
        try:
            return self.result == other.result
        finally:
            del assumed[pair]


@dataclasses.dataclass
class _Tracing:
    owner: object
    signature: Hashable
    rule: TracedRule
    captured: list[Array]
    shared: bool = False
    """A call inside the rule passes `captured` on, so it must be traced again if it captures more."""
    caller: Trace | None = dataclasses.field(default_factory=current_trace.get)


_stack: ContextVar[tuple[_Tracing, ...]] = ContextVar("tracejit_rules", default=())


def _position(x: Array, captured: Sequence[Array]) -> int | None:
    """Where a value is among the captured ones. Data is matched by value, since each trace makes its own."""
    for position, y in enumerate(captured):
        if capture_key(x) == capture_key(y):
            return position
    for position, y in enumerate(captured):
        if (
            isinstance(x, Concrete)
            and isinstance(y, Concrete)
            and x.type is y.type
            and x.to_numpy().tobytes() == y.to_numpy().tobytes()
        ):
            return position
    return None


def _union(captured: Sequence[Array], more: Sequence[Array]) -> list[Array]:
    united = list(captured)
    for x in more:
        united += [x] if _position(x, united) is None else []
    return united


def _closed_over(traced: Traced, captured: Sequence[Array]) -> Program:
    """The traced Program, taking `captured` in place of its own captured values, which are among them."""
    positions: list[Any] = [_position(x, captured) for x in traced.captured]
    if positions == list(range(len(captured))):
        return traced.program
    own, inputs = traced.program.inputs, [Var(x.type) for x in captured]
    equations, outputs = inline(traced.program, [*(inputs[n] for n in positions), *own[len(positions) :]])
    return Program([*inputs, *own[len(positions) :]], equations, outputs)


def traced_late(
    name: str, rules: Iterable[Any], trace: Callable[..., Traced], captured: Sequence[Array] = ()
) -> Callable[..., Program]:
    """`trace`, which runs these rules, for a pass to call after the current trace has ended.

    Its Program takes `captured` first. Any data that it uses becomes a constant.
    """
    outer, state = current_trace.get(), State()
    while outer is not None and not state.repeated:  # in a repeated trace, no variable's value is data
        state = State(repeated=outer.state.repeated, values=outer.state.values | state.values)
        outer = outer.parent
    settings = {name: x for name, x in overrides.get() if name not in UNTRACED}  # those around the call
    tracers, variables_then = {capture_key(x) for x in captured if is_tracer(x)}, cells.snapshot(rules)

    def closed(*args: Any) -> Traced:
        # The tracers of the trace that has ended still name the call's operands.
        with (
            cells.restored(variables_then),
            config.override(**settings),
            outside_trace(),
            Trace("a rewrite") as revived,
        ):
            revived.revived = _Everything()
            revived.state = State(repeated=state.repeated, values=dict(state.values))
            traced = trace(*args)
        is_traced = list(map(is_tracer, traced.captured))
        if not tracers.issuperset(map(capture_key, keep_where(traced.captured, is_traced))):
            what = "a traced array from its closure, a ref or a shared variable,"
            problem = f"its rule uses {what} that the function itself does not"
            raise located(TypeError, f"{name}: {problem}. Pass its value as an argument.")
        program, (used, data) = traced.program, partition_list(traced.captured, is_traced)
        variables, constants = partition_list(program.inputs[: len(is_traced)], is_traced)
        inputs = [*constants, *variables, *program.inputs[len(is_traced) :]]
        program = with_constants(Program(inputs, program.equations, program.outputs), data)
        traced = dataclasses.replace(traced, program=program, captured=used)
        return dataclasses.replace(traced, program=_closed_over(traced, captured), captured=[])

    guarded = with_deferred_guards(closed)
    return lambda *args: guarded(*args).program


class _Everything:
    def __contains__(self, item: object) -> bool:
        return True


class PatternRule(calls.CustomRule):
    """A rule that is traced for each pattern of zeros. The literal zeros among its tangents are symbolic."""

    def __init__(self, trace: Callable[[Flags], Program], results: int) -> None:
        self.trace, self.results = trace, results
        self.programs: dict[Flags, calls.RuleProgram] = {}

    def add(self, nonzero: Flags, program: Program) -> None:
        results, tangents = split_list(program.outputs, self.results)
        gives = tuple(not (isinstance(x, Literal) and x.value == 0) for x in tangents)
        program = Program(program.inputs, program.equations, [*results, *keep_where(tangents, gives)])
        self.programs[nonzero] = calls.RuleProgram(program, nonzero, gives)

    def specialize(self, nonzero: Flags) -> calls.RuleProgram:
        if nonzero not in self.programs:
            self.add(nonzero, self.trace(nonzero))
        return self.programs[nonzero]


class Perturbation(NamedTuple):
    """How the innermost derivative that reaches a call will find its operands."""

    nonzero: Flags
    """Which of the floats have tangents."""
    shielded: tuple[Trace, ...]
    """That derivative and those inside it, which the rule stands in for."""


def _perturbation(operands: Sequence[Array]) -> Perturbation | None:
    trace = current_trace.get()
    derivatives = trace.derivatives if trace else ()
    for level in reversed(range(len(derivatives))):
        nonzero = tuple(has_tangent(x, derivatives[level]) for x in operands if is_float(x))
        if any(nonzero):
            return Perturbation(nonzero, derivatives[level:])
    return None


class CustomCall(Protocol):
    name: str
    operands: list[Array]
    body: Traced
    rules: list[Any]

    def trace_rule(self, nonzero: Flags | None = None, shielded: tuple[Trace, ...] | None = None) -> Traced:
        """The rule for these tangents, or for all. With `shielded`, Python can read the operands' values."""


def apply_custom(owner: object, signature: Hashable, call: CustomCall, symbolic_zeros: bool) -> list[Array]:
    """Record a call whose derivative is its rule."""
    rule: calls.CustomRule
    if symbolic_zeros:
        rule, captured = _pattern_rule(call)
    else:
        rule, captured = _find_rule(
            _Tracing(owner, signature, TracedRule(call.name), call.body.captured), call
        )
        # JAX runs the rule at the call, so the caller can catch its error, which no dead code hides.
        if isinstance(rule.result, Exception) and follows_jax() and _perturbation(call.operands):
            raise rule.result
    body = _closed_over(call.body, captured)
    return calls.custom_jvp(
        *captured, *call.operands, name=call.name, body=body, rule=rule, captured=len(captured)
    )


def _pattern_rule(call: CustomCall) -> tuple[PatternRule, list[Array]]:
    captured, early = call.body.captured, None
    if (found := _perturbation(call.operands)) is not None:
        early = _with_stack((), call.trace_rule, *found)
        captured = _union(captured, early.captured)
    trace = traced_late(call.name, call.rules, functools.partial(_with_stack, (), call.trace_rule), captured)
    rule = PatternRule(trace, len(call.body.program.outputs))
    if found and early:
        rule.add(found.nonzero, _closed_over(early, captured))
    return rule, captured


def _with_stack(stack: tuple[_Tracing, ...], trace: Callable[..., Traced], *args: Any) -> Traced:
    token = _stack.set(stack)
    try:
        return trace(*args)
    finally:
        _stack.reset(token)


def _find_rule(tracing: _Tracing, call: CustomCall) -> tuple[TracedRule, list[Array]]:
    """The rule for a call, and the values that the call must pass to it from closures."""
    stack = _stack.get()
    same = [frame for frame in stack if frame.owner is tracing.owner]
    for frame in same:
        covered = all(_position(x, frame.captured) is not None for x in tracing.captured)
        if frame.signature == tracing.signature and covered:
            frame.shared, trace = True, current_trace.get()
            while frame.rule.result is None and trace is not None and trace is not frame.caller:
                trace.is_unique, trace = True, trace.parent
            return frame.rule, frame.captured
    if not same and len(stack) < _MAX_NESTING:
        return _trace_now(tracing, call)
    for frame in stack:
        frame.shared, tracing.captured = True, _union(tracing.captured, frame.captured)
    trace_rule = functools.partial(_with_stack, (tracing,), call.trace_rule)
    tracing.rule.result = traced_late(call.name, call.rules, trace_rule, tracing.captured)
    return tracing.rule, tracing.captured


def _trace_now(frame: _Tracing, call: CustomCall) -> tuple[TracedRule, list[Array]]:
    stack = (*_stack.get(), frame)
    try:
        try:
            traced = _with_stack(stack, call.trace_rule)
            known, frame.captured = len(frame.captured), _union(frame.captured, traced.captured)
            if frame.shared and len(frame.captured) > known:
                traced = _with_stack(stack, call.trace_rule)
        except ConcretizationTypeError:
            if (found := _perturbation(call.operands)) is None:
                raise
            # This trace holds for these values alone, so no call inside the rule may refer to it.
            traced = _with_stack((), call.trace_rule, None, found.shielded)
            frame.captured = _union(frame.captured, traced.captured)
        frame.rule.result = _closed_over(traced, frame.captured)
    except Exception as error:
        frame.rule.result = error
    return frame.rule, frame.captured
