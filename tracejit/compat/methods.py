"""Array's operators and methods under JAX's rules."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.compat.function_rules.refusals import check_static_indices
from tracejit.compat.interpreters.avals import typeof
from tracejit.compat.narrowing import narrowed_call, narrowed_operand, narrowed_result
from tracejit.compat.promotion import check_promotion
from tracejit.numpy import methods, namespace
from tracejit.numpy.indexing.reading import read
from tracejit.numpy.interop import augmented, dispatch
from tracejit.runtime.settings import changed
from tracejit.trace.array import Array
from tracejit.trace.boundary import run_checked
from tracejit.trace.ir.program import Atom
from tracejit.trace.tracing.tracer import Tracer


def _array_ufunc(self: Array, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """NumPy's own functions take their operands as they are. Only `ndarray + Array` and the like narrow."""
    if not options and method == "__call__" and dispatch.is_reflected_operator(ufunc, inputs):
        inputs = tuple(map(narrowed_operand, inputs))
        check_promotion(ufunc.__name__, inputs)
    return narrowed_result(run_checked(dispatch.array_ufunc, (self, ufunc, method, *inputs), options), inputs)


def _array_function(self: Array, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    result = run_checked(dispatch.array_function, (self, function, types, args, kwargs), {})
    return narrowed_result(result, [*args, *kwargs.values()])


class _Rebinding(augmented.Replacement):
    """JAX lets other code hold the array. So only an update whose result is dropped unused is lost."""

    def check(self, outputs: Sequence[Atom]) -> None:
        uses = [outputs, *(equation.inputs for equation in self.equations[self.position :])]
        if self.result() is None and not any(self.atom in atoms for atoms in uses):
            super().check(outputs)


def _update_array(target: np.ndarray, operand: Tracer, ufunc: np.ufunc, is_private: bool) -> Any:
    """In JAX `ndarray += tracer` is `ndarray = ndarray + tracer`."""
    result = _array_ufunc(operand, ufunc, "__call__", target, operand)
    _Rebinding(ufunc, target, result)
    return result


def _array_namespace(self: Array, /, *, api_version: str | None = None) -> Any:
    namespace.array_namespace(self, api_version=api_version)  # which checks the version
    return importlib.import_module("jax.numpy")


_REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    augmented.update_array: _update_array,
    dispatch.array_function: _array_function,
    dispatch.array_ufunc: _array_ufunc,
    methods.abstract_value: typeof,
    namespace.array_namespace: _array_namespace,
}


def leave_data_to_numpy() -> None:
    """As in JAX, NumPy's functions convert an array that has data, and NumPy's operators defer to it.

    Through `__array_ufunc__` the two would look alike. Only tracers keep the protocols.
    """
    for name in ("__array_function__", "__array_ufunc__"):
        setattr(Tracer, name, vars(Array)[name])
        delattr(Array, name)


def call_method(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The interceptor for `boundary.array_rules`."""
    if function in _REPLACEMENTS:
        return _REPLACEMENTS[function](*args, **kwargs)
    if function is read and "static_indices" in changed:  # not a rule, which would slow every read
        check_static_indices(*args)
    return narrowed_call(function, args, kwargs)
