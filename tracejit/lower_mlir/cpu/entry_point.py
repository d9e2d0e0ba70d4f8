"""The entry point of a compiled CPU function, which launches the kernels of a plan."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.kernels.ir import steps
from tracejit.kernels.ir.plan import BufferPlan, Memory
from tracejit.kernels.ir.steps import Buffer, Call, CustomKernel, Kernel, Step
from tracejit.lower_mlir.builder import POINTER, Builder, Value
from tracejit.lower_mlir.cpu.launch_lists import SUBROUTINE, Launch, LaunchLists, Place
from tracejit.lower_mlir.cpu.launcher import Launcher
from tracejit.lower_mlir.cpu.module import CpuModule, StageCall, Subroutine
from tracejit.lower_mlir.cpu.scheduling.tasks import PARALLEL_WORK
from tracejit.trace.sizes import envelope, is_dynamic

_LISTED_LAUNCHES = 16
"""From this many steps, tables of launches and the function that walks them compile sooner than code."""


def write_main(plan: BufferPlan, module: CpuModule) -> Builder:
    main = _Main(plan, module, len(plan.block.inputs) - 1)  # dynamic sizes are the last argument
    module.work = main.run(plan.block)
    main.begin(None)
    module.scratch_bytes = main.scratch_bytes
    return main.finish()


class _Main(Launcher):
    """Its table holds the addresses of the arguments, the results and the arena."""

    context = "%context"

    def __init__(self, plan: BufferPlan, module: CpuModule, sizes_at: int) -> None:
        """`sizes_at` is where the table has the address of the dynamic sizes, if there are any."""
        super().__init__(plan, module, module.target, plan.arena_bytes)
        self.uses_sizes, self.sizes_at = False, sizes_at
        self.results_at, self.worker = len(plan.block.inputs), self.code.constant(0)
        self.arena_at = self.results_at + len(plan.block.outputs)
        with self.code.at(self.code.entry):
            self.arena = self.code.load_pointer("%table", self.arena_at)
        self.code.sizes = self._load_sizes
        self.uses_lists = len(list(steps.all_steps(plan.block))) >= _LISTED_LAUNCHES
        self.lists = LaunchLists(self.code, module)
        self.waiting: list[tuple[Launch, Callable[[], object]]] = []
        """Launches in a row, each with a function that writes it as code."""

    def _load_sizes(self) -> str:
        self.uses_sizes = True
        return self.code.load_pointer("%table", self.sizes_at)

    def _place(self, buffer: Buffer) -> Place:
        storage = self.plan.storages[buffer]
        if storage.kind is Memory.ARENA:
            return Place(self.arena_at, storage.place)
        return Place(storage.place + self.results_at * (storage.kind is Memory.RESULT))

    def _can_wait(self, buffers: Sequence[Buffer]) -> bool:
        """Whether a launch on these buffers can go in a table. In a loop, its own code is worth having."""
        kinds = {self.plan.storages[x].kind for x in buffers}
        can_wait = not self.loop_depth and not self.module.probes and Memory.LOCAL not in kinds
        if not can_wait:
            self.flush()
        return can_wait

    def start(self, call: StageCall, buffers: Sequence[Buffer]) -> int:
        if not self._can_wait(buffers):
            return super().start(call, buffers)
        own = [*map(self._place, buffers), Place(self.sizes_at)]
        places = [
            Place(self.arena_at, self.arena_bytes + n) if scratch else own[n] for scratch, n in call.arguments
        ]
        self.uses_sizes |= (False, len(buffers)) in call.arguments
        threads = self._threads(call.tasks, call.work, PARALLEL_WORK)
        surplus: Any = call.work - PARALLEL_WORK if is_dynamic(call.work) else 0
        launch = Launch(call.function, places, call.tasks, threads, surplus if threads > 1 else 0)
        self._put_off(launch, functools.partial(super().start, call, buffers))
        return threads

    def _put_off(self, launch: Launch, write: Callable[[], object]) -> None:
        """With few steps in all, it is written at once."""
        if self.uses_lists:
            self.waiting.append((launch, write))
        else:
            write()

    def flush(self) -> None:
        waiting, self.waiting = self.waiting, []
        if len(waiting) > 1 or (waiting and self.lists.functions):
            self.lists.write([launch for launch, _ in waiting])
            self.leave_on_failure()
        else:
            for _, write in waiting:
                write()

    def finish(self) -> Builder:
        self.flush()
        self.lists.finish()
        return super().finish()

    def step(self, step: Step) -> float:
        if not isinstance(step, Kernel | CustomKernel | Call):
            self.flush()
        return super().step(step)

    def label(self, label: str, jump: str | None = None) -> None:
        self.flush()  # no launch leaves its basic block
        super().label(label, jump)

    def jump_unless(self, condition: Value, label: str) -> None:
        self.flush()
        super().jump_unless(condition, label)

    def call(self, call: Call) -> float:
        if call.body not in self.module.subroutines:
            plan = self.plan.called[call.body]
            inner = _Main(plan, self.module, len(call.operands) + len(call.results) + 1)
            work = inner.run(plan.block)
            name, nbytes = self.module.add_subroutine(inner.finish()), plan.arena_bytes + inner.scratch_bytes
            self.module.subroutines[call.body] = Subroutine(name, nbytes, work, inner.uses_sizes)
        name, nbytes, work, uses_sizes = self.module.subroutines[call.body]
        buffers = [*call.operands, *call.results]
        self.scratch_bytes = envelope([self.scratch_bytes, nbytes])
        self.uses_sizes |= uses_sizes

        def write() -> None:
            pointers = [*map(self.pointer, buffers), self._scratch(0)]
            table = self._table_of([*pointers, self._sizes()] if uses_sizes else pointers)
            self.code.emit(f"llvm.call @{name}({table}, {self.context}) : ({POINTER}, {POINTER}) -> ()")
            self.leave_on_failure()

        if self._can_wait(buffers):
            places = [*map(self._place, buffers), Place(self.arena_at, self.arena_bytes)]
            self._put_off(Launch(name, places + [Place(self.sizes_at)] * uses_sizes, 1, SUBROUTINE), write)
        else:
            write()
        return work

    def planned_address(self, buffer: Buffer) -> str:
        storage = self.plan.storages[buffer]
        if storage.kind not in (Memory.ARGUMENT, Memory.RESULT):
            return super().planned_address(buffer)
        first = self.results_at if storage.kind is Memory.RESULT else 0
        return self.code.load_pointer("%table", first + storage.place)
