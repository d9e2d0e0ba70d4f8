"""Checks a function's jaxtyping annotations while it is traced. Only then is jaxtyping imported."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import re
import sys
import types
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tracejit.trace.boundary import unwrap
from tracejit.trace.errors import located
from tracejit.trace.observation import observed

if TYPE_CHECKING:
    from tracejit.api.annotations.patterns import Bindings, HintPattern

_SUBSCRIPTED_DTYPE = re.compile(
    r"""\b(B?Float|U?Int|Bool|Complex|Inexact|Real|Num|Shaped|Key)\w*\[[^]]*,\s*['"]"""
)
forwarding_modules = {"jaxtyping._decorator", "contextlib"}
"""The modules whose wrappers hand arguments and results on as they are."""

Item = tuple["HintPattern", Any, str]
"""A pattern, the value that must match it, and the value's name."""


@dataclasses.dataclass(frozen=True)
class _Hints:
    name: str
    signature: inspect.Signature
    patterns: dict[str, HintPattern]
    """By parameter, and "return" for the result."""

    def is_disabled(self) -> bool:
        import jaxtyping

        return bool(jaxtyping.config.jaxtyping_disable)

    def items(self, given: Mapping[str, Any]) -> Iterator[Item]:
        for name, parameter in self.signature.parameters.items():
            pattern, value = self.patterns.get(name), given.get(name, parameter.default)
            # A default such as None or 0 often stands for "no array", whatever the annotation says.
            if pattern is None or (value is parameter.default and not hasattr(value, "shape")):
                continue
            if parameter.kind is parameter.VAR_POSITIONAL:
                yield from ((pattern, x, f"the argument {name}[{n}]") for n, x in enumerate(value))
            elif parameter.kind is parameter.VAR_KEYWORD:
                yield from ((pattern, x, f"the argument {key}") for key, x in value.items())
            else:
                yield pattern, value, f"the argument {name}"

    def require(self, items: Sequence[Item], bindings: Bindings) -> None:
        import jaxtyping

        from tracejit.api.annotations.patterns import HintMismatch, match_together

        try:
            match_together(items, bindings)
        except HintMismatch as mismatch:
            advice = "Correct the value or its annotation, or set JAXTYPING_DISABLE=1 to check none."
            raise located(jaxtyping.TypeCheckError, f"{self.name}: {mismatch}.\n{advice}") from None
        except jaxtyping.AnnotationError as error:
            raise located(jaxtyping.AnnotationError, f"{self.name}: {error}") from None


_known_hints: weakref.WeakKeyDictionary[types.FunctionType, _Hints | None] = weakref.WeakKeyDictionary()


def _read_hints(function: types.FunctionType) -> _Hints | None:
    from tracejit.api.annotations.hints import pattern_of

    names = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # not assigned yet
            names[name] = cell.cell_contents
    patterns = {
        name: pattern
        for name, hint in function.__annotations__.items()
        if (pattern := pattern_of(hint, names))
    }
    return _Hints(function.__name__, inspect.signature(function), patterns) if patterns else None


def _hints_of(function: types.FunctionType) -> _Hints | None:
    hints = function.__annotations__.values()
    if not hints or getattr(function, "__no_type_check__", False):
        return None
    if "jaxtyping" not in sys.modules and not any(
        isinstance(hint, str) and _SUBSCRIPTED_DTYPE.search(hint) for hint in hints
    ):
        return None
    if function not in _known_hints:
        _known_hints[function] = _read_hints(function)
    return _known_hints[function]


def _receiver(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[types.FunctionType, Sequence[Any], Mapping[str, Any]] | None:
    """The Python function that this call reaches, with its arguments, or None if there is no telling.

    A wrapper carries the annotations of what it wraps, but `vmap`, `grad` or a user's decorator
    takes and gives other values. The transforms check the function themselves when they call it.
    """
    while not getattr(function, "__no_type_check__", False):
        function = unwrap(function)
        if isinstance(function, types.MethodType):
            function, args = function.__func__, (function.__self__, *args)
        elif isinstance(function, functools.partial):
            function, args, kwargs = function.func, (*function.args, *args), {**function.keywords, **kwargs}
        elif hasattr(function, "__wrapped__"):
            home = getattr(function, "__globals__", {}).get("__name__", type(function).__module__)
            if home not in forwarding_modules:
                break
            function = function.__wrapped__
        elif isinstance(function, types.FunctionType):
            return function, args, kwargs
        elif isinstance(
            method := inspect.getattr_static(type(function), "__call__", None), types.FunctionType
        ):
            function, args = method, (function, *args)
        else:
            break
    return None


def call_checked(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Return `function(*args, **kwargs)`, checking the arguments and the result against its hints."""
    receiver = _receiver(function, args, kwargs)
    hints = receiver and _hints_of(receiver[0])
    if not receiver or not hints or hints.is_disabled():
        return observed(function, *args, **kwargs)
    try:
        bound = hints.signature.bind(*receiver[1], **receiver[2])
    except TypeError:
        bound = None
    if bound is None:  # Python has the better message for a call that does not fit
        return observed(function, *args, **kwargs)
    from tracejit.api.annotations.patterns import Bindings

    bound.apply_defaults()
    bindings = Bindings(arguments=bound.arguments)
    hints.require(list(hints.items(bound.arguments)), bindings)
    result = observed(function, *args, **kwargs)
    if "return" in hints.patterns:
        hints.require([(hints.patterns["return"], result, "the result")], bindings)
    return result
