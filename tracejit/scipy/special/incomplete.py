"""The regularized incomplete gamma and beta functions, with derivatives by every argument.

They are float64 primitives: SciPy's when eager, and a loop for each element when compiled. Their
logarithms, and their derivatives by a shape parameter, are always compiled.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from tracejit.api.jit.decorator import jit
from tracejit.control_flow.loops import each_element
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, unified
from tracejit.primitives.elementwise import exp, expm1, log, log1p
from tracejit.primitives.higher_order.composite import composite
from tracejit.scipy.special import tails
from tracejit.scipy.special.densities import beta_density, exp_or_zero, gamma_density
from tracejit.scipy.special.partials import (
    Function,
    chain_rule,
    in_float64,
    mul_no_nan,
    partial_derivative,
    quotient,
)
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import as_library
from tracejit.trace.contract import Traits
from tracejit.trace.primitive import Primitive
from tracejit.trace.tracing.tracer import outside_trace

Tangents = Sequence[Array | None]

_LARGEST_FOR_SCIPY = 1e5
"""Past this shape SciPy cuts a series short: at 1e8, a lower tail of the gamma distribution is 35% off."""


@dataclasses.dataclass(frozen=True, eq=False)
class Family:
    """A distribution. Its functions take the shape parameters and then a point."""

    is_lower: Function
    """Whether the tail to compute is the lower one."""
    log_tail: Function
    """`log(tail / factor)`, for that tail. It takes scalars, with the result of `is_lower` first."""
    factor: Function
    log_factor: Function
    density: Function


GAMMA = Family(
    tails.gamma_tail_is_lower, tails.log_gamma_tail, tails.gamma_factor, tails.log_gamma_factor, gamma_density
)
BETA = Family(
    tails.beta_tail_is_lower, tails.log_beta_tail, tails.beta_factor, tails.log_beta_factor, beta_density
)


def _differentiated(scalar: Function, by: tuple[int, ...], *operands: Array) -> Array:
    for position in by:
        scalar = partial_derivative(scalar, position)
    return each_element(scalar, *operands)


_compiled = jit(as_library(_differentiated), static_argnums=(0, 1))


def _log_tail_tangent(
    primals: Sequence[Array], result: Array, tangents: Tangents, family: Family, by: tuple[int, ...]
) -> Array:
    return chain_rule(tangents, lambda i: _log_tail(*primals, family=family, by=tuple(sorted((*by, i)))))


@composite("log_tail", _log_tail_tangent)
def _log_tail(*operands: Array, family: Family, by: tuple[int, ...] = ()) -> Array:
    """`family.log_tail`, differentiated by the arguments in `by`. Forward mode spares reversing its loops."""
    return _compiled(family.log_tail, by, *operands)


def _probability(logarithm: Array, direct: Array) -> Array:
    return where(direct, exp(logarithm), 0 - expm1(logarithm))


def _slope(family: Family, upper: bool, operands: Sequence[Array], position: int) -> Array:
    """The derivative of the probability of one tail, by the operand at `position`."""
    if position == len(operands) - 1:
        return -family.density(*operands) if upper else family.density(*operands)
    lower = family.is_lower(*operands)
    given, by = (lower, *operands), position + 1
    growth = family.factor(*given) * _log_tail(*given, family=family, by=(by,))
    rest = exp_or_zero(_log_tail(*given, family=family, by=()))
    slope = mul_no_nan(rest, growth + partial_derivative(family.factor, by)(*given))
    return where(lower != upper, slope, -slope)


def _for_large_shapes(a: np.ndarray, x: np.ndarray, upper: bool) -> np.ndarray:
    """A tail of the gamma distribution. Away from the center it rounds to 0 or 1."""
    with outside_trace():
        shape, point = to_array(a, "gammainc"), to_array(x, "gammainc")
        lower = point < shape
        tail = tails.log_central_gamma_tail(lower, shape, point)
        return np.asarray(_probability(where(tails.is_central(shape, point), tail, -np.inf), lower != upper))


def _distribution_function(name: str, family: Family, upper: bool) -> Primitive[Array]:
    def reference(*operands: np.ndarray) -> np.ndarray:
        import scipy.special

        result = np.asarray(getattr(scipy.special, name)(*operands))
        if family is GAMMA:
            a, x = operands
            if (large := (a > _LARGEST_FOR_SCIPY) & (a < np.inf) & (x > 0)).any():
                result[large] = _for_large_shapes(a[large], x[large], upper)
        return result

    def lowering(platform: str, *operands: Array) -> Array:
        lower = family.is_lower(*operands)
        tail = each_element(family.log_tail, lower, *operands) + family.log_factor(lower, *operands)
        return _probability(tail, lower != upper)

    primitive: Primitive[Array] = Primitive(
        name,
        lambda *types: types[0],
        reference,
        jvp=lambda primals, result, tangents: chain_rule(
            tangents, lambda i: _slope(family, upper, primals, i)
        ),
        traits=Traits(core_rank=0),
        lowering=lowering,
    )
    return primitive


_lower_gamma = _distribution_function("gammainc", GAMMA, upper=False)
_upper_gamma = _distribution_function("gammaincc", GAMMA, upper=True)
_lower_beta = _distribution_function("betainc", BETA, upper=False)
_upper_beta = _distribution_function("betaincc", BETA, upper=True)


def _log_probability_tangent(
    primals: Sequence[Array], result: Array, tangents: Tangents, family: Family, upper: bool
) -> Array:
    lower, probability = family.is_lower(*primals), exp(result)

    def slope(position: int) -> Array:
        direct = _log_tail(lower, *primals, family=family, by=(position + 1,))
        direct = direct + partial_derivative(family.log_factor, position + 1)(lower, *primals)
        return where(lower != upper, direct, quotient(_slope(family, upper, primals, position), probability))

    return chain_rule(tangents, slope)


@composite("log_probability", _log_probability_tangent)
def _log_probability(*operands: Array, family: Family, upper: bool) -> Array:
    lower = family.is_lower(*operands)
    tail = _log_tail(lower, *operands, family=family, by=()) + family.log_factor(lower, *operands)
    return where(lower != upper, tail, where(tail < -1, log1p(0 - exp(tail)), log(0 - expm1(tail))))


def log_probability(family: Family, *given: Array, upper: bool) -> Array:
    """The logarithm of the lower or the upper tail, of float64 arrays, even where that underflows."""
    return _log_probability(*unified("log_probability", *given), family=family, upper=upper)


def gammainc(a: ArrayLike, x: ArrayLike) -> Array:
    """The regularized lower incomplete gamma function: the distribution function of a gamma variable."""
    return in_float64("gammainc", _lower_gamma, a, x)


def gammaincc(a: ArrayLike, x: ArrayLike) -> Array:
    """`1 - gammainc(a, x)`, accurate where that is small."""
    return in_float64("gammaincc", _upper_gamma, a, x)


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """The regularized incomplete beta function. Unlike JAX's, it has derivatives by `a` and `b` too."""
    return in_float64("betainc", _lower_beta, a, b, x)


def betaincc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """`1 - betainc(a, b, x)`, accurate where that is small."""
    return in_float64("betaincc", _upper_beta, a, b, x)
