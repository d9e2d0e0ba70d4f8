"""Rebuilding expressions with other values for their axes, simplifying on the way."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tracejit.kernels.ir import index
from tracejit.kernels.ir.expression import BOOL, COMPARISONS, Expr, apply, cast, node, select, unlikely, walk

BINDERS = ("reduce", "product")


def rebuild(expr: Expr, args: Sequence[Expr]) -> Expr:
    """The same operation on other operands."""
    op, args = expr.op, tuple(args)
    if args == expr.args:
        return expr
    if op == "affine":
        return index.affine(zip(args, expr.attribute[0]), expr.attribute[1])
    if op == "index_div":
        return index.floor_div(args[0], expr.attribute)
    if op == "index_mod":
        return index.modulo(args[0], expr.attribute)
    if op == "clamp":
        return index.clamp(args[0], expr.attribute)
    if op in ("select", "unlikely"):
        return (select if op == "select" else unlikely)(*args)
    if op == "cast":
        return cast(args[0], expr.dtype)
    if op in COMPARISONS or (expr.dtype == BOOL and op in ("and", "or", "not")):
        return apply(op, *args)
    return node(op, expr.dtype, args, expr.attribute)


class Substitution:
    """A function that replaces axes, wherever a reduction does not bind them itself."""

    def __init__(
        self, values: dict[Expr, Expr], family: dict[frozenset[Expr], Substitution] | None = None
    ) -> None:
        self.values, self.done = values, dict(values)
        self.family = {} if family is None else family

    def _inside(self, bound: Sequence[Expr]) -> Substitution:
        kept = frozenset(self.values).difference(bound)
        if len(kept) < len(self.values) and kept not in self.family:
            self.family[kept] = Substitution({axis: self.values[axis] for axis in kept}, self.family)
        return self.family.get(kept, self)

    def __call__(self, root: Expr) -> Expr:
        done, axes = self.done, self.values.keys()

        def pending(expr: Expr) -> bool:
            return expr not in done and not axes.isdisjoint(expr.axes)

        for expr in walk([root], lambda x: x.op not in BINDERS and pending(x)):
            if not pending(expr):
                continue
            if expr.op in BINDERS:
                done[expr] = rebuild(expr, list(map(self._inside(expr.attribute[1]), expr.args)))
            else:
                done[expr] = rebuild(expr, [done.get(arg, arg) for arg in expr.args])
        return done.get(root, root)


def transform(nodes: Sequence[Expr], change: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """Apply `change` to each node, operands first. Returns the map from old nodes to new."""
    done: dict[Expr, Expr] = {}
    for expr in nodes:
        done[expr] = change(rebuild(expr, [done[arg] for arg in expr.args]))
    return done.__getitem__
