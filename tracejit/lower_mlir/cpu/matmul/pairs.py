"""Multiplications of small integers, two terms at a time: each 32-bit lane holds a pair of int16.

x86 multiplies such pairs and adds the two products in one instruction, `pmaddwd`, which with VNNI takes the
accumulator too. Nothing saturates, so sums wrap exactly as those of int32 do.
"""

from __future__ import annotations

import numpy as np

from tracejit.kernels.ir import index
from tracejit.kernels.ir.expression import cast, select
from tracejit.kernels.ir.steps import Kernel, Matmul, matmul
from tracejit.kernels.ir.substitution import Substitution, transform_kernel
from tracejit.kernels.loops.normalize import normalize
from tracejit.lower_mlir.builder import INT32, Value
from tracejit.lower_mlir.builder.types import type_name
from tracejit.lower_mlir.builder.vectors import shuffle
from tracejit.runtime.native.target import Target
from tracejit.trace.sizes import ceil_div, divides, hint, is_dynamic, known_at_most

_INT16 = np.dtype(np.int16)


def _has_small_terms(product: Matmul) -> bool:
    """Whether 16 bits of each operand, and 32 bits of their sum, are all that the result needs."""
    if product.dtype.kind not in "iu":
        return False
    if product.dtype.itemsize <= _INT16.itemsize:
        return True
    limits = np.iinfo(_INT16)
    if not all(known_at_most(limits.min, x.low) and known_at_most(x.high, limits.max) for x in product.args):
        return False
    left, right = (limits.max + 1 if is_dynamic(x.low, x.high) else max(-x.low, x.high) for x in product.args)
    largest = index.extent(product.over) * left * right
    return product.dtype.itemsize <= INT32.itemsize or known_at_most(largest, np.iinfo(INT32).max)


def in_pairs(kernel: Kernel, target: Target) -> Kernel | None:
    """The kernel with half the contraction, whose sums are those of `multiply_add_pairs`, if there is one.

    A term's partner is half an axis away, so that both are read at the operand's own strides.
    """
    product = next(x for x in kernel.nodes if isinstance(x, Matmul))
    if not target.multiplies_pairs or not _has_small_terms(product):
        return None
    # An even axis wastes no term, and the last one should keep its length for vectors.
    axis = max(product.over, key=lambda x: (divides(2, x.size), hint(x.size) * (x is not product.over[-1])))
    half = index.loop_axis("pair", ceil_div(axis.size, 2))
    partner = index.shift(half, axis.size // 2)
    (left, right), (far_left, far_right) = (
        [cast(Substitution({axis: position})(x), INT32) for x in product.args] for position in (half, partner)
    )
    if not divides(2, axis.size):  # the halves share the middle term
        far_left = select(partner < half.size, 0, far_left)
    over = tuple(half if x is axis else x for x in product.over)
    paired = matmul(over, (left & 0xFFFF) | (far_left << 16), (right & 0xFFFF) | (far_right << 16), False)
    return normalize(transform_kernel(kernel, lambda x: cast(paired, x.dtype) if x is product else x))[0]


def multiply_add_pairs(x: Value, y: Value, total: Value) -> Value:
    """It is plain arithmetic, for which LLVM picks the instruction that the target has."""
    code, count = x.code, 2 * x.width

    def halves(pairs: Value) -> Value:
        operation = f"llvm.bitcast {pairs.name} : {pairs.type} to {type_name(_INT16, count)}"
        return code.cast(code.define(operation, _INT16, count), INT32)

    products = halves(x) * halves(y)
    return shuffle(products, range(0, count, 2)) + shuffle(products, range(1, count, 2)) + total
