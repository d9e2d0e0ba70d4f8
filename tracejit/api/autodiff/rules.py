"""Tracing a user's derivative rule at the moment that its function is called.

The rule then sees its closure as it is at the call, and what it captures becomes operands. A rule
usually calls its own function. Such a call refers to the rule that is being traced, which ends the
recursion. Any other custom call that is nested too deeply is traced only if it is differentiated.
"""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any

from tracejit.api.captures import capture_key
from tracejit.api.tracing import Traced
from tracejit.guards.recording import with_deferred_guards
from tracejit.primitives.higher_order import calls
from tracejit.trace.array import Array, Concrete
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Program
from tracejit.trace.lists import Flags
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.trace.tracing.state import Variable
from tracejit.trace.tracing.tracer import Trace, current_trace, outside_trace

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
        if self is other or not isinstance(other, TracedRule) or not isinstance(self.result, Program):
            return self is other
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


def _closed_over(name: str, traced: Traced, captured: Sequence[Array]) -> Program:
    """The traced Program, taking `captured` in place of its own captured values."""
    positions: list[Any] = [_position(x, captured) for x in traced.captured]
    if None in positions:
        raise located(
            TypeError,
            f"{name}: at this order of derivative its rule uses an array from its closure that the "
            "function does not. Pass it as an argument.",
        )
    if positions == list(range(len(captured))):
        return traced.program
    types = [x.type for x in captured] + traced.program.input_types[len(positions) :]
    return stage(
        lambda *args: evaluate(traced.program, [*(args[n] for n in positions), *args[len(captured) :]]), types
    )


def apply_custom(
    owner: object,
    name: str,
    signature: Hashable,
    body: Traced,
    trace_rule: Callable[[], Traced],
    operands: Sequence[Array],
) -> list[Array]:
    """Record a call of `body` whose derivative is the rule that `trace_rule` traces."""
    rule, captured = _find_rule(_Tracing(owner, signature, TracedRule(name), body.captured), trace_rule)
    return calls.custom_jvp(
        *captured,
        *operands,
        name=name,
        body=_closed_over(name, body, captured),
        rule=rule,
        captured=len(captured),
    )


def _find_rule(call: _Tracing, trace_rule: Callable[[], Traced]) -> tuple[TracedRule, list[Array]]:
    """The rule for a call, and the values that the call must pass to it from closures."""
    stack = _stack.get()
    same = [frame for frame in stack if frame.owner is call.owner]
    for frame in same:
        covered = all(_position(x, frame.captured) is not None for x in call.captured)
        if frame.signature == call.signature and covered:
            frame.shared = True
            return frame.rule, frame.captured
    if not same and len(stack) < _MAX_NESTING:
        return _trace_now(call, trace_rule)
    for frame in stack:
        frame.shared, call.captured = True, _union(call.captured, frame.captured)
    trace = current_trace.get()
    values = dict(trace.state.values) if trace else {}
    call.rule.result = functools.partial(
        _trace_late, call, with_deferred_guards(trace_rule, call.captured), values
    )
    return call.rule, call.captured


def _trace_late(frame: _Tracing, trace_rule: Callable[[], Traced], values: dict[Variable, Array]) -> Program:
    token = _stack.set((frame,))
    try:
        # The trace that made the call may have ended. Its tracers still name the call's operands.
        with outside_trace(), Trace("a rewrite") as trace:
            trace.revived, trace.state.values = set(map(capture_key, frame.captured)), values
            return _closed_over(frame.rule.name, trace_rule(), frame.captured)
    finally:
        _stack.reset(token)


def _trace_now(frame: _Tracing, trace_rule: Callable[[], Traced]) -> tuple[TracedRule, list[Array]]:
    token = _stack.set((*_stack.get(), frame))
    try:
        traced = trace_rule()
        known, frame.captured = len(frame.captured), _union(frame.captured, traced.captured)
        if frame.shared and len(frame.captured) > known:
            traced = trace_rule()
        frame.rule.result = _closed_over(frame.rule.name, traced, frame.captured)
    except Exception as error:
        frame.rule.result = error
    finally:
        _stack.reset(token)
    return frame.rule, frame.captured
