"""Expressions as MLIR. Each is computed once, in the outermost loop that it depends on."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import (
    INDEX,
    TRUE,
    Cast,
    Constant,
    DynamicSize,
    Expr,
    Lookup,
    apply,
    cast,
    constant,
)
from tracejit.kernels.ir.index import Affine, Clamp, IndexDivision, LoopAxis, fits_int32
from tracejit.kernels.ir.steps import Buffer, Load
from tracejit.kernels.math import expand
from tracejit.lower_mlir.builder import INT32, Builder, Cell, Value, padded
from tracejit.lower_mlir.builder.types import in_memory
from tracejit.lower_mlir.builder.vectors import (
    any_lane,
    extract,
    from_lanes,
    iota,
    reordered,
    rsqrt14,
    shuffle,
    splat,
)
from tracejit.lower_mlir.emitters.scopes import Scope
from tracejit.runtime.native.target import Target
from tracejit.trace.sizes import (
    is_dynamic,
    known_at_most,
    known_factor,
    same,
)

Pointers = Callable[[Buffer], str]
"""Gives the address of each buffer."""

_SEPARATE_LANES = 16
"""A wider vector of strided elements would be too much code, as an access for each."""


@dataclasses.dataclass
class CachedRow:
    """Stack memory in which one loop over a row leaves a costly value for the next."""

    address: str
    offset: Expr
    written: bool = False
    ready: bool = False
    """Whether the loop that writes it has ended."""


class ExpressionWriter:
    """Each method takes the scope that holds the insertion point, and may hoist to one around it."""

    def __init__(
        self, pointer: Pointers, alignments: dict[str, int] | None = None, target: Target | None = None
    ) -> None:
        """With a CPU as the `target`, it avoids the masked and scattered accesses that are slow there."""
        self.pointer, self.least_masked_bytes = pointer, target.least_masked_bytes if target else 1
        self.most_separate_lanes = _SEPARATE_LANES if target and not target.has_avx512 else 0
        self.alignments = {} if alignments is None else alignments
        """The pointers that are known to be aligned, for a target that needs to know."""
        self.cached: dict[Expr, CachedRow] = {}
        self._expansions: dict[Expr, Expr | None] = {}

    def value(self, scope: Scope, expr: Expr, width: int = 0) -> Value:
        """The value of `expr`, broadcast to `width` lanes if it is a scalar. Its reductions must be known."""
        if isinstance(expr, Constant):
            return scope.code.constant_bits(expr.bits, expr.dtype, width)
        if (found := scope.find(expr, expr)) is None:
            found = self._compute_all(scope, expr)
        if not width or found.width:
            return found
        if (broadcast := scope.find(expr, (expr, width))) is None:
            place = scope.place(expr)
            with scope.code.at(place.lines):
                broadcast = place.values[expr, width] = splat(found, width)
        return broadcast

    def _compute_all(self, scope: Scope, root: Expr) -> Value:
        code, stack = scope.code, [root]
        with code.at(scope.lines):
            while stack:
                expr = stack[-1]
                if scope.find(expr, expr) is not None:
                    stack.pop()
                elif missing := [
                    x
                    for x in self._operands(expr)
                    if not isinstance(x, Constant) and scope.find(x, x) is None
                ]:
                    stack += reversed(missing)
                else:
                    place = scope.place(expr)
                    code.lines = place.lines
                    place.values[stack.pop()] = self._through_cache(place, expr)
        return self.value(scope, root)

    def _expansion(self, expr: Expr) -> Expr | None:
        if expr not in self._expansions:
            self._expansions[expr] = expand(expr)
        return self._expansions[expr]

    def _operands(self, expr: Expr) -> tuple[Expr, ...]:
        """Those that must be computed before the expression, whichever way it goes."""
        if isinstance(expr, Load) or (expr in self.cached and self.cached[expr].ready):
            return ()
        if expr.op is ops.UNLIKELY:
            return expr.args[0], expr.args[2]
        expansion = self._expansion(expr)
        return expr.args if expansion is None else (expansion,)

    def _through_cache(self, scope: Scope, expr: Expr) -> Value:
        row = self.cached.get(expr)
        if row and row.ready:
            return self.load(scope, row.address, expr.dtype, row.offset)
        value = self._compute(scope, expr)
        if row and not scope.cold:
            self.store(scope, row.address, row.offset, value)
            row.written = True
        return value

    def _compute(self, scope: Scope, expr: Expr) -> Value:
        code, op, width = scope.code, expr.op, scope.width_of(expr)
        if isinstance(expr, Load):
            buffer, (offset, guard) = expr.buffer, expr.args
            return self.load(scope, self.pointer(buffer), buffer.dtype, offset, guard, buffer.size)
        if isinstance(expr, DynamicSize):
            return code.constant(expr.known_as)
        if op is ops.AXIS:
            assert scope.vector
            return splat(scope.vector.first, width) + iota(code, width)
        if op is ops.UNLIKELY:
            return self._unlikely(scope, expr, width)
        if isinstance(expr, Lookup):
            return self.load(scope, code.constant_table(expr.dtype, expr.table), expr.dtype, expr.args[0])
        if (expansion := self._expansion(expr)) is not None:
            return self.value(scope, expansion, width)
        if op is ops.CLAMP:
            return self._clamp(scope, expr, width)
        args = [self.value(scope, arg, width) for arg in expr.args]
        if isinstance(expr, (Affine, IndexDivision)):
            return _index_arithmetic(code, expr, args)
        if op is ops.SELECT:
            return code.select(*args)
        if op is ops.CAST or op is ops.BITCAST:
            return code.cast(args[0], expr.dtype, bits=op is ops.BITCAST)
        return rsqrt14(*args) if op is ops.RSQRT14 else code.apply(op, *args)

    def _clamp(self, scope: Scope, expr: Expr, width: int) -> Value:
        """A 32-bit index is clamped before it is widened, with twice as many to a vector."""
        (position,) = expr.args
        if isinstance(position, Cast) and position.exact and position.args[0].dtype.itemsize == 4:
            position = position.args[0] if fits_int32(expr) else position
        return scope.code.cast(self.value(scope, position, width).maximum(0).minimum(expr.high), INDEX)

    def _unlikely(self, scope: Scope, expr: Expr, width: int) -> Value:
        code, (condition, usual) = scope.code, (self.value(scope, expr.args[n], width) for n in (0, 2))
        result = Cell(code, usual)
        with code.when(any_lane(condition)):
            branch = scope.nested()
            branch.cold += (branch,)
            result.set(code.select(condition, self.value(branch, expr.args[1], width), usual))
        return result.get()

    def _first_lane(self, scope: Scope, offset: Expr) -> Value:
        """An offset's value in lane 0, for one whose stride across the lanes is known."""
        if not scope.width_of(offset):
            return self.value(scope, offset)
        if isinstance(offset, LoopAxis):
            assert scope.vector
            return scope.vector.first
        if (found := scope.find(offset, (offset, "first"))) is None:
            place, args = scope.place(offset), [self._first_lane(scope, arg) for arg in offset.args]
            with scope.code.at(place.lines):
                found = place.values[offset, "first"] = _index_arithmetic(scope.code, offset, args)
        return found

    def _stride(self, scope: Scope, offset: Expr) -> int | None:
        return index.stride_along(offset, scope.vector.axis, scope.vector.alignment) if scope.vector else 0

    def address(self, scope: Scope, pointer: str, dtype: np.dtype, offset: Expr, shift: int = 0) -> str:
        """The address of lane 0's element. The constant goes last, so that neighbours share the rest."""
        code, constant = scope.code, index.terms_of(offset)[1]
        if offset.op is not ops.CONSTANT:
            pointer = code.address(pointer, self._first_lane(scope, index.shift(offset, -constant)), dtype)
        return code.address(pointer, constant + shift, dtype)

    def element(self, scope: Scope, buffer: Buffer, offset: Expr) -> str:
        """`address`, in a buffer."""
        return self.address(scope, self.pointer(buffer), buffer.dtype, offset)

    def _alignment(self, scope: Scope, pointer: str, dtype: np.dtype, offset: Expr) -> int:
        """The alignment of a vector of consecutive elements, or 0 for that of one."""
        if not scope.vector or pointer not in self.alignments:
            return 0
        (terms, constant), (axis, _, width, alignment, *_) = index.terms_of(offset), scope.vector
        # Never more than the vector's own size, or LLVM would widen a tail's load past the end.
        group = known_factor(alignment, width, constant, *(n for x, n in terms.items() if axis not in x.axes))
        return math.gcd(self.alignments[pointer], group * dtype.itemsize) if terms.get(axis) == 1 else 0

    def _lane_addresses(self, scope: Scope, pointer: str, dtype: np.dtype, offset: Expr, width: int) -> str:
        """For a gather or a scatter, which are faster with 32-bit offsets."""
        code, stride = scope.code, self._stride(scope, offset)
        if stride is not None and not is_dynamic(stride) and abs(stride) * width < 2**31:
            first = self.address(scope, pointer, dtype, offset)
            return code.address(first, iota(code, width, stride, INT32), dtype)
        if not fits_int32(offset):
            return code.address(pointer, self.value(scope, offset, width), dtype)
        return code.address(pointer, self.value(scope, in_32_bits(offset), width), dtype)

    def _separate_lanes(
        self, scope: Scope, pointer: str, dtype: np.dtype, offset: Expr, width: int
    ) -> list[str]:
        """Each lane's address, if they are evenly spaced. LLVM would extract them from a vector."""
        if (stride := self._stride(scope, offset)) is None or width > self.most_separate_lanes:
            return []
        first = self.address(scope, pointer, dtype, offset)
        return [scope.code.address(first, lane * stride, dtype) for lane in range(width)]

    def _copied_lanes(self, scope: Scope, dtype: np.dtype) -> Value | None:
        """In a dynamic loop's tail, the lanes that are inside, if the target cannot mask such elements."""
        return scope.vector.inside if scope.vector and dtype.itemsize < self.least_masked_bytes else None

    def load(
        self, scope: Scope, pointer: str, dtype: np.dtype, offset: Expr, guard: Expr = TRUE, size: int = 0
    ) -> Value:
        """Given the buffer's `size`, a strided load may read past its last lane, to fill whole registers."""
        code, stride = scope.code, self._stride(scope, offset)
        width = scope.width_of(offset) or scope.width_of(guard)
        if not width:
            if guard is TRUE:
                return code.load(self.address(scope, pointer, dtype, offset), dtype)
            safe = code.select(self.value(scope, guard), self.value(scope, offset), code.constant(0))
            return code.load(code.address(pointer, safe, dtype), dtype)
        mask = scope.masked(None if guard is TRUE else self.value(scope, guard, width))
        if stride == 1:
            address = self.address(scope, pointer, dtype, offset)
            if guard is TRUE and (lanes := self._copied_lanes(scope, dtype)) is not None:
                return code.load_first(address, dtype, width, lanes)
            alignment = self._alignment(scope, pointer, dtype, offset)
            return code.load(address, dtype, width, mask, alignment=alignment)
        if stride == -1 and mask is not None and width == padded(width) and dtype.itemsize >= 4:
            backward, last = range(width - 1, -1, -1), self.address(scope, pointer, dtype, offset, 1 - width)
            return shuffle(code.load(last, dtype, width, shuffle(mask, backward)), backward)
        if stride is None or mask is not None or is_dynamic(stride) or abs(stride) > code.max_shuffled_stride:
            if mask is None and (separate := self._separate_lanes(scope, pointer, dtype, offset, width)):
                lanes_read = [code.load(address, in_memory(dtype)) for address in separate]
                return code.from_memory(from_lanes(lanes_read), dtype)
            addresses = self._lane_addresses(scope, pointer, dtype, offset, width)
            return code.load(addresses, dtype, width, mask, gather=True)
        back = max(-stride * (width - 1), 0)
        may_overread = stride > 0 and known_at_most(offset.high + stride, size)
        count = stride * width if may_overread else abs(stride) * (width - 1) + 1
        run = code.load(self.address(scope, pointer, dtype, offset, -back), in_memory(dtype), count)
        return code.from_memory(reordered(run, [back + lane * stride for lane in range(width)], width), dtype)

    def store(
        self, scope: Scope, pointer: str, offset: Expr, value: Value, mask: Value | None = None
    ) -> None:
        code, stride, dtype, width = scope.code, self._stride(scope, offset), value.dtype, value.width
        if width and stride == 1 and mask is None and (lanes := self._copied_lanes(scope, dtype)) is not None:
            return code.store_first(value, self.address(scope, pointer, dtype, offset), lanes)
        mask = scope.masked(mask) if width else mask
        if not width or stride == 1:
            alignment = self._alignment(scope, pointer, dtype, offset) if width else 0
            code.store(value, self.address(scope, pointer, dtype, offset), mask, alignment=alignment)
        elif stride == -1 and mask is None:
            backward = reordered(code.to_memory(value), range(width - 1, -1, -1), width)
            code.store(backward, self.address(scope, pointer, dtype, offset, 1 - width))
        elif mask is None and (separate := self._separate_lanes(scope, pointer, dtype, offset, width)):
            value = code.to_memory(value)
            for lane, address in enumerate(separate):
                code.store(extract(value, lane), address)
        else:
            code.store(value, self._lane_addresses(scope, pointer, dtype, offset, width), mask, scatter=True)


