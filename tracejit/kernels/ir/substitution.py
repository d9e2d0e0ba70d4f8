"""Rebuilding expressions with other values for their axes, simplifying on the way."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import BOOL, Expr, apply, cast, select, unlikely, walk
from tracejit.kernels.ir.index import Affine, Clamp, IndexDivision
from tracejit.kernels.ir.steps import Binder, Kernel


def rebuild(expr: Expr, args: Sequence[Expr]) -> Expr:
    """The same operation on other operands, folded as if it had been built from them."""
    op, args = expr.op, tuple(args)
    if args == expr.args:
        return expr
    if isinstance(expr, Affine):
        return index.affine(zip(args, expr.multiples), expr.offset)
    if isinstance(expr, IndexDivision):
        return (index.floor_div if op is ops.INDEX_DIV else index.modulo)(args[0], expr.divisor)
    if isinstance(expr, Clamp):
        return index.clamp(args[0], expr.limit)
    if op is ops.SELECT or op is ops.UNLIKELY:
        return (select if op is ops.SELECT else unlikely)(*args)
    if op is ops.CAST:
        return cast(args[0], expr.dtype)
    if op in ops.COMPARISONS or (expr.dtype == BOOL and op in (ops.AND, ops.OR, ops.NOT)):
        return apply(op, *args)
    return expr.with_args(args)


class Substitution:
    """A function that replaces axes, wherever a reduction does not bind them itself."""

    def __init__(
        self, values: dict[Expr, Expr], family: dict[frozenset[Expr], Substitution] | None = None
    ) -> None:
        self.values, self.done = values, dict(values)
        self.family = {} if family is None else family
        """The substitutions of fewer axes that apply inside reductions, kept so that none repeats work."""

    def _inside(self, bound: Sequence[Expr]) -> Substitution:
        kept = frozenset(self.values).difference(bound)
        if len(kept) < len(self.values) and kept not in self.family:
            self.family[kept] = Substitution({axis: self.values[axis] for axis in kept}, self.family)
        return self.family.get(kept, self)

    def __call__(self, root: Expr) -> Expr:
        done, axes = self.done, self.values.keys()

        def pending(expr: Expr) -> bool:
            return expr not in done and not axes.isdisjoint(expr.axes)

        for expr in walk([root], lambda x: not isinstance(x, Binder) and pending(x)):
            if not pending(expr):
                continue
            if isinstance(expr, Binder):
                done[expr] = rebuild(expr, list(map(self._inside(expr.over), expr.args)))
            else:
                done[expr] = rebuild(expr, [done.get(arg, arg) for arg in expr.args])
        return done.get(root, root)


def transform(nodes: Sequence[Expr], change: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """Apply `change` to each node, operands first. Returns the map from old nodes to new."""
    done: dict[Expr, Expr] = {}
    for expr in nodes:
        done[expr] = change(rebuild(expr, [done[arg] for arg in expr.args]))
    return done.__getitem__


def transform_kernel(kernel: Kernel, change: Callable[[Expr], Expr]) -> Kernel:
    changed = transform(kernel.nodes, change)
    return kernel.with_stores([store.map(changed) for store in kernel.stores])
