"""The processes of an MPI job: who they are, how they exchange data, and how the job ends if one fails."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import functools
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.runtime import cgroups, launcher

_FINISHED = 0
"""What a rank that is exiting says in place of a program's digest."""
_FAILED = -1
"""What one says that has left a program with an exception."""
_PATIENCE = 10
"""The seconds that it waits to hear the same from the others, who may be waiting for its data."""


class RankMismatchError(RuntimeError):
    """The ranks were about to do different things, which would have hung or given wrong numbers."""


class World:
    def __init__(self, mpi: Any) -> None:
        # Votes and data have communicators of their own, so they meet neither each other nor the user's.
        self.mpi, self.voters, self.process = mpi, mpi.COMM_WORLD.Dup(), os.getpid()
        self.rank, self.size = self.voters.rank, self.voters.size
        self.groups: dict[tuple[int, ...], Any] = {}
        self._renew_groups()
        # MPI waits by spinning. With more ranks than cores, that keeps the awaited rank from running.
        self.is_crowded = launcher.local_size() > min(os.cpu_count() or 1, cgroups.cpu_quota())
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
        if not self.is_crowded:
            self.mpi.Request.Waitall(requests)
        while self.is_crowded and not self.mpi.Request.Testall(requests):
            os.sched_yield()

    def call(self, group: Any, name: str, *args: Any) -> None:
        """A collective. The nonblocking ones never match the blocking ones, so every rank uses these."""
        if os.getpid() != self.process:
            raise RuntimeError("a forked process is not an MPI rank, so it cannot use sharded arrays.")
        self.wait([getattr(group, "I" + name)(*args)])

    def _opinions(self, program: int, data: int) -> np.ndarray:
        said = np.empty((self.size, 2), np.int64)
        self.call(self.voters, "allgather", np.array([program, data], np.int64), said)
        return said

    def agree(self, program: int, data: int = 0) -> None:
        """Raise unless every rank is about to run this program, and on the same `data` if that is not 0."""
        programs, values = self._opinions(program, data).T.tolist()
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

    def fail_together(self, report: Callable[[], str]) -> None:
        """After an exception in a program that communicates: return if every rank has one, or end the job."""
        if os.getpid() != self.process:
            return
        mine, said = np.array([_FAILED, 0], np.int64), np.empty((self.size, 2), np.int64)
        request, deadline = self.voters.Iallgather(mine, said), time.monotonic() + _PATIENCE
        while not (is_heard := request.Test()) and time.monotonic() < deadline:
            os.sched_yield()
        if not is_heard or (said[:, 0] != _FAILED).any():
            _end_job(lambda: print(report(), file=sys.stderr))
        self._renew_groups()  # they may have failed at different places, and left messages behind

    def _finish(self) -> None:
        """Wait for the others, and tell any that still wants to communicate that this rank is gone."""
        while os.getpid() == self.process and not self.mpi.Is_finalized():
            if not self._opinions(_FINISHED, 0)[:, 0].any():
                break


@functools.cache
def world() -> World | None:
    """None if this is the only process. MPI starts when this is first called."""
    if launcher.size() == 1 and "mpi4py.MPI" not in sys.modules:
        return None
    try:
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


def _end_job(report: Callable[[], object]) -> None:
    print(f"tracejit: rank {launcher.rank()} of {launcher.size()} failed:", file=sys.stderr)
    report()
    sys.stdout.flush(), sys.stderr.flush()
    with contextlib.suppress(ImportError):
        from mpi4py import MPI  # if it had not started, the others may be waiting inside its start-up

        if not MPI.Is_finalized():
            launcher.drain_output()
            MPI.COMM_WORLD.Abort(1)


def install_abort() -> None:
    """Make an uncaught exception end the whole job, in which the other ranks would wait for ever."""
    report, process = sys.excepthook, os.getpid()

    def abort(*exception: Any) -> None:
        if os.getpid() != process:
            return report(*exception)
        _end_job(lambda: report(*exception))

    if launcher.size() > 1:
        sys.excepthook = abort


@dataclasses.dataclass(frozen=True)
class Transfer:
    """One rank's part in a collective, as a host function from a flat array to a flat array."""

    kind: str
    """"all_reduce" and "reduce_scatter", which add; "all_gather", "all_to_all" or "exchange"."""
    axes: tuple[str, ...]
    ranks: tuple[int, ...]
    sent: tuple[int, ...]
    received: tuple[int, ...]
    """The elements for, and from, each of the `ranks`, or one count if it goes to or comes from all."""

    def __call__(self, x: np.ndarray) -> list[np.ndarray]:
        result = np.empty(sum(self.received), x.dtype)
        self.into([np.ascontiguousarray(x)], [result])
        return [result]

    def into(self, arguments: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> None:
        """The same, on compiled code's own memory."""
        (x,), (y,), job = arguments, results, world()
        assert job
        group = job.group(self.ranks)
        if self.kind == "all_reduce":
            return job.call(group, "allreduce", x, y)
        if self.kind == "reduce_scatter":
            return job.call(group, "reduce_scatter", x, y, self.sent)
        word = np.dtype(f"u{min(x.itemsize, 8)}")  # MPI knows neither halves nor keys
        sent, received = ([n * x.itemsize // word.itemsize for n in ns] for ns in (self.sent, self.received))
        x, y = x.view(word), y.view(word)
        if self.kind == "all_gather":
            return job.call(group, "allgatherv", x, [y, received])
        if self.kind == "all_to_all":
            return job.call(group, "alltoallv", [x, sent], [y, received])
        requests = []
        for start, data, counts in ((group.Irecv, y, received), (group.Isend, x, sent)):
            parts = np.split(data, np.cumsum(counts[:-1], dtype=int))
            requests += [start(part, peer, 0) for peer, part in enumerate(parts) if part.size]
        return job.wait(requests)
