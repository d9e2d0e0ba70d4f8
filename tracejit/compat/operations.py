"""The operations of `jax.lax` and `jax.numpy` that are spelled or wrapped differently from tracejit's."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import tracejit
from tracejit.compat import spellings
from tracejit.compat.narrowing import narrowed_result
from tracejit.compat.registry import provide, provider
from tracejit.control_flow import branches
from tracejit.numpy.ufuncs.standard import StandardUfunc
from tracejit.trace.array import Array
from tracejit.trace.boundary import array_method, as_user, unwrap


def cond(pred: Any, true_fun: Any, false_fun: Any, *operands: Any, **named: Any) -> Any:
    """`tracejit.lax.cond`, or JAX's old `cond(pred, true_operand, true_fun, false_operand, false_fun)`."""
    if not callable(true_fun) and len(operands) == 2 and callable(false_fun) and callable(operands[1]):
        on_true, on_false, operands = as_user(false_fun), as_user(operands[1]), (true_fun, operands[0])
        return branches.cond(pred, lambda x, _: on_true(x), lambda _, y: on_false(y), *operands, **named)
    functions = [as_user(f) if callable(f) else f for f in (true_fun, false_fun)]
    return branches.cond(pred, functions[0], functions[1], *operands, **named)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, sharding: Any = None) -> Array:
    """`tracejit.lax.full`. With no dtype, a Python number stays weak."""
    return spellings.full(shape, fill_value, dtype, out_sharding=sharding)


@functools.wraps(tracejit.numpy.fromfile)
def fromfile(*args: Any, **kwargs: Any) -> Array:
    return narrowed_result(tracejit.numpy.fromfile(*args, **kwargs))


@provider("jax.numpy")
def _ufuncs() -> dict[str, Any]:
    """They are not functions, so the module does not wrap them. Their methods narrow as Array's do."""
    return {
        name: StandardUfunc(array_method(unwrap(x.func)), "jax.numpy", vars(x))
        for name, x in vars(tracejit.numpy).items()
        if isinstance(x, StandardUfunc)
    }


provide("jax.lax", cond=cond, full=full)
provide("jax.numpy", fromfile=fromfile, character=np.character, flexible=np.flexible, object_=np.object_)
