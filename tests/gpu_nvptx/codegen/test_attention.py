"""The attention kernels against the plain definitions, and the shape of their code."""

import re

import numpy as np
import pytest

import tracejit
from tests.gpu_nvptx.assembler import CAPABILITIES, assemble, needs_ptxas
from tracejit import ShapeDtypeStruct, jit, lax, vjp
from tracejit.gpu_nvptx.codegen.attention import _Attention
from tracejit.kernels.ir.expression import FALSE
from tracejit.primitives.fused import attention as declared
from tracejit.primitives.fused.attention import attend, attention
from tracejit.trace.arrays.conversion import copy_from_numpy


def operands(batch, queries, keys, key_size, value_size, dtype=np.float32):
    rng = np.random.default_rng([queries, keys, key_size, value_size])
    shapes = (queries, key_size), (keys, key_size), (keys, value_size), (queries, value_size)
    return [rng.standard_normal(batch + shape).astype(dtype) for shape in shapes]


def both_ways(**params):
    def run(q, k, v, cotangent, bias, mask):
        results = attention(q, k, v, bias, mask, **params)
        return [*results, *declared.attention_backward(q, k, v, bias, mask, *results, cotangent, **params)]

    return run


def compare(gpu, arrays, bias=None, mask=None, causal=None, fill=-np.inf):
    dtype, ones = arrays[0].dtype, (1,) * arrays[0].ndim
    run = both_ways(scale=arrays[0].shape[-1] ** -0.5, causal=causal, fill=fill)
    given = [*arrays, None if bias is None else bias.astype(dtype), mask]

    def with_literals(*args):
        defaults = tracejit.numpy.zeros(ones, dtype), tracejit.numpy.ones(ones, bool)
        return run(*args[:4], *[default if x is None else x for x, default in zip(args[4:], defaults)])

    results = jit(with_literals)(*given)
    assert gpu.calls["launch"] == 3 and not re.search(r"\b(atom|red)\.", gpu.ptx)
    with tracejit.default_device("cpu"):
        plain = with_literals(*[x if x is None else copy_from_numpy(x) for x in given])
    tolerance = 200 * np.finfo(dtype).eps
    for name, got, expected in zip(["result", "peak", "total", "dq", "dk", "dv"], results, plain):
        np.testing.assert_allclose(got, expected, tolerance, tolerance, err_msg=name, strict=True)
    return list(map(np.asarray, results))


@pytest.mark.parametrize(
    ("sizes", "dtype", "causal"),
    [
        (((2,), 128, 128, 64, 64), np.float32, 0),
        (((), 70, 131, 5, 19), np.float32, 61),
        (((2, 1), 67, 45, 18, 7), np.float64, None),
        (((), 1, 70, 1, 1), np.float32, 10**12),
        (((), 20, 30, 140, 262), np.float32, None),
        (((), 20, 30, 130, 6), np.float64, 3),
    ],
    ids=["whole tiles", "ragged", "float64", "one query", "long values", "long keys"],
)
@pytest.mark.sweep
def test_values_and_gradients(gpu, sizes, dtype, causal):
    compare(gpu, operands(*sizes, dtype), causal=causal)


@pytest.mark.parametrize(
    ("bias", "mask"),
    [((2, 3, 66, 70), (2, 1, 1, 70)), ((1, 3, 1, 70), (1, 1, 66, 70)), ((2, 1, 66, 1), (1, 3, 1, 1))],
)
def test_bias_and_mask_are_stretched(gpu, bias, mask):
    rng = np.random.default_rng(0)
    shown = rng.permutation(np.arange(np.prod(mask)) % 3 > 0).reshape(mask)
    compare(gpu, operands((2, 3), 66, 70, 4, 4), rng.standard_normal(bias), shown, fill=-1e9)


@pytest.mark.parametrize(
    ("fill", "masked"), [(-np.inf, False), (-1e38, False), (-3.0, False), (-np.inf, True), (-1e9, True)]
)
def test_hidden_keys_count_for_queries_that_see_nothing_higher(gpu, fill, masked):
    hiding = {"mask": np.tri(70, 140, -3, bool)} if masked else {"causal": -3}
    result, *_, by_v = compare(gpu, operands((), 70, 140, 4, 4), fill=fill, **hiding)
    assert np.isfinite(result[3:]).all()
    assert np.isnan(by_v).all() if fill == -np.inf else by_v[-1].all()


def test_nan_and_infinity_spread_as_in_the_definition(gpu):
    q, k, v, cotangent = operands((4,), 70, 140, 4, 4)
    bias = np.zeros((4, 70, 140))
    q[0, 5, 1], k[1, 20, 0], bias[2, 9, 3], bias[3, 66, :64] = np.nan, np.nan, np.inf, -np.inf
    result = compare(gpu, [q, k, v, cotangent], bias, causal=0)[0]
    assert np.isnan(result).any(-1).sum(-1).tolist() == [1, 50, 1, 0]


