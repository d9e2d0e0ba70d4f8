"""jit: arguments, signatures, caches, memory and threads.

A function's third call is the first to take its generated call path, so tests warm it up.
"""

import collections
import dataclasses
import functools
import gc
import inspect
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.probes import assert_close, compiling, kind_of, raises
from tracejit import config, disable_jit, grad, jit, lax, tree, vmap
from tracejit.api.jit.jitted import Jitted
from tracejit.trace.tracing.tracer import Tracer


class Pair(NamedTuple):
    first: Any
    second: Any


@dataclasses.dataclass
class Layer:
    weight: Any
    power: Any = dataclasses.field(default=1, metadata={"static": True})


def counted(function, **options):
    """The jitted function, and a list that gains an item each time it is traced."""
    traces = []

    @functools.wraps(function)
    def counting(*args, **kwargs):
        traces.append(1)
        return function(*args, **kwargs)

    return jit(counting, **options), traces


def warm(function, *args, **kwargs):
    return [function(*args, **kwargs) for _ in range(3)][-1]


def test_the_example_of_the_front_page():
    @jit
    @grad
    def gradient(w, x, y):
        return tnp.mean((tnp.tanh(x @ w) - y) ** 2)

    w, x, y = np.array([0.1, -0.2]), np.arange(6.0).reshape(3, 2), np.array([1.0, 0.0, -1.0])
    output = np.tanh(x @ w)
    each = (2 * (output - y) * (1 - output**2))[:, None] * x
    assert_close(gradient(w, x, y), each.mean(0))
    assert_close(vmap(gradient, in_axes=(None, 0, 0))(w, x, y), each)
    assert (gradient.__name__, list(inspect.signature(gradient).parameters)) == ("gradient", ["w", "x", "y"])


def test_values_do_not_trace_again_and_types_do():
    function, traces = counted(lambda x: x * 2)
    cases = [
        (1.0, "weak float64"),
        (np.ones((), np.float64), "float64"),
        (np.float32(1), "float32"),
        (1, "weak int64"),
        (np.ones(2, np.int8), "int8"),
        (tnp.ones(3, np.int8), "int8"),
    ]
    for _ in range(2):
        for x, kind in cases:
            for _ in range(3):
                assert kind_of(function(x)) == kind
                assert_close(function(x), np.full(np.shape(x), 2))
    assert_close([function(2.5), function(np.float64(4)), function(tnp.sin(0.0))], [5, 8, 0])
    assert len(traces) == len(cases)


def test_python_numbers_on_the_call_path():
    function = jit(lambda x: x)
    for first in (1.0, 1):
        for x in (-0.0, 2.5, -(2**63), 2**63 - 1, True):
            warm(function, first)
            assert repr(function(x).item()) == repr(x)
    warm(function, 1)
    with raises(OverflowError, "does not fit"):
        function(2**63)


@pytest.mark.filterwarnings("ignore:.* has compiled 10 times")
def test_the_call_path_sees_every_change_of_structure():
    function, x = jit(lambda *args, **kwargs: (args, kwargs)), tnp.ones(2)
    arguments = [x, (x,), [x], (x, x), Pair(x, x), (x, None), (None, x), None, (), [], {}, {"a": x}, {"b": x}]
    arguments += [{"a": x, "b": x}, {"a": (x,)}, collections.OrderedDict(a=x), collections.OrderedDict(b=x)]
    arguments += [
        collections.defaultdict(list, a=x),
        Layer(x),
        Layer(x, 2),
        Layer((x,)),
        collections.deque([x]),
    ]
    calls = [((item,), {}) for item in arguments] + [((), {}), ((x, x), {}), ((), {"a": x}), ((x,), {"a": x})]
    for args, kwargs in calls:
        for other_args, other_kwargs in calls:
            warm(function, *args, **kwargs)
            result = function(*other_args, **other_kwargs)
            assert tree.structure(result) == tree.structure((other_args, other_kwargs))


def test_a_result_does_not_depend_on_the_dict_order_of_an_earlier_call():
    def stacked(values):
        return tnp.stack(list(values.values()))

    for function in (jit(stacked), jit(lambda values: stacked(**{"values": values}))):
        for _ in range(2):
            assert_close(warm(function, {"a": 1.0, "b": 2.0}), [1, 2])
            assert_close(function({"b": 2.0, "a": 1.0}), [2, 1])
    by_name = jit(lambda **values: stacked(values))
    assert_close([warm(by_name, a=1.0, b=2.0), by_name(b=2.0, a=1.0)], [[1, 2], [2, 1]])
    nested = jit(lambda layer: stacked(layer.weight))
    assert_close([warm(nested, Layer({"a": 1, "b": 2})), nested(Layer({"b": 2, "a": 1}))], [[1, 2], [2, 1]])


def test_results_keep_their_containers():
    function = jit(lambda x: {"z": Pair(x, [x + 1, None]), "a": Layer(2.0, "text"), "m": ((), (True,))})
    for _ in range(3):
        result = function(1)
        assert list(result) == ["z", "a", "m"]
        assert result == {"z": Pair(1, [2, None]), "a": Layer(2.0, "text"), "m": ((), (True,))}
        assert all(isinstance(x, tracejit.Array) for x in tree.leaves(result))
    assert warm(jit(lambda: None)) is None


