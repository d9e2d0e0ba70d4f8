"""A graph network that trains with no padding."""

from examples import graphs
from tracejit.execution.backends import compilation


def test_it_learns_on_graphs_of_many_sizes_with_two_compilations(monkeypatch):
    compiled, code_for = [], compilation.code_for
    monkeypatch.setattr(compilation, "code_for", lambda *a, **k: compiled.append(a) or code_for(*a, **k))
    assert graphs.main() > 0.8
    assert len(compiled) == 2  # the step, and the prediction
