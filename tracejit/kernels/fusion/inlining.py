"""Following requests through the equations that are inlined, and then building their expressions."""

from __future__ import annotations

from tracejit.kernels import lowering
from tracejit.kernels.costs import CHEAP, SHORT_AXIS, primitive_cost
from tracejit.kernels.fusion import heuristics
from tracejit.kernels.fusion.analysis import Analysis
from tracejit.kernels.fusion.groups import Element, FusionGroup, Recipe, Request, nest
from tracejit.kernels.fusion.reasons import Reason
from tracejit.kernels.fusion.stored import StoredValues
from tracejit.kernels.ir import index, steps
from tracejit.kernels.ir.expression import TRUE, Expr
from tracejit.kernels.ir.index import Index
from tracejit.kernels.lowering import IDENTITY, Elementwise, Reduction, Selection, literal_value, view_reads
from tracejit.primitives import elementwise, indexing, views
from tracejit.trace.ir.program import Atom, Equation, Literal, Var
from tracejit.trace.sizes import hint
from tracejit.trace.types import Shape

_MAX_PEEK_DEPTH = 24
"""How many equations a gather's index, or a matrix multiplication's operand, is followed through."""
_FREE_VECTOR_COST = 2
"""Inlined, the vector of a matrix-vector multiplication is computed for each row. It may cost this much."""


