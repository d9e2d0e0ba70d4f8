"""Writing a function that launches the kernels of a plan, and runs its loops and calls."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence

from tracejit.kernels.ir import steps
from tracejit.kernels.ir.expression import BOOL, INDEX
from tracejit.kernels.ir.index import round_up
from tracejit.kernels.ir.plan import BufferPlan, Memory
from tracejit.kernels.ir.steps import Buffer, CustomKernel, ForeignCall, HostCall, Kernel, Loop
from tracejit.lower_mlir.builder import POINTER, Builder, Value
from tracejit.lower_mlir.cpu.kernel_stages import stages_of
from tracejit.lower_mlir.cpu.module import CpuModule, StageCall, TaskArguments
from tracejit.lower_mlir.cpu.runtime_calls import HOST_CALL_WORK, CpuControl
from tracejit.lower_mlir.cpu.scheduling.tasks import PARALLEL_WORK, Stage
from tracejit.lower_mlir.cpu.vectorized_loop import VectorizedLoop
from tracejit.lower_mlir.emitters.expressions import Pointers
from tracejit.lower_mlir.emitters.scopes import Span
from tracejit.runtime.buffers import ALIGNMENT
from tracejit.runtime.native import context
from tracejit.runtime.native.c_functions import CFunction
from tracejit.runtime.native.target import Target
from tracejit.trace.errors import Source
from tracejit.trace.sizes import envelope, hint, is_dynamic, known_at_most, minimum

_INLINE_WORK = 400
"""For a kernel with less work, a call and its table of arguments would be much of the time."""
_INLINE_BUDGET = 6000
"""Instructions that one function may inline, since LLVM's time is not linear in a function's size."""
LOOP_TASKS = 256
"""A parallel loop has at most this many tasks, which balance iterations of unequal cost."""
_MAX_TASKS = (1 << 27) - 1
"""The thread pool holds a task's number in 27 bits."""
_BLOCK_LAUNCHES = 32
"""LLVM's time is not linear in the length of a basic block, so a branch follows this many launches."""
PARALLEL_IN_LOOP = 4 * PARALLEL_WORK
"""A loop's small steps find their data in the caller's cache, and a second thread would carry it away."""
_LONG_LOOP = 100
"""A parallel loop that holds a longer one always uses threads: only one inner iteration may be counted."""


def _lay_out(buffers: Sequence[Buffer]) -> tuple[dict[Buffer, int], int]:
    """An aligned offset for each buffer, and the total size."""
    *offsets, total = itertools.accumulate((round_up(x.nbytes, ALIGNMENT) for x in buffers), initial=0)
    return dict(zip(buffers, offsets)), total


def _within_pool(stage: Stage) -> Stage:
    """The stage, with several of its tasks made one if the pool could not number them all."""
    if known_at_most(stage.tasks, _MAX_TASKS):
        return stage
    share = stage.tasks // _MAX_TASKS + 1

    def write(code: Builder, pointer: Pointers, task: Value) -> None:
        with code.loop(*Span.clipped(task * share, share, stage.tasks)) as own:
            stage.write(code, pointer, own)

    return dataclasses.replace(stage, tasks=minimum(stage.tasks, _MAX_TASKS), write=write)


