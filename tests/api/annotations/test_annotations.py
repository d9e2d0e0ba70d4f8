"""jaxtyping's annotations are checked while a function is traced."""

# ruff: noqa: F722, F821 (it takes shapes for forward references)

import dataclasses
import functools
import itertools
from typing import Annotated, NamedTuple, Optional, TypedDict

import jaxtyping
import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.compat.commands import python
from tests.probes import raises
from tracejit import eval_shape, grad, hessian, jit, jvp, random, vmap
from tracejit.api import annotations
from tracejit.typing import (
    AnnotationError,
    Array,
    ArrayLike,
    Float,
    Float32,
    Int,
    Key,
    PRNGKeyArray,
    PyTree,
    Scalar,
    TypeCheckError,
    jaxtyped,
)

Vector, Matrix = Float[Array, "n"], Float[Array, "m n"]


def ones(*shape):
    return tnp.ones(shape)


def fits(hints, *values):
    """Whether a function with these annotations on its arguments takes the values."""

    def function(a=None, b=None, c=None):
        return 0

    function.__defaults__ = (..., ..., ...)
    function.__annotations__ = dict(zip("abc", hints))
    try:
        eval_shape(function, *values)
    except TypeCheckError:
        return False
    return True


def linear(x: Float[Array, "batch features"], w: Float[Array, "features out"]) -> Float[Array, "batch out"]:
    return x @ w


def test_a_mismatch_names_the_argument_the_axis_and_where_the_name_was_bound():
    assert jit(linear)(ones(2, 3), ones(3, 4)).shape == (2, 4)
    message = (
        'linear: the argument w should be Float[Array, "features out"], but is float32[5,4]: '
        "axis 0 (features) has size 5, but features is 3 in axis 1 of the argument x."
    )
    with raises(TypeError, message, "# the caller's line"):
        jit(linear)(ones(2, 3), w=ones(5, 4))  # the caller's line
    with raises(TypeCheckError, "the argument x", "1 axis instead of 2"):
        jit(linear)(ones(3), ones(3, 4))
    with raises(TypeCheckError, "the argument x", "int64[2,3]", "dtype is not Float"):
        jit(linear)(tnp.ones((2, 3), int), ones(3, 4))


def test_results_are_checked():
    @jit
    def split(x: Vector) -> tuple[Vector, int, Float[Array, "n-1"]]:
        return x, 1, x[1:3]

    assert split(ones(3))[2].shape == (2,)
    with raises(TypeCheckError, "the result[2]", "axis 0 has size 2, but n-1 is 3"):
        split(ones(4))


def test_a_cached_call_checks_nothing(monkeypatch):
    function = jit(linear)
    function(ones(2, 3), ones(3, 4))
    monkeypatch.setattr(annotations, "_receiver", None)
    assert [function(ones(2, 3), ones(3, 4)).shape for _ in range(3)] == [(2, 4)] * 3


SHAPES = [(), (1,), (2,), (3,), (1, 2), (2, 2), (2, 3), (3, 1), (2, 3, 2)]


@pytest.mark.parametrize(
    "specs",
    [
        ("a b", "b"),
        ("a a", "_ 2"),
        ("*batch n", "*batch"),
        ("... n", "n ..."),
        ("#a", "a #2"),
        ("*#batch", "*#batch"),
        ("*#batch", "*batch"),
        ("*batch", "#*batch _n"),
        ("n", "n+1"),
        ("rows=n cols=2", "*_ #2*n-2"),
        ("a *rest b", "min(a,b) ..."),
        ("", "a a+1"),
    ],
    ids=str,
)
def test_shapes_match_as_in_jaxtyping(specs):
    hints, outcomes = [Float[np.ndarray, spec] for spec in specs], set()
    for shapes in itertools.product(SHAPES, repeat=2):
        values = [np.ones(shape) for shape in shapes]
        with jaxtyped("context"):
            expected = all(map(isinstance, values, hints))
        assert fits(hints, *values) == expected, shapes
        outcomes.add(expected)
    assert outcomes == {True, False}


def test_an_expression_may_come_before_its_names():
    hints = Float[Array, "n+1"], Vector
    assert fits(hints, ones(4), ones(3)) and not fits(hints, ones(3), ones(3))
    with raises(AnnotationError, "the argument a", "uses n, which no axis binds"):
        fits(hints[:1], ones(4))


def test_an_axis_can_be_the_value_of_a_static_argument():
    def fill(size: int, name: str = "") -> Float[Array, "{size}"]:
        return ones(3)

    assert jit(fill, static_argnums=(0, 1))(3, "text").shape == (3,)
    with raises(TypeCheckError, "{size} is 4"):
        jit(fill, static_argnums=0)(4)
    with raises(AnnotationError, "must be static"):
        jit(fill)(3)


