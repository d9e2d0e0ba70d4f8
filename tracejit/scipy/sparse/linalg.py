"""Solvers of linear systems: iterative ones, and a direct one for sparse matrices."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tracejit import tree
from tracejit.api.arguments import Function, flatten_arrays, is_array_like
from tracejit.api.autodiff.derivatives import linear_transpose
from tracejit.control_flow import while_loop
from tracejit.flatten_util import ravel_pytree
from tracejit.lax.implicit import custom_linear_solve, custom_root
from tracejit.numpy.arguments import require_choice, static_int
from tracejit.numpy.creation.filled import zeros_like
from tracejit.numpy.elementwise.arithmetic import ceil, maximum
from tracejit.numpy.elementwise.complex_numbers import conjugate, real
from tracejit.numpy.elementwise.logic import isfinite, where
from tracejit.numpy.linalg.stacks import in_double_precision, is_complex, nan_unless
from tracejit.numpy.operands import cast, cast_like, promoted, real_dtype, shape_of, widened
from tracejit.numpy.products.matrix_products import matmul
from tracejit.numpy.reducing.vector_norms import inverse_scale
from tracejit.numpy.scalar_types import finfo
from tracejit.scipy.sparse import krylov
from tracejit.scipy.sparse.krylov import System
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import as_user, publish, takes_callbacks
from tracejit.trace.dtypes import FLOAT64, INT64
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full

__all__ = ["bicgstab", "cg", "gmres", "spsolve"]

Method = Callable[[System, Any, Any], tuple[Any, Any]]
"""(system, start, its residual) -> the solution and its residual."""


def _operator(name: str, given: Any) -> Function:
    if callable(given):
        return given
    if not hasattr(given, "__matmul__"):
        raise located(TypeError, f"{name}: expected a function or a matrix, but got {type(given).__name__}.")
    if type(given).__module__.startswith("scipy.sparse"):
        problem = "expected a function or a matrix of tracejit, but got SciPy's"
        raise located(TypeError, f"{name}: {problem}. Convert it with tracejit.sparse.CSR.from_scipy.")
    shape = shape_of(given)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise located(ValueError, f"{name}: expected a square matrix, but got the shape {shape}.")
    if is_array_like(given):
        return functools.partial(matmul, given, precision="highest")
    return as_user(given.__matmul__)


def _entries(given: Any) -> list[Any]:
    """The array of a dense or sparse matrix's values, or none for any other operator."""
    values = given if is_array_like(given) else getattr(given, "data", None)
    return [values] if is_array_like(values) and not callable(given) else []


def _inner(x: Any, y: Any) -> Any:
    """The inner product of two pytrees, in float64, where products of narrower floats cannot overflow."""
    pairs = zip(*(map(in_double_precision, tree.leaves(v)) for v in (x, y)))
    return sum(real(conjugate(a) * b).sum() for a, b in pairs)


def _scaled(x: Any, factor: Array) -> Any:
    return tree.map(lambda a: cast_like(in_double_precision(a) * factor, a), x)


def _add_scaled(x: Any, distance: Any, direction: Any) -> Any:
    """`x + distance * direction`, for pytrees."""

    def move(a: Array, b: Array) -> Array:
        return a + cast(to_array(distance, "cg"), real_dtype(a.dtype), a.weakness) * b

    return tree.map(move, x, direction)


def _conjugate_gradients(system: System, x: Any, residual: Any) -> tuple[Any, Any]:
    apply, precondition, _, enough, limit = system

    def unfinished(state: Any) -> Array:
        count, _, residual, _, _ = state
        return (_inner(residual, residual) > enough) & (count < limit)

    def step(state: Any) -> Any:
        count, x, residual, direction, size = state
        image = apply(direction)
        distance = size / _inner(direction, image)
        residual = _add_scaled(residual, -distance, image)
        steepest = precondition(residual)
        new_size = _inner(residual, steepest)
        x, direction = _add_scaled(x, distance, direction), _add_scaled(steepest, new_size / size, direction)
        return count + 1, x, residual, direction, new_size

    direction = precondition(residual)
    state = (0, x, residual, direction, _inner(residual, direction))
    _, x, residual, _, size = while_loop(unfinished, step, state)
    return x, tree.map(lambda leaf: nan_unless(leaf, size == size), residual)


