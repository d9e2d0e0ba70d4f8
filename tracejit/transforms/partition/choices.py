"""Choosing a layout for every value: forward from the operands, and then back from what the users want."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tracejit.primitives import reductions
from tracejit.primitives.distributed import collectives, layouts
from tracejit.trace.dtypes import BOOL
from tracejit.trace.ir.program import Atom, Equation, Program
from tracejit.trace.ir.regions import Regions, called_body
from tracejit.trace.lists import split_list
from tracejit.trace.meshes import Layout, Mesh, Names, replicated
from tracejit.transforms.caching import cached
from tracejit.transforms.partition.labels import Counting, Labels, counting_arrays, labels_of
from tracejit.transforms.partition.preparation import has_independent_steps, in_stages

Layouts = tuple[Layout, ...]


class Choice(NamedTuple):
    operands: Layouts
    results: Layouts
    reduced: Names = ()
    """The mesh axes along which each rank's result is only a part, to be joined by `combine`."""
    combine: str = "add"
    scattered: int | None = None
    """An axis of the result that the `reduced` axes divide once it is joined."""

    @property
    def final(self) -> Layouts:
        if self.scattered is None:
            return self.results
        return (tuple(self.reduced if n == self.scattered else x for n, x in enumerate(self.results[0])),)


class Plan(NamedTuple):
    hints: dict[Atom, Layout]
    """The layout in which all the users of a value want it."""
    inputs: Layouts
    outputs: Layouts


def whole(atoms: Sequence[Atom]) -> Layouts:
    return tuple(replicated(x.type.ndim) for x in atoms)


def _common(first: Layout, second: Layout) -> Layout:
    return tuple(a if a == b else () for a, b in zip(first, second))


def refined(layout: Layout, hint: Layout) -> Layout:
    """`layout`, divided further as `hint` is wherever that needs no communication."""
    used = {name for axes in layout for name in axes}
    return tuple(axes or (wanted if used.isdisjoint(wanted) else ()) for axes, wanted in zip(layout, hint))


@cached
def plan(program: Program, mesh: Mesh, inputs: Layouts, wanted: Layouts) -> Plan:
    counting = counting_arrays(program)

    def forward(start: Layouts, hints: dict[Atom, Layout]) -> dict[Atom, Layout]:
        known: dict[Atom, Layout] = dict(zip(program.inputs, start))
        for equation in program.equations:
            given, hinted = lookup(known, equation.inputs), lookup(hints, equation.outputs)
            known.update(zip(equation.outputs, choose(equation, mesh, given, hinted, counting).final))
        return known

    def want(atoms: Sequence[Atom], asked: Layouts) -> None:
        for x, layout in zip(atoms, asked):
            hints[x] = _common(hints.get(x, layout), layout)

    hints: dict[Atom, Layout] = {}
    known = forward(inputs, {})
    want(program.outputs, tuple(map(refined, lookup(known, program.outputs), wanted)))
    for equation in reversed(program.equations):
        if equation.primitive.regions and Regions(equation).test:
            _hint_unused_carries(equation.outputs, hints)
        given, hinted = lookup(known, equation.inputs), lookup(hints, equation.outputs)
        asked = choose(equation, mesh, given, hinted, counting).operands
        if any(map(any, asked)) or not _takes_any_layout(equation, hints):
            want(equation.inputs, asked)
    hinted_inputs = tuple(map(refined, inputs, lookup(hints, program.inputs)))
    outputs = lookup(forward(hinted_inputs, hints), program.outputs)
    return Plan(hints, hinted_inputs, tuple(map(refined, outputs, wanted)))


def _takes_any_layout(equation: Equation, hints: dict[Atom, Layout]) -> bool:
    """Whether it only serves an `any` or an `all`, whose one bit is no reason to keep an array whole."""
    result = equation.outputs[0] if equation.outputs else None
    if result and equation.primitive in reductions.COMBINERS:
        return result.type.dtype == BOOL and not result.type.shape
    return equation.primitive.family == "elementwise" and result not in hints


def _hint_unused_carries(results: Sequence[Atom], hints: dict[Atom, Layout]) -> None:
    """The working arrays of a `while` are divided like a result of the same shape."""
    by_shape = {y.type.shape: hints[y] for y in results if y in hints}
    hints.update({y: by_shape[y.type.shape] for y in results if y not in hints and y.type.shape in by_shape})


def _wanted_by_all(programs: Sequence[Program], plans: Sequence[Plan], given: Layouts) -> Layouts:
    """For each input that these Programs share, the layout that suits all those that use it."""
    wishes = [
        [found.inputs[n] for p, found in zip(programs, plans) if p.inputs[n] in found.hints]
        for n in range(len(given))
    ]
    return tuple(functools.reduce(_common, own) if own else layout for own, layout in zip(wishes, given))


def lookup(known: dict[Atom, Layout], atoms: Sequence[Atom]) -> Layouts:
    return tuple(known.get(x) or replicated(x.type.ndim) for x in atoms)


def body_of(equation: Equation, given: Layouts) -> Program | None:
    """The Program that an equation is partitioned as, if it is not a loop or a branch."""
    return called_body(equation) or in_stages(equation, given)


def shares_steps(equation: Equation, given: Layouts, hinted: Layouts) -> bool:
    """Whether this is a scan of independent steps, which the ranks divide between them."""
    return has_independent_steps(equation) and any(x[0] for x in given[equation.params["consts"] :] + hinted)


