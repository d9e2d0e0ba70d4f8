"""Loaded machine code, and the builtin functions that call it."""

from __future__ import annotations

import array
import ctypes
import dataclasses
import functools
import math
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

    def _blocks(
        self, result_bytes: Sequence[int], arena_bytes: int
    ) -> tuple[list[int], list[tuple[int, int]]]:
        """The size of each block, with the arena last, and the (block, offset) of each result."""
        sizes: list[int] = []
        places, shared = [], -1
        for number, size in enumerate(result_bytes):
            if number in self.layout.reused:
                places.append((-1 - self.layout.reused[number], 0))
                continue
            if size > _SHARING_BYTES or shared < 0 or sizes[shared] >= _SHARED_BLOCK_BYTES:
                sizes.append(0)
                shared = shared if size > _SHARING_BYTES else len(sizes) - 1
            block = len(sizes) - 1 if size > _SHARING_BYTES else shared
            places.append((block, sizes[block]))
            sizes[block] += -(-size // ALIGNMENT) * ALIGNMENT
        return [*sizes, arena_bytes], places

    def bind(self, array_class: type, arguments: ArraySpecs, results: ArraySpecs) -> Callable[..., Any]:
        """A function from pinned arrays with these (type, weakness) to a tuple of arrays with those.

        It returns None, and does nothing, for any other arguments. A weakness of None admits both.
        """
        bind = self.binder(array_class, [x for _, x in arguments], [x for _, x in results])
        inputs, outputs = [x for x, _ in arguments], [x for x, _ in results]
        return bind(inputs, outputs, self.layout.result_bytes, self.layout.arena_bytes)

    def binder(
        self, array_class: type, weak_inputs: Sequence[int | None], weak_outputs: Sequence[int | None]
    ) -> Callable[[Sequence[Any], Sequence[Any], Sequence[int], int], Callable[..., Any]]:
        """`bind` for any types, and the bytes of each result and of the arena. Dynamic sizes repeat it."""
        take, invoking = pool.take, support.invoker()
        head = [self.main, len(weak_inputs), len(weak_outputs), 0, self.layout.brief]
        head += [id(self.handler), id(array_class), id(take), *_slot_offsets(array_class)]
        arguments = [word for weak in weak_inputs for word in (0, 0 if weak is None else id(weak))]
        weaknesses = list(map(id, weak_outputs))
        kept = self, take, tuple(weak_inputs), tuple(weak_outputs)

        def bind(
            inputs: Sequence[Any], outputs: Sequence[Any], result_bytes: Sequence[int], arena_bytes: int
        ) -> Callable[..., Any]:
            sizes, places = self._blocks(result_bytes, arena_bytes)
            if max(sizes) >= 2**62:
                raise MemoryError(f"cannot allocate {max(sizes):,} bytes for a compiled function.")
            words = arguments + sizes
            words[: len(arguments) : 2] = map(id, inputs)
            for type, weak, place in zip(outputs, weaknesses, places):
                words += id(type), weak, *place
            tables = array.array("q", words)
            start = tables.buffer_info()[0]
            blocks = start + 8 * len(arguments)
            call = array.array("q", [*head, start, blocks, blocks + 8 * len(sizes), config.num_threads])
            call[3] = len(sizes)
            return invoking((call.buffer_info()[0], call, tables, kept, inputs, outputs), None)

        return bind
