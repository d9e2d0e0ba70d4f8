"""A loop in lanes: a vector of its independent steps goes through the whole body at once.

Each value is a vector with an element for each step, and a mask says which of them a branch or
a `while` applies to.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from tracejit.kernels.buffers import BufferPlan, Memory, Storage
from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import BOOL, INDEX, Expr
from tracejit.kernels.ir.steps import Branch, Buffer, HostCall, Kernel, Loop, all_steps
from tracejit.kernels.loops.normalize import in_lanes, normalize
from tracejit.lower_mlir.builder import Value
from tracejit.lower_mlir.cpu.kernel_stages import write_in_lanes
from tracejit.lower_mlir.cpu.module import Arguments, Module, aligned
from tracejit.lower_mlir.cpu.runtime_calls import CpuControl
from tracejit.lower_mlir.emitters.expressions import Evaluator, Scope

_TASKS = 64
_DOUBLED_NODES = 300
"""A body up to this size leaves registers for vectors that are twice as wide."""


class LaneWriter(CpuControl):
    """Element e of a value is at e * width + lane. Only the loop's own operands and results differ."""

    def __init__(self, plan: BufferPlan, module: Module, loop: Loop) -> None:
        super().__init__(plan, module)
        self.outer, self.arguments = loop, Arguments(self.code)
        self.context = self.arguments("context")
        kernels = [step for step in all_steps(loop.body) if isinstance(step, Kernel)]
        itemsize = max([x.dtype.itemsize for k in kernels for x in k.results if x.dtype != INDEX] + [4])
        registers = 2 if sum(len(k.nodes) for k in kernels) <= _DOUBLED_NODES else 1
        self.width = min(
            registers * module.target.vector_bytes // itemsize, 1 << loop.length.bit_length() - 1
        )
        self.lane = index.axis("lane", self.width)
        self.private_bytes = aligned(plan.lane_bytes[loop] * self.width)
        self.groups = math.ceil(loop.length / self.width)
        self.tasks = min(self.groups, _TASKS)
        self.strides: dict[Storage, tuple[int, int]] = {}
        """Of elements and of lanes, where they are not the usual ones."""
        self.mask: Value | None = None
        self.protected: set[Storage] = set()

    def write(self) -> float:
        code, loop, entry = self.code, self.outer, self.code.function.entry
        self.private = entry.address(
            self.arguments("private"), entry.apply("mul", self.worker, self.private_bytes)
        )
        for buffer in loop.operands[: loop.consts]:
            self._view(buffer, self.arguments(buffer), 1, 0)
        with self.share_of(self.groups, self.tasks) as group:
            # The last vector moves back to stay inside, and repeats some steps.
            start = code.apply("min", code.apply("mul", group, self.width), loop.length - self.width)
            for row, stacked in loop.rows:
                first = code.address(self.arguments(stacked), code.apply("mul", start, row.nbytes))
                self._view(row, first, 1, row.size)
            work = self.run(loop.body)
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
            local = storage.kind is Memory.LOCAL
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
            first = code.across_lanes(ops.MIN, numbers, self.width)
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
