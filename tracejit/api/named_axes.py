"""The named axes that enclose the code being traced, each with the tracer of its index."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator, Sequence
from contextvars import ContextVar

from tracejit.primitives.distributed.collectives import Axis
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Program
from tracejit.trace.tracing.tracer import current_trace
from tracejit.transforms.partition.variation import communicates_along

Bound = tuple[Axis, Array]

_bound: ContextVar[tuple[Bound, ...]] = ContextVar("tracejit_axes", default=())
_settles: ContextVar[bool] = ContextVar("tracejit_settles", default=False)


@contextlib.contextmanager
def binding(axes: Sequence[Bound], settles: bool = False) -> Iterator[None]:
    """With `settles`, the caller will apply `variation.settled` to what it traces."""
    token, settling = _bound.set((*axes, *_bound.get())), _settles.set(settles or _settles.get())
    try:
        yield
    finally:
        _bound.reset(token)
        _settles.reset(settling)


def axes_to_settle(program: Program) -> list[Axis]:
    """The axes of the enclosing `shard_map` along which a Program that is differentiated communicates."""
    if not _settles.get():
        return []
    used = communicates_along(program)
    return [axis for axis, _ in _bound.get() if axis.mesh is not None and axis in used]


def inside_shard_map() -> bool:
    return any(axis.mesh is not None for axis, _ in _bound.get())


def find(operation: str, names: Hashable | Sequence[Hashable]) -> list[Bound]:
    """The innermost axis of each name."""
    found, trace = [], current_trace.get()
    wanted = list(names) if isinstance(names, tuple | list) else [names]
    if len(set(wanted)) != len(wanted):
        raise located(ValueError, f"{operation}: the axis names must be distinct, but got {names!r}.")
    for name in wanted:
        bound = next((bound for bound in _bound.get() if bound[0].name == name), None)
        if bound is None or trace is None:
            known = [axis.name for axis, _ in _bound.get()]
            raise located(
                NameError,
                f"{operation}: there is no axis {name!r} here{f', only {known}' if known else ''}. Call it "
                "inside shard_map on a mesh with that axis, or inside vmap with that axis_name.",
            )
        trace.atom(bound[1])  # captured even if only its size is used, so that `jit` keeps no such trace
        found.append(bound)
    return found
