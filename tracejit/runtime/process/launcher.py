"""What `mpiexec` or `srun` told this process about its job, which is known without starting MPI."""

from __future__ import annotations

import contextlib
import os
import re
import struct
import time


def _number(default: int, *variables: str) -> int:
    """From MPICH's and Intel's variable, Open MPI's, or Slurm's, which may go on as in "4(x2)"."""
    found = (re.match(r"\d+", os.environ.get(variable, "")) for variable in variables)
    return next((int(match[0]) for match in found if match), default)


def size() -> int:
    return _number(1, "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


def rank() -> int:
    return _number(0, "PMI_RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID")


def local_size() -> int:
    """The ranks on this machine."""
    variables = "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"
    return max(_number(1, *variables), 1)


def local_rank() -> int:
    return _number(0, "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")


def drain_output() -> None:
    """Give the launcher a moment to read what was printed. An abort makes it drop the rest."""
    import fcntl
    import termios

    deadline = time.monotonic() + 1
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            unread = lambda descriptor=descriptor: fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4))
            while struct.unpack("i", unread())[0] and time.monotonic() < deadline:
                time.sleep(0.01)
    time.sleep(0.05)
