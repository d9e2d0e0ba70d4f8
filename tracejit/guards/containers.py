"""Reads from containers, including all that native code could read through one."""

from __future__ import annotations

import functools
import gc
import types
from typing import Any

from tracejit.guards import readers
from tracejit.guards.arrays import ArrayRecord
from tracejit.guards.checks import Comparison
from tracejit.guards.kinds import CONTAINERS, INERT, Kind, are_constants, compares_by_value
from tracejit.guards.readers import MISSING, members

_VIEWS: Any = (type({}.keys()), type({}.values()), type({}.items()), types.MappingProxyType)
_ITERATOR_MODULES = ("builtins", "itertools", "collections", "_collections")
_MAX_SEPARATE_GUARDS = 16
"""A dict of up to this many constants gets a guard for each, so that a log can name the one that changed."""


def _is_unmoved(sequence: Any, before: list[Any], position: int) -> bool:
    return 0 <= position < len(before) and readers.INDEX.read(sequence, position) is before[position]


class ContainerRecord(ArrayRecord):
    """Its methods take any object, and guard nothing for one that the trace made."""

    def __init__(self) -> None:
        super().__init__()
        self.fully_read: set[tuple[int, str]] = set()
        """(guard, which parts) for the tracked objects that have been read whole."""
        self.exposed_generators: set[int] = set()
        self.defaulted: dict[tuple[int, Any], int] = {}
        """The items that a dict with a default may have made when they were read, and the dict's guard."""

    def _is_first(self, number: int, way: str) -> bool:
        is_first = (number, way) not in self.fully_read
        self.fully_read.add((number, way))
        return is_first

    def _is_key(self, key: Any) -> bool:
        if type(key) in (str, int):
            return True
        self.expose(key)
        try:
            hash(key)
        except TypeError:
            return False
        return True

    def item(self, container: Any, key: Any) -> None:
        if type(container) is types.MappingProxyType:
            container = self._viewed(container)
        number, kind = self.tracked.get(id(container)), self.kinds[type(container)]
        if kind is Kind.DICT:
            if not self._is_key(key) or number is None:
                return
            if self.read(readers.ITEM, number, key) is MISSING and hasattr(type(container), "__missing__"):
                self.write(readers.ITEM, number, key)
                self.defaulted[id(container), key] = number
        elif kind is Kind.SEQUENCE:
            before = self.mutated.get(id(container))
            if type(key) is not int or (before is not None and not _is_unmoved(container, before, key)):
                self.expose(key)
                self.iterate(container)
            elif number is not None:
                self.read(readers.INDEX, number, key)
        elif kind is not Kind.INSTANCE:
            self.expose(container)
            self.expose(key)

    def set_item(self, container: Any, key: Any, value: Any = MISSING) -> None:
        number, kind = self.tracked.get(id(container)), self.kinds[type(container)]
        if kind in (Kind.DICT, Kind.SET):
            if self._is_key(key) and number is not None:
                self.write(readers.ITEM, number, key, value if kind is Kind.DICT else MISSING)
                if self.defaulted.pop((id(container), key), None) is not None:
                    self.counters.add((id(container), key))
        elif kind is Kind.SEQUENCE:
            self.expose(key)
            self.mutate(container)
            if type(key) is slice:
                self.iterate(value)
        elif kind is not Kind.INSTANCE:
            for part in (container, key, value):
                self.expose(part)

    def contains(self, container: Any, key: Any) -> None:
        if type(container) in (_VIEWS[0], types.MappingProxyType):
            container = self._viewed(container)
        number, kind = self.tracked.get(id(container)), self.kinds[type(container)]
        if kind in (Kind.DICT, Kind.SET):
            if self._is_key(key) and number is not None:
                self.read(readers.CONTAINS, number, key)
        elif kind is not Kind.INSTANCE:
            self.expose(container)
            self.expose(key)

    def read_length(self, container: Any, reader: readers.GuardReader = readers.LENGTH) -> None:
        """Read a container's length, or whether it has any."""
        if type(container) in _VIEWS:
            container = self._viewed(container)
        if (number := self.tracked.get(id(container))) is None:
            return
        kind = self.kinds[type(container)]
        if kind is Kind.SEQUENCE and id(container) in self.mutated:
            if self._is_first(number, "length"):
                self.add(readers.LENGTH, number, None, len(self.mutated[id(container)]))
        elif kind in CONTAINERS:
            self.read(reader, number)
        elif reader is readers.TRUTH or kind is not Kind.NUMPY:
            self.depend_on_values(container)

    def mutate(self, container: Any) -> None:
        """A container is about to change, in places that are not known."""
        if id(container) in self.tracked and id(container) not in self.mutated:
            is_sequence = self.kinds[type(container)] is Kind.SEQUENCE
            self.mutated[id(container)] = list(members(container)) if is_sequence else None

    def _viewed(self, view: Any) -> Any:
        (viewed,) = gc.get_referents(view)
        if id(view) in self.tracked:
            self.track(viewed)
        return viewed

    def iterate(self, container: Any, values: bool = False) -> None:
        """Read a container's items, but nothing inside them. Of a dict, the keys and perhaps `values`."""
        if type(container) in _VIEWS or issubclass(type(container), _VIEWS[:3]):
            return self.iterate(self._viewed(container), values or not isinstance(container, _VIEWS[::3]))
        if (number := self.tracked.get(id(container))) is None:
            return None
        kind = self.kinds[type(container)]
        if kind not in CONTAINERS:
            return self.depend_on_values(container)
        if kind is Kind.SEQUENCE:
            return self._read_sequence(number, container)
        if self._is_first(number, "keys"):
            self.require(readers.MEMBERS, number, keys := list(members(container)))
            for key in () if are_constants(keys) else keys:
                self.track(key)
        if values and kind is Kind.DICT and self._is_first(number, "values"):
            held = list(dict.values(container))
            if len(held) > _MAX_SEPARATE_GUARDS and are_constants(held):
                self.require(readers.VALUES, number, held)
            else:
                for key in list(members(container)):
                    self.read(readers.ITEM, number, key)
        return None

    def _read_sequence(self, number: int, sequence: Any) -> None:
        """Guard what it held before the trace changed it, since the trace may undo its change."""
        before = self.mutated.get(id(sequence))
        was_tested = any((number, reader, None) in self.latest for reader in (readers.LENGTH, readers.TRUTH))
        if before == [] and was_tested:
            for position, value in enumerate(members(sequence)):  # it was filled on first use
                if (number, readers.INDEX, position) not in self.latest and type(value) not in INERT:
                    self.latest[number, readers.INDEX, position] = len(self.guards)
                    self.rereads.add(self.add(readers.INDEX, number, position, value))
        if not self._is_first(number, "items"):
            return
        held = list(members(sequence)) if before is None else before
        if are_constants(held):
            self.require(readers.MEMBERS, number, held)
            return
        self.add(readers.LENGTH, number, None, len(held))
        for position, value in enumerate(held):
            if (number, readers.INDEX, position) not in self.latest:
                self.latest[number, readers.INDEX, position] = self.add(
                    readers.INDEX, number, position, value
                )

    def _contents(self, value: Any, kind: str) -> list[Any]:
        """What native code reaches through a value, now read."""
        cls = type(value)
        if kind in CONTAINERS:
            if id(value) in self.tracked:
                self.iterate(value, values=True)
            if cls is list or cls is tuple:
                return list(value)
            return [*members(value), *(dict.values(value) if kind is Kind.DICT else ())]
        if cls is slice:
            return [value.start, value.stop, value.step]
        if issubclass(cls, _VIEWS):
            return [self._viewed(value)]
        if cls is types.BuiltinMethodType and not issubclass(type(value.__self__), types.ModuleType):
            return [value.__self__]
        if cls is types.GeneratorType:
            self.exposed_generators.add(id(value.gi_frame))
        elif cls is functools.partial or (hasattr(cls, "__next__") and cls.__module__ in _ITERATOR_MODULES):
            return gc.get_referents(value)
        return []

    def _reachable(self, value: Any, way: str) -> list[Any]:
        """The objects in nested containers. With a `way`, a tracked container is entered only once for it."""
        found, pending, seen = [], [value], set()
        while pending:
            value = pending.pop()
            if type(value) in INERT or id(value) in seen:
                continue
            seen.add(id(value))
            number, kind = self.tracked.get(id(value)), self.kinds[type(value)]
            found.append(value)
            if number is None or not way or id(value) in self.mutated or self._is_first(number, way):
                contents = self._contents(value, kind)
                if not INERT.issuperset(map(type, contents)):
                    pending += contents
        return found

    def expose(self, value: Any, may_change: bool = False) -> None:
        """Native code gets a value: it can read containers and arrays, and compare other objects."""
        for part in () if type(value) in INERT else self._reachable(value, "exposed"):
            if id(part) not in self.tracked:
                continue
            if self.kinds[type(part)] in CONTAINERS:
                if may_change and part is value:
                    self.mutate(part)
            elif type(part) is types.SimpleNamespace:
                self.expose(self.read(readers.NAMESPACE, self.tracked[id(part)], object.__getattribute__))
            else:
                self.depend_on_values(part)
                self.depend_on_equality(part)

    def read_defaults(self) -> None:
        for (_, key), number in self.defaulted.items():
            self.read(readers.ITEM, number, key)

    def depend_on_equality(self, value: Any) -> None:
        number = self.tracked[id(value)]
        if self.kinds[type(value)] is Kind.INSTANCE and self._is_first(number, "compared"):
            self.require(readers.ITSELF, number, None, value)
            if compares_by_value(type(value)):
                self.guards[-1].test = Comparison.EQUAL
