"""Checking what the spatial layers share: a batch axis that may be absent, and settings for each axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracejit.lax.sliding import Sliding, span
from tracejit.nn.functional.validation import require_layout
from tracejit.numpy.arguments import static_ints
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.types import Shape

Sizes = int | Sequence[int]


def named(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """One of a family of functions that differ only in their number of spatial axes."""
    function.__name__ = function.__qualname__ = name
    return function


def require_channels_first(name: str, x: Array, rank: int) -> None:
    """`x` must be [N, C, *spatial] or [C, *spatial], with `rank` spatial axes that are not empty."""
    axes = ("L", "H, W", "D, H, W")[rank - 1]
    fits = x.ndim in (rank + 1, rank + 2) and 0 not in x.shape[-rank:]
    require_layout(name, "an input", x, fits, f"(N, C, {axes}) or (C, {axes}), with {axes} above 0")


def per_axis(name: str, role: str, given: Any, rank: int, least: int = 1) -> Shape:
    """An integer for each of `rank` axes. One integer serves them all."""
    values = static_ints(name, given, role)
    if len(values) not in (1, rank) or min(values) < least:
        count = "an integer" if rank == 1 else f"one integer or {rank}, each"
        raise located(
            ValueError, f"{name}: expected {role} to be {count} of at least {least}, but got {given}."
        )
    return values * (rank // len(values))


def sliding(
    name: str, shape: Shape, rank: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any
) -> Sliding:
    """Windows over the last `rank` axes, from a layer's arguments."""
    return Sliding(
        tuple(range(len(shape) - rank, len(shape))),
        per_axis(name, "kernel_size", kernel_size, rank),
        per_axis(name, "stride", stride, rank),
        tuple((amount, amount) for amount in per_axis(name, "padding", padding, rank, 0)),
        per_axis(name, "dilation", dilation, rank),
        (1,) * rank,
    )


def window_counts(name: str, shape: Shape, over: Sliding) -> Shape:
    """How many windows fit along each of their axes. At least one must."""
    counts = over.counts(shape)[over.axes[0] :]
    if 0 in counts:
        padded = tuple(shape[axis] + sum(ends) for axis, ends in zip(over.axes, over.padding))
        raise located(
            ValueError,
            f"{name}: the kernel covers {tuple(map(span, over.sizes, over.dilations))}, which does not fit "
            f"in the padded size {padded}. Use more padding or a smaller kernel.",
        )
    return counts
