"""Python's operators on traced scalars, which give what they give on the numbers of the plain call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tracejit.numpy import conversion
from tracejit.numpy.elementwise import arithmetic, logic
from tracejit.numpy.operands import conform, kind_of
from tracejit.runtime.settings import config
from tracejit.trace.array import Array
from tracejit.trace.arrays.scalars import Origin, note_origin_matters, origin_of, standing_for
from tracejit.trace.dtypes import BITWISE, BOOL, INT64
from tracejit.trace.types import ArrayType

FLAG = ArrayType((), BOOL)
"""The type of a Python bool, which has no weakness to tell it from an array."""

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


def _as_in_python(function: Callable[..., Any], given: tuple[Any, ...]) -> tuple[Any, ...]:
    """The operands of arithmetic on integers and bools, converted as Python would convert them."""
    name = function.__name__
    if all(kind_of(name, x)[0] == BOOL for x in given) and _are_python_numbers(*given):
        return tuple(conform(name, x, (INT64, True)) for x in given)
    is_inverse = function is arithmetic.power and type(given[1]) is int and given[1] < 0
    return (given[0], float(given[1])) if is_inverse and _are_python_numbers(*given) else given


def apply(function: Callable[..., Any], *given: Any) -> Any:
    """An operator, one of whose operands is a TracedScalar or a bool with no axes."""
    first = given[0] if isinstance(given[0], Array) else given[1]
    # In JAX's mode the arguments are arrays.
    is_python = first.type.dtype in BITWISE and function in _ARITHMETIC and not config.narrow_inputs
    result = function(*(_as_in_python(function, given) if is_python else given))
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
        result = conversion.astype(result, int)
        if self.weakness and not self.shape:  # the round of a number is a Python int
            return standing_for(result.with_weak_type(True), self)
    return standing_for(result, self)
