"""A plan's loops and branches as the blocks of one function.

They are not `scf` regions, because an error or Ctrl-C leaves them early.
"""

from __future__ import annotations

import abc
import contextlib
import itertools
from collections.abc import Callable, Iterator

from tracejit.kernels.buffers import BufferPlan, Storage
from tracejit.kernels.ir.steps import (
    Branch,
    Buffer,
    ForeignCall,
    HostCall,
    Kernel,
    Loop,
    Step,
    StepBlock,
    blocks_of,
)
from tracejit.lower_mlir.builder import Cell, Code, Value


class ControlWriter(abc.ABC):
    """Writes the steps of a block. Each method that writes a step returns its work, in instructions."""

    exit = "^exit"

    def __init__(self, plan: BufferPlan, code: Code) -> None:
        self.plan, self.code = plan, code
        self.labels = (f"^block{number}" for number in itertools.count())
        self.pointers: dict[Storage, Callable[[], str]] = {}
        self.depth = 0
        """How many loops enclose the current step."""

    @abc.abstractmethod
    def kernel(self, kernel: Kernel) -> float: ...

    @abc.abstractmethod
    def host_call(self, call: HostCall) -> float: ...

    @abc.abstractmethod
    def read(self, buffer: Buffer) -> Value:
        """The one element of a buffer."""

    @abc.abstractmethod
    def row(self, row: Buffer, stacked: Buffer, position: Value) -> None:
        """Make `row` a view of one row of `stacked`."""

    def foreign_call(self, call: ForeignCall) -> float:
        raise AssertionError(f"{call.routine} can be called only from the main function of CPU code")

    def begin(self, step: Step | None) -> None:
        """A step that holds no others comes next, or with None the end of the function."""
        return

    def end_step(self, loop: Loop, work: float) -> float:
        """The end of a loop's body, which does `work`. Returns the work to count for the whole loop."""
        return work * max(loop.length, 1)

    @contextlib.contextmanager
    def masked(self, step: Loop | Branch, condition: Value) -> Iterator[None]:
        """Only the lanes in which the condition holds may change a step's operands and results."""
        yield

    def active(self, condition: Value) -> Value:
        return condition

    def finish(self) -> Code:
        self.label(self.exit)
        return self.code

    def jump_unless(self, condition: Value, label: str) -> None:
        following = next(self.labels)
        self.code.lines += [f"cf.cond_br {condition.name}, {following}, {label}", f"{following}:"]

    def label(self, label: str, jump: str | None = None) -> None:
        """Start a block. The one before it goes on to it, or to `jump`."""
        self.code.lines += [f"cf.br {jump or label}", f"{label}:"]

    @contextlib.contextmanager
    def only_if(self, condition: Value) -> Iterator[None]:
        end = next(self.labels)
        self.jump_unless(condition, end)
        yield
        self.label(end)

    def run(self, block: StepBlock) -> float:
        work = 0.0
        for step in block.steps:
            if not blocks_of(step):
                self.begin(step)
            if isinstance(step, Kernel):
                work += self.kernel(step)
            elif isinstance(step, Loop):
                work += self.loop(step)
            elif isinstance(step, Branch):
                work += self.branch(step)
            elif isinstance(step, ForeignCall):
                work += self.foreign_call(step)
            else:
                work += self.host_call(step)
        return work

    def loop(self, loop: Loop) -> float:
        code, head, end = self.code, next(self.labels), next(self.labels)
        counter = Cell(code, code.constant(0))
        self.depth += 1
        self.label(head)
        step = counter.get(code)
        if loop.test:
            work = self.run(loop.test)
            going = self.active(self.read(loop.test.outputs[0]))
            self.jump_unless(code.any_lane(going), end)
            with self.masked(loop, going):
                work += self.run(loop.body)
        else:
            self.jump_unless(code.apply("lt", step, loop.length), end)
            position = code.apply("sub", code.constant(loop.length - 1), step) if loop.reverse else step
            for row, stacked in loop.rows:
                self.row(row, stacked, position)
            work = self.run(loop.body)
        counter.set(code, code.apply("add", step, 1))
        work = self.end_step(loop, work + 1)
        self.label(end, head)
        self.depth -= 1
        return work

    def branch(self, branch: Branch) -> float:
        code, work = self.code, 0.0
        choice = self.read(branch.operands[0])
        for number, block in enumerate(branch.blocks):
            chosen = self.active(code.apply("eq", choice, number))
            with self.only_if(code.any_lane(chosen)), self.masked(branch, chosen):
                work += self.run(block)
        return work
