"""Custom derivatives, and what their rules get with `symbolic_zeros=True`."""

from tracejit.api.autodiff.closures import closure_convert, custom_gradient
from tracejit.api.autodiff.custom import custom_jvp, custom_vjp
from tracejit.api.autodiff.zeros import (
    CustomVJPPrimal,
    SymbolicZero,
    custom_vjp_primal_tree_values,
    zero_from_primal,
)
from tracejit.trace.boundary import publish

__all__ = [
    "CustomVJPPrimal",
    "SymbolicZero",
    "closure_convert",
    "custom_gradient",
    "custom_jvp",
    "custom_vjp",
    "custom_vjp_primal_tree_values",
    "zero_from_primal",
]

publish(globals())
