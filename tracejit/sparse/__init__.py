"""Sparse matrices, Jacobians and Hessians that work under `jit`, `grad` and `vmap`."""

from tracejit.scipy.sparse.linalg import spsolve
from tracejit.sparse.formats import COO, CSR, structured_dot
from tracejit.sparse.jacobians.functions import hessian, jacobian
from tracejit.trace.boundary import publish as _publish

__all__ = ["COO", "CSR", "hessian", "jacobian", "spsolve", "structured_dot"]

_publish(globals())
