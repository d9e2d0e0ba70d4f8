"""Choosing the order of a nest of loops, and the axis that goes across the lanes of a vector."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Iterable, Sequence

from tracejit.kernels.ir import index
from tracejit.kernels.ir.expression import BOOL, INDEX, TRUE, Expr, walk
from tracejit.kernels.ir.steps import Axes, Kernel, Load, Reduce, Store, StoreMode, roots_of
from tracejit.runtime.native.target import Target
from tracejit.trace.sizes import estimating, hint, is_dynamic

MAX_WIDTH = 64
"""The most lanes in a vector: the bytes of the widest register."""
_MAX_TRANSPOSED = 4
"""Each transposed load needs a tile of scratch memory, and together they must fit the cache."""
_ACCESS_COST, _HORIZONTAL_COST = 2, 12
"""In vector instructions: a load or a store, and combining the lanes of a vector into one number."""
_SHUFFLED_STRIDE = 4
"""Up to this stride, a vector is loaded whole and shuffled. Beyond it, each lane is an access of its own."""
_NEGLIGIBLE_SHARE = 16
"""Work with this many times fewer points than the most does not decide the number of lanes."""
LONG_AXIS = 16
"""An axis of this length fills a vector, so reading along it may repay a transposition."""
_LIGHT_LOOP, _HEAVY_LOOP = 10, 80
"""Up to these costs, a loop's body leaves registers for vectors that are four times, or twice, as wide."""

_HUGE_LOOP, _INTERLEAVED_POINTS = 2000, 8192
"""A heavier body is a chain so long that the processor cannot overlap its steps. Up to this cost, and
with this many points, two vectors side by side repay their spills and their time to compile."""


@dataclasses.dataclass(frozen=True)
class Nest:
    """Loops from the outermost in. The one over `vector`, if any, takes `width` steps at a time."""

    axes: Axes
    vector: Expr | None = None
    width: int = 0

    def width_of(self, axis: Expr) -> int:
        return self.width if axis is self.vector else 0

    def inside(self, count: int) -> Nest:
        """The loops inside the first `count`."""
        return Nest(self.axes[count:], self.vector, self.width)


def _points(axes: Iterable[Expr]) -> int:
    return hint(index.extent(axes))


class _Work:
    """The instructions under some roots, to be priced for each choice of vector axis."""

    def __init__(self, axes: Axes, roots: Sequence[Expr], stores: Sequence[Store], target: Target) -> None:
        self.nodes = [x for x in walk(roots) if x.axes or isinstance(x, Reduce)]
        # What varies with a reduction's axis is not hoisted out of any loop around that reduction.
        around: dict[Expr, frozenset[Expr]] = {}

        def loops(used: frozenset[Expr]) -> frozenset[Expr]:
            return used.union(*[around[axis] for axis in used if axis in around])

        for x in reversed(self.nodes):
            for axis in x.over if isinstance(x, Reduce) else ():
                if axis not in axes:
                    around.setdefault(axis, loops(x.axes).union(axes))
        self.loops = {x: loops(x.axes) if around else x.axes for x in self.nodes}
        self.accesses = [(x.args[0], self.loops[x]) for x in self.nodes if isinstance(x, Load)]
        self.accesses += [(store.offset, frozenset(store.axes)) for store in stores]
        # The widest dtype of the work that counts: a few wide results do not narrow the loops that make them.
        sizes = [
            (x.dtype, self.loops[x])
            for x in self.nodes
            if isinstance(x, Load) or x.dtype not in (INDEX, BOOL)
        ]
        counts = [
            (dtype, _points(used)) for dtype, used in sizes + [(s.buffer.dtype, s.axes) for s in stores]
        ]
        most = max((count for _, count in counts), default=0)
        itemsize = max(
            (dtype.itemsize for dtype, count in counts if _NEGLIGIBLE_SHARE * count >= most), default=4
        )
        self.updates = any(store.mode is StoreMode.UPDATE for store in stores)
        self.lanes = target.vector_bytes // itemsize

    def _share(self, axis: Expr) -> float:
        """The instructions for each element, with vectors along this axis."""
        return math.ceil(axis.size / self.lanes) / max(hint(axis.size), 1)

    def _access_share(self, offset: Expr, axis: Expr) -> float:
        stride = index.stride_along(offset, axis)
        if stride is None or abs(stride) > _SHUFFLED_STRIDE:
            return 1
        return self._share(axis) * max(abs(hint(stride)), 1)

    def cost(self, candidates: Collection[Expr]) -> float:
        """Instructions in all, if each uses the best of the candidate axes that it depends on."""
        total = 0.0
        for x in self.nodes:
            share = min((self._share(axis) for axis in self.loops[x] if axis in candidates), default=1)
            if isinstance(x, Reduce) and any(axis in candidates for axis in x.over):
                total += _HORIZONTAL_COST * _points(x.axes)
            if isinstance(x, Reduce):
                inner = [*x.axes, *x.over]
                share = min((self._share(axis) for axis in inner if axis in candidates), default=1)
                total += _points(inner) * share
            elif not isinstance(x, Load):
                total += x.op.cost * _points(self.loops[x]) * share
        for offset, axes in self.accesses:
            share = min((self._access_share(offset, axis) for axis in axes if axis in candidates), default=1)
            total += _ACCESS_COST * _points(axes) * share
        return total

    def strided(self, axis: Expr) -> list[Expr]:
        return [offset for offset, _ in self.accesses if self._access_share(offset, axis) == 1]

    def width(self, axis: Expr, chained: bool) -> int:
        """A vector of several registers hides the latency of a `chained` sum, and a light loop's overhead."""
        weight = sum(x.op.cost for x in self.nodes if axis in x.axes)
        accumulators = sum(isinstance(x, Reduce) for x in self.nodes if axis in x.axes)
        if self.strided(axis):
            registers = 1
        elif weight > _HEAVY_LOOP:
            is_long = weight <= _HUGE_LOOP and max(map(_points, self.loops.values())) >= _INTERLEAVED_POINTS
            registers = 2 if is_long and not self.updates else 1
        else:
            registers = 4 if chained and weight <= _LIGHT_LOOP and accumulators <= 2 else 2
        return min(self.lanes * registers, MAX_WIDTH if is_dynamic(axis.size) else min(axis.size, MAX_WIDTH))


