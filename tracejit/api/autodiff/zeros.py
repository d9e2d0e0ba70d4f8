"""Tangents that are known to be zero, as users see them."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from tracejit.api.float0 import is_float0
from tracejit.api.inspection import ShapeDtypeStruct, typeof
from tracejit.api.tracing import Spec
from tracejit.trace import dtypes
from tracejit.trace.boundary import follows_jax
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.tracer import zeros
from tracejit.trace.types import Shape
from tracejit.transforms.autodiff.jvp import is_float


class SymbolicZero:
    """A tangent or a cotangent that is known to be zero, in a rule with `symbolic_zeros=True`."""

    describe: Any = ShapeDtypeStruct
    """The class of `aval`."""

    def __init__(self, aval: Any) -> None:
        self.aval = aval

    @property
    def shape(self) -> Shape:
        return self.aval.shape

    @property
    def dtype(self) -> np.dtype:
        return self.aval.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.aval.size

    def __repr__(self) -> str:
        return f"SymbolicZero({self.aval})"


@dataclasses.dataclass
class CustomVJPPrimal:
    """An argument's leaf in a forward rule with `symbolic_zeros=True`, and whether it needs a cotangent."""

    value: Any
    perturbed: bool


def custom_vjp_primal_tree_values(tree: Any) -> Any:
    """A forward rule's argument, with the `value` of each `CustomVJPPrimal` in its place."""
    leaves, structure = pytree.flatten(tree, lambda x: isinstance(x, CustomVJPPrimal))
    for leaf in leaves:
        if not isinstance(leaf, CustomVJPPrimal):
            problem = f"expected a CustomVJPPrimal at each leaf, but got a {type(leaf).__name__}"
            raise located(TypeError, f"custom_vjp_primal_tree_values: {problem}.")
    return pytree.unflatten(structure, [leaf.value for leaf in leaves])


def is_zero(x: Any) -> bool:
    """Whether a rule's result stands for a zero tangent."""
    return x is None or isinstance(x, SymbolicZero) or is_float0(x)


def zero_tangent_of(spec: Spec, symbolic: bool = False) -> Any:
    """Integers have integer zeros, or under JAX's rules a NumPy array of float0."""
    type, weak = spec
    has_float0 = follows_jax() and not is_float(type)
    if symbolic:
        dtype = dtypes.FLOAT0 if has_float0 else type.dtype
        return SymbolicZero(SymbolicZero.describe(type.shape, dtype, weak_type=weak))
    return np.zeros(type.shape, dtypes.FLOAT0) if has_float0 else zeros(type).with_weak_type(weak)


def zero_from_primal(val: Any, symbolic_zeros: bool = False) -> Any:
    """A zero tangent for each leaf of a pytree: an array, or with `symbolic_zeros` a SymbolicZero."""
    leaves, structure = pytree.flatten(val)
    specs = [(x.type, x.weakness) for x in map(typeof, leaves)]
    return pytree.unflatten(structure, [zero_tangent_of(spec, symbolic_zeros) for spec in specs])
