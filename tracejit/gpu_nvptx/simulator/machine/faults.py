"""What goes wrong, before the kernel's name and the PTX line are added to make a DeviceError."""

from __future__ import annotations

import numpy as np


class InvalidPtx(Exception):
    """The PTX is ill formed, or uses something that the simulator does not implement."""


class ThreadFault(Exception):
    """A thread misbehaved. `block` counts from the first of the blocks that are running together."""

    def __init__(self, message: str, block: int = 0, thread: int = 0) -> None:
        super().__init__(message)
        self.block = block
        self.thread = thread


def first_thread(flags: np.ndarray | None) -> tuple[int, int]:
    """The block and thread of the first true flag. None stands for all true."""
    return (0, 0) if flags is None else divmod(int(flags.argmax()), flags.shape[1])


def value_at(values: np.ndarray, block: int, thread: int) -> int:
    """One thread's element of an array that broadcasts to (blocks, threads)."""
    return int(values[block % values.shape[0], thread % values.shape[1]])
