"""SciPy's linear algebra, on matrices and on stacks of them.

The `overwrite_*`, `check_finite`, `debug`, `turbo` and `lwork` arguments are accepted, and change nothing.
"""

from tracejit.scipy.linalg.decompositions import (
    cho_factor,
    cho_solve,
    cholesky,
    det,
    eigh,
    inv,
    lu,
    lu_factor,
    lu_solve,
    qr,
    solve,
    solve_triangular,
    svd,
)
from tracejit.scipy.linalg.exponential import expm
from tracejit.scipy.linalg.special_matrices import block_diag, toeplitz
from tracejit.trace.boundary import publish as _publish

__all__ = [
    "block_diag",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "det",
    "eigh",
    "expm",
    "inv",
    "lu",
    "lu_factor",
    "lu_solve",
    "qr",
    "solve",
    "solve_triangular",
    "svd",
    "toeplitz",
]

_publish(globals())
