"""SGD, Adam and AdamW, each a chain of small transformations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import tracejit.numpy as tnp
from tracejit import tree
from tracejit.numpy.linalg.stacks import squared_magnitude
from tracejit.numpy.operands import widened
from tracejit.optim.transformations import (
    GradientTransformation,
    chain,
    converted_like,
    map_leaves,
    require_not_negative,
    stateless,
    transformation,
)
from tracejit.runtime.storable import stored_as
from tracejit.trace.array import Array
from tracejit.trace.boundary import call_user
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import is_tracer


@stored_as("momentum state")
class TraceState(NamedTuple):
    trace: Any


@stored_as("adam state")
class ScaleByAdamState(NamedTuple):
    count: Array  # type: ignore[assignment]
    mu: Any
    nu: Any


@stored_as("schedule state")
class ScaleByScheduleState(NamedTuple):
    count: Array  # type: ignore[assignment]


def _incremented(count: Array) -> Array:
    """`count + 1`, which stops at the largest int32 rather than wrap around."""
    return tnp.minimum(count, np.iinfo(np.int32).max - 1) + 1


def _in_dtype(values: Any, dtype: Any) -> Any:
    return values if dtype is None else tree.map(lambda x: x.astype(dtype), values)


def _zeros(name: str, params: Any, dtype: Any = None) -> Any:
    """Running sums for the parameters. In half precision they would stall, and their squares underflow."""
    return _in_dtype(map_leaves(name, lambda x: tnp.zeros_like(widened(x)), params=params), dtype)


def _with_rate(rate: Any, change: Callable[[Any, Any, Any], Any]) -> GradientTransformation:
    """The transformation `change(updates, params, size)`. The size is `rate`, or a schedule's value."""
    if not callable(rate):
        return stateless(lambda updates, params: change(updates, params, rate))

    def update(updates: Any, state: ScaleByScheduleState, params: Any = None) -> tuple[Any, Any]:
        size = call_user(rate, state.count)
        return change(updates, params, size), ScaleByScheduleState(_incremented(state.count))

    return transformation(lambda params: ScaleByScheduleState(tnp.zeros((), np.int32)), update)


def _descend(name: str, rate: Any) -> GradientTransformation:
    """Multiply by minus the learning rate, which is a number or a schedule."""

    def scaled(updates: Any, params: Any, size: Any) -> Any:
        return map_leaves(
            name, lambda x: converted_like(widened(x) * converted_like(-size, widened(x)), x), updates=updates
        )

    return _with_rate(rate, scaled)


def sgd(
    learning_rate: Any, momentum: Any = None, nesterov: bool = False, accumulator_dtype: Any = None
) -> GradientTransformation:
    """Gradient descent, with a running sum of the gradients that decays by `momentum` if that is given."""
    if momentum is None:
        return chain(stateless(lambda updates, params: updates), _descend("sgd", learning_rate))
    accumulate = functools.partial(map_leaves, "sgd", lambda x, total: widened(x) + momentum * total)

    def update(updates: Any, state: TraceState, params: Any = None) -> tuple[Any, Any]:
        totals = accumulate(updates=updates, state=state.trace)
        updates = accumulate(updates=updates, state=totals) if nesterov else totals
        return updates, TraceState(_in_dtype(totals, accumulator_dtype))

    init = lambda params: TraceState(_zeros("sgd", params, accumulator_dtype))
    return chain(transformation(init, update), _descend("sgd", learning_rate))


def _unbiased(averages: Any, decay: Any, count: Array) -> Any:
    """Averages that began at zero, divided by the weight that `count` steps have given them."""

    @functools.cache
    def weight(dtype: np.dtype) -> Array:  # 1 - decay**count, in a form that does not cancel
        return -tnp.expm1(count.astype(dtype) * tnp.log(decay))

    return tree.map(lambda x: converted_like(x / weight(widened(x).real.dtype), x), averages)


def _adam_direction(
    name: str, b1: Any, b2: Any, eps: Any, eps_root: Any, mu_dtype: Any, nesterov: bool
) -> GradientTransformation:
    require_not_negative(name, eps=eps, eps_root=eps_root)
    for option, decay in (("b1", b1), ("b2", b2)):
        if not is_tracer(decay) and not 0 <= decay < 1:
            raise located(ValueError, f"{name}: {option} must be at least 0 and less than 1, but is {decay}.")

    def init(params: Any) -> ScaleByAdamState:
        return ScaleByAdamState(tnp.zeros((), np.int32), _zeros(name, params, mu_dtype), _zeros(name, params))

    def update(updates: Any, state: ScaleByAdamState, params: Any = None) -> tuple[Any, Any]:
        updates, count = map_leaves(name, widened, updates=updates), _incremented(state.count)
        mu = map_leaves(name, lambda x, old: (1 - b1) * x + b1 * old, updates=updates, state=state.mu)
        nu = map_leaves(
            name, lambda x, old: (1 - b2) * squared_magnitude(x) + b2 * old, updates=updates, state=state.nu
        )
        if nesterov:
            ahead, now = _unbiased(mu, b1, _incremented(count)), _unbiased(updates, b1, count)
            means = tree.map(lambda mean, x: b1 * mean + (1 - b1) * x, ahead, now)
        else:
            means = _unbiased(mu, b1, count)
        squares = _unbiased(nu, b2, count)
        directions = tree.map(lambda mean, square: mean / (tnp.sqrt(square + eps_root) + eps), means, squares)
        return directions, ScaleByAdamState(count, _in_dtype(mu, mu_dtype), nu)

    return transformation(init, update)


def adam(
    learning_rate: Any,
    b1: Any = 0.9,
    b2: Any = 0.999,
    eps: Any = 1e-8,
    eps_root: Any = 0.0,
    mu_dtype: Any = None,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    """Adam: steps of `mean / (sqrt(mean square + eps_root) + eps)`, from averages that decay by b1 and b2."""
    return chain(
        _adam_direction("adam", b1, b2, eps, eps_root, mu_dtype, nesterov), _descend("adam", learning_rate)
    )


def _decay_weights(rate: Any, mask: Any) -> GradientTransformation:
    """Add `rate * params` where the mask holds. The rate is a number or a schedule."""

    def decayed(updates: Any, params: Any, size: Any) -> Any:
        if params is None:
            raise located(
                ValueError, "adamw: weight decay needs the parameters. Call update(gradients, state, params)."
            )
        whole = map_leaves("adamw", lambda x, w: x + size * widened(w), updates=updates, params=params)
        if mask is None:
            return whole
        # A model with `__call__` can be a pytree of bools too.
        is_function = callable(mask) and all(map(callable, tree.leaves(mask)))
        chosen = tree.broadcast(call_user(mask, params) if is_function else mask, params)
        return tree.map(tnp.where, chosen, whole, updates)

    return _with_rate(rate, decayed)


def adamw(
    learning_rate: Any,
    b1: Any = 0.9,
    b2: Any = 0.999,
    eps: Any = 1e-8,
    eps_root: Any = 0.0,
    mu_dtype: Any = None,
    weight_decay: Any = 1e-4,
    mask: Any = None,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    """`adam`, and each step also shrinks the parameters by `learning_rate * weight_decay` of themselves.

    `mask` picks those that shrink: bools in a prefix of their pytree, or a function of them that gives one.
    """
    return chain(
        _adam_direction("adamw", b1, b2, eps, eps_root, mu_dtype, nesterov),
        _decay_weights(weight_decay, mask),
        _descend("adamw", learning_rate),
    )
