"""Reading a value that is made from positions and constants alone, such as a triangular mask."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.primitives import elementwise, views
from tracejit.trace import dtypes
from tracejit.trace.ir.program import Atom, Equation, Literal

_MAX_DEPTH = 12
"""How many equations back a mask is followed. The search may branch at each."""
_MAX_OFFSET = 2**24
"""Larger constants might overflow the 32-bit integers that the positions were converted to."""


class HalfPlane(NamedTuple):
    """`inside` where slopes . position + offset >= 0, else `outside`. With neither, it is that sum itself."""

    slopes: tuple[int, ...]
    offset: int
    inside: Any = None
    outside: Any = None

    @property
    def constant(self) -> Any:
        return None if any(self.slopes) else self.inside if self.offset >= 0 else self.outside


def axis_places(equation: Equation) -> Sequence[int | None] | None:
    """For a view that only renames or adds axes: where each axis of its operand goes, if longer than 1."""
    if equation.primitive not in (views.broadcast, views.transpose, views.reshape):
        return None
    shape, result = equation.inputs[0].type.shape, equation.outputs[0].type.shape
    if equation.primitive is views.reshape:
        if [size for size in shape if size != 1] != [size for size in result if size != 1]:
            return None
        long = iter([axis for axis, size in enumerate(result) if size != 1])
        return [None if size == 1 else next(long) for size in shape]
    params = equation.params
    places = params["axes"] if "axes" in params else views.inverse_permutation(params["permutation"])
    return [None if size == 1 else place for size, place in zip(shape, places)]


def half_plane(definitions: Mapping[Atom, Equation], x: Atom, depth: int = _MAX_DEPTH) -> HalfPlane | None:
    rank = x.type.ndim
    if isinstance(x, Literal):
        return HalfPlane((0,) * rank, 0, x.value, x.value)
    equation = definitions.get(x)
    if equation is None or depth == 0 or equation.primitive.family not in ("view", "elementwise"):
        return None
    if equation.primitive is views.iota:
        return HalfPlane(tuple(int(axis == equation.params["axis"]) for axis in range(rank)), 0)
    parts = []
    for operand in equation.inputs:
        if (part := half_plane(definitions, operand, depth - 1)) is None:
            return None
        parts.append(part)
    if (places := axis_places(equation)) is not None:
        slopes = dict(zip(places, parts[0].slopes))
        return parts[0]._replace(slopes=tuple(slopes.get(axis, 0) for axis in range(rank)))
    if equation.primitive.family == "view":
        return None
    return (_of_sums if any(part.inside is None for part in parts) else _of_sides)(equation, parts)


def _of_sides(equation: Equation, parts: list[HalfPlane]) -> HalfPlane | None:
    edges = {part[:2] for part in parts if part.constant is None} or {parts[0][:2]}
    if len(edges) > 1:
        return None
    sides = [
        np.array(part[2:] if part.constant is None else [part.constant] * 2, x.type.dtype)
        for part, x in zip(parts, equation.inputs)
    ]
    with np.errstate(all="ignore"):
        return HalfPlane(*edges.pop(), *equation.primitive.run(sides, equation.params)[0])


def _of_sums(equation: Equation, parts: list[HalfPlane]) -> HalfPlane | None:
    if equation.primitive is elementwise.convert:
        return parts[0] if equation.params["dtype"] in (dtypes.INT32, dtypes.INT64) else None
    signs = {
        elementwise.add: (1, 1),
        elementwise.sub: (1, -1),
        elementwise.le: (-1, 1),
        elementwise.lt: (-1, 1),
    }
    offsets = [part.offset if part.inside is None else part.constant for part in parts]
    if equation.primitive not in signs or any(n is None or abs(int(n)) > _MAX_OFFSET for n in offsets):
        return None
    first, second = signs[equation.primitive]
    slopes = tuple(first * a + second * b for a, b in zip(parts[0].slopes, parts[1].slopes))
    offset = first * int(offsets[0]) + second * int(offsets[1])
    if first > 0:
        return HalfPlane(slopes, offset)
    return HalfPlane(slopes, offset - (equation.primitive is elementwise.lt), True, False)