@pytest.mark.parametrize("hiding", [{"causal": 0}, {"mask": np.tri(130, 140, dtype=bool)[None]}])
def test_nan_spreads_from_hidden_tiles(gpu, hiding):
    q, k, v, cotangent = operands((4,), 130, 140, 4, 5)
    v[0, -1, 2], k[1, -1, 3], cotangent[2, 0, 4], q[3, 0, 0] = np.nan, np.nan, np.nan, np.nan
    result, _, _, by_q, by_k, by_v = compare(gpu, [q, k, v, cotangent], **hiding)
    assert np.isnan([*result[0, :, 2], *by_q[1, :, 3], *by_v[2, :, 4], *by_k[3, :, 0]]).all()


def test_a_nan_key_under_a_bias_of_minus_infinity(gpu):
    q, k, v, cotangent = operands((), 130, 140, 4, 4)
    k[-1] = np.nan
    assert np.isnan(compare(gpu, [q, k, v, cotangent], np.where(np.tri(130, 140), 0, -np.inf))[0]).all()


@pytest.mark.parametrize(
    "hiding", [{"causal": 0}, {"causal": 0, "fill": -1e9}, {"mask": np.tri(128, dtype=bool)}]
)
def test_hidden_tiles_are_skipped(gpu, hiding, monkeypatch):
    """With the search for NaN switched off, only a tile that is multiplied spreads its NaN."""
    monkeypatch.setattr(_Attention, "_has_nonfinite", lambda *args: FALSE)
    q, k, v, cotangent = operands((3,), 128, 128, 4, 4)
    v[0, -1], k[1, -1], cotangent[2, 0] = np.nan, np.nan, np.nan

    @jit
    def run(q, k, v, cotangent, mask):
        result, pull_back = vjp(lambda *xs: attend(*xs, scale=0.5, **{**hiding, "mask": mask}), q, k, v)
        return result, *pull_back(cotangent)

    mask = hiding["mask"][None] if "mask" in hiding else None
    result, by_q, _, by_v = map(np.asarray, run(q, k, v, cotangent, mask))
    assert gpu.calls["launch"] == 3
    assert np.isfinite([result[0, :64], by_q[1, :64], by_v[2, 64:]]).all()
    assert np.isnan([result[0, 64:], by_q[1, 64:], by_v[2, :64]]).all()


@pytest.mark.parametrize("length", [4, 20])
def test_in_a_loop_with_a_constant_operand(gpu, length):
    def one(q):
        ones, shown = tracejit.numpy.ones(q.shape, q.dtype), tracejit.numpy.ones((1, 1), bool)
        return attention(q, ones, q, ones[:1, :1], shown, scale=1.0, causal=0, fill=-np.inf)[0]

    q = operands((3,), length, length, 4, 4)[0]
    means = q.cumsum(1) / np.arange(1, length + 1)[:, None]
    np.testing.assert_allclose(jit(lambda q: lax.map(one, q))(q), means, atol=1e-6)


def explained(length, size, dtype, target="sm_90", masked=False):
    def run(q, k, v, cotangent, bias, mask):
        options = {"bias": bias, "mask": mask, "fill": -1e9} if masked else {}
        result, pull_back = vjp(lambda *xs: attend(*xs, scale=0.1, causal=0, **options), q, k, v)
        return result, pull_back(cotangent)

    x, scores = ShapeDtypeStruct((8, length, size), dtype), (8, length, length)
    return tracejit.explain(
        run, x, x, x, x, ShapeDtypeStruct(scores, dtype), ShapeDtypeStruct(scores, bool), target=target
    )


@pytest.mark.parametrize("length", [1024, 1 << 20])
def test_memory_is_linear_in_the_length(length):
    """Four results, and three numbers for each query."""
    assert 0 <= explained(length, 16, np.float32).peak_bytes - 8 * length * (4 * 16 + 3) * 4 <= 1024


def test_explain_lists_the_attention_kernels_with_their_lines():
    kernels = explained(1024, 16, np.float32).kernels
    assert [kernel.operations for kernel in kernels] == [("attention",), ("attention_backward",)]
    assert all("attend(" in repr(kernel) for kernel in kernels)


@needs_ptxas
@pytest.mark.parametrize(
    ("length", "size", "dtype", "masked", "capability"),
    [
        (1001, 255, np.float32, True, CAPABILITIES[1]),
        (1001, 128, np.float64, True, CAPABILITIES[0]),
    ],
)
@pytest.mark.sweep
def test_no_registers_are_spilled(length, size, dtype, masked, capability):
    ptx = explained(length, size, dtype, f"sm_{capability}", masked).assembly
    assert re.findall(r"(\d+) bytes spill stores", assemble(ptx, "--verbose")) == ["0"] * 3
    assert ".local" not in ptx
