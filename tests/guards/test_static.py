"""Static values are told apart by type at every depth, and are never stale."""

import collections
import dataclasses
import fractions
import functools
import pathlib

import numpy as np
import pytest

from tracejit import jit, tree_util


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: object

    @functools.cached_property
    def derived(self):
        return [self.value]


class Equal:
    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return self.value == other.value

    def __hash__(self):
        return 0


class Identical:
    def __init__(self, value):
        self.value = value


@dataclasses.dataclass
class WithField:
    value: object = dataclasses.field(metadata={"static": True})


@tree_util.register_pytree_node_class
class WithData(Identical):
    def tree_flatten(self):
        return (), self.value

    @classmethod
    def tree_unflatten(cls, data, children):
        return cls(data)


@tree_util.register_static
class Registered(Equal):
    pass


Pair = collections.namedtuple("Pair", "value")
HOLDERS = {
    "bare": (lambda v: v, lambda s: s),
    "tuple": (lambda v: ((v,),), lambda s: s[0][0]),
    "named tuple": (Pair, lambda s: s.value),
    "frozenset": (lambda v: frozenset([v]), lambda s: next(iter(s))),
    "dataclass": (lambda v: Frozen((v,)), lambda s: s.value[0]),
    "nested dataclass": (lambda v: Frozen(Frozen((v,))), lambda s: s.value.value[0]),
    "cached property": (Frozen, lambda s: s.derived[0]),
    "own equality": (lambda v: Equal([v]), lambda s: s.value[0]),
}
CARRIERS = {
    "argument": (lambda s: s, lambda c: c),
    "static field": (WithField, lambda c: c.value),
    "static data": (
        lambda s: [WithData(1), {"b": WithData(s), "a": WithData(())}],
        lambda c: c[1]["b"].value,
    ),
    "registered class": (Registered, lambda c: c.value),
    "dict key": (lambda s: {s: None}, lambda c: next(iter(c))),
}
VALUES = [(2, "-56"), (2.0, "200.0"), (0.0, "0.0"), (-0.0, "-0.0")]


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("holder", HOLDERS)
def test_equal_values_of_other_types(holder, carrier):
    (hold, read), (carry, take), traces = HOLDERS[holder], CARRIERS[carrier], []

    @functools.partial(jit, static_argnums=0 if carrier == "argument" else None)
    def function(carried, x):
        traces.append(1)
        return x * read(take(carried))

    for value, expected in VALUES * 2:
        assert {str(function(carry(hold(value)), np.int8(100))) for _ in range(3)} == {expected}
    assert len(traces) == len(VALUES)


def test_other_equal_scalars():
    function = jit(lambda s: np.array(list(repr(s).encode()[-8:])), static_argnums=0)
    for value in (
        1,
        True,
        np.int8(1),
        0j,
        complex(0, -0.0),
        np.float32(0),
        np.float32(-0.0),
        range(0),
        range(1, 1),
    ):
        for _ in range(3):
            assert bytes(function((value,)).tolist()) == repr((value,)).encode()[-8:]


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize(
    "cls", [Equal, Identical, dataclasses.make_dataclass("Hashed", ["value"], unsafe_hash=True)]
)
def test_a_mutated_value(cls, carrier):
    (carry, take), static = CARRIERS[carrier], cls(0)
    function = jit(lambda c, x: x * take(c).value, static_argnums=0 if carrier == "argument" else None)
    for static.value in (2, 3, 2):
        assert [float(function(carry(static), 1.0)) for _ in range(3)] == [static.value] * 3


@pytest.mark.parametrize("cls", [WithField, WithData])
def test_a_mutated_list_in_static_data(cls):
    function, node = jit(lambda node, x: (x * sum(node.value), node)), cls([1])
    for total in (1, 2, 3):
        for _ in range(3):
            result, returned = function(node, 1.0)
            assert result == total and returned.value == [1] * total
        node.value.append(1)
    assert function(cls([1]), 1.0)[1].value == [1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Equal(1),
        lambda: Frozen(1),
        lambda: fractions.Fraction(1, 2),
        lambda: pathlib.Path("a/b"),
        lambda: "".join,
    ],
)
def test_an_equal_value_is_not_traced_again(make):
    traces, inner = [], jit(lambda static, x: x, static_argnums=0)

    @functools.partial(jit, static_argnums=0)
    def function(static, x):
        traces.append(1)
        return inner(static, x) * len({static: 1}) * (static == make()) * bool(str(static))

    assert [float(function(make(), 1.0)) for _ in range(4)] == [1] * 4
    assert len(traces) == 1


def test_a_static_self_may_hold_anything_that_it_does_not_read():
    @dataclasses.dataclass
    class Model:
        rate: float
        history: list
        __hash__ = object.__hash__

        @functools.partial(jit, static_argnums=0)
        def apply(self, x):
            traces.append(1)
            return x * self.rate

    model, traces = Model(2.0, []), []
    for model.rate in (2.0, 2.0, 2.0, 5.0):
        model.history.append(model)
        assert model.apply(1.0) == model.rate
    assert len(traces) == 2


def test_an_equal_static_value_may_hold_a_new_function_that_is_alike():
    class Holder:
        def __init__(self, scale, shift=0):
            self.function = lambda x, shift=shift: x * scale + shift

        __hash__ = lambda self: 0
        __eq__ = lambda self, other: True

    traces = []
    apply = jit(lambda holder, x: (traces.append(1), holder.function(x))[1], static_argnums=0)
    assert ([apply(Holder(2), 1.0) for _ in range(4)], len(traces)) == ([2] * 4, 1)
    assert (apply(Holder(3), 1.0), apply(Holder(3, 1), 1.0), apply(Holder(2), 1.0)) == (3, 4, 2)
