"""Whether anything *open* can be reached from a value.

An open object is a tracked one that can change, and so is guarded only in the places that were seen to be
read. Others are *closed*, if need be by guarding more than was read: tuples and frozen instances whole, and
of a library's own data its small arrays, its attributes and the entries that a call could look up. The
user's data stays open. The extra guards are speculative: if one fails, the next trace makes none.
"""

from __future__ import annotations

import enum
import functools
import gc
import inspect
import types
import weakref
from collections.abc import Collection
from typing import Any

import numpy as np

from tracejit.guards import readers
from tracejit.guards.checks import ROOTS
from tracejit.guards.kinds import (
    CONTAINERS,
    INERT,
    SUPPORT,
    Kind,
    is_installed,
    is_installed_namespace,
    is_mutable_class,
    is_own_class,
)
from tracejit.guards.objects import ObjectRecord, class_namespace
from tracejit.guards.tables import Entries, is_frozen, is_member_name, is_name, is_within_reach

_STATELESS = (
    *(object, property, staticmethod, classmethod, type(readers.MISSING), types.FunctionType),
    *(
        type(np.shape),
        np.ufunc,
        inspect.Signature,
        types.UnionType,
        types.MemberDescriptorType,
        types.GetSetDescriptorType,
    ),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType),
)
_EMPTY: tuple[Any, ...] = ((), [], {}, {}.items(), {}.values())
_ITERATORS = frozenset(type(iter(x)) for x in _EMPTY) | {enumerate, zip}
_MAY_HAVE_MEMBERS = (Kind.INSTANCE, *CONTAINERS)
_PLAIN = (tuple, list, dict)
_COMPARED_BYTES = 4096
_COMPARED_ITEMS = 256
"""A library's larger arrays and tables stay open, since each call would pay to compare them."""


def _is_sentinel(instance: Any) -> bool:
    """Whether it has no state, and so is only ever compared."""
    held = [x for x in gc.get_referents(instance) if x is not type(instance)]
    return {dict}.issuperset(map(type, held)) and not any(held)


