"""Find races on a shared variable, by remembering who has touched each piece of it since a barrier."""

from __future__ import annotations

import numpy as np

from tracejit.gpu_nvptx.simulator.machine.faults import ThreadFault

_NOBODY, _SEVERAL = -1, -2
_CONFLICTS = {"read": ("write", "atomic"), "write": ("read", "write", "atomic"), "atomic": ("read", "write")}


class AccessHistory:
    """The accesses to one shared variable that no barrier has yet put in the past.

    For each kind of access, a table names the thread that made it. If the kernel has warp barriers, which
    clear those, a second table names the warp. A table has a row for each block, or a single row for as
    long as all blocks have behaved alike.
    """

    def __init__(self, name: str, nbytes: int, threads: int, by_warp: bool) -> None:
        self.name = name
        self.nbytes = nbytes
        self.threads = threads
        self.shifts = (0, 5) if by_warp else (0,)
        self.forget()

    def forget(self) -> None:
        """All threads of every block have met."""
        self.tables: dict[tuple[str, int], np.ndarray] = {}
        self.rows = 1
        self.piece = 16

    def _refine(self, rows: int, piece: int) -> None:
        rows, piece = max(rows, self.rows), min(piece, self.piece)
        if (rows, piece) != (self.rows, self.piece):
            for key, table in self.tables.items():
                self.tables[key] = table.repeat(self.piece // piece, 1).repeat(rows // self.rows, 0)
            self.rows, self.piece = rows, piece

    def pass_barrier(self, mask: np.ndarray | None) -> None:
        """The blocks with a thread in the mask have passed a barrier."""
        if mask is None or (passed := np.asarray(mask.any(axis=1))).all():
            return self.forget()
        self._refine(len(passed), 16)
        for table in self.tables.values():
            table[passed] = _NOBODY

    def pass_warp_barrier(self, mask: np.ndarray | None) -> None:
        """The threads in the mask have each met the others of their warp."""
        self._refine(1 if mask is None else len(mask), 16)
        met = np.broadcast_to(True if mask is None else mask, (self.rows, self.threads))
        warp_met = met.reshape(self.rows, -1, 32).any(axis=2)
        for (kind, shift), table in self.tables.items():
            if shift == 0:
                by_thread = np.take_along_axis(met, np.maximum(table, 0), 1)
                by_warp = np.take_along_axis(warp_met, np.maximum(self.tables[kind, 5], 0), 1)
                table[np.where(table == _SEVERAL, by_warp, by_thread)] = _NOBODY

    def record(self, kind: str, offsets: np.ndarray, width: int, mask: np.ndarray | None) -> None:
        """Note an access by the threads in the mask, and raise a Fault if it races with another."""
        self._refine(max(len(offsets), 1 if mask is None else len(mask)), width)
        shape, columns = (self.rows, self.threads), self.nbytes // self.piece
        places: np.ndarray = np.empty(shape, np.int64)
        np.add(offsets // self.piece, np.arange(0, self.rows * columns, columns)[:, None], out=places)
        threads: np.ndarray = np.empty(shape, np.int16)
        threads[:] = np.arange(self.threads)
        if mask is None:
            places, threads = places.ravel(), threads.ravel()
        else:
            mask = np.broadcast_to(mask, shape)
            places, threads = places[mask], threads[mask]
        if (count := width // self.piece) > 1:
            places = (places + np.arange(count)[:, None]).ravel()
            threads = np.tile(threads, count)

        for shift in self.shifts:
            owners = threads >> shift
            for other in _CONFLICTS[kind]:
                if (other, shift) in self.tables:
                    earlier = self.tables[other, shift].take(places)
                    clashes = (earlier != _NOBODY) & (earlier != owners)
                    self._report(kind, other, shift, clashes, earlier, places, threads)
            if (kind, shift) not in self.tables:
                self.tables[kind, shift] = np.full((self.rows, columns), _NOBODY, np.int16)
            table = self.tables[kind, shift].reshape(-1)
            earlier = table.take(places)
            table[places] = owners
            winners = table.take(places)
            crowded = winners != owners
            if kind == "write":
                self._report(kind, kind, shift, crowded, winners, places, threads)
            else:
                table[places[crowded | (earlier != _NOBODY) & (earlier != owners)]] = _SEVERAL

    def _report(
        self,
        kind: str,
        other: str,
        shift: int,
        clashes: np.ndarray,
        rivals: np.ndarray,
        places: np.ndarray,
        threads: np.ndarray,
    ) -> None:
        if not clashes.any():
            return
        i = clashes.argmax()
        block = int(places[i]) * self.piece // self.nbytes
        rival = "other threads" if rivals[i] == _SEVERAL else f"{'warp' if shift else 'thread'} {rivals[i]}"
        raise ThreadFault(
            f"race on {self.name}: no barrier separates this {kind} from the {other} by {rival}",
            block,
            int(threads[i]),
        )
