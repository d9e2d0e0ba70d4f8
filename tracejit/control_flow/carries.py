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
class _Loop:
    start: list[Spec]
    specs: list[Spec]
    """As far as they have been promoted."""
    outside: Trace | None = None
    inner: dict[Hashable, _Loop] = dataclasses.field(default_factory=dict)
    """By their line, their start, and how many of the same came before them in the body."""
    met: collections.Counter[Hashable] = dataclasses.field(default_factory=collections.Counter)

    def forget(self, stale: set[np.dtype]) -> None:
        """Python can read a carry's dtype, so an inner loop may owe its own to one that has since changed."""
        for loop in self.inner.values():
            if any(spec[0].dtype in stale and spec != first for spec, first in zip(loop.specs, loop.start)):
                loop.specs = list(loop.start)
            loop.forget(stale)

    def holds(self, trace: Trace | None) -> bool:
        """Whether a trace is made again whenever this loop's body is. A jitted function's may not be."""
        while trace is not None and trace.parent is not self.outside and not trace.state.repeated:
            trace = trace.parent
        return trace is not None and trace.parent is self.outside


_enclosing: ContextVar[_Loop | None] = ContextVar("tracejit_loop", default=None)


def settle_carry(start: list[Spec], trace: Callable[[list[Spec]], Traced]) -> tuple[Traced, list[Spec]]:
    """The last trace, and its carry's types. `trace` promotes, in place, the list that it is given."""
    loop, outer = _Loop(start, list(start)), _enclosing.get()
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
