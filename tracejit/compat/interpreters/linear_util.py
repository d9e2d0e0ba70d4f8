"""`jax.extend.linear_util`: functions with wrappers around them, some of which leave a result aside."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from tracejit.api.arguments import Function, name_of
from tracejit.trace.boundary import call_user
from tracejit.trace.errors import located

# fmt: off
__all__ = [
    "Callable", "StoreException", "WrappedFun", "merge_linear_aux", "transformation", "transformation2",
    "transformation_with_aux", "transformation_with_aux2", "wrap_init",
]
# fmt: on


class StoreException(Exception):
    """A side result was asked for before the function ran."""


class _Store:
    def store(self, value: Any) -> None:
        self.value = value

    def read(self) -> Any:
        if not hasattr(self, "value"):
            raise located(StoreException, "linear_util: the wrapped function has not been called yet.")
        return self.value


@dataclasses.dataclass(frozen=True)
class WrappedFun:
    """The function `f`, and `f_transformed`, which is `f` inside its wrappers."""

    f: Function
    f_transformed: Function
    debug_info: Any = None

    @property
    def __name__(self) -> str:
        return name_of(self.f)

    def call_wrapped(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.f_transformed(*args, **kwargs)

    __call__ = call_wrapped

    def wrap(self, wrapper: Function, *static: Any) -> WrappedFun:
        """A call of the result is `wrapper(inner, *static, *args)`."""
        return WrappedFun(self.f, functools.partial(wrapper, self.f_transformed, *static), self.debug_info)


def wrap_init(f: Function, params: dict[str, Any] | None = None, *, debug_info: Any = None) -> WrappedFun:
    """A function with no wrappers yet. It gets `params` as keywords."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return call_user(functools.partial(f, **(params or {}), **kwargs), *args)

    return WrappedFun(f, call, debug_info)


def transformation2(gen: Function) -> Callable[..., WrappedFun]:
    """Turn `gen(inner, *static, *args)` into a function from `(fun, *static)` to a WrappedFun."""
    return lambda fun, *static: fun.wrap(gen, *static)


def transformation_with_aux2(gen: Function) -> Callable[..., tuple[WrappedFun, Callable[[], Any]]]:
    """`transformation2` for `gen(inner, store, ...)`. A second result reads what `store.store` got."""

    def apply(fun: WrappedFun, *static: Any) -> tuple[WrappedFun, Callable[[], Any]]:
        store = _Store()
        return fun.wrap(gen, store, *static), store.read

    return apply


def _drive(generator: Function, inner: Function, /, *args: Any, **kwargs: Any) -> Any:
    steps = generator(*args, **kwargs)
    try:
        args, kwargs = next(steps)
        return steps.send(inner(*args, **kwargs))
    finally:
        steps.close()


def transformation(gen: Function) -> Callable[..., WrappedFun]:
    """`transformation2` for a generator, which yields `(args, kwargs)`, is sent a result and yields one."""
    return transformation2(functools.partial(_drive, gen))


def transformation_with_aux(gen: Function) -> Callable[..., tuple[WrappedFun, Callable[[], Any]]]:
    """`transformation` for a generator whose last value is `(result, side result)`."""

    def wrapper(inner: Function, store: _Store, /, *args: Any, **kwargs: Any) -> Any:
        result, aside = _drive(gen, inner, *args, **kwargs)
        store.store(aside)
        return result

    return transformation_with_aux2(wrapper)


def merge_linear_aux(aux1: Callable[[], Any], aux2: Callable[[], Any]) -> tuple[bool, Any]:
    """Of two side results exactly one was stored: whether it is the first, and its value."""
    stored = []
    for is_first, read in ((True, aux1), (False, aux2)):
        with contextlib.suppress(StoreException):
            stored.append((is_first, read()))
    if len(stored) != 1:
        raise located(
            StoreException, f"merge_linear_aux: expected one side result, but {len(stored)} were stored."
        )
    return stored[0]
