"""Python's operators on traced scalars, which give what they give on the numbers of the plain call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tracejit.numpy import arithmetic, creation, logic
from tracejit.numpy.operands import conform, kind_of
from tracejit.runtime.settings import config
from tracejit.trace.array import Array
from tracejit.trace.dtypes import BOOL, INT64
from tracejit.trace.scalars import Origin, note_origin_matters, origin_of, standing_for

_ARITHMETIC = frozenset(
    {
        *(arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.power),
        *(arithmetic.floor_divide, arithmetic.remainder, arithmetic.divmod),
        *(arithmetic.negative, arithmetic.positive, arithmetic.absolute, logic.left_shift, logic.right_shift),
    }
)
"""The operators for which a Python bool is an int."""


def _are_python_numbers(*operands: Any) -> bool:
    note_origin_matters()
    return all(origin_of(x) in (Origin.PYTHON, Origin.DIFFERENTIATED) for x in operands)


def apply(function: Callable[..., Any], *given: Any) -> Any:
    """An operator, one of whose operands is a traced array with no axes."""
    operands, name = given, function.__name__
    if function in _ARITHMETIC and not config.narrow_inputs:  # in JAX's mode they are arrays
        if all(kind_of(name, x)[0] == BOOL for x in given) and _are_python_numbers(*given):
            operands = tuple(conform(name, x, (INT64, True)) for x in given)
        is_inverse = function is arithmetic.power and type(given[1]) is int and given[1] < 0
        if is_inverse and kind_of(name, given[0]) == (INT64, True) and _are_python_numbers(*given):
            operands = given[0], float(given[1])
    result = function(*operands)
    if isinstance(result, tuple):
        return tuple(standing_for(x, *given) for x in result)
    return standing_for(result, *given)


def unary(function: Callable[[Any], Array]) -> Callable[[Array], Array]:
    @functools.wraps(function)
    def method(self: Array) -> Array:
        return function(self) if self.type.shape else apply(function, self)

    return method


def rounded(self: Array, ndigits: int | None = None) -> Array:
    """`round(x)`, which with no `ndigits` gives integers."""
    result = arithmetic.round(self, ndigits or 0)
    if ndigits is None:
        result = creation.astype(result, int)
        if self.weakness and not self.shape:  # the round of a number is a Python int
            return standing_for(result.with_weak_type(True), self)
    return standing_for(result, self)
