"""Solve a Poisson problem with `cg`, and recover its conductivity by differentiating through the solve.

Heat is generated evenly in a unit square whose sides are held at zero: -div(k grad u) = 1. The conductivity k
has a round inclusion, whose place and strength are found from the temperatures at a few sensors. The
gradient costs one more solve, however many steps `cg` takes.
"""

import numpy as np
import scipy.optimize
import scipy.sparse

import tracejit.numpy as tnp
from tracejit import jit, value_and_grad
from tracejit.scipy.sparse.linalg import cg
from tracejit.sparse import CSR

NAMES = ("x", "y", "log strength")
TRUE_INCLUSION = np.array([0.3, 0.65, 1.5])
GUESS = np.array([0.45, 0.5, 0.5])
RADIUS, SENSORS_ACROSS = 0.15, 6


def grid(side):
    """The finite-difference gradient on a `side` x `side` grid, and the midpoint of each of its edges."""
    along = scipy.sparse.diags_array([1.0, -1.0], offsets=[0, -1], shape=(side + 1, side)) * (side + 1)
    across = scipy.sparse.eye_array(side)
    slopes = [scipy.sparse.kron(along, across, "csr"), scipy.sparse.kron(across, along, "csr")]
    nodes, halves = np.arange(1, side + 1) / (side + 1), (np.arange(side + 1) + 0.5) / (side + 1)
    midpoints = [np.meshgrid(*axes, indexing="ij") for axes in ((halves, nodes), (nodes, halves))]
    return CSR.from_scipy(scipy.sparse.vstack(slopes)), np.hstack([np.reshape(x, (2, -1)) for x in midpoints])


def stiffness(inclusion, slopes, midpoints):
    """The result's sparsity pattern is found once, while tracing. Each call computes only its values."""
    distances = ((midpoints - inclusion[:2, None]) ** 2).sum(0)
    conductivity = tnp.exp(inclusion[2] * tnp.exp(-distances / (2 * RADIUS**2)))
    return slopes.T @ (conductivity[:, None] * slopes)


@jit
def temperatures(inclusion, slopes, midpoints):
    matrix = stiffness(inclusion, slopes, midpoints)
    return cg(matrix, np.ones(matrix.shape[0]), tol=1e-10)[0]


def readings(inclusion, slopes, midpoints):
    u = temperatures(inclusion, slopes, midpoints)
    side = round(len(u) ** 0.5)
    sensors = np.linspace(0, side - 1, SENSORS_ACROSS + 2).astype(int)[1:-1]
    return u.reshape(side, side)[sensors[:, None], sensors]


def misfit(inclusion, observed, slopes, midpoints):
    return tnp.mean((readings(inclusion, slopes, midpoints) / observed - 1) ** 2)


def main(side=128):
    mesh = grid(side)
    matrix, u = stiffness(TRUE_INCLUSION, *mesh), temperatures(TRUE_INCLUSION, *mesh)
    print(f"{matrix}: the hottest point is {u.max():.5f}, and the residual {abs(matrix @ u - 1).max():.1e}")
    observed, evaluate = readings(TRUE_INCLUSION, *mesh), jit(value_and_grad(misfit))
    fit = scipy.optimize.minimize(
        lambda inclusion: tuple(map(np.array, evaluate(inclusion, observed, *mesh))),
        GUESS,
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, 1), (0, 1), (-3, 3)],
        tol=1e-12,
    )
    print(f"After {fit.nfev} gradients through the solve:\n{'':14}{'guess':>8}{'fitted':>8}{'true':>8}")
    for name, *values in zip(NAMES, GUESS, fit.x, TRUE_INCLUSION):
        print(f"{name:14}" + "".join(f"{value:8.3f}" for value in values))
    return fit.x


if __name__ == "__main__":
    main()
