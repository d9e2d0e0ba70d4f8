"""Matching one array against a jaxtyping annotation: its dtype, and the names and sizes of its axes."""

from __future__ import annotations

import dataclasses
import functools
import re
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import AnnotationError

from tracejit.api.annotations.patterns import (
    Bindings,
    HintMismatch,
    HintPattern,
    WrongKind,
    describe,
    dtype_name,
    dtype_of,
    is_array,
)
from tracejit.trace import dtypes
from tracejit.trace.types import Shape

_WEAK_CHOICES = {1: dtypes.INTEGER, 2: dtypes.FLOATING, 3: dtypes.COMPLEX}
"""The dtypes that a weak value of each kind can pass for."""


class AxisHint(NamedTuple):
    """One word of a shape: its modifiers, out of `#*_?`, and then a name, a number or an expression."""

    modifiers: str
    text: str


@functools.cache
def _axes(shape: str) -> tuple[AxisHint, ...]:
    """jaxtyping has already refused a malformed shape. A `label=` before a word is only a comment."""
    words = [re.fullmatch(r"([#*_?]*)(?:\w*=(?!=))?([#*_?]*)(.*)", word) for word in shape.split()]
    return tuple(AxisHint("*_", "") if x[3] == "..." else AxisHint(x[1] + x[2], x[3]) for x in words if x)


@dataclasses.dataclass(frozen=True)
class Shaped(HintPattern):
    """An annotation such as `Float[Array, "batch features"]`."""

    hint: Any

    def match(self, value: Any, name: str, bindings: Bindings) -> None:
        holder = self.hint.array_type
        if not is_array(value) or (bindings.exact and holder is not Any and not isinstance(value, holder)):
            raise WrongKind(f"{name} should be {self}, but is {describe(value)}")
        problem = self._dtype_problem(value) or self._shape_problem(value, name, bindings)
        if problem:
            raise HintMismatch(f"{name} should be {self}, but is {describe(value)}: {problem}")

    def __str__(self) -> str:
        holder = getattr(self.hint.array_type, "__name__", "Any").rpartition(".")[2]
        return f'{self.hint.dtype.__name__}[{"Array" if holder == "Any" else holder}, "{self.hint.dim_str}"]'

    def _dtype_problem(self, value: Any) -> str | None:
        allowed, (dtype, weak) = self.hint.dtypes, dtype_of(value)
        if not isinstance(allowed, tuple):  # `Shaped` takes any
            return None
        for name in map(dtype_name, _WEAK_CHOICES[dtypes.kind(dtype)] if weak else [dtype]):
            if any(x == name if isinstance(x, str) else x.match(name) for x in allowed):
                return None
        return f"its dtype is not {self.hint.dtype.__name__}"

    def _shape_problem(self, value: Any, name: str, bindings: Bindings) -> str | None:
        axes, shape = _axes(self.hint.dim_str), tuple(getattr(value, "shape", ()))
        if bindings.stacked and not any("*" in axis.modifiers for axis in axes):
            axes = (AxisHint("*_", ""), *axes)
        single = sum("*" not in axis.modifiers for axis in axes)
        if len(shape) < single or (len(shape) > single and single == len(axes)):
            least = "at least " * (single < len(axes))
            return f"it has {len(shape)} {'axis' if len(shape) == 1 else 'axes'} instead of {least}{single}"
        start, expressions = 0, []
        for axis in axes:
            count, problem = len(shape) - single if "*" in axis.modifiers else 1, None
            if "*" in axis.modifiers:
                problem = _bind_shape(axis, shape[start : start + count], name, bindings)
            elif "_" in axis.modifiers or ("#" in axis.modifiers and shape[start] == 1):
                pass
            elif axis.text.isidentifier():
                problem = _bind_size(axis, start, shape[start], name, bindings)
            else:
                expressions.append((start, axis.text))
            if problem:
                return problem
            start += count
        for number, text in expressions:
            expected = _evaluate(text, name, bindings)
            if expected is not None and expected != shape[number]:
                wanted = f"not {text}" if text.isdigit() else f"but {text} is {expected}"
                return f"axis {number} has size {shape[number]}, {wanted}"
        return None


def _key(axis: AxisHint, bindings: Bindings) -> str:
    if "?" not in axis.modifiers:
        return axis.text
    if bindings.leaf is None:
        raise AnnotationError(f'the axis ?{axis.text} needs a named structure around it: PyTree[..., "T"].')
    return bindings.leaf + axis.text


def _bind_size(axis: AxisHint, number: int, size: int, name: str, bindings: Bindings) -> str | None:
    key = _key(axis, bindings)
    if key not in bindings.sizes:
        bindings.sizes[key], bindings.origins[key] = size, f"axis {number} of {name}"
    if bindings.sizes[key] == size:
        return None
    return f"axis {number} ({axis.text}) has size {size}, but {axis.text} is {bindings.sizes[key]}" + (
        bindings.origin(key)
    )


def _bind_shape(axis: AxisHint, shape: Shape, name: str, bindings: Bindings) -> str | None:
    if "_" in axis.modifiers:
        return None
    key, stretches = _key(axis, bindings), "#" in axis.modifiers
    grows, known = bindings.shapes.get(key, (True, ()))
    try:
        joint = np.broadcast_shapes(known, shape)
    except ValueError:
        joint = None
    if joint is None or (joint != known and not grows) or (joint != shape and not stretches):
        return f"its axes *{axis.text} are {shape}, but *{axis.text} is {known}{bindings.origin('*' + key)}"
    if key not in bindings.shapes or joint != known:
        bindings.origins["*" + key] = name
    bindings.shapes[key] = grows and stretches, joint
    return None


def _evaluate(text: str, name: str, bindings: Bindings) -> Any:
    """The size that an expression such as `n+1` or `{count}` gives, or None if a name is still unbound."""
    try:
        return eval(eval(f"f{text!r}", dict(bindings.arguments)), dict(bindings.sizes))
    except NameError as error:
        problem = f"uses {error.name}, which no axis binds. For an argument's value, write {{{error.name}}}."
        bindings.unresolved.append(f"the axis {text} of {name} {problem}")
        return None
    except (ArithmeticError, AttributeError, LookupError, SyntaxError, TypeError) as error:
        advice = " An argument whose value it uses must be static." * ("{" in text)
        raise AnnotationError(f"the axis {text} of {name} cannot be computed ({error}).{advice}") from None
