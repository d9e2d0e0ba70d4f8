"""The exceptions of failed checks, as status codes and formats for C's `snprintf`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tracejit.debug import CheckFailure
from tracejit.export.c.interface import Status
from tracejit.primitives.higher_order.callbacks import Raiser
from tracejit.runtime.host_functions import HostFunction
from tracejit.runtime.native.executable import HostEntry
from tracejit.trace.errors import located

_MARK = "\0"


class Failure(NamedTuple):
    status: Status
    format: str
    values: list[tuple[int, np.dtype]]
    """For each conversion in the format, the number of the check's operand that it shows, and its dtype."""


class _Placeholder:
    """Stands for an operand while a message is made, and leaves its number there between two marks."""

    def __init__(self, number: int) -> None:
        self.number = number

    def item(self) -> _Placeholder:
        return self

    def __str__(self) -> str:
        return f"{_MARK}{self.number}{_MARK}"


def _innermost(raiser: Any) -> Raiser:
    """A check among complex values is wrapped in another."""
    return _innermost(raiser.make.unwrapped()) if isinstance(raiser.make, HostFunction) else raiser


def _users_check(check: CheckFailure, placeholders: list[_Placeholder]) -> Exception:
    """`debug.check` has Python's formats, so its values follow the message and do not fill it."""
    place = f" (at flat index {placeholders.pop()})" if check.shape else ""
    values = f" (with {', '.join(map(str, placeholders))})" if placeholders else ""
    return located(
        ValueError, f"debug.check: {check.message.replace(_MARK, ' ')}{values}{place}", check.source
    )


def _conversion(dtype: np.dtype) -> str:
    if dtype.kind in "biu":
        return "%lld" if dtype.kind == "i" else "%llu"
    return "%.15g" if dtype.itemsize == 8 else "%.7g"


def failure_of(host: HostEntry) -> Failure:
    raiser, placeholders = _innermost(host.function), list(map(_Placeholder, range(len(host.arguments))))
    make = raiser.make
    error = (
        _users_check(make, placeholders)
        if isinstance(make, CheckFailure)
        else make(*placeholders, *raiser.details)
    )
    text = str(error)
    if source := getattr(error, "source", None):
        text = text.replace(source.describe(), source.describe_publicly())
    parts, values = text.replace("%", "%%").split(_MARK), []
    for position in range(1, len(parts), 2):
        number = int(parts[position])
        shape, dtype = host.arguments[number]
        if math.prod(shape) == 1:
            parts[position] = _conversion(dtype)
            values.append((number, dtype))
        else:
            parts[position] = "[...]"
    status = Status.BAD_INDEX if isinstance(error, IndexError) else Status.FAILED_CHECK
    return Failure(status, "".join(parts), values)
