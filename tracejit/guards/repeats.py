"""Leaving out the calls of a library's functions that could only repeat reads which are already guarded.

Libraries such as Equinox run a million instructions in one trace, nearly all in a few small functions. Such a
call is not observed if one with the same classes and strings for arguments has been, and nothing *open* can
be reached from its arguments, its closure, its globals or its arguments' classes. An open object is a tracked
one that can change, and so is guarded only in the places that were seen to be read. If one comes within reach
later, as a result or by being stored, the frames that were left out are observed from there on.

A library's private globals, such as its caches, are not counted as open. The first call with each signature
guards what it reads from them, and their entries that have strings for keys are all guarded.
"""

from __future__ import annotations

import dis
import functools
import gc
import inspect
import types
from collections.abc import Collection, Iterable
from types import CodeType, FrameType
from typing import Any

from tracejit.guards import readers
from tracejit.guards.bytecode import decode, first_variable, objects, variable_names
from tracejit.guards.kinds import CONTAINERS, INERT, Kind, is_installed, is_mutable_class, is_own_class
from tracejit.guards.objects import ObjectRecord, find_in_classes
from tracejit.guards.readers import MISSING

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_LOAD_GLOBAL = dis.opmap["LOAD_GLOBAL"]
_CHANGES_GLOBALS = frozenset(dis.opmap[name] for name in ("STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME"))
_CLOSED_KINDS = (Kind.CONSTANT, Kind.ARRAY)
_DEFINITIONS = (type, types.FunctionType, types.GenericAlias, types.UnionType, types.MethodDescriptorType)
_DEEPEST = 32
"""Anything that is nested deeper counts as open, which also ends the walk around a circle."""


def _is_frozen(cls: type) -> bool:
    return getattr(find_in_classes(cls.__mro__, "__dataclass_params__"), "frozen", False)


class _Function:
    """What is known of one code object, in one trace."""

    __slots__ = ("arguments", "cells", "code", "free", "reads_private", "signatures")

    def __init__(self, code: CodeType) -> None:
        names = variable_names(code)
        packed = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
        self.code, self.arguments = code, code.co_argcount + code.co_kwonlyargcount + packed
        self.reads_private = any(name.startswith("_") for name in code.co_names)
        self.cells = list(map(names.index, code.co_cellvars))
        self.free = range(len(names) - len(code.co_freevars), len(names))
        self.signatures: dict[tuple[Any, ...], bool | None] = {}
        """For those that were seen: whether their calls may be left out, or None until one is repeated."""


