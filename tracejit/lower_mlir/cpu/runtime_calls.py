"""How compiled CPU code reaches the runtime: to poll for Ctrl-C, call Python or C, and start threads."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from tracejit.kernels.ir.expression import INDEX
from tracejit.kernels.ir.plan import BufferPlan
from tracejit.kernels.ir.steps import HostCall, Loop, Step
from tracejit.lower_mlir.builder import POINTER, Builder, Cell, Value
from tracejit.lower_mlir.builder.types import in_memory, type_name
from tracejit.lower_mlir.cpu.module import CpuModule
from tracejit.lower_mlir.emitters.control_flow import ControlWriter
from tracejit.runtime.native import context
from tracejit.runtime.native.c_functions import CFunction
from tracejit.trace.sizes import is_dynamic

_POLL_WORK = 1 << 20
"""Instructions between polls for Ctrl-C: under a millisecond, beside which a poll costs nothing."""
HOST_CALL_WORK = 2
"""Most host calls are checks, which cost a load and a branch."""


class CpuControl(ControlWriter):
    context: str
    """The pointer to the runtime's context."""

    def __init__(self, plan: BufferPlan, module: CpuModule) -> None:
        super().__init__(plan, Builder(module.tables))
        self.module, self.worker = module, Value(self.code, "%worker", INDEX)
        self.until_poll = Cell(self.code, self.code.constant(_POLL_WORK))

    def finish(self) -> Builder:
        super().finish().emit("llvm.return")
        return self.code

    def begin(self, step: Step | None) -> None:
        if self.module.probes:
            self.module.probes.mark(self.code, self.worker, step, self.width)

    def call_runtime(self, slot: int, *arguments: str | int) -> None:
        """Call a function of the context, with pointers and integers."""
        names = [x if isinstance(x, str) else self.code.constant(x).name for x in (self.context, *arguments)]
        types = [POINTER if isinstance(x, str) else "i64" for x in (self.context, *arguments)]
        function = self.code.load_pointer(self.context, slot)
        self.code.emit(f"llvm.call {function}({', '.join(names)}) : {POINTER}, ({', '.join(types)}) -> ()")

    def leave_on_failure(self) -> None:
        failed = self.code.load(self.code.address(self.context, context.FAILED, INDEX), INDEX)
        self.jump_unless(failed == 0, self.exit)

    def end_iteration(self, loop: Loop, work: float) -> float:
        """A loop that may be long polls by itself, so the loops around it need not count it."""
        if not loop.test and not is_dynamic(loop.length) and work * loop.length < _POLL_WORK:
            return work * loop.length
        self.poll_after(work)
        return work

    def poll_after(self, work: float) -> None:
        """Count this work, and poll if enough has been done."""
        left = self.until_poll.get() - min(int(work), _POLL_WORK)
        self.until_poll.set(left)
        with self.only_if(left <= 0):
            self.until_poll.set(self.code.constant(_POLL_WORK))
            self.call_runtime(context.POLL)
            self.leave_on_failure()

    @contextlib.contextmanager
    def share_of(self, count: int, tasks: int) -> Iterator[Value]:
        """In a task function: a loop over this task's share of `count` iterations."""
        task, head, end = Value(self.code, "%task", INDEX), next(self.labels), next(self.labels)
        first, stop = ((n * count).trunc_div(tasks) for n in (task, task + 1))
        counter = Cell(self.code, first)
        self.leave_on_failure()
        self.label(head)
        iteration = counter.get()
        self.jump_unless(iteration < stop, end)
        yield iteration
        counter.set(iteration + 1)
        self.label(end, head)

    def call_c(self, function: CFunction, pointers: Sequence[str]) -> None:
        """Pass each of these addresses, or the scalar there. What the function returns goes to one more."""
        arguments, types, declared = [], [], []
        for (dtype, is_pointer), pointer in zip(function.parameters, pointers):
            if is_pointer or dtype is None:
                argument, type, extension = pointer, POINTER, ""
            else:
                value = self.code.load(pointer, in_memory(dtype))
                # C's callee may count on its caller to have extended a narrow integer.
                extension = f" {{llvm.{'sign' if dtype.kind == 'i' else 'zero'}ext}}" * (dtype.itemsize < 4)
                argument, type = value.name, value.type
            arguments.append(argument)
            types.append(type)
            declared.append(type + extension)
        returns = None if function.returns is None else in_memory(function.returns)
        result = "" if returns is None else type_name(returns)
        symbol = self.module.declare(function, f"({', '.join(declared)}){' -> ' * bool(result)}{result}")
        call = f"llvm.call @{symbol}({', '.join(arguments)}) : ({', '.join(types)}) -> ({result})"
        if returns is None:
            self.code.emit(call)
        else:
            self.code.store(self.code.define(call, returns), pointers[-1])

    def call_host(self, call: HostCall, pointers: Sequence[str]) -> None:
        table = self.code.alloca(8 * len(pointers))
        for position, pointer in enumerate(pointers):
            self.code.store_pointer(pointer, table, position)
        self.module.host_calls.append(call)
        self.call_runtime(context.HOST, len(self.module.host_calls) - 1, table)
        self.leave_on_failure()
