"""Expressions as MLIR. Each is computed once, in the outermost loop that it depends on.

One axis at a time can be the *vector axis*. What depends on it is a vector, and all else a scalar.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import INDEX, TRUE, Cast, Constant, Expr, Lookup
from tracejit.kernels.ir.index import Affine, IndexDivision, LoopAxis
from tracejit.kernels.ir.steps import Buffer, Load
from tracejit.kernels.math import expand
from tracejit.lower_mlir.builder import INT32, Cell, Code, Value, in_memory

_INDEX_FORMS = (Affine, IndexDivision)


class Lanes(NamedTuple):
    axis: Expr
    first: Value
    width: int
    alignment: int
    """`first` is a multiple of this. It is the loop's usual width, which a tail falls short of."""


class Scope:
    """The body of one loop or branch, with the values that it has computed."""

    def __init__(self, code: Code, parent: Scope | None = None) -> None:
        self.code = code
        self.values: dict[object, Value] = {}
        self.depth: int = parent.depth + 1 if parent else 0
        self.root: Scope = parent.root if parent else self
        self.binders: dict[Expr, Scope] = dict(parent.binders) if parent else {}
        self.lanes: Lanes | None = parent.lanes if parent else None
        self.lazy: tuple[Scope, ...] = parent.lazy if parent else ()
        """The enclosing branches that are seldom taken. Nothing is hoisted out of them."""

    def bind(self, axis: Expr, position: Value, width: int = 0, alignment: int = 1) -> Scope:
        self.binders[axis] = self
        if width:
            self.lanes = Lanes(axis, position, width, alignment)
        else:
            self.values[axis] = position
        return self

    def isolated(self) -> Scope:
        """A scope with the same scalar axes, from which nothing is hoisted: scratch changes around it."""
        inner = Scope(self.code)
        for axis, binder in self.binders.items():
            inner.bind(axis, binder.values[axis])
        return inner

    def home(self, expr: Expr) -> Scope:
        home = self.root
        for axis in expr.axes:
            if self.binders[axis].depth > home.depth:
                home = self.binders[axis]
        return home

    def width_of(self, expr: Expr) -> int:
        return self.lanes.width if self.lanes and self.lanes.axis in expr.axes else 0

    def find(self, expr: Expr, key: object) -> Value | None:
        found = self.home(expr).values.get(key)
        for scope in self.lazy if found is None else ():
            found = found or scope.values.get(key)
        return found

    def place(self, expr: Expr) -> Scope:
        """Where a new value goes."""
        return self.lazy[-1] if self.lazy else self.home(expr)


@dataclasses.dataclass
class Kept:
    """A costly value that one loop over a row saves on the stack for the next."""

    address: str
    offset: Expr
    written: bool = False
    ready: bool = False


