"""The user's Python values as parameters of equations."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Hashable
from typing import Any

from tracejit.trace.observation import tell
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
