"""A picture in Graphviz's DOT language, and as SVG and HTML where Graphviz is installed."""

from __future__ import annotations

import html
import itertools
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from typing import Any

from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import Source
from tracejit.trace.pictures.graphs import Graph, Group, Node

NODES_SHOWN = 100
"""How many nodes a notebook draws."""
_SECONDS = 10
"""How long a notebook waits for Graphviz."""

# Fills are translucent and a page replaces the inks, so that one picture suits light and dark themes.
_PAPER, _INK, _FAINT, _LINE = "#fffffe", "#1f2328", "#59636e", "#8b949e"
_KINDS = {
    "value": ("argument or result", _LINE),
    "elementwise": ("element-wise", "#3b82f6"),
    "reduction": ("reduction", "#22a559"),
    "matmul": ("matmul", "#f0801a"),
    "view": ("view or copy", "#14b8c4"),
    "indexing": ("indexing", "#d4b106"),
    "control": ("loop or branch", "#9b6bf2"),
    "effect": ("check or callback", "#ef4444"),
    "other": ("other", "#e05aa8"),
    "folded": ("folded", _LINE),
}
_FRAMES = {"kernel": (_LINE, 1.5), "control": (_KINDS["control"][1], 1.2), "call": (_LINE, 0.6)}
"""The colour and the width of each kind of group's outline."""
_SCROLLBARS = "scrollbar-width:thin;scrollbar-color:#8b949e88 transparent"
_ADVICE = "Install Graphviz (`apt install graphviz` or `brew install graphviz`) to see the picture."


class DrawingError(RuntimeError):
    """Graphviz is missing, or could not lay a picture out."""


def printable(text: str) -> str:
    """The text with an escape sequence for each character that has no glyph, or that XML forbids."""
    return text if text.isprintable() else "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def _escaped(text: str, width: int) -> str:
    text = printable(text if len(text) <= width else text[: width - 1] + "…")
    # Graphviz expands \N and the like even in HTML labels, and old ones misread a lone "]".
    return html.escape(text).replace("\\", "\\\\").replace("]", "&#93;")


def _tooltip(*lines: str) -> str:
    """Graphviz reads a tooltip's backslashes twice."""
    escaped = [_escaped(line, 200).replace("\\", "\\\\") for line in lines if line]
    return f'tooltip="{"&#10;".join(escaped) or " "}"'


def _small(text: str, width: int = 48) -> str:
    return f'<font point-size="9" color="{_FAINT}">{_escaped(text, width)}</font>'


def _node(node: Node, group: Group, places: Mapping[Source, str]) -> str:
    colour, place = _KINDS[node.kind][1], places.get(node.source)
    where = _small("  " + place, 32) if place and list(group.sources) != [node.source] else ""
    lines = [(_escaped(node.title, 40) or " ") + where, *([_small(node.detail)] if node.detail else [])]
    look = {
        "value": f'style="filled" fillcolor="{colour}30" penwidth=1.4',
        "folded": 'style="rounded,dashed"',
    }.get(node.kind, f'fillcolor="{colour}38"')
    tooltip = _tooltip(node.title, node.hint or node.detail, node.source.describe_publicly() if place else "")
    return f'[label=<{"<br/>".join(lines)}> color="{colour}" {look} {tooltip}]'


def _frame(group: Group, places: Mapping[Source, str]) -> str:
    colour, width = _FRAMES[group.kind]
    known = [source for source in group.sources if source in places]
    where = ", ".join(places[x] for x in sorted(known)).replace(", line", ",")
    where = where.replace("line ", "lines ") if len(known) > 1 else where
    label = f"<b>{_escaped(group.title, 40) or ' '}</b>" + (_small("  " + where, 32) if where else "")
    tooltip = _tooltip(group.title, *(source.describe_publicly() for source in known[:12]))
    look = f'color="{colour}" penwidth={width} style=rounded bgcolor="{colour}12"'
    return f"graph [label=<{label}> {look} {tooltip}]"


def _legend(graph: Graph) -> str:
    present = {node.kind for node in graph.root.nodes()}
    cells = [
        f'<td bgcolor="{colour}38" color="{colour}" border="1">{_small(name)}</td>'
        for kind, (name, colour) in _KINDS.items()
        if kind in present and kind != "folded"
    ]
    if any(graph.edges.values()):
        cells.append(f"<td>{_small('dashed: to the next step')}</td>")
    rows = "".join(f"<tr>{''.join(cells[n : n + 5])}</tr>" for n in range(0, len(cells), 5))
    return f'<<table border="0" cellspacing="4" cellpadding="3">{rows}</table>>' if cells else '""'