def in_32_bits(x: Expr) -> Expr:
    """An index that fits, with twice as many to a vector. A term may wrap, since the sum does not."""
    if isinstance(x, Affine):
        terms = [
            in_32_bits(y) if same(n, 1) else in_32_bits(y) * constant(n, INT32)
            for y, n in zip(x.args, x.multiples)
        ]
        return sum(terms, constant(x.offset, INT32)) if not same(x.offset, 0) else sum(terms[1:], terms[0])
    if isinstance(x, Clamp) and fits_int32(x.args[0]) and known_at_most(x.limit, 2**31 - 1):
        return apply(ops.MIN, apply(ops.MAX, in_32_bits(x.args[0]), 0), constant(x.limit, INT32))
    return cast(x, INT32)


def _index_arithmetic(code: Builder, expr: Expr, args: list[Value]) -> Value:
    if isinstance(expr, IndexDivision):
        # The operand is never negative. Narrow division is several times faster, in vectors and on a GPU.
        narrow = fits_int32(expr.args[0]) and known_at_most(expr.divisor, 2**31 - 1)
        x = code.cast(args[0], np.dtype(np.uint32 if narrow else np.uint64))
        return code.cast((x.trunc_div if expr.op is ops.INDEX_DIV else x.trunc_rem)(expr.divisor), INDEX)
    assert isinstance(expr, Affine)
    first, *others = [x if multiple == 1 else x * multiple for x, multiple in zip(args, expr.multiples)]
    total = sum(others, first)
    return total if expr.offset == 0 else total + expr.offset


def delinearize(code: Builder, number: Value, sizes: Sequence[int]) -> list[Value]:
    """The coordinates of element `number` in a row-major array of these sizes."""
    whole = index.loop_axis("number", math.prod(sizes))
    scope, writer = Scope(code).bind(whole, number), ExpressionWriter(dict[Buffer, str]().__getitem__)
    return [writer.value(scope, coordinate) for coordinate in index.unflatten(whole, sizes)]