class Launcher(CpuControl):
    """Writes a function that launches kernels. Its arena holds the planned values, and then their scratch."""

    arena: str

    def __init__(self, plan: BufferPlan, module: CpuModule, target: Target, arena_bytes: int) -> None:
        super().__init__(plan, module)
        self.target, self.arena_bytes, self.scratch_bytes = target, arena_bytes, 0
        self.argument_tables: dict[int, str] = {}
        self.swap_slots: dict[tuple[Buffer, Buffer], str] = {}
        self.inlined = self.launched = 0

    def planned_address(self, buffer: Buffer) -> str:
        storage = self.plan.storages[buffer]
        assert storage.kind is Memory.ARENA
        return self.code.address(self.arena, storage.place)

    def _sizes(self) -> str:
        assert self.code.sizes
        return self.code.sizes()

    def _scratch(self, offset: int) -> str:
        return self.code.address(self.arena, self.arena_bytes + offset)

    def kernel(self, kernel: Kernel | CustomKernel) -> float:
        structure, buffers = kernel.structure()
        # A local stays in registers only if its address is never passed to a function.
        wanted = bool(self.loop_depth) or any(self.plan.storages[x].kind is Memory.LOCAL for x in buffers)
        inlines = wanted and self.inlined < _INLINE_BUDGET
        key = structure, inlines, self.target.threads
        if key not in self.module.calls:
            stages = list(map(_within_pool, stages_of(kernel, self.target)))
            shared = [buffer for stage in stages for buffer in stage.shared]
            is_light = all(hint(x.work) < _INLINE_WORK and x.tasks == 1 and not x.private for x in stages)
            if inlines and not shared and is_light:
                self.flush()
                for stage in stages:
                    self._inline(stage, [*kernel.operands, *kernel.results])
                return sum(hint(stage.work) for stage in stages)
            self.module.calls[key] = [self._outline(x, kernel.sources, buffers, shared) for x in stages]
        for call in self.module.calls[key]:
            self.module.locations.add(call.function, [kernel.sources])
            threads = self.start(call, buffers)
            self.scratch_bytes = envelope(
                [self.scratch_bytes, call.shared_bytes + threads * call.private_bytes]
            )
        return sum(hint(call.work) for call in self.module.calls[key])

    def start(self, call: StageCall, buffers: Sequence[Buffer]) -> int:
        """Launch a stage on a kernel's buffers. Returns how many threads may take part."""
        pointers = [
            self._scratch(n) if scratch else self.pointer(buffers[n]) if n < len(buffers) else self._sizes()
            for scratch, n in call.arguments
        ]
        least = PARALLEL_IN_LOOP if self.loop_depth else PARALLEL_WORK
        return self._launch(call.function, pointers, call.tasks, call.work, least)

    def flush(self) -> None:
        """Write the launches that have been put off, before any other code."""

    def _threads(self, tasks: int, work: float, least: float) -> int:
        return min(hint(tasks), self.target.threads) if hint(work) >= least else 1

    def _inline(self, stage: Stage, buffers: list[Buffer]) -> None:
        self.inlined += stage.size
        addresses = {buffer: self.pointer(buffer) for buffer in buffers}
        stage.write(self.code, addresses.__getitem__, self.code.constant(0))

    def _outline(
        self, stage: Stage, sources: Sequence[Source], buffers: list[Buffer], scratch: list[Buffer]
    ) -> StageCall:
        """Write a stage as a task function. `scratch` is what all the stages of its kernel share."""
        code, (shared, shared_bytes) = Builder(self.module.tables), _lay_out(scratch)
        arguments, (private, private_bytes) = TaskArguments(code), _lay_out(stage.private)
        with code.located(sources):
            with code.at(code.entry):
                start = arguments.private(private_bytes) if private else ""
                own = {buffer: code.address(start, offset) for buffer, offset in private.items()}
            task = Value(code, "%task", INDEX)
            stage.write(code, lambda buffer: own.get(buffer) or arguments(buffer), task)
            code.emit("llvm.return")
        places: dict[object, tuple[bool, int]] = {buffer: (False, n) for n, buffer in enumerate(buffers)}
        places["sizes"] = False, len(buffers)
        places.update((key, (True, offset)) for key, offset in (*shared.items(), ("private", shared_bytes)))
        wanted = [places[key] for key in arguments.names]
        name = self.module.add_task(code)
        return StageCall(name, wanted, stage.tasks, stage.work, shared_bytes, private_bytes)

    def _table_of(self, pointers: Sequence[str]) -> str:
        """The arguments of a call, in memory that the next call takes over."""
        code, capacity = self.code, 1 << len(pointers).bit_length()
        if capacity not in self.argument_tables:
            self.argument_tables[capacity] = code.alloca(8 * capacity)
        for position, pointer in enumerate(pointers):
            code.store_pointer(pointer, self.argument_tables[capacity], position)
        return self.argument_tables[capacity]

    def _launch(self, name: str, pointers: list[str], tasks: int, work: float, least: float) -> int:
        """Run a task function for each task, on threads if the `work` is at `least` this much.

        Returns how many threads may take part.
        """
        self.launched += 1
        if self.launched % _BLOCK_LAUNCHES == 0:
            self.leave_on_failure()
        code, table = self.code, self._table_of(pointers)
        threads = self._threads(tasks, work, least)

        def in_parallel() -> None:
            self.call_runtime(context.PARALLEL, code.address_of(name), table, tasks, minimum(tasks, threads))

        def serially() -> None:
            zero = code.constant(0)
            with contextlib.nullcontext(zero) if tasks == 1 else code.loop(0, tasks) as task:
                code.emit(
                    f"llvm.call @{name}({table}, {task.name}, {zero.name}) : ({POINTER}, i64, i64) -> ()"
                )

        if threads > 1 and is_dynamic(work, tasks):
            pays = code.constant(tasks) > 1
            pays &= code.constant(work) >= int(least) if is_dynamic(work) else pays
            for condition, run in (pays, in_parallel), (~pays, serially):
                with code.when(condition):
                    run()
        else:
            (in_parallel if threads > 1 else serially)()
        return threads

    def loop(self, loop: Loop) -> float:
        """A double-buffered carry swaps addresses with its next value, and may be copied back at the end."""
        if loop.is_parallel:
            return self._parallel_loop(loop)
        code, outer = self.code, {}
        for pair in loop.swaps:
            slots = self.swap_slots[pair] = code.alloca(16)
            for position, buffer in enumerate(pair):
                storage = self.plan.storages[buffer]
                code.store_pointer(self.pointer(buffer), slots, position)
                outer[storage] = self.pointers.get(storage)
                self.pointers[storage] = functools.partial(code.load_pointer, slots, position)
        work = super().loop(loop)
        for storage, pointer in outer.items():
            del self.pointers[storage]
            self.pointers.update({storage: pointer} if pointer else {})
        for carry, following in loop.swaps:
            current, planned = code.load_pointer(self.swap_slots[carry, following], 0), self.pointer(carry)
            with self.only_if(code.define(f'llvm.icmp "ne" {current}, {planned} : {POINTER}', BOOL)):
                self.kernel(steps.copy_kernel(following, carry, loop.sources))
        return work

    def end_iteration(self, loop: Loop, work: float) -> float:
        for slots in map(self.swap_slots.__getitem__, loop.swaps):
            for position, address in enumerate([self.code.load_pointer(slots, n) for n in (1, 0)]):
                self.code.store_pointer(address, slots, position)
        return super().end_iteration(loop, work)

    def _parallel_loop(self, loop: Loop) -> float:
        writer = (VectorizedLoop if loop.in_lanes else _ThreadedLoop)(self.plan, self.module, loop)
        with writer.code.located(loop.sources):
            work = writer.write()
        body = list(steps.all_steps(loop.body))
        is_long = any(
            isinstance(step, Loop) and (step.test or hint(step.length) > _LONG_LOOP) for step in body
        )
        # An error is raised in the thread that finds it, and must be the same one on every run.
        least = math.inf if any(isinstance(x, HostCall) for x in body) else 0 if is_long else PARALLEL_WORK
        name = self.module.add_task(writer.finish())
        named = {"context": lambda: self.context, "private": lambda: self._scratch(0), "sizes": self._sizes}
        pointers = [
            self.pointer(x) if isinstance(x, Buffer) else named[str(x)]() for x in writer.arguments.names
        ]
        threads = self._launch(name, pointers, writer.tasks, work, least)
        self.scratch_bytes = envelope([self.scratch_bytes, threads * writer.private_bytes])
        self.leave_on_failure()
        return hint(work)

    def host_call(self, call: HostCall) -> float:
        wanted = self.read(call.operands[0])
        # With results it is always made, since they must be filled either way.
        with contextlib.nullcontext() if call.results else self.only_if(wanted):
            self.call_host(call, [*map(self._exposed, call.operands), *map(self.pointer, call.results)])
        return HOST_CALL_WORK

    def foreign_call(self, call: ForeignCall) -> float:
        if isinstance(call, CustomKernel):
            return self.kernel(call)
        if isinstance(call.routine, CFunction):
            self.call_c(call.routine, list(map(self.pointer, call.operands)))
            return _INLINE_WORK + sum(hint(buffer.size) for buffer in call.operands)
        types = ", ".join([POINTER] * len(call.operands))
        symbol = self.module.declare(call.routine, f"({types})")
        addresses = ", ".join(map(self.pointer, call.operands))
        self.code.emit(f"llvm.call @{symbol}({addresses}) : ({types}) -> ()")
        return _INLINE_WORK + max(hint(buffer.size) for buffer in call.operands) ** 1.5  # n ** 3 for n x n

    def _exposed(self, buffer: Buffer) -> str:
        """An address to hand to Python. A local is copied: its own address would keep it out of registers."""
        if self.plan.storages[buffer].kind is not Memory.LOCAL or not buffer.size:
            return self.pointer(buffer)
        copy, width = self.code.alloca(buffer.nbytes), buffer.size if buffer.size > 1 else 0
        self.code.store(self.code.load(self.pointer(buffer), buffer.dtype, width), copy)
        return copy


