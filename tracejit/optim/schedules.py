"""Learning rates as functions of the number of steps taken."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import tracejit.numpy as tnp
from tracejit.trace.array import Array
from tracejit.trace.boundary import as_library
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import is_tracer

Schedule = Callable[[Any], Array]


def _cosine(count: Any, start: Any, end: Any, steps: Any, exponent: Any) -> Array:
    remaining = 0.5 * (1 + tnp.cos(math.pi * tnp.minimum(count / steps, 1)))
    return end + (start - end) * remaining**exponent


def cosine_decay_schedule(
    init_value: Any, decay_steps: Any, alpha: Any = 0.0, exponent: Any = 1.0
) -> Schedule:
    """Falls from `init_value` to `alpha * init_value` along half a cosine, raised to `exponent`."""
    if not is_tracer(decay_steps) and not decay_steps > 0:
        raise located(
            ValueError, f"cosine_decay_schedule: decay_steps must be positive, but is {decay_steps}."
        )
    return as_library(lambda count: _cosine(count, init_value, alpha * init_value, decay_steps, exponent))


def warmup_cosine_decay_schedule(
    init_value: Any,
    peak_value: Any,
    warmup_steps: Any,
    decay_steps: Any,
    end_value: Any = 0.0,
    exponent: Any = 1.0,
) -> Schedule:
    """Rises linearly to `peak_value`, then falls along a cosine. `decay_steps` includes the warm-up."""
    if not is_tracer(decay_steps) and not is_tracer(warmup_steps) and not 0 <= warmup_steps < decay_steps:
        raise located(
            ValueError,
            "warmup_cosine_decay_schedule: expected 0 <= warmup_steps < decay_steps, since decay_steps "
            f"counts the warm-up too, but got {warmup_steps} and {decay_steps}.",
        )

    def schedule(count: Any) -> Array:
        rising = init_value + (peak_value - init_value) * tnp.divide(count, warmup_steps)
        falling = _cosine(count - warmup_steps, peak_value, end_value, decay_steps - warmup_steps, exponent)
        return tnp.where(count < warmup_steps, rising, falling)

    return as_library(schedule)
