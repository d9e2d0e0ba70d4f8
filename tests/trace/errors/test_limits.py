"""Just inside each limit a program works, and beyond it the refusal is clear."""

import dataclasses
import functools
import math

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.probes import eager, raises
from tracejit import grad, jit, lax, tree, vmap
from tracejit.trace.errors import limits


@pytest.fixture(autouse=True)
def unchecked():
    """The checker walks every inner Program after every pass, which is slow at these depths."""
    with tracejit.config.override(check_ir=False):
        yield


@pytest.mark.parametrize("wrap", [eager, jit])
def test_rank(wrap):
    x, first = np.arange(6.0)[::-1].reshape(2, *[1] * 29, 3), np.array([0, 0])
    result = wrap(lambda x: tnp.sort(x @ x.mT @ x).at[first].add(1))(x)
    np.testing.assert_array_equal(result.ravel(), np.sort(x @ x.mT @ x).ravel() + np.repeat([2, 0], 3))
    x = x.reshape(2, *[1] * 62, 3)
    np.testing.assert_array_equal(wrap(lambda x: (x.T + 1).sum(0))(x), (x.T + 1).sum(0))
    with raises(ValueError, "at most 64 axes, but got 65"):
        wrap(lambda x: tnp.expand_dims(x, 0))(x)


def test_ranks_at_which_numpy_fails_or_crashes():
    x = tnp.ones((2, *[1] * 31, 2))
    for operation in (tnp.sort, lambda x: x.at[np.array([0])].add(1)):
        with raises(ValueError, "at most 32 axes"):
            operation(x)


LEVELS = {
    "jit": lambda f: jit(lambda x: f(x)),
    "vmap": lambda f: lambda x: vmap(f)(x[None])[0],
    "cond": lambda f: lambda x: lax.cond(x > 0, f, tnp.cos, x),
    "loop": lambda f: lambda x: lax.fori_loop(0, 1, lambda i, x: f(x), x),
    "checkpoint": tracejit.checkpoint,
}


def nested(level, count):
    return functools.reduce(lambda f, _: level(f), range(count), tnp.sin)


@pytest.mark.parametrize("level", LEVELS)
def test_nesting(level):
    assert jit(grad(nested(LEVELS[level], 62)))(1.0) == pytest.approx(math.cos(1), rel=1e-14)
    with raises(RecursionError, "nested 64 deep"):
        jit(grad(nested(LEVELS[level], 63)))(1.0)


def test_nesting_counts_functions_that_were_traced_earlier():
    f = tnp.sin
    for _ in range(64):
        f = LEVELS["jit"](f)
        assert f(0.0) == 0
    with raises(RecursionError, "nested 64 deep"):
        LEVELS["jit"](f)(1.0)


def test_endless_recursion():
    factorial = jit(lambda n: lax.cond(n > 0, lambda: n * factorial(n - 1), lambda: 1))
    with raises(RecursionError, "calls itself", "while_loop"):
        factorial(3)
    assert jit(tnp.negative)(1) == -1


@dataclasses.dataclass
class Link:
    next: object


@pytest.mark.parametrize("contain", [lambda x: [x], lambda x: {"a": x, "b": None}, Link])
def test_the_depth_of_a_pytree(contain):
    deep, same = functools.reduce(lambda x, _: contain(x), range(100), 3.0), jit(lambda x: x)
    square = grad(lambda x: tree.leaves(x)[0] ** 2)
    assert [tree.leaves(f(deep)) for f in (same, same, same, square)] == [[3], [3], [3], [6]]
    for f in (same, square, lambda x: lax.fori_loop(0, 1, lambda i, x: x, x)):
        with raises(RecursionError, "nested 100 deep"):
            f([[[deep]]])


def test_containers_that_contain_themselves():
    items, link = [], Link(None)
    items += [items, items]
    link.next = link
    for f in (jit(lambda x: x), grad(tnp.sum), vmap(tnp.sum), tree.leaves):
        for cyclic in (items, link):
            with raises(RecursionError, "contains itself"):
                f(cyclic)
    for f in (tnp.asarray, tracejit.shared):
        with raises(ValueError, "contain themselves"):
            f(items)


def test_length(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LENGTH", 200)
    steps = jit(lambda x, n: functools.reduce(lambda x, _: x + x, range(n), x), static_argnums=1)
    assert steps(1.0, 200) == 2.0**200
    with raises(ValueError, "at most 200 operations", "use scan"):
        steps(1.0, 10**12)


def test_length_is_refused_before_calls_are_inlined_or_loops_unrolled(monkeypatch):
    with raises(ValueError, "fori_loop: a traced program can have at most 1,000,000"):
        lax.fori_loop(0, 10**9, lambda i, x: x + 1, 0, unroll=True)
    monkeypatch.setattr(limits, "MAX_LENGTH", 200)
    with raises(ValueError, "at most 200 operations"):
        nested(lambda f: jit(lambda x: f(f(x))), 40)(1.0)
