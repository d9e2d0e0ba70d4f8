"""Stable forms of element-wise formulas.

They negate as `0 - x` and add 0 to results, so that a zero is +0 wherever the written formula gives +0.
"""

from __future__ import annotations

import math

from tracejit.nn.activations import log1mexp, softplus
from tracejit.numpy.elementwise.elementary import with_derivative
from tracejit.numpy.operands import widened
from tracejit.primitives.elementwise import (
    add,
    div,
    erf,
    erfc,
    exp,
    expm1,
    log,
    log1p,
    logistic,
    neg,
    select,
    sub,
)
from tracejit.scipy.special import erfcx
from tracejit.trace.array import Array
from tracejit.transforms.stabilize.terms import Term


def _log_erfc_slope(x: Array, y: Array) -> Array:
    return -2 / math.sqrt(math.pi) * select(x < 0, exp(-x * x) / erfc(x), 1 / erfcx(x))


@with_derivative("log_erfc", _log_erfc_slope)
def _log_erfc(x: Array) -> Array:
    return select(x < 0.5, log1p(0 - erf(x)), log(erfcx(x)) - x * x)


def _as_one_plus(term: Term) -> tuple[float, int, Term] | None:
    """(c, s, y) if the term is `c + s * y`, where c and s are each 1 or -1."""
    term, graph = term.bare(), term.graph
    equation = graph.definition(term.atom)
    if equation is None or equation.primitive not in (add, sub):
        return None
    signs = (1, 1 if equation.primitive is add else -1)
    for place, operand in enumerate(equation.inputs):
        if (number := graph.number(operand)) in (1, -1):
            assert number is not None
            other, sign = Term(graph, equation.inputs[1 - place], term.views), signs[1 - place]
            negated = other.operand(neg)
            return number * signs[place], -sign if negated else sign, negated or other
    return None


def _other_term(term: Term, constant: int, sign: int) -> Term | None:
    """y, if the term is `constant + sign * y`."""
    found = _as_one_plus(term)
    return found[2] if found and found[:2] == (constant, sign) else None


def _inside_log(term: Term, sign: int) -> Term | None:
    """y, if the term is `log(1 + sign * y)`, however it is spelt."""
    if inner := term.operand(log):
        return _other_term(inner, 1, sign)
    inner = term.operand(log1p)
    return inner if inner is None or sign > 0 else inner.operand(neg)


def _exponent(term: Term | None) -> Term | None:
    return term and term.operand(exp)


def _over_one_plus_exp(term: Term) -> tuple[Term, Term] | None:
    """(n, y) if the term is `n / (1 + exp(y))`."""
    operands = term.operands(div)
    exponent = _exponent(_other_term(operands[1], 1, 1)) if operands else None
    return (operands[0], exponent) if exponent else None


def _logit(term: Term | None) -> Array | None:
    """x, if the term is `sigmoid(x)`, however it is spelt."""
    if term is None:
        return None
    if x := term.operand(logistic):
        return x.value
    if (parts := _over_one_plus_exp(term)) is None:
        return None
    numerator, exponent = parts
    if numerator.number == 1:
        return -exponent.value
    return exponent.value if (own := _exponent(numerator)) and own.same(exponent) else None


def _negated(term: Term) -> Term | None:
    """y, if the term is `-y` or `0 - y`."""
    operands = term.operands(sub)
    return operands[1] if operands and operands[0].number == 0 else term.operand(neg)


def _without_added_zero(term: Term) -> Term:
    """The term without any `+ 0` that an earlier rewrite put around it."""
    operands = term.operands(add)
    return operands[0] if operands and operands[1].number == 0 else term


def _signed_as(term: Term, result: Array) -> Array:
    """`result` with the zero that the term would give: `log1p` keeps -0, and `log` never gives it."""
    return result + 0 if term.operand(log) else result


def log_of_one_minus_sigmoid(term: Term) -> Array | None:
    x = _logit(_inside_log(term, -1))
    return None if x is None else _signed_as(term, -softplus(x))


def log_of_sigmoid(term: Term) -> Array | None:
    x = _logit(term.operand(log))
    return None if x is None else 0 - softplus(-x)


def log_of_one_plus_exp(term: Term) -> Array | None:
    x = _exponent(_inside_log(term, 1))
    return x and softplus(x.value)


def log_of_one_minus_exp(term: Term) -> Array | None:
    inner = term.operand(log)
    negated = inner and _negated(inner)
    x = _exponent(_inside_log(term, -1)) or (negated and negated.operand(expm1))
    return x and _signed_as(term, log1mexp(0 - x.value))


