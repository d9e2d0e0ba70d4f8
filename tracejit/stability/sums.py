"""Stable forms of formulas in a sum of exponentials."""

from __future__ import annotations

import math
from typing import NamedTuple

from tracejit.numpy.elementwise.elementary import logaddexp
from tracejit.numpy.manipulation.joining import stack
from tracejit.numpy.operands import constant, widened
from tracejit.primitives.elementwise import add, div, exp, log, mul, select, stop_gradient, sub
from tracejit.primitives.reductions import reduce_max, reduce_sum
from tracejit.primitives.views import Axes
from tracejit.scipy.special.log_sum_exp import log_softmax, logmeanexp, logsumexp, minus_maximum
from tracejit.trace.array import Array
from tracejit.transforms.stabilize.terms import Term

_MAX_TERMS = 128
"""How many terms and partial sums of one sum are looked at. This keeps matching linear in time."""
_MAX_GUARDS = 8
"""How many selects and `stop_gradient`s around a maximum are looked through, for the same reason."""
_MAX_FACTOR = 2.0**60
"""A sum of shifted exponentials can be multiplied or divided by this, and stay within float32."""
_SAFE_EXPONENT = 64
"""The exponential of this is well within float32's range."""


class _SumOfExps(NamedTuple):
    """`sum(exp(exponents), axes)`. `result` is that sum, in the views that it is used in."""

    exponents: Term
    axes: Axes
    result: Term

    @property
    def is_shifted(self) -> bool:
        """Whether the author has already subtracted a maximum along these axes."""
        operands = self.exponents.operands(sub)
        peak = operands[1] if operands else None
        for _ in range(_MAX_GUARDS):
            if not (inner := peak and (peak.operands(stop_gradient) or peak.operands(select)[1:])):
                break
            peak = inner[0]
        made = peak and peak.made_by(reduce_max)
        return made is not None and made[0].params["axes"] == self.axes and not self.exponents.views

    def parts(self) -> tuple[Array, Array]:
        """The maximum exponent, and the sum with that subtracted from each exponent."""
        shifted, peak = minus_maximum(widened(self.exponents.value), self.axes)
        return peak, reduce_sum(exp(shifted), axes=self.axes)


def _as_sum_of_exps(term: Term | None) -> _SumOfExps | None:
    made = term and term.made_by(reduce_sum)
    if made is None:
        return None
    equation, result = made
    exponents = result.whole(equation.inputs[0]).operand(exp)
    return exponents and _SumOfExps(exponents, equation.params["axes"], result)


def _as_exp_over_sum(term: Term) -> tuple[Term, _SumOfExps] | None:
    """(a, total) if the term is `exp(a) / total`."""
    operands = term.operands(div)
    exponent = operands[0].operand(exp) if operands else None
    total = exponent and _as_sum_of_exps(operands[1])
    return (exponent, total) if exponent and total else None


def exp_over_summed_exp(term: Term) -> Array | None:
    if (share := _as_exp_over_sum(term)) is None:
        return None
    exponent, total = share
    # An exponent from elsewhere may be so far above the peak that it overflows, though the quotient does not.
    if total.is_shifted or not term.graph.same(exponent.bare().atom, total.exponents.bare().atom):
        return None
    peak, rest = map(total.result.viewed, total.parts())
    gap, summed = widened(exponent.value) - peak, total.exponents.bare()
    source = exponent.bare()
    if summed.same(Term(term.graph, source.atom, source.views[: len(summed.views)])):
        return exp(gap) / rest
    # An exponent from another part of the array may be far above the maximum. Its excess is applied after the
    # division.
    is_far, number = gap > _SAFE_EXPONENT, lambda value: constant(value, gap)
    near = exp(gap - select(is_far, number(_SAFE_EXPONENT), number(0)))
    return near / rest * select(is_far, number(math.exp(_SAFE_EXPONENT)), number(1))


def _log_of_normalized(term: Term) -> Array | None:
    if made := term.made_by("softmax"):
        equation, result = made
        peaks = (inner for inner in equation.params["body"].equations if inner.primitive is reduce_max)
        axes = next((peak.params["axes"] for peak in peaks), ())
        return result.viewed(log_softmax(term.graph.read(equation.inputs[0]), axes))
    if (share := _as_exp_over_sum(term)) is None:
        return None
    exponent, total = share
    if total.is_shifted:
        rest = widened(term.graph.read(total.result.atom))
        return widened(exponent.value) - total.result.viewed(log(rest))
    peak, rest = total.parts()
    return (widened(exponent.value) - total.result.viewed(peak)) - total.result.viewed(log(rest))


def log_of_softmax(term: Term) -> Array | None:
    inner = term.operand(log)
    masked = inner and inner.made_by(select)
    if not masked:
        return inner and _log_of_normalized(inner)
    mask, shown, hidden = (Term(term.graph, x) for x in masked[0].inputs)
    result = _log_of_normalized(shown) if hidden.number == 0 else None
    if result is None:
        return None
    return masked[1].viewed(select(mask.value, result, constant(-math.inf, result)))


def log_of_summed_exp(term: Term) -> Array | None:
    total = _as_sum_of_exps(term.operand(log))
    if total is None or total.is_shifted:
        return None
    return total.result.viewed(logsumexp(widened(total.exponents.value), total.axes))


def log_of_mean_exp(term: Term) -> Array | None:
    inner = term.operand(log)
    made = inner and (inner.made_by(div) or inner.made_by(mul))
    if made is None:
        return None
    equation, result = made
    operands = result.operands(equation.primitive)
    for summed, factor in (operands,) if equation.primitive is div else (operands, operands[::-1]):
        number, total = factor.number, _as_sum_of_exps(summed)
        if number is None or not 0 < number < math.inf or total is None or total.is_shifted:
            continue
        exponents = widened(total.exponents.value)
        divisor = number if equation.primitive is div else 1 / number
        if divisor == math.prod(exponents.shape[axis] for axis in total.axes):
            return total.result.viewed(logmeanexp(exponents, total.axes))
        if not 1 / _MAX_FACTOR < divisor < _MAX_FACTOR:
            return total.result.viewed(logsumexp(exponents, total.axes)) - math.log(divisor)
        # The logarithms of the sum and of the factor would cancel.
        peak, rest = total.parts()
        return total.result.viewed(peak + log(rest / number if equation.primitive is div else rest * number))
    return None


def log_of_added_exps(term: Term) -> Array | None:
    inner = term.operand(log)
    pending, exponents, constants = list(inner.operands(add) if inner else ()), [], []
    for _ in range(_MAX_TERMS):
        if not pending:
            break
        addend = pending.pop()
        if exponent := addend.operand(exp):
            exponents.append(exponent)
        elif addend.number == 0:  # Python's `sum` starts with one
            continue
        elif addend.number == 1:
            constants.append(addend)
        elif more := addend.operands(add):
            pending += more
        else:
            return None
    if pending or len(exponents) < 2:
        return None
    values = [widened(x.value) for x in exponents]
    values += [constant(0, values[0]) for _ in constants]
    # A chain of `logaddexp` would round a large result once for each term.
    return logaddexp(*values) if len(values) == 2 else logsumexp(stack(values), 0)
