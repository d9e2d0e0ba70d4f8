"""Checking thousands of guards at once, by comparing the words of memory that they depend on.

A trace through a library reads a few thousand of its globals and its classes' members, which almost never
change. Each lies in a dict, whose version CPython counts, or in one word of an object.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.guards import readers
from tracejit.guards.bytecode import WORD, words
from tracejit.guards.checks import Comparison, Guard, Guards
from tracejit.guards.kinds import are_constants, is_installed_namespace
from tracejit.trace.array import Array

_MEMORY = np.frombuffer(words, np.uintp, offset=WORD)
"""All but the word at address 0, which NumPy would take for no memory."""
_HAS_VERSIONS = sys.version_info < (3, 13)
_CLASS, _VERSION, _DICT = 1, 3, -3
"""Positions in any object, in a dict, and ahead of an instance whose `__dict__` CPython manages."""
_MANAGED_DICT = 1 << 4
"""CPython's Py_TPFLAGS_MANAGED_DICT."""
_WATCHED_BYTES = 1024
_WHOLE = (readers.MEMBERS, readers.VALUES)
_ON_CONTAINERS = (
    *_WHOLE,
    readers.ENTRIES,
    readers.ITEM,
    readers.INDEX,
    readers.CONTAINS,
    readers.LENGTH,
    readers.TRUTH,
)


def _positions(guard: Guard, owner: Any, value: Any) -> Sequence[int] | None:
    """The words that must change before a guard reads another value. None if they are not known."""
    start, reader, cls = id(owner) // WORD, guard.reader, type(owner)
    if reader is readers.ITSELF:
        return []
    if reader in _ON_CONTAINERS:
        if cls is dict and _HAS_VERSIONS and (reader not in _WHOLE or are_constants(guard.key)):
            return [start + _VERSION]
        return [] if issubclass(cls, tuple | frozenset) else None
    if reader is readers.BYTES and cls is np.ndarray and owner.flags.c_contiguous:
        first, size = owner.ctypes.data, owner.nbytes
        is_whole = not first % WORD and not size % WORD and size <= _WATCHED_BYTES
        return range(first // WORD, (first + size) // WORD) if is_whole else None
    if reader is readers.SLOT and issubclass(cls, tuple):
        return []
    is_slot = reader is readers.SLOT and type(guard.key) is types.MemberDescriptorType
    is_field = reader is readers.FIELD and cls is types.FunctionType
    if is_slot or is_field or reader in (readers.CELL, readers.NAMESPACE):
        first = start + (_DICT if cls.__flags__ & _MANAGED_DICT else 0)
        return [n for n in range(first, start + cls.__basicsize__ // WORD) if words[n] == id(value)] or None
    return None


class Watch:
    """The guards that are expected to read the very objects that they read now."""

    def __init__(self, guards: Guards, values: Sequence[Any]) -> None:
        self.guards = guards
        self.values: dict[int, Any] = {}
        """By number, what those guards read. Holding it keeps the watched memory alive."""
        self.unwatched: list[tuple[Any, ...]] = []
        """(Number, how to read it, from what, the key, the value) for those that no word stands for."""
        self.readers: dict[int, list[int]] = {}
        """The guards that depend on each word."""
        self.sets: dict[int, list[Any]] = {}
        """By id: a set, which has no version, a copy of it, and the guards that read from it."""
        in_library: set[int] = set()
        for number, (guard, value) in enumerate(zip(guards.guards, values)):
            if guard.reader is readers.CONSTANT:
                self.values[number] = value
                if is_installed_namespace(value):
                    in_library.add(number)
            elif guard.owner in self.values and self._can_expect(number, value, guard.owner in in_library):
                self._add(number, value)
                if guard.owner in in_library:
                    in_library.add(number)
        self.positions = np.array(list(self.readers), np.intp) - 1
        self.snapshot = b""
        """Empty, so that the first check reads everything: another thread may have changed it by now."""

    def _can_expect(self, number: int, value: Any, in_library: bool) -> bool:
        """The user's own data is left out, since holding it would keep it alive after it was replaced."""
        guard = self.guards.guards[number]
        if number in self.guards.volatile or guard.reader in (readers.CALL, readers.CONTEXT):
            return False
        if guard.test is Comparison.ALIAS:
            return guard.expected in self.values
        return guard.test is not Comparison.TYPE or (in_library and not isinstance(value, Array))

    def _add(self, number: int, value: Any) -> None:
        guard = self.guards.guards[number]
        self.values[number] = value
        owner = self.values[guard.owner]
        if (positions := _positions(guard, owner, value)) is None:
            if type(owner) is set and guard.reader in (readers.CONTAINS, readers.ENTRIES):
                self.sets.setdefault(id(owner), [owner, None, []])[2].append(number)
            else:
                self.unwatched.append((number, guard.reader.read, owner, guard.key, value))
        for position in [*(positions or ()), *[id(value) // WORD + _CLASS] * (guard.test is Comparison.TYPE)]:
            self.readers.setdefault(position, []).append(number)

    def _reads_the_same(self, number: int) -> bool:
        guard, before = self.guards.guards[number], self.values[number]
        value = guard.reader.read(self.values[guard.owner], guard.key)
        if value is before and (guard.test is not Comparison.TYPE or type(value) is guard.expected):
            return True
        self.guards.volatile.add(number)
        return False

    def holds(self) -> bool:
        """If not, the guards must be checked one by one. A new Watch will leave out all that changed."""
        now, holds = _MEMORY.take(self.positions), True
        if now.tobytes() != self.snapshot:
            changed = (
                self.positions[now != np.frombuffer(self.snapshot, np.uintp)]
                if self.snapshot
                else self.positions
            )
            for position in changed.tolist():
                for number in self.readers[position + 1]:
                    holds &= self._reads_the_same(number)
            if holds:
                self.snapshot = now.tobytes()
        for entry in self.sets.values():
            if entry[0] != entry[1]:
                copy = entry[0].copy()
                is_same = all([self._reads_the_same(number) for number in entry[2]])
                entry[1], holds = copy if is_same else None, holds and is_same
        for number, read, owner, key, value in self.unwatched:
            if read(owner, key) is not value:
                self.guards.volatile.add(number)
                holds = False
        return holds
