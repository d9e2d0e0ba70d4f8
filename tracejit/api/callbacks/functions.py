"""Calling Python, with NumPy arrays, from transformed and compiled code."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.api.arguments import Function, name_of, require_function, wraps
from tracejit.api.callbacks.host import Packing, pack
from tracejit.api.inspection import typeof
from tracejit.api.tracing import with_weakness
from tracejit.primitives.elementwise import stop_gradient
from tracejit.primitives.higher_order.callbacks import callback as callback_primitive
from tracejit.primitives.higher_order.held import Held
from tracejit.runtime.host_functions import HostFunction
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import SCALARS
from tracejit.trace.boundary import call_user
from tracejit.trace.dtypes import Weakness
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import Source, user_source
from tracejit.trace.lists import Flags
from tracejit.trace.pytrees import pytree
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.tracing.tracer import full, outside_trace
from tracejit.trace.types import ArrayType
from tracejit.transforms.autodiff.jvp import is_float

_WHOLE_BATCH = ("expand_dims", "broadcast_all")
_VMAP_METHODS = (None, "sequential", "sequential_unrolled", *_WHOLE_BATCH)


@dataclasses.dataclass(frozen=True)
class Convention:
    """What a callback gets, and what becomes of what it returns or raises. This one changes nothing."""

    def argument(self, x: np.ndarray) -> Any:
        return x

    def result(self, result: Any, structure: PyTreeDef, types: tuple[ArrayType, ...]) -> Any:
        return result

    def failure(self, name: str, error: Exception, source: Source) -> Exception:
        return error


NUMPY = convention = Convention()
"""`convention` is that of the callbacks which JAX has too. `compat` replaces it."""


@dataclasses.dataclass(frozen=True, repr=False)
class _UserCallback(HostFunction):
    """A user's function as a host function."""

    name: str
    function: Held
    packing: Packing
    structure: PyTreeDef | None
    """Of the results, or None if they are ignored."""
    types: tuple[ArrayType, ...]
    source: Source
    vmap_method: str | None
    convention: Convention
    levels: tuple[tuple[Flags, int], ...] = ()
    """The mapped arguments and the batch size of each `vmap` around it, from the outside in."""

    def __repr__(self) -> str:
        return self.name

    def describe(self) -> str:
        return self.name

    def batched(self, mapped: Sequence[bool], batch_size: int) -> _UserCallback | None:
        if self.vmap_method not in _WHOLE_BATCH:
            return None
        types = tuple(type.stacked(batch_size) for type in self.types)
        return dataclasses.replace(self, types=types, levels=((tuple(mapped), batch_size), *self.levels))

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        given = [self._with_batch_axes(x, n) for n, x in enumerate(arrays)]
        args, kwargs = self.packing.on_host(given, self.convention.argument)
        try:
            with outside_trace():
                result = call_user(functools.partial(self.function.value, **kwargs), *args)
                if self.structure is None:
                    return []
                return self._checked(
                    self.convention.result(result, self.structure, self.types), self.structure
                )
        except Exception as error:
            if (failure := self.convention.failure(self.name, error, self.source)) is error:
                raise
            raise failure from error

    def _with_batch_axes(self, x: np.ndarray, number: int) -> np.ndarray:
        for axis, (mapped, count) in enumerate(self.levels):
            if not mapped[number]:
                x = np.expand_dims(x, axis).repeat(count if self.vmap_method == "broadcast_all" else 1, axis)
        return x

    def _checked(self, result: Any, structure: PyTreeDef) -> list[np.ndarray]:
        leaves, got = pytree.flatten(result)
        if got != structure:
            raise self._error(TypeError, pytree.describe_difference(structure, got, "the result"))
        values = []
        for number, (leaf, expected) in enumerate(zip(leaves, self.types)):
            is_number = type(leaf) in (bool, int, float)
            if is_number and dtypes.kind(SCALARS[type(leaf)][0]) <= dtypes.kind(expected.dtype):
                leaf = np.asarray(leaf, expected.dtype)
            x = np.asarray(leaf) if is_number or isinstance(leaf, Array | np.ndarray | np.generic) else None
            if x is None or x.shape != expected.shape or x.dtype != expected.dtype:
                wanted = f"the result{pytree.leaf_paths(structure)[number]} should be {expected}"
                if x is None:
                    raise self._error(TypeError, f"{wanted}, but is a {type(leaf).__name__}")
                kind = TypeError if x.shape == expected.shape else ValueError
                found = f"{dtypes.name(x.dtype)}[{','.join(map(str, x.shape))}]"
                raise self._error(kind, f"{wanted}, but is {found}")
            values.append(x)
        return values

    def _error(self, kind: type[Exception], problem: str) -> Exception:
        advice = "Return what was declared (.astype changes a dtype), or change the declaration."
        if self.levels:
            advice += f" With vmap_method={self.vmap_method!r}, results have a first axis for each vmap."
        return located(kind, f"{self.name}: {problem}. {advice}", self.source)


