"""The radix sort: its order, its stability, and how many kernels it takes."""

import ml_dtypes
import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import jit, lax
from tracejit.gpu_nvptx.codegen.sorting import passes
from tracejit.runtime.devices import SIMULATOR


def keys(shape, dtype):
    """Any bits, with repeats, and for floats both zeros, both infinities and NaNs of both signs."""
    rng, dtype = np.random.default_rng(shape), np.dtype(dtype)
    pool = np.frombuffer(rng.bytes(700 * dtype.itemsize), dtype)
    if dtype.kind == "b":
        pool = np.array([False, True])
    elif dtype.kind not in "iu":
        pool = np.append(pool, np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan] * 20).astype(dtype))
    return rng.choice(pool, shape)


def stable_order(x):
    with np.errstate(invalid="ignore"):
        return np.argsort(x.astype(np.float32) if x.dtype == ml_dtypes.bfloat16 else x, stable=True)


def same_bits(got, expected):
    got = np.asarray(got)
    assert got.dtype == expected.dtype
    np.testing.assert_array_equal(got.view(f"u{got.itemsize}"), expected.view(f"u{got.itemsize}"))


def check_with_payload(x, payload_dtype):
    payload = keys(x.shape[::-1], payload_dtype).reshape(x.shape)
    for got, operand in zip(jit(lambda *xs: lax.sort(xs, num_keys=1))(x, payload), (x, payload), strict=True):
        same_bits(got, np.take_along_axis(operand, stable_order(x), -1))


@pytest.mark.parametrize(
    ("shape", "dtype", "payload"),
    [
        ((3, 257), "float32", "float64"),
        ((2, 2, 300), "int64", "bool"),
        ((400,), "float64", "int8"),
        ((2, 4096), ml_dtypes.bfloat16, "int32"),
    ],
)
def test_a_row_that_fits_a_tile_is_one_kernel(gpu, shape, dtype, payload):
    check_with_payload(keys(shape, dtype), payload)
    assert gpu.calls["launch"] == 1


@pytest.mark.parametrize(
    ("shape", "dtype", "payload"),
    [((4097,), "float16", "int64"), ((2, 9001), "bool", "float32"), ((26_000,), "int8", "uint16")],
)
def test_long_rows_take_two_kernels_for_each_byte(gpu, shape, dtype, payload):
    check_with_payload(keys(shape, dtype), payload)
    assert gpu.calls["launch"] == 2 * np.dtype(dtype).itemsize


def test_chunks_of_several_tiles_in_blocks_that_run_backward(gpu, monkeypatch):
    monkeypatch.setattr(passes, "_ITEMS", 1)
    monkeypatch.setattr(passes, "_COUNTS_IN_FLIGHT", 2)
    launch = gpu.driver.launch

    def backward(one):
        for block in reversed(range(one.blocks)):
            monkeypatch.setattr(gpu.driver, "only_blocks", range(block, block + 1))
            launch(one)

    if gpu.device == SIMULATOR:
        monkeypatch.setattr(gpu.driver, "launch", backward)
    x = keys((2900,), "float32")
    same_bits(jit(tnp.sort)(x), x[stable_order(x)])


def test_several_keys_constant_operands_and_top_k(gpu):
    first, second = keys((2, 300), "int8") // 64, keys((2, 300), "uint8")

    def run(first, second):
        constant = lax.sort((tnp.zeros_like(first), second), num_keys=1)[1]
        return tnp.lexsort((second, first)), constant, lax.top_k(second, 100)[1]

    order, unmoved, top = jit(run)(first, second)
    np.testing.assert_array_equal(order, np.lexsort((second, first)))
    np.testing.assert_array_equal(unmoved, second)
    np.testing.assert_array_equal(top, stable_order(~second)[:, :100])


def test_rows_of_a_dynamic_length(gpu):
    sort = jit(tnp.sort, dynamic_shapes={0: "m, n"})
    for shape in [(2, 5000), (3, 300)]:
        x = keys(shape, "int8")
        same_bits(sort(x), np.sort(x))
    assert gpu.calls["load"] == 1


@pytest.mark.parametrize(
    ("function", "dtype", "count"),
    [(tnp.sort, "float32", 8), (tnp.sort, "float64", 16), (tnp.argsort, "int32", 10)],
)
def test_16_million_values_take_at_most_16_kernels(function, dtype, count):
    explanation = tracejit.explain(function, tracejit.ShapeDtypeStruct((1 << 24,), dtype), target="sm_90")
    (launches,) = explanation._lowered.layout.steps
    assert len(launches.kernels) == count
