"""Making arrays: from data, filled with one value, or from a range."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracejit.numpy.arguments import one_axis, require_choice, static_shape
from tracejit.numpy.elementwise.arithmetic import power, sign
from tracejit.numpy.namespace import DeviceLike, on_device
from tracejit.numpy.operands import (
    ArrayLike,
    Kind,
    cast,
    cast_with_warning,
    common_kind,
    common_shape,
    conform,
    kind_of,
    permuted,
    place,
    shape_of,
    stretch,
)
from tracejit.primitives import elementwise, views
from tracejit.primitives.views import reshaped
from tracejit.sharding.arrays import with_out_sharding
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.conversion import copy_from_numpy, is_foreign, require_fit, scalar_type, to_array
from tracejit.trace.arrays.scalars import example_of
from tracejit.trace.arrays.sources import NESTING, as_numpy, samples
from tracejit.trace.dtypes import COMPLEX, FLOAT64, FLOATING, INEXACT, INT64, INTEGER
from tracejit.trace.errors import located
from tracejit.trace.tracing import tracer
from tracejit.trace.types import ArrayType, Shape


def chosen_dtype(name: str, dtype: Any) -> np.dtype:
    """A constructor's `dtype=` argument. None is the default float."""
    return dtypes.default_float() if dtype is None else dtypes.canonical(dtype, name)


def _default_for(weak: np.dtype) -> np.dtype:
    """The dtype that a constructor gives to Python numbers."""
    return dtypes.canonical(complex if weak in COMPLEX else float) if weak in INEXACT else weak


def _inferred_kind(name: str, leaves: list[Any]) -> Kind:
    """Python numbers alone take the default dtypes. A NumPy scalar keeps its own here."""
    leaves = list(map(example_of, leaves))
    kinds = [(kind_of(name, x)[0], False) if isinstance(x, np.generic) else kind_of(name, x) for x in leaves]
    dtype, weak = dtypes.promote(kinds) if kinds else (FLOAT64, True)
    if weak and not any(isinstance(x, Array) and x.dtype == dtype for x in leaves):
        return _default_for(dtype), False
    return dtype, weak


def _ragged(name: str) -> ValueError:
    return located(ValueError, f"{name}: expected nested sequences of equal shapes, but they differ.")


def _assemble(name: str, nested: Any, kind: Kind) -> Array:
    if not isinstance(nested, NESTING):
        return conform(name, nested, kind)
    parts = [_assemble(name, part, kind) for part in nested]
    if not parts:
        return tracer.full(0, (0,), *kind)
    if any(part.type is not parts[0].type for part in parts):
        raise _ragged(name)
    parts = [reshaped(part, (1, *part.shape)) for part in parts]
    return parts[0] if len(parts) == 1 else views.concatenate(*parts, axis=0)


def _from_sequence(name: str, nested: Any, dtype: np.dtype | None) -> Array:
    leaves = list(samples(name, nested))
    if any(map(is_foreign, {type(x): x for x in leaves}.values())):
        return _from_sequence(name, as_numpy(name, nested), dtype)
    inferred = _inferred_kind(name, leaves)
    if inferred[1] and inferred[0] in INEXACT and not any(map(shape_of, leaves)):
        inferred = inferred[0], dtypes.FROM_INTEGERS  # no narrower than if they were Python numbers
    kind = inferred if dtype is None else (dtype, False)
    if any(isinstance(x, Array) for x in leaves):
        return _assemble(name, nested, kind)
    # Floats become integers by our rule, which saturates, and not by NumPy's.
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
        raise _ragged(name) from None
    return cast_with_warning(name, copy_from_numpy(host), *kind)


