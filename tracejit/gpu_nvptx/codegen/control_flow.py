"""Loops and branches that run inside one kernel: on a thread for each iteration, one thread, or one block."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

from tracejit.gpu_nvptx.codegen.builder import ACCESS_BYTES, SHARED_BYTES, WARP, GpuBuilder, Grid
from tracejit.gpu_nvptx.codegen.schedules import RowSchedule
from tracejit.gpu_nvptx.codegen.thread_groups import GroupWriter
from tracejit.gpu_nvptx.driver.host_program import NO_FAILURE, record_offsets
from tracejit.kernels.ir import index, ops, steps
from tracejit.kernels.ir.expression import BOOL, INDEX, Expr
from tracejit.kernels.ir.plan import BufferPlan, Memory, Storage
from tracejit.kernels.ir.steps import Binder, Branch, Buffer, HostCall, Kernel, Loop, Matmul, Step
from tracejit.kernels.ir.substitution import transform_kernel
from tracejit.kernels.loops.nests import Nest, row_axes
from tracejit.kernels.loops.normalize import has_matmul, normalize
from tracejit.lower_mlir.builder import FLOATS, Cell, Value
from tracejit.lower_mlir.emitters.control_flow import ControlWriter
from tracejit.lower_mlir.emitters.scopes import Scope
from tracejit.primitives.higher_order.callbacks import Raiser
from tracejit.trace.sizes import (
    ceil_div,
    hint,
    minimum,
)

_SMALL_KERNEL = 32
"""Up to this many points, one thread gains more from keeping them in registers than a warp from sharing."""
_BLOCK_POINTS, _BLOCK_WORK = 1 << 16, 1 << 20
"""The points and instructions that one multiprocessor gets through in about the time of a launch."""
_BLOCK_KERNELS = 128
"""Compile time is not linear in a function's size, so a longer body is left as separate kernels."""
_BLOCK_THREADS = 512
"""A larger block would have under 128 registers for each thread."""
_LOOP_THREADS = 128
"""A whole loop body needs many registers, so its blocks are small."""
_SCRATCH_BYTES = 256 << 20
"""The most memory for the temporaries of all threads of a parallel loop."""


def steps_inside(step: Step) -> list[Step]:
    return list(steps.all_steps(steps.StepBlock((), [step], ())))


def is_check(step: Step) -> bool:
    return isinstance(step, HostCall) and isinstance(step.function, Raiser)


def _points(kernel: Kernel) -> int:
    loops = [x.axes for x in kernel.nodes] + [x.axes for x in kernel.stores]
    return max(hint(index.extent(axes)) for axes in loops)


def _work(kernel: Kernel) -> int:
    loops = [(x.op.cost, x.axes.union(x.over) if isinstance(x, Binder) else x.axes) for x in kernel.nodes]
    return sum(cost * hint(index.extent(axes)) for cost, axes in loops)


def _threads_for(step: Step) -> int:
    """How many threads of one block should run a step. 0 if the host should launch its kernels."""
    inside = steps_inside(step)
    if any(
        isinstance(inner, steps.ForeignCall | steps.Call)
        or (isinstance(inner, HostCall) and not is_check(inner))
        or (isinstance(inner, Loop) and inner.in_lanes)
        for inner in inside
    ):
        return 0
    kernels = [_untiled(inner) for inner in inside if isinstance(inner, Kernel)]
    points = max(map(_points, kernels), default=0)
    if points <= _SMALL_KERNEL:
        return 1
    if points > _BLOCK_POINTS or len(kernels) > _BLOCK_KERNELS or max(map(_work, kernels)) > _BLOCK_WORK:
        return 0
    if any(map(_swaps_atomically, kernels)):
        return 0
    return min(max(1 << (points - 1).bit_length(), WARP), _BLOCK_THREADS)


def _swaps_atomically(kernel: Kernel) -> bool:
    """An atomic float minimum or maximum starts with a plain load, which would race in shared memory."""
    return bool(kernel.ordered) and any(
        x.combine in (ops.MIN, ops.MAX) and x.buffer.dtype in FLOATS for x in kernel.stores
    )


