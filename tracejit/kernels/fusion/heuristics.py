"""Fusion's cost model. Nothing here changes anything, and a test that refuses a fusion gives its Reason."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

from tracejit.kernels.costs import CHEAP, SHORT_AXIS
from tracejit.kernels.fusion.analysis import Analysis, ProducerCost
from tracejit.kernels.fusion.groups import FusionGroup, FusionOptions, Request, squeezed
from tracejit.kernels.fusion.reasons import Reason
from tracejit.kernels.ir import index
from tracejit.kernels.ir.expression import Expr
from tracejit.kernels.ir.steps import Axes
from tracejit.kernels.lowering import Contraction
from tracejit.primitives import indexing, views
from tracejit.primitives.products import dot_general
from tracejit.trace.dtypes import BOOL, FLOAT32
from tracejit.trace.ir.program import Atom, Equation, Var
from tracejit.trace.sizes import estimating, is_dynamic
from tracejit.trace.types import Shape

SMALL = 32 * 1024
"""Elements that one thread gets through before a second would have helped."""
MIN_ACCUMULATED_ROWS = 32
"""The fewest rows that repay clearing an accumulator and adding it to the others."""
_MAX_REDUCTIONS = 16
"""In one kernel. Each may have a loop of its own, and code generation is not linear in a function's size."""
_MAX_COPIES = 8
"""How many times one equation may appear in the generated code."""
_MAX_INLINE_PARTS = 4
"""An inlined concatenation computes all of its parts at every position."""
_SHORT_ROW, _MANY_ROWS = 256, 16
"""With many rows this short, what follows a row's reduction costs as much as the reduction."""
_LARGE_MASK, _SOON = 1 << 17, 3
"""A mask of this many elements saves enough memory to repay a kernel, if it waits over this many steps."""
_UNCACHED_BYTES = 1 << 20
"""A matrix of this size leaves a core's cache between two passes."""
_COPIED_UNDER_WINDOWS = 256
"""From this many reads by sliding windows, a value is stored and not computed for each."""
_MAX_INDEX_DEPTH = 12
"""How deep the divisions and loads in an index may nest. Each view or gather that it passes adds to them, and
can double the work of simplifying it, so a longer chain is cut by storing a value."""
_SMALL_READ_SHARE = 4
"""Copying a part of an array is cheaper than copying all of it, if the array is this many times as large."""
_MAX_RECOMPUTATIONS, _MAX_EXTRA_READS = 4, 1.25
"""A cheap value is computed this many times over, if its operands have at most this many times its bytes."""
_OUTER_GROWTH, _OUTER_COST = 8, 4
"""A value like an outer product has this many times the bytes of its operands, and of what a cache holds. It
is so slow to store that it is recomputed at up to this many times the cost of a cheap one."""


def is_too_deep(at: Sequence[Expr]) -> bool:
    return any(position.depth > _MAX_INDEX_DEPTH for position in at)


@estimating
def precedes_update(analysis: Analysis, equation: Equation) -> bool:
    """A small read of an array that is updated is made at once, so that the update can be in place."""
    if equation.primitive is not indexing.gather and equation.primitive is not views.static_slice:
        return False
    source, size = equation.inputs[0], equation.outputs[0].type.size
    return analysis.base(source) in analysis.updated and _SMALL_READ_SHARE * size <= source.type.size


