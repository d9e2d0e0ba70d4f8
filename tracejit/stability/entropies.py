"""The entropy of probabilities that may be exactly 0.

Its derivative by such a probability is infinite. If the probability is an exponential or a square, its own
derivative is 0 there, and the chain rule would give NaN where the limit is 0.
"""

from __future__ import annotations

from tracejit.numpy.operands import constant
from tracejit.primitives.elementwise import add, convert, div, eq, exp, exp2, logistic, mul, select, sub
from tracejit.primitives.higher_order.calls import custom_jvp
from tracejit.primitives.higher_order.composite import is_composite
from tracejit.primitives.reductions import reduce_sum
from tracejit.trace.array import Array
from tracejit.trace.dtypes import BOOL
from tracejit.transforms.stabilize.terms import Term

_ENTROPIES = ("entr", "xlogy", "rel_entr", "kl_div")
_MAX_DEPTH = 8
"""How many operations may lie between an exponential and its entropy. It keeps matching linear in time."""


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
    equation = term.graph.definition(term.atom)
    if equation is None or not any(is_composite(equation, name) for name in _ENTROPIES):
        return None
    first = Term(term.graph, equation.inputs[0])
    if first.number is not None or not _is_flat_at_zero(first):
        return None
    p, *rest = map(term.graph.read, equation.inputs)
    return custom_jvp(select(p == 0, constant(0, p), p), *rest, **equation.params)[0]
