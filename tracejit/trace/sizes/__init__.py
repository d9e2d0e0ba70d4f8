"""Sizes, which are ints or dynamic `Dim`s, and ways to ask about them that need no guard.

A `Dim` passes for an int, so the rest of the package annotates both as `int`.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from tracejit.trace.sizes import polynomials
from tracejit.trace.sizes.dims import (
    Dim,
    Reading,
    greatest,
    hint,
    is_nonnegative,
    known_at_most,
    least,
    minimum,
    reading,
    same,
    size_of,
    terms_of,
)
from tracejit.trace.sizes.scopes import open_scopes

__all__ = [
    "Dim",
    "WeakTableKey",
    "as_size",
    "ceil_div",
    "divides",
    "envelope",
    "estimating",
    "greatest",
    "hint",
    "is_dynamic",
    "is_nonnegative",
    "known_at_most",
    "known_factor",
    "least",
    "maximum",
    "minimum",
    "open_scopes",
    "range_length",
    "same",
    "same_shape",
    "slice_indices",
    "structurally",
]

Function = TypeVar("Function", bound=Callable[..., Any])


class WeakTableKey(tuple[Any, ...]):
    """A key that may hold dynamic sizes. A weak table hashes it again at any time, as in the user's code."""

    def __init__(self, parts: tuple[Any, ...]) -> None:
        self.hash = hash(parts)

    def __hash__(self) -> int:
        return self.hash


def is_dynamic(*sizes: Any) -> bool:
    """Whether any of these is."""
    return Dim in map(type, sizes)


def as_size(value: Any) -> int:
    """`operator.index`, which leaves a dynamic size as it is."""
    return value if type(value) is Dim else operator.index(value)  # type: ignore[return-value]


def same_shape(x: tuple[int, ...], y: tuple[int, ...]) -> bool:
    """Whether two shapes are always equal."""
    return len(x) == len(y) and all(map(same, x, y)) if open_scopes else x == y


def divides(divisor: int, size: int) -> bool:
    """Whether a size is always a multiple of another."""
    if type(size) is not Dim and type(divisor) is not Dim:
        return size % divisor == 0
    return not polynomials.divided(terms_of(size), terms_of(divisor))[1]


def known_factor(*sizes: int) -> int:
    """A number that always divides all of these. For ints it is their greatest common divisor."""
    return math.gcd(*(n for size in sizes for n in terms_of(size).values()))


def ceil_div(size: int, divisor: int) -> int:
    """The quotient, rounded up. It is written so that the bounds show it to be positive if the size is."""
    return (size - 1) // divisor + 1


def maximum(x: int, y: int) -> int:
    """The greater of two sizes that are never negative. Unlike `max`, it needs no guard."""
    if known_at_most(y, x) or known_at_most(x, y):
        return x if known_at_most(y, x) else y
    if type(x) is not Dim:
        x, y = y, x
    return x + (y - minimum(y, x))


def envelope(sizes: Iterable[int]) -> int:
    """A size that is at least each of these, and at least 0. For ints it is their maximum."""
    sizes = [0, *sizes]
    if not is_dynamic(*sizes):
        return max(sizes)
    parts = list(map(terms_of, sizes))
    terms = {monomial: max(x.get(monomial, 0) for x in parts) for part in parts for monomial in part}
    return size_of({monomial: n for monomial, n in terms.items() if n})


def range_length(start: int, stop: int, step: int = 1) -> int:
    """`len(range(start, stop, step))`."""
    distance = stop - start if step > 0 else start - stop
    return ceil_div(distance, abs(step)) if distance > 0 else 0


def slice_indices(part: slice, size: int) -> tuple[int, int, int]:
    """`part.indices(size)`."""
    if not open_scopes or not is_dynamic(size, part.start, part.stop):
        return part.indices(size)
    step = slice(None, None, part.step).indices(0)[2]
    first, last = (0, size) if step > 0 else (-1, size - 1)

    def bound(given: Any, default: int) -> int:
        if given is None:
            return default
        position = as_size(given)
        position += size if position < 0 else 0
        return first if position < first else position if position <= last else last

    start, stop = (first, last) if step > 0 else (last, first)
    return bound(part.start, start), bound(part.stop, stop), step


@contextlib.contextmanager
def _read_as(how: Reading) -> Iterator[None]:
    token = reading.set(how)
    try:
        yield
    finally:
        reading.reset(token)


def _under(how: Reading, function: Any) -> Any:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not open_scopes:
            return function(*args, **kwargs)
        with _read_as(how):
            return function(*args, **kwargs)

    return call


def structurally(function: Function) -> Function:
    """For code that is right for sizes that it takes to differ, even in a call where they are equal."""
    return _under(Reading.STRUCTURAL, function)


def estimating(function: Function) -> Function:
    """For a cost model, any of whose answers is right for every size."""
    return _under(Reading.ESTIMATE, function)
