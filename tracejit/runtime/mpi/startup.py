"""Ending a job that cannot start MPI, because one of its ranks has already exited.

MPI's start-up waits for every rank, and MPICH's launcher ignores the exit of one that never joined. The wait
holds the GIL, so the watch is kept by a process that runs this file, with only the standard library.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator

_PROXY = "hydra_pmi_proxy"
"""The process that starts a machine's ranks, for MPICH and Intel MPI."""
_POLL_SECONDS = 1.0
"""Far longer than the proxy takes to start one more rank."""


def _status(process: int | str) -> tuple[str, str, int]:
    """Its name, state and parent, or blanks if it is gone."""
    try:
        with open(f"/proc/{process}/stat", errors="replace") as file:
            name, _, rest = file.read().partition("(")[2].rpartition(")")
    except OSError:
        return "", "", 0
    return name, rest.split()[0], int(rest.split()[1])


def _proxy() -> int | None:
    process = os.getppid()
    while process > 0:
        name, _, parent = _status(process)
        if name == _PROXY:
            return process
        process = parent
    return None


def _watch(rank: int, proxy: int, expected: int) -> None:
    before = None
    while True:
        time.sleep(_POLL_SECONDS)
        if os.getppid() != rank:
            return
        processes = map(_status, filter(str.isdigit, os.listdir("/proc")))
        running = sum(parent == proxy and state != "Z" for _, state, parent in processes)
        if running == before and running < expected:
            print(
                "tracejit: a rank exited before it started MPI, so the job ends.", file=sys.stderr, flush=True
            )
            return os.kill(rank, signal.SIGKILL)
        before = running


@contextlib.contextmanager
def watching(local_ranks: int) -> Iterator[None]:
    """End this process, and so the job, if another of the machine's ranks is gone during the block."""
    import subprocess

    proxy = _proxy() if local_ranks > 1 else None
    if proxy is None:
        yield
        return
    command = [sys.executable, "-I", "-S", __file__, *map(str, (os.getpid(), proxy, local_ranks))]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as watcher:
        try:
            yield
        finally:
            watcher.kill()


if __name__ == "__main__":
    _watch(*map(int, sys.argv[1:]))
