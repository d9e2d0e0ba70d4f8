"""A kernel as stages, each divided into tasks that threads can share."""

from __future__ import annotations

import dataclasses

from tracejit.kernels.ir import index, steps
from tracejit.kernels.ir.expression import TRUE, Expr, constant
from tracejit.kernels.ir.ops import Op, identity
from tracejit.kernels.ir.steps import Buffer, CustomKernel, Kernel, Load, Store, StoreMode
from tracejit.kernels.ir.substitution import transform_kernel
from tracejit.kernels.loops.nests import LONG_AXIS
from tracejit.kernels.loops.normalize import has_matmul, normalize
from tracejit.lower_mlir.builder import Builder, Value, padded
from tracejit.lower_mlir.cpu.matmul.plans import plan_matmul
from tracejit.lower_mlir.cpu.scheduling.short_rows import short_rows_stage
from tracejit.lower_mlir.cpu.scheduling.tasks import PARALLEL_WORK, Schedule, Stage, row_prefetches, schedule
from tracejit.lower_mlir.cpu.scheduling.transposes import transposing_stage
from tracejit.lower_mlir.emitters.expressions import Pointers
from tracejit.lower_mlir.emitters.loop_nests import LoopWriter
from tracejit.lower_mlir.emitters.scopes import Scope, Span
from tracejit.runtime.native.target import Target
from tracejit.trace.sizes import ceil_div, hint

_COPIED_READS = 32
"""An operand whose elements are each read this often may repay a transposed copy."""
_COPIED_WORK_SHARE = 0.7
"""The copy is made if it cuts the estimated work to this share, which leaves a margin for its own cost."""
_SHARED_WINDOW = 16
"""Threads share a scatter if its windows have this many elements. Each thread reads every index."""
_SUMS_IN_REGISTERS = 16
"""More accumulators than this would not fit the vector registers."""


def stages_of(kernel: Kernel | CustomKernel, target: Target) -> list[Stage]:
    if isinstance(kernel, CustomKernel):
        return [_custom_stage(kernel, target)]
    parts = normalize(kernel)
    if has_matmul(parts[0]):
        plan = plan_matmul(parts[0], target)
        before, after = (
            [x for k in group for x in stages_of(k, target)] for group in (plan.before, plan.after)
        )
        return [*before, dataclasses.replace(plan.matmul.as_stage(), shared=plan.scratch), *after]
    return [stage for part in parts for stage in _loop_stages(part, target)]


def _custom_stage(kernel: CustomKernel, target: Target) -> Stage:
    """Few programs have one, so their writers load on first use."""
    from tracejit.lower_mlir.cpu.fft.kernel import fft_stage
    from tracejit.lower_mlir.cpu.linalg.kernel import small_matrices_stage

    return {"fourier_lines": fft_stage, "small_matrices": small_matrices_stage}[kernel.routine](
        kernel, target
    )


def _loop_stages(kernel: Kernel, target: Target) -> list[Stage]:
    if transposing := transposing_stage(kernel, target) or short_rows_stage(kernel, target):
        return [transposing]
    plan = schedule(kernel, target)
    if hint(plan.work) > PARALLEL_WORK and (stages := _with_transposed_copies(kernel, plan, target)):
        return stages
    if (
        kernel.row is not None
        and hint(plan.tasks) < target.threads
        and hint(plan.work) > 4 * PARALLEL_WORK
        and target.threads > 1
    ):
        kernel, plan = _divide_scatter(kernel, plan, target)
    sums = {store.buffer: store for store in kernel.stores if store.mode is StoreMode.ACCUMULATE}
    partials = {buffer: Buffer(plan.tasks * buffer.size, buffer.dtype) for buffer in sums if plan.tasks != 1}

    def write(code: Builder, pointer: Pointers, task: Value) -> None:
        writer = LoopWriter(pointer, target, kernel.has_reduction)
        writer.prefetches, writer.ordered = row_prefetches(kernel, plan, target), kernel.ordered
        for buffer, store in sums.items():
            sums_lanes = plan.rows.vector is not None and plan.rows.vector not in store.offset.axes
            lanes = padded(plan.rows.width) if sums_lanes else 0
            writer.accumulators[buffer] = _new_accumulator(code, store, lanes, target), lanes
        scope, spans = _enter_task(code, plan, task)
        nest = plan.rows.inside(plan.outer)
        is_total = nest.axes and all(
            x.mode is StoreMode.ACCUMULATE and not x.offset.axes for x in kernel.stores
        )
        if is_total and (
            live := writer.live_span(scope, nest, [(x.combine, x.value) for x in kernel.stores])
        ):
            own = spans.get(nest.axes[0], live)
            spans[nest.axes[0]] = Span(own.start.maximum(live.start), own.stop.minimum(live.stop))
        writer.stores(scope, nest, kernel.stores, spans)
        for buffer, store in sums.items():
            address, lanes = writer.accumulators[buffer]
            place = code.address(pointer(partials.get(buffer, buffer)), task * buffer.size, buffer.dtype)
            accumulator = Buffer(buffer.size * max(lanes, 1), buffer.dtype)
            total = _total(accumulator, buffer, store.combine, (max(lanes, 1), 1))
            _write_serially(code, {accumulator: address, buffer: place}.__getitem__, total, target)

    stages = [Stage(plan.tasks, plan.work, write, len(kernel.nodes), tuple(partials.values()))]
    for buffer, partial in partials.items():
        stages += stages_of(_total(partial, buffer, sums[buffer].combine, (1, buffer.size)), target)
    return stages


