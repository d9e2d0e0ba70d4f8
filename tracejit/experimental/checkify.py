"""Errors as values: a function returns its first failed check, and raises nothing."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from tracejit import debug, tree_util
from tracejit.api.arguments import name_of, require_function, wraps
from tracejit.api.callbacks.host import Packing, pack
from tracejit.api.tracing import trace_function
from tracejit.numpy.index_values import gather_rows
from tracejit.primitives.elementwise import stop_gradient
from tracejit.primitives.higher_order.callbacks import PREDICATE, Raiser, callback
from tracejit.primitives.views import reshaped
from tracejit.runtime.settings import config
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import as_library, publish, takes_callbacks
from tracejit.trace.errors import located
from tracejit.trace.lists import split_list
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.trace.tracing.tracer import is_tracer, outside_trace
from tracejit.transforms.checkify.failures import Catalog, Dormant, Failure, Kind
from tracejit.transforms.checkify.functionalize import functionalize

__all__ = [
    "BatchedError", "DivisionByZeroError", "Error", "ErrorCategory", "FailedCheckError", "JaxException",
    "JaxRuntimeError", "NaNError", "OOBError", "Out", "all_checks", "automatic_checks", "check",
    "check_error", "checkify", "debug_check", "div_checks", "float_checks", "index_checks", "init_error",
    "nan_checks", "user_checks",
]  # fmt: skip

Out = TypeVar("Out")


class JaxRuntimeError(ValueError):
    """What a failed check raises."""


class JaxException(Exception):
    """What an `Error` holds. Its subclasses are also the categories that `checkify` takes."""

    kind: ClassVar[Kind]


class FailedCheckError(JaxException):
    """A `check` did not hold."""

    kind = "user"


class NaNError(JaxException):
    """An operation made a NaN."""

    kind = "nan"


class DivisionByZeroError(JaxException):
    """A divisor was zero."""

    kind = "division"


class OOBError(JaxException):
    """An index was out of bounds."""

    kind = "index"


class BatchedError(JaxException):
    """The failures of several elements of a batch."""

    def __init__(self, error_mapping: dict[tuple[int, ...], JaxException]) -> None:
        super().__init__(error_mapping)
        self.error_mapping = error_mapping

    def __str__(self) -> str:
        lines = self.error_mapping.items()
        return "\n".join(f"at mapped index {', '.join(map(str, index))}: {error}" for index, error in lines)


ErrorCategory = type[JaxException]
"""The annotation of a member of `errors`."""

user_checks = frozenset({FailedCheckError})
"""The calls of `check`."""
nan_checks = frozenset({NaNError})
"""An operation gives a NaN."""
div_checks = frozenset({DivisionByZeroError})
"""A division is by zero."""
index_checks = frozenset({OOBError})
"""An index is out of range."""
float_checks: frozenset[ErrorCategory] = nan_checks | div_checks
"""`nan_checks` and `div_checks`."""
automatic_checks = float_checks | index_checks
"""`float_checks` and `index_checks`."""
all_checks = automatic_checks | user_checks
"""`automatic_checks` and `user_checks`."""

_CATEGORIES = {category.kind: category for category in all_checks}


@tree_util.register_pytree_node_class
class Error:
    """The first failure of a checkified function, if there was one. It is a pytree of arrays."""

    def __init__(self, catalog: Catalog, arrays: Sequence[Any]) -> None:
        self._catalog, self._arrays = catalog, list(arrays)

    def tree_flatten(self) -> tuple[list[Any], Catalog]:
        """Its arrays, and the table of the checks that they refer to."""
        return self._arrays, self._catalog

    @classmethod
    def tree_unflatten(cls, catalog: Catalog, arrays: Sequence[Any]) -> Error:
        """The inverse of `tree_flatten`."""
        return cls(catalog, arrays)

    def get_exception(self) -> JaxException | None:
        """The failure, or None. After `vmap` it lists each element that failed."""
        if not self._arrays:
            return None
        if any(map(is_tracer, self._arrays)):
            raise located(TypeError, "Error.get: a traced error has no message yet. Use check_error.")
        arrays = [x.to_numpy() if isinstance(x, Array) else np.asarray(x) for x in self._arrays]
        found = {}
        for index in map(tuple, np.argwhere(arrays[0]).tolist()):
            kind, message = self._catalog.describe(*(np.asarray(x[index]) for x in arrays))
            found[index] = _CATEGORIES[kind](message)
        return BatchedError(found) if found and arrays[0].ndim else found.get(())

    def get(self) -> str | None:
        """The failure's message, or None."""
        error = self.get_exception()
        return None if error is None else str(error)

    def throw(self) -> None:
        """Raise the failure, if there is one."""
        check_error(self)

    def __repr__(self) -> str:
        return "Error(<traced>)" if any(map(is_tracer, self._arrays)) else f"Error({self.get()})"


