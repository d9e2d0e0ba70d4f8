"""Marking the values that a `checkpoint` keeps."""

from __future__ import annotations

from tracejit.trace.array import Array
from tracejit.trace.contract import Traits
from tracejit.trace.primitive import Primitive

label: Primitive[Array] = Primitive(
    "label",
    lambda x, name: x,
    definition=lambda x, name: x,
    traits=Traits(exact=True, core_rank=0),
    jvp=lambda primals, result, tangents, name: tangents[0],
)
"""label(x, name) is `x`, under a name for a policy to pick. With a name of None, one has picked it."""
