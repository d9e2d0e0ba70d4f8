"""Cotangents, which may be masked, and their sums.

A masked cotangent is exactly zero where its mask is false, whatever its value holds there. The
transpose of `select` makes one, and the mask then travels beside the value. So the branch that
`where` did not pick adds zero even if its slope is infinite, and `0 * inf` is still NaN elsewhere.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracejit.primitives import summation, views
from tracejit.primitives.elementwise import add, bitwise_and, bitwise_or, convert, select
from tracejit.primitives.indexing import Update
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.sizes import hint
from tracejit.trace.tracing.tracer import full, zeros
from tracejit.trace.types import ArrayType

_SEPARATE_UPDATES = 32
"""So few updates round no worse than one does, and joining them would copy their values."""

ZERO, MASKED, DENSE = 0, 1, 2
"""How a cotangent crosses into or out of a Program: not at all, as a value and a mask, or as a value.

The kind of a sum is the greatest of its terms' kinds.
"""
Kinds = tuple[int, ...]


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

    def astype(self, dtype: np.dtype) -> Cotangent:
        return self if self.value.dtype == dtype else self._replace(value=convert(self.value, dtype=dtype))

    def plus(self, other: Cotangent) -> Cotangent:
        """The sum, in the wider of the two dtypes, and never in half precision."""
        dtype = summation.accumulator_dtype(widest(self.value.dtype, other.value.dtype))
        x, y = self.astype(dtype), other.astype(dtype)
        if x.mask is y.mask:
            return Cotangent(add(x.value, y.value), x.mask, x.zeroed and y.zeroed)
        mask = None if x.mask is None or y.mask is None else bitwise_or(x.mask, y.mask)
        return Cotangent(add(x.plain(), y.plain()), mask, True)


Cotangents = Sequence[Cotangent | None]


def widest(*choices: np.dtype) -> np.dtype:
    return max(choices, key=lambda dtype: dtype.itemsize)


class Sum:
    """The cotangents that have reached one variable. Sparse ones wait, to be added in place at the end."""

    def __init__(self, type: ArrayType) -> None:
        self.type = type
        self.levels: list[Cotangent | None] = []
        """Subtotals of the dense terms. Each level takes a chain of additions, and then joins the next."""
        self.count = 0
        self.updates: list[Update] = []

    def add(self, term: Cotangent | Update) -> None:
        if isinstance(term, Update):
            self.updates.append(term)
            return
        self.count += 1
        for level, subtotal in enumerate(self.levels):
            term = term if subtotal is None else subtotal.plus(term)
            if self.count % summation.SUM_CHAIN ** (level + 1):
                self.levels[level] = term
                return
            self.levels[level] = None
        self.levels.append(term)

    def take(self) -> Cotangent | None:
        """The sum so far, perhaps in a wider dtype than the variable's. It starts again from zero."""
        subtotals, updates = [x for x in self.levels if x is not None], self.updates
        self.levels, self.count, self.updates = [], 0, []
        total = functools.reduce(Cotangent.plus, subtotals) if subtotals else None
        if not updates:
            return total
        if total is None:
            total = Cotangent(zeros(self.type), zeros(self.type.with_dtype(dtypes.BOOL)), True)
        value, mask = total.plain(), total.mask if all(x.mask is not None for x in updates) else None
        if value.dtype in dtypes.HALF or sum(hint(x.starts[0].size) for x in updates) > summation.SUM_CHAIN:
            updates = _joined(updates, value.dtype)
        for update in updates:
            value = update.add_to(value)
            if mask is not None and update.mask is not None:
                mask = update._replace(values=update.mask).add_to(mask)
        return Cotangent(value, mask, True)

    def total(self, keeps_width: bool) -> Cotangent | None:
        """The sum in the variable's dtype. With `keeps_width`, float32 may stand in for half precision."""
        total, dtype = self.take(), self.type.dtype
        if total is None or total.value.dtype == dtype:
            return total
        return total.astype(summation.accumulator_dtype(dtype) if keeps_width else dtype)


def _joined(updates: Sequence[Update], dtype: np.dtype) -> list[Update]:
    """One update for each shape of window, since a single scatter sums its repeats accurately."""
    groups = collections.defaultdict(list)
    for update in updates:
        groups[update.shape, update.axes, update.values.shape[update.starts[0].ndim :]].append(update)

    def end_to_end(parts: Sequence[Array], window: tuple[int, ...], group: Sequence[Update]) -> Array:
        shapes = [(x.starts[0].size, *window) for x in group]
        return views.concatenate(*map(views.reshaped, parts, shapes), axis=0)

    joined = []
    for (shape, axes, window), group in groups.items():
        if len(group) <= (1 if dtype in dtypes.HALF else _SEPARATE_UPDATES):
            joined += group
            continue
        masks = [x.mask for x in group if x.mask is not None]
        common = widest(*[x.values.dtype for x in group])
        values = [x.values if x.values.dtype == common else convert(x.values, dtype=common) for x in group]
        joined.append(
            Update(
                end_to_end(values, window, group),
                tuple(end_to_end(starts, (), group) for starts in zip(*[x.starts for x in group])),
                axes,
                end_to_end(masks, window, group) if len(masks) == len(group) else None,
                shape,
            )
        )
    return joined


def kinds_of(cotangents: Cotangents, masks: bool = True) -> Kinds:
    return tuple(ZERO if c is None else MASKED if masks and c.mask is not None else DENSE for c in cotangents)


def joined_kinds(*groups: Kinds) -> Kinds:
    return tuple(map(max, zip(*groups, strict=True)))


def dense(cotangents: Cotangents, types: Sequence[ArrayType]) -> list[Array]:
    return [
        zeros(type) if c is None else c.astype(type.dtype).plain()
        for c, type in zip(cotangents, types, strict=True)
    ]


def pack(cotangents: Cotangents, kinds: Kinds, types: Sequence[ArrayType]) -> list[Array]:
    """Cotangents as arrays. Each kind may be greater than its cotangent needs."""
    arrays = []
    for cotangent, kind, type in zip(cotangents, kinds, types, strict=True):
        if kind != ZERO:
            arrays += dense([cotangent], [type])
        if kind == MASKED:
            mask = None if cotangent is None else cotangent.mask
            arrays.append(full(cotangent is not None, type.shape, dtypes.BOOL) if mask is None else mask)
    return arrays


def unpack(arrays: Sequence[Array], kinds: Kinds) -> list[Cotangent | None]:
    items = iter(arrays)
    return [
        None if kind == ZERO else Cotangent(next(items), next(items) if kind == MASKED else None, True)
        for kind in kinds
    ]


def packed_types(types: Sequence[ArrayType], kinds: Kinds) -> list[ArrayType]:
    return [
        packed
        for type, kind in zip(types, kinds, strict=True)
        for packed in [type] * (kind != ZERO) + [type.with_dtype(dtypes.BOOL)] * (kind == MASKED)
    ]


def deliver(sums: Sequence[object], cotangents: Cotangents) -> None:
    """Add each cotangent to its operand, where that is a Sum."""
    for total, cotangent in zip(sums, cotangents, strict=True):
        if cotangent is not None and isinstance(total, Sum):
            total.add(cotangent)
