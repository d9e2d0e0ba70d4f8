"""Guarding the keys of the tables that calls which were not observed could have looked into."""

from __future__ import annotations

import enum
import operator
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from tracejit.guards import readers
from tracejit.guards.kinds import is_constant

_LOWEST_ADDRESS = 1 << 32
"""A larger integer key is taken for an `id`, under which a library notes an object while it works on it."""


def is_name(key: Any) -> bool:
    """Whether a call could make this key up, with no object in hand."""
    if type(key) is tuple:
        return all(map(is_name, key))
    if type(key) is int:
        return key < _LOWEST_ADDRESS
    return is_constant(key) or issubclass(type(key), enum.Enum)


def is_frozen(cls: type) -> bool:
    params = (
        vars(base)["__dataclass_params__"] for base in cls.__mro__ if "__dataclass_params__" in vars(base)
    )
    return getattr(next(params, None), "frozen", False)


def is_within_reach(met: Mapping[int, Any], key: Any) -> bool:
    """Whether a trace could have had this key, given the classes and functions that it met, by id."""
    if type(key) is tuple:
        return all(is_within_reach(met, x) for x in key)
    if type(key) is weakref.ref:
        return id(key()) in met
    if issubclass(type(key), (type, types.FunctionType)):
        return id(key) in met
    return is_name(key) or (id(type(key)) in met and is_frozen(type(key)))


def is_member_name(name: Any) -> bool:
    """Python's own members of a class, such as `__annotations__` and `_abc_impl`, are not."""
    return type(name) is str and not name.startswith("_abc_") and not name[:1] == name[-1:] == "_"


class Entries:
    """Which of the keys that matter a dict or a set has, and the very objects that some of them give."""

    def __init__(self, table: Any, matters: Callable[[Any], bool], fixed: Mapping[Any, Any]) -> None:
        self.keys, self.matters, self.fixed = list(readers.members(table)), matters, fixed
        self.wanted = set(filter(matters, self.keys))

    def hold(self, table: Any) -> bool:
        keys = list(readers.members(table))
        if len(keys) != len(self.keys) or not all(map(operator.is_, keys, self.keys)):
            if set(filter(self.matters, keys)) != self.wanted:
                return False
            self.keys = keys
        return not self.fixed or all(map(operator.is_, map(table.get, self.fixed), self.fixed.values()))
