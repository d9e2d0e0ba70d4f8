"""Rewrites of a kernel's loops that every schedule wants: split, collapse, unroll and peel."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

from tracejit.kernels.costs import SHORT_AXIS
from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir import steps as kernels
from tracejit.kernels.ir.expression import INDEX, TRUE, Expr, apply, constant, fma, walk
from tracejit.kernels.ir.index import IndexDivision
from tracejit.kernels.ir.steps import Axes, Binder, Kernel, Load, Matmul, Reduce, Store, StoreMode, roots_of
from tracejit.kernels.ir.substitution import Substitution, transform, transform_kernel
from tracejit.kernels.loops.matrices import in_memory_order
from tracejit.kernels.verifier import verify
from tracejit.kernels.verifier.structure import check_normalized
from tracejit.trace.sizes import divides, hint, is_dynamic, known_at_most

_UNROLLED_NODES = 1500
"""How many expressions unrolling or peeling may add to a kernel, which bounds its compile time."""
_MAX_PIECES = 8
"""The most loops that peeling makes of one."""
_WINDOW = 9
"""A sliding window of up to this many elements, as 3 x 3 has, is unrolled whole."""
_MAX_SPLITS = 8
"""Each split rebuilds the whole kernel, and one that is left undone only costs a division."""
_ORDERINGS = frozenset({ops.LT, ops.LE})


def normalize(kernel: Kernel) -> list[Kernel]:
    """Kernels that together do the same work, and can run in any order."""
    if has_matmul(kernel):
        parts = [_collapse(_order_contraction(_split(_unroll_reductions(kernel))))]
    else:
        whole = _unroll_stores(_collapse(_split(_unroll_reductions(kernel))))
        parts = _peel(whole) if all(store.mode is StoreMode.WRITE for store in whole.stores) else [whole]
    verify("normalize", check_normalized, kernel, parts)
    return parts


def has_matmul(kernel: Kernel) -> bool:
    return any(x.op is ops.MATMUL for x in kernel.nodes)


def _order_contraction(kernel: Kernel) -> Kernel:
    """Loop over a matmul's contracted axes in the order in which its larger operand lies in memory."""
    matmul = next(x for x in kernel.nodes if isinstance(x, Matmul))
    ordered = in_memory_order(matmul.over, max(matmul.args, key=lambda x: hint(index.extent(x.axes))))
    if ordered == matmul.over:
        return kernel
    return transform_kernel(kernel, lambda x: matmul.with_loops(ordered) if x is matmul else x)


def _nests(kernel: Kernel) -> list[Axes]:
    """Each tuple of axes that is looped over together."""
    bound = [x.over for x in kernel.nodes if isinstance(x, Binder)]
    return list(dict.fromkeys([store.axes for store in kernel.stores] + bound))


def _replace_axes(kernel: Kernel, values: dict[Expr, Expr], loops: dict[Expr, Axes]) -> Kernel:
    """Replace axes everywhere: by `values` where they are used, and by `loops` where they are looped over."""

    def relooped(axes: Axes) -> Axes:
        return tuple(new for axis in axes for new in loops.get(axis, (axis,)))

    def change(expr: Expr) -> Expr:
        if isinstance(expr, Binder):
            return expr.with_loops(relooped(expr.over))
        return values.get(expr, expr) if expr.op is ops.AXIS else expr

    renamed = transform(kernel.nodes + walk([kernel.row] if kernel.row is not None else []), change)
    return dataclasses.replace(
        kernel,
        stores=tuple(store.map(renamed, relooped(store.axes)) for store in kernel.stores),
        ordered=relooped(kernel.ordered),
        row=None if kernel.row is None else renamed(kernel.row),
    )


def _derived_axis(parent: Expr, role: str, size: int) -> Expr:
    """A new axis, named so that the same rewrite of an equal kernel gives the same one."""
    return index.axis(f"{index.name_of(parent)}of{parent.size!r}{role}", size)


