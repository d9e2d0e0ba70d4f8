"""The iterations for systems that need not be Hermitian, on flat vectors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracejit.control_flow import while_loop
from tracejit.numpy.elementwise.complex_numbers import conjugate
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.linalg.factorizations import triangular_solve
from tracejit.numpy.linalg.norms import norm
from tracejit.numpy.linalg.stacks import (
    as_column,
    identity,
    in_double_precision,
    iota,
    precise_matmul,
    where_like,
)
from tracejit.numpy.manipulation.joining import stack
from tracejit.numpy.operands import cast_like, constant
from tracejit.trace.array import Array
from tracejit.trace.tracing.tracer import full


class System(NamedTuple):
    apply: Callable[[Any], Any]
    precondition: Callable[[Any], Any]
    b: Any
    enough: Array
    """The squared norm of a residual that is small enough."""
    limit: Any
    """The most steps to take."""


def _dot(x: Array, y: Array) -> Array:
    return (conjugate(in_double_precision(x)) * in_double_precision(y)).sum()


def _is_large(system: System, residual: Array) -> Array:
    return _dot(residual, residual).real > system.enough


def _ratio(x: Array, y: Array) -> Array:
    """`x / y`, but 0 where `y` is."""
    return where_like(y != 0, x / y)


def bicgstab(system: System, x: Array, residual: Array) -> tuple[Array, Array]:
    """The solution and its residual, by van der Vorst's method (1992), preconditioned on the right."""

    def step(state: Any) -> Any:
        count, x, residual, shadow, direction, overlap = state
        first = system.precondition(direction)
        image = system.apply(first)
        alpha = _ratio(overlap, _dot(shadow, image))
        halfway = residual - cast_like(alpha, x) * image
        second = system.precondition(halfway)
        bent = system.apply(second)
        omega = where_like(_is_large(system, halfway), _ratio(_dot(bent, halfway), _dot(bent, bent)))
        x = x + cast_like(alpha, x) * first + cast_like(omega, x) * second
        residual = halfway - cast_like(omega, x) * bent
        new_overlap = _dot(shadow, residual)
        beta = _ratio(new_overlap, overlap) * _ratio(alpha, omega)
        direction = residual + cast_like(beta, x) * (direction - cast_like(omega, x) * image)
        # After a breakdown, the method starts again from where it is.
        shadow = where(beta == 0, residual, shadow)
        overlap = where(beta == 0, _dot(residual, residual), new_overlap)
        return (
            where((alpha == 0) & (omega == 0), system.limit, count + 1),
            x,
            residual,
            shadow,
            direction,
            overlap,
        )

    def unfinished(state: Any) -> Array:
        return _is_large(system, state[2]) & (state[0] < system.limit)

    return while_loop(unfinished, step, (0, x, residual, residual, residual, _dot(residual, residual)))[1:3]


def _correction(system: System, start: Array, size: int, goal: Any) -> Array:
    """The vector in a Krylov space that best cancels `start`, a preconditioned residual.

    The space grows to `size` dimensions, or until only the share `goal` of that residual is left. Givens
    rotations keep Arnoldi's matrix triangular, and the first column of their product is what is left.
    """
    index, length, eps = iota((size + 1,), 0), norm(start), float(np.finfo(start.dtype).eps)

    def extend(state: Any) -> Any:
        k, basis, columns, rotations, _ = state
        vector = system.precondition(system.apply(basis.take(k, 0, mode="clip")))
        column, before = full(0, (size + 1,), start.dtype), norm(vector)
        for _ in range(2):  # the second pass of Gram-Schmidt removes the rounding errors of the first
            overlaps = conjugate(precise_matmul(basis, conjugate(vector)))
            vector, column = vector - precise_matmul(overlaps, basis), column + overlaps
        rest = norm(vector)
        rest = where_like(rest > eps * before, rest)
        column = precise_matmul(rotations, column)
        head = column.take(k, mode="clip")
        radius = norm(stack([head, rest]))
        # A direction that a singular matrix annihilates is left out: it swaps its row, and gets no weight.
        useful = ~(radius <= eps * before)
        cosine, sine = where_like(useful, head / radius), where_like(useful, rest / radius, 1)
        top, bottom = (rotations.take(row, 0, mode="clip") for row in (k, k + 1))
        bottom, top = cosine * bottom - sine * top, conjugate(cosine) * top + sine * bottom
        rotations = rotations.at[k].set(top, mode="clip").at[k + 1].set(bottom, mode="clip")
        columns = columns.at[k].set(where(index == k, where_like(useful, radius, 1), column), mode="clip")
        basis = basis.at[k + 1].set(where_like(rest != 0, vector / rest), mode="clip")
        return k + 1, basis, columns, rotations, (rest != 0) & (abs(bottom[0]) > goal)

    basis, square = where(as_column(index) == 0, start / length, 0), identity((size + 1,) * 2, start.dtype)
    k, basis, columns, rotations, _ = while_loop(
        lambda state: state[4] & (state[0] < size), extend, (0, basis, square, square, True)
    )
    sides = as_column(where_like(index < k, rotations[:, 0]))
    weights = triangular_solve(columns, sides, lower=True, unit=False, transposed=True)
    return precise_matmul(weights[:, 0], basis) * length


def gmres(system: System, x: Array, residual: Array, restart: int, stops_early: bool) -> tuple[Array, Array]:
    """The solution and its residual, by Saad and Schultz's method (1986), preconditioned on the left."""
    eps = float(np.finfo(x.dtype).eps)

    def cycle(state: Any) -> Any:
        count, x, residual, start, _ = state
        goal = (system.enough / _dot(residual, residual).real) ** 0.5 if stops_early else eps
        x = x + _correction(system, start, min(restart, x.size), goal)
        residual = system.b - system.apply(x)
        return count + 1, x, residual, system.precondition(residual), norm(start)

    def unfinished(state: Any) -> Array:
        # After a cycle that gained nothing, every later one would do the same.
        count, _, residual, start, before = state
        return _is_large(system, residual) & (count < system.limit) & ~(norm(start) >= before)

    return while_loop(
        unfinished, cycle, (0, x, residual, system.precondition(residual), constant(np.nan, norm(x)))
    )[1:3]
