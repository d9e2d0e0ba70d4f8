"""Losses that compare a score for each class with the right classes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tracejit.nn.activations import relu
from tracejit.nn.functional.losses.reducing import chosen_reduction, reduced_loss
from tracejit.nn.functional.losses.regression import logit_entropy
from tracejit.nn.functional.projections import project
from tracejit.nn.functional.validation import (
    float_operands,
    in_dtype_of,
    indices,
    is_zero,
    require_classes,
    require_layout,
    require_probability,
    require_shape,
)
from tracejit.numpy.arguments import require_choice
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.indexing.selection import take_along_axis
from tracejit.numpy.manipulation.shapes import expand_dims
from tracejit.numpy.operands import ArrayLike, Kind, cast, cast_like, kind_of, unified
from tracejit.numpy.sort_primitives.declarations import narrow_iota
from tracejit.primitives.elementwise import exp, expm1, log1p
from tracejit.primitives.higher_order.composite import composite
from tracejit.primitives.views import reshaped
from tracejit.scipy.special.log_sum_exp import log_softmax, softmax, softmax_tangent
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located


def _class_weights(name: str, weight: Any, x: Array, axis: int) -> Array | None:
    """The weight of each class, shaped to broadcast against `x`."""
    if weight is None:
        return None
    weights, classes = in_dtype_of(name, weight, x), x.shape[axis]
    if weights.shape != (classes,):
        raise located(
            ValueError, f"{name}: input has {classes} classes but weight has shape {weights.shape}."
        )
    return reshaped(weights, [classes if n == axis else 1 for n in range(x.ndim)])


def _scores(name: str, input: Any, weight: Any) -> tuple[Array, int, Array | None, Kind]:
    """The input, its axis of classes, their weights, and the kind of the loss."""
    (x,), kind = float_operands(name, input)
    axis = min(x.ndim - 1, 1)
    require_layout(name, "input", x, x.ndim > 0 and x.shape[axis] > 0, "(classes,) or (N, classes, ...)")
    return x, axis, _class_weights(name, weight, x, axis), kind


def _labels(name: str, target: Any, x: Array, axis: int, ignore_index: int) -> tuple[Array, Array]:
    """The class index of each sample of `x`, and whether it counts, which `ignore_index` does not."""
    labels = indices(name, "class indices", target)
    if x.ndim == 1 and labels.shape == (1,):
        labels = labels[0]
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    require_shape(name, "class indices", labels, shape, f"for an input of shape {x.shape}")
    ignored = labels == ignore_index
    require_classes(name, labels, x.shape[axis], ignored)
    return labels, ~ignored


def _at_labels(x: Array, labels: Array, axis: int) -> Array:
    """Each sample's element at its label. An ignored label reads an arbitrary one."""
    index = reshaped(labels, (*labels.shape[:axis], 1, *labels.shape[axis:]))
    return reshaped(take_along_axis(x, index, axis, mode="clip", wrap_negative_indices=False), labels.shape)


def _over_labels(
    name: str, losses: Array, shares: Array | None, counted: Array, reduction: str, kind: Kind
) -> Array:
    total = cast_like(counted, losses) if shares is None else where(counted, shares, 0)
    return reduced_loss(name, where(counted, losses, 0), reduction, kind, total)


