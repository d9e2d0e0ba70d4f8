"""The function that runs a plan: it launches kernels, and holds the loops and branches.

A loop in lanes gets a driver of its own, as a task function. There each value is a vector with
one element for each of several steps, and a mask says which of them a branch or a `while` applies to.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tracejit.lower_mlir import index
from tracejit.lower_mlir.buffers import Plan, Storage
from tracejit.lower_mlir.cpu.module import Arguments, Module, aligned, side_by_side
from tracejit.lower_mlir.cpu.schedule import PARALLEL_WORK
from tracejit.lower_mlir.cpu.tasks import Pass, passes, write_in_lanes
from tracejit.lower_mlir.expression import BOOL, INDEX, Expr
from tracejit.lower_mlir.instructions import POINTER, Cell, Code, Value
from tracejit.lower_mlir.kernels import Block, Branch, Buffer, HostCall, Kernel, Loop, all_steps, copy_kernel
from tracejit.lower_mlir.normalize import in_lanes, normalize
from tracejit.lower_mlir.values import Evaluator, Scope
from tracejit.runtime import context

_FUEL = 1 << 20
"""Instructions, roughly, between one look for Ctrl-C and the next."""
_INLINE_WORK = 400
_INLINE_BUDGET = 6000
_LANE_TASKS = 64


def write_main(plan: Plan, module: Module) -> Code:
    driver = _Main(plan, module)
    module.work = driver.run(plan.block)
    return driver.finish()


class _Driver:
    context: str

    def __init__(self, plan: Plan, module: Module) -> None:
        self.plan, self.module, self.code = plan, module, module.new_code()
        self.labels = (f"^block{number}" for number in itertools.count())
        self.pointers: dict[Storage, Callable[[], str]] = {}
        self.fuel = Cell(self.code, self.code.constant(_FUEL))
        self.depth = 0

    def pointer(self, buffer: Buffer) -> str:
        raise NotImplementedError

    def kernel(self, kernel: Kernel) -> float:
        raise NotImplementedError

    def read(self, buffer: Buffer) -> Value:
        """The one element of a buffer."""
        raise NotImplementedError

    def row(self, row: Buffer, stacked: Buffer, position: Value) -> None:
        """Make `row` a view of one row of `stacked`."""
        raise NotImplementedError

    def finish(self) -> Code:
        self.code.lines += ["cf.br ^exit", "^exit:", "llvm.return"]
        return self.code

    def run(self, block: Block) -> float:
        """Write a block's steps. Returns the work that they do without looking for Ctrl-C."""
        work = 0.0
        for step in block.steps:
            if isinstance(step, Kernel):
                work += self.kernel(step)
            elif isinstance(step, Loop):
                work += self.loop(step)
            elif isinstance(step, Branch):
                work += self.branch(step)
            else:
                work += self.host_call(step)
        return work

    # Control flow. These are blocks and not `scf` regions, because an error leaves them early.

    def _jump_unless(self, condition: Value, label: str) -> None:
        following = next(self.labels)
        self.code.lines += [f"cf.cond_br {condition.name}, {following}, {label}", f"{following}:"]

    def _label(self, label: str, jump: str | None = None) -> None:
        self.code.lines += [f"cf.br {jump or label}", f"{label}:"]

    @contextlib.contextmanager
    def only_if(self, condition: Value) -> Iterator[None]:
        end = next(self.labels)
        self._jump_unless(condition, end)
        yield
        self._label(end)

    def call_runtime(self, slot: int, *arguments: tuple[str, str]) -> None:
        names, types = zip((self.context, POINTER), *arguments)
        function = self.code.load_pointer(self.context, slot)
        self.code.lines.append(
            f"llvm.call {function}({', '.join(names)}) : {POINTER}, ({', '.join(types)}) -> ()"
        )

    def leave_on_failure(self) -> None:
        failed = self.code.load(self.code.address(self.context, context.FAILED, INDEX), INDEX)
        self._jump_unless(self.code.apply("eq", failed, 0), "^exit")

    def burn(self, work: float) -> None:
        code = self.code
        left = code.apply("sub", self.fuel.get(code), min(int(work) + 1, _FUEL))
        self.fuel.set(code, left)
        with self.only_if(code.apply("le", left, 0)):
            self.fuel.set(code, code.constant(_FUEL))
            self.call_runtime(context.POLL)
            self.leave_on_failure()

    @contextlib.contextmanager
    def masked(self, step: Loop | Branch, condition: Value) -> Iterator[None]:
        """Only the lanes in which the condition holds may change a step's operands and results."""
        yield

    def active(self, condition: Value) -> Value:
        return condition

    def loop(self, loop: Loop) -> float:
        code, head, end = self.code, next(self.labels), next(self.labels)
        counter = Cell(code, code.constant(0))
        fixed = loop.consts + loop.carries
        self.depth += 1
        with self.swapping(loop) as swap:
            self._label(head)
            step = counter.get(code)
            if loop.test:
                work = self.run(loop.test)
                going = self.active(self.read(loop.test.outputs[0]))
                self._jump_unless(code.any_lane(going), end)
                with self.masked(loop, going):
                    work += self.run(loop.body)
            else:
                self._jump_unless(code.apply("lt", step, loop.length), end)
                position = code.apply("sub", code.constant(loop.length - 1), step) if loop.reverse else step
                rows = [*loop.body.inputs[fixed:], *loop.body.outputs[loop.carries :]]
                for row, stacked in zip(rows, [*loop.operands[fixed:], *loop.results[loop.carries :]]):
                    self.row(row, stacked, position)
                work = self.run(loop.body)
            swap()
            counter.set(code, code.apply("add", step, 1))
            brief = not loop.test and (work + 1) * loop.length < _FUEL
            if not brief:
                self.burn(work)
            self._label(end, head)
        self.depth -= 1
        return (work + 1) * loop.length if brief else work + 1

    @contextlib.contextmanager
    def swapping(self, loop: Loop) -> Iterator[Callable[[], None]]:
        """Carries and their next values trade addresses after each step, and go home after the last."""
        code, pairs = self.code, []
        for carry, following in loop.swaps:
            slots, home = code.local(16), self.pointer(carry)
            storages = [self.plan.storages[buffer] for buffer in (carry, following)]
            pairs.append((slots, home, carry, following, [(s, self.pointers.get(s)) for s in storages]))
            for position, buffer in enumerate((carry, following)):
                code.store_pointer(self.pointer(buffer), slots, position)
            for position, storage in enumerate(storages):
                self.pointers[storage] = lambda slots=slots, position=position: code.load_pointer(
                    slots, position
                )  # type: ignore[misc]

        def swap() -> None:
            for slots, *_ in pairs:
                for position, address in enumerate([code.load_pointer(slots, n) for n in (1, 0)]):
                    code.store_pointer(address, slots, position)

        yield swap
        for slots, home, carry, following, earlier in pairs:
            current = code.load_pointer(slots, 0)
            for storage, pointer in earlier:
                self.pointers.pop(storage)
                self.pointers.update({storage: pointer} if pointer else {})
            with self.only_if(Value(code.assign(f'llvm.icmp "ne" {current}, {home} : {POINTER}'), BOOL)):
                self.kernel(copy_kernel(following, carry))

    def branch(self, branch: Branch) -> float:
        code, work = self.code, 0.0
        choice = self.read(branch.operands[0])
        for number, block in enumerate(branch.blocks):
            chosen = self.active(code.apply("eq", choice, number))
            with self.only_if(code.any_lane(chosen)), self.masked(branch, chosen):
                work += self.run(block)
        return work

    def call_host(self, call: HostCall, pointers: Sequence[str]) -> None:
        table = self.code.local(8 * len(pointers))
        for position, pointer in enumerate(pointers):
            self.code.store_pointer(pointer, table, position)
        self.module.host_calls.append(call)
        self.call_runtime(
            context.HOST, (self.code.constant(len(self.module.host_calls) - 1).name, "i64"), (table, POINTER)
        )
        self.leave_on_failure()

    def host_call(self, call: HostCall) -> float:
        raise NotImplementedError


