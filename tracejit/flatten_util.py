"""A pytree as one vector, for optimizers and solvers that want one."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit import tree
from tracejit.api.arguments import flatten_arrays
from tracejit.api.autodiff.derivatives import with_fixed_parts
from tracejit.numpy.operands import cast, promoted, sliced
from tracejit.primitives import views
from tracejit.primitives.higher_order.callbacks import Raiser, callback
from tracejit.primitives.views import reshaped
from tracejit.runtime.storable import stored_as
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import as_library, publish
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import Source, user_source
from tracejit.trace.tracing.tracer import full

__all__ = ["ravel_pytree"]


@stored_as("ravel check")
def _rounded_integers(leaf: int, dtype: np.dtype, source: Source) -> ValueError:
    problem = f"leaf {leaf} holds an integer that {dtype}, the dtype of the vector, would round"
    return located(ValueError, f"ravel_pytree: {problem}. Leave it out of the tree, or convert it.", source)


def ravel_pytree(pytree: Any) -> tuple[Array, Callable[[Any], Any]]:
    """All the leaves' elements as one vector, and a function that turns such a vector back into the tree.

    Leaves of several dtypes are promoted, and get their own dtypes back. If they have one dtype,
    the rebuilt leaves have that of the vector that is passed in. An integer that the vector's floats
    cannot hold raises ValueError. A sparse matrix gives only its values.
    """
    leaves, structure = flatten_arrays(with_fixed_parts(pytree), "ravel_pytree", "the tree")
    types = [(x.type, x.weakness) for x in leaves]
    edges = [0, *itertools.accumulate(x.size for x in leaves)]
    is_mixed = len({x.dtype for x in leaves}) > 1

    @as_library
    def unravel(vector: Any) -> Any:
        """The tree whose elements are those of `vector`."""
        flat = to_array(vector, "unravel")
        if flat.shape != (edges[-1],):
            raise located(
                ValueError, f"unravel: expected a vector of {edges[-1]} elements, but got {flat.type}."
            )
        parts = [
            reshaped(sliced(flat, 0, *ends), type.shape)
            for ends, (type, _) in zip(itertools.pairwise(edges), types)
        ]
        if is_mixed:
            parts = [cast(x, type.dtype, weak) for x, (type, weak) in zip(parts, types)]
        return tree.unflatten(structure, parts)

    if not leaves:
        return full(0, (0,), dtypes.default_float()), unravel
    parts = promoted("ravel_pytree", *leaves)
    for number, (x, part) in enumerate(zip(leaves, parts)):
        if x.dtype in dtypes.INTEGER and part.dtype in dtypes.INEXACT:
            raiser = Raiser(_rounded_integers, (number, part.dtype, user_source()))
            callback((cast(part, x.dtype) != x).any(), function=raiser, results=(), pure=False)
    return views.concatenate(*[reshaped(x, (x.size,)) for x in parts], axis=0), unravel


publish(globals())
