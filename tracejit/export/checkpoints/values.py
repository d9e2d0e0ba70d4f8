"""Python's plain values as JSON data. Unlike a Program's parameters, they can name no function or class."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.execution.serialization import Unstorable
from tracejit.trace import dtypes

OMITTED = {"omitted": None}
_EXACT_INTEGERS = 2**53
"""Other readers of JSON round larger ones, and Python refuses to print very large ones in decimal."""
_DTYPES = {dtypes.name(dtype): dtype for dtype in dtypes.ANY}


def encode(x: Any, partial: bool = False) -> Any:
    """None, bools, ints and strings stay, a tuple is a list, and the rest is {kind: content}.

    Anything else raises Unstorable, or if `partial` becomes OMITTED.
    """
    if isinstance(x, enum.Enum) and x.name is not None:
        return {"enum": x.name}
    if isinstance(x, np.generic) and x.dtype.kind in "biufcSU":
        x = x.item()
    if x is None or isinstance(x, bool | str):
        return x
    if isinstance(x, int):
        return int(x) if abs(x) <= _EXACT_INTEGERS else {"int": hex(x)}
    if isinstance(x, float):
        return {"float": x.hex()}
    if isinstance(x, complex):
        return {"complex": [x.real.hex(), x.imag.hex()]}
    if isinstance(x, bytes):
        return {"bytes": x.hex()}
    if isinstance(x, np.dtype) and x in dtypes.ANY:
        return {"dtype": dtypes.name(x)}
    if isinstance(x, tuple):
        return [encode(item, partial) for item in x]
    if type(x) in (list, dict):
        return {type(x).__name__: encode(tuple(x.items() if type(x) is dict else x), partial)}
    if partial:
        return OMITTED
    raise Unstorable(x)


def decode(data: Any) -> Any:
    """An enum's member becomes its name, and what was omitted None."""
    if isinstance(data, list):
        return tuple(map(decode, data))
    if not isinstance(data, dict):
        return data
    ((kind, content),) = data.items()
    return _READERS[kind](content)


_READERS: dict[str, Callable[[Any], Any]] = {
    "bytes": bytes.fromhex,
    "complex": lambda parts: complex(*map(float.fromhex, parts)),
    "dict": lambda items: dict(decode(items)),
    "dtype": _DTYPES.__getitem__,
    "enum": str,
    "float": float.fromhex,
    "int": lambda digits: int(digits, 16),
    "list": lambda items: list(decode(items)),
    "omitted": lambda _: None,
}
