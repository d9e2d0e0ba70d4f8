"""The reads that a guard repeats. Each takes an object and a key, and changes nothing."""

from __future__ import annotations

import collections
import dataclasses
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tracejit.trace.pytrees.static_values import has_key, static_key

MISSING: Any = type("Missing", (), {"__repr__": lambda self: "nothing"})()
"""What reading an absent item, attribute or variable gives."""

_BASES: tuple[Any, ...] = (collections.OrderedDict, dict, list, tuple, set, frozenset, collections.deque)
_PLAIN = frozenset(_BASES)


@dataclasses.dataclass(frozen=True, eq=False)
class GuardReader:
    read: Callable[[Any, Any], Any]
    source: str = ""
    """The same as an expression of {0} and {1}, if that is faster. It may raise in place of `MISSING`."""
    whole: bool = False
    """Whether it reads all of a container or an array, and not one place."""


def container_base(value: Any) -> Any:
    """The built-in class whose methods read a container. Those of a subclass could do anything."""
    if (cls := type(value)) in _PLAIN:
        return cls
    return next(base for base in _BASES if issubclass(type(value), base))


def members(container: Any) -> Iterator[Any]:
    """The items of a sequence or a set, or the keys of a dict."""
    return container_base(container).__iter__(container)


def _index(sequence: Any, position: int) -> Any:
    try:
        return container_base(sequence).__getitem__(sequence, position)
    except IndexError:
        return MISSING


def _cell(cell: Any, _: None) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _slot(owner: Any, descriptor: Any) -> Any:
    try:
        return descriptor.__get__(owner)
    except AttributeError:
        return MISSING


def _are_same(now: list[Any], before: list[Any]) -> bool:
    if len(now) != len(before):
        return False
    return all(map(operator.is_, now, before)) or has_key(now, static_key(before))


def _has_bytes(array: Any, before: bytes) -> bool:
    array = np.asarray(array)
    if array.flags.c_contiguous and array.dtype.kind in "biufc":
        return array.nbytes == len(before) and before.startswith(array)  # with no copy
    return array.tobytes() == before


def is_read_only(array: np.ndarray, _: None = None) -> bool:
    """Whether nothing can write to it: neither it, nor an array or a buffer that it views and others hold."""
    if array.flags.writeable:
        return False
    while isinstance(array.base, np.ndarray):
        if array.base.flags.writeable and sys.getrefcount(array.base) > 2:
            return False
        array = array.base
    owner = array.base.obj if isinstance(array.base, memoryview) else array.base
    try:
        return memoryview(owner).readonly  # type: ignore[arg-type]
    except TypeError:  # it has its own memory, or an Array's
        return True


CONSTANT = GuardReader(lambda roots, value: value, "{1}")
ROOT = GuardReader(operator.getitem)
ITSELF = GuardReader(lambda value, _: value, "{0}")
ITEM = GuardReader(lambda mapping, key: dict.get(mapping, key, MISSING))
INDEX = GuardReader(_index)
CELL = GuardReader(_cell, "{0}.cell_contents")
SLOT = GuardReader(_slot)
FIELD = GuardReader(getattr)
"""An attribute that a built-in class computes."""
NAMESPACE = GuardReader(lambda owner, descriptor: descriptor(owner, "__dict__"))
CONTEXT = GuardReader(lambda variable, _: variable.get(MISSING))
CALL = GuardReader(lambda function, call: function(*call[0], **dict(call[1])))
CONTAINS = GuardReader(lambda container, key: container_base(container).__contains__(container, key))
LENGTH = GuardReader(lambda container, _: container_base(container).__len__(container), whole=True)
TRUTH = GuardReader(lambda container, _: container_base(container).__len__(container) > 0, whole=True)
MEMBERS = GuardReader(lambda container, before: _are_same(list(members(container)), before), whole=True)
VALUES = GuardReader(lambda mapping, before: _are_same(list(dict.values(mapping)), before), whole=True)
ENTRIES = GuardReader(lambda table, entries: entries.hold(table), whole=True)
LAYOUT = GuardReader(
    lambda x, layout: (x.shape, x.dtype) == layout, "(({0}.shape, {0}.dtype) == {1})", whole=True
)
ARRAY_TYPE = GuardReader(
    lambda x, spec: (x.type, x.weakness) == spec, "(({0}.type, {0}.weakness) == {1})", whole=True
)
BYTES = GuardReader(_has_bytes, whole=True)
UNCHANGED = GuardReader(has_key, whole=True)
READ_ONLY = GuardReader(is_read_only)