@estimating
def plan_nest(
    axes: Axes,
    roots: Sequence[Expr],
    stores: Sequence[Store],
    target: Target,
    scalar: Collection[Expr] = (),
    fixed: int = 0,
) -> tuple[Nest, float]:
    """The cheapest way to run loops over `axes`, and its cost. No `scalar` axis may be the vector axis.

    The first `fixed` axes keep their places.
    """
    work = _Work(axes, roots, stores, target)
    reductions = [x for x in work.nodes if isinstance(x, Reduce) and not x.axes.isdisjoint(axes)]
    deeper = {axis for x in work.nodes if isinstance(x, Reduce) for axis in x.over}
    deeper.update(axis for store in stores for axis in store.axes[-1:] if store.mode is not StoreMode.RUNNING)
    options: list[tuple[float, Expr | None]] = [
        (work.cost([axis]), axis) for axis in reversed(axes) if axis not in scalar
    ]
    options.append((work.cost(deeper.difference(axes) if reductions or stores else ()), None))
    cost, vector = min(options, key=lambda option: option[0])
    if vector is None:
        return Nest(axes), cost
    chained = not stores or bool(reductions) or any(vector not in store.offset.axes for store in stores)
    order = list(axes)
    if all(x.axes.issuperset(axes) for x in reductions) and vector not in axes[:fixed]:
        order.remove(vector)
        order.append(vector)
    return Nest(tuple(order), vector, work.width(vector, chained)), cost


def row_axes(kernel: Kernel) -> Axes:
    """The outer loops that all stores share, and that all reductions are inside.

    Those of an accumulated sum count in any case: dividing them into tasks is what keeps it accurate. So do
    those of updates that may meet, since only the rows are kept out of vectors and in order.
    """
    first, accumulates = kernel.stores[0], any(store.mode is StoreMode.ACCUMULATE for store in kernel.stores)
    rows = first.axes[:-1] if first.mode is StoreMode.RUNNING else first.axes
    reached = walk(roots_of(kernel.stores), lambda x: not isinstance(x, Reduce))
    outermost = [x for x in reached if isinstance(x, Reduce) and not accumulates and not kernel.ordered]
    for depth, axis in enumerate(rows):
        is_shared = all(store.axes[depth : depth + 1] == (axis,) for store in kernel.stores)
        if not is_shared or any(axis not in x.axes for x in outermost):
            return rows[:depth]
    return rows


@estimating
def transposed_loads(kernel: Kernel) -> tuple[Expr, Expr, list[Load]] | None:
    """The axis along which the stores are consecutive, another along which some loads are, and those."""
    axes, offset = kernel.stores[0].axes, kernel.stores[0].offset
    if not kernel.is_uniform or kernel.has_reduction:
        return None
    long = [axis for axis in axes if axis.size >= LONG_AXIS]
    for written in (axis for axis in long if index.stride_along(offset, axis) == 1):
        strided = [
            x
            for x in kernel.nodes
            if isinstance(x, Load)
            and x.args[1] is TRUE
            and abs(hint(index.stride_along(x.args[0], written)) or 0) > _SHUFFLED_STRIDE
        ]
        for read in long:
            if loads := [x for x in strided if index.stride_along(x.args[0], read) == 1]:
                return written, read, loads[:_MAX_TRANSPOSED]
    return None
