"""Polynomials with integer coefficients, in factors that are never negative, and their bounds."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any

_serials = itertools.count()


class Factor:
    """An unknown from `least` to `greatest`: a symbol, or a function of other polynomials."""

    __slots__ = ("greatest", "least", "serial")

    def __init__(self, least: int, greatest: int) -> None:
        self.least, self.greatest, self.serial = least, greatest, next(_serials)

    def enclosure(self) -> tuple[Terms, Terms] | None:
        """Polynomials in older factors that it lies between, if it is a function of those."""
        return None


Monomial = tuple[Factor, ...]
"""A product, in the order in which its factors were made."""
Terms = dict[Monomial, Any]
"""The coefficient of each monomial. None is zero, and only those of an enclosure are fractions."""


def _ordered(factors: Iterable[Factor]) -> Monomial:
    return tuple(sorted(factors, key=lambda factor: factor.serial))


def rank(monomial: Monomial) -> tuple[int, list[int]]:
    """A sort key, by degree first, which multiplication preserves."""
    return len(monomial), [factor.serial for factor in reversed(monomial)]


def added(x: Terms, y: Terms, times: Any = 1) -> Terms:
    """x + times * y."""
    total = dict(x)
    for monomial, coefficient in y.items():
        total[monomial] = total.get(monomial, 0) + times * coefficient
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def multiplied(x: Terms, y: Terms) -> Terms:
    product: Terms = {}
    for (left, a), (right, b) in itertools.product(x.items(), y.items()):
        monomial = _ordered(left + right) if left and right else left or right
        product[monomial] = product.get(monomial, 0) + a * b
    return {monomial: coefficient for monomial, coefficient in product.items() if coefficient}


def _without(monomial: Monomial, part: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in part:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def divided(x: Terms, divisor: Terms) -> tuple[Terms, Terms]:
    """(q, r) such that x = q * divisor + r, and the divisor's leading term divides no term of r."""
    lead, quotient = max(divisor, key=rank), Terms()
    while True:
        for monomial in sorted(x, key=rank, reverse=True):
            if (rest := _without(monomial, lead)) is not None and x[monomial] % divisor[lead] == 0:
                term = {rest: x[monomial] // divisor[lead]}
                quotient, x = added(quotient, term), added(x, multiplied(term, divisor), -1)
                break
        else:
            return quotient, x


def evaluated(terms: Terms, value: Callable[[Any], Any]) -> Any:
    return sum(math.prod(map(value, monomial), start=coefficient) for monomial, coefficient in terms.items())


def _least_if_independent(terms: Terms) -> Any:
    if all(coefficient > 0 or not monomial for monomial, coefficient in terms.items()):
        return evaluated(terms, lambda factor: factor.least)
    # In the factors' excesses over their least values, terms of opposite signs can cancel.
    shifted: Terms = {}
    for monomial, coefficient in terms.items():
        product: Terms = {(): coefficient}
        for factor in monomial:
            product = multiplied(product, {(factor,): 1, (): factor.least})
        shifted = added(shifted, product)
    falling = {monomial: n for monomial, n in shifted.items() if n < 0 or not monomial}
    return evaluated(falling, lambda factor: factor.greatest - factor.least)


def _least(terms: Terms, enough: float) -> Any:
    bound = _least_if_independent(terms)
    is_monotonic = enough == math.inf and len({n > 0 for monomial, n in terms.items() if monomial}) < 2
    if bound >= enough or is_monotonic:  # its factors' own bounds came from their enclosures
        return bound
    newest = max((monomial[-1] for monomial in terms if monomial), key=lambda x: x.serial, default=None)
    if newest is None or (enclosure := newest.enclosure()) is None:
        return bound
    relaxed: Terms = {}
    for monomial, coefficient in terms.items():
        term = {monomial: coefficient}
        if monomial and monomial[-1] is newest:
            term = multiplied({monomial[:-1]: coefficient}, enclosure[coefficient < 0])
        relaxed = added(relaxed, term)
    return max(bound, _least(relaxed, enough))


def least(terms: Terms, enough: float = math.inf) -> int:
    """A lower bound. The search for a better one stops at `enough`."""
    return math.ceil(_least(terms, enough))


def scaled_down(terms: Terms, divisor: int) -> Terms:
    return added({}, terms, Fraction(1, divisor))
