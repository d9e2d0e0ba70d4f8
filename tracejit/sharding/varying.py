"""Along which mesh axes a value differs, asked while the body of a `shard_map` is still being traced."""

from __future__ import annotations

import weakref
from collections.abc import Sequence

from tracejit.trace.array import Array
from tracejit.trace.ir.program import Atom, Program
from tracejit.trace.meshes import Layout, Mesh
from tracejit.trace.tracing.tracer import Trace, Tracer, current_trace
from tracejit.transforms.partition.variation import varying

_bodies: weakref.WeakKeyDictionary[Trace, tuple[Mesh, dict[Atom, Layout]]] = weakref.WeakKeyDictionary()


def note_body(mesh: Mesh, layouts: Sequence[Layout]) -> None:
    """The current trace is the body of a `shard_map` whose arguments have these layouts."""
    trace = current_trace.get()
    assert trace is not None
    _bodies[trace] = mesh, dict(zip(trace.inputs, layouts))


def _enclosing_mesh(x: Array) -> Mesh | None:
    trace = x.builder if isinstance(x, Tracer) else None
    while trace is not None and trace not in _bodies:
        trace = trace.parent
    return None if trace is None else _bodies[trace][0]


def _varies(x: Array, name: str, unknown: bool) -> bool:
    """`unknown` is the answer for an input of a function that is traced without its arguments."""
    if not isinstance(x, Tracer) or _enclosing_mesh(x) is None:
        return False
    trace = x.builder
    layouts = _bodies[trace][1] if trace in _bodies else {}
    inputs = [*trace.captures, *trace.state.inputs.values(), *trace.inputs]
    flags = tuple(
        any(name in axes for axes in layouts[atom])
        if atom in layouts
        else _varies(trace.known[atom].value, name, unknown)
        if atom in trace.known
        else unknown
        for atom in inputs
    )
    return varying(Program(inputs, list(trace.equations), [x.atom]), flags, name)[0]


def varying_axes(x: Array) -> tuple[str, ...] | None:
    """None if that depends on the argument of a loop's body or of a jitted function, or the like."""
    names = mesh.axis_names if (mesh := _enclosing_mesh(x)) else ()
    least, most = (tuple(name for name in names if _varies(x, name, unknown)) for unknown in (False, True))
    return least if least == most else None
