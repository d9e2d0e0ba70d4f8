"""Solve linear systems with Lineax's direct and iterative solvers, with derivatives and `vmap`."""

import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
from reporting import report

jax.config.update("jax_enable_x64", True)
generator = np.random.default_rng(0)
SQUARE = jnp.asarray(generator.normal(size=(8, 8)) + 4 * np.eye(8))
TALL = jnp.asarray(generator.normal(size=(8, 3)))
TARGETS = jnp.asarray(generator.normal(size=(3, 8)))
TOLERANCE = {"rtol": 1e-10, "atol": 1e-10}


def dense(solver, matrix, *tags):
    def solve(matrix, target):
        return lx.linear_solve(
            lx.MatrixLinearOperator(matrix, tags), target.astype(matrix.dtype), solver
        ).value

    def norm(matrix):
        return jnp.linalg.norm(jax.vmap(solve, (None, 0))(matrix, TARGETS))

    forward = jax.jvp(solve, (matrix, TARGETS[0]), (matrix**2, TARGETS[1]))
    return forward, jax.value_and_grad(norm)(matrix)


def heat(conductivity):
    """One implicit step of a rod's temperature, as a tridiagonal matrix and as a function."""
    off = -conductivity * jnp.ones(7)
    banded = lx.TridiagonalLinearOperator(1 + 2 * conductivity * jnp.ones(8), off, off)
    free = lx.FunctionLinearOperator(
        lambda u: u - conductivity * jnp.diff(jnp.pad(u, 1), 2),
        jax.ShapeDtypeStruct((8,), jnp.float64),
        lx.positive_semidefinite_tag,
    )
    iterated = lx.linear_solve(free, TARGETS[0], lx.CG(**TOLERANCE))
    return lx.linear_solve(banded, TARGETS[0]).value, iterated.value


def newton_step(point):
    def residuals(point, args):
        return {"near": jnp.tanh(TALL @ point["x"]) - point["shift"], "far": point["x"].sum()}

    operator = lx.JacobianLinearOperator(residuals, point)
    return lx.linear_solve(operator, residuals(point, None), lx.QR()).value


def singular(matrix):
    solution = lx.linear_solve(lx.MatrixLinearOperator(matrix), TARGETS[0], lx.LU(), throw=False)
    return solution.result == lx.RESULTS.successful


problems = {
    "complex_lu": lambda: dense(lx.LU(), SQUARE + 1j * SQUARE.T),
    "cholesky": lambda: dense(lx.Cholesky(), SQUARE @ SQUARE.T, lx.positive_semidefinite_tag),
    "svd": lambda: dense(lx.SVD(), TALL),
    "gmres": lambda: (
        lx.linear_solve(lx.MatrixLinearOperator(SQUARE), TARGETS[0], lx.GMRES(**TOLERANCE)).value
    ),
    "heat": lambda: jax.vmap(jax.jacrev(heat))(jnp.array([0.1, 2.0])),
    "newton_step": lambda: newton_step({"x": jnp.array([0.1, -0.2, 0.3]), "shift": jnp.array(0.5)}),
    "singular": lambda: jax.vmap(singular)(jnp.stack([SQUARE, jnp.zeros((8, 8))])),
}
report({name: jax.jit(f)() for name, f in problems.items()}, dict.fromkeys(problems, 1e-8))
