"""Tracing a function for export, until its cases cover every size that it was declared for.

`jit` traces again when a call breaks a guard. A file has no function to trace, so each range that lies
beside a known one is traced beforehand: sizes of 0 and 1, and the other side of every guard.
"""

from __future__ import annotations

import bisect
import collections
import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeVar

from tracejit.api.arguments import Function, name_of
from tracejit.api.inspection import (
    Inspected,
    ShapeDtypeStruct,
    UnknownSize,
    jitted_state,
    stand_in,
    trace_abstractly,
    typeof,
)
from tracejit.api.jit.declared_shapes import DeclaredShapes
from tracejit.api.jit.dynamic import DynamicJitted, fix_escaping_sizes
from tracejit.api.jit.jitted import Jitted
from tracejit.api.tracing import Traced
from tracejit.export.cases import Case, Cases, NamedSize, named
from tracejit.runtime.buffers import bytes_of
from tracejit.trace.array import Array
from tracejit.trace.boundary import as_library
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import Source
from tracejit.trace.sizes import is_dynamic
from tracejit.trace.sizes.dims import GREATEST_SIZE, LEAST_SIZE, Symbol, evaluate
from tracejit.trace.sizes.patterns import Mismatch, ShapePattern, Sizing, restated
from tracejit.trace.sizes.scopes import SizeScope, Specialization, linear_part, symbols_in
from tracejit.trace.types import Shape

Made = TypeVar("Made")
Point = dict[Symbol, int]

_MOST_CASES = 256
_MOST_EMPTY = 3
"""With more names than this, none may be 0, since each would triple the cases and not only double them."""
_TYPICAL, _APART = 81, 6
"""Where no example says, the first sizes to trace for: unequal, and enough for a network's windows."""
_FARTHEST = 1 << 24
"""A guard that holds up to this size gets no case for its other side."""