def _from_anything(name: str, a: Any, dtype: Any) -> Array:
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

    Python floats give the default float, and Python ints int64. `order` has no effect on values.
    """
    require_choice("asarray", "order", order, (None, "K", "A", "C", "F"))
    x = _from_anything("asarray", a, dtype)
    if copy is False and not (isinstance(a, Array) and a.dtype == x.dtype):
        raise located(ValueError, "asarray: copy=False, but this conversion needs a copy. Pass copy=None.")
    return on_device(_own_copy(x) if copy and isinstance(a, Array) else x, device)


def _own_copy(x: Array) -> Array:
    """The same value in memory of its own, so that it outlives the donation of `x`."""
    if isinstance(x, Concrete) and tracer.current_trace.get() is None:
        return copy_from_numpy(x.to_numpy()).with_weak_type(x.weakness)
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
    x = _from_anything("array", object, dtype)
    x = _own_copy(x) if copy and isinstance(object, Array) else x
    return on_device(reshaped(x, (1,) * (ndmin - x.ndim) + x.shape), device)


def copy(a: ArrayLike, order: str | None = None) -> Array:
    """An array with the same values. Arrays are immutable, so this matters only before a donation."""
    return array(a, order=order)


def astype(x: ArrayLike, dtype: Any, /, *, copy: bool = False, device: DeviceLike = None) -> Array:
    """Convert to a dtype, strongly. A float becomes an integer by truncation; it saturates, and NaN is 0."""
    result = cast_with_warning("astype", to_array(x, "astype"), chosen_dtype("astype", dtype))
    return on_device(_own_copy(result) if copy else result, device)


def frombuffer(buffer: Any, dtype: Any = float, count: int = -1, offset: int = 0) -> Array:
    """A copy of raw bytes, read as a vector. `float` means float64 here, as the bytes are Python's."""
    return to_array(np.frombuffer(buffer, dtype, count, offset), "frombuffer")


def _filled(name: str, shape: Shape, value: Any, kind: Kind) -> Array:
    return conform(name, asarray(value, kind[0]) if isinstance(value, NESTING) else value, kind, shape)


