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


def refuse_undecided(*operands: Any, **params: Any) -> Any:
    raise located(
        ValueError,
        "inside shard_map, tracejit cannot tell here which values of a derivative differ between ranks, "
        "as in the function of a linear solve. Write that derivative out, or pass check_vma=False.",
    )


def _jvp(primals: Sequence[Array], result: Array, tangents: Sequence[Any], **params: Any) -> Array | None:
    return None if tangents[0] is None else settle(tangents[0], *primals[1:], **params)


def _transpose(cotangent: Array, x: Any, *deciders: Array, **params: Any) -> list[Any]:
    """Dividing by the number of ranks is its own transpose, and so is `all_reduce`."""
    return [settle(cotangent, *deciders, **params), *[None] * len(deciders)]


def _batch(operands: Sequence[Array], mapped: Sequence[bool], **params: Any) -> Array:
    return settle(views.broadcast_batch(operands, mapped)[0], *operands[1:], **params)


settle: Primitive[Array] = Primitive(
    "settle",
    lambda x, *deciders, **params: x,
    refuse_undecided,
    jvp=_jvp,
    transpose=_transpose,
    batch=_batch,
    weak_from=slice(1),
    traits=Traits(collective=True),
    lowering=refuse_undecided,
)
"""settle(x, *deciders, axis, to, replicated, one_differs): `x`, `converted` if that `applies`."""


def applies(differs: Sequence[bool], replicated: int, one_differs: bool) -> bool:
    """Whether a conversion is needed, given which deciders differ between ranks.

    The first `replicated` deciders must be replicated. If more follow, one of them must differ if
    `one_differs`, and be replicated if not.
    """
    own, others = differs[:replicated], differs[replicated:]
    return not any(own) and (not others or one_differs in others)


def as_share(
    cotangent: Array, primal: Array, axis: Axis, results: Sequence[Array] = (), one_differs: bool = False
) -> Array:
    """A user's cotangent, divided among the ranks if it and its primal are replicated."""
    return settle(
        cotangent, primal, cotangent, *results, axis=axis, to="share", replicated=2, one_differs=one_differs
    )


def as_whole(
    cotangent: Array, primal: Array, axis: Axis, results: Sequence[Array] = (), one_differs: bool = False
) -> Array:
    """A cotangent for the user, summed over the ranks if its primal is replicated."""
    return settle(cotangent, primal, *results, axis=axis, to="whole", replicated=1, one_differs=one_differs)
