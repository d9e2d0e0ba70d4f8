"""`jit` with `dynamic_shapes`. Random programs are in tests/fuzz."""

import dataclasses
import math
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tracejit
import tracejit.numpy as tnp
from tracejit import errors, grad, jit, lax, nn, random, vmap
from tracejit.api.jit.jitted import jitted_functions
from tracejit.execution.backends import compilation
from tracejit.lower_mlir.cpu import pipeline
from tracejit.trace.boundary import as_library
from tracejit.trace.errors.warnings import PerformanceWarning
from tracejit.trace.types import ArrayType

pytestmark = pytest.mark.usefixtures("on_the_cpu")


@pytest.fixture
def on_the_cpu():
    with tracejit.config.override(device="cpu"):
        yield


def normal(*shape):
    return np.random.default_rng(math.prod(shape)).standard_normal(shape)


def compilations(f):
    return jitted_functions[f]().history.count


W, KERNEL = normal(8, 8) / 3, normal(9, 2, 3, 3)
ONCE = {
    "reductions": lambda x: (x.mean(0), x.var((0, 1)), x.max(), x.argmax(1), nn.softmax(x, 1), x.cumsum(1)),
    "views": lambda x: (x[:, 1:] - x[:, :-1], x[::-1, ::2], x[-1], x.reshape(-1, 4).T, tnp.pad(x, 1)),
    "joins": lambda x: (tnp.concatenate([x, x[:, :1]], 1), tnp.stack([x, x]), tnp.roll(x, 1, 0)),
    "sizes": lambda x: (tnp.arange(x.shape[1]) / x.size, tnp.eye(x.shape[0]), x.shape, x.shape[1] ** -0.5),
    "products": grad(lambda x: (tnp.tanh(x @ W) @ x.mT @ x).sum()),
    "indices": grad(lambda x: (x.at[x[:, 0, 0].argmax()].add(x[(x[:, 0, 1] > 0) * 1][0]) ** 2).sum()),
    "scan": grad(lambda x: lax.scan(lambda c, row: (tnp.tanh(c @ W + row), c.sum()), x[0], x)[1].sum()),
    "loops": lambda x: lax.fori_loop(0, x.shape[1], lambda i, total: total + x[:, i], x[:, 0]),
    "transforms": vmap(grad(tracejit.checkpoint(lambda x: nn.gelu(x @ W).sum()))),
    "convolution": lambda x: lax.conv(tnp.stack([x, x], 1), KERNEL, (1, 1), "SAME"),
    "attention": grad(lambda x: nn.dot_product_attention(*[x[:, :, None]] * 3, is_causal=True).sum()),
    "random": lambda x: random.normal(random.key(0), x.shape, x.dtype),
}


@pytest.mark.parametrize("name", ONCE)
def test_one_compilation_serves_every_size(name):
    f = jit(ONCE[name], dynamic_shapes={0: "batch, length, 8"})
    for shape in (5, 37, 8), (2, 2, 8), (8, 8, 8), (3, 64, 8), (17, 130, 8):
        with tracejit.disable_jit():
            expected = ONCE[name](tnp.asarray(x := normal(*shape)))
        tracejit.tree.map(lambda y, z: assert_allclose(y, z, rtol=1e-9, atol=1e-9), f(x), expected)
    assert compilations(f) == 1


def test_sizes_0_and_1():
    f = jit(lambda x, y: (x[:, None] + y).sum(0), dynamic_shapes={"x": "n", "y": "m"})
    for n, m in (0, 3), (1, 3), (4, 0), (4, 1), (4, 3), (1, 9), (0, 0):
        assert_allclose(f(normal(n), normal(m)), (normal(n)[:, None] + normal(m)).sum(0), atol=1e-12)


@dataclasses.dataclass
class Labelled:
    values: object
    shape: tuple = dataclasses.field(metadata={"static": True})


