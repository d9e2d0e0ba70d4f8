"""A picture as data: nodes in nested groups, the edges between them, and how to fold it to fit a page."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from tracejit.trace.errors.source_lines import UNKNOWN_SOURCE, Source

_LARGEST_KERNEL = 40
"""A kernel with more nodes is drawn as one box, so that it leaves room for the others."""
_LAST_SHOWN = 4
"""How many members stay after the fold in a long group."""
_LEAST_ROOM = 12
"""With less room than this, part of a body would say no more than its closed box."""


@dataclasses.dataclass(eq=False)
class Node:
    kind: str
    title: str
    detail: str = ""
    """Usually its type."""
    source: Source = UNKNOWN_SOURCE
    hint: str = ""
    """More, for a tooltip."""


@dataclasses.dataclass(eq=False)
class Group:
    kind: str
    title: str
    sources: Sequence[Source] = ()
    detail: str = ""
    """What to say of the contents when they are folded away."""
    members: list[Node | Group] = dataclasses.field(default_factory=list)
    """In an order in which they can run."""

    def open(self, kind: str, title: str, sources: Sequence[Source] = (), detail: str = "") -> Group:
        group = Group(kind, title, sources, detail)
        self.members.append(group)
        return group

    def walk(self) -> Iterator[Node | Group]:
        for member in self.members:
            yield member
            if isinstance(member, Group):
                yield from member.walk()

    def nodes(self) -> list[Node]:
        return [x for x in self.walk() if isinstance(x, Node)]


@dataclasses.dataclass
class Graph:
    root: Group
    edges: dict[tuple[Node, Node], bool] = dataclasses.field(default_factory=dict)
    """For each, whether it carries a value back to the next step of a loop."""

    def add(self, group: Group, node: Node, operands: Iterable[Node] = ()) -> Node:
        group.members.append(node)
        self.edges.update(((x, node), False) for x in operands)
        return node

    def feed_back(self, producers: Iterable[Node], carry: Node) -> None:
        self.edges.update(((x, carry), True) for x in producers if x is not carry)

    def place_arguments(self, arguments: Sequence[Node]) -> None:
        """Put each just before its first use, so that a folded picture keeps those that it needs."""
        positions = {
            x: n
            for n, member in enumerate(self.root.members)
            for x in (member.nodes() if isinstance(member, Group) else [member])
        }
        first: dict[Node, int] = {}
        for start, end in self.edges:
            first[start] = min(first.get(start, positions[end]), positions[end])
        numbered = [(first.get(x, len(positions) // 2), 0, x) for x in arguments]
        ordered = [*numbered, *((n, 1, member) for n, member in enumerate(self.root.members))]
        self.root.members = [member for *_, member in sorted(ordered, key=lambda entry: entry[:2])]

    def folded(self, limit: int) -> Graph:
        """At most `limit` nodes. Outer groups open first, and the middle of a long one becomes one node."""
        stand_ins: dict[Node, Node] = {}
        gaps: set[Node] = set()

        def fold(hidden: Sequence[Node | Group]) -> Node:
            nodes = Group("", "", members=list(hidden)).nodes()
            made = Node("folded", f"{len(nodes):,} more", "not drawn")
            if isinstance(group := hidden[0], Group) and len(hidden) == 1:
                detail = group.detail or f"{len(nodes):,} nodes"
                made = Node("folded", group.title, detail, next(iter(group.sources), UNKNOWN_SOURCE), detail)
            stand_ins.update(dict.fromkeys(nodes, made))
            return made

        def opened(group: Group, room: int) -> Group:
            members = list(group.members)
            if len(members) > room:
                last = min(room // 4, _LAST_SHOWN)
                middle = slice(room - last - 1, len(members) - last)
                gaps.add(gap := fold(members[middle]))
                members[middle] = [gap]
            copy = dataclasses.replace(group, members=members)
            pending.extend((copy, n, x) for n, x in enumerate(members) if isinstance(x, Group))
            return copy

        pending: collections.deque[tuple[Group, int, Group]] = collections.deque()
        root = opened(self.root, limit)
        spare = limit - len(root.members)
        while pending:
            parent, number, group = pending.popleft()
            size, is_kernel = len(group.members), group.kind == "kernel"
            room = min(spare + 1, _LARGEST_KERNEL) if is_kernel else spare + 1
            if size <= room or (room >= _LEAST_ROOM and not is_kernel):
                parent.members[number] = opened(group, room)
                spare -= min(size, room) - 1
            else:
                parent.members[number] = fold([group])
        edges = {(stand_ins.get(a, a), stand_ins.get(b, b)): back for (a, b), back in self.edges.items()}
        # A backward pass uses nearly every value before it. So many long edges would bury the nodes.
        used = {a for (a, b), back in edges.items() if b not in gaps and a is not b and not back}
        latest = {b: a for a, b in edges if b in gaps and a is not b}
        kept = [(a, b) for a, b in edges if b not in gaps or a not in used or latest.get(b) is a]
        return Graph(root, {(a, b): edges[a, b] for a, b in kept if a is not b})

    def places(self) -> dict[Source, str]:
        """A short name for each source line. Where all are in one file, that is only the line."""
        found = [x.sources if isinstance(x, Group) else [x.source] for x in self.root.walk()]
        known = {source for sources in found for source in sources} - {UNKNOWN_SOURCE}
        if len({source.file for source in known}) == 1:
            return {source: f"line {source.line}" for source in known}
        return {source: source.brief for source in known}


def call_text(operation: str, operands: Sequence[str | None]) -> str:
    """An operation with its constant operands, which have no node. None is an operand that has an edge."""
    if not any(operands):
        return operation
    return f"{operation}({', '.join(x or '·' for x in operands)})"