def log_of_exp_minus_one(term: Term) -> Array | None:
    inner = term.operand(log)
    x = inner and (_exponent(_other_term(inner, -1, 1)) or _without_added_zero(inner).operand(expm1))
    if x is None:
        return None
    value = widened(x.value)
    return select(value < 1, log(expm1(value) + 0), value + log1mexp(value))


def log_of_erfc(term: Term) -> Array | None:
    inner, taken = term.operand(log), _inside_log(term, -1)
    x = (inner and inner.operand(erfc)) or (taken and taken.operand(erf))
    return x and _log_erfc(x.value)


def _one_plus_minus_one(term: Term) -> Term | None:
    """u, if the term is `u - 1` for a u that is `1 + x` or `1 - x`."""
    found = _distance_from_one(term)
    return found[1] if found and _as_one_plus(found[1]) else None


def _logged_exp(term: Term) -> Term | None:
    inner = term.operand(log)
    return inner if _exponent(inner) else None


def log_of_one_plus(term: Term) -> Array | None:
    inner = term.operand(log)
    if inner is None or (found := _as_one_plus(inner)) is None or found[0] != 1:
        return None
    if term.graph.has((add, sub), _one_plus_minus_one, inner):
        return None  # Kahan's log(u) * x / (u - 1) needs both to see the same rounded u
    return log1p(found[2].value + 0 if found[1] > 0 else 0 - found[2].value)


def _rewritten_log1p(term: Term) -> Term | None:
    """x, if the term is what `log_of_one_plus` made of `log(1 + x)` or `log(1 - x)`."""
    inner = term.operand(log1p)
    operands = (inner.operands(add) or inner.operands(sub)[::-1]) if inner else ()
    return operands[0] if operands and operands[1].number == 0 else None


def one_plus_minus_one(term: Term) -> Array | None:
    """`(1 + x) - 1` as `x`, if `log(1 + x)` has already become `log1p(x)`.

    Kahan's `log(u) * x / (u - 1)` needs both parts to see the same `u`. A jitted or mapped function is
    rewritten before its caller is seen, so the caller's part must be rewritten to match.
    """
    outer = _distance_from_one(term) if log1p in term.graph.primitives else None
    inner = outer and _as_one_plus(outer[1])
    if not outer or not inner or inner[0] != 1 or not term.graph.has((log1p,), _rewritten_log1p, inner[2]):
        return None
    return inner[2].value + 0 if outer[0] == inner[1] else 0 - inner[2].value


def _rewritten_expm1(term: Term) -> Term | None:
    """x, if the term is what `exp_minus_one` made of `exp(x) - 1` or `1 - exp(x)`."""
    operands = term.operands(add) or term.operands(sub)[::-1]
    return operands[0].operand(expm1) if operands and operands[1].number == 0 else None


def log_of_exp(term: Term) -> Array | None:
    """`log(exp(x))` as `x`, if `exp(x) - 1` has already become `expm1(x)`. See `one_plus_minus_one`."""
    x = _exponent(term.operand(log))
    return x.value + 0 if x and term.graph.has((add, sub), _rewritten_expm1, x) else None


def exp_over_one_plus_exp(term: Term) -> Array | None:
    parts = _over_one_plus_exp(term)
    x = _logit(term) if parts and parts[0].number is None else None
    return None if x is None else logistic(x)


def over_one_plus_exp(term: Term) -> Array | None:
    if (parts := _over_one_plus_exp(term)) is None or _exponent(parts[0]):
        return None  # an exponential in the numerator could overflow where the sigmoid is 0
    # In half precision the sigmoid would lose bits to underflow long before the quotient does.
    share = logistic(-widened(parts[1].value))
    return share if parts[0].number == 1 else widened(parts[0].value) * share


def _distance_from_one(term: Term) -> tuple[int, Term] | None:
    """(1, y) for `y - 1`, and (-1, y) for `1 - y`."""
    found = _as_one_plus(term)
    return found[1:] if found and found[0] == -found[1] else None


def exp_minus_one(term: Term) -> Array | None:
    found = _distance_from_one(term)
    if found is None or (x := _exponent(found[1])) is None or term.graph.has((log,), _logged_exp, found[1]):
        return None  # Kahan's (u - 1) * x / log(u) needs both to see the same rounded u
    return expm1(x.value) + 0 if found[0] > 0 else 0 - expm1(x.value)


def one_minus_sigmoid(term: Term) -> Array | None:
    found = _distance_from_one(term)
    if found is None or (x := _logit(found[1])) is None:
        return None
    return 0 - logistic(-x) if found[0] > 0 else logistic(-x)


def one_minus_erf(term: Term) -> Array | None:
    found = _distance_from_one(term) if erf in term.graph.primitives else None
    if found is None or (x := found[1].operand(erf)) is None:
        return None
    return 0 - erfc(x.value) if found[0] > 0 else erfc(x.value)
