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
_CLASS, _VERSION = 1, 3
"""Positions in any object, and in a dict."""
_IN_CONTAINER = (readers.ITEM, readers.INDEX, readers.CONTAINS, readers.LENGTH, readers.TRUTH)
_WHOLE = (readers.MEMBERS, readers.VALUES)


def _positions(guard: Guard, owner: Any, value: Any) -> list[int] | None:
    """The words that must change before a guard reads another value. None if they are not known."""
    start, reader, cls = id(owner) // WORD, guard.reader, type(owner)
    if reader is readers.ITSELF:
        return []
    if reader is readers.ENTRIES:
        return [start + _VERSION] if cls is dict and _HAS_VERSIONS else None
    if reader in _IN_CONTAINER or reader in _WHOLE:
        if cls is dict and _HAS_VERSIONS and (reader in _IN_CONTAINER or are_constants(guard.key)):
            return [start + _VERSION]
        return [] if cls in (tuple, frozenset) and reader in _IN_CONTAINER else None
    is_slot = reader is readers.SLOT and type(guard.key) is types.MemberDescriptorType
    if is_slot or reader is readers.CELL or (reader is readers.FIELD and cls is types.FunctionType):
        return [
            n for n in range(start + 2, start + cls.__basicsize__ // WORD) if words[n] == id(value)
        ] or None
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
        if (positions := _positions(guard, self.values[guard.owner], value)) is None:
            self.unwatched.append((number, guard.reader.read, self.values[guard.owner], guard.key, value))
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
        for number, read, owner, key, value in self.unwatched:
            if read(owner, key) is not value:
                self.guards.volatile.add(number)
                holds = False
        return holds