class Reach:
    def __init__(self, record: ObjectRecord) -> None:
        self.record = record
        self.simple: set[Any] = {*INERT, *_STATELESS}
        """Classes whose instances are closed with no look inside."""
        self.closed: dict[int, Any] = {}
        """By id. Holding them keeps their ids from being reused."""
        self.adopted: set[int] = set()
        """The closed objects that are a library's own, and can change."""
        self._open: dict[int, Any] = {}
        self._made: list[int] = []
        """The closed instances that the trace made."""
        self._tables: dict[int, int] = {}
        """By guard, the adopted dicts and sets, and their lengths when they were first met."""
        self._classes: dict[int, type] = {}

    def forget(self, holder: Any) -> bool:
        """Something open was returned, or put into `holder`. Returns whether that is a library's own."""
        while self._made:
            self.closed.pop(self._made.pop(), None)
        if id(holder) not in self.adopted:
            return False
        self.closed.clear()
        self.adopted.clear()
        self._open[id(holder)] = holder
        return True

    def is_closed(self, value: Any) -> bool:
        record, simple, closed = self.record, self.simple, self.closed
        if type(value) in simple or id(value) in closed:
            return True
        found: dict[int, tuple[Any, Any]] = {id(value): (value, None)}  # what the walk has met, and in what
        pending = [value]
        parts: Collection[Any] | None
        for item in pending:
            kind, number, count = record.kinds[type(item)], record.tracked.get(id(item)), len(record.guards)
            if id(item) in self._open:
                parts = None
            elif issubclass(type(item), type):
                parts = self._class_data(item)
            elif number is None:
                parts = self._parts(item, kind)
            else:
                parts = self._read_whole(item, kind, number)
            if len(record.guards) > count:
                record.speculative.update(range(count, len(record.guards)))
            if parts is None:
                while item is not None:
                    if id(item) in record.tracked or record.kinds[type(item)] is Kind.INSTANCE:
                        self._open[id(item)] = item
                    item = found[id(item)][1]
                return False
            for part in (
                (*parts, type(item)) if kind in _MAY_HAVE_MEMBERS and type(item) not in _PLAIN else parts
            ):
                if type(part) not in simple and id(part) not in closed and id(part) not in found:
                    found[id(part)] = part, item
                    pending.append(part)
        for item in pending:
            if id(item) in record.tracked or issubclass(type(item), type):
                closed[id(item)] = item
            elif record.kinds[type(item)] is Kind.INSTANCE:
                closed[id(item)] = item
                self._made.append(id(item))
        return True

    def _class_data(self, cls: type) -> list[Any]:
        """The attributes that a class has or inherits, now guarded, but for methods and Python's own."""
        record, found = self.record, []
        for base in filter(is_mutable_class, cls.__mro__):
            self._classes[id(base)] = base
            for name, value in list(class_namespace(base).items()):
                if self._is_data(value) and is_member_name(name):
                    found.append(record.inherited(cls, name))
        return found

    def _is_data(self, member: Any) -> bool:
        cls = type(member)
        is_holder = issubclass(cls, (type, functools.partial))
        return is_holder or self.record.kinds[cls] not in (Kind.OPAQUE, Kind.VALUE)

    def guard_keys(self) -> None:
        """Guard what could have been looked up and missed, now that all that the trace met is known.

        A table that the trace added to or took from is the library's bookkeeping, and is left out.
        """
        record, count = self.record, len(self.record.guards)
        held = (x for x in record.values if type(x) is types.FunctionType or issubclass(type(x), type))
        met = {id(x): x for x in (*record.kinds, *self.simple, *held)} | self._classes
        matters = functools.partial(is_within_reach, met)
        scratch = {
            holder
            for holder, key in record.written
            if record.tracked.get(holder) in self._tables
            and not readers.CONTAINS.read(record.values[record.tracked[holder]], key)
        }
        for number, length in self._tables.items():
            table = record.values[number]
            if id(table) in scratch or readers.LENGTH.read(table, None) != length:
                continue
            record.require(readers.ENTRIES, number, entries := Entries(table, matters, {}))
            for key in entries.wanted if issubclass(type(table), dict) else ():
                if not is_name(key):
                    record.expose_attributes(record.read(readers.ITEM, number, key))
        for cls in self._classes.values():
            space = class_namespace(cls)
            fixed = {name: x for name, x in space.items() if is_member_name(name) and not self._is_data(x)}
            owner: Any = record.track(space, cls.__name__)
            record.require(readers.ENTRIES, owner, Entries(space, is_member_name, fixed))
        record.speculative.update(range(count, len(record.guards)))

    def _parts(self, value: Any, kind: str) -> Collection[Any] | None:
        """What can be reached from a value in one step. None if that cannot be told."""
        cls = type(value)
        if cls is tuple or cls is list:
            return value
        if kind is Kind.INSTANCE:
            fields = self.record.fields(value)
            is_plain = (
                len(fields) == 1 and type(fields[0]) is dict and id(fields[0]) not in self.record.tracked
            )
            return fields[0].values() if is_plain else fields
        if kind in CONTAINERS:
            return [*readers.members(value), *(dict.values(value) if kind is Kind.DICT else ())]
        if kind is Kind.NUMPY:
            return [value.base]
        if cls is types.MethodType or cls is types.BuiltinFunctionType:
            return () if issubclass(type(value.__self__), types.ModuleType) else [value.__self__]
        if issubclass(cls, functools.partial):
            return [value.func, *value.args, *value.keywords.values()]
        if cls in _ITERATORS:
            return gc.get_referents(value)
        if cls is slice:
            return value.start, value.stop, value.step
        if issubclass(cls, weakref.ref):
            return [weakref.ref.__call__(value)]
        is_own = is_own_class(cls) or cls.__module__.partition(".")[0] in (
            "optree",
            "re",
            "typing",
        )
        if kind is Kind.CONSTANT or is_own or issubclass(cls, (enum.Enum, types.GenericAlias)):
            self.simple.add(cls)
            return ()
        return None

    def _library_of(self, number: int) -> str | None:
        """The installed package from whose globals or classes the trace reached it, if there is one."""
        guards = self.record.guards
        while guards[number].owner != ROOTS:
            reader, number = guards[number].reader, guards[number].owner
            holder = self.record.values[number]
            if (
                reader is readers.FIELD
                and type(holder) is types.FunctionType
                and is_installed(holder.__globals__)
            ):
                return str(holder.__module__).partition(".")[0]  # a default argument
        root = self.record.values[number]
        if guards[number].reader is not readers.CONSTANT or not is_installed_namespace(root):
            return None
        return str(root.get("__name__" if "__builtins__" in root else "__module__")).partition(".")[0]

    def _read_whole(self, value: Any, kind: str, number: int) -> Collection[Any] | None:
        """Guard a tracked object so that it is closed, and return its parts. None if it stays open."""
        cls, record = type(value), self.record
        if issubclass(cls, tuple | frozenset):
            record.iterate(value)
            return self._parts(value, kind)
        if kind is Kind.INSTANCE and (is_frozen(cls) or _is_sentinel(value)):
            space = record.namespace(value)
            if space is None:
                return record.fields(value)
            record.iterate(space, values=True)
            return [
                x for field in record.fields(value) for x in (field.values() if field is space else [field])
            ]
        if cls is types.MappingProxyType and not value:  # as a dataclass's field has for its metadata
            record.read_length(value)
            return ()
        if kind not in (*CONTAINERS, Kind.INSTANCE, Kind.NUMPY):
            return None if cls in _ITERATORS else self._parts(value, kind)
        if (library := self._library_of(number)) is None:
            return None
        if kind is Kind.NUMPY:
            if value.nbytes > _COMPARED_BYTES:
                return None
            record.depend_on_values(value)
            return ()
        self.adopted.add(id(value))
        if kind is Kind.INSTANCE:
            return record.fields(value)
        parts = list(readers.members(value))
        length, parts = len(parts), parts if kind is Kind.SEQUENCE else list(filter(is_name, parts))
        if len(parts) > _COMPARED_ITEMS:
            return None
        if kind is Kind.SEQUENCE:
            record.iterate(value)
        else:
            if library not in SUPPORT:  # Python's and NumPy's tables are caches, which grow at any time
                self._tables.setdefault(number, length)
            parts = [record.read(readers.ITEM, number, name) for name in parts] if kind is Kind.DICT else []
        record.mutate(value)  # calls that are not observed may change it
        return parts
