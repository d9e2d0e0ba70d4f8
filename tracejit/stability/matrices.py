"""Stable forms of formulas in an inverse or a determinant."""

from __future__ import annotations

import math

from tracejit.numpy.linalg import determinants, solving
from tracejit.numpy.linalg.stacks import transposed_matrices
from tracejit.numpy.operands import cast, permuted
from tracejit.primitives import views
from tracejit.primitives.elementwise import absolute, log
from tracejit.primitives.products import free_axes
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.ir.program import Equation
from tracejit.transforms.stabilize.terms import Term


def log_of_determinant(term: Term) -> Array | None:
    inner = term.operand(log)
    size = inner and inner.operand(absolute)
    source = size or inner
    made = source and source.made_by("det")
    if made is None:
        return None
    equation, result = made
    signs, magnitude = map(
        result.viewed, determinants.sign_and_logarithm(term.graph.read(equation.inputs[0]))
    )
    return magnitude if size else magnitude + log(signs)


def _transposes(equation: Equation) -> bool | None:
    """Whether a view of a stack transposes its matrices. None if it does anything else to them."""
    before, after = equation.inputs[0].type, equation.outputs[0].type
    if equation.primitive is views.transpose:
        rows, columns = before.ndim - 2, before.ndim - 1
        return {(rows, columns): False, (columns, rows): True}.get(equation.params["permutation"][-2:])
    last_two = after.ndim - 2, after.ndim - 1
    if equation.primitive is views.broadcast and equation.params["axes"][-2:] != last_two:
        return None
    kept = equation.primitive in (views.reshape, views.broadcast) and after.shape[-2:] == before.shape[-2:]
    return False if kept else None


def product_with_inverse(term: Term) -> Array | None:
    equation = term.graph.definition(term.atom)
    assert equation is not None
    contract, batch = equation.params["contract"], equation.params["batch"]
    for side in range(2) if len(contract[0]) == 1 else ():
        made = Term(term.graph, equation.inputs[side]).made_by("inv")
        if made is None or any(_transposes(view) is None for view in made[1].views):
            continue
        ndim = equation.inputs[side].type.ndim
        if contract[side][0] < ndim - 2 or max(batch[side], default=-1) >= ndim - 2:
            continue
        a = made[1].viewed(term.graph.read(made[0].inputs[0]))
        return _solved(equation, side, a, cast(term.graph.read(equation.inputs[1 - side]), a.dtype))
    return None


def _solved(equation: Equation, side: int, a: Array, b: Array) -> Array:
    """The matrix multiplication `equation` as a solve: operand `side` is `inv(a)`, and the other is `b`."""
    contract, batch = equation.params["contract"], equation.params["batch"]
    free = free_axes(equation.inputs[0].type, equation.inputs[1].type, contract, batch)
    a = transposed_matrices(a) if contract[side][0] == a.ndim - 2 else a
    a = permuted(a, (*batch[side], *free[side][:-1], a.ndim - 2, a.ndim - 1))
    b = permuted(b, (*batch[1 - side], *contract[1 - side], *free[1 - side]))
    shared, own = len(batch[0]), len(free[side])
    columns = b.shape[shared + 1 :]
    b = reshaped(b, (*b.shape[:shared], *(1,) * (own - 1), b.shape[shared], math.prod(columns)))
    x = reshaped(solving.general_solve("solve", a, b, False), a.shape[:-1] + columns)
    mine, theirs = range(shared, shared + own), range(shared + own, x.ndim)
    return x if side == 0 else permuted(x, (*range(shared), *theirs, *mine))
