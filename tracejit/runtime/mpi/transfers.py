"""The collectives of compiled code, as MPI calls whose counts fit in a C int."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.runtime.host_functions import HostFunction
from tracejit.runtime.mpi.ranks import World, world

MAX_MESSAGE_BYTES = 1 << 30
"""Before MPI 4, counts and displacements have 32 bits, and some libraries count bytes in as few."""


def _chunks(x: np.ndarray) -> list[np.ndarray]:
    step = MAX_MESSAGE_BYTES // x.itemsize
    return [x[start : start + step] for start in range(0, x.size, step)]


def _parts(x: np.ndarray, counts: Sequence[int]) -> list[np.ndarray]:
    return np.split(x, np.cumsum(counts[:-1], dtype=np.int64))


def _exchange(job: World, group: Any, sent: Sequence[np.ndarray], received: Sequence[np.ndarray]) -> None:
    """Send a part to each rank, and receive one. Messages between two ranks arrive in order."""
    requests = []
    for start, parts in ((group.Irecv, received), (group.Isend, sent)):
        requests += [start(chunk, peer, 0) for peer, part in enumerate(parts) for chunk in _chunks(part)]
    job.wait(requests)


@dataclasses.dataclass(frozen=True)
class Transfer(HostFunction):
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
        self.run_into([np.ascontiguousarray(x)], [result])
        return [result]

    def run_into(self, arguments: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> None:
        """It keeps nothing, so it needs no copies."""
        (x,), (y,), job = arguments, results, world()
        assert job
        group = job.group(self.ranks)
        if self.kind == "all_reduce":
            for terms, total in zip(_chunks(x), _chunks(y)):
                job.call(group, "allreduce", terms, total)
        elif self.kind == "reduce_scatter":
            self._reduce_scatter(job, group, x, y)
        else:
            self._move(job, group, x, y)

    def _reduce_scatter(self, job: World, group: Any, x: np.ndarray, y: np.ndarray) -> None:
        if x.nbytes <= MAX_MESSAGE_BYTES:  # its size is the same on every rank, so all take the same path
            return job.call(group, "reduce_scatter", x, y, self.sent)
        totals = _chunks(y)
        for root, part in enumerate(_parts(x, self.sent)):
            for number, terms in enumerate(_chunks(part)):
                job.call(
                    group, "reduce", terms, totals[number] if root == group.rank else None, job.mpi.SUM, root
                )

    def _move(self, job: World, group: Any, x: np.ndarray, y: np.ndarray) -> None:
        word = np.dtype(f"u{min(x.itemsize, 8)}")  # MPI knows neither half precision nor keys
        sent, received = ([n * x.itemsize // word.itemsize for n in ns] for ns in (self.sent, self.received))
        x, y = x.view(word), y.view(word)
        if self.kind != "all_gather":
            # Not Alltoallv: only some ranks may have too much for it, and the others would not know.
            _exchange(job, group, _parts(x, sent), _parts(y, received))
        elif y.nbytes <= MAX_MESSAGE_BYTES:
            job.call(group, "allgatherv", x, [y, received])
        else:
            _exchange(job, group, [x] * len(received), _parts(y, received))
