"""Finding the dtypes of a loop's carry, by tracing its body until they stop changing.

A carry that starts as `0.0` takes two traces, and each would trace a loop inside it twice more. So an inner
loop starts from the dtypes that it reached when the enclosing body was last traced.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Hashable
from contextvars import ContextVar

import numpy as np

from tracejit.api.tracing import Spec, Traced
from tracejit.trace.errors.source_lines import user_source
from tracejit.trace.tracing.tracer import Trace, current_trace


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
            if loop.specs == tried:
                return traced, tried
            loop.forget({old.dtype for (old, _), (new, _) in zip(tried, loop.specs) if old is not new})
    finally:
        _enclosing.reset(token)
