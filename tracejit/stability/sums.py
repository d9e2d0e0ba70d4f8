"""Stable forms of formulas in a sum of exponentials."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from tracejit.nn.normalization import less_peak, log_softmax, logsumexp
from tracejit.numpy.elementary import logaddexp
from tracejit.numpy.operands import cast, constant, widened
from tracejit.primitives.elementwise import add, div, exp, log, mul, select, stop_gradient, sub
from tracejit.primitives.reductions import reduce_max, reduce_sum
from tracejit.primitives.views import Axes
from tracejit.trace.array import Array
from tracejit.transforms.terms import Term

_MAX_ADDENDS = 32
_FAR = 64


class _Total(NamedTuple):
    """`sum(exp(exponents), axes)`. `result` is that sum, in the views that it is used in."""

    exponents: Term
    axes: Axes
    result: Term

    @property
    def is_shifted(self) -> bool:
        """Whether the author has already subtracted a maximum along these axes."""
        operands = self.exponents.operands(sub)
        peak = operands[1] if operands else None
        while peak and (inner := peak.operands(stop_gradient) or peak.operands(select)[1:]):
            peak = inner[0]
        made = peak and peak.made_by(reduce_max)
        return made is not None and made[0].params["axes"] == self.axes and not self.exponents.views

    def parts(self) -> tuple[Array, Array]:
        """A peak, and the sum with that taken from each exponent."""
        shifted, peak = less_peak(widened(self.exponents.value), self.axes)
        return peak, reduce_sum(exp(shifted), axes=self.axes)


def _total(term: Term | None) -> _Total | None:
    made = term and term.made_by(reduce_sum)
    if made is None:
        return None
    step, result = made
    exponents = result.whole(step.inputs[0]).operand(exp)
    return exponents and _Total(exponents, step.params["axes"], result)


def _share(term: Term) -> tuple[Term, _Total] | None:
    """(a, total) if the term is `exp(a) / total`."""
    operands = term.operands(div)
    exponent = operands[0].operand(exp) if operands else None
    total = exponent and _total(operands[1])
    return (exponent, total) if exponent and total else None


def exp_over_summed_exp(term: Term) -> Array | None:
    if (share := _share(term)) is None:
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
    # From another part of the array, it may be a little too far. The excess is applied after the division.
    is_far, number = gap > _FAR, lambda value: constant(value, gap)
    near = exp(gap - select(is_far, number(_FAR), number(0)))
    return near / rest * select(is_far, number(math.exp(_FAR)), number(1))


def _log_of_share(term: Term) -> Array | None:
    if made := term.made_by("softmax"):
        step, result = made
        peaks = (inner for inner in step.params["body"].equations if inner.primitive is reduce_max)
        axes = next((peak.params["axes"] for peak in peaks), ())
        return result.viewed(log_softmax(term.graph.read(step.inputs[0]), axes))
    if (share := _share(term)) is None:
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
        return inner and _log_of_share(inner)
    mask, shown, hidden = (Term(term.graph, x) for x in masked[0].inputs)
    result = _log_of_share(shown) if hidden.number == 0 else None
    if result is None:
        return None
    return masked[1].viewed(select(mask.value, result, constant(-math.inf, result)))


def _log_of_total(term: Term | None) -> Array | None:
    total = _total(term)
    if total is None or total.is_shifted:
        return None
    return total.result.viewed(logsumexp(widened(total.exponents.value), total.axes))


def log_of_summed_exp(term: Term) -> Array | None:
    return _log_of_total(term.operand(log))


def log_of_mean_exp(term: Term) -> Array | None:
    inner = term.operand(log)
    made = inner and (inner.made_by(div) or inner.made_by(mul))
    if made is None:
        return None
    step, result = made
    operands = result.operands(step.primitive)
    for total, factor in (operands,) if step.primitive is div else (operands, operands[::-1]):
        number = factor.number
        if number is not None and 0 < number < math.inf and (summed := _log_of_total(total)) is not None:
            return summed - math.log(number) if step.primitive is div else summed + math.log(number)
    return None


def log_of_added_exps(term: Term) -> Array | None:
    inner = term.operand(log)
    pending, exponents, constants = list(inner.operands(add) if inner else ()), [], []
    while pending:
        addend = pending.pop()
        if exponent := addend.operand(exp):
            exponents.append(exponent)
        elif addend.number == 0:  # Python's `sum` starts with one
            continue
        elif addend.number == 1:
            constants.append(addend)
        elif (more := addend.operands(add)) and len(pending) + len(exponents) < _MAX_ADDENDS:
            pending += more
        else:
            return None
    if len(exponents) < 2:
        return None
    values = [widened(x.value) for x in exponents]
    values += [constant(0, values[0]) for _ in constants]
    return cast(functools.reduce(logaddexp, values), term.atom.type.dtype)