NEEDS_THE_NUMBER = {
    "range": lambda x: sum(x[i] for i in range(x.shape[0])),
    "len": lambda x: x / len(x),
    "branch": lambda x: x + 1 if x.shape[0] > 4 else x - 1,
    "parity": lambda x: x.reshape(-1, 2).sum(1) if x.shape[0] % 2 == 0 else x,
    "math": lambda x: x * math.sqrt(x.shape[0]) + int(x.shape[0] * 0.8),
    "numpy": lambda x: x * np.sqrt(x.shape[0]) + np.linspace(0, 1, x.shape[0]),
    "table": lambda x: x * {4: 10, 6: 20}.get(x.shape[0], 1) + (x.shape in {(3,)}),
    "text": lambda x: x * len(f"{x.shape[0]:b}"),
    "caught": lambda x: x * (np.asarray([0] * x.shape[0]).size),
    "static data": lambda x: Labelled(x, x.shape),
    "callback": lambda x: (lambda n: tracejit.pure_callback(lambda s: s * n, x[0], x[0]))(x.shape[0]),
    "sort": tnp.sort,
}


@pytest.mark.parametrize("name", NEEDS_THE_NUMBER)
def test_python_that_needs_the_number_stays_right(name):
    f = jit(NEEDS_THE_NUMBER[name], dynamic_shapes={0: "n"})
    for n in 6, 3, 4, 6, 5:
        x = tnp.asarray(normal(n))
        tracejit.tree.map(assert_allclose, f(x), NEEDS_THE_NUMBER[name](x))


def test_a_comparison_compiles_once_for_each_side_and_is_logged(caplog):
    def f(x, y):
        if x.shape[0] > 10:
            return x * len(y)
        return -x

    f = jit(f, dynamic_shapes={"x": "n", "y": "m"})
    with tracejit.log_compiles():
        for n in 20, 11, 10, 2, 500:
            assert f(np.ones(n), np.ones(3))[0] == (3 if n > 10 else -1)
    assert compilations(f) == 2
    log = [" ".join(message.split()) for message in caplog.messages]
    for fact, line in ("while n >= 11", "if x.shape[0] > 10:"), ("to m == 3", "return x * len(y)"):
        assert any(fact in message and message.endswith(line) for message in log)


def test_sizes_that_must_be_equal_become_one():
    f = jit(lambda x, y: x[1:] + y, dynamic_shapes={"x": "n", "y": "m"})
    for n in 5, 9, 40:
        assert_array_equal(f(np.ones(n), np.ones(n - 1)), np.full(n - 1, 2))
    assert compilations(f) == 1
    with pytest.raises(ValueError, match=r"cannot broadcast the shapes \(4,\) and \(3,\)"):
        f(np.ones(5), np.ones(3))


def test_specifications():
    shapes = {"batch": {"x": "(b, ...)", "y": "b", "z": None}, 1: "2*b + 1, _", "scale": "..., b"}
    total = lambda batch, more, *, scale: sum(x.sum() for x in tracejit.tree.leaves([batch, more, scale]))
    f = jit(total, dynamic_shapes=shapes)
    for b in 2, 7:
        batch = {"x": np.ones((b, 2, 2)), "y": [np.ones(b)] * 2, "z": np.ones(3)}
        assert f(batch, more=np.ones((2 * b + 1, 2)), scale=np.ones((1, b))) == 11 * b + 5
    assert compilations(f) == 1


@pytest.mark.parametrize(
    ("shapes", "wording"),
    [
        (
            {"x": "n, 3", "y": "n"},
            r"axis 0 of the argument y the size n, but .* 5, and n is 4, from axis 0 of .* x",
        ),
        ({"x": "n, 2"}, "axis 1 of the argument x the size 2, but it has the size 3"),
        ({"y": "2*n"}, r"axis 0 of the argument y the size 2\*n, but it has the size 5"),
        ({"x": "n"}, r"the argument x the shape 'n', but it has the shape \(4, 3\)"),
        ({"x": ["n", "n"]}, "does not fit"),
        ({"y": "n + m"}, "does not determine n"),
        ({"z": "n"}, "names the argument 'z'"),
        ({2: "n"}, "names the argument 2"),
        ({"x": "n,, 3"}, "cannot read"),
        ({"x": "n / 2, 3"}, "cannot read 'n / 2'"),
        ({"x": 1.5}, "must hold shapes"),
        ("always", "must be 'auto', or a dict"),
    ],
)
def test_a_broken_specification(shapes, wording):
    with pytest.raises((TypeError, ValueError), match=wording):
        jit(lambda x, y: x, dynamic_shapes=shapes)(np.ones((4, 3)), np.ones(5))


