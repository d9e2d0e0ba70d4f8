"""Rewrites every element-wise operation that is not basic into ones that are.

The rewrites are plain arithmetic with no calls, so they vectorize on every target. Elementary
functions are within 4 ulp over their whole range; the rest give NumPy's results exactly.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from tracejit.kernels.ir.expression import BOOL, Expr
from tracejit.kernels.math import (
    conversions,
    error_functions,
    exponential,
    floats,
    integers,
    logarithm,
    power,
    trigonometric,
)
from tracejit.kernels.math.formats import FLOAT32, FLOAT64

__all__ = ["COSTS", "expand"]

Rule = Callable[..., Expr]

_FLOAT_RULES: dict[str, Rule] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "tanh": exponential.tanh,
    "logistic": exponential.logistic,
    "sech_squared": exponential.sech_squared,
    "logistic_slope": exponential.logistic_slope,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log1p": logarithm.log1p,
    "pow": power.power,
    "rsqrt": power.rsqrt,
    "cbrt": power.cbrt,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "atan2": trigonometric.atan2,
    "erf": error_functions.erf,
    "erfc": error_functions.erfc,
    "erf_inv": error_functions.erf_inv,
    "max": floats.maximum,
    "min": floats.minimum,
    "sign": floats.sign,
    "rem": floats.rem,
    "remainder": floats.remainder,
    "floor_divide": floats.floor_divide,
    "nextafter": floats.nextafter,
}

_BASIC_ARITHMETIC = ("add", "sub", "mul", "div", "sqrt", "fma", "floor", "ceil", "round", "trunc")
_HALF_RULES: dict[str, Rule] = {
    **{
        op: partial(conversions.through_float32, op)
        for op in (*_FLOAT_RULES, *_BASIC_ARITHMETIC, "eq", "ne", "lt", "le")
    },
    "neg": conversions.negate_half,
    "abs": conversions.absolute_half,
    "copysign": conversions.copysign_half,
    "nextafter": floats.nextafter,
}

_INTEGER_RULES: dict[str, Rule] = {
    "abs": integers.absolute,
    "sign": integers.sign,
    "div": integers.div,
    "rem": integers.rem,
    "floor_divide": integers.floor_divide,
    "remainder": integers.remainder,
    "shift_left": integers.shift_left,
    "shift_right": integers.shift_right,
    "pow": integers.power,
    "fma": lambda x, y, z: x * y + z,
}

_BOOL_RULES: dict[str, Rule] = {
    "add": lambda x, y: x | y,
    "max": lambda x, y: x | y,
    "mul": lambda x, y: x & y,
    "min": lambda x, y: x & y,
    "lt": lambda x, y: ~x & y,
    "le": lambda x, y: ~x | y,
    "fma": lambda x, y, z: (x & y) | z,
    "abs": lambda x: x,
}

_RULES: dict[np.dtype, dict[str, Rule]] = {
    BOOL: _BOOL_RULES,
    **dict.fromkeys((FLOAT32, FLOAT64), _FLOAT_RULES),
    **dict.fromkeys(conversions.HALVES, _HALF_RULES),
    **{np.dtype(f"{kind}{size}"): _INTEGER_RULES for kind in "iu" for size in (1, 2, 4, 8)},
}
_EXPANDED = frozenset(op for rules in _RULES.values() for op in rules)

# Vector instructions on the usual path, in float32 or int32. An operation not listed costs about one.
COSTS: dict[str, int] = {
    "exp": 17,
    "exp2": 16,
    "expm1": 19,
    "tanh": 18,
    "logistic": 17,
    "sech_squared": 23,
    "logistic_slope": 20,
    "log": 19,
    "log2": 20,
    "log1p": 23,
    "pow": 70,
    "rsqrt": 10,
    "cbrt": 28,
    "sin": 18,
    "cos": 20,
    "tan": 21,
    "atan2": 28,
    "erf": 24,
    "erfc": 42,
    "erf_inv": 30,
    "max": 2,
    "min": 2,
    "sign": 4,
    "rem": 16,
    "remainder": 24,
    "floor_divide": 36,
    "nextafter": 12,
    "shift_left": 2,
    "shift_right": 2,
    "convert": 2,
}


def expand(expr: Expr) -> Expr | None:
    """An equivalent expression over the same operands, or None if `expr` is basic or structural.

    The result may hold further operations that need expanding.
    """
    if expr.op in _EXPANDED:
        rule = _RULES[expr.args[0].dtype].get(expr.op)
        return None if rule is None else rule(*expr.args)
    return conversions.convert(expr.args[0], expr.dtype) if expr.op == "convert" else None
