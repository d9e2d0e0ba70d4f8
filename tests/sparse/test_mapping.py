"""Functions of pytrees never move the entries of a matrix whose indices are leaves."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import assert_close, eager, raises
from tests.sparse.matrices import both_formats
from tracejit import grad, jit, jvp, lax, linearize, optim, tree, vmap
from tracejit.flatten_util import ravel_pytree
from tracejit.sparse import COO

both_ways = pytest.mark.parametrize("way", [eager, jit])


def single(row, column, value):
    """Its indices stay valid when they are doubled, or added to another's."""
    dense = np.zeros((6, 6))
    dense[row, column] = value
    return dense


A, B, CORNER = single(1, 2, 3.0), single(2, 1, 5.0), single(0, 0, 7.0)


def stacked(*matrices):
    return tree.map(lambda *leaves: tnp.stack(leaves), *matrices)


def on_floats(function):
    return lambda x, *rest: function(x, *rest) if x.dtype.kind == "f" else x


@both_formats
def test_arithmetic_on_indices_is_an_error(kind):
    a, b, corner = (kind.from_dense(x, nse=2) for x in (A + B, B + CORNER, CORNER))
    one = kind.from_dense(A, nse=1)
    for matrix in [
        tree.map(lambda x: x * 2, one),
        tree.map(lambda x: x + 1, one),
        tree.map_with_path(lambda path, x: x * 2, {"a": [one]})["a"][0],
        tree.map(tnp.add, one, kind.from_dense(CORNER, nse=1)),
        tree.map(tnp.maximum, a, corner),
        tree.map(on_floats(tnp.add), a, b),
        tree.map(lambda x: x.sum(0), stacked(one, one)),
        tree.map(lambda x: x.astype(int), tree.map(lambda x: x * 2.0, one)),
        tree.map(lambda x: x[0], vmap(lambda m: lax.psum(m, "i"), axis_name="i")(stacked(one, one))),
        jit(lambda m: tree.map(lambda x: x * 2, m))(one),
    ]:
        with raises(ValueError, "malformed indices", "with_data"):
            matrix.todense()


@both_formats
@both_ways
def test_a_map_may_move_whole_matrices_or_change_only_values(kind, way):
    def function(a, b, flag):
        batch = stacked(a, b)
        buffer = tree.map(lambda x: tnp.zeros((2, *x.shape), x.dtype), a)
        return [
            tree.map(lambda x: x[1], tree.map(lambda x: x[::-1], batch)),
            tree.map(lambda x, y: tnp.where(flag, x, y), a, b),
            tree.map(lambda rows, x: rows.at[1].set(x)[1], buffer, b),
            tree.map(on_floats(tnp.add), a, tree.map(tnp.copy, a)),
            tree.map(tnp.zeros_like, a).with_data(tnp.ones(1)),
        ]

    a, b = kind.from_dense(A, nse=1), kind.from_dense(B, nse=1)
    assert_close([x.todense() for x in way(function)(a, b, False)], [A, B, B, 2 * A, A / 3])


def test_other_maps_are_left_alone():
    a = COO.from_dense(A + B, nse=3)
    assert_close(tree.map(lambda x: x[::-1], a).todense(), A + B)
    assert_close(tree.map(lambda *x: tnp.concatenate(x), a, a).todense(), 2 * (A + B))
    assert_close(tree.map(lambda x: x.astype(np.int16), a).todense(), A + B)
    assert tree.leaves(tree.map(len, a)) == [3, 3, 3]
    assert all(type(x) is np.ndarray for x in tree.leaves(tree.map(np.asarray, a)))


@both_formats
@both_ways
def test_a_vector_and_a_tangent_keep_the_pattern(kind, way):
    def function(a):
        vector, unravel = ravel_pytree(a)
        assert vector.shape == (1,)
        triple = lambda s: a * (3 * s)
        return unravel(2 * vector), jvp(triple, (1.0,), (1.0,))[1], linearize(triple, 1.0)[1](2.0)

    assert_close([x.todense() for x in way(function)(kind.from_dense(A, nse=1))], [2 * A, 3 * A, 6 * A])


def test_an_optimizer_refuses_indices():
    params = {"a": COO.from_dense(A, nse=1)}
    slopes = grad(lambda params: params["a"].sum())(params)
    for optimizer in (optim.sgd(0.5), optim.adam(0.5), optim.clip_by_global_norm(1.0)):
        with raises(TypeError, "['a'] has a varying pattern", ".fixed()"):
            optimizer.update(slopes, optimizer.init(params), params)