def _with_transposed_copies(kernel: Kernel, plan: Schedule, target: Target) -> list[Stage]:
    """Small operands that are read many times, as between all pairs, get a copy in the best layout."""
    points = max(hint(index.extent(x.axes)) for x in kernel.nodes)
    for axis in reversed(plan.rows.axes):
        copies: dict[Expr, Store] = {}
        for x in kernel.nodes:
            is_reused = isinstance(x, Load) and _COPIED_READS * hint(index.extent(x.axes)) <= points
            if is_reused and x.args[1] is TRUE and abs(hint(index.stride_along(x.args[0], axis)) or 0) > 1:
                axes = (*sorted(x.axes - {axis}, key=lambda other: str(other.fields)), axis)
                copies[x] = Store(Buffer(index.extent(axes), x.dtype), index.row_major(axes), x, axes)
        if copies and hint(axis.size) >= LONG_AXIS and not kernel.initial:
            loads = {x: steps.load(store.buffer, store.offset) for x, store in copies.items()}
            from_copies = transform_kernel(kernel, lambda x, loads=loads: loads.get(x, x))  # type: ignore[misc]
            if hint(schedule(from_copies, target).work) < _COPIED_WORK_SHARE * hint(plan.work):
                stages = [stage for store in copies.values() for stage in stages_of(Kernel((store,)), target)]
                stages[0].shared += tuple(store.buffer for store in copies.values())
                return stages + _loop_stages(from_copies, target)
    return []


def _enter_task(code: Builder, plan: Schedule, task: Value) -> tuple[Scope, dict[Expr, Span]]:
    """A task's positions on the outer axes, and its span of the next."""
    scope, spans = Scope(code), {}
    if plan.tasks != 1:
        axis = plan.rows.axes[plan.outer]
        spans[axis] = Span.clipped(task.trunc_rem(plan.blocks) * plan.block, plan.block, axis.size)
        rest = task.trunc_div(plan.blocks)
        for axis in reversed(plan.rows.axes[: plan.outer]):
            scope.bind(axis, rest.trunc_rem(axis.size))
            rest = rest.trunc_div(axis.size)
    return scope, spans


def _divide_scatter(kernel: Kernel, plan: Schedule, target: Target) -> tuple[Kernel, Schedule]:
    """Each thread looks at every update and makes those in its own rows, so their order is kept."""
    (store,), row = kernel.stores, kernel.row
    assert row is not None
    window = index.extent(axis for axis in store.axes if axis not in kernel.ordered)
    if hint(window) < _SHARED_WINDOW or hint(row.high) < target.threads:
        return kernel, plan
    owner, rows = index.axis("owner", target.threads), ceil_div(row.high + 1, target.threads)
    guard = store.guard & index.within(index.affine([(row, 1), (owner, -rows)]), rows)
    kernel = kernel.with_stores([dataclasses.replace(store, axes=(owner, *store.axes), guard=guard)])
    return kernel, Schedule(dataclasses.replace(plan.rows, axes=(owner, *plan.rows.axes)), plan.work, 0, 1)


def _new_accumulator(code: Builder, store: Store, lanes: int, target: Target) -> str:
    """Stack memory for a task's sums, with `lanes` for each element, and filled with the identity."""
    size, dtype = store.buffer.size, store.buffer.dtype
    whole, start = Buffer(size * max(lanes, 1), dtype), identity(store.combine, dtype)
    address, position = code.alloca(whole.nbytes), index.axis(0, whole.size)
    if lanes and size <= _SUMS_IN_REGISTERS:
        for element in range(size):  # stores at constant offsets let each vector be a register
            code.store(code.constant(start, dtype, lanes), code.address(address, element * lanes, dtype))
    else:
        fill = Store(whole, position, constant(start, dtype), tuple(position.axes))
        _write_serially(code, lambda buffer: address, Kernel((fill,)), target)
    return address


def _total(parts: Buffer, result: Buffer, combine: Op, strides: tuple[int, int]) -> Kernel:
    """Combine the parts of each element. `strides` are those of elements and of parts."""
    element, part = index.axis(0, result.size), index.axis(1, parts.size // result.size)
    term = steps.load(parts, index.affine(zip((element, part), strides)))
    total = steps.reduce(combine, tuple(part.axes), term)
    return Kernel((Store(result, element, total, tuple(element.axes)),))


def _write_serially(code: Builder, pointer: Pointers, kernel: Kernel, target: Target) -> None:
    for part in normalize(kernel):
        LoopWriter(pointer, target).stores(Scope(code), schedule(part, target).rows, part.stores)
