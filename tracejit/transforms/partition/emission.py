"""Writing a rank's Program. A small reduction waits until nothing else can run, to share one collective."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from tracejit.primitives import reductions, views
from tracejit.primitives.elementwise import convert
from tracejit.primitives.higher_order import calls
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors.source_lines import Source
from tracejit.trace.ir.program import CALLS_PYTHON, Atom, Equation, Literal, Program, Var
from tracejit.trace.ir.regions import Regions, trip_count
from tracejit.trace.meshes import Layout, Mesh, shape_of
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import visit
from tracejit.trace.tracing.tracer import from_literal
from tracejit.transforms.caching import cached
from tracejit.transforms.partition.choices import (
    Choice,
    Layouts,
    body_of,
    choose,
    lookup,
    plan,
    shares_steps,
    whole,
)
from tracejit.transforms.partition.exchanges import Exchanger, Part
from tracejit.transforms.partition.labels import counting_arrays
from tracejit.transforms.partition.pieces import Piece
from tracejit.transforms.partition.preparation import flattened

COMBINED_BYTES = 1 << 20
"""A reduction up to this size costs mostly its latency, so it is worth copying into a shared one."""
_MAX_WAITING = 4096
"""How many equations may wait for reductions, which bounds the time spent on going over them again."""


class Partitioned(NamedTuple):
    program: Program
    inputs: Layouts
    """An input that was whole may be wanted in parts."""
    outputs: Layouts
    communicates: bool


@cached
def partition(program: Program, mesh: Mesh, rank: int, given: Layouts) -> Partitioned:
    """The Program of one rank, for inputs with these layouts."""
    program, exchanger = flattened(program), Exchanger(mesh, rank)
    found = plan(program, mesh, given, whole(program.outputs))
    inputs = tuple(layout if any(layout) else wanted for layout, wanted in zip(given, found.inputs))
    local = _local(program, exchanger, inputs, found.outputs, found.hints)
    return Partitioned(local, inputs, found.outputs, exchanger.communicates)


def _local(
    program: Program, exchanger: Exchanger, inputs: Layouts, outputs: Layouts, hints: Any = None
) -> Program:
    mesh = exchanger.mesh
    hints = plan(program, mesh, inputs, outputs).hints if hints is None else hints
    boxes = [mesh.box(x.type.shape, layout, exchanger.rank) for x, layout in zip(program.inputs, inputs)]

    def run(*args: Array) -> list[Array]:
        writer = _Writer(program, exchanger, hints)
        for x, local, layout in zip(program.inputs, args, inputs):
            writer.parts[x] = Part(local, x.type.shape, layout)
        writer.run()
        return [writer.laid_out(x, layout) for x, layout in zip(program.outputs, outputs)]

    last = program.equations[-1].source if program.equations else Source("<unknown>", 0)
    return stage(run, [x.type.with_shape(shape_of(box)) for x, box in zip(program.inputs, boxes)], last)


class _Writer:
    def __init__(self, program: Program, exchanger: Exchanger, hints: dict[Atom, Layout]) -> None:
        self.program, self.exchanger, self.mesh, self.hints = program, exchanger, exchanger.mesh, {**hints}
        self.counting = counting_arrays(program)
        self.parts: dict[Atom, Part] = {}
        self.moved: dict[tuple[Atom, Layout], Array] = {}
        self.unreduced: dict[Any, list[Equation]] = collections.defaultdict(list)
        self.waiting: list[Equation] = []
        self.blocked: set[Atom] = set()

    def part(self, x: Atom) -> Part:
        return Part(from_literal(x), x.type.shape, whole([x])[0]) if isinstance(x, Literal) else self.parts[x]

    def laid_out(self, x: Atom, layout: Layout) -> Array:
        if (x, layout) not in self.moved:
            self.moved[x, layout] = self.exchanger.laid_out(self.part(x), layout)
        return self.moved[x, layout]

    def run(self) -> None:
        for equation in visit(self.program.equations):
            is_barrier = equation.effects & CALLS_PYTHON or trip_count(equation) == math.inf
            if is_barrier or len(self.waiting) > _MAX_WAITING:
                self._catch_up()
            self._consider(equation)
        self._catch_up()

    def _consider(self, equation: Equation) -> None:
        if self.blocked.isdisjoint(equation.inputs):
            self._write(equation)
        else:
            self.waiting.append(equation)
            self.blocked.update(equation.outputs)

    def _catch_up(self) -> None:
        while self.unreduced:
            for (axes, combine, _), equations in self.unreduced.items():
                results = [equation.outputs[0] for equation in equations]
                for _ in visit(equations[:1]):
                    totals = self.exchanger.all_reduce([self.parts[y].local for y in results], axes, combine)
                    self.parts.update((y, self.parts[y]._replace(local=x)) for y, x in zip(results, totals))
            self.unreduced.clear()
            waiting, self.waiting, self.blocked = self.waiting, [], set()
            for equation in visit(waiting):
                self._consider(equation)

    def _write(self, equation: Equation) -> None:
        parts, hinted = list(map(self.part, equation.inputs)), lookup(self.hints, equation.outputs)
        given = tuple(self.mesh.normal(part.shape, part.layout) for part in parts)
        if equation.primitive is views.static_slice:
            (y,), params = equation.outputs, equation.params
            self.parts[y] = self.exchanger.sliced(parts[0], y.type.shape, params["starts"], params["steps"])
            return
        choice = choose(equation, self.mesh, given, hinted, self.counting)
        operand = lambda number: self.laid_out(equation.inputs[number], choice.operands[number])
        if (
            choice.reduced
            and equation.outputs[0].type.dtype in dtypes.HALF
            and (equation.primitive.traits.sums or equation.primitive is reductions.reduce_prod)
        ):
            return self._write_widened(equation, choice, operand)
        body = body_of(equation, given)
        if body is not None or (equation.primitive.regions and not shares_steps(equation, given, hinted)):
            results = self._nested(equation, choice, body, list(map(operand, range(len(parts)))))
        else:
            results = Piece(self.exchanger, equation, choice, parts, operand, self.counting).results()
        if choice.reduced:
            results = [self._reduced(equation, choice, results[0])]
        self.parts.update(
            (y, Part(x, y.type.shape, own)) for y, x, own in zip(equation.outputs, results, choice.final)
        )

    def _write_widened(self, equation: Equation, choice: Choice, operand: Callable[[int], Array]) -> None:
        """A rank's partial result may not fit in half precision, so only the total is rounded."""
        (result,), inputs = equation.outputs, list(equation.inputs)
        wide = Var(result.type.with_dtype(dtypes.FLOAT32))
        for number, x in enumerate(equation.inputs):
            if x.type.dtype == result.type.dtype:
                inputs[number] = Var(x.type.with_dtype(dtypes.FLOAT32))
                local = convert(operand(number), dtype=dtypes.FLOAT32)
                self.parts[inputs[number]] = Part(local, x.type.shape, choice.operands[number])
        if result in self.hints:
            self.hints[wide] = self.hints[result]
        self._write(equation.replace(inputs, outputs=[wide]))
        self._consider(
            Equation(convert, [wide], {"dtype": result.type.dtype}, equation.outputs, equation.source)
        )

    def _reduced(self, equation: Equation, choice: Choice, x: Array) -> Array:
        if choice.scattered is not None:
            return self.exchanger.reduce_scatter(x, choice.reduced, choice.scattered)
        shares = self.mesh.parts(name for axes in choice.results[0] for name in axes)
        if equation.outputs[0].type.nbytes > COMBINED_BYTES * shares:
            return self.exchanger.all_reduce([x], choice.reduced, choice.combine)[0]
        self.unreduced[tuple(sorted(choice.reduced)), choice.combine, x.dtype].append(equation)
        self.blocked.add(equation.outputs[0])
        return x

    def _nested(
        self, equation: Equation, choice: Choice, body: Program | None, operands: list[Array]
    ) -> list[Array]:
        inputs, outputs = choice.operands, choice.results
        if body is not None:
            local, repeated = _local(body, self.exchanger, inputs, outputs), bool(equation.primitive.regions)
            return calls.checkpoint(*operands, body=local, repeated=repeated)
        regions = Regions(equation)
        _, consts, carries, xs = regions.split(inputs)
        inputs = consts + carries + tuple(layout[1:] for layout in xs)
        if regions.is_loop:
            outputs = outputs[: regions.carries] + tuple(layout[1:] for layout in outputs[regions.carries :])
        test = regions.test and _local(regions.test, self.exchanger, inputs, ((),))
        bodies = [_local(program, self.exchanger, inputs, outputs) for program in regions.bodies]
        return equation.primitive.bind(operands, regions.rebuilt(bodies, test))
