"""Following each NaN, or each infinity, from where it is made.

Every float gets a shadow: for each element, a code for the earliest operation whose NaN has reached it.
Shadows move exactly through views, choices, updates and reductions. Through any other operation, each NaN
of the result is put down to the earliest among the operands.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from tracejit.primitives import indexing, reductions, views
from tracejit.primitives.elementwise import like, maximum, select
from tracejit.primitives.higher_order.calls import names_a_function
from tracejit.primitives.reductions import reduce_max
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors.source_lines import Source
from tracejit.trace.ir.program import Equation, Program
from tracejit.trace.ir.regions import Regions, called_body
from tracejit.trace.lists import drop_none
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import interpret, replay
from tracejit.trace.tracing.tracer import from_literal, full
from tracejit.transforms.autodiff.jvp import is_float
from tracejit.transforms.caching import cached

CLEAN, GIVEN = 0, 1
"""An ordinary element, and one that was not made here. Higher codes are sites, the earliest highest."""
_FIRST_SITE = 2**31 - 1

Shadows = Sequence[Array | None]


class Site(NamedTuple):
    operation: str
    source: Source


_codes: dict[Site, int] = {}


def site_of(code: int) -> Site:
    return next(site for site, own in list(_codes.items()) if own == code)


def _code(name: str, source: Source) -> int:
    derived = getattr(source, "derivative_of", None)
    site = Site(f"the derivative of {derived}" if derived else name, source)
    return _codes.setdefault(site, _FIRST_SITE - len(_codes))


@dataclasses.dataclass(frozen=True)
class Fault:
    """NaN, or with `infinite` an infinity, which is still followed after it has turned into a NaN."""

    infinite: bool

    def carries(self, x: Array) -> Array:
        x = x - x if self.infinite else x
        return x != x

    def starts(self, x: Array) -> Array:
        return self.carries(x) & (x == x) if self.infinite else x != x

    def mark(self, x: Array, code: int) -> Array:
        """A shadow in which every fault of `x` has one code."""
        return select(self.starts(x), full(code, x.shape, dtypes.INT32), full(CLEAN, x.shape, dtypes.INT32))

    def shadows(
        self,
        primitive: Primitive[Any],
        operands: Sequence[Array],
        shadows: Shadows,
        params: dict[str, Any],
        results: Sequence[Array],
        site: Site,
    ) -> list[Array | None]:
        """The shadows of the results of an operation that holds no Programs."""
        found: list[Array | None] = []
        for y in results:
            if not is_float(y):
                found.append(None)
                continue
            made = self.mark(y, _code(*site))
            if drop_none(shadows):
                arrived = _moved(primitive, operands, shadows, params, y)
                made = select(self.carries(y) & (arrived != CLEAN), arrived, made)
            found.append(made)
        return found


def _moved(
    primitive: Primitive[Any], operands: Sequence[Array], shadows: Shadows, params: dict[str, Any], y: Array
) -> Array:
    floats = drop_none(shadows)
    if primitive in (select, indexing.gather) or primitive.family == "view":
        return primitive(*[x if s is None else s for x, s in zip(operands, shadows)], **params)
    if primitive is indexing.scatter:
        combine = "set" if params["combine"] == "set" else "max"
        return primitive(*floats, *operands[2:], **{**params, "combine": combine})
    if primitive.family == "elementwise":
        return functools.reduce(maximum, floats)
    if primitive in reductions.COMBINERS:
        return maximum(reduce_max(*floats, **params), full(CLEAN, y.shape, dtypes.INT32))
    tops = [reduce_max(s, axes=tuple(range(s.ndim))) for s in floats]
    return views.broadcast(functools.reduce(maximum, tops, like(CLEAN, tops[0])), shape=y.shape, axes=())


def paired(values: Sequence[Any], shadows: Sequence[Any]) -> list[Any]:
    """Each value, followed by its shadow if it has one."""
    return drop_none(x for pair in zip(values, shadows, strict=True) for x in pair)


def unpaired(both: Sequence[Array]) -> tuple[list[Array], list[Array | None]]:
    items = iter(both)
    pairs = [(x, next(items) if is_float(x) else None) for x in items]
    return [x for x, _ in pairs], [shadow for _, shadow in pairs]


@cached
def shadowed(program: Program, fault: Fault, name: str | None = None) -> Program:
    """The Program with a shadow after each float input and output. `name` stands for all its operations."""
    types = program.input_types
    return stage(
        lambda *args: paired(*_run(program, *unpaired(args), fault, name)),
        paired(types, [x.with_dtype(dtypes.INT32) if is_float(x) else None for x in types]),
    )


def _run(
    program: Program, args: Sequence[Array], shadows: Shadows, fault: Fault, name: str | None
) -> tuple[list[Array], list[Array | None]]:
    def follow(equation: Equation, pairs: list[tuple[Array, Array | None]]) -> list[tuple[Array, Any]]:
        site, primitive = Site(name or equation.primitive.name, equation.source), equation.primitive
        operands, arriving = [x for x, _ in pairs], [_shadow(*pair, fault, site) for pair in pairs]
        if body := called_body(equation):
            inner = name or (equation.params["name"] if names_a_function(equation.params) else None)
            results, leaving = _run(body, operands, arriving, fault, inner)
        elif primitive.regions:
            widths = [1 + is_float(x) for x in operands]
            params = Regions(equation).expanded(lambda program: shadowed(program, fault, name), widths)
            results, leaving = unpaired(primitive.bind(paired(operands, arriving), params))
        else:
            results = replay(equation, operands)
            leaving = fault.shadows(primitive, operands, arriving, equation.params, results, site)
        return list(zip(results, leaving))

    outputs = interpret(program, list(zip(args, shadows)), follow, lambda x: (from_literal(x), None))
    return [x for x, _ in outputs], [_shadow(*pair, fault) for pair in outputs]


def _shadow(x: Array, shadow: Array | None, fault: Fault, site: Site | None = None) -> Array | None:
    """A literal has none yet. Its infinity is meant, and its NaN is blamed on its reader."""
    if shadow is not None or not is_float(x):
        return shadow
    return fault.mark(x, _code(*site) if site and not fault.infinite else GIVEN)
