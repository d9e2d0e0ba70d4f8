"""Promoting the results of branches, or a loop's carry before and after a step, to common types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.api.arguments import is_array_like
from tracejit.api.tracing import Spec
from tracejit.primitives import elementwise
from tracejit.primitives.checks import require_weak_fit
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.observation import unobserved
from tracejit.trace.pytrees import pytree
from tracejit.trace.pytrees.pytree import PyTreeDef

TreeSpec = tuple[Sequence[Spec], PyTreeDef]


@unobserved
def common_specs(name: str, what: str, advice: str, first: TreeSpec, second: TreeSpec) -> list[Spec]:
    """The promoted types of the leaves of two pytrees, whose structures and shapes must be the same."""
    if first[1] != second[1]:
        raise located(TypeError, f"{name}: {pytree.describe_difference(first[1], second[1], what)}. {advice}")
    joined = []
    for number, ((x, x_weak), (y, y_weak)) in enumerate(zip(first[0], second[0])):
        if x.shape != y.shape or (x.dtype == dtypes.KEY) != (y.dtype == dtypes.KEY):
            path = what + pytree.leaf_paths(first[1])[number]
            raise located(TypeError, f"{name}: {path} should be {x}, but is {y}. {advice}")
        dtype, weak = dtypes.promote([(x.dtype, x_weak), (y.dtype, y_weak)])
        joined.append((x.with_dtype(dtype), weak))
    return joined


def converted_to(x: Array, spec: Spec) -> Array:
    """`x` in a type that `common_specs` gave. A Python int must fit."""
    type, weak = spec
    if x.type is type:
        return x.with_weak_type(weak)
    require_weak_fit(x, type.dtype)
    return elementwise.convert(x, dtype=type.dtype).with_weak_type(weak)


def control_scalar(name: str, value: Any, accepted: frozenset[np.dtype], what: str) -> Array:
    """Check a predicate, a branch's index or a loop's bound. `what` tells the user what it must be."""
    x = to_array(value, name) if is_array_like(value) else None
    if x is None or x.shape or x.dtype not in accepted:
        got = type(value).__name__ if x is None else x.type
        advice = " To decide for each element, use where or vmap." if x is not None and x.shape else ""
        raise located(TypeError, f"{name}: {what}, but got {got}.{advice}")
    return x
