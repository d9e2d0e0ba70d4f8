"""What every distribution's methods share: promotion, broadcasting and the parameters' domains."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import (
    cast,
    common_kind,
    common_shape,
    conform,
    constant,
    refuse_complex,
    unified,
)
from tracejit.primitives.elementwise import floor, log, log1p
from tracejit.scipy.special.partials import mul_no_nan, quotient, with_partials
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT32, FLOAT64, HALF

Value = Any
"""A number or an array to the caller of a formula, and an Array inside it."""
Method = Callable[..., Array]

_FLAT_FROM = 746
"""Past this, `exp(-z)` is 0 in float64."""
_DOMAINS: dict[str, Callable[[Array], Array]] = {
    **dict.fromkeys(("scale", "a", "b", "df", "beta"), lambda x: x > 0),
    **dict.fromkeys(("p", "q"), lambda x: (x >= 0) & (x <= 1)),
    **dict.fromkeys(("mu", "n", "kappa"), lambda x: x >= 0),
    "c": lambda x: (x >= 0) & (x < 1),
}
"""By an argument's name. Outside its domain the result is NaN."""


def formula(function: Method, double: bool = False, free: tuple[str, ...] = ()) -> Method:
    """Make a distribution's public function from one whose arguments are float Arrays of one dtype.

    The arguments named in `free` do not have the domain that their names usually mean.
    """
    signature = inspect.signature(function)
    name = f"stats.{function.__module__.rpartition('.')[2]}.{function.__name__}"

    @functools.wraps(function)
    def method(*args: Any, **kwargs: Any) -> Array:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{name}: {error}. It takes {', '.join(signature.parameters)}.") from None
        bound.apply_defaults()
        refuse_complex(name, *bound.arguments.values())
        dtype, weak = common_kind(name, bound.arguments.values(), floating=True)
        working = FLOAT64 if double else FLOAT32 if dtype in HALF else dtype
        arrays = {role: conform(name, x, (working, False)) for role, x in bound.arguments.items()}
        common_shape(name, [x.shape for x in arrays.values()])
        result = function(**arrays)
        for role in arrays:
            if role in _DOMAINS and role not in free:
                result = where(_DOMAINS[role](arrays[role]), result, math.nan)
        return cast(result, dtype, weak)

    return method


def double_formula(function: Method) -> Method:
    """`formula`, computed in float64: for large terms that cancel, as logarithms of factorials do."""
    return formula(function, double=True)


@with_partials(
    "standardize",
    lambda offset, scale, z: quotient(constant(1, scale), scale),
    lambda offset, scale, z: -quotient(where(abs(offset) == math.inf, 0, z), scale),
)
def _standardize(offset: Array, scale: Array) -> Array:
    return offset / scale


def standardized(x: Array, loc: Array, scale: Array) -> Array:
    """`(x - loc) / scale`. Like `loc` itself, an infinite bound does not move with the scale."""
    return _standardize(*unified("standardized", x - loc, scale))


def saturated(z: Array) -> Array:
    """`z`, made infinite where `exp(-abs(z))` is 0, so that its derivative cannot make a NaN there."""
    return where(z > _FLAT_FROM, math.inf, where(z < -_FLAT_FROM, -math.inf, z))


def rescaled(z: Array, loc: Array, scale: Array) -> Array:
    """`loc + scale * z`. An infinite quantile that is not used adds nothing to a derivative."""
    return loc + mul_no_nan(*unified("rescaled", scale, z))


def log_probability(chance: Array, complement: Array) -> Array:
    """`log(chance)`, accurate near 1 too."""
    return where(chance > 0.5, log1p(-complement), log(chance))


def not_a_count(k: Array) -> Array:
    """Whether `k` is negative, fractional or infinite. NaN is none of them, so that it reaches the result."""
    return (k < 0) | (k > floor(k)) | (k == math.inf)
