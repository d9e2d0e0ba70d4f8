"""cuSOLVER's factorizations, on stacks of column-major matrices. `sizes` are the stack's, m and n.

Each takes its operands and then its results, of which the first is the matrix that it overwrites and the last
has an int32 status for each matrix. The host never reads that, so nothing here waits for the GPU.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.gpu_nvptx.libraries.session import DATA_TYPES, PREFIXES, Session, bindings

Sizes = tuple[int, int, int]
_LOWER = 0


def _layout(dtype: str) -> tuple[int, int, int, int]:
    """The data type and the size of an element, and those of a real one."""
    whole, real = np.dtype(dtype), np.finfo(dtype).dtype
    return DATA_TYPES[dtype], whole.itemsize, DATA_TYPES[real.name], real.itemsize


def _for_each(
    session: Session,
    name: str,
    count: int,
    problem: Callable[[int], Sequence[Any]],
    status: int,
    query: Any = None,
) -> None:
    """Run a routine of the 64-bit API on each matrix. `problem(i)` is what precedes the workspace."""
    cusolver = bindings("cusolverDn")
    on_device, on_host = getattr(cusolver, f"{name}_buffer_size")(*session.solver, *(query or problem(0)))
    device, host = session.allocator.take(on_device), session.host_workspace(on_host)
    work = device.address, on_device, host.address if host else 0, on_host
    for i in range(count):
        getattr(cusolver, name)(*session.solver, *problem(i), *work, status + 4 * i)


def _start(session: Session, source: int, target: int, sizes: Sizes, itemsize: int) -> int:
    """Copy the matrices to where they are overwritten, and give the bytes of each."""
    count, m, n = sizes
    session.driver.copy(target, source, count * m * n * itemsize)
    return m * n * itemsize


def potrf(session: Session, a: int, factor: int, status: int, *, sizes: Sizes, dtype: str) -> None:
    (count, n, _), (kind, item, _, _) = sizes, _layout(dtype)
    step = _start(session, a, factor, sizes, item)
    _for_each(session, "xpotrf", count, lambda i: (_LOWER, n, kind, factor + i * step, n, kind), status)


def getrf(
    session: Session, a: int, factors: int, pivots: int, status: int, *, sizes: Sizes, dtype: str
) -> None:
    """The pivots are int64, and count from 1."""
    (count, m, n), (kind, item, _, _) = sizes, _layout(dtype)
    step = _start(session, a, factors, sizes, item)
    problem = lambda i: (m, n, kind, factors + i * step, m, pivots + 8 * i * min(m, n), kind)
    _for_each(session, "xgetrf", count, problem, status, query=(m, n, kind, factors, m, kind))


def geqrf(
    session: Session, a: int, packed: int, weights: int, status: int, *, sizes: Sizes, dtype: str
) -> None:
    (count, m, n), (kind, item, _, _) = sizes, _layout(dtype)
    step = _start(session, a, packed, sizes, item)
    problem = lambda i: (m, n, kind, packed + i * step, m, kind, weights + i * min(m, n) * item, kind)
    _for_each(session, "xgeqrf", count, problem, status)


def orgqr_name(dtype: str) -> str:
    return PREFIXES[dtype] + ("ungqr" if dtype.startswith("complex") else "orgqr")


def orgqr(
    session: Session, packed: int, weights: int, q: int, status: int, *, sizes: Sizes, dtype: str, k: int
) -> None:
    """The product of k reflectors. It has only the older API, which counts its workspace in elements."""
    (count, m, n), item, name = sizes, np.dtype(dtype).itemsize, orgqr_name(dtype)
    step, cusolver, handle = (
        _start(session, packed, q, sizes, item),
        bindings("cusolverDn"),
        session.solver[0],
    )
    length = getattr(cusolver, f"{name}_buffer_size")(handle, m, n, k, q, m, weights)
    work = session.allocator.take(length * item)
    for i in range(count):
        problem = m, n, k, q + i * step, m, weights + i * k * item
        getattr(cusolver, name)(handle, *problem, work.address, length, status + 4 * i)


def syevd(
    session: Session, a: int, basis: int, values: int, status: int, *, sizes: Sizes, dtype: str, vectors: bool
) -> None:
    (count, n, _), (kind, item, real, real_item) = sizes, _layout(dtype)
    step, job = _start(session, a, basis, sizes, item), int(vectors)
    problem = lambda i: (job, _LOWER, n, kind, basis + i * step, n, real, values + i * n * real_item, kind)
    _for_each(session, "xsyevd", count, problem, status)


def gesvd(session: Session, a: int, *results: int, sizes: Sizes, dtype: str, job: str) -> None:
    """It needs m >= n. After the values come U and V^H, unless the `job` is "N"."""
    (count, m, n), (kind, item, real, real_item) = sizes, _layout(dtype)
    spoilt, values, *bases, status = results
    step, columns = _start(session, a, spoilt, sizes, item), m if job == "A" else n

    def problem(i: int) -> Sequence[Any]:
        u, vh = (bases[0] + i * m * columns * item, bases[1] + i * n * n * item) if bases else (0, 0)
        found = real, values + i * n * real_item, kind, u, m, kind, vh, n
        return ord(job), ord(job), m, n, kind, spoilt + i * step, m, *found, kind

    _for_each(session, "xgesvd", count, problem, status)
