"""Primitives that say how arrays lie on a mesh of several ranks. `partition` removes them.

Between `to_local` and `from_local` lies the body of a `shard_map`, whose values are each rank's own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit.primitives.higher_order.control import compile_and_run
from tracejit.primitives.views import broadcast_batch
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.meshes import Layout, Mesh
from tracejit.trace.primitive import Primitive
from tracejit.trace.types import ArrayType


def needs_partition(*args: Any, **params: Any) -> Any:
    raise located(RuntimeError, "a collective must run where its axis is: inside its shard_map or its vmap.")


def _declare(name: str, infer: Any, **rules: Any) -> Primitive[Array]:
    rules = {
        "jvp": lambda primals, result, tangents, **params: primitive(*tangents, **params),
        "eager": compile_and_run,
        **rules,
    }
    primitive: Primitive[Array] = Primitive(name, infer, needs_partition, **rules)
    return primitive


relayout: Primitive[Array] = _declare(
    "relayout",
    lambda x, mesh, layout: x,
    transpose=lambda cotangent, x, **params: [cotangent],
    batch=lambda operands, mapped, mesh, layout: relayout(*operands, mesh=mesh, layout=(None, *layout)),
)
"""relayout(x, mesh, layout). An axis whose entry is None stays as it is."""


def _like_batch(operands: Sequence[Array], mapped: Sequence[bool], free: int) -> Array:
    return relayout_like(*broadcast_batch(operands, mapped), free=free + 1)


relayout_like: Primitive[Array] = Primitive(
    "relayout_like",
    lambda x, other, free: x,
    lambda x, other, free: x,
    jvp=lambda primals, result, tangents, free: tangents[0],
    transpose=lambda cotangent, x, other, free: [cotangent, None],
    batch=_like_batch,
    weak_from=slice(1),
    lowering=lambda platform, x, other, free: x,
)
"""relayout_like(x, other, free): `x` laid out as `other` is, but for its first `free` axes."""


def unused_axes(mesh: Mesh, layout: Layout) -> tuple[str, ...]:
    return tuple(name for name in mesh.axis_names if not any(name in axes for axes in layout))


def _from_local_transpose(cotangent: Array, x: ArrayType, mesh: Mesh, layout: Layout, summed: bool) -> Any:
    # The ranks that hold copies of one value share its cotangent equally.
    copies, local = mesh.parts(unused_axes(mesh, layout)), to_local(cotangent, mesh=mesh, layout=layout)
    return [local if summed or copies == 1 else local / copies]


to_local: Primitive[Array] = _declare(
    "to_local",
    lambda x, mesh, layout: x.with_shape(size // mesh.parts(axes) for size, axes in zip(x.shape, layout)),
    transpose=lambda cotangent, x, **params: [from_local(cotangent, summed=True, **params)],
    batch=lambda operands, mapped, mesh, layout: to_local(*operands, mesh=mesh, layout=((), *layout)),
)
"""to_local(x, mesh, layout): this rank's part. The sizes divide evenly."""

from_local: Primitive[Array] = _declare(
    "from_local",
    lambda x, mesh, layout, summed: x.with_shape(n * mesh.parts(axes) for n, axes in zip(x.shape, layout)),
    transpose=_from_local_transpose,
    batch=lambda operands, mapped, layout, **params: from_local(*operands, layout=((), *layout), **params),
)
"""from_local(x, mesh, layout, summed): the array of which each rank has this part.

Along the mesh axes that the layout does not use, the parts are `summed`, or else are copies of each other.
"""