def _flattened(method: Method) -> Method:
    """A method for vectors, on pytrees."""

    def run(system: System, x: Any, residual: Any) -> tuple[Any, Any]:
        b, unravel = ravel_pytree(system.b)
        if not b.size:
            return x, residual

        def flat(value: Any) -> Array:
            return widened(cast(ravel_pytree(value)[0], b.dtype))

        def restored(vector: Array) -> Any:
            return tree.map(cast_like, unravel(cast_like(vector, b)), system.b)

        vectors = system._replace(
            apply=lambda v: flat(system.apply(restored(v))),
            precondition=lambda v: flat(system.precondition(restored(v))),
            b=flat(b),
        )
        x, residual = method(vectors, flat(x), flat(residual))
        return restored(x), restored(residual)

    return run


def _iterate(
    method: Method,
    apply: Function,
    b: Any,
    start: Any,
    precondition: Function,
    tol: Any,
    atol: Any,
    limit: Any,
) -> tuple[Any, Array]:
    """The solution, and whether it met the tolerance."""
    # The system is linear, so the right-hand side is scaled to about 1, which keeps its squares in range.
    sizes = [in_double_precision(abs(leaf).max(initial=0)) for leaf in tree.leaves(b)]
    scale = inverse_scale(functools.reduce(maximum, sizes, full(0, (), FLOAT64)))
    b = _scaled(b, scale)
    whole = _inner(b, b)
    enough = maximum(whole * tol * tol, (scale * atol) ** 2)
    x, residual = tree.map(zeros_like, b), b
    if start is not None:
        start = _scaled(start, scale)
        missed = _add_scaled(b, -1, apply(start))
        # The rounding errors of a start stay in the result, so zero replaces one that is far too large.
        error, rounding = _inner(missed, missed), max(float(finfo(a.dtype).eps) for a in tree.leaves(b))
        useful = (error <= whole) | (error * rounding**2 <= enough)
        x, residual = tree.map(functools.partial(where, useful), (start, missed), (x, residual))
    x, residual = method(System(apply, precondition, b, enough, limit), x, residual)
    left = _inner(residual, residual)
    good = (left == left) & isfinite(whole)
    x = tree.map(lambda leaf: nan_unless(leaf, good), _scaled(x, 1 / scale))
    return x, good & (left <= enough)


