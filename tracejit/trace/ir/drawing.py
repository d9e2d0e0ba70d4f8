"""A Program as a picture: a node for each equation, and a group for each loop, branch and call."""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.trace.ir.printer import format_param
from tracejit.trace.ir.program import Atom, Equation, Literal, Program
from tracejit.trace.ir.regions import Regions, called_body
from tracejit.trace.pictures.dot import NODES_SHOWN, DrawingError, listing, note
from tracejit.trace.pictures.graphs import Graph, Group, Node, call_text

Origin = Node | Literal
"""What gives a value. A literal is written into the nodes that use it."""


def argument_nodes(program: Program) -> list[Node]:
    names = program.names.inputs or [f"input {n}" for n in range(len(program.inputs))]
    return [Node("value", name, str(x.type)) for name, x in zip(names, program.inputs, strict=True)]


def result_nodes(program: Program) -> list[Node]:
    names = program.names.outputs or [f"output {n}" for n in range(len(program.outputs))]
    return [Node("value", name, str(x.type)) for name, x in zip(names, program.outputs, strict=True)]


def _types(atoms: Sequence[Atom]) -> str:
    return ", ".join(str(x.type) for x in atoms)


class _Drawing:
    def __init__(self, title: str) -> None:
        self.graph = Graph(Group("", title))

    def add(self, group: Group, node: Node, operands: Sequence[Origin]) -> Node:
        literals = [str(x.value) if isinstance(x, Literal) else None for x in operands]
        node.title = call_text(node.title, literals)
        return self.graph.add(group, node, [x for x in operands if isinstance(x, Node)])

    def end(self, group: Group, node: Node, origin: Origin) -> Node:
        """Add a node that only names a value."""
        if isinstance(origin, Literal):
            node.title += f" = {origin.value}"
        return self.graph.add(group, node, [origin] if isinstance(origin, Node) else [])

    def program(self, group: Group, program: Program, operands: Sequence[Origin]) -> list[Origin]:
        origins: dict[Atom, Origin] = dict(zip(program.inputs, operands, strict=True))

        def find(atoms: Sequence[Atom]) -> list[Origin]:
            return [x if isinstance(x, Literal) else origins[x] for x in atoms]

        for equation in program.equations:
            results = self.equation(group, equation, find(equation.inputs))
            origins.update(zip(equation.outputs, results, strict=True))
        return find(program.outputs)

    def equation(self, group: Group, equation: Equation, operands: list[Origin]) -> Sequence[Origin]:
        primitive, params = equation.primitive, equation.params
        name, body = primitive.name, called_body(equation)
        if body and body.equations:
            inner = group.open("call", params.get("name", name), [equation.source])
            return self.program(inner, body, operands)
        if primitive.regions and not body:
            return (self.branches if primitive.regions.selects else self.loop)(group, equation, operands)
        plain = [f"{key}={format_param(x)}" for key, x in params.items() if not isinstance(x, Program)]
        kind, types = primitive.traits.drawn_as or primitive.family, _types(equation.outputs)
        hint = ", ".join([types, *plain]).lstrip(", ")
        node = Node(kind, params.get("name", name), types, equation.source, hint)
        return [self.add(group, node, operands)] * len(equation.outputs)

    def loop(self, outer: Group, equation: Equation, operands: list[Origin]) -> Sequence[Origin]:
        regions = Regions(equation)
        (body,), consts, count = regions.bodies, regions.consts, regions.carries
        title = loop_title(equation.primitive.name, regions.length, equation.params.get("reverse", False))
        group = outer.open("control", title, [equation.source])
        ports = [
            self.end(group, Node("control", f"carry {n}" if n < count else "row", str(x.type)), origin)
            for n, (x, origin) in enumerate(zip(body.inputs[consts:], operands[consts:]))
        ]
        inputs = [*operands[:consts], *ports]
        if regions.test:
            test = group.open("call", "condition")
            self.end(test, Node("control", "continue?"), self.program(test, regions.test, inputs)[0])
        results = self.program(group, body, inputs)
        for port, result in zip(ports[:count], results):
            if isinstance(result, Literal):
                port.title += f", then {result.value}"
            else:
                self.graph.feed_back([result], port)
        stacks = [
            self.end(group, Node("control", "stack", str(y.type)), result)
            for y, result in zip(equation.outputs[count:], results[count:])
        ]
        last = [x if isinstance(x, Node) else port for port, x in zip(ports[:count], results)]
        return [*last, *stacks]

    def branches(self, outer: Group, equation: Equation, operands: list[Origin]) -> Sequence[Origin]:
        group, results = outer.open("control", equation.primitive.name, [equation.source]), []
        for number, branch in enumerate(Regions(equation).bodies):
            inner = group.open("call", f"branch {number}")
            given = self.program(inner, branch, operands[1:])
            own = set(inner.nodes())
            for x, y in zip(given, equation.outputs):
                if x not in own:
                    x = self.end(inner, Node("control", "return", str(y.type)), x)
                results.append(x)
        chosen = self.add(group, Node("control", "choose", _types(equation.outputs)), [operands[0], *results])
        return [chosen] * len(equation.outputs)


def loop_title(name: str, length: int | None, reverse: bool) -> str:
    if length is None:
        return name
    return f"{name}, {length:,} step{'s' * (length != 1)}{', reversed' * reverse}"


def draw_program(program: Program) -> Graph:
    drawing, arguments = _Drawing(program.names.function), argument_nodes(program)
    root = drawing.graph.root
    for node, origin in zip(result_nodes(program), drawing.program(root, program, arguments)):
        drawing.end(root, node, origin)
    drawing.graph.place_arguments(arguments)
    return drawing.graph


def program_html(program: Program) -> str:
    """The picture beside the text, or only the text if it cannot be drawn."""
    text = listing(repr(program), "print(...)", style="max-height:746px")
    try:
        figure = program.to_dot(NODES_SHOWN).figure()
    except DrawingError as error:
        return f"<div>{text}{note(str(error))}</div>"
    return (
        '<div style="display:flex;flex-wrap:wrap;gap:16px;align-items:flex-start">'
        f'<div style="flex:1 1 460px;min-width:0">{figure}</div>'
        f'<div style="flex:1 1 360px;min-width:0">{text}</div></div>'
    )