def test_containers_are_only_ever_built_around_arrays():
    class Checked:
        def __init__(self, value):
            self.value, self.shape = value, value.shape

        def __tree_flatten__(self):
            return (self.value,), None

        @classmethod
        def __tree_unflatten__(cls, aux, children):
            return cls(*children)

    assert_close(warm(jit(lambda x: Checked(x.value + 1)), Checked(tnp.ones(2))).value, [2, 2])


def test_warm_calls_take_the_generated_path(monkeypatch):
    function = jit(lambda tree, mode, scale: tree["a"][0] * scale, static_argnums=1)
    calls = [({"a": Pair(x, None)}, "mode") for x in (tnp.ones(2), np.ones(3), 1.0, np.ones((2, 3)).T)]
    for args in calls:
        warm(function, *args, scale=2)
    monkeypatch.delattr(Jitted, "call")
    for args in calls * 2:  # signatures that alternate stay on it
        assert_close(function(*args, scale=3), np.full(np.shape(args[0]["a"][0]), 3))


def test_the_call_path_sees_every_change_of_settings():
    function, traces = counted(lambda: tnp.ones(2))
    assert kind_of(warm(function)) == "float32"
    with config.override(default_float="float64"):
        assert kind_of(warm(function)) == "float64"
    assert kind_of(warm(function)) == "float32"
    config.update("default_float", "float64")
    try:
        assert kind_of(warm(function)) == "float64"
    finally:
        config.update("default_float", "float32")
    assert kind_of(warm(function)) == "float32"
    assert len(traces) == 2


def test_static_arguments_by_position_or_by_name():
    def power(x, exponent=2, *, negate=False):
        return -(x**exponent) if negate and exponent else x**exponent

    for options in (
        {"static_argnums": 1},
        {"static_argnames": "exponent"},
        {"static_argnames": ["exponent"]},
    ):
        function = jit(lambda x, exponent=2: x if exponent == 1 else x**exponent, **options)
        assert_close([warm(function, 2.0, 3), function(2.0, exponent=1), function(2.0)], [8, 2, 4])
    function = jit(static_argnames=("exponent", "negate"))(power)
    assert_close([warm(function, 2.0, negate=True), function(2.0, negate=False)], [-4, 4])
    last = jit(lambda x, n: x * len(range(n)), static_argnums=-1)
    assert_close([warm(last, 2.0, 3), last(2.0, n=4), last(n=5, x=2.0)], [6, 8, 10])
    assert_close(jit(lambda f, x: f(x), static_argnums=0)(tnp.square, 3.0), 9)


@pytest.mark.filterwarnings("ignore:.* has compiled 10 times")
def test_static_values_that_python_calls_equal_are_told_apart():
    @dataclasses.dataclass(frozen=True)
    class Options:
        scale: Any

    seen = []
    function = jit(lambda value: seen.append(value), static_argnums=0)
    values = [1, 1.0, True, 0.0, -0.0, np.float32(0), np.float32(-0.0), (1,), (1.0,), None, float("nan")]
    values += [Options(1), Options(1.0), frozenset([1]), frozenset([1.0])]
    for value in [*values, *values, float("nan"), Options(1)]:
        warm(function, value)
    assert list(map(repr, seen)) == list(map(repr, values))


def test_methods():
    class Model:
        def __init__(self, scale):
            self.scale = scale

        @functools.partial(jit, static_argnums=0)
        def apply(self, x):
            return x * self.scale

        @staticmethod
        @jit
        def double(x):
            return x * 2

    @dataclasses.dataclass
    class Tree:
        scale: Any

        @jit
        def apply(self, x):
            return x * self.scale

    for kind in (Model, Tree):
        first, second = kind(2.0), kind(3.0)
        assert_close([warm(first.apply, 1.0), second.apply(1.0)], [2, 3])
    assert_close([Model(0).double(2.0), jit(Model(4.0).apply)(1.0)], [4, 4])
    assert_close(jit(functools.partial(tnp.add, 1))(1.0), 2)


def test_bad_calls():
    def function(x, options):
        return x

    with raises(TypeError, "jit(function)", "options['mode'] is a str", "static_argnums", "# calls"):
        jit(function)(1.0, {"mode": "fast"})  # calls
    for unhashable in ([1], np.ones(2), tnp.ones(2), ([1],)):
        with raises(TypeError, "static argument", "not hashable"):
            jit(function, static_argnums=1)(1.0, unhashable)
    with raises(TypeError, "the result[1] is a str"):
        jit(lambda: (1, "text"))()
    with raises(TypeError, "dtype", "not supported"):
        jit(function)(np.array(["text"]), None)
    with raises(TypeError, "MaskedArray"):
        jit(function)(np.ma.masked_array([1.0], [True]), None)
    with raises(OverflowError, "does not fit"):
        jit(function)(2**70, None)
    with raises(ValueError, "no argument 2"):
        jit(function, static_argnums=2)
    with raises(ValueError, "no argument 'mode'", "options"):
        jit(function, static_argnames="mode")
    with raises(ValueError, "both static and donated"):
        jit(function, static_argnums=1, donate_argnames="options")
    with raises(TypeError, "static_argnums must be"):
        jit(function, static_argnums="options")
    with raises(TypeError, "expected a function"):
        jit(3)


