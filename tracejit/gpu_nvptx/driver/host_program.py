"""What the host does to run a compiled GPU function, as data.

An address is a `Place`: one of the call's *bases*, and an offset. The bases are the arguments, the
results, the arena, its scratch and its records of failed checks, and then those that loops move:
a row of a scan, or a carry that is swapped.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from tracejit.runtime.native.executable import HostEntry
from tracejit.runtime.storable import stored_as
from tracejit.trace.errors import located
from tracejit.trace.sizes.dims import Dim, evaluate

NO_FAILURE = 2**63 - 1
"""The failure key, until a check fails and lowers it to the iteration in which it failed."""


_MAX_BLOCKS = 2**31 - 1
"""CUDA's limit on a one-dimensional grid."""


def require_grid(blocks: int) -> None:
    if blocks > _MAX_BLOCKS:
        raise located(
            ValueError,
            f"jit: a GPU kernel can have {_MAX_BLOCKS:,} blocks of threads, but an operation on arrays "
            f"this large needs {blocks:,}. Apply it to parts of the arrays.",
        )


def record_offsets(sizes: Sequence[int]) -> list[int]:
    """Where a failed check's operands lie in its record, after the check's number, and the record's size."""
    return list(itertools.accumulate((-(-size // 8) * 8 for size in sizes), initial=8))


@stored_as("gpu place")
class Place(NamedTuple):
    base: int
    offset: int = 0


@stored_as("gpu launch")
class KernelLaunch(NamedTuple):
    name: str
    blocks: int
    threads: int
    table: Sequence[Place]


@stored_as("gpu launches")
@dataclasses.dataclass(frozen=True, eq=False)
class Launches:
    """Kernels with no host work between them, which are replayed as one graph."""

    kernels: list[KernelLaunch]


@stored_as("gpu row")
class Row(NamedTuple):
    base: int
    stacked: Place
    nbytes: int


@stored_as("gpu swap")
class Swap(NamedTuple):
    bases: tuple[int, int]
    homes: tuple[Place, Place]
    nbytes: int


@stored_as("gpu loop")
class HostLoop(NamedTuple):
    body: Sequence[HostStep]
    test: Sequence[HostStep]
    predicate: Place | None
    """Where the test leaves its answer. A loop without one has a length."""
    length: int
    reverse: bool
    rows: Sequence[Row]
    swaps: Sequence[Swap]


@stored_as("gpu branch")
class HostBranch(NamedTuple):
    choice: Place
    blocks: Sequence[Sequence[HostStep]]


@stored_as("gpu callback")
class Callback(NamedTuple):
    entry: HostEntry
    places: Sequence[Place]
    """Of the predicate, the arguments and the results."""


@stored_as("gpu library call")
class LibraryCall(NamedTuple):
    """Work that one of NVIDIA's libraries queues on the stream. Exported code has none."""

    routine: Any
    places: Sequence[Place]
    """Of the operands and the results."""


@stored_as("gpu raise")
class RaiseFailure(NamedTuple):
    """Wait for the device, and raise if a check has failed. Iteration n's record is number n % records."""

    records: int = 1
    record_bytes: int = 0


HostStep = Launches | HostLoop | HostBranch | Callback | LibraryCall | RaiseFailure


@stored_as("gpu program")
@dataclasses.dataclass(frozen=True)
class HostProgram:
    steps: Sequence[HostStep]
    kernel_names: Sequence[str]
    bases: int
    result_bytes: Sequence[int]
    reused: dict[int, int]
    """Results that take over the memory of a donated argument."""
    arena_bytes: int
    checks: Sequence[HostEntry]
    failure: Place
    records: Place
    scratch: Place


def at_sizes(part: Any, values: Sequence[int]) -> Any:
    """A HostProgram, or a part of one, with these values for the symbols of its dynamic sizes."""
    if type(part) is Dim:
        return evaluate(part, lambda symbol: values[symbol.number])
    if isinstance(part, HostProgram | Launches):
        return type(part)(*[at_sizes(x, values) for x in vars(part).values()])
    if not isinstance(part, list | tuple) or isinstance(part, HostEntry):
        return part
    items = [at_sizes(x, values) for x in part]
    made = getattr(type(part), "_make", type(part))(items)
    if isinstance(made, KernelLaunch):
        require_grid(made.blocks)
    return made
