"""The nested bodies of loops and branches, with the axes that each binds and the values that it holds.

One axis at a time can be the *vector axis*. What depends on it is a vector, and all else a scalar.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tracejit.kernels.ir.expression import Expr
from tracejit.lower_mlir.builder import INT32, Builder, Value
from tracejit.lower_mlir.builder.vectors import iota, splat
from tracejit.trace.sizes import divides, is_dynamic


class Span(NamedTuple):
    """A half-open range of positions."""

    start: Value
    stop: Value

    @staticmethod
    def whole(code: Builder, size: int) -> Span:
        return Span(code.constant(0), code.constant(size))

    @staticmethod
    def clipped(start: Value, length: int, limit: Value | int) -> Span:
        return Span(start, (start + length).minimum(limit))

    def length(self) -> Value:
        return self.stop - self.start


class VectorAxis(NamedTuple):
    axis: Expr
    first: Value
    """The position in lane 0."""
    width: int
    alignment: int
    """`first` is a multiple of this. It is the loop's usual width, which a tail falls short of."""
    inside: Value | None = None
    mask: Value | None = None
    """In the tail of a loop of dynamic length: how many lanes are inside the axis, and which."""


class Scope:
    """The region that holds the builder's insertion point as the scope is made."""

    def __init__(self, code: Builder, parent: Scope | None = None) -> None:
        self.code, self.lines = code, code.lines
        self.values: dict[object, Value] = {}
        self.depth: int = parent.depth + 1 if parent else 0
        self.root: Scope = parent.root if parent else self
        self.binders: dict[Expr, Scope] = dict(parent.binders) if parent else {}
        self.vector: VectorAxis | None = parent.vector if parent else None
        self.cold: tuple[Scope, ...] = parent.cold if parent else ()
        """The enclosing branches that are seldom taken. Nothing is hoisted out of them."""

    def nested(self) -> Scope:
        return Scope(self.code, self)

    def bind(self, axis: Expr, position: Value, width: int = 0, alignment: int = 1) -> Scope:
        """Give an axis its position. With a `width`, it becomes the vector axis."""
        self.binders[axis] = self
        if width:
            self.vector = VectorAxis(axis, position, width, alignment)
        else:
            self.values[axis] = position
        return self

    def bind_all(self, positions: Iterable[tuple[Expr, Value]]) -> Scope:
        for axis, position in positions:
            self.bind(axis, position)
        return self

    def isolated(self) -> Scope:
        """A scope with the same scalar axes and no hoisting, for loads of scratch that a loop rewrites."""
        return Scope(self.code).bind_all((axis, binder.values[axis]) for axis, binder in self.binders.items())

    @property
    def width(self) -> int:
        return self.vector.width if self.vector else 0

    def masked(self, mask: Value | None = None) -> Value | None:
        """The lanes of a mask, or of the whole vector, that are inside its axis. None stands for all."""
        inside = self.vector.mask if self.vector else None
        return mask if inside is None else inside if mask is None else mask & inside

    def width_of(self, expr: Expr) -> int:
        return self.vector.width if self.vector and self.vector.axis in expr.axes else 0

    def outermost(self, expr: Expr) -> Scope:
        """The outermost scope in which all the axes of an expression are bound."""
        found = self.root
        for axis in expr.axes:
            if self.binders[axis].depth > found.depth:
                found = self.binders[axis]
        return found

    def place(self, expr: Expr) -> Scope:
        """Where a new value is computed."""
        return self.cold[-1] if self.cold else self.outermost(expr)

    def find(self, expr: Expr, key: object) -> Value | None:
        """A value that varies as `expr` does, if it has been computed under this key."""
        found = self.outermost(expr).values.get(key)
        for scope in self.cold:
            found = scope.values.get(key) if found is None else found
        return found

    def over(self, axis: Expr, width: int = 0, span: Span | None = None) -> Iterator[Scope]:
        """Yield the body of a loop, and then that of its tail, which is one narrower vector.

        A `span` starts at a multiple of the width, and stops at one or at the end of the axis.
        """
        code, step = self.code, max(width, 1)
        if is_dynamic(axis.size):
            yield from self._over_dynamic(axis, width, span or Span.whole(code, axis.size))
            return
        whole = axis.size - axis.size % step
        if span is None and whole == step:
            yield self.nested().bind(axis, code.constant(0), width, step)
        elif whole:
            start, stop = span or Span.whole(code, whole)
            stop = stop.minimum(whole) if span and whole < axis.size else stop
            with code.loop(start, stop, step) as counter:
                yield self.nested().bind(axis, counter, width, step)
        if whole == axis.size:
            return
        with contextlib.nullcontext() if span is None else code.when(span.stop == axis.size):
            yield self.nested().bind(axis, code.constant(whole), axis.size - whole, step)

    def _over_dynamic(self, axis: Expr, width: int, span: Span) -> Iterator[Scope]:
        """The tail is a whole vector with a mask."""
        code, step = self.code, max(width, 1)
        has_tail = not divides(step, axis.size)
        whole = code.constant(axis.size // step * step)
        with code.loop(span.start, span.stop.minimum(whole) if has_tail else span.stop, step) as counter:
            yield self.nested().bind(axis, counter, width, step)
        if has_tail:
            with code.when(whole < span.stop):
                count, tail = span.stop - whole, self.nested().bind(axis, whole, width, step)
                mask = iota(code, width, 1, INT32) < splat(code.cast(count, INT32), width)
                tail.vector = VectorAxis(axis, whole, width, step, count, mask)
                yield tail