def test_a_broken_specification_after_good_calls():
    f = jit(lambda x, y: x.sum() + y.sum(), dynamic_shapes={"x": "n", "y": "n"})
    for n in 3, 4, 5:
        assert f(np.ones(n), np.ones(n)) == 2 * n
    with pytest.raises(ValueError, match="axis 0 of the argument y"):
        f(np.ones(3), np.ones(4))
    assert f(np.ones(3, np.int8), np.ones(3, np.int8)) == 6


def test_auto_follows_the_axes_that_change():
    f = jit(lambda x, y: (x * y[:, None]).sum(0), dynamic_shapes="auto")
    counts = []
    for n, m in (4, 4), (5, 4), (9, 4), (4, 4), (6, 7), (3, 2), (30, 30):
        assert_array_equal(f(np.ones((n, m)), np.ones(n)), np.full(m, n))
        counts.append(compilations(f))
    assert counts == [1, 2, 2, 2, 3, 3, 3]


def test_the_warning_gives_the_argument():
    f = jit(lambda w, batch: w + batch["x"].sum() + batch["y"].sum())
    with pytest.warns(PerformanceWarning) as caught:
        for n in range(2, 12):
            f(np.ones(3), {"x": np.ones((n, 4)), "y": np.ones(n)})
    assert "dynamic_shapes={'batch': {'x': 'n, 4', 'y': 'n'}} to jit" in str(caught[0].message)


def test_bits_depend_on_neither_the_order_of_calls_nor_threads():
    values = [normal(n, 8).astype(np.float32) for n in (3, 100, 70_000)]
    results = []
    for order, threads in (1, 1), (-1, 3):
        with tracejit.config.override(num_threads=threads):
            f = jit(lambda x: (x.sum(0), x.sum(), x.T @ x), dynamic_shapes={0: "n, 8"})
            results.append([f(x) for x in values[::order]][::order])
    tracejit.tree.map(assert_array_equal, *results)


def test_long_sums_are_accurate():
    def sums(x):
        by_loop = grad(lambda w: lax.scan(lambda c, row: (c + w * row, None), 0 * w, x)[0])(x[0])
        by_index = tnp.zeros(2, x.dtype).at[(x < 0) * 1].add(x)[0]
        return x.sum(), tnp.stack([x, x]).sum(1)[0], x @ tnp.ones_like(x), by_loop, by_index

    f = jit(sums, dynamic_shapes={0: "n"})
    for n in 3, 2_000_000:
        assert_allclose(f(np.full(n, 0.1, np.float32)), [n * 0.1] * 5, rtol=1e-5)


def test_an_index_error_has_the_size_of_its_call():
    f = jit(lambda x, i: x[i], dynamic_shapes={"x": "n"})
    assert f(np.arange(9), 7) == 7
    with pytest.raises(IndexError, match="index 7 is out of bounds for axis 0 with size 5"):
        f(np.arange(5), 7)
    assert compilations(f) == 1


def test_state_donation_and_freshness():
    seen, settings = tracejit.shared(0), {"scale": 2.0}

    def step(x):
        seen.set_value(seen.get_value() + x.shape[0])
        squares = tracejit.new_ref(x)
        squares[1:] *= settings["scale"]
        return squares[...]

    f = jit(step, donate_argnums=0, dynamic_shapes={"x": "n"})
    for n, settings["scale"] in (5, 2.0), (40_000, 2.0), (40_000, 3.0), (7, 3.0):
        x = tnp.ones(n) + 0
        assert_array_equal(f(x), [1] + [settings["scale"]] * (n - 1))
        assert x.is_deleted()
    assert (seen.get_value(), compilations(f)) == (80_012, 2)


