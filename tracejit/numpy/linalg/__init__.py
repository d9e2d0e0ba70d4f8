"""Linear algebra on matrices and on stacks of them, which are the leading axes."""

from tracejit.numpy.linalg.decompositions import cholesky, eig, eigh, eigvals, eigvalsh, qr, svd, svdvals
from tracejit.numpy.linalg.determinants import det, slogdet
from tracejit.numpy.linalg.least_squares import lstsq, matrix_rank, pinv
from tracejit.numpy.linalg.norms import cond, matrix_norm, norm, vector_norm
from tracejit.numpy.linalg.products import cross, diagonal, matmul, multi_dot, outer, tensordot, trace
from tracejit.numpy.linalg.solving import inv, matrix_power, solve, tensorinv, tensorsolve
from tracejit.numpy.manipulation.shapes import matrix_transpose
from tracejit.numpy.products.matrix_products import vecdot
from tracejit.trace.boundary import publish as _publish

__all__ = [
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]

_publish(globals(), is_pure=True)
