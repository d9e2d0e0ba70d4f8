"""Kernels while fusion is still growing them, and the tests of what may be added to one."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from tracejit.kernels.costs import CHEAP, SHORT_AXIS, ProducerCost
from tracejit.kernels.ir import index
from tracejit.kernels.ir.expression import Expr
from tracejit.kernels.ir.index import Index
from tracejit.kernels.ir.steps import Axes, Buffer, Store
from tracejit.kernels.lowering import Contraction
from tracejit.primitives.higher_order.control import MIN_LANES
from tracejit.trace.ir.program import Equation, Var
from tracejit.trace.types import Shape

MAX_OPERATIONS = 400
"""Code generation is not linear in a function's size."""
MAX_REDUCTIONS = 16
MAX_STORES = 12
MAX_COPIES = 8
"""How many times one equation may appear in the generated code."""
SMALL = 32 * 1024
"""Elements that one thread gets through before a second would have helped."""
MIN_ACCUMULATED_ROWS = 32
"""The fewest rows that repay clearing an accumulator and adding it to the others."""
_SHORT_ROW, _MANY_ROWS = 256, 16
"""With many rows this short, what follows a row's reduction costs as much as the reduction."""


@dataclasses.dataclass(frozen=True)
class FusionOptions:
    """What fusion must know of the machine."""

    min_lanes: int = MIN_LANES
    """The fewest independent steps of a loop that are worth running side by side."""
    accumulates: bool = True
    """Whether it has accumulating stores. If not, long reductions were divided beforehand."""
    shares_steps: bool = True
    """Whether threads are free to share the steps of a loop."""
    parallel_rows: int = 16
    """How many independent rows keep it busy."""
    rsqrt: Callable[[Expr], Expr] | None = None
    """Its fastest way to an inverse square root in float32 and float64, if it has its own."""


@dataclasses.dataclass(eq=False)
class FusionGroup:
    number: int
    """Drafts are made from the end of the Program backward, so a higher number runs earlier."""
    loops: Axes
    domain: Shape
    """The sizes above 1 of the loops of its first store, with those of the reduction that it stores."""
    lineage: int
    stores: list[Callable[[], Store]] = dataclasses.field(default_factory=list)
    equations: list[Equation] = dataclasses.field(default_factory=list)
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
    """A draft needs the element `at` of some value, inside `loops`."""

    draft: FusionGroup
    loops: Axes
    at: Index


def request(draft: FusionGroup, loops: Axes, at: Index) -> Request:
    """A request that is hoisted out of the inner loops that it does not depend on."""
    used = frozenset().union(*[position.axes for position in at])
    depth = len(loops)
    while depth and loops[depth - 1] not in used:
        depth -= 1
    return Request(draft, loops[:depth], at)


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


def elements(wanted: Request) -> int:
    """How many positions a request has. Under sliding windows, some are the same element."""
    return index.extent(frozenset().union(*[position.axes for position in wanted.at]))


def evaluations(wanted: Request) -> int:
    """How many elements a request computes. One short loop that it ignores is unrolled, and so is free."""
    used = frozenset().union(*[position.axes for position in wanted.at])
    ignored = index.extent(axis for axis in wanted.loops if axis not in used)
    return elements(wanted) * (1 if ignored <= SHORT_AXIS else ignored)


def worth_recomputing(value: Var, past: ProducerCost, requests: list[Request]) -> bool:
    """Whether computing a value wherever it is wanted beats storing it."""
    if len(requests) > MAX_COPIES:
        return False
    size, nbytes = value.type.size, value.type.nbytes
    total = sum(map(evaluations, requests))
    if total <= size:
        return True
    if size <= SHORT_AXIS**2 or past.replaces >= nbytes:
        return False
    read = sum(past.reads.values())
    if size > SMALL * 8 and read * 8 < nbytes:  # like an outer product: far larger than what it is made from
        return past.cost <= 4 * CHEAP and total <= MAX_COPIES * size
    return past.cost <= CHEAP and total <= 4 * size and read <= 1.25 * max(nbytes, 4 * size)


def covers(wanted: Request, shape: Shape) -> bool:
    """Whether a request visits each element of a shape once, in order."""
    sizes = [axis.size for axis in wanted.loops]
    in_order = index.flatten(wanted.at, shape) is index.flatten(wanted.loops, sizes)
    return in_order and index.extent(wanted.loops) == index.extent(nest(shape)[0])


def leading_axes(contraction: Contraction, style: FusionOptions) -> int:
    """How many of a contraction's outermost axes are reduced, if a pass that accumulates them is best.

    Such a pass reads memory in order and splits over threads, where a loop for each element of
    the result would walk down columns, or be the only loop there is.
    """
    kept = [axis for axis in contraction.kept if contraction.shape[axis] > 1]
    leading = min(kept, default=len(contraction.shape))
    rows = index.extent(nest(contraction.shape[:leading])[0])
    results = contraction.size // contraction.length
    return (
        leading
        if style.accumulates
        and contraction.size > SMALL
        and rows >= MIN_ACCUMULATED_ROWS
        and results <= SMALL // 2
        else 0
    )


def takes_reduction(wanted: Request, contraction: Contraction, style: FusionOptions) -> bool:
    draft = wanted.draft
    if contraction.length <= SHORT_AXIS:
        return True
    if (
        draft.has_matmul
        or draft.closed
        or draft.reductions >= MAX_REDUCTIONS
        or leading_axes(contraction, style)
    ):
        return False
    if not wanted.loops:  # every thread would need it before it could start
        return max(contraction.size, index.extent(draft.loops)) <= SMALL
    # Inside another reduction its results come one after another, where alone they could be shared out.
    rows = index.extent(axis for axis, own in zip(wanted.loops, draft.loops) if axis is own)
    if contraction.size > SMALL and rows < min(evaluations(wanted), style.parallel_rows):
        return False
    # After a short row is reduced, the rest of the kernel runs on single numbers, not on vectors.
    is_last = len(wanted.loops) == len(draft.domain)
    return not (
        is_last
        and draft.cost > 2 * CHEAP
        and contraction.length <= _SHORT_ROW
        and evaluations(wanted) >= _MANY_ROWS
    )


def takes_product(wanted: Request, equation: Equation) -> bool:
    """Whether the draft can be the epilogue of a matrix product."""
    draft, shape = wanted.draft, equation.outputs[0].type.shape
    if draft.has_matmul or draft.reductions or not draft.uniform or wanted.loops != draft.loops:
        return False
    places = {position: axis for axis, position in enumerate(wanted.at) if shape[axis] > 1}
    whole = len(places) == len(squeezed(shape)) and all(p.size == shape[axis] for p, axis in places.items())
    return (
        whole
        and set(places) == set(draft.loops)
        and places[draft.loops[-1]] >= len(equation.params["batch"][0])
    )
