"""Bad loops and branches name the operation, the place in the pytree and the user's line."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import raises
from tracejit import lax

XS, COUNT = np.ones(3), tnp.asarray(3)
START = {"state": (XS, 0.0)}
LOOPS = {
    "scan": lambda step: lax.scan(lambda c, x: (step(c), None), START, XS),  # loops
    "while_loop": lambda step: lax.while_loop(lambda c: False, step, START),  # loops
    "fori_loop": lambda step: lax.fori_loop(0, 3, lambda i, c: step(c), START),  # loops
    "fori_loop, traced": lambda step: lax.fori_loop(0, COUNT, lambda i, c: step(c), START),  # loops
}


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize(
    ("returned", "phrase"),
    [
        ({"state": (XS[:2], 0.0)}, "the carry['state'][0] should be float64[3], but is float64[2]"),
        ({"state": (XS, XS)}, "the carry['state'][1] should be float64[], but is float64[3]"),
        ({"state": [XS, 0.0]}, "the carry['state'] should be (*, *), but is [*, *]"),
        (None, "the carry should be {'state': (*, *)}, but is None"),
        ({"state": (XS, "text")}, "the returned carry['state'][1] is a str"),
    ],
    ids=["shape", "scalar", "container", "nothing", "not an array"],
)
def test_a_carry_that_changes(loop, returned, phrase):
    with raises(TypeError, loop.split(",")[0] + ": ", phrase, "# loops"):
        LOOPS[loop](lambda carry: returned)


def test_a_start_that_is_not_an_array():
    with raises(TypeError, "fori_loop: the carry['mode'] is a str"):
        lax.fori_loop(0, 3, lambda i, c: c, {"mode": "text"})


def test_branches_that_disagree():
    with raises(
        TypeError, "cond: ", "['y']", "float64[3]", "float64[2]", "true_fun", "false_fun", "# branches"
    ):
        lax.cond(True, lambda: {"y": XS}, lambda: {"y": XS[:2]})  # branches
    with raises(
        TypeError, "switch: ", "the result[1] should be an array, but is None", "branch 2", "branch 0"
    ):
        lax.switch(0, [lambda: (1, 2), lambda: (1, 2), lambda: (1, None)])


def same(carry):
    return carry


def step(carry, x):
    return carry, x


@pytest.mark.parametrize(
    ("call", "kind", "phrase"),
    [
        (
            lambda: lax.scan(step, 0, {"a": XS, "b": XS[:2]}),
            ValueError,
            "xs['b'] must have a first axis of 3",
        ),
        (lambda: lax.scan(step, 0, XS, length=2), ValueError, "first axis of 2, like length"),
        (lambda: lax.scan(step, 0, 1.0), ValueError, "xs must have a first axis"),
        (lambda: lax.scan(step, 0), ValueError, "length must be given"),
        (lambda: lax.scan(step, 0, length=-1), ValueError, "length must be"),
        (lambda: lax.scan(step, 0, length=2.0), ValueError, "length must be"),
        (lambda: lax.scan(step, 0, XS, unroll=-1), ValueError, "unroll must be"),
        (lambda: lax.scan(lambda c, x: c, 0, XS), TypeError, "must return a pair"),
        (lambda: lax.scan(lambda c, x: (c, ["text"]), 0, XS), TypeError, "scan: y[0] is a str"),
        (lambda: lax.scan(0, step, XS), TypeError, "scan: expected a function"),
        (lambda: lax.while_loop(lambda c: c > 0, same, XS), TypeError, "a bool scalar, but got bool[3]"),
        (lambda: lax.while_loop(same, same, 1), TypeError, "a bool scalar, but got int64[]"),
        (lambda: lax.while_loop(True, same, 1), TypeError, "while_loop: expected a function"),
        (lambda: lax.fori_loop(0, 2.0, step, 0), TypeError, "bounds must be integer scalars"),
        (lambda: lax.fori_loop(0, 2, 0, step), TypeError, "fori_loop: expected a function"),
        (lambda: lax.fori_loop(np.int8(0), 300, step, 0), OverflowError, "300 does not fit in int8"),
        (lambda: lax.fori_loop(np.int8(0), np.uint64(1), step, 0), TypeError, "no integer dtype holds both"),
        (lambda: lax.fori_loop(0, tnp.asarray(2), step, 0, unroll=2), ValueError, "unroll needs"),
        (lambda: lax.cond(XS > 0, same, same, 1), TypeError, "must be a scalar, but got bool[3]"),
        (lambda: lax.cond(None, same, same, 1), TypeError, "got NoneType"),
        (lambda: lax.cond(True, 1, 2), TypeError, "use where"),
        (lambda: lax.cond(True, same, same, x=1), TypeError, "by position"),
        (lambda: lax.switch(0.5, [same], 1), TypeError, "an integer scalar"),
        (lambda: lax.switch(0, []), ValueError, "at least one branch"),
        (lambda: lax.switch(0, same, 1), TypeError, "a sequence of functions"),
        (lambda: lax.map(same, XS, batch_size=-1), ValueError, "batch_size"),
        (lambda: lax.map(same, ()), ValueError, "map: xs holds no array"),
    ],
)
def test_bad_arguments(call, kind, phrase):
    with raises(kind, phrase, "test_errors.py"):
        call()
