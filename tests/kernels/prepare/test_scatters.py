"""Scatters sum accurately, and cost what their updates do."""

import math

import ml_dtypes
import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import grad, jit, lax, ops, vmap
from tracejit.kernels.ir import index
from tracejit.kernels.ir.ops import ADD
from tracejit.kernels.ir.steps import Buffer, Kernel, Store, StoreMode, load, reduce
from tracejit.lower_mlir.cpu.scheduling.tasks import schedule
from tracejit.runtime.native.target import current_target
from tracejit.trace.dtypes import FLOAT64

DTYPES = [np.dtype(x) for x in (ml_dtypes.bfloat16, "float16", "float32", "float64", "complex128")]


def eagerly_and_compiled(function, *args):
    return [np.asarray(f(*map(tnp.asarray, args))) for f in (function, jit(function))]


@pytest.mark.parametrize(
    "function",
    [
        lambda i, w: tnp.bincount(i, w, length=3),
        lambda i, w: ops.segment_sum(w, i, 3),
        lambda i, w: tnp.histogram(i.astype("float32"), 3, (0, 3), w)[0],
        lambda i, w: grad(lambda x: x[i] @ w)(tnp.ones(3)),
    ],
)
def test_four_million_tenths(function):
    for got in eagerly_and_compiled(function, np.zeros(1 << 22, np.int32), np.full(1 << 22, 0.1, np.float32)):
        np.testing.assert_allclose(got, [419_430.4, 0, 0], rtol=2e-7)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(7,), (400_000,), (3000, 16), (7, 16)], ids=str)
def test_crowded_lone_and_dropped_indices(dtype, shape):
    rng, count = np.random.default_rng(0), 30_000
    indices = rng.choice([0, 5, 5, shape[0] + 2], count)
    indices[:50] = rng.integers(0, shape[0], 50)
    values = np.full((count, *shape[1:]), 0.1, dtype)
    x = rng.standard_normal(shape).astype(dtype)
    counts = np.bincount(indices, minlength=shape[0])[: shape[0]].reshape(-1, *[1] * (len(shape) - 1))
    expected = x.astype(complex) + counts * complex(values.flat[0])
    for got in eagerly_and_compiled(lambda x, i, v: x.at[i].add(v, mode="drop"), x, indices, values):
        assert got.dtype == dtype
        tolerance = float(ml_dtypes.finfo(dtype).eps)
        np.testing.assert_allclose(got.astype(complex), expected, rtol=2 * tolerance, atol=tolerance)
        untouched = counts.ravel() == 0
        np.testing.assert_array_equal(got[untouched], x[untouched])


@pytest.mark.parametrize("dtype", DTYPES[1:4], ids=str)
@pytest.mark.parametrize("size", [9, 200_000])
def test_windows_that_overlap(dtype, size):
    starts = np.arange(6000) % 2
    loss = lambda x, starts: (vmap(lambda n: lax.dynamic_slice(x, (n,), (3,)))(starts) * 0.1).sum()
    for got in eagerly_and_compiled(grad(loss), np.ones(size, dtype), starts):
        expected = np.array([1, 2, 2, 1, 0]) * 3000 * float(dtype.type(0.1))
        np.testing.assert_allclose(got[:5], expected, rtol=2 * np.finfo(dtype).eps)


@pytest.mark.parametrize("size", [6, 100_000])
def test_a_compensated_sum_keeps_infinities_and_zeros(size):
    rows = [[np.inf, 1], [np.inf, -np.inf], [-0.0, -0.0], [1e306, 1e306], [1e-300, 3e-300], [1e17, 1]]
    values, indices = np.repeat(rows, 300, axis=1).ravel(), np.repeat(np.arange(6), 600)
    expected = [np.inf, np.nan, -0.0, np.inf, math.fsum([1e-300, 3e-300] * 300), 3e19 + 300]
    for got in eagerly_and_compiled(lambda x, i, v: x.at[i].add(v), np.full(size, -0.0), indices, values):
        np.testing.assert_allclose(got[:6], expected, rtol=3e-16)
        assert np.signbit(got[2])


@pytest.mark.parametrize("method", ["multiply", "max", "min"])
@pytest.mark.parametrize("size", [4, 5000])
def test_other_updates_in_half_precision(method, size):
    x, indices, values = np.full(size, 1.5), np.array([1, 3, 1, 1]), np.array([300, -2, 300, 1 / 1024])
    expected = x.copy()
    {"multiply": np.multiply, "max": np.maximum, "min": np.minimum}[method].at(expected, indices, values)
    update = lambda x, i, v: getattr(x.at[i], method)(v)
    for got in eagerly_and_compiled(update, x.astype("float16"), indices, values.astype("float16")):
        np.testing.assert_array_equal(got, expected.astype("float16"))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_bits_do_not_depend_on_threads(dtype):
    rng = np.random.default_rng(1)
    indices, values = rng.zipf(1.5, 40_000) % 2000, rng.standard_normal((40_000, 64)).astype(dtype)
    results = []
    for threads in (1, 3):
        with tracejit.config.override(num_threads=threads):
            results.append(np.asarray(jit(lambda i, v: ops.segment_sum(v, i, 2000))(indices, values)))
    np.testing.assert_array_equal(*results)


def test_updates_stay_in_order_beside_a_reduction_that_ignores_their_position():
    position, column, term = index.axis(0, 64), index.axis(1, 2), index.axis(2, 3)
    total = reduce(ADD, (term,), load(Buffer(6, FLOAT64), index.flatten([column, term], (2, 3))))
    value = load(Buffer(64, FLOAT64), position) + total
    store = Store(Buffer(2, FLOAT64), column, value, (position, column), StoreMode.UPDATE, ADD)
    rows = schedule(Kernel((store,), ordered=(position,)), current_target()).rows
    assert rows.axes[:1] == (position,) and rows.vector is not position


def test_scatters_at_the_same_indices_count_them_once():
    def layers(x, targets):
        for _ in range(3):
            x = tnp.tanh(ops.segment_sum(tnp.concatenate([x, x]), targets, len(x)))
        return x

    x, targets = np.ones((400, 32), np.float32), np.arange(800) % 400 * (np.arange(800) < 500)
    assert str(tracejit.explain(layers, x, targets).plan).count("update add= 1 ") == 1
    np.testing.assert_allclose(*eagerly_and_compiled(layers, x, targets), rtol=1e-6)
