"""A kernel that holds a matmul, seen as a batch of matrix multiplications with an epilogue."""

from __future__ import annotations

from tracejit.kernels.ir import index, steps
from tracejit.kernels.ir.expression import Expr, cast, walk
from tracejit.kernels.ir.steps import Axes, Kernel, Load, Matmul, Store
from tracejit.kernels.ir.substitution import Substitution, transform, transform_kernel
from tracejit.kernels.math.formats import INT32
from tracejit.trace.sizes import hint


def in_memory_order(axes: Axes, operand: Expr) -> Axes:
    """The axes by falling stride in an operand, if it is one load with known strides."""
    loads = [x for x in walk([operand]) if isinstance(x, Load) and not x.axes.isdisjoint(axes)]
    strides = {axis: index.stride_along(loads[0].args[0], axis) for axis in axes} if len(loads) == 1 else {}
    known = strides and all(map(hint, strides.values()))
    return tuple(sorted(axes, key=lambda axis: -abs(hint(strides[axis])))) if known else axes


def _widened(kernel: Kernel) -> Kernel:
    """Tiles add in at least 32 bits. Narrower integers wrap to the low bits of such a sum."""
    matmul = next(x for x in kernel.nodes if isinstance(x, Matmul))
    if matmul.dtype.itemsize >= INT32.itemsize:
        return kernel
    left, right = (cast(x, INT32) for x in matmul.args)
    total = cast(steps.matmul(matmul.over, left, right, matmul.tf32), matmul.dtype)
    return transform_kernel(kernel, lambda x: total if x is matmul else x)


class MatmulView:
    """result[batch, row, column] is the sum over `contraction` of `left` * `right`.

    Each of those four axes is merged from its `parts`, in which the `unmerged` operands are written.
    """

    def __init__(self, kernel: Kernel) -> None:
        kernel = _widened(kernel)
        self.kernel, self.matmul = kernel, next(x for x in kernel.nodes if isinstance(x, Matmul))
        self.dtype, axes = self.matmul.dtype, kernel.stores[0].axes
        # Vectors run along the kernel's last axis, so the operand that has it is the right one.
        self.unmerged = left, right = self.matmul.args[:: -1 if axes[-1] in self.matmul.args[0].axes else 1]
        columns = tuple(x for x in axes if x is axes[-1] or (x in right.axes and x not in left.axes))
        batch = tuple(x for x in axes if x in right.axes and x not in columns)
        self.parts: dict[Expr, Axes] = {}
        self.batch, self.column = self._merge("batch", batch), self._merge("column", columns)
        self.row = self._merge("row", tuple(x for x in axes if x not in columns + batch))
        self.contraction = self._merge("contraction", self.matmul.over)
        self._merged = self._substitution(*self.parts)
        self.left, self.right = self._merged(left), self._merged(right)

    def _merge(self, name: str, axes: Axes) -> Expr:
        """One axis in place of several. It stays an axis even if it has one step."""
        whole = index.loop_axis(name, index.extent(axes))
        self.parts[whole] = axes
        return whole

    def _substitution(self, *wholes: Expr) -> Substitution:
        positions: dict[Expr, Expr] = {}
        for whole in wholes:
            parts = self.parts[whole]
            positions.update(zip(parts, index.unflatten(whole, [axis.size for axis in parts])))
        return Substitution(positions)

    def merged(self, x: Expr, *wholes: Expr) -> Expr:
        """An expression with only these axes in place of their parts."""
        return self._substitution(*wholes)(x)

    def epilogue(self, result: Expr, *wholes: Expr) -> list[Store]:
        """The kernel's stores over (row, column), with `result` for an element of the matmul.

        If `wholes` are given, only they are merged.
        """
        changed = transform(self.kernel.nodes, lambda x: result if x is self.matmul else x)
        merged = self._substitution(*wholes) if wholes else self._merged
        return [store.map(changed).map(merged, (self.row, self.column)) for store in self.kernel.stores]