@estimating
def why_not_inlined(
    analysis: Analysis, equation: Equation, requests: Collection[Request], updates: Mapping[Atom, int]
) -> Reason | None:
    """None if the equation should be computed wherever it is wanted. See also `misfit`, for one request.

    `updates` has the number of the first step that updates each array. Earlier steps have greater ones.
    """
    (result,), primitive = equation.outputs, equation.primitive
    if primitive is views.reshape:
        return None
    if precedes_update(analysis, equation):
        update = updates.get(analysis.base(equation.inputs[0]))
        if update is None or any(request.group.number <= update for request in requests):
            return Reason.READ_BEFORE_UPDATE
    if any(misfit(analysis, equation, request) for request in requests):
        return Reason.STORED_ANYWAY
    if equation.inputs and is_too_deep([position for request in requests for position in request.at]):
        return Reason.DEEP_INDEX
    if primitive is views.concatenate and len(equation.inputs) > _MAX_INLINE_PARTS:
        return Reason.MANY_PARTS
    if primitive.family == "view" and primitive not in (views.pad, views.concatenate):  # those have masks
        return None
    total = sum(map(_evaluations, requests))
    crowded = max(2 * result.type.size, _COPIED_UNDER_WINDOWS)
    if total >= crowded and any(index.extent(request.axes) >= crowded for request in requests):
        return Reason.SLIDING_WINDOWS
    if primitive is views.pad:
        return None
    if len(requests) > _MAX_COPIES:
        return Reason.MANY_COPIES
    if primitive is views.concatenate:
        return None
    if len(requests) > 1 and equation in analysis.contractions:
        return Reason.RECOMPUTED
    if total <= result.type.size:
        return None
    is_cheaper = primitive is not dot_general and _worth_recomputing(result, analysis.costs[result], total)
    return None if is_cheaper else Reason.RECOMPUTED


def _evaluations(request: Request) -> int:
    """How many elements a request computes. One short loop that it ignores is unrolled, and so is free."""
    used = request.axes
    ignored = math.prod([axis.size for axis in request.loops if axis not in used])
    return index.extent(used) * (1 if ignored <= SHORT_AXIS else ignored)


def _worth_recomputing(value: Var, producer: ProducerCost, evaluations: int) -> bool:
    size, nbytes = value.type.size, value.type.nbytes
    if size <= SHORT_AXIS**2 or producer.replaces >= nbytes:  # storing it costs nothing more
        return False
    read = sum(producer.reads.values())
    if size > _OUTER_GROWTH * SMALL and nbytes > _OUTER_GROWTH * read:
        return producer.cost <= _OUTER_COST * CHEAP and evaluations <= _MAX_COPIES * size
    reads_little = read <= _MAX_EXTRA_READS * max(nbytes, FLOAT32.itemsize * size)
    return producer.cost <= CHEAP and evaluations <= _MAX_RECOMPUTATIONS * size and reads_little


@estimating
def shares_matrix(analysis: Analysis, equation: Equation, requests: Collection[Request]) -> bool:
    """Whether it is one of several products of a large matrix with vectors, and does not feed another."""
    if equation.primitive is not dot_general or equation in analysis.tiled:
        return False
    matrix = max(equation.inputs, key=lambda x: x.type.size)
    products = [x for x in analysis.users[matrix] if x.primitive is dot_general and x not in analysis.tiled]
    is_fed = any(request.group.root in products for request in requests)
    return matrix.type.nbytes >= _UNCACHED_BYTES and len(products) > 1 and not is_fed


@estimating
def frees_operand(
    analysis: Analysis,
    equation: Equation,
    requests: Mapping[Atom, Collection[Request]],
    stored: Collection[Atom],
    now: int,
) -> bool:
    """Whether a large mask is wanted long after the numbers that it compares, as that of a ReLU is."""
    (mask,), soon = equation.outputs, now - _SOON
    if mask.type.dtype != BOOL or mask.type.size < _LARGE_MASK:
        return False
    compared = [analysis.base(x) for x in equation.inputs if isinstance(x, Var)]
    x = compared[0] if len(compared) == 1 else None
    if not isinstance(x, Var) or x not in analysis.definitions or x in stored:
        return False
    first_use = max((request.group.number for request in requests.get(mask, ())), default=soon)
    last_other_use = min((request.group.number for request in requests.get(x, ())), default=-1)
    computed = analysis.definitions[x].primitive.family != "view"
    return computed and x.type.dtype.itemsize >= FLOAT32.itemsize and first_use < soon <= last_other_use


