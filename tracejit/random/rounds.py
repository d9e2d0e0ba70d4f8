"""The loops of the samplers of counts. As in JAX, each round splits one key, and draws for the whole array.

The slowest element of a long array needs several times the rounds of a typical one. Threefry can draw at any
position, so there each element runs only the rounds that decide its value, which is the same either way.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tracejit.control_flow import scan, while_loop
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import broadcasted, cast, constant
from tracejit.primitives.views import reshaped
from tracejit.random import threefry
from tracejit.random.generators import subkeys
from tracejit.random.uniforms import fine_uniform, fine_uniform_at
from tracejit.trace.array import Array
from tracejit.trace.dtypes import FLOAT64, INT32, KEY
from tracejit.trace.sizes import hint
from tracejit.trace.tracing.tracer import full
from tracejit.trace.types import Shape

Carry = tuple[Array, ...]
Proposal = Callable[[Array, Array], Array]
"""From two uniform numbers to a count, or to a negative number if they are rejected."""

_LONG = 1024
"""From this size on, the rounds that elements skip pay for making every round's keys beforehand."""
_MOST_ROUNDS = 80
"""An element needs more with a probability below 1e-40."""


def _is_by_element(key: Array, x: Array) -> bool:
    return key.dtype == KEY and hint(x.size) >= _LONG


def _round_keys(key: Array, count: int, following: int) -> tuple[Array, list[Array]]:
    """The key that goes on to the next round, and the `count` that this round draws with."""
    keys = subkeys(key, count + 1)
    return keys.pop(following), keys


def _draws(key: Array, count: int, following: int, noise: np.dtype) -> Callable[[Array, Array], list[Array]]:
    """A function from a round and a position to the uniform numbers there."""
    tables = scan(lambda key, _: _round_keys(key, count, following), key, length=_MOST_ROUNDS)[1]
    return lambda number, position: [
        fine_uniform_at(table.at[number].get(mode="clip"), position, noise) for table in tables
    ]


def _by_element(function: Callable[..., Carry], *arrays: Array) -> list[Array]:
    """Map `function(position, *scalars)` in SIMD lanes, or on GPU threads."""
    shape = arrays[0].shape
    rows = [reshaped(x, (x.size,)) for x in (threefry.positions(shape), *arrays)]
    return [reshaped(y, shape) for y in scan(lambda carry, row: (carry, function(*row)), (), rows)[1]]


def count_events(
    key: Array,
    shape: Shape,
    following: int,
    noise: np.dtype,
    wait: Callable[..., Carry],
    spent: float,
    *arrays: Array,
) -> Array:
    """How many events come before a budget, which is the first array, falls to `spent`.

    `wait(uniform, budget, *other arrays)` gives what is left, and whether the event came in time.
    `following` says which half of a round's key goes on to the next. The arrays broadcast to `shape`.
    """
    arrays = tuple(broadcasted("random", x, shape) for x in arrays)

    def run(start: Array, draw: Callable[[Array], Carry], budget: Array, *parameters: Array) -> Carry:
        def advance(carry: Carry) -> Carry:
            state, u = draw(carry[0])
            left, in_time = wait(u, carry[2], *parameters)
            return state, carry[1] + cast(in_time, INT32), left

        first = start, full(0, budget.shape, INT32), budget
        return while_loop(lambda carry: (carry[2] > spent).any(), advance, first)[1:2]

    def draw_all(key: Array) -> Carry:
        key, (own,) = _round_keys(key, 1, following)
        return key, fine_uniform(own, shape, noise)

    if not _is_by_element(key, arrays[0]):
        return cast(run(key, draw_all, *arrays)[0], FLOAT64)
    draws = _draws(key, 1, following, noise)

    def one(position: Array, *scalars: Array) -> Carry:
        return run(full(0, (), INT32), lambda number: (number + 1, *draws(number, position)), *scalars)

    return cast(_by_element(one, *arrays)[0], FLOAT64)


def last_accepted(
    key: Array, shape: Shape, noise: np.dtype, proposal: Callable[..., Proposal], *arrays: Array
) -> Array:
    """The last count that each element accepts before every element has one. `proposal` takes the arrays."""
    arrays = tuple(broadcasted("random", x, shape) for x in arrays)
    if _is_by_element(key, arrays[0]):
        return _last_by_element(_draws(key, 2, 0, noise), proposal, *arrays)
    propose = proposal(*arrays)

    def attempt(carry: Carry) -> Carry:
        following, own = _round_keys(carry[0], 2, 0)
        k = propose(*(fine_uniform(part, shape, noise) for part in own))
        return following, where(k >= 0, k, carry[1])

    return while_loop(lambda carry: (carry[1] < 0).any(), attempt, (key, constant(-1, arrays[0])))[1]


def _last_by_element(
    draws: Callable[[Array, Array], list[Array]], proposal: Callable[..., Proposal], *arrays: Array
) -> Array:
    """Search forward for each element's first count, and then backward from the round of the latest."""

    def search(start: Array, step: int, end: Array | int, position: Array, *scalars: Array) -> Carry:
        propose = proposal(*scalars)
        return while_loop(
            lambda carry: (carry[1] < 0) & (carry[0] != end),
            lambda carry: (carry[0] + step, propose(*draws(carry[0], position))),
            (start, constant(-1, scalars[0])),
        )

    rounds, first = _by_element(lambda *row: search(full(0, (), INT32), 1, _MOST_ROUNDS, *row), *arrays)
    latest = rounds.max() - 1

    def backward(position: Array, rounds: Array, first: Array, *scalars: Array) -> Carry:
        k = search(latest, -1, rounds - 1, position, *scalars)[1]
        return (where(k >= 0, k, first),)

    return _by_element(backward, rounds, first, *arrays)[0]
