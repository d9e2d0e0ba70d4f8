"""Leaving out the calls of a library's functions that could only repeat reads which are already guarded.

Libraries such as Equinox run a million instructions in one trace, nearly all in a few small functions. After
its first call such a function is not observed, if nothing open (see `reach.py`) can be reached from its
arguments, its closure, its globals or its arguments' classes. One that looks things up in a library's own
data is observed once for each signature. If something open comes within reach later, as a result or by being
stored, the frames that were left out are observed from there on. The user's own code is always observed.
"""

from __future__ import annotations

import dis
import inspect
import types
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import Any

from tracejit.guards import readers
from tracejit.guards.bytecode import decode, first_variable, objects, variable_names
from tracejit.guards.kinds import is_installed, is_mutable_class
from tracejit.guards.objects import ObjectRecord, find_in_classes
from tracejit.guards.reach import Reach
from tracejit.guards.readers import MISSING

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_LOAD_GLOBAL = dis.opmap["LOAD_GLOBAL"]
_BY_STRING = frozenset({"__dict__", "attrgetter", "getattr", "hasattr", "vars"})
_CHANGES_GLOBALS = frozenset(dis.opmap[name] for name in ("STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME"))


class _Function:
    """What is known of one code object, in one trace."""

    __slots__ = ("arguments", "cells", "free", "has_state", "is_guarded", "signatures")

    def __init__(self, code: CodeType) -> None:
        names = variable_names(code)
        packed = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
        self.arguments = code.co_argcount + code.co_kwonlyargcount + packed
        self.cells = list(map(names.index, code.co_cellvars))
        self.free = list(enumerate(names))[len(names) - len(code.co_freevars) :]
        self.signatures: dict[tuple[Any, ...], bool] = {}
        """For those that were seen: whether their calls may be left out."""
        self.is_guarded = False
        """Whether all the globals that it names are."""
        self.has_state = False
        """It can reach a library's data, or a module, where an argument might pick what it reads."""


class Repeats:
    def __init__(self, record: ObjectRecord) -> None:
        self.record, self.reach = record, Reach(record)
        self.functions: dict[int, _Function | None] = {}
        """By the code's id. None for code that is always observed."""
        self.left_out: set[int] = set()
        """The code of the calls that were left out."""
        self._codes: list[CodeType] = []
        self._cells: dict[int, Any] = {}
        """By id, what the guarded variables of closures hold."""

    def add(self, frame: FrameType) -> None:
        """A code object runs for the first time."""
        code, is_function = frame.f_code, frame.f_code.co_flags & inspect.CO_OPTIMIZED
        is_candidate = is_function and not code.co_flags & _RESUMABLE and is_installed(frame.f_globals)
        self.functions[id(code)] = _Function(code) if is_candidate and self.record.speculates else None
        self._codes.append(code)

    def note_open(self, holder: Any) -> None:
        """Something open was returned, or put into `holder`."""
        if self.reach.forget(holder):
            for function in filter(None, self.functions.values()):
                function.is_guarded, function.signatures = False, {}

    def covers(self, function: _Function, frame: FrameType) -> bool:
        """Whether a call that is starting can go unobserved."""
        base, record, reach = first_variable(frame), self.record, self.reach
        values = objects[base : base + function.arguments]
        for number in function.cells:
            if number < function.arguments:
                values[number] = readers.CELL.read(values[number], None)
        for number, name in function.free:
            value = readers.CELL.read(cell := objects[base + number], None)
            if id(cell) in record.new_cells or self._cells.get(id(cell), self) is value:
                values.append(value)
            else:
                self._cells[id(cell)] = value
                count = len(record.guards)
                values.append(record.read(readers.CELL, record.track(cell, name)))  # type: ignore[arg-type]
                if len(record.guards) > count:
                    record.speculative.update(range(count, len(record.guards)))
        signature: list[Any] = []
        for value in values:
            cls = type(value)
            if function.has_state and (cls is str or cls is int):
                signature.append(value)
            elif cls in reach.simple:
                signature.append(cls)
            elif id(value) in reach.closed or reach.is_closed(value):
                signature.append(id(value) if id(value) in reach.adopted or issubclass(cls, type) else cls)
            else:
                return False
        key, known = tuple(signature), function.signatures
        if not known.get(key):
            if key in known:
                return False
            count = len(record.guards)
            known[key] = self._guard_names(function, frame, values)
            record.speculative.update(range(count, len(record.guards)))
            if not known[key] or function.has_state:
                return False
        for number in function.cells:
            record.new_cells.add(id(objects[base + number]))
        return True

    def _guard_names(self, function: _Function, frame: FrameType, values: Iterable[Any]) -> bool:
        """Guard all that the code names, on any path, in its globals and in its arguments' classes."""
        code = frame.f_code
        function.is_guarded = function.is_guarded or self._guard_globals(function, frame)
        if not function.is_guarded:
            self.functions[id(code)] = None
            return False
        self.left_out.add(id(code))
        function.has_state |= any(id(x) in self.reach.adopted for x in values)
        classes = {x if issubclass(type(x), type) else type(x) for x in values}
        return all(self._guard_members(cls, code) for cls in classes if is_mutable_class(cls))

    def _guard_members(self, cls: type, code: CodeType) -> bool:
        """Python's own tables in a class, such as `__annotations__`, are taken not to change."""
        names = [
            name
            for name in (*code.co_names, code.co_name)
            if find_in_classes(cls.__mro__, name) is not MISSING
        ]
        members = [(name, self.record.inherited(cls, name)) for name in names]
        return all(name.endswith("__") or self.reach.is_closed(member) for name, member in members)

    def _guard_globals(self, function: _Function, frame: FrameType) -> bool:
        code, record = frame.f_code, self.record
        instructions = decode(code).values()
        if not _CHANGES_GLOBALS.isdisjoint(x.opcode for x in instructions):
            return False
        names = {code.co_names[x.argument >> 1]: None for x in instructions if x.opcode == _LOAD_GLOBAL}
        pending, modules = [(frame.f_globals, name) for name in names], set()
        is_dynamic = not _BY_STRING.isdisjoint(code.co_names)
        function.has_state |= "globals" in names
        for space, name in pending:
            value = record.variable(space, name)
            if value is MISSING:
                record.variable(frame.f_builtins, name)
            elif issubclass(type(value), type):
                function.has_state |= is_dynamic and is_mutable_class(value)
                if is_mutable_class(value) and not self._guard_members(value, code):
                    return False
            elif issubclass(type(value), types.ModuleType):
                members = {} if id(value) in modules else record.module_members(value)
                modules.add(id(value))
                function.has_state |= is_dynamic and bool(members)
                pending += [(members, name) for name in code.co_names if name in members]
            elif not self.reach.is_closed(value):
                return False
            function.has_state |= id(value) in self.reach.adopted
        return True
