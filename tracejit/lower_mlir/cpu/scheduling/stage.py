"""What a CPU schedule makes of a kernel."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from tracejit.kernels.ir.steps import Buffer
from tracejit.lower_mlir.builder import Code, Value

Pointers = Callable[[Buffer], str]


@dataclasses.dataclass
class Pass:
    tasks: int
    work: float
    """Roughly, vector instructions in all."""
    write: Callable[[Code, Pointers, Value], None]
    """(code, the address of each buffer, the task's number)."""
    size: int
    """Roughly, instructions in its code."""
    shared: tuple[Buffer, ...] = ()
    """Scratch that it shares with the other passes of its kernel."""
    private: tuple[Buffer, ...] = ()
    """Scratch of which each thread has its own."""