class _Main(_Driver):
    context = "%context"

    def __init__(self, plan: Plan, module: Module) -> None:
        super().__init__(plan, module)
        self.results_at = len(plan.block.inputs)
        self.arena = self.code.function.entry.load_pointer(
            "%table", self.results_at + len(plan.block.outputs)
        )
        self.argument_tables: dict[int, str] = {}
        self.inlined = 0

    def pointer(self, buffer: Buffer) -> str:
        storage = self.plan.storages[buffer]
        if storage.kind == "local" and storage not in self.pointers:
            address = self.code.local(storage.nbytes)
            self.pointers[storage] = lambda: address
        if storage in self.pointers:
            return self.pointers[storage]()
        if storage.kind == "arena":
            return self.code.address(self.arena, storage.place)
        return self.code.load_pointer("%table", storage.place + self.results_at * (storage.kind == "result"))

    def read(self, buffer: Buffer) -> Value:
        return self.code.load(self.pointer(buffer), buffer.dtype)

    def row(self, row: Buffer, stacked: Buffer, position: Value) -> None:
        address = self.code.address(self.pointer(stacked), self.code.apply("mul", position, row.nbytes))
        self.pointers[self.plan.storages[row]] = lambda: address

    def _scratch(self, offset: int) -> str:
        return self.code.address(self.arena, self.plan.arena_bytes + offset)

    def kernel(self, kernel: Kernel) -> float:
        made = passes(kernel, self.module.target)
        shared, shared_bytes = side_by_side([buffer for part in made for buffer in part.shared])
        for part in made:
            if (
                self.depth
                and part.work < _INLINE_WORK
                and self.inlined < _INLINE_BUDGET
                and not (shared or part.private)
            ):
                self.inlined += part.size
                self._inline(part, kernel)
            else:
                self._outline(part, shared, shared_bytes)
        return sum(part.work for part in made)

    def _inline(self, part: Pass, kernel: Kernel) -> None:
        addresses = {buffer: self.pointer(buffer) for buffer in (*kernel.loaded, *kernel.results)}
        part.write(self.code, addresses.__getitem__, self.code.constant(0))

    def _outline(self, part: Pass, shared: dict[Buffer, int], shared_bytes: int) -> None:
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
        places: dict[Any, int] = {**shared, "private": shared_bytes}
        threads = self._launch(code, arguments, places, part.tasks, part.work >= PARALLEL_WORK)
        self.module.scratch_bytes = max(self.module.scratch_bytes, shared_bytes + threads * private_bytes)

    def _launch(
        self, task: Code, arguments: Arguments, scratch: dict[Any, int], tasks: int, parallel: bool
    ) -> int:
        """Run a task function for each task. Returns how many threads may take part."""
        code, name = self.code, self.module.add_task(task)
        capacity = 1 << len(arguments.names).bit_length()
        if capacity not in self.argument_tables:
            self.argument_tables[capacity] = code.local(8 * capacity)
        table = self.argument_tables[capacity]

        def pointer(key: Any) -> str:
            return (
                self._scratch(scratch[key])
                if key in scratch
                else self.context
                if key == "context"
                else self.pointer(key)
            )

        arguments.pack(code, table, pointer)
        threads = min(tasks, self.module.target.threads) if parallel else 1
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
        if not loop.in_lanes:
            return super().loop(loop)
        lanes = _Lanes(self.plan, self.module, loop)
        work = lanes.write()
        steps = list(all_steps(loop.body))
        endless = any(isinstance(step, Loop) and (step.test or step.length > 100) for step in steps)
        # An error is raised in the thread that finds it, and must be the same one on every run.
        parallel = (endless or work >= PARALLEL_WORK) and not any(
            isinstance(step, HostCall) for step in steps
        )
        threads = self._launch(lanes.finish(), lanes.arguments, {"private": 0}, lanes.tasks, parallel)
        self.module.scratch_bytes = max(self.module.scratch_bytes, threads * lanes.private_bytes)
        self.leave_on_failure()
        return work

    def host_call(self, call: HostCall) -> float:
        wanted = self.read(call.operands[0])
        # With results it is always made, since they must be filled either way.
        with contextlib.nullcontext() if call.results else self.only_if(wanted):
            pointers = []
            for buffer in call.operands:
                pointers.append(self.pointer(buffer))
                if (
                    self.plan.storages[buffer].kind == "local" and buffer.size
                ):  # its own address would keep it out of registers
                    pointers[-1], address = self.code.local(buffer.nbytes), pointers[-1]
                    width = buffer.size if buffer.size > 1 else 0
                    self.code.store(self.code.load(address, buffer.dtype, width), pointers[-1])
            self.call_host(call, pointers + [self.pointer(buffer) for buffer in call.results])
        return 2


