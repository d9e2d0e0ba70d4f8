"""Attention on tensor cores, against float64 on the same operands, and its counted costs."""

import ml_dtypes
import numpy as np
import pytest

import tracejit
from tests.gpu_nvptx.assembler import needs_ptxas
from tests.gpu_nvptx.codegen.test_attention import both_ways, operands
from tests.gpu_nvptx.codegen.test_schedules import card, tensor_core_types  # noqa: F401
from tests.gpu_nvptx.codegen.test_tensor_core_matmuls import assert_efficient
from tracejit import ShapeDtypeStruct, jit, nn, vjp
from tracejit.trace.arrays.conversion import copy_from_numpy

F16, BF16 = np.float16, ml_dtypes.bfloat16


def compare(arrays, bias=None, mask=None, causal=None, fill=-np.inf, skipped=(), **options):
    """Each array is right to 4 roundings of its largest element, and has its NaN in the same places."""
    dtype, ones = arrays[0].dtype, (1,) * arrays[0].ndim
    params = {"scale": arrays[0].shape[-1] ** -0.5, "causal": causal, "fill": fill}
    arrays = [*arrays, np.zeros(ones, dtype) if bias is None else bias]

    def run(*args, **options):
        shown = tracejit.numpy.ones(ones, bool) if mask is None else tracejit.numpy.asarray(mask)
        return both_ways(**params, **options)(*args, shown)

    results = jit(lambda *args: run(*args, **options))(*arrays)
    with tracejit.default_device("cpu"):
        exact = list(map(np.asarray, run(*[copy_from_numpy(x.astype(float)) for x in arrays])))
    rounding = 2.0**-8 if dtype == BF16 else 2.0**-11
    for name, got, expected in zip(["result", "peak", "total", "dq", "dk", "dv"], results, exact):
        assert got.dtype == (np.float32 if name in ("peak", "total") else dtype)
        if name in skipped:
            continue
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(np.asarray(got, float), expected, 0, 4 * rounding * largest, err_msg=name)


@pytest.mark.parametrize(
    ("sizes", "dtype", "causal", "kind"),
    [
        (((2,), 130, 200, 16, 24), BF16, 3, "bf16"),
        (((), 70, 45, 104, 40), F16, None, "f16"),
        (((), 70, 70, 12, 20), np.float32, 0, "tf32"),
        (((), 40, 70, 6, 5), F16, 0, None),
    ],
    ids=["several tiles", "several parts", "tf32", "ragged heads"],
)
def test_values_and_gradients(gpu, sizes, dtype, causal, kind):
    compare(operands(*sizes, dtype), causal=causal, **({"tf32": True} if kind == "tf32" else {}))
    assert tensor_core_types(gpu.ptx) == (
        {kind} if kind and (kind == "f16" or gpu.capability >= 80) else set()
    )


def test_tiles_that_follow_skipped_ones(card):  # noqa: F811
    mask = np.kron([[1, 0, 0, 1], [0, 1, 0, 1]], np.ones((64, 64))).astype(bool)[:100, :250]
    bias = np.random.default_rng(0).standard_normal((1, 250), np.float32)
    compare(operands((), 100, 250, 8, 8, F16), bias, mask, fill=-1e9)
    assert tensor_core_types(card.ptx) == {"f16"} and ("cp.async" in card.ptx) == (card.capability >= 80)


def test_nan_spreads_from_hidden_tiles(gpu):
    q, k, v, cotangent = operands((4,), 130, 140, 8, 8, BF16)
    v[0, -1, 2], k[1, -1, 3], cotangent[2, 0, 4], q[3, 0, 0] = np.nan, np.nan, np.nan, np.nan
    compare([q, k, v, cotangent], causal=0)


def test_cotangents_of_scores_may_lie_outside_the_range_of_float16(gpu):
    """They overflow in the first matrix. In the second they vanish, as dq does, but dk must not."""
    q, k, v, cotangent = operands((2,), 40, 70, 8, 8)
    scales = 2.0 ** np.array([[-12, 12], [-12, -12], [11, -10], [11, -10]])[..., None, None]
    arrays = [(x * scale).astype(F16) for x, scale in zip((q, k, v, cotangent), scales)]
    for n in range(2):
        compare([x[n] for x in arrays], skipped=["dq"] * n)


def with_gradients(function, **options):
    def run(q, k, v, cotangent):
        result, pull_back = vjp(lambda *xs: function(*xs, is_causal=True, **options), q, k, v)
        return result, *pull_back(cotangent)

    return run


@needs_ptxas
@pytest.mark.parametrize(
    ("dtype", "size", "target"),
    [(BF16, 64, "sm_80"), (BF16, 128, "sm_90"), (F16, 64, "sm_90"), (F16, 128, "sm_80")],
)
@pytest.mark.sweep
def test_no_conflicts_no_spills_two_blocks_and_no_copies(dtype, size, target):
    x, run = (
        ShapeDtypeStruct((64, 128, size), dtype),
        with_gradients(nn.functional.scaled_dot_product_attention),
    )
    explanation = tracejit.explain(run, x, x, x, x, target=target)
    assert_efficient(costs := explanation.costs(blocks=1))
    assert len(costs) == 3 and tensor_core_types(explanation.assembly)
    assert explanation.temporary_bytes <= 3 * 4 * 64 * 128 + 1024


@pytest.mark.parametrize(("precision", "kinds"), [(None, set()), ("tensorfloat32", {"tf32"})])
def test_float32_keeps_its_precision_unless_told_otherwise(precision, kinds):
    x = ShapeDtypeStruct((1, 128, 2, 8), np.float32)
    with tracejit.default_matmul_precision(precision):
        ptx = tracejit.explain(nn.dot_product_attention, x, x, x, target="sm_80").assembly
    assert tensor_core_types(ptx) == kinds


@pytest.mark.parametrize("dtype", [BF16, np.float32])
def test_one_compilation_serves_every_length(gpu, dtype):
    run = with_gradients(nn.functional.scaled_dot_product_attention)
    compiled = jit(run, dynamic_shapes={0: "n, 8", 1: "m, 8", 2: "m, 8", 3: "n, 8"})
    for queries, keys in (130, 200), (70, 65):
        arrays = operands((), queries, keys, 8, 8, dtype)
        results = compiled(*arrays)
        with tracejit.default_device("cpu"):
            exact = list(map(np.asarray, run(*[x.astype(float) for x in arrays])))
        for got, expected in zip(results, exact, strict=True):
            tolerance = (2.0**-6 if dtype == BF16 else 1e-5) * np.abs(expected).max()
            np.testing.assert_allclose(np.asarray(got, float), expected, 0, tolerance)
    assert len(gpu.modules) == 1 and gpu.modules[0].count(".entry") == 3
