"""Operations across a named axis, which is an axis of a mesh or the batch of a `vmap`.

Each takes the axis's index as its last operand. That is how a `vmap` tells its own collectives from those of
an enclosing axis: it maps their index.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.primitives import reductions, views
from tracejit.primitives.distributed.layouts import needs_partition
from tracejit.primitives.elementwise import convert, like, select
from tracejit.primitives.higher_order.control import COUNTER, compile_and_run
from tracejit.primitives.views import move_axis, replaced, reshape
from tracejit.trace.array import Array
from tracejit.trace.contract import Traits, Unbatched
from tracejit.trace.errors import located
from tracejit.trace.meshes import Mesh
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import run_reference
from tracejit.trace.tracing.tracer import full, zeros
from tracejit.trace.types import ArrayType


class Axis(NamedTuple):
    name: Hashable
    size: int
    mesh: Mesh | None


_OnBatch = Callable[..., Array | Unbatched]
"""(the operands of all the axis's members, stacked) -> their results stacked, or the one that all share."""

ON_BATCH: dict[Primitive[Array], _OnBatch] = {}
"""Each collective, and what it computes when its axis is a batch."""

REDUCTIONS = {combine: primitive for primitive, combine in reductions.COMBINERS.items()}


def on_one(primitive: Primitive[Array], x: Array, **params: Any) -> Array:
    """The result on an axis of size 1."""
    y = ON_BATCH[primitive](reshape(x, shape=(1, *x.shape)), **params)
    return y.value if isinstance(y, Unbatched) else reshape(y, shape=y.shape[1:])


def _declare(
    name: str, shape: Callable[..., Any], on_batch: _OnBatch, transposed: Any, jvp: Any = None
) -> Any:
    def batch(operands: Sequence[Array], mapped: Sequence[bool], **params: Any) -> Array | Unbatched:
        if mapped[1]:
            return on_batch(views.broadcast_batch(operands, mapped)[0], **params)
        moved: dict[str, Any] = {key: params[key] + 1 for key in ("dim", "split") if key in params}
        return primitive(*operands, **{**params, **moved})

    def lowering(platform: str, x: Array, index: Array, axis: Axis, **params: Any) -> Array:
        return on_one(primitive, x, axis=axis, **params) if axis.size == 1 else needs_partition()

    def reference(*args: np.ndarray, **params: Any) -> np.ndarray:
        types = [ArrayType(x.shape, x.dtype) for x in args]
        return run_reference(stage(lambda *xs: [lowering("cpu", *xs, **params)], types), args)[0]

    def eager(own: Any, operands: Sequence[Array], params: dict[str, Any]) -> list[Array]:
        if params["axis"].size == 1:
            return own.on_numpy(operands, params)
        return compile_and_run(own, operands, params)

    primitive: Primitive[Array] = Primitive(
        name,
        lambda x, index, **params: x.with_shape(shape(x.shape, **params)),
        reference,
        jvp=jvp or (lambda primals, result, tangents, **params: primitive(tangents[0], primals[1], **params)),
        transpose=lambda cotangent, x, index, **params: [transposed(cotangent, index, **params), None],
        weak_from=slice(1),
        eager=eager,
        batch=batch,
        lowering=lowering,
        traits=Traits(collective=True),
    )
    ON_BATCH[primitive] = on_batch
    return primitive


def _reduce_jvp(
    primals: Sequence[Array], result: Array, tangents: Sequence[Array], axis: Axis, combine: str
) -> Array:
    total = lambda x: all_reduce(x, primals[1], axis=axis, combine="add")
    if combine == "add":
        return total(tangents[0])
    hit = (primals[0] == result) | (primals[0] != primals[0])  # those that tie share it
    return total(select(hit, tangents[0], like(0, result))) / total(convert(hit, dtype=result.dtype))


all_reduce: Primitive[Array] = _declare(
    "all_reduce",
    lambda shape, **params: shape,
    lambda x, axis, combine: Unbatched(REDUCTIONS[combine](x, axes=(0,))),
    lambda cotangent, index, **params: all_reduce(cotangent, index, **params),
    _reduce_jvp,
)
"""all_reduce(x, index, axis, combine), where `combine` is "add", "max" or "min"."""


def _joined(x: Array, source: int, dim: int) -> Array:
    """Axis `source` merged into the one that is `dim` without it, as its slower part."""
    x = move_axis(x, source, dim)
    return reshape(x, shape=(*x.shape[:dim], x.shape[dim] * x.shape[dim + 1], *x.shape[dim + 2 :]))


def _chunks(x: Array, dim: int, count: int) -> Array:
    """An axis cut into equal parts, which go along a new first axis."""
    return move_axis(reshape(x, shape=replaced(x.shape, dim, count, x.shape[dim] // count)), dim, 0)


all_gather: Primitive[Array] = _declare(
    "all_gather",
    lambda shape, axis, dim: replaced(shape, dim, shape[dim] * axis.size),
    lambda x, axis, dim: Unbatched(_joined(x, 0, dim)),
    lambda cotangent, index, **params: reduce_scatter(cotangent, index, **params),
)
"""all_gather(x, index, axis, dim) concatenates along `dim`."""

reduce_scatter: Primitive[Array] = _declare(
    "reduce_scatter",
    lambda shape, axis, dim: replaced(shape, dim, shape[dim] // axis.size),
    lambda x, axis, dim: _chunks(reductions.reduce_sum(x, axes=(0,)), dim, axis.size),
    lambda cotangent, index, **params: all_gather(cotangent, index, **params),
)
"""reduce_scatter(x, index, axis, dim) adds, and gives each its part of `dim`."""


def _swapped_shape(shape: tuple[int, ...], axis: Axis, split: int, dim: int) -> tuple[int, ...]:
    shape = replaced(shape, split, shape[split] // axis.size)
    return replaced(shape, dim, shape[dim] * axis.size)


all_to_all: Primitive[Array] = _declare(
    "all_to_all",
    _swapped_shape,
    lambda x, axis, split, dim: _joined(_chunks(x, split + 1, axis.size), 1, dim + 1),
    lambda cotangent, index, axis, split, dim: all_to_all(cotangent, index, axis=axis, split=dim, dim=split),
)
"""all_to_all(x, index, axis, split, dim) sends each its part of `split`, and concatenates along `dim`."""


def _permuted_batch(x: Array, axis: Axis, pairs: tuple[tuple[int, int], ...]) -> Array:
    sources = {destination: source for source, destination in pairs}
    runs: list[list[Any]] = []  # the first source, or None, and a length: a shift is then two slices
    for source in map(sources.get, range(axis.size)):
        if runs and source == (None if runs[-1][0] is None else sum(runs[-1])):
            runs[-1][1] += 1
        else:
            runs.append([source, 1])
    nothing = lambda count: zeros(x.type.with_shape((count, *x.shape[1:])))
    parts = [nothing(n) if start is None else views.slice_axis(x, 0, start, start + n) for start, n in runs]
    return views.concatenate(*parts, axis=0) if parts else x


permute: Primitive[Array] = _declare(
    "permute",
    lambda shape, **params: shape,
    _permuted_batch,
    lambda cotangent, index, axis, pairs: permute(
        cotangent, index, axis=axis, pairs=tuple(p[::-1] for p in pairs)
    ),
)
"""permute(x, index, axis, pairs) sends along each (source, destination). Whoever gets nothing has zeros."""


def _lower_index(platform: str, axis: Axis) -> Array:
    if axis.size > 1 and axis.mesh and axis.mesh.is_logical:
        raise located(
            NotImplementedError,
            "shard_map: on logical devices, a custom_vjp function of replicated values cannot be "
            "differentiated from outside. Take the derivative inside, or start the program with mpiexec.",
        )
    return full(0, (), COUNTER.dtype) if axis.size == 1 else needs_partition()


mesh_index: Primitive[Array] = Primitive(
    "mesh_index",
    lambda axis: COUNTER,
    lambda axis: np.zeros((), COUNTER.dtype) if axis.size == 1 else needs_partition(),
    lowering=_lower_index,
    traits=Traits(collective=True),
)
"""This rank's position along an axis of the mesh."""
