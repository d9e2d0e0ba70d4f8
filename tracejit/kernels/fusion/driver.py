"""Fusion: from a decomposed Program to kernels.

One walk from the last equation to the first decides everything. When it reaches an equation it
knows every *request* for its result: which kernel wants which element, inside which loops. It
either inlines the equation, passing the requests on to the operands, or stores the result, from
a kernel that exists already or from a new one. A walk forward then builds the expressions.
If a kernel turns out to compute a sum twice, the walk is made again with that sum in a kernel before it.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection

from tracejit.kernels.costs import SHORT_AXIS
from tracejit.kernels.fusion import groups, heuristics
from tracejit.kernels.fusion.analysis import Analysis
from tracejit.kernels.fusion.control import Fuse, step_for
from tracejit.kernels.fusion.groups import FusionGroup, PendingStore, Recipe, Request, nest, squeezed
from tracejit.kernels.fusion.inlining import Inliner
from tracejit.kernels.fusion.reasons import Reason
from tracejit.kernels.fusion.repeats import repeated_sums
from tracejit.kernels.fusion.stored import END, StoredValues
from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.steps import Axes, Buffer, Kernel, Refusal, Step, StepBlock, Store, StoreMode
from tracejit.kernels.lowering import IDENTITY
from tracejit.kernels.prepare.scatters import compensated_scatter
from tracejit.kernels.verifier import verify
from tracejit.kernels.verifier.structure import check_block
from tracejit.primitives import indexing, reductions, views
from tracejit.trace.ir.program import Atom, Equation, Literal, Program, Var
from tracejit.trace.sizes import hint, structurally
from tracejit.trace.types import Shape

_SIBLING_WINDOW = 8
"""How many steps a store may be put off to share a kernel. Its operands stay alive for as long."""
_FILLED_SHARE = 8
"""A table is filled whole if it has at most this many elements for each one that is read."""


@structurally
def fuse(program: Program, options: groups.FusionOptions) -> StepBlock:
    """The kernels and control steps of a Program."""
    analysis, fuse_once = Analysis(program, options), functools.cache(fuse)
    isolated: set[Var] = set()
    while True:
        walk = _Walk(analysis, isolated, fuse_once)
        block = walk.run()
        verify("fusion", check_block, block)
        sums = {x for step in block.steps if isinstance(step, Kernel) for x in repeated_sums(step)}
        holders = {x for (x, _), value in walk.inliner.values.items() if value in sums} if sums else set()
        repeated = {
            x for x in holders if isinstance(x, Var) and analysis.definitions[x] in analysis.contractions
        }
        if repeated <= isolated:
            return block
        isolated |= repeated


class _Walk:
    """Owns the list of steps, and decides which of them stores each value."""

    def __init__(self, analysis: Analysis, isolated: Collection[Var], fuse_once: Fuse) -> None:
        self.analysis, self.stored = analysis, StoredValues(analysis)
        self.inliner = Inliner(analysis, self.stored)
        self.fuse_once, self.isolated = fuse_once, isolated
        """Values that no kernel both computes and uses."""
        self.steps: list[FusionGroup | Step] = []
        self.updates: dict[Atom, int] = {}

    def run(self) -> StepBlock:
        program, stored = self.analysis.program, self.stored
        outputs = [stored.require(x, END) for x in program.outputs]
        for equation in reversed(program.equations):
            if equation.primitive.multiple:
                self.steps.append(
                    step_for(equation, len(self.steps), stored, self.analysis.options, fuse, self.fuse_once)
                )
            elif equation.outputs[0] in self.inliner.requests or equation.outputs[0] in stored.deadlines:
                self._place(equation)
        self.inliner.build_all()
        # A literal is written just before the step that needs it.
        numbered = [
            (n, 0, self._kernel(x) if isinstance(x, FusionGroup) else x) for n, x in enumerate(self.steps)
        ]
        numbered += [(n, 1, fill) for n, fill in stored.fills]
        steps = [step for *_, step in sorted(numbered, key=lambda entry: entry[:2], reverse=True)]
        inputs = [stored.buffer(x) for x in program.inputs]
        buffers = {x: buffer for x, buffer in stored.buffers.items() if isinstance(x, Var)}
        return StepBlock(inputs, steps, outputs, program, buffers)

    def _kernel(self, group: FusionGroup) -> Kernel:
        equations = group.equations[::-1]
        return Kernel(
            tuple(Store(s.buffer, s.offset, self.inliner.build(s.value), *s[3:]) for s in group.stores[::-1]),
            tuple(dict.fromkeys(equation.source for equation in equations or [group.root])),
            tuple(dict.fromkeys(equation.primitive.name for equation in equations)),
            group.initial,
            group.ordered,
            group.row,
            tuple(dict.fromkeys(reversed(group.refusals))),
        )

    def _place(self, equation: Equation) -> None:
        (result,), primitive, analysis = equation.outputs, equation.primitive, self.analysis
        requests = self.inliner.requests.get(result, {})
        deadline, now = self.stored.deadlines.get(result, END), len(self.steps)
        reason: Reason | None
        if primitive in (indexing.scatter, compensated_scatter):
            reason, group = Reason.OWN_LOOPS, self._scatter(equation)
            self.updates[analysis.base(equation.inputs[0])] = len(self.steps) - 1
        elif primitive is reductions.cumulative:
            reason, group = Reason.OWN_LOOPS, self._cumulative(equation)
        elif result in self.isolated:
            first_use = max([deadline, *(request.group.number for request in requests)])
            reason, group = Reason.REPEATED_SUM, self._store(equation, (), first_use)
        elif heuristics.shares_matrix(analysis, equation, requests):
            first_use = max([deadline, *(request.group.number for request in requests)])
            reason, group = Reason.SHARED_MATRIX, self._store(equation, (), first_use)
        elif heuristics.frees_operand(analysis, equation, self.inliner.requests, self.stored.deadlines, now):
            reason, group = Reason.MASK, self._store(equation, (), now - 1)
        else:
            reason = Reason.STORED_ANYWAY
            if result not in self.stored.deadlines:
                reason = heuristics.why_not_inlined(analysis, equation, requests, self.updates)
            if reason is None:
                for request in requests:
                    self.inliner.inline(equation, request)
                return
            is_joined = primitive is views.concatenate
            group = self._concatenate(equation) if is_joined else self._store(equation, requests, deadline)
        self._note_refusals(equation, group, reason)

    def _note_refusals(self, equation: Equation, group: FusionGroup, reason: Reason) -> None:
        """Record, for each equation that loads what `group` stores, why it does not compute it instead."""
        (result,) = equation.outputs
        readers: dict[Equation, Reason] = {}
        for request, consumers in self.inliner.requests.get(result, {}).items():
            if request.group is not group:
                misfit = reason is Reason.STORED_ANYWAY and heuristics.misfit(
                    self.analysis, equation, request
                )
                readers.update(dict.fromkeys(consumers, misfit or reason))
        readers.update(self.stored.readers.get(result, ()))
        group.refusals += [
            Refusal(equation.primitive.name, result.type, equation.source, x.primitive.name, x.source, why)
            for x, why in readers.items()
        ]

    def _open(self, root: Equation, loops: Axes, domain: Shape) -> FusionGroup:
        ancestors = self.analysis.costs[root.outputs[0]].ancestors
        group = FusionGroup(len(self.steps), root, loops, squeezed(domain), ancestors)
        self.steps.append(group)
        return group

    def _store(self, equation: Equation, requests: Collection[Request], deadline: int) -> FusionGroup:
        """Store a value from the first kernel that needs it, or else from a sibling or a new kernel."""
        (result,), analysis = equation.outputs, self.analysis
        shape, contraction = result.type.shape, analysis.contractions.get(equation)
        first_use = max([request.group.number for request in requests], default=END)
        earliest = [request for request in requests if request.group.number == first_use]
        ready_before, is_tiled = max(first_use, deadline), equation in analysis.tiled
        leading = heuristics.accumulated_axes(contraction, analysis.options) if contraction else 0
        if leading and not is_tiled:
            return self._accumulate(equation, leading, ready_before)
        loops, at = nest(shape)
        domain, sibling = shape, None
        if not is_tiled and not heuristics.precedes_update(analysis, equation):
            domain += (contraction.length,) if contraction and hint(contraction.length) > SHORT_AXIS else ()
            sibling = self._sibling(result, domain, loops, ready_before)
        if first_use > deadline and len(earliest) == 1 and self._joins(equation, earliest[0]):
            request = earliest[0]
        elif sibling and not heuristics.misfit(analysis, equation, Request(sibling, loops, at)):
            request = Request(sibling, loops, at)
        else:
            request = Request(self._open(equation, loops, domain), loops, at)
        group = request.group
        group.uniform &= request.loops == group.loops
        self.inliner.inline(equation, request)
        offset, value = index.flatten(request.at, shape), Recipe(IDENTITY, [(result, request)])
        group.stores.append(PendingStore(self.stored.buffer(result), offset, value, request.loops))
        return group

    def _joins(self, equation: Equation, request: Request) -> bool:
        """Whether the first kernel that needs a value can store it too, for the later ones."""
        return (
            request.group.takes_stores
            and not heuristics.precedes_update(self.analysis, equation)
            and heuristics.shares_loops(request.group, request.loops)
            and heuristics.covers(request, equation.outputs[0].type.shape)
            and not heuristics.misfit(self.analysis, equation, request)
        )

    def _sibling(self, result: Var, domain: Shape, loops: Axes, ready_before: int) -> FusionGroup | None:
        """A kernel that runs early enough, over the same domain, and reads some of the same data."""
        ancestors = self.analysis.costs[result].ancestors
        for group in reversed(self.steps[max(ready_before + 1, len(self.steps) - _SIBLING_WINDOW) :]):
            if not isinstance(group, FusionGroup) or group.initial:
                break  # waiting past a loop or an update would keep old values alive
            related = group.domain == squeezed(domain) and group.ancestors & ancestors
            if related and group.takes_stores and heuristics.shares_loops(group, loops):
                group.ancestors |= ancestors
                return group
        return None

    def _accumulate(self, equation: Equation, leading: int, ready_before: int) -> FusionGroup:
        """Store a contraction by adding to its result in memory, along its `leading` axes."""
        (result,), contraction = equation.outputs, self.analysis.contractions[equation]
        shape = contraction.shape
        outer = [axis for axis in range(len(shape)) if axis < leading or axis in contraction.kept]
        inner = views.other_axes(len(shape), outer)
        if not contraction.kept or result.type.size == 1:
            # A total takes its last axis as rows, so that it can share a kernel with work on rows.
            long = [axis for axis in outer if shape[axis] != 1]
            if (
                len(long) > 1
                and hint(contraction.size) // hint(shape[long[-1]]) >= heuristics.MIN_ACCUMULATED_ROWS
            ):
                outer, inner = [axis for axis in outer if axis != long[-1]], (long[-1],)
        loops, at = nest(tuple(shape[axis] for axis in outer))
        all_loops, inner_at = nest(tuple(shape[axis] for axis in inner), loops)
        places = dict(zip((*outer, *inner), at + inner_at))
        group = self._sibling(result, shape, loops, ready_before)
        if group is None or group.has_matmul:
            group = self._open(equation, loops, shape)
        group.uniform = False
        group.equations.append(equation)
        inside = Request(group, all_loops, tuple(places[axis] for axis in sorted(places)))
        value = self.inliner.reduction(equation, inside, all_loops[len(loops) :])
        offset = index.flatten([places[axis] for axis in contraction.kept], result.type.shape)
        buffer = self.stored.buffer(result)
        group.stores.append(
            PendingStore(buffer, offset, value, loops, StoreMode.ACCUMULATE, contraction.combine)
        )
        return group

    def _operand(self, x: Atom, request: Request, consumer: Equation) -> Recipe:
        return Recipe(IDENTITY, [self.inliner.want(x, request, consumer)])

    def _concatenate(self, equation: Equation) -> FusionGroup:
        """Each part is computed straight into its place."""
        (result,), axis = equation.outputs, equation.params["axis"]
        starts = [0, *itertools.accumulate(x.type.shape[axis] for x in equation.inputs)]
        group = None
        for x, start in reversed(list(zip(equation.inputs, starts))):
            loops, at = nest(x.type.shape)
            if group is None or group.loops != loops or not group.takes_stores:
                group = self._open(equation, loops, x.type.shape)
                group.equations.append(equation)
            place = (*at[:axis], index.shift(at[axis], start), *at[axis + 1 :])
            buffer, offset = self.stored.buffer(result), index.flatten(place, result.type.shape)
            value = self._operand(x, Request(group, loops, at), equation)
            group.stores.append(PendingStore(buffer, offset, value, loops))
        assert group
        return group

    def _open_closed(self, equation: Equation, shape: Shape) -> Request:
        """A group with loops over a shape, for one store alone."""
        loops, at = nest(shape)
        group = self._open(equation, loops, shape)
        group.closed, group.uniform = True, False
        group.equations.append(equation)
        return Request(group, loops, at)

    def _cumulative(self, equation: Equation) -> FusionGroup:
        (x,), (result,), axis = equation.inputs, equation.outputs, equation.params["axis"]
        shape, length = x.type.shape, x.type.shape[axis]
        order = (*shape[:axis], *shape[axis + 1 :], length)
        group, loops, (*others, along) = self._open_closed(equation, order)
        along = index.shift(along, length - 1, -1) if equation.params["reverse"] else along
        at = (*others[:axis], along, *others[axis:])
        value = self._operand(x, Request(group, loops, at), equation)
        store = PendingStore(self.stored.buffer(result), index.flatten(at, shape), value, loops)
        if length != 1:
            store = store._replace(mode=StoreMode.RUNNING, combine=ops.BY_NAME[equation.params["combine"]])
        group.stores.append(store)
        return group

    def _scatter(self, equation: Equation) -> FusionGroup:
        (x, updates, *starts), (result,) = equation.inputs, equation.outputs
        request = self._open_closed(equation, updates.type.shape)
        group, axes = request.group, equation.params["axes"]
        sizes = indexing.window_sizes(updates.type, [start.type for start in starts], axes)
        if equation.primitive is compensated_scatter:  # the first axis holds the sums, and then their errors
            shape, combine = x.type.shape[1:], ops.COMPENSATED_ADD
        else:
            shape, combine = x.type.shape, ops.BY_NAME[equation.params["combine"]]
        element, fits = self.inliner.window_element(equation, shape, sizes, request)
        if not equation.params.get("unique"):
            # Updates in different matrices of a batch never meet.
            group.ordered = tuple(axis for axis in nest(starts[0].type.shape)[0] if axis not in element)
            group.row = element[axes[0]] if sizes[0] == 1 else None
        buffer, offset = self.stored.buffer(result), index.flatten(element, shape)
        value = self._operand(updates, request, equation)
        group.stores.append(
            PendingStore(buffer, offset, value, request.loops, StoreMode.UPDATE, combine, fits)
        )
        if isinstance(x, Literal) and self._is_read_only_where_written(equation, sizes):
            group.initial = self._fill_windows(equation, sizes)
        else:
            group.initial = self.stored.require(x, group.number, equation, Reason.UPDATED)
        return group

    def _is_read_only_where_written(self, equation: Equation, sizes: Shape) -> bool:
        """Whether a scatter makes a large table, of which only gathers of the same windows read anything."""
        (_, updates, *starts), (result,) = equation.inputs, equation.outputs
        if equation.primitive is not indexing.scatter or result in self.analysis.program.outputs:
            return False
        same = {"axes": equation.params["axes"], "sizes": sizes}
        return hint(result.type.size) > _FILLED_SHARE * hint(updates.type.size) and all(
            user.primitive is indexing.gather and user.inputs == (result, *starts) and user.params == same
            for user in self.analysis.users[result]
        )

    def _fill_windows(self, equation: Equation, sizes: Shape) -> Buffer:
        """A buffer with a scatter's literal in its windows, clamped as by a gather, and junk elsewhere."""
        x, updates, *starts = equation.inputs
        request, buffer = self._open_closed(equation, updates.type.shape), Buffer(x.type.size, x.type.dtype)
        element = self.inliner.window_element(equation, x.type.shape, sizes, request)[0]
        offset, value = index.flatten(element, x.type.shape), self._operand(x, request, equation)
        request.group.ordered = nest(starts[0].type.shape)[0]
        request.group.stores.append(PendingStore(buffer, offset, value, request.loops, StoreMode.UPDATE))
        return buffer