def nll_loss(
    input: ArrayLike,
    target: Any,
    weight: ArrayLike | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Array:
    """Minus the log-probability of each target class, for an input of shape (C,) or (N, C, ...).

    The mean is weighted by the targets' `weight`, and leaves out those equal to `ignore_index`.
    """
    name = "nll_loss"
    x, axis, weights, kind = _scores(name, input, weight)
    labels, counted = _labels(name, target, x, axis, ignore_index)
    losses = -_at_labels(x, labels, axis)
    shares = None if weights is None else _at_labels(weights, labels, axis)
    losses = losses if shares is None else losses * shares
    return _over_labels(
        name, losses, shares, counted, chosen_reduction(size_average, reduce, reduction), kind
    )


def _split_at_label(x: Array, labels: Array, axis: int) -> tuple[Array, Array, Array]:
    """A mask of the labels, their logits, and the exponentials of the other logits; all less the maximum."""
    # Indices that are no wider than the logits keep SIMD vectors full.
    classes = narrow_iota(x, axis)
    is_label = classes == expand_dims(cast(labels, classes.dtype), axis)
    peak = x.max(axis, keepdims=True)
    return is_label, _at_labels(x, labels, axis) - peak.squeeze(axis), where(is_label, 0, exp(x - peak))


def _label_entropy_curvature(
    primals: Sequence[Array], result: Array, tangents: Sequence[Array], axis: int
) -> Array:
    return softmax_tangent(primals, softmax(primals[0], axis), tangents, (axis,))


@composite("cross_entropy_slope", _label_entropy_curvature)
def _label_entropy_slope(x: Array, labels: Array, axis: int) -> Array:
    """`softmax(x)`, less 1 at the labels. There it is minus the sum of the others, which does not cancel."""
    is_label, own, others = _split_at_label(x, labels, axis)
    rest = others.sum(axis, keepdims=True)
    return where(is_label, -rest, others) * (1 / (rest + exp(expand_dims(own, axis))))


def _label_entropy_tangent(
    primals: Sequence[Array], result: Array, tangents: Sequence[Array], axis: int
) -> Array:
    return (_label_entropy_slope(*primals, axis=axis) * tangents[0]).sum(axis)


@composite("cross_entropy", _label_entropy_tangent)
def _label_entropy(x: Array, labels: Array, axis: int) -> Array:
    """Minus each sample's `log_softmax` at its label, with no other log-probability stored."""
    _, own, others = _split_at_label(x, labels, axis)
    return log1p(others.sum(axis) + expm1(own)) - own


def cross_entropy(
    input: ArrayLike,
    target: Any,
    weight: ArrayLike | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """`nll_loss` of the `log_softmax` of logits of shape (C,) or (N, C, ...).

    `target` holds class indices, or probabilities in the shape of the input. `label_smoothing` is the
    share of it that is spread evenly over the classes.
    """
    reduction = chosen_reduction(size_average, reduce, reduction)
    return _cross_entropy("cross_entropy", input, target, weight, ignore_index, reduction, label_smoothing)


def linear_cross_entropy(
    input: ArrayLike,
    linear_weight: ArrayLike,
    target: Any,
    *,
    linear_bias: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
) -> Array:
    """`cross_entropy` of the logits that a weight of shape (C, ..., features) makes of (N, features).

    N may be absent if the weight is a matrix. The logits are computed whole, so `options` has no effect.
    """
    name = "linear_cross_entropy"
    x, w = to_array(input, name, borrow=True), to_array(linear_weight, name, borrow=True)
    require_layout(name, "linear_weight", w, w.ndim >= 2, "(classes, ..., features)")
    require_layout(name, "input", x, x.ndim == 2 or (x.ndim, w.ndim) == (1, 2), "(N, features)")
    outputs, bias = math.prod(w.shape[:-1]), None
    if linear_bias is not None:
        bias = to_array(linear_bias, name, borrow=True)
        require_shape(name, "linear_bias", bias, w.shape[:-1], f"for a linear_weight of shape {w.shape}")
        bias = reshaped(bias, (outputs,))
    logits = project(name, "input", x, reshaped(w, (outputs, w.shape[-1])), bias)
    logits, ignored = (
        reshaped(logits, x.shape[:-1] + w.shape[:-1]),
        -100 if ignore_index is None else ignore_index,
    )
    return _cross_entropy(name, logits, target, weight, ignored, reduction, label_smoothing)


def _cross_entropy(
    name: str, input: Any, target: Any, weight: Any, ignore_index: int, reduction: str, label_smoothing: float
) -> Array:
    x, axis, weights, kind = _scores(name, input, weight)
    require_probability(name, "label_smoothing", label_smoothing)
    smooth, classes = not is_zero(label_smoothing), x.shape[axis]
    if getattr(target, "shape", None) == x.shape and kind_of(name, target)[0] in dtypes.FLOATING:
        if ignore_index >= 0:
            raise located(ValueError, f"{name}: ignore_index needs class indices, but got probabilities.")
        wanted = in_dtype_of(name, target, x)
        wanted = wanted * (1 - label_smoothing) + label_smoothing / classes if smooth else wanted
        wanted = wanted if weights is None else wanted * weights
        each = -log_softmax(x, axis)
        # A class that both the input and the target rule out adds nothing.
        losses = where((wanted == 0) & (each == math.inf), 0, wanted * each)
        return reduced_loss(name, losses.sum(axis), reduction, kind)
    labels, counted = _labels(name, target, x, axis, ignore_index)
    losses = _label_entropy(x, labels.clip(0, classes - 1), axis=axis)
    shares = None if weights is None else _at_labels(weights, labels, axis)
    losses = losses if shares is None else losses * shares
    if smooth:
        each = -log_softmax(x, axis)
        even = (each if weights is None else each * weights).mean(axis)
        losses = losses * (1 - label_smoothing) + even * label_smoothing
    return _over_labels(name, losses, shares, counted, reduction, kind)


def _rows(name: str, input: Any) -> tuple[Array, Kind]:
    (x,), kind = float_operands(name, input)
    require_layout(name, "input", x, x.ndim <= 2 and x.shape[-1:] != (0,), "(classes,) or (N, classes)")
    return reshaped(x, x.shape or (1,)), kind


def multi_margin_loss(
    input: ArrayLike,
    target: Any,
    p: int = 1,
    margin: float = 1.0,
    weight: ArrayLike | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Array:
    """`max(0, margin - input[target] + input[i]) ** p`, summed over the other classes i and divided by C."""
    name = "multi_margin_loss"
    require_choice(name, "p", p, (1, 2))
    (x, kind), given = _rows(name, input), indices(name, "class indices", target)
    axis, classes = x.ndim - 1, x.shape[-1]
    labels = reshaped(given, x.shape[:-1]) if given.size * classes == x.size and given.ndim < 2 else given
    require_shape(name, "class indices", labels, x.shape[:-1], f"for an input of shape {x.shape}")
    require_classes(name, labels, classes)
    gaps = relu(x - _at_labels(x, labels, axis)[..., None] + margin)
    losses = where(positions(classes) == labels[..., None], 0, gaps if p == 1 else gaps * gaps).mean(-1)
    if (weights := _class_weights(name, weight, x, axis)) is not None:
        losses = losses * _at_labels(weights, labels, axis)
    return reduced_loss(
        name, reshaped(losses, given.shape), chosen_reduction(size_average, reduce, reduction), kind
    )


def multilabel_margin_loss(
    input: ArrayLike,
    target: Any,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Array:
    """`max(0, 1 - input[j] + input[i])`, summed over right classes j and wrong ones i and divided by C.

    A row of `target` lists the right classes, and ends at its first -1.
    """
    name = "multilabel_margin_loss"
    (x, kind), labels = _rows(name, input), indices(name, "class indices", target)
    labels, classes = reshaped(labels, labels.shape or (1,)), x.shape[-1]
    require_shape(name, "target", labels, x.shape, "like the input")
    require_classes(name, labels, classes, labels == -1)
    listed = ((labels < 0).cumsum(-1) == 0)[..., None]
    right = (listed & (labels[..., None] == positions(classes))).any(-2, keepdims=True)
    gaps = relu(1 - take_along_axis(x, labels, -1, mode="clip")[..., None] + x[..., None, :])
    losses = where(listed & ~right, gaps, 0).sum((-2, -1)) / classes
    return reduced_loss(name, losses, chosen_reduction(size_average, reduce, reduction), kind)


def multilabel_soft_margin_loss(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Array:
    """`binary_cross_entropy_with_logits`, averaged over the classes along the last axis."""
    name = "multilabel_soft_margin_loss"
    (x, y), kind = float_operands(name, input, target)
    require_layout(name, "input", x, x.ndim > 0, "(..., classes)")
    x, y, weights = unified(name, x, y, in_dtype_of(name, 1 if weight is None else weight, x))
    losses = (logit_entropy(x, y, 1 - y) * weights).mean(-1)
    return reduced_loss(name, losses, chosen_reduction(size_average, reduce, reduction), kind)
