"""Iterative solvers of linear systems."""

from __future__ import annotations

import functools
from typing import Any

from tracejit import tree
from tracejit.api.arguments import Function, flatten_arrays, is_array_like
from tracejit.lax.control_flow import while_loop
from tracejit.lax.implicit import custom_linear_solve, custom_root
from tracejit.numpy import matmul, maximum, zeros_like
from tracejit.numpy.linalg.stacks import conjugate, is_complex, real_dtype, real_part, spoiled
from tracejit.numpy.operands import cast, cast_like, promoted, shape_of
from tracejit.trace.array import Array
from tracejit.trace.conversion import to_array
from tracejit.trace.errors import located

__all__ = ["cg"]


def _operator(given: Any) -> Function:
    if callable(given):
        return given
    if not hasattr(given, "__matmul__"):
        raise located(TypeError, f"cg: expected a function or a matrix, but got {type(given).__name__}.")
    if type(given).__module__.startswith("scipy.sparse"):
        problem = "expected a function or a matrix of tracejit, but got SciPy's"
        raise located(TypeError, f"cg: {problem}. Convert it with tracejit.sparse.CSR.from_scipy.")
    shape = shape_of(given)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise located(ValueError, f"cg: expected a square matrix, but got the shape {shape}.")
    return functools.partial(matmul, given, precision="highest") if is_array_like(given) else given.__matmul__


def _inner(x: Any, y: Any) -> Any:
    return sum(real_part(conjugate(a) * b).sum() for a, b in zip(tree.leaves(x), tree.leaves(y)))


def _moved(x: Any, distance: Any, direction: Any) -> Any:
    def move(a: Array, b: Array) -> Array:
        return a + cast(to_array(distance, "cg"), real_dtype(a.dtype), a.weakness) * b

    return tree.map(move, x, direction)


def _iterate(
    apply: Function, b: Any, start: Any, precondition: Function, tol: Any, atol: Any, limit: Any
) -> Any:
    enough = maximum(tol * tol * _inner(b, b), atol * atol)

    def unfinished(state: Any) -> Array:
        count, _, residual, _, _ = state
        return (_inner(residual, residual) > enough) & (count < limit)

    def step(state: Any) -> Any:
        count, x, residual, direction, size = state
        image = apply(direction)
        distance = size / _inner(direction, image)
        residual = _moved(residual, -distance, image)
        steepest = precondition(residual)
        new_size = _inner(residual, steepest)
        return (
            count + 1,
            _moved(x, distance, direction),
            residual,
            _moved(steepest, new_size / size, direction),
            new_size,
        )

    residual = b if start is None else _moved(b, -1, apply(start))
    direction, x = precondition(residual), tree.map(zeros_like, b) if start is None else start
    _, x, _, _, size = while_loop(unfinished, step, (0, x, residual, direction, _inner(residual, direction)))
    return tree.map(lambda leaf: spoiled(leaf, size == size), x)


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, None]:
    """Solve `A x = b` by conjugate gradients, for a Hermitian positive definite `A`. Returns (x, None).

    `A`, and the preconditioner `M` that approximates its inverse, are dense or sparse matrices, or linear
    functions of pytrees like `b`. It stops when the residual's norm is at most `max(tol * |b|, atol)`, or
    after `maxiter` steps, by default 10 for each unknown. Derivatives solve another system, so they assume
    convergence.
    """
    leaves, structure = flatten_arrays(b, "cg", "b")
    starts, start_structure = (leaves, structure) if x0 is None else flatten_arrays(x0, "cg", "x0")
    if start_structure != structure or [x.shape for x in starts] != [x.shape for x in leaves]:
        raise located(
            ValueError,
            f"cg: expected x0 with the structure and shapes of b, {structure} of {[x.type for x in leaves]}, "
            f"but got {start_structure} of {[x.type for x in starts]}.",
        )
    apply, values = _operator(A), A if is_array_like(A) else getattr(A, "data", None)
    matrices = [values] if is_array_like(values) and not callable(A) else []
    leaves = [promoted("cg", x, *matrices, floating=True)[0] for x in leaves]
    start = (
        None if x0 is None else tree.unflatten(structure, [cast_like(x, y) for x, y in zip(starts, leaves)])
    )
    limit = 10 * sum(x.size for x in leaves) if maxiter is None else maxiter
    precondition = (lambda x: x) if M is None else _operator(M)

    b = tree.unflatten(structure, leaves)

    def first(equation: Function, guess: Any) -> Any:
        return _iterate(apply, b, start, precondition, tol, atol, limit)

    def again(matvec: Function, side: Any) -> Any:
        # The start and the absolute tolerance suit the user's right side, and not a derivative's.
        return _iterate(matvec, side, None, precondition, tol, 0, limit)

    def as_linear_map(slope: Function, side: Any) -> Any:
        return custom_linear_solve(apply, side, again, again, symmetric=not any(map(is_complex, leaves)))

    if x0 is None and isinstance(atol, int | float) and atol == 0:
        return as_linear_map(apply, b), None
    return custom_root(lambda x: _moved(apply(x), -1, b), b, first, as_linear_map), None