class Layer(NamedTuple):
    w: Float[Array, "inputs outputs"]
    b: Float[Array, "outputs"]


@dataclasses.dataclass
class Chain:
    layer: Layer
    rest: "Chain | None" = None


class Batch(TypedDict):
    x: Matrix
    y: Int[Array, "m"]


KEY = random.key(0)
GOOD, BAD = Layer(ones(2, 3), ones(3)), Layer(ones(2, 3), ones(2))
CASES = {
    "number": ([Float[Array, ""]], [1.5], [1]),
    "number as float32": ([Float32[Array, ""]], [1.5], [np.ones((), np.float64)]),
    "scalar": ([Scalar], [True], [ones(1)]),
    "array-like": ([Float[ArrayLike, "..."]], [2.0], [np.ones(2, int)]),
    "NumPy's class": ([Float[np.ndarray, "n"], Vector], [ones(2), np.ones(2)], [ones(2), np.ones(3)]),
    "bfloat16": ([Vector], [tnp.ones(2, tnp.bfloat16)], [tnp.ones(2, tnp.complex64)]),
    "nested": ([Float[Vector, "m"], Vector], [ones(2, 3), ones(3)], [ones(2, 3), ones(2)]),
    "key": ([PRNGKeyArray], [KEY], [ones(2)]),
    "raw key": ([PRNGKeyArray], [random.PRNGKey(0)], [random.split(KEY)]),
    "keys": ([Key[Array, "2"]], [random.split(KEY)], [random.PRNGKey(0)]),
    "jaxtyping's key": ([jaxtyping.Key[Array, ""]], [KEY], [0]),
    "None": ([Vector], [ones(2)], [None]),
    "optional": ([Vector, Optional[Vector]], [ones(2), None], [ones(2), ones(3)]),  # noqa: UP045
    "or a number": ([Vector | float], [1], [ones(2, 2)]),
    "or any array": ([Vector | np.ndarray], [ones(2, 2)], [(1, 2)]),
    "union unbinds": ([Float[Array, "n 2"] | Matrix, Vector], [ones(4, 3), ones(3)], [ones(4, 3), ones(4)]),
    "annotated": ([Annotated[Vector, "text"]], [ones(2)], [1.0]),
    "tuple": ([tuple[Vector, str]], [(ones(2), 1)], [(ones(2),)]),
    "open tuple": ([tuple[Vector, ...]], [(ones(2),) * 3], [(ones(2), ones(3))]),
    "list": ([list["Vector"]], [[ones(2), ones(2)]], [ones(2, 2)]),
    "dict": ([dict[str, Vector]], [{"a": ones(2)}], [{"a": ones(2), "b": ones(3)}]),
    "tree": ([PyTree[Vector]], [{"a": [ones(2), None], "b": ones(2)}], [{"a": [ones(2)], "b": ones(3)}]),
    "tree of pairs": ([PyTree[tuple[Vector, Scalar]]], [[(ones(2), 1)] * 2], [[(1, ones(2))]]),
    "tree of numbers": ([PyTree[int]], [(1, [2])], [(1, [2.5])]),
    "structure": ([PyTree[Array, "T"]] * 2, [(1, [2]), (3, [4])], [(1, [2]), (3, 4)]),
    "prefix": ([PyTree[int, "T"], PyTree[int, "T ..."]], [(1, 2), (1, [2])], [(1, 2), [1, 2]]),
    "suffix": ([PyTree[int, "T"], PyTree[int, "... T"]], [(1, 2), [(1, 2)]], [(1, 2), [(1, 2), 3]]),
    "composed": (
        [PyTree[int, "S T"], PyTree[int, "S"], PyTree[int, "T"]],
        [[(1,)], [1], (1,)],
        [([1],), [1], (1,)],
    ),
    "leaf by leaf": ([PyTree[Float[Array, "?n"], "T"]] * 2, [[ones(2), ones(3)]] * 2, [[ones(2)], [ones(3)]]),
    "fields": ([Layer, Layer], [GOOD, Layer(ones(5, 1), ones(1))], [GOOD, BAD]),
    "stacked fields": ([Layer], [Layer(ones(9, 2, 3), None)], [Layer(ones(3), None)]),
    "dataclass": ([Chain | None], [Chain(GOOD, Chain(GOOD))], [Chain(BAD)]),
    "tree of records": ([PyTree[Layer]], [[GOOD, GOOD]], [[GOOD, BAD]]),
    "typed dict": ([Batch], [{"x": ones(1, 3), "y": np.array([0])}], [{"x": ones(2, 3), "y": np.array([0])}]),
    "string": (["Vector", "Float[Array, 'n'] | None"], [ones(2), ones(2)], [ones(2), ones(3)]),
    "string with unknown names": (["tuple[Int8[Tensor, ''], Local]"], [(np.int8(1), 1)], [(1.0, 1)]),
}


