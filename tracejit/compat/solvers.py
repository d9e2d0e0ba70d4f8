"""The iterative solvers with JAX's `info`, which does not say whether they converged."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tracejit
from tracejit.compat.registry import provider
from tracejit.trace.array import Array
from tracejit.trace.boundary import unwrap


def _nan_flag(x: Any) -> Array:
    flags = [tracejit.numpy.isnan(leaf).any() for leaf in tracejit.tree.leaves(x)]
    return tracejit.numpy.where(tracejit.numpy.asarray(flags).any(), -1, 0)


def _with_info(solver: Callable[..., Any], info: Callable[[Any], Any]) -> Callable[..., Any]:
    solver = unwrap(solver)

    @functools.wraps(solver)
    def solve(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        x = solver(*args, **kwargs)[0]
        return x, info(x)

    return solve


@provider("jax.scipy.sparse.linalg")
def _solvers() -> dict[str, Any]:
    linalg = tracejit.scipy.sparse.linalg
    return {
        "bicgstab": _with_info(linalg.bicgstab, lambda x: None),
        "cg": _with_info(linalg.cg, lambda x: None),
        "gmres": _with_info(linalg.gmres, _nan_flag),
    }
