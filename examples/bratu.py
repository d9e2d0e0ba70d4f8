"""Solve Bratu's problem by Newton's method, with a sparse Jacobian that is derived from the residual.

A fuel burns in a unit square whose sides are held at zero: laplacian(u) + strength * exp(u) = 0. Past a
strength of about 6.81 there is no steady temperature. Only the residual is written down.
"""

import numpy as np

import tracejit.numpy as tnp
from tracejit import jit, sparse

TOLERANCE, MAX_STEPS = 1e-10, 20


def residual(u, strength):
    padded = tnp.pad(u, 1)
    neighbours = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    return (neighbours - 4 * u) * (len(u) + 1) ** 2 + strength * tnp.exp(u)


@jit
def newton_step(u, strength):
    """The pattern is found and coloured once, while tracing. Each call takes five derivatives."""
    jacobian = sparse.jacobian(residual)(u, strength)
    change = sparse.spsolve(jacobian, residual(u, strength).ravel())
    return u - change.reshape(u.shape)


def main(side=255, strength=6.0):
    u = tnp.asarray(np.zeros((side, side)))
    for step in range(1, MAX_STEPS + 1):
        before, u = u, newton_step(u, strength)
        change = float(abs(u - before).max())
        print(f"step {step}: the hottest point is {u.max():.10f}, after a change of {change:.1e}")
        if change < TOLERANCE:
            return u
    raise SystemExit(f"Newton's method found no steady temperature for the strength {strength}.")


if __name__ == "__main__":
    main()
