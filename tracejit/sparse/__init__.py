"""Sparse matrices that work under `jit`, `grad` and `vmap`."""

from tracejit.sparse.formats import COO, CSR, structured_dot

__all__ = ["COO", "CSR", "structured_dot"]
