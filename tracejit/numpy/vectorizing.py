"""Applying a function of scalars or small arrays across larger ones."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from tracejit.api.vmap import vmap
from tracejit.numpy.arguments import one_axis, static_ints, static_shape
from tracejit.numpy.conversion import asarray
from tracejit.numpy.creation.filled import zeros_like
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.indexing.index_arrays import indices
from tracejit.numpy.operands import ArrayLike, as_bool, broadcasted, common_shape, conform
from tracejit.primitives.views import reshaped
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import as_library, takes_callbacks, unwrap_callback
from tracejit.trace.errors import located
from tracejit.trace.types import Shape

Core = tuple[str, ...]
"""The names of an array's core axes: the trailing ones, which the vectorized function handles itself."""

_CORE = r"\((?:\w+(?:,\w+)*)?\)"
_SIGNATURE = re.compile(rf"{_CORE}(?:,{_CORE})*->{_CORE}(?:,{_CORE})*")


def _error(problem: str) -> ValueError:
    return located(ValueError, f"vectorize: {problem}")


def _read_signature(signature: str) -> list[list[Core]]:
    text = "".join(signature.split())
    if not _SIGNATURE.fullmatch(text):
        raise _error(f"expected a signature such as '(m,n),(n)->(m)', but got {signature!r}.")
    return [
        [tuple(re.findall(r"\w+", core)) for core in re.findall(_CORE, side)] for side in text.split("->")
    ]


def _leading_shape(x: Array, core: Core, sizes: dict[str, int]) -> Shape:
    """The axes of `x` before its core. The sizes of the core are checked against `sizes`, and added to it."""
    count = x.ndim - len(core)
    if count < 0:
        raise _error(f"expected an array with the core axes {core}, but got {x.type}.")
    for label, size in zip(core, x.shape[count:]):
        if size != (known := sizes.setdefault(label, int(label) if label.isdigit() else size)):
            raise _error(f"expected the core axis {label!r} to have size {known}, but got {x.type}.")
    return x.shape[:count]


def _checked_results(result: Any, cores: list[Core], sizes: dict[str, int]) -> Any:
    results = result if isinstance(result, tuple) else (result,)
    if len(results) != len(cores):
        raise _error(f"the signature names {len(cores)} results, but the function gave {len(results)}.")
    for x, core in zip(results, cores):
        if _leading_shape(x := to_array(x, "vectorize"), core, sizes):
            raise _error(f"expected a result with only the core axes {core}, but got {x.type}.")
    return result


def _over_leading_axes(function: Callable[..., Any], arrays: list[Array], leading: list[Shape]) -> Any:
    """Map over the broadcast of the `leading` shapes. An array is shared along an axis that it lacks."""
    shape = common_shape("vectorize", leading)
    padded = [(1,) * (len(shape) - len(own)) + own for own in leading]
    for axis, size in reversed(list(enumerate(shape))):
        function = vmap(function, tuple(None if own[axis] == 1 else 0 for own in padded), axis_size=size)
    squeezed = [
        reshaped(x, (*(size for size in own if size != 1), *x.shape[len(own) :]))
        for x, own in zip(arrays, leading)
    ]
    return function(*squeezed)


@takes_callbacks("pyfunc")
def vectorize(
    pyfunc: Callable[..., Any], *, excluded: Collection[int | str] = frozenset(), signature: str | None = None
) -> Callable[..., Any]:
    """Make a function broadcast over leading axes, with `vmap`: it is traced once, not called in a loop.

    `signature`, such as "(m,n),(n)->(m)", names the axes that it handles itself; by default there are none.
    Arguments whose position or name is in `excluded`, and those that are None, are passed as they are.
    """
    if not all(isinstance(key, str) or (isinstance(key, int) and key >= 0) for key in excluded):
        raise _error(f"expected names, or positions from 0 up, as excluded, but got {excluded}.")
    inputs, outputs = (None, None) if signature is None else _read_signature(signature)

    @functools.wraps(unwrap_callback(pyfunc))
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        keys = [key for key in given if key not in excluded]
        if inputs is not None and len(inputs) != len(keys):
            raise _error(f"the signature {signature!r} names {len(inputs)} arguments, but got {len(keys)}.")
        cores = dict(zip(keys, inputs or [()] * len(keys)))
        arrays = {
            key: to_array(given[key], "vectorize") for key in keys if given[key] is not None or cores[key]
        }
        sizes: dict[str, int] = {}
        leading = [_leading_shape(x, cores[key], sizes) for key, x in arrays.items()]

        def on_cores(*values: Array) -> Any:
            merged = given | dict(zip(arrays, values))
            result = pyfunc(*[merged[n] for n in range(len(args))], **{key: merged[key] for key in kwargs})
            return result if outputs is None else _checked_results(result, outputs, sizes)

        return _over_leading_axes(on_cores, list(arrays.values()), leading)

    return as_library(vectorized)


@takes_callbacks("func1d")
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> Array:
    """Apply a function to each 1-D slice along `axis`, with `vmap`. The axes of its result replace `axis`."""
    x = to_array(arr, "apply_along_axis")
    axis = one_axis("apply_along_axis", axis, x.ndim)
    function = lambda vector: func1d(vector, *args, **kwargs)
    for _ in range(axis + 1, x.ndim):
        function = vmap(function, -1, -1)
    for _ in range(axis):
        function = vmap(function)
    return function(x)


@takes_callbacks("func")
def apply_over_axes(func: Callable[[Array, int], ArrayLike], a: ArrayLike, axes: Any) -> Array:
    """Apply `func(x, axis)` for each axis in turn. If it drops that axis, the axis comes back with size 1."""
    name = "apply_over_axes"
    x = to_array(a, name)
    for given in static_ints(name, axes, "an axis"):
        axis = one_axis(name, given, x.ndim)
        result = to_array(func(x, axis), name)
        if x.ndim - result.ndim not in (0, 1):
            raise located(
                ValueError, f"{name}: func may drop only one axis, but made {x.type} {result.type}."
            )
        x = (
            result
            if result.ndim == x.ndim
            else reshaped(result, (*result.shape[:axis], 1, *result.shape[axis:]))
        )
    return x


@takes_callbacks("function")
def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    """The array of `function(i, j, ...)` at each position. As in JAX, the function sees scalars."""
    grids = indices(static_shape("fromfunction", shape), dtype, sparse=True)
    at_position = lambda *position: function(*position, **kwargs)
    return _over_leading_axes(at_position, list(grids), [grid.shape for grid in grids])


@takes_callbacks("funclist")
def piecewise(x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Array:
    """For each element, the function or constant of the last condition that holds, in the dtype of `x`.

    One more function than conditions is the default, which is otherwise 0. Functions see scalars.
    """
    values = to_array(x, "piecewise")
    conditions = as_bool("piecewise", asarray(condlist))
    if conditions.ndim == 0 or (conditions.ndim == values.ndim and not isinstance(condlist, list | tuple)):
        conditions = conditions[None]
    if len(funclist) - len(conditions) not in (0, 1):
        raise located(
            ValueError,
            f"piecewise: expected a function for each of {len(conditions)} conditions, and perhaps a "
            f"default, but got {len(funclist)}.",
        )

    def piece(function: Any) -> Array:
        found = vectorize(lambda v: function(v, *args, **kw))(values) if callable(function) else function
        return conform("piecewise", found, (values.dtype, values.weakness), values.shape)

    result = piece(funclist[-1]) if len(funclist) > len(conditions) else zeros_like(values)
    for condition, function in zip(conditions, funclist):
        result = where(broadcasted("piecewise", condition, values.shape), piece(function), result)
    return result
