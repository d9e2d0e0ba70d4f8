"""How an elementary function joins the kernel IR."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from tracejit.kernels.ir import ops
from tracejit.kernels.ir.expression import Expr
from tracejit.trace.dtypes import FLOATING

Expansion = Callable[..., Expr]
Declared = TypeVar("Declared", bound=Expansion)

ELEMENTARY: dict[ops.Op, Expansion] = {}


def elementary(cost: int) -> Callable[[Declared], Declared]:
    """Declare an operation on floats, which has the name and the operands of the function that expands it.

    The function gets float32 or float64: half precision goes through float32. `cost` is in vector
    instructions on its usual path, in float32.
    """

    def declare(expansion: Declared) -> Declared:
        op = ops.Op(expansion.__name__, expansion.__code__.co_argcount, ops.uniform(FLOATING), cost)
        ELEMENTARY[op] = expansion
        return expansion

    return declare
