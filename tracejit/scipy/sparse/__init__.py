"""Solvers that need only the products of a matrix with vectors."""

from tracejit.scipy.sparse import linalg

__all__ = ["linalg"]
