"""The primitives that order the last axis, and their forms for any axis and dtype.

In their order zeros of both signs are equal, and NaNs are equal and greatest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tracejit.numpy.index_values import as_index, gather_along_axis
from tracejit.numpy.operands import cast
from tracejit.numpy.sort_primitives.algorithms import greatest_columns, has_kernels, sorted_rows
from tracejit.primitives import views
from tracejit.primitives.complex_parts import imag, make_complex, real
from tracejit.primitives.elementwise import Operation, require_dtype
from tracejit.primitives.views import reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.contract import Traits
from tracejit.trace.errors import limits, located
from tracejit.trace.primitive import Primitive
from tracejit.trace.tracing.tracer import zeros
from tracejit.trace.types import ArrayType


def narrow_iota(x: Array, axis: int) -> Array:
    """Each element's index along an axis, as int32 if that fits, so that a sort moves fewer bytes."""
    return cast(views.iota(shape=x.shape, axis=axis), dtypes.INT32 if x.shape[axis] < 2**31 else dtypes.INT64)


def _as_rows(x: Array) -> Array:
    return reshaped(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _comparable(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float32) if x.dtype in dtypes.HALF else x


def _sort_types(*operands: ArrayType, keys: int) -> list[ArrayType]:
    if not 0 < keys <= len(operands) or not operands[0].ndim or len({x.shape for x in operands}) > 1:
        raise located(
            TypeError, f"sort: expected {keys} or more arrays of one shape with an axis, but got {operands}."
        )
    for x in operands[:keys]:
        require_dtype("sort", x, dtypes.ORDERED)
    return list(operands)


def _sort_reference(*operands: np.ndarray, keys: int) -> list[np.ndarray]:
    limits.require_indexable("sort", operands[0].ndim)
    first = _comparable(operands[0])
    if len(operands) == 1:
        # NumPy's unstable sort is much the faster, and only zeros of both signs could show the difference.
        stable = bool(np.signbit(first[first == 0]).any())
        return [np.sort(first, stable=stable).astype(operands[0].dtype, copy=False)]
    order = np.lexsort([_comparable(x) for x in operands[keys - 1 :: -1]])
    return [np.take_along_axis(x, order, -1) for x in operands]


def _sort_jvp(
    primals: Sequence[Array], results: Sequence[Array], tangents: Sequence[Array | None], keys: int
) -> list[Array | None]:
    if not primals[0].size:
        return list(tangents)
    order = sort(*primals[:keys], narrow_iota(primals[0], primals[0].ndim - 1), keys=keys)[-1]
    return [
        None if tangent is None else gather_along_axis(tangent, as_index(order), order.ndim - 1)
        for tangent in tangents
    ]


def _sort_lowering(platform: str, *operands: Array, keys: int) -> list[Array] | None:
    if not operands[0].size:
        return list(operands)
    if has_kernels(platform, operands, keys):
        return None
    rows = sorted_rows(platform, sort, [*map(_as_rows, operands)], keys)
    return [reshaped(x, operands[0].shape) for x in rows]


sort: Primitive[list[Array]] = Primitive(
    "sort",
    _sort_types,
    _sort_reference,
    jvp=_sort_jvp,
    traits=Traits(core_rank=1),
    multiple=True,
    lowering=_sort_lowering,
)
"""sort(*operands, keys): a stable lexicographic sort of the last axis by the first `keys` operands."""


def _top_type(x: ArrayType, k: int) -> ArrayType:
    require_dtype("top_k", x, dtypes.ORDERED)
    if not x.ndim or not 0 <= k <= x.shape[-1]:
        raise located(ValueError, f"top_k: expected k from 0 to the length of the axis in {x}, but got {k}.")
    return ArrayType((*x.shape[:-1], k), dtypes.INT64)


def _top_reference(x: np.ndarray, k: int) -> np.ndarray:
    return x.shape[-1] - 1 - np.argsort(_comparable(x)[..., ::-1], kind="stable")[..., : -k - 1 : -1]


def _top_lowering(platform: str, x: Array, k: int) -> Array:

    result = _top_type(x.type, k)
    return reshaped(greatest_columns(sort, _as_rows(x), k), result.shape) if result.size else zeros(result)


top_positions: Operation = Primitive(
    "top_positions",
    _top_type,
    _top_reference,
    traits=Traits(core_rank=1),
    weak_from=None,
    lowering=_top_lowering,
)
"""top_positions(x, k): where the k greatest of the last axis are, from the greatest; of equals, the first."""


def sort_together(name: str, operands: Sequence[Array], axis: int, keys: int = 1) -> list[Array]:
    """Arrays of one shape, each in the order along `axis` that sorts the first `keys` of them.

    Complex keys go by the real part and then the imaginary one, and those with a NaN come last.
    """
    for x in operands[:keys]:
        require_dtype(name, x.type, dtypes.ORDERED | dtypes.COMPLEX)
    last = operands[0].ndim - 1
    moved = [views.move_axis(x, axis, last) for x in operands]
    groups = [
        [x] if x.dtype not in dtypes.COMPLEX else [x != x] * (n < keys) + [real(x), imag(x)]
        for n, x in enumerate(moved)
    ]
    parts = iter(sort(*[x for group in groups for x in group], keys=sum(map(len, groups[:keys]))))
    groups = [[next(parts) for _ in group] for group in groups]
    results = [group[0] if len(group) == 1 else make_complex(*group[-2:]) for group in groups]
    return [views.move_axis(y, last, axis).with_weak_type(x.weakness) for x, y in zip(operands, results)]


def sorting_order(name: str, keys: Sequence[Array], axis: int) -> Array:
    """The indices along `axis` that sort by these keys. The first key is the most significant."""
    return cast(sort_together(name, [*keys, narrow_iota(keys[0], axis)], axis, len(keys))[-1], dtypes.INT64)
