"""Masks that amount to loop bounds, as in `where(arange(n) < i, x, 0).sum()`.

Where such a mask fails, every term is the same, and combining it once more changes nothing. So the loop may
skip all those terms but one. That one keeps the NaN of `0 * inf`, and the fill of a masked maximum.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import NamedTuple

from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import (
    FALSE,
    TRUE,
    Cast,
    Constant,
    Expr,
    apply,
    cast,
    constant,
    select,
    walk,
)
from tracejit.kernels.ir.ops import BOOL, INDEX, Op
from tracejit.kernels.ir.steps import Binder
from tracejit.kernels.ir.substitution import transform
from tracejit.trace.sizes import hint

_LEAST_LENGTH = 64
"""A shorter loop is over before working out its bounds has paid."""
_MOST_CANDIDATES = 8
"""Each condition that is tried rebuilds the loop's body."""


class Bounds(NamedTuple):
    """The positions from `start` up to `stop`."""

    start: Expr
    stop: Expr


def _vanishes(x: Expr) -> bool:
    """Whether it is zero or NaN."""
    if isinstance(x, Constant):
        return not x.value
    if x.op is ops.FMA:
        return _vanishes(x.args[2]) and any(map(_vanishes, x.args[:2]))
    is_linear = x.op in (ops.ADD, ops.SUB, ops.NEG)
    return any(map(_vanishes, x.args)) if x.op is ops.MUL else is_linear and all(map(_vanishes, x.args))


def _can_skip(combine: Op, term: Expr, axis: Expr) -> bool:
    is_idempotent = combine in (ops.MAX, ops.MIN) or term.dtype == BOOL
    is_one = isinstance(term, Constant) and term.value == 1
    return axis not in term.axes and (is_idempotent or (_vanishes(term) if combine is ops.ADD else is_one))


def _clamped(x: Expr, low: int, high: int) -> Expr:
    return apply(ops.MIN, apply(ops.MAX, x, constant(low, INDEX)), constant(high, INDEX))


def _where_holds(condition: Expr, axis: Expr, known: Set[Expr]) -> tuple[Bounds, Bounds] | None:
    """Where a condition holds and where it fails, if it compares the position with what is `known`."""
    first, end = index.ZERO, constant(axis.size, INDEX)
    if condition.axes <= known:
        return Bounds(first, select(condition, end, first)), Bounds(first, select(condition, first, end))
    if condition.op not in (ops.LT, ops.LE) or condition.args[0].dtype.kind != "i":
        return None
    is_upper = axis in condition.args[0].axes
    position, limit = condition.args if is_upper else condition.args[::-1]
    position = position.args[0] if isinstance(position, Cast) and position.exact else position
    if position.dtype != INDEX or not limit.axes <= known:
        return None
    offset = index.affine([(position, 1), (axis, -1)])
    if not offset.axes <= known:
        return None
    limit = _clamped(cast(limit, INDEX), offset.low - 1, offset.high + axis.size)
    edge = _clamped(limit - offset + int((condition.op is ops.LE) == is_upper), 0, axis.size)
    below, above = Bounds(first, edge), Bounds(edge, end)
    return (below, above) if is_upper else (above, below)


def live_bounds(terms: Sequence[tuple[Op, Expr]], axis: Expr, known: Set[Expr]) -> Bounds | None:
    """The part of an axis that is enough to combine each of these terms over. None if it is all of it.

    The bounds depend only on the `known` axes.
    """
    nodes = walk([term for _, term in terms]) if hint(axis.size) >= _LEAST_LENGTH else []
    if any(isinstance(x, Binder) and axis in x.axes for x in nodes):  # its loops may hide a known axis
        return None
    masks = [x.args[0] for x in nodes if x.op is ops.SELECT and axis in x.axes]
    parts = walk(masks, lambda x: axis in x.axes and x.op in (ops.AND, ops.OR, ops.NOT))
    candidates = [(x, sides) for x in parts if (sides := _where_holds(x, axis, known))]
    found = []
    for condition, sides in candidates[:_MOST_CANDIDATES]:
        for outside, bounds in zip((FALSE, TRUE), sides):
            changed = transform(nodes, lambda x: outside if x is condition else x)  # noqa: B023
            if all(_can_skip(combine, changed(term), axis) for combine, term in terms):
                found.append(bounds)
    if not found:
        return None
    start, stop = found[0]
    for other in found[1:]:
        start, stop = apply(ops.MAX, start, other.start), apply(ops.MIN, stop, other.stop)
    return Bounds(_clamped(apply(ops.MIN, start, stop) - 1, 0, axis.size), _clamped(stop + 1, 0, axis.size))
