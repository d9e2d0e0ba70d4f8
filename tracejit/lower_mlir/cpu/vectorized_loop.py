"""A `scan` whose iterations are independent, vectorized: each SIMD lane takes one through the whole body.

Each value is a vector with an element for each iteration, and a mask says which of them a branch or
a `while` applies to.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import BOOL, INDEX, TRUE, Expr
from tracejit.kernels.ir.plan import BufferPlan, Storage
from tracejit.kernels.ir.steps import Branch, Buffer, HostCall, Kernel, Loop, all_steps
from tracejit.kernels.loops.nests import Nest, row_axes
from tracejit.kernels.loops.normalize import in_lanes, normalize
from tracejit.lower_mlir.builder import INT32, Value
from tracejit.lower_mlir.builder.vectors import any_lane, iota, reduce_lanes, splat
from tracejit.lower_mlir.cpu.module import CpuModule, TaskArguments
from tracejit.lower_mlir.cpu.runtime_calls import HOST_CALL_WORK, CpuControl
from tracejit.lower_mlir.emitters.expressions import ExpressionWriter
from tracejit.lower_mlir.emitters.loop_nests import LoopWriter
from tracejit.lower_mlir.emitters.scopes import Scope
from tracejit.runtime.buffers import ALIGNMENT
from tracejit.trace.sizes import ceil_div, hint, is_dynamic, minimum

LANE_TASKS = 64
"""Several for each thread, since iterations that hold a `while` differ in cost."""
_DOUBLED_NODES = 300
"""A body up to this size leaves registers for vectors that are twice as wide."""


class VectorizedLoop(CpuControl):
    """Element e of a buffer is at e * width + lane. Only the loop's own operands and results differ."""

    def __init__(self, plan: BufferPlan, module: CpuModule, loop: Loop) -> None:
        super().__init__(plan, module)
        self.outer, self.arguments = loop, TaskArguments(self.code)
        self.context = self.arguments("context")
        kernels = [step for step in all_steps(loop.body) if isinstance(step, Kernel)]
        itemsize = max([x.dtype.itemsize for k in kernels for x in k.results if x.dtype != INDEX] + [4])
        self.sign = INDEX if itemsize >= INDEX.itemsize else INT32
        registers = 2 if sum(len(k.nodes) for k in kernels) <= _DOUBLED_NODES else 1
        most = 1 << hint(loop.length).bit_length() - 1
        self.width = min(registers * module.target.vector_bytes // itemsize, most)
        self.lane = index.axis("lane", self.width)
        self.private_bytes = index.round_up(plan.lane_bytes[loop] * self.width, ALIGNMENT)
        self.vectors = ceil_div(loop.length, self.width)
        self.tasks = minimum(self.vectors, LANE_TASKS)
        self.may_be_short = is_dynamic(loop.length)
        """Whether the loop may have fewer iterations than a vector has lanes. The rest are then masked."""
        self.in_rows: set[Storage] = set()
        """The memory that those lanes do not have."""
        self.strides: dict[Storage, tuple[int, int]] = {}
        """Of elements and of lanes, where they are not the usual ones."""
        self.mask: Value | None = None
        self.protected: set[Storage] = set()
        """The memory that masked lanes must leave as it is."""

    def write(self) -> float:
        code, loop = self.code, self.outer
        self.private = self.arguments.private(self.private_bytes)
        for buffer in loop.operands[: loop.consts]:
            self._strided_view(buffer, self.arguments(buffer), (1, 0))
        with self.share_of(self.vectors, self.tasks) as vector:
            # The last vector moves back to stay inside, and repeats some iterations.
            start = (vector * self.width).minimum(loop.length - self.width)
            start = start.maximum(0) if self.may_be_short else start
            for row, stacked in loop.rows:
                first = code.address(self.arguments(stacked), start * row.nbytes)
                self._strided_view(row, first, (1, row.size))
                self.in_rows.add(self.plan.storages[row])
            if self.may_be_short:
                self.mask = iota(code, self.width) < loop.length
            work = self.run(loop.body)
        return math.ceil(work) * self.vectors

    def _strided_view(self, buffer: Buffer, address: str, strides: tuple[int, int]) -> None:
        self.view(buffer, address)
        self.strides[self.plan.storages[buffer]] = strides

    def _strides(self, buffer: Buffer) -> tuple[int, int]:
        return self.strides.get(self.plan.storages[buffer], (self.width, 1))

    def _lane_offset(self, buffer: Buffer, offset: Expr) -> Expr:
        return index.affine(zip((offset, self.lane), self._strides(buffer)))

    def _lane_guard(self, buffer: Buffer) -> Expr:
        return (
            self.lane < self.outer.length
            if self.may_be_short and self.plan.storages[buffer] in self.in_rows
            else TRUE
        )

    def _scope(self) -> Scope:
        return Scope(self.code).bind(self.lane, self.code.constant(0), self.width, self.width)

    def planned_address(self, buffer: Buffer) -> str:
        with self.code.at(self.code.entry):
            address = self.code.address(self.private, self.plan.storages[buffer].place * self.width)
        self.view(buffer, address)
        return address

    def read(self, buffer: Buffer) -> Value:
        writer, offset = ExpressionWriter(self.pointer), self._lane_offset(buffer, index.ZERO)
        return splat(
            writer.load(self._scope(), self.pointer(buffer), buffer.dtype, offset, self._lane_guard(buffer)),
            self.width,
        )

    def view_row(self, row: Buffer, stacked: Buffer, position: Value) -> None:
        strides, start = self._strides(stacked), self.pointer(stacked)
        self._strided_view(row, self.code.address(start, position * (row.nbytes * strides[0])), strides)
        if self.plan.storages[stacked] in self.in_rows:
            self.in_rows.add(self.plan.storages[row])

    def kernel(self, kernel: Kernel) -> float:
        for part in normalize(kernel):
            part = in_lanes(part, self._lane_offset, self._lane_guard)
            writer = LoopWriter(self.pointer, self.module.target, part.has_reduction)
            writer.masks = lambda buffer: self.mask if self.plan.storages[buffer] in self.protected else None
            writer.stores(self._scope(), Nest(row_axes(part)), part.stores)
        return 2 * sum(hint(index.extent(x.axes)) for x in kernel.nodes)  # a vector may take two registers

    def active(self, condition: Value) -> Value:
        """Without mask registers, LLVM packs a mask into bytes between basic blocks, unless it is a sign."""
        condition = condition if self.mask is None else self.mask & condition
        if self.module.target.has_avx512:
            return condition
        return (
            self.code.select(condition, *(self.code.constant(n, self.sign, self.width) for n in (-1, 0))) < 0
        )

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
        with self.only_if(any_lane(failing)):
            lanes = code.select(failing, iota(code, self.width), code.constant(self.width, INDEX, self.width))
            first, pointers = reduce_lanes(ops.MIN, lanes), [code.alloca(1)]
            code.store(code.constant(True, BOOL), pointers[0])
            for buffer in call.operands[1:]:
                pointers.append(code.alloca(buffer.nbytes))
                element_stride, lane_stride = self._strides(buffer)
                start = code.address(self.pointer(buffer), first * lane_stride, buffer.dtype)
                for n in range(buffer.size):
                    value = code.load(code.address(start, n * element_stride, buffer.dtype), buffer.dtype)
                    code.store(value, code.address(pointers[-1], n, buffer.dtype))
            self.call_host(call, pointers)
        return HOST_CALL_WORK
