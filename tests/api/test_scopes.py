"""named_scope and named_call."""

import pytest

import tracejit.numpy as tnp
from tests.probes import raises
from tracejit import grad, jit, named_call, named_scope


def test_values_do_not_change():
    @named_scope("square")
    def square(x):
        return x * x

    named = named_call(square)
    assert (named.__name__, named(2), named(3), jit(grad(named))(3.0)) == ("square", 4, 9, 6)


def test_an_error_carries_the_names():
    def layer(x):
        with named_scope("mix"):
            return x + tnp.ones(3)

    with pytest.raises(ValueError, match="broadcast") as caught:
        jit(named_call(layer))(tnp.ones(2))
    assert [note.strip() for note in caught.value.__notes__] == ["in the scope 'mix'", "in the scope 'layer'"]


def test_bad_arguments():
    with raises(TypeError, "named_scope", "string"):
        named_scope(abs)
    with raises(TypeError, "named_call", "function"):
        named_call(3)
