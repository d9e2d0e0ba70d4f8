"""Running kernels on memory that shows what they did: guards at each end, and poison in their results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracejit.execution.backends.interface import DeviceBackend, Donated
from tracejit.kernels.ir.steps import StepBlock
from tracejit.runtime.buffers import aligned_empty, bytes_of
from tracejit.runtime.native import llvm_jit
from tracejit.trace import dtypes
from tracejit.trace.types import ArrayType

_GUARD_BYTES, _GUARD = 4096, 0xA5
"""A page on each side of every buffer, filled with a byte that results seldom consist of."""


def poison_for(dtype: np.dtype) -> int:
    """A byte. In a float it makes a NaN, which spoils any sum that starts from unwritten memory."""
    return 0xFF if dtype in dtypes.INEXACT else 0xA5


class Outcome(NamedTuple):
    results: list[np.ndarray]
    damage: str | None
    """What the code did to memory that is not its own."""


class Guarded:
    """Kernels, compiled for a device."""

    def __init__(self, block: StepBlock, backend: DeviceBackend, donated: Donated = ()) -> None:
        with llvm_jit.compile_lock:
            self.code, self.donated = backend.load_bare(block, donated), donated

    def __call__(self, arguments: Sequence[np.ndarray], types: Sequence[ArrayType]) -> Outcome:
        contents: list[tuple[str, int, np.ndarray | int]] = [
            *((f"a {ArrayType(x.shape, x.dtype)} operand", x.nbytes, bytes_of(x)) for x in arguments),
            *((f"a {type} result", type.nbytes, poison_for(type.dtype)) for type in types),
            ("its temporary memory", self.code.arena_bytes, 0xFF),
        ]
        memories = [aligned_empty((size + 2 * _GUARD_BYTES,), dtypes.UINT8) for _, size, _ in contents]
        insides = [memory[_GUARD_BYTES:-_GUARD_BYTES] for memory in memories]
        for memory, inside, (_, _, content) in zip(memories, insides, contents):
            memory[:], inside[:] = _GUARD, content
        self.code.run(memories, _GUARD_BYTES)
        damage = None
        for number, (memory, inside, (name, _, content)) in enumerate(zip(memories, insides, contents)):
            if (memory[:_GUARD_BYTES] != _GUARD).any():
                damage = f"wrote before the start of {name}"
            elif (memory[-_GUARD_BYTES:] != _GUARD).any():
                damage = f"wrote past the end of {name}"
            elif number < len(arguments) and number not in self.donated and (inside != content).any():
                damage = f"overwrote {name}"
        places = [self.code.reused.get(n, len(arguments) + n) for n in range(len(types))]
        results = [insides[n].view(type.dtype).reshape(type.shape) for n, type in zip(places, types)]
        return Outcome(results, damage)
