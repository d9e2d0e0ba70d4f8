"""Wide accesses to bytes, rows that are held in registers, and column sums that join them."""

import math
import re

import ml_dtypes
import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from benchmarks.gpu.workloads import WORKLOADS, shapes
from benchmarks.workloads import layer_norm
from tracejit import grad, jit, lax, nn
from tracejit.gpu_nvptx.codegen import schedules
from tracejit.gpu_nvptx.codegen.rows import column_sums


def draw(shape, dtype):
    rng = np.random.default_rng(shape)
    if np.dtype(dtype).kind in "biu":
        return rng.integers(0, 2 if dtype == "bool" else 256, shape).astype(dtype)
    return rng.standard_normal(shape).astype(dtype)


def as_on_the_cpu(function, *operands, tolerance=0):
    results = tracejit.tree.leaves(jit(function)(*operands))
    with tracejit.default_device("cpu"):
        expected = tracejit.tree.leaves(jit(function)(*operands))
    for got, value in zip(map(np.asarray, results), map(np.asarray, expected), strict=True):
        assert got.dtype == value.dtype
        got, value = got.astype(float), value.astype(float)
        np.testing.assert_allclose(got, value, rtol=0, atol=tolerance * abs(value).max())


def narrow_accesses(ptx):
    return re.findall(r"\b(?:ld|st)\.global\S*\.[bsu](?:8|16)\b", ptx)


@pytest.mark.parametrize(
    ("function", "dtypes"),
    [
        (lambda x: x > 0, ["float32"]),
        (lambda mask, x: tnp.where(mask, x, 0), ["bool", ml_dtypes.bfloat16]),
        (lambda mask, other: mask ^ ~other, ["bool", "bool"]),
        (lambda x, y: tnp.maximum(x * y - 3, x >> 2), ["int8", "int8"]),
        (lambda x: x.astype("float16") / 255, ["uint8"]),
        (lambda mask: (mask.sum(1), mask.all(1), (~mask).any(1)), ["bool"]),
        (lambda x: (x.max(1), x.sum(1, dtype=x.dtype)), ["int8"]),
        (lambda mask, x: nn.softmax(tnp.where(mask, x, -np.inf)) > 0, ["bool", "float32"]),
    ],
)
def test_masks_bytes_and_halves_move_in_words(gpu, function, dtypes):
    as_on_the_cpu(function, *[draw((5, 1024), dtype)[:: 1 - 2 * n] for n, dtype in enumerate(dtypes)])
    assert all(access.startswith("st") for access in narrow_accesses(gpu.ptx))
    assert len(narrow_accesses(gpu.ptx)) <= 2  # a reduction's results


def test_halves_are_converted_by_the_hardware(gpu):
    as_on_the_cpu(lambda x: x * x + 1, draw((64,), "float16"))
    assert "cvt.f32.f16" in gpu.ptx


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_bytes_in_wide_lanes_wrap_as_bytes(gpu, dtype):
    def run(x, y):
        other = lax.bitcast_convert_type(x, "uint8" if dtype == "int8" else "int8")
        return [-x + y < x, x << (y & 15), ~x >> 1, lax.clz(x), lax.population_count(x), abs(x), other > 9]

    x, y = draw((2, 1037), dtype)
    as_on_the_cpu(run, x, y)
    as_on_the_cpu(lambda x, y: (x // y, (x[1:] * np.float32(0.4)).astype(dtype)), x, y)


@pytest.mark.parametrize(
    ("shape", "dtype", "tolerance"),
    [((352, 100), "float32", 1e-5), ((48, 770), "float64", 1e-13), ((4, 128, 72), ml_dtypes.bfloat16, 2e-2)],
)
def test_column_sums_join_the_kernel_of_the_rows(gpu, monkeypatch, shape, dtype, tolerance):
    monkeypatch.setattr(column_sums, "_LEAST_MERGED", 1)
    monkeypatch.setattr("tracejit.gpu_nvptx.codegen.division._RUN", 8)
    gradient = grad(lambda x, gain, bias, w: (layer_norm(tracejit, x, gain, bias) * w).sum(), (0, 1, 2))
    x, w = draw((2, *shape), dtype)
    operands = x, *draw((2, shape[-1]), dtype), w
    as_on_the_cpu(gradient, *operands, tolerance=tolerance)
    kernels = tracejit.explain(gradient, *operands, target="sm_90").kernels
    assert sum(any(buffer.size == x.size for buffer in kernel.operands) for kernel in kernels) == 1


@pytest.mark.parametrize("shape", [(13, 100), (2, 11, 770)])
def test_a_group_takes_several_rows_that_share_a_gain(gpu, monkeypatch, shape):
    monkeypatch.setattr(schedules, "_MANY_ROWS", 2)
    monkeypatch.setattr(schedules, "_MANY_ELEMENTS", 64)
    x, (gain, bias) = draw(shape, "float32"), draw((2, shape[-1]), "float32")
    as_on_the_cpu(lambda *xs: layer_norm(tracejit, *xs), x, gain, bias, tolerance=1e-6)
    as_on_the_cpu(lambda x, bias: x + bias, x, bias)


@pytest.mark.parametrize("name", [name for name, build in WORKLOADS.items() if build.ceiling == "copy"])
def test_the_benchmarks_memory_bound_kernels_move_little_more_than_they_must(name):
    """Sectors are counted as if there were no cache, so a second read of anything shows."""
    function, inputs = WORKLOADS[name](tracejit)
    operands = shapes(tracejit, inputs)
    arrays = tracejit.tree.leaves((operands, tracejit.eval_shape(function, *operands)))
    least = sum(math.prod(x.shape) * x.dtype.itemsize for x in arrays)
    costs = tracejit.explain(function, *operands, target="sm_90").costs(blocks=1)
    assert least <= sum(x.bytes_moved for x in costs) <= 1.25 * least
