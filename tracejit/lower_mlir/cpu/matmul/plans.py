"""Choosing how to run a kernel that holds a matrix multiplication: by which method, and with what copies."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tracejit.kernels.ir import index, ops, steps
from tracejit.kernels.ir.expression import TRUE, Expr, select, walk
from tracejit.kernels.ir.index import row_major
from tracejit.kernels.ir.steps import Axes, Buffer, Kernel, Load, Store
from tracejit.kernels.ir.substitution import Substitution, transform_kernel
from tracejit.kernels.loops.matrices import MatmulView, in_memory_order
from tracejit.kernels.loops.normalize import normalize
from tracejit.lower_mlir.cpu.matmul.dots import DotMatmul, is_contiguous, suits_dots
from tracejit.lower_mlir.cpu.matmul.kernel import TiledMatmul
from tracejit.lower_mlir.cpu.matmul.packing import GATHER_CYCLES, TRANSPOSE_CYCLES
from tracejit.lower_mlir.cpu.matmul.pairs import in_pairs
from tracejit.runtime.native.target import Target
from tracejit.trace.sizes import hint, is_dynamic, known_at_most

_STAGE_CYCLES = 3000
"""The fixed cost of one more stage: about a microsecond."""
_NEAR_PEAK = 1.35
"""A plan within this factor of the FMAs' own time is taken without pricing another."""
_CLEAR_GAIN = 0.9
"""The estimates are rough, so another plan must cost less than this share of the direct one."""
_REPACKINGS = 2
"""A transposed left operand that would be packed more often than this is copied once instead."""
_SYMMETRIC_SIDE, _SYMMETRIC_CONTRACTION = 48, 128
"""A smaller triangle is mostly tiles on its diagonal, and shorter sums cost little more than mirroring."""


class MatmulPlan(NamedTuple):
    before: list[Kernel]
    """Copies of whole operands in a better layout."""
    matmul: TiledMatmul | DotMatmul
    after: list[Kernel]
    """The epilogue, if the multiplication only stores its sums."""

    @property
    def scratch(self) -> tuple[Buffer, ...]:
        has_sums = self.after and self.after[0].results != self.matmul.kernel.results
        writers = [*self.before, *([self.matmul.kernel] if has_sums else [])]
        return tuple(kernel.results[0] for kernel in writers)

    @property
    def parts(self) -> int:
        return self.matmul.split_k if isinstance(self.matmul, TiledMatmul) else 1

    @property
    def is_split(self) -> bool:
        return not known_at_most(self.parts, 1)

    def cycles(self) -> float:
        copies = sum(_STAGE_CYCLES + 2 * TRANSPOSE_CYCLES * hint(x.size) for x in self.scratch)
        if isinstance(self.matmul, DotMatmul):  # its few columns are too narrow to transpose in registers
            copies += sum(GATHER_CYCLES * hint(x.results[0].size) for x in self.before)
        return self.matmul.cycles() + copies


def _are_equal(x: int, y: int) -> bool:
    return known_at_most(x, y) and known_at_most(y, x)


def _replacing(kernel: Kernel, old: Expr, new: Expr) -> Kernel:
    return transform_kernel(kernel, lambda x: new if x is old else x)


def _copied(view: MatmulView, layouts: dict[int, Axes]) -> tuple[list[Kernel], Kernel]:
    """Copies of the left (0) or right (1) operand over these axes, and the kernel that reads them."""
    operands, copies = list(view.unmerged), []
    for side, axes in layouts.items():
        copy = Buffer(index.extent(axes), view.dtype)
        copies.append(Kernel((Store(copy, row_major(axes), operands[side], axes),)))
        operands[side] = steps.load(copy, row_major(axes))
    if not copies:
        return [], view.kernel
    return copies, normalize(_replacing(view.kernel, view.matmul, view.matmul.with_args(tuple(operands))))[0]


def _axes_of(view: MatmulView, side: int, *merged: Expr) -> Axes:
    return tuple(
        axis for x in (view.batch, *merged) for axis in view.parts[x] if axis in view.unmerged[side].axes
    )


def _with_copies(kernel: Kernel, target: Target) -> tuple[list[Kernel], TiledMatmul]:
    """An operand that is slow to pack is laid out once, unless it is a view that repeats its elements."""
    tiled, layouts = TiledMatmul(kernel, target), {}
    left_packed = tiled.batch.size * tiled.tiling.columns.count * tiled.row.size * tiled.contraction.size
    for side, merged in enumerate([(tiled.row, tiled.contraction), (tiled.contraction, tiled.column)]):
        axes = _axes_of(tiled, side, *merged)
        size = index.extent(axes)
        if side:
            is_slow = tiled.packer.right_cycles() >= GATHER_CYCLES
        else:  # the left operand is packed again for each block of columns, so less will do
            is_slow = tiled.packer.left_cycles() >= GATHER_CYCLES / 3 and hint(left_packed) > hint(size)
            is_slow |= bool(tiled.packer.group_rows) and hint(left_packed) > _REPACKINGS * hint(size)
        loads = [x for x in walk([tiled.unmerged[side]]) if isinstance(x, Load)]
        if is_slow and hint(size) <= 2 * sum(hint(x.buffer.size) for x in loads):
            layouts[side] = axes
    copies, kernel = _copied(tiled, layouts)
    return copies, TiledMatmul(kernel, target) if copies else tiled


