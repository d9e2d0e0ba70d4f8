"""Instructions at which threads wait for each other: barriers, shuffles, votes and warp reductions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracejit.gpu_nvptx.simulator.machine.batch import Batch, Gate, Step, both
from tracejit.gpu_nvptx.simulator.machine.dtypes import BOOL, DTYPES, U32
from tracejit.gpu_nvptx.simulator.machine.faults import InvalidPtx, ThreadFault, first_thread
from tracejit.gpu_nvptx.simulator.opcodes.integers import LOGIC
from tracejit.gpu_nvptx.simulator.ptx.operands import Symbols, expect
from tracejit.gpu_nvptx.simulator.ptx.syntax import literal_bits

WHOLE_WARP = 0xFFFFFFFF
_UNDEFINED = 0x7FFDEAD1
"""What a shuffle reads from a thread that takes no part: a NaN, or an absurd integer."""


class GatedStep(NamedTuple):
    step: Step
    gate: Gate


def lanes(batch: Batch) -> np.ndarray:
    """Each thread's position in its warp."""
    return np.arange(batch.shape[1], dtype=U32)[None] & 31


def ballot(batch: Batch, flags: np.ndarray | None) -> np.ndarray:
    """For each thread, the flags of its warp as 32 bits."""
    if flags is None:
        return np.full((1, 1), WHOLE_WARP, U32)
    flags = np.broadcast_to(flags, (len(flags), batch.shape[1]))
    return np.ascontiguousarray(np.packbits(flags, axis=1, bitorder="little")).view(U32).repeat(32, axis=1)


def _among_members(
    symbols: Symbols, operand: str, action: Callable[[list[Any], Batch, np.ndarray], None]
) -> GatedStep:
    """An instruction that waits for those threads of a member mask that have not exited."""
    symbols.uses_warps = True
    members = symbols.read(operand, U32)

    def gate(registers: list[Any], batch: Batch, arrived: np.ndarray) -> np.ndarray:
        return arrived & (registers[members] & ballot(batch, both(batch.alive, ~arrived)) == 0)

    def step(registers: list[Any], batch: Batch) -> None:
        if (strangers := both(batch.mask, registers[members] >> lanes(batch) & 1 == 0)).any():
            raise ThreadFault("the thread is not in the member mask", *first_thread(strangers))
        action(registers, batch, registers[members] & ballot(batch, batch.mask))

    return GatedStep(step, gate)


def _shuffle(symbols: Symbols, operands: list[str], mode: str) -> GatedStep:
    destinations, *sources, members = expect(operands, 5)
    value, distance, limits = (symbols.read(source, U32) for source in sources)
    first, _, second = destinations.partition("|")
    result, in_range = symbols.write(first.strip(), U32), symbols.write(second.strip() or "_", BOOL)

    def action(registers: list[Any], batch: Batch, present: np.ndarray) -> None:
        lane, amount = lanes(batch).view(np.int32), registers[distance].view(np.int32) & 31
        packed = registers[limits].view(np.int32)
        segment = packed >> 8 & 31
        limit = lane & segment | packed & 31 & ~segment
        if mode == "idx":
            source = lane & segment | amount & ~segment
        else:
            source = lane - amount if mode == "up" else lane + amount if mode == "down" else lane ^ amount
        valid = source >= limit if mode == "up" else source <= limit
        source = np.where(valid, source, lane)
        threads, values = source + (np.arange(batch.shape[1]) & -32), batch.spread(registers[value])
        values = values.take(threads[0], 1) if len(threads) == 1 else np.take_along_axis(values, threads, 1)
        defined = present >> source.view(U32) & 1
        registers[result] = values if defined.all() else np.where(defined, values, _UNDEFINED)
        registers[in_range] = valid

    return _among_members(symbols, members, action)


_VOTES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "all.pred": lambda ayes, present: ayes == present,
    "any.pred": lambda ayes, present: ayes != 0,
    "uni.pred": lambda ayes, present: (ayes == present) | (ayes == 0),
    "ballot.b32": lambda ayes, present: ayes,
}


