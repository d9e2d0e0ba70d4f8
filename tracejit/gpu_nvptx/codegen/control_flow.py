"""Loops and branches of small steps, run inside one kernel: a thread for each iteration, or just one."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tracejit.gpu_nvptx.codegen.builder import WARP, GpuBuilder, Grid
from tracejit.gpu_nvptx.codegen.thread_groups import GroupWriter
from tracejit.gpu_nvptx.driver.host_program import NO_FAILURE, record_offsets
from tracejit.kernels.ir import index, ops, steps
from tracejit.kernels.ir.expression import BOOL, INDEX
from tracejit.kernels.ir.plan import BufferPlan, Memory, Storage
from tracejit.kernels.ir.steps import Branch, Buffer, CustomKernel, HostCall, Kernel, Loop, Step
from tracejit.kernels.loops.nests import Nest, row_axes
from tracejit.kernels.loops.normalize import has_matmul, normalize
from tracejit.lower_mlir.builder import Cell
from tracejit.lower_mlir.emitters.control_flow import ControlWriter
from tracejit.lower_mlir.emitters.scopes import Scope
from tracejit.primitives.higher_order.callbacks import Raiser
from tracejit.trace.sizes import (
    ceil_div,
    hint,
    minimum,
)

_SMALL_KERNEL = 256
"""One thread computes this many points in about the time that a launch takes."""
_LOOP_THREADS = 128
"""A whole loop body needs many registers, so its blocks are small."""
_SCRATCH_BYTES = 256 << 20
"""The most memory for the temporaries of all threads of a parallel loop."""


def steps_inside(step: Step) -> list[Step]:
    return list(steps.all_steps(steps.StepBlock((), [step], ())))


def is_check(step: Step) -> bool:
    return isinstance(step, HostCall) and isinstance(step.function, Raiser)


def fits_one_thread(step: Step) -> bool:
    """Whether one thread would finish a step sooner than the host could launch its kernels."""
    for inner in steps_inside(step):
        if isinstance(inner, Kernel):
            loops = [x.axes for x in inner.nodes] + [x.axes for x in inner.stores]
            points = max(hint(index.extent(axes)) for axes in loops)
            if points > _SMALL_KERNEL or has_matmul(inner):
                return False
        elif (
            isinstance(inner, CustomKernel | steps.Call)
            or (isinstance(inner, HostCall) and not is_check(inner))
            or (isinstance(inner, Loop) and (inner.in_lanes or inner.swaps))
        ):
            return False
    return True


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
        for part in normalize(kernel):
            writer = GroupWriter(self.code, addresses=addresses)
            writer.stores(Scope(self.code), Nest(row_axes(part)), part.stores)
        return 0

    def copy(self, like: Buffer, source: str, destination: str) -> None:
        other = Buffer(like.size, like.dtype)
        if like.size:
            self.kernel(steps.copy_kernel(like, other), {like: source, other: destination})

    def host_call(self, call: HostCall) -> float:
        code, (failed, *operands) = self.code, call.operands
        with self.only_if(self.read(failed)):
            record = code.address(code.pointer("records"), self.record_offset)
            code.store(code.constant(self.number_check(call)), record)
            for buffer, offset in zip(operands, record_offsets([x.nbytes for x in operands])):
                self.copy(buffer, self.pointer(buffer), code.address(record, offset))
            code.atomically(ops.MIN, code.pointer("failure"), self.iteration)
            self.jump_unless(code.constant(False, BOOL), self.exit)
        return 0


def record_bytes(step: Step) -> int:
    calls = [inner for inner in steps_inside(step) if isinstance(inner, HostCall)]
    return max((record_offsets([x.nbytes for x in call.operands[1:]])[-1] for call in calls), default=0)


def single_thread_grid(
    plan: BufferPlan, step: Loop | Branch | HostCall, number_check: Callable[[HostCall], int]
) -> Grid:
    def locals_among(buffers: Sequence[Buffer]) -> list[Buffer]:
        """Those that the thread keeps in registers, and that the kernels around it keep in memory."""
        by_storage: dict[Storage, Buffer] = {plan.storages[x]: x for x in buffers if x.size}
        return [x for storage, x in by_storage.items() if storage.kind is Memory.LOCAL]

    def write(code: GpuBuilder) -> None:
        thread = _ThreadWriter(plan, code, number_check)
        if isinstance(step, HostCall):  # the host looks later, so an earlier failure must stay
            thread.jump_unless(code.load(code.pointer("failure"), INDEX) == NO_FAILURE, thread.exit)
        for buffer in locals_among(step.operands):
            thread.copy(buffer, code.pointer(buffer), thread.pointer(buffer))
        thread.run(steps.StepBlock((), [step], ()))
        for buffer in locals_among(step.results):
            thread.copy(buffer, thread.pointer(buffer), code.pointer(buffer))
        thread.finish()

    return Grid(write, 1, 1)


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
