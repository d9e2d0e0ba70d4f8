"""Formulas with a derivative at zero that a part lacks: an entropy, and the square of a norm."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from tracejit.numpy.operands import cast, constant
from tracejit.numpy.reducing.vector_norms import mean_square
from tracejit.primitives.elementwise import (
    Operation,
    add,
    convert,
    div,
    eq,
    exp,
    exp2,
    logistic,
    mul,
    neg,
    select,
    sub,
)
from tracejit.primitives.higher_order.calls import custom_jvp
from tracejit.primitives.higher_order.composite import composite_params, is_composite
from tracejit.primitives.reductions import reduce_sum
from tracejit.trace.array import Array
from tracejit.trace.dtypes import BOOL
from tracejit.transforms.stabilize.terms import Term

_ENTROPIES = ("entr", "xlogy", "rel_entr", "kl_div")
_MAX_DEPTH = 8
"""How many operations may lie between an exponential and its entropy. It keeps matching linear in time."""
_MAX_FACTORS = 3
"""How many operations may scale a norm before it is squared. This keeps matching linear in time."""

_Scaling = tuple[tuple[Operation, tuple[Term, ...]], ...]
"""Operations to apply in order, each with its operands after the first."""


def _saturates(term: Term) -> bool:
    return any(term.made_by(maker) for maker in (logistic, "softmax"))


def _is_flat_at_zero(term: Term, depth: int = _MAX_DEPTH) -> bool:
    """Whether the term is a non-negative weight whose derivative is 0 wherever it is 0."""
    if (number := term.number) is not None:
        return number >= 0
    if term.atom.type.dtype == BOOL or _saturates(term) or term.operand(exp) or term.operand(exp2):
        return True
    equation = term.graph.definition(term.bare().atom)
    if equation is None or not depth:
        return False
    operands = [Term(term.graph, x) for x in equation.inputs]
    flat = lambda operand: _is_flat_at_zero(operand, depth - 1)
    if equation.primitive is mul and operands[0].same(operands[1]):
        return True
    if equation.primitive is sub:
        return operands[0].number == 1 and _saturates(operands[1])
    if equation.primitive is select:  # a select on equality may be this rule's own output
        return not operands[0].operands(eq) and all(map(flat, operands[1:]))
    return equation.primitive in (add, mul, div, convert, reduce_sum) and all(map(flat, operands))


def entropy_of_exponential(term: Term) -> Array | None:
    """An entropy's derivative by a probability of 0 is infinite.

    If the probability is an exponential or a square, its own derivative is 0 there, and the chain rule would
    give NaN where the limit is 0.
    """
    equation = term.graph.definition(term.atom)
    if equation is None or not any(is_composite(equation, name) for name in _ENTROPIES):
        return None
    first = Term(term.graph, equation.inputs[0])
    if first.number is not None or not _is_flat_at_zero(first):
        return None
    p, *rest = map(term.graph.read, equation.inputs)
    return custom_jvp(select(p == 0, constant(0, p), p), *rest, **equation.params)[0]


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
