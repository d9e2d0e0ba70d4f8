"""A line search for the strong Wolfe conditions (Nocedal and Wright, 2006, section 3.5)."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracejit import tree
from tracejit.control_flow import while_loop
from tracejit.numpy.elementwise.elementary import sqrt
from tracejit.numpy.elementwise.logic import isfinite, where
from tracejit.numpy.operands import constant
from tracejit.trace.array import Array

_DECREASE, _CURVATURE = 1e-4, 0.9
"""The usual constants of the two conditions for a quasi-Newton method."""
_MARGIN = 0.1
"""A trial stays this share of the bracket away from its ends, so that the bracket always shrinks."""
_GROWTH = 4
"""Until a minimum is bracketed, each trial goes this many times as far."""
_MOST_REFINEMENTS = 40
"""Trials within a bracket. Bisection alone narrows it by twelve digits in that many."""
_ROUNDINGS = 8
"""Values this many ulps apart count as equal, and the slopes decide (Hager and Zhang, 2005)."""


class Point(NamedTuple):
    step: Array
    value: Array
    slope: Array
    gradient: Array


class Search(NamedTuple):
    best: Point
    other: Point
    """The far end of the bracket. Its step is infinite while there is none."""
    step: Array
    """The next one to try."""
    trials: Any
    expansions: Any
    found: Any


def choose(condition: Array, first: Any, second: Any) -> Any:
    return tree.map(functools.partial(where, condition), first, second)


def _within(a: Point, b: Point) -> Array:
    """Near the minimum of the cubic that fits two points, or close to `a` if `b` is not finite."""
    width = b.step - a.step
    first, second = a.slope * width, b.slope * width
    bend = first + second - 3 * (b.value - a.value)
    root = sqrt(bend * bend - first * second)
    share = 1 - (second + root - bend) / (second - first + 2 * root)
    share = where(isfinite(share), share, where(isfinite(bend * bend), 0.5, 0))
    return a.step + width * share.clip(_MARGIN, 1 - _MARGIN)


def line_search(
    evaluate: Callable[[Array], Point], start: Point, step: Array, most_expansions: Any
) -> Search:
    """Search from `start`, whose slope is negative, trying `step` first."""
    noise = abs(start.value) * (_ROUNDINGS * float(np.finfo(start.value.dtype).eps))

    def unfinished(search: Search) -> Array:
        may_go_on = (search.expansions < most_expansions) & (
            search.trials - search.expansions < _MOST_REFINEMENTS
        )
        return ~search.found & may_go_on & (search.step != search.best.step)

    def advance(search: Search) -> Search:
        best, other, new = search.best, search.other, evaluate(search.step)
        low_enough = new.value <= start.value + _DECREASE * new.step * start.slope + noise
        better = low_enough & (new.value <= best.value + noise) & isfinite(new.value) & isfinite(new.slope)
        passed = (new.slope > 0) == (other.step > best.step)
        best, other = choose(better, (new, choose(passed, best, other)), (best, new))
        found = better & (abs(new.slope) <= -_CURVATURE * start.slope)
        is_open = other.step == math.inf
        step = where(is_open, best.step * _GROWTH, _within(best, other))
        return Search(best, other, step, search.trials + 1, search.expansions + is_open, found)

    far = start._replace(step=constant(math.inf, step))
    return while_loop(unfinished, advance, Search(start, far, step, 0, 0, False))
