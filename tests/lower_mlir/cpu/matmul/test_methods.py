"""Pairs of small integers, tiles of dot products, triangles, and tasks for many threads."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import ShapeDtypeStruct, explain, jit, lax
from tracejit.lower_mlir.cpu import kernel_stages
from tracejit.lower_mlir.cpu.matmul.dots import DotMatmul
from tracejit.lower_mlir.cpu.matmul.plans import plan_matmul
from tracejit.trace.sizes.dims import evaluate


@pytest.fixture
def plans(monkeypatch):
    """The plans that are made during a test."""
    made = []

    def record(kernel, target):
        made.append(plan_matmul(kernel, target))
        return made[-1]

    monkeypatch.setattr(kernel_stages, "plan_matmul", record)
    with tracejit.config.override(cache_dir="off"):
        yield made


def integers(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [rng.integers(-3, 4, shape).astype(dtype) for shape in shapes]


def extremes(shape, dtype):
    limits, rng = np.iinfo(dtype), np.random.default_rng(1)
    x = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    x[0], x[-1], x[:, 0], x[:, -1] = limits.min, limits.max, limits.min, limits.max
    return x


def widening(dtype):
    return lambda a, b: a.astype(dtype) @ b.astype(dtype)


@pytest.mark.parametrize(
    ("left", "right", "result", "shape", "bits"),
    [
        ("int8", "int8", "int32", (37, 64, 50), 256),
        ("uint8", "int8", "int32", (37, 67, 50), 128),
        ("uint8", "uint8", "uint32", (13, 2101, 40), 512),
        ("int16", "int16", "int32", (20, 9, 33), 256),
        ("uint16", "int8", "int32", (20, 10, 33), 256),
        ("int8", "uint8", "int64", (20, 31, 33), 256),
        ("int16", "int16", "int64", (20, 10, 33), 256),
        ("int8", "int8", "int32", (900, 101, 3), 256),
        ("int8", "int8", "int32", (7, 9001, 9), 256),
        ("int8", "int8", "int8", (20, 31, 70), 256),
        ("uint16", "uint16", "uint16", (20, 31, 33), 256),
    ],
)
def test_small_integers_are_exact_at_their_limits(left, right, result, shape, bits):
    a, b = extremes(shape[:2], left), extremes(shape[1:], right)
    with tracejit.config.override(vector_bits=bits):
        np.testing.assert_array_equal(jit(widening(result))(a, b), widening(result)(a, b), strict=True)


def test_a_narrow_integer_result_is_tiled_without_pairs_too():
    a, b = extremes((20, 31), "int8"), extremes((31, 33), "int8")
    assert "matmul(" in str(explain(tnp.matmul, a, b).plan)
    assert "mla" in explain(tnp.matmul, a, b, target="arm64").assembly
    with tracejit.config.override(device="gpu-sim"):
        np.testing.assert_array_equal(jit(tnp.matmul)(a, b), a @ b, strict=True)


def test_small_integers_in_a_convolution_and_with_dynamic_sizes():
    def convolve(x, w):
        return lax.conv_general_dilated(x, w, (1, 1), "SAME", preferred_element_type="int32")

    x, w = integers((2, 3, 9, 20), (10, 3, 3, 3), dtype=np.int8)
    np.testing.assert_array_equal(jit(convolve)(x, w), convolve(x, w))
    dynamic = jit(widening("int32"), dynamic_shapes={"a": "m, k", "b": "k, 40"})
    for rows, length in (20, 33), (3, 2), (50, 2200), (9, 3):
        a, b = extremes((rows, length), "int8"), extremes((length, 40), "uint8")
        np.testing.assert_array_equal(dynamic(a, b), widening("int32")(a, b))


@pytest.mark.parametrize("target", ["avx2", "avx512"])
def test_small_integers_multiply_in_pairs(target):
    a = ShapeDtypeStruct((96, 96), np.int8)
    assembly = explain(widening("int32"), a, a, target=target).assembly
    assert "vpmaddwd" in assembly
    assert "vpmulld" not in assembly
    assert "vpdp" not in assembly  # neither target has VNNI


NARROW = {
    "three columns": (lambda a, b: tnp.maximum(a @ b, 0), (1501, 100), (100, 3)),
    "several tiles": (lambda a, b: a @ b.T + 1, (1003, 259), (7, 259)),
    "few rows": (lambda a, b: a @ b.T - a[:, :1], (2, 200), (1001, 200)),
    "batches": (lambda a, b: a @ b, (5, 301, 70), (5, 70, 2)),
    "converted": (lambda a, b: a.astype("bfloat16").astype("float32") @ b, (1500, 90), (90, 2)),
}


@pytest.mark.parametrize(
    ("name", "bits"), [(name, 256) for name in NARROW] + [("three columns", 128), ("several tiles", 512)]
)
def test_few_columns_are_dot_products(plans, name, bits):
    function, *shapes = NARROW[name]
    a, b = integers(*shapes)
    a[1, 0], a[-1, -1] = np.nan, np.inf  # beside the tails of other rows
    with tracejit.config.override(vector_bits=bits), np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(jit(function)(a, b), function(tnp.asarray(a), tnp.asarray(b)))
    assert [type(plan.matmul) for plan in plans] == [DotMatmul]


def test_dot_products_take_any_number_of_rows(plans):
    dynamic = jit(lambda a, b: a @ b, dynamic_shapes={"a": "n, 100"})
    for rows in 500, 2, 7:
        a, b = integers((rows, 100), (100, 3))
        np.testing.assert_array_equal(dynamic(a, b), a @ b)
    assert isinstance(plans[0].matmul, DotMatmul)


SYMMETRIC = {
    "in place": (lambda x: x.T @ x, (1100, 301), True),
    "with an epilogue": (lambda x: x @ x.T * 2 - x[:, :1], (203, 130), True),
    "in parts": (lambda x: x.T @ x, (4500, 50), True),
    "batches": (lambda x: x @ x.mT, (3, 70, 128), True),
    "other rows": (lambda x: x[1:] @ x[:-1].T, (70, 128), False),
    "not square": (lambda x: x[:60] @ x.T, (70, 128), False),
}


@pytest.mark.parametrize("name", SYMMETRIC)
def test_a_matrix_times_its_transpose_computes_one_triangle(plans, name):
    function, shape, is_symmetric = SYMMETRIC[name]
    (x,) = integers(shape)
    with tracejit.config.override(num_threads=3):
        np.testing.assert_array_equal(jit(function)(x), function(x))
    assert [plan.matmul.upper for plan in plans] == [is_symmetric]
    if name == "in place":
        assert plans[0].matmul.kernel.results[0] not in plans[0].scratch


def test_a_transposed_left_operand_is_not_packed_for_each_block_of_columns(plans):
    a = ShapeDtypeStruct((1024, 1024), np.float32)
    assert explain(lambda a, b: a.T @ b, a, a, target="avx2").mlir
    assert len(plans[0].before) == 1
    assert not plans[0].matmul.packer.group_rows
    assert plans[0].matmul.tiling.columns.size >= 64  # nor read again for every two tiles


@pytest.mark.parametrize(
    ("function", "specification", "shapes"),
    [
        (lambda a, b: a @ b, None, [(128, 784), (784, 512)]),
        (lambda a, b: a @ b, None, [(256, 512), (512, 3)]),
        (lambda a, b: a.T @ b, None, [(70_000, 6), (70_000, 8)]),
        (lambda a, b: a.T @ a, None, [(300, 200), (1,)]),
        (lambda a, b: a @ b, {"a": "n, 784"}, [(128, 784), (784, 512)]),
        (lambda a, b: a @ b, {"b": "200, n"}, [(128, 200), (200, 700)]),
        (lambda a, b: a.T @ b, {"a": "n, 6", "b": "n, 8"}, [(70_000, 6), (70_000, 8)]),
        (lambda a, b: a @ b, {"a": "n, 256, 64", "b": "n, 64, 256"}, [(2, 256, 64), (2, 64, 256)]),
    ],
)
def test_many_threads_have_tasks_and_give_the_same_bits(plans, function, specification, shapes):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape, np.float32) for shape in shapes)
    results = []
    for threads in 1, 16:
        with tracejit.config.override(num_threads=threads):
            results.append(jit(function, dynamic_shapes=specification)(a, b))
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], function(a.astype(float), b.astype(float)), atol=2e-3)
    size = len(a) if "a" in (specification or "a") else b.shape[1]
    tasks = evaluate(plans[-1].matmul.as_stage().tasks, lambda symbol: size)
    assert tasks / -(-tasks // 16) >= 12
