"""Pictures of Programs and kernels, and what a notebook shows."""

import html.parser
import pickle
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.probes import raises
from tracejit import explain, grad, jit, lax, make_ir
from tracejit.trace.pictures import dot
from tracejit.trace.pictures.graphs import Group

X = tnp.ones(16)
needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


@pytest.fixture
def no_graphviz(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


def labels(source):
    """The lines of text in each label. A label is XML, with its backslashes doubled."""
    found = re.findall(r"label=<(.*)> (?:color|labelloc)=", source)
    return [
        [x.replace("\\\\", "\\").strip() for x in ElementTree.fromstring(f"<p>{y}</p>").itertext()]
        for y in found
    ]


def edges(source):
    titles = {
        line.split()[0]: labels(line)[0][0] for line in source.splitlines() if re.match(r" +n\d+ \[", line)
    }
    pairs = re.findall(r"(n\d+) -> (n\d+)(.*)", source)
    return {(titles[b], titles[a]) if "dir=back" in rest else (titles[a], titles[b]) for a, b, rest in pairs}


def outline(group):
    return {x.title: outline(x) for x in group.members if isinstance(x, Group)}


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags |= {tag, *(name for name, _ in attrs)}

    def handle_data(self, data):
        self.text += data


def layer(params, x):
    hidden = tnp.tanh(x @ params["w"])
    return {"total": (1 - hidden).sum(0)}


LAYER = {"w": tnp.ones((32, 64))}, tnp.ones((48, 32))


def test_a_program_is_drawn_with_names_types_lines_and_kinds():
    source = make_ir(layer)(*LAYER).to_dot()
    assert isinstance(source, str) and pickle.loads(pickle.dumps(source)) == source
    assert edges(source) == {
        ("x", "dot_general"),
        ("params['w']", "dot_general"),
        ("dot_general", "tanh"),
        ("tanh", "sub(1.0, ·)"),
        ("sub(1.0, ·)", "reduce_sum"),
        ("reduce_sum", "result['total']"),
    }
    assert ["tanh", f"line {layer.__code__.co_firstlineno + 1}", "float32[48,64]"] in labels(source)
    assert labels(source)[-1] == ["argument or result", "element-wise", "reduction", "matmul"]
    fills = dict(re.findall(r'label=<(\w+).*fillcolor="(#\w+)"', source))
    assert (
        fills["tanh"] == fills["sub"]
        and len({fills[x] for x in ("x", "tanh", "dot_general", "reduce_sum")}) == 4
    )


def test_hidden_inputs_and_constant_results_are_named():
    count = tracejit.shared(0)

    def function(*rest, scale):
        count.set_value(count.get_value() + 1)
        return rest[0] * X * scale, 2

    titles = {x.title for x in make_ir(function)(X, scale=X).to_dot().graph.root.nodes() if x.kind == "value"}
    assert titles == {
        "captured",
        "shared",
        "args[0]",
        "scale",
        "result[0]",
        "result[1] = 2",
        "shared, updated",
    }


@jit
def cell(h, x):
    return tnp.sin(h + x)


def recurrent(h, xs):
    def step(h, x):
        h = lax.cond(x[0] > 0, lambda: cell(h, x), lambda: h)
        return h, h.max()

    h, ys = lax.scan(step, h, xs)
    return lax.while_loop(lambda h: h[0] < 9, tnp.exp, h), ys


RECURRENT = X, tnp.ones((5, 16))
FLOW = {("xs", "row"), ("row", "add"), ("sin", "choose"), ("choose", "reduce_max"), ("stack", "result[1]")}


def test_loops_branches_and_calls_are_nested_clusters():
    source = make_ir(recurrent)(*RECURRENT).to_dot()
    assert outline(source.graph.root) == {
        "scan, 5 steps": {"cond": {"branch 0": {}, "branch 1": {"cell": {}}}},
        "while": {"condition": {}},
    }
    assert source.count("subgraph cluster_") == 7
    assert edges(source) >= FLOW | {("exp", "carry 0"), ("choose", "carry 0")}


@pytest.mark.parametrize("target", ["avx2", "sm_90"])
def test_an_explanation_is_grouped_by_kernel(target):
    explanation = explain(layer, *LAYER, target=target)
    source = explanation.to_dot()
    kernels = [x for x in source.graph.root.members if isinstance(x, Group)]
    assert [x.title for x in kernels] == [f"kernel {n}" for n in range(len(explanation.kernels))]
    for group, kernel in zip(kernels, explanation.kernels):
        assert [node.title.partition("(")[0] for node in group.members] == list(kernel.operations)
    assert edges(source) == edges(make_ir(layer)(*LAYER).to_dot())

    explanation = explain(recurrent, *RECURRENT, target=target)
    source = explanation.to_dot()
    assert edges(source) >= FLOW
    assert len(re.findall(r"<b>kernel \d+", source)) == len(explanation.kernels)


def test_edges_follow_updates_in_place_and_parts_of_a_buffer():
    def function(x, y, i):
        joined = tnp.concatenate([tnp.sin(x), tnp.cos(y)])
        return joined.at[i].add(1.0, mode="drop")

    found = edges(explain(function, tnp.ones(100), tnp.ones(300), np.arange(3)).to_dot())
    assert found >= {("sin", "scatter"), ("cos", "scatter"), ("scatter", "result")}


def attend(x):
    return tracejit.nn.dot_product_attention(x, x, x).sum()


@pytest.mark.parametrize(
    "function, shape, target, title",
    [
        (grad(attend), (1, 256, 2, 64), "sm_80", "attention"),
        (tnp.linalg.cholesky, (40, 40), "cpu", "LAPACK"),
        (lambda x: tracejit.debug.print("{}", x), (2,), "cpu", "callback"),
        (lambda x: lax.map(tnp.cumsum, x), (8, 99), "cpu", "cumulative"),
        (lambda x: x * 2, (0,), "cpu", "result"),
    ],
)
def test_every_kind_of_step_is_drawn(function, shape, target, title):
    source = explain(function, tnp.ones(shape), target=target).to_dot()
    assert any(lines[0].startswith(title) for lines in labels(source))


AWKWARD = ['<script>alert("x")</script>', '" onclick="x" ]; a -> b', "&lt; &c; \\N \\", "é\x00\n\ud800"]


def awkward(name):
    """A function with this name, in a file of this name, and an argument with this key."""
    space = {"tnp": tnp}
    exec(compile("def f(x): return tnp.sin(*x.values())", dot.printable(name), "exec"), space)
    space["f"].__name__ = name.replace("\ud800", "")
    inner = jit(space["f"])

    def outer(**kwargs):
        return inner(kwargs) + 1

    outer.__name__ = space["f"].__name__
    return outer, {name: X}


@pytest.mark.parametrize("name", AWKWARD, ids=ascii)
def test_names_are_escaped_in_dot(name):
    function, kwargs = awkward(name)
    source = make_ir(function)(**kwargs).to_dot()
    assert (dot.printable(name), "sin") in edges(source)
    assert all(re.search(r' tooltip="[^"<>]*"\]$', x) for x in source.splitlines() if "tooltip" in x)


@pytest.mark.parametrize("name", AWKWARD, ids=ascii)
def test_names_are_escaped_in_html(name):
    function, kwargs = awkward(name)
    for shown in (make_ir(function)(**kwargs), explain(function, **kwargs)):
        page = Page(shown._repr_html_())
        assert not page.tags & {"script", "onclick"}
        assert dot.printable(function.__name__) in page.text


@needs_graphviz
@pytest.mark.parametrize("name", AWKWARD, ids=ascii)
def test_names_come_through_graphviz_as_they_are(name):
    function, kwargs = awkward(name)
    svg = ElementTree.fromstring(make_ir(function)(**kwargs).to_dot().to_svg())
    assert dot.printable(name) in [text.replace("\xa0", " ") for text in svg.itertext()]
    tooltips = [x.get("{http://www.w3.org/1999/xlink}title", "") for x in svg.iter()]
    assert any(x.startswith(dot.printable(name)) for x in tooltips)


@needs_graphviz
def test_a_notebook_gets_a_picture_in_its_own_colours():
    for shown in (make_ir(recurrent)(*RECURRENT), explain(recurrent, *RECURRENT)):
        for text in (shown._repr_html_(), shown.to_dot()._repr_html_()):
            assert "svg" in Page(text).tags
            assert all('fill="currentColor"' in x for x in re.findall("<text [^>]*>", text))
            assert not re.search('fill="(white|#fff)', text)
        done = subprocess.run(["dot", "-Tsvg"], input=shown.to_dot().encode(), capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("target, assembly", [("cpu", "kernel0"), ("sm_80", ".target sm_80")])
def test_without_graphviz_the_text_is_still_shown(no_graphviz, target, assembly):
    def function(x):
        return tnp.log(1 + tnp.exp(x))  # unstable

    explanation = explain(function, X, target=target)
    page, (rewrite,) = Page(explanation._repr_html_()), explanation.rewrites
    assert "svg" not in page.tags
    for phrase in (
        "Install Graphviz",
        "program(",
        "kernel 0",
        "arith.",
        assembly,
        rewrite.rule,
        "# unstable",
    ):
        assert phrase in page.text
    assert f"rewrite {rewrite.rule}\n  {rewrite.source.describe()}" in repr(explanation)
    assert repr(explanation.ir) in Page(explanation.ir._repr_html_()).text
    assert "digraph" in Page(explanation.to_dot()._repr_html_()).text
    with raises(RuntimeError, "to_svg", "Install Graphviz"):
        explanation.to_dot().to_svg()


@pytest.mark.parametrize(
    "script, phrase", [("echo broken >&2; exit 1", "broken"), ("while :; do :; done", "took over")]
)
def test_a_failure_of_graphviz_is_reported_beside_the_text(
    no_graphviz, tmp_path, monkeypatch, script, phrase
):
    (tmp_path / "dot").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "dot").chmod(0o755)
    monkeypatch.setattr(dot, "_SECONDS", 0.2 if phrase == "took over" else 10)
    text = Page(make_ir(tnp.sin)(X)._repr_html_()).text
    assert phrase in text and "sin(a)" in text


def chain(x):
    for _ in range(10_000):
        x = lax.sin(x)
    return x


@pytest.mark.parametrize("function", [chain, lambda x: lax.map(chain, x)], ids=["flat", "in a loop"])
def test_a_huge_program_is_folded_for_a_notebook(function):
    program = make_ir(function)(X)
    assert program.to_dot().count("label=<sin") == 10_000
    folded = program.to_dot(limit=40)
    nodes = folded.graph.root.nodes()
    assert len(nodes) == 40 and (nodes[0].title, nodes[-1].title) == ("x", "result")
    hidden = f"{10_000 - folded.count('label=<sin'):,} more"
    assert edges(folded) >= {("sin", hidden), (hidden, "sin")}
    text = program._repr_html_()
    assert len(text) < 300_000 and "more lines" in text


def test_any_limit_is_kept():
    for shown in (make_ir(recurrent)(*RECURRENT), explain(recurrent, *RECURRENT)):
        for limit in range(2, 30):
            graph = shown.to_dot(limit).graph
            assert {x for edge in graph.edges for x in edge} <= set(graph.root.nodes())
            assert 2 <= len(graph.root.nodes()) <= limit
    with raises(ValueError, "to_dot", "limit"):
        shown.to_dot(0)
