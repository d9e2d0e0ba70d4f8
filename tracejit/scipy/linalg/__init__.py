"""SciPy's linear algebra, on matrices and on stacks of them.

The `overwrite_*`, `check_finite`, `debug`, `turbo` and `lwork` arguments are accepted, and change nothing.
"""

from tracejit.scipy.linalg.canonical_forms import (
    eigh_tridiagonal,
    hessenberg,
    polar,
    qr_multiply,
    rsf2csf,
    schur,
)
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
from tracejit.scipy.linalg.exponential import expm, expm_frechet
from tracejit.scipy.linalg.matrix_equations import funm, solve_sylvester, sqrtm
from tracejit.scipy.linalg.special_matrices import (
    block_diag,
    circulant,
    companion,
    convolution_matrix,
    dft,
    fiedler,
    fiedler_companion,
    hadamard,
    hankel,
    helmert,
    hilbert,
    invhilbert,
    invpascal,
    leslie,
    pascal,
    toeplitz,
)
from tracejit.trace.boundary import publish as _publish

__all__ = [
    "block_diag",
    "cho_factor",
    "cho_solve",
    "cholesky",
    "circulant",
    "companion",
    "convolution_matrix",
    "det",
    "dft",
    "eigh",
    "eigh_tridiagonal",
    "expm",
    "expm_frechet",
    "fiedler",
    "fiedler_companion",
    "funm",
    "hadamard",
    "hankel",
    "helmert",
    "hessenberg",
    "hilbert",
    "inv",
    "invhilbert",
    "invpascal",
    "leslie",
    "lu",
    "lu_factor",
    "lu_solve",
    "pascal",
    "polar",
    "qr",
    "qr_multiply",
    "rsf2csf",
    "schur",
    "solve",
    "solve_sylvester",
    "solve_triangular",
    "sqrtm",
    "svd",
    "toeplitz",
]

_publish(globals())
