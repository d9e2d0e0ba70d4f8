"""Handing a Program's large matrix multiplications to cuBLAS, where little would fuse with them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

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


class _Operand(NamedTuple):
    atom: Atom
    is_transposed: bool
    """Whether its contracted axes are not where `@` has them."""


def _as_matrices(atom: Atom, order: views.Axes, equation: Equation, side: int) -> _Operand | None:
    """A value whose axes in this `order` are a product's operand. None if it is no stack of matrices."""
    own = equation.params["batch"][side], equation.params["contract"][side]
    free = views.other_axes(len(order), own[0] + own[1])
    batch, contract, free = (tuple(order[axis] for axis in axes) for axes in (*own, free))
    plain, other = (free + contract, contract + free) if side == 0 else (contract + free, free + contract)
    for axes, is_transposed in ((plain, False), (other, True)):
        if batch + axes == tuple(range(len(order))):
            return _Operand(atom, is_transposed)
    return None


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

    def forms(self, equation: Equation, side: int) -> dict[Any, _Operand]:
        """By dtype, the earliest value that an operand is only a transpose or a widening of."""
        atom = equation.inputs[side]
        order, found = tuple(range(atom.type.ndim)), {}
        while True:
            if self.is_whole(atom) and (operand := _as_matrices(atom, order, equation, side)):
                found[atom.type.dtype] = operand
            if (source := self.definitions.get(atom)) is None:
                return found
            if source.primitive is views.transpose:
                order = tuple(source.params["permutation"][axis] for axis in order)
            elif source.primitive is not elementwise.convert or not _widens(source):
                return found
            atom = source.inputs[0]

    def call_for(self, equation: Equation) -> tuple[list[Atom], dict[str, Any]] | None:
        """The operands and the parameters of cuBLAS's routine, if it should be used."""
        (x, y), result = (atom.type for atom in equation.inputs), equation.outputs[0]
        count, k = (math.prod(x.shape[n] for n in equation.params[key][0]) for key in ("batch", "contract"))
        m, n = x.size // (count * k), y.size // (count * k)
        is_accurate = k <= _MOST_TERMS or x.dtype in dtypes.HALF
        is_alone = result not in self.fusible or k >= _HIDES_EPILOGUE
        if min(m, n, k) < _LEAST_SIDE or max(count, m, n, k) >= 2**31 or not (is_accurate and is_alone):
            return None
        left, right = self.forms(equation, 0), self.forms(equation, 1)
        if (dtype := min(left.keys() & right.keys(), key=lambda x: x.itemsize, default=None)) is None:
            return None
        transposed = left[dtype].is_transposed, right[dtype].is_transposed
        params = {"sizes": (count, m, n, k), "transposed": transposed, "dtypes": (dtype.name, x.dtype.name)}
        return [left[dtype].atom, right[dtype].atom], params | {"tf32": equation.params.get("tf32", False)}


def _widens(conversion: Equation) -> bool:
    return (
        conversion.inputs[0].type.dtype in dtypes.HALF and conversion.outputs[0].type.dtype == dtypes.FLOAT32
    )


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
    choice, values = _Choice(program), dict[Atom, Array]()

    def rule(equation: Equation, operands: list[Array]) -> list[Array] | None:
        values.update(zip(equation.inputs, operands))
        if any(equation.programs()):
            return equation.primitive.bind(operands, map_programs(equation, use_cublas))
        if not _is_large(equation) or (chosen := choice.call_for(equation)) is None:
            return None
        return call("gemm", [values[x] for x in chosen[0]], [equation.outputs[0].type], **chosen[1])

    return rewrite(program, rule)
