"""What can fail in a Program, and the arrays that record which failure came first."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Sequence
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from tracejit.primitives.elementwise import select, stop_gradient
from tracejit.primitives.views import stretched
from tracejit.runtime.host_functions import HostFunction
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.lists import split_list
from tracejit.trace.tracing.tracer import full, zeros
from tracejit.trace.types import ArrayType

Kind = Literal["user", "nan", "division", "index"]
Types = tuple[ArrayType, ...]

CODE = ArrayType((), dtypes.INT32)


class Failure(abc.ABC):
    """One way to fail. It is hashable. As the `make` of a `Raiser`, it is a check that can be a value."""

    kind: ClassVar[Kind] = "user"

    @abc.abstractmethod
    def describe(self, *values: np.ndarray) -> str:
        """The message, from the values that were recorded with the failure."""

    def category(self) -> Kind:
        return self.kind


@dataclasses.dataclass(frozen=True)
class Dormant(HostFunction):
    """In the place of a `Raiser`: a check that does nothing unless it is functionalized."""

    make: Failure

    def __call__(self, *args: np.ndarray) -> list[np.ndarray]:
        return []


class Site(NamedTuple):
    failure: Failure
    types: Types
    """Those of the values that its message needs."""


@dataclasses.dataclass(frozen=True)
class Catalog:
    """The sites of a Program. A failure is a code, which counts them from 1, and its site's values.

    Only one failure is kept, so sites whose values have the same types share a slot.
    """

    sites: tuple[Site, ...] = ()

    @property
    def slots(self) -> list[Types]:
        return list(dict.fromkeys(site.types for site in self.sites))

    @property
    def types(self) -> list[ArrayType]:
        """Those of a record as a flat list: the code, and then each slot."""
        return [CODE, *(type for slot in self.slots for type in slot)]

    def by_slot(self, values: Sequence[Array] | Sequence[np.ndarray]) -> dict[Types, list]:
        return dict(zip(self.slots, split_list(values, *map(len, self.slots))))

    def describe(self, code: np.ndarray, *values: np.ndarray) -> tuple[Kind, str]:
        """The kind and the message of a record whose code is not 0."""
        failure, slot = self.sites[int(code) - 1]
        return failure.category(), failure.describe(*self.by_slot(values)[slot])


class Record:
    """The first failure so far, while a Program is written. It begins with none, or with given `arrays`."""

    def __init__(self, catalog: Catalog | None = None, arrays: Sequence[Array] = ()) -> None:
        self._sites: list[Site] = []
        self._offsets: dict[Site, list[int]] = {}
        self.place(catalog.sites if catalog else ())
        self.code: Array | None = arrays[0] if arrays else None
        self._slots: dict[Types, list[Array]] = catalog.by_slot(arrays[1:]) if catalog and arrays else {}

    @property
    def catalog(self) -> Catalog:
        return Catalog(tuple(self._sites))

    def arrays(self) -> list[Array]:
        slots = [self._slots.get(slot) or map(zeros, slot) for slot in self.catalog.slots]
        return [zeros(CODE) if self.code is None else self.code, *(x for slot in slots for x in slot)]

    def add(self, failed: Array, failure: Failure, values: Sequence[Array] = ()) -> None:
        site = Site(failure, tuple(x.type for x in values))
        code = select(failed, full(1, (), CODE.dtype), zeros(CODE))
        self.merge(Catalog((site,)), [code, *map(stop_gradient, values)])

    def merge(self, catalog: Catalog, arrays: Sequence[Array]) -> None:
        """Take another record's failure, unless one came before it."""
        code, offset = arrays[0], self.place(catalog.sites)
        if offset:
            code = select(code > 0, code + offset, code)
        if self.code is None:
            self.code, self._slots = code, catalog.by_slot(arrays[1:])
            return
        is_first = self.code == 0
        self.code = select(is_first, code, self.code)
        for slot, values in catalog.by_slot(arrays[1:]).items():
            if slot in self._slots:
                pairs = zip(values, self._slots[slot])
                values = [select(stretched(is_first, new.shape), new, old) for new, old in pairs]
            self._slots[slot] = values

    def place(self, sites: Sequence[Site]) -> int:
        """How many sites come before these. They are added at the end, unless they are here in this order."""
        for offset in self._offsets.get(sites[0], ()) if sites else [0]:
            if self._sites[offset : offset + len(sites)] == list(sites):
                return offset
        for site in sites:
            self._offsets.setdefault(site, []).append(len(self._sites))
            self._sites.append(site)
        return len(self._sites) - len(sites)
