"""The functions of `tracejit.tree`, and `ravel_pytree`."""

import collections
import operator

import numpy as np
import pytest

import tracejit.numpy as tnp
from tracejit import grad, jit, tree, tree_util, vmap
from tracejit.flatten_util import ravel_pytree
from tracejit.tree_util import DictKey, GetAttrKey, SequenceKey, keystr

Point = collections.namedtuple("Point", "x y")
NESTED = {"b": [1, (2, None)], "a": Point(3, {"c": 4})}


def test_flatten_orders_dictionaries_by_key_and_unflatten_undoes_it():
    leaves, structure = tree.flatten(NESTED)
    assert leaves == tree.leaves(NESTED) == [3, 4, 1, 2]
    assert structure == tree.structure(dict(reversed(NESTED.items())))
    assert isinstance(structure, tree_util.PyTreeDef)
    assert tree.unflatten(structure, iter(leaves)) == NESTED
    assert tree.leaves(NESTED, is_leaf=lambda x: x is None or isinstance(x, Point)) == [
        NESTED["a"],
        1,
        2,
        None,
    ]


def test_unflatten_refuses_bad_input():
    leaves, structure = tree.flatten(NESTED)
    with pytest.raises(ValueError, match="has 4 leaves, but got 3"):
        tree.unflatten(structure, leaves[1:])
    with pytest.raises(TypeError, match="structure as its first argument, but got list"):
        tree.unflatten(leaves, structure)


def test_map_takes_subtrees_from_the_other_trees():
    assert tree.map(operator.neg, NESTED) == {"b": [-1, (-2, None)], "a": Point(-3, {"c": -4})}
    assert tree.map(lambda n, x: n * x, [2, 3], [["a"], "b"]) == [["a", "a"], "bbb"]


def test_map_names_the_place_where_trees_differ():
    with pytest.raises(
        ValueError, match=r"(?s)rest\[1\]\['b'\] should be \[\*, \*\], but is \[\*\].*test_tree.py"
    ):
        tree.map(max, {"a": 0, "b": [1, 2]}, {"a": 0, "b": [1, 2]}, {"a": (5, 6), "b": [1]})


def test_paths():
    paths = [path for path, _ in tree.leaves_with_path(NESTED)]
    assert paths[1] == (DictKey("a"), GetAttrKey("y"), DictKey("c"))
    assert paths[3] == (DictKey("b"), SequenceKey(1), SequenceKey(0))
    assert list(map(keystr, paths)) == ["['a'].x", "['a'].y['c']", "['b'][0]", "['b'][1][0]"]
    assert keystr(paths[1], simple=True, separator="/") == "a/y/c"
    assert tree.map_with_path(lambda path, x, y: (path[0].idx, x + y), [1, 2], [10, 20]) == [(0, 11), (1, 22)]


def test_is_leaf_may_take_the_path():
    pairs, structure = tree.flatten_with_path(NESTED, lambda path, _: keystr(path) == "['a'].y", True)
    assert [leaf for _, leaf in pairs] == [3, {"c": 4}, 1, 2]
    assert structure == tree.structure({"b": [0, (0, None)], "a": Point(0, 0)})


def test_reductions():
    words = ["a", ("b", "c"), {"d": "d"}, "e"]
    assert tree.reduce(operator.add, words) == "abcde"
    assert tree.reduce(operator.add, words, ">") == ">abcde"
    assert tree.reduce(operator.add, [], None) is None
    assert tree.reduce_associative(lambda x, y: f"({x}{y})", words) == "((ab)(c(de)))"
    assert tree.reduce_associative(operator.add, None, identity=0) == 0
    assert tree.all(NESTED) and not tree.all([1, (0,)])
    for function in (tree.reduce, tree.reduce_associative):
        with pytest.raises(TypeError, match="no leaves"):
            function(operator.add, [None])


def test_broadcast():
    assert tree.broadcast((1, 2), ([0, 0], {"a": 0, "b": None})) == ([1, 1], {"a": 2, "b": None})
    assert tree.broadcast((None, 2), ([0, 0], 0), is_leaf=lambda x: x is None) == ([None, None], 2)
    with pytest.raises(ValueError, match="full_tree should be"):
        tree.broadcast((1, 2), (1, 2, 3))


def test_transpose():
    rows = [{"a": 1, "b": 2}, {"a": 3, "b": 4}, {"a": 5, "b": 6}]
    outer = tree.structure([0, 0, 0])
    for inner in (tree.structure(rows[0]), None):
        assert tree.transpose(outer, inner, rows) == {"a": [1, 3, 5], "b": [2, 4, 6]}
    with pytest.raises(TypeError, match=r"the tree\[2\] should be"):
        tree.transpose(outer, None, [*rows[:2], {"a": 5}])


def test_ravel_pytree_restores_shapes_and_dtypes():
    given = {"w": tnp.arange(6.0).reshape(2, 3), "n": np.array([7, 8], np.int32), "s": 0.5}
    flat, unravel = ravel_pytree(given)
    assert flat.dtype == np.float32
    assert flat.tolist() == [7, 8, 0.5, 0, 1, 2, 3, 4, 5]
    back = unravel(flat)
    assert (back["n"].dtype, back["n"].tolist()) == (np.int32, [7, 8])
    assert back["w"].tolist() == given["w"].tolist() and back["s"].weak_type
    with pytest.raises(ValueError, match=r"9 elements, but got float32\[8\]"):
        unravel(flat[1:])


def test_ravel_pytree_under_transforms_and_with_no_leaves():
    flat, unravel = ravel_pytree([tnp.ones(2), tnp.full((), 3.0)])
    gradient = jit(grad(lambda v: unravel(v)[0].sum() * unravel(v)[1]))
    assert gradient(flat).tolist() == [3, 3, 2]
    assert vmap(unravel)(np.zeros((4, 3)))[0].dtype == np.float64
    empty, unravel = ravel_pytree({"a": None})
    assert empty.shape == (0,) and unravel(empty) == {"a": None}
