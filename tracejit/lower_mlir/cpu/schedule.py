"""CPU schedules: the order of a kernel's loops, its vector axis and width, and its tasks for threads."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Collection, Sequence

from tracejit.lower_mlir import index
from tracejit.lower_mlir.costs import operation_cost
from tracejit.lower_mlir.expression import BOOL, INDEX, Expr, walk
from tracejit.lower_mlir.kernels import Axes, Kernel, Store
from tracejit.runtime.target import Target

PARALLEL_WORK = 16_000
"""Vector instructions below which a second thread costs more than it saves."""
_TASK_WORK = 4_000
_TASKS = 32
_ACCUMULATED_ROWS = 256
_ACCUMULATOR_ELEMENTS = 16 * 1024
_MAX_WIDTH = 64
_ACCESS_COST = 2
_HORIZONTAL_COST = 12


@dataclasses.dataclass(frozen=True)
class Nest:
    axes: Axes
    vector: Expr | None = None
    width: int = 0

    def width_of(self, axis: Expr) -> int:
        return self.width if axis is self.vector else 0


class _Work:
    """The instructions under some roots, to be priced for each choice of vector axis."""

    def __init__(self, roots: Sequence[Expr], stores: Sequence[Store], target: Target) -> None:
        self.nodes = [x for x in walk(roots) if x.axes or x.op == "reduce"]
        self.accesses = [(x.args[0], x.axes) for x in self.nodes if x.op == "load"]
        self.accesses += [(store.offset, frozenset(store.axes)) for store in stores]
        dtypes = [x.dtype for x in self.nodes if x.op == "load" or x.dtype not in (INDEX, BOOL)]
        itemsize = max((dtype.itemsize for dtype in dtypes + [s.buffer.dtype for s in stores]), default=4)
        self.lanes = target.vector_bytes // itemsize

    def _share(self, axis: Expr) -> float:
        return math.ceil(axis.size / self.lanes) / axis.size

    def _access_share(self, offset: Expr, axis: Expr) -> float:
        stride = index.stride_along(offset, axis)
        if stride is None or abs(stride) > 4:
            return 1
        return self._share(axis) * max(abs(stride), 1)

    def cost(self, candidates: Collection[Expr]) -> float:
        """Instructions in all, if each uses the best of the candidate axes that it depends on."""
        total = 0.0
        for x in self.nodes:
            share = min((self._share(axis) for axis in x.axes if axis in candidates), default=1)
            if x.op == "reduce" and any(axis in candidates for axis in x.attribute[1]):
                total += _HORIZONTAL_COST * index.extent(x.axes)
            if x.op == "reduce":
                inner = [*x.axes, *x.attribute[1]]
                total += index.extent(inner) * min(
                    (self._share(a) for a in inner if a in candidates), default=1
                )
            elif x.op != "load":
                total += operation_cost(x.op) * index.extent(x.axes) * share
        for offset, axes in self.accesses:
            share = min((self._access_share(offset, axis) for axis in axes if axis in candidates), default=1)
            total += _ACCESS_COST * index.extent(axes) * share
        return total

    def strided(self, axis: Expr) -> list[Expr]:
        return [offset for offset, _ in self.accesses if self._access_share(offset, axis) == 1]

    def width(self, axis: Expr, chained: bool) -> int:
        """A vector of several registers hides the latency of a `chained` sum, and a light loop's overhead."""
        weight = sum(operation_cost(x.op) for x in self.nodes if axis in x.axes)
        accumulators = sum(x.op == "reduce" for x in self.nodes if axis in x.axes)
        if self.strided(axis):
            registers = 1
        elif chained:
            registers = 4 if weight <= 10 and accumulators <= 2 else 2 if weight <= 80 else 1
        else:
            registers = 2 if weight <= 80 else 1
        return min(self.lanes * registers, _MAX_WIDTH, axis.size)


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
    work = _Work(roots, stores, target)
    reductions = [x for x in work.nodes if x.op == "reduce" and not x.axes.isdisjoint(axes)]
    deeper = {axis for x in work.nodes if x.op == "reduce" for axis in x.attribute[1]}
    deeper.update(axis for store in stores for axis in store.axes[-1:] if store.mode != "running")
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
        # In a transposition, the loop that is consecutive for the strided side goes inside, and uses up its lines.
        for axis in order[fixed:-1]:
            if not reductions and any(
                index.stride_along(offset, axis) == 1 for offset in work.strided(vector)
            ):
                order.remove(axis)
                order.append(axis)
                break
    return Nest(tuple(order), vector, work.width(vector, chained)), cost


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A task has one value for each of the first `outer` rows axes, and `block` values of the next."""

    rows: Nest
    work: float
    outer: int = 0
    block: int = 0

    @property
    def blocks(self) -> int:
        return math.ceil(self.rows.axes[self.outer].size / self.block) if self.block else 1

    @property
    def tasks(self) -> int:
        return index.extent(self.rows.axes[: self.outer]) * self.blocks


def row_axes(kernel: Kernel) -> Axes:
    """The outer loops that all stores share, and that all reductions are inside."""
    first = kernel.stores[0]
    rows = first.axes[:-1] if first.mode == "running" else first.axes
    outermost = [
        x
        for x in walk((r for s in kernel.stores for r in s.roots), lambda x: x.op != "reduce")
        if x.op == "reduce"
    ]
    for depth, axis in enumerate(rows):
        if any(s.axes[depth : depth + 1] != (axis,) for s in kernel.stores) or any(
            axis not in x.axes for x in outermost
        ):
            return rows[:depth]
    return rows


def schedule(kernel: Kernel, target: Target) -> Schedule:
    rows = row_axes(kernel)
    sums = [store for store in kernel.stores if store.mode == "accumulate"]
    summed = [axis for axis in rows if all(axis not in store.offset.axes for store in sums)] if sums else []
    scalar = set(kernel.ordered)
    for store in sums:  # a sum across the vector axis keeps a vector for each element
        if store.buffer.size * _MAX_WIDTH > _ACCUMULATOR_ELEMENTS:
            scalar.update(axis for axis in rows if axis not in store.offset.axes)
    roots = [root for store in kernel.stores for root in store.roots]
    fixed = max((rows.index(axis) + 1 for axis in (*kernel.ordered, *summed) if axis in rows), default=0)
    nest, work = plan_nest(rows, roots, kernel.stores, target, scalar, fixed)

    # With sums, the tasks decide the rounding, so they must not depend on the number of threads.
    wanted = (
        1
        if work < PARALLEL_WORK
        else min(int(work / _TASK_WORK), _TASKS if sums else max(_TASKS, 4 * target.threads))
    )
    if sums:
        steps = index.extent(summed) // (nest.width if nest.vector in summed else 1)
        wanted = max(min(wanted, steps // 16), steps // max(_ACCUMULATED_ROWS, math.isqrt(steps)))
    elif target.threads == 1:
        wanted = 1
    free = 0
    while (
        free < len(nest.axes)
        and nest.axes[free] not in kernel.ordered
        and (not sums or nest.axes[free] in summed)
    ):
        free += 1
    if wanted <= 1 or not free:
        return Schedule(nest, work)
    outer = 0
    while (
        outer + 1 < free
        and nest.axes[outer] is not nest.vector
        and index.extent(nest.axes[: outer + 1]) < wanted
    ):
        outer += 1
    axis = nest.axes[outer]
    unit = nest.width_of(axis) or 1
    pieces = math.ceil(wanted / index.extent(nest.axes[:outer]))
    return Schedule(nest, work, outer, math.ceil(axis.size / pieces / unit) * unit)