def _vote(symbols: Symbols, operands: list[str], mode: str) -> GatedStep:
    destination, source, members = expect(operands, 3)
    choice, result = symbols.predicate(source), symbols.write(destination, DTYPES[mode.split(".")[1]])

    def action(registers: list[Any], batch: Batch, present: np.ndarray) -> None:
        registers[result] = _VOTES[mode](ballot(batch, choice(registers)) & present, present)

    return _among_members(symbols, members, action)


def _reduce(symbols: Symbols, operands: list[str], name: str, type_name: str) -> GatedStep:
    symbols.require(80)
    destination, source, members = expect(operands, 3)
    dtype = DTYPES[type_name]
    value, result = symbols.read(source, dtype), symbols.write(destination, dtype)
    function = {"add": np.add, "min": np.minimum, "max": np.maximum, **LOGIC}[name]

    def action(registers: list[Any], batch: Batch, present: np.ndarray) -> None:
        values = total = batch.spread(registers[value].view(dtype))
        for distance in range(1, 32):
            others = values.take(np.arange(batch.shape[1]) ^ distance, 1)
            total = np.where(present >> (lanes(batch) ^ distance) & 1, function(total, others), total)
        registers[result] = total.view(U32)

    return _among_members(symbols, members, action)


def _active_mask(symbols: Symbols, operands: list[str]) -> Step:
    symbols.uses_warps = True
    result = symbols.write(expect(operands, 1)[0], U32)

    def step(registers: list[Any], batch: Batch) -> None:
        registers[result] = ballot(batch, batch.mask)

    return step


def _warp_barrier(symbols: Symbols, operands: list[str]) -> GatedStep:
    symbols.uses_warp_barriers = True

    def action(registers: list[Any], batch: Batch, present: np.ndarray) -> None:
        for history in batch.histories:
            history.pass_warp_barrier(batch.mask)

    return _among_members(symbols, expect(operands, 1)[0], action)


def _barrier(symbols: Symbols, operands: list[str], spelling: str, aligned: str | None) -> GatedStep:
    if len(operands) != 1 or literal_bits(operands[0], U32) > 15:
        raise InvalidPtx("expected a barrier number below 16, and no count of threads")

    def gate(registers: list[Any], batch: Batch, arrived: np.ndarray) -> np.ndarray:
        # An aligned barrier is undefined unless the whole block takes the same path to it.
        expected = batch.launched if spelling == "bar" or aligned else batch.alive
        return arrived & ~both(expected, ~arrived).any(axis=1, keepdims=True)

    def step(registers: list[Any], batch: Batch) -> None:
        for history in batch.histories:
            history.pass_barrier(batch.mask)

    return GatedStep(step, gate)


def _reducing_barrier(
    symbols: Symbols, operands: list[str], spelling: str, name: str, aligned: str | None, type_name: str
) -> GatedStep:
    if (name == "popc") != (type_name == "u32"):
        raise InvalidPtx(f"`{name}` cannot give a .{type_name}")
    destination, number, source = expect(operands, 3)
    barrier = _barrier(symbols, [number], spelling, aligned)
    choice, result = symbols.predicate(source), symbols.write(destination, DTYPES[type_name])

    def step(registers: list[Any], batch: Batch) -> None:
        barrier.step(registers, batch)
        flags = both(batch.mask, ~choice(registers) if name == "and" else choice(registers))
        count = batch.spread(flags).sum(axis=1, keepdims=True, dtype=U32)
        registers[result] = count if name == "popc" else count == 0 if name == "and" else count > 0

    return GatedStep(step, barrier.gate)


OPCODES: list[tuple[str, Callable[..., Step | GatedStep]]] = [
    (r"(bar|barrier)(?:\.cta)?\.sync(\.aligned)?", _barrier),
    (r"(bar|barrier)(?:\.cta)?\.red\.(popc|and|or)(\.aligned)?\.(u32|pred)", _reducing_barrier),
    (r"bar\.warp\.sync", _warp_barrier),
    (r"shfl\.sync\.(up|down|bfly|idx)\.b32", _shuffle),
    (r"vote\.sync\.((?:all|any|uni)\.pred|ballot\.b32)", _vote),
    (r"redux\.sync\.(add|min|max)\.([su]32)", _reduce),
    (r"redux\.sync\.(and|or|xor)\.(b32)", _reduce),
    (r"activemask\.b32", _active_mask),
]
