"""vmap's axes, pytrees and errors."""

import dataclasses
from typing import Any

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import assert_close, eager, raises
from tracejit import grad, jit, make_ir, vmap

A = np.arange(24.0).reshape(2, 3, 4)
V = np.array([1.0, 2.0, 3.0])


@dataclasses.dataclass
class Point:
    x: Any
    y: Any


@pytest.mark.parametrize("mode", [eager, jit])
def test_axes(mode):
    def run(a, v):
        scaled = lambda p, s: {"sum": p["a"].sum() * p["v"][0], "rest": (p["a"] * s, s)}
        return (
            vmap(lambda x: x, 1, -1)(a),
            vmap(tnp.sum, -1)(a),
            vmap(tnp.multiply, [1, 0], 1)(a, v),
            vmap(scaled, ({"a": 1, "v": 0}, None), {"sum": 0, "rest": (2, None)})({"a": a, "v": [v]}, 2.0),
            vmap(lambda p: p.x * p.y, (Point(0, None),))(Point(v, v)),
            vmap(vmap(tnp.subtract, (None, 0)), (0, None))(v, v),
            vmap(lambda x, *, y: x + y, None)(1.0, y=v),
            vmap(lambda x: (1.0, v, None, []))(v)[:2],
            vmap(lambda: v, axis_size=2, out_axes=np.int64(1))(),
            vmap(lambda x: x @ v)(a[0].T[:0]),
            vmap(lambda x: [x, x], out_axes=[0, 1])(a),
        )

    expected = (
        A.transpose(0, 2, 1),
        A.sum((0, 1)),
        A * V[:, None],
        {"sum": A.sum((0, 2)) * V, "rest": (2 * A.transpose(0, 2, 1), 2)},
        np.outer(V, V),
        V[:, None] - V,
        V + 1,
        ([1, 1, 1], [V] * 3),
        np.stack([V, V], 1),
        np.zeros(0),
        [A, A.transpose(1, 0, 2)],
    )
    assert_close(mode(run)(A, V), expected)


def test_an_argument_that_is_not_mapped_is_passed_as_it_is():
    result = vmap(lambda x, mode, n, f: f(x) * len(range(n)) if mode == "on" else x, (0, None, None, None))
    assert_close(result(V, "on", 2, tnp.square), 2 * V**2)


def test_work_that_the_whole_batch_shares_is_done_once():
    program = make_ir(vmap(lambda x, w: x + tnp.exp(w), (0, None)))(A[0], A[0, 0])
    assert [
        equation.outputs[0].type.shape for equation in program.equations if equation.primitive.name == "exp"
    ] == [(4,)]


def test_an_inner_vmap_may_capture_an_outer_example():
    assert_close(vmap(lambda x: vmap(lambda y: x - y)(V))(V), V[:, None] - V)
    assert_close(vmap(lambda x: vmap(lambda y: x, out_axes=None)(V))(V), V)
    assert_close(grad(lambda w: vmap(lambda x: w * x)(V).sum())(1.0), 6)


def test_bad_calls():
    def function(x, params):
        return {"out": x}

    with raises(ValueError, "vmap(function)", "x has 3", "params['w'] has 2", "None in in_axes", "# calls"):
        vmap(function)(V, {"w": A})  # calls
    with raises(ValueError, "axis_size has 2", "x has 3"):
        vmap(function, axis_size=2)(V, None)
    with raises(ValueError, "axis 0 is out of range for the argument params", "0 axes"):
        vmap(function)(V, 1.0)
    with raises(ValueError, "in_axes", "each positional argument"):
        vmap(function, (0,))(V, V)
    with raises(ValueError, "in_axes", "args[1]", "'v'", "'w'"):
        vmap(function, (0, {"v": 0}))(V, {"w": V})
    with raises(ValueError, "out_axes", "structure of the result"):
        vmap(function, out_axes=(0, 0))(V, V)
    with raises(ValueError, "axis 1 is out of range for the result['out']"):
        vmap(function, out_axes=1)(V, V)
    with raises(ValueError, "out_axes is None for the result['out']"):
        vmap(function, out_axes=None)(V, V)
    with raises(ValueError, "no argument is mapped", "axis_size"):
        vmap(function, None)(V, V)
    with raises(TypeError, "the argument params is a str"):
        vmap(function)(V, "text")
    for axis in (0.0, True, "x"):
        with raises(TypeError, "integers or None"):
            vmap(function, axis)(V, V)
    for size in (-1, 1.5):
        with raises(ValueError, "axis_size must be"):
            vmap(function, None, axis_size=size)(V, V)
