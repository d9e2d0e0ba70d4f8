"""Shapes with dynamic sizes, and finding the values of their symbols in the shapes of arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tracejit.runtime.process.forks import cached_property
from tracejit.trace.sizes.dims import GREATEST_SIZE, LEAST_SIZE, Dim, Symbol, evaluate, spell
from tracejit.trace.sizes.scopes import SizeScope, Specialization, linear_part, symbols_in


def _source(size: Any) -> str:
    if type(size) is tuple:
        return f"({''.join(_source(part) + ', ' for part in size)})"
    return spell(size, lambda symbol: f"s{symbol.number}")


def _define(parameters: Sequence[str], lines: Sequence[str]) -> Callable[..., Any]:
    """These functions run for each new size, so they are written out."""
    space: dict[str, Any] = {}
    source = "\n ".join([f"def function({', '.join(parameters)}):", *lines])
    exec(compile(source, "<tracejit sizes>", "exec"), space)
    return space.pop("function")


def sizes_function(scope: SizeScope, sizes: tuple[Any, ...]) -> Callable[..., Any]:
    """From the values of the symbols to these nested tuples of sizes, as ints."""
    return _define([f"s{x.number}" for x in scope.symbols], [f"return {_source(sizes)}"])


class Mismatch(Exception):
    """Shapes do not fit a pattern. The text goes on from a subject, such as "the specification"."""

    def __init__(self, problem: str, advice: str = "") -> None:
        super().__init__(f"{problem}. {advice}".rstrip())


@dataclasses.dataclass(frozen=True)
class Solution:
    """A symbol is (the size of an axis of an array - `offset`) // `slope`."""

    symbol: Symbol
    array: int
    axis: int
    slope: int
    offset: Any


@dataclasses.dataclass(frozen=True, eq=False)
class ShapePattern:
    """The shapes of some arrays."""

    scope: SizeScope
    shapes: Sequence[tuple[Any, ...]]

    @cached_property
    def solutions(self) -> list[Solution]:
        """One for each symbol that the shapes determine. Each depends only on those before it."""
        found: dict[Symbol, Solution] = {}
        axes = [(n, axis, size) for n, shape in enumerate(self.shapes) for axis, size in enumerate(shape)]
        for n, axis, size in [x for x in axes if type(x[2]) is Dim] * len(self.scope.symbols):
            unknown = [symbol for symbol in symbols_in(size) if symbol not in found]
            if len(unknown) == 1 and (line := linear_part(size, unknown[0])):
                found[unknown[0]] = Solution(unknown[0], n, axis, *line)
        return list(found.values())

    def at(self, values: Mapping[Symbol, int]) -> list[tuple[int, ...]]:
        return [tuple(evaluate(size, values.__getitem__) for size in shape) for shape in self.shapes]

    def values_in(self, shapes: Sequence[tuple[int, ...]]) -> dict[Symbol, int]:
        """Those of the symbols, if the shapes fit."""
        values: dict[Symbol, int] = {}
        for x in self.solutions:
            values[x.symbol] = (shapes[x.array][x.axis] - evaluate(x.offset, values.__getitem__)) // x.slope
        return values

    def match(self, shapes: Sequence[tuple[int, ...]], describe: Callable[[int], str]) -> dict[Symbol, int]:
        """The same for shapes of the right ranks, but it raises `Mismatch`. `describe` names an array."""
        values, origins = self.values_in(shapes), {x.symbol: (x.array, x.axis) for x in self.solutions}
        place = lambda array, axis: f"axis {axis} of {describe(array)}"
        for n, (sizes, shape) in enumerate(zip(self.shapes, shapes)):
            for axis, (size, actual) in enumerate(zip(sizes, shape)):
                symbols = symbols_in(size)
                if unknown := [x.name for x in symbols if x not in values]:
                    raise Mismatch(f"does not determine {unknown[0]}", "Give it an axis of its own.")
                if evaluate(size, values.__getitem__) != actual or any(values[x] < 0 for x in symbols):
                    known = [x for x in symbols if origins[x] != (n, axis)]
                    reasons = "".join(
                        f", and {x.name} is {values[x]}, from {place(*origins[x])}" for x in known
                    )
                    problem = f"gives {place(n, axis)} the size {size!r}, but it has the size {actual}"
                    raise Mismatch(problem + reasons)
        return values

    def solver(self) -> Callable[..., tuple[int, ...] | None]:
        """From shapes to the values of the symbols, or to None if they or the scope's guards do not fit."""
        names = [f"x{n}" for n in range(len(self.shapes))]
        ranks = [f"len({name}) != {len(shape)}" for name, shape in zip(names, self.shapes)]
        lines = [f"if {' or '.join(ranks) or False}: return None"]
        for x in self.solutions:
            name = f"s{x.symbol.number}"
            lines.append(f"{name} = (x{x.array}[{x.axis}] - ({_source(x.offset)})) // {x.slope}")
            lines.append(f"if not {x.symbol.least} <= {name} <= {x.symbol.greatest}: return None")
        # A later guard may divide by a size that an earlier one shows to be positive.
        failures = [f"{_source(x.size)} {'==' if x.differs else '<'} 0" for x in self.scope.guards]
        failures += [f"{name} != {_source(tuple(shape))}" for name, shape in zip(names, self.shapes)]
        values = "".join(f"s{symbol.number}, " for symbol in self.scope.symbols)
        lines += ["try:", f" return None if {' or '.join(failures) or False} else ({values})"]
        return _define(names, [*lines, "except ZeroDivisionError: return None"])


class Sizing(NamedTuple):
    """The shapes of all the leaves of a call, and the values that their symbols have in it."""

    pattern: ShapePattern
    values: Mapping[Any, int]


def restated(sizing: Sizing, specialization: Specialization | None = None) -> Sizing:
    """The same shapes in the symbols of a new scope, with none where the size cannot be dynamic."""
    scope, values, sizes = SizeScope(sizing.pattern.scope.adapts), {}, {}
    fixed, period = (specialization.sizes, specialization.period) if specialization else ({}, 0)
    for symbol, value in sizing.values.items():
        step = period if symbol in fixed else 1
        if step and LEAST_SIZE <= value // step <= GREATEST_SIZE:
            name = symbol.name if step == 1 else f"({symbol.name} // {step})"
            sizes[symbol] = scope.new_symbol(name) * step + value % step
            values[scope.symbols[-1]] = value // step
        elif step:
            sizes[symbol] = value
    sizes |= {symbol: evaluate(size, sizes.__getitem__) for symbol, size in fixed.items() if not period}
    shapes = sizing.pattern.at(sizes)
    return Sizing(ShapePattern(scope, shapes), values)
