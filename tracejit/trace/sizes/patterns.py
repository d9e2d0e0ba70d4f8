"""Shapes with dynamic sizes, and finding the values of their symbols in the shapes of arrays."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.trace.sizes.dims import Dim, Symbol, spell
from tracejit.trace.sizes.scopes import SizeScope, linear_part, symbols_in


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

    def solutions(self) -> list[Solution]:
        """One for each symbol that the shapes determine. Each depends only on those before it."""
        found: dict[Symbol, Solution] = {}
        axes = [(n, axis, size) for n, shape in enumerate(self.shapes) for axis, size in enumerate(shape)]
        for n, axis, size in [x for x in axes if type(x[2]) is Dim] * len(self.scope.symbols):
            unknown = [symbol for symbol in symbols_in(size) if symbol not in found]
            if len(unknown) == 1 and (line := linear_part(size, unknown[0])):
                found[unknown[0]] = Solution(unknown[0], n, axis, *line)
        return list(found.values())

    def solver(self) -> Callable[..., tuple[int, ...] | None]:
        """From shapes to the values of the symbols, or to None if they or the scope's guards do not fit."""
        names = [f"x{n}" for n in range(len(self.shapes))]
        ranks = [f"len({name}) != {len(shape)}" for name, shape in zip(names, self.shapes)]
        lines = [f"if {' or '.join(ranks) or False}: return None"]
        for x in self.solutions():
            name = f"s{x.symbol.number}"
            lines.append(f"{name} = (x{x.array}[{x.axis}] - ({_source(x.offset)})) // {x.slope}")
            lines.append(f"if not {x.symbol.least} <= {name} <= {x.symbol.greatest}: return None")
        # A later guard may divide by a size that an earlier one shows to be positive.
        failures = [f"{_source(x.size)} {'==' if x.differs else '<'} 0" for x in self.scope.guards]
        failures += [f"{name} != {_source(tuple(shape))}" for name, shape in zip(names, self.shapes)]
        values = "".join(f"s{symbol.number}, " for symbol in self.scope.symbols)
        lines += ["try:", f" return None if {' or '.join(failures) or False} else ({values})"]
        return _define(names, [*lines, "except ZeroDivisionError: return None"])
