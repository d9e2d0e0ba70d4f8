"""A plan as a picture: a group for each kernel, with what it computes for one element.

Edges follow memory, so they show updates in place. Views have no nodes: they are index arithmetic.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tracejit.kernels.ir import ops, steps
from tracejit.kernels.ir.expression import BOOL, INDEX, Constant, Expr
from tracejit.kernels.ir.index import extent, name_of
from tracejit.kernels.ir.ops import Op
from tracejit.kernels.ir.plan import BufferPlan, Storage
from tracejit.kernels.ir.steps import Branch, Buffer, CustomKernel, ForeignCall, Kernel, Load, Loop, StoreMode
from tracejit.primitives.higher_order.callbacks import Raiser
from tracejit.trace.ir.drawing import argument_nodes, loop_title, result_nodes
from tracejit.trace.ir.program import Program
from tracejit.trace.pictures.graphs import Graph, Group, Node, call_text
from tracejit.trace.primitive import PRIMITIVES

_REDUCTIONS = {ops.ADD: "reduce_sum", ops.MUL: "reduce_prod"}
_SHOWN_AS = {
    ops.LOAD: "gather",
    ops.MATMUL: "dot_general",
    ops.AFFINE: "add",
    ops.INDEX_DIV: "floor_divide",
    ops.INDEX_MOD: "remainder",
    ops.CAST: "convert",
}
"""Users know the primitives' names, and not the kernel IR's."""


def _kind_of(name: str, default: str = "other") -> str:
    """The colour of the primitive of this name, if there is one."""
    return (name in PRIMITIVES and PRIMITIVES[name].traits.drawn_as) or default


def _reduction(combine: Op) -> str:
    return _REDUCTIONS.get(combine, f"reduce_{combine}")


def _type(x: Expr) -> str:
    """The dtype, and the sizes of the loops over which the value varies."""
    axes = sorted(x.axes, key=lambda axis: str(name_of(axis)).zfill(4))
    return f"{x.dtype}[{','.join(str(axis.size) for axis in axes)}]"


def _constant(x: Expr) -> str | None:
    return str(x.dtype.type(x.value)) if isinstance(x, Constant) else None


def _computed(kernel: Kernel) -> set[Expr]:
    """The expressions that deserve a node: those on the way to a stored value, but not to an address."""
    from_data: set[Expr] = set()
    for x in kernel.nodes:
        if isinstance(x, Load) or not from_data.isdisjoint(x.args):
            from_data.add(x)
    wanted = {store.value for store in kernel.stores}
    shown: set[Expr] = set()
    for x in reversed(kernel.nodes):
        if x not in wanted or isinstance(x, Constant):
            continue
        if isinstance(x, Load):
            shown.update([x] if x.args[0] in from_data else [])
        elif x in from_data or x.dtype not in (BOOL, INDEX):
            shown.add(x)
            wanted.update(x.args)
    return shown


def _operation(x: Expr) -> Node:
    if isinstance(x, steps.Reduce):
        return Node("reduction", _reduction(x.combine), _type(x))
    name = _SHOWN_AS.get(x.op, x.op.name)
    title = name if isinstance(x, Load) else call_text(name, list(map(_constant, x.args)))
    return Node(_kind_of(name, "elementwise"), title, _type(x))


def _storing(store: steps.Store) -> Node:
    if store.mode is StoreMode.WRITE:
        value = _constant(store.value)
        return Node("view", f"fill({value})" if value else "copy", repr(store.buffer))
    name = {StoreMode.RUNNING: "cumulative", StoreMode.UPDATE: "scatter"}.get(
        store.mode, _reduction(store.combine)
    )
    return Node(_kind_of(name, "reduction"), name, repr(store.buffer))


class _PlanDrawing:
    def __init__(self, plan: BufferPlan, title: str) -> None:
        self.graph, self.numbers = Graph(Group("", title)), itertools.count()
        self.storages = plan.all_storages()
        self.drawn: set[steps.StepBlock] = set()
        self.writers: dict[Storage, list[Node]] = {}
        """The nodes that wrote what each piece of memory now holds."""

    def read(self, buffers: Sequence[Buffer]) -> list[Node]:
        return [node for x in buffers if x.size for node in self.writers.get(self.storages[x], ())]

    def write(self, buffers: Sequence[Buffer], nodes: list[Node]) -> None:
        self.writers.update((self.storages[x], nodes) for x in buffers if x.size)

    def block(self, group: Group, block: steps.StepBlock) -> None:
        parts: dict[Buffer, list[Node]] = {}
        for step in block.steps:
            if isinstance(step, Kernel):
                self.kernel(group, step, parts)
            elif isinstance(step, Loop):
                self.loop(group, step)
            elif isinstance(step, Branch):
                self.branch(group, step)
            elif isinstance(step, steps.Call):
                self.subroutine(group, step)
            else:
                self.call(group, step)

    def frame(self, outer: Group, kernel: Kernel | CustomKernel) -> Group:
        operations = ", ".join(kernel.operations) or "copy"
        return outer.open("kernel", f"kernel {next(self.numbers)}", kernel.sources, operations)

    def kernel(self, outer: Group, kernel: Kernel, parts: dict[Buffer, list[Node]]) -> None:
        """`parts` has the earlier writers of each buffer, since several kernels may fill one."""
        group, shown = self.frame(outer, kernel), _computed(kernel)
        origins: dict[Expr, list[Node]] = {}
        for x in kernel.nodes:
            found = [node for arg in x.args for node in origins[arg]]
            found += self.read([x.buffer]) if isinstance(x, Load) else []
            origins[x] = (
                [self.graph.add(group, _operation(x), found)] if x in shown else [*dict.fromkeys(found)]
            )
        for store in kernel.stores:
            nodes = origins[store.value]
            if store.mode is not StoreMode.WRITE or store.value not in shown:
                earlier = self.read([store.buffer]) if store.mode is StoreMode.UPDATE else []
                nodes = [self.graph.add(group, _storing(store), [*earlier, *origins[store.offset], *nodes])]
            is_part = store.mode is StoreMode.WRITE and extent(store.axes) < store.buffer.size
            parts[store.buffer] = [*parts.get(store.buffer, ()), *nodes] if is_part else nodes
        for buffer in kernel.results:
            self.write([buffer], parts[buffer])

    def call(self, group: Group, step: steps.HostCall | ForeignCall) -> None:
        if isinstance(step, CustomKernel):
            group, node = self.frame(group, step), Node(_kind_of(step.routine), step.routine)
        elif isinstance(step, ForeignCall):
            node = Node("other", step.title)
        else:
            node = Node("effect", "check" if isinstance(step.function, Raiser) else "callback")
        node.detail = ", ".join(map(repr, step.results))
        self.write(step.results, [self.graph.add(group, node, self.read(step.operands))])

    def subroutine(self, outer: Group, call: steps.Call) -> None:
        """The first call of a block shows its kernels, and the others are one node each."""
        given = self.read(call.operands)
        if call.body not in self.drawn:
            self.drawn.add(call.body)
            for operand, parameter in zip(call.operands, call.body.inputs):
                self.write([parameter], self.read([operand]))
            self.block(outer.open("call", call.name), call.body)
            given = self.read(call.body.outputs)
        node = Node("other", f"call {call.name}", f"{len(call.results)} results")
        self.write(call.results, [self.graph.add(outer, node, given)])

    def loop(self, outer: Group, loop: Loop) -> None:
        title = (
            loop_title("while", None, False) if loop.test else loop_title("scan", loop.length, loop.reverse)
        )
        group = outer.open("control", title + ", in parallel" * loop.is_parallel)
        carries, ports = loop.results[: loop.carries], []
        for number, x in enumerate(carries):
            ports.append(self.graph.add(group, Node("control", f"carry {number}", repr(x)), self.read([x])))
            self.write([x], ports[-1:])
        taken = len(loop.operands) - loop.consts - loop.carries
        for row, stacked in loop.rows[:taken]:
            self.write(
                [row], [self.graph.add(group, Node("control", "row", repr(row)), self.read([stacked]))]
            )
        if loop.test:
            test = group.open("call", "condition")
            self.block(test, loop.test)
            self.graph.add(test, Node("control", "continue?"), self.read(loop.test.outputs))
        self.block(group, loop.body)
        for carry, following in loop.swaps:
            self.write([carry], self.read([following]))
        for x, port in zip(carries, ports):
            self.graph.feed_back(self.read([x]), port)
        for row, stacked in loop.rows[taken:]:
            stack = self.graph.add(group, Node("control", "stack", repr(stacked)), self.read([row]))
            self.write([stacked], [stack])

    def branch(self, outer: Group, branch: Branch) -> None:
        group, before = outer.open("control", "cond"), self.writers
        results = self.read(branch.operands[:1])
        for number, block in enumerate(branch.blocks):
            self.writers = dict(before)
            inner = group.open("call", f"branch {number}")
            self.block(inner, block)
            given = self.read(branch.results)
            results += given if inner.members else [self.graph.add(inner, Node("control", "return"), given)]
        self.writers = before
        chosen = Node("control", "choose", ", ".join(map(repr, branch.results)))
        self.write(branch.results, [self.graph.add(group, chosen, results)])


def draw_plan(plan: BufferPlan, program: Program) -> Graph:
    """The plan that was made from `program`, with its kernels numbered in order."""
    drawing, arguments = _PlanDrawing(plan, program.names.function), argument_nodes(program)
    graph = drawing.graph
    for buffer, node in zip(plan.block.inputs, arguments, strict=True):
        drawing.write([buffer], [node])
    drawing.block(graph.root, plan.block)
    for buffer, node in zip(plan.block.outputs, result_nodes(program), strict=True):
        graph.add(graph.root, node, drawing.read([buffer]))
    graph.place_arguments(arguments)
    return graph
