"""Dormand and Prince's method of order 5 for a vector, with Shampine's error estimate and interpolant."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tracejit.numpy as tnp
from tracejit.control_flow import scan, while_loop
from tracejit.numpy.linalg.stacks import squared_magnitude
from tracejit.trace.array import Array

Field = Callable[[Array, Array], Array]
"""(y, t) -> dy/dt"""

_STAGES = (
    (1 / 5, (1 / 5,)),
    (3 / 10, (3 / 40, 9 / 40)),
    (4 / 5, (44 / 45, -56 / 15, 32 / 9)),
    (8 / 9, (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729)),
    (1, (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656)),
    (1, (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84)),
)
"""Each stage's time and weights. The last stage is at the step's result, so the next step begins with it."""
_FOURTH_ORDER = (1951 / 21600, 0, 22642 / 50085, 451 / 720, -12231 / 42400, 649 / 6300, 1 / 60)
_ERROR = tuple(fifth - fourth for fifth, fourth in zip((*_STAGES[-1][1], 0), _FOURTH_ORDER))
_MIDPOINT = (
    6025192743 / 60171106304,
    0,
    51252292925 / 130801643196,
    -2691868925 / 90256659456,
    187940372067 / 3189068634112,
    -1776094331 / 39487288512,
    11237099 / 470086768,
)
_SAFETY, _MOST_GROWTH, _MOST_SHRINKAGE = 0.9, 10.0, 0.2
"""A step's size is this share of what the error suggests, and within these factors of the last one."""


class Limits(NamedTuple):
    rtol: float
    atol: float
    steps: float
    step_size: float


class _Step(NamedTuple):
    """The last step that was accepted, which went from `start` to `t`."""

    start: Array
    t: Array
    y_start: Array
    y_middle: Array
    y: Array
    slope_start: Array
    slope: Array


def _combination(weights: Sequence[float], slopes: Sequence[Array]) -> Array:
    first, *others = (weight * slope for weight, slope in zip(weights, slopes, strict=True) if weight)
    return sum(others, first)


def _first_size(field: Field, y: Array, t: Array, slope: Array, limits: Limits) -> Array:
    """The rule of Hairer, Nørsett and Wanner: one Euler step estimates the second derivative."""
    scale = limits.atol + tnp.abs(y) * limits.rtol
    norm = lambda x: tnp.linalg.norm(x / scale)
    size, speed = norm(y), norm(slope)
    trial = tnp.where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed)
    curvature = norm(field(y + trial * slope, t + trial.astype(t.dtype)) - slope) / trial
    most = tnp.maximum(speed, curvature)
    suggested = tnp.where(most <= 1e-15, tnp.maximum(1e-6, trial * 1e-3), (0.01 / most) ** (1 / 5))
    return tnp.minimum(100 * trial, suggested).astype(t.dtype)


def _attempt(field: Field, last: _Step, size: Array, limits: Limits) -> tuple[_Step, Array]:
    """A step, and its error as a share of the tolerance."""
    slopes, h = [last.slope], size.astype(last.y.real.dtype)
    for time, weights in _STAGES:
        y = last.y + h * _combination(weights, slopes)
        slopes.append(field(y, last.t + size * time))
    tolerance = limits.atol + limits.rtol * tnp.maximum(tnp.abs(last.y), tnp.abs(y))
    error = tnp.sqrt(squared_magnitude(h * _combination(_ERROR, slopes) / tolerance).mean())
    middle = last.y + h * _combination(_MIDPOINT, slopes)
    return _Step(last.t, last.t + size, last.y, middle, y, last.slope, slopes[-1]), error


def _interpolated(step: _Step, t: Array) -> Array:
    """The quartic through the step's ends and its middle, with the slopes at its ends."""
    size = step.t - step.start
    x, h = (
        each.astype(step.y.real.dtype) for each in (tnp.where(size > 0, (t - step.start) / size, 0), size)
    )
    # In differences from the start, since large multiples of y itself would cancel.
    end, middle = step.y - step.y_start, step.y_middle - step.y_start
    first, last = h * step.slope_start, h * step.slope
    quartic = 2 * (last - first) - 8 * end + 16 * middle
    cubic = 5 * first - 3 * last + 14 * end - 32 * middle
    quadratic = last - 4 * first - 5 * end + 16 * middle
    return (((quartic * x + cubic) * x + quadratic) * x + first) * x + step.y_start


def integrate(field: Field, y0: Array, times: Array, limits: Limits) -> Array:
    """The solution at each of the increasing times. It is NaN at one that the steps did not reach."""
    slope = field(y0, times[0])

    def reach(state: tuple[_Step, Array], target: Array) -> tuple[tuple[_Step, Array], Array]:
        def unfinished(state: tuple[int, _Step, Array]) -> Array:
            count, step, size = state
            return (step.t < target) & (count < limits.steps) & (size > 0)

        def advance(state: tuple[int, _Step, Array]) -> tuple[int, _Step, Array]:
            count, last, size = state
            step, error = _attempt(field, last, size, limits)
            factor = tnp.clip(
                _SAFETY * error ** (-1 / 5), tnp.where(error < 1, 1, _MOST_SHRINKAGE), _MOST_GROWTH
            )
            kept = _Step(*(tnp.where(error <= 1, new, old) for new, old in zip(step, last)))
            return count + 1, kept, tnp.minimum(size * factor.astype(size.dtype), limits.step_size)

        _, step, size = while_loop(unfinished, advance, (0, *state))
        return (step, size), tnp.where(step.t >= target, _interpolated(step, target), tnp.nan)

    size = tnp.minimum(_first_size(field, y0, times[0], slope, limits), limits.step_size)
    later = scan(reach, (_Step(times[0], times[0], y0, y0, y0, slope, slope), size), times[1:])[1]
    return tnp.concatenate([y0[None], later])