class Repeats:
    def __init__(self, record: ObjectRecord) -> None:
        self.record = record
        self.functions: dict[int, _Function | None] = {}
        """By the code's id. None for code that is always observed."""
        self.left_out: set[int] = set()
        """The code of the calls that were left out."""
        self.closed: dict[int, Any] = {}
        """By id, instances from which nothing open can be reached."""
        self.open: set[int] = set()
        """The tracked objects from which something open can be."""
        self.private: dict[int, Any] = {}
        self.trusts_private = True
        self._made: list[int] = []
        """Those of the closed ones that the trace made, and may still change."""
        self.definitions: set[type] = set(INERT)
        """Classes whose instances are closed without a look inside."""
        self._codes: list[CodeType] = []

    def add(self, frame: FrameType) -> None:
        """A code object runs for the first time."""
        code = frame.f_code
        is_candidate = is_installed(frame.f_globals) and not code.co_flags & _RESUMABLE
        self.functions[id(code)] = (
            _Function(code) if is_candidate and code.co_flags & inspect.CO_OPTIMIZED else None
        )
        self._codes.append(code)

    def covers(self, function: _Function, frame: FrameType) -> bool:
        """Whether a call that is starting can go unobserved."""
        base, record, simple = first_variable(frame), self.record, self.definitions
        values = objects[base : base + function.arguments]
        for number in function.cells:
            if number < function.arguments:
                values[number] = readers.CELL.read(values[number], None)
        for number in function.free:
            if id(cell := objects[base + number]) in record.new_cells:
                values.append(readers.CELL.read(cell, None))
            else:
                values.append(
                    record.read(readers.CELL, record.track(cell, variable_names(function.code)[number]))
                )  # type: ignore[arg-type]
        signature, private = [], self.private
        for value in values:
            cls = type(value)
            if cls not in simple and id(value) not in self.closed and not self.is_closed(value):
                return False
            if cls is str or (cls is int and function.reads_private):
                signature.append(value)
            else:
                signature.append(id(value) if issubclass(cls, type) or id(value) in private else cls)
        key, known = tuple(signature), function.signatures
        if not known.get(key):
            if known.get(key, False) is None:
                known[key] = self._guard_names(frame, values)
            if not known.setdefault(key, None):
                return False
        for number in function.cells:
            record.new_cells.add(id(objects[base + number]))
        return True

    def _guard_names(self, frame: FrameType, values: Iterable[Any]) -> bool:
        """Guard all that the code names, on any path, in its globals and in its arguments' classes."""
        code = frame.f_code
        if id(code) not in self.left_out and not self._guard_globals(frame):
            self.functions[id(code)] = None
            return False
        self.left_out.add(id(code))
        classes = {x if issubclass(type(x), type) else type(x) for x in values}
        return all(self._guard_members(cls, code) for cls in classes if is_mutable_class(cls))

    def _guard_members(self, cls: type, code: CodeType) -> bool:
        """Python's own tables in a class, such as `__annotations__`, are taken not to change."""
        names = [name for name in code.co_names if find_in_classes(cls.__mro__, name) is not MISSING]
        return all(self.is_closed(self.record.inherited(cls, name)) or name.endswith("__") for name in names)

    def _guard_globals(self, frame: FrameType) -> bool:
        code, record = frame.f_code, self.record
        instructions = decode(code).values()
        if not _CHANGES_GLOBALS.isdisjoint(x.opcode for x in instructions):
            return False
        names = [code.co_names[x.argument >> 1] for x in instructions if x.opcode == _LOAD_GLOBAL]
        pending = [(frame.f_globals if name in frame.f_globals else frame.f_builtins, name) for name in names]
        seen = set()
        for space, name in pending:
            is_private = name.startswith("_") and self.trusts_private and is_installed(space)
            if not is_private and record.kinds[type(space.get(name))] in (Kind.DICT, Kind.NUMPY):
                return False  # before it is guarded for nothing
            record.variable(frame.f_globals if space is frame.f_builtins else space, name)
            if issubclass(type(value := record.variable(space, name)), type):
                if is_mutable_class(value) and not self._guard_members(value, code):
                    return False
            elif issubclass(type(value), types.ModuleType) and id(value) not in seen:
                seen.add(id(value))
                members = record.module_members(value)
                pending += [(members, name) for name in code.co_names if name in members]
            elif not self.is_closed(value) and not (is_private and self._adopt(value)):
                return False
        return True

    def _adopt(self, value: Any) -> bool:
        """Count a library's private object as closed, unless it holds numbers that could change unseen."""
        record = self.record
        kind = record.kinds[type(value)]
        if id(value) in self.private or self.is_closed(value):
            return True
        if kind is not Kind.INSTANCE and kind not in CONTAINERS:
            return False
        self.private[id(value)] = value
        if kind is Kind.INSTANCE:
            parts = record.fields(value)
        elif kind is Kind.DICT:
            names = [key for key in readers.members(value) if type(key) is str]
            parts = [record.read(readers.ITEM, record.tracked[id(value)], name) for name in names]
        else:
            parts = [x for x in readers.members(value) if id(x) in record.tracked]
        if not all(map(self._adopt, parts)):
            del self.private[id(value)]
            return False
        if kind is not Kind.INSTANCE:
            record.mutate(value)  # calls that are left out may change it
        self.closed[id(value)] = value
        self.open.discard(id(value))
        return True

    def note_open(self, holder: Any) -> None:
        """Something open was put into `holder`, or returned. It may now be inside what was found closed."""
        while self._made:
            self.closed.pop(self._made.pop(), None)
        if id(holder) in self.private:
            self.trusts_private, self.closed, self.private = False, {}, {}
            self.functions = dict.fromkeys(self.functions)

    def is_closed(self, value: Any, depth: int = 0) -> bool:
        """Whether nothing open can be reached from a value. It reads all of what cannot change."""
        cls, record = type(value), self.record
        if cls in self.definitions or id(value) in self.closed:
            return True
        is_tracked = id(value) in record.tracked
        if is_tracked and id(value) in self.open:
            return False
        parts, simple = self._parts(value, cls) if depth < _DEEPEST else None, self.definitions
        if parts is None or not (
            simple.issuperset(map(type, parts))
            or all(type(x) in simple or self.is_closed(x, depth + 1) for x in parts)
        ):
            if is_tracked:
                self.open.add(id(value))
            return False
        if is_tracked or record.kinds[cls] is Kind.INSTANCE:
            self.closed[id(value)] = value
            if not is_tracked:
                self._made.append(id(value))
        return True

    def _is_sentinel(self, instance: Any) -> bool:
        """Whether it has no state, and so is only ever compared."""
        return all(x is type(instance) or (type(x) is dict and not x) for x in gc.get_referents(instance))

    def _parts(self, value: Any, cls: Any) -> Collection[Any] | None:
        """What can be reached from a value in one step. None if it is open, or if that cannot be told."""
        record = self.record
        kind, is_tracked = record.kinds[cls], id(value) in record.tracked
        if cls is tuple or cls is list or kind is Kind.SEQUENCE or kind is Kind.SET:
            if is_tracked and not issubclass(cls, tuple | frozenset):
                return None
            if is_tracked:
                record.iterate(value)
            return value if cls is tuple or cls is list else list(readers.members(value))
        if kind is Kind.DICT:
            return None if is_tracked else [*dict.keys(value), *dict.values(value)]
        if kind is Kind.INSTANCE:
            if is_tracked and not _is_frozen(cls) and not self._is_sentinel(value):
                return None
            fields = record.fields(value)
            if (
                is_tracked
                and fields
                and type(space := fields[0]) is dict
                and space is record.namespace(value)
            ):
                record.iterate(space, values=True)
                return [*space.values(), *fields[1:]]
            if len(fields) == 1 and type(fields[0]) is dict and id(fields[0]) not in record.tracked:
                return fields[0].values()
            return fields
        if kind is Kind.NUMPY:
            return None if is_tracked or id(value.base) in record.tracked else ()
        if cls is types.MethodType or cls is types.BuiltinFunctionType:
            return () if issubclass(type(value.__self__), types.ModuleType) else [value.__self__]
        if cls is functools.partial:
            return [value.func, *value.args, *value.keywords.values()]
        if cls is slice:
            return value.start, value.stop, value.step
        is_own = is_own_class(cls) or cls.__module__.startswith("optree")
        if kind in _CLOSED_KINDS or is_own or issubclass(cls, _DEFINITIONS) or cls in _STATELESS:
            self.definitions.add(cls)
            return ()
        return None


_STATELESS = frozenset(
    {
        object,
        property,
        staticmethod,
        classmethod,
        types.MemberDescriptorType,
        types.GetSetDescriptorType,
        types.WrapperDescriptorType,
        type(MISSING),
    }
)
