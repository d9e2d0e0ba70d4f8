"""Transposing one equation that holds no Program, and carrying its cotangent's mask along."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.primitives import elementwise, indexing, views
from tracejit.primitives.indexing import Update
from tracejit.primitives.reductions import reduce_sum
from tracejit.primitives.windows import windows
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.ir.program import Equation
from tracejit.trace.sizes import hint
from tracejit.trace.tracing.tracer import full, zeros
from tracejit.trace.types import ArrayType
from tracejit.transforms.autodiff.cotangents import Cotangent, Cotangents, Sum, deliver

Operand = Array | Sum
"""A known operand is its value. A linear one is the sum that its cotangent is added to."""

_SLICED_SIZE, _SLICED_SHARE = 256, 64
"""A slice's cotangent is added in place if the array has this many elements, and this many times its own."""


def _transposed(equation: Equation, cotangent: Any, arguments: Sequence[Any]) -> Sequence[Any]:
    """What a primitive's own rule gives, once that is known to fit the operands."""
    primitive = equation.primitive
    assert primitive.transpose
    values = primitive.transpose(cotangent, *arguments, **equation.params)
    checked = [(x, y) for x, y in zip(arguments, values) if isinstance(x, ArrayType) and y is not None]
    misfits = any(not isinstance(y, Update) and getattr(y, "type", None) is not x for x, y in checked)
    if misfits or len(values) != len(arguments):
        expected = [getattr(x, "type", x) for x in arguments]
        primitive.require_types("transpose rule", values, expected, equation.source)
    return values


def transpose_several(equation: Equation, operands: list[Operand], cotangents: Cotangents) -> None:
    arguments = [x.type if isinstance(x, Sum) else x for x in operands]
    values = _transposed(equation, [x and x.plain() for x in cotangents], arguments)
    deliver(operands, [None if x is None else Cotangent(x) for x in values])


def pass_updates(view: Equation, result: Sum, operand: Sum) -> None:
    """Updates of a view become updates of its operand, since adding them up would cost the whole array."""
    if result.count:
        return
    updates, result.updates = result.updates, []
    for update in updates:
        if view.primitive is views.reshape:
            operand.add(update._replace(shape=result.type.shape) if update.shape is None else update)
        elif update.shape is None:
            operand.add(update.before_transpose(view.params["permutation"]))
        else:
            result.add(update)


def only_moves(equation: Equation) -> bool:
    """Whether its transpose only moves, copies and adds elements."""
    if equation.primitive is indexing.scatter:
        return equation.params["combine"] in ("set", "add")
    return equation.primitive.family == "view" or equation.primitive in (reduce_sum, indexing.gather)


def transpose_simple(equation: Equation, operands: list[Operand], cotangent: Cotangent) -> None:
    primitive, mask = equation.primitive, cotangent.mask
    arguments: list[Any] = [x.type if isinstance(x, Sum) else x for x in operands]
    own, dtype, moves = equation.outputs[0].type.dtype, cotangent.value.dtype, only_moves(equation)
    if dtype != own:
        arguments = [_converted(x, dtype) if x.dtype == own else x for x in arguments]
    keeps_mask = mask is not None and (moves or primitive.family == "elementwise")
    adds_up = not keeps_mask or primitive in (views.broadcast, windows, indexing.gather)
    values = _transposed(equation, cotangent.plain() if adds_up else cotangent.value, arguments)
    masks: Sequence[Any] = [mask if keeps_mask else None] * len(values)
    if mask is not None and moves and primitive is not indexing.gather:
        # A mask moves as the values do, and a sum of bools is their `any`.
        masks = _transposed(equation, mask, list(map(_as_bools, arguments)))
    zeroed = adds_up or (cotangent.zeroed and (moves or primitive is elementwise.add))
    for operand, value, moved_mask in zip(operands, values, masks):
        if isinstance(operand, Sum) and isinstance(value, Update):
            operand.add(value._replace(mask=mask))
        elif isinstance(operand, Sum) and value is not None:
            operand.add(Cotangent(value, moved_mask, zeroed))


def _converted(x: Array | ArrayType, dtype: np.dtype) -> Array | ArrayType:
    return x.with_dtype(dtype) if isinstance(x, ArrayType) else elementwise.convert(x, dtype=dtype)


def _as_bools(x: Array | ArrayType) -> Array | ArrayType:
    """A stand-in for an operand, in the transpose that moves a mask. Indices stay as they are."""
    if isinstance(x, ArrayType):
        return x.with_dtype(dtypes.BOOL)
    return zeros(x.type.with_dtype(dtypes.BOOL)) if x.dtype in dtypes.INEXACT else x


def transpose_select(equation: Equation, operands: list[Operand], cotangents: list[Cotangent]) -> None:
    condition, picked, other = operands
    if not isinstance(condition, Array):
        raise elementwise.not_linear("a choice that depends on an input")
    if isinstance(picked, Sum):
        picked.add(cotangents[0].restricted(condition))
    if isinstance(other, Sum):
        other.add(cotangents[0].restricted(elementwise.bitwise_not(condition)))


def transpose_slice(
    equation: Equation, operands: list[Sum], cotangents: list[Cotangent], starts: Any, stops: Any, steps: Any
) -> None:
    """A small part of a large array is added in place, where padding it would cost the whole."""
    (x,), (cotangent,) = operands, cotangents
    if set(steps) != {1} or hint(x.type.size) < max(_SLICED_SHARE * hint(cotangent.value.size), _SLICED_SIZE):
        return transpose_simple(equation, [x], cotangent)
    corner = tuple(full(start, (), dtypes.INT64) for start in starts)
    x.add(Update(cotangent.plain(), corner, tuple(range(len(starts))), cotangent.mask))
