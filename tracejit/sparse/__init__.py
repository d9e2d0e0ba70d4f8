"""Sparse matrices that work under `jit`, `grad` and `vmap`."""

from tracejit.sparse.formats import COO, CSR, structured_dot
from tracejit.trace.boundary import publish as _publish

__all__ = ["COO", "CSR", "structured_dot"]

_publish(globals())
