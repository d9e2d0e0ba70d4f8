"""`eval_shape`, which takes symbolic sizes too.

They are traced as dynamic sizes, which is exact. A function that compares one or needs its value is traced
at several values instead. A size of its result is then a constant, or affine in the variables, if it is so at
every value that was tried. Any other becomes a new variable, of which nothing is known.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

from tracejit.api.arguments import Function, name_of, require_function
from tracejit.api.inspection import ShapeDtypeStruct, result_shapes, trace_for_shapes
from tracejit.api.inspection.symbolic_sizes import (
    InconclusiveDimensionOperation,
    SymbolicSize,
    Variable,
    polynomial,
)
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree
from tracejit.trace.sizes.dims import LEAST_SIZE, evaluate
from tracejit.trace.sizes.scopes import SizeScope, Specialization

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
    fit = polynomial({(x,): n for x, n in slopes.items()}, sizes[0] - sum(slopes[x] * base[x] for x in base))
    is_checked = len(points) > len(base) + 1
    if is_checked and isinstance(fit, SymbolicSize) and [fit.at(x) for x in points] == list(sizes):
        return fit
    return polynomial({(Variable(f"unknown{next(_serial_numbers)}"),): 1})


def _symbolic_sizes(leaf: Any) -> list[SymbolicSize]:
    shape = leaf.shape if isinstance(leaf, ShapeDtypeStruct) else (leaf,)
    return [n for n in shape if isinstance(n, SymbolicSize)]


def _at(leaf: Any, point: Point) -> Any:
    if isinstance(leaf, SymbolicSize):
        return leaf.at(point)
    return leaf.update(shape=[_at(n, point) for n in leaf.shape]) if _symbolic_sizes(leaf) else leaf


def _exactly(
    fun: Function, args: Sequence[Any], kwargs: dict[str, Any], variables: Sequence[Variable]
) -> Any:
    """It raises unless one trace holds for all values, and gives polynomials."""
    scope = SizeScope()
    sizes = {x: scope.new_symbol(x.name) for x in variables}
    for x, symbol in zip(variables, scope.symbols):
        symbol.least, symbol.greatest = max(symbol.least, x.least), int(min(symbol.greatest, x.greatest))
    with scope.opened([max(n, LEAST_SIZE) for n in _points(variables)[0].values()]):
        traced = trace_for_shapes(fun, args, kwargs, lambda n: n.at(sizes))
    if scope.guards:
        raise InconclusiveDimensionOperation(str(scope.guards[0]))
    named = [polynomial({(x,): 1}) for x in variables]
    leaves, structure = pytree.flatten(result_shapes(traced))
    shapes = [[evaluate(n, lambda symbol: named[symbol.number]) for n in x.shape] for x in leaves]
    return pytree.unflatten(structure, [x.update(shape=shape) for x, shape in zip(leaves, shapes)])


def eval_shape(fun: Function, /, *args: Any, **kwargs: Any) -> Any:
    """The result of `fun` with a ShapeDtypeStruct for each array. It may take and return those too.

    Their sizes may come from `export.symbolic_shape`. `fun` may then be called several times.
    """
    require_function(fun, "eval_shape")
    leaves, structure = pytree.flatten((args, kwargs))
    variables = sorted({x for leaf in leaves for n in _symbolic_sizes(leaf) for x in n.variables})
    if not variables:
        return result_shapes(trace_for_shapes(fun, args, kwargs))
    if all(isinstance(leaf, ShapeDtypeStruct) for leaf in leaves if _symbolic_sizes(leaf)):
        with contextlib.suppress(Specialization, Exception):  # with numbers, it raises in the user's terms
            return _exactly(fun, args, kwargs, variables)
    points, results = [], []

    def probe(point: Point) -> None:
        given, named = pytree.unflatten(structure, [_at(leaf, point) for leaf in leaves])
        results.append(pytree.flatten(result_shapes(trace_for_shapes(fun, given, named))))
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
