"""Losses that compare each element with a target of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tracejit.nn.activations import softplus
from tracejit.nn.functional.losses.reducing import chosen_reduction, reduced_loss
from tracejit.nn.functional.validation import (
    float_operands,
    in_dtype_of,
    parameter,
    require,
    require_layout,
    require_probability,
    require_shape,
)
from tracejit.numpy.arguments import require_choice
from tracejit.numpy.elementwise.arithmetic import maximum, multiply_no_nan
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, Kind, broadcasted, cast, unified
from tracejit.primitives.elementwise import exp, log, log1p, logistic, stop_gradient
from tracejit.primitives.higher_order.composite import composite
from tracejit.trace.array import Array
from tracejit.trace.errors.warnings import warn

_LEAST_VARIANCE = 1e-12
"""PyTorch's floor under `p * (1 - p)`, which keeps the slope of a cross entropy finite."""
_LEAST_LOG = -100
"""PyTorch's floor under a logarithm, which keeps a cross entropy finite."""


def _errors(name: str, input: Any, target: Any, weight: Any = None) -> tuple[Array, Array | None, Kind]:
    """`input - target`, the weight of each element, and the kind of the loss."""
    (x, y), kind = float_operands(name, input, target)
    weights = None if weight is None else parameter(name, "weight", weight, x.shape, x)
    first, second = unified(name, x, y)
    if x.shape != y.shape:
        warn(
            f"{name}: the target size {y.shape} differs from the input size {x.shape}, so they broadcast "
            f"to {first.shape}. That is rarely what is meant: give both the same shape."
        )
    return first - second, None if weights is None else broadcasted(name, weights, first.shape), kind


def _weighted(name: str, losses: Array, weight: Any) -> Array:
    if weight is None:
        return losses
    return losses * broadcasted(name, in_dtype_of(name, weight, losses), losses.shape)


def l1_loss(
    input: ArrayLike,
    target: ArrayLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: ArrayLike | None = None,
) -> Array:
    """`|input - target|`. With `weight`, the mean is a weighted one."""
    errors, weights, kind = _errors("l1_loss", input, target, weight)
    losses = _weighted("l1_loss", abs(errors), weights)
    return reduced_loss("l1_loss", losses, chosen_reduction(size_average, reduce, reduction), kind, weights)


def mse_loss(
    input: ArrayLike,
    target: ArrayLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: ArrayLike | None = None,
) -> Array:
    """`(input - target) ** 2`. With `weight`, the mean is a weighted one."""
    errors, weights, kind = _errors("mse_loss", input, target, weight)
    losses = _weighted("mse_loss", errors * errors, weights)
    return reduced_loss("mse_loss", losses, chosen_reduction(size_average, reduce, reduction), kind, weights)


