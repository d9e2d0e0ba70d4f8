"""The `reduction` argument that every loss has."""

from __future__ import annotations

from tracejit.numpy.arguments import require_choice
from tracejit.numpy.operands import Kind, cast
from tracejit.trace.array import Array
from tracejit.trace.errors.warnings import warn


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """The reduction that is meant. Either of PyTorch's two older flags overrides `reduction`."""
    if size_average is None and reduce is None:
        return reduction
    reduction = "mean" if size_average is None or size_average else "sum"
    reduction = reduction if reduce is None or reduce else "none"
    warn(f"size_average and reduce are deprecated. Write reduction={reduction!r}.", DeprecationWarning)
    return reduction


def reduced_loss(name: str, losses: Array, reduction: str, kind: Kind, weights: Array | None = None) -> Array:
    """The losses, their sum or their mean. With `weights`, the mean divides by their sum, not by a count."""
    require_choice(name, "reduction", reduction, ("none", "mean", "sum"))
    if reduction == "mean":
        losses = losses.mean() if weights is None else losses.sum() / weights.sum()
    return cast(losses.sum() if reduction == "sum" else losses, *kind)
