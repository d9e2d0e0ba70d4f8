"""The named axes that enclose the code being traced, each with the tracer of its index."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Hashable, Iterator, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from tracejit.primitives.distributed.collectives import Axis
from tracejit.primitives.distributed.settling import as_share, as_whole, settle
from tracejit.primitives.higher_order import calls
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Program
from tracejit.trace.tracing.tracer import current_trace
from tracejit.transforms.partition.variation import communicates_along

Bound = tuple[Axis, Array]

_bound: ContextVar[tuple[Bound, ...]] = ContextVar("tracejit_axes", default=())


class Settling(enum.Enum):
    """Which derivatives inside a `shard_map` deal in whole cotangents of replicated values."""

    NONE = enum.auto()
    COMMUNICATING = enum.auto()
    """Those of functions that hold a collective. Any other derivative is each rank's own."""
    ALL = enum.auto()
    """JAX's rule: the gradient of a replicated value is summed over the ranks, whatever the function."""


class Settlement(NamedTuple):
    """The conversions of one derivative's cotangents along one axis."""

    axis: Axis
    always_sums: bool
    may_communicate: bool
    """If it does not, and all its results are replicated, each rank computes the whole with no conversion."""

    def going_in(self, cotangent: Array, result: Array, results: Sequence[Array]) -> Array:
        return as_share(cotangent, result, self.axis, () if self.may_communicate else results, True)

    def coming_out(self, cotangent: Array, argument: Array, results: Sequence[Array]) -> Array:
        if not self.always_sums:  # with no replicated result, a gradient is that of this rank's copy
            return as_whole(cotangent, argument, self.axis, results, False)
        return as_whole(cotangent, argument, self.axis, () if self.may_communicate else results, True)


_settling: ContextVar[Settling] = ContextVar("tracejit_settling", default=Settling.NONE)


@contextlib.contextmanager
def binding(axes: Sequence[Bound], settling: Settling | None = None) -> Iterator[None]:
    """With a `settling`, the caller will apply `variation.settled` to what it traces."""
    token, outer = _bound.set((*axes, *_bound.get())), _settling.set(settling or _settling.get())
    try:
        yield
    finally:
        _bound.reset(token)
        _settling.reset(outer)


def own_derivatives() -> contextlib.AbstractContextManager[None]:
    """For a library that transposes a rank's own linear map, which JAX's rule would sum over the ranks."""
    return binding((), Settling.COMMUNICATING if _settling.get() is Settling.ALL else None)


def summed_axes() -> tuple[Axis, ...]:
    """The axes along which every derivative is settled here. A trace that holds one depends on them."""
    if _settling.get() is not Settling.ALL:
        return ()
    return tuple(axis for axis, _ in _bound.get() if axis.mesh is not None and axis.size > 1)


def axes_to_settle(program: Program) -> list[Axis]:
    """The axes of the enclosing `shard_map` along which the derivative of a Program is settled."""
    if _settling.get() is Settling.NONE:
        return []
    used = {*communicates_along(program), *summed_axes()}
    return [axis for axis, _ in _bound.get() if axis.mesh is not None and axis in used]


def settlements(program: Program, linear: Program) -> tuple[Settlement, ...]:
    """How the transpose of `linear`, the derivative of `program`, converts cotangents along each axis."""
    return tuple(
        Settlement(axis, axis in summed_axes(), _may_communicate(program, linear, axis))
        for axis in axes_to_settle(program)
    )


def _may_communicate(program: Program, linear: Program, axis: Axis) -> bool:
    """Whether a derivative may need other ranks even if all its results are replicated."""
    held = {equation.primitive for part in (program, linear) for equation in part.all_equations()}
    return axis in communicates_along(program) or not held.isdisjoint((settle, calls.custom_linear))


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
