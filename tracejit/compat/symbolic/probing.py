"""`eval_shape` on symbolic sizes, by tracing at several values of them.

The function itself only sees integers. A size of its result is a constant, or affine in the variables, if it
is so at every value that was tried. Any other becomes a new variable, of which nothing is known.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

from tracejit.api import inspection
from tracejit.api.arguments import Function, name_of, require_function
from tracejit.api.inspection import ShapeDtypeStruct
from tracejit.compat.registry import provide
from tracejit.compat.symbolic.sizes import InconclusiveDimensionOperation, SymbolicSize, Variable, affine
from tracejit.trace.boundary import public
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree

Point = dict[Variable, int]

BASE, STEP = 81, 35
"""Above a variable's least value: enough for a network's windows and strides, and rarely a layer's width."""
FAR = 100_003
"""Above the bound of a slice such as `x[:512]`, whose size is affine up to there."""

_serial_numbers = itertools.count(1)


def _above_least(variable: Variable, distance: int) -> int:
    return int(min(variable.least + distance, variable.greatest))


def _points(variables: Sequence[Variable]) -> tuple[Point, list[Point], list[Point]]:
    """A point with no two sizes equal, a step from it for each variable, and the ends of the ranges."""
    base = {x: _above_least(x, BASE + 6 * i) for i, x in enumerate(variables)}
    steps = [base | {x: n + STEP if n + STEP <= x.greatest else max(n - 1, x.least)} for x, n in base.items()]
    far = {x: _above_least(x, FAR + 6 * i) for i, x in enumerate(variables)}
    return base, steps, [{x: x.least for x in variables}, far]


def _fitted(points: Sequence[Point], sizes: Sequence[int]) -> SymbolicSize | int:
    """The size that has these values at the base, at its steps, and at any further points."""
    if len(set(sizes)) == 1:
        return sizes[0]
    base = points[0]
    slopes = {
        x: (size - sizes[0]) // (step[x] - base[x] or 1) for x, step, size in zip(base, points[1:], sizes[1:])
    }
    fit = affine(slopes, sizes[0] - sum(slopes[x] * base[x] for x in base))
    is_checked = len(points) > len(base) + 1
    if is_checked and isinstance(fit, SymbolicSize) and [fit.at(x) for x in points] == list(sizes):
        return fit
    return affine({Variable(f"unknown{next(_serial_numbers)}"): 1})


def _symbolic_sizes(leaf: Any) -> list[SymbolicSize]:
    shape = leaf.shape if isinstance(leaf, ShapeDtypeStruct) else (leaf,)
    return [n for n in shape if isinstance(n, SymbolicSize)]


def _at(leaf: Any, point: Point) -> Any:
    if isinstance(leaf, SymbolicSize):
        return leaf.at(point)
    return leaf.update(shape=[_at(n, point) for n in leaf.shape]) if _symbolic_sizes(leaf) else leaf


@public
def eval_shape(fun: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The result of `fun` with a ShapeDtypeStruct for each array. It may take and return those too.

    If their sizes are symbolic, `fun` is called several times, with an integer for each of them.
    """
    require_function(fun, "eval_shape")
    leaves, structure = pytree.flatten((args, kwargs))
    variables = sorted({x for leaf in leaves for n in _symbolic_sizes(leaf) for x, _ in n.terms})
    if not variables:
        return inspection.eval_shape(fun, *args, **kwargs)
    points, results = [], []

    def probe(point: Point) -> None:
        given, named = pytree.unflatten(structure, [_at(leaf, point) for leaf in leaves])
        results.append(pytree.flatten(inspection.eval_shape(fun, *given, **named)))
        points.append(point)

    base, steps, ends = _points(variables)
    for point in (base, *steps):
        probe(point)
    for point in ends:
        # A function has no shape at a size that it refuses, such as an image smaller than its window.
        with contextlib.suppress(Exception):
            probe(point)

    outlines = [(tree, [(x.ndim, x.dtype) for x in found]) for found, tree in results]
    if any(outline != outlines[0] for outline in outlines):
        message = (
            f"eval_shape: the structure, ranks or dtypes of the result of {name_of(fun)} depend on "
            f"the symbolic sizes {', '.join(x.name for x in variables)}."
        )
        raise located(InconclusiveDimensionOperation, message)
    arrays = list(zip(*(found for found, _ in results)))
    samples = [list(zip(*(x.shape for x in array))) for array in arrays]
    fits = {sizes: _fitted(points, sizes) for sizes in dict.fromkeys(itertools.chain(*samples))}
    shaped = [array[0].update(shape=map(fits.get, shape)) for array, shape in zip(arrays, samples)]
    return pytree.unflatten(results[0][1], shaped)


provide("jax", eval_shape=eval_shape)
