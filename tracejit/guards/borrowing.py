"""The captured arrays of a cached trace, which each call takes from where the trace found them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.guards.kinds import Kind
from tracejit.guards.recording import RecordedReads, Traced
from tracejit.primitives.elementwise import convert
from tracejit.primitives.views import transpose
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.dtypes import Weakness
from tracejit.trace.observation import recordings, tell
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.trace.tracing.tracer import current_trace
from tracejit.trace.types import ArrayType

_NO_DATA = np.empty(0)


class Borrowed:
    """A captured value that a guard reads at each call."""

    def __init__(self, guard: int, weakness: Weakness, order: tuple[int, ...] | None = None) -> None:
        self.guard, self.weakness, self.order = guard, weakness, order
        """`order` transposes a NumPy array into the order of its memory."""
        self.last: tuple[Any, Any, Any] = None, None, None
        """The latest NumPy array, its strides, and an Array that shares its memory."""

    def take(self, value: Any) -> Array:
        """An operand for one call. Inside a trace it is a copy, since the trace may outlive the call."""
        if type(value) is not np.ndarray:
            return value if value.weakness == self.weakness else value.with_weak_type(self.weakness)
        if current_trace.get() is None:
            return self.borrow(value)
        view = value if self.order is None else value.transpose(self.order)
        if recordings and view is not value:
            tell("note_variant", value, view)
        return to_array(view, "jit").with_weak_type(self.weakness)

    def borrow(self, array: np.ndarray) -> Concrete:
        last, strides, operand = self.last
        if array is not last or array.strides != strides:
            view = array.view() if self.order is None else array.transpose(self.order)
            operand = Concrete(view, None, self.weakness).pin()
            if operand.owner is view:  # otherwise it is a copy, and for this call only
                self.last = array, array.strides, operand
        return operand


def _memory_order(array: np.ndarray) -> tuple[int, ...] | None:
    """The permutation that makes a transposed array contiguous, if there is one."""
    order = tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
    return order if not array.flags.c_contiguous and array.transpose(order).flags.c_contiguous else None


def _placeholder(type: ArrayType) -> Concrete:
    """An array with no data, so that a trace keeps alive neither a copy nor an array that was replaced."""
    x = Concrete(_NO_DATA, type)
    x.delete()
    return x


def _in_memory_order(traced: Traced, sources: Sequence[Array | Borrowed]) -> Traced:
    """The trace, with a Program that takes the borrowed arrays as they lie in memory."""
    program, types = traced.program, [x.type for x in traced.captured]
    orders = [source.order if isinstance(source, Borrowed) else None for source in sources]
    if not any(orders) and types == program.input_types[: len(types)]:
        return traced

    def adapt(*args: Array) -> list[Array]:
        operands = list(args)
        for number, (order, wanted) in enumerate(zip(orders, program.input_types)):
            if order:
                inverse = tuple(map(order.index, range(len(order))))
                operands[number] = transpose(operands[number], permutation=inverse)
            if operands[number].dtype != wanted.dtype:
                operands[number] = convert(operands[number], dtype=wanted.dtype)
        return evaluate(program, operands)

    return dataclasses.replace(traced, program=stage(adapt, types + program.input_types[len(types) :]))


def borrow_captures(traced: Traced, reading: RecordedReads) -> tuple[Traced, list[Array | Borrowed]]:
    """Where each captured value comes from. Those that the trace made, or computed with, stay as they are."""
    record, captured = reading.record, list(traced.captured)
    sources: list[Array | Borrowed] = list(captured)
    for position, x in enumerate(captured):
        number = record.guard_of(x)
        if number not in reading.numbers or number in record.snapshots:
            continue
        value = record.values[number]
        if record.kinds[type(value)] not in (Kind.ARRAY, Kind.NUMPY):
            continue
        order = _memory_order(value) if type(value) is np.ndarray else None
        sources[position] = Borrowed(reading.numbers[number], x.weakness, order)
        if order is not None:
            value = value.transpose(order)
        captured[position] = _placeholder(x.type if x is value else ArrayType(value.shape, value.dtype))
    return _in_memory_order(dataclasses.replace(traced, captured=captured), sources), sources


def captured_values(sources: Sequence[Array | Borrowed], values: Sequence[Any]) -> list[Array]:
    """The captured values of a call whose guards read `values`."""
    return [x.take(values[x.guard]) if isinstance(x, Borrowed) else x for x in sources]
