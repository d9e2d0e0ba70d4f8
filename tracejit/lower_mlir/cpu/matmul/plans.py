"""Choosing how to run a kernel that holds a product: which way round, and with what passes beside it."""

from __future__ import annotations

from typing import NamedTuple

from tracejit.kernels.ir import index, ops, steps
from tracejit.kernels.ir.expression import Expr, walk
from tracejit.kernels.ir.steps import Axes, Buffer, Kernel, Load, Store
from tracejit.kernels.ir.substitution import transform
from tracejit.kernels.loops.matrices import in_memory_order
from tracejit.kernels.loops.normalize import normalize
from tracejit.lower_mlir.cpu.matmul.kernel import Product
from tracejit.lower_mlir.cpu.matmul.packing import GATHER_CYCLES, TURN_CYCLES
from tracejit.runtime.native.target import Target

_PASS_CYCLES = 3000


class ProductPlan(NamedTuple):
    before: list[Kernel]
    """Copies of whole operands in a better layout."""
    product: Product
    after: list[Kernel]
    """The epilogue, if the product only stores its sums."""

    @property
    def scratch(self) -> tuple[Buffer, ...]:
        writers = [*self.before, *([self.product.kernel] if self.after else [])]
        return tuple(kernel.results[0] for kernel in writers)

    def cycles(self) -> float:
        return self.product.cycles() + sum(_PASS_CYCLES + 2 * TURN_CYCLES * x.size for x in self.scratch)


def _plain(axes: Axes) -> Expr:
    return index.flatten(axes, [axis.size for axis in axes])


def _replacing(kernel: Kernel, old: Expr, new: Expr) -> Kernel:
    changed = transform(kernel.nodes, lambda x: new if x is old else x)
    return kernel.with_stores([store.map(changed) for store in kernel.stores])


def _with_copies(kernel: Kernel, target: Target) -> tuple[list[Kernel], Product]:
    """An operand that is slow to pack is laid out once, unless it is a view that repeats its elements."""
    product = Product(kernel, target)
    parts, operands, copies = product.parts, list(product.unmerged), []
    uses = product.batch.size * product.tiling.columns.count * product.row.size * product.contraction.size
    for side, groups in enumerate(
        [(product.row, product.contraction), (product.contraction, product.column)]
    ):
        operand = operands[side]
        axes = tuple(
            axis for group in (product.batch, *groups) for axis in parts[group] if axis in operand.axes
        )
        size = index.extent(axes)
        if side:
            is_slow = product.packer.right_cycles() >= GATHER_CYCLES
        else:
            is_slow = product.packer.left_cycles() >= GATHER_CYCLES / 3 and uses > size
        if is_slow and size <= 2 * sum(x.buffer.size for x in walk([operand]) if isinstance(x, Load)):
            copies.append(Kernel((Store(Buffer(size, operand.dtype), _plain(axes), operand, axes),)))
            operands[side] = steps.load(copies[-1].results[0], _plain(axes))
    if not copies:
        return [], product
    whole = product.matmul
    (kernel,) = normalize(_replacing(kernel, whole, whole.with_args(tuple(operands))))
    return copies, Product(kernel, target)


def _apart(kernel: Kernel, whole: Expr, axes: Axes, parts: int, target: Target) -> ProductPlan:
    """The product stores its sums over `axes`, in `parts`, and a pass of its own does the rest."""
    size, part = index.extent(axes), index.axis("part", parts)
    sums = Buffer(parts * size, whole.dtype)
    before, product = _with_copies(normalize(Kernel((Store(sums, _plain(axes), whole, axes),)))[0], target)
    if product.depth_parts != parts:
        return _apart(kernel, whole, axes, product.depth_parts, target)
    total = steps.reduce(
        ops.ADD, tuple(part.axes), steps.load(sums, index.affine([(part, size), (_plain(axes), 1)]))
    )
    return ProductPlan(before, product, [_replacing(kernel, whole, total)])


def plan_product(kernel: Kernel, target: Target) -> ProductPlan:
    """Vectors run along the kernel's last axis, unless the transposed product is much cheaper."""
    first = Product(kernel, target)
    batch, rows, columns = (first.parts[axis] for axis in (first.batch, first.row, first.column))
    plan = ProductPlan(*_with_copies(kernel, target), [])
    if plan.product.depth_parts > 1:
        plan = _apart(kernel, first.matmul, batch + rows + columns, plan.product.depth_parts, target)
    least = index.extent((first.batch, first.row, first.column, first.contraction)) / (2 * first.tiling.lanes)
    if (
        plan.cycles() > 1.35 * least + 2 * _PASS_CYCLES
        and rows
        and first.unmerged[0].axes.isdisjoint(columns)
    ):
        axes = batch + in_memory_order(columns, first.unmerged[1]) + in_memory_order(rows, first.unmerged[0])
        turned = _apart(kernel, first.matmul, axes, plan.product.depth_parts, target)
        plan = turned if turned.cycles() < 0.9 * plan.cycles() else plan
    if target.threads > 1:
        plan = plan._replace(product=Product(plan.product.kernel, target, target.threads))
    return plan
