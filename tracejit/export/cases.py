"""An exported function as its cases: one Program for each range of its dynamic sizes, or just one Program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracejit.api.arguments import Function
from tracejit.api.inspection import UnknownSize
from tracejit.api.jit.decorator import jit
from tracejit.execution.backends.any_size import scope_of
from tracejit.execution.serialization import Decoder, Encoder
from tracejit.trace.array import Array
from tracejit.trace.boundary import as_library
from tracejit.trace.errors.source_lines import UNKNOWN_SOURCE
from tracejit.trace.ir.program import Program
from tracejit.trace.sizes import is_dynamic
from tracejit.trace.sizes.patterns import Mismatch, ShapePattern
from tracejit.trace.sizes.scopes import SizeGuard, SizeScope, symbols_in
from tracejit.trace.types import Shape
from tracejit.transforms.resize import resized


class NamedSize(UnknownSize):
    """A dynamic size of an exported function, as its types show it."""

    def __init__(self, text: str, ranges: dict[str, Any] | None = None) -> None:
        self.text, self.ranges = text, ranges or {}

    def __repr__(self) -> str:
        return self.text


def named(shape: Shape) -> tuple[Any, ...]:
    ranges = lambda size: {x.name: (x.least, x.greatest) for x in symbols_in(size)}
    return tuple(NamedSize(repr(size), ranges(size)) if is_dynamic(size) else size for size in shape)


class Case:
    def __init__(self, program: Program, weights: Sequence[Array]) -> None:
        """The Program takes the weights, and then the leaves of the arguments."""
        self.program, self.weights, self.types = program, weights, program.input_types[len(weights) :]
        self.scope = scope_of(program) or SizeScope()
        self.guards = tuple(self.scope.guards)
        self.pattern = ShapePattern(self.scope, [x.shape for x in self.types])
        self.solve = self.pattern.solver()

    @property
    def example(self) -> list[Shape]:
        """The shapes that it was traced at, in this process."""
        return self.pattern.at(dict(zip(self.scope.symbols, self.scope.values)))


class Cases:
    def __init__(self, cases: Sequence[Case], declared: ShapePattern | None = None) -> None:
        """`declared` has the shapes of the first leaves, or of all. Its symbols' bounds are the user's."""
        self.all, self.declared = cases, declared

    def select(self, shapes: Sequence[Shape], describe: Callable[[int], str]) -> tuple[Case, Sequence[int]]:
        """The case for these shapes, and the values of its symbols. It raises `Mismatch` if there is none."""
        if self.declared is None:
            return self.all[0], ()
        for case in self.all:
            if (values := case.solve(*shapes)) is not None and self._is_within_bounds(shapes):
                return case, values
        for n, (expected, shape) in enumerate(zip(self.declared.shapes, shapes)):
            if len(expected) != len(shape):
                raise Mismatch(f"gives {describe(n)} the shape {expected}, but it has the shape {shape}")
        found = self.declared.match(shapes, describe)
        for x, value in found.items():
            if not x.least <= value <= x.greatest:
                raise Mismatch(f"has {x.name} from {x.least} to {x.greatest}, but it is {value}")
        sizes = ", ".join(f"{x.name} = {value}" for x, value in found.items())
        raise Mismatch(f"has no code for {sizes}", "The function itself may fail at those sizes.")

    def _is_within_bounds(self, shapes: Sequence[Shape]) -> bool:
        assert self.declared
        return all(x.least <= n <= x.greatest for x, n in self.declared.values_in(shapes).items())

    def for_call(self, leaves: Sequence[Array]) -> tuple[Program, list[Array]]:
        """The Program for these arguments, which have been checked, and its operands."""
        case, values = self.select([x.shape for x in leaves], "leaf {}".format)
        return resized(case.program, case.scope, values), [*case.weights, *leaves]

    def with_results(self, first: Sequence[Shape]) -> list[Shape]:
        """The shapes of all the leaves and then of the results, from those of the declared leaves."""
        for case in self.all:
            if (
                values := ShapePattern(case.scope, case.pattern.shapes[: len(first)]).solver()(*first)
            ) is not None:
                results = ShapePattern(
                    case.scope, [*case.pattern.shapes, *(y.shape for y in case.program.output_types)]
                )
                return results.at(dict(zip(case.scope.symbols, values)))
        raise Mismatch(f"has no code for the shapes {first}")

    def compiled(self, name: str, run: Function) -> Function:
        """A function of the leaves, jitted for the same dynamic sizes."""
        run.__name__, shapes = name, enumerate(self.declared.shapes if self.declared else ())
        return jit(as_library(run), dynamic_shapes={n: repr(x) for n, x in shapes if is_dynamic(*x)} or None)


def describe(cases: Cases, encoder: Encoder, entries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """As a manifest holds them. Each of the `entries` has a case's `entry` and `weights`."""
    assert cases.declared
    guards = [[[encoder.value(x.size), x.differs] for x in case.guards] for case in cases.all]
    return {
        "shapes": encoder.value(tuple(cases.declared.shapes)),
        "bounds": [[x.least, x.greatest] for x in cases.declared.scope.symbols],
        "scope": encoder.scope(cases.declared.scope),
        "cases": [{**entry, "guards": given} for entry, given in zip(entries, guards)],
    }


def rebuild(data: dict[str, Any], decoder: Decoder, weight: Callable[[int], Array]) -> Cases:
    """The inverse of `describe`. For fixed sizes, `data` has only its one case."""
    found = []
    for case in data["cases"]:
        for size, differs in case.get("guards", ()):
            guard = SizeGuard(decoder.value(size), UNKNOWN_SOURCE, differs)
            guard.size.scope.guards.append(guard)
        found.append(Case(decoder.programs[case["entry"]], list(map(weight, case["weights"]))))
    if "shapes" not in data:
        return Cases(found)
    declared = ShapePattern(decoder.scopes[data["scope"]], decoder.value(data["shapes"]))
    for symbol, (least, greatest) in zip(declared.scope.symbols, data["bounds"], strict=True):
        symbol.least, symbol.greatest = least, greatest
    return Cases(found, declared)
