"""Loads, stores, asynchronous copies and address conversions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracejit.gpu_nvptx.simulator.machine.batch import Batch, Mask, Step, both
from tracejit.gpu_nvptx.simulator.machine.dtypes import DTYPES, U8, U32, U64, storage
from tracejit.gpu_nvptx.simulator.machine.faults import InvalidPtx, ThreadFault, first_thread
from tracejit.gpu_nvptx.simulator.machine.memory import WINDOWS
from tracejit.gpu_nvptx.simulator.ptx.operands import Symbols, expect
from tracejit.gpu_nvptx.simulator.ptx.syntax import literal_bits, vector_parts


def _elements(operand: str, count: str | None, dtype: np.dtype) -> list[str]:
    parts = expect(vector_parts(operand), int(count or 1))
    if len(parts) * dtype.itemsize > 16:
        raise InvalidPtx("an access may be at most 16 bytes wide")
    return parts


def _load(
    symbols: Symbols, operands: list[str], space: str | None, count: str | None, type_name: str
) -> Step:
    destination, source = expect(operands, 2)
    dtype, where = DTYPES[type_name], space or "generic"
    address = symbols.address(source, where)
    slots = [symbols.write(part, dtype, may_be_wider=True) for part in _elements(destination, count, dtype)]
    targets = [(position, slot, symbols.dtypes[slot]) for position, slot in enumerate(slots)]
    element = dtype if dtype.kind == "i" else storage(dtype)

    def step(registers: list[Any], batch: Batch) -> None:
        values = batch.load(where, address(registers), element, len(slots), batch.mask)
        for position, slot, held in targets:
            registers[slot] = values[:, :, position].astype(held, order="C", copy=False)

    return step


def _store(
    symbols: Symbols, operands: list[str], space: str | None, count: str | None, type_name: str
) -> Step:
    destination, source = expect(operands, 2)
    dtype, where = DTYPES[type_name], space or "generic"
    address = symbols.address(destination, where)
    slots = [symbols.read(part, dtype, may_be_wider=True) for part in _elements(source, count, dtype)]
    element = storage(dtype)

    def step(registers: list[Any], batch: Batch) -> None:
        values = [registers[slot].astype(element, copy=False) for slot in slots]
        batch.store(where, address(registers), values, batch.mask)

    return step


def _convert_address(symbols: Symbols, operands: list[str], from_generic: str | None, space: str) -> Step:
    destination, source = expect(operands, 2)
    operand, result = symbols.read(source, U64), symbols.write(destination, U64)
    shift = np.array([[(-WINDOWS[space] if from_generic else WINDOWS[space]) % 2**64]], U64)

    def step(registers: list[Any], batch: Batch) -> None:
        registers[result] = registers[operand] + shift if WINDOWS[space] else registers[operand]

    return step


@dataclass
class _Copy:
    """A `cp.async` that has started. Its destination counts as unwritten until its thread waits for it."""

    addresses: np.ndarray
    words: list[np.ndarray]
    mask: np.ndarray
    commits: np.ndarray


def _flags(mask: Mask) -> np.ndarray:
    return np.ones((1, 1), bool) if mask is None else mask


def _start_copy(symbols: Symbols, operands: list[str], cache: str) -> Step:
    symbols.require(80)
    expect(operands, 3, 4)
    destination, source = symbols.address(operands[0], "shared"), symbols.address(operands[1], "global")
    width, source_size = literal_bits(operands[2], U32), symbols.read(operands[-1], U32)
    if width not in ((16,) if cache == "cg" else (4, 8, 16)):
        raise InvalidPtx(f"cp.async.{cache} cannot copy {width} bytes")

    def step(registers: list[Any], batch: Batch) -> None:
        mask, sizes, sources = _flags(batch.mask), registers[source_size], source(registers)
        if (wrong := mask & ((sizes > width) | (sizes > 0) & (sources % width != 0))).any():
            raise ThreadFault(
                f"the source is misaligned, or longer than the {width} bytes copied", *first_thread(wrong)
            )
        data = np.zeros((*batch.shape, width), U8)
        if (whole := mask & (sizes == width)).any():
            np.copyto(data, batch.load("global", sources, U8, width, whole), where=whole[..., None])
        for byte in range(width):
            if not (partial := mask & (byte < sizes) & (sizes < width)).any():
                break
            loaded = batch.load("global", sources + byte, U8, 1, partial)
            np.copyto(data[..., byte], loaded[..., 0], where=partial)
        addresses = destination(registers)
        for region, offsets, inside in batch.places("write", "shared", addresses, width, batch.mask):
            region.written.reshape(-1, width)[batch.active(offsets // width, inside)] = 0
        words = list(np.moveaxis(data.view(U32), 2, 0))
        batch.copies_in_flight.append(_Copy(addresses, words, mask, np.zeros((1, 1), int)))

    return step


def _commit_copies(registers: list[Any], batch: Batch) -> None:
    for copy in batch.copies_in_flight:
        copy.commits = copy.commits + _flags(batch.mask)


def _await_copies(symbols: Symbols, operands: list[str], which: str) -> Step:
    symbols.require(80)
    expect(operands, int(which == "wait_group"))
    if which == "commit_group":
        return _commit_copies
    newest = literal_bits(operands[0], U32) if operands else -1

    def step(registers: list[Any], batch: Batch) -> None:
        meter, batch.meter = batch.meter, None  # a copy was counted as it started
        for copy in batch.copies_in_flight:
            if (done := both(batch.mask, copy.mask & (copy.commits > newest))).any():
                batch.store("shared", copy.addresses, copy.words, None if done.all() else done)
                copy.mask = copy.mask & ~done
        batch.meter = meter
        batch.copies_in_flight = [copy for copy in batch.copies_in_flight if copy.mask.any()]

    return step


def _fence(symbols: Symbols, operands: list[str]) -> Step:
    expect(operands, 0)
    # Every access takes effect at once, so there is nothing to order.
    return lambda registers, batch: None


SCOPE = r"\.(?:cta|gpu|sys)"
_SHAPE = r"(?:\.v([24]))?\.([bsu](?:8|16|32|64)|f32|f64)"
_HINTS = r"(?:\.L1::(?:evict_(?:normal|first|last)|no_allocate))?(?:\.L2::(?:64|128|256)B)?"
OPCODES: list[tuple[str, Callable[..., Step]]] = [
    (
        rf"ld(?:\.weak|\.volatile|\.(?:relaxed|acquire){SCOPE})?(?:\.(global|shared|local|const|param))?"
        rf"(?:\.(?:ca|cg|cs|lu|cv))?{_HINTS}{_SHAPE}",
        _load,
    ),
    (rf"ld\.(global)(?:\.(?:ca|cg|cs))?\.nc{_HINTS}{_SHAPE}", _load),
    (rf"ldu(?:\.(global))?{_SHAPE}", _load),
    (
        rf"st(?:\.weak|\.volatile|\.(?:relaxed|release){SCOPE})?(?:\.(global|shared|local))?"
        rf"(?:\.(?:wb|cg|cs|wt))?{_SHAPE}",
        _store,
    ),
    (r"cvta(\.to)?\.(global|shared|local|const)\.u64", _convert_address),
    (rf"cp\.async\.(ca|cg)\.shared\.global{_HINTS}", _start_copy),
    (r"cp\.async\.(commit_group|wait_group|wait_all)", _await_copies),
    (rf"membar\.(?:cta|gl|sys)|fence(?:\.(?:sc|acq_rel|acquire|release))?{SCOPE}", _fence),
]
