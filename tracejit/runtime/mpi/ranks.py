"""The ranks of an MPI job: who they are, how they agree on what to run, and how a failure ends the job.

Before a program communicates the ranks *vote*: each tells the others which program it is about to run.
A mismatch is then an exception, and not a hang or a wrong number.
"""

from __future__ import annotations

import atexit
import functools
import os
import re
import sys
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from tracejit.runtime.mpi import startup
from tracejit.runtime.process import cgroups, launcher

_FINISHED = 0
"""The vote of a rank that is exiting, in place of a program's digest."""
_FAILED = -1
"""The vote of a rank that has left a program with an exception."""
_FAILURE_WAIT_SECONDS = 10
"""How long a failed rank waits to hear the same from the others, who may be waiting for its data."""
_AMBIGUOUS = -1
"""In a vote, it stands for a thread whose name does not tell it from another."""

_starting = threading.Lock()


class _Progress(threading.local):
    """A thread's successful votes, and the sharded arrays that it has made since the last one."""

    votes = arrays = 0


_progress = _Progress()

Serial = tuple[int, int]


def next_serial() -> Serial:
    """Every rank's name for a new sharded array. Counting restarts at each vote, so no miscount lasts."""
    _progress.arrays += 1
    return _progress.votes, _progress.arrays


class RankMismatchError(RuntimeError):
    """The ranks were about to do different things, which would have hung or given wrong numbers."""


def _unnumbered_name(thread: threading.Thread) -> str:
    """Its name without numbers, which say only in what order threads started, and not what work they got."""
    return re.sub(r"\d+", "", thread.name)


class World:
    def __init__(self, mpi: Any) -> None:
        # Votes and data have communicators of their own, so they meet neither each other nor the user's.
        self.mpi, self.voters, self.process = mpi, mpi.COMM_WORLD.Dup(), os.getpid()
        self.rank, self.size = self.voters.rank, self.voters.size
        self.groups: dict[tuple[int, ...], Any] = {}
        self._renew_groups()
        self.lock = threading.RLock()
        self.ambiguous: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        # MPI waits by spinning. With more ranks than cores, that keeps the awaited rank from running.
        self.is_oversubscribed = launcher.local_size() > min(os.cpu_count() or 1, cgroups.cpu_quota())
        atexit.register(self._finish)

    def _renew_groups(self) -> None:
        self.everyone = self.voters.Dup()
        for group in self.groups.values():
            group.Free()
        self.groups = {tuple(range(self.size)): self.everyone}

    def group(self, ranks: tuple[int, ...]) -> Any:
        if ranks not in self.groups:
            self.groups[ranks] = self.everyone.Create_group(self.everyone.group.Incl(ranks))
        return self.groups[ranks]

    def wait(self, requests: Sequence[Any]) -> None:
        if not self.is_oversubscribed:
            self.mpi.Request.Waitall(requests)
        while self.is_oversubscribed and not self.mpi.Request.Testall(requests):
            os.sched_yield()

    def call(self, group: Any, name: str, *args: Any) -> None:
        """A collective. The nonblocking ones never match the blocking ones, so every rank uses these."""
        self.wait([getattr(group, "I" + name)(*args)])

    def _vote(self, program: int, data: int = 0, thread: int = 0) -> np.ndarray:
        votes = np.empty((self.size, 3), np.int64)
        self.call(self.voters, "allgather", np.array([program, data, thread], np.int64), votes)
        return votes

    def _thread_digest(self, operands: Sequence[Serial]) -> int:
        """A number for the calling thread and the sharded arrays that it was given."""
        own = threading.current_thread()
        if own is threading.main_thread():
            return 0
        name = _unnumbered_name(own)
        alike = [other for other in threading.enumerate() if _unnumbered_name(other) == name]
        if len(alike) > 1:
            self.ambiguous.update(alike)  # for good: the one that outlives the others may differ by rank
        return _AMBIGUOUS if own in self.ambiguous else zlib.crc32(repr((name, *operands)).encode()) + 1

    def exclusive(self) -> AbstractContextManager[Any]:
        """Held from a vote to the end of its program, so that no other thread's messages come between."""
        if os.getpid() != self.process:
            raise RuntimeError("a forked process is not an MPI rank, so it cannot use sharded arrays.")
        return self.lock

    def agree(self, program: int, data: int, operands: Sequence[Serial]) -> None:
        """Raise unless every rank is about to run this program, in the same thread.

        If `data` is not 0, that must be the same too.
        """
        programs, values, threads = self._vote(program, data, self._thread_digest(operands)).T.tolist()
        if min(programs) > _FINISHED and (len(set(threads)) > 1 or _AMBIGUOUS in threads):
            raise RankMismatchError(
                "the ranks are about to communicate from threads that may be doing different work. Use "
                "sharded arrays from the main thread. Or give each thread a name that differs by more than "
                "a number, and have them take turns in the same order on every rank."
            )
        if others := [rank for rank, x in enumerate(programs) if x != program]:
            states = {_FINISHED: "has finished", _FAILED: "has failed"}
            doing = states.get(programs[others[0]], "is about to run a different one")
            raise RankMismatchError(
                f"rank {self.rank} is about to run a program that communicates, but rank {others[0]} "
                f"{doing}. Every rank must make the same calls on sharded arrays, with the same shapes, "
                "constants and layouts. Printing or converting a sharded array is such a call."
            )
        if len(set(values) - {0}) > 1:
            raise RankMismatchError(
                "an array that is not sharded holds different values on different ranks. Give every rank the "
                "same seed and data, or build a sharded array with make_array_from_callback."
            )
        _progress.votes, _progress.arrays = _progress.votes + 1, 0

    def fail_together(self, report: Callable[[], str]) -> None:
        """After an exception in a program that communicates: return if every rank has one, or end the job."""
        if os.getpid() != self.process:
            return
        mine, votes = np.array([_FAILED, 0, 0], np.int64), np.empty((self.size, 3), np.int64)
        request, deadline = self.voters.Iallgather(mine, votes), time.monotonic() + _FAILURE_WAIT_SECONDS
        while not (is_heard := request.Test()) and time.monotonic() < deadline:
            os.sched_yield()
        if not is_heard or (votes[:, 0] != _FAILED).any():
            _end_job(lambda: print(report(), file=sys.stderr))
        self._renew_groups()  # they may have failed at different places, and left messages behind

    def _finish(self) -> None:
        """Wait for the others, and tell any that still wants to communicate that this rank is gone."""
        while os.getpid() == self.process and not self.mpi.Is_finalized():
            with self.lock:
                if not self._vote(_FINISHED)[:, 0].any():
                    break


