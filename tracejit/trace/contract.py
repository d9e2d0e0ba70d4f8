"""What a primitive tells the passes: the signatures of its rules, and its traits.

Every rule also gets the equation's parameters, as keywords. A primitive with several results takes and
returns a list wherever these signatures have one result, tangent or cotangent.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from tracejit.trace.array import Array

Tangent = Array | None
"""A tangent or a cotangent. None is a symbolic zero."""


class Unbatched(NamedTuple):
    """A batching rule's result that is the same for the whole batch, and has no batch axis."""

    value: Array


TypeRule = Callable[..., Any]
"""(*operand types) -> the result's ArrayType. It raises the user's error for bad operands."""
Definition = Callable[..., Array | Sequence[Array]]
"""(*operands) -> the result, written in other primitives."""


class Lowering(Protocol):
    def __call__(self, platform: str, /, *operands: Any, **params: Any) -> Array | Sequence[Array] | None:
        """The result in other primitives, for "cpu" or "gpu". None if that back end has a kernel for it."""


class JvpRule(Protocol):
    def __call__(
        self, primals: Sequence[Array], result: Any, tangents: Sequence[Any], /, *args: Any, **params: Any
    ) -> Tangent | Sequence[Tangent]:
        """The result's tangent. At least one of the operands' tangents is not zero."""


class ValueAndJvpRule(Protocol):
    def __call__(
        self, primals: Sequence[Array], tangents: Sequence[Any], /, *args: Any, **params: Any
    ) -> tuple[Array, Tangent] | tuple[Sequence[Array], Sequence[Tangent]]:
        """The result and its tangent, for a derivative that shares work with the result."""


class TransposeRule(Protocol):
    def __call__(self, cotangent: Any, /, *operands: Any, **params: Any) -> Sequence[Tangent]:
        """Each operand's cotangent. An operand that the primitive is linear in is given as its ArrayType."""


class BatchRule(Protocol):
    def __call__(
        self, operands: Sequence[Array], mapped: Sequence[bool], /, *args: Any, **params: Any
    ) -> Array | Unbatched | Sequence[Array | Unbatched]:
        """The result. It, and the operands that are `mapped`, have the batch as their first axis.

        At least one operand is mapped, so `views.batch_size(operands, mapped)` gives the batch size.
        """


Family = Literal["elementwise", "view", "reduction", "other"]


def zero_tangent(primals: Sequence[Array], result: Any, tangents: Sequence[Any], **params: Any) -> Any:
    """The derivative rule of a primitive that is constant between its jumps."""
    return [None] * len(result) if isinstance(result, list) else None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Traits:
    """Facts that let a pass handle a primitive that it has never heard of. The defaults promise nothing."""

    exact: bool = False
    """It never rounds."""
    copies: bool = False
    """Each element of the result is an element of the first operand."""
    commutative: bool = False
    sums: bool = False
    """An element of the result may be a sum of many terms."""
    core_rank: int | None = None
    """As for a generalized ufunc: the first operand's last axes that one application takes.

    The axes before those start every operand and result, and `vmap` and sharding need no rule for them.
    """
    separable: bool = False
    """It acts along its `axes` alone, and takes `in_stages` to act along a few of them at a time."""
    spectral: bool = False
    """It returns eigenvalues or singular values, and then their vectors: see `autodiff/coupling.py`."""
    collective: bool = False
    """Its result depends on the other members of a named axis, or on its place among them."""
    spans_batch: bool = False
    """Its batching rule looks across the batch, so `vmap` never runs it for one element at a time."""
    drawn_as: str | None = None
    """Its colour in pictures, where that is not its family's."""
