"""JAX's float0 arrays, where they enter or leave a traced function.

Only NumPy arrays have that dtype, and they hold no data. A Program has a bool array of False in the place of
each, so loops stack it and `vmap` batches it like any other. Python gets a float0 array of that shape again.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from tracejit.trace import dtypes
from tracejit.trace.pytrees import layout, registry
from tracejit.trace.pytrees.pytree import PyTreeDef


def is_float0(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype == dtypes.FLOAT0


def positions(leaves: Iterable[Any]) -> frozenset[int]:
    """The numbers of the leaves that are float0 arrays."""
    return frozenset([n for n, x in enumerate(leaves) if is_float0(x)])


def zeros_like(x: Any) -> np.ndarray:
    return np.zeros(x.shape, dtypes.FLOAT0)


def restored(arrays: Iterable[Any], numbers: Collection[int]) -> list[Any]:
    """The arrays, with float0 in the place of those that have these numbers."""
    return [zeros_like(x) if n in numbers else x for n, x in enumerate(arrays)]


class _Restoring:
    """A node of a structure that rebuilds its one leaf as float0. It has no instances."""


registry.register("float0", _Restoring, lambda node: ((), None, None), lambda _, leaf: zeros_like(*leaf))


def restoring(structure: PyTreeDef, numbers: Collection[int]) -> PyTreeDef:
    """The structure whose `unflatten` restores the leaves that have these numbers."""
    if not numbers:
        return structure
    leaf = layout.Node(layout.LEAF, 0, None, None, None, 1, 1, None)
    node = layout.from_nodes([leaf, layout.Node(layout.CUSTOM, 1, None, None, _Restoring, 1, 2, None)])
    count = iter(range(structure.num_leaves))
    return structure.transform(None, lambda plain: node if next(count) in numbers else plain)
