"""A choice between an array and its update, as an update that is made only where it is chosen.

`where(c, x.at[i].add(u), x)` reads and writes all of `x`. `x.at[i].add(where(c, u, -0.0))` is the same
array, and can be made in place, so a loop of them takes time in proportion to its steps.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from tracejit.primitives import elementwise, indexing, reductions, views
from tracejit.primitives.higher_order import calls, control
from tracejit.trace import dtypes
from tracejit.trace.errors.source_lines import UNKNOWN_SOURCE
from tracejit.trace.ir.program import Atom, Equation, Literal, Program, new_equation
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import inline
from tracejit.trace.sizes import hint
from tracejit.trace.types import ArrayType, Shape
from tracejit.transforms.dead_code import eliminate_dead_code

_LONGEST_CHAIN = 64
"""How many updates and reshapes to follow back from each side of a choice, which bounds the search."""
_UPDATED_SHARE = 4
"""Updates to more than one element in this many cost as much as the choice that they would replace."""


def predicate_updates(program: Program) -> Program:
    choices = [equation for equation in program.equations if _is_large_choice(equation)]
    if not choices or not any(equation.primitive is indexing.scatter for equation in program.all_equations()):
        return program
    predicator = _Predicator()
    sides = {x for equation in choices for x in equation.inputs[1:]}
    gives_a_side = lambda call: call.primitive is calls.call and not sides.isdisjoint(call.outputs)
    equations, outputs = inline(program, program.inputs, gives_a_side)
    for equation in equations:
        if not (_is_large_choice(equation) and predicator.predicate(equation)):
            predicator.add(equation)
    if not predicator.retired:
        return program
    equations, predicator.equations = predicator.equations, []
    for equation in equations:
        if not (equation.primitive is indexing.gather and predicator.bypass(equation)):
            predicator.add(equation)
    return eliminate_dead_code(Program(program.inputs, predicator.equations, outputs))


def _is_large_choice(equation: Equation) -> bool:
    return (
        equation.primitive is elementwise.select and hint(equation.outputs[0].type.size) > control.SMALL_ARRAY
    )


class _Predicator:
    def __init__(self) -> None:
        self.equations: list[Equation] = []
        self.definitions: dict[Atom, Equation] = {}
        self.retired: set[Atom] = set()
        """The results of the unconditional updates. While one is still read, its array has to be copied."""
        self.source = UNKNOWN_SOURCE

    def add(self, equation: Equation) -> None:
        self.equations.append(equation)
        self.definitions.update(dict.fromkeys(equation.outputs, equation))

    def _emit(self, primitive: Primitive[Any], *inputs: Atom, **params: Any) -> Atom:
        self.add(new_equation(primitive, inputs, self.source, **params))
        return self.equations[-1].outputs[0]

    def _finish(self, equation: Equation) -> bool:
        """The last equation that was emitted takes the place of `equation`."""
        last = self.equations.pop()
        self.add(last.replace(outputs=equation.outputs))
        return True

    def _reshaped(self, x: Atom, shape: Shape) -> Atom:
        return x if x.type.shape == shape else self._emit(views.reshape, x, shape=shape)

    def _history(self, x: Atom) -> list[Atom]:
        """An array, and then each earlier one that it is an update or a reshape of."""
        versions = [x]
        while (equation := self.definitions.get(versions[-1])) and len(versions) <= _LONGEST_CHAIN:
            if equation.primitive not in (indexing.scatter, views.reshape):
                break
            versions.append(equation.inputs[0])
        return versions

    def predicate(self, choice: Equation) -> bool:
        (condition, *sides), (result,), self.source = choice.inputs, choice.outputs, choice.source
        histories = list(map(self._history, sides))
        array = next((x for x in histories[0] if x in histories[1]), None)
        if array is None:
            return False
        chains = [[self.definitions[x] for x in versions[: versions.index(array)]] for versions in histories]
        chains = [[x for x in reversed(chain) if x.primitive is indexing.scatter] for chain in chains]
        touched = [equation.inputs[1].type.size for chain in chains for equation in chain]
        if not touched or _UPDATED_SHARE * hint(sum(touched)) > hint(result.type.size):
            return False
        for when_true, chain in zip((True, False), chains):
            for equation in chain:
                array = self._reshaped(array, equation.inputs[0].type.shape)
                array = self._update(array, equation, condition, when_true)
                self.retired.update(equation.outputs)
        self._reshaped(array, result.type.shape)
        return self._finish(choice)

    def _update(self, array: Atom, equation: Equation, condition: Atom, when_true: bool) -> Atom:
        (_, values, *starts), combine = equation.inputs, equation.params["combine"]
        window = {"axes": equation.params["axes"], "sizes": _sizes(equation)}
        spread = self.definitions.get(condition)
        if spread and spread.primitive is views.broadcast and spread.inputs[0].type.size == 1:
            holds = self._spread(self._reshaped(spread.inputs[0], ()), values.type.shape, ())
        else:
            condition = self._reshaped(condition, array.type.shape)
            holds = self._emit(indexing.gather, condition, *starts, **window)
        if combine == "set":
            idle = self._emit(indexing.gather, array, *starts, **window)
        else:
            idle = _neutral(combine, values.type)
        chosen = self._emit(elementwise.select, holds, *((values, idle) if when_true else (idle, values)))
        return self._emit(indexing.scatter, array, chosen, *starts, **equation.params)

    def _spread(self, x: Atom, shape: Shape, axes: Iterable[int]) -> Atom:
        return self._emit(views.broadcast, x, shape=shape, axes=tuple(axes))

    def bypass(self, read: Equation) -> bool:
        """Read past retired updates of one row each, as when a choice depends on what it proposes."""
        (array, *starts), (result,), self.source = read.inputs, read.outputs, read.source
        updates = []
        while array in self.retired and set(read.params["sizes"]) == {1}:
            equation = self.definitions[array]
            window = {"axes": equation.params["axes"], "sizes": _sizes(equation)}
            if window != read.params or equation.inputs[2].type.shape:
                break
            updates.append(equation)
            array = equation.inputs[0]
        if not updates:
            return False
        shape, positions = result.type.shape, starts[0].type
        value, clamped = self._emit(indexing.gather, array, *starts, **read.params), []
        for start, axis in zip(starts, read.params["axes"]):
            start = self._emit(elementwise.maximum, start, Literal(0, positions))
            last = Literal(array.type.shape[axis] - 1, positions)
            clamped.append(self._emit(elementwise.minimum, start, last))
        for equation in reversed(updates):
            (_, values, *places), combine = equation.inputs, equation.params["combine"]
            equal = [
                self._emit(elementwise.eq, x, self._spread(y, positions.shape, ()))
                for x, y in zip(clamped, places)
            ]
            meets = functools.reduce(functools.partial(self._emit, elementwise.bitwise_and), equal)
            new = self._spread(values, shape, range(positions.ndim, len(shape)))
            new = new if combine == "set" else self._emit(reductions.OPERATIONS[combine], value, new)
            meets = self._spread(meets, shape, range(positions.ndim))
            value = self._emit(elementwise.select, meets, new, value)
        return self._finish(read)


def _sizes(scatter: Equation) -> Shape:
    _, values, *starts = (x.type for x in scatter.inputs)
    return indexing.window_sizes(values, starts, scatter.params["axes"])


def _neutral(combine: str, type: ArrayType) -> Literal:
    """An update that changes nothing, not even the sign of a zero."""
    if combine == "add" and type.dtype in dtypes.INEXACT:
        return Literal(complex(-0.0, -0.0) if type.dtype in dtypes.COMPLEX else -0.0, type)
    return Literal(reductions.identity(combine, type.dtype), type)
