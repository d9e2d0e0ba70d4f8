"""Promoting the results of branches, or a loop's carry before and after a step, to common types.

A loop's body is traced until the dtypes of its carry stop changing. A carry that starts as `0.0` takes two
traces, and each would trace a loop inside it twice more. So an inner loop starts from the dtypes that it
reached when the enclosing body was last traced.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from tracejit.api.arguments import is_array_like
from tracejit.api.tracing import Spec, Traced
from tracejit.primitives import elementwise
from tracejit.primitives.checks import require_weak_fit
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import user_source
from tracejit.trace.observation import unobserved
from tracejit.trace.pytrees import pytree
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.tracing.tracer import Trace, current_trace

TreeSpec = tuple[Sequence[Spec], PyTreeDef]

retraces_for_weakness = True
"""Whether a body is traced again if its carry only stops being weak. Under JAX's rules it is not: the body
sees a weak carry at every step, and its Python side effects happen once."""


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


@dataclasses.dataclass
class _CarryTypes:
    """What is known of one loop's carry, and of the loops in its body, between traces of that body."""

    start: list[Spec]
    specs: list[Spec]
    """The carry's types, as far as they have been promoted from `start`."""
    outside: Trace | None = None
    inner: dict[Hashable, _CarryTypes] = dataclasses.field(default_factory=dict)
    """Keyed by source line, starting types, and how many such loops came earlier in the body."""
    met: collections.Counter[Hashable] = dataclasses.field(default_factory=collections.Counter)

    def forget(self, stale: set[np.dtype]) -> None:
        """Reset the inner loops that were promoted to a `stale` dtype.

        Python can read a carry's dtype, so an inner loop may owe its own to one that has since changed.
        """
        for loop in self.inner.values():
            if any(spec[0].dtype in stale and spec != first for spec, first in zip(loop.specs, loop.start)):
                loop.specs = list(loop.start)
            loop.forget(stale)

    def holds(self, trace: Trace | None) -> bool:
        """Whether `trace` is repeated whenever this loop's body is traced.

        A jitted function's may be cached.
        """
        while trace is not None and trace.parent is not self.outside and not trace.state.repeated:
            trace = trace.parent
        return trace is not None and trace.parent is self.outside


_enclosing: ContextVar[_CarryTypes | None] = ContextVar("tracejit_loop", default=None)


def carry_fixed_point(start: list[Spec], trace: Callable[[list[Spec]], Traced]) -> tuple[Traced, list[Spec]]:
    """Trace until the carry's types stop changing. Returns the last trace, and those types.

    `trace` promotes, in place, the list that it is given.
    """
    loop, outer = _CarryTypes(start, list(start)), _enclosing.get()
    if outer is not None and outer.holds(current_trace.get()):
        key = user_source(), *start
        outer.met[key] += 1
        loop = outer.inner.setdefault((key, outer.met[key]), loop)
    loop.outside, token = current_trace.get(), _enclosing.set(loop)
    try:
        while True:
            tried = list(loop.specs)
            loop.met.clear()
            traced = trace(loop.specs)
            if not retraces_for_weakness and [x for x, _ in loop.specs] == [x for x, _ in tried]:
                loop.specs[:] = tried
            if loop.specs == tried:
                return traced, tried
            loop.forget({old.dtype for (old, _), (new, _) in zip(tried, loop.specs) if old is not new})
    finally:
        _enclosing.reset(token)
