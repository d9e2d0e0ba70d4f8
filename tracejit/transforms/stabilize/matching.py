"""Replacing formulas that overflow or cancel by ones that do not, before anything differentiates them.

This is the mechanism. The rules are written in the libraries' functions, so `stability` registers them.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

from tracejit.primitives import elementwise
from tracejit.primitives.higher_order import calls
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors.source_lines import Source
from tracejit.trace.ir.program import Atom, Equation, Program, Var
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import inline
from tracejit.trace.tracing.tracer import Trace, Tracer
from tracejit.transforms.caching import cached
from tracejit.transforms.stabilize.cancellation import exposed
from tracejit.transforms.stabilize.terms import Term, TermGraph


@dataclasses.dataclass(frozen=True)
class StabilityRule:
    name: str
    """The formula as a user writes it."""
    roots: tuple[Primitive[Any], ...]
    """The primitives that its last operation can be."""
    rewrite: Callable[[Term], Array | None]
    """Given that operation's result, computes it another way, in any float dtype. None if it is no match."""


class Rewrite(NamedTuple):
    """A rule that fired, and the line that it fired on."""

    rule: str
    source: Source


_NEAR_ZERO = 0.5
"""Beyond this size, neither `log(u)` nor `u - 1` magnifies the rounding of u."""

_rules: dict[Primitive[Any], list[StabilityRule]] = {}

_Placed = tuple[Equation, Equation | None]
"""An equation, and the outermost jitted call that it was taken out of."""


def register_rules(rules: Sequence[StabilityRule]) -> None:
    """Where several rules match, the earliest fires."""
    for rule in rules:
        for root in rule.roots:
            _rules.setdefault(root, []).append(rule)


@cached
def stabilize(program: Program) -> tuple[Program, tuple[Rewrite, ...]]:
    """The Program with every rule applied, and those that fired.

    A formula may cross the edge of a jitted call. The bodies of loops and branches were stabilized as they
    were traced.
    """
    jitted = {equation for equation in program.equations if _is_jitted(equation)}
    attempt = _Attempt(program, jitted)
    if not attempt.fired:
        return program, ()
    if attempt.entered != jitted:
        narrower = _Attempt(program, attempt.entered)
        # A call that no formula enters may still show two values to be equal, or two errors to cancel.
        attempt = narrower if narrower.outcome == attempt.outcome else attempt
    return attempt.result()


def _is_jitted(equation: Equation) -> bool:
    return equation.primitive is calls.call and equation.params["compiled"]


def _renamed(equation: Equation, names: dict[Atom, Atom]) -> Equation:
    return equation.replace([names.get(x, x) for x in equation.inputs])


def _opened(program: Program, opening: Container[Equation]) -> tuple[list[_Placed], list[Atom]]:
    names: dict[Atom, Atom] = {}
    placed: list[_Placed] = []
    for equation in program.equations:
        if equation in opening:
            operands = [names.get(x, x) for x in equation.inputs]
            equations, results = inline(equation.params["body"], operands, _is_jitted)
            placed += [(inner, equation) for inner in equations]
            names.update(zip(equation.outputs, results))
        else:
            placed.append((_renamed(equation, names) if names else equation, None))
    return placed, [names.get(x, x) for x in program.outputs]


class _Attempt:
    """One pass over a Program in which some jitted calls are open."""

    def __init__(self, program: Program, opening: Container[Equation]) -> None:
        placed, outputs = _opened(program, opening)
        self.inputs = program.inputs
        self.placed: list[_Placed] = []
        self.fired: dict[Atom, Rewrite] = {}
        self.entered: set[Equation] = set()
        """The calls that a formula reaches into."""
        self.exposed: set[Atom] = set()
        """The results whose rounding errors cancel others. Near zero they stay as written."""
        self.names: dict[Atom, Atom] = {}
        if any(equation.primitive in _rules for equation, _ in placed):
            with Trace("a rewrite") as trace:
                equations = [equation for equation, _ in placed]
                graph = TermGraph(equations, lambda x: Tracer(trace, self.names.get(x, x)))
                self._run(placed, graph, trace)
                self.exposed = exposed(graph, self.names) if self.names else set()
                if self.exposed:
                    self.placed, self.fired, self.names = [], {}, {}
                    self._run(placed, graph, trace)
        self.outputs = [self.names.get(x, x) for x in outputs]

    @property
    def outcome(self) -> tuple[list[Rewrite], int]:
        return list(self.fired.values()), len(self.exposed)

    def _run(self, placed: list[_Placed], graph: TermGraph, trace: Trace) -> None:
        origins, names = dict(placed), self.names
        for equation, origin in placed:
            rules = _rules.get(equation.primitive, ())
            outputs = equation.outputs
            applies = rules and len(outputs) == 1 and outputs[0].type.dtype in dtypes.FLOATING
            for rule in rules if applies else ():
                (old,), trace.source = equation.outputs, equation.source
                trace.equations, graph.visited = [], []
                result = rule.rewrite(Term(graph, old))
                if result is not None:
                    if result.dtype != old.type.dtype:
                        result = elementwise.convert(result, dtype=old.type.dtype)
                    if old in self.exposed:
                        written = equation.primitive(*map(graph.read, equation.inputs))
                        result = elementwise.select(abs(result) < _NEAR_ZERO, written, result)
                    assert result.type is old.type and not trace.captures, f"{rule.name} gave {result}"
                    names[old] = trace.atom(result)
                    self.fired[names[old]] = Rewrite(rule.name, equation.source)
                    self.entered.update(filter(None, map(origins.get, graph.visited)))
                    self.placed += [(new, origin) for new in trace.equations]
                    break
            else:
                changed = not names.keys().isdisjoint(equation.inputs)
                self.placed.append((_renamed(equation, names) if changed else equation, origin))

    def result(self) -> tuple[Program, tuple[Rewrite, ...]]:
        """What is still needed, with each call closed again, so that it stays compiled outside `jit`."""
        needed: set[Atom] = set(self.outputs)
        equations: list[Equation] = []
        for origin, group in itertools.groupby(reversed(self.placed), lambda placed: placed[1]):
            members = [equation for equation, _ in group]
            exported = [
                x for equation in reversed(members) for x in equation.outputs if origin and x in needed
            ]
            kept = []
            for equation in members:
                if equation.effects or not needed.isdisjoint(equation.outputs):
                    kept.append(equation)
                    needed.update(equation.inputs)
            equations += [_closed(origin, kept[::-1], exported)] if origin and kept else kept
        fired = dict.fromkeys(rewrite for x, rewrite in self.fired.items() if x in needed)
        return Program(self.inputs, reversed(equations), self.outputs), tuple(fired)


def _closed(call: Equation, equations: list[Equation], exported: list[Var]) -> Equation:
    made = {x for equation in equations for x in equation.outputs}
    operands = (x for equation in equations for x in equation.inputs)
    used = list(dict.fromkeys(x for x in operands if isinstance(x, Var) and x not in made))
    inputs = [Var(x.type) for x in used]
    body = Program(inputs, *inline(Program(used, equations, exported), inputs))
    return call.replace(used, {**call.params, "body": body}, exported)
