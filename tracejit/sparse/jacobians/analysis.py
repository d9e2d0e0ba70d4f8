"""The sparsity pattern of a linear Program, which holds for all values of what is not known."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from tracejit.numpy.signals.convolution import slide
from tracejit.primitives.fused.convolution import convolution
from tracejit.primitives.higher_order import calls, control
from tracejit.sparse.jacobians import constants, recurrences
from tracejit.sparse.jacobians.constants import UNKNOWN, Constant, Reader
from tracejit.sparse.jacobians.dependence import (
    Dependence,
    TooDense,
    concatenated,
    empty,
    product,
    seeds,
    stacked,
    union,
)
from tracejit.sparse.jacobians.rules import Value, cause_of, dependence_of, in_blocks, rule_of
from tracejit.trace import dtypes
from tracejit.trace.ir.program import Equation, Program
from tracejit.trace.ir.regions import Regions, called_body
from tracejit.trace.lists import Flags, either, keep_where, merge_lists, split_list
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import definition_of, lowering_of
from tracejit.trace.tracing.interpreter import interpret
from tracejit.trace.types import Shape
from tracejit.transforms.batching import batch_program

_MAX_ELEMENTS = 1 << 28
"""The analysis holds a number for each element of an array, even of one that compiled code never stores."""
_MAX_UNROLLED = 100_000
"""The most equations of a loop that are followed step by step, which takes about 0.1 ms for each."""
_LOWERED = (convolution, slide)
"""Their lowerings are views and products, whose pattern is exact."""

Results = Sequence[Dependence | None]
"""None for a result that does not depend on the tangents."""


def _flags(values: Sequence[Any]) -> Flags:
    return tuple(isinstance(x, Dependence) for x in values)


def _matrix(values: Sequence[Any], shapes: Sequence[Shape], columns: int, cause: str = "") -> csr_array:
    """A row for each element of these arrays."""
    parts = [dependence_of(x, shape).matrix(columns) for x, shape in zip(values, shapes)]
    return parts[0] if len(parts) == 1 else stacked([empty(0, columns), *parts], cause)


def _split_rows(
    matrix: csr_array, shapes: Sequence[Shape], cause: str, steps: Shape = ()
) -> list[Dependence]:
    """The arrays whose elements are the rows. With `steps`, the rows hold a step of each array in turn."""
    edges = np.cumsum([0, *map(math.prod, shapes)]).tolist()
    whole = Dependence.of(matrix, (*steps, edges[-1]), cause)
    return [
        whole.moved(lambda rows: rows[..., start:stop].reshape(steps + shape), steps + shape)  # noqa: B023
        for shape, start, stop in zip(shapes, edges, edges[1:])
    ]


def _columns(values: Sequence[Value]) -> int:
    """How many columns these values count. Any number will do if they depend on none."""
    return next((t.table.shape[1] for x in values if isinstance(x, Dependence) for t in x.terms), 0)


def _flipped(x: Dependence) -> Dependence:
    return x.moved(lambda rows: rows[::-1], x.shape)


class Analysis:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader

    def run(self, program: Program, values: Sequence[Value]) -> list[Value]:
        return interpret(program, values, self._apply, constants.of_literal)

    def pattern(self, program: Program, values: Sequence[Constant]) -> csr_array:
        """Of a Program that takes these values, and is linear in its other inputs."""
        tangents = seeds([x.shape for x in program.input_types[len(values) :]])
        results, shapes = self.run(program, [*values, *tangents]), [y.shape for y in program.output_types]
        return _matrix(results, shapes, sum(x.size for x in tangents))

    def _apply(self, equation: Equation, values: list[Value]) -> Sequence[Value] | Program:
        if body := called_body(equation):
            return body
        results = self._dependent(equation, values) if any(_flags(values)) and equation.outputs else None
        if isinstance(results, Program):
            return results
        return [
            constants.result_of(equation, values, number) if y is None else y
            for number, y in enumerate(results or [None] * len(equation.outputs))
        ]

    def _dependent(self, equation: Equation, values: list[Value]) -> Results | Program:
        primitive = equation.primitive
        if any(y.type.size > _MAX_ELEMENTS for y in equation.outputs):
            raise TooDense(cause_of(equation))
        if primitive in _HIGHER_ORDER:
            return _HIGHER_ORDER[primitive](self, equation, values)
        if primitive in _LOWERED and (lowered := lowering_of(equation, "gpu")):
            return lowered
        if rule := rule_of(primitive):
            return rule(self.reader, equation, values)
        if primitive.definition and not primitive.traits.collective:
            return definition_of(equation, "sparsity")
        return in_blocks(equation, values)

    def _custom_linear(self, equation: Equation, values: list[Value]) -> Results:
        """Only its transpose is a Program."""
        count, shapes = equation.params["residuals"], [y.type.shape for y in equation.outputs]
        program, takes, gives = equation.params["backward"].specialize((True,) * len(shapes))
        (residuals, tangents), cause = split_list(values, count), cause_of(equation)
        if any(_flags(residuals)):
            return in_blocks(equation, values)
        given = self.run(program, [*residuals, *keep_where(seeds(shapes), takes)])
        own = [x.type.shape for x in equation.inputs[count:]]
        backward = _matrix(merge_lists(gives, given) if gives else given, own, sum(map(math.prod, shapes)))
        matrix = product(backward.T.tocsr(), _matrix(tangents, own, _columns(tangents)), cause)
        return _split_rows(matrix, shapes, cause)

    def _cond(self, equation: Equation, values: list[Value]) -> Results:
        (index, *operands), branches = values, equation.params["branches"]
        if isinstance(index, Dependence):
            return in_blocks(equation, values)
        if (known := self.reader.choice(index)) is not None:
            branches = [branches[int(known)]]
        return [
            union(keep_where(options, _flags(options)), y.type.shape) if any(_flags(options)) else None
            for y, *options in zip(equation.outputs, *[self.run(branch, operands) for branch in branches])
        ]

    def _one_step(self, loop: Regions, values: list[Value]) -> tuple[Flags, list[Value], list[Value]]:
        """Which inputs of the body depend on the tangents at some step; its inputs; and its outputs.

        The columns are the elements of those inputs.
        """
        (body,), flags = loop.bodies, _flags(values)
        while True:
            fresh = merge_lists(flags, seeds([x.shape for x in keep_where(body.input_types, flags)]))
            inputs = [x or (values[n] if n < loop.consts else UNKNOWN) for n, x in enumerate(fresh)]
            outputs = self.run(body, inputs)
            _, consts, carries, rows = loop.split(flags)
            before, flags = flags, (*consts, *either(carries, _flags(outputs[: loop.carries])), *rows)
            if flags == before:
                return flags, inputs, outputs

    def _loop(self, equation: Equation, values: list[Value]) -> Results:
        """A loop whose steps all have one pattern."""
        loop, cause, columns = Regions(equation), cause_of(equation), _columns(values)
        flags, inputs, outputs = self._one_step(loop, values)
        if loop.test and any(_flags(self.run(loop.test, inputs))):
            return in_blocks(equation, values)
        (body,), fixed = loop.bodies, loop.consts + loop.carries
        held, ys = flags[:fixed], outputs[loop.carries :]
        state_shapes = [x.shape for x in keep_where(body.input_types[:fixed], held)]
        y_shapes = [y.shape for y in body.output_types[loop.carries :]]
        states, width = (
            sum(map(math.prod, state_shapes)),
            sum(x.size for x in keep_where(body.input_types, flags)),
        )
        following = keep_where(inputs[: loop.consts] + outputs[: loop.carries], held)
        advance = _matrix(following, state_shapes, width, cause)
        start = _matrix(keep_where(values[:fixed], held), state_shapes, columns, cause)
        results: list[Dependence] = []
        if (length := loop.length) is None:
            final = recurrences.closure(advance, start, cause)
        else:
            emit = _matrix(ys, y_shapes, width, cause)
            step = recurrences.Step(
                advance[:, :states], advance[:, states:], emit[:, :states], emit[:, states:]
            )
            in_order = _flipped if equation.params["reverse"] else lambda x: x
            xs = [in_order(x) for x in values[fixed:] if isinstance(x, Dependence)]
            xs = [x.reshaped((length, math.prod(x.shape[1:]))) for x in xs]
            rows = concatenated(xs, 1, (length, width - states), cause).matrix(columns)
            final, emitted = recurrences.scanned(step, start, rows, length, cause)
            results = list(map(in_order, _split_rows(emitted, y_shapes, cause, (length,))))
        carries = merge_lists(held, _split_rows(final, state_shapes, cause))[loop.consts :]
        return carries + [y if flag else None for y, flag in zip(results, _flags(ys))]

    def _scan(self, equation: Equation, values: list[Value]) -> Results | Program:
        loop = Regions(equation)
        (body,), length = loop.bodies, equation.params["length"]
        varying = zip(values[loop.consts :], body.input_types[loop.consts :])
        if length and any(type.dtype in dtypes.BITWISE and self.reader.is_known(x) for x, type in varying):
            # Each step may have indices or masks of its own.
            is_flat = not any(x.primitive.regions and not called_body(x) for x in body.all_equations())
            if not loop.carries and is_flat and length * control.largest_touched(body) <= _MAX_ELEMENTS:
                mapped = tuple(n >= loop.consts for n in range(len(values)))
                return batch_program(body, mapped, length, (True,) * len(body.outputs))[0]
            if length * body.length <= _MAX_UNROLLED:
                return self._unrolled(equation, loop, values)
        return self._loop(equation, values)

    def _unrolled(self, equation: Equation, loop: Regions, values: list[Value]) -> Results:
        (_, consts, carries, xs), steps = loop.split(values), range(equation.params["length"])

        def row(step: int, x: Value) -> Value:
            if isinstance(x, Constant):
                return constants.row_of(x, step)
            return x.moved(lambda rows: rows[step], x.shape[1:])

        emitted: dict[int, list[Value]] = {}
        for step in reversed(steps) if equation.params["reverse"] else steps:
            outputs = self.run(loop.bodies[0], [*consts, *carries, *map(functools.partial(row, step), xs)])
            carries, emitted[step] = split_list(outputs, loop.carries)
        results = [x if isinstance(x, Dependence) else None for x in carries]
        for y, *parts in zip(equation.outputs[loop.carries :], *map(emitted.__getitem__, steps)):
            shape = y.type.shape
            rows = [dependence_of(x, shape[1:]).reshaped((1, *shape[1:])) for x in parts]
            results.append(concatenated(rows, 0, shape, cause_of(equation)) if any(_flags(parts)) else None)
        return results


_HIGHER_ORDER: dict[Primitive[Any], Callable[[Analysis, Equation, list[Value]], Results | Program]] = {
    calls.custom_linear: Analysis._custom_linear,
    control.cond: Analysis._cond,
    control.scan: Analysis._scan,
    control.while_loop: Analysis._loop,
}
