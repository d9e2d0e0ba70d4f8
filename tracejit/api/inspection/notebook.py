"""An Explanation as HTML. Styles are inline and take the page's colours, to suit any notebook's theme."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING

from tracejit.trace.errors.source_lines import Source
from tracejit.trace.pictures.dot import NODES_SHOWN, DrawingError, listing, note, printable

if TYPE_CHECKING:
    from tracejit.api.inspection.explain import Explanation

_ENTRIES_SHOWN = 20
_PANE = "height:400px"
_MLIR_COMPILED = 20_000
"""The most lines that are compiled just to be displayed."""


def _text(text: str) -> str:
    return html.escape(printable(text))


def _section(title: str, body: str) -> str:
    heading = f'<div style="font-size:12px;font-weight:600;margin:10px 0 4px">{title}</div>'
    return f'<div style="min-width:0">{heading}{body}</div>'


def _line(source: Source) -> str:
    return f"\n  {source.brief}  {source.text}"


def _rewrites(explanation: Explanation) -> str:
    lines = [x.rule + _line(x.source) for x in explanation.rewrites]
    body = listing("\n".join(lines), ".rewrites", 2 * _ENTRIES_SHOWN)
    return _section("Rewritten for stability", body) if lines else ""


def _unfused(explanation: Explanation) -> str:
    body = listing("\n".join(map(str, explanation.unfused)), ".unfused", 2 * _ENTRIES_SHOWN)
    return _section("Not fused", body) if explanation.unfused else ""


def _assembly(explanation: Explanation) -> str:
    if explanation.mlir.count("\n") > _MLIR_COMPILED and "assembly" not in vars(explanation):
        return note("This much code takes a while to compile. Ask for .assembly to see it.")
    return listing(explanation.assembly, ".assembly", style=_PANE)


def explanation_html(explanation: Explanation) -> str:
    try:
        figure = explanation.to_dot(NODES_SHOWN).figure()
    except DrawingError as error:
        figure = note(str(error))
    kernels = [
        f"kernel {n}: {', '.join(x.operations) or 'copy'}{''.join(map(_line, x.sources))}\n"
        for n, x in enumerate(explanation.kernels)
    ]
    panes = {
        "IR": listing(repr(explanation.ir), ".ir", style=_PANE),
        "Kernels": listing(
            "\n".join(kernels) or "none",
            ".kernels",
            style=_PANE + ";white-space:pre-wrap;overflow-wrap:anywhere",
        ),
        "MLIR": listing(explanation.mlir, ".mlir", style=_PANE),
        "Assembly (PTX)" if explanation.target.startswith("sm_") else "Assembly": _assembly(explanation),
    }
    # Four columns where they fit, and otherwise two, or one: never three and one.
    sections = [_section(*pane) for pane in panes.items()]
    left, right = (
        '<div style="flex:1 1 500px;min-width:0;display:grid;gap:0 10px;'
        f'grid-template-columns:repeat(auto-fit,minmax(210px,1fr))">{"".join(pair)}</div>'
        for pair in (sections[:2], sections[2:])
    )
    name = f'<b style="font-size:15px">{_text(explanation.ir.names.function)}</b>'
    summary = f'<span style="opacity:.7">on {_text(explanation.target)}: {explanation.summary}</span>'
    return (
        '<div style="font:13px/1.4 system-ui,sans-serif;width:100%">'
        f'<div style="margin-bottom:6px">{name} {summary}</div>{figure}{_rewrites(explanation)}'
        f"{_unfused(explanation)}"
        f'<div style="display:flex;flex-wrap:wrap;gap:0 10px">{left}{right}</div></div>'
    )