@estimating
def misfit(analysis: Analysis, equation: Equation, request: Request) -> Reason | None:
    """None if the group that makes a request has a place for the equation."""
    if equation.primitive.family == "view" and equation.primitive is not views.concatenate:
        return None
    if not request.group.has_room:
        return Reason.FULL
    if equation in analysis.tiled:
        return None if _can_be_epilogue(request, equation) else Reason.EPILOGUE
    contraction = analysis.contractions.get(equation)
    return _reduction_misfit(request, contraction, analysis.options) if contraction else None


def _reduction_misfit(request: Request, contraction: Contraction, options: FusionOptions) -> Reason | None:
    group = request.group
    if contraction.length <= SHORT_AXIS:
        return None
    if group.has_matmul or group.closed:
        return Reason.NO_REDUCTIONS
    if group.reductions >= _MAX_REDUCTIONS:
        return Reason.FULL
    if accumulated_axes(contraction, options):
        return Reason.LEADING_AXES
    if not request.loops:  # every thread would need it before it could start
        return None if max(contraction.size, index.extent(group.loops)) <= SMALL else Reason.SERIAL
    if not options.accumulates and is_dynamic(contraction.size) and len(request.loops) > len(group.loops):
        return Reason.SERIAL  # at the hints, each stage of a divided reduction seems to have rows enough
    # Inside another reduction its results come one after another, where alone they could be shared out.
    rows = index.extent(axis for axis, own in zip(request.loops, group.loops) if axis is own)
    results = _evaluations(request)
    if contraction.size > SMALL and rows < min(results, options.parallel_rows):
        return Reason.SERIAL
    is_innermost = len(request.loops) == len(group.domain)
    if is_innermost and group.cost > 2 * CHEAP and contraction.length <= _SHORT_ROW and results >= _MANY_ROWS:
        return Reason.SHORT_ROWS
    return None


def _can_be_epilogue(request: Request, matmul: Equation) -> bool:
    """Whether the group loops once over each axis of the result, with a row or a column innermost."""
    group, shape = request.group, matmul.outputs[0].type.shape
    if group.has_matmul or group.reductions or not group.uniform or request.loops != group.loops:
        return False
    places = {position: axis for axis, position in enumerate(request.at) if shape[axis] != 1}
    whole = len(places) == len(squeezed(shape)) and all(p.size == shape[axis] for p, axis in places.items())
    batch_axes = len(matmul.params["batch"][0])
    return whole and set(places) == set(group.loops) and places[group.loops[-1]] >= batch_axes


@estimating
def accumulated_axes(contraction: Contraction, options: FusionOptions) -> int:
    """How many of a contraction's outermost axes are reduced, if a pass that accumulates them is best.

    Such a pass reads memory in order and splits over threads, where a loop for each element of
    the result would walk down columns, or be the only loop there is.
    """
    if not options.accumulates or options.in_lanes or contraction.size <= SMALL:
        return 0
    kept = [axis for axis in contraction.kept if contraction.shape[axis] != 1]
    leading = min(kept, default=len(contraction.shape))
    rows, results = (
        math.prod(contraction.shape[:leading]),
        math.prod(contraction.shape[axis] for axis in kept),
    )
    return (
        leading if rows >= MIN_ACCUMULATED_ROWS and results <= SMALL // 2 and not is_dynamic(results) else 0
    )


@estimating
def shares_loops(group: FusionGroup, loops: Axes) -> bool:
    """Whether a store over `loops` can be in the group: its outer loop is the same, or both are unrolled."""
    if group.has_matmul:
        return loops == group.loops
    return loops[:1] == group.loops[:1] or index.extent(group.loops + loops) <= SHORT_AXIS**2


def covers(request: Request, shape: Shape) -> bool:
    """Whether a request visits each element of a shape once, in order."""
    sizes = [axis.size for axis in request.loops]
    in_order = index.flatten(request.at, shape) is index.flatten(request.loops, sizes)
    return in_order and math.prod(sizes) == math.prod(shape)
