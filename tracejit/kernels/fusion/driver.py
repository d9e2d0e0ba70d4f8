"""Fusion: from a decomposed Program to kernels.

One walk from the last equation to the first decides everything. When it reaches an equation it
knows every *request* for its result: which kernel wants which element, inside which loops. It
either inlines the equation, passing the requests on to the operands, or stores the result, from
a kernel that exists already or from a new one. A walk forward then builds the expressions.
If a kernel turns out to compute a sum twice, the walk is made again with that sum in a kernel before it.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection

from tracejit.kernels.costs import SHORT_AXIS
from tracejit.kernels.fusion import groups
from tracejit.kernels.fusion.groups import FusionGroup, FusionOptions, Request, nest, squeezed
from tracejit.kernels.fusion.inlining import Inliner, Wanted
from tracejit.kernels.fusion.repeats import repeated_sums
from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import Expr
from tracejit.kernels.ir.steps import (
    Axes,
    Branch,
    Buffer,
    CustomKernel,
    ForeignCall,
    HostCall,
    Kernel,
    Loop,
    Step,
    StepBlock,
    Store,
    StoreMode,
)
from tracejit.kernels.lowering import Contraction, contraction_of, literal_value
from tracejit.kernels.prepare.scatters import compensated_scatter
from tracejit.primitives import indexing, reductions, views
from tracejit.primitives.higher_order import control
from tracejit.primitives.higher_order.foreign import foreign_call
from tracejit.trace.ir.program import Atom, Equation, Literal, Program, Var

_SIBLING_WINDOW = 8
_TASK_BYTES = 512 * 1024
_FILLED_SHARE = 8
"""A table is filled whole if it has at most this many elements for each one that is read."""


def fuse(program: Program, style: FusionOptions, in_lanes: bool = False) -> StepBlock:
    """The kernels and control steps of a Program. `in_lanes` says that it is the body of a loop in lanes."""
    apart: set[Var] = set()
    if in_lanes:
        style = dataclasses.replace(style, accumulates=False)
    while True:
        fusion = _Fusion(program, style, in_lanes, apart)
        block = fusion.block()
        sums = {x for step in block.steps if isinstance(step, Kernel) for x in repeated_sums(step)}
        holders = {x for (x, _), value in fusion.values.items() if value in sums} if sums else set()
        repeated = {x for x in holders if isinstance(x, Var) and contraction_of(fusion.definitions[x])}
        if repeated <= apart:
            return block
        apart |= repeated


class _Fusion(Inliner):
    def __init__(
        self, program: Program, style: FusionOptions, in_lanes: bool, apart: Collection[Var]
    ) -> None:
        super().__init__(program, style, in_lanes)
        self.apart = apart
        """Values that no kernel both computes and uses."""
        self.steps: list[FusionGroup | Step] = []
        self.users: dict[Atom, list[Equation]] = {}
        """Of each scatter's result."""
        for equation in program.equations:
            for x in equation.inputs:
                self.users.get(x, []).append(equation)
            if equation.primitive is indexing.scatter:
                self.users[equation.outputs[0]] = []

    def block(self) -> StepBlock:
        outputs = [self._stored(x, -1) for x in self.program.outputs]
        for equation in reversed(self.program.equations):
            if equation.primitive.multiple:
                self._control(equation)
            elif equation.outputs[0] in self.requests or equation.outputs[0] in self.deadlines:
                self._place(equation, list(self.requests.get(equation.outputs[0], ())))
        for wanted, operands, combine in reversed(self.recipes):
            self.values[wanted] = combine(*map(self._value, operands))
        # A constant is written just before the step that needs it.
        numbered = [(n, 0, _finish(s) if isinstance(s, FusionGroup) else s) for n, s in enumerate(self.steps)]
        numbered += [(n, 1, fill) for n, fill in self.fills]
        steps = [equation for *_, equation in sorted(numbered, key=lambda entry: entry[:2], reverse=True)]
        inputs = [self._buffer(x) for x in self.program.inputs]
        buffers = {x: buffer for x, buffer in self.buffers.items() if isinstance(x, Var)}
        return StepBlock(inputs, steps, outputs, self.program, buffers)

    def _place(self, equation: Equation, requests: list[Request]) -> None:
        (result,) = equation.outputs
        primitive = equation.primitive
        if primitive in (indexing.scatter, compensated_scatter):
            self._scatter(equation)
        elif primitive is reductions.cumulative:
            self._cumulative(equation)
        elif result in self.apart:
            users = [wanted.draft.number for wanted in requests]
            self._store(equation, [], max([self.deadlines.get(result, -1), *users]))
        elif self._frees_operand(equation, requests, len(self.steps)):
            self._store(equation, [], len(self.steps) - 1)
        elif result not in self.deadlines and self._inlines(equation, requests):
            for wanted in requests:
                self._inline(equation, wanted)
        elif primitive is views.concatenate:
            self._concatenate(equation)
        else:
            self._store(equation, requests, self.deadlines.get(result, -1))

    def _new_draft(self, loops: Axes, domain: tuple[int, ...], result: Var) -> FusionGroup:
        draft = FusionGroup(len(self.steps), loops, squeezed(domain), self.surveys[result].lineage)
        self.steps.append(draft)
        return draft

    def _add_store(self, draft: FusionGroup, store: Callable[[Expr], Store], wanted: Wanted) -> None:
        draft.stores.append(lambda: store(self._value(wanted)))

    def _store(self, equation: Equation, requests: list[Request], loaded_by: int) -> None:
        (result,) = equation.outputs
        shape, contraction = result.type.shape, contraction_of(equation)
        first_user = max([wanted.draft.number for wanted in requests], default=-1)
        earliest = [wanted for wanted in requests if wanted.draft.number == first_user]
        ready_before = max(first_user, loaded_by)
        if (
            contraction
            and not self._is_tiled(equation)
            and (leading := groups.leading_axes(contraction, self.style))
        ):
            return self._accumulate(equation, contraction, leading, ready_before)
        loops, at = nest(shape)
        if self._is_tiled(equation) or self._reads_updated(equation):
            domain, sibling = shape, None
        else:
            domain = shape + (
                (contraction.length,) if contraction and contraction.length > SHORT_AXIS else ()
            )
            sibling = self._sibling(result, domain, loops, ready_before)
        if first_user > loaded_by and len(earliest) == 1 and self._joins(equation, earliest[0]):
            wanted = earliest[0]
        elif sibling and self._fits(equation, Request(sibling, loops, at)):
            wanted = Request(sibling, loops, at)
        else:
            wanted = Request(self._new_draft(loops, domain, result), loops, at)
        wanted.draft.uniform &= wanted.loops == wanted.draft.loops
        self._inline(equation, wanted)
        offset, buffer = index.flatten(wanted.at, shape), self._buffer(result)
        self._add_store(
            wanted.draft, lambda value: Store(buffer, offset, value, wanted.loops), (result, wanted)
        )

    def _joins(self, equation: Equation, wanted: Request) -> bool:
        """Whether the first kernel that needs a value can store it too, for the later ones."""
        draft = wanted.draft
        if (
            not draft.takes_stores
            or self._reads_updated(equation)
            or not self._shares_loops(draft, wanted.loops)
        ):
            return False
        return groups.covers(wanted, equation.outputs[0].type.shape) and self._fits(equation, wanted)

    def _shares_loops(self, draft: FusionGroup, loops: Axes) -> bool:
        if draft.has_matmul:
            return loops == draft.loops
        return loops[:1] == draft.loops[:1] or index.extent(draft.loops + loops) <= SHORT_AXIS**2

    def _sibling(
        self, result: Var, domain: tuple[int, ...], loops: Axes, ready_before: int
    ) -> FusionGroup | None:
        """A kernel that runs in time, over the same domain, and reads some of the same data."""
        lineage = self.surveys[result].lineage
        for draft in reversed(self.steps[max(ready_before + 1, len(self.steps) - _SIBLING_WINDOW) :]):
            if not isinstance(draft, FusionGroup) or draft.initial:
                break  # waiting past a loop or an update would keep old values alive
            related = draft.domain == squeezed(domain) and draft.lineage & lineage
            if related and draft.takes_stores and self._shares_loops(draft, loops):
                draft.lineage |= lineage
                return draft
        return None

    def _accumulate(
        self, equation: Equation, contraction: Contraction, leading: int, ready_before: int
    ) -> None:
        (result,) = equation.outputs
        outer = [axis for axis in range(len(contraction.shape)) if axis < leading or axis in contraction.kept]
        inner = views.other_axes(len(contraction.shape), outer)
        if not contraction.kept or result.type.size == 1:
            # A total takes its last axis as rows, so that it can share a kernel with work on rows.
            long = [axis for axis in outer if contraction.shape[axis] > 1]
            if (
                len(long) > 1
                and contraction.size // contraction.shape[long[-1]] >= groups.MIN_ACCUMULATED_ROWS
            ):
                outer, inner = [axis for axis in outer if axis != long[-1]], (long[-1],)
        loops, at = nest(tuple(contraction.shape[axis] for axis in outer))
        all_loops, inner_at = nest(tuple(contraction.shape[axis] for axis in inner), loops)
        places = dict(zip((*outer, *inner), at + inner_at))
        draft = self._sibling(result, contraction.shape, loops, ready_before)
        if draft is None or draft.has_matmul:
            draft = self._new_draft(loops, contraction.shape, result)
        draft.uniform = False
        draft.equations.append(equation)
        reads = contraction.reads(tuple(places[axis] for axis in sorted(places)))
        operands, combine = self._reduction(contraction, reads, draft, all_loops, all_loops[len(loops) :])
        offset = index.flatten([places[axis] for axis in contraction.kept], result.type.shape)
        buffer = self._buffer(result)
        draft.stores.append(
            lambda: Store(
                buffer,
                offset,
                combine(*map(self._value, operands)),
                loops,
                StoreMode.ACCUMULATE,
                contraction.combine,
            )
        )

    def _concatenate(self, equation: Equation) -> None:
        """Each part is computed straight into its place."""
        (result,), axis = equation.outputs, equation.params["axis"]
        starts = [0, *itertools.accumulate(x.type.shape[axis] for x in equation.inputs)]
        draft = None
        for x, start in reversed(list(zip(equation.inputs, starts))):
            loops, at = nest(x.type.shape)
            if draft is None or draft.loops != loops or not draft.takes_stores:
                draft = self._new_draft(loops, x.type.shape, result)
                draft.equations.append(equation)
            offset = index.flatten(
                (*at[:axis], index.shift(at[axis], start), *at[axis + 1 :]), result.type.shape
            )
            store = functools.partial(Store, self._buffer(result), offset, axes=loops)
            self._add_store(draft, store, self._want(x, Request(draft, loops, at)))

    def _closed_draft(self, equation: Equation, shape: tuple[int, ...]) -> Request:
        loops, at = nest(shape)
        draft = self._new_draft(loops, shape, equation.outputs[0])
        draft.closed, draft.uniform = True, False
        draft.equations.append(equation)
        return Request(draft, loops, at)

    def _cumulative(self, equation: Equation) -> None:
        (x,), (result,), axis = equation.inputs, equation.outputs, equation.params["axis"]
        shape = x.type.shape
        draft, loops, (*others, along) = self._closed_draft(
            equation, (*shape[:axis], *shape[axis + 1 :], shape[axis])
        )
        along = index.shift(along, shape[axis] - 1, -1) if equation.params["reverse"] else along
        at = (*others[:axis], along, *others[axis:])
        mode = StoreMode.RUNNING if shape[axis] > 1 else StoreMode.WRITE
        buffer, offset = self._buffer(result), index.flatten(at, shape)
        store = functools.partial(
            Store,
            buffer,
            offset,
            axes=loops,
            mode=mode,
            combine=ops.BY_NAME[equation.params["combine"]] if shape[axis] > 1 else ops.SET,
        )
        self._add_store(draft, store, self._want(x, Request(draft, loops, at)))

    def _scatter(self, equation: Equation) -> None:
        (x, updates, *starts), (result,) = equation.inputs, equation.outputs
        wanted = self._closed_draft(equation, updates.type.shape)
        draft, axes = wanted.draft, equation.params["axes"]
        sizes = indexing.window_sizes(updates.type, [start.type for start in starts], axes)
        shape = x.type.shape[equation.primitive is compensated_scatter :]
        element, fits = self._window_element(shape, starts, sizes, equation, wanted)
        if not equation.params.get("unique"):
            draft.ordered = nest(starts[0].type.shape)[0]
            draft.row = element[axes[0]] if sizes[0] == 1 else None
        buffer, offset = self._buffer(result), index.flatten(element, shape)
        combine = ops.BY_NAME[equation.params.get("combine", ops.COMPENSATED_ADD.name)]
        store = functools.partial(
            Store, buffer, offset, axes=wanted.loops, mode=StoreMode.UPDATE, combine=combine, guard=fits
        )
        self._add_store(draft, store, self._want(updates, wanted))
        if isinstance(x, Literal) and self._is_read_only_where_written(equation, sizes):
            draft.initial = self._fill_windows(equation, x, sizes)
        else:
            draft.initial = self._stored(x, draft.number)

    def _is_read_only_where_written(self, equation: Equation, sizes: tuple[int, ...]) -> bool:
        """Whether a scatter makes a large table, of which only gathers of the same windows read anything."""
        (_, updates, *starts), (result,) = equation.inputs, equation.outputs
        if result not in self.users or result in self.program.outputs:
            return False
        same = {"axes": equation.params["axes"], "sizes": sizes}
        return result.type.size > _FILLED_SHARE * updates.type.size and all(
            user.primitive is indexing.gather and user.inputs == (result, *starts) and user.params == same
            for user in self.users[result]
        )

    def _fill_windows(self, equation: Equation, x: Literal, sizes: tuple[int, ...]) -> Buffer:
        """A buffer with a literal in a scatter's windows, clamped as by a gather, and junk elsewhere."""
        _, updates, *starts = equation.inputs
        wanted, buffer = self._closed_draft(equation, updates.type.shape), Buffer(x.type.size, x.type.dtype)
        offset = index.flatten(
            self._window_element(x.type.shape, starts, sizes, equation, wanted)[0], x.type.shape
        )
        wanted.draft.ordered = nest(starts[0].type.shape)[0]
        wanted.draft.stores.append(
            lambda: Store(buffer, offset, literal_value(x), wanted.loops, StoreMode.UPDATE)
        )
        return buffer

    def _control(self, equation: Equation) -> None:
        number, params, sources = len(self.steps), equation.params, (equation.source,)
        results = [self._buffer(x) for x in equation.outputs]
        if equation.primitive.lowering:
            inputs = [
                self._stored(x, number) if isinstance(x, Var) else literal_value(x) for x in equation.inputs
            ]
            stored, types = [x for x in inputs if isinstance(x, Buffer)], [x.type for x in equation.inputs]
            name = equation.primitive.name
            self.steps.append(CustomKernel(stored, results, sources, name, (), inputs, types, params))
            return
        operands = [self._stored(x, number) for x in equation.inputs]
        made: Step
        if equation.primitive is control.scan:
            side_by_side = (
                not self.in_lanes
                and params["carries"] == 0
                and params["length"] >= self.style.min_lanes
                and control.is_small(params["body"])
            )
            in_tasks = (
                self.style.shares_steps and not (self.in_lanes or side_by_side) and _is_shareable(equation)
            )
            style = dataclasses.replace(self.style, shares_steps=False) if in_tasks else self.style
            body = fuse(params["body"], style, self.in_lanes or side_by_side)
            made = Loop(
                operands,
                results,
                sources,
                **{**params, "body": body},
                in_lanes=side_by_side,
                in_tasks=in_tasks,
            )
        elif equation.primitive is control.while_loop:
            test, body = (fuse(params[part], self.style, self.in_lanes) for part in ("test", "body"))
            made = Loop(operands, results, sources, body, params["consts"], len(results), test)
        elif equation.primitive is control.cond:
            made = Branch(
                operands,
                results,
                sources,
                [fuse(branch, self.style, self.in_lanes) for branch in params["branches"]],
            )
        elif equation.primitive is foreign_call:
            made = ForeignCall(operands, results, sources, **params)
        else:
            types = [x.type for x in equation.inputs[1:]]
            made = HostCall(operands, results, sources, params["function"], types, params["results"])
        self.steps.append(made)


def _is_shareable(scan: Equation) -> bool:
    """Whether threads should share a scan's steps. A large step is better shared kernel by kernel."""
    if scan.params["carries"] or scan.params["length"] < 2 or scan.effects:
        return False
    steps = list(scan.params["body"].all_equations())
    computed = [
        equation
        for equation in steps
        if equation.primitive.family != "view" and not equation.primitive.multiple
    ]
    return all(equation.primitive is not foreign_call for equation in steps) and all(
        equation.primitive is indexing.scatter or equation.outputs[0].type.nbytes <= _TASK_BYTES
        for equation in computed
    )


def _finish(draft: FusionGroup) -> Kernel:
    equations = draft.equations[::-1]
    return Kernel(
        tuple(store() for store in reversed(draft.stores)),
        tuple(dict.fromkeys(equation.source for equation in equations)),
        tuple(dict.fromkeys(equation.primitive.name for equation in equations)),
        draft.initial,
        draft.ordered,
        draft.row,
    )
