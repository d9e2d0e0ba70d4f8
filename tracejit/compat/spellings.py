"""The names that JAX has and tracejit does not, and the functions that JAX defines differently."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import tracejit
from tracejit.api.arguments import wraps
from tracejit.compat import options, staging
from tracejit.compat.narrowing import narrowed_dtype, narrowed_result
from tracejit.compat.promotion import require_strict
from tracejit.compat.registry import provide
from tracejit.numpy import scalar_types
from tracejit.runtime.settings import config
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.arrays.scalars import TracedScalar

VERSION = (0, 10, 0)
"""The release of JAX whose interface this follows. Libraries choose their code paths by it."""
VERSION_TEXT = ".".join(map(str, VERSION))

_NUMBERS = (int, float, complex, TracedScalar)


def _weak_array(number: Any, operation: str) -> Array:
    return to_input(number, operation).with_weak_type(True)


def _constructed(function: Callable[..., Array], a: Any, dtype: Any, **options: Any) -> Array:
    """In JAX an array that is made from one Python number, with no dtype, is weak. One of a list never is."""
    number = dtype is None and type(a) in _NUMBERS
    result = function(_weak_array(a, function.__name__) if number else a, dtype, **options)
    return result.with_weak_type(False) if result.weakness and isinstance(a, list | tuple) else result


def array(
    object: Any,
    dtype: Any = None,
    copy: bool = True,
    order: str | None = "K",
    ndmin: int = 0,
    *,
    device: Any = None,
) -> Array:
    """`tracejit.numpy.array`, whose options may be given by position."""
    return _constructed(
        tracejit.numpy.array, object, dtype, copy=copy, order=order, ndmin=ndmin, device=device
    )


def asarray(
    a: Any, dtype: Any = None, order: str | None = None, *, copy: bool | None = None, device: Any = None
) -> Array:
    """`tracejit.numpy.asarray`. Here `copy=False` allows the copy that a conversion needs."""
    return _constructed(tracejit.numpy.asarray, a, dtype, order=order, copy=copy or None, device=device)


@functools.wraps(tracejit.numpy.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, **kwargs: Any) -> Array:
    number = dtype is None and type(fill_value) in _NUMBERS
    return tracejit.numpy.full(
        shape, _weak_array(fill_value, "full") if number else fill_value, dtype, **kwargs
    )


@functools.wraps(tracejit.numpy.frombuffer)
def frombuffer(*args: Any, **kwargs: Any) -> Array:
    return narrowed_result(tracejit.numpy.frombuffer(*args, **kwargs))


def result_type(*args: Any, return_weak_type_flag: bool = False) -> Any:
    """The dtype in which arrays, numbers and dtypes meet, and on request whether it is weak."""
    strong = [x.dtype if isinstance(x, np.generic) else x for x in args]
    if config.dtype_promotion == "strict":
        kinds = [scalar_types.result_kind("result_type", (x,)) for x in strong]
        weak_flags = [weak or x is float or x is complex for x, (_, weak) in zip(strong, kinds)]
        require_strict("result_type", [(narrowed_dtype(x), weak) for (x, _), weak in zip(kinds, weak_flags)])
    dtype, weak = scalar_types.result_kind("result_type", tuple(strong))
    return (narrowed_dtype(dtype), bool(weak)) if return_weak_type_flag else narrowed_dtype(dtype)


def canonicalize_dtype(dtype: Any, allow_extended_dtype: bool = False) -> np.dtype:
    """The dtype that a `dtype=` argument means: 32 bits at most, unless `jax_enable_x64` is set."""
    return narrowed_dtype(scalar_types.canonicalize_dtype(dtype, allow_extended_dtype))


@functools.wraps(tracejit.lax.fori_loop)
def fori_loop(lower: Any, upper: Any, body_fun: Any, init_val: Any, **kwargs: Any) -> Any:
    def body(i: Array, val: Any) -> Any:
        return body_fun(narrowed_result(i), val)

    return tracejit.lax.fori_loop(lower, upper, wraps(body_fun, "fori_loop")(body), init_val, **kwargs)


@functools.wraps(tracejit.random.randint)
def randint(key: Any, shape: Any, minval: Any, maxval: Any, dtype: Any = None, **kwargs: Any) -> Array:
    default = dtypes.INT32 if config.narrow_inputs else dtypes.INT64
    return tracejit.random.randint(key, shape, minval, maxval, default if dtype is None else dtype, **kwargs)


@functools.wraps(tracejit.lax.select)
def select(pred: Any, on_true: Any, on_false: Any) -> Array:
    is_integer = getattr(pred, "dtype", None) in dtypes.INTEGER or type(pred) is int
    return tracejit.lax.select(pred > 0 if is_integer else pred, on_true, on_false)


def _saturating(sampler: Callable[..., Array]) -> Callable[..., Array]:
    """A sampler whose counts stop at the largest int32, where narrowing them would wrap around."""

    @functools.wraps(sampler)
    def sample(*args: Any, **kwargs: Any) -> Array:
        counts = sampler(*args, **kwargs)
        narrows = narrowed_dtype(counts.dtype) != counts.dtype
        return counts.clip(max=np.iinfo(np.int32).max) if narrows else counts

    return sample


provide(
    "jax",
    __version__=VERSION_TEXT,
    __version_info__=VERSION,
    config=options.OPTIONS,
    default_matmul_precision=options.default_matmul_precision,
    enable_x64=options.enable_x64,
    jit=staging.jit,
    pmap=staging.pmap,
)
provide(
    "jax.dtypes",
    bfloat16=dtypes.BFLOAT16.type,
    canonicalize_dtype=canonicalize_dtype,
    finfo=scalar_types.finfo,
    iinfo=scalar_types.iinfo,
    result_type=result_type,
)
provide("jax.experimental", enable_x64=options.enable_x64)
provide("jax.lax", select=select, fori_loop=fori_loop)
provide(
    "jax.numpy",
    array=array,
    asarray=asarray,
    complex_=scalar_types.complex128,
    float_=scalar_types.float64,
    frombuffer=frombuffer,
    full=full,
    result_type=result_type,
)
provide(
    "jax.random",
    geometric=_saturating(tracejit.random.geometric),
    poisson=_saturating(tracejit.random.poisson),
    randint=randint,
)
provide(
    "jax.stages",
    ArgInfo=staging.ArgInfo,
    Compiled=staging.Compiled,
    CompilerOptions=dict[str, str | bool],
    Lowered=staging.Lowered,
    Traced=staging.Traced,
    Wrapped=staging.Wrapped,
)
provide("jax.experimental.pjit", pjit=staging.jit)
provide("jax.typing", DTypeLike=str | type | np.dtype | scalar_types.ScalarType)
