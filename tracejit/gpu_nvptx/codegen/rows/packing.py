"""Vectors of bytes and of bools, loaded and stored as whole words.

LLVM's NVPTX back end aborts on some operations on vectors of bytes, so it is never shown one. In registers a
byte has a lane of 32 bits, extended as its dtype says.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracejit.gpu_nvptx.codegen.builder import vector_of
from tracejit.gpu_nvptx.codegen.expressions import GpuExpressions
from tracejit.kernels.ir import ops, steps
from tracejit.kernels.ir.expression import BOOL, TRUE, Expr, cast, unequal
from tracejit.kernels.ir.steps import Kernel, Reduce
from tracejit.kernels.ir.substitution import transform_kernel
from tracejit.lower_mlir.builder import Value
from tracejit.lower_mlir.builder.types import BYTE, padded
from tracejit.lower_mlir.builder.vectors import extract, splat
from tracejit.lower_mlir.emitters.scopes import Scope
from tracejit.trace.dtypes import INT8, INT32, UINT8, UINT32

_LANES = {INT8: INT32, UINT8: UINT32}


def with_wide_reductions(kernel: Kernel) -> Kernel:
    """The same kernel, with bytes and bools reduced in 32 bits."""

    def widen(x: Expr) -> Expr:
        if not isinstance(x, Reduce) or x.dtype.itemsize > 1:
            return x
        if x.dtype != BOOL:
            return cast(steps.reduce(x.combine, x.over, cast(x.args[0], INT32)), x.dtype)
        combine = ops.MAX if x.combine in (ops.ADD, ops.MAX) else ops.MIN
        return unequal(steps.reduce(combine, x.over, cast(x.args[0], UINT32)), 0)

    is_narrow = any(isinstance(x, Reduce) and x.dtype.itemsize == 1 for x in kernel.nodes)
    return transform_kernel(kernel, widen) if is_narrow else kernel


def _vector(lanes: Sequence[Value]) -> Value:
    return vector_of([*lanes, *[lanes[0]] * (padded(len(lanes)) - len(lanes))]).with_width(len(lanes))


def _wrapped(x: Value, dtype: np.dtype) -> Value:
    """The low byte of each lane, as a byte of this dtype is held."""
    x = x.code.cast(x, _LANES[dtype])
    return x << 24 >> 24 if dtype == INT8 else x & 0xFF


class PackingWriter(GpuExpressions):
    """Its vectors of bytes must be consecutive in memory, and their accesses have no guard."""

    def value(self, scope: Scope, expr: Expr, width: int = 0) -> Value:
        if width > 1 and expr.dtype in _LANES and not scope.width_of(expr):
            return splat(scope.code.cast(super().value(scope, expr), _LANES[expr.dtype]), width)
        return super().value(scope, expr, width)

    def _compute(self, scope: Scope, expr: Expr) -> Value:
        code, width, op = scope.code, scope.width_of(expr), expr.op
        if width <= 1 or expr.dtype not in _LANES or op is ops.LOAD or self._expansion(expr) is not None:
            return super()._compute(scope, expr)
        if op in (ops.CAST, ops.BITCAST, ops.POPCOUNT, ops.LEADING_ZEROS):
            x = code.cast(self.value(scope, expr.args[0], width), _LANES[expr.dtype])
            if op is ops.POPCOUNT or op is ops.LEADING_ZEROS:
                x = code.apply(op, x & 0xFF) - (24 if op is ops.LEADING_ZEROS else 0)
        else:
            x = super()._compute(scope, expr)
        return _wrapped(x, expr.dtype)

    def _pieces(self, scope: Scope, pointer: str, offset: Expr) -> tuple[np.dtype, int, int]:
        """The dtype of the widest aligned words, how many make the vector, and their alignment."""
        alignment = max(self._alignment(scope, pointer, BYTE, offset), 1)
        word = np.dtype(f"u{min(alignment, UINT32.itemsize)}")
        return word, scope.width // word.itemsize, alignment

    def load(
        self, scope: Scope, pointer: str, dtype: np.dtype, offset: Expr, guard: Expr = TRUE, size: int = 0
    ) -> Value:
        if dtype.itemsize > 1 or scope.width_of(offset) <= 1:
            return super().load(scope, pointer, dtype, offset, guard, size)
        code = scope.code
        if guard is not TRUE or self._stride(scope, offset) != 1:  # a table of an elementary function
            loaded = super().load(scope, pointer, dtype, offset, guard, size)
            return code.cast(loaded, _LANES.get(dtype, dtype))
        address, (word, count, alignment) = (
            self.address(scope, pointer, dtype, offset),
            self._pieces(scope, pointer, offset),
        )
        if count > 1 and alignment == scope.width:
            vector = code.load(address, word, count, alignment=alignment)
            words = [extract(vector, n) for n in range(count)]
        else:
            words = [code.load(code.address(address, n, word), word) for n in range(count)]
        lanes = _vector([code.cast(x, UINT32) >> 8 * n for x in words for n in range(word.itemsize)])
        return lanes & 0xFF != 0 if dtype == BOOL else _wrapped(lanes, dtype)

    def store_bytes(self, scope: Scope, pointer: str, offset: Expr, value: Value) -> None:
        code, (word, count, alignment) = scope.code, self._pieces(scope, pointer, offset)
        lanes = [code.cast(extract(value, n), UINT32) & 0xFF for n in range(value.width)]
        words = []
        for first in range(0, value.width, word.itemsize):
            packed = lanes[first]
            for n in range(1, word.itemsize):
                packed |= lanes[first + n] << 8 * n
            words.append(code.cast(packed, word))
        address = self.address(scope, pointer, BYTE, offset)
        if count > 1 and alignment == scope.width:
            return code.store(_vector(words), address, alignment=alignment)
        for n, x in enumerate(words):
            code.store(x, code.address(address, n, word))
