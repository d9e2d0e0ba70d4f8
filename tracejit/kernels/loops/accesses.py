"""How loops step through memory, and which values they compute twice."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from tracejit.kernels.costs import CHEAP
from tracejit.kernels.ir import index
from tracejit.kernels.ir.expression import TRUE, Expr, walk
from tracejit.kernels.ir.steps import Axes, Load, Reduce
from tracejit.trace.sizes import is_dynamic


def strides_of(operand: Expr, *axes: Expr) -> list[int] | None:
    """The strides of an operand that is an unguarded load, if they are constant."""
    if not isinstance(operand, Load) or operand.args[1] is not TRUE:
        return None
    strides = [index.stride_along(operand.args[0], axis) for axis in axes]
    return None if None in strides else strides  # type: ignore[return-value]


def loaded_offsets(*roots: Expr) -> list[Expr]:
    return [x.args[0] for x in walk(roots) if isinstance(x, Load)]


def needs_no_gather(offsets: Sequence[Expr], axis: Expr, alignment: int = 1) -> bool:
    """Whether vectors along an axis reach these offsets by plain accesses and shuffles."""
    return all(index.stride_along(offset, axis, alignment) in (-1, 0, 1, 2, 3, 4) for offset in offsets)


def worth_caching(loops: Sequence[tuple[Axes, Sequence[Expr]]], room: int) -> dict[Expr, Axes]:
    """The costly values that a loop would compute again after an earlier one, up to `room` bytes of them.

    Each loop is given as its axes and its roots. An example is the exponentials in a row of a softmax.
    """
    seen: dict[Axes, set[Expr]] = collections.defaultdict(set)
    cached: dict[Expr, Axes] = {}
    for axes, roots in loops:
        earlier = seen[axes]

        def varies(x: Expr, axes: Axes = axes) -> bool:
            return not isinstance(x, Reduce) and x.axes.issuperset(axes)

        for x in walk(roots, lambda x, earlier=earlier: varies(x) and x not in earlier):  # type: ignore[misc]
            nbytes = index.extent(axes) * x.dtype.itemsize
            if x in earlier and x not in cached and not is_dynamic(nbytes) and nbytes <= room:
                cone = walk([x], lambda y: varies(y) and y not in cached)
                if sum(y.op.cost for y in cone if varies(y) and y not in cached) > CHEAP:
                    room -= nbytes
                    cached[x] = axes
        earlier.update(x for x in walk(roots, varies) if varies(x))
    return cached