def choose(equation: Equation, mesh: Mesh, given: Layouts, hinted: Layouts, counting: Counting) -> Choice:
    primitive, params = equation.primitive, equation.params
    if (body := body_of(equation, given)) is not None:
        return Choice(*plan(body, mesh, given, hinted)[1:])
    if primitive.regions and primitive.regions.selects:
        branches = Regions(equation).bodies
        plans = [plan(branch, mesh, given[1:], hinted) for branch in branches]
        results = plans[0].outputs
        for other in plans[1:]:
            results = tuple(map(refined, results, other.outputs))
        return Choice(given[:1] + _wanted_by_all(branches, plans, given[1:]), results)
    if primitive.regions and not shares_steps(equation, given, hinted):
        return _loop(Regions(equation), mesh, given, hinted)
    if primitive in (layouts.relayout, layouts.relayout_like):
        fixed = params.get("layout") or (None,) * params.get("free", 0) + given[-1][params.get("free", 0) :]
        used = {name for axes in fixed for name in axes or ()}
        kept = [own if used.isdisjoint(own) else () for own in given[0]]
        layout = mesh.normal(
            equation.inputs[0].type.shape, tuple(k if x is None else x for x, k in zip(fixed, kept))
        )
        return Choice((layout, *given[1:]), (layout,))
    if primitive is layouts.to_local:
        layout = mesh.normal(equation.inputs[0].type.shape, params["layout"])
        return Choice((layout,), whole(equation.outputs))
    if primitive is layouts.from_local:
        summed = layouts.unused_axes(mesh, params["layout"]) if params["summed"] else ()
        result = mesh.normal(equation.outputs[0].type.shape, params["layout"])
        reduced = tuple(name for name in summed if mesh.shape[name] > 1)
        return Choice(whole(equation.inputs), (result,), reduced)
    if primitive is collectives.all_reduce and params["axis"].size > 1:
        return Choice(
            whole(equation.inputs), whole(equation.outputs), (params["axis"].name,), params["combine"]
        )
    return _by_labels(equation, labels_of(equation, counting), mesh, given, hinted)


def _loop(loop: Regions, mesh: Mesh, given: Layouts, hinted: Layouts) -> Choice:
    """A carry keeps the layout that it starts with, and is divided further wherever a step divides it."""
    (body,), consts, count = loop.bodies, loop.consts, loop.carries
    fixed, start, stacked = split_list(given, consts, count)
    rows, row_hints = (tuple(layout[1:] for layout in group) for group in (stacked, hinted[count:]))
    carried = tuple(map(refined, start, hinted))
    while True:
        inner = plan(body, mesh, fixed + carried + rows, carried + row_hints)
        if (wider := tuple(map(refined, carried, inner.outputs))) == carried:
            break
        carried = wider
    if loop.test:
        tested = plan(loop.test, mesh, fixed + carried, ((),))
        fixed = _wanted_by_all((body, loop.test), (inner, tested), fixed)
    else:
        fixed, _, rows = split_list(inner.inputs, consts, count)
    rows, results = (tuple(((), *layout) for layout in group) for group in (rows, inner.outputs[count:]))
    return Choice(fixed + carried + rows, carried + results)


def _by_labels(equation: Equation, labels: Labels, mesh: Mesh, given: Layouts, hinted: Layouts) -> Choice:
    kept = {
        label: size
        for y, row in zip(equation.outputs, labels.results)
        for label, size in zip(row, y.type.shape)
    }
    result_size = sum(y.type.size for y in equation.outputs)
    divided: dict[Hashable, Names] = {}
    used: set[str] = set()

    def assign(label: Hashable, axes: Names) -> None:
        is_free = label is not None and label not in divided and kept.get(label, 2) > 1
        if axes and is_free and used.isdisjoint(axes):
            divided[label] = axes
            used.update(axes)

    # What would cost most to move stays. Dividing a label that is summed over costs the result's size.
    offers = [
        (x.type.size - result_size * (label not in kept), label, axes)
        for x, row, layout in zip(equation.inputs, labels.operands, given)
        for label, axes in zip(row, layout)
        if axes
    ]
    offers.sort(key=lambda offer: -offer[0])
    for _, label, axes in offers:
        assign(label, axes)
    for row, layout in zip(labels.results, hinted):
        for label, axes in zip(row, layout):
            assign(label, axes)
    # An axis that must be whole hands its division to another, which costs less than gathering it.
    shared = [label for label in kept if label is not None and any(label in row for row in labels.operands)]
    for _, label, axes in offers:
        room = [x for x in shared if kept[x] >= mesh.parts(divided.get(x, ()) + axes)]
        if label is None and room and used.isdisjoint(axes):
            heir = max(room, key=lambda x: (x not in divided, kept[x]))
            divided[heir] = divided.get(heir, ()) + axes
            used.update(axes)

    def layouts_of(atoms: Sequence[Atom], rows: Sequence[tuple[Hashable, ...]]) -> Layouts:
        return tuple(tuple(divided.get(label, ()) for label in row) for _, row in zip(atoms, rows))

    operands = layouts_of(equation.inputs, labels.operands)
    results = layouts_of(equation.outputs, labels.results)
    reduced = tuple(name for label, axes in divided.items() if label not in kept for name in axes)
    if not reduced or not labels.combine:
        return Choice(operands, results)
    scattered = [n for n, axes in enumerate(hinted[0]) if set(axes) == set(reduced) and not results[0][n]]
    if scattered and labels.combine == "add":
        return Choice(operands, results, hinted[0][scattered[0]], "add", scattered[0])
    return Choice(operands, results, reduced, labels.combine)