class Inliner:
    def __init__(self, analysis: Analysis, stored: StoredValues) -> None:
        self._analysis, self._stored = analysis, stored
        self.requests: dict[Atom, dict[Request, list[Equation]]] = {}
        """The elements of each value that are wanted, each with the equations that use it through views."""
        self._recipes: list[tuple[Element, Recipe]] = []
        self.values: dict[Element, Expr] = {}
        """After `build_all`: the elements that are computed. Any other is loaded."""

    def want(self, x: Atom, request: Request, *consumers: Equation) -> Element:
        if isinstance(x, Var):
            self.requests.setdefault(x, {}).setdefault(request, []).extend(consumers)
        return x, request

    def _want_all(self, reads: lowering.Reads, inside: Request, *consumers: Equation) -> list[Element]:
        return [
            self.want(x, Request(inside.group, inside.loops, at).hoisted(), *consumers) for x, at in reads
        ]

    def inline(self, equation: Equation, request: Request) -> None:
        """Have the request's group compute the element, and pass the request on to the operands."""
        (result,), group, family = equation.outputs, request.group, equation.primitive.family
        if family == "elementwise":
            operands = [self.want(x, request, equation) for x in equation.inputs]
            recipe = Recipe(Elementwise(equation, self._analysis.options.rsqrt), operands)
            group.cost += primitive_cost(equation.primitive)
        elif family == "view":
            reads, selection = view_reads(equation, request.at)
            consumers = dict.fromkeys(self.requests.get(result, {}).get(request, [equation]))
            recipe = Recipe(selection, self._want_all(reads, request, *consumers))
        elif equation.primitive is indexing.gather:
            read = equation.inputs[0], self._gathered(equation, request)
            recipe = Recipe(IDENTITY, self._want_all([read], request, equation))
        else:
            recipe = self._contract(equation, request)
        if family != "view" or not equation.inputs:
            group.equations.append(equation)
        self._recipes.append(((result, request), recipe))

    def _contract(self, equation: Equation, request: Request) -> Recipe:
        contraction, group = self._analysis.contractions[equation], request.group
        loops, inner = nest(tuple(contraction.shape[axis] for axis in contraction.reduced), request.loops)
        places = dict(zip(contraction.kept + contraction.reduced, request.at + inner))
        point, over = tuple(places[axis] for axis in sorted(places)), loops[len(request.loops) :]
        if equation in self._analysis.tiled:
            group.has_matmul = True
            left, right = (self._peek(x, at, group, equation, False) for x, at in contraction.reads(point))
            product = steps.matmul(over, left, right, equation.params.get("tf32", False))
            return Recipe(Selection((), product), ())
        group.reductions += hint(contraction.length) > SHORT_AXIS
        # What is read inside a loop that hides one of the kernel's is not one element to each point.
        group.uniform &= set(over).isdisjoint(group.loops)
        return self.reduction(equation, Request(group, loops, point), over)

    def reduction(self, equation: Equation, inside: Request, over: steps.Axes) -> Recipe:
        """A contraction over these axes. `inside` has all of its loops, and the point that they stand at."""
        contraction = self._analysis.contractions[equation]
        reads = contraction.reads(inside.at)
        for x, _ in reads:
            is_vector = isinstance(x, Var) and SHORT_AXIS**2 < hint(x.type.size) < hint(contraction.size)
            if is_vector and self._analysis.costs[x].cost > _FREE_VECTOR_COST:
                self._stored.require(x, inside.group.number, equation, Reason.VECTOR_OPERAND)
        return Recipe(Reduction(contraction.combine, over), self._want_all(reads, inside, equation))

    def _gathered(self, gather: Equation, request: Request) -> Index:
        return self.window_element(gather, gather.inputs[0].type.shape, gather.params["sizes"], request)[0]

    def window_element(
        self, equation: Equation, shape: Shape, sizes: Shape, request: Request
    ) -> tuple[Index, Expr]:
        """Where in an array an element of a gather's or scatter's window is, and whether the window fits."""
        axes = equation.params["axes"]
        starts = equation.inputs[-len(axes) :]
        rank = starts[0].type.ndim
        element, fits = list(request.at[rank:]), TRUE
        for start, axis, size in zip(starts, axes, sizes):
            first = self._peek(start, request.at[:rank], request.group, equation, True)
            last = shape[axis] - size
            element[axis] = index.affine([(index.clamp(first, last), 1), (element[axis], 1)])
            fits &= index.within(first, last + 1)
        return tuple(element), fits

    def _peek(
        self, x: Atom, at: Index, group: FusionGroup, consumer: Equation, is_index: bool, depth: int = 0
    ) -> Expr:
        """The expression for an element, without waiting for the walk to reach its producers.

        An index is followed through views and cheap arithmetic. An operand of a matrix multiplication is
        followed only as far as it stays a strided load. What is left must be stored.
        """
        if isinstance(x, Literal):
            return literal_value(x)

        def peek(y: Atom, at: Index) -> Expr:
            return self._peek(y, at, group, consumer, is_index, depth + 1)

        analysis, equation = self._analysis, self._analysis.definitions.get(x)
        is_cheap = analysis.costs[x].cost <= CHEAP and depth < _MAX_PEEK_DEPTH
        is_cheap = is_cheap and not heuristics.is_too_deep(at)
        if equation and is_cheap and not heuristics.precedes_update(analysis, equation):
            primitive = equation.primitive
            if primitive.family == "view" and (is_index or primitive not in (views.concatenate, views.pad)):
                reads, selection = view_reads(equation, at)
                return selection.build([peek(*read) for read in reads])
            if primitive is indexing.gather and not equation.inputs[1].type.shape and not is_index:
                return peek(equation.inputs[0], self._gathered(equation, Request(group, (), at)))
            if primitive.family == "elementwise" and (is_index or primitive is elementwise.convert):
                operands = [peek(y, at) for y in equation.inputs]
                return Elementwise(equation, analysis.options.rsqrt).build(operands)
        reason = Reason.INDICES if is_index else Reason.MATMUL_OPERAND
        buffer = self._stored.require(x, group.number, consumer, reason)
        return steps.load(buffer, index.flatten(at, x.type.shape))

    def build_all(self) -> None:
        """Once the walk is over, build each inlined element, in the Program's order."""
        for element, recipe in reversed(self._recipes):
            self.values[element] = self.build(recipe)

    def build(self, recipe: Recipe) -> Expr:
        return recipe.formula.build(list(map(self._value, recipe.operands)))

    def _value(self, element: Element) -> Expr:
        x, request = element
        if isinstance(x, Literal):
            return literal_value(x)
        if (computed := self.values.get(element)) is not None:
            return computed
        return steps.load(self._stored.buffer(x), index.flatten(request.at, x.type.shape))
