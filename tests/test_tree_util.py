"""Classes as pytree containers, with and without registration."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import pytest

import tracejit.numpy as tnp
from tracejit import ShapeDtypeStruct, eval_shape, grad, jit, lax, tree, tree_util, vmap
from tracejit.tree_util import GetAttrKey, Partial, keystr


def paths(value):
    return [keystr(path) for path, _ in tree.leaves_with_path(value)]


@dataclasses.dataclass(frozen=True, slots=True)
class Layer:
    weight: Any
    bias: Any
    power: Any = dataclasses.field(default=2, metadata={"static": True})

    def __post_init__(self):
        assert self.weight is not None

    def __call__(self, x):
        return (self.weight * x + self.bias) ** self.power


def test_a_plain_dataclass_works_under_every_transform():
    layer = Layer(tnp.asarray(3.0), tnp.asarray(1.0))
    gradient = jit(grad(lambda layer: layer(2.0)))
    for _ in range(3):
        found = gradient(layer)
        assert (found.weight, found.bias, found.power) == (28, 14, 2)
    assert vmap(lambda layer: layer(1.0), (Layer(0, None),))(Layer(tnp.arange(3.0), 1.0)).tolist() == [
        1,
        4,
        9,
    ]
    assert lax.fori_loop(0, 3, lambda i, x: tree.map(lambda v: 2 * v, x), layer).weight == 24
    assert paths({"net": layer}) == ["['net'].weight", "['net'].bias"]


def test_rebuilding_a_dataclass_runs_no_initializer():
    assert tree.map(lambda x: None, Layer(1, 2)).weight is None


def test_dataclasses_nested_in_unseen_dataclasses_are_found_in_one_call():
    inner, outer = (dataclasses.make_dataclass(name, ["value"]) for name in ("Inner", "Outer"))
    assert tree.leaves([outer(inner(5))]) == [5]
    assert tree.leaves(inner) == [inner]


def test_static_fields_choose_the_trace():
    function = jit(lambda layer: layer(np.int32(2)))
    one = np.int32(1)
    results = [function(Layer(one, one, power)) for power in (2, 2, 2, 3, 2.0)]
    assert [(x.item(), x.dtype.kind) for x in results] == [(9, "i")] * 3 + [(27, "i"), (9, "f")]


def test_a_static_list_that_changes_traces_again():
    function, layer = jit(lambda layer: layer.bias * sum(layer.power)), Layer(1, 1, [1])
    assert [function(layer) for _ in range(3)] == [1, 1, 1]
    layer.power.append(5)
    assert function(layer) == 6


def test_errors_name_the_field():
    with pytest.raises(TypeError, match=r"layer\.bias is a str"):
        jit(lambda layer: layer.weight)(Layer(1.0, "none"))
    with pytest.raises(TypeError, match=r"static field Layer\.power holds an array"):
        tree.leaves(Layer(1, 2, np.ones(2)))
    with pytest.raises(ValueError, match=r"power=2.*power=3"):
        tree.map(max, Layer(1, 2), Layer(1, 2, 3))


def test_attributes_outside_the_fields_survive_but_cached_ones_do_not():
    @dataclasses.dataclass
    class Scaled:
        x: Any
        unset: Any = dataclasses.field(init=False)

        def __post_init__(self):
            self.double = 2 * self.x

        @functools.cached_property
        def square(self):
            return self.x**2

    value = Scaled(3)
    assert value.square == 9 and paths(value) == [".x", ".double"]
    moved = tree.map(lambda x: x + 1, value)
    assert (moved.double, moved.square) == (7, 16)


def test_a_static_argument_is_not_flattened():
    @dataclasses.dataclass(frozen=True)
    class Options:
        name: str
        count: int

    function = jit(lambda x, options: tnp.full(options.count, x + len(options.name)), static_argnums=1)
    assert tree.leaves(Options("ab", 2)) == ["ab", 2]
    for count in (2, 2, 2, 3):
        assert function(1, Options("ab", count)).tolist() == [3] * count


def test_shape_dtype_struct_is_a_leaf():
    spec = ShapeDtypeStruct((2,), np.float32)
    assert tree.leaves([spec]) == [spec]
    assert eval_shape(lambda layer: layer, Layer(spec, spec)) == Layer(spec, spec)


def test_registration_overrides_what_was_found():
    @dataclasses.dataclass
    class Pair:
        x: Any
        count: Any

    function = jit(lambda pair: pair.x + isinstance(pair.count, int))
    assert [function(Pair(1, 2)) for _ in range(3)] == [1, 1, 1]
    tree_util.register_dataclass(Pair, ["x"], ["count"])
    assert tree.leaves(Pair(1, 2)) == [1] and function(Pair(1, 2)) == 2
    with pytest.raises(ValueError, match="Pair is a pytree container already"):
        tree_util.register_dataclass(Pair)


def test_register_dataclass():
    @dataclasses.dataclass
    class State:
        x: Any
        name: str = dataclasses.field(default="a", metadata={"static": True})
        cache: Any = None

    with pytest.raises(ValueError, match=r"each of \['cache', 'name', 'x'\] once"):
        tree_util.register_dataclass(State, ["x"], ["name"])
    with pytest.raises(TypeError, match="both data_fields and meta_fields"):
        tree_util.register_dataclass(State, ["x"])
    with pytest.raises(TypeError, match="not a dataclass"):
        tree_util.register_dataclass(int)
    assert tree_util.register_dataclass(State, drop_fields=["cache"]) is State
    assert tree.map(lambda x: -x, State(1, "b", "stale")) == State(-1, "b")


class Box:
    def __init__(self, value, label="box"):
        self.value, self.label = value, label

    def tree_flatten(self):
        return (self.value,), self.label

    def tree_flatten_with_keys(self):
        return [(GetAttrKey("value"), self.value)], self.label

    @classmethod
    def tree_unflatten(cls, label, children):
        return cls(*children, label)


def with_protocol(cls):
    cls.__tree_flatten__, cls.__tree_unflatten__ = cls.tree_flatten, cls.tree_unflatten


@pytest.mark.parametrize(
    ("register", "path"),
    [
        (with_protocol, "[<flat index 0>]"),
        (tree_util.register_pytree_node_class, "[<flat index 0>]"),
        (tree_util.register_pytree_with_keys_class, ".value"),
        (
            lambda cls: tree_util.register_pytree_node(cls, cls.tree_flatten, cls.tree_unflatten),
            "[<flat index 0>]",
        ),
        (lambda cls: tree_util.register_dataclass(cls, ["value"], ["label"]), ".value"),
    ],
)
def test_each_way_to_make_a_container(register, path):
    cls = type("Crate", (Box,), {})
    register(cls)
    found = grad(lambda box: box.value**2)(cls(3.0, "crate"))
    assert (type(found), found.value, found.label) == (cls, 6, "crate")
    assert paths(found) == [path]
    assert tree.structure(cls(1, "a")) == tree.structure(cls(2, "a")) != tree.structure(cls(1, "b"))


def test_bad_registrations():
    with pytest.raises(TypeError, match="a method tree_flatten"):
        tree_util.register_pytree_node_class(type("Bare", (), {}))
    with pytest.raises(TypeError, match="expected a class, but got 3"):
        tree_util.register_static(3)
    cls = type("Wrong", (), {"__tree_flatten__": lambda self: [1, 2, 3], "__tree_unflatten__": print})
    with pytest.raises(TypeError, match="flattens a Wrong must return a pair"):
        tree.leaves(cls())


def test_a_named_tuple_can_be_registered_another_way():
    class Tagged(NamedTuple):
        value: Any
        tag: str

    assert tree.leaves(Tagged(1, "a")) == [1, "a"]
    tree_util.register_pytree_node(Tagged, lambda x: ([x.value], x.tag), lambda tag, xs: Tagged(*xs, tag))
    assert jit(lambda x: x)(Tagged(1, "a")) == (1, "a")


def test_register_static():
    mode = tree_util.register_static(type("Mode", (str,), {}))
    function = jit(lambda x, how: x + 1 if how == "up" else x - 1)
    assert [function(5, mode(how)) for how in ("up", "up", "up", "down")] == [6, 6, 6, 4]


def test_partial():
    def scale(label, factor, x, shift=0):
        return len(label) * factor * x + shift

    function = Partial(Partial(functools.partial(scale, "ab"), 3.0), shift=1.0)
    assert paths(function) == [".args[0]", ".keywords['shift']"]
    assert jit(lambda f, x: f(x))(function, 5.0) == 31
    assert tree.leaves(grad(lambda f: f(5.0))(function)) == [10, 1]
