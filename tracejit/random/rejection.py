"""What rejection samplers share. Each element has a key of its own, and loops until it accepts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit.control_flow import while_loop
from tracejit.numpy.operands import ArrayLike, broadcasted, cast, conform, refuse_complex
from tracejit.random.parameters import result_shape
from tracejit.random.threefry import encipher, joined, words
from tracejit.trace.array import Array
from tracejit.trace.dtypes import BOOL, FLOAT64, INT64, UINT32, UINT64
from tracejit.trace.tracing.tracer import full


def wide_parameters(name: str, shape: Any, **given: ArrayLike) -> list[Array]:
    """The parameters in float64, broadcast to the result's shape."""
    refuse_complex(name, *given.values())
    arrays = {role: conform(name, x, (FLOAT64, False)) for role, x in given.items()}
    sizes = result_shape(name, shape, **arrays)
    return [broadcasted(name, x, sizes) for x in arrays.values()]


def open_uniform(key: Array, attempt: Array | int, stream: int) -> Array:
    """A float64 strictly between 0 and 1, which is independent for each attempt and each stream."""
    number = full(attempt, (), UINT32) if isinstance(attempt, int) else attempt
    bits = joined(*encipher(words(key), (full(stream, (), UINT32), number)), UINT64)
    return (cast(cast(bits >> 12, INT64), FLOAT64) + 0.5) * 2.0**-52


def first_accepted(key: Array, propose: Callable[[Array, Array], tuple[Array, Array]]) -> Array:
    """`propose` turns two uniform numbers, of streams 0 and 1, into a candidate and whether to keep it."""

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, ...]:
        number = carry[0]
        return number + 1, *propose(open_uniform(key, number, 0), open_uniform(key, number, 1))

    start = full(0, (), UINT32), full(0, (), FLOAT64), full(False, (), BOOL)
    return while_loop(lambda carry: ~carry[2], attempt, start)[1]
