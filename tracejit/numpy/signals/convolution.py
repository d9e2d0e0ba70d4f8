"""Convolution and correlation of 1-D signals."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from tracejit.numpy.arguments import require_choice
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.manipulation.shapes import atleast_1d, flip, moveaxis
from tracejit.numpy.operands import ArrayLike, cast, sliced, widened, zero_padded
from tracejit.numpy.products.matrix_products import as_preferred, matmul_operands
from tracejit.numpy.products.precision import precision_options
from tracejit.numpy.reducing.reductions import reduce
from tracejit.primitives import indexing
from tracejit.primitives.elementwise import Operation, is_linear, not_linear
from tracejit.primitives.products import bilinear_jvp
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.contract import Traits
from tracejit.trace.errors import located
from tracejit.trace.primitive import Primitive
from tracejit.trace.tracing.tracer import full
from tracejit.trace.types import ArrayType, Shape

_UNROLLED_TAPS = 16
"""A filter of up to this many taps is a sum of shifted slices. A longer one is a reduction of windows."""


def _slide_type(x: ArrayType, taps: ArrayType, margins: Shape = (0, 0)) -> ArrayType:
    if x.dtype != taps.dtype or x.shape[:-1] != taps.shape[:-1] or not 0 < taps.shape[-1] <= x.shape[-1]:
        raise located(TypeError, f"slide: expected taps that fit in the signal, but got {taps} and {x}.")
    return x.with_shape((*x.shape[:-1], x.shape[-1] + sum(margins) - taps.shape[-1] + 1))


def _slide_reference(x: np.ndarray, taps: np.ndarray, margins: Shape = (0, 0)) -> np.ndarray:
    wide = np.promote_types(x.dtype, np.float64) if dtypes.kind(x.dtype) > 1 else x.dtype
    count = x.shape[-1] + sum(margins) - taps.shape[-1] + 1
    mode: Literal["full", "valid"]
    mode, start = ("full", taps.shape[-1] - 1 - margins[0]) if any(margins) else ("valid", 0)
    result = np.empty((*x.shape[:-1], count), x.dtype)
    for row in np.ndindex(x.shape[:-1]):
        result[row] = np.convolve(x[row].astype(wide), taps[row][::-1].astype(wide), mode)[start:][:count]
    return result


def _slide_transpose(cotangent: Array, x: Any, taps: Any, margins: Shape = (0, 0)) -> list[Array | None]:
    if is_linear(x) and is_linear(taps):
        raise not_linear("a product of two inputs")
    if is_linear(taps):
        return [None, slide(zero_padded(x, -1, *margins), cotangent)]
    whole = _correlation(cotangent, flip(taps, -1), "full")
    return [sliced(whole, x.ndim - 1, margins[0], margins[0] + x.shape[-1]), None]


def _slide_lowering(platform: str, x: Array, taps: Array, margins: Shape = (0, 0)) -> Array:
    last, width, weights = x.ndim - 1, taps.shape[-1], widened(taps)
    signal, inside = (zero_padded(y, -1, *margins) for y in (widened(x), full(True, x.shape, dtypes.BOOL)))
    count = signal.shape[-1] - width + 1
    if width <= _UNROLLED_TAPS:
        shifts = [[sliced(y, last, n, n + count) for y in (signal, inside)] for n in range(width)]
        terms = [
            where(kept, y * sliced(weights, last, n, n + 1), False) for n, (y, kept) in enumerate(shifts)
        ]
        return cast(sum(terms[1:], terms[0]), x.dtype)
    y, kept = (indexing.gather(y, positions(count), axes=(last,), sizes=(width,)) for y in (signal, inside))
    return cast(moveaxis(reduce("slide", "add", where(kept, y * weights, False), (x.ndim,)), 0, -1), x.dtype)


slide: Operation = Primitive(
    "slide",
    _slide_type,
    _slide_reference,
    jvp=lambda primals, result, tangents, **params: bilinear_jvp(slide, primals, tangents, params),
    transpose=_slide_transpose,
    traits=Traits(core_rank=1),
    lowering=_slide_lowering,
)
"""`result[..., i] = sum(x[..., i + j] * taps[..., j] for j)`.

Taps overhang the ends of `x` by `margins`. Those are left out, since infinity times a zero of padding is NaN.
"""


def _correlation(x: Array, taps: Array, mode: str) -> Array:
    """`slide` at the shifts that `mode` asks for. The shorter operand serves as the filter."""
    if x.shape[-1] < taps.shape[-1]:
        return flip(_correlation(taps, x, mode), -1)
    width = taps.shape[-1]
    margins = {"valid": (0, 0), "same": (width // 2, (width - 1) // 2), "full": (width - 1, width - 1)}
    return slide(x, taps, margins=margins[mode])


def _vectors(name: str, a: Any, v: Any, mode: str, precision: Any, preferred: Any) -> list[Array]:
    require_choice(name, "mode", mode, ("full", "same", "valid"))
    x, y = map(atleast_1d, matmul_operands(name, (a, v), preferred))
    precision_options(name, precision, x)
    if x.ndim != 1 or y.ndim != 1 or not x.size or not y.size:
        raise located(
            ValueError, f"{name}: expected vectors that are not empty, but got {x.type} and {y.type}."
        )
    return [x, y]


def convolve(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "full",
    *,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """The convolution of two vectors: every overlap, the "same" length as the longer, or "valid" ones."""
    x, taps = sorted(
        _vectors("convolve", a, v, mode, precision, preferred_element_type), key=lambda x: -x.shape[0]
    )
    return as_preferred(_correlation(x, flip(taps), mode), preferred_element_type)


def correlate(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "valid",
    *,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """The dot product of `a` with the conjugate of `v` at each shift. The modes are those of `convolve`."""
    x, taps = _vectors("correlate", a, v, mode, precision, preferred_element_type)
    return as_preferred(_correlation(x, taps.conj(), mode), preferred_element_type)
