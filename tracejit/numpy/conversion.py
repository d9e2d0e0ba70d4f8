"""Converting data to an Array, and an Array to another dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.numpy.arguments import require_choice
from tracejit.numpy.namespace import DeviceLike, on_device
from tracejit.numpy.operands import ArrayLike, Kind, cast_with_warning, conform, kind_of, shape_of
from tracejit.primitives import views
from tracejit.primitives.views import reshaped
from tracejit.sharding.nominal import with_sharding_of
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.conversion import copy_from_numpy, is_foreign, scalar_type, to_array
from tracejit.trace.arrays.placement import hooks
from tracejit.trace.arrays.scalars import example_of
from tracejit.trace.arrays.sources import NESTING, as_numpy, samples
from tracejit.trace.dtypes import COMPLEX, FLOAT64, FLOATING, INEXACT, INTEGER
from tracejit.trace.errors import located
from tracejit.trace.sizes import Dim
from tracejit.trace.tracing import tracer


def chosen_dtype(name: str, dtype: Any) -> np.dtype:
    """A constructor's `dtype=` argument. None is the default float."""
    return dtypes.default_float() if dtype is None else dtypes.canonical(dtype, name)


def default_for(weak: np.dtype) -> np.dtype:
    """The dtype that a constructor gives to Python numbers."""
    return dtypes.canonical(complex if weak in COMPLEX else float) if weak in INEXACT else weak


def _inferred_kind(name: str, leaves: list[Any]) -> Kind:
    """Python numbers alone take the default dtypes. A NumPy scalar keeps its own here."""
    leaves = list(map(example_of, leaves))
    kinds = [(kind_of(name, x)[0], False) if isinstance(x, np.generic) else kind_of(name, x) for x in leaves]
    dtype, weak = dtypes.promote(kinds) if kinds else (FLOAT64, True)
    if weak and not any(isinstance(x, Array) and x.dtype == dtype for x in leaves):
        return default_for(dtype), False
    return dtype, weak


def _ragged_error(name: str) -> ValueError:
    return located(ValueError, f"{name}: expected nested sequences of equal shapes, but they differ.")


def _assemble(name: str, nested: Any, kind: Kind) -> Array:
    """Stack nested sequences that hold Arrays, which NumPy could not convert under a trace."""
    if not isinstance(nested, NESTING):
        return conform(name, nested, kind)
    parts = [_assemble(name, part, kind) for part in nested]
    if not parts:
        return tracer.full(0, (0,), *kind)
    if any(part.type is not parts[0].type for part in parts):
        raise _ragged_error(name)
    parts = [reshaped(part, (1, *part.shape)) for part in parts]
    return parts[0] if len(parts) == 1 else views.concatenate(*parts, axis=0)


def _from_sequence(name: str, nested: Any, dtype: np.dtype | None) -> Array:
    leaves = list(samples(name, nested))
    if any(map(is_foreign, {type(x): x for x in leaves}.values())):
        return _from_sequence(name, as_numpy(name, nested), dtype)
    inferred = _inferred_kind(name, leaves)
    if inferred[1] and inferred[0] in INEXACT and not any(map(shape_of, leaves)):
        # As wide as the Python numbers that they stand for would be.
        inferred = inferred[0], dtypes.FROM_INTEGERS
    kind = inferred if dtype is None else (dtype, False)
    if any(isinstance(x, Array | Dim) for x in leaves):
        return _assemble(name, nested, kind)
    # Floats are read as floats and cast afterward, since our cast to integers saturates and NumPy's does not.
    read_as = FLOAT64 if inferred[0] in FLOATING and kind[0] in INTEGER else kind[0]
    read_as = dtypes.COMPLEX128 if inferred[0] in COMPLEX else read_as
    try:
        with np.errstate(all="ignore"):
            host = np.array(nested, read_as)
    except OverflowError:
        raise located(
            OverflowError, f"{name}: an integer does not fit in {read_as}. Pass a wider dtype."
        ) from None
    except ValueError:
        raise _ragged_error(name) from None
    return cast_with_warning(name, copy_from_numpy(host), *kind)


def converted(name: str, a: Any, dtype: Any) -> Array:
    """An Array from an array, a number or nested sequences, in `dtype` if that is not None."""
    dtype = None if dtype is None else dtypes.canonical(dtype, name)
    if isinstance(a, NESTING):
        return _from_sequence(name, a, dtype)
    if scalar_type(a) is not None or (dtype is None and example_of(a) is not a):
        return conform(name, a, _inferred_kind(name, [a]) if dtype is None else (dtype, False))
    x = to_array(as_numpy(name, a), name)
    return x if dtype is None else conform(name, x, (dtype, False))


def asarray(
    a: Any,
    dtype: Any = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
    device: DeviceLike = None,
) -> Array:
    """An Array from an array, a number or nested sequences of them. NumPy data is copied.

    Another library's array on a GPU is copied within that GPU, or with `copy=False` borrowed.
    Python floats give the default float, and Python ints int64. `order` has no effect on values.
    """
    require_choice("asarray", "order", order, (None, "K", "A", "C", "F"))
    if copy is False and is_foreign(a) and (borrowed := hooks.from_gpu("asarray", a, False)) is not None:
        a = borrowed
    x = converted("asarray", a, dtype)
    if copy is False and not (isinstance(a, Array) and a.dtype == x.dtype):
        raise located(ValueError, "asarray: copy=False, but this conversion needs a copy. Pass copy=None.")
    return on_device(_copied(x) if copy and isinstance(a, Array) else x, device)


def _copied(x: Array) -> Array:
    """The same value in memory of its own, so that it outlives the donation of `x`."""
    if isinstance(x, Concrete) and tracer.current_trace.get() is None:
        return with_sharding_of(copy_from_numpy(x.to_numpy()).with_weak_type(x.weakness), x)
    return x


def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool = True,
    order: str | None = "K",
    ndmin: int = 0,
    device: DeviceLike = None,
) -> Array:
    """Like `asarray`, but it copies an Array too, and adds leading axes until there are `ndmin`."""
    require_choice("array", "order", order, (None, "K", "A", "C", "F"))
    x = converted("array", object, dtype)
    x = _copied(x) if copy and isinstance(object, Array) else x
    return on_device(reshaped(x, (1,) * (ndmin - x.ndim) + x.shape), device)


def copy(a: ArrayLike, order: str | None = None) -> Array:
    """An array with the same values. Arrays are immutable, so this matters only before a donation."""
    return array(a, order=order)


def astype(x: ArrayLike, dtype: Any, /, *, copy: bool = False, device: DeviceLike = None) -> Array:
    """Convert to a dtype. The result is never weak.

    A float becomes an integer by truncation. Unlike NumPy's, the conversion saturates, and NaN becomes 0.
    """
    result = cast_with_warning("astype", to_array(x, "astype"), chosen_dtype("astype", dtype))
    return on_device(_copied(result) if copy else result, device)


def frombuffer(buffer: Any, dtype: Any = float, count: int = -1, offset: int = 0) -> Array:
    """A copy of raw bytes, read as a vector.

    Here `float` means float64, as in NumPy, not the default float.
    """
    return to_array(np.frombuffer(buffer, dtype, count, offset), "frombuffer")
