"""Reductions over segments: groups of rows that have the same segment number."""

from __future__ import annotations

from collections.abc import Callable

from tracejit.numpy.arguments import static_shape
from tracejit.numpy.indexing.selection import index_operand
from tracejit.numpy.indexing.updates import write
from tracejit.numpy.operands import ArrayLike
from tracejit.primitives.reductions import identity
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import publish
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full

__all__ = ["segment_max", "segment_min", "segment_prod", "segment_sum"]

_DETAILS = """

`segment_ids` gives each row of `data` its segment. Under `jit`, pass `num_segments`. A row whose
number is negative or too large is dropped, unless `mode` is "clip". `indices_are_sorted` and
`bucket_size` are hints that change nothing.
"""


def _segment_reduction(name: str, combine: str, summary: str) -> Callable[..., Array]:
    def reduction(
        data: ArrayLike,
        segment_ids: ArrayLike,
        num_segments: int | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        bucket_size: int | None = None,
        mode: str | None = None,
    ) -> Array:
        x, numbers = to_array(data, name), index_operand(name, segment_ids)
        if x.shape[: numbers.ndim] != numbers.shape:
            raise located(
                ValueError, f"{name}: expected a segment for each row of {x.type}, but got {numbers.type}."
            )
        if num_segments is None:
            known = numbers.concretize(f"{name}() without num_segments=")
            num_segments = max(int(known.max()) + 1, 0) if known.size else 0
        shape = static_shape(name, (num_segments, *x.shape[numbers.ndim :]))
        start = full(identity(combine, x.dtype), shape, x.dtype, x.weakness)
        return write(name, combine, start, numbers, x, unique_indices, mode or "drop", wrap=False)

    reduction.__name__, reduction.__qualname__, reduction.__doc__ = name, name, summary + _DETAILS
    return reduction


segment_sum = _segment_reduction(
    "segment_sum", "add", "The sum of each segment's rows, in the dtype of `data`."
)
segment_prod = _segment_reduction("segment_prod", "mul", "The product of each segment's rows.")
segment_max = _segment_reduction(
    "segment_max", "max", "Each segment's maximum: the least value if it is empty."
)
segment_min = _segment_reduction(
    "segment_min", "min", "Each segment's minimum: the greatest value if it is empty."
)


publish(globals())
