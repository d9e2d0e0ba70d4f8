"""Transposing a matrix once, ahead of a loop that multiplies by it at every step."""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.kernels.lowering import is_tiled_matmul
from tracejit.primitives import views
from tracejit.primitives.higher_order import control
from tracejit.primitives.products import dot_general
from tracejit.trace.array import Array
from tracejit.trace.ir.program import Atom, Equation, Program, Var
from tracejit.trace.sizes import estimating, hint

_ENOUGH_STEPS = 4
"""With fewer steps, the transposition costs more than it saves."""
_SHORT_ROW = 128
"""A matrix-vector product over rows this short spends its time summing across SIMD lanes."""


@estimating
def _is_better_transposed(equation: Equation, side: int) -> bool:
    matrix, contracted = equation.inputs[side].type, equation.params["contract"][side]
    if matrix.ndim != 2 or len(contracted) != 1 or equation.params["batch"][side]:
        return False
    if is_tiled_matmul(equation):  # a tile reads the right operand along its columns
        return side == 1 and contracted == (1,)
    rows, length = matrix.shape
    return matrix.size > control.SMALL_ARRAY and 1 < length < _SHORT_ROW and rows >= 2 * length


def arrange_consts(body: Program, consts: Sequence[Array], steps: float) -> tuple[Program, list[Array]]:
    """The body reading some consts through transposed copies, and those copies, which it takes first."""
    values: dict[Atom, Array] = dict(zip(body.inputs, consts)) if hint(steps) >= _ENOUGH_STEPS else {}
    transposed: dict[Atom, Var] = {}
    sources: dict[Atom, Atom] = {}
    equations = []

    def copy_of(x: Atom) -> Var:
        return transposed.setdefault(x, Var(x.type.with_shape(x.type.shape[::-1])))

    for equation in body.equations:
        if equation.primitive.regions:  # an inner loop's copy is made ahead of this loop too
            inputs = [copy_of(sources[x]) if x in sources else x for x in equation.inputs]
            equation = equation.replace(inputs)
        elif (
            equation.primitive is views.transpose
            and equation.inputs[0] in values
            and equation.params["permutation"] == (1, 0)
        ):
            sources[equation.outputs[0]] = equation.inputs[0]
        for side, x in enumerate(equation.inputs) if equation.primitive is dot_general else ():
            if x in values and _is_better_transposed(equation, side):
                inputs, contract = list(equation.inputs), list(equation.params["contract"])
                inputs[side] = copy_of(x)
                contract[side] = (1 - contract[side][0],)
                params = {**equation.params, "contract": tuple(contract)}
                equation = equation.replace(inputs, params)
        equations.append(equation)
    copies = [views.transpose(values[x], permutation=(1, 0)) for x in transposed]
    return Program([*transposed.values(), *body.inputs], equations, body.outputs), copies
