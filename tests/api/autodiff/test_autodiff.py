"""jvp, vjp, grad, value_and_grad, linearize and linear_transpose."""

import itertools

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import assert_close, compiling, eager, kind_of, raises
from tracejit import grad, jit, jvp, lax, linear_transpose, linearize, make_ir, value_and_grad, vjp, vmap

X = np.array([0.5, -1.0, 2.0])
every_way = pytest.mark.parametrize("mode", [eager, jit])


def model(params, x):
    return {"y": params["w"] * tnp.sin(x) + params["b"][0], "count": (x > 0).sum()}


PARAMS = {"w": 2.0, "b": (X,)}


@every_way
def test_jvp_and_linearize_on_pytrees(mode):
    tangents = ({"w": 1.0, "b": (np.ones(3),)}, X)
    value = {"y": 2 * np.sin(X) + X, "count": 2}
    tangent = {"y": np.sin(X) + 1 + 2 * np.cos(X) * X, "count": 0}
    assert_close(mode(lambda *args: jvp(model, args, tangents))(PARAMS, X), (value, tangent))

    def twice(*args):
        result, linear = linearize(model, *args)
        return result, linear(*tangents), linear(*tangents)

    assert_close(mode(twice)(PARAMS, X), (value, tangent, tangent))


@every_way
def test_vjp_on_pytrees(mode):
    result = mode(lambda *args: vjp(model, *args)[1]({"y": X, "count": 0}))(PARAMS, X)
    assert_close(result, ({"w": X @ np.sin(X), "b": (X,)}, 2 * np.cos(X) * X))


def test_a_pullback_is_reusable_and_does_not_run_the_function_again():
    source = X.copy()
    _, pull_back = vjp(lambda x: tnp.exp(x) * x, source)
    source[:] = 0
    jacobian = np.diag(np.exp(X) * (X + 1))
    assert_close(vmap(pull_back)(np.eye(3)), (jacobian,))
    assert_close(jit(pull_back)(np.ones(3)), (jacobian.sum(0),))
    assert "exp" not in str(make_ir(pull_back)(X))
    assert "exp" not in str(make_ir(linearize(tnp.exp, X)[1])(X))


@every_way
def test_argnums_keywords_and_aux(mode):
    def loss(x, y, label, *, scale):
        assert label == "label"
        return scale * x * y**2, {"product": x * y}

    def run(x, y):
        return [
            transform(loss, argnums, has_aux=True)(x, y, "label", scale=2)
            for transform, argnums in [(grad, 1), (grad, (1, 0)), (grad, [-3]), (value_and_grad, 0)]
        ]

    aux = {"product": 15}
    assert_close(mode(run)(3.0, 5.0), [(60, aux), ((60, 50), aux), ((50,), aux), ((150, aux), 50)])


def test_aux_may_hold_anything_and_keeps_outer_derivatives():
    function = lambda x: (x * x, ("text", 3, x**3))
    assert grad(function, has_aux=True)(2.0)[1] == ("text", 3, 8)
    assert jvp(function, (2.0,), (1.0,), has_aux=True) == (4, 4, ("text", 3, 8))
    assert vjp(function, 2.0, has_aux=True)[2] == linearize(function, 2.0, has_aux=True)[2] == ("text", 3, 8)
    assert_close(grad(lambda x: grad(function, has_aux=True)(x)[1][2])(2.0), 12)


@every_way
def test_unused_constant_repeated_and_empty(mode):
    def run(x):
        return (
            grad(lambda x, y: y.sum(), (0, 1))(x, x),
            grad(lambda x: 1.0)(x),
            grad(lambda x: x.sum())(x[:0]),
            grad(lambda tree: 2.0)({}),
            vjp(lambda x: (x, x, 1.0), x)[1]((x, x, 5.0)),
            jvp(lambda x: (x, 1.0), (x,), (x,))[1],
            grad(lambda x: (x * lax.stop_gradient(x)).sum())(x),
        )

    assert_close(mode(run)(X), ((0 * X, X**0), 0 * X, [], {}, (2 * X,), (X, 0), X))


def test_nested_derivatives_are_not_confused():
    forward = lambda f: lambda x: jvp(f, (x,), (1.0,))[1]
    for outer, inner in itertools.product([grad, forward], repeat=2):
        assert_close(outer(lambda x, inner=inner: x * inner(lambda y: x + y)(1.0))(1.0), 1)
        assert_close(outer(lambda x, inner=inner: x * inner(lambda y: x * y)(x))(3.0), 6)
        assert_close(outer(lambda x, inner=inner: inner(jit(lambda y: x * x * y))(x))(3.0), 6)


def test_transforms_nest_in_any_order():
    wrappers = {
        "jit": jit,
        "grad": grad,
        "jvp": lambda f: lambda x: jvp(f, (x,), (1.0,))[1],
        "vmap": lambda f: lambda x: vmap(f)(tnp.stack([x, x + 1]))[0],
    }
    for names in itertools.permutations(wrappers):
        function = lambda x: tnp.sin(2 * x)
        for name in names:
            function = wrappers[name](function)
        assert_close(function(0.3), -4 * np.sin(0.6))
    function = tnp.sin
    for _ in range(8):
        function = grad(function)
    assert_close(function(0.3), np.sin(0.3))


