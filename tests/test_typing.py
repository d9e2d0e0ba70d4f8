"""`tracejit.typing`, and jaxtyping's own checks on tracejit's arrays."""

# ruff: noqa: F821 (it takes shapes for forward references)

import ast
import inspect
import pathlib

import jaxtyping
import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.compat.commands import python
from tests.probes import eager, raises
from tracejit import grad, jit, random, vmap
from tracejit.typing import Array, Float, PRNGKeyArray, PyTree, Scalar, ScalarLike, TypeCheckError, jaxtyped


def test_every_name_of_jaxtypings_is_there_without_jax():
    tree = ast.parse(pathlib.Path(jaxtyping.__file__).read_text())
    names = {x.asname for x in ast.walk(tree) if isinstance(x, ast.alias) and x.asname == x.name}
    assert {"Array", "PyTree", "PRNGKeyArray", "Float8e5m2", "jaxtyped"} <= names
    code = f"""
import sys
sys.modules["jax"] = None
from tracejit.typing import {", ".join(names)}
from tracejit.typing import *
import tracejit
@tracejit.jit
@jaxtyped(typechecker=None)
def total(tree: PyTree[Float[Array, "n"]], key: PRNGKeyArray) -> Scalar:
    assert isinstance(tree, PyTree[Float[Array, "n"]])
    return sum(x.sum() for x in tree)
print(total([tracejit.numpy.ones(2)] * 3, tracejit.random.key(0)))
"""
    done = python("-c", code)
    assert done.stdout == "6.0\n", done.stderr


def by_isinstance(function):
    """The least that a type checker such as beartype does."""
    signature = inspect.signature(function)

    def checked(*args, **kwargs):
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            hint = signature.parameters[name].annotation
            if isinstance(hint, type) and hint.__module__ != "typing" and not isinstance(value, hint):
                raise TypeError(name)
        return function(*args, **kwargs)

    return checked


@pytest.mark.parametrize("transform", [eager, jit, grad])
def test_jaxtyped_binds_names_across_arrays_tracers_and_trees(transform):
    @jaxtyped(typechecker=by_isinstance)
    def inner(x: Float[Array, "n"], tree: PyTree[Float[Array, "n"], "T"], other: PyTree[int, "T"]):
        return x.sum()

    def call(tree, other):
        return transform(lambda x: inner(x, tree, other))(tnp.ones(2))

    assert call([tnp.ones(2)], [1]).sum() == 2
    for tree, other, name in [([tnp.ones(3)], [1], "tree"), ([tnp.ones(2)], (1,), "other")]:
        with raises(TypeCheckError, f"parameter '{name}'"):
            call(tree, other)


def test_isinstance():
    key = random.key(0)
    assert isinstance(key, PRNGKeyArray) and isinstance(random.PRNGKey(0), PRNGKeyArray)
    assert not isinstance(tnp.ones(2), PRNGKeyArray)
    assert isinstance(tnp.ones(()), Scalar) and isinstance(1.0, ScalarLike) and not isinstance(1.0, Scalar)
    assert vmap(lambda x: isinstance(x, Float[Array, "3"]))(tnp.ones((2, 3))).all()
    assert isinstance("text", PyTree) and isinstance({"a": ["text"]}, PyTree[str])
    assert not isinstance([np.ones(2)], PyTree[Float[Array, "n"]])
    with jaxtyped("context"):  # a check that fails binds nothing
        assert not isinstance([tnp.ones(2), tnp.ones(3)], PyTree[Float[Array, "n"]])
        assert isinstance([tnp.ones(4)], PyTree[Float[Array, "n"]])
        assert not isinstance(tnp.ones(2), Float[Array, "n"])


@pytest.mark.parametrize("item", [(int, ""), (int, "a-b"), (int, "..."), (int, 1), (int, "T", "S")])
def test_a_malformed_structure_is_refused(item):
    with raises(ValueError, "PyTree: expected"):
        PyTree[item]


def test_a_jax_program_that_imports_jaxtyping(tmp_path):
    (tmp_path / "program.py").write_text("""
import jax, jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Float32, Int32, PRNGKeyArray, PyTree, PyTreeDef, jaxtyped
@jax.jit
@jaxtyped(typechecker=None)
def f(p: PyTree[Float[Array, "n"]], x: Float32[jax.Array, "n"], i: Int32[ArrayLike, ""], key: PRNGKeyArray):
    assert isinstance(p, PyTree[Float[Array, "n"]]) and not isinstance(x, Float[Array, "n+1"])
    return p["w"] @ x
print(f({"w": jnp.ones(2)}, jnp.ones(2), 1, jax.random.key(0)))
f({"w": jnp.ones(2)}, jnp.ones(3), 1, jax.random.key(0))
""")
    done = python("-m", "tracejit", tmp_path / "program.py")
    assert done.stdout == "2.0\n", done.stderr
    assert "n is 2 in axis 0 of the argument p['w']" in done.stderr