init_error = Error(Catalog(), ())


class _Raising(Failure):
    def __call__(self, *values: np.ndarray) -> Exception:
        return JaxRuntimeError(self.describe(*values))


@dataclasses.dataclass(frozen=True)
class _Check(_Raising):
    message: str
    packing: Packing

    def describe(self, *values: np.ndarray) -> str:
        args, kwargs = self.packing.on_host(values)
        with outside_trace():
            return f"{debug.formatted(self.message, args, kwargs)} (`check` failed)"


@dataclasses.dataclass(frozen=True)
class _Rethrown(_Raising):
    """The failures of one kind in an `Error`."""

    catalog: Catalog
    held: Kind

    def describe(self, *values: np.ndarray) -> str:
        return self.catalog.describe(*values)[1]

    def category(self) -> Kind:
        return self.held


def _record_check(name: str, is_dormant: bool, pred: Any, msg: str, args: Any, kwargs: Any) -> None:
    holds = to_array(pred, name)
    if holds.type is not PREDICATE:
        raise located(TypeError, f"{name} takes a scalar pred of dtype bool, but got {holds.type}.")
    debug.require_text(name, msg)
    arrays, packing = pack(name, args, kwargs)
    function = Dormant(_Check(msg, packing)) if is_dormant else Raiser(_Check(msg, packing), ())
    callback(~holds, *map(stop_gradient, arrays), function=function, results=(), pure=False)


def check(pred: Any, msg: str, *fmt_args: Any, debug: bool = False, **fmt_kwargs: Any) -> None:
    """Fail with `msg.format(*fmt_args, **fmt_kwargs)` unless the scalar `pred` holds.

    Under `checkify` the failure becomes a value. Elsewhere it raises, in compiled code too.
    """
    _record_check("check", debug, pred, msg, fmt_args, fmt_kwargs)


def debug_check(pred: Any, msg: str, *fmt_args: Any, **fmt_kwargs: Any) -> None:
    """`check`, but outside `checkify` it does nothing."""
    _record_check("debug_check", True, pred, msg, fmt_args, fmt_kwargs)


def check_error(error: Error) -> None:
    """Fail with what `error` holds, as `check` would. Of a batch, the first failure counts."""
    if not isinstance(error, Error):
        raise located(TypeError, f"check_error: expected an Error, but got {type(error).__name__}.")
    catalog, arrays = error._catalog, [to_array(x, "check_error") for x in error._arrays]
    if not arrays or not arrays[0].size:
        return
    if batch := arrays[0].ndim:
        arrays = [reshaped(x, (arrays[0].size, *x.shape[batch:])) for x in arrays]
    kinds = [site.failure.category() for site in catalog.sites]
    for kind in dict.fromkeys(kinds):
        table = to_array(np.array([False, *(kind == other for other in kinds)]), "check_error")
        failed, values = gather_rows(table, arrays[0].astype(dtypes.INT64)), arrays
        if batch:
            failed, values = failed.any(), [gather_rows(x, failed.argmax()) for x in arrays]
        callback(failed, *values, function=Raiser(_Rethrown(catalog, kind), ()), results=(), pure=False)


@takes_callbacks("f")
def checkify(
    f: Callable[..., Out], errors: Iterable[ErrorCategory] = user_checks
) -> Callable[..., tuple[Error, Out]]:
    """A function that returns (an `Error`, the result of `f`), and raises for none of these `errors`."""
    require_function(f, "checkify")
    if unknown := set(errors := list(errors)) - all_checks:
        problem = f"errors must be a union of sets such as user_checks, but holds {unknown.pop()!r}"
        raise located(TypeError, f"checkify: {problem}.")
    kinds, name = frozenset(x.kind for x in errors), f"checkify({name_of(f)})"

    @wraps(f, "checkify")
    @as_library
    def checked(*args: Any, **kwargs: Any) -> tuple[Error, Out]:
        with config.override(**({"bad_index": "expose"} if "index" in kinds else {})):
            traced = trace_function(name, functools.partial(f, *args, **kwargs), [], writable=True)
        program, catalog = functionalize(traced.program, kinds)
        outputs, arrays = split_list(evaluate(program, traced.captured), len(traced.program.outputs))
        return Error(catalog, arrays) if catalog.sites else init_error, traced.results(outputs)

    return checked


publish(globals())