def world() -> World | None:
    """None if this is the only process. MPI starts when this is first called."""
    if not _world.cache_info().currsize:
        with _starting:  # a cache alone would let two threads each make one
            _world()
    return _world()


@functools.cache
def _world() -> World | None:
    if launcher.size() == 1 and "mpi4py.MPI" not in sys.modules:
        return None
    try:
        with startup.watching(launcher.local_size()):
            from mpi4py import MPI
    except ImportError as error:
        advice = "Install it with `pip install '.[mpi]'` in tracejit's clone, or `pip install mpi4py`."
        raise ImportError(f"this is one of {launcher.size()} ranks, which needs mpi4py. {advice}") from error
    if MPI.COMM_WORLD.size < launcher.size():
        raise RuntimeError(
            f"the launcher started {launcher.size()} ranks, but MPI sees {MPI.COMM_WORLD.size}. Use the "
            f"mpiexec of the MPI that mpi4py has loaded, which is {MPI.get_vendor()[0]}."
        )
    return World(MPI) if MPI.COMM_WORLD.size > 1 else None


def process_index() -> int:
    """This process's rank in its MPI job, and 0 if it runs alone."""
    found = world()
    return found.rank if found else 0


def process_count() -> int:
    """How many ranks the MPI job has, and 1 if this process runs alone."""
    found = world()
    return found.size if found else 1


def _running_mpi() -> Any:
    """mpi4py's module, if this process has started MPI and not yet ended it."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else None


def _end_job(report: Callable[[], object]) -> None:
    print(f"tracejit: rank {launcher.rank()} of {launcher.size()} failed:", file=sys.stderr)
    report()
    sys.stdout.flush(), sys.stderr.flush()
    if mpi := _running_mpi():
        launcher.drain_output()
        mpi.COMM_WORLD.Abort(1)


def _ending_the_job(report: Callable[..., Any], process: int, *exception: Any) -> None:
    """An uncaught exception ends the whole job once MPI has started: the others would wait for ever."""
    if os.getpid() != process or not _running_mpi():
        return report(*exception)
    _end_job(lambda: report(*exception))


# Not left to `World`, since the user's own import of mpi4py may be what starts MPI.
if launcher.size() > 1:
    sys.excepthook = functools.partial(_ending_the_job, sys.excepthook, os.getpid())
