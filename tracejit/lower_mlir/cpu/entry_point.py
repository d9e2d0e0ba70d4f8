"""The entry point of a compiled CPU function, which launches the kernels of a plan."""

from __future__ import annotations

import contextlib
import dataclasses
import functools

from tracejit.kernels.buffers import BufferPlan, Memory
from tracejit.kernels.ir.expression import BOOL, INDEX
from tracejit.kernels.ir.steps import (
    Buffer,
    CustomKernel,
    ForeignCall,
    HostCall,
    Kernel,
    Loop,
    all_steps,
    copy_kernel,
)
from tracejit.lower_mlir.builder import POINTER, Code, Value
from tracejit.lower_mlir.cpu.kernel_stages import passes
from tracejit.lower_mlir.cpu.module import Arguments, Launch, Module, side_by_side
from tracejit.lower_mlir.cpu.runtime_calls import CpuControl
from tracejit.lower_mlir.cpu.scheduling.stage import Pass, Pointers
from tracejit.lower_mlir.cpu.scheduling.tasks import PARALLEL_WORK
from tracejit.lower_mlir.cpu.vectorized_loop import LaneWriter
from tracejit.runtime.native import context
from tracejit.runtime.native.target import Target

_INLINE_WORK = 400
_INLINE_BUDGET = 6000
_LOOP_TASKS = 256
_MAX_TASKS = (1 << 27) - 1
"""The thread pool holds a task's number in 27 bits."""
_BLOCK_LAUNCHES = 32
"""LLVM's time is not linear in the length of a block, so a branch follows this many launches."""
_PARALLEL_IN_LOOP = 4 * PARALLEL_WORK
"""A loop's small steps find their data in the caller's cache, and a second thread would carry it away."""
_LONG_LOOP = 100
"""Steps that hold a longer loop are shared among threads, however little one pass of it costs."""


def write_main(plan: BufferPlan, module: Module) -> Code:
    driver = _Main(plan, module)
    module.work = driver.run(plan.block)
    driver.begin(None)
    module.scratch_bytes = driver.scratch_bytes
    return driver.finish()


