"""Cutting one axis of a matrix multiplication into blocks for the caches."""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

from tracejit.kernels.ir import index
from tracejit.kernels.ir.expression import Expr
from tracejit.kernels.ir.steps import Axes
from tracejit.lower_mlir.builder import Value
from tracejit.lower_mlir.emitters.expressions import delinearize
from tracejit.lower_mlir.emitters.scopes import Scope, Span
from tracejit.trace.sizes import ceil_div, divides, hint, is_dynamic


def even_size(size: int, limit: int, unit: int = 1) -> int:
    """The size of equal pieces of at most about `limit` that cover `size`, as a multiple of `unit`."""
    units = math.ceil(size / unit)
    return math.ceil(units / math.ceil(units / max(limit // unit, 1))) * unit


class BlockBounds(NamedTuple):
    """One block of a Blocking."""

    merged: Span
    """Its positions on the merged axis."""
    split: Span
    """Its positions on the part that is split."""


@dataclasses.dataclass(frozen=True)
class Blocking:
    """Blocks of an axis that is merged from several parts, chosen so that each is a nest of plain loops.

    A block has one value of each `outer` part, `length` of the `split` one, and all of each `inner` one.
    """

    outer: Axes
    split: Expr
    inner: Axes
    length: int

    @staticmethod
    def of(parts: Axes, limit: int, *units: int) -> Blocking:
        """Blocks of at most about `limit`, that are multiples of the first of the `units` that allows it."""
        strides = [index.extent(parts[n + 1 :]) for n in range(len(parts))]
        level = next(n for n, stride in enumerate(strides) if not is_dynamic(stride) and stride <= limit)
        split, inner = parts[level], parts[level + 1 :]
        stride = index.extent(inner)
        multiples = [unit // math.gcd(unit, stride) for unit in units]
        unit = next((n for n in multiples if stride == 1 or n * stride <= limit), 1)
        if is_dynamic(split.size):
            return Blocking(parts[:level], split, inner, max(limit // stride // unit, 1) * unit)
        length = min(even_size(split.size, limit // stride, unit), split.size)
        return Blocking(parts[:level], split, inner, length)

    @property
    def stride(self) -> int:
        """Of the split part, along the merged axis."""
        return index.extent(self.inner)

    @property
    def size(self) -> int:
        return self.length * self.stride

    @property
    def sizes(self) -> list[int]:
        """Those of the blocks along the split part. Only the last may be smaller.

        They are estimates if that part is dynamic.
        """
        whole, rest = divmod(hint(self.split.size), self.length)
        return [self.size] * whole + [rest * self.stride] * bool(rest)

    @property
    def count(self) -> int:
        return index.extent(self.outer) * ceil_div(self.split.size, self.length)

    @property
    def position(self) -> Expr:
        """An element's place in its block, plus `stride` times the block's start on the split part."""
        return index.row_major((self.split, *self.inner))

    def is_aligned(self, unit: int) -> bool:
        """Whether every block starts at a multiple of `unit` on the merged axis."""
        period = self.split.size * self.stride
        return (not self.outer or divides(unit, period)) and (self.size == period or self.size % unit == 0)

    def enter(self, scope: Scope, number: Value) -> BlockBounds:
        """One block. It binds the outer parts."""
        code, pieces = scope.code, ceil_div(self.split.size, self.length)
        if self.count == 1:
            return BlockBounds(Span.whole(code, self.size), Span.whole(code, self.length))
        *positions, piece = delinearize(code, number, [*(axis.size for axis in self.outer), pieces])
        scope.bind_all(zip(self.outer, positions))
        span = Span.clipped(piece * self.length, self.length, self.split.size)
        before = number.trunc_div(pieces) * self.split.size
        return BlockBounds(Span(*[(before + n) * self.stride for n in span]), span)