def declared_sizes(operation: str, f: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Sizing | None:
    """The dynamic shapes of the leaves, from symbolic examples or else from `f`'s own `dynamic_shapes`."""
    state, bound = jitted_state(f)
    own = (Jitted(f) if bound or not state else state).flatten(args, kwargs)
    for value in (*own.leaves, *own.static.values()):
        if isinstance(value, UnknownSize):
            problem = f"the symbolic size {value} is an argument. Read it from the shape of an array"
            raise located(NotImplementedError, f"{operation}: {problem}.")
    unknown = [
        n for x in own.leaves if isinstance(x, ShapeDtypeStruct) for n in x.shape if type(n) is not int
    ]
    if not unknown and (not isinstance(state, DynamicJitted) or state.is_automatic):
        return None
    shape_of = lambda x: typeof(x if isinstance(x, ShapeDtypeStruct) else stand_in(x)).shape
    ranges = {name: bounds for size in unknown for name, bounds in size.ranges.items()}  # type: ignore[attr-defined]
    if unknown:
        parser = DeclaredShapes(operation, f, {}, frozenset())
        shapes = [tuple(parser.parse(shape)) if (shape := shape_of(x)) else () for x in own.leaves]
        values = {x: _TYPICAL + _APART * x.number for x in parser.scope.symbols}
    else:
        every = state.flatten((*bound, *args), kwargs)  # type: ignore[union-attr]
        pattern, values = state.shapes.sizing(every.structure, list(map(shape_of, every.leaves)))  # type: ignore[union-attr]
        shapes = list(pattern.shapes[len(every.leaves) - len(own.leaves) :])
    used = list(dict.fromkeys(x for shape in shapes for size in shape for x in symbols_in(size)))
    scope, start = SizeScope(), {}
    sizes = {x: scope.new_symbol(x.name) for x in used}
    for old, new in zip(used, scope.symbols):
        least, greatest = ranges.get(new.name, (len(used) > _MOST_EMPTY, GREATEST_SIZE))
        new.least, new.greatest = int(least), int(min(greatest, GREATEST_SIZE))
        # An example of size 1 would make the first case, whose types are shown, one for that size alone.
        typical = values[old] if values[old] >= LEAST_SIZE else _TYPICAL + _APART * new.number
        start[new] = min(max(typical, new.least), new.greatest)
    declared = ShapePattern(scope, ShapePattern(scope, shapes).at(sizes))
    try:
        declared.match(declared.at(start), str)
    except Mismatch as error:
        raise located(ValueError, f"{operation}: the specification of {name_of(f)} {error}") from None
    return Sizing(declared, start) if used else None


class Tracing:
    """Traces a function on examples, at their own shapes or at others."""

    first: Inspected

    def __init__(self, operation: str, f: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.inspect = functools.partial(trace_abstractly, operation, f, args, kwargs)

    def __call__(self, shapes: Sequence[Shape] = ()) -> Traced:
        inspected = self.inspect(shapes=shapes)
        vars(self).setdefault("first", inspected)
        return inspected.traced


class _Weights:
    """Each trace converts the arrays that it captures anew. Equal ones are kept once."""

    def __init__(self) -> None:
        self.by_content: dict[Any, Array] = {}
        self.kept: set[int] = set()

    def __call__(self, x: Array) -> Array:
        if id(x) not in self.kept:
            x = self.by_content.setdefault((x.type, hashlib.sha256(bytes_of(x.to_numpy()).data).digest()), x)
            self.kept.add(id(x))
        return x


class _Covering:
    def __init__(self, subject: str, trace: Callable[..., Traced], finish: Callable[..., Any]) -> None:
        self.subject, self.trace, self.finish = subject, trace, finish

    def refuse(self, problem: str, source: Source | None = None) -> NoReturn:
        advice = "Change that, or leave the axis out of the dynamic shapes."
        raise located(ValueError, f"{self.subject} {problem}. {advice}", source) from None

    def general(self, point: Sizing, is_first: bool) -> tuple[Sizing, Traced, Any] | None:
        """The most general trace that holds at a point. None if the function itself fails there."""
        sizing = restated(point)
        while True:
            try:
                with sizing.pattern.scope.opened(list(sizing.values.values())):
                    try:
                        traced = self.trace(sizing.pattern.shapes)
                    except Exception as error:
                        failure = error
                    else:
                        fix_escaping_sizes(traced)
                        return sizing, traced, self.finish(traced)
                break
            except Specialization as found:
                wide = [x.name for x in found.sizes if x.greatest - x.least >= _MOST_CASES]
                if found.needs_value and wide:
                    self.refuse(f"needs the value of {wide[0]} here, as `len` or a sort does", found.source)
                sizing = restated(sizing, found)
        try:
            self.trace(point.pattern.at(point.values))
        except Exception:
            if is_first:
                raise
            return None
        self.refuse(f"fails with a dynamic size: {str(failure).splitlines()[0].rstrip('.')}")


def _beyond_guards(sizing: Sizing) -> Iterator[Point]:
    """For each guard and each of its symbols, the nearest values of that symbol which break it."""
    yield from ({**sizing.values, x: n} for x in sizing.values for n in range(LEAST_SIZE))
    for guard in sizing.pattern.scope.guards:
        for symbol in symbols_in(guard.size):
            now, changed = sizing.values[symbol], lambda n, x=symbol: {**sizing.values, x: n}
            if guard.differs and (line := linear_part(guard.size, symbol)):
                yield changed(-evaluate(line[1], sizing.values.__getitem__) // line[0])
            for way in () if guard.differs else (range(now, LEAST_SIZE - 1, -1), range(now, _FARTHEST)):
                breaks = lambda n, size=guard.size, at=changed: evaluate(size, at(n).__getitem__) < 0
                with contextlib.suppress(ZeroDivisionError):
                    if way and breaks(way[-1]):
                        yield changed(way[bisect.bisect_left(way, True, key=breaks)])


def _neighbours(declared: ShapePattern, point: Point, sizing: Sizing) -> Iterator[Point]:
    for x, n in point.items():
        yield from ({**point, x: other} for other in (n + 1, n - 1, x.least, LEAST_SIZE))
    for values in _beyond_guards(sizing):
        with contextlib.suppress(Mismatch):
            yield declared.match(sizing.pattern.at(values), str)


@as_library
def cover(
    subject: str,
    start: Sizing | None,
    trace: Callable[[Sequence[Shape]], Traced],
    finish: Callable[[Traced], tuple[Any, Sequence[Array], Made]],
) -> tuple[Cases, list[Made], list[tuple[Any, ...]]]:
    """The cases, what `finish` made besides each one's Program and weights, and the results' shapes."""
    if start is None:
        program, weights, other = finish(traced := trace(()))
        return Cases([Case(program, weights)]), [other], [y.shape for y, _ in traced.specs]
    declared, covering, share = start.pattern, _Covering(subject, trace, finish), _Weights()
    pending, tried = collections.deque([dict(start.values)]), set()
    cases: list[Case] = []
    solvers: list[Callable[..., Any]] = []
    made, outlines, samples = [], [], []
    while pending:
        point = pending.popleft()
        shapes = declared.at(point)
        is_declared = all(x.least <= n <= x.greatest for x, n in point.items())
        if not is_declared or tuple(shapes) in tried or any(solve(*shapes) is not None for solve in solvers):
            continue
        tried.add(tuple(shapes))
        if (found := covering.general(Sizing(declared, point), not cases)) is None:
            continue
        sizing, traced, (program, weights, other) = found
        outlines.append((traced.structure, [(y.dtype, weak) for y, weak in traced.specs]))
        if outlines[-1] != outlines[0]:
            sizes = ", ".join(f"{x.name} = {n}" for x, n in point.items())
            covering.refuse(f"returns another structure or dtype for {sizes}")
        if len(cases) == _MOST_CASES:
            covering.refuse(f"tells more than {_MOST_CASES} ranges of its sizes apart")
        cases.append(Case(program, list(map(share, weights))))
        solvers.append(sizing.pattern.solver())
        made.append(other)
        samples.append((sizing, [y.shape for y, _ in traced.specs]))
        pending += _neighbours(declared, point, sizing)
    return Cases(cases, declared), made, _result_shapes(samples)


def _result_shapes(samples: Sequence[tuple[Sizing, Sequence[Shape]]]) -> list[tuple[Any, ...]]:
    """Those of the first case, with a ? for each size that another case does not agree with."""
    (first, _), general = samples[0]
    shown = [list(named(shape)) for shape in general]
    for sizing, shapes in samples[1:]:
        values = first.values_in(sizing.pattern.at(sizing.values))

        def agree(size: int, other: int, values: Any = values, theirs: Any = sizing.values) -> bool:
            with contextlib.suppress(ZeroDivisionError):
                is_equal = evaluate(size, values.__getitem__) == evaluate(other, theirs.__getitem__)
                return is_equal and (is_dynamic(size) or not is_dynamic(other))
            return False

        for n, (ours, others) in enumerate(zip(general, shapes)):
            if len(ours) != len(others) and not is_dynamic(*ours):
                shown[n] = [NamedSize("?")]
            elif len(ours) == len(others) == len(shown[n]):
                shown[n] = [x if agree(*pair) else NamedSize("?") for x, *pair in zip(shown[n], ours, others)]
    return list(map(tuple, shown))
