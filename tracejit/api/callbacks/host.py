"""Packing a call of Python code into the flat, hashable form that the `callback` primitive takes."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tracejit.api.arguments import is_array_like
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.lists import Flags, drop_where, keep_where, merge_lists
from tracejit.trace.observation import tell
from tracejit.trace.pytrees import pytree
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.pytrees.static_values import hashable_key


def _identity(value: Any) -> Hashable:
    """Equal for values that will always behave alike, such as a lambda that each trace makes anew."""
    if isinstance(value, types.FunctionType):
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        shared = (value.__code__, value.__globals__, *(value.__closure__ or ()), *defaults)
        return types.FunctionType, *map(id, shared)
    if type(value) is functools.partial:
        parts = (value.func, *value.args, *value.keywords.values())
        return functools.partial, tuple(value.keywords), *map(_identity, parts)
    try:
        hash(value)
    except TypeError:
        return id(value)
    return hashable_key(value)


@dataclasses.dataclass(frozen=True, repr=False)
class Held:
    """Any Python value as part of a Program. A Program that is equal finds the code already compiled."""

    value: Any = dataclasses.field(compare=False)
    identity: Hashable

    @staticmethod
    def of(value: Any) -> Held:
        tell("depend_on_identity", value)
        return Held(value, _identity(value))

    def __repr__(self) -> str:
        return getattr(self.value, "__name__", None) or type(self.value).__name__


@dataclasses.dataclass(frozen=True)
class Packing:
    """All of a call's (args, kwargs) but the arrays."""

    structure: PyTreeDef
    is_array: Flags
    others: tuple[Held, ...]

    def rebuild(self, arrays: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return pytree.unflatten(
            self.structure, merge_lists(self.is_array, arrays, [x.value for x in self.others])
        )

    def on_host(self, arrays: Sequence[np.ndarray]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Keys stay Arrays, since NumPy can do nothing with them."""
        return self.rebuild([Concrete(x) if x.dtype == dtypes.KEY else x for x in arrays])


def pack(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Array], Packing]:
    """The arrays and numbers among these arguments. Other leaves, such as strings, stay as they are."""
    leaves, structure = pytree.flatten((tuple(args), kwargs))
    flags = tuple(map(is_array_like, leaves))
    packing = Packing(structure, flags, tuple(map(Held.of, drop_where(leaves, flags))))
    return [to_input(x, name) for x in keep_where(leaves, flags)], packing