class _Lanes(_Driver):
    """Element e of a value is at e * width + lane. Only the loop's own operands and results differ."""

    def __init__(self, plan: Plan, module: Module, loop: Loop) -> None:
        super().__init__(plan, module)
        self.outer, self.arguments = loop, Arguments(self.code)
        self.context = self.arguments("context")
        kernels = [step for step in all_steps(loop.body) if isinstance(step, Kernel)]
        itemsize = max([x.dtype.itemsize for k in kernels for x in k.results if x.dtype != INDEX] + [4])
        registers = 2 if sum(len(k.nodes) for k in kernels) <= 300 else 1
        self.width = min(
            registers * module.target.vector_bytes // itemsize, 1 << loop.length.bit_length() - 1
        )
        self.lane = index.axis("lane", self.width)
        self.private_bytes = aligned(plan.lane_bytes[loop] * self.width)
        self.groups = math.ceil(loop.length / self.width)
        self.tasks = min(self.groups, _LANE_TASKS)
        self.strides: dict[Storage, tuple[int, int]] = {}
        """Of elements and of lanes, where they are not the usual ones."""
        self.mask: Value | None = None
        self.protected: set[Storage] = set()

    def write(self) -> float:
        code, loop, entry = self.code, self.outer, self.code.function.entry
        self.private = entry.address(
            self.arguments("private"), entry.apply("mul", Value("%worker", INDEX), self.private_bytes)
        )
        for buffer in loop.operands[: loop.consts]:
            self._view(buffer, self.arguments(buffer), 1, 0)
        task, head, end = Value("%task", INDEX), next(self.labels), next(self.labels)
        first, last = (
            code.apply("raw_div", code.apply("mul", n, self.groups), self.tasks)
            for n in (task, code.apply("add", task, 1))
        )
        counter = Cell(code, first)
        self.leave_on_failure()
        self._label(head)
        group = counter.get(code)
        self._jump_unless(code.apply("lt", group, last), end)
        # The last vector moves back to stay inside, and repeats some steps.
        start = code.apply("min", code.apply("mul", group, self.width), loop.length - self.width)
        for row, stacked in zip(
            [*loop.body.inputs[loop.consts :], *loop.body.outputs],
            [*loop.operands[loop.consts :], *loop.results],
        ):
            self._view(
                row, code.address(self.arguments(stacked), code.apply("mul", start, row.nbytes)), 1, row.size
            )
        work = self.run(loop.body)
        counter.set(code, code.apply("add", group, 1))
        self._label(end, head)
        return work * self.groups

    def _view(self, buffer: Buffer, address: str, *strides: int) -> None:
        self.pointers[self.plan.storages[buffer]] = lambda: address
        self.strides[self.plan.storages[buffer]] = strides  # type: ignore[assignment]

    def _strides(self, buffer: Buffer) -> tuple[int, int]:
        return self.strides.get(self.plan.storages[buffer], (self.width, 1))

    def _spread(self, buffer: Buffer, offset: Expr) -> Expr:
        return index.affine(zip((offset, self.lane), self._strides(buffer)))

    def pointer(self, buffer: Buffer) -> str:
        storage, entry = self.plan.storages[buffer], self.code.function.entry
        if storage not in self.pointers:
            local = storage.kind == "local"
            address = (
                entry.local(storage.nbytes * self.width)
                if local
                else entry.address(self.private, storage.place * self.width)
            )
            self.pointers[storage] = lambda: address
        return self.pointers[storage]()

    def read(self, buffer: Buffer) -> Value:
        scope = Scope(self.code).bind(self.lane, self.code.constant(0), self.width, self.width)
        value = Evaluator(self.pointer).load(
            scope, self.pointer(buffer), buffer.dtype, self._spread(buffer, index.ZERO)
        )
        return self.code.splat(value, self.width)

    def row(self, row: Buffer, stacked: Buffer, position: Value) -> None:
        strides = self._strides(stacked)
        self._view(
            row,
            self.code.address(
                self.pointer(stacked), self.code.apply("mul", position, row.nbytes * strides[0])
            ),
            *strides,
        )

    def kernel(self, kernel: Kernel) -> float:
        def masks(buffer: Buffer) -> Value | None:
            return self.mask if self.plan.storages[buffer] in self.protected else None

        for part in normalize(kernel):
            write_in_lanes(
                self.code, self.pointer, in_lanes(part, self._spread), self.lane, masks, self.module.target
            )
        return 2 * sum(index.extent(x.axes) for x in kernel.nodes)

    def active(self, condition: Value) -> Value:
        return self.code.apply("and", self.mask, condition) if self.mask else condition

    @contextlib.contextmanager
    def masked(self, step: Loop | Branch, condition: Value) -> Iterator[None]:
        outer = self.mask, self.protected
        self.mask = condition
        self.protected = self.protected | {self.plan.storages[x] for x in (*step.operands, *step.results)}
        yield
        self.mask, self.protected = outer

    def host_call(self, call: HostCall) -> float:
        """Raise for the first lane that failed a check."""
        code, failing = self.code, self.active(self.read(call.operands[0]))
        with self.only_if(code.any_lane(failing)):
            numbers = code.select(
                failing, code.steps(self.width), code.constant(self.width, INDEX, self.width)
            )
            first = code.across_lanes("min", numbers, self.width)
            pointers = [code.local(1)]
            code.store(code.constant(True, BOOL), pointers[0])
            for buffer in call.operands[1:]:
                pointers.append(code.local(buffer.nbytes))
                element_stride, lane_stride = self._strides(buffer)
                start = code.address(
                    self.pointer(buffer), code.apply("mul", first, lane_stride), buffer.dtype
                )
                for n in range(buffer.size):
                    value = code.load(code.address(start, n * element_stride, buffer.dtype), buffer.dtype)
                    code.store(value, code.address(pointers[-1], n, buffer.dtype))
            self.call_host(call, pointers)
        return 2
