"""The half of fusion that follows requests: whether an equation is inlined, and what it then asks for."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tracejit.kernels.costs import CHEAP, SHORT_AXIS, primitive_cost, survey
from tracejit.kernels.fusion import groups
from tracejit.kernels.fusion.groups import FusionGroup, FusionOptions, Request, nest, request
from tracejit.kernels.ir import index, ops, steps
from tracejit.kernels.ir.expression import BOOL, TRUE, Expr, apply
from tracejit.kernels.ir.index import Index
from tracejit.kernels.ir.steps import Axes, Buffer, Kernel, Store
from tracejit.kernels.lowering import (
    Combine,
    Contraction,
    Reads,
    contraction_of,
    elementwise_value,
    is_tiled_matmul,
    literal_value,
    view_reads,
)
from tracejit.primitives import elementwise, indexing, views
from tracejit.primitives.products import dot_general
from tracejit.trace.ir.program import Atom, Equation, Literal, Program, Var
from tracejit.trace.types import Shape

Wanted = tuple[Atom, Request]

_MAX_INLINE_PARTS = 4
_LARGE_MASK = 1 << 17
_SOON = 3
"""In steps."""
_COPIED_UNDER_WINDOWS = 256
"""From this many reads by sliding windows, a value is stored and not computed for each."""
_MAX_INDEX_DEPTH = 12
"""How deep the divisions and loads in an index may nest. Each view or gather that it passes adds to them, and
can double the work of simplifying it, so a longer chain is cut by storing a value."""
_MAX_PEEK_DEPTH = 24
"""How many equations a gather's index, or a matrix multiplication's operand, is followed through."""


def _is_swollen(at: Index) -> bool:
    return any(position.depth > _MAX_INDEX_DEPTH for position in at)


class Inliner:
    def __init__(self, program: Program, style: FusionOptions, in_lanes: bool) -> None:
        self.program, self.style, self.in_lanes = program, style, in_lanes
        self.definitions = {x: equation for equation in program.equations for x in equation.outputs}
        self.surveys = survey(program)
        self.buffers: dict[Atom, Buffer] = {}
        self.requests: dict[Atom, dict[Request, None]] = {}
        self.deadlines: dict[Atom, int] = {}
        """For each value that must be stored: the number of the earliest step that loads it."""
        self.fills: list[tuple[int, Kernel]] = []
        self.recipes: list[tuple[Wanted, list[Wanted], Combine]] = []
        self.values: dict[Wanted, Expr] = {}
        self.updated = {self._base(e.inputs[0]) for e in program.equations if e.primitive is indexing.scatter}

    # Buffers.

    def _base(self, x: Atom) -> Atom:
        """The value that `x` is a reshape of. They share a buffer."""
        while isinstance(x, Var) and x in self.definitions and self.definitions[x].primitive is views.reshape:
            x = self.definitions[x].inputs[0]
        return x

    def _buffer(self, x: Atom) -> Buffer:
        x = self._base(x)
        if x not in self.buffers:
            self.buffers[x] = Buffer(x.type.size, x.type.dtype)
        return self.buffers[x]

    def _stored(self, x: Atom, deadline: int) -> Buffer:
        """The buffer of `x`, which must be full before step `deadline` starts."""
        x = self._base(x)
        if isinstance(x, Var):
            self.deadlines[x] = max(self.deadlines.get(x, -1), deadline)
            return self._buffer(x)
        buffer = Buffer(x.type.size, x.type.dtype)
        if buffer.size:
            loops, (position,) = nest((buffer.size,))
            fill = Kernel((Store(buffer, position, literal_value(x), loops),), operations=("fill",))
            self.fills.append((deadline, fill))
        return buffer

    def _value(self, wanted: Wanted) -> Expr:
        x, (_, _, at) = wanted
        if isinstance(x, Literal):
            return literal_value(x)
        found = self.values.get(wanted)
        return steps.load(self._buffer(x), index.flatten(at, x.type.shape)) if found is None else found

    def _peek(self, x: Atom, at: Index, draft: FusionGroup, arithmetic: bool, depth: int = 0) -> Expr:
        """The expression for an element now, through views and perhaps cheap arithmetic, down to loads."""
        if isinstance(x, Literal):
            return literal_value(x)
        equation = self.definitions.get(x)
        is_cheap = self.surveys[x].cost <= CHEAP and depth < _MAX_PEEK_DEPTH and not _is_swollen(at)
        if equation and is_cheap and not self._reads_updated(equation):
            primitive = equation.primitive
            if primitive.family == "view" and (arithmetic or primitive not in (views.concatenate, views.pad)):
                reads, combine = view_reads(equation, at)
                return combine(*[self._peek(*read, draft, arithmetic, depth + 1) for read in reads])
            if primitive is indexing.gather and not equation.inputs[1].type.shape and not arithmetic:
                wanted = Request(draft, (), at)
                source = self._window_element(
                    equation.inputs[0].type.shape,
                    equation.inputs[1:],
                    equation.params["sizes"],
                    equation,
                    wanted,
                )
                return self._peek(equation.inputs[0], source[0], draft, arithmetic, depth + 1)
            if primitive.family == "elementwise" and (arithmetic or primitive is elementwise.convert):
                return elementwise_value(
                    equation,
                    self.style.rsqrt,
                    *[self._peek(y, at, draft, arithmetic, depth + 1) for y in equation.inputs],
                )
        return steps.load(self._stored(x, draft.number), index.flatten(at, x.type.shape))

    # Inlining.

    def _reads_updated(self, equation: Equation) -> bool:
        """A small read of an array that is updated is made at once, so that the update can be in place."""
        if equation.primitive is not indexing.gather and equation.primitive is not views.static_slice:
            return False
        source = equation.inputs[0]
        return self._base(source) in self.updated and 4 * equation.outputs[0].type.size <= source.type.size

    def _inlines(self, equation: Equation, requests: list[Request]) -> bool:
        (result,) = equation.outputs
        if equation.primitive is views.reshape:
            return True
        if self._reads_updated(equation) or not all(self._fits(equation, wanted) for wanted in requests):
            return False
        if equation.inputs and any(_is_swollen(wanted.at) for wanted in requests):
            return False
        if equation.primitive is views.concatenate:
            return len(equation.inputs) <= _MAX_INLINE_PARTS and len(requests) <= groups.MAX_COPIES
        computes = equation.primitive.family != "view" or equation.primitive is views.pad
        if computes and max(map(groups.elements, requests)) >= max(
            2 * result.type.size, _COPIED_UNDER_WINDOWS
        ):
            return False  # it lies under sliding windows, where even a pad's masks cost more than a copy
        if equation.primitive.family == "view":
            return True
        if len(requests) > 1 and contraction_of(equation):
            return False
        return groups.worth_recomputing(result, self.surveys[result], requests) and not (
            equation.primitive is dot_general and groups.evaluations(requests[0]) > result.type.size
        )

    def _frees_operand(self, equation: Equation, requests: list[Request], now: int) -> bool:
        """Whether a large mask is wanted long after the numbers that it compares, as that of a ReLU is."""
        mask, compared = (
            equation.outputs[0].type,
            [self._base(x) for x in equation.inputs if isinstance(x, Var)],
        )
        if mask.dtype != BOOL or mask.size < _LARGE_MASK or len(compared) != 1:
            return False
        (x,), soon = compared, now - _SOON
        if not isinstance(x, Var) or x not in self.definitions or x in self.deadlines:
            return False
        first_use = max((wanted.draft.number for wanted in requests), default=soon)
        last_other_use = min((wanted.draft.number for wanted in self.requests.get(x, ())), default=-1)
        computed = self.definitions[x].primitive.family != "view"
        return computed and x.type.dtype.itemsize >= 4 and first_use < soon <= last_other_use

    def _is_tiled(self, equation: Equation) -> bool:
        return not self.in_lanes and is_tiled_matmul(equation)

    def _fits(self, equation: Equation, wanted: Request) -> bool:
        if equation.primitive.family == "view" and equation.primitive is not views.concatenate:
            return True
        if not wanted.draft.has_room:
            return False
        if self._is_tiled(equation):
            return groups.takes_product(wanted, equation)
        contraction = contraction_of(equation)
        return contraction is None or groups.takes_reduction(wanted, contraction, self.style)

    def _want(self, x: Atom, wanted: Request) -> Wanted:
        if isinstance(x, Var):
            self.requests.setdefault(x, {})[wanted] = None
        return x, wanted

    def _want_all(self, reads: Reads, draft: FusionGroup, loops: Axes) -> list[Wanted]:
        return [self._want(x, request(draft, loops, at)) for x, at in reads]

    def _inline(self, equation: Equation, wanted: Request) -> None:
        draft, loops, at = wanted
        combine: Combine
        if equation.primitive.family == "elementwise":
            operands = [self._want(x, wanted) for x in equation.inputs]
            combine = functools.partial(elementwise_value, equation, self.style.rsqrt)
            draft.cost += primitive_cost(equation.primitive)
        elif equation.primitive.family == "view":
            reads, combine = view_reads(equation, at)
            operands = self._want_all(reads, draft, loops)
        elif equation.primitive is indexing.gather:
            source = self._window_element(
                equation.inputs[0].type.shape, equation.inputs[1:], equation.params["sizes"], equation, wanted
            )[0]
            operands, combine = (
                self._want_all([(equation.inputs[0], source)], draft, loops),
                lambda value: value,
            )
        else:
            operands, combine = self._contract(equation, wanted)
        if equation.primitive.family != "view" or not equation.inputs:
            draft.equations.append(equation)
        self.recipes.append(((equation.outputs[0], wanted), operands, combine))

    def _window_element(
        self, shape: Shape, starts: Sequence[Atom], sizes: Sequence[int], equation: Equation, wanted: Request
    ) -> tuple[Index, Expr]:
        """Where in an array an element of a gather's or scatter's window is, and whether the window fits."""
        rank = starts[0].type.ndim
        element, fits = list(wanted.at[rank:]), TRUE
        for start, axis, size in zip(starts, equation.params["axes"], sizes):
            first, last = self._peek(start, wanted.at[:rank], wanted.draft, True), shape[axis] - size
            element[axis] = index.affine([(index.clamp(first, last), 1), (element[axis], 1)])
            fits &= index.within(first, last + 1)
        return tuple(element), fits

    def _contract(self, equation: Equation, wanted: Request) -> tuple[list[Wanted], Combine]:
        contraction = contraction_of(equation)
        assert contraction
        draft = wanted.draft
        loops, inner = nest(tuple(contraction.shape[axis] for axis in contraction.reduced), wanted.loops)
        places = dict(zip(contraction.kept + contraction.reduced, wanted.at + inner))
        reads = contraction.reads(tuple(places[axis] for axis in sorted(places)))
        bound = loops[len(wanted.loops) :]
        if self._is_tiled(equation):
            draft.has_matmul = True
            left, right = (self._peek(x, at, draft, False) for x, at in reads)
            tiled = steps.matmul(bound, left, right, equation.params.get("tf32", False))
            return [], lambda: tiled
        draft.reductions += contraction.length > SHORT_AXIS
        # What is read inside a loop that hides one of the kernel's is not one element to each point.
        draft.uniform &= set(bound).isdisjoint(draft.loops)
        return self._reduction(contraction, reads, draft, loops, bound)

    def _reduction(
        self, contraction: Contraction, reads: Reads, draft: FusionGroup, loops: Axes, bound: Axes
    ) -> tuple[list[Wanted], Combine]:
        for x, _ in reads:
            # The vector of a matrix-vector product would be computed one number at a time.
            is_vector = isinstance(x, Var) and SHORT_AXIS**2 < x.type.size < contraction.size
            if is_vector and self.surveys[x].cost > 2:
                self._stored(x, draft.number)

        def combine(*values: Expr) -> Expr:
            return steps.reduce(
                contraction.combine, bound, apply(ops.MUL, *values) if values[1:] else values[0]
            )

        return self._want_all(reads, draft, loops), combine
