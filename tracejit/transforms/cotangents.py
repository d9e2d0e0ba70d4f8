"""Cotangents, which may be masked.

A masked cotangent is exactly zero where its mask is false, whatever its value holds there. The
transpose of `select` makes one, and the mask then travels beside the value. So the branch that
`where` did not pick adds zero even if its slope is infinite, and `0 * inf` is still NaN elsewhere.
"""

from __future__ import annotations

from typing import NamedTuple

from tracejit.primitives.elementwise import add, bitwise_and, bitwise_or, select
from tracejit.primitives.indexing import Update
from tracejit.trace.array import Array
from tracejit.trace.tracer import zeros
from tracejit.trace.types import ArrayType


class Cotangent(NamedTuple):
    value: Array
    mask: Array | None = None
    zeroed: bool = False
    """The value is already zero where the mask is false."""

    def plain(self) -> Array:
        if self.mask is None or self.zeroed:
            return self.value
        return select(self.mask, self.value, zeros(self.value.type))

    def restricted(self, mask: Array) -> Cotangent:
        return Cotangent(self.value, mask if self.mask is None else bitwise_and(self.mask, mask))

    def plus(self, other: Cotangent) -> Cotangent:
        if self.mask is other.mask:
            return Cotangent(add(self.value, other.value), self.mask, self.zeroed and other.zeroed)
        mask = None if self.mask is None or other.mask is None else bitwise_or(self.mask, other.mask)
        return Cotangent(add(self.plain(), other.plain()), mask, True)


class Sum:
    """The cotangents that have reached one variable. Sparse ones wait, to be added in place at the end."""

    def __init__(self, type: ArrayType) -> None:
        self.type = type
        self.dense: Cotangent | None = None
        self.updates: list[Update] = []

    def add(self, term: Cotangent | Update) -> None:
        if isinstance(term, Update):
            self.updates.append(term)
        else:
            self.dense = term if self.dense is None else self.dense.plus(term)

    def total(self) -> Cotangent | None:
        if self.updates:
            value = zeros(self.type) if self.dense is None else self.dense.plain()
            for update in self.updates:
                value = update.add_to(value)
            self.dense, self.updates = Cotangent(value), []
        return self.dense

    def take(self) -> Array | None:
        """The sum so far, which starts again from zero. A loop or a branch adds to it and hands it back."""
        total, self.dense = self.total(), None
        return None if total is None else total.plain()
