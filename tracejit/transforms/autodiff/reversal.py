"""Running a `while` loop backward without knowing its length in advance.

The steps are grouped into blocks. A stack holds the states at the starts of some blocks: on the
way to the last unreversed block, one is pushed each time the remaining distance halves. That block
is then run again with its residuals on a tape, and the tape is read backward. For n steps this
takes O(n log n) time and O(log n) states. It is written in ordinary loops, so it can be
differentiated and batched in its turn.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tracejit.primitives import elementwise, indexing, views
from tracejit.primitives.higher_order import control
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.ir.program import Program
from tracejit.trace.lists import keep_where, split_list
from tracejit.trace.sizes import hint
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.trace.tracing.tracer import Trace, full, zeros
from tracejit.transforms.partial_eval import PartialEval

_STACK_DEPTH = 40
"""Enough for 2**39 blocks, which no loop has the time to run."""
_MIN_BLOCK, _MAX_BLOCK = 8, 1 << 20
"""The steps in a block: enough to repay pushing a state, and a bound for a tape of nothing."""
_TAPE_BYTES = 16 * 1024
"""The least room for a tape, which still fits in a first-level cache."""
_TAPED_STATE_BYTES, _TAPED_STATE_SHARE = 1024, 4
"""A state this small, or at most this many times the residuals, is as cheap to put on the tape."""

State = list[Array]


def loop_while(
    test: Callable[..., Array], body: Callable[..., Sequence[Array]], start: Sequence[Array]
) -> State:
    """A `while` equation from two Python functions of the carries, which may use outer values."""
    with Trace("a rewrite") as trace:
        carries = [trace.add_input(x.type) for x in start]
        going = test(*carries)
        count = len(trace.equations)
        both, consts = trace.finish([going, *body(*carries)])
    test_program = Program(both.inputs, both.equations[:count], both.outputs[:1])
    body_program = Program(both.inputs, both.equations[count:], both.outputs[1:])
    return control.while_loop(*consts, *start, test=test_program, body=body_program, consts=len(consts))


def _number(value: int) -> Array:
    return full(value, (), dtypes.INT64)


def _repeat(count: Array, body: Callable[[Array, State], State], start: State) -> State:
    return loop_while(
        lambda n, *_: n < count, lambda n, *state: [n + 1, *body(n, list(state))], [_number(0), *start]
    )[1:]


def _read(stacks: State, position: Array) -> State:
    return [indexing.row(x, position) for x in stacks]


def _write(stacks: State, position: Array, values: State) -> State:
    rows = [views.reshape(x, shape=(1, *x.shape)) for x in values]
    return [
        indexing.scatter(x, row, position, axes=(0,), combine="set", unique=True)
        for x, row in zip(stacks, rows)
    ]


def reverse_while(
    test: Program,
    body: PartialEval,
    consts: State,
    start: State,
    step_back: Callable[[State, State], State],
    totals: State,
) -> State:
    """Apply `step_back(residuals, totals)` for each step of the known loop, from its last to its first."""
    carries = len(start)
    forwarded_consts, forwarded_carries = split_list(body.forwarded, len(consts))

    def step(state: State) -> tuple[State, State]:
        following, computed = split_list(evaluate(body.known, consts + state), carries)
        return following, keep_where(state, forwarded_carries) + computed

    # Where the state is not much larger than the residuals, it goes on the tape and they are computed again.
    states = [x.type for x in start]
    residuals = keep_where(states, forwarded_carries) + body.known.output_types[carries:]
    state_bytes, residual_bytes = (sum(hint(x.nbytes) for x in group) for group in (states, residuals))
    tapes_states = state_bytes <= _TAPED_STATE_SHARE * residual_bytes + _TAPED_STATE_BYTES
    taped = states if tapes_states else residuals
    # A tape as large as the state makes copying a state cost no more than the steps between copies.
    tape_bytes = max(state_bytes, _TAPE_BYTES)
    block = min(max(tape_bytes // max(sum(hint(type.nbytes) for type in taped), 1), _MIN_BLOCK), _MAX_BLOCK)
    trips = loop_while(
        lambda n, *state: evaluate(test, [*consts, *state])[0],
        lambda n, *state: [n + 1, *step(list(state))[0]],
        [_number(0), *start],
    )[0]

    def descend(last: Array, top: Array, stacks: State) -> tuple[Array, State]:
        """Push states until the top one starts block `last`. The first stack holds block numbers."""

        def halve(top: Array, at: Array, *stacks: Array) -> State:
            distance = (last - at + 1) >> 1
            state = _repeat(distance * block, lambda _, state: step(state)[0], _read(list(stacks[1:]), top))
            return [top + 1, at + distance, *_write(list(stacks), top + 1, [at + distance, *state])]

        top, _, *stacks = loop_while(
            lambda top, at, *_: at < last, halve, [top, *_read(stacks[:1], top), *stacks]
        )
        return top, stacks

    def reverse_block(last: Array, top: Array, *carried: Array) -> State:
        stacks, tapes, totals = split_list(list(carried), 1 + carries, len(taped))
        top, stacks = descend(last, top, stacks)
        count = elementwise.minimum(trips - last * block, _number(block))

        def record(n: Array, both: State) -> State:
            following, saved = step(both[:carries])
            return following + _write(both[carries:], n, both[:carries] if tapes_states else saved)

        def play(n: Array, totals: State) -> State:
            saved = _read(tapes, count - 1 - n)
            computed = step(saved)[1] if tapes_states else saved
            return step_back(keep_where(consts, forwarded_consts) + computed, totals)

        tapes = _repeat(count, record, _read(stacks[1:], top) + tapes)[carries:]
        totals = _repeat(count, play, totals)
        return [last - 1, top - 1, *stacks, *tapes, *totals]

    first = [_number(0), *start]
    stacks = _write([zeros(x.type.stacked(_STACK_DEPTH)) for x in first], _number(0), first)
    tapes = [zeros(type.stacked(block)) for type in taped]
    state = [(trips + (block - 1)) // block - 1, _number(0), *stacks, *tapes, *totals]
    return loop_while(lambda last, *_: last >= 0, reverse_block, state)[-len(totals) :]
