"""CPU schedules: a kernel becomes stages, whose outer loops are vectorized and divided into tasks."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

from tracejit.kernels.ir import index
from tracejit.kernels.ir.expression import Expr, walk
from tracejit.kernels.ir.steps import Buffer, Kernel, Load, Reduce, StoreMode
from tracejit.kernels.loops.accesses import needs_no_gather
from tracejit.kernels.loops.nests import MAX_WIDTH, Nest, plan_nest, row_axes
from tracejit.lower_mlir.builder import Builder, Value
from tracejit.lower_mlir.builder.memory import CACHE_LINE
from tracejit.lower_mlir.emitters.expressions import Pointers
from tracejit.runtime.native.target import Target
from tracejit.trace.sizes import ceil_div, divides, estimating, hint, is_dynamic, maximum, minimum

PARALLEL_WORK = 16_000
"""Vector instructions below which a second thread costs more than it saves."""
TASKS_PER_THREAD = 4
"""With several, a thread that starts late delays the rest little."""
_TASK_WORK = 4_000
"""The least work of a task, beside which claiming it costs little."""
_DYNAMIC_TASK_WORK = PARALLEL_WORK // 2
"""That of a task whose number grows with a dynamic size. There are two when threads begin to pay."""
_TASKS = 32
"""The tasks of a kernel with work enough, where the number of threads must not matter."""
_AHEAD_BYTES = 3072
"""How far ahead rows are prefetched, to cover the latency of memory."""
_MAX_PREFETCHED_ROW = 64 * 1024
"""A longer row would leave the cache before its turn."""
_ACCUMULATED_ROWS, _MOST_ACCUMULATED_ROWS = 256, 2048
"""A task adds its rows one after another, so the rounding error of a float sum grows with their number."""
_LEAST_ACCUMULATED_ROWS = 16
"""With fewer rows, a task's own accumulator costs more than the task."""
_ACCUMULATOR_ELEMENTS = 16 * 1024
"""The most in an accumulator that has a vector for each element, since it lies on the stack."""
_UPDATE_LANES, _VECTOR_UPDATES = 8, 1024
"""A scatter's indices are computed this many at a time, if it has enough of them to repay the longer code."""
_WORK_UNIT = 64
"""Dynamic work is counted in these parts of an instruction, since a point may be one lane of a vector."""