def _split(kernel: Kernel) -> Kernel:
    """Make two loops of one whose counter is divided, as after a reshape, so that the division goes."""
    if kernel.stores[0].mode is StoreMode.RUNNING:
        return kernel
    for _ in range(_MAX_SPLITS):
        looped = {axis for axes in _nests(kernel) for axis in axes}
        divided = (x for x in kernel.nodes if isinstance(x, IndexDivision) and x.args[0] in looped)
        found = next((x for x in divided if divides(x.divisor, x.args[0].size)), None)
        if found is None:
            break
        (axis,), divisor = found.args, found.divisor
        parts = _derived_axis(axis, "high", axis.size // divisor), _derived_axis(axis, "low", divisor)
        kernel = _replace_axes(kernel, {axis: index.affine(zip(parts, (divisor, 1)))}, {axis: parts})
    return kernel


def _collapse(kernel: Kernel) -> Kernel:
    """Make one loop of two that step through memory as one."""
    while pair := next(_collapsible(kernel), None):
        outer, inner = pair
        both = _derived_axis(outer, f"by{index.name_of(inner)}", outer.size * inner.size)
        kernel = _replace_axes(kernel, {outer: index.ZERO, inner: both}, {outer: (), inner: (both,)})
    return kernel


def _collapsible(kernel: Kernel) -> Iterator[tuple[Expr, Expr]]:
    nests = _nests(kernel)
    pairs = dict.fromkeys(pair for axes in nests for pair in itertools.pairwise(axes))
    if not pairs:
        return
    uses = {arg for x in kernel.nodes if x.op is not ops.AFFINE for arg in x.args}
    uses.update(roots_of(kernel.stores))
    sums = [index.terms_of(x)[0] for x in uses if x.op is ops.AFFINE or x.op is ops.AXIS]
    for outer, inner in pairs:
        if kernel.stores[0].mode is StoreMode.RUNNING and inner is kernel.stores[0].axes[-1]:
            continue
        together = all(
            (outer, inner) in itertools.pairwise(axes) or not {outer, inner} & set(axes) for axes in nests
        )
        in_step = all(terms.get(outer, 0) == terms.get(inner, 0) * inner.size for terms in sums)
        if together and in_step and (outer in kernel.ordered) == (inner in kernel.ordered):
            yield outer, inner


def _points(axes: Sequence[Expr]) -> list[Substitution]:
    """For each iteration of these loops, the substitution of constants for their axes."""
    steps = [[constant(step, INDEX) for step in range(axis.size)] for axis in axes]
    return [Substitution(dict(zip(axes, point))) for point in itertools.product(*steps)]


def _has_at_most(axes: Axes, count: int) -> bool:
    points = index.extent(axes)
    return not is_dynamic(points) and points <= count


def _unroll_reductions(kernel: Kernel) -> Kernel:
    """Write out a short reduction, or the rows of a small window."""

    def is_short(reduction: Reduce) -> bool:
        return _has_at_most(reduction.over[-1:], SHORT_AXIS if len(reduction.over) == 1 else _WINDOW)

    def slides(body: Expr, axis: Expr) -> bool:
        loads = [x for x in walk([body], lambda x: axis in x.axes) if isinstance(x, Load)]
        sums = [index.terms_of(x.args[0])[0] for x in loads]
        return any(axis in terms and list(terms.values()).count(terms[axis]) > 1 for terms in sums)

    budget = _UNROLLED_NODES
    points = functools.cache(_points)

    def unroll(expr: Expr) -> Expr:
        nonlocal budget
        if not (isinstance(expr, Reduce) and is_short(expr)):
            return expr
        combine, axes, (body,) = expr.combine, expr.over, expr.args
        inner = axes if _has_at_most(axes, _WINDOW) else axes[-1:]
        # Other short axes are usually one loop once they are collapsed.
        if (
            len(axes) > 1
            and not any(slides(body, axis) for axis in axes)
            and not _has_at_most(axes, SHORT_AXIS)
        ):
            return expr
        budget -= index.extent(inner) * len(walk([body], lambda x: not x.axes.isdisjoint(inner)))
        if budget < 0:
            return expr
        first, *terms = [point(body) for point in points(inner)]
        for term in terms:
            fuses = combine is ops.ADD and term.op is ops.MUL and term.dtype.kind == "f"
            first = fma(term.args[0], term.args[1], first) if fuses else apply(combine, first, term)
        return kernels.reduce(combine, axes[: -len(inner)], first)

    if not any(is_short(x) for x in kernel.nodes if isinstance(x, Reduce)):
        return kernel
    return transform_kernel(kernel, unroll)


def _unroll_stores(kernel: Kernel) -> Kernel:
    """Write a short loop out, so that its steps share what they can and a longer axis fills the vectors."""
    if kernel.stores[0].mode in (StoreMode.RUNNING, StoreMode.UPDATE):
        return kernel
    copies = 1
    for axis in reversed(dict.fromkeys(axis for store in kernel.stores for axis in store.axes)):
        if is_dynamic(axis.size):
            continue
        users = [store for store in kernel.stores if axis in store.axes]
        summed = any(store.mode is StoreMode.ACCUMULATE and axis not in store.offset.axes for store in users)
        # Threads share the outermost loop, unless the whole kernel is tiny.
        leads = axis is users[0].axes[0] and not _has_at_most(users[0].axes, SHORT_AXIS**3)
        growth = axis.size * sum(axis in x.axes for x in kernel.nodes)
        is_long = axis.size > SHORT_AXIS or copies * axis.size > SHORT_AXIS**2
        if is_long or summed or leads or growth > _UNROLLED_NODES:
            continue
        copies *= axis.size
        points = _points([axis])
        stores = [
            store.map(point, tuple(x for x in store.axes if x is not axis)) if axis in store.axes else store
            for store in kernel.stores
            for point in (points if axis in store.axes else points[:1])
        ]
        kernel = kernel.with_stores(stores)
    return kernel


def _edges(stores: Sequence[Store], axis: Expr) -> list[int]:
    """The steps of an axis at which a comparison with a constant changes, with 0 and its size."""
    edges = {0, axis.size}
    for x in walk(roots_of(stores), lambda x: axis in x.axes):
        if x.op in _ORDERINGS and x.args[0].dtype == INDEX and x.axes == {axis}:
            terms, offset = index.terms_of(index.affine(zip(x.args, (1, -1))))
            if list(terms) == [axis] and not is_dynamic(terms[axis]):
                slope, offset = terms[axis], offset - (x.op is ops.LE)  # now: slope * axis + offset < 0
                edges.add(-(offset // slope) if slope > 0 else offset // -slope + 1)
    inner = sorted((x for x in edges if known_at_most(1, x) and known_at_most(x + 1, axis.size)), key=hint)
    # Dynamic edges may meet or cross, as 1 and n - 1 do, and then a piece would have no steps.
    is_ordered = all(known_at_most(x + 1, y) for x, y in itertools.pairwise(inner))
    return [0, *inner[: len(inner) if is_ordered else 1], axis.size]


def _pieces(stores: Sequence[Store], axis: Expr) -> list[list[Store]]:
    edges = _edges(stores, axis)
    pieces = []
    for start, stop in itertools.pairwise(edges) if 2 < len(edges) <= _MAX_PIECES + 1 else ():
        part = _derived_axis(axis, f"from{start!r}", stop - start)
        within: Callable[[Expr], Expr] = Substitution({axis: index.shift(part, start)})
        loops = [tuple(y for x in store.axes for y in (part.axes if x is axis else [x])) for store in stores]
        pieces.append([store.map(within, axes) for store, axes in zip(stores, loops)])
    return pieces or [list(stores)]


def _peel(kernel: Kernel) -> list[Kernel]:
    """Give each side of a pad's or a concatenation's edge its own loop, so that none tests for it."""
    axes = kernel.stores[0].axes
    if not any(x.op in _ORDERINGS and x.args[0].dtype == INDEX for x in kernel.nodes):
        return [kernel]
    if not kernel.is_uniform or kernel.has_reduction:
        return [kernel]
    parts = [list(kernel.stores)]
    for axis in axes:
        pieces = [_pieces(stores, axis) for stores in parts]
        if sum(len(walk(roots_of(piece))) for group in pieces for piece in group) > _UNROLLED_NODES:
            break
        if axis is axes[-1] and len(axes) > 1:  # the pieces of a row stay together
            parts = [[store for piece in group for store in piece] for group in pieces]
        else:
            parts = [piece for group in pieces for piece in group]
    return [kernel.with_stores(stores) for stores in parts]


def in_lanes(
    kernel: Kernel,
    spread: Callable[[kernels.Buffer, Expr], Expr],
    guard: Callable[[kernels.Buffer], Expr] = lambda buffer: TRUE,
) -> Kernel:
    """The kernel with `spread(buffer, offset)` for each offset, where that adds a lane's part to it.

    `guard(buffer)` says which lanes may touch a buffer.
    """

    def change(expr: Expr) -> Expr:
        if not isinstance(expr, Load):
            return expr
        return kernels.load(expr.buffer, spread(expr.buffer, expr.args[0]), expr.args[1] & guard(expr.buffer))

    changed = transform(kernel.nodes, change)
    stores = [store.map(changed) for store in kernel.stores]
    return kernel.with_stores(
        [
            dataclasses.replace(s, offset=spread(s.buffer, s.offset), guard=s.guard & guard(s.buffer))
            for s in stores
        ]
    )
