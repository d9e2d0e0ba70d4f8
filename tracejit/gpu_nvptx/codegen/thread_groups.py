"""Loops that a group of threads shares: one thread, a warp, or a whole block."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence

from tracejit.gpu_nvptx.codegen.builder import ACCESS_BYTES, WARP, GpuBuilder
from tracejit.gpu_nvptx.codegen.expressions import GpuExpressions
from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import BOOL, TRUE, Expr, walk
from tracejit.kernels.ir.ops import Op
from tracejit.kernels.ir.steps import Axes, Buffer, Load, Store, StoreMode
from tracejit.kernels.loops.nests import Nest, plan_nest
from tracejit.lower_mlir.builder import Value
from tracejit.lower_mlir.emitters.loop_nests import LoopWriter, rounding_error
from tracejit.lower_mlir.emitters.scopes import Scope, Span
from tracejit.runtime.native.target import Target
from tracejit.trace.sizes import (
    divides,
    hint,
)

WARP_AS_VECTOR = Target("", "", "", vector_bytes=4 * WARP, registers=1, cache_bytes=0)
"""The axis that is best across a vector's lanes is best across a warp too: its accesses coalesce."""

_THREAD_WORK = 640
"""The most instructions for one thread's elements. Heavier code gains nothing from wider accesses."""


def _can_pack(nodes: Sequence[Expr], stores: Sequence[Store]) -> bool:
    """Whether all accesses to bytes are plain loads and writes, with no guard."""
    guards = [x.args[1] for x in nodes if isinstance(x, Load) and x.dtype.itemsize == 1]
    narrow = [store for store in stores if store.buffer.dtype.itemsize == 1]
    are_plain = all(store.mode is StoreMode.WRITE and store.guard is TRUE for store in narrow)
    return are_plain and all(guard is TRUE for guard in guards)


def elements_per_thread(
    axis: Expr,
    roots: Sequence[Expr],
    stores: Sequence[Store],
    ragged: bool = False,
    in_groups: bool = False,
    packs_bytes: bool = False,
) -> int:
    """How many consecutive steps of an axis a thread takes, so that its accesses are as wide as can be.

    Unless the axis may be `ragged`, the count divides its size. `in_groups` lets accesses jump between
    one thread's steps and the next's. Bytes go one at a time, unless the writer `packs_bytes` into words.
    """
    nodes = [x for x in walk(roots) if axis in x.axes]
    accesses = [(x.buffer, x.args[0]) for x in nodes if isinstance(x, Load)]
    accesses += [(store.buffer, store.offset) for store in stores]
    sizes = [buffer.dtype.itemsize for buffer, _ in accesses]
    has_bytes = 1 in sizes or any(x.dtype.itemsize == 1 and x.dtype != BOOL for x in nodes)
    if not accesses or (has_bytes and not (packs_bytes and _can_pack(nodes, stores))):
        return 1
    count, work = ACCESS_BYTES // max(sizes), sum(x.op.cost for x in nodes)
    while count > 1 and (
        count * work > _THREAD_WORK
        or hint(axis.size) < count
        or not (ragged or divides(count, axis.size))
        or any(index.stride_along(x, axis, count if in_groups else 1) not in (0, 1) for _, x in accesses)
    ):
        count //= 2
    return count


class GroupWriter(LoopWriter):
    """The `size` threads of a group stride along each inner loop, and all get each reduction's result."""

    packs_bytes = False

    def __init__(
        self,
        code: GpuBuilder,
        size: int = 1,
        atomic: bool = False,
        addresses: Mapping[Buffer, str] = {},
        warp_totals: str | None = None,
    ) -> None:
        """`addresses` are those of the buffers that are not in the kernel's table.

        A kernel that has shared memory of its own gives a part as `warp_totals`, with 8 bytes for each warp.
        """
        super().__init__(lambda buffer: addresses.get(buffer) or code.pointer(buffer), WARP_AS_VECTOR)
        self.expressions, self.row_cache_bytes = GpuExpressions(self.expressions.pointer, code.alignments), 0
        self.code, self.size, self.atomic = code, size, atomic
        if size > 1:
            self.member = code.thread_id().trunc_rem(size)
        if size > WARP:
            self.warp_totals = warp_totals or code.shared(8 * size // WARP)

    def plan(self, scope: Scope, axes: Axes, roots: Sequence[Expr], stores: Sequence[Store]) -> Nest:
        if self.size == 1 or scope.vector or not axes:
            return Nest(axes)
        nest = plan_nest(axes, roots, stores, self.target)[0]
        if nest.vector is None:
            return nest
        is_long = hint(nest.vector.size) >= 2 * self.size
        width = (
            elements_per_thread(nest.vector, roots, stores, packs_bytes=self.packs_bytes) if is_long else 1
        )
        return dataclasses.replace(nest, width=width)

    def step(self, width: int) -> int:
        return width * self.size or 1

    def over(self, scope: Scope, axis: Expr, width: int, span: Span | None) -> Iterator[Scope]:
        if not width or self.size == 1:
            yield from scope.over(axis, width, span)
            return
        start, stop = span or Span.whole(self.code, axis.size)
        with self.code.loop(start + self.member * width, stop, self.step(width)) as position:
            yield scope.nested().bind(axis, position, width, width)

    def reduce_lanes(self, how: Op, partial: Value) -> Value:
        code, dtype = self.code, partial.dtype
        total = code.reduce_threads(how, super().reduce_lanes(how, partial), WARP)
        if self.size == WARP:
            return total
        warps, lane = self.size // WARP, self.member.trunc_rem(WARP)
        code.barrier()  # the last reduction's totals may still be being read
        with code.when(lane == 0):
            code.store(total, code.address(self.warp_totals, self.member.trunc_div(WARP), dtype))
        code.barrier()
        total = code.load(code.address(self.warp_totals, lane.trunc_rem(warps), dtype), dtype)
        return code.reduce_threads(how, total, warps)

    def write(self, scope: Scope, stores: Sequence[Store]) -> None:
        code, expressions = self.code, self.expressions
        if self.size > 1 and not scope.vector:  # every thread of the group is here, with the same values
            with code.when(self.member == 0):
                alone = scope.nested()
                alone.cold += (alone,)  # or the others would load what this one may be overwriting
                super().write(alone, stores)
        elif self.atomic:
            (store,) = stores
            assert store.guard is TRUE
            pointer = expressions.pointer(store.buffer)
            place = functools.partial(expressions.address, scope, pointer, store.buffer.dtype)
            value, compensates = expressions.value(scope, store.value), store.combine is ops.COMPENSATED_ADD
            old = code.atomically(ops.ADD if compensates else store.combine, place(store.offset), value)
            if compensates:
                error = rounding_error(old, value, old + value)
                code.atomically(ops.ADD, place(store.error_offset), error)
        else:
            super().write(scope, stores)
