"""Reads of tracked arrays. An operand becomes an input; an array whose values Python saw is compared."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

import numpy as np

from tracejit.guards import readers
from tracejit.guards.checks import Comparison
from tracejit.guards.kinds import Kind, is_array_class
from tracejit.guards.record import BaseRecord
from tracejit.trace.array import Concrete

_MAX_OPTION_SIZE = 64
"""An array of up to this size that a transform is given may be an option, such as a list of axes."""


@dataclasses.dataclass
class TrackedOperand:
    """An Array that stands for a tracked array."""

    array: Concrete
    guard: int


class ArrayRecord(BaseRecord):
    def __init__(self) -> None:
        super().__init__()
        self.snapshots: dict[int, bytes | None] = {}
        """By guard, the arrays whose values were read. None for one that cannot change."""
        self.operands: dict[int, TrackedOperand] = {}
        """By id, the copies of tracked NumPy arrays and the variants of tracked Arrays."""
        self.narrowed: dict[int, tuple[np.ndarray, int]] = {}
        self.expected_copies: dict[int, bool] = {}
        """By guard, the NumPy arrays passed to the package and not yet copied, and whether as operands."""
        self.same_objects: set[int] = set()

    def guard_of(self, array: Any) -> int | None:
        if id(array) in self.operands:
            return self.operands[id(array)].guard
        return self.narrowed[id(array)][1] if id(array) in self.narrowed else self.tracked.get(id(array))

    def require_identity(self, value: Any) -> None:
        """Guard a tracked object's identity, where its class alone would otherwise be checked."""
        number = self.tracked.get(id(value))
        if (
            number is not None
            and number not in self.same_objects
            and self.guards[number].test is not Comparison.SAME
        ):
            self.same_objects.add(number)
            self.require(readers.ITSELF, number, None, value)

    def depend_on_values(self, array: Any) -> None:
        number = self.guard_of(array)
        if number is None or number in self.snapshots:
            return
        array = self.values[number]
        kind = self.kinds[type(array)]
        if kind is Kind.NUMPY and array.dtype == object:
            for item in array.flat:
                self.track(item)
        if kind is Kind.ARRAY or (kind is Kind.NUMPY and readers.is_read_only(array)):
            self.snapshots[number] = None
            self.require_identity(array)
            if kind is Kind.NUMPY:
                self.require(readers.READ_ONLY, number, None)
        elif kind is Kind.NUMPY or (
            kind not in (Kind.INSTANCE, Kind.CONSTANT) and is_array_class(type(array))
        ):
            self.snapshots[number] = None
            with contextlib.suppress(Exception):  # another library's array may refuse, as one on a GPU does
                if kind is Kind.NUMPY or not readers.is_read_only(np.asarray(array)):
                    self.snapshots[number] = np.asarray(array).tobytes()

    def can_borrow(self, array: np.ndarray) -> bool:
        return self.guard_of(array) is not None and not readers.is_read_only(array)

    def expect_copy(self, number: int, is_operand: bool) -> None:
        """If the package does not copy an array that it is given, it has read the values."""
        if is_operand and self.expected_copies.get(number):
            self.depend_on_values(self.values[number])
        self.expected_copies[number] = is_operand or self.expected_copies.get(number, False)

    def note_copy(self, array: np.ndarray, copy: Concrete) -> None:
        if (number := self.guard_of(array)) is not None:
            self.expected_copies.pop(number, None)
            self.operands[id(copy)] = TrackedOperand(copy, number)
            if type(array) is not np.ndarray or type(copy) is not Concrete or not array.dtype.isnative:
                self.depend_on_values(array)  # compiled code cannot use its memory

    def note_variant(self, original: Any, variant: Any) -> None:
        if (number := self.guard_of(original)) is None:
            return
        if isinstance(variant, np.ndarray):
            self.narrowed[id(variant)] = variant, number
        else:
            self.operands[id(variant)] = TrackedOperand(variant, number)

    def guard_array_values(self) -> None:
        """Guard the values that were read, now that the trace has ended."""
        for number, is_operand in self.expected_copies.items():
            if is_operand or self.values[number].size <= _MAX_OPTION_SIZE:
                self.depend_on_values(self.values[number])
        copied = {operand.guard for operand in self.operands.values()}
        for number, before in self.snapshots.items():
            if before is None:
                continue
            array = self.values[number]
            if not readers.BYTES.read(array, before):  # the trace wrote to it
                if number not in copied and (np.size(array) == 1 or np.asarray(array).dtype.kind in "iu"):
                    continue  # a counter, which would fail its guard at every call
                before = np.asarray(array).tobytes()
            self.require(readers.BYTES, number, before)
