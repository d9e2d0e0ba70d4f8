"""A plan's loops and branches as the basic blocks of one function.

They are not `scf` regions, because an error or Ctrl-C leaves them early.
"""

from __future__ import annotations

import abc
import contextlib
import itertools
from collections.abc import Callable, Iterator

from tracejit.kernels.ir import steps
from tracejit.kernels.ir.plan import BufferPlan, Memory, Storage
from tracejit.kernels.ir.steps import Branch, Buffer, Call, ForeignCall, HostCall, Kernel, Loop, Step
from tracejit.lower_mlir.builder import Builder, Cell, Value
from tracejit.lower_mlir.builder.vectors import any_lane
from tracejit.trace.sizes import hint


class ControlWriter(abc.ABC):
    """Writes the steps of a plan. Each method that writes a step returns its work, in instructions."""

    exit = "^exit"
    width = 1
    """How many iterations of a loop it runs at once."""

    def __init__(self, plan: BufferPlan, code: Builder) -> None:
        self.plan, self.code = plan, code
        self.labels = (f"^block{number}" for number in itertools.count())
        self.pointers: dict[Storage, Callable[[], str]] = {}
        """Where an address is not the planned one: a function that gives it at the insertion point."""
        self.loop_depth = 0

    @abc.abstractmethod
    def planned_address(self, buffer: Buffer) -> str:
        """Where the plan put a buffer that is not a local."""

    @abc.abstractmethod
    def kernel(self, kernel: Kernel) -> float: ...

    @abc.abstractmethod
    def host_call(self, call: HostCall) -> float: ...

    def foreign_call(self, call: ForeignCall) -> float:
        raise AssertionError(f"{call.routine} can be called only from the main function of CPU code")

    def call(self, call: Call) -> float:
        raise AssertionError(f"{call.name} can be called only from CPU code that is in no parallel loop")

    def pointer(self, buffer: Buffer) -> str:
        storage = self.plan.storages[buffer]
        if storage.kind is Memory.LOCAL and storage not in self.pointers:
            self.view(buffer, self.code.alloca(storage.nbytes * self.width))
        return self.pointers[storage]() if storage in self.pointers else self.planned_address(buffer)

    def view(self, buffer: Buffer, address: str) -> None:
        self.pointers[self.plan.storages[buffer]] = lambda: address

    def read(self, buffer: Buffer) -> Value:
        """The one element of a buffer."""
        return self.code.load(self.pointer(buffer), buffer.dtype)

    def view_row(self, row: Buffer, stacked: Buffer, position: Value) -> None:
        self.view(row, self.code.address(self.pointer(stacked), position * row.nbytes))

    def begin(self, step: Step | None) -> None:
        """A hook before each step that holds no others, and with None at the end of the function."""
        return

    def end_iteration(self, loop: Loop, work: float) -> float:
        """A hook at the end of a loop's body, which does `work`. Returns the work of the whole loop."""
        return work * max(hint(loop.length), 1)

    @contextlib.contextmanager
    def masked(self, step: Loop | Branch, condition: Value) -> Iterator[None]:
        """In vectorized code: only lanes in which the condition holds may change the step's buffers."""
        yield

    def active(self, condition: Value) -> Value:
        """In vectorized code: the condition, in the lanes that are not masked."""
        return condition

    def finish(self) -> Builder:
        self.label(self.exit)
        return self.code

    def jump_unless(self, condition: Value, label: str) -> None:
        following = next(self.labels)
        self.code.emit(f"cf.cond_br {condition.name}, {following}, {label}")
        self.code.lines.append(f"{following}:")

    def label(self, label: str, jump: str | None = None) -> None:
        """Start a basic block. The one before it goes on to it, or to `jump`."""
        self.code.emit(f"cf.br {jump or label}")
        self.code.lines.append(f"{label}:")

    @contextlib.contextmanager
    def only_if(self, condition: Value) -> Iterator[None]:
        end = next(self.labels)
        self.jump_unless(condition, end)
        yield
        self.label(end)

    def run(self, block: steps.StepBlock) -> float:
        work = 0.0
        for step in block.steps:
            with self.code.located(step.sources):
                work += self.step(step)
        return work

    def step(self, step: Step) -> float:
        if not steps.blocks_of(step):
            self.begin(step)
        if isinstance(step, Kernel):
            return self.kernel(step)
        if isinstance(step, Loop):
            return self.loop(step)
        if isinstance(step, Branch):
            return self.branch(step)
        if isinstance(step, Call):
            return self.call(step)
        return self.foreign_call(step) if isinstance(step, ForeignCall) else self.host_call(step)

    def loop(self, loop: Loop) -> float:
        head, end = next(self.labels), next(self.labels)
        counter = Cell(self.code, self.code.constant(0))
        self.loop_depth += 1
        self.label(head)
        iteration = counter.get()
        if loop.test:
            work = self.run(loop.test)
            continues = self.active(self.read(loop.test.outputs[0]))
            self.jump_unless(any_lane(continues), end)
            with self.masked(loop, continues):
                work += self.run(loop.body)
        else:
            self.jump_unless(iteration < loop.length, end)
            position = loop.length - 1 - iteration if loop.reverse else iteration
            for row, stacked in loop.rows:
                self.view_row(row, stacked, position)
            work = self.run(loop.body)
        counter.set(iteration + 1)
        work = self.end_iteration(loop, work + 1)
        self.label(end, head)
        self.loop_depth -= 1
        return work

    def branch(self, branch: Branch) -> float:
        choice, work = self.read(branch.operands[0]), 0.0
        for number, block in enumerate(branch.blocks):
            chosen = self.active(choice == number)
            with self.only_if(any_lane(chosen)), self.masked(branch, chosen):
                work += self.run(block)
        return work
