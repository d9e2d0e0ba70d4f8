"""Optimizers as rules for one array, whose state holds the array itself. Schedules take the step's number."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tracejit.numpy as tnp
from tracejit.trace.array import Array
from tracejit.trace.boundary import as_library, call_user
from tracejit.trace.errors import located
from tracejit.tree_util import tree_leaves, tree_map

Schedule = Callable[[Any], Any]


class Rule(NamedTuple):
    init: Callable[[Any], Any]
    """x -> state"""
    update: Callable[[Any, Any, Any], Any]
    """(the step's number, gradient, state) -> state"""
    value: Callable[[Any], Any]
    """state -> x"""


def constant(step_size: Any) -> Schedule:
    """The same size at every step."""
    return lambda i: step_size


def exponential_decay(step_size: Any, decay_steps: Any, decay_rate: Any) -> Schedule:
    """The size is multiplied by `decay_rate` over every `decay_steps` steps."""
    return lambda i: step_size * decay_rate ** (i / decay_steps)


def inverse_time_decay(
    step_size: Any, decay_steps: Any, decay_rate: Any, staircase: bool = False
) -> Schedule:
    """`step_size / (1 + decay_rate * i / decay_steps)`. A `staircase` rounds `i / decay_steps` down."""
    return lambda i: (
        step_size / (1 + decay_rate * (tnp.floor(i / decay_steps) if staircase else i / decay_steps))
    )


def polynomial_decay(step_size: Any, decay_steps: Any, final_step_size: Any, power: Any = 1.0) -> Schedule:
    """Goes to `final_step_size` as the remaining part of `decay_steps`, raised to `power`."""

    def schedule(i: Any) -> Any:
        remaining = 1 - tnp.minimum(i, decay_steps) / decay_steps
        return remaining**power * (step_size - final_step_size) + final_step_size

    return schedule


def piecewise_constant(boundaries: Any, values: Any) -> Schedule:
    """Each value holds up to and including its boundary, and the last one from then on."""
    boundaries, values = tnp.asarray(boundaries), tnp.asarray(values)
    if boundaries.ndim != 1 or values.shape != (boundaries.size + 1,):
        problem = (
            f"expected n boundaries and n + 1 values, but got shapes {boundaries.shape} and {values.shape}"
        )
        raise located(ValueError, f"piecewise_constant: {problem}.")
    return as_library(lambda i: values[(i > boundaries).sum()])


def make_schedule(scalar_or_schedule: Any) -> Schedule:
    """A schedule as it is, or a constant one for a scalar."""
    if callable(scalar_or_schedule):
        return scalar_or_schedule
    if tnp.ndim(scalar_or_schedule):
        problem = f"expected a scalar or a schedule, but got the shape {tnp.shape(scalar_or_schedule)}"
        raise located(TypeError, f"make_schedule: {problem}.")
    return constant(scalar_or_schedule)


def _with_sums(step_size: Any, count: int, update: Callable[..., tuple[Array, ...]]) -> Rule:
    """A rule whose state is x and `count` sums from zero. `update` takes (i, step size, gradient, *state)."""
    schedule = make_schedule(step_size)
    return Rule(
        lambda x: (x, *(tnp.zeros_like(x) for _ in range(count))),
        lambda i, g, state: update(i, call_user(schedule, i), g, *state),
        lambda state: state[0],
    )


def _scaled_by_root(g: Array, squares: Array) -> Array:
    return g * tnp.where(squares > 0, 1 / tnp.sqrt(squares), 0)


def sgd(step_size: Any) -> Rule:
    """Gradient descent."""
    schedule = make_schedule(step_size)
    return Rule(lambda x: x, lambda i, g, x: x - call_user(schedule, i) * g, lambda x: x)


def momentum(step_size: Any, mass: Any) -> Rule:
    """Descent along a sum of the gradients that decays by `mass`."""

    def update(i: Any, size: Any, g: Array, x: Array, velocity: Array) -> tuple[Array, ...]:
        velocity = mass * velocity + g
        return x - size * velocity, velocity

    return _with_sums(step_size, 1, update)


def nesterov(step_size: Any, mass: Any) -> Rule:
    """`momentum`, looking one step ahead."""

    def update(i: Any, size: Any, g: Array, x: Array, velocity: Array) -> tuple[Array, ...]:
        velocity = mass * velocity + g
        return x - size * (mass * velocity + g), velocity

    return _with_sums(step_size, 1, update)


def adagrad(step_size: Any, momentum: Any = 0.9) -> Rule:
    """Divides the gradient by the root of the sum of all its squares, and averages that by `momentum`."""

    def update(i: Any, size: Any, g: Array, x: Array, squares: Array, mean: Array) -> tuple[Array, ...]:
        squares = squares + tnp.square(g)
        mean = (1 - momentum) * _scaled_by_root(g, squares) + momentum * mean
        return x - size * mean, squares, mean

    return _with_sums(step_size, 2, update)


def rmsprop(step_size: Any, gamma: Any = 0.9, eps: Any = 1e-8) -> Rule:
    """Divides the gradient by the root of an average of its squares, which decays by `gamma`."""

    def update(i: Any, size: Any, g: Array, x: Array, squares: Array) -> tuple[Array, ...]:
        squares = squares * gamma + tnp.square(g) * (1 - gamma)
        return x - size * g / tnp.sqrt(squares + eps), squares

    return _with_sums(step_size, 1, update)


def rmsprop_momentum(step_size: Any, gamma: Any = 0.9, eps: Any = 1e-8, momentum: Any = 0.9) -> Rule:
    """`rmsprop`, with a sum of its steps that decays by `momentum`."""

    def update(i: Any, size: Any, g: Array, x: Array, squares: Array, step: Array) -> tuple[Array, ...]:
        squares = squares * gamma + tnp.square(g) * (1 - gamma)
        step = momentum * step + size * g / tnp.sqrt(squares + eps)
        return x - step, squares, step

    return _with_sums(step_size, 2, update)


def _weight(decay: Any, i: Any, like: Array) -> Array:
    """The total weight of an average that began at zero, after step `i`."""
    return 1 - tnp.asarray(decay, like.dtype) ** (i + 1)


def adam(step_size: Any, b1: Any = 0.9, b2: Any = 0.999, eps: Any = 1e-8) -> Rule:
    """Steps of `mean / (sqrt(mean square) + eps)`, from averages that decay by `b1` and `b2`."""

    def update(i: Any, size: Any, g: Array, x: Array, mean: Array, squares: Array) -> tuple[Array, ...]:
        mean, squares = (1 - b1) * g + b1 * mean, (1 - b2) * tnp.square(g) + b2 * squares
        scale = tnp.sqrt(squares / _weight(b2, i, mean)) + eps
        return x - size * (mean / _weight(b1, i, mean)) / scale, mean, squares

    return _with_sums(step_size, 2, update)


def adamax(step_size: Any, b1: Any = 0.9, b2: Any = 0.999, eps: Any = 1e-8) -> Rule:
    """`adam`, with a decaying maximum of the gradient's magnitude in place of the root mean square."""

    def update(i: Any, size: Any, g: Array, x: Array, mean: Array, peak: Array) -> tuple[Array, ...]:
        mean, peak = (1 - b1) * g + b1 * mean, tnp.maximum(b2 * peak, tnp.abs(g))
        return x - size / _weight(b1, i, mean) * mean / (peak + eps), mean, peak

    return _with_sums(step_size, 2, update)


def sm3(step_size: Any, momentum: Any = 0.9) -> Rule:
    """`adagrad` in less memory: for each axis, it keeps the greatest sum of squares of each slice."""
    schedule = make_schedule(step_size)

    def init(x: Any) -> tuple[Any, ...]:
        shape, x = tnp.shape(x), tnp.atleast_1d(x)
        return x, tnp.zeros_like(x), [tnp.zeros(size, x.dtype) for size in x.shape], shape

    def update(i: Any, g: Array, state: Sequence[Any]) -> tuple[Any, ...]:
        x, mean, bounds, shape = state
        others = [tuple(n for n in range(x.ndim) if n != axis) for axis in range(x.ndim)]
        squares = functools.reduce(tnp.minimum, map(tnp.expand_dims, bounds, others)) + tnp.square(g)
        mean = (1 - momentum) * _scaled_by_root(g, squares) + momentum * mean
        return x - call_user(schedule, i) * mean, mean, [squares.max(axes) for axes in others], shape

    return Rule(init, update, lambda state: state[0] if state[3] else state[0][0])


def l2_norm(tree: Any) -> Array:
    """The Euclidean norm of all the elements of a pytree."""
    return tnp.sqrt(sum(tnp.vdot(x, x) for x in tree_leaves(tree)))


def clip_grads(grad_tree: Any, max_norm: Any) -> Any:
    """The gradients, scaled down if their `l2_norm` is above `max_norm`."""
    norm = l2_norm(grad_tree)
    return tree_map(lambda g: tnp.where(norm < max_norm, g, g * (max_norm / norm)), grad_tree)
