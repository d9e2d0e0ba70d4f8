"""The operations of `jax.lax` and `jax.numpy` that are spelled or wrapped differently from tracejit's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import tracejit
from tracejit.compat import spellings
from tracejit.compat.narrowing import narrowed_call, narrowed_result
from tracejit.compat.registry import provide, provider
from tracejit.control_flow import branches
from tracejit.numpy.operands import promoted
from tracejit.numpy.ufuncs.standard import StandardUfunc
from tracejit.runtime.settings import config
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import Hook, as_user, public, unwrap
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import is_tracer


def cond(pred: Any, true_fun: Any, false_fun: Any, *operands: Any, **named: Any) -> Any:
    """`tracejit.lax.cond`, or JAX's old `cond(pred, true_operand, true_fun, false_operand, false_fun)`."""
    if not callable(true_fun) and len(operands) == 2 and callable(false_fun) and callable(operands[1]):
        on_true, on_false, operands = as_user(false_fun), as_user(operands[1]), (true_fun, operands[0])
        return branches.cond(pred, lambda x, _: on_true(x), lambda _, y: on_false(y), *operands, **named)
    functions = [as_user(f) if callable(f) else f for f in (true_fun, false_fun)]
    return branches.cond(pred, functions[0], functions[1], *operands, **named)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, sharding: Any = None) -> Array:
    """`tracejit.lax.full`. With no dtype and no sharding, a Python number stays weak."""
    if sharding is None:
        return spellings.full(shape, fill_value, dtype)
    return tracejit.lax.full(shape, fill_value, dtype, sharding=sharding)


@functools.wraps(tracejit.numpy.fromfile)
def fromfile(*args: Any, **kwargs: Any) -> Array:
    return narrowed_result(tracejit.numpy.fromfile(*args, **kwargs))


def conj(x: Any) -> Array:
    """The complex conjugate. A real float becomes complex."""
    return tracejit.lax.conj(x) if tracejit.numpy.iscomplexobj(x) else tracejit.lax.complex(x, 0)


@functools.wraps(tracejit.lax.top_k)
def top_k(operand: Any, k: int, *, axis: int = -1) -> list[Array]:
    values, positions = tracejit.lax.top_k(operand, k, axis=axis)
    if config.narrow_inputs and operand.shape[axis] > 2**31:
        raise located(
            ValueError, f"top_k: int32 cannot number {operand.shape[axis]:,} elements. Set jax_enable_x64."
        )
    return [values, positions]


def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    """Replace NaN, then infinity, then minus infinity. A replacement may be replaced in turn."""
    replace = unwrap(tracejit.numpy.nan_to_num)
    x = narrowed_result(to_array(x, "nan_to_num"))
    x = x.with_weak_type(False) if x.dtype.kind in "fc" else x
    x = replace(x, copy, nan, np.inf, -np.inf)
    return replace(replace(x, copy, np.nan, posinf, -np.inf), copy, np.nan, np.inf, neginf)


def device_get(x: Any) -> Any:
    """`tracejit.device_get`, which leaves traced arrays as they are."""
    return tracejit.tree.map(lambda leaf: leaf if is_tracer(leaf) else tracejit.device_get(leaf), x)


def _of_narrow_floats(function: Callable[..., Array]) -> Callable[..., Array]:
    """A function of the spacing of floats, which must not see numbers or integers as float64."""

    @functools.wraps(function)
    def apply(*args: Any, **kwargs: Any) -> Array:
        operands = promoted(function.__name__, *args, *kwargs.values(), floating=True)
        narrowed = [narrowed_result(x, args) for x in operands]
        return function(*narrowed[: len(args)], **dict(zip(kwargs, narrowed[len(args) :])))

    return apply


def _call_ufunc(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """JAX's ufuncs take `out=` and `where=`, but only as None."""
    if kwargs:
        kwargs = {key: x for key, x in kwargs.items() if x is not None or key not in ("out", "where")}
    return narrowed_call(function, args, kwargs)


@provider("jax.numpy")
def _ufuncs() -> dict[str, Any]:
    """They are not functions, so the module does not wrap them. Their methods narrow as Array's do."""
    return {
        name: StandardUfunc(public(unwrap(x.func), Hook(_call_ufunc)), "jax.numpy", vars(x))
        for name, x in vars(tracejit.numpy).items()
        if isinstance(x, StandardUfunc)
    }


provide(
    "jax.lax",
    cond=cond,
    conj=conj,
    full=full,
    nextafter=_of_narrow_floats(tracejit.lax.nextafter),
    top_k=top_k,
)
provide(
    "jax.numpy",
    nan_to_num=nan_to_num,
    nextafter=_of_narrow_floats(tracejit.numpy.nextafter),
    spacing=_of_narrow_floats(tracejit.numpy.spacing),
)
provide("jax.numpy", fromfile=fromfile, character=np.character, flexible=np.flexible, object_=np.object_)
provide("jax", device_get=device_get)
