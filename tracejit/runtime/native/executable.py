"""Loaded machine code, and the builtin functions that call it."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import itertools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.runtime.buffers import ALIGNMENT, pool
from tracejit.runtime.host_functions import HostFunction
from tracejit.runtime.native import llvm_jit, support
from tracejit.runtime.native.c_functions import CFunction
from tracejit.runtime.native.lapack import routine_address
from tracejit.runtime.settings import config
from tracejit.runtime.storable import stored_as

Described = tuple[tuple[int, ...], np.dtype]
"""A shape and a dtype."""
ArraySpecs = Sequence[tuple[Any, int | None]]
"""The type and the weakness of each array."""

_SHARING_BYTES = 1024
_SHARED_BLOCK_BYTES = 16 * 1024
"""Small results share blocks, and keeping one result keeps its block."""
_SLOTS = ("type", "weakness", "host", "address", "owner")


@stored_as("host entry")
@dataclasses.dataclass(frozen=True)
class HostEntry:
    """A call into Python. Its addresses are those of a predicate, the arguments and the results."""

    function: HostFunction
    arguments: Sequence[Described]
    results: Sequence[Described]


@stored_as("cpu layout")
@dataclasses.dataclass(frozen=True)
class CallLayout:
    """What compiled code needs from its caller."""

    result_bytes: Sequence[int]
    reused: dict[int, int]
    """Results that take over the memory of a donated argument."""
    arena_bytes: int
    brief: bool
    """Whether a call is too short to be worth releasing the GIL for."""
    hosts: Sequence[HostEntry]
    routines: Sequence[str | CFunction]
    """The LAPACK routines and the C functions that it calls. Their addresses are linked in at each load."""


def routine_symbol(routine: str | CFunction, number: int) -> str:
    """What compiled code calls the routine at this place in its `routines`."""
    return f"lapack_{routine}" if isinstance(routine, str) else f"foreign_{number}"


def _view(address: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    memory: Any = (ctypes.c_char * size).from_address(address) if size else None
    return np.ndarray(shape, dtype, memory)


def _call_host(hosts: Sequence[HostEntry], number: int, table: int) -> None:
    entry = hosts[number]
    described = [((), np.dtype(np.bool_)), *entry.arguments, *entry.results]
    addresses = (ctypes.c_void_p * len(described)).from_address(table)
    wanted, *views = (_view(address, *description) for address, description in zip(addresses, described))
    count = len(entry.arguments)
    if wanted:
        return entry.function.run_into(views[:count], views[count:])
    for view in views[count:]:
        view[...] = np.zeros((), view.dtype)


@functools.cache
def _slot_offsets(array_class: type) -> list[int]:
    probe: object = object.__new__(array_class)
    markers = [object() for _ in _SLOTS]
    for name, marker in zip(_SLOTS, markers):
        setattr(probe, name, marker)
    words = list((ctypes.c_size_t * (array_class.__basicsize__ // 8)).from_address(id(probe)))
    return [8 * words.index(id(marker)) for marker in markers]


def _require_addressable(sizes: Sequence[int]) -> None:
    if sizes and max(sizes) >= 2**62:
        raise MemoryError(f"cannot allocate {max(sizes):,} bytes for a compiled function.")


class Executable:
    def __init__(
        self, objects: Sequence[bytes], layout: CallLayout, symbols: dict[str, int] | None = None
    ) -> None:
        imports = {
            routine_symbol(routine, n): routine_address(routine)
            if isinstance(routine, str)
            else routine.address
            for n, routine in enumerate(layout.routines)
        }
        self.layout, self.library = layout, llvm_jit.Library(objects, ["main"], imports | (symbols or {}))
        self.main, self.handler = self.library["main"], functools.partial(_call_host, layout.hosts)

    @property
    def sized_bytes(self) -> tuple[int, ...]:
        """The blocks that a call sizes: one for each result of a dynamic size, and then the arena."""
        layout = self.layout
        own = [x for n, x in enumerate(layout.result_bytes) if type(x) is not int and n not in layout.reused]
        return *own, layout.arena_bytes

    def _blocks(self) -> tuple[list[int], list[tuple[int, int]]]:
        """The size of each block that comes before those, and the (block, offset) of each result."""
        sizes: list[int] = []
        places, shared = {number: (-1 - donor, 0) for number, donor in self.layout.reused.items()}, -1
        for number, size in enumerate(self.layout.result_bytes):
            if number in places or type(size) is not int:
                continue
            if size > _SHARING_BYTES or shared < 0 or sizes[shared] >= _SHARED_BLOCK_BYTES:
                sizes.append(0)
                shared = shared if size > _SHARING_BYTES else len(sizes) - 1
            block = len(sizes) - 1 if size > _SHARING_BYTES else shared
            places[number] = block, sizes[block]
            sizes[block] += -(-size // ALIGNMENT) * ALIGNMENT
        later = itertools.count(len(sizes))
        return sizes, [places.get(n) or (next(later), 0) for n in range(len(self.layout.result_bytes))]

    def bind(self, array_class: type, arguments: ArraySpecs, results: ArraySpecs) -> Callable[..., Any]:
        """A function from pinned arrays with these (type, weakness) to a tuple of arrays with those.

        It returns None, and does nothing, for any other arguments. A weakness of None admits both.
        """
        bind = self.binder(array_class, [x for _, x in arguments], [x for _, x in results])
        inputs, outputs = [x for x, _ in arguments], [x for x, _ in results]
        return bind(inputs, outputs, self.sized_bytes)

    def binder(
        self, array_class: type, weak_inputs: Sequence[int | None], weak_outputs: Sequence[int | None]
    ) -> Callable[[Sequence[Any], Sequence[Any], Sequence[int]], Callable[..., Any]]:
        """`bind` for any types, and the values of `sized_bytes`. Each new size repeats it."""
        take, invoking, (sizes, places) = pool.take, support.invoker(), self._blocks()
        _require_addressable(sizes)
        counts = len(weak_inputs), len(weak_outputs), len(sizes) + len(self.sized_bytes)
        template = [self.main, *counts, self.layout.brief, id(self.handler), id(array_class), id(take)]
        template += [*_slot_offsets(array_class), 0]
        arguments = len(template)
        template += [word for weak in weak_inputs for word in (0, 0 if weak is None else id(weak))]
        results = len(template)
        template += [word for weak, place in zip(weak_outputs, places) for word in (0, id(weak), *place)]
        blocks = len(template)
        template += sizes
        pack = struct.Struct(f"{blocks + counts[2]}q").pack
        kept = self, take, tuple(weak_inputs), tuple(weak_outputs)

        def bind(inputs: Sequence[Any], outputs: Sequence[Any], nbytes: Sequence[int]) -> Callable[..., Any]:
            _require_addressable(nbytes)
            words = [*template, *nbytes]
            words[arguments - 1] = config.num_threads
            words[arguments:results:2], words[results:blocks:4] = map(id, inputs), map(id, outputs)
            return invoking((pack(*words), kept, inputs, outputs), None)

        return bind
