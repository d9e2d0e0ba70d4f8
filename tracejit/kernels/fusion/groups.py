"""Kernels while fusion is still growing them, and the elements that they ask for."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import NO_AXES, TRUE, Expr
from tracejit.kernels.ir.index import Index
from tracejit.kernels.ir.steps import Axes, Buffer, Refusal, StoreMode
from tracejit.kernels.lowering import Formula
from tracejit.primitives.higher_order.control import MIN_LANES
from tracejit.trace.ir.program import Atom, Equation
from tracejit.trace.types import Shape

MAX_OPERATIONS = 400
"""Code generation is not linear in a function's size."""
MAX_STORES = 12
"""Each store is a stream through the cache, and holds an address in a register."""


@dataclasses.dataclass(frozen=True)
class FusionOptions:
    """What fusion must know of the machine, and of where the code will run."""

    min_lanes: int = MIN_LANES
    """The fewest independent steps of a loop that are worth running in parallel."""
    accumulates: bool = True
    """Whether stores may accumulate. If not, long reductions were divided beforehand."""
    shares_steps: bool = True
    """Whether threads are free to share the steps of a loop."""
    parallel_rows: int = 16
    """How many independent rows keep the machine busy."""
    rsqrt: Callable[[Expr], Expr] | None = None
    """The machine's fastest expansion of an inverse square root in float32 and float64, if it has its own."""
    in_lanes: bool = False
    """The code is in a loop whose steps run in the lanes of a vector, so it has no vectors of its own."""


@dataclasses.dataclass(eq=False)
class FusionGroup:
    """The equations that will be one kernel."""

    number: int
    """Steps are made from the end of the Program backward, so a higher number runs earlier."""
    root: Equation
    """The equation that it was opened for."""
    loops: Axes
    domain: Shape
    """The sizes above 1 of the loops of its first store, with those of the reduction that it stores."""
    ancestors: int
    stores: list[PendingStore] = dataclasses.field(default_factory=list)
    equations: list[Equation] = dataclasses.field(default_factory=list)
    """Those that compute something, which views do not."""
    refusals: list[Refusal] = dataclasses.field(default_factory=list)
    cost: int = 0
    reductions: int = 0
    has_matmul: bool = False
    uniform: bool = True
    """Every store writes one element at each point of `loops`."""
    closed: bool = False
    """It takes no other stores."""
    initial: Buffer | None = None
    ordered: Axes = ()
    row: Expr | None = None

    @property
    def has_room(self) -> bool:
        return len(self.equations) < MAX_OPERATIONS

    @property
    def takes_stores(self) -> bool:
        return self.has_room and not self.closed and len(self.stores) < MAX_STORES


class Request(NamedTuple):
    """A group needs the element `at` of some value, inside `loops`."""

    group: FusionGroup
    loops: Axes
    at: Index

    @property
    def axes(self) -> frozenset[Expr]:
        return NO_AXES.union(*[position.axes for position in self.at])

    def hoisted(self) -> Request:
        """The same, outside the inner loops that it does not depend on."""
        used, depth = self.axes, len(self.loops)
        while depth and self.loops[depth - 1] not in used:
            depth -= 1
        return self if depth == len(self.loops) else Request(self.group, self.loops[:depth], self.at)


Element = tuple[Atom, Request]


class Recipe(NamedTuple):
    """An expression that cannot be built yet, since the walk has not decided what becomes of its operands."""

    formula: Formula
    operands: Sequence[Element]


class PendingStore(NamedTuple):
    """A Store whose value is still a recipe."""

    buffer: Buffer
    offset: Expr
    value: Recipe
    axes: Axes
    mode: StoreMode = StoreMode.WRITE
    combine: ops.Op = ops.SET
    guard: Expr = TRUE


def nest(shape: Shape, outer: Axes = ()) -> tuple[Axes, Index]:
    """Loops over a shape, inside `outer`, and the element that they stand at.

    An axis is named by its depth. So a row's reduction and the loop that then writes the row
    use the same axis, and what both compute is the same expression.
    """
    loops, at = list(outer), []
    for size in shape:
        at.append(index.axis(len(loops), size))
        loops += at[-1].axes
    return tuple(loops), tuple(at)


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
