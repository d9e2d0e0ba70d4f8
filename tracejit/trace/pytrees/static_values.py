"""Comparing the Python values that a trace depends on."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

_EXACT = frozenset({bool, bytes, int, str, type(None)})
"""Classes whose equal values behave alike."""


def static_key(value: Any) -> tuple[Any, ...]:
    """A value as it is now. It tells apart what Python calls equal: 1, 1.0 and True, or 0.0 and -0.0."""
    cls = type(value)
    if cls in _EXACT:
        return cls, value
    if isinstance(value, float | complex):
        return cls, complex.__repr__(complex(value))
    if isinstance(value, np.generic):
        return cls, value.dtype, value.tobytes()
    if isinstance(value, tuple | list):
        return cls, *map(static_key, value)
    if isinstance(value, dict):
        return cls, *map(static_key, value), *map(static_key, value.values())
    if isinstance(value, frozenset | set):
        return cls, frozenset(map(static_key, value))
    if isinstance(value, range):
        return cls, value.start, value.stop, value.step
    options = getattr(cls, "__dataclass_params__", None)
    if options is not None and options.eq and (options.frozen or cls.__hash__ is None):
        fields = [getattr(value, field.name, None) for field in dataclasses.fields(value) if field.compare]
        return cls, value, *map(_field_key, fields)
    return cls, value


def _field_key(value: Any) -> Any:
    """A class with a `__hash__` of its own may have fields that have none."""
    key = static_key(value)
    try:
        hash(key)
    except TypeError:
        return type(value)
    return key


def hashable_key(value: Any) -> tuple[Any, ...]:
    """The `static_key` of a hashable value, whose parts need not be."""
    key = _field_key(value)
    return key if type(key) is tuple else (key, value)


def has_key(value: Any, key: tuple[Any, ...]) -> bool:
    try:
        return bool(static_key(value) == key)
    except (TypeError, ValueError):  # as from comparing arrays
        return False
