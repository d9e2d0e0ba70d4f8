"""A pytree as one vector, for optimizers and solvers that want one."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit import tree
from tracejit.api.arguments import flatten_arrays
from tracejit.api.autodiff.derivatives import with_fixed_parts
from tracejit.api.tracing import Spec, spec_of
from tracejit.numpy.operands import cast, promoted, sliced
from tracejit.primitives import views
from tracejit.primitives.higher_order.callbacks import Raiser, callback
from tracejit.primitives.views import reshaped
from tracejit.runtime.storable import stored_as
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import public_methods, publish
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import Source, user_source
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.tracing.tracer import full

__all__ = ["ravel_pytree"]


@stored_as("ravel check")
def _rounded_integers(leaf: int, dtype: np.dtype, source: Source) -> ValueError:
    problem = f"leaf {leaf} holds an integer that {dtype}, the dtype of the vector, would round"
    return located(ValueError, f"ravel_pytree: {problem}. Leave it out of the tree, or convert it.", source)


@public_methods()
@dataclasses.dataclass(frozen=True)
class _Unravel:
    """Those of like trees are equal, so one that is a static argument causes no new trace."""

    structure: PyTreeDef = dataclasses.field(hash=False)  # its static data need not be hashable
    specs: tuple[Spec, ...]

    def __call__(self, vector: Any) -> Any:
        """The tree whose elements are those of `vector`."""
        flat = to_array(vector, "unravel")
        edges = [0, *itertools.accumulate(type.size for type, _ in self.specs)]
        if flat.shape != (edges[-1],):
            raise located(
                ValueError, f"unravel: expected a vector of {edges[-1]} elements, but got {flat.type}."
            )
        parts = [
            reshaped(sliced(flat, 0, *ends), type.shape)
            for ends, (type, _) in zip(itertools.pairwise(edges), self.specs)
        ]
        if len({type.dtype for type, _ in self.specs}) > 1:
            parts = [cast(x, type.dtype, weak) for x, (type, weak) in zip(parts, self.specs)]
        return tree.unflatten(self.structure, parts)


def ravel_pytree(pytree: Any) -> tuple[Array, Callable[[Any], Any]]:
    """All the leaves' elements as one vector, and a function that turns such a vector back into the tree.

    Leaves of several dtypes are promoted, and get their own dtypes back. If they have one dtype,
    the rebuilt leaves have that of the vector that is passed in. An integer that the vector's floats
    cannot hold raises ValueError. A sparse matrix gives only its values.
    """
    leaves, structure = flatten_arrays(with_fixed_parts(pytree), "ravel_pytree", "the tree")
    unravel = _Unravel(structure, tuple(map(spec_of, leaves)))
    if not leaves:
        return full(0, (0,), dtypes.default_float()), unravel
    parts = promoted("ravel_pytree", *leaves)
    for number, (x, part) in enumerate(zip(leaves, parts)):
        if x.dtype in dtypes.INTEGER and part.dtype in dtypes.INEXACT:
            raiser = Raiser(_rounded_integers, (number, part.dtype, user_source()))
            callback((cast(part, x.dtype) != x).any(), function=raiser, results=(), pure=False)
    return views.concatenate(*[reshaped(x, (x.size,)) for x in parts], axis=0), unravel


publish(globals())
