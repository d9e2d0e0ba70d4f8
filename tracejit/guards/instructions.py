"""The handlers that note what each bytecode instruction reads."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from tracejit.guards import readers
from tracejit.guards.bytecode import EMPTY, objects, words
from tracejit.guards.calls import record_call
from tracejit.guards.kinds import INERT, Kind, is_constant
from tracejit.guards.objects import ObjectRecord
from tracejit.guards.readers import MISSING
from tracejit.trace.array import Array
from tracejit.trace.tracing.state import Variable

HandlerSite = tuple[Callable[["Activation", int, Any], None], int, Any]
"""An instruction's handler, the top of its stack counted from the first variable, and its argument."""

_NO_OFFSETS = range(0)
_MEMOIZED = type(functools.cache(len))


class Activation:
    """An observed frame. A handler runs before its instruction, and is told where the stack's top is."""

    __slots__ = ("base", "frame", "guarded_globals", "memoized", "native_call", "record", "sites")

    def __init__(
        self, record: ObjectRecord, frame: FrameType, sites: dict[int, HandlerSite], base: int
    ) -> None:
        self.record, self.frame, self.sites, self.base = record, frame, sites, base
        self.guarded_globals = record.guarded_globals[id(frame.f_globals)]
        self.native_call = _NO_OFFSETS
        """The offsets of its latest call of native code that sees what the functions it calls return."""
        self.memoized: tuple[Any, Any, int] | None = None
        """A call of a `functools.cache` function that is under way, and the offset after it."""

    def load_global(self, top: int, name: str) -> None:
        if name not in self.guarded_globals:
            self.guarded_globals.add(name)
            if self.record.variable(self.frame.f_globals, name) is MISSING:
                self.record.variable(self.frame.f_builtins, name)

    def store_global(self, top: int, name: str) -> None:
        self.record.track(self.frame.f_globals)
        self.record.set_item(self.frame.f_globals, name, objects[top])

    def delete_global(self, top: int, name: str) -> None:
        self.record.track(self.frame.f_globals)
        self.record.set_item(self.frame.f_globals, name)

    def load_cell(self, top: int, variable: tuple[int, str]) -> None:
        cell, record = objects[self.base + variable[0]], self.record
        if id(cell) not in record.new_cells:
            record.read(readers.CELL, record.track(cell, variable[1]))  # type: ignore[arg-type]

    def store_cell(self, top: int, variable: tuple[int, str]) -> None:
        cell, record = objects[self.base + variable[0]], self.record
        record.note_store(objects[top], cell)
        if id(cell) not in record.new_cells:
            record.write(readers.CELL, record.track(cell, variable[1]), None, objects[top])  # type: ignore[arg-type]

    def make_function(self, top: int, cells: list[int]) -> None:
        """The trace made this frame's cells. An inlined comprehension can make them at any time."""
        for number in cells:
            if words[self.base + number] >= EMPTY and type(objects[self.base + number]) is types.CellType:
                self.record.new_cells.add(id(objects[self.base + number]))

    def load_attribute(self, top: int, name: str) -> None:
        owner = objects[top]
        if type(owner) not in INERT and id(owner) not in self.record.own_modules:
            self.record.attribute(owner, name)

    def load_super_attribute(self, top: int, name: str) -> None:
        self.record.super_attribute(objects[top - 1], objects[top], name)

    def store_attribute(self, top: int, name: str) -> None:
        self.record.note_store(objects[top - 1], objects[top])
        self.record.set_attribute(objects[top], name, objects[top - 1])

    def delete_attribute(self, top: int, name: str) -> None:
        self.record.set_attribute(objects[top], name)

    def import_module(self, top: int, name: str) -> None:
        if objects[top - 1] == 0 and name in sys.modules:
            self.record.track(sys.modules, "sys.modules")
            self.record.item(sys.modules, name)

    def load_item(self, top: int, _: Any) -> None:
        container, key = objects[top - 1], objects[top]
        if not issubclass(type(container), (Array, Variable)):
            self.record.item(container, key)
        elif type(key) not in INERT:
            self.record.pass_to_package(key, is_operand=True)

    def load_slice(self, top: int, _: Any) -> None:
        self.record.item(objects[top - 2], slice(objects[top - 1], objects[top]))

    def store_item(self, top: int, _: Any) -> None:
        self._store(objects[top - 1], objects[top], objects[top - 2])

    def store_slice(self, top: int, _: Any) -> None:
        self._store(objects[top - 2], slice(objects[top - 1], objects[top]), objects[top - 3])

    def _store(self, container: Any, key: Any, value: Any) -> None:
        if issubclass(type(container), Variable):
            self.record.pass_to_package((key, value), is_operand=True)
        else:
            self.record.note_store(value, container)
            self.record.set_item(container, key, value)

    def delete_item(self, top: int, _: Any) -> None:
        self.record.set_item(objects[top - 1], objects[top])

    def contains(self, top: int, _: Any) -> None:
        self.record.contains(objects[top], objects[top - 1])

    def test(self, top: int, _: Any) -> None:
        if type(value := objects[top]) not in INERT:
            self.record.read_length(value, readers.TRUTH)

    def iterate(self, top: int, _: Any) -> None:
        self.record.iterate(objects[top])

    def merge(self, top: int, _: Any) -> None:
        self.record.iterate(objects[top], values=True)

    def expose(self, top: int, _: Any) -> None:
        self.record.expose(objects[top])

    def expose_second(self, top: int, _: Any) -> None:
        self.record.expose(objects[top - 1])

    def match_class(self, top: int, _: Any) -> None:
        subject, names = objects[top - 2], getattr(objects[top - 1], "__match_args__", ())
        for name in (*names, *objects[top]):
            self.record.attribute(subject, name)

    def match_keys(self, top: int, _: Any) -> None:
        for key in objects[top]:
            self.record.item(objects[top - 1], key)

    def compare_identity(self, top: int, _: Any) -> None:
        first, second = objects[top - 1], objects[top]
        if (
            type(first) is type(second) and self.frame.f_code.co_name != "__eq__"
        ):  # there `is` only saves time
            self.record.require_identity(first)
            self.record.require_identity(second)

    def operate(self, top: int, symbol: str) -> None:
        first, second, record = objects[top - 1], objects[top], self.record
        if type(first) in INERT and type(second) in INERT:
            return
        kind, is_update = record.kinds[type(first)], symbol.endswith("=")
        if issubclass(type(first), Array) or (issubclass(type(second), Array) and kind is not Kind.INSTANCE):
            if is_update:
                record.expose(first)
            for operand in (first, second):
                if type(operand) is np.ndarray and id(operand) in record.tracked:
                    record.expect_copy(record.tracked[id(operand)], is_operand=True)
                else:
                    record.pass_to_package(operand, is_operand=True)
        elif kind is Kind.SEQUENCE and record.kinds[type(second)] is not Kind.NUMPY and symbol[0] in "+*":
            if is_update:
                record.note_store(second, first)
            (record.mutate if is_update and type(first) is not tuple else record.iterate)(first)
            record.iterate(second)
        elif kind is not Kind.INSTANCE or symbol == "compare" or hasattr(type(first), "__array__"):
            if is_update and kind is Kind.DICT:
                record.note_store(second, first)
            record.expose(first, may_change=is_update)
            record.expose(second)

    def call(self, top: int, argument: tuple[int, range]) -> None:
        """The callee and `self` come in either order, and one of them may be an empty slot."""
        count, offsets = argument
        first = top - count - 1
        if words[first] < EMPTY:
            args = objects[first + 1 : top + 1]
        elif words[first + 1] < EMPTY:
            args = [objects[first], *objects[first + 2 : top + 1]]
        else:
            args = objects[first : top + 1]
        callee = args.pop(0)
        if type(callee) is not types.FunctionType or not INERT.issuperset(map(type, args)):
            self._call(callee, args, offsets)

    def call_with_keywords(self, top: int, argument: tuple[int, range]) -> None:
        self.call(top - 1, argument)

    def call_unpacking(self, top: int, argument: tuple[int, range]) -> None:
        count, offsets = argument
        callee, given, *rest = [objects[n] for n in range(top - count - 1, top + 1) if words[n] >= EMPTY]
        self.record.iterate(given)
        if self.record.kinds[type(given)] is Kind.SEQUENCE:
            args = list(readers.members(given))
        else:
            args = [given] * 3  # whichever argument the callee looks at, it comes from here
            self.record.expose(given)
        for keywords in rest:
            self.record.iterate(keywords, values=True)
            args += dict.values(keywords) if isinstance(keywords, dict) else ()
        self._call(callee, args, offsets)

    def _call(self, callee: Any, args: list[Any], offsets: range) -> None:
        if callee is globals:
            self.record.track(self.frame.f_globals)
        elif type(callee) is _MEMOIZED:
            self.memoized = callee, args, offsets.stop
        if record_call(self.record, callee, args) and type(callee) is not _MEMOIZED:
            self.native_call = offsets

    def after_call(self, top: int, argument: tuple[Any, ...]) -> None:
        """Track what a `functools.cache` function returned, since later calls get the same object."""
        offset, is_positional, handler, own_argument = argument
        if self.memoized is not None:
            (callee, args, after), self.memoized = self.memoized, None
            if after == offset and id(callee) in self.record.tracked:
                if is_positional and is_constant(tuple(args)):
                    self.record.note_result(callee, tuple(args), objects[top])
                else:
                    self.record.track(objects[top])
        if handler is not None:
            handler(self, top, own_argument)
