"""How compiled CPU code reaches the runtime: to look for Ctrl-C, to call Python, and to start threads."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from tracejit.kernels.buffers import BufferPlan
from tracejit.kernels.ir.expression import INDEX
from tracejit.kernels.ir.steps import HostCall, Loop, Step
from tracejit.lower_mlir.builder import POINTER, Cell, Code, Value
from tracejit.lower_mlir.cpu.module import Module
from tracejit.lower_mlir.emitters.control_flow import ControlWriter
from tracejit.runtime.native import context

_FUEL = 1 << 20
"""Instructions, roughly, between one look for Ctrl-C and the next."""


class CpuControl(ControlWriter):
    context: str
    worker = Value("%worker", INDEX)
    width = 1
    """How many steps of a loop it runs at once."""

    def __init__(self, plan: BufferPlan, module: Module) -> None:
        super().__init__(plan, module.new_code())
        self.module, self.fuel = module, Cell(self.code, self.code.constant(_FUEL))

    def finish(self) -> Code:
        super().finish().lines.append("llvm.return")
        return self.code

    def begin(self, step: Step | None) -> None:
        if self.module.probes:
            self.module.probes.mark(self.code, self.worker, step, self.width)

    def call_runtime(self, slot: int, *arguments: tuple[str, str]) -> None:
        names, types = zip((self.context, POINTER), *arguments)
        function = self.code.load_pointer(self.context, slot)
        self.code.lines.append(
            f"llvm.call {function}({', '.join(names)}) : {POINTER}, ({', '.join(types)}) -> ()"
        )

    def leave_on_failure(self) -> None:
        failed = self.code.load(self.code.address(self.context, context.FAILED, INDEX), INDEX)
        self.jump_unless(self.code.apply("eq", failed, 0), self.exit)

    def end_step(self, loop: Loop, work: float) -> float:
        """A loop that may be long looks for Ctrl-C itself, so the loops around it need not count it."""
        if not loop.test and work * loop.length < _FUEL:
            return work * loop.length
        self.look_for_interrupt(work)
        return work

    def look_for_interrupt(self, work: float) -> None:
        code = self.code
        left = code.apply("sub", self.fuel.get(code), min(int(work), _FUEL))
        self.fuel.set(code, left)
        with self.only_if(code.apply("le", left, 0)):
            self.fuel.set(code, code.constant(_FUEL))
            self.call_runtime(context.POLL)
            self.leave_on_failure()

    @contextlib.contextmanager
    def share_of(self, count: int, tasks: int) -> Iterator[Value]:
        """In a task function: a loop over this task's share of `count` steps."""
        code, task, head, end = self.code, Value("%task", INDEX), next(self.labels), next(self.labels)
        first, last = (
            code.apply("raw_div", code.apply("mul", n, count), tasks)
            for n in (task, code.apply("add", task, 1))
        )
        counter = Cell(code, first)
        self.leave_on_failure()
        self.label(head)
        step = counter.get(code)
        self.jump_unless(code.apply("lt", step, last), end)
        yield step
        counter.set(code, code.apply("add", step, 1))
        self.label(end, head)

    def call_host(self, call: HostCall, pointers: Sequence[str]) -> None:
        table = self.code.local(8 * len(pointers))
        for position, pointer in enumerate(pointers):
            self.code.store_pointer(pointer, table, position)
        self.module.host_calls.append(call)
        self.call_runtime(
            context.HOST, (self.code.constant(len(self.module.host_calls) - 1).name, "i64"), (table, POINTER)
        )
        self.leave_on_failure()
