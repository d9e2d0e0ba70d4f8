"""Reading a Program's values as formulas, through the views between their operations."""

from __future__ import annotations

import dataclasses
import functools
import math
import typing
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tracejit.primitives import elementwise, views
from tracejit.primitives.higher_order import calls
from tracejit.primitives.higher_order.composite import is_composite
from tracejit.primitives.indexing import gather
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.ir.program import Atom, Equation, Literal
from tracejit.trace.primitive import Primitive
from tracejit.trace.tracing.tracer import full

_VIEWS = {views.reshape, views.transpose, views.broadcast, views.reverse, views.static_slice, gather}
_MAX_VIEWS = 16
"""How many views a formula is followed through. This keeps matching linear in time."""


class TermGraph:
    """The equations that terms are read from. `read` gives the Array that an atom stands for."""

    def __init__(self, equations: Sequence[Equation], read: Callable[[Atom], Array]) -> None:
        self.read = read
        self.visited: list[Equation] = []
        self.equations = equations
        self._definitions: dict[Atom, Equation] = {x: made for made in equations for x in made.outputs}
        self._found: dict[Any, set[int]] = {}

    @functools.cached_property
    def custom_names(self) -> frozenset[str]:
        """The names of the functions with custom derivatives, so that a rule for one can give up at once."""
        return frozenset(x.params["name"] for x in self.equations if x.primitive is calls.custom_jvp)

    @functools.cached_property
    def primitives(self) -> frozenset[Primitive[Any]]:
        return frozenset(x.primitive for x in self.equations)

    @functools.cached_property
    def _value_numbers(self) -> _Numbering:
        return _Numbering(self.equations, exact=True)

    @functools.cached_property
    def loose_number(self) -> _Numbering:
        """A number that an atom shares with its views, and with the same formula in any views or spelling."""
        return _Numbering(self.equations, exact=False)

    def definition(self, x: Atom) -> Equation | None:
        equation = self._definitions.get(x)
        if equation is not None:
            self.visited.append(equation)
        return equation

    def number(self, x: Atom) -> float | None:
        """The value of every element, if the atom is a constant or a view of one."""
        for _ in range(_MAX_VIEWS):
            if isinstance(x, Literal):
                return float(x.value)
            if (equation := self.definition(x)) is None or equation.primitive not in _VIEWS:
                break
            x = equation.inputs[0]
        return None

    def same(self, x: Atom, y: Atom) -> bool:
        """Whether two atoms are one value, perhaps written twice."""
        return x == y or (x.type is y.type and self._value_numbers(x) == self._value_numbers(y))

    def same_view(self, first: Equation, second: Equation) -> bool:
        """Whether two views rearrange their operands alike."""
        place = _viewed_operand(first)
        return (
            (first.primitive, len(first.inputs)) == (second.primitive, len(second.inputs))
            and first.params == second.params
            and all(n == place or self.same(*pair) for n, pair in enumerate(zip(first.inputs, second.inputs)))
        )

    def has(
        self, roots: tuple[Primitive[Any], ...], match: Callable[[Term], Term | None], wanted: Term
    ) -> bool:
        """Whether `match` finds the like of `wanted` in the result of any equation of these primitives."""
        if match not in self._found:
            terms = (match(Term(self, x.outputs[0])) for x in self.equations if x.primitive in roots)
            self._found[match] = {self.loose_number(term.atom) for term in terms if term}
        return bool(self._found[match]) and self.loose_number(wanted.atom) in self._found[match]


