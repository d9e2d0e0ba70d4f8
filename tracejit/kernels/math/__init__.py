"""Rewrites every element-wise operation that is not basic into ones that are.

The rewrites are plain arithmetic with no calls, so they vectorize on every target. Elementary
functions are within 4 ulp over their whole range; the rest give NumPy's results exactly.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from tracejit.kernels.ir import ops
from tracejit.kernels.ir.expression import BOOL, Expr
from tracejit.kernels.ir.ops import Op
from tracejit.kernels.math import (
    bessel,
    conversions,
    error_functions,
    exponential,
    floats,
    gamma,
    integers,
    logarithm,
    power,
    trigonometric,
)
from tracejit.kernels.math.declarations import ELEMENTARY, Expansion
from tracejit.kernels.math.formats import FLOAT32, FLOAT64
from tracejit.trace.dtypes import INTEGER

# The modules of elementary functions are imported for the operations that they declare.
__all__ = [
    "OPERATIONS",
    "bessel",
    "error_functions",
    "expand",
    "exponential",
    "gamma",
    "logarithm",
    "trigonometric",
]

_FLOAT_RULES: dict[Op, Expansion] = {
    **ELEMENTARY,
    ops.POW: power.power,
    ops.MAX: floats.maximum,
    ops.MIN: floats.minimum,
    ops.SIGN: floats.sign,
    ops.REM: floats.rem,
    ops.REMAINDER: floats.remainder,
    ops.FLOOR_DIVIDE: floats.floor_divide,
    ops.NEXTAFTER: floats.nextafter,
}

_BASIC_ARITHMETIC = (ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.SQRT, ops.FMA)
_ROUNDINGS = (ops.FLOOR, ops.CEIL, ops.ROUND, ops.TRUNC)
_HALF_RULES: dict[Op, Expansion] = {
    **{
        op: partial(conversions.through_float32, op)
        for op in (*_FLOAT_RULES, *_BASIC_ARITHMETIC, *_ROUNDINGS, *ops.COMPARISONS)
    },
    ops.NEG: conversions.negate_half,
    ops.ABS: conversions.absolute_half,
    ops.COPYSIGN: conversions.copysign_half,
    ops.NEXTAFTER: floats.nextafter,
}

_INTEGER_RULES: dict[Op, Expansion] = {
    ops.ABS: integers.absolute,
    ops.SIGN: integers.sign,
    ops.DIV: integers.div,
    ops.REM: integers.rem,
    ops.FLOOR_DIVIDE: integers.floor_divide,
    ops.REMAINDER: integers.remainder,
    ops.SHIFT_LEFT: integers.shift_left,
    ops.SHIFT_RIGHT: integers.shift_right,
    ops.POW: integers.power,
    ops.FMA: lambda x, y, z: x * y + z,
}

_BOOL_RULES: dict[Op, Expansion] = {
    ops.ADD: lambda x, y: x | y,
    ops.MAX: lambda x, y: x | y,
    ops.MUL: lambda x, y: x & y,
    ops.MIN: lambda x, y: x & y,
    ops.LT: lambda x, y: ~x & y,
    ops.LE: lambda x, y: ~x | y,
    ops.FMA: lambda x, y, z: (x & y) | z,
    ops.ABS: lambda x: x,
}

_RULES: dict[np.dtype, dict[Op, Expansion]] = {
    BOOL: _BOOL_RULES,
    **dict.fromkeys((FLOAT32, FLOAT64), _FLOAT_RULES),
    **dict.fromkeys(conversions.HALVES, _HALF_RULES),
    **dict.fromkeys(INTEGER, _INTEGER_RULES),
}
_EXPANDED = frozenset(op for rules in _RULES.values() for op in rules)

OPERATIONS = ops.BY_NAME
"""Every operation by name. Once this module is imported, the elementary functions are among them."""


def expand(expr: Expr) -> Expr | None:
    """An equivalent expression over the same operands, or None if `expr` is basic or structural.

    The result may hold further operations that need expanding.
    """
    if expr.op in _EXPANDED:
        rule = _RULES[expr.args[0].dtype].get(expr.op)
        return None if rule is None else rule(*expr.args)
    return conversions.convert(expr.args[0], expr.dtype) if expr.op is ops.CONVERT else None
