"""Python functions with results, called from transformed and compiled code."""

import dataclasses
import functools
import gc
import weakref

import numpy as np
import pytest
import scipy.special

import tracejit.numpy as tnp
from tracejit import (
    ShapeDtypeStruct,
    check_grads,
    checkpoint,
    custom_vjp,
    debug,
    grad,
    io_callback,
    is_tracer,
    jit,
    lax,
    make_ir,
    numpy_function,
    pure_callback,
    random,
    vmap,
)

every_way = pytest.mark.parametrize("transform", [lambda f: f, jit], ids=["eager", "jit"])
X = np.array([3, 1, 2], np.float32)
SCALAR = ShapeDtypeStruct((), np.float32)


@every_way
def test_pytrees_go_in_and_come_out(transform):
    def host(given, *, kind):
        assert type(given["x"]) is np.ndarray
        return {"sorted": np.sort(given["x"], kind=kind), "rest": (given["x"].size, None)}

    def run(x):
        declared = {"sorted": x, "rest": (ShapeDtypeStruct((), np.int32), None)}
        return pure_callback(host, declared, {"x": 2 * x}, kind="stable")

    result = transform(run)(tnp.asarray(X))
    assert result["sorted"].tolist() == [2, 4, 6]
    assert result["rest"] == (3, None) and result["rest"][0].dtype == np.int32


@every_way
def test_the_host_owns_its_arguments_and_its_results(transform):
    kept = []

    def host(x):
        x += 1
        kept.append(x)
        return x

    x = tnp.asarray(X)
    function = transform(lambda x: (io_callback(host, x, x), x))
    result, same = function(x)
    function(2 * x)
    assert kept[0].tolist() == [4, 2, 3]
    kept[0][:] = 0
    assert result.tolist() == [4, 2, 3] and same.tolist() == x.tolist() == [3, 1, 2]


def test_the_host_runs_outside_any_trace():
    def host(x, key):
        y = jit(tnp.negative)(x) + 0 * random.uniform(key)
        assert not is_tracer(y)
        return y

    def branching(x):
        return x if pure_callback(host, SCALAR, lax.stop_gradient(x), random.key(0)) > 0 else 2 * x

    assert grad(branching)(np.float32(1)) == 2
    assert jit(lambda x, key: pure_callback(host, x, x, key))(X, random.key(0)).tolist() == [-3, -1, -2]


def test_an_unused_pure_call_is_dropped_but_an_effect_is_not():
    calls = []

    @jit
    def run(x):
        pure_callback(lambda x: calls.append("pure") or x, x, x)
        io_callback(lambda x: calls.append("io") or x, x, x)
        io_callback(lambda: calls.append("bare"), None)

    run(X)
    assert calls == ["io", "bare"]


def test_io_callback_runs_at_each_step_and_is_never_merged():
    counter = iter(range(100))

    def take():
        return io_callback(lambda: next(counter), SCALAR, ordered=True)

    assert jit(lambda: lax.scan(lambda c, _: (c, take() - 10 * take()), 0, length=3)[1])().tolist() == [
        -10,
        -28,
        -46,
    ]
    assert grad(lambda x: x * take())(1.0) == 6
    with pytest.raises(TypeError, match="would repeat its effect"):
        grad(checkpoint(lambda x: tnp.sin(x * take())))(1.0)


@every_way
@pytest.mark.parametrize(
    ("method", "shapes"),
    [
        (None, [((), (), ())] * 6),
        ("sequential", [((), (), ())] * 6),
        ("expand_dims", [((2, 1), (1, 3), (1, 1))]),
        ("broadcast_all", [((2, 3), (2, 3), (2, 3))]),
    ],
)
def test_vmap_methods(transform, method, shapes):
    seen = []

    def host(*args):
        seen.append(tuple(x.shape for x in args))
        return args[0] * args[1] + args[2]

    def entry(x, y):
        return pure_callback(host, SCALAR, x, y, np.float32(1), vmap_method=method)

    table = transform(vmap(vmap(entry, (None, 0)), (0, None)))(X[:2], X)
    assert table.tolist() == (np.outer(X[:2], X) + 1).tolist() and seen == shapes


@pytest.mark.parametrize("method", [None, "broadcast_all"])
def test_inactive_examples_do_not_reach_the_host(method):
    @numpy_function(lambda x: x, vmap_method=method)
    def root(x):
        assert (x > 0).all()
        return np.sqrt(x)

    found = vmap(lambda x: lax.cond(x > 0, root, tnp.zeros_like, x))(np.array([-1.0, 4, -9, 16]))
    assert found.tolist() == [0, 2, 0, 4]


