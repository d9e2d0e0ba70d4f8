"""Packing a call of Python code into the flat, hashable form that the `callback` primitive takes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.api.arguments import is_array_like
from tracejit.primitives.higher_order.held import Held
from tracejit.runtime.storable import stored_as
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.lists import Flags, drop_where, keep_where, merge_lists
from tracejit.trace.pytrees import pytree
from tracejit.trace.pytrees.pytree import PyTreeDef


@stored_as("packing")
@dataclasses.dataclass(frozen=True)
class Packing:
    """All of a call's (args, kwargs) but the arrays."""

    structure: PyTreeDef
    is_array: Flags
    others: tuple[Held, ...]

    def rebuild(self, arrays: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return pytree.unflatten(
            self.structure, merge_lists(self.is_array, arrays, [x.value for x in self.others])
        )

    def on_host(
        self, arrays: Sequence[np.ndarray], convert: Callable[[Any], Any] = lambda x: x
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Keys stay Arrays, since NumPy can do nothing with them."""
        return self.rebuild([Concrete(x) if x.dtype == dtypes.KEY else convert(x) for x in arrays])


def pack(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Array], Packing]:
    """The arrays and numbers among these arguments. Other leaves, such as strings, stay as they are."""
    leaves, structure = pytree.flatten((tuple(args), kwargs))
    flags = tuple(map(is_array_like, leaves))
    packing = Packing(structure, flags, tuple(map(Held.of, drop_where(leaves, flags))))
    return [to_input(x, name) for x in keep_where(leaves, flags)], packing
