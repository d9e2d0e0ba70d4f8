"""Summing the cotangents of a loop's consts over its steps, as accurately as any other sum.

A const that each step reads whole is summed in blocks: every so many steps its accumulator is added to a
subtotal, and starts again from zero. For a large const that steps only index, that would cost more than the
steps, so it gets a wider accumulator. In float64, which has none, its blocks are longer instead.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence

from tracejit.primitives import indexing, summation, views
from tracejit.primitives.elementwise import add, convert
from tracejit.primitives.higher_order import control
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.ir.program import Atom, Program
from tracejit.trace.ir.regions import trip_count
from tracejit.trace.lists import split_list
from tracejit.trace.rewriter import stage
from tracejit.trace.sizes import hint, is_dynamic
from tracejit.trace.tracing.tracer import full, zeros
from tracejit.trace.types import ArrayType
from tracejit.transforms.autodiff.cotangents import (
    ZERO,
    Cotangent,
    Cotangents,
    Kinds,
    Sum,
    joined_kinds,
    kinds_of,
    pack,
    packed_types,
    unpack,
    widest,
)
from tracejit.transforms.caching import cached

_WHILE_LEVELS = 2
"""Subtotals for a loop of unknown length. Chains stay short for 2**24 steps, and then grow very slowly."""
_INDEXED_CHAIN = 1024
"""Additions to an indexed accumulator spread over its elements, so this many need no subtotal."""
_FLUSHED_PER_STEP = 16
"""The elements that a step may spend, on average, on moving an indexed accumulator into its subtotal."""


def wide_types(types: Sequence[ArrayType], bodies: Sequence[Program]) -> frozenset[ArrayType]:
    """The half-precision types whose cotangents pass through some Programs in float32.

    A carry's cotangent gathers a term at each step. One that the steps only index is left out, since a
    conversion would cost far more than they do.
    """
    narrow = [type for type in types if type.dtype in dtypes.HALF]
    largest = max(control.SMALL_ARRAY, *map(control.largest_touched, bodies)) if narrow else 0
    return frozenset(type for type in narrow if hint(type.size) <= largest)


def widened(types: Sequence[ArrayType], wide: frozenset[ArrayType]) -> list[ArrayType]:
    return [type.with_dtype(dtypes.FLOAT32) if type in wide else type for type in types]


def is_indexed(type: ArrayType, body: Program) -> bool:
    """Whether a Program may read parts of a large operand, so that its sum is best added to in place."""
    return hint(type.size) > control.SMALL_ARRAY and is_read_in_part(type, body)


def is_read_in_part(type: ArrayType, body: Program) -> bool:
    return type in _reads(body, 1)


@cached
def _reads(body: Program, while_steps: float) -> dict[ArrayType, float]:
    """How many windows a Program may read from the arrays of each type."""
    counts: dict[ArrayType, float] = collections.defaultdict(float)
    viewed: dict[Atom, ArrayType] = {}
    for equation in body.equations:
        if equation.primitive in (views.reshape, views.transpose):
            viewed[equation.outputs[0]] = viewed.get(equation.inputs[0], equation.inputs[0].type)
        elif equation.primitive in (indexing.gather, views.static_slice):
            positions = equation.inputs[1].type.size if equation.primitive is indexing.gather else 1
            counts[viewed.get(equation.inputs[0], equation.inputs[0].type)] += max(hint(positions), 1)
        for program in equation.programs():
            steps = while_steps if trip_count(equation) == math.inf else hint(trip_count(equation))
            for type, count in _reads(program, while_steps).items():
                counts[type] += count * max(steps, 1)
    return dict(counts)


class LoopSums:
    """The carries in which a transposed loop sums its consts' cotangents.

    They are the packed accumulators, which the transposed body adds to, and then a count of steps and the
    subtotals, if there are any.
    """

    def __init__(self, sums: Sequence[Sum], kinds: Kinds, body: Program, length: float) -> None:
        """`kinds` are those that one step gives. A loop of unknown `length` has infinity."""
        length = math.inf if is_dynamic(length) else length
        starts: list[Cotangent | None] = []
        self.types: list[ArrayType] = []
        self.subtotals: list[tuple[int, int]] = []
        """For each: the number of its const, and the steps after which it takes in the level below."""
        for number, (total, kind) in enumerate(zip(sums, kinds, strict=True)):
            type, period = total.type, summation.SUM_CHAIN
            indexed = kind != ZERO and is_indexed(type, body)
            start = total.take() if indexed else None
            additions = length * _reads(body, math.inf)[type] if indexed and length else 1
            dtype = summation.accumulator_dtype(type.dtype, additions)
            starts.append(start)
            self.types.append(type.with_dtype(dtype if start is None else widest(dtype, start.value.dtype)))
            if indexed:
                period = max(period, hint(type.size) // _FLUSHED_PER_STEP)
                period = max(int(period / _reads(body, 1)[type]), 1)
                # A `while` that continues a sum may be in another loop, and too short to repay a subtotal.
                if (
                    dtype != type.dtype
                    or additions <= _INDEXED_CHAIN
                    or (length == math.inf and start is not None)
                ):
                    continue
            for _ in range(_WHILE_LEVELS if length == math.inf else int(length).bit_length()):
                if kind != ZERO and period < length:
                    self.subtotals.append((number, period))
                    period *= summation.SUM_CHAIN
        self.kinds = joined_kinds(kinds, kinds_of(starts))
        self.packed = len(packed_types(self.types, self.kinds))
        self.start = pack(starts, self.kinds, self.types)
        if self.subtotals:
            self.start += [full(0, (), dtypes.INT64), *(zeros(self.types[n]) for n, _ in self.subtotals)]

    def after_step(self, accumulators: Cotangents, carries: Sequence[Array]) -> list[Array]:
        """The next carries, from those before a step and the accumulators after it."""
        if not self.subtotals:
            return pack(accumulators, self.kinds, self.types)
        count, *subtotals = carries[self.packed :]
        count = count + 1
        values = [None if x is None else x.plain() for x in accumulators] + subtotals
        below, flushes = list(range(len(accumulators))), dict[int, list[int]]()
        for place, (number, period) in enumerate(self.subtotals, len(accumulators)):
            flushes.setdefault(period, []).extend([below[number], place])
            below[number] = place
        for period, places in sorted(flushes.items()):
            flushed = _flush(count % period == 0, [values[place] for place in places])  # type: ignore[misc]
            for place, value in zip(places, flushed):
                values[place] = value
        sums = [x and Cotangent(value, x.mask, True) for x, value in zip(accumulators, values)]  # type: ignore[arg-type]
        return [*pack(sums, self.kinds, self.types), count, *values[len(sums) :]]  # type: ignore[list-item]

    def finish(self, carries: Sequence[Array]) -> Cotangents:
        packed, rest = split_list(carries, self.packed)
        sums = unpack(packed, self.kinds)
        for (number, _), subtotal in zip(self.subtotals, rest[1:]):
            if total := sums[number]:
                sums[number] = total._replace(value=add(total.value, subtotal))
        return sums


def _flush(due: Array, pairs: Sequence[Array]) -> list[Array]:
    """If it is due, add each accumulator to the subtotal that follows it, and clear it."""

    def flush(*args: Array) -> list[Array]:
        return [y for low, high in zip(args[::2], args[1::2]) for y in (zeros(low.type), add(high, low))]

    types = [x.type for x in pairs]
    branches = stage(lambda *args: args, types), stage(flush, types)
    return control.cond(convert(due, dtype=dtypes.INT64), *pairs, branches=branches)