@every_way
@pytest.mark.parametrize(
    ("returned", "kind", "message"),
    [
        ({"y": X[:2]}, ValueError, r"result\['y'\] should be float32\[3\], but is float32\[2\]"),
        ({"y": np.ones(3)}, TypeError, r"result\['y'\] should be float32\[3\], but is float64\[3\]"),
        ({"y": "text"}, TypeError, r"result\['y'\] should be float32\[3\], but is a str"),
        ({"y": (X, X)}, TypeError, r"result\['y'\] should be an array, but is \(\*, \*\)"),
        (None, TypeError, "result should be {'y': \\*}, but is None"),
    ],
)
def test_wrong_results(transform, returned, kind, message):
    with pytest.raises(kind, match=message + r".*\n  at .*test_callbacks.py:\d+: transform"):
        transform(lambda x: pure_callback(lambda x: returned, {"y": x}, x))(X)


def test_bad_declarations():
    with pytest.raises(TypeError, match=r"declared result\[0\] is 3"):
        pure_callback(np.sin, (3,), X)
    with pytest.raises(TypeError, match="expected a function"):
        io_callback(None, X)
    with pytest.raises(ValueError, match="expected vmap_method to be one of"):
        numpy_function(X, vmap_method="parallel")
    with pytest.raises(TypeError, match="custom_vjp"):
        grad(lambda x: pure_callback(np.sin, x, x))(1.0)


class Refusal(Exception):
    pass


@pytest.mark.parametrize(
    "transform", [lambda f: f, jit, lambda f: jit(vmap(f)), lambda f: lambda x: lax.map(f, x)]
)
def test_an_exception_arrives_as_itself_and_leaks_nothing(transform):
    references, failing = [], [True]

    def host(x):
        if not failing:
            return x
        error = Refusal("no")
        references.extend([weakref.ref(error), weakref.ref(x)])
        raise error

    function, x = transform(lambda x: 2 * pure_callback(host, x, x + 1)), tnp.asarray(X)
    references.append(weakref.ref(x))
    for _ in range(3):
        with pytest.raises(Refusal) as caught:
            function(x)
        assert caught.value is references[-2]() and caught.traceback[-1].name == "host"
    del caught, x
    gc.collect()
    assert [reference() for reference in references] == [None] * 7
    failing.clear()
    assert function(X).tolist() == [8, 4, 6]


def test_the_same_calls_trace_to_equal_programs():
    log, unhashable = [], dataclasses.make_dataclass("Sink", [], namespace={"__call__": lambda self, x: x})()

    def body(x):
        debug.print("{} {}", x, "text")
        debug.check(x > 0, "{}", x)
        debug.callback(lambda x: log.append(x), x)
        debug.callback(log.append, x)
        return io_callback(unhashable, x, pure_callback(functools.partial(np.round, decimals=1), x, x))

    first, second = (make_ir(body)(1.0) for _ in range(2))
    assert first == second and hash(first) == hash(second)


def test_different_closures_are_not_confused():
    def shifted(amount):
        return lax.map(lambda x: pure_callback(lambda x: x + amount, x, x), X)

    assert [shifted(amount)[0] for amount in (1, 2)] == [4, 5]


@numpy_function(lambda order, x: x)
def bessel_values(order, x):
    """A function from outside."""
    return scipy.special.jv(order, x)


@functools.partial(custom_vjp, nondiff_argnums=(0,))
def bessel(order, x):
    return bessel_values(order, x)


bessel.defvjp(
    lambda order, x: (bessel(order, x), x),
    lambda order, x, cotangent: (cotangent * (bessel(order - 1, x) - bessel(order + 1, x)) / 2,),
)


def test_numpy_function_with_custom_vjp():
    assert (bessel_values.__name__, bessel_values.__doc__) == ("bessel_values", "A function from outside.")
    x = np.linspace(0.5, 4, 5)
    np.testing.assert_allclose(jit(vmap(grad(functools.partial(bessel, 1))))(x), scipy.special.jvp(1, x))
    check_grads(bessel, (1, x), 2, modes=["rev"])


def test_a_function_with_integer_results_needs_no_derivative():
    order = numpy_function(ShapeDtypeStruct((3,), np.int64))(np.argsort)
    assert jit(grad(lambda x: x[order(x)] @ tnp.arange(3.0)))(X).tolist() == [2, 0, 1]
