"""How each primitive that holds no Program passes dependence on.

A rule gets an equation and a Dependence or a Constant for each operand, and gives each result's Dependence.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.primitives import elementwise, indexing, reductions, views
from tracejit.primitives.distributed.layouts import relayout, relayout_like
from tracejit.primitives.products import dot_general, free_axes
from tracejit.primitives.views import Axes, replaced
from tracejit.sparse.jacobians.constants import Constant, Reader
from tracejit.sparse.jacobians.dependence import Dependence, concatenated, entry_limit, numbered, union
from tracejit.sparse.primitives import sampled_product, sparse_product
from tracejit.trace.ir.program import Equation
from tracejit.trace.primitive import Primitive
from tracejit.trace.types import Shape

Value = Dependence | Constant
Rule = Callable[[Reader, Equation, Sequence[Value]], list[Dependence]]
Starts = Sequence[np.ndarray | None]
"""Those of a gather or a scatter. One that is not known may be anywhere along its axis."""


def cause_of(equation: Equation) -> str:
    return f"{equation.primitive} at {equation.source}"


def dependence_of(x: Value, shape: Shape) -> Dependence:
    return x if isinstance(x, Dependence) else Dependence(shape)


def _operands(equation: Equation, values: Sequence[Value]) -> list[Dependence]:
    return [dependence_of(x, atom.type.shape) for x, atom in zip(values, equation.inputs)]


def _shape(equation: Equation) -> Shape:
    return equation.outputs[0].type.shape


def in_blocks(equation: Equation, values: Sequence[Value], batch_rank: int = 0) -> list[Dependence]:
    """Every element depends on all of every operand, but for the first axes, which they all share."""
    batch = equation.inputs[0].type.shape[:batch_rank]
    parts = [x for x in values if isinstance(x, Dependence)]
    cause = cause_of(equation)
    whole = union([x.reduced(range(batch_rank, len(x.shape)), cause).reshaped(batch) for x in parts], batch)
    return [
        whole.reshaped(batch + (1,) * (y.type.ndim - batch_rank)).stretched(y.type.shape)
        for y in equation.outputs
    ]


def _by_core(reader: Reader, equation: Equation, values: Sequence[Value]) -> list[Dependence]:
    return in_blocks(
        equation, values, equation.inputs[0].type.ndim - (equation.primitive.traits.core_rank or 0)
    )


def _elementwise(reader: Reader, equation: Equation, values: Sequence[Value]) -> list[Dependence]:
    return [union(_operands(equation, values), y.type.shape) for y in equation.outputs]


def _first_operand(reader: Reader, equation: Equation, values: Sequence[Value]) -> list[Dependence]:
    return _operands(equation, values)[:1]


def _mul(reader: Reader, equation: Equation, values: Sequence[Value]) -> list[Dependence]:
    (result,) = _elementwise(reader, equation, values)
    for factor in values:
        if (mask := reader.nonzero(factor, is_matrix=False)) is not None:
            result = result.masked(mask)
    return [result]


def _select(reader: Reader, equation: Equation, values: Sequence[Value]) -> list[Dependence]:
    if (mask := reader.choice(values[0])) is None:
        return _elementwise(reader, equation, values)
    _, picked, other = _operands(equation, values)
    return [union([picked.masked(mask), other.masked(~mask)], mask.shape)]


def _view(reader: Reader, equation: Equation, values: Sequence[Value]) -> list[Dependence]:
    move = lambda rows: equation.primitive.run([rows], equation.params)[0]
    return [_operands(equation, values)[0].moved(move, _shape(equation))]


def _concatenate(reader: Reader, equation: Equation, values: Sequence[Value]) -> list[Dependence]:
    parts = _operands(equation, values)
    return [concatenated(parts, equation.params["axis"], _shape(equation), cause_of(equation))]


def _reduction(reader: Reader, equation: Equation, values: Sequence[Value]) -> list[Dependence]:
    (x,) = _operands(equation, values)
    return [x.reduced(equation.params["axes"], cause_of(equation)).reshaped(_shape(equation))]


def _separable(reader: Reader, equation: Equation, values: Sequence[Value]) -> list[Dependence]:
    (x,) = _operands(equation, values)
    axes = [axis % len(x.shape) for axis in equation.params["axes"]]
    return [x.reduced(axes, cause_of(equation)).stretched(_shape(equation))]


def _cumulative(reader: Reader, equation: Equation, values: Sequence[Value]) -> list[Dependence]:
    (x,), axis, cause = _operands(equation, values), equation.params["axis"], cause_of(equation)
    length, whole = x.shape[axis], x.reduced([axis], cause).stretched(x.shape)
    if sum(term.entries() for term in whole.terms) > entry_limit(x.shape):  # perhaps only a part is used
        return [whole]

    def delayed(rows: np.ndarray, distance: int) -> np.ndarray:
        result, step = np.zeros_like(rows), -1 if equation.params["reverse"] else 1
        np.moveaxis(result, axis, 0)[::step][distance:] = np.moveaxis(rows, axis, 0)[::step][:-distance]
        return result

    for level in range(max(length - 1, 0).bit_length()):
        x = union([x, x.moved(lambda rows: delayed(rows, 1 << level), x.shape)], x.shape)  # noqa: B023
    return [Dependence(x.shape, [term._replace(cause=cause) for term in x.terms])]


def _gathered(x: Dependence, starts: Starts, positions: Shape, axes: Axes, sizes: Shape, cause: str) -> Any:
    x = x.reduced([axis for axis, start in zip(axes, starts) if start is None], cause)
    known = [np.zeros(positions, np.int64) if start is None else start for start in starts]
    narrow = tuple(min(size, 1) if start is None else size for start, size in zip(starts, sizes))
    move = lambda rows: indexing.gather.run([rows, *known], {"axes": axes, "sizes": narrow})[0]
    picked = x.moved(move, positions + indexing.window_shape(x.shape, axes, narrow))
    return picked.stretched(positions + indexing.window_shape(x.shape, axes, sizes))


def _gather(reader: Reader, equation: Equation, values: Sequence[Value]) -> list[Dependence]:
    x, *starts = values
    if any(isinstance(start, Dependence) for start in starts):
        return in_blocks(equation, values)
    assert isinstance(x, Dependence)
    known, positions = list(map(reader.indices, starts)), equation.inputs[1].type.shape
    cause = cause_of(equation) + ", whose indices are not known while tracing"
    return [_gathered(x, known, positions, **equation.params, cause=cause)]


def _scattered(
    updates: Dependence, starts: Starts, axes: Axes, shape: Shape, cause: str
) -> tuple[Dependence, np.ndarray | None]:
    """What the updates bring to each element, and the elements that they reach, if those are known."""
    if not (updates.size and math.prod(shape)):
        return Dependence(shape), None
    rank = len(updates.shape) - len(shape)
    unknown = [axis for axis, start in zip(axes, starts) if start is None]
    cause += ", whose indices are not known while tracing" if unknown else ""
    updates = updates.reduced([rank + axis for axis in unknown], cause)
    narrow = tuple(1 if axis in unknown else size for axis, size in enumerate(shape))
    known = [np.zeros(updates.shape[:rank], np.int64) if start is None else start for start in starts]
    sizes = tuple(updates.shape[rank + axis] for axis in axes)
    fits = np.all([(x >= 0) & (x <= narrow[axis] - size) for x, axis, size in zip(known, axes, sizes)], 0)
    kept = np.broadcast_to(np.reshape(fits, np.shape(fits) + (1,) * len(shape)), updates.shape).ravel()
    targets = indexing.gather.run([numbered(narrow), *known], {"axes": axes, "sizes": sizes})[0].ravel()[kept]
    return updates.sent(kept, targets, narrow, cause).stretched(shape), None if unknown else targets


def _scatter(reader: Reader, equation: Equation, values: Sequence[Value]) -> list[Dependence]:
    if any(isinstance(start, Dependence) for start in values[2:]):
        return in_blocks(equation, values)
    x, updates = _operands(equation, values)[:2]
    starts = list(map(reader.indices, values[2:]))
    brought, targets = _scattered(updates, starts, equation.params["axes"], x.shape, cause_of(equation))
    if targets is not None and equation.params["combine"] == "set":
        survives = np.ones(x.size, bool)
        survives[targets] = False
        x = x.masked(survives.reshape(x.shape))
    return [union([x, brought], x.shape)]


def _contracted(x: Dependence, mask: np.ndarray | None, columns: int, cause: str) -> Dependence:
    """[batch, rows, length] times a factor [batch, columns, length] that is zero outside the mask."""
    batch, rows, _ = x.shape
    shape = batch, rows, columns
    if mask is None or np.count_nonzero(mask) * rows > entry_limit((x.size, math.prod(shape))):
        return x.reduced([2], cause).stretched(shape)
    block, column, position = np.nonzero(mask)
    sources, targets = numbered(x.shape)[block, :, position], numbered(shape)[block, :, column]
    return x.sent(sources.ravel(), targets.ravel(), shape, cause)


def _dot(reader: Reader, equation: Equation, values: Sequence[Value]) -> list[Dependence]:
    contract, batch = equation.params["contract"], equation.params["batch"]
    types = [x.type for x in equation.inputs]
    groups = list(zip(batch, free_axes(types[0], types[1], contract, batch), contract))
    orders = [sum(group, ()) for group in groups]
    shapes = [
        tuple(math.prod(type.shape[axis] for axis in axes) for axes in group)
        for type, group in zip(types, groups)
    ]
    parts = []
    for own, other in ((0, 1), (1, 0)):
        if isinstance(x := values[own], Dependence):
            mask = reader.nonzero(values[other], is_matrix=True)
            mask = None if mask is None else mask.transpose(orders[other]).reshape(shapes[other])
            x = x.transposed(orders[own]).reshaped(shapes[own])
            part = _contracted(x, mask, shapes[other][1], cause_of(equation))
            parts.append((part.transposed((0, 2, 1)) if own else part).reshaped(_shape(equation)))
    return [union(parts, _shape(equation))]


def _taken_rows(x: Dependence, index: np.ndarray | None, entries: int, cause: str) -> Dependence:
    shape = entries, x.shape[1]
    return (
        _gathered(x, [index], (entries,), (0,), (1,), cause).reshaped(shape) if x.size else Dependence(shape)
    )


def _sparse_product(reader: Reader, equation: Equation, values: Sequence[Value]) -> list[Dependence]:
    (data, x), (row, col) = _operands(equation, values)[:2], map(reader.indices, values[2:4])
    shape, cause = (data.size, x.shape[1]), cause_of(equation)
    terms = union(
        [data.reshaped((data.size, 1)).stretched(shape), _taken_rows(x, col, data.size, cause)], shape
    )
    return [
        _scattered(terms.reshaped(replaced(shape, 0, data.size, 1)), [row], (0,), _shape(equation), cause)[0]
    ]


def _sampled_product(reader: Reader, equation: Equation, values: Sequence[Value]) -> list[Dependence]:
    (entries,), cause = _shape(equation), cause_of(equation)
    parts = [
        _taken_rows(x, reader.indices(index), entries, cause).reduced([1], cause).reshaped((entries,))
        for x, index in zip(values[:2], values[2:4])
        if isinstance(x, Dependence)
    ]
    return [union(parts, (entries,))]


_RULES: dict[Primitive[Any], Rule] = {
    elementwise.mul: _mul,
    elementwise.select: _select,
    views.concatenate: _concatenate,
    reductions.cumulative: _cumulative,
    indexing.gather: _gather,
    indexing.scatter: _scatter,
    dot_general: _dot,
    sparse_product: _sparse_product,
    sampled_product: _sampled_product,
    relayout: _first_operand,
    relayout_like: _first_operand,
}
_FAMILIES: dict[str, Rule] = {"elementwise": _elementwise, "view": _view, "reduction": _reduction}


def rule_of(primitive: Primitive[Any]) -> Rule | None:
    """The primitive's own rule, or one that its family or its traits give it."""
    if rule := _RULES.get(primitive) or _FAMILIES.get(primitive.family):
        return rule
    if primitive.traits.separable:
        return _separable
    return None if primitive.traits.core_rank is None else _by_core
