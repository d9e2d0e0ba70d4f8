"""A kernel that holds a product, seen as a batch of matrix products with an epilogue."""

from __future__ import annotations

import math

from tracejit.lower_mlir import index
from tracejit.lower_mlir.expression import Expr
from tracejit.lower_mlir.kernels import Axes, Kernel, Store
from tracejit.lower_mlir.normalize import rename
from tracejit.lower_mlir.substitution import transform


def merge_axes(kernel: Kernel, axes: Axes, name: str) -> tuple[Kernel, Expr]:
    """One axis in place of several. It stays an axis even if it has one step."""
    sizes = [axis.size for axis in axes]
    whole = index.loop_axis(name, math.prod(sizes))
    loops: dict[Expr, Axes] = {axis: (whole,) if axis is axes[0] else () for axis in axes}
    return rename(kernel, dict(zip(axes, index.unflatten(whole, sizes))), loops), whole


class Matrices:
    """result[batch, row, column] is the sum over `depth` of `left` * `right`."""

    def __init__(self, kernel: Kernel) -> None:
        found = next(x for x in kernel.nodes if x.op == "product")
        axes = kernel.stores[0].axes
        # Vectors run along the kernel's last axis, so the operand that has it is the right one.
        swapped = axes[-1] in found.args[0].axes
        left, right = found.args[::-1] if swapped else found.args
        columns = tuple(
            axis for axis in axes if axis is axes[-1] or (axis in right.axes and axis not in left.axes)
        )
        batch = tuple(axis for axis in axes if axis in right.axes and axis not in columns)
        kernel, self.column = merge_axes(kernel, columns, "column")
        kernel, self.batch = merge_axes(kernel, batch, "batch")
        kernel, self.row = merge_axes(
            kernel, tuple(axis for axis in axes if axis not in columns + batch), "row"
        )
        kernel, self.depth = merge_axes(kernel, found.attribute[1], "depth")
        self.kernel, self.product = kernel, next(x for x in kernel.nodes if x.op == "product")
        self.left, self.right = self.product.args[::-1] if swapped else self.product.args
        self.dtype = self.product.dtype

    def epilogue(self, result: Expr) -> list[Store]:
        """The kernel's stores over (row, column), with `result` for an element of the product."""
        changed = transform(self.kernel.nodes, lambda x: result if x is self.product else x)
        return [store.map(changed, (self.row, self.column)) for store in self.kernel.stores]