def test_under_other_transforms_and_modes():
    f = jit(lambda x: (x**2).mean(), dynamic_shapes={"x": "n"})
    outer = jit(grad(f), dynamic_shapes={0: "m"})
    for n in 3, 8:
        for slopes in grad(f)(normal(n)), outer(normal(n)):
            assert_allclose(slopes, 2 * normal(n) / n)
        assert_allclose(vmap(f)(normal(2, n)), (normal(2, n) ** 2).mean(1))
        for mode in tracejit.debug_nans(), tracejit.config.override(device="gpu-sim"):
            with mode:
                assert_allclose(f(normal(n)), (normal(n) ** 2).mean())
    assert compilations(outer) == 1


def test_a_size_that_escapes_raises():
    kept = []
    jit(lambda x: kept.append(x.shape[0]), dynamic_shapes={"x": "n"})(np.ones(3))
    with pytest.raises(errors.UnexpectedTracerError, match="dynamic size n"):
        range(kept[0])


def test_the_disk_cache_keeps_what_was_assumed(tmp_path):
    make = lambda: jit(
        lambda x, i: tnp.exp(x[i:5]).cumsum() @ x[i:5], static_argnums=1, dynamic_shapes={0: "n"}
    )
    expected = lambda x, i: np.exp(x[i:5]).cumsum() @ x[i:5]
    with tracejit.config.override(cache_dir=str(tmp_path)):
        for n in 9, 3:
            assert_allclose(make()(normal(n), 0), expected(normal(n), 0))
        with mock.patch.object(pipeline, "compile_program", side_effect=AssertionError):
            for n in 4, 20:
                assert_allclose(make()(normal(n), 0), expected(normal(n), 0))


def test_a_type_that_dies_in_the_users_code_fixes_no_size():
    traced = []

    @tracejit.jit(dynamic_shapes={"x": "n"})
    def f(x):
        traced.append(x.ndim)
        as_library(lambda: ArrayType((x.shape[0], 7), x.dtype))()
        return x + 1

    assert [f(np.ones(n)).shape for n in (5, 6)] == [(5,), (6,)]
    assert len(traced) == 1


def test_eval_shape_takes_symbolic_sizes():
    x = tracejit.ShapeDtypeStruct(tracejit.export.symbolic_shape("b, 2*n + 1"), np.float32)
    traces = []
    found = tracejit.eval_shape(
        lambda x: traces.append(x) or (x.ravel(), tnp.outer(x[0], x[0, 1:]).ravel()), x
    )
    assert ([repr(y.shape) for y in found], len(traces)) == (["(b + 2*b*n,)", "(2*n + 4*n*n,)"], 1)
    assert repr(tracejit.eval_shape(lambda y: y[None], found[0]).shape) == "(1, b + 2*b*n)"
    assert repr(tracejit.eval_shape(lambda x: tnp.zeros(len(x) + 2), x).shape) == "(b + 2,)"


def test_auto_compiles_only_at_the_second_call():
    f = jit(lambda x: (x.reshape(-1), x.sum()), dynamic_shapes="auto")
    x = normal(5, 3).copy()
    with mock.patch.object(compilation, "code_for", wraps=compilation.code_for) as compiled:
        flat, total = f(x)
        x[:] = 0
        assert_allclose(flat, normal(5, 3).ravel())
        assert_allclose(total, normal(5, 3).sum())
        assert compiled.call_count == 0
        for n in 6, 5, 9:
            assert_allclose(f(normal(n, 3))[1], normal(n, 3).sum())
        assert compiled.call_count == 1


def test_auto_stores_the_scores_of_short_attention_only():
    attend = lambda x: tracejit.nn.softmax(x @ x.T / 4) @ x
    f = jit(attend, dynamic_shapes="auto")
    counts = []
    for n in 20, 30, 256, 257, 700, 40:
        assert_allclose(f(normal(n, 8)), attend(normal(n, 8)), atol=1e-5)
        counts.append(compilations(f))
    assert counts == [1, 2, 2, 3, 3, 3]
