"""What fusion finds out about a Program before it starts."""

from __future__ import annotations

import collections
import dataclasses

from tracejit.kernels.costs import CHEAP, primitive_cost
from tracejit.kernels.fusion.groups import FusionOptions
from tracejit.kernels.ir import ops
from tracejit.kernels.lowering import contraction_of, is_tiled_matmul
from tracejit.kernels.math import OPERATIONS
from tracejit.kernels.prepare.scatters import compensated_scatter
from tracejit.primitives import indexing, reductions, views
from tracejit.primitives.higher_order import calls, control
from tracejit.primitives.higher_order.callbacks import callback
from tracejit.primitives.higher_order.foreign import foreign_call
from tracejit.primitives.products import dot_general
from tracejit.primitives.sizes import size_value
from tracejit.primitives.windows import windows
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Atom, Equation, Literal, Program, Var
from tracejit.trace.sizes import hint, same

_STRUCTURAL = {
    *(views.broadcast, views.concatenate, views.iota, views.pad, views.reshape, views.reverse),
    *(views.static_slice, views.transpose, windows, indexing.gather, indexing.scatter, compensated_scatter),
    *(*reductions.COMBINERS, reductions.cumulative, dot_general),
    *(calls.call, control.cond, control.scan, control.while_loop, callback, foreign_call, size_value),
}
"""The primitives that fusion has code for, besides the element-wise ones."""
_ANCESTOR_BITS = 1021
"""Values share the bits of `ancestors` in turn, so that it stays short. A false match is harmless."""


@dataclasses.dataclass
class ProducerCost:
    """What it takes to compute a value. The backward walk needs this before it reaches the producers."""

    cost: int
    """Instructions to compute one element, from values that would be stored rather than computed twice."""
    reads: dict[Atom, int]
    """The sizes in bytes of those values."""
    ancestors: int
    """A bit for each value of at least this size that it derives from. Sharing one is a reason to fuse."""
    replaces: int = 0
    """The bytes of those that nothing else needs, which would not be stored if this value were."""


def _require_supported(equation: Equation) -> None:
    primitive = equation.primitive
    op = OPERATIONS.get(primitive.name) if primitive.registered else None
    is_operation = primitive.family == "elementwise" and op and op not in ops.INTERNAL
    if not (is_operation or primitive in _STRUCTURAL or (primitive.multiple and primitive.lowering)):
        problem = f"the primitive {primitive} has no lowering, definition, or code of its own in `kernels`"
        raise located(NotImplementedError, f"{problem}.", equation.source)


class Analysis:
    """Nothing in it changes during the walk."""

    def __init__(self, program: Program, options: FusionOptions) -> None:
        equations = program.equations
        self.program, self.options = program, options
        self.definitions = program.definitions()
        self.users: dict[Atom, list[Equation]] = collections.defaultdict(list)
        for equation in equations:
            _require_supported(equation)
            for x in set(equation.inputs):
                self.users[x].append(equation)
        self.contractions = {equation: found for equation in equations if (found := contraction_of(equation))}
        self.tiled = set() if options.in_lanes else set(filter(is_tiled_matmul, self.contractions))
        self.updated = {self.base(e.inputs[0]) for e in equations if e.primitive is indexing.scatter}
        self.costs = self._producer_costs()

    def base(self, x: Atom) -> Atom:
        """The value that `x` is a reshape of. They share a buffer."""
        while x in self.definitions and self.definitions[x].primitive is views.reshape:
            x = self.definitions[x].inputs[0]
        return x

    def _producer_costs(self) -> dict[Atom, ProducerCost]:
        costs: dict[Atom, ProducerCost] = {}
        outputs = set(self.program.outputs)
        fusible: set[Atom] = set()

        def stored(x: Var) -> ProducerCost:
            return ProducerCost(0, {x: x.type.nbytes}, 1 << len(costs) % _ANCESTOR_BITS)

        for x in self.program.inputs:
            costs[x] = stored(x)
        for equation in self.program.equations:
            if equation.primitive.family == "other" and equation.primitive is not indexing.gather:
                for x in equation.outputs:
                    costs[x] = stored(x)
                if equation.primitive is dot_general:
                    fusible.update(equation.outputs)
                    matrix = max(equation.inputs, key=lambda x: hint(x.type.size))
                    if equation not in self.tiled and isinstance(matrix, Var):  # two may read it together
                        costs[equation.outputs[0]].ancestors |= costs[matrix].ancestors
                continue
            (result,) = equation.outputs
            made = costs[result] = stored(result)
            made.cost, made.reads = _own_cost(equation), {}
            fusible.add(result)
            for operand in equation.inputs:
                if isinstance(operand, Literal):
                    continue
                if same(operand.type.size, 1) and not same(result.type.size, 1):
                    continue  # it is computed once, outside the loops
                producer, nbytes = costs[operand], operand.type.nbytes
                recomputed = producer.cost <= CHEAP
                made.cost += producer.cost if recomputed else 0
                made.reads.update(producer.reads if recomputed else {operand: nbytes})
                is_only_use = len(self.users[operand]) == 1 and operand not in outputs
                if is_only_use and operand in fusible and operand.type.size == result.type.size:
                    is_inlined = recomputed and producer.reads.keys() != {operand}
                    made.replaces += producer.replaces if is_inlined else nbytes
                made.ancestors |= (
                    producer.ancestors if hint(operand.type.size) >= hint(result.type.size) else 0
                )
        return costs


def _own_cost(equation: Equation) -> int:
    family = equation.primitive.family
    if family == "reduction":
        return CHEAP + 1  # never computed twice
    if equation.primitive in (views.concatenate, views.pad, indexing.gather):
        return len(equation.inputs)
    return 0 if family == "view" else max(primitive_cost(equation.primitive), 1)
