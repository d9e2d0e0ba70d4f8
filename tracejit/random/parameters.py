"""Checking the shapes and dtypes that samplers are given, and telling ordinary parameters from others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.control_flow import cond
from tracejit.numpy.arguments import static_shape
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, broadcasted, common_shape, conform, refuse_complex, shape_of
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import current_trace
from tracejit.trace.types import Shape

Sizes = int | Sequence[int]

_KINDS = {
    dtypes.FLOATING: "a float",
    dtypes.INTEGER: "an integer",
    dtypes.UNSIGNED: "an unsigned integer",
    dtypes.NUMBER - dtypes.UNSIGNED: "a float or signed integer",
}


def result_dtype(name: str, dtype: Any, accepted: frozenset[np.dtype], default: np.dtype) -> np.dtype:
    found = default if dtype is None else dtypes.canonical(dtype, name)
    if found not in accepted:
        raise located(ValueError, f"{name}: expected {_KINDS[accepted]} dtype, but got {dtypes.name(found)}.")
    return found


def float_dtype(name: str, dtype: Any) -> np.dtype:
    return result_dtype(name, dtype, dtypes.FLOATING, dtypes.default_float())


def working_dtype(dtype: np.dtype) -> np.dtype:
    """Half precision has too few bits to draw in, so its samples are float32 ones, rounded."""
    return dtypes.FLOAT32 if dtype in dtypes.HALF else dtype


def result_shape(name: str, shape: Any, **parameters: Any) -> Shape:
    """The given shape, to which the parameters must broadcast. If it is None, their common shape."""
    if shape is None:
        return common_shape(name, [shape_of(x) for x in parameters.values()])
    sizes = static_shape(name, shape)
    for role, x in parameters.items():
        require_broadcast(name, role, shape_of(x), sizes)
    return sizes


def float_parameters(name: str, shape: Any, dtype: np.dtype, **given: ArrayLike) -> tuple[Shape, list[Array]]:
    """The result's shape, and the parameters in this dtype and in their common shape."""
    arrays = {role: conform(name, x, (dtype, False)) for role, x in given.items()}
    sizes, common = result_shape(name, shape, **arrays), result_shape(name, None, **arrays)
    return sizes, [broadcasted(name, x, common) for x in arrays.values()]


def wide_parameters(name: str, shape: Any, **given: ArrayLike) -> list[Array]:
    """The parameters in float64, broadcast to the result's shape."""
    refuse_complex(name, *given.values())
    arrays = {role: conform(name, x, (dtypes.FLOAT64, False)) for role, x in given.items()}
    sizes = result_shape(name, shape, **arrays)
    return [broadcasted(name, x, sizes) for x in arrays.values()]


def unless_exceptional(is_ordinary: Array, ordinary: Array, careful: Callable[[], Array]) -> Array:
    """`where(is_ordinary, ordinary, careful())`. If every element is ordinary, `careful` does not run."""
    mixed = lambda: where(is_ordinary, ordinary, careful())
    if current_trace.get() is None:
        return ordinary if is_ordinary.all() else mixed()
    return cond(is_ordinary.all(), lambda: ordinary, mixed)


def require_broadcast(name: str, role: str, own: Shape, shape: Shape) -> None:
    if len(own) > len(shape) or any(size not in (1, n) for size, n in zip(own[::-1], shape[::-1])):
        raise located(
            ValueError,
            f"{name}: {role} has the shape {own}, which does not broadcast to the result's shape {shape}. "
            "Pass a shape that ends with it.",
        )
