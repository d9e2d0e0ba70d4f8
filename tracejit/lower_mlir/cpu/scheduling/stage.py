"""What a CPU schedule makes of a kernel: one or more stages, which run in order."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from tracejit.kernels.ir.steps import Buffer
from tracejit.lower_mlir.builder import Builder, Value
from tracejit.lower_mlir.emitters.expressions import Pointers


@dataclasses.dataclass
class Stage:
    """One parallel region: independent tasks, which threads may share."""

    tasks: int
    work: float
    """Roughly, vector instructions in all."""
    write: Callable[[Builder, Pointers, Value], None]
    """Emits one task, given the buffers' addresses and the task's number."""
    size: int = 1000
    """Roughly, instructions in its code. The default is that of a tiled kernel."""
    shared: tuple[Buffer, ...] = ()
    """Scratch that it shares with the other stages of its kernel."""
    private: tuple[Buffer, ...] = ()
    """Scratch of which each thread has its own."""