@dataclasses.dataclass
class Stage:
    """One parallel region: independent tasks, which threads may share."""

    tasks: int
    work: float
    """Roughly, vector instructions in all. It is an integer if it is dynamic."""
    write: Callable[[Builder, Pointers, Value], None]
    """Emits one task, given the buffers' addresses and the task's number."""
    size: int = 1000
    """Roughly, instructions in its code. The default is that of a tiled kernel."""
    shared: tuple[Buffer, ...] = ()
    """Scratch that it shares with the other stages of its kernel."""
    private: tuple[Buffer, ...] = ()
    """Scratch of which each thread has its own."""


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The loops over `rows`. A task has one value of each of the first `outer`, and `block` of the next."""

    rows: Nest
    work: float
    outer: int = 0
    block: int = 0

    @property
    def blocks(self) -> int:
        return 1 if self.block == 0 else ceil_div(self.rows.axes[self.outer].size, self.block)

    @property
    def tasks(self) -> int:
        return index.extent(self.rows.axes[: self.outer]) * self.blocks


def work_at_run_time(work: float, points: int) -> int:
    """Work that was estimated at the hints, in proportion to a dynamic number of points."""
    return points * math.ceil(_WORK_UNIT * work / hint(points)) // _WORK_UNIT


@estimating
def _has_vector_indices(kernel: Kernel, nest: Nest) -> bool:
    """Whether many single elements are updated, whose indices and values can be loaded as vectors."""
    if not nest.axes or nest.axes[-1] not in kernel.ordered or nest.axes != kernel.stores[0].axes:
        return False
    axis, nodes = nest.axes[-1], [x for x in kernel.nodes if nest.axes[-1] in x.axes]
    is_plain = not kernel.has_reduction and needs_no_gather(
        [x.args[0] for x in nodes if isinstance(x, Load)], axis
    )
    return is_plain and axis.size >= _VECTOR_UPDATES and kernel.stores[0].buffer.dtype.itemsize >= 4


def _divided_axis(nest: Nest, free: int, tasks: int) -> int:
    """The first of the `free` outer axes that, with those before it, has a position for each task."""
    outer = 0
    while (
        outer + 1 < free
        and nest.axes[outer] is not nest.vector
        and hint(index.extent(nest.axes[: outer + 1])) < tasks
    ):
        outer += 1
    return outer


def _fixed_block(nest: Nest, outer: int, work: float, points: int) -> int:
    """Positions to a task, if the work of each is the same for all sizes. Then no task has to divide."""
    positions = index.extent(nest.axes[: outer + 1])
    if not divides(positions, points) or is_dynamic(points // positions):
        return 0
    block = math.ceil(_DYNAMIC_TASK_WORK * hint(positions) / max(work, 1))
    return index.round_up(block, nest.width_of(nest.axes[outer]) or 1)


def schedule(kernel: Kernel, target: Target) -> Schedule:
    rows = row_axes(kernel)
    sums = [store for store in kernel.stores if store.mode is StoreMode.ACCUMULATE]
    summed = [axis for axis in rows if all(axis not in store.offset.axes for store in sums)] if sums else []
    in_order = max((rows.index(axis) + 1 for axis in kernel.ordered if axis in rows), default=0)
    scalar = {*rows[:in_order], *kernel.ordered}
    for store in sums:  # a sum across the vector axis keeps a vector for each element
        if store.buffer.size * MAX_WIDTH > _ACCUMULATOR_ELEMENTS:
            scalar.update(axis for axis in rows if axis not in store.offset.axes)
    roots = [root for store in kernel.stores for root in store.roots]
    fixed = max((rows.index(axis) + 1 for axis in (*kernel.ordered, *summed) if axis in rows), default=0)
    nest, work = plan_nest(rows, roots, kernel.stores, target, scalar, fixed)

    if nest.vector is None and _has_vector_indices(kernel, nest):
        nest = Nest(nest.axes, nest.axes[-1], _UPDATE_LANES)
    # With sums, the tasks decide the rounding, so they must not depend on the number of threads.
    most = _TASKS if sums else max(_TASKS, TASKS_PER_THREAD * target.threads)
    points = max(
        map(index.extent, [x.axes for x in kernel.nodes] + [x.axes for x in kernel.stores]), key=hint
    )
    free = 0  # how many of the outer axes may be divided among tasks
    while (
        free < len(nest.axes)
        and nest.axes[free] not in kernel.ordered
        and (not sums or nest.axes[free] in summed)
    ):
        free += 1
    if is_dynamic(points):
        estimate, work = work, work_at_run_time(work, points)
        if not free or (target.threads == 1 and not sums):
            return Schedule(nest, work)
        outer = _divided_axis(nest, free, most)
        if not sums and (block := _fixed_block(nest, outer, estimate, points)):
            return Schedule(nest, work, outer, block)
        wanted = minimum(work // _TASK_WORK, most - 1) + 1
    else:
        wanted = 1 if work < PARALLEL_WORK else min(int(work / _TASK_WORK), most)
    if sums:
        steps = index.extent(summed) // (nest.width if nest.vector in summed else 1)
        chain = min(
            max(_ACCUMULATED_ROWS, 0 if is_dynamic(steps) else math.isqrt(steps)), _MOST_ACCUMULATED_ROWS
        )
        wanted = maximum(minimum(wanted, steps // _LEAST_ACCUMULATED_ROWS), steps // chain)
        wanted += is_dynamic(wanted)  # never 0
    elif target.threads == 1:
        wanted = 1
    if hint(wanted) <= 1 or not free:
        return Schedule(nest, work)
    outer = _divided_axis(nest, free, hint(wanted))
    axis = nest.axes[outer]
    unit = nest.width_of(axis) or 1
    pieces = ceil_div(wanted, index.extent(nest.axes[:outer]))
    return Schedule(nest, work, outer, ceil_div(axis.size, pieces * unit) * unit)


@estimating
def row_prefetches(kernel: Kernel, plan: Schedule, target: Target) -> dict[Expr, list[tuple[Buffer, Expr]]]:
    """What to prefetch of later rows. The costliest reduction does it, since it leaves memory idle."""
    if plan.rows.vector is not None or not plan.rows.axes:
        return {}
    row = plan.rows.axes[-1]
    reductions = [x for x in kernel.nodes if isinstance(x, Reduce) and row in x.axes]
    accesses = [(x.buffer, x.args[0], True) for x in kernel.nodes if isinstance(x, Load)]
    accesses += [(store.buffer, store.offset, False) for store in kernel.stores]
    ahead = []
    for buffer, offset, is_read in accesses:
        stride = index.stride_along(offset, row)
        if stride is None or is_dynamic(stride):
            continue
        row_bytes = stride * buffer.dtype.itemsize
        if buffer.nbytes >= target.cache_bytes // 2 and CACHE_LINE <= row_bytes <= _MAX_PREFETCHED_ROW:
            rows = math.ceil(_AHEAD_BYTES / row_bytes)
            ahead.append((buffer, index.shift(offset, stride * (rows if is_read else rows - 1))))

    def weight(reduction: Expr) -> int:
        return sum(x.op.cost for x in walk(reduction.args, lambda x: not isinstance(x, Reduce)))

    return {max(reductions, key=weight): ahead} if reductions else {}