def _into_sums(view: MatmulView, axes: Axes, parts: int) -> Kernel:
    sums = Buffer(parts * index.extent(axes), view.dtype)
    return normalize(Kernel((Store(sums, row_major(axes), view.matmul, axes),)))[0]


def _total(sums: Buffer, axes: Axes, parts: int) -> Expr:
    part = index.axis("part", parts)
    term = steps.load(sums, index.affine([(part, index.extent(axes)), (row_major(axes), 1)]), TRUE)
    return steps.reduce(ops.ADD, tuple(part.axes), term)


def _unfused(view: MatmulView, axes: Axes, parts: int, target: Target) -> MatmulPlan:
    """The multiplication stores its sums over `axes`, in `parts`, and the epilogue is a stage of its own."""
    before, tiled = _with_copies(_into_sums(view, axes, parts), target)
    if not _are_equal(tiled.split_k, parts):
        return _unfused(view, axes, tiled.split_k, target)
    total = _total(tiled.kernel.results[0], axes, parts)
    return MatmulPlan(before, tiled, [_replacing(view.kernel, view.matmul, total)])


def _is_large_and_symmetric(view: MatmulView) -> bool:
    """Whether it is a matrix times its own transpose, and half of that work repays a pass to mirror it."""
    rows, columns, (left, right) = view.parts[view.row], view.parts[view.column], view.unmerged
    if is_dynamic(view.row.size, view.column.size) or [x.size for x in rows] != [x.size for x in columns]:
        return False
    is_large = view.row.size >= _SYMMETRIC_SIDE and hint(view.contraction.size) >= _SYMMETRIC_CONTRACTION
    return (
        is_large and left.axes.isdisjoint(columns) and Substitution(dict(zip(rows, columns)))(left) is right
    )


def _mirrored(view: TiledMatmul, target: Target) -> MatmulPlan:
    """The multiplication stores the upper triangle, and the epilogue reads each element from there."""
    batch, rows, columns = (view.parts[axis] for axis in (view.batch, view.row, view.column))
    axes, (first, *others) = batch + rows + columns, view.kernel.stores
    plan = MatmulPlan(*_with_copies(view.kernel, target), [])
    # A plain result is mirrored in place: the upper triangle, which other tasks read, keeps its bits.
    if others or first.value is not view.matmul or first.offset is not row_major(axes) or plan.is_split:
        plan = _unfused(view, axes, plan.parts, target)
    (sums,) = plan.matmul.kernel.results
    upper, lower = (_total(sums, order, plan.parts) for order in (axes, batch + columns + rows))
    total = select(row_major(rows) <= row_major(columns), upper, lower)
    return plan._replace(after=[_replacing(view.kernel, view.matmul, total)])


def _as_dots(view: MatmulView, target: Target, paired: bool) -> MatmulPlan | None:
    if not suits_dots(view, target):
        return None
    is_ready = isinstance(view.right, Load) and is_contiguous(view.right, view.contraction)
    before, kernel = _copied(view, {} if is_ready else {1: _axes_of(view, 1, view.column, view.contraction)})
    return MatmulPlan(before, DotMatmul(kernel, target, paired), [])


def _other_plans(direct: TiledMatmul, parts: int, target: Target, paired: bool) -> Iterator[MatmulPlan]:
    batch, rows, columns = (direct.parts[axis] for axis in (direct.batch, direct.row, direct.column))
    left, right = direct.unmerged
    if rows and left.axes.isdisjoint(columns):
        axes = batch + in_memory_order(columns, right) + in_memory_order(rows, left)
        yield _unfused(direct, axes, parts, target)
        if plan := _as_dots(MatmulView(_into_sums(direct, axes, 1)), target, paired):
            total = _total(plan.matmul.kernel.results[0], axes, 1)
            yield plan._replace(after=[_replacing(direct.kernel, direct.matmul, total)])
    if plan := _as_dots(direct, target, paired):
        yield plan


def plan_matmul(kernel: Kernel, target: Target) -> MatmulPlan:
    """Vectors run along the kernel's last axis, unless its rows or the contraction are much cheaper."""
    pairs = in_pairs(kernel, target)
    direct, paired = TiledMatmul(pairs or kernel, target), pairs is not None
    if upper := _is_large_and_symmetric(direct):
        plan = _mirrored(direct, target)
    else:
        plan = MatmulPlan(*_with_copies(direct.kernel, target), [])
        if plan.is_split:
            axes = tuple(x for axis in (direct.batch, direct.row, direct.column) for x in direct.parts[axis])
            plan = _unfused(direct, axes, plan.parts, target)
        peak = hint(index.extent(direct.parts)) / (2 * direct.tiling.lanes)  # two vector FMAs a cycle
        if plan.cycles() > _NEAR_PEAK * peak + 2 * _STAGE_CYCLES:
            other = min(_other_plans(direct, plan.parts, target, paired), key=MatmulPlan.cycles, default=plan)
            plan = other if other.cycles() < _CLEAR_GAIN * plan.cycles() else plan
    if isinstance(plan.matmul, TiledMatmul) and (target.threads > 1 or paired or upper):
        plan = plan._replace(matmul=TiledMatmul(plan.matmul.kernel, target, target.threads, paired, upper))
    return plan
