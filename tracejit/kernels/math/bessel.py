"""The modified Bessel functions times exp(-|x|), for float32: one polynomial serves the whole range."""

from __future__ import annotations

from tracejit.kernels.ir import ops
from tracejit.kernels.ir.expression import Expr, apply, cast
from tracejit.kernels.math import coefficients
from tracejit.kernels.math.declarations import elementary
from tracejit.kernels.math.formats import FLOAT32, FLOAT64, Table, at_most, copysign, polynomial


def _scaled_bessel(x: Expr, order: int, table: Table) -> Expr:
    assert x.dtype == FLOAT32, "the polynomials are too short for float64"
    a = abs(cast(x, FLOAT64))
    inverse = 1 / (a + 4)
    v = at_most(a, 2.0**128) * inverse
    result = polynomial(v - 0.5, table) * apply(ops.SQRT, inverse)
    return cast(v * result if order else result, FLOAT32)


@elementary(cost=60)
def i0e(x: Expr) -> Expr:
    """P(v) / sqrt(a + 4), with a = |x| and v = a / (a + 4)."""
    return _scaled_bessel(x, 0, coefficients.SHORT_I0E)


@elementary(cost=62)
def i1e(x: Expr) -> Expr:
    """v P(v) / sqrt(a + 4), likewise, with the sign of x."""
    return copysign(_scaled_bessel(x, 1, coefficients.SHORT_I1E), x)
