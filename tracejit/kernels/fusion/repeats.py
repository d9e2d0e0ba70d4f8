"""Finding the sums that a kernel would compute in more than one of its loops.

Each loop has its own schedule, and so its own order of additions. Two copies of a sum could round apart,
and then `x == x.max()` would hold nowhere, which breaks `argmax` and the gradient of a maximum.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from tracejit.kernels.costs import SHORT_AXIS
from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import Expr, walk
from tracejit.kernels.ir.steps import Axes, Kernel, Reduce
from tracejit.kernels.loops.nests import row_axes
from tracejit.kernels.loops.normalize import normalize
from tracejit.trace.sizes import known_at_most


def _rounds(x: Expr) -> bool:
    """Whether it is a reduction whose result depends on the order of its terms."""
    return isinstance(x, Reduce) and x.combine in (ops.ADD, ops.MUL) and x.dtype.kind not in "biu"


def _is_short(reduction: Expr) -> bool:
    return isinstance(reduction, Reduce) and known_at_most(index.extent(reduction.over), SHORT_AXIS)


def _repeated(kernel: Kernel, rows: Axes) -> set[Expr]:
    """The sums in several loops, if all stores share the loops over `rows`, and equal nests the rest."""
    homes: dict[Expr, set[Hashable]] = {}

    def visit(roots: Sequence[Expr], loops: Mapping[Expr, Hashable]) -> None:
        for x in walk(roots, lambda x: not isinstance(x, Reduce)):
            if not isinstance(x, Reduce):
                continue
            home, known = frozenset(loops[axis] for axis in x.axes), homes.setdefault(x, set())
            enters = not known if _rounds(x) else home not in known
            known.add(home)
            if enters:
                visit(x.args, {**loops, **dict.fromkeys(x.over, (x, home))})

    for store in kernel.stores:
        visit(store.roots, {axis: rows if axis in rows else store.axes for axis in store.axes})
    return {x for x, known in homes.items() if len(known) > 1 and _rounds(x)}


def repeated_sums(kernel: Kernel) -> set[Expr]:
    """The float reductions that must be stored by an earlier kernel instead."""
    suspects = _repeated(kernel, ()) if any(map(_rounds, kernel.nodes)) else set()
    if not suspects:
        return suspects
    if long := {x for x in _repeated(kernel, row_axes(kernel)) if not _is_short(x)}:
        return long
    # The rest are safe if the short ones become plain arithmetic, and the stores go on sharing their rows.
    for part in normalize(kernel):
        if any(_rounds(x) and _is_short(x) for x in part.nodes) or _repeated(part, row_axes(part)):
            return suspects
    return set()
