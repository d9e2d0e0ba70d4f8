"""JAX's internals that libraries use: abstract values, primitives and their rule tables, and jaxprs."""

from tracejit.compat.interpreters import ad, batching, builtins, core, equations, mlir, partial_eval

__all__ = ["ad", "batching", "builtins", "core", "equations", "mlir", "partial_eval"]
