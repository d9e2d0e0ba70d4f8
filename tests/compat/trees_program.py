"""Pytrees under JAX's rules. It passes on JAX itself too."""

import collections
import copy
import dataclasses
import pickle
import time

import jax
import jax.numpy as jnp
from jax import tree_util
from jax._src.tree_util import _registry

from tests.probes import raises

Point = collections.namedtuple("Point", "x y")
calls = []


@dataclasses.dataclass
class Plain:
    x: int


class Dunder:
    def __tree_flatten__(self):
        return (1,), None

    @classmethod
    def __tree_unflatten__(cls, data, children):
        return cls()


@tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    w: object
    size: int = jax.tree.static(default=3)


@tree_util.register_pytree_with_keys_class
class Box:
    def __init__(self, item, labels):
        self.item, self.labels = item, labels

    def tree_flatten(self):
        return (self.item,), self.labels

    def tree_flatten_with_keys(self):
        calls.append("keys")
        return ((7, self.item),), self.labels

    @classmethod
    def tree_unflatten(cls, labels, children):
        return cls(*children, labels)


for leaf in Plain(1), Dunder(), collections.deque([1, 2]), time.gmtime(0):
    assert jax.tree.leaves({"b": [leaf], "a": 1}) == [1, leaf]
    assert tree_util.all_leaves([leaf])
    assert not tree_util.is_tree_node(type(leaf))

# Dicts are rebuilt sorted, so their order is not a reason to trace again.
assert list(jax.tree.map(abs, {"w": 1, "b": 2})) == ["b", "w"]
assert list(jax.tree.map(abs, collections.defaultdict(list, w=1, b=2))) == ["b", "w"]
assert list(jax.tree.map(abs, collections.OrderedDict(w=1, b=2))) == ["w", "b"]


@jax.jit
def stacked(d):
    calls.append("traced")
    return {"z": jnp.stack(list(d.values())), "a": d}


for given in [{"w": 1.0, "b": 2.0}, {"b": 2.0, "w": 1.0}] * 3:
    result = stacked(given)
    assert (list(result), list(result["a"]), result["z"].tolist()) == (["a", "z"], ["b", "w"], [2, 1])
assert calls == ["traced"]
assert stacked({"w": 1.0, "x": 2.0})["z"].tolist() == [1, 2]
assert stacked({"w": 1.0, "b": 2.0, "c": 3.0})["z"].tolist() == [2, 3, 1]

tree = {
    "z": (1,),
    "a": [None, Point(2, 3), Layer(4), Box(5, ["unhashable"])],
    "m": collections.OrderedDict(b=6, a=collections.defaultdict(list, y=7, x=8)),
}
calls.clear()
leaves, treedef = jax.tree.flatten(tree)
assert (leaves, calls) == ([2, 3, 4, 5, 6, 8, 7, 1], [])
assert isinstance(treedef, tree_util.PyTreeDef)
assert repr(treedef) == (
    "PyTreeDef({'a': [None, CustomNode(namedtuple[Point], [*, *]), CustomNode(Layer[(3,)], [*]), "
    "CustomNode(Box[['unhashable']], [*])], 'm': CustomNode(OrderedDict[('b', 'a')], "
    "[*, CustomNode(defaultdict[(<class 'list'>, ('x', 'y'))], [*, *])]), 'z': (*,)})"
)
pairs, keyed = jax.tree.flatten_with_path(tree)
assert [tree_util.keystr(path, simple=True, separator="/") for path, _ in pairs] == [
    *["a/1/x", "a/1/y", "a/2/w", "a/3/7", "m/b", "m/a/x", "m/a/y", "z/0"]
]
assert pairs[3][0] == (tree_util.DictKey("a"), tree_util.SequenceKey(3), 7)


def rebuilt(treedef):
    children = map(rebuilt, treedef.children())
    return treedef.from_node_data_and_children(tree_util.default_registry, treedef.node_data(), children)


for same in keyed, rebuilt(treedef), pickle.loads(pickle.dumps(treedef)), copy.deepcopy(treedef):
    assert (same, hash(same), repr(same)) == (treedef, hash(treedef), repr(treedef))
    assert same.flatten_up_to(same.unflatten(leaves)) == leaves
assert {treedef.children()[2]: 1}[jax.tree.structure((0,))] == 1
assert jax.tree.structure(Box(0, [1])) != jax.tree.structure(Box(0, [2]))
assert jax.tree.structure(Layer(0, 1)) == jax.tree.structure(Layer(0, 1.0))
assert treedef.node_data() == (dict, ["a", "m", "z"])
assert (treedef.num_leaves, treedef.num_nodes) == (8, 17)

small = jax.tree.structure({"b": Point(0, 0), "a": None})
assert small.walk(lambda *node: node, str, [1, 2]) == ((((), None), (("1", "2"), Point)), ["a", "b"])
assert small.from_iterable_tree([(), (1, [2])]) == {"a": None, "b": Point(1, [2])}
assert small.compose(jax.tree.structure([0])) == jax.tree.structure({"a": None, "b": Point([0], [0])})
assert tree_util.treedef_tuple(tree_util.treedef_children(small)) == jax.tree.structure((None, Point(0, 0)))
assert [tree_util.treedef_is_leaf(x) for x in small.children()] == [True, False]
assert jax.tree.transpose(small, None, {"a": None, "b": Point([1, 2], [3, 4])})[1]["b"] == (2, 4)
assert tree_util.tree_broadcast([1, 2], [(0, 0), 0]) == [(1, 1), 2]

for node, children, data in [
    ({"b": [1], "a": 2}, [2, [1]], ("a", "b")),
    (Layer([1]), [[1]], (3,)),
    (None, [], None),
]:
    found = tree_util.flatten_one_level(node)
    assert (list(found[0]), found[1]) == (children, data)
    assert _registry[type(node)].from_iter(data, children) == node
assert list(tree_util.flatten_one_level_with_keys(Layer(2))[0]) == [(tree_util.GetAttrKey("w"), 2)]
assert Plain not in _registry

for first, second in [(None, 1), ([1], (1,)), ({"a": 1}, {"b": 1}), (Layer(1, 2), Layer(1, 3)), ([1], 1)]:
    with raises(ValueError):
        jax.tree.map(max, first, second)
assert jax.tree.map(lambda x, y: y, [1, None], [None, None]) == [None, None]
with raises(ValueError):
    small.unflatten([1])
with raises(ValueError):
    tree_util.flatten_one_level(1)
with raises(TypeError):
    jax.tree.transpose(small, small, [1])

scaled = jax.jit(lambda layer, box: layer.w * layer.size + box.item * len(box.labels))
for size, labels in [(2, [0]), (2, [0]), (2, [0]), (3, [0]), (3, [0, 0]), (2, [0])]:
    assert scaled(Layer(10, size), Box(1, labels)) == 10 * size + len(labels)
print("passed")