def _within_pool(part: Pass) -> Pass:
    """The pass, with several of its tasks made one if the pool could not number them all."""
    if part.tasks <= _MAX_TASKS:
        return part
    share = -(-part.tasks // _MAX_TASKS)

    def write(code: Code, pointer: Pointers, task: Value) -> None:
        first = code.apply("mul", task, share)
        with code.loop(first, code.apply("min", code.apply("add", first, share), part.tasks)) as (body, own):
            part.write(body, pointer, own)

    return dataclasses.replace(part, tasks=-(-part.tasks // share), write=write)


class _Driver(CpuControl):
    """Writes steps that launch kernels. Its arena holds the planned values, and then kernels' scratch."""

    arena: str

    def __init__(self, plan: BufferPlan, module: Module, target: Target, arena_bytes: int) -> None:
        super().__init__(plan, module)
        self.target, self.arena_bytes, self.scratch_bytes = target, arena_bytes, 0
        self.argument_tables: dict[int, str] = {}
        self.swap_slots: dict[tuple[Buffer, Buffer], str] = {}
        self.inlined = self.launched = 0

    def pointer(self, buffer: Buffer) -> str:
        storage = self.plan.storages[buffer]
        if storage.kind is Memory.LOCAL and storage not in self.pointers:
            address = self.code.local(storage.nbytes)
            self.pointers[storage] = lambda: address
        if storage in self.pointers:
            return self.pointers[storage]()
        assert storage.kind is Memory.ARENA
        return self.code.address(self.arena, storage.place)

    def read(self, buffer: Buffer) -> Value:
        return self.code.load(self.pointer(buffer), buffer.dtype)

    def row(self, row: Buffer, stacked: Buffer, position: Value) -> None:
        address = self.code.address(self.pointer(stacked), self.code.apply("mul", position, row.nbytes))
        self.pointers[self.plan.storages[row]] = lambda: address

    def _scratch(self, offset: int) -> str:
        return self.code.address(self.arena, self.arena_bytes + offset)

    def kernel(self, kernel: Kernel | CustomKernel) -> float:
        structure, buffers = kernel.structure()
        # A local stays in registers only if its address is never passed to a function.
        wanted = bool(self.depth) or any(self.plan.storages[x].kind is Memory.LOCAL for x in buffers)
        inlines = wanted and self.inlined < _INLINE_BUDGET
        key = structure, inlines, self.target.threads
        if key not in self.module.launches:
            made = list(map(_within_pool, passes(kernel, self.target)))
            shared = [buffer for part in made for buffer in part.shared]
            is_light = all(x.work < _INLINE_WORK and x.tasks == 1 and not x.private for x in made)
            if inlines and not shared and is_light:
                for part in made:
                    self.inlined += part.size
                    self._inline(part, [*kernel.operands, *kernel.results])
                return sum(part.work for part in made)
            self.module.launches[key] = [self._outline(part, buffers, *side_by_side(shared)) for part in made]
        for launch in self.module.launches[key]:
            pointers = [
                self._scratch(n) if is_scratch else self.pointer(buffers[n])
                for is_scratch, n in launch.arguments
            ]
            least = _PARALLEL_IN_LOOP if self.depth else PARALLEL_WORK
            threads = self._launch(launch.function, pointers, launch.tasks, launch.work >= least)
            self.scratch_bytes = max(self.scratch_bytes, launch.shared_bytes + threads * launch.private_bytes)
        return sum(launch.work for launch in self.module.launches[key])

    def _inline(self, part: Pass, buffers: list[Buffer]) -> None:
        addresses = {buffer: self.pointer(buffer) for buffer in buffers}
        part.write(self.code, addresses.__getitem__, self.code.constant(0))

    def _outline(
        self, part: Pass, buffers: list[Buffer], shared: dict[Buffer, int], shared_bytes: int
    ) -> Launch:
        code = self.module.new_code()
        arguments, entry = Arguments(code), code.function.entry
        private, private_bytes = side_by_side(part.private)
        own = {}
        if private:
            mine = entry.address(
                arguments("private"), entry.apply("mul", Value("%worker", INDEX), private_bytes)
            )
            own = {buffer: entry.address(mine, offset) for buffer, offset in private.items()}
        part.write(code, lambda buffer: own.get(buffer) or arguments(buffer), Value("%task", INDEX))
        code.lines.append("llvm.return")
        places: dict[object, tuple[bool, int]] = {buffer: (False, n) for n, buffer in enumerate(buffers)}
        places.update((key, (True, offset)) for key, offset in (*shared.items(), ("private", shared_bytes)))
        wanted = [places[key] for key in arguments.names]
        return Launch(self.module.add_task(code), wanted, part.tasks, part.work, shared_bytes, private_bytes)

    def _launch(self, name: str, pointers: list[str], tasks: int, parallel: bool) -> int:
        """Run a task function for each task. Returns how many threads may take part."""
        code, capacity = self.code, 1 << len(pointers).bit_length()
        if capacity not in self.argument_tables:
            self.argument_tables[capacity] = code.local(8 * capacity)
        table = self.argument_tables[capacity]
        self.launched += 1
        if self.launched % _BLOCK_LAUNCHES == 0:
            self.leave_on_failure()
        for position, pointer in enumerate(pointers):
            code.store_pointer(pointer, table, position)
        threads = min(tasks, self.target.threads) if parallel else 1
        if threads > 1:
            function = code.assign(f"llvm.mlir.addressof @{name} : {POINTER}")
            counts = [(code.constant(count).name, "i64") for count in (tasks, threads)]
            self.call_runtime(context.PARALLEL, (function, POINTER), (table, POINTER), *counts)
            return threads
        zero = code.constant(0)
        with code.loop(0, tasks) if tasks > 1 else contextlib.nullcontext((code, zero)) as (body, number):
            body.lines.append(
                f"llvm.call @{name}({table}, {number.name}, {zero.name}) : ({POINTER}, i64, i64) -> ()"
            )
        return 1

    def loop(self, loop: Loop) -> float:
        """Each swapped carry trades addresses with its next value after a step, and goes home at the end."""
        if loop.is_parallel:
            return self._side_by_side(loop)
        code, outer = self.code, {}
        for pair in loop.swaps:
            slots = self.swap_slots[pair] = code.local(16)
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
            current, home = code.load_pointer(self.swap_slots[carry, following], 0), self.pointer(carry)
            with self.only_if(Value(code.assign(f'llvm.icmp "ne" {current}, {home} : {POINTER}'), BOOL)):
                self.kernel(copy_kernel(following, carry))
        return work

    def end_step(self, loop: Loop, work: float) -> float:
        for slots in map(self.swap_slots.__getitem__, loop.swaps):
            for position, address in enumerate([self.code.load_pointer(slots, n) for n in (1, 0)]):
                self.code.store_pointer(address, slots, position)
        return super().end_step(loop, work)

    def _side_by_side(self, loop: Loop) -> float:
        writer = (LaneWriter if loop.in_lanes else _TaskWriter)(self.plan, self.module, loop)
        work = writer.write()
        steps = list(all_steps(loop.body))
        endless = any(isinstance(step, Loop) and (step.test or step.length > _LONG_LOOP) for step in steps)
        # An error is raised in the thread that finds it, and must be the same one on every run.
        parallel = (endless or work >= PARALLEL_WORK) and not any(
            isinstance(step, HostCall) for step in steps
        )
        name, special = (
            self.module.add_task(writer.finish()),
            {"context": self.context, "private": self._scratch(0)},
        )
        pointers = [
            self.pointer(key) if isinstance(key, Buffer) else special[str(key)]
            for key in writer.arguments.names
        ]
        threads = self._launch(name, pointers, writer.tasks, parallel)
        self.scratch_bytes = max(self.scratch_bytes, threads * writer.private_bytes)
        self.leave_on_failure()
        return work

    def host_call(self, call: HostCall) -> float:
        wanted = self.read(call.operands[0])
        # With results it is always made, since they must be filled either way.
        with contextlib.nullcontext() if call.results else self.only_if(wanted):
            self.call_host(call, [*map(self._exposed, call.operands), *map(self.pointer, call.results)])
        return 2

    def foreign_call(self, call: ForeignCall) -> float:
        if isinstance(call, CustomKernel):
            return self.kernel(call)
        types = self.module.routines[call.routine] = ", ".join([POINTER] * len(call.operands))
        addresses = ", ".join(map(self.pointer, call.operands))
        self.code.lines.append(f"llvm.call @lapack_{call.routine}({addresses}) : ({types}) -> ()")
        return _INLINE_WORK + max(buffer.size for buffer in call.operands) ** 1.5

    def _exposed(self, buffer: Buffer) -> str:
        """An address to hand to Python. A local is copied: its own address would keep it out of registers."""
        if self.plan.storages[buffer].kind is not Memory.LOCAL or not buffer.size:
            return self.pointer(buffer)
        copy = self.code.local(buffer.nbytes)
        self.code.store(
            self.code.load(self.pointer(buffer), buffer.dtype, buffer.size * (buffer.size > 1)), copy
        )
        return copy


class _Main(_Driver):
    context = "%context"

    def __init__(self, plan: BufferPlan, module: Module) -> None:
        super().__init__(plan, module, module.target, plan.arena_bytes)
        self.results_at, self.worker = len(plan.block.inputs), self.code.constant(0)
        self.arena = self.code.function.entry.load_pointer(
            "%table", self.results_at + len(plan.block.outputs)
        )

    def pointer(self, buffer: Buffer) -> str:
        storage = self.plan.storages[buffer]
        if storage in self.pointers or storage.kind not in (Memory.ARGUMENT, Memory.RESULT):
            return super().pointer(buffer)
        return self.code.load_pointer(
            "%table", storage.place + self.results_at * (storage.kind is Memory.RESULT)
        )


class _TaskWriter(_Driver):
    """A loop in tasks: each thread runs the body's kernels alone, in an arena of its own."""

    def __init__(self, plan: BufferPlan, module: Module, loop: Loop) -> None:
        super().__init__(plan, module, dataclasses.replace(module.target, threads=1), plan.lane_bytes[loop])
        self.outer, self.arguments, self.tasks = loop, Arguments(self.code), min(loop.length, _LOOP_TASKS)
        self.context, self.arena, self.depth = self.arguments("context"), "%arena", 1

    def write(self) -> float:
        loop, entry = self.outer, self.code.function.entry
        for buffer in loop.operands[: loop.consts]:
            self.pointers[self.plan.storages[buffer]] = functools.partial(self.arguments, buffer)
        with self.share_of(loop.length, self.tasks) as step:
            for row, stacked in loop.rows:
                address = self.code.address(self.arguments(stacked), self.code.apply("mul", step, row.nbytes))
                self.pointers[self.plan.storages[row]] = functools.partial(str, address)
            work = self.run(loop.body)
            self.look_for_interrupt(work)
        self.private_bytes = self.arena_bytes + self.scratch_bytes
        own = entry.address(self.arguments("private"), entry.apply("mul", self.worker, self.private_bytes))
        entry.lines.append(f"{self.arena} = llvm.getelementptr {own}[0] : ({POINTER}) -> {POINTER}, i8")
        return work * loop.length