def smooth_l1_loss(
    input: ArrayLike,
    target: ArrayLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Array:
    """`|input - target| - beta / 2`, rounded off by a parabola where the error is less than `beta`."""
    name = "smooth_l1_loss"
    require(beta >= 0, beta, f"{name}: expected beta to be at least 0, but got {{}}.")
    errors, _, kind = _errors(name, input, target)
    losses = where(abs(errors) < beta, 0.5 * errors * errors / beta, abs(errors) - 0.5 * beta)
    return reduced_loss(name, losses, chosen_reduction(size_average, reduce, reduction), kind)


def huber_loss(
    input: ArrayLike,
    target: ArrayLike,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: ArrayLike | None = None,
) -> Array:
    """Half the squared error up to `delta`, and a straight line beyond. The mean divides by the count."""
    name = "huber_loss"
    require(delta > 0, delta, f"{name}: expected delta to be positive, but got {{}}.")
    errors, weights, kind = _errors(name, input, target, weight)
    losses = where(abs(errors) < delta, 0.5 * errors * errors, (abs(errors) - 0.5 * delta) * delta)
    return reduced_loss(name, _weighted(name, losses, weights), reduction, kind)


def poisson_nll_loss(
    input: ArrayLike,
    target: ArrayLike,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Array:
    """The negative log-likelihood of the counts `target`, given rates or their logarithms.

    `full` adds Stirling's approximation of `log(target!)`.
    """
    name = "poisson_nll_loss"
    operands, kind = float_operands(name, input, target)
    x, counts = unified(name, *operands)
    rates, logarithms = (exp(x), x) if log_input else (x, log(x + eps))
    losses = rates - where(rates == math.inf, 0, multiply_no_nan(logarithms, counts))
    if full:
        losses = losses + where(counts > 1, counts * log(counts) - counts + 0.5 * log(math.tau * counts), 0)
    return reduced_loss(name, losses, chosen_reduction(size_average, reduce, reduction), kind)


def gaussian_nll_loss(
    input: ArrayLike,
    target: ArrayLike,
    var: ArrayLike,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Array:
    """`(log(var) + (input - target) ** 2 / var) / 2`, and with `full` the constant `log(2 pi) / 2` too.

    `var` is a number, or has the input's shape with some sizes of 1 or without the last axis. One below
    `eps` is raised to it, and keeps its derivative.
    """
    name = "gaussian_nll_loss"
    (x, y, variance), kind = float_operands(name, input, target, var)
    require(variance >= 0, variance, f"{name}: expected var to be at least 0, but got {{}}.")
    if x.ndim and variance.shape == x.shape[:-1]:
        variance = variance[..., None]
    fits = variance.ndim in (0, x.ndim) and all(n in (1, size) for n, size in zip(variance.shape, x.shape))
    require_layout(
        name, "var", variance, fits, f"{x.shape}, or that with sizes of 1 or without its last axis"
    )
    variance = where(variance < eps, variance - stop_gradient(variance) + eps, variance)
    x, y, variance = unified(name, x, y, variance)
    losses = 0.5 * (log(variance) + (x - y) * ((x - y) / variance))
    return reduced_loss(name, losses + 0.5 * math.log(math.tau) if full else losses, reduction, kind)


def kl_div(
    input: ArrayLike,
    target: ArrayLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Array:
    """`target * (log(target) - input)`, for log-probabilities `input`.

    "batchmean" divides the sum by the size of the first axis, and so gives the mean divergence of a batch.
    """
    name, reduction = "kl_div", chosen_reduction(size_average, reduce, reduction)
    require_choice(name, "reduction", reduction, ("none", "mean", "sum", "batchmean"))
    operands, kind = float_operands(name, input, target)
    x, y = unified(name, *operands)
    shares, logarithms = (exp(y), y) if log_target else (y, where(y == 0, 0, log(y)))
    # A class that the target rules out adds nothing, even where the input rules it out too.
    ruled_out = (shares == 0) & ((x == -math.inf) | (logarithms == -math.inf)) & (x == x)
    losses = where(ruled_out, 0, shares * (logarithms - x))
    if reduction == "batchmean":
        return cast(losses.sum() / math.prod(operands[0].shape[:1]), *kind)
    return reduced_loss(name, losses, reduction, kind)


def _limited_logs(p: Array) -> tuple[Array, Array]:
    return maximum(log(p), _LEAST_LOG), maximum(log1p(-p), _LEAST_LOG)


def _entropy_curvature(primals: Sequence[Array], result: Array, tangents: Sequence[Array]) -> Array:
    # The second derivative as a sum of two positive terms. The quotient rule would cancel.
    p, y = primals
    variance = p * (1 - p)
    curvature = where(variance < _LEAST_VARIANCE, 1 / _LEAST_VARIANCE, y / p / p + (1 - y) / (1 - p) ** 2)
    return tangents[0] * curvature - tangents[1] / maximum(variance, _LEAST_VARIANCE)


@composite("binary_cross_entropy_slope", _entropy_curvature)
def _entropy_slope(p: Array, y: Array) -> Array:
    return (p - y) / maximum(p * (1 - p), _LEAST_VARIANCE)


def _entropy_tangent(primals: Sequence[Array], result: Array, tangents: Sequence[Array]) -> Array:
    (p, y), (yes, no) = primals, _limited_logs(primals[0])
    return tangents[0] * _entropy_slope(p, y) + tangents[1] * (no - yes)


@composite("binary_cross_entropy", _entropy_tangent)
def _entropy(p: Array, y: Array) -> Array:
    yes, no = _limited_logs(p)
    return (y - 1) * no - y * yes


def binary_cross_entropy(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Array:
    """The cross entropy of probabilities. Logarithms stop at -100 and slopes at 1e12, so both are finite."""
    name = "binary_cross_entropy"
    (p, y), kind = float_operands(name, input, target)
    require_shape(name, "target", y, p.shape, "like the input")
    require_probability(name, "every input", p)
    require_probability(name, "every target", y)
    return reduced_loss(
        name, _weighted(name, _entropy(p, y), weight), chosen_reduction(size_average, reduce, reduction), kind
    )


def _logit_tangent(primals: Sequence[Array], result: Array, tangents: Sequence[Array]) -> Array:
    (x, yes, no), (dx, dyes, dno) = primals, tangents
    return dx * (no * logistic(x) - yes * logistic(-x)) + dyes * softplus(-x) + dno * softplus(x)


@composite("logit_entropy", _logit_tangent)
def logit_entropy(x: Array, yes: Array, no: Array) -> Array:
    """`-yes * log(sigmoid(x)) - no * log(sigmoid(-x))`, as a sum of terms that cannot cancel."""
    weight = where(x > 0, no, -yes)
    return (yes + no) * log1p(exp(-abs(x))) + where((abs(x) == math.inf) & (weight == 0), 0, weight * x)


def binary_cross_entropy_with_logits(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: ArrayLike | None = None,
) -> Array:
    """`binary_cross_entropy` of `sigmoid(input)`, at any magnitude. `pos_weight` scales the positive term."""
    name = "binary_cross_entropy_with_logits"
    (x, y), kind = float_operands(name, input, target)
    require_shape(name, "target", y, x.shape, "like the input")
    losses = _weighted(name, logit_entropy(x, _weighted(name, y, pos_weight), 1 - y), weight)
    return reduced_loss(name, losses, chosen_reduction(size_average, reduce, reduction), kind)
