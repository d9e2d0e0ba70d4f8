"""The square of a norm, which is smooth at zero although the norm is not."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from tracejit.numpy.operands import cast
from tracejit.numpy.reducing.vector_norms import mean_square
from tracejit.primitives.elementwise import Operation, div, mul, neg, select
from tracejit.primitives.higher_order.composite import composite_params
from tracejit.trace.array import Array
from tracejit.transforms.stabilize.terms import Term

_MAX_FACTORS = 3
"""How many operations may scale a norm before it is squared. This keeps matching linear in time."""

_Scaling = tuple[tuple[Operation, tuple[Term, ...]], ...]
"""Operations to apply in order, each with its operands after the first."""


def _scaled_norms(term: Term, depth: int = _MAX_FACTORS) -> Iterator[tuple[Term, _Scaling]]:
    """Each norm that the term is a multiple of, with the operations that scale it to the term."""
    if term.made_by("norm"):
        yield term, ()
    for primitive in (mul, div, neg) if depth else ():
        operands = term.operands(primitive)
        for place in range(len(operands) if primitive is mul else bool(operands)):
            for norm, scaling in _scaled_norms(operands[place], depth - 1):
                yield norm, (*scaling, (primitive, operands[:place] + operands[place + 1 :]))


def _square(norm: Term, scaling: _Scaling) -> Array:
    made = norm.made_by("norm")
    assert made is not None
    equation, result = made
    params, batch_axes = composite_params(equation)
    axes = tuple(axis + batch_axes for axis in params["axes"])
    squares = mean_square(norm.graph.read(equation.inputs[0]), axes=axes, count=params["count"])
    square = cast(result.viewed(squares), norm.atom.type.dtype)
    for primitive, others in scaling:
        square = primitive(square, *(x.value for x in others))
    return square


def square_of_norm(term: Term) -> Array | None:
    if "norm" not in term.graph.custom_names:
        return None
    left, right = term.operands(mul)
    for (norm, first), (other, second) in itertools.product(_scaled_norms(left), _scaled_norms(right)):
        if norm.same(other):
            square = _square(norm, first + second)
            if not first + second:
                return square
            # The factors may be what keeps the square in range, so the rewritten form is used only where the
            # norm is 0.
            return select(norm.value == 0, square, left.value * right.value)
    return None
