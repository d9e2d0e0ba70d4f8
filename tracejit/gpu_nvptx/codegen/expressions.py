"""Expressions on a GPU, which has instructions that convert to and from half precision."""

from __future__ import annotations

from tracejit.gpu_nvptx.codegen.builder import GpuBuilder
from tracejit.kernels.ir import ops
from tracejit.kernels.ir.expression import BOOL, Constant, Expr, apply, convert
from tracejit.kernels.math import expand
from tracejit.lower_mlir.builder import Value
from tracejit.lower_mlir.emitters.expressions import ExpressionWriter
from tracejit.lower_mlir.emitters.scopes import Scope
from tracejit.trace.dtypes import FLOAT32, HALF

_ON_BITS = (ops.NEG, ops.ABS, ops.COPYSIGN, ops.NEXTAFTER)
"""In half precision, these do not go through float32."""


def _is_native(expr: Expr) -> bool:
    if expr.op is not ops.CONVERT or isinstance(x := expr.args[0], Constant):
        return False
    return (x.dtype == FLOAT32 and expr.dtype in HALF) or (x.dtype in HALF and expr.dtype == FLOAT32)


def _expanded(expr: Expr) -> Expr | None:
    """As `expand`, but conversions between half precision and float32 stay."""
    if _is_native(expr):
        return None
    expansion = expand(expr)
    if expansion is None or not expr.args or expr.args[0].dtype not in HALF or expr.op in _ON_BITS:
        return expansion
    wide = [convert(x, FLOAT32) for x in expr.args]
    if expr.op is ops.CONVERT:
        return expansion if expr.dtype == FLOAT32 else convert(wide[0], expr.dtype)
    result = apply(expr.op, *wide)
    return result if result.dtype == BOOL else convert(result, expr.dtype)


class GpuExpressions(ExpressionWriter):
    def _expansion(self, expr: Expr) -> Expr | None:
        if expr not in self._expansions:
            self._expansions[expr] = _expanded(expr)
        return self._expansions[expr]

    def _compute(self, scope: Scope, expr: Expr) -> Value:
        if not _is_native(expr):
            return super()._compute(scope, expr)
        assert isinstance(scope.code, GpuBuilder)
        return scope.code.convert_float(self.value(scope, expr.args[0], scope.width_of(expr)), expr.dtype)
