"""Loops and branches of small steps, run inside one kernel: on a thread for each lane, or on just one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tracejit.gpu_nvptx.codegen.builder import WARP, GpuCode, Grid, Pointers
from tracejit.gpu_nvptx.codegen.thread_groups import GroupWriter
from tracejit.gpu_nvptx.driver.host_program import NO_FAILURE, record_offsets
from tracejit.kernels.buffers import BufferPlan, Memory, Storage
from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import BOOL, INDEX
from tracejit.kernels.ir.steps import (
    Branch,
    Buffer,
    CustomKernel,
    HostCall,
    Kernel,
    Loop,
    Step,
    StepBlock,
    all_steps,
    copy_kernel,
)
from tracejit.kernels.loops.nests import Nest, row_axes
from tracejit.kernels.loops.normalize import has_matmul, normalize
from tracejit.lower_mlir.builder import Cell, Value
from tracejit.lower_mlir.emitters.control_flow import ControlWriter
from tracejit.lower_mlir.emitters.expressions import Scope
from tracejit.primitives.higher_order.callbacks import Raiser

_SMALL_KERNEL = 256
_LANE_THREADS = 128
_SCRATCH_BYTES = 256 << 20


def steps_inside(step: Step) -> list[Step]:
    return list(all_steps(StepBlock((), [step], ())))


def is_check(step: Step) -> bool:
    return isinstance(step, HostCall) and isinstance(step.function, Raiser)


def fits_one_thread(step: Step) -> bool:
    """Whether one thread would finish a step sooner than the host could launch its kernels."""
    for inner in steps_inside(step):
        if isinstance(inner, Kernel):
            points = max(
                index.extent(axes)
                for axes in [*(x.axes for x in inner.nodes), *(s.axes for s in inner.stores)]
            )
            if points > _SMALL_KERNEL or has_matmul(inner):
                return False
        elif (
            isinstance(inner, CustomKernel)
            or (isinstance(inner, HostCall) and not is_check(inner))
            or (isinstance(inner, Loop) and (inner.in_lanes or inner.swaps))
        ):
            return False
    return True


class _Thread(ControlWriter):
    """A failed check writes the thread's record, lowers the failure key to its lane, and ends the thread."""

    code: GpuCode

    def __init__(
        self, plan: BufferPlan, code: GpuCode, outside: Pointers, site: Callable[[HostCall], int]
    ) -> None:
        super().__init__(plan, code)
        self.outside, self.site = outside, site
        self.lane, self.record_offset = code.constant(0), code.constant(0)
        self.scratch: str | None = None

    def pointer(self, buffer: Buffer) -> str:
        storage = self.plan.storages[buffer]
        if storage in self.pointers:
            return self.pointers[storage]()
        if storage.kind is Memory.LOCAL:
            self.view(buffer, self.code.local(storage.nbytes))
            return self.pointer(buffer)
        return self.code.address(self.scratch, storage.place) if self.scratch else self.outside(buffer)

    def view(self, buffer: Buffer, address: str) -> None:
        self.pointers[self.plan.storages[buffer]] = lambda: address

    def read(self, buffer: Buffer) -> Value:
        return self.code.load(self.pointer(buffer), buffer.dtype)

    def row(self, row: Buffer, stacked: Buffer, position: Value) -> None:
        self.view(row, self.code.address(self.pointer(stacked), self.code.apply("mul", position, row.nbytes)))

    def kernel(self, kernel: Kernel, addresses: dict[Buffer, str] | None = None) -> float:
        addresses = addresses or {
            buffer: self.pointer(buffer) for buffer in (*kernel.loaded, *kernel.results)
        }
        for part in normalize(kernel):
            writer = GroupWriter(self.code, addresses.__getitem__, {})  # type: ignore[arg-type]
            writer.stores(Scope(self.code), Nest(row_axes(part)), part.stores)
        return 0

    def copy(self, like: Buffer, source: str, destination: str) -> None:
        other = Buffer(like.size, like.dtype)
        if like.size:
            self.kernel(copy_kernel(like, other), {like: source, other: destination})

    def host_call(self, call: HostCall) -> float:
        code = self.code
        with self.only_if(self.read(call.operands[0])):
            record = code.address(self.outside("records"), self.record_offset)
            code.store(code.constant(self.site(call)), record)
            for buffer, offset in zip(
                call.operands[1:], record_offsets([x.nbytes for x in call.operands[1:]])
            ):
                self.copy(buffer, self.pointer(buffer), code.address(record, offset))
            code.atomically(ops.MIN, self.outside("failure"), self.lane)
            self.jump_unless(code.constant(False, BOOL), self.exit)
        return 0


def record_bytes(step: Step) -> int:
    calls = [inner for inner in steps_inside(step) if isinstance(inner, HostCall)]
    return max((record_offsets([x.nbytes for x in call.operands[1:]])[-1] for call in calls), default=0)


def single_thread_grid(
    plan: BufferPlan, step: Loop | Branch | HostCall, site: Callable[[HostCall], int]
) -> Grid:
    def write(code: GpuCode, pointer: Pointers, alignments: dict[str, int]) -> None:
        thread = _Thread(plan, code, pointer, site)
        if isinstance(step, HostCall):  # the host looks later, so an earlier failure must stay
            thread.jump_unless(
                code.apply("eq", code.load(pointer("failure"), INDEX), NO_FAILURE), thread.exit
            )

        def held(buffers: Sequence[Buffer]) -> list[Buffer]:
            """Those that the thread keeps in registers, and that the kernels around it keep in memory."""
            by_storage: dict[Storage, Buffer] = {plan.storages[x]: x for x in buffers if x.size}
            return [x for storage, x in by_storage.items() if storage.kind is Memory.LOCAL]

        for buffer in held(step.operands):
            thread.copy(buffer, pointer(buffer), thread.pointer(buffer))
        thread.run(StepBlock((), [step], ()))
        for buffer in held(step.results):
            thread.copy(buffer, thread.pointer(buffer), pointer(buffer))
        thread.finish()

    return Grid(write, 1, 1)


def lane_grid(plan: BufferPlan, loop: Loop, site: Callable[[HostCall], int]) -> Grid:
    """Thread t runs steps t, t + threads and so on. There is one thread a step, if scratch allows."""
    lane_bytes = plan.lane_bytes[loop]
    wanted = min(loop.length, max(_SCRATCH_BYTES // max(lane_bytes + record_bytes(loop), 1), WARP))
    threads = min(math.ceil(wanted / WARP) * WARP, _LANE_THREADS)
    blocks = math.ceil(wanted / threads)

    def write(code: GpuCode, pointer: Pointers, alignments: dict[str, int]) -> None:
        thread, number = _Thread(plan, code, pointer, site), code.position(threads)
        thread.scratch = code.address(pointer("scratch"), code.apply("mul", number, lane_bytes))
        thread.record_offset = code.apply("mul", number, record_bytes(loop))
        for buffer in loop.operands[: loop.consts]:
            thread.view(buffer, pointer(buffer))
        counter, head = Cell(code, number), next(thread.labels)
        thread.label(head)
        thread.lane = counter.get(code)
        thread.jump_unless(code.apply("lt", thread.lane, loop.length), thread.exit)
        for row, stacked in loop.rows:
            thread.view(row, code.address(pointer(stacked), code.apply("mul", thread.lane, row.nbytes)))
        thread.run(loop.body)
        counter.set(code, code.apply("add", thread.lane, blocks * threads))
        thread.label(thread.exit, head)

    return Grid(write, blocks, threads)
