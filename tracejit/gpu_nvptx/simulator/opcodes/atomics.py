"""`atom` and `red`. Threads that meet at one address take their turns in order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.gpu_nvptx.simulator.machine.batch import Batch, Step
from tracejit.gpu_nvptx.simulator.machine.dtypes import DTYPES, storage
from tracejit.gpu_nvptx.simulator.machine.faults import InvalidPtx, ThreadFault, first_thread
from tracejit.gpu_nvptx.simulator.opcodes.accesses import SCOPE
from tracejit.gpu_nvptx.simulator.opcodes.integers import LOGIC
from tracejit.gpu_nvptx.simulator.opcodes.rounding import flush, narrow, sum_to_odd, widen
from tracejit.gpu_nvptx.simulator.ptx.operands import Symbols, expect

_UPDATES: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "exch": lambda old, value: value,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    **LOGIC,
}


def _update(memory: np.ndarray, indices: np.ndarray, values: np.ndarray, function: Any) -> np.ndarray:
    """Apply each value to its element, and return what each one found there."""
    found = np.empty_like(values)
    order = np.argsort(indices, kind="stable")
    elements, starts, counts = np.unique(indices[order], return_index=True, return_counts=True)
    if isinstance(function, np.ufunc) and len(elements) < counts.max():
        for element, group in zip(elements, np.split(order, starts[1:])):
            running = function.accumulate(np.append(memory[element], values[group]), dtype=values.dtype)
            found[group], memory[element] = running[:-1], running[-1]
        return found
    turn = 0
    for count in np.unique(counts):
        busy = counts >= count
        busy_elements, busy_starts = elements[busy], starts[busy]
        while turn < count:
            threads = order[busy_starts + turn]
            found[threads] = old = memory[busy_elements]
            memory[busy_elements] = function(old, values[threads])
            turn += 1
    return found


def _compare_and_swap(
    memory: np.ndarray, indices: np.ndarray, expected: np.ndarray, new: np.ndarray
) -> np.ndarray:
    # Threads that would change nothing go first, so a contended address takes two rounds, not one a thread.
    found = np.empty_like(new)
    pending = np.arange(len(indices))
    while len(pending):
        found[pending] = old = memory[indices[pending]]
        pending = pending[(old == expected[pending]) & (old != new[pending])]
        elements, winners = np.unique(indices[pending], return_index=True)
        memory[elements] = new[pending[winners]]
        pending = np.delete(pending, winners)
    return found


def _function(name: str, type_name: str, space: str) -> Callable[..., Any]:
    if type_name in ("f16", "bf16"):
        return lambda old, value: narrow(
            sum_to_odd(widen(old, type_name), widen(value, type_name)), type_name
        )
    if type_name == "f32" and space == "global":
        # Unlike those in shared memory, these additions flush subnormal numbers.
        return lambda old, value: flush(flush(old) + flush(value))
    return _UPDATES[name]


def _atomic(
    symbols: Symbols, operands: list[str], opcode: str, qualifiers: str, name: str, type_name: str
) -> Step:
    if opcode == "red" and name in ("cas", "exch"):
        raise InvalidPtx(f"`{name}` needs `atom`")
    symbols.require(90 if type_name == "bf16" else 0)
    destination, target, *sources = expect(["_"] * (opcode == "red") + operands, 4 if name == "cas" else 3)
    space = next((space for space in ("global", "shared") if space in qualifiers), "generic")
    dtype = DTYPES[type_name]
    address, slots = symbols.address(target, space), [symbols.read(source, dtype) for source in sources]
    result = symbols.write(destination, dtype)

    def step(registers: list[Any], batch: Batch) -> None:
        found = np.zeros(batch.shape, dtype)
        for place in batch.places("atomic", space, address(registers), dtype.itemsize, batch.mask):
            region, offsets, mask = place
            if region.space == "local":
                raise ThreadFault("atomic access to local memory", *first_thread(mask))
            batch.require_written(place, dtype.itemsize)
            memory, indices = region.data.view(dtype), batch.active(offsets // dtype.itemsize, mask)
            values = [batch.active(registers[slot].view(dtype), mask) for slot in slots]
            if name == "cas":
                old = _compare_and_swap(memory, indices, *values)
            else:
                old = _update(memory, indices, values[0], _function(name, type_name, region.space))
            found[batch.spread(np.ones((1, 1), bool) if mask is None else mask)] = old
        registers[result] = found.view(storage(dtype))

    return step


_START = rf"(atom|red)((?:\.(?:relaxed|acquire|release|acq_rel|global|shared)|{SCOPE})*)\."
OPCODES: list[tuple[str, Callable[..., Step]]] = [
    (_START + r"(add)\.(u32|s32|u64|f32|f64)", _atomic),
    (_START + r"(add)\.noftz\.(f16|bf16)", _atomic),
    (_START + r"(min|max)\.([su](?:32|64))", _atomic),
    (_START + r"(inc|dec)\.(u32)", _atomic),
    (_START + r"(and|or|xor|exch|cas)\.(b32|b64)", _atomic),
    (_START + r"(cas)\.(b16)", _atomic),
]
