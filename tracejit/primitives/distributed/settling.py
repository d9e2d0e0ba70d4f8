"""The cotangents of replicated values inside `shard_map`, which each rank holds only as a partial sum.

A value is replicated if it is the same on every rank along an axis. Transposition leaves each rank a partial
sum of such a value's cotangent, a "share", and the ranks' shares add up to the "whole". Users expect the
whole: in the cotangents that they pass to a VJP, in gradients, and in their backward rules. So on the way in
a cotangent is divided by the number of ranks, and on the way out the shares are summed with `all_reduce`.

A value that differs between ranks needs neither conversion, and which values do is known only once the body
has been traced. Until then `settle` marks each place where one may be needed. Its further operands, the
*deciders*, are the values whose replication decides that. `transforms/partition/variation.py` resolves it.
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
    """This rank's "share" of a whole cotangent, or the "whole" from every rank's share."""
    return x / axis.size if to == "share" else all_reduce(x, mesh_index(axis=axis), axis=axis, combine="add")


def undifferentiated(x: Any, *deciders: Any, axis: Axis, to: str, backward: bool) -> Any:
    """The value of a `settle` that differentiation left behind. A `backward` one only affects cotangents."""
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
    """Dividing by the number of ranks is its own transpose, and so is `all_reduce`."""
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
    """Whether a conversion is needed, given which deciders differ between ranks.

    A cotangent going in becomes a share if every decider is replicated. For one coming out, the first decider
    is the argument, and the others are the results. It is a share if the argument is replicated, and so is
    one of the results.
    """
    return not any(differs) if to == "share" else not differs[0] and not all(differs[1:])
