"""Handing a Program's large matrix multiplications to cuBLAS, where little would fuse with them."""

from __future__ import annotations

import math
from typing import Any

from tracejit.gpu_nvptx.libraries.calls import call
from tracejit.primitives import elementwise, views
from tracejit.primitives.products import dot_general
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.ir.program import Atom, Equation, Program, Var
from tracejit.trace.ir.regions import map_programs
from tracejit.trace.rewriter import rewrite
from tracejit.trace.sizes import is_dynamic, structurally

_LEAST_WORK = 1 << 33
"""Multiplications, as in a product of side 2,048. A call of the library divides a graph in two, and costs the
host some tens of microseconds, which a smaller product would not hide."""
_LEAST_SIDE = 128
"""A thinner product is bound by memory, where fusion gains more than a better kernel."""
_HIDES_EPILOGUE = 4096
"""From this contraction length, one more pass over the result is a small part of the time."""
_MOST_TERMS = 8192
"""The library may add all terms in order, which past this is less accurate than a full-width sum must be."""


def _is_transposed(x: Any, batch: views.Axes, contract: views.Axes, last: bool) -> bool | None:
    """Whether the contracted axes are not where `@` has them. None if `x` is no stack of matrices."""
    if batch != tuple(range(len(batch))):
        return None
    leading, trailing = (tuple(range(n, n + len(contract))) for n in (len(batch), x.ndim - len(contract)))
    if contract not in (leading, trailing):
        return None
    return contract != (trailing if last else leading)


class _Choice:
    def __init__(self, program: Program) -> None:
        self.definitions: dict[Atom, Equation] = {y: x for x in program.equations for y in x.outputs}
        self.fusible: set[Atom] = set()
        """The values that an element-wise operation reads, directly or through views."""
        for equation in reversed(program.equations):
            family = equation.primitive.family
            if family == "elementwise" or (family == "view" and equation.outputs[0] in self.fusible):
                self.fusible.update(equation.inputs)

    def is_whole(self, x: Atom) -> bool:
        """Whether storing it costs no more than one pass. A view, such as of windows, may be far larger."""
        equation = self.definitions.get(x)
        if equation is None or equation.primitive.family != "view":
            return isinstance(x, Var)
        return equation.primitive in (views.reshape, views.transpose) and self.is_whole(equation.inputs[0])

    def operand_dtype(self, equation: Equation) -> Any:
        """Half precision, if both operands were only widened from it."""
        sources = [self.definitions.get(x) for x in equation.inputs]
        narrow = {
            x.inputs[0].type.dtype if x and x.primitive is elementwise.convert else None for x in sources
        }
        own = equation.inputs[0].type.dtype
        is_widened = own == dtypes.FLOAT32 and len(narrow) == 1 and narrow <= set(dtypes.HALF)
        return narrow.pop() if is_widened else own

    def parameters(self, equation: Equation) -> dict[str, Any] | None:
        (x, y), result = (atom.type for atom in equation.inputs), equation.outputs[0]
        contract, batch = equation.params["contract"], equation.params["batch"]
        count, k = (math.prod(x.shape[axis] for axis in axes[0]) for axes in (batch, contract))
        m, n = x.size // (count * k), y.size // (count * k)
        transposed = (
            _is_transposed(x, batch[0], contract[0], True),
            _is_transposed(y, batch[1], contract[1], False),
        )
        is_wide = min(m, n, k) >= _LEAST_SIDE
        is_possible = None not in transposed and max(count, m, n, k) < 2**31
        is_accurate = k <= _MOST_TERMS or x.dtype in dtypes.HALF
        is_alone = (result not in self.fusible or k >= _HIDES_EPILOGUE) and all(
            map(self.is_whole, equation.inputs)
        )
        if not (is_wide and is_possible and is_accurate and is_alone):
            return None
        kinds, tf32 = (self.operand_dtype(equation).name, x.dtype.name), equation.params.get("tf32", False)
        return {"sizes": (count, m, n, k), "transposed": transposed, "dtypes": kinds, "tf32": tf32}


def _is_large(equation: Equation) -> bool:
    if equation.primitive is not dot_general:
        return False
    x, y = (atom.type for atom in equation.inputs)
    if x.dtype not in dtypes.FLOATING or is_dynamic(*x.shape, *y.shape):
        return False
    k = math.prod(x.shape[axis] for axis in equation.params["contract"][0])
    return equation.outputs[0].type.size * k >= _LEAST_WORK


@structurally
def use_cublas(program: Program) -> Program:
    if not any(map(_is_large, program.all_equations())):
        return program
    choice, sources = _Choice(program), dict[Atom, Array]()

    def rule(equation: Equation, operands: list[Array]) -> list[Array] | None:
        if equation.primitive is elementwise.convert:
            sources[equation.outputs[0]] = operands[0]
        if any(equation.programs()):
            return equation.primitive.bind(operands, map_programs(equation, use_cublas))
        if not _is_large(equation) or (params := choice.parameters(equation)) is None:
            return None
        if params["dtypes"][0] != operands[0].dtype.name:
            operands = [sources[x] for x in equation.inputs]
        return call("gemm", operands, [equation.outputs[0].type], **params)

    return rewrite(program, rule)
