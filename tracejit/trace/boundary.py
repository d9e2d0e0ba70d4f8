"""The API boundary: the wrappers through which control passes between the user's code and the package's.

A call that the user makes gets a short traceback, the checks of `strict_mode` and `debug_nans`, and JAX's
32-bit rules. A call that a library makes gets none of them. Libraries import the raw functions, but they
share Array's operators with the user, so each thread has a flag that says whose code is running. A `public`
wrapper sets it, and it is cleared again around each of the user's callbacks.
"""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterator, ValuesView
from types import FunctionType
from typing import Any, TypeVar

from tracejit.runtime.settings import changed
from tracejit.trace.errors.blame import blame_argument
from tracejit.trace.errors.tracebacks import shorten
from tracejit.trace.observation import DATA_TYPES, are_data, observed, pausable, recordings

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

Interceptor = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
"""(function, args, kwargs) -> result. It makes a call on the user's behalf."""


class _Side:
    in_library = False


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.side = _Side()  # an object of its own, since each access to a thread-local is slow

    def __reduce__(self) -> str:
        """cloudpickle copies the globals that a wrapper uses, and this one must go by name."""
        return "_thread"


_thread = _PerThread()


class Hook:
    """Where a higher layer puts an interceptor."""

    def __init__(self, intercept: Interceptor | None = None) -> None:
        self.intercept = intercept


checks = Hook()
"""`api.debugging` checks the user's calls here."""
array_rules = Hook()
"""`compat` applies JAX's rules here, to the operators and methods that give arrays."""


class _ShortPaths:
    make: Callable[..., Callable[[tuple[Any, ...], dict[str, Any]], Any]]
    """`tracing.short_path` sets it."""


short_paths = _ShortPaths()


def in_library() -> bool:
    """Whether the package's code is running, and not the user's."""
    return _thread.side.in_library


def follows_jax() -> bool:
    """Whether `compat.install()` has given this process JAX's rules."""
    return array_rules.intercept is not None


_NO_RULES = Hook()
_SEQUENCES = (list, tuple, Iterator, ValuesView)
_CHECKED_SETTINGS = frozenset({"debug_infs", "debug_nans", "strict_mode"})
_published: dict[Callable[..., Any], Callable[..., Any]] = {}
"""The wrapper of each function that a module has published, so that all its names give one object."""


def _running_as(function: Any, in_library: bool) -> Any:
    def run(*args: Any, **kwargs: Any) -> Any:
        side = _thread.side
        before, side.in_library = side.in_library, in_library
        try:
            return function(*args, **kwargs)
        finally:
            side.in_library = before

    run.__wrapped__ = function  # type: ignore[attr-defined]
    return run


def as_user(function: Function) -> Function:
    """A callback of the user's, whose operations count as the user's wherever it is called from."""
    return _running_as(function, False)


def as_library(function: Function) -> Function:
    """A function of ours that can be reached with no `public` wrapper, such as a closure that we return."""
    return functools.update_wrapper(_running_as(function, True), function, updated=())  # type: ignore[return-value]


_MARKER_CODE = _running_as(len, False).__code__


def unwrap_callback(function: Any) -> Any:
    """The function that was given to `as_user` or `as_library`. Anything else is returned as it is."""
    is_marked = inspect.isfunction(function) and function.__code__ is _MARKER_CODE
    return function.__wrapped__ if is_marked else function


def call_user(function: Callable[..., Any], /, *args: Any) -> Any:
    """Call a function that is the user's, whoever asks: a pytree's own method, or a schedule."""
    side = _thread.side
    if not side.in_library and not recordings:
        return function(*args)
    before, side.in_library = side.in_library, False
    try:
        return observed(function, *args)
    finally:
        side.in_library = before


def takes_callbacks(*names: str) -> Callable[[Function], Function]:
    """Declare the parameters that take a function or a sequence of them, for `public` to mark `as_user`.

    The function itself is not wrapped, so a callback that a library passes stays the library's.
    """

    def declare(function: Any) -> Any:
        code = inspect.unwrap(function).__code__
        positional = code.co_varnames[: code.co_argcount]
        function.callback_parameters = {*names, *(n for n, name in enumerate(positional) if name in names)}
        return function

    return declare


def _as_callback(value: Any) -> Any:
    if callable(value):
        return as_user(value)
    return list(map(_as_callback, value)) if isinstance(value, _SEQUENCES) else value