def _declared(name: str, results: Any) -> tuple[tuple[ArrayType, ...], list[Weakness], PyTreeDef]:
    leaves, structure = pytree.flatten(results)
    for number, leaf in enumerate(leaves):
        if isinstance(leaf, type) or not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
            raise located(
                TypeError,
                f"{name}: the declared result{pytree.leaf_paths(structure)[number]} is {leaf!r}, which has "
                "no shape and dtype. Use ShapeDtypeStruct(shape, dtype), or an array like the result.",
            )
    types = tuple(ArrayType(tuple(x.shape), dtypes.canonical(x.dtype, name)) for x in leaves)
    return types, [getattr(x, "weakness", False) for x in leaves], structure


def _named(operation: str, function: Function) -> str:
    require_function(function, operation)
    return f"{operation}({name_of(function)})"


def _require_method(name: str, vmap_method: str | None) -> None:
    if vmap_method not in _VMAP_METHODS:
        problem = f"expected vmap_method to be one of {_VMAP_METHODS}, but got {vmap_method!r}."
        raise located(ValueError, f"{name}: {problem}")


def _apply(host: _UserCallback, arrays: Sequence[Array], pure: bool) -> list[Array]:
    if not any(map(is_float, host.types)):  # then there is no derivative to lose
        arrays = [stop_gradient(x) if is_float(x) else x for x in arrays]
    return callback_primitive(
        full(True, (), dtypes.BOOL), *arrays, function=host, results=host.types, pure=pure
    )


def call_for_effect(
    operation: str, function: Function, arrays: Sequence[Array], packing: Packing, rules: Convention = NUMPY
) -> None:
    """Call a function in program order, and ignore what it returns."""
    name = _named(operation, function)
    _apply(
        _UserCallback(name, Held.of(function), packing, None, (), user_source(), None, rules),
        arrays,
        pure=False,
    )


def _call_for_results(
    name: str,
    function: Function,
    results: Any,
    packed: tuple[list[Array], Packing],
    pure: bool,
    rules: Convention,
    vmap_method: str | None = None,
) -> Any:
    (types, weak, structure), (arrays, packing) = _declared(name, results), packed
    host = _UserCallback(
        name, Held.of(function), packing, structure, types, user_source(), vmap_method, rules
    )
    return pytree.unflatten(structure, with_weakness(_apply(host, arrays, pure), weak))


def pure_callback(
    callback: Function, result_shape_dtypes: Any, *args: Any, vmap_method: str | None = None, **kwargs: Any
) -> Any:
    """Call a Python function that has no side effects: the call may be dropped, or repeated.

    It gets NumPy arrays in place of the arrays and numbers in `args` and `kwargs`, and must return
    exactly the structure, shapes and dtypes of `result_shape_dtypes`, a pytree of ShapeDtypeStructs
    or arrays. It has no derivative unless `custom_jvp` or `custom_vjp` gives it one.

    Under `vmap` it is called once for each example, unless `vmap_method` says that it can take the whole
    batch along a first axis. Arguments that are not mapped then get that axis too: of size 1 with
    "expand_dims", and of full size with "broadcast_all".
    """
    name = _named("pure_callback", callback)
    _require_method(name, vmap_method)
    return _call_for_results(
        name, callback, result_shape_dtypes, pack(name, args, kwargs), True, convention, vmap_method
    )


def io_callback(
    callback: Function, result_shape_dtypes: Any, *args: Any, ordered: bool = False, **kwargs: Any
) -> Any:
    """Like `pure_callback`, for a function with side effects. It runs exactly once each time it is reached.

    Effects always keep program order, whatever `ordered` says. Under `vmap` it is called for each
    example in turn if an argument is mapped, and once for the whole batch if not.
    """
    name = _named("io_callback", callback)
    return _call_for_results(name, callback, result_shape_dtypes, pack(name, args, kwargs), False, convention)


def numpy_function(result_shape: Any, *, vmap_method: str | None = None) -> Callable[[Function], Function]:
    """Decorate a pure function of NumPy arrays, so that it can be called under any transform.

    `result_shape` declares its results, as for `pure_callback`. It may instead be a function that
    does, given the arguments with a ShapeDtypeStruct for each array: `lambda x: x` for an
    element-wise operation. Wrap the result in `custom_vjp` or `custom_jvp` to differentiate it.
    """
    _require_method("numpy_function", vmap_method)

    def decorate(function: Function) -> Function:
        name = _named("numpy_function", function)

        @wraps(function, "numpy_function")
        def call(*args: Any, **kwargs: Any) -> Any:
            arrays, packing = pack(name, args, kwargs)
            results = result_shape
            if callable(result_shape):
                described, named = packing.rebuild(list(map(typeof, arrays)))
                results = result_shape(*described, **named)
            return _call_for_results(name, function, results, (arrays, packing), True, NUMPY, vmap_method)

        return call

    return decorate


def effects_barrier() -> None:
    """Return once all prints and callbacks have run. On the CPU they have: a call waits for its own."""
