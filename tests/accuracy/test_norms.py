"""Norms and statistics over the whole range of each dtype. Homogeneity gives the reference."""

import ml_dtypes
import numpy as np
import pytest

import tracejit.numpy as tnp
from tracejit import default_device, explain, grad, hessian, jit, nn, optim, vmap
from tracejit.nn import functional

norm = tnp.linalg.norm
DATA = np.array([[3, -4, 1], [0.5, 2, -6], [1, 0.25, 5]])

# Each row: the degree of homogeneity, and a function of a NumPy-like module and a matrix.
HOMOGENEOUS = [
    *((1, lambda m, x, p=p: m.linalg.norm(x, p, 1)) for p in (2, 1, 3, 40, 0.5, -2)),
    (1, lambda m, x: m.linalg.norm(x)),
    (1, lambda m, x: m.linalg.vector_norm(x, axis=(1, 0), ord=4)),
    (1, lambda m, x: m.std(x, 0, ddof=1)),
    (1, lambda m, x: m.nanstd(x)),
    (1, lambda m, x: m.average(x, 0, abs(x))),
    (0, lambda m, x: m.corrcoef(x)),
    (0, lambda m, x: m.linalg.cond(x, "fro")),
]


def scales_of(dtype):
    top = ml_dtypes.finfo(dtype).maxexp
    return 2.0 ** np.array([5 - top, -top * 9 // 16, -top // 2, 0, top // 2, top * 9 // 16, top - 5])


def assert_close(got, expected, dtype, roundings=12):
    got = np.asarray(got)
    assert got.dtype == ml_dtypes.finfo(dtype).dtype
    tolerance = roundings * float(ml_dtypes.finfo(dtype).eps)
    np.testing.assert_allclose(got.astype(float), expected, tolerance, tolerance * np.abs(expected).max())


@pytest.mark.parametrize(
    ("dtype", "way"),
    [(dtype, "eager") for dtype in ("float16", ml_dtypes.bfloat16, "float32", "float64")]
    + [("float32", "cpu"), ("float64", "cpu"), ("float32", "gpu-sim")],
)
def test_values_at_every_scale(dtype, way):
    rows = HOMOGENEOUS[::3] if way == "gpu-sim" else HOMOGENEOUS
    everything = lambda x: [f(tnp, x) for _, f in rows]
    run = everything if way == "eager" else jit(everything)
    for scale in scales_of(dtype):
        with default_device("cpu" if way == "eager" else way):
            results = run(tnp.asarray((DATA * scale).astype(dtype)))
        for (degree, f), got in zip(rows, results):
            assert_close(got, f(np, DATA) * scale**degree, dtype)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_norms(dtype):
    scales = scales_of(dtype)
    for f in (vmap(norm), jit(vmap(norm))):
        for got, scale in zip(f(np.outer(scales, [3j, 2.4 - 3.2j]).astype(dtype)), scales):
            assert_close(got, 5 * scale, dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("p", [2, 3])
def test_derivatives_at_every_scale(dtype, p):
    x, scales = DATA[0], scales_of(dtype)[1:-1]
    size = np.linalg.norm(x, p)
    slope = np.sign(x) * abs(x / size) ** (p - 1)
    curvature = (p - 1) / size * (np.diag(abs(x / size) ** (p - 2)) - np.outer(slope, slope))
    f = lambda x: norm(x, p)
    results = jit(vmap(lambda x: (grad(f)(x), hessian(f)(x))))(np.outer(scales, x).astype(dtype))
    for first, second, scale in zip(*results, scales):
        assert_close(first, slope, dtype)
        assert_close(second, curvature / scale, dtype)


@pytest.mark.parametrize("way", [lambda f: f, jit])
def test_directions_of_huge_and_tiny_vectors(way):
    @way
    def directions(x):
        clip = optim.clip_by_global_norm(1.0)
        return (
            functional.normalize(x, eps=0),
            functional.cosine_similarity(x, x[:, ::-1], eps=0),
            functional.pairwise_distance(x / 2, 0 * x, eps=0),
            tnp.stack(clip.update(list(x[0] / 4), clip.init(None))[0]),
            functional.cosine_embedding_loss(x, x[:, ::-1], tnp.ones(1)),
        )

    for scale in (1e-30, 1e20, 8e37):
        unit, cosine, distance, clipped, loss = directions(tnp.asarray([[3 * scale, 4 * scale]]))
        assert_close(unit, [[0.6, 0.8]], "float32")
        assert_close(cosine, [0.96], "float32")
        assert_close(distance, [2.5 * scale], "float32")
        assert_close(clipped, np.array([0.6, 0.8]) * min(1, 1.25 * scale), "float32")
        assert_close(1 - loss, 0.96 * (scale > 1), "float32")


@pytest.mark.parametrize(("dtype", "way"), [("float32", lambda f: f), ("float32", jit), ("float64", jit)])
def test_normalization_at_every_scale(dtype, way):
    def layers(x):
        return (
            functional.layer_norm(x, 3, eps=0),
            functional.rms_norm(x, 3, eps=0),
            functional.batch_norm(x, None, None, training=True, eps=0),
            nn.standardize(x, epsilon=0, where=DATA != 1),
        )

    def rescaled(x, square):
        return x / np.sqrt(square)

    def reference(x):
        rows, columns = x - x.mean(1, keepdims=True), x - x.mean(0)
        some = {"axis": 1, "keepdims": True, "where": DATA != 1}
        return (
            rescaled(rows, x.var(1, keepdims=True)),
            rescaled(x, (x * x).mean(1, keepdims=True)),
            rescaled(columns, x.var(0)),
            rescaled(x - x.mean(**some), x.var(**some)),
        )

    total = lambda results: sum((y * DATA.T.astype(dtype)).sum() for y in results)
    run = way(lambda x: (layers(x), grad(lambda x: total(layers(x)))(x)))
    steps = np.eye(9).reshape(9, 3, 3) * 1e-5
    slope = (
        np.reshape([total(reference(DATA + h)) - total(reference(DATA - h)) for h in steps], (3, 3)) / 2e-5
    )
    for scale in scales_of(dtype)[1:-1]:
        values, gradient = run(tnp.asarray((DATA * scale).astype(dtype)))
        for got, expected in zip(values, reference(DATA)):
            assert_close(got, expected, dtype)
        np.testing.assert_allclose(gradient * scale, slope, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [4, 16])
def test_short_and_long_rows_at_every_exponent(dtype, length):
    info = np.finfo(dtype)
    sizes = np.append(np.ldexp(1.3, np.arange(info.minexp, info.maxexp - 3)), [0, info.smallest_subnormal])
    x = np.outer(sizes, np.ones(length)).astype(dtype)
    both = lambda x: (norm(x, axis=1), functional.rms_norm(x, length, eps=0.25)[:, 0])
    for lengths, normalized in (both(x), jit(both)(x)):
        np.testing.assert_allclose(lengths, x[:, 0] * length**0.5, 4 * info.eps)
        np.testing.assert_allclose(normalized, x[:, 0] / np.hypot(x[:, 0], 0.5), 4 * info.eps)


def test_a_local_response_whose_divisor_overflows():
    got = functional.local_response_norm(np.float32([[[1e30]]]), 1, alpha=1.0)
    assert_close(got, 1e-15, "float32")


def test_a_variance_whose_sum_of_squares_overflows():
    x = np.float32([1e19, -1e19] * 50)
    for f in (tnp.var, jit(tnp.var), lambda x: tnp.cov(x, bias=True)):
        assert_close(f(x), 1e38, "float32")


@pytest.mark.parametrize(
    ("f", "curvature"),
    [
        (lambda x: norm(x) ** 2, 2 * np.eye(3)),
        (lambda x: 0.5 * norm(x) * norm(x), np.eye(3)),
        (lambda x: tnp.exp(-((norm(x, keepdims=True)[0] / 2) ** 2)), -np.eye(3) / 2),
        (lambda x: (vmap(norm)(tnp.stack([x, 2 * x])) ** 2).sum(), 10 * np.eye(3)),
        (lambda x: tnp.std(x) ** 2, 2 / 3 * (np.eye(3) - 1 / 3)),
        (lambda x: norm(x) ** 3 + norm(x, 3) ** 3, np.zeros((3, 3))),
    ],
)
def test_smooth_functions_of_a_norm_at_zero(f, curvature):
    both = lambda x: (grad(f)(x), hessian(f)(x))
    for first, second in (both(tnp.zeros(3)), jit(both)(tnp.zeros(3))):
        np.testing.assert_array_equal(first, 0)
        np.testing.assert_allclose(second, curvature, 1e-6)


def test_the_square_of_a_scaled_norm_stays_in_range():
    assert_close(jit(lambda x: (norm(x) / 1e30) ** 2)(np.float32([3e30, 4e30])), 25, "float32")


def test_distances_between_all_pairs_have_a_gradient():
    total = lambda x: norm(x[:, None] - x, axis=-1).sum()
    assert_close(grad(total)(np.float32([[0, 0], [3, 4]])), [[-1.2, -1.6], [1.2, 1.6]], "float32")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_norms_of_rows_are_one_kernel(dtype):
    x = np.ones((64, 256), dtype)
    assert len(explain(lambda x, y: norm(x - y, axis=1), x, x).kernels) == 1
