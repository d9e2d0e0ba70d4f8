"""Arrays filled with one value."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.numpy.arguments import static_shape
from tracejit.numpy.conversion import asarray, chosen_dtype, converted
from tracejit.numpy.namespace import DeviceLike, on_device
from tracejit.numpy.operands import Kind, broadcasted, conform, kind_of, shape_of
from tracejit.sharding.arrays import with_out_sharding
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.arrays.scalars import example_of
from tracejit.trace.arrays.sources import NESTING
from tracejit.trace.tracing import tracer
from tracejit.trace.types import ArrayType, Shape


@with_out_sharding
def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: DeviceLike = None) -> Array:
    """An array filled with a number, or with an array that broadcasts to `shape`."""
    return on_device(
        broadcasted("full", converted("full", fill_value, dtype), static_shape("full", shape)), device
    )


@with_out_sharding
def zeros(shape: Any, dtype: Any = None, *, device: DeviceLike = None) -> Array:
    """An array of zeros, of the default float unless a dtype is given."""
    return on_device(
        tracer.zeros(ArrayType(static_shape("zeros", shape), chosen_dtype("zeros", dtype))), device
    )


@with_out_sharding
def ones(shape: Any, dtype: Any = None, *, device: DeviceLike = None) -> Array:
    """An array of ones, of the default float unless a dtype is given."""
    return on_device(tracer.full(1, static_shape("ones", shape), chosen_dtype("ones", dtype)), device)


@with_out_sharding
def empty(shape: Any, dtype: Any = None, *, device: DeviceLike = None) -> Array:
    """An array of zeros. Unlike NumPy's, its memory is initialized."""
    return zeros(shape, dtype, device=device)


def _like(name: str, model: Any, dtype: Any, shape: Any) -> tuple[Shape, Kind]:
    """The shape and the kind of the result of `zeros_like` and its relatives."""
    if dtype is None and isinstance(example := example_of(model), np.generic):
        model = example
    if dtype is not None:
        kind: Kind = dtypes.canonical(dtype, name), False
    elif hasattr(model, "dtype") and hasattr(model, "shape"):
        kind = dtypes.canonical(model.dtype, name), getattr(model, "weakness", False)
    else:
        kind = kind_of(name, model)
    if isinstance(model, NESTING):
        to_array(model, name)
    return shape_of(model) if shape is None else static_shape(name, shape), kind


@with_out_sharding
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, shape: Any = None, *, device: DeviceLike = None
) -> Array:
    """An array filled with `fill_value`, with the shape, the dtype and the weakness of `a` by default."""
    shape, kind = _like("full_like", a, dtype, shape)
    value = asarray(fill_value, kind[0]) if isinstance(fill_value, NESTING) else fill_value
    return on_device(conform("full_like", value, kind, shape), device)


@with_out_sharding
def zeros_like(a: Any, dtype: Any = None, shape: Any = None, *, device: DeviceLike = None) -> Array:
    """Zeros with the shape, the dtype and the weakness of `a` by default."""
    shape, (dtype, weak) = _like("zeros_like", a, dtype, shape)
    return on_device(tracer.full(np.zeros((), dtype)[()], shape, dtype, weak), device)


@with_out_sharding
def ones_like(a: Any, dtype: Any = None, shape: Any = None, *, device: DeviceLike = None) -> Array:
    """Ones with the shape, the dtype and the weakness of `a` by default."""
    shape, kind = _like("ones_like", a, dtype, shape)
    return on_device(tracer.full(1, shape, *kind), device)


@with_out_sharding
def empty_like(prototype: Any, dtype: Any = None, shape: Any = None, *, device: DeviceLike = None) -> Array:
    """The same as `zeros_like`."""
    return zeros_like(prototype, dtype, shape, device=device)
