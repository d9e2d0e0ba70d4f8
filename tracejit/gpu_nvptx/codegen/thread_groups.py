"""Loops that a group of threads shares: one thread, a warp, or a whole block."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence

from tracejit.gpu_nvptx.codegen.builder import WARP, GpuCode, Pointers
from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import BOOL, TRUE, Expr, walk
from tracejit.kernels.ir.ops import Op
from tracejit.kernels.ir.steps import Axes, Load, Store
from tracejit.kernels.loops.nests import Nest, plan_nest
from tracejit.lower_mlir.builder import Code, Value
from tracejit.lower_mlir.emitters.expressions import Scope
from tracejit.lower_mlir.emitters.loop_nests import LoopWriter, Span, error_offset, over, rounding_error
from tracejit.runtime.native.target import Target

WARP_AS_VECTOR = Target("", "", "", vector_bytes=4 * WARP, registers=1, cache_bytes=0)
"""The axis that is best across a vector's lanes is best across a warp too: its accesses coalesce."""

_HEAVY = 160


def elements_per_thread(
    axis: Expr, roots: Sequence[Expr], stores: Sequence[Store], ragged: bool = False, in_groups: bool = False
) -> int:
    """How many consecutive steps of an axis a thread takes, so that its accesses are 16 bytes wide.

    Unless the axis may be `ragged`, the count divides its size. `in_groups` lets accesses jump between
    one thread's steps and the next's.
    """
    nodes = [x for x in walk(roots) if axis in x.axes]
    accesses = [(x.buffer, x.args[0]) for x in nodes if isinstance(x, Load)] + [
        (s.buffer, s.offset) for s in stores
    ]
    if not accesses:
        return 1
    # LLVM's NVPTX back end aborts on some operations on vectors of bytes.
    if any(x.dtype.itemsize == 1 and x.dtype != BOOL for x in nodes):
        return 1
    sizes = [buffer.dtype.itemsize for buffer, _ in accesses]
    count = 16 // max(sizes) if min(sizes) > 1 else 1
    weight = sum(x.op.cost for x in nodes)
    while count > 1 and (
        count * weight > 4 * _HEAVY
        or axis.size < count
        or (axis.size % count and not ragged)
        or any(index.stride_along(x, axis, count if in_groups else 1) not in (0, 1) for _, x in accesses)
    ):
        count //= 2
    return count


class GroupWriter(LoopWriter):
    """Within a group, the threads take turns along each inner loop, and all get each reduction's result."""

    def __init__(
        self,
        code: GpuCode,
        pointer: Pointers,
        alignments: dict[str, int],
        size: int = 1,
        atomic: bool = False,
    ) -> None:
        super().__init__(pointer, WARP_AS_VECTOR)
        self.evaluator.alignments, self.kept_bytes = alignments, 0
        self.size, self.atomic = size, atomic
        if size > 1:
            self.member = code.apply("raw_rem", code.thread(), size)
        if size > WARP:
            self.exchange = code.shared(8 * size // WARP)

    def plan(self, scope: Scope, axes: Axes, roots: Sequence[Expr], stores: Sequence[Store]) -> Nest:
        if self.size == 1 or scope.lanes or not axes:
            return Nest(axes)
        nest = plan_nest(axes, roots, stores, self.target)[0]
        if nest.vector is None:
            return nest
        is_long = nest.vector.size >= 2 * self.size
        return dataclasses.replace(
            nest, width=elements_per_thread(nest.vector, roots, stores) if is_long else 1
        )

    def step(self, width: int) -> int:
        return width * self.size or 1

    def over(self, scope: Scope, axis: Expr, width: int, span: Span | None) -> Iterator[Scope]:
        if not width or self.size == 1:
            yield from over(scope, axis, width, span)
            return
        code = scope.code
        start, stop = span or (code.constant(0), code.constant(axis.size))
        first = code.apply("add", start, code.apply("mul", self.member, width))
        with code.loop(first, stop, self.step(width)) as (body, position):
            yield Scope(body, scope).bind(axis, position, width, width)

    def across_lanes(self, code: Code, how: Op, partial: Value) -> Value:
        assert isinstance(code, GpuCode)
        total = self._across_threads(code, how, super().across_lanes(code, how, partial), WARP)
        if self.size == WARP:
            return total
        warps, lane = self.size // WARP, code.apply("raw_rem", self.member, WARP)
        code.barrier()  # the last reduction's totals may still be being read
        with code.when(code.apply("eq", lane, 0)) as first:
            first.store(
                total, first.address(self.exchange, first.apply("raw_div", self.member, WARP), total.dtype)
            )
        code.barrier()
        own = code.load(
            code.address(self.exchange, code.apply("raw_rem", lane, warps), total.dtype), total.dtype
        )
        return self._across_threads(code, how, own, warps)

    def _across_threads(self, code: GpuCode, how: Op, total: Value, count: int) -> Value:
        while count > 1:
            count //= 2
            total = code.combine(how, total, code.exchange(total, count))
        return total

    def write(self, scope: Scope, stores: Sequence[Store]) -> None:
        if self.size > 1 and not scope.lanes:  # every thread of the group is here, with the same values
            with scope.code.when(scope.code.apply("eq", self.member, 0)) as code:
                super().write(Scope(code, scope), stores)
        elif self.atomic:
            (store,), evaluator, code = stores, self.evaluator, scope.code
            assert isinstance(code, GpuCode) and store.guard is TRUE
            place = functools.partial(
                evaluator.address, scope, evaluator.pointer(store.buffer), store.buffer.dtype
            )
            value, compensates = evaluator.value(scope, store.value), store.combine is ops.COMPENSATED_ADD
            old = code.atomically(ops.ADD if compensates else store.combine, place(store.offset), value)
            if compensates:
                error = rounding_error(code, old, value, code.apply("add", old, value))
                code.atomically(ops.ADD, place(error_offset(store)), error)
        else:
            super().write(scope, stores)