def fits_one_thread(step: Step) -> bool:
    """Whether one thread, or else one block, would finish a step before the host had launched its kernels."""
    return _threads_for(step) > 0


def _untiled(kernel: Kernel) -> Kernel:
    """A small matrix multiplication, as a plain sum for each result."""

    def summed(x: Expr) -> Expr:
        return steps.reduce(ops.ADD, x.over, x.args[0] * x.args[1]) if isinstance(x, Matmul) else x

    return transform_kernel(kernel, summed) if has_matmul(kernel) else kernel


class _ThreadWriter(ControlWriter):
    """A failed check writes the thread's record, lowers the failure key to its iteration, and ends it."""

    code: GpuBuilder

    def __init__(self, plan: BufferPlan, code: GpuBuilder, number_check: Callable[[HostCall], int]) -> None:
        super().__init__(plan, code)
        self.number_check = number_check
        self.iteration = self.record_offset = code.constant(0)
        self.scratch: str | None = None

    def planned_address(self, buffer: Buffer) -> str:
        storage = self.plan.storages[buffer]
        return self.code.address(self.scratch, storage.place) if self.scratch else self.code.pointer(buffer)

    def kernel(self, kernel: Kernel, addresses: dict[Buffer, str] | None = None) -> float:
        addresses = addresses or {x: self.pointer(x) for x in (*kernel.loaded, *kernel.results)}
        for part in normalize(_untiled(kernel)):
            writer = GroupWriter(self.code, addresses=addresses)
            writer.stores(Scope(self.code), Nest(row_axes(part)), part.stores)
        return 0

    def copy(self, like: Buffer, source: str, destination: str) -> None:
        other = Buffer(like.size, like.dtype)
        if like.size:
            self.kernel(steps.copy_kernel(like, other), {like: source, other: destination})

    def end_iteration(self, loop: Loop, work: float) -> float:
        for carry, following in loop.swaps:
            self.copy(carry, self.pointer(following), self.pointer(carry))
        return work

    def alone(self) -> contextlib.AbstractContextManager[None]:
        """What is written inside runs once."""
        return contextlib.nullcontext()

    def host_call(self, call: HostCall) -> float:
        code, (failed, *operands) = self.code, call.operands
        with self.only_if(self.read(failed)):
            record = code.address(code.pointer("records"), self.record_offset)
            for buffer, offset in zip(operands, record_offsets([x.nbytes for x in operands])):
                self.copy(buffer, self.pointer(buffer), code.address(record, offset))
            with self.alone():
                code.store(code.constant(self.number_check(call)), record)
                code.atomically(ops.MIN, code.pointer("failure"), self.iteration)
            self.jump_unless(code.constant(False, BOOL), self.exit)
        return 0