@pytest.mark.parametrize("hints, good, bad", CASES.values(), ids=CASES)
def test_kinds_of_annotation(hints, good, bad):
    assert fits(hints, *good)
    assert not fits(hints, *bad)


@pytest.mark.parametrize(
    "hint", [str, int | None, tuple[int, int], "not Python", "Missing[3]", 7, PyTree], ids=str
)
def test_other_annotations_are_ignored(hint):
    assert fits([hint, Vector], ones(2, 2), ones(2))


def test_a_mismatch_in_a_container_gives_the_path():
    def function(params: PyTree[Vector], chain: Chain): ...

    with raises(TypeCheckError, "the argument params['b'][0]", "in axis 0 of the argument params['a']"):
        jit(function)({"a": ones(2), "b": [ones(3)]}, None)
    with raises(TypeCheckError, "the argument chain.layer.b", "(outputs)"):
        jit(function)({}, Chain(BAD))


def test_a_malformed_string_is_reported():
    with raises(AnnotationError, "malformed", "commas"):
        fits(["Float[Array, 'a, b']"], ones(2, 2))


def test_defaults_and_variable_arguments():
    default = ones(2)

    def function(*xs: Vector, mask: Vector = None, bias: Vector = default, **more: Vector):
        return sum(xs) + bias

    assert eval_shape(function, ones(2), ones(2), mask=None, extra=ones(2)).shape == (2,)
    for name, args, kwargs in [
        ("xs[1]", [ones(2), ones(3)], {}),
        ("extra", [], {"extra": ones(3)}),
        ("bias", [ones(3)], {}),
    ]:
        with raises(TypeCheckError, f"the argument {name} should"):
            eval_shape(function, *args, **kwargs)
    with raises(TypeError, "linear() missing 1 required"):
        jit(linear)(ones(2, 3))


class Model:
    def __call__(self, x: Float[Array, "_ {self.width}"]):
        return x

    width = 3


PARTIAL = functools.partial(linear, w=ones(3, 4))


@pytest.mark.parametrize(
    "function",
    [
        PARTIAL,
        Model(),
        Model().__call__,
        jit(PARTIAL),
        tracejit.checkpoint(PARTIAL),
        tracejit.named_call(PARTIAL),
        functools.partial(jaxtyped(linear, typechecker=None), w=ones(3, 4)),
    ],
)
def test_the_function_is_found_behind_what_passes_its_arguments_on(function):
    assert eval_shape(function, ones(2, 3)).shape[0] == 2
    with raises(TypeCheckError, "has size"):
        eval_shape(function, ones(2, 5))


def loss(w: Vector, x: Vector) -> Float[Array, ""]:
    return (w * x).sum()


@pytest.mark.parametrize(
    "transformed, batch, shape",
    [
        (grad(loss), (), (3,)),
        (hessian(loss), (), (3, 3)),
        (lambda w, x: jvp(loss, (w, x), (w, x))[1], (), ()),
        (vmap(loss), (5,), (5,)),
        (vmap(vmap(grad(jit(loss)))), (4, 5), (4, 5, 3)),
    ],
)
def test_a_transformed_function_is_checked_against_what_it_receives(transformed, batch, shape):
    assert eval_shape(jit(transformed), ones(*batch, 3), ones(*batch, 3)).shape == shape
    with raises(TypeCheckError, "loss: the argument x", "float32[1]"):
        jit(transformed)(ones(*batch, 3), ones(*batch, 1))


def test_a_decorator_may_change_the_arguments():
    @functools.wraps(loss)
    def flattening(w, x):
        return loss(w.ravel(), x.ravel())[None]

    assert eval_shape(flattening, ones(2, 2), ones(4)).shape == (1,)


def test_jaxtypings_switch_turns_the_checks_off(monkeypatch):
    monkeypatch.setattr(jaxtyping.config, "jaxtyping_disable", True)
    assert fits([Vector], ones(2, 2))


def test_jaxtyping_is_imported_only_for_its_annotations():
    code = """
from __future__ import annotations
import sys, tracejit
def plain(x: tracejit.Array, n: int = 1) -> tuple[float, "str"]: return x
def shaped(x: Float[Array, "n"]): return x
tracejit.eval_shape(tracejit.grad(plain), 1.0)
print("jaxtyping" in sys.modules)
try: tracejit.eval_shape(shaped, 1.0)
except TypeError as error: print("0 axes instead of 1" in str(error), "jax" in sys.modules)
"""
    done = python("-c", code)
    assert done.stdout == "False\nTrue False\n", done.stderr
