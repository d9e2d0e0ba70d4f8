"""A bad index raises IndexError under every transform, with the index, the size and the user's line."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import assert_close, eager, raises
from tracejit import checkpoint, debug, grad, jit, jvp, lax, make_ir, vmap

X = tnp.asarray(np.array([1.0, 2.0, 3.0]))


def read(x, i):
    return x[i]  # the access


def discard(x, i):
    x.at[i].set(0.0)  # the access
    return x[0]


def count_up(f, x, i):
    return lax.while_loop(lambda c: c[0] <= i, lambda c: (c[0] + i, f(x, c[0])), (0, x[0]))[1]


CONTEXTS = {
    "jit": lambda f, x, i: jit(f)(x, i),
    "grad": lambda f, x, i: grad(f)(x, i),
    "jvp": lambda f, x, i: jvp(lambda x: f(x, i), (x,), (x,)),
    "grad of jit": lambda f, x, i: grad(jit(f))(x, i),
    "jit of grad": lambda f, x, i: jit(grad(checkpoint(f)))(x, i),
    "vmap": lambda f, x, i: vmap(f, (None, 0))(x, tnp.stack([0, i])),
    "jit of vmap": lambda f, x, i: jit(vmap(f, (None, 0)))(x, tnp.stack([0] * 20 + [i])),
    "discarded call": lambda f, x, i: jit(lambda x, i: (jit(f)(x, i), None)[1])(x, i),
    "map": lambda f, x, i: lax.map(lambda i: f(x, i), tnp.stack([0] * 20 + [i])),
    "discarded scan": lambda f, x, i: jit(
        lambda i: (lax.fori_loop(0, 2, lambda n, c: f(x, n * i), 0.0), 0)[1]
    )(i),
    "while": count_up,
    "grad of while": lambda f, x, i: jit(grad(lambda x: count_up(f, x, i)))(x),
    "vmap of while": lambda f, x, i: vmap(lambda i: count_up(f, x, i))(tnp.stack([1] * 9 + [i])),
    "cond": lambda f, x, i: lax.cond(i > 0, f, lambda x, i: x[0], x, i),
}


@pytest.mark.parametrize("access", [read, discard])
@pytest.mark.parametrize("context", CONTEXTS)
def test_a_bad_index_raises(context, access):
    with raises(IndexError, "index 7", "size 3", "mode=", "# the access"):
        CONTEXTS[context](access, X, tnp.asarray(7))
    CONTEXTS[context](access, X, tnp.asarray(2))


def test_the_edges_of_the_range():
    function = jit(read)
    assert_close([function(X, -3), function(X, 2)], [1, 3])
    for index in (-4, 3, -(2**63), 2**63 - 1, np.uint64(2**64 - 1), np.int8(-128)):
        with raises(IndexError, f"index {index} "):
            function(X, index)


@pytest.mark.parametrize("mode", [eager, jit])
def test_the_earliest_access_and_the_lowest_position_are_reported(mode):
    @mode
    def function(x, first, second):
        early = x[first]  # early
        return x[second] + early  # late

    first, second = np.zeros((2, 200_000), int)
    first[[150_000, 150_001, 199_999]], second[0] = [5, 9, 4], 6
    with raises(IndexError, "index 5 ", "# early"):
        function(X, first, second)
    with raises(IndexError, "index 6 ", "# late"):
        function(X, 0 * first, second)


def test_a_loop_reports_its_earliest_step():
    first, second = np.zeros((2, 64), int)
    first[[3, 4, 40]], second[2] = [5, 4, 9], 6
    with raises(IndexError, "index 6 "):
        lax.scan(lambda c, pair: (c + X[pair[0]] + X[pair[1]], None), 0.0, (first, second))
    with raises(IndexError, "index 5 "):
        lax.map(lambda i: X[i], first)


def test_a_check_keeps_its_place_among_effects():
    log = []

    @jit
    def function(i):
        debug.callback(lambda: log.append("before"))
        lax.fori_loop(0, 5, lambda n, c: (X[i], debug.callback(lambda: log.append("after")), c)[2], 0)

    with pytest.raises(IndexError):
        function(3)
    assert log == ["before"]


def test_an_access_that_does_not_run_does_not_raise():
    @jit
    def function(i):
        return (
            lax.cond(i < 3, lambda: X[i], lambda: 0.0),
            lax.while_loop(lambda c: c > 0, lambda c: X[i], 0.0),
            lax.fori_loop(0, 0, lambda n, c: X[i], 0.0),
            grad(lambda x: lax.fori_loop(0, i - 7, lambda n, c: c * x[i], x[0]))(X),
            X.at[i].get(mode="clip"),
        )

    assert_close(function(7), (0, 0, 0, [1, 0, 0], 3))


def test_a_gradient_checks_once():
    for function in (read, checkpoint(read)):
        program = make_ir(grad(grad(lambda s, i, f=function: f(s * X, i) ** 2)))(1.0, 1)
        assert sum(equation.primitive.name == "check_index" for equation in program.all_equations()) == 1