class _Numbering:
    """Value numbering, in one pass. Unless `exact`, it sees through views, and takes x - 1 for x + -1."""

    def __init__(self, equations: Sequence[Equation], exact: bool) -> None:
        self._exact = exact
        self._keys: dict[Hashable, int] = {}
        self._numbers: dict[Atom, int] = {}
        self._negations: dict[int, int] = {}
        for equation in equations:
            if not exact and (place := _viewed_operand(equation)) is not None:
                self._numbers[equation.outputs[0]] = self(equation.inputs[place])
            elif not exact and equation.primitive is elementwise.neg:
                self._numbers[equation.outputs[0]] = self._negated(self(equation.inputs[0]))
            elif not equation.effects:
                key = self._key(equation)
                for position, x in enumerate(equation.outputs):
                    self._numbers[x] = self._keys.setdefault((position, key), len(self._keys))

    def __call__(self, x: Atom) -> int:
        if (number := self._numbers.get(x)) is not None:
            return number
        if self._exact or not isinstance(x, Literal) or x.type.dtype not in dtypes.FLOATING:
            return self._keys.setdefault(x, len(self._keys))
        number = self._keys.setdefault(abs(float(x.value)).hex(), len(self._keys))
        return self._negated(number) if x.value < 0 else number

    def _negated(self, number: int) -> int:
        if number not in self._negations:
            opposite = self._keys.setdefault(("negated", number), len(self._keys))
            self._negations.update({number: opposite, opposite: number})
        return self._negations[number]

    def _key(self, equation: Equation) -> Hashable:
        primitive, operands = equation.primitive, list(map(self, equation.inputs))
        if not self._exact and primitive is elementwise.sub:
            primitive, operands = elementwise.add, [operands[0], self._negated(operands[1])]
        if primitive.traits.commutative:
            operands.sort()
        return primitive, *operands, *equation.params.items()


def _viewed_operand(equation: Equation) -> int | None:
    """Which operand an equation only rearranges. Filling with NaN counts: it commutes with every formula."""
    if equation.primitive is elementwise.select:
        fill = equation.inputs[2]
        return 1 if isinstance(fill, Literal) and fill.value != fill.value else None
    return 0 if equation.primitive in _VIEWS else None


@dataclasses.dataclass(frozen=True, slots=True)
class Term:
    """An atom seen through some views, of which the first is applied first."""

    graph: TermGraph
    atom: Atom
    views: tuple[Equation, ...] = ()

    def __bool__(self) -> typing.Literal[True]:
        return True

    def bare(self) -> Term:
        """The same value, with the views that made its atom moved into `views`."""
        atom, seen = self.atom, self.views
        while len(seen) < _MAX_VIEWS and (equation := self.graph.definition(atom)):
            if (place := _viewed_operand(equation)) is None:
                break
            atom, seen = equation.inputs[place], (equation, *seen)
        return self if atom is self.atom else Term(self.graph, atom, seen)

    def operands(self, primitive: Primitive[Any]) -> tuple[Term, ...]:
        """The operands of the element-wise operation that made this, in the same views. Otherwise none."""
        term = self.bare()
        equation = self.graph.definition(term.atom)
        if equation is None or equation.primitive is not primitive:
            return ()
        return tuple([Term(self.graph, x, term.views) for x in equation.inputs])

    def operand(self, primitive: Primitive[Any]) -> Term | None:
        return next(iter(self.operands(primitive)), None)

    def made_by(self, maker: Primitive[Any] | str) -> tuple[Equation, Term] | None:
        """The equation of a primitive or a named composite that made this, and its result in these views.

        It may have worked in float32 on half-precision operands.
        """
        term = self.bare()
        if term.atom.type.dtype in dtypes.HALF and (wide := term.operand(elementwise.convert)):
            term = wide.bare() if wide.atom.type.dtype == dtypes.FLOAT32 else term
        equation = self.graph.definition(term.atom)
        if equation is None:
            return None
        matches = is_composite(equation, maker) if isinstance(maker, str) else equation.primitive is maker
        return (equation, term) if matches else None

    def whole(self, atom: Atom) -> Term:
        """Another atom, in no views, from before any widening from half precision."""
        term = Term(self.graph, atom)
        narrow = term.operand(elementwise.convert) if atom.type.dtype == dtypes.FLOAT32 else None
        return narrow if narrow and narrow.atom.type.dtype in dtypes.HALF else term

    @property
    def number(self) -> float | None:
        """The value of every element, if this is a constant."""
        return self.graph.number(self.atom)

    def same(self, other: Term) -> bool:
        first, second = self.bare(), other.bare()
        return (
            len(first.views) == len(second.views)
            and self.graph.same(first.atom, second.atom)
            and all(map(self.graph.same_view, first.views, second.views))
        )

    def viewed(self, x: Array) -> Array:
        """Apply the views to another array with the shape of the atom."""
        for equation in self.views:
            if equation.primitive is elementwise.select:
                condition = self.graph.read(equation.inputs[0])
                x = elementwise.select(condition, x, full(math.nan, x.shape, x.dtype))
            else:
                x = equation.primitive(x, *map(self.graph.read, equation.inputs[1:]), **equation.params)
        return x

    @property
    def value(self) -> Array:
        return self.viewed(self.graph.read(self.atom))