def _lines(graph: Graph) -> Iterator[str]:
    places, clusters = graph.places(), itertools.count()
    numbers = {node: n for n, node in enumerate(graph.root.nodes())}

    def members(group: Group, indent: str) -> Iterator[str]:
        for member in group.members:
            if isinstance(member, Node):
                yield f"{indent}n{numbers[member]} {_node(member, group, places)}"
            else:
                yield f"{indent}subgraph cluster_{next(clusters)} {{"
                yield f"{indent}  {_frame(member, places)}"
                yield from members(member, indent + "  ")
                yield f"{indent}}}"

    font = f'fontname="Helvetica,Arial,sans-serif" fontsize=11 fontcolor="{_INK}"'
    yield "digraph program {"
    yield f"  graph [{font} labeljust=l nodesep=0.22 ranksep=0.22 pad=0.1 nslimit=20]"
    yield f'  node [{font} shape=box style="rounded,filled" margin="0.1,0.055" width=0.5 height=0.3]'
    yield f'  edge [color="{_LINE}" arrowsize=0.6 tooltip=" "]'
    yield from members(graph.root, "  ")
    back = f' [dir=back style=dashed color="{_KINDS["control"][1]}" weight=0]'
    for (start, end), is_back in graph.edges.items():
        first, second = (end, start) if is_back else (start, end)
        yield f"  n{numbers[first]} -> n{numbers[second]}{back * is_back}"
    # Last, since the clusters would inherit it.
    yield f'  graph [label={_legend(graph)} labelloc=t bgcolor="{_PAPER}" {_tooltip(graph.root.title)}]'
    yield "}"


def _layout(source: str, seconds: float | None) -> str:
    program = shutil.which("dot")
    if program is None:
        raise DrawingError(f"Graphviz's `dot` is not on the PATH. {_ADVICE}")
    try:
        done = subprocess.run([program, "-Tsvg"], input=source.encode(), capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise DrawingError(f"Graphviz took over {seconds} s. Draw less with to_dot(limit=50).") from None
    except OSError as error:
        raise DrawingError(f"Graphviz could not be started: {error}") from None
    svg = done.stdout.decode(errors="replace")
    if done.returncode or "<svg" not in svg:
        raise DrawingError(f"Graphviz failed: {done.stderr.decode(errors='replace').strip()[:300]}")
    return re.sub(r"<!--.*?-->\n?|<title>.*?</title>\n?", "", svg[svg.index("<svg") :], flags=re.DOTALL)


def note(text: str) -> str:
    """A quiet line of HTML."""
    return f'<div style="opacity:.7;font-size:12px;margin:4px 0">{html.escape(printable(text))}</div>'


def listing(text: str, whole: str, lines: int = 400, style: str = "") -> str:
    """The start of a text as HTML that scrolls. `whole` is the code that gives all of it."""
    parts = text.split("\n")
    kept = [x if len(x) <= 400 else x[:400] + "…" for x in parts[:lines]]
    shown = html.escape("\n".join(printable(x.expandtabs(2)) for x in kept))
    style = (
        "margin:0;padding:8px;max-height:420px;overflow:auto;white-space:pre;text-align:left;color:inherit;"
        "font:11px/1.5 ui-monospace,Menlo,Consolas,monospace;background:#8b949e1a;border-radius:6px;"
        f"{_SCROLLBARS};{style}"
    )
    rest = note(f"{len(parts) - lines:,} more lines: see {whole}") if len(parts) > lines else ""
    return f'<pre style="{style}">{shown}</pre>{rest}'


class Dot(str):
    """The source of a picture in the DOT language. A notebook draws it."""

    graph: Graph
    _limited: bool

    def __new__(cls, graph: Graph, limit: int | None = None) -> Dot:
        if limit is not None and (not isinstance(limit, int) or limit < 2):
            raise located(ValueError, f"to_dot: limit must be None or at least 2 nodes, but got {limit!r}.")
        graph = graph if limit is None else graph.folded(limit)
        self = super().__new__(cls, "\n".join(_lines(graph)) + "\n")
        self.graph, self._limited = graph, limit is not None
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)

    def to_svg(self) -> str:
        """The picture as SVG. This runs Graphviz's `dot`, and raises RuntimeError if there is none."""
        try:
            return _layout(self, None)
        except DrawingError as error:
            raise located(RuntimeError, f"to_svg: {error}") from None

    def figure(self) -> str:
        """HTML in the page's own colours, of bounded size. Raises DrawingError if it cannot be drawn."""
        if not self._limited:
            return Dot(self.graph, NODES_SHOWN).figure()
        svg = _layout(self, _SECONDS)
        svg = re.sub(f'<polygon fill="{_PAPER}"[^>]*>', "", svg)
        svg = svg.replace(f'fill="{_INK}"', 'fill="currentColor"')
        svg = svg.replace(f'fill="{_FAINT}"', 'fill="currentColor" fill-opacity=".72"')
        # A wide picture shrinks to the page, but only so far that it can still be read.
        width = float(re.findall(r'width="([\d.]+)pt"', svg)[0])
        fit = "display:block;margin:auto;max-width:100%;height:auto"
        svg = svg.replace("<svg ", f'<svg style="{fit};min-width:{width * 0.6:.0f}pt" ', 1)
        folded = any(node.kind == "folded" for node in self.graph.root.nodes())
        legend = "Dashed boxes stand for parts that are folded away, with some edges. to_dot() has them all."
        style = f"overflow:auto;max-height:760px;border:1px solid #8b949e55;border-radius:6px;{_SCROLLBARS}"
        return f'<div style="{style}">{svg}</div>{note(legend) * folded}'

    def _repr_html_(self) -> str:
        try:
            return self.figure()
        except DrawingError as error:
            return note(str(error)) + listing(self, "print(...)")
