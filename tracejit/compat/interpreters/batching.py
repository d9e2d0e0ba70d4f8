"""`jax.interpreters.batching`: batching rules for JAX's primitives."""

from __future__ import annotations

from typing import Any

import tracejit.numpy as tnp
from tracejit.compat.interpreters import primitives
from tracejit.compat.registry import provide
from tracejit.primitives.views import repeat_first
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.tracing.tracer import Tracer


class _InBatch(type):
    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, Tracer) and x.builder.name.startswith("vmap(")


class BatchTracer(metaclass=_InBatch):
    """Only for `isinstance`, which then says whether a value was computed right inside a `vmap`."""


def broadcast(x: Any, sz: int, axis: int, mesh_axis: Any = None) -> Array:
    """`x`, repeated along a new axis."""
    return tnp.moveaxis(repeat_first(to_input(x, "broadcast"), sz), 0, axis)


def bdim_at_front(x: Any, bdim: int | None, size: int, mesh_axis: Any = None) -> Array:
    """`x` with the batch as its first axis, whether or not it was mapped."""
    return broadcast(x, size, 0) if bdim is None else tnp.moveaxis(x, bdim, 0)


def defbroadcasting(prim: primitives.Primitive) -> None:
    """Declare a primitive element-wise, over operands that broadcast."""

    def batch(args: Any, dims: Any, **params: Any) -> Any:
        fronted = [bdim_at_front(x, dim, 1) for x, dim in zip(args, dims)]
        rank = max(x.ndim for x in fronted)
        aligned = [x.reshape(x.shape[0], *[1] * (rank - x.ndim), *x.shape[1:]) for x in fronted]
        results = prim.bind(*tnp.broadcast_arrays(*aligned), **params)
        return results, [0] * len(results) if prim.multiple_results else 0

    primitives.primitive_batchers[prim] = batch


provide(
    "jax.interpreters.batching",
    "jax._src.interpreters.batching",
    AxisData=primitives.AxisData,
    BatchTracer=BatchTracer,
    NotMapped=type(None),
    axis_primitive_batchers=primitives.axis_primitive_batchers,
    bdim_at_front=bdim_at_front,
    broadcast=broadcast,
    defbroadcasting=defbroadcasting,
    defvectorized=defbroadcasting,
    fancy_primitive_batchers=primitives.fancy_primitive_batchers,
    moveaxis=tnp.moveaxis,
    not_mapped=None,
    primitive_batchers=primitives.primitive_batchers,
)
