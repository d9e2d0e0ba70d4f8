"""Reading a Program's values as formulas, through the views between their operations."""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
import typing
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.primitives import calls, elementwise, views
from tracejit.primitives.composite import is_composite
from tracejit.primitives.indexing import gather
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.primitive import Primitive
from tracejit.trace.program import Atom, Equation, Literal
from tracejit.trace.tracer import full

_VIEWS = (views.reshape, views.transpose, views.broadcast, views.reverse, views.static_slice, gather)
_MAX_VIEWS = 16
_MAX_DEPTH = 8
"""How far back two values are compared. With the limit on views, this keeps matching linear in time."""


class Graph:
    """The equations that terms are read from. `read` gives the Array that an atom stands for."""

    def __init__(self, equations: Sequence[Equation], read: Callable[[Atom], Array]) -> None:
        self.read = read
        self.visited: list[Equation] = []
        self._equations = equations
        self._definitions: dict[Atom, Equation] = {x: step for step in equations for x in step.outputs}
        self._found: dict[Any, dict[Any, list[Term]]] = {}

    @functools.cached_property
    def custom_names(self) -> frozenset[str]:
        """The names of the functions with custom derivatives, so that a rule for one can give up at once."""
        return frozenset(x.params["name"] for x in self._equations if x.primitive is calls.custom_jvp)

    def definition(self, x: Atom) -> Equation | None:
        step = self._definitions.get(x)
        if step is not None:
            self.visited.append(step)
        return step

    def same(self, x: Atom, y: Atom, depth: int = _MAX_DEPTH) -> bool:
        """Whether two atoms are one value, perhaps written twice."""
        if x == y:
            return True
        first, second = self.definition(x), self.definition(y)
        if not depth or first is None or second is None or first.effects:
            return False
        return first.outputs.index(x) == second.outputs.index(y) and self.same_step(first, second, depth)

    def same_step(self, first: Equation, second: Equation, depth: int = _MAX_DEPTH, skip: int = 0) -> bool:
        return (
            (first.primitive, len(first.inputs)) == (second.primitive, len(second.inputs))
            and first.params == second.params
            and all(self.same(x, y, depth - 1) for x, y in zip(first.inputs[skip:], second.inputs[skip:]))
        )

    def has(self, primitive: Primitive[Any], match: Callable[[Term], Term | None], wanted: Term) -> bool:
        """Whether `match` finds `wanted` in the result of any equation of this primitive."""
        if match not in self._found:
            self._found[match] = collections.defaultdict(list)
            for step in self._equations:
                if step.primitive is primitive and (found := match(Term(self, step.outputs[0]))):
                    self._found[match][self._fingerprint(found)].append(found)
        return any(map(wanted.same, self._found[match].get(self._fingerprint(wanted), ())))

    def _fingerprint(self, term: Term) -> Any:
        step = self._definitions.get(atom := term.bare().atom)
        return atom if step is None else (step.primitive, atom.type)


def _viewed_operand(step: Equation) -> int | None:
    """Which operand an equation only rearranges. Filling with NaN counts: it commutes with every formula."""
    if step.primitive is elementwise.select:
        fill = step.inputs[2]
        return 1 if isinstance(fill, Literal) and fill.value != fill.value else None
    return 0 if step.primitive in _VIEWS else None


@dataclasses.dataclass(frozen=True, slots=True)
class Term:
    """An atom seen through some views, of which the first is applied first."""

    graph: Graph
    atom: Atom
    views: tuple[Equation, ...] = ()

    def __bool__(self) -> typing.Literal[True]:
        return True

    def bare(self) -> Term:
        """The same value, with the views that made its atom moved into `views`."""
        atom, seen = self.atom, self.views
        while len(seen) < _MAX_VIEWS and (step := self.graph.definition(atom)):
            if (place := _viewed_operand(step)) is None:
                break
            atom, seen = step.inputs[place], (step, *seen)
        return self if atom is self.atom else Term(self.graph, atom, seen)

    def operands(self, primitive: Primitive[Any]) -> tuple[Term, ...]:
        """The operands of the element-wise operation that made this, in the same views. Otherwise none."""
        term = self.bare()
        step = self.graph.definition(term.atom)
        if step is None or step.primitive is not primitive:
            return ()
        return tuple([Term(self.graph, x, term.views) for x in step.inputs])

    def operand(self, primitive: Primitive[Any]) -> Term | None:
        return next(iter(self.operands(primitive)), None)

    def made_by(self, maker: Primitive[Any] | str) -> tuple[Equation, Term] | None:
        """The equation of a primitive or a named composite that made this, and its result in these views.

        It may have worked in float32 on behalf of a half type.
        """
        term = self.bare()
        if term.atom.type.dtype in dtypes.HALF and (wide := term.operand(elementwise.convert)):
            term = wide.bare() if wide.atom.type.dtype == dtypes.FLOAT32 else term
        step = self.graph.definition(term.atom)
        if step is None:
            return None
        named = isinstance(maker, str) and step.primitive is calls.custom_jvp and is_composite(step, maker)
        return (step, term) if named or step.primitive is maker else None

    def whole(self, atom: Atom) -> Term:
        """Another atom, in no views, from before any widening of a half type."""
        term = Term(self.graph, atom)
        narrow = term.operand(elementwise.convert) if atom.type.dtype == dtypes.FLOAT32 else None
        return narrow if narrow and narrow.atom.type.dtype in dtypes.HALF else term

    @property
    def number(self) -> float | None:
        """The value of every element, if this is a constant."""
        if isinstance(self.atom, Literal):
            return float(self.atom.value)
        if (step := self.graph.definition(self.atom)) is None or _viewed_operand(step) is None:
            return None
        term = Term(self.graph, self.atom).bare()
        filled = any(step.primitive is elementwise.select for step in term.views)
        return float(term.atom.value) if isinstance(term.atom, Literal) and not filled else None

    def same(self, other: Term) -> bool:
        first, second = self.bare(), other.bare()
        return (
            len(first.views) == len(second.views)
            and self.graph.same(first.atom, second.atom)
            and all(
                self.graph.same_step(a, b, skip=a.primitive is not elementwise.select)
                for a, b in zip(first.views, second.views)
            )
        )

    def viewed(self, x: Array) -> Array:
        """Apply the views to another array with the shape of the atom."""
        for step in self.views:
            if step.primitive is elementwise.select:
                x = elementwise.select(self.graph.read(step.inputs[0]), x, full(math.nan, x.shape, x.dtype))
            else:
                x = step.primitive(x, *map(self.graph.read, step.inputs[1:]), **step.params)
        return x

    @property
    def value(self) -> Array:
        return self.viewed(self.graph.read(self.atom))