class _ThreadedLoop(Launcher):
    """Threads share a loop's iterations. Each runs the body's kernels alone, in an arena of its own."""

    def __init__(self, plan: BufferPlan, module: CpuModule, loop: Loop) -> None:
        super().__init__(plan, module, dataclasses.replace(module.target, threads=1), plan.lane_bytes[loop])
        self.outer, self.arguments, self.tasks = (
            loop,
            TaskArguments(self.code),
            minimum(loop.length, LOOP_TASKS),
        )
        self.context, self.arena, self.loop_depth = self.arguments("context"), "%arena", 1

    def write(self) -> float:
        code, loop = self.code, self.outer
        for buffer in loop.operands[: loop.consts]:
            self.pointers[self.plan.storages[buffer]] = functools.partial(self.arguments, buffer)
        with self.share_of(loop.length, self.tasks) as iteration:
            for row, stacked in loop.rows:
                self.view(row, code.address(self.arguments(stacked), iteration * row.nbytes))
            work = self.run(loop.body)
            self.poll_after(work)
        # The arena's size is known only now, so its name was chosen ahead of its definition.
        self.private_bytes = self.arena_bytes + self.scratch_bytes
        own = self.arguments.private(self.private_bytes)
        code.entry.append(f"{self.arena} = llvm.getelementptr {own}[0] : ({POINTER}) -> {POINTER}, i8")
        return math.ceil(work) * loop.length
