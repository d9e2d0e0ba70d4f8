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


@dataclasses.dataclass(frozen=True, eq=False)
class Reader:
    read: Callable[[Any, Any], Any]
    source: str = ""
    """The same as an expression of {0} and {1}, if that is faster. It may raise in place of `MISSING`."""
    whole: bool = False
    """Whether it reads all of a container or an array, and not one place."""


def container_base(value: Any) -> Any:
    """The built-in class whose methods read a container. Those of a subclass could do anything."""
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
    """Whether nothing can write to it: neither it, nor an array that it views and something else holds."""
    if array.flags.writeable:
        return False
    while isinstance(array.base, np.ndarray):
        if array.base.flags.writeable and sys.getrefcount(array.base) > 2:
            return False
        array = array.base
    return True


CONSTANT = Reader(lambda roots, value: value, "{1}")
ROOT = Reader(operator.getitem)
ITSELF = Reader(lambda value, _: value, "{0}")
ITEM = Reader(lambda mapping, key: dict.get(mapping, key, MISSING))
INDEX = Reader(_index)
CELL = Reader(_cell, "{0}.cell_contents")
SLOT = Reader(_slot)
FIELD = Reader(getattr)
"""An attribute that a built-in class computes."""
NAMESPACE = Reader(lambda owner, descriptor: descriptor(owner, "__dict__"))
CONTEXT = Reader(lambda variable, _: variable.get(MISSING))
CALL = Reader(lambda function, call: function(*call[0], **dict(call[1])))
CONTAINS = Reader(lambda container, key: container_base(container).__contains__(container, key))
LENGTH = Reader(lambda container, _: container_base(container).__len__(container), whole=True)
TRUTH = Reader(lambda container, _: container_base(container).__len__(container) > 0, whole=True)
MEMBERS = Reader(lambda container, before: _are_same(list(members(container)), before), whole=True)
VALUES = Reader(lambda mapping, before: _are_same(list(dict.values(mapping)), before), whole=True)
LAYOUT = Reader(lambda x, layout: (x.shape, x.dtype) == layout, "(({0}.shape, {0}.dtype) == {1})", whole=True)
ARRAY_TYPE = Reader(
    lambda x, spec: (x.type, x.weakness) == spec, "(({0}.type, {0}.weakness) == {1})", whole=True
)
BYTES = Reader(_has_bytes, whole=True)
UNCHANGED = Reader(has_key, whole=True)
READ_ONLY = Reader(is_read_only)
