"""Taking complex numbers apart, and putting them together.

Transposes are taken under the pairing Re(cotangent * tangent), which is JAX's convention: the
gradient of a real function of z is the conjugate of its direction of steepest ascent.
"""

from __future__ import annotations

import numpy as np

from tracejit.primitives.elementwise import EXACT, Operation, elementwise, like, neg, operation, require_dtype
from tracejit.primitives.views import instantiate_zeros
from tracejit.trace import dtypes
from tracejit.trace.errors import located
from tracejit.trace.types import ArrayType


def _part_type(x: ArrayType) -> ArrayType:
    require_dtype("real and imag", x, dtypes.COMPLEX)
    return x.with_dtype(dtypes.PART[x.dtype])


def _complex_type(x: ArrayType, y: ArrayType) -> ArrayType:
    if x is not y or x.dtype not in dtypes.WHOLE:
        raise located(
            TypeError, f"complex: expected two float32 or float64 arrays of one type, but got {x} and {y}."
        )
    return x.with_dtype(dtypes.WHOLE[x.dtype])


def _complex_reference(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    result = np.empty(x.shape, dtypes.WHOLE[x.dtype])
    result.real, result.imag = x, y
    return result


real: Operation = elementwise(
    "real",
    _part_type,
    lambda x: x.real.copy(),
    jvp=lambda primals, result, tangents: real(*tangents),
    transpose=lambda cotangent, x: [make_complex(cotangent, like(0, cotangent))],
    traits=EXACT,
)
imag: Operation = elementwise(
    "imag",
    _part_type,
    lambda x: x.imag.copy(),
    jvp=lambda primals, result, tangents: imag(*tangents),
    transpose=lambda cotangent, x: [make_complex(like(0, cotangent), neg(cotangent))],
    traits=EXACT,
)
make_complex: Operation = elementwise(
    "complex",
    _complex_type,
    _complex_reference,
    jvp=lambda primals, result, tangents: make_complex(*instantiate_zeros(primals, tangents)),
    transpose=lambda cotangent, x, y: [real(cotangent), neg(imag(cotangent))],
    traits=EXACT,
)
conj: Operation = operation(
    "conj", dtypes.COMPLEX, np.conj, lambda t, x, y: conj(t), transpose=lambda c, x: [conj(c)], traits=EXACT
)
