"""Choosing how to run a kernel that holds a matrix multiplication: which way round, and with what copies."""

from __future__ import annotations

from typing import NamedTuple

from tracejit.kernels.ir import index, ops, steps
from tracejit.kernels.ir.expression import Expr, walk
from tracejit.kernels.ir.index import row_major
from tracejit.kernels.ir.steps import Axes, Buffer, Kernel, Load, Store
from tracejit.kernels.ir.substitution import transform_kernel
from tracejit.kernels.loops.matrices import in_memory_order
from tracejit.kernels.loops.normalize import normalize
from tracejit.lower_mlir.cpu.matmul.kernel import TiledMatmul
from tracejit.lower_mlir.cpu.matmul.packing import GATHER_CYCLES, TRANSPOSE_CYCLES
from tracejit.runtime.native.target import Target
from tracejit.trace.sizes import hint

_STAGE_CYCLES = 3000
"""The fixed cost of one more stage: about a microsecond."""
_NEAR_PEAK = 1.35
"""A plan within this factor of the FMAs' own time is taken without pricing another."""
_CLEAR_GAIN = 0.9
"""The estimates are rough, so the transposed plan must cost less than this share of the direct one."""


class MatmulPlan(NamedTuple):
    before: list[Kernel]
    """Copies of whole operands in a better layout."""
    matmul: TiledMatmul
    after: list[Kernel]
    """The epilogue, if the multiplication only stores its sums."""

    @property
    def scratch(self) -> tuple[Buffer, ...]:
        writers = [*self.before, *([self.matmul.kernel] if self.after else [])]
        return tuple(kernel.results[0] for kernel in writers)

    def cycles(self) -> float:
        return self.matmul.cycles() + sum(
            _STAGE_CYCLES + 2 * TRANSPOSE_CYCLES * hint(x.size) for x in self.scratch
        )


def _replacing(kernel: Kernel, old: Expr, new: Expr) -> Kernel:
    return transform_kernel(kernel, lambda x: new if x is old else x)


def _with_copies(kernel: Kernel, target: Target) -> tuple[list[Kernel], TiledMatmul]:
    """An operand that is slow to pack is laid out once, unless it is a view that repeats its elements."""
    tiled = TiledMatmul(kernel, target)
    operands, copies = list(tiled.unmerged), []
    left_packed = tiled.batch.size * tiled.tiling.columns.count * tiled.row.size * tiled.contraction.size
    for side, merged in enumerate([(tiled.row, tiled.contraction), (tiled.contraction, tiled.column)]):
        operand = operands[side]
        axes = tuple(axis for x in (tiled.batch, *merged) for axis in tiled.parts[x] if axis in operand.axes)
        size = index.extent(axes)
        if side:
            is_slow = tiled.packer.right_cycles() >= GATHER_CYCLES
        else:  # the left operand is packed again for each block of columns, so less will do
            is_slow = tiled.packer.left_cycles() >= GATHER_CYCLES / 3 and hint(left_packed) > hint(size)
        if is_slow and hint(size) <= 2 * sum(
            hint(x.buffer.size) for x in walk([operand]) if isinstance(x, Load)
        ):
            copies.append(Kernel((Store(Buffer(size, operand.dtype), row_major(axes), operand, axes),)))
            operands[side] = steps.load(copies[-1].results[0], row_major(axes))
    if not copies:
        return [], tiled
    (kernel,) = normalize(_replacing(kernel, tiled.matmul, tiled.matmul.with_args(tuple(operands))))
    return copies, TiledMatmul(kernel, target)


def _unfused(kernel: Kernel, matmul: Expr, axes: Axes, parts: int, target: Target) -> MatmulPlan:
    """The multiplication stores its sums over `axes`, in `parts`, and the epilogue is a stage of its own."""
    size, part = index.extent(axes), index.axis("part", parts)
    sums = Buffer(parts * size, matmul.dtype)
    before, tiled = _with_copies(normalize(Kernel((Store(sums, row_major(axes), matmul, axes),)))[0], target)
    if tiled.split_k != parts:
        return _unfused(kernel, matmul, axes, tiled.split_k, target)
    term = steps.load(sums, index.affine([(part, size), (row_major(axes), 1)]))
    total = steps.reduce(ops.ADD, tuple(part.axes), term)
    return MatmulPlan(before, tiled, [_replacing(kernel, matmul, total)])


def plan_matmul(kernel: Kernel, target: Target) -> MatmulPlan:
    """Vectors run along the kernel's last axis, unless computing the transposed result is much cheaper."""
    direct = TiledMatmul(kernel, target)
    batch, rows, columns = (direct.parts[axis] for axis in (direct.batch, direct.row, direct.column))
    plan, (left, right) = MatmulPlan(*_with_copies(kernel, target), []), direct.unmerged
    if plan.matmul.split_k > 1:
        plan = _unfused(kernel, direct.matmul, batch + rows + columns, plan.matmul.split_k, target)
    peak = hint(index.extent(direct.parts)) / (2 * direct.tiling.lanes)  # two vector FMAs a cycle
    if plan.cycles() > _NEAR_PEAK * peak + 2 * _STAGE_CYCLES and rows and left.axes.isdisjoint(columns):
        axes = batch + in_memory_order(columns, right) + in_memory_order(rows, left)
        transposed = _unfused(kernel, direct.matmul, axes, plan.matmul.split_k, target)
        plan = transposed if transposed.cycles() < _CLEAR_GAIN * plan.cycles() else plan
    if target.threads > 1:
        plan = plan._replace(matmul=TiledMatmul(plan.matmul.kernel, target, target.threads))
    return plan