@with_out_sharding
def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: DeviceLike = None) -> Array:
    """An array filled with a number, or with an array that broadcasts to `shape`."""
    return on_device(
        stretch("full", _from_anything("full", fill_value, dtype), static_shape("full", shape)), device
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
    """An array of zeros: there is no uninitialized memory."""
    return zeros(shape, dtype, device=device)


def _like(name: str, model: Any, dtype: Any, shape: Any) -> tuple[Shape, Kind]:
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
    return on_device(_filled("full_like", shape, fill_value, kind), device)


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


def positions(count: int, start: int = 0, step: int = 1) -> Array:
    """`count` int64 values from `start`, `step` apart."""
    result = views.iota(shape=(count,), axis=0)
    result = result if step == 1 else result * step
    return result if start == 0 else result + start


def _static_number(value: Any) -> int | float:
    x = value if isinstance(value, int | float) else to_array(value, "arange")
    if isinstance(x, Array):
        elementwise.require_dtype("arange", x.type, dtypes.ORDERED)
    if shape_of(x):
        raise located(ValueError, f"arange: expected scalar bounds and step, but got shape {shape_of(x)}.")
    return x.concretize("arange()", drops_derivative=True).item() if isinstance(x, Array) else x


def arange(
    start: Any, stop: Any = None, step: Any = None, dtype: Any = None, *, device: DeviceLike = None
) -> Array:
    """Values from `start` up to but not including `stop`. The arguments fix the size, so are not traced."""
    given = [x for x in (start, stop, step) if x is not None]
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = map(_static_number, (start, stop, 1 if step is None else step))
    if dtype is None:
        dtype, weak = common_kind("arange", given)
        dtype = INT64 if dtype not in FLOATING else dtypes.default_float() if weak else dtype
    dtype = dtypes.canonical(dtype, "arange")
    if step == 0 or not all(map(math.isfinite, (start, stop, step))):
        raise located(
            ValueError,
            f"arange: expected finite bounds and a step that is not 0, but got {start, stop, step}.",
        )
    if isinstance(start, float) or isinstance(stop, float) or isinstance(step, float):
        count = max(math.ceil((stop - start) / step), 0)
        return on_device(cast(cast(positions(count), FLOAT64) * step + start, dtype), device)
    values = range(start, stop, step)
    for end in (*values[:1], *values[-1:]):
        require_fit(end, dtype if dtype in INTEGER else INT64, "arange")
    wrapped = [(value + 2**63) % 2**64 - 2**63 for value in (start, step)]  # for uint64 beyond int64
    return on_device(cast(positions(len(values), *wrapped), dtype), device)


def _spaced(name: str, start: Array, stop: Array, num: Any, endpoint: bool) -> tuple[Array, Array]:
    """Evenly spaced values along a new first axis, and the step between them."""
    (num,) = static_shape(name, (num,))
    shape = (num, *common_shape(name, [start.shape, stop.shape]))
    intervals = num - 1 if endpoint else num
    step = (stop - start) / intervals if intervals > 0 else tracer.full(np.nan, shape[1:], start.dtype)
    if num < 2:
        return stretch(name, start, shape), step
    count = place(positions(num), shape, (0,))
    values = cast(count, FLOAT64) * step + start
    return elementwise.select(
        count == num - 1, stretch(name, stop, shape), values
    ) if endpoint else values, step


def _ends(name: str, start: Any, stop: Any, dtype: Any) -> tuple[Array, Array, Kind]:
    """The ends of a range in double precision, and the kind of the result."""
    examples = [asarray(x) if isinstance(x, NESTING) else example_of(x) for x in (start, stop)]
    kind = common_kind(name, examples, floating=True)
    traced_weak = any(isinstance(x, Array) and x.dtype in INEXACT for x in examples)
    wide = dtypes.COMPLEX128 if kind[0] in COMPLEX else FLOAT64, False
    if dtype is not None or (kind[1] and not traced_weak):
        kind = _default_for(kind[0]) if dtype is None else dtypes.canonical(dtype, name), False
    start, stop = (asarray(x, wide[0]) if isinstance(x, NESTING) else x for x in (start, stop))
    return conform(name, start, wide), conform(name, stop, wide), kind


def _along(name: str, values: Array, axis: int, kind: Kind) -> Array:
    order = list(range(1, values.ndim))
    order.insert(one_axis(name, axis, values.ndim), 0)
    return cast_with_warning(name, permuted(values, order), *kind)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: DeviceLike = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, and their spacing too if `retstep`."""
    start, stop, kind = _ends("linspace", start, stop, dtype)
    values, step = _spaced("linspace", start, stop, num, endpoint)
    if kind[0] in INEXACT:
        step = cast(step, *kind)
    else:
        values = elementwise.floor(values)
    values = on_device(_along("linspace", values, axis, kind), device)
    return (values, step) if retstep else values


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    """`base` raised to `num` evenly spaced exponents."""
    start, stop, kind = _ends("logspace", start, stop, dtype)
    start = stretch("logspace", start, common_shape("logspace", [start.shape, shape_of(base)]))
    return _along("logspace", power(base, _spaced("logspace", start, stop, num, endpoint)[0]), axis, kind)


def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Array:
    """`num` values from `start` to `stop` with a constant ratio. Real ends must have the same sign."""
    if any(scalar_type(end) and end == 0 for end in (start, stop)):
        raise located(ValueError, "geomspace: expected ends that are not 0, which no ratio reaches.")
    start, stop, kind = _ends("geomspace", start, stop, dtype)
    start, stop = (cast(x, dtypes.COMPLEX128) if kind[0] in COMPLEX else x for x in (start, stop))
    side = sign(start)
    exponents, _ = _spaced(
        "geomspace", elementwise.log2(start / side), elementwise.log2(stop / side), num, endpoint
    )
    values, count = elementwise.exp2(exponents) * side, views.iota(shape=exponents.shape, axis=0)
    for position, end in [(num - 1, stop), (0, start)][not endpoint :]:
        values = elementwise.select(count == position, stretch("geomspace", end, values.shape), values)
    return _along("geomspace", values, axis, kind)
