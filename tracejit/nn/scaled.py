"""Matrix multiplications for quantized layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.lax.scaled import scaled_product
from tracejit.numpy.operands import ArrayLike, as_float
from tracejit.trace.array import Array
from tracejit.trace.errors import located


def scaled_matmul(
    lhs: ArrayLike,
    rhs: ArrayLike,
    lhs_scales: ArrayLike,
    rhs_scales: ArrayLike,
    preferred_element_type: Any = np.float32,
) -> Array:
    """[B, M, K] by [B, N, K] gives [B, M, N]. Each operand has a scale for each block along K."""
    name = "scaled_matmul"
    x, y = as_float(name, lhs), as_float(name, rhs)
    if x.ndim != 3 or y.ndim != 3 or x.shape[::2] != y.shape[::2]:
        raise located(ValueError, f"{name}: expected [B, M, K] and [B, N, K], but got {x.type} and {y.type}.")
    numbers = ((2,), (2,)), ((0,), (0,))
    return scaled_product(name, (x, y), (lhs_scales, rhs_scales), numbers, preferred_element_type)


def scaled_dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: Any,
    preferred_element_type: Any = np.float32,
    configs: None = None,
    implementation: str | None = None,
) -> Array:
    """`lax.dot_general` with a float32 result. `configs` would quantize to float8, and must be None."""
    name = "scaled_dot_general"
    if configs is not None:
        raise located(NotImplementedError, f"{name}: tracejit has no float8, so configs must be None.")
    return scaled_product(name, (lhs, rhs), (None, None), dimension_numbers, preferred_element_type)
