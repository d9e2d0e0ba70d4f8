"""Updating a NumPy array in place with a tracer gives eager's result or a TypeError."""

import contextlib
import sys
import types

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import assert_close, raises
from tracejit import debug_nans, eval_shape, grad, jit, lax, vmap
from tracejit.errors import UnexpectedTracerError

OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "@", "&", "|", "^", "<<", ">>"]
WRITES = [
    "total[0, 0] += x[0, 0]",
    "total[0] += x[0]",
    "total[[0, 1]] += x",
    "view = total.T; view += x",
    "total.fill(x[0, 0])",
    "np.add(total, x, out=total)",
    "np.add.at(total, [0, 0], x)",
    "np.copyto(total, x)",
    "np.put(total, [0], x[0, 0])",
    "np.putmask(total, total > 0, x)",
]


def function_of(*lines):
    scope = {"np": np}
    exec("\n ".join(["def function(total, x):", *lines]), scope)
    return scope["function"]


@pytest.mark.parametrize("statement", [f"total {operator}= x" for operator in OPERATORS] + WRITES)
def test_the_callers_array_is_never_left_behind(statement):
    helper = function_of(statement)

    def caller(x):
        total = np.ones((2, 2))
        helper(total, x)
        return (total * x).sum()

    for transform, shape in [(jit, (2, 2)), (grad, (2, 2)), (vmap, (1, 2, 2))]:
        with raises(TypeError):
            transform(caller)(np.ones(shape))


@pytest.mark.parametrize("operator", OPERATORS)
def test_an_array_with_one_name_is_updated_as_eagerly(operator):
    dtype = np.float32 if operator == "/" else np.int32
    update = f"total {operator}= x"
    function = function_of("total = np.full(4, 99, total).reshape(2, 2)", update, update, "return total")
    x, seen = np.array([[1, 2], [2, 1]], dtype), []
    eval_shape(lambda: seen.append(np.asarray(function(dtype, tnp.asarray(x)))))
    np.testing.assert_array_equal(seen[0], function(dtype, x), strict=True)


def test_a_local_accumulator_works_under_transforms():
    def function(xs):
        total = np.zeros(2, np.float32)
        for x in xs:
            total += x * grad(lambda total: total.sum())(total)
        return (lambda: total.sum())()

    xs = np.arange(6.0).reshape(3, 2)
    with debug_nans():
        assert_close(grad(function)(xs), np.ones((3, 2)))
    assert jit(function)(xs).dtype == np.float32 and jit(function)(xs) == 15


def test_other_holders_of_the_array_are_noticed():
    start, state = np.ones(2), types.SimpleNamespace(total=np.ones(2))

    def aliased(x):
        total = start
        total += x

    def attribute(x):
        state.total += x

    def later(x):
        total = np.zeros(2)
        total += x
        function_of("total += x")(total, x)

    for function in (aliased, attribute, later):
        with raises(TypeError, "would miss the update", "a = a + x"):
            jit(function)(np.ones(2))
    assert start.tolist() == state.total.tolist() == [1, 1]


def test_an_update_in_a_traced_loop_cannot_be_read_after_it():
    def function(x):
        total = np.zeros(2)

        def step(i, carry):
            nonlocal total
            total += x

        lax.fori_loop(0, 2, step, None)
        return total

    with raises((TypeError, UnexpectedTracerError), "total += x"):
        jit(function)(np.ones(2))


@pytest.mark.parametrize(
    "statement", ["np.add(total, x, out=total)", "total.__iadd__(x)", "other = total.__iadd__(x); x = x + 1"]
)
def test_an_update_whose_result_does_not_replace_the_array_is_refused(statement):
    function = function_of("total = np.zeros(2)", statement, "return total.sum()")
    for transform in (jit, grad):
        with raises(TypeError, "would miss the update"):
            transform(lambda x: function(None, x))(np.ones(2))


def test_a_known_value_is_written_through_out():
    function = function_of("total = np.ones(2)", "np.add(total, x, out=total)", "return total")
    assert jit(lambda x: function(None, tnp.ones(2)) * x)(2.0).tolist() == [4, 4]


def test_an_item_that_only_its_container_holds_is_rebound():
    function = function_of("sums = {'a': np.ones(2)}", "sums['a'] += x", "sums['a'] += x", "return sums")
    # Python 3.14 counts an item's references as it does those of an array with two names.
    with raises(TypeError, "a = a + x") if sys.version_info >= (3, 14) else contextlib.nullcontext():
        assert jit(lambda x: function(None, x))(np.ones(2))["a"].tolist() == [3, 3]


def test_a_value_with_no_derivative_is_written_under_eager_grad():
    total, helper = np.ones(2), function_of("total += x")
    assert_close(grad(lambda x: helper(total, lax.stop_gradient(x)) or x.sum())(np.ones(2)), [1, 1])
    assert total.tolist() == [2, 2]


def test_an_update_that_numpy_refuses_is_refused():
    function = function_of("total = np.zeros(2, total)", "total += x")
    with raises(TypeError, "float64[2]", "int32"):
        jit(lambda x: function(np.int32, x))(np.ones(2))
    with raises(ValueError, "the shape (2,)"):
        jit(lambda x: function(float, x))(np.ones((3, 2)))