def test_eager_derivatives_compile_nothing():
    with compiling(0):
        assert_close(vmap(grad(grad(tnp.tanh)))(X), -2 * np.tanh(X) / np.cosh(X) ** 2)


def test_a_zero_tangent_is_never_computed():
    program = make_ir(lambda x, y: jvp(lambda x: x + tnp.exp(y), (x,), (x,)))(X, X)
    assert [equation.primitive.name for equation in program.equations] == ["exp", "add"]
    assert_close(grad(lambda x: x + tnp.sqrt(lax.stop_gradient(x)))(0.0), 1)


@every_way
def test_a_gradient_has_the_type_of_its_argument(mode):
    arguments = [np.float16(2), np.float32(2), np.array(2.0), 2.0, tnp.asarray(2, tnp.bfloat16)]
    gradients = mode(grad(lambda xs: sum(x * x for x in xs)))(arguments)
    assert list(map(kind_of, gradients)) == ["float16", "float32", "float64", "weak float64", "bfloat16"]
    assert list(map(float, gradients)) == [4] * 5


def test_integers_have_no_derivative():
    assert_close(jvp(lambda x, n: x * n, (2.0, 3), (1.0, 100)), (6, 3))
    assert_close(vjp(lambda x, n: x * n, 2.0, 3)[1](1.0), (3, 0))
    assert_close(grad(lambda p: p[0] * p[1], allow_int=True)((2.0, 3)), (3, 0))


@every_way
def test_linear_transpose(mode):
    matrix = np.arange(6.0).reshape(2, 3)

    def run(matrix, y):
        running = lambda x: lax.scan(lambda c, v: (c + v, c + v), 0.0, x)[1]
        stepped = lambda x: lax.fori_loop(0, (y > 0).sum(), lambda i, v: v * (i + 2), x)
        twice = linear_transpose(lambda y: linear_transpose(lambda x: matrix @ x, X)(y)[0], y)
        return (
            linear_transpose(lambda x, s: tnp.exp(matrix * 0) @ x - s / 2, X, 1.0)(y),
            linear_transpose(running, y)(y),
            linear_transpose(stepped, y)(y),
            linear_transpose(linearize(tnp.sin, y)[1], y)(y),
            twice(X),
        )

    y = np.array([1.0, 2.0])
    expected = (([3, 3, 3], -1.5), ([3, 2],), (6 * y,), (np.cos(y) * y,), (matrix @ X,))
    assert_close(mode(run)(matrix, y), expected)


@pytest.mark.parametrize(
    "function", [tnp.sin, lambda x: x * x, lambda x: 1 / x, lambda x: tnp.where(x > 0, x, 0), jit(tnp.exp)]
)
def test_linear_transpose_refuses_what_is_not_linear(function):
    with raises(TypeError, "linear"):
        linear_transpose(function, 1.0)(1.0)


def test_linear_transpose_has_no_values_to_branch_on():
    with raises(TypeError, "not known while tracing"):
        linear_transpose(lambda x: x if x > 0 else -x, np.ones(()))(1.0)


def test_bad_calls():
    with raises(TypeError, "grad(sin)", "one float scalar", "float64[3]", ".sum()", "# calls"):
        grad(tnp.sin)(X)  # calls
    for result, named in [((1.0, 2.0), "a tuple"), (None, "None"), (1, "int64[]")]:
        with raises(TypeError, "one float scalar", f"returned {named}."):
            grad(lambda x, result=result: result)(1.0)
    with raises(TypeError, "argument 0['n'] is int", "1.0"):
        grad(lambda p: p["x"])({"x": 1.0, "n": 1})
    with raises(TypeError, "argnums=1", "the call has 1"):
        grad(tnp.sin, 1)(1.0)
    with raises(TypeError, "distinct"):
        grad(tnp.add, (0, -2))(1.0, 1.0)
    with raises(TypeError, "has_aux=True", "pair"):
        grad(tnp.sin, has_aux=True)(1.0)
    with raises(TypeError, "the result[1] is a str"):
        vjp(lambda x: (x, "text"), 1.0)
    with raises(TypeError, "must be tuples"):
        jvp(tnp.sin, 1.0, 1.0)
    with raises(TypeError, "tangents[0]['b'] should be"):
        jvp(model, (PARAMS, X), ({"w": 1.0, "b": X}, X))
    with raises(ValueError, "tangents[0] should be float64[3]", "float64[2]"):
        jvp(tnp.sin, (X,), (X[:2],))
    with raises(TypeError, "should be float64[3]", "float32[3]"):
        jvp(tnp.sin, (X,), (X.astype(np.float32),))
    with raises(ValueError, "cotangent['y'] should be float64[3]"):
        vjp(model, PARAMS, X)[1]({"y": 1.0, "count": 0})
    with raises(TypeError, "expected a function"):
        grad(1.0)
    with raises(TypeError, "jvp: expected a function"):
        jvp(1.0, (1.0,), (1.0,))
