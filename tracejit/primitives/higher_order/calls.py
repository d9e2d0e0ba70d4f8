"""Primitives that call a Program. Their transform rules are in `transforms`."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.trace.array import Array
from tracejit.trace.arrays.placement import hooks
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import Source
from tracejit.trace.ir.effects import DeferredProgram, silenced
from tracejit.trace.ir.program import Program
from tracejit.trace.ir.regions import RegionInterface
from tracejit.trace.lists import Flags
from tracejit.trace.primitive import Primitive
from tracejit.trace.tracing.interpreter import evaluate, run_reference
from tracejit.trace.types import ArrayType

Multiple = Primitive[list[Array]]


def dispatch(program: Program, operands: Sequence[Array]) -> list[Array]:
    """Run a Program as native code, outside any trace."""
    return hooks.run_program(program, operands)


def require_types(name: str, expected: Sequence[ArrayType], got: Sequence[ArrayType]) -> None:
    if list(expected) != list(got):
        raise located(TypeError, f"{name}: expected the types {list(expected)}, but got {list(got)}.")


def _call_type(*types: ArrayType, body: Program, **params: Any) -> list[ArrayType]:
    require_types(params.get("name", "call"), body.input_types, types)
    return body.output_types


def _call_eagerly(primitive: Multiple, operands: Sequence[Array], params: dict[str, Any]) -> list[Array]:
    return (dispatch if params.get("compiled") else evaluate)(params["body"], operands)


def _calling(name: str, is_fixed: bool = False) -> Multiple:
    return Primitive(
        name,
        _call_type,
        lambda *args, body, **params: run_reference(body, args),
        multiple=True,
        regions=RegionInterface(is_fixed=is_fixed),
        eager=_call_eagerly,
    )


call = _calling("call")
"""call(*args, name, body, compiled): a jitted function if `compiled`, and otherwise a composite."""

LAYER = "<layer>"
"""The name of a call that a pass has made of the user's own equations. It is neither of those."""


def names_a_function(params: dict[str, Any]) -> bool:
    """Whether a call is reported as one operation, by its name, and not as the equations of its body."""
    return params.get("name", LAYER) != LAYER and not params.get("compiled")


checkpoint = _calling("checkpoint")
"""checkpoint(*args, body, repeated): reverse mode computes `body` again instead of keeping its values.

A `repeated` one is that second computation, which must not be merged with the first.
"""

custom_jvp = _calling("custom_jvp", is_fixed=True)
"""custom_jvp(*args, name, body, rule, captured): `body`, differentiated by `rule`.

The first `captured` operands are values from the function's closure, which the rule has no tangents for.
"""


class RuleProgram(NamedTuple):
    """A custom rule for one pattern of zeros. For a backward rule, read cotangents for tangents."""

    program: Program
    """(Operands, the tangents that it takes) -> (results, the tangents that it gives)."""
    takes: Flags
    """Which tangents it takes. They include all that are not zero."""
    gives: Flags | None = None
    """Which tangents it gives, if not all. The others are zero."""


class CustomRule(DeferredProgram):
    """A custom derivative. It is hashable, and is only turned into a Program if it is used."""

    @abc.abstractmethod
    def specialize(self, nonzero: Flags) -> RuleProgram:
        """The rule when these tangents are not zero. There is a flag for each uncaptured float operand."""

    @property
    def original(self) -> CustomRule:
        """The rule as it was written, before any transform."""
        return self

    def silenced(self) -> CustomRule:
        return _SilencedRule(self)

    def __repr__(self) -> str:
        return "<rule>"


@dataclasses.dataclass(frozen=True, repr=False)
class TransformedRule(CustomRule):
    """The base of rules that a transform has been applied to, which it applies when they are used."""

    rule: CustomRule

    @property
    def original(self) -> CustomRule:
        return self.rule.original


class _SilencedRule(TransformedRule):
    def specialize(self, nonzero: Flags) -> RuleProgram:
        inner = self.rule.specialize(nonzero)
        return inner._replace(program=silenced(inner.program))


def forward_mode_error(name: str, source: Source) -> TypeError:
    return located(
        TypeError,
        f"{name} has a custom_vjp, which defines only reverse mode, so you can't apply forward-mode "
        "autodiff to it. Use grad, vjp or jacrev, or define its derivative with custom_jvp.",
        source,
    )


def _custom_linear_reference(*args: np.ndarray, name: str, source: Source, **params: Any) -> list[np.ndarray]:
    raise forward_mode_error(name, source)


custom_linear: Multiple = Primitive(
    "custom_linear", lambda *types, results, **params: results, _custom_linear_reference, multiple=True
)
"""custom_linear(*residuals, *tangents, name, source, backward, residuals, results).

A linear map that is known only by its transpose, as `custom_vjp` defines one. The CustomRule `backward`
goes from the residuals and the cotangents of the `results` types to those of the tangents.
"""
