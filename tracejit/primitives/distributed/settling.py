"""Between whole cotangents and the ranks' shares of them, inside `shard_map`.

Transposition gives each rank a share of a shared value's cotangent, and the shares add up to the whole. The
user's seeds, gradients and backward rules deal in whole ones. Which values are shared is known only once the
body is complete, so until then `settle` stands for each conversion, with the values that decide it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit.primitives import views
from tracejit.primitives.distributed.collectives import Axis, all_reduce, mesh_index
from tracejit.trace.array import Array
from tracejit.trace.contract import Traits
from tracejit.trace.errors import located
from tracejit.trace.primitive import Primitive


def converted(x: Array, axis: Axis, to: str) -> Array:
    """`x` as a "share" of itself, or as the "whole" of its shares."""
    return x / axis.size if to == "share" else all_reduce(x, mesh_index(axis=axis), axis=axis, combine="add")


def undifferentiated(x: Any, *deciders: Any, axis: Axis, to: str, backward: bool) -> Any:
    """What a `settle` that is still there computes, once nothing more will be transposed."""
    if backward:
        return x
    raise located(
        ValueError,
        "inside shard_map, a backward rule cannot itself differentiate through a collective. "
        "Write that derivative out, or pass check_vma=False.",
    )


def _jvp(primals: Sequence[Array], result: Array, tangents: Sequence[Any], **params: Any) -> Array | None:
    return None if tangents[0] is None else settle(tangents[0], *primals[1:], **params)


def _transpose(cotangent: Array, x: Any, *deciders: Array, axis: Axis, to: str, backward: bool) -> list[Any]:
    """Each conversion is its own transpose."""
    if not deciders:
        return [converted(cotangent, axis, to)]
    return [settle(cotangent, *deciders, axis=axis, to=to, backward=False), *[None] * len(deciders)]


def _batch(operands: Sequence[Array], mapped: Sequence[bool], **params: Any) -> Array:
    return settle(views.broadcast_batch(operands, mapped)[0], *operands[1:], **params)


settle: Primitive[Array] = Primitive(
    "settle",
    lambda x, *deciders, **params: x,
    undifferentiated,
    jvp=_jvp,
    transpose=_transpose,
    batch=_batch,
    weak_from=slice(1),
    traits=Traits(collective=True),
    lowering=lambda platform, *operands, **params: undifferentiated(*operands, **params),
)
"""settle(x, *deciders, axis, to, backward): `x`, or if `applies` says so, `converted(x, axis, to)`.

A `backward` one leaves `x` as it is, and converts its cotangent. One with no deciders is known to apply.
"""


def applies(to: str, differs: Sequence[bool]) -> bool:
    """Given which deciders differ: to a share if none does, to a whole if the first and another do not."""
    return not any(differs) if to == "share" else not differs[0] and not all(differs[1:])
