"""Solvers that are differentiated through the equation that they solve, and not through their steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracejit.api.arguments import flatten_arrays
from tracejit.api.autodiff.custom import custom_jvp
from tracejit.api.autodiff.derivatives import linear_transpose, linearize
from tracejit.api.captures import share_captures
from tracejit.api.named_axes import own_derivatives
from tracejit.api.tracing import Traced, spec_of, trace_function
from tracejit.flatten_util import ravel_pytree
from tracejit.numpy.operands import as_float, cast, cast_like
from tracejit.primitives import views
from tracejit.primitives.elementwise import Operation, is_linear, not_linear, stop_gradient
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.boundary import as_library, takes_callbacks
from tracejit.trace.errors import located
from tracejit.trace.ir.effects import silenced
from tracejit.trace.ir.program import Program
from tracejit.trace.primitive import Primitive
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.interpreter import evaluate, run_reference
from tracejit.transforms.autodiff.jvp import is_float, push_forward
from tracejit.transforms.batching import batch_program

Function = Callable[..., Any]


def _shaped_like(name: str, source: str, tree: Any, model: Any) -> list[Array]:
    """The leaves of what the function `source` returned, which must have the form of `model`."""
    leaves, structure = flatten_arrays(tree, name, f"the result of {source}")
    wanted, expected = flatten_arrays(model, name, "the argument")
    if structure != expected:
        problem = pytree.describe_difference(expected, structure, f"the result of {source}")
        raise located(TypeError, f"{name}: {problem}")
    shapes, needed = [x.shape for x in leaves], [x.shape for x in wanted]
    if shapes != needed:
        raise located(TypeError, f"{name}: expected {source} to give the shapes {needed}, but got {shapes}.")
    return leaves


def _solution_and_aux(name: str, result: Any, has_aux: bool) -> tuple[Any, Any]:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise located(TypeError, f"{name}: with has_aux, expected the solver to return (solution, aux).")
    return (result[0], result[1]) if has_aux else (result, None)


def _as_constant(name: str, function: Callable[[], Any]) -> Any:
    """Call a function, of which no step is differentiated."""
    traced = trace_function(name, function, [], writable=True)
    return traced.results(evaluate(traced.program, list(map(stop_gradient, traced.captured))))


@takes_callbacks("f", "solve", "tangent_solve")
def custom_root(
    f: Function, initial_guess: Any, solve: Function, tangent_solve: Function, has_aux: bool = False
) -> Any:
    """The root `solve(f, initial_guess)`, with derivatives by what `f` closes over, from `f(root) = 0`.

    `tangent_solve(g, y)` must give the `x` for which the linear `g(x)` is `y`, and be linear in `y`.
    With `has_aux`, `solve` and this function return `(root, aux)`, and `aux` has no derivative.
    """
    name = "custom_root"
    root, aux = _solution_and_aux(name, _as_constant(name, lambda: solve(f, initial_guess)), has_aux)
    found, structure = _shaped_like(name, "solve", root, initial_guess), pytree.flatten(initial_guess)[1]

    def residual(*x: Array) -> list[Array]:
        return _shaped_like(name, "f", f(pytree.unflatten(structure, x)), initial_guess)

    def correction(*args: Array) -> list[Array]:
        x, change = (pytree.unflatten(structure, part) for part in (args[: len(found)], args[len(found) :]))
        step = _shaped_like(name, "tangent_solve", tangent_solve(linearize(f, x)[1], change), initial_guess)
        return [-cast_like(part, model) for part, model in zip(step, found)]

    specs = list(map(spec_of, found))
    equation = trace_function(name, residual, specs)
    captured, (residuals, corrections) = share_captures(
        [equation, trace_function(name, correction, specs + equation.specs)]
    )

    @custom_jvp
    def at_root(values: list[Array], x: list[Array]) -> list[Array]:
        return x

    @at_root.defjvp
    @as_library
    def root_jvp(primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
        values, x = primals[0], at_root(*primals)
        seeds = [t if is_float(value) else None for value, t in zip(values, tangents[0])]
        change = views.instantiate_zeros(
            *push_forward(silenced(residuals), [*values, *x], seeds + [None] * len(x))
        )
        return x, evaluate(silenced(corrections), [*values, *x, *change])

    root = pytree.unflatten(structure, at_root(captured, found))
    return (root, aux) if has_aux else root


def _solve_jvp(
    primals: Sequence[Array], result: Array, tangents: Sequence[Array | None], maps: tuple[Program, ...]
) -> Array | None:
    """A x = b gives A dx = db - dA x."""
    values, change = primals[:-1], tangents[-1]
    (pushed,) = push_forward(silenced(maps[0]), [*values, result], [*tangents[:-1], None])[1]
    if pushed is not None:
        change = -pushed if change is None else change - pushed
    return None if change is None else linear_solve(*values, change, maps=tuple(map(silenced, maps)))


def _solve_transpose(cotangent: Array, *operands: Any, maps: tuple[Program, ...]) -> list[Array | None]:
    values = operands[:-1]
    if any(map(is_linear, values)):
        raise not_linear("a solution by its matrix")
    if len(maps) == 2:
        raise located(
            TypeError, "custom_linear_solve: reverse mode needs transpose_solve, or symmetric=True."
        )
    return [*[None] * len(values), linear_solve(*values, cotangent, maps=maps[2:] + maps[:2])]


def _solve_batch(operands: Sequence[Array], mapped: Sequence[bool], maps: tuple[Program, ...]) -> Array:
    batch_size, b = views.batch_size(operands, mapped), operands[-1]
    batched = tuple(batch_program(program, (*mapped[:-1], True), batch_size, (True,))[0] for program in maps)
    return linear_solve(*operands[:-1], b if mapped[-1] else views.repeat_first(b, batch_size), maps=batched)


linear_solve: Operation = Primitive(
    "linear_solve",
    lambda *types, maps: types[-1],
    lambda *args, maps: run_reference(maps[1], args)[0],
    jvp=_solve_jvp,
    transpose=_solve_transpose,
    batch=_solve_batch,
    effects=lambda maps: maps[1].effects,
    weak_from=slice(-1, None),
    eager=lambda primitive, operands, params: evaluate(params["maps"][1], operands),
    lowering=lambda platform, *operands, maps: evaluate(maps[1], operands)[0],
)
"""linear_solve(*values, b, maps) applies the inverse of a linear map to `b`.

