"""Rough costs, in vector instructions, for fusion and the schedules to weigh choices by."""

from __future__ import annotations

import collections
from typing import Any

from tracejit.kernels.ir import ops
from tracejit.kernels.ir.index import extent
from tracejit.kernels.ir.steps import Binder, Branch, Buffer, Call, Kernel, Load, Loop, StepBlock
from tracejit.kernels.math import OPERATIONS
from tracejit.trace.dtypes import FLOATING
from tracejit.trace.primitive import Primitive

SHORT_AXIS = 4
"""Loops of up to this many steps are unrolled."""
CHEAP = 10
"""Computing an element in this many instructions takes no longer than storing it and loading it again."""

_NOT_ARITHMETIC = frozenset({ops.CONSTANT, ops.AXIS, ops.BITCAST, ops.SELECT, ops.CONVERT})


def primitive_cost(primitive: Primitive[Any]) -> int:
    """The instructions for one element of an element-wise primitive. Any other counts as one."""
    op = OPERATIONS.get(primitive.name)
    return op.cost if op else 1


def traffic(kernel: Kernel) -> tuple[int, int]:
    """The operations on floats in one run of a kernel, and the bytes of the elements that it touches."""
    flops = 0
    touched: collections.Counter[Buffer] = collections.Counter()
    for x in kernel.nodes:
        if isinstance(x, Load):
            touched[x.buffer] += extent(x.axes)
        elif x.dtype in FLOATING and isinstance(x, Binder):
            flops += extent(x.axes.union(x.over)) * len(x.args)
        elif x.dtype in FLOATING and x.op not in _NOT_ARITHMETIC:
            flops += extent(x.axes) * (2 if x.op is ops.FMA else 1)
    for store in kernel.stores:
        touched[store.buffer] += extent(store.axes)
        flops += extent(store.axes) * (store.buffer.dtype in FLOATING and store.combine is not ops.SET)
    return flops, sum(min(count, buffer.size) * buffer.dtype.itemsize for buffer, count in touched.items())


def block_traffic(block: StepBlock) -> tuple[int, int] | None:
    """The sum of `traffic` over a run of a block, or None if it holds a step that has no estimate.

    A `while` counts as one step, and a branch as its side with the most operations.
    """
    flops = nbytes = 0
    for step in block.steps:
        runs, found = 1, None
        if isinstance(step, Kernel):
            found = traffic(step)
        elif isinstance(step, Loop):
            runs, found = 1 if step.test else step.length, block_traffic(step.body)
        elif isinstance(step, Call):
            found = block_traffic(step.body)
        elif isinstance(step, Branch):
            sides = list(map(block_traffic, step.blocks))
            found = None if None in sides else max(filter(None, sides))
        if found is None:
            return None
        flops, nbytes = flops + runs * found[0], nbytes + runs * found[1]
    return flops, nbytes