def test_an_equal_program_is_not_compiled_again():
    def make(table):
        return jit(lambda x: x * table + 17.25)

    with compiling(1):
        functions = {value: make(np.full(3, value)) for value in (1.0, 2.0, 3.0)}
        for value, f in functions.items():
            assert_close(f(2.0), [2 * value + 17.25] * 3)


def test_a_trace_that_captured_a_tracer_is_not_kept():
    box = [None]
    inner = jit(lambda y: y * box[0] + 17.5)

    def outer(x):
        box[0] = x
        return inner(x)

    assert_close(grad(outer)(1.0), 2)
    with compiling(0):
        assert_close([grad(outer)(2.0), grad(outer)(3.0)], [4, 6])


def test_a_trace_that_branched_on_an_outer_tracer_is_not_kept():
    box = [None]
    inner = jit(lambda y: y if box[0] else -y)

    def outer(x):
        box[0] = x > 0
        return inner(x)

    assert_close([grad(outer)(1.0), grad(outer)(-1.0)], [1, -1])


def test_transforms_of_a_jitted_function_trace_and_compile_it_once():
    function, traces = counted(lambda x: tnp.sin(x) * 17.75)
    run = lambda x: (grad(function)(x), vmap(function)(np.full(2, x)), lax.cond(x > 0, function, function, x))
    run(1.0)
    count = len(traces)
    with compiling(0):
        assert_close(run(2.0), (17.75 * np.cos(2), [17.75 * np.sin(2)] * 2, 17.75 * np.sin(2)))
    assert len(traces) == count == 2


def test_clearing_caches():
    function, traces = counted(lambda x: x + 18.25)
    warm(function, 1.0)
    function.clear_cache()
    with compiling(0):
        warm(function, 1.0)
    tracejit.clear_caches()
    with compiling(1):
        assert_close(function(1.0), 19.25)
    assert len(traces) == 3


def test_a_function_keeps_no_argument_and_frees_what_it_captured():
    table, x = tnp.asarray(np.ones(3)), tnp.asarray(np.ones(3))
    function = jit(functools.partial(lambda table, x: x + table, table))
    warm(function, x)
    watchers = weakref.ref(table), weakref.ref(x)
    del table, x
    gc.collect()
    assert watchers[1]() is None
    del function
    gc.collect()
    assert watchers[0]() is None


def test_disable_jit_runs_python_on_arrays():
    function = jit(lambda x, mode: (x.at[0].set(1 / x[1]) if x[0] > 0 else x, x), static_argnums=1)
    source = np.array([1.0, 0.0])
    with disable_jit(), compiling(0):
        changed, same = function(source, "mode")
        assert_close(jit(lambda x: 1 / x)(0.0), np.inf)
        assert_close(lax.fori_loop(0, 3, lambda i, x: x + i, 0), 3)
    source[:] = 5
    assert_close([changed, same], [[np.inf, 0], [1, 0]])


@pytest.mark.parametrize("size", [4, 40_000])
def test_no_result_aliases_a_numpy_argument(size):
    function = jit(lambda x: (x, x.reshape(2, -1), x[1:], x.astype(x.dtype), lax.stop_gradient(x)))
    for run in (function, function, function, vmap(function, None, None, axis_size=1), jit(function)):
        source = np.ones(size)
        results = run(source)
        source[:] = 2
        assert all((np.asarray(x) == 1).all() for x in results)


def test_numpy_arguments_of_any_layout():
    function, base = jit(lambda x: x * 2), np.arange(72.0).reshape(6, 12)
    unaligned = np.zeros(36 * 8 + 1, np.uint8)[1:].view(np.float64).reshape(6, 6)
    unaligned[:] = base[:, :6]
    square = base[:, :6].copy()
    views = [square[::-1], square.T, base[:, ::2], np.broadcast_to(base[0, :6], (6, 6)), unaligned]
    for view in [*views, square.astype(">f8"), *views]:
        assert_close(function(view), view * 2)


@pytest.mark.filterwarnings("ignore:.* has compiled 10 times")
def test_threads_trace_compile_and_call_at_once():
    function, barrier = jit(lambda x, n: (x * n).sum(), static_argnums=1), threading.Barrier(4)

    def work(number):
        barrier.wait()
        with config.override(default_float=["float32", "float64"][number % 2]):
            for step in range(60):
                size, n = [3, 100_000][step % 2], step % 3
                result = function(tnp.full(size, float(number), float), n)
                assert (result.dtype.itemsize, float(result)) == (4 << number % 2, size * number * n)
                assert grad(lambda x: x * x)(float(number)) == 2 * number

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_tracer_has_every_method_of_an_array():
    own = set(dir(tracejit.Array)) & set(Tracer.__slots__)
    assert not own
    assert jit(lambda a: a.trace())(np.eye(2)) == 2
