"""Refs: mutable arrays, with which a loop can be written as in NumPy."""

from __future__ import annotations

from typing import Any

from tracejit.api.inspection import AbstractRef
from tracejit.api.refs import Ref, freeze, new_ref, require_ref
from tracejit.trace.array import Array
from tracejit.trace.boundary import publish
from tracejit.trace.tracing.tracer import full

__all__ = [
    "AbstractRef",
    "Ref",
    "addupdate",
    "empty_ref",
    "free_ref",
    "freeze",
    "get",
    "new_ref",
    "set",
    "swap",
]


def get(ref: Ref, idx: Any = None) -> Array:
    """`ref[idx]`, or with no index the whole value."""
    return require_ref("ref.get", ref).get(idx)


def set(ref: Ref, idx: Any, value: Any) -> None:
    """`ref[idx] = value`. None stands for the whole ref."""
    require_ref("ref.set", ref).set(value, idx)


def swap(ref: Ref, idx: Any, value: Any) -> Array:
    """Set `ref[idx]` to `value`, and return what was there."""
    return require_ref("ref.swap", ref).swap(value, idx)


def addupdate(ref: Ref, idx: Any, x: Any) -> None:
    """Add `x` to `ref[idx]`. Unlike `+=`, this adds once for each time that an index repeats."""
    require_ref("ref.addupdate", ref).addupdate(x, idx)


def empty_ref(ty: Any, memory_space: Any = None) -> Ref:
    """A ref of zeros, with the shape and the dtype of `ty`."""
    return new_ref(full(0, tuple(ty.shape), ty.dtype), memory_space=memory_space)


def free_ref(ref: Ref) -> None:
    """`freeze` a ref whose value is not needed."""
    freeze(ref)


publish(globals())
