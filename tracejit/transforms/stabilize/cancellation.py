"""Finding rounding errors that cancel, which a more accurate form of one side alone would expose.

Near u = 1, `log(u)` and `u - 1` both magnify the rounding of u, and by the same factor. So with u = 1 + r,
`(u ** n - 1) / log(u)` is accurate as written, and is not once its denominator is `log1p(r)`.

Such an operation is a *magnifier* of its *base* u. Two magnifiers of one base *meet* when one is above a
fraction line and the other below, or when they are terms of one sum. Values are compared by
`TermGraph.loose_number`.
"""

from __future__ import annotations

import collections
from collections.abc import Collection
from typing import NamedTuple

from tracejit.primitives import elementwise as each
from tracejit.primitives.reductions import reduce_sum
from tracejit.trace.ir.program import Atom, Equation
from tracejit.transforms.stabilize.terms import TermGraph

_MAX_FACTORS = 8
"""How many magnifiers are remembered for one value, the latest first. This keeps the search linear."""
_POWERS = (each.power, each.sqrt, each.rsqrt, each.cbrt, each.absolute, each.convert)
_LOGARITHMS = (each.log, each.log2)
_KEEPING_SIZE = (each.neg, each.absolute, each.convert, reduce_sum)


class _Factor(NamedTuple):
    """A magnifier whose error a value inherits."""

    magnifier: int
    base: int
    inverted: bool = False
    linear: bool = True
    """The value is a sum in which it is scaled only by constants and by powers of the base."""


def exposed(graph: TermGraph, rewritten: Collection[Atom]) -> set[Atom]:
    """Those of the values that meet a magnifier which stays as written, directly or through each other."""
    search = _Search(graph)
    changed = {graph.loose_number(x) for x in rewritten}
    bases = {base for magnifier, base in search.magnifiers.items() if magnifier in changed}
    meetings = search.meetings(bases) if bases else {}
    reached = {magnifier for magnifier in meetings if magnifier not in changed}
    pending = list(reached)
    while pending:
        others = meetings[pending.pop()] - reached
        reached |= others
        pending += others
    return {x for x in rewritten if graph.loose_number(x) in reached}


class _Search:
    def __init__(self, graph: TermGraph) -> None:
        self.graph = graph
        self.equations = [x for x in graph.equations if len(x.outputs) == 1 and x.inputs]
        self.bases: dict[int, int] = {}
        """For a power of another value, that value."""
        self.magnifiers: dict[int, int] = {}
        for equation in self.equations:
            if equation.primitive.family == "elementwise" or _is_log10(equation):
                self._classify(equation)

    def _base(self, x: Atom) -> int:
        number = self.graph.loose_number(x)
        return self.bases.get(number, number)

    def _classify(self, equation: Equation) -> None:
        primitive, result = equation.primitive, self.graph.loose_number(equation.outputs[0])
        if primitive in _POWERS:
            self.bases[result] = self._base(equation.inputs[0])
        elif primitive in _LOGARITHMS or _is_log10(equation):
            self.magnifiers[result] = self._base(equation.inputs[0])
        elif primitive in (each.mul, each.div, each.sub, each.add):
            one = -1 if primitive is each.add else 1
            varying = [x for x in equation.inputs if self.graph.number(x) != one]
            bases = set(map(self._base, varying))
            if len(bases) == 1 and (primitive is not each.add or len(varying) == 1):
                table = self.bases if primitive in (each.mul, each.div) else self.magnifiers
                table[result] = bases.pop()

    def meetings(self, bases: Collection[int]) -> dict[int, set[int]]:
        """For each magnifier of these bases, those that it meets."""
        found: dict[int, set[int]] = collections.defaultdict(set)
        factors: dict[int, list[_Factor]] = {}
        for equation in self.equations:
            result = self.graph.loose_number(equation.outputs[0])
            if result in factors:
                continue
            if self.magnifiers.get(result) in bases:
                factors[result] = [_Factor(result, self.magnifiers[result])]
                continue
            operands = [factors.get(self.graph.loose_number(x), []) for x in equation.inputs]
            if not any(operands):
                continue
            operands = self._inherited(equation, operands)
            for first in operands[0] if len(operands) == 2 else ():
                for second in operands[1]:
                    if _meet(equation, first, second):
                        found[first.magnifier].add(second.magnifier)
                        found[second.magnifier].add(first.magnifier)
            latest = sorted({factor for operand in operands for factor in operand}, reverse=True)
            factors[result] = latest[:_MAX_FACTORS]
        return found

    def _inherited(self, equation: Equation, operands: list[list[_Factor]]) -> list[list[_Factor]]:
        """The factors of each operand, as they stand in the result."""
        primitive = equation.primitive
        if primitive in (each.add, each.sub, each.select, each.maximum, each.minimum, *_KEEPING_SIZE):
            return operands
        if primitive in _POWERS:
            flips = primitive is each.rsqrt or (self.graph.number(equation.inputs[-1]) or 0) < 0
            return [[x._replace(inverted=x.inverted != flips, linear=False) for x in operands[0]]]
        if primitive not in (each.mul, each.div):
            return []
        return [
            [self._scaled(x, other, primitive is each.div and place == 1) for x in operands[place]]
            for place, other in enumerate(equation.inputs[::-1])
        ]

    def _scaled(self, factor: _Factor, other: Atom, divides: bool) -> _Factor:
        stays = not divides and (self._base(other) == factor.base or self.graph.number(other) is not None)
        return factor._replace(inverted=factor.inverted != divides, linear=factor.linear and stays)


def _is_log10(equation: Equation) -> bool:
    return equation.params.get("name") == "log10"


def _meet(equation: Equation, first: _Factor, second: _Factor) -> bool:
    if first.base != second.base:
        return False
    if equation.primitive in (each.add, each.sub):
        return first.linear and second.linear
    return equation.primitive in (each.mul, each.div) and first.inverted != second.inverted
