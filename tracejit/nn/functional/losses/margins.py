"""Losses that ask for a margin between pairs or triplets. Their targets are 1 and -1."""

from __future__ import annotations

from collections.abc import Callable

from tracejit.nn.activations import softplus
from tracejit.nn.functional.distances import distance, scaled_norm
from tracejit.nn.functional.losses.reducing import chosen_reduction, reduced_loss
from tracejit.nn.functional.validation import float_operands, in_dtype_of, require, require_layout
from tracejit.numpy.elementwise.arithmetic import minimum
from tracejit.numpy.elementwise.elementary import hypot
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, broadcasted, cast, unified
from tracejit.trace.array import Array
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.errors import located

_NORM_FLOOR = 1e-6
"""PyTorch adds the square of this to a squared norm, so that a zero vector has a cosine."""


def _hinge(x: Array) -> Array:
    """`max(x, 0)`, with a slope of 1 at 0."""
    return where(x < 0, 0, x)


def _require_equal_ranks(name: str, **operands: Array) -> None:
    if len({x.ndim for x in operands.values()}) > 1:
        shapes = ", ".join(f"{role} {x.shape}" for role, x in operands.items())
        raise located(ValueError, f"{name}: expected equal numbers of axes, but got {shapes}.")


def soft_margin_loss(
    input: ArrayLike,
    target: ArrayLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Array:
    """`log(1 + exp(-target * input))`, with no overflow on the way."""
    name = "soft_margin_loss"
    (x, y), kind = float_operands(name, input, target)
    losses = softplus(-x * broadcasted(name, y, x.shape))
    return reduced_loss(name, losses, chosen_reduction(size_average, reduce, reduction), kind)


def hinge_embedding_loss(
    input: ArrayLike,
    target: ArrayLike,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Array:
    """`input` where the target is 1, and `max(0, margin - input)` where it is -1."""
    name = "hinge_embedding_loss"
    (x,), kind = float_operands(name, input)
    x, y = unified(name, x, in_dtype_of(name, target, x))
    losses = where(y != -1, x, 0) + where(y != 1, _hinge(margin - x), 0)
    return reduced_loss(name, losses, chosen_reduction(size_average, reduce, reduction), kind)


def margin_ranking_loss(
    input1: ArrayLike,
    input2: ArrayLike,
    target: ArrayLike,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Array:
    """`max(0, margin - target * (input1 - input2))`."""
    name = "margin_ranking_loss"
    (first, second, y), kind = float_operands(name, input1, input2, target)
    _require_equal_ranks(name, input1=first, input2=second, target=y)
    first, second, y = unified(name, first, second, y)
    return reduced_loss(
        name, _hinge(margin - y * (first - second)), chosen_reduction(size_average, reduce, reduction), kind
    )


def cosine_embedding_loss(
    input1: ArrayLike,
    input2: ArrayLike,
    target: ArrayLike,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Array:
    """For the cosine between two rows: `1 - cos` where the target is 1, and `max(0, cos - margin)` at -1."""
    name = "cosine_embedding_loss"
    (first, second), kind = float_operands(name, input1, input2)
    y = in_dtype_of(name, target, first)
    require_layout(name, "target", y, y.ndim < 2, "(N,) or ()")
    for role, x in (("input1", first), ("input2", second)):
        require_layout(name, role, x, x.ndim == y.ndim + 1, "(N, features)" if y.ndim else "(features,)")
    first, second = unified(name, first, second)

    def direction(x: Array) -> Array:
        norm, factor = scaled_norm(x, (x.ndim - 1,))
        return x / hypot(norm, _NORM_FLOOR * factor) * factor

    cosine, y = unified(name, (direction(first) * direction(second)).sum(-1), y)
    losses = where(y == 1, 1 - cosine, where(y == -1, _hinge(cosine - margin), 0))
    return reduced_loss(name, losses, chosen_reduction(size_average, reduce, reduction), kind)


def _triplet_losses(
    name: str, operands: list[Array], measure: Callable[[Array, Array], Array], margin: float, swap: bool
) -> Array:
    require(margin > 0, margin, f"{name}: expected margin to be positive, but got {{}}.")
    centre, like, unlike = operands
    _require_equal_ranks(name, anchor=centre, positive=like, negative=unlike)
    far = minimum(measure(centre, unlike), measure(like, unlike)) if swap else measure(centre, unlike)
    near, far = unified(name, measure(centre, like), far)
    return _hinge(near + margin - far)


def triplet_margin_loss(
    anchor: ArrayLike,
    positive: ArrayLike,
    negative: ArrayLike,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Array:
    """`max(0, margin + d(anchor, positive) - d(anchor, negative))`, where d is `pairwise_distance`.

    With `swap`, the negative's distance is taken from the nearer of the other two.
    """
    name, reduction = "triplet_margin_loss", chosen_reduction(size_average, reduce, reduction)
    operands, kind = float_operands(name, anchor, positive, negative)
    losses = _triplet_losses(name, operands, lambda x, y: distance(name, x, y, p, eps), margin, swap)
    return reduced_loss(name, losses, reduction, kind)


@takes_callbacks("distance_function")
def triplet_margin_with_distance_loss(
    anchor: ArrayLike,
    positive: ArrayLike,
    negative: ArrayLike,
    *,
    distance_function: Callable[[Array, Array], ArrayLike] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Array:
    """`triplet_margin_loss` with any function as the distance. The default is `pairwise_distance`."""
    name = "triplet_margin_with_distance_loss"
    if distance_function is not None and not callable(distance_function):
        raise located(
            TypeError, f"{name}: expected a function as distance_function, but got {distance_function!r}."
        )
    operands, kind = float_operands(name, anchor, positive, negative)

    def measure(x: Array, y: Array) -> Array:
        if distance_function is None:
            return distance(name, x, y, 2, 1e-6)
        return in_dtype_of(name, distance_function(cast(x, *kind), cast(y, *kind)), x)

    return reduced_loss(name, _triplet_losses(name, operands, measure, margin, swap), reduction, kind)