def run_checked(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Make a call of the user's, under the checks that are switched on."""
    if changed.isdisjoint(_CHECKED_SETTINGS) or checks.intercept is None:
        return function(*args, **kwargs)
    return checks.intercept(function, args, kwargs)


def public(function: Function, rules: Hook = _NO_RULES, *, transparent: bool = False) -> Function:
    """The same function, for users to call.

    A `transparent` one does no arithmetic, as `tree.map` does none, so its callbacks need no marking.
    """
    is_operation = not hasattr(function, "is_transformed")
    callbacks = getattr(function, "callback_parameters", ())
    is_pure = getattr(function, "is_pure", False) and not callbacks
    short: Any = None

    def directly(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return rules.intercept(function, args, kwargs) if rules.intercept else function(*args, **kwargs)

    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal short
        side = _thread.side
        if side.in_library:
            return function(*args, **kwargs)
        hook = None
        try:
            side.in_library = not transparent
            if is_pure and not recordings:
                short = short or short_paths.make(directly)
                if (result := short(args, kwargs)) is not None:
                    return result
            # Python 3.11 runs slowly under `jit`'s trace function, and an operation on data needs none.
            if pausable and is_operation and (current := sys.gettrace()) in pausable:
                sys.settrace(None)
                hook, given = current, (*args, *kwargs.values()) if kwargs else args
                if not DATA_TYPES.issuperset(map(type, given)) and not are_data(given):
                    sys.settrace(hook)
                    hook = None
            if callbacks:
                args = tuple([_as_callback(x) if n in callbacks else x for n, x in enumerate(args)])
                kwargs = {key: _as_callback(x) if key in callbacks else x for key, x in kwargs.items()}
            if rules.intercept:
                return rules.intercept(function, args, kwargs)
            if changed.isdisjoint(_CHECKED_SETTINGS):
                return function(*args, **kwargs)
            return run_checked(function, args, kwargs)
        except Exception as error:
            blame_argument(error, function, args, kwargs)
            shorten(error)
            raise
        finally:
            side.in_library = False
            if hook is not None:
                sys.settrace(hook)

    return functools.update_wrapper(call, function)  # type: ignore[return-value]


def pure(function: Function) -> Function:
    """Declare that it only computes with primitives, so that a frequent eager call may replay a tape."""
    function.is_pure = True  # type: ignore[attr-defined]
    return function


def array_method(function: Function) -> Function:
    """`public`, for an operator or a method that computes arrays."""
    return public(pure(function), array_rules)


def public_methods(wrap: Callable[[Any], Any] = public) -> Callable[[Class], Class]:
    """A class decorator that wraps the operators, and the methods with no leading underscore."""

    def decorate(cls: Class) -> Class:
        for name, method in list(vars(cls).items()):
            if name in ("__init__", "__repr__") or (name.startswith("_") and not name.endswith("__")):
                continue
            if isinstance(method, classmethod):
                setattr(cls, name, classmethod(wrap(method.__func__)))
            elif inspect.isfunction(method):
                setattr(cls, name, wrap(method))
        return cls

    return decorate


def public_names(namespace: dict[str, Any]) -> list[str]:
    """A module's `__all__`, or without one the names that it defines with no leading underscore."""
    if "__all__" in namespace:
        return namespace["__all__"]
    own = [name for name, x in namespace.items() if getattr(x, "__module__", None) == namespace["__name__"]]
    return [name for name in own if not name.startswith("_")]


def publish(namespace: dict[str, Any], *, transparent: bool = False, is_pure: bool = False) -> None:
    """Wrap a module's public functions. The module itself calls this last, with its `globals()`."""
    for name in public_names(namespace):
        if inspect.isfunction(function := namespace.get(name)):  # a submodule may not be loaded yet
            if function not in _published:
                made = public(pure(function) if is_pure else function, transparent=transparent)
                _published[function] = made
                made.__module__, made.__qualname__ = namespace["__name__"], name  # where pickle looks
                _published[made] = made
            namespace[name] = _published[function]


def unwrap(function: Any) -> Any:
    """The function inside any wrappers that this module made."""
    while type(function) is FunctionType and function.__globals__ is globals() and function.__closure__:
        function = function.__closure__[function.__code__.co_freevars.index("function")].cell_contents
    return function
