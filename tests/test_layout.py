"""What import-linter cannot see of the package's structure."""

import collections
import pathlib
import re

import pytest

import tracejit

ROOT = pathlib.Path(tracejit.__file__).parent
MOST_FILES = 20
PUBLIC = {*tracejit.__all__, "experimental", "export", "sparse", "typing"}
LOOKUPS = re.compile(r"sys\.modules(?!\[[^]]*\] = )|import_module|__import__")
"""Storing in `sys.modules` loads nothing: it gives a second path to a module that a statement imported."""


@pytest.mark.parametrize("top", [ROOT, pathlib.Path(__file__).parent])
def test_no_folder_is_crowded(top):
    counts = collections.Counter(path.parent for path in top.rglob("*.py"))
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}


def hidden_imports(source):
    """The lines that look up a module of the package by a string, or keep a private one's name in one."""
    for number, line in enumerate(source.splitlines(), 1):
        is_lookup = LOOKUPS.search(line) and re.search(r"""["']tracejit\b|\{__name__\}|__package__""", line)
        names = re.findall(r"""["']tracejit\.([\w.]+)[:"']""", line)
        if is_lookup or any(is_private_module(name) for name in names):
            yield number


def is_private_module(name):
    path = ROOT.joinpath(*name.split("."))
    return name.partition(".")[0] not in PUBLIC and (path.is_dir() or path.with_suffix(".py").exists())


@pytest.mark.parametrize(
    ("line", "is_hidden"),
    [
        ('importlib.import_module(f"tracejit.{name}")', True),
        ('importlib.import_module(f"{__name__}.{name}")', True),
        ('sys.modules.get("tracejit.numpy")', True),
        ('PLACES = ("tracejit.execution.dispatch",)', True),
        ('norm = sys.modules[f"{__name__}.norm"]', True),
        ('sys.modules[f"{__name__}.norm"] = norm', False),
        ('sys.modules.get("IPython")', False),
    ],
)
def test_the_search_for_hidden_imports(line, is_hidden):
    assert list(hidden_imports(line)) == [1] * is_hidden


def test_the_package_imports_nothing_of_its_own_through_a_string():
    found = [f"{path}:{line}" for path in ROOT.rglob("*.py") for line in hidden_imports(path.read_text())]
    assert found == []
