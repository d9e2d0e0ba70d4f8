"""The tensor-core instructions `mma.sync` and `ldmatrix`.

One register across a warp holds a tile of 8 rows: lane `4 * row + i` has the row's i-th 32 bits. A's tiles
go down and then across, B's are those of its transpose, and the accumulator's rows take two registers.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.gpu_nvptx.simulator.machine.batch import Batch, both
from tracejit.gpu_nvptx.simulator.machine.dtypes import DTYPES, F32, U16, U32
from tracejit.gpu_nvptx.simulator.opcodes.collectives import WHOLE_WARP, GatedStep, ballot, lanes
from tracejit.gpu_nvptx.simulator.opcodes.rounding import widen
from tracejit.gpu_nvptx.simulator.ptx.operands import Symbols, expect
from tracejit.gpu_nvptx.simulator.ptx.syntax import vector_parts


def _whole_warps(registers: list[Any], batch: Batch, arrived: np.ndarray) -> np.ndarray:
    return arrived & (ballot(batch, arrived) == WHOLE_WARP)


def _multiply(symbols: Symbols, operands: list[str], depth: str, type_name: str) -> GatedStep:
    symbols.require(75 if (depth, type_name) == ("8", "f16") else 80)
    symbols.uses_warps = True
    element = DTYPES[type_name]
    tiles = int(depth) * element.itemsize // 16
    d_parts, a_parts, b_parts, c_parts = map(vector_parts, expect(operands, 4))
    a_slots = [symbols.read(part, U32) for part in expect(a_parts, 2 * tiles)]
    b_slots = [symbols.read(part, U32) for part in expect(b_parts, tiles)]
    c_slots = [symbols.read(part, F32) for part in expect(c_parts, 4)]
    d_slots = [symbols.write(part, F32) for part in expect(d_parts, 4)]

    def step(registers: list[Any], batch: Batch) -> None:
        def rows(slots: list[int]) -> np.ndarray:
            words = np.concatenate([batch.spread(registers[slot]).reshape(-1, 8, 4) for slot in slots], 2)
            return widen(np.ascontiguousarray(words).view(element), type_name)

        a = np.concatenate([rows(a_slots[0::2]), rows(a_slots[1::2])], 1)
        product = a @ rows(b_slots).transpose(0, 2, 1)
        addends = [registers[slot].view(F32) for slot in c_slots]
        for i, (slot, addend) in enumerate(zip(d_slots, addends)):
            part = product[:, i // 2 * 8 : i // 2 * 8 + 8, i % 2 :: 2].reshape(batch.shape)
            registers[slot] = (part + addend).astype(F32).view(U32)

    return GatedStep(step, _whole_warps)


def _load_tiles(
    symbols: Symbols, operands: list[str], count: str, transposes: str | None, space: str | None
) -> GatedStep:
    symbols.require(75)
    symbols.uses_warps = True
    destinations, source = expect(operands, 2)
    address = symbols.address(source, space or "generic")
    slots = [symbols.write(part, U32) for part in expect(vector_parts(destinations), int(count))]

    def step(registers: list[Any], batch: Batch) -> None:
        # Each group of 8 lanes gives the addresses of one tile's rows. Up to sm_75 all must be valid.
        used = lanes(batch) < (8 * len(slots) if symbols.target > 75 else 32)
        rows = batch.load(space or "generic", address(registers), U16, 8, both(batch.mask, used))
        tiles = np.broadcast_to(rows, (*batch.shape, 8)).reshape(-1, 4, 8, 8)
        for i, slot in enumerate(slots):
            tile = tiles[:, i].transpose(0, 2, 1) if transposes else tiles[:, i]
            registers[slot] = np.ascontiguousarray(tile).view(U32).reshape(batch.shape)

    return GatedStep(step, _whole_warps)


OPCODES: list[tuple[str, Callable[..., GatedStep]]] = [
    (r"mma\.sync\.aligned\.m16n8k(8|16)\.row\.col\.f32\.(f16|bf16)\.\2\.f32", _multiply),
    (r"mma\.sync\.aligned\.m16n8k(4|8)\.row\.col\.f32\.(tf32)\.tf32\.f32", _multiply),
    (r"ldmatrix\.sync\.aligned\.m8n8\.x([124])(\.trans)?(?:\.(shared))?\.b16", _load_tiles),
    (r"ldmatrix\.sync\.aligned\.x([124])(\.trans)?\.m8n8(?:\.(shared))?\.b16", _load_tiles),
]
