"""Refs: variables that are read and written by index."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tracejit.api import float0
from tracejit.api.variables import NotAnArray, as_value, held_on, load, store, strong
from tracejit.execution.in_place import exclusive_view
from tracejit.runtime.buffers import POOLED_BYTES
from tracejit.runtime.devices import Device
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.conversion import copy_from_numpy
from tracejit.trace.boundary import array_method, public_methods
from tracejit.trace.errors import UnexpectedTracerError, located
from tracejit.trace.observation import DATA_TYPES
from tracejit.trace.tracing.tracer import current_trace
from tracejit.trace.types import ArrayType


@public_methods(array_method)
class Ref(NotAnArray):
    """A mutable array. Make one with `new_ref`, read it with `ref[index]`, and set it with `ref[index] = x`.

    It is a leaf of a pytree. Its shape and dtype never change.
    """

    __slots__ = ("_type", "is_frozen", "weakness")
    noun, how_to_read = "ref", "Read it with ref[...], and set it with ref[...] = value."

    def __init__(self, value: Array) -> None:
        trace = current_trace.get()
        super().__init__(trace)
        self._type, self.weakness, self.is_frozen = value.type, value.weakness, False
        if trace is None:
            self.held = held_on(None, value)
        else:
            trace.write(self, value)

    @property
    def type(self) -> ArrayType:
        return self._type

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def weak_type(self) -> bool:
        return bool(self.weakness)

    @property
    def device(self) -> Device:
        return load(self).device

    @property
    def sharding(self) -> Any:
        return load(self).sharding

    def require_usable(self, traced: bool) -> None:
        """Raise if it was frozen, or is used outside the function that made it."""
        if self.is_frozen:
            raise located(RuntimeError, f"this {self.type} ref was frozen. Use the array that freeze gave.")
        if self.home is not None and not (traced and self.home.active):
            raise located(
                UnexpectedTracerError,
                f"a {self.type} ref of {self.home.name} was used outside that function. "
                "Return its value instead, or make the ref outside.",
            )

    def get(self, idx: Any = None) -> Array:
        """`ref[idx]`, or with no index the whole value."""
        return self[... if idx is None else idx]

    def set(self, value: Any, idx: Any = None) -> None:
        """`ref[idx] = value`."""
        self[... if idx is None else idx] = value

    def swap(self, value: Any, idx: Any = None) -> Array:
        """Set `ref[idx]`, and return what was there."""
        with self.lock:
            old = self.get(idx)
            self.set(value, idx)
        return old

    def addupdate(self, x: Any, idx: Any = None) -> None:
        """Add to `ref[idx]`. Unlike `+=`, this adds once for each time that an index repeats."""
        with self.lock:
            store(self, load(self).at[... if idx is None else idx].add(self._fitted(x)))

    def unsafe_buffer_pointer(self) -> int:
        """The address of its value, which a write may move."""
        return self.snapshot().unsafe_buffer_pointer()

    def __getitem__(self, index: Any) -> Array:
        part = value_of(self)[index]
        if self._is_updated_on_host(index) and part.size < self.size:  # a view would make the next write copy
            return copy_from_numpy(part.to_numpy()).with_weak_type(part.weakness)
        return part

    def __setitem__(self, index: Any, value: Any) -> None:
        value = self._fitted(value)
        with self.lock:
            if self._is_updated_on_host(index):
                part = load(self)[index].at[...].set(value).to_numpy()
                self.held, memory = exclusive_view(self.held)
                memory[index] = part
            else:
                store(self, load(self).at[index].set(value))

    def _is_updated_on_host(self, index: Any) -> bool:
        """Whether NumPy can write these elements in place, where a copy of the whole would be slow."""
        if current_trace.get() is not None or self.type.nbytes < POOLED_BYTES:
            return False
        self.require_usable(traced=False)
        entries = index if type(index) is tuple else (index,)
        return (
            type(self.held) is Concrete
            and 0 < len(entries) <= self.ndim
            and all(map(_is_plain, entries, self.shape))
        )

    def _fitted(self, value: Any) -> Array:
        """A value to write, which the ref's dtype must be able to hold."""
        x = as_value(value, "ref[] =")
        if x.dtype != self.dtype and (
            dtypes.KEY in (x.dtype, self.dtype)
            or dtypes.promote([(self.dtype, False), (x.dtype, x.weakness)])[0] != self.dtype
        ):
            raise located(
                ValueError,
                f"ref[] =: the ref holds {dtypes.name(self.dtype)}, so it cannot hold a value of "
                f"{dtypes.name(x.dtype)}. Convert the value with .astype, or make the ref with that dtype.",
            )
        return x

    def __len__(self) -> int:
        if not self.shape:
            raise located(TypeError, "len(): this ref has no axes.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return new_ref, (value_of(self),)

    def __repr__(self) -> str:
        if self.is_frozen or self.home is not None or current_trace.get() is not None:
            return f"Ref(<{'frozen' if self.is_frozen else 'traced'}>, {self.type})"
        return repr(value_of(self)).replace("Array(", "Ref(", 1).replace("\n  ", "\n")


DATA_TYPES.add(Ref)


def _is_plain(entry: Any, size: int) -> bool:
    """Whether it means the same to NumPy under every rule for bad indices."""
    if type(entry) is slice:
        return all(x is None or type(x) is int for x in (entry.start, entry.stop, entry.step))
    return (type(entry) is int or isinstance(entry, np.integer)) and -size <= int(entry) < size


def value_of(ref: Ref) -> Array:
    return load(ref).with_weak_type(ref.weakness)


def ref_positions(leaves: Sequence[Any]) -> tuple[int, ...]:
    return tuple([n for n, x in enumerate(leaves) if type(x) is Ref])


def with_values(leaves: Sequence[Any]) -> list[Any]:
    """A transform's arguments, with its present value in place of each ref."""
    return [value_of(x) if type(x) is Ref else x for x in leaves]


def with_refs(values: Iterable[Any], leaves: Sequence[Any]) -> list[Any]:
    """The reverse of `with_values`."""
    return [leaf if type(leaf) is Ref else x for x, leaf in zip(values, leaves)]


def with_parameters(values: Sequence[Any], leaves: Sequence[Any]) -> list[Any]:
    """What a traced function is given: a ref of its own, holding the value, wherever that is a ref's.

    `Traced.results` passes what is written to it on to the caller's ref. A float0 leaf is float0 again.
    """
    trace, given = current_trace.get(), float0.restored(values, float0.positions(leaves))
    for n in ref_positions(leaves):
        if trace is not None and given[n] is not leaves[n]:
            given[n] = Ref(given[n])
            trace.state.parameters[given[n]] = n
    return given


def require_ref(operation: str, ref: Any) -> Ref:
    if type(ref) is not Ref:
        got = "an array" if isinstance(ref, Array) else f"a {type(ref).__name__}"
        raise located(TypeError, f"{operation}: expected a ref, but got {got}. Make one with new_ref.")
    return ref


def new_ref(init_val: Any, *, memory_space: Any = None, kind: str | None = None) -> Ref:
    """A mutable array that starts with the value of `init_val`, which itself never changes.

    It can be made inside or outside any transform. One that is made from a Python number is weak, as the
    number is. `memory_space` and `kind` are JAX's, and only None is accepted.
    """
    if memory_space is not None or kind is not None:
        problem = "tracejit has one kind of ref, in its device's memory"
        raise located(ValueError, f"new_ref: {problem}. Leave out memory_space and kind.")
    value = as_value(init_val, "new_ref")
    if isinstance(init_val, list | tuple):
        value = strong(value)
    return Ref(value.with_weak_type(False) if isinstance(init_val, np.generic) else value)


def freeze(ref: Ref) -> Array:
    """The last value of a ref, which cannot be used afterwards. Call it in the function that made the ref."""
    trace = current_trace.get()
    with require_ref("freeze", ref).lock:
        value = value_of(ref)
        if trace is not None and (ref.home is not trace or ref in trace.state.parameters):
            problem = f"this ref was made outside {trace.name}, so it cannot be frozen there"
            raise located(ValueError, f"freeze: {problem}. Read it with ref[...].")
        ref.is_frozen = True
        if trace is None:
            del ref.held
    return value
