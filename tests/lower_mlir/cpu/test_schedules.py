"""What no schedule may change: accuracy, and the bits at every number of threads."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import jit, nn

LONG_SUMS = [
    ((20_000_003,), 0),
    ((3_000_001, 3), 0),
    ((400_000, 40), 0),
    ((2, 5_000_000), 1),
    ((2, 500_000, 17), 1),
    ((1500, 5, 1500), (0, 2)),
    ((20_000, 700), None),
]


@pytest.mark.parametrize(("shape", "axis"), LONG_SUMS)
def test_long_sums_are_as_accurate_as_blocked_ones(shape, axis):
    """Adding 0.1 in order, a million times, is 1% off in float32."""
    x = np.full(shape, 0.1, np.float32)
    np.testing.assert_allclose(jit(lambda x: x.sum(axis))(x), x.sum(axis, np.float64), rtol=1e-5)


def test_long_matmuls_and_running_sums_are_accurate():
    x = np.full((9, 300_000), 0.1, np.float32)
    gram, row, running = jit(lambda x: (x @ x.T, x @ x[0], tnp.cumsum(x[0])))(x)
    np.testing.assert_allclose(gram, 3000, rtol=2e-5)
    np.testing.assert_allclose(row, 3000, rtol=1e-5)
    np.testing.assert_allclose(running, np.cumsum(x[0], dtype=np.float64), rtol=1e-6)


@pytest.mark.parametrize("dtype", [tnp.float16, tnp.bfloat16])
def test_half_precision_accumulates_in_float32(dtype):
    x = tnp.ones((16, 4096), dtype)
    for result in jit(lambda x: (x.sum(1), x @ x.T, tnp.cumsum(x, 1)[:, -1]))(x):
        assert result.dtype == dtype
        assert (np.asarray(result, np.float32) == 4096).all()


def test_results_do_not_depend_on_the_number_of_threads():
    rng = np.random.default_rng(0)
    x, w, rows = (
        rng.standard_normal((1201, 1303), np.float32),
        rng.standard_normal((1303, 77), np.float32),
        rng.integers(0, 50, 1201),
    )

    def everything(x, w, rows):
        return x.sum(), x.sum(0), x.var(1), nn.softmax(x), tnp.tanh(x @ w), x[0] @ w, x[:50].at[rows].add(x)

    runs = []
    for threads in (1, 2, 3, 7, 7):
        with tracejit.config.override(num_threads=threads):
            runs.append([np.asarray(y).tobytes() for y in jit(everything)(x, w, rows)])
    assert all(run == runs[0] for run in runs)


@pytest.mark.parametrize("bits", [128, 256, 512])
def test_every_length_of_tail(bits):
    xs = [np.arange(3 * n, dtype=np.float32).reshape(3, n) - 7 for n in (*range(5, 36), 63, 65, 127)]
    with tracejit.config.override(vector_bits=bits):
        results = jit(lambda xs: [(x[::-1, ::-1] * 2, x.sum(1), (-abs(x) - 1).max(1)) for x in xs])(xs)
    for x, (doubled, total, largest) in zip(xs, results):
        np.testing.assert_array_equal(doubled, x[::-1, ::-1] * 2)
        np.testing.assert_array_equal(total, x.sum(1))
        np.testing.assert_array_equal(largest, (-abs(x) - 1).max(1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize(
    ("rows", "contraction", "columns"),
    [(2, 300, 64), (13, 1031, 17), (97, 5, 101), (530, 2100, 9), (7, 77, 1300)],
)
def test_matmuls_in_every_layout(rows, contraction, columns, dtype):
    rng = np.random.default_rng(0)
    a, b = (
        rng.integers(-4, 5, shape).astype(dtype) for shape in [(rows, contraction), (contraction, columns)]
    )

    def layouts(a, b, at, bt):
        return (
            a @ b,
            at.T @ b,
            a @ bt.T,
            (bt @ at).T + 1 - 1,
            a[:, ::-1] @ b[::-1],
            a.astype(np.int8).astype(dtype) @ b,
        )

    for result in jit(layouts)(a, b, a.T.copy(), b.T.copy()):
        np.testing.assert_array_equal(result, a.astype(float) @ b)


def test_an_epilogues_short_sum_is_separate_from_the_matmuls_own_loops():
    rng = np.random.default_rng(0)
    a, b, c = (
        rng.integers(-4, 5, shape).astype(float)
        for shape in [(40, 2, 7, 2), (2, 7, 2, 30), (40, 30, 2, 5, 2)]
    )

    def function(a, b, c):
        return tnp.einsum("iabc,cbaj->ij", a, b) + c[:, :, :, 0].sum((2, 3))

    np.testing.assert_array_equal(jit(function)(a, b, c), function(a, b, c))


def test_a_short_reduction_of_a_matmul_that_is_broadcast_back():
    a, b = np.arange(400.0).reshape(20, 20) % 7, np.arange(300.0).reshape(20, 5, 3) % 5

    def function(a, b):
        matmul = tnp.tensordot(a, b, 1)
        return matmul - matmul.max(-1, keepdims=True)

    np.testing.assert_array_equal(jit(function)(a, b), function(a, b))


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("shape", [(1, 16, 16), (3, 37, 131), (2, 200, 65), (5, 3, 300)])
def test_transposes_and_short_last_axes(shape, dtype):
    x = np.arange(np.prod(shape), dtype=dtype).reshape(shape)

    def function(x):
        transposed = x.transpose(0, 2, 1)
        return transposed + 1, x.T * 2, transposed * transposed[:, ::-1, ::-1], tnp.stack([x, -x, x + 1], -1)

    for got, expected in zip(jit(function)(x), function(x)):
        np.testing.assert_array_equal(got, expected)


def test_all_pairs_read_a_transposed_copy():
    a, b = (np.random.default_rng(0).integers(-9, 9, (n, 21)).astype(np.float32) for n in (301, 403))

    def distances(a, b):
        return ((a[:, None] - b) ** 2).sum(-1)

    np.testing.assert_array_equal(jit(distances)(a, b), distances(a, b))
    assert tracejit.explain(distances, a, b).peak_bytes >= 4 * 301 * 403 + b.nbytes


def test_a_tails_padding_lanes_cannot_divide_by_zero():
    x = np.arange(100, 111)
    np.testing.assert_array_equal(jit(lambda x: x // (11 - tnp.arange(11)))(x), x // (11 - np.arange(11)))


@pytest.mark.parametrize(("copies", "device"), [(19, "cpu"), (100_000, "cpu"), (19, "gpu-sim")])
def test_a_total_whose_row_sums_are_the_same_along_its_first_axis(copies, device):
    x = np.random.default_rng(0).random((40, 12), np.float32)
    with tracejit.default_device(device):
        total = tracejit.jit(lambda x: tnp.broadcast_to(tnp.sin(x), (copies, 40, 12)).sum())(x)
    np.testing.assert_allclose(total, copies * np.sin(x.astype(float)).sum(), rtol=2e-6)