class Evaluator:
    def __init__(self, pointer: Callable[[Buffer], str]) -> None:
        self.pointer = pointer
        self.alignments: dict[str, int] = {}
        """The pointers that are known to be aligned, for a target that needs to know."""
        self.kept: dict[Expr, Kept] = {}
        self._expansions: dict[Expr, Expr | None] = {}

    def value(self, scope: Scope, expr: Expr, width: int | None = None) -> Value:
        """The value of `expr`, spread to `width` lanes if it is a scalar. Its reductions must be known."""
        if isinstance(expr, Constant):
            return scope.code.constant_bits(expr.bits, expr.dtype, width or 0)
        found = scope.find(expr, expr) or self._compute_all(scope, expr)
        if not width or found.width:
            return found
        spread = scope.find(expr, (expr, width))
        if spread is None:
            place = scope.place(expr)
            spread = place.values[expr, width] = place.code.splat(found, width)
        return spread

    def _compute_all(self, scope: Scope, root: Expr) -> Value:
        stack = [root]
        while stack:
            expr = stack[-1]
            if scope.find(expr, expr):
                stack.pop()
                continue
            missing = [
                x for x in self._operands(expr) if not isinstance(x, Constant) and not scope.find(x, x)
            ]
            if missing:
                stack += reversed(missing)
            else:
                place = scope.place(expr)
                place.values[expr] = self._keep(place, expr)
        return self.value(scope, root)

    def _expansion(self, expr: Expr) -> Expr | None:
        if expr not in self._expansions:
            self._expansions[expr] = expand(expr)
        return self._expansions[expr]

    def _operands(self, expr: Expr) -> tuple[Expr, ...]:
        if isinstance(expr, Load) or (expr in self.kept and self.kept[expr].ready):
            return ()
        if expr.op is ops.UNLIKELY:
            return expr.args[0], expr.args[2]
        expansion = self._expansion(expr)
        return expr.args if expansion is None else (expansion,)

    def _keep(self, scope: Scope, expr: Expr) -> Value:
        kept = self.kept.get(expr)
        if kept and kept.ready:
            return self.load(scope, kept.address, expr.dtype, kept.offset)
        value = self._compute(scope, expr)
        if kept and not scope.lazy:
            self.store(scope, kept.address, kept.offset, value)
            kept.written = True
        return value

    def _compute(self, scope: Scope, expr: Expr) -> Value:
        code, op, width = scope.code, expr.op, scope.width_of(expr)
        if isinstance(expr, Load):
            buffer, (offset, guard) = expr.buffer, expr.args
            return self.load(scope, self.pointer(buffer), buffer.dtype, offset, guard, buffer.size)
        if op is ops.AXIS:
            assert scope.lanes
            return code.apply("add", code.splat(scope.lanes.first, width), code.steps(width))
        if op is ops.UNLIKELY:
            return self._unlikely(scope, expr, width)
        if isinstance(expr, Lookup):
            return self.load(scope, code.table(expr.dtype, expr.table), expr.dtype, expr.args[0])
        if (expansion := self._expansion(expr)) is not None:
            return self.value(scope, expansion, width)
        if op is ops.CLAMP:
            return self._clamp(scope, expr, width)
        args = [self.value(scope, arg, width) for arg in expr.args]
        if isinstance(expr, _INDEX_FORMS):
            return _index_form(code, expr, args)
        if op is ops.SELECT:
            return code.select(*args)
        if op in (ops.CAST, ops.BITCAST):
            return code.cast(args[0], expr.dtype, bits=op is ops.BITCAST)
        return code.apply(op.name, *args)

    def _clamp(self, scope: Scope, expr: Expr, width: int) -> Value:
        """A 32-bit index is clamped before it is widened, with twice as many to a vector."""
        code, (position,) = scope.code, expr.args
        if isinstance(position, Cast) and position.exact and position.args[0].dtype.itemsize == 4:
            position = position.args[0]
        value = code.apply("max", self.value(scope, position, width), 0)
        return code.cast(code.apply("min", value, expr.high), INDEX)

    def _unlikely(self, scope: Scope, expr: Expr, width: int) -> Value:
        condition, usual = (self.value(scope, expr.args[n], width) for n in (0, 2))
        result = Cell(scope.code, usual)
        with scope.code.when(scope.code.any_lane(condition)) as code:
            branch = Scope(code, scope)
            branch.lazy += (branch,)
            result.set(code, code.select(condition, self.value(branch, expr.args[1], width), usual))
        return result.get(scope.code)

    def first_lane(self, scope: Scope, offset: Expr) -> Value:
        """An offset's value in lane 0, for one whose stride across the lanes is known."""
        if not scope.width_of(offset):
            return self.value(scope, offset)
        if isinstance(offset, LoopAxis):
            assert scope.lanes
            return scope.lanes.first
        found = scope.find(offset, (offset, "first"))
        if found is None:
            place = scope.place(offset)
            args = [self.first_lane(scope, arg) for arg in offset.args]
            found = place.values[offset, "first"] = _index_form(place.code, offset, args)
        return found

    def _stride(self, scope: Scope, offset: Expr) -> int | None:
        return index.stride_along(offset, scope.lanes.axis, scope.lanes.alignment) if scope.lanes else 0

    def address(self, scope: Scope, pointer: str, dtype: np.dtype, offset: Expr, shift: int = 0) -> str:
        """The address of lane 0's element. The constant goes last, so that neighbours share the rest."""
        constant = index.terms_of(offset)[1]
        if not isinstance(offset, Constant):
            pointer = scope.code.address(
                pointer, self.first_lane(scope, index.shift(offset, -constant)), dtype
            )
        return scope.code.address(pointer, constant + shift, dtype)

    def _alignment(self, scope: Scope, pointer: str, dtype: np.dtype, offset: Expr) -> int:
        """The alignment of a vector of consecutive elements, or 0 for that of one."""
        if not scope.lanes or pointer not in self.alignments:
            return 0
        terms, constant = index.terms_of(offset)
        # Never more than the vector's own size, or LLVM would widen a tail's load past the end.
        group = math.gcd(
            scope.lanes.alignment,
            scope.lanes.width,
            constant,
            *(n for x, n in terms.items() if scope.lanes.axis not in x.axes),
        )
        return (
            math.gcd(self.alignments[pointer], group * dtype.itemsize)
            if terms.get(scope.lanes.axis) == 1
            else 0
        )

    def _addresses(self, scope: Scope, pointer: str, dtype: np.dtype, offset: Expr, width: int) -> str:
        code, stride = scope.code, self._stride(scope, offset)
        if stride is not None and abs(stride) * width < 2**31:
            return code.address(
                self.address(scope, pointer, dtype, offset), code.steps(width, stride, INT32), dtype
            )
        offsets = self.value(scope, offset, width)
        narrow = offset.low >= -(2**31) and offset.high < 2**31
        return code.address(pointer, code.cast(offsets, INT32) if narrow else offsets, dtype)

    def load(
        self, scope: Scope, pointer: str, dtype: np.dtype, offset: Expr, guard: Expr = TRUE, size: int = 0
    ) -> Value:
        code, stride = scope.code, self._stride(scope, offset)
        width = scope.width_of(offset) or scope.width_of(guard)
        if not width:
            if guard is TRUE:
                return code.load(self.address(scope, pointer, dtype, offset), dtype)
            safe = code.select(self.value(scope, guard), self.value(scope, offset), code.constant(0))
            return code.load(code.address(pointer, safe, dtype), dtype)
        mask = None if guard is TRUE else self.value(scope, guard, width)
        if stride == 1:
            alignment = self._alignment(scope, pointer, dtype, offset)
            return code.load(
                self.address(scope, pointer, dtype, offset), dtype, width, mask, alignment=alignment
            )
        if stride is None or mask or abs(stride) > code.max_shuffled_stride:
            return code.load(
                self._addresses(scope, pointer, dtype, offset, width), dtype, width, mask, apart=True
            )
        back = max(-stride * (width - 1), 0)
        span = (
            stride * width if stride > 0 and offset.high + stride <= size else abs(stride) * (width - 1) + 1
        )
        wide = code.load(self.address(scope, pointer, dtype, offset, -back), in_memory(dtype), span)
        picked = code.reordered(wide, [back + lane * stride for lane in range(width)], width)
        return code.from_memory(picked, dtype)

    def store(
        self, scope: Scope, pointer: str, offset: Expr, value: Value, mask: Value | None = None
    ) -> None:
        code, stride, dtype, width = scope.code, self._stride(scope, offset), value.dtype, value.width
        if not width or stride == 1:
            alignment = self._alignment(scope, pointer, dtype, offset) if width else 0
            code.store(value, self.address(scope, pointer, dtype, offset), mask, alignment=alignment)
        elif stride == -1 and not mask:
            value = code.to_memory(value)
            backward = code.reordered(value, range(width - 1, -1, -1), width)
            code.store(backward, self.address(scope, pointer, dtype, offset, 1 - width))
        else:
            code.store(value, self._addresses(scope, pointer, dtype, offset, width), mask, apart=True)


def _index_form(code: Code, expr: Expr, args: list[Value]) -> Value:
    if isinstance(expr, IndexDivision):
        # Narrow division is several times faster, in vectors and on a GPU.
        narrow = max(expr.args[0].high, expr.divisor) < 2**31
        unsigned = code.cast(args[0], np.dtype(np.uint32 if narrow else np.uint64))
        return code.cast(
            code.apply("raw_div" if expr.op is ops.INDEX_DIV else "raw_rem", unsigned, expr.divisor), INDEX
        )
    assert isinstance(expr, Affine)
    multiples, offset = expr.multiples, expr.offset
    total, *others = [
        x if multiple == 1 else code.apply("mul", x, multiple) for x, multiple in zip(args, multiples)
    ]
    for term in others:
        total = code.apply("add", total, term)
    return code.apply("add", total, offset) if offset else total


def digits(code: Code, number: Value, sizes: Sequence[int]) -> list[Value]:
    """The position in a row-major array of these sizes that a number stands for."""
    whole = index.loop_axis("number", math.prod(sizes))
    scope, evaluator = Scope(code).bind(whole, number), Evaluator(dict[Buffer, str]().__getitem__)
    return [evaluator.value(scope, digit) for digit in index.unflatten(whole, sizes)]