class _BlockWriter(_ThreadWriter):
    """All threads take the same path. They share each kernel's points, and meet at a barrier after it.

    Locals are in shared memory, as far as it goes.
    """

    def __init__(
        self,
        plan: BufferPlan,
        code: GpuBuilder,
        number_check: Callable[[HostCall], int],
        step: Step,
        threads: int,
    ) -> None:
        super().__init__(plan, code, number_check)
        self.threads, self.thread, nbytes = threads, code.thread_id(), 8 * WARP
        used = [x for inner in steps_inside(step) for x in (*inner.operands, *inner.results)]
        offsets = {}
        for buffer in _locals_among(plan, used):
            offsets[buffer] = nbytes
            nbytes += index.round_up(buffer.nbytes, ACCESS_BYTES)
        self.warp_totals = code.shared(min(nbytes, SHARED_BYTES))
        for buffer, offset in offsets.items():
            fits = offset + buffer.nbytes <= SHARED_BYTES
            self.view(buffer, code.address(self.warp_totals, offset) if fits else code.pointer(buffer))

    def alone(self) -> contextlib.AbstractContextManager[None]:
        return self.code.when(self.thread == 0)

    def read(self, buffer: Buffer) -> Value:
        value = super().read(buffer)
        self.code.barrier()  # before a thread that is ahead overwrites it
        return value

    def kernel(self, kernel: Kernel, addresses: dict[Buffer, str] | None = None) -> float:
        code = self.code
        addresses = addresses or {x: self.pointer(x) for x in (*kernel.loaded, *kernel.results)}
        for part in normalize(_untiled(kernel)):
            schedule = RowSchedule(part)
            groups, size = schedule.groups, schedule.size
            if size > 1:  # a group of several warps has barriers, and so must be the whole block
                size = self.threads if size > WARP and hint(groups) == 1 else WARP
            writer = GroupWriter(code, size, schedule.atomic, addresses, self.warp_totals)
            first = code.constant(0) if size == self.threads else self.thread.trunc_div(size)
            with code.loop(first, code.constant(groups), self.threads // size) as group:
                schedule.write(writer, group)
        code.barrier()
        return 0


def _locals_among(plan: BufferPlan, buffers: Sequence[Buffer]) -> list[Buffer]:
    """Those that a loop's kernel keeps to itself, and that the kernels around it keep in global memory."""
    by_storage: dict[Storage, Buffer] = {plan.storages[x]: x for x in buffers if x.size}
    return [x for storage, x in by_storage.items() if storage.kind is Memory.LOCAL]


def record_bytes(step: Step) -> int:
    calls = [inner for inner in steps_inside(step) if isinstance(inner, HostCall)]
    return max((record_offsets([x.nbytes for x in call.operands[1:]])[-1] for call in calls), default=0)


def single_thread_grid(
    plan: BufferPlan, step: Loop | Branch | HostCall, number_check: Callable[[HostCall], int]
) -> Grid:
    """A step that `fits_one_thread`, on one thread or one block."""
    threads = _threads_for(step)

    def write(code: GpuBuilder) -> None:
        shared = plan, code, number_check
        thread = _ThreadWriter(*shared) if threads == 1 else _BlockWriter(*shared, step, threads)
        if isinstance(step, HostCall):  # the host looks later, so an earlier failure must stay
            thread.jump_unless(code.load(code.pointer("failure"), INDEX) == NO_FAILURE, thread.exit)
        for buffer in _locals_among(plan, step.operands):
            thread.copy(buffer, code.pointer(buffer), thread.pointer(buffer))
        thread.run(steps.StepBlock((), [step], ()))
        for buffer in _locals_among(plan, step.results):
            thread.copy(buffer, thread.pointer(buffer), code.pointer(buffer))
        thread.finish()

    return Grid(write, 1, threads)


def parallel_loop_grid(plan: BufferPlan, loop: Loop, number_check: Callable[[HostCall], int]) -> Grid:
    """A grid-stride loop over the iterations. Each has a thread of its own, if the scratch allows."""
    thread_bytes = plan.lane_bytes[loop]
    wanted = minimum(
        loop.length, max(_SCRATCH_BYTES // max(hint(thread_bytes) + record_bytes(loop), 1), WARP)
    )
    threads = min(index.round_up(hint(wanted), WARP), _LOOP_THREADS)
    blocks = ceil_div(wanted, threads)

    def write(code: GpuBuilder) -> None:
        thread, number = _ThreadWriter(plan, code, number_check), code.global_id(threads)
        thread.scratch = code.address(code.pointer("scratch"), number * thread_bytes)
        thread.record_offset = number * record_bytes(loop)
        for buffer in loop.operands[: loop.consts]:
            thread.view(buffer, code.pointer(buffer))
        counter, head = Cell(code, number), next(thread.labels)
        thread.label(head)
        thread.iteration = counter.get()
        thread.jump_unless(thread.iteration < loop.length, thread.exit)
        for row, stacked in loop.rows:
            thread.view(row, code.address(code.pointer(stacked), thread.iteration * row.nbytes))
        thread.run(loop.body)
        counter.set(thread.iteration + blocks * threads)
        thread.label(thread.exit, head)

    return Grid(write, blocks, threads, blocks * threads * thread_bytes)
