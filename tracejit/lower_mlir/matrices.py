"""A kernel that holds a product, seen as a batch of matrix products with an epilogue."""

from __future__ import annotations

from tracejit.lower_mlir import index
from tracejit.lower_mlir.expression import Expr
from tracejit.lower_mlir.kernels import Axes, Kernel, Store
from tracejit.lower_mlir.substitution import Substitution, transform


class Matrices:
    """result[batch, row, column] is the sum over `depth` of `left` * `right`."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.product = kernel, next(x for x in kernel.nodes if x.op == "product")
        self.dtype, axes = self.product.dtype, kernel.stores[0].axes
        # Vectors run along the kernel's last axis, so the operand that has it is the right one.
        left, right = self.product.args[:: -1 if axes[-1] in self.product.args[0].axes else 1]
        columns = tuple(x for x in axes if x is axes[-1] or (x in right.axes and x not in left.axes))
        batch = tuple(x for x in axes if x in right.axes and x not in columns)
        self._positions: dict[Expr, Expr] = {}
        self.batch, self.column = self._merge("batch", batch), self._merge("column", columns)
        self.row = self._merge("row", tuple(x for x in axes if x not in columns + batch))
        self.depth = self._merge("depth", self.product.attribute[1])
        self._merged = Substitution(self._positions)
        self.left, self.right = self._merged(left), self._merged(right)

    def _merge(self, name: str, axes: Axes) -> Expr:
        """One axis in place of several. It stays an axis even if it has one step."""
        whole = index.loop_axis(name, index.extent(axes))
        self._positions.update(zip(axes, index.unflatten(whole, [axis.size for axis in axes])))
        return whole

    def epilogue(self, result: Expr) -> list[Store]:
        """The kernel's stores over (row, column), with `result` for an element of the product."""
        changed = transform(self.kernel.nodes, lambda x: result if x is self.product else x)
        return [store.map(changed).map(self._merged, (self.row, self.column)) for store in self.kernel.stores]
