"""docs/api is what the docstrings say, and every public name has one."""

import inspect

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from scripts import api_reference
from tracejit.trace.boundary import unwrap


@pytest.fixture(scope="module")
def pages():
    return api_reference.pages()


def test_the_committed_pages_are_current(pages):
    committed = {path.name: path.read_text(encoding="utf-8") for path in api_reference.FOLDER.glob("*.md")}
    stale = sorted(name for name in committed | pages if committed.get(name) != pages.get(name))
    assert not stale, f"Out of date in docs/api: {', '.join(stale)}. Run `make api-reference`."


def has_docstring(value):
    """Python gives a dataclass or a named tuple its signature as a docstring, which does not count."""
    text = (value.__doc__ or "").strip()
    return bool(text) and not (inspect.isclass(value) and text.startswith(f"{value.__name__}("))


def undocumented_methods(cls):
    return [
        f"{cls.__name__}.{name}"
        for name, member in api_reference.members(cls).items()
        if inspect.isfunction(function := getattr(member, "__func__", member)) and not has_docstring(function)
    ]


@pytest.mark.parametrize("module", api_reference.public_modules(), ids=lambda module: module.__name__)
def test_every_public_name_has_a_docstring(module):
    missing = [] if has_docstring(module) else [module.__name__]
    for name, value in api_reference.contents(module).items():
        if api_reference.is_ours(value):
            missing += [] if has_docstring(value) else [name]
            missing += undocumented_methods(value if inspect.isclass(value) else type(value))
    assert not missing


@pytest.mark.parametrize("cls", api_reference.RETURNED.values())
def test_the_classes_of_results_have_docstrings(cls):
    assert has_docstring(cls)
    assert not undocumented_methods(cls)


def test_every_public_name_has_an_entry(pages):
    for module in api_reference.public_modules():
        for name in api_reference.contents(module):
            text = pages[api_reference.page_of(module)]
            assert any(f"**`{start}{name}{end}" in text for start in ("", "class ") for end in "`("), name


def test_another_library_is_named_and_not_quoted(pages):
    assert unwrap(tnp.set_printoptions) is np.set_printoptions
    for name in ("dtype", "iterable", "newaxis", "pi", "printoptions", "set_printoptions"):
        assert f"- **`{name}`** is NumPy's.\n" in pages["tracejit.numpy.md"]
    assert not [name for name, text in pages.items() if ">>>" in text or "-----" in text]


def test_an_alias_links_to_its_original(pages):
    assert (
        "**`broadcast_shapes`** is [`numpy.broadcast_shapes`](tracejit.numpy.md#broadcast_shapes)."
        in pages["tracejit.lax.md"]
    )
    assert '<a id="broadcast_shapes"></a>**`broadcast_shapes(' in pages["tracejit.numpy.md"]


def test_a_signature_has_no_annotation_or_address():
    def function(x: tracejit.Array, /, start=object(), *, dtype: type = float, modes=("a", 1)) -> int:  # noqa: B008
        return x

    assert api_reference.signature(function) == '(x, /, start=..., *, dtype=float, modes=("a", 1))'
    with pytest.raises(TypeError, match="no stable spelling"):
        api_reference.signature(lambda order=sorted: order)
