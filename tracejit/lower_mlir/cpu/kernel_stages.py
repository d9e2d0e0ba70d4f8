"""A kernel as passes over memory, each divided into tasks that threads can share."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

from tracejit.kernels.ir import index, steps
from tracejit.kernels.ir.expression import INDEX, TRUE, Expr, constant
from tracejit.kernels.ir.ops import Op, identity
from tracejit.kernels.ir.steps import Buffer, CustomKernel, Kernel, Load, Reduce, Store, StoreMode
from tracejit.kernels.ir.substitution import transform
from tracejit.kernels.loops.nests import LONG_AXIS, Nest, row_axes
from tracejit.kernels.loops.normalize import has_matmul, normalize
from tracejit.lower_mlir.builder import Code, Value, padded
from tracejit.lower_mlir.cpu.fft.kernel import fourier_pass
from tracejit.lower_mlir.cpu.matmul.plans import plan_product
from tracejit.lower_mlir.cpu.scheduling.stage import Pass, Pointers
from tracejit.lower_mlir.cpu.scheduling.tasks import PARALLEL_WORK, Schedule, row_prefetches, schedule
from tracejit.lower_mlir.cpu.scheduling.transposes import transposing_pass
from tracejit.lower_mlir.emitters.expressions import Scope
from tracejit.lower_mlir.emitters.loop_nests import LoopWriter, Span
from tracejit.runtime.native.target import Target

_OWN_PASSES = {"fourier_lines": fourier_pass}
_RELAID_READS = 32
"""An operand whose elements are each read this often repays a copy in a better layout."""
_SHARED_WINDOW = 16
"""Threads share a scatter if its windows have this many elements. Each thread reads every index."""
_SUMS_IN_REGISTERS = 16


def passes(kernel: Kernel | CustomKernel, target: Target) -> list[Pass]:
    """The passes of a kernel, in order."""
    if isinstance(kernel, CustomKernel):
        return [_OWN_PASSES[kernel.routine](kernel, target)]
    parts = normalize(kernel)
    if has_matmul(parts[0]):
        plan = plan_product(parts[0], target)
        before, after = (
            [made for x in group for made in passes(x, target)] for group in (plan.before, plan.after)
        )
        return [*before, dataclasses.replace(plan.product.as_pass(), shared=plan.scratch), *after]
    return [made for part in parts for made in _loop_passes(part, target)]


def _loop_passes(kernel: Kernel, target: Target) -> list[Pass]:
    if transposing := transposing_pass(kernel, target):
        return [transposing]
    plan = schedule(kernel, target)
    if plan.work > PARALLEL_WORK and (relaid := _with_turned_copies(kernel, plan, target)):
        return relaid
    if kernel.row is not None and plan.work > 4 * PARALLEL_WORK and target.threads > 1:
        kernel, plan = _divide_rows(kernel, plan, target)
    sums = {store.buffer: store for store in kernel.stores if store.mode is StoreMode.ACCUMULATE}
    partials = {buffer: Buffer(plan.tasks * buffer.size, buffer.dtype) for buffer in sums if plan.tasks > 1}

    def write(code: Code, pointer: Pointers, task: Value) -> None:
        writer = LoopWriter(pointer, target, any(isinstance(x, Reduce) for x in kernel.nodes))
        writer.prefetches = row_prefetches(kernel, plan, target)
        for buffer, store in sums.items():
            across = plan.rows.vector is not None and plan.rows.vector not in store.offset.axes
            lanes = padded(plan.rows.width) if across else 0
            writer.accumulators[buffer] = _start_sums(code, store, lanes, target), lanes
        scope, spans = _enter_task(code, plan, task)
        writer.stores(scope, plan.rows, kernel.stores, spans, plan.outer)
        for buffer, store in sums.items():
            address, lanes = writer.accumulators[buffer]
            place = pointer(partials.get(buffer, buffer))
            place = code.address(place, code.apply("mul", task, buffer.size), buffer.dtype)
            area = Buffer(buffer.size * max(lanes, 1), buffer.dtype)
            total = _total(area, buffer, store.combine, (max(lanes, 1), 1))
            _write_whole(code, {area: address, buffer: place}.__getitem__, total, target)

    made = [Pass(plan.tasks, plan.work, write, len(kernel.nodes), tuple(partials.values()))]
    for buffer, partial in partials.items():
        made += passes(_total(partial, buffer, sums[buffer].combine, (1, buffer.size)), target)
    return made


def _with_turned_copies(kernel: Kernel, plan: Schedule, target: Target) -> list[Pass]:
    """Small operands that are read many times, as between all pairs, get a copy in the best layout."""
    points = max(index.extent(x.axes) for x in kernel.nodes)
    for axis in reversed(plan.rows.axes):
        copies = {}
        for x in kernel.nodes:
            is_reused = (
                isinstance(x, Load) and x.args[1] is TRUE and _RELAID_READS * index.extent(x.axes) <= points
            )
            if is_reused and abs(index.stride_along(x.args[0], axis) or 0) > 1:
                axes = (*sorted(x.axes - {axis}, key=lambda other: str(other.fields)), axis)
                offset = index.flatten(axes, [other.size for other in axes])
                copies[x] = Store(Buffer(index.extent(axes), x.dtype), offset, x, axes)
        if copies and axis.size >= LONG_AXIS and not kernel.initial:
            loads = {x: steps.load(store.buffer, store.offset) for x, store in copies.items()}
            changed = transform(kernel.nodes, lambda x, loads=loads: loads.get(x, x))  # type: ignore[misc]
            relaid = kernel.with_stores([store.map(changed) for store in kernel.stores])
            if schedule(relaid, target).work < 0.7 * plan.work:
                made = [part for store in copies.values() for part in passes(Kernel((store,)), target)]
                made[0].shared += tuple(store.buffer for store in copies.values())
                return made + _loop_passes(relaid, target)
    return []


def _enter_task(code: Code, plan: Schedule, task: Value) -> tuple[Scope, dict[Expr, Span]]:
    scope, spans = Scope(code), {}
    if plan.tasks > 1:
        axis = plan.rows.axes[plan.outer]
        start = code.apply("mul", code.apply("raw_rem", task, plan.blocks), plan.block)
        spans[axis] = start, code.apply("min", code.apply("add", start, plan.block), axis.size)
        rest = code.apply("raw_div", task, plan.blocks)
        for axis in reversed(plan.rows.axes[: plan.outer]):
            scope.bind(axis, code.apply("raw_rem", rest, axis.size))
            rest = code.apply("raw_div", rest, axis.size)
    return scope, spans


def _divide_rows(kernel: Kernel, plan: Schedule, target: Target) -> tuple[Kernel, Schedule]:
    """Each thread looks at every update and makes those in its own rows, so their order is kept."""
    (store,), row = kernel.stores, kernel.row
    assert row is not None
    if index.extent(store.axes) < _SHARED_WINDOW * index.extent(kernel.ordered) or row.high < target.threads:
        return kernel, plan
    owner, rows = index.axis("owner", target.threads), math.ceil((row.high + 1) / target.threads)
    guard = store.guard & index.within(index.affine([(row, 1), (owner, -rows)]), rows)
    kernel = kernel.with_stores([dataclasses.replace(store, axes=(owner, *store.axes), guard=guard)])
    return kernel, Schedule(dataclasses.replace(plan.rows, axes=(owner, *plan.rows.axes)), plan.work, 0, 1)


def _start_sums(code: Code, store: Store, lanes: int, target: Target) -> str:
    area = Buffer(store.buffer.size * max(lanes, 1), store.buffer.dtype)
    address, position = code.local(area.nbytes), index.axis(0, area.size)
    start = identity(store.combine, area.dtype)
    if (
        lanes and store.buffer.size <= _SUMS_IN_REGISTERS
    ):  # one store for each vector, so that each can be a register
        for element in range(store.buffer.size):
            code.store(
                code.constant(start, area.dtype, lanes), code.address(address, element * lanes, area.dtype)
            )
    else:
        fill = Store(area, position, constant(start, area.dtype), tuple(position.axes))
        _write_whole(code, lambda buffer: address, Kernel((fill,)), target)
    return address


def _total(parts: Buffer, result: Buffer, combine: Op, strides: tuple[int, int]) -> Kernel:
    """Combine the parts of each element. `strides` are those of elements and of parts."""
    element, part = index.axis(0, result.size), index.axis(1, parts.size // result.size)
    value = steps.load(parts, index.affine(zip((element, part), strides)))
    return Kernel(
        (Store(result, element, steps.reduce(combine, tuple(part.axes), value), tuple(element.axes)),)
    )


def _write_whole(code: Code, pointer: Pointers, kernel: Kernel, target: Target) -> None:
    for part in normalize(kernel):
        LoopWriter(pointer, target).stores(Scope(code), schedule(part, target).rows, part.stores)


def write_in_lanes(
    code: Code,
    pointer: Pointers,
    kernel: Kernel,
    lane: Expr,
    masks: Callable[[Buffer], Value | None],
    target: Target,
) -> None:
    """A kernel whose offsets depend on `lane`, which is the vector axis of all its loops."""
    writer = LoopWriter(pointer, target, any(isinstance(x, Reduce) for x in kernel.nodes))
    writer.masks = masks
    scope = Scope(code).bind(lane, code.constant(0, INDEX), lane.size, lane.size)
    writer.stores(scope, Nest(row_axes(kernel)), kernel.stores)
