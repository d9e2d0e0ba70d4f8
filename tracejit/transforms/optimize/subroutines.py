"""Choosing the calls that stay calls, so that a body which is repeated is fused and compiled once."""

from __future__ import annotations

import collections

from tracejit.primitives import indexing
from tracejit.primitives.fused.attention import attention, attention_backward
from tracejit.primitives.fused.convolution import convolution
from tracejit.primitives.higher_order import calls
from tracejit.primitives.products import dot_general
from tracejit.trace.ir.program import Equation, Program, Var
from tracejit.trace.sizes import hint
from tracejit.transforms.caching import cached

LEAST_CALLS, LEAST_LENGTH = 4, 16
"""With fewer calls, or fewer equations in each, inlining them all costs little."""
_LEAST_PRODUCT = 1024
"""Nothing fuses across a call's edge. That is lost in the time of a product with this many results."""
PRODUCTS = (dot_general, convolution, attention, attention_backward)


def _is_call(equation: Equation) -> bool:
    return equation.primitive is calls.call or equation.primitive is calls.checkpoint


@cached
def is_worth_a_call(body: Program) -> bool:
    """A body that updates an array is not: a call has no way to do that in its caller's memory."""
    equations = list(body.all_equations())
    if any(x.primitive is indexing.scatter and isinstance(x.inputs[0], Var) for x in equations):
        return False
    sizes = [hint(y.type.size) for x in equations if x.primitive in PRODUCTS for y in x.outputs]
    return max(sizes, default=0) >= _LEAST_PRODUCT


def repeated_bodies(program: Program) -> frozenset[Program]:
    """Those of the calls in a Program, and in the calls that it inlines, that are to be compiled once."""
    counts: collections.Counter[Program] = collections.Counter()

    def count(program: Program) -> None:
        for equation in filter(_is_call, program.equations):
            if (body := equation.params["body"]).length >= LEAST_LENGTH:
                counts[body] += 1
                if counts[body] < LEAST_CALLS or not is_worth_a_call(body):
                    count(body)

    count(program)
    return frozenset(body for body, n in counts.items() if n >= LEAST_CALLS and is_worth_a_call(body))