def _solve(
    name: str, method: Method, A: Any, b: Any, x0: Any, tol: Any, atol: Any, maxiter: Any, M: Any
) -> tuple[Any, Array]:
    leaves, structure = flatten_arrays(b, name, "b")
    starts, start_structure = (leaves, structure) if x0 is None else flatten_arrays(x0, name, "x0")
    if start_structure != structure or [x.shape for x in starts] != [x.shape for x in leaves]:
        raise located(
            ValueError,
            f"{name}: expected x0 with the structure and shapes of b, {structure} of "
            f"{[x.type for x in leaves]}, but got {start_structure} of {[x.type for x in starts]}.",
        )
    apply, matrices = _operator(name, A), _entries(A)
    leaves = [promoted(name, x, *matrices, floating=True)[0] for x in leaves]
    start = (
        None if x0 is None else tree.unflatten(structure, [cast_like(x, y) for x, y in zip(starts, leaves)])
    )
    limit = 10 * sum(x.size for x in leaves) if maxiter is None else maxiter
    precondition = (lambda x: x) if M is None else _operator(name, M)

    b = tree.unflatten(structure, leaves)

    def first(equation: Function, guess: Any) -> tuple[Any, Array]:
        return _iterate(method, apply, b, start, precondition, tol, atol, limit)

    # Whether it converged is returned as an extra unknown. As `aux`, it would keep the solve from being
    # transposed.
    spare = full(0, (), leaves[0].dtype, leaves[0].weakness) if leaves else full(0, (), FLOAT64)

    def again(matvec: Function, side: Any, precondition: Function = precondition) -> tuple[Any, Array]:
        # The start and the absolute tolerance suit the user's right side, and not a derivative's.
        x, converged = _iterate(
            method, lambda x: matvec((x, side[1]))[0], side[0], None, precondition, tol, 0, limit
        )
        return x, cast_like(converged, side[1])

    def transposed(vecmat: Function, side: Any) -> tuple[Any, Array]:
        # A function is used as it is, since it may have no transpose. That only costs steps.
        if not _entries(M):
            return again(vecmat, side)
        forward = lambda x: cast_like(precondition(x), x)
        return again(vecmat, side, lambda y: linear_transpose(forward, y)(y)[0])

    def solve(side: Any) -> tuple[Any, Array]:
        extended = lambda unknowns: (apply(unknowns[0]), unknowns[1])
        symmetric = method is _conjugate_gradients and not any(map(is_complex, leaves))
        return custom_linear_solve(
            extended, (side, spare), again, again if symmetric else transposed, symmetric
        )

    if x0 is None and isinstance(atol, int | float) and atol == 0:
        x, converged = solve(b)
    else:
        equation = lambda x: _add_scaled(apply(x), -1, b)
        x, converged = custom_root(equation, b, first, lambda slope, side: solve(side)[0], has_aux=True)
    return x, (1 - cast(converged != 0, INT64)) * cast(ceil(maximum(limit, 1)), INT64)


@takes_callbacks("A", "M")
def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, Array]:
    """Solve `A x = b` by conjugate gradients, for a Hermitian positive definite `A`. Returns (x, info).

    `A`, and the preconditioner `M` that approximates its inverse, are dense or sparse matrices, or linear
    functions of pytrees like `b`. It stops when the residual's norm is at most `max(tol * |b|, atol)`, or
    after `maxiter` steps, by default 10 for each unknown. `info` is an integer array: 0 if the tolerance was
    met, and otherwise `maxiter`. Derivatives solve another system, so they assume convergence.
    """
    return _solve("cg", _conjugate_gradients, A, b, x0, tol, atol, maxiter, M)


@takes_callbacks("A", "M")
def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, Array]:
    """`cg` for any square `A`, by stabilized biconjugate gradients. Each step applies `A` twice."""
    return _solve("bicgstab", _flattened(krylov.bicgstab), A, b, x0, tol, atol, maxiter, M)


@takes_callbacks("A", "M")
def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    restart: int = 20,
    maxiter: int | None = None,
    M: Any = None,
    solve_method: str = "batched",
) -> tuple[Any, Array]:
    """`cg` for any square `A`, by minimizing the residual over a space of `restart` vectors, again and again.

    `maxiter` counts those cycles. With `solve_method="incremental"`, the last one ends as soon as the
    tolerance is met. With "batched" it goes on, and gives a more accurate result.
    """
    require_choice("gmres", "solve_method", solve_method, ("batched", "incremental"))
    if (size := static_int("gmres", restart, "restart")) < 1:
        raise located(ValueError, f"gmres: expected a positive restart, but got {size}.")
    method = functools.partial(krylov.gmres, restart=size, stops_early=solve_method == "incremental")
    return _solve("gmres", _flattened(method), A, b, x0, tol, atol, maxiter, M)


def spsolve(A: Any, b: Any) -> Array:
    """Solve `A @ x == b` for a vector or a matrix `b`, and a square `CSR` or `COO` of `tracejit.sparse`.

    It calls SciPy's LU factorization on the CPU, from compiled code too, and has derivatives by `A` and `b`.
    A singular matrix gives NaN.
    """
    if not hasattr(type(A), "__spsolve__"):
        problem = f"expected a CSR or a COO of tracejit.sparse, but got {type(A).__name__}"
        raise located(TypeError, f"spsolve: {problem}. Convert it with CSR.from_scipy or CSR.from_dense.")
    return A.__spsolve__(b)


publish(globals())