`maps` are the map and its inverse, and then perhaps their transposes. Each takes the values and one array.
"""


@takes_callbacks("matvec", "solve", "transpose_solve")
def custom_linear_solve(
    matvec: Function,
    b: Any,
    solve: Function,
    transpose_solve: Function | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """The `x` for which the linear `matvec(x)` is `b`, from `solve(matvec, b)`. Derivatives solve again.

    Reverse mode needs `transpose_solve(vecmat, b)`, which gets the transposed map, unless the map is
    `symmetric`. With `has_aux`, the solvers and this function return `(x, aux)`; `aux` has no derivative.
    """
    name = "custom_linear_solve"

    def without_aux(solver: Function) -> Function:
        return lambda function, y: _solution_and_aux(name, solver(function, y), has_aux)[0]

    backward = transpose_solve or (solve if symmetric else None)
    transposed = None if backward is None else without_aux(backward)
    x, aux = solve_linear(
        name, matvec, b, solve if has_aux else None, without_aux(solve), transposed, symmetric
    )
    return (x, aux) if has_aux else x


def solve_linear(
    name: str,
    matvec: Function,
    b: Any,
    first: Function | None,
    again: Function,
    transposed: Function | None,
    symmetric: bool,
) -> tuple[Any, Any]:
    """`first(matvec, b)`, which gives `(x, aux)`. Derivatives use the solvers `again` and `transposed`.

    With no `first`, `again` gives `x` too, and the result can be transposed.
    """
    leaves, structure = flatten_arrays(b, name, "b")
    leaves = [as_float(name, x) for x in leaves]
    probe = lambda *x: _shaped_like(name, "matvec", matvec(pytree.unflatten(structure, x)), b)
    images = trace_function(name, probe, list(map(spec_of, leaves))).specs
    kinds = [dtypes.promote([(x.dtype, x.weakness), (y.dtype, weak)]) for x, (y, weak) in zip(leaves, images)]
    leaves = [cast(x, *kind) for x, kind in zip(leaves, kinds)]

    def like_b(source: str, tree: Any) -> Any:
        return pytree.unflatten(structure, map(cast_like, _shaped_like(name, source, tree, b), leaves))

    b = pytree.unflatten(structure, leaves)
    vector, unravel = ravel_pytree(b)

    def transposed_matvec(y: Any) -> Any:
        with own_derivatives():
            return linear_transpose(lambda x: like_b("matvec", matvec(x)), b)(y)[0]

    vecmat = matvec if symmetric else transposed_matvec
    functions = [("matvec", matvec), ("solve", lambda y: again(matvec, y))]
    if transposed is not None:
        functions += [("matvec", vecmat), ("transpose_solve", lambda y: transposed(vecmat, y))]

    def on_vectors(source: str, function: Function) -> Traced:
        flat = lambda y: cast_like(ravel_pytree(like_b(source, function(unravel(y))))[0], vector)
        return trace_function(name, flat, [spec_of(vector)])

    captured, maps = share_captures([on_vectors(*named) for named in functions])

    def inverse(y: Any) -> Any:
        return like_b("solve", unravel(linear_solve(*captured, ravel_pytree(y)[0], maps=tuple(maps))))

    if first is None:
        return inverse(b), None

    def residual(x: Any) -> Any:
        products = _shaped_like(name, "matvec", matvec(x), b)
        return like_b("matvec", pytree.unflatten(structure, [p - q for p, q in zip(products, leaves)]))

    return custom_root(residual, b, lambda f, guess: first(matvec, b), lambda g, y: inverse(y), has_aux=True)
