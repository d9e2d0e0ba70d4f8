"""The libraries' long sums are as accurate as blocked summation, and half precision is summed in float32."""

import ml_dtypes
import numpy as np
import pytest

from tests.numpy.tables import BFLOAT16, evaluate, lines

SUMS = lines("""
    x.cumsum()[-1]; x.reshape(-1, 2).mean(0); x.mean(where=x > 0); np.nanmean(x); np.average(x, weights=x)
    np.trapezoid(x); np.trace(np.broadcast_to(x[:1024], (1024, 1024))); np.correlate(x, x); x[3:] @ x[3:]
    x[: len(x) // 8] @ x.reshape(-1, 8); np.einsum('i,i,i', x, x, x); np.cov(x.at[::2].multiply(-1))
    nn.functional.avg_pool1d(x[None], len(x)); nn.functional.adaptive_avg_pool1d(x[None], 3)
""")


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "dtype, length, roundings", [(np.float32, 2**20, 100), (np.float16, 2**17, 1), (BFLOAT16, 2**14, 1)]
)
def test_sums_of_equal_terms(dtype, length, roundings, compiled):
    x = np.full(length, 0.1, dtype)
    exact = evaluate(SUMS, {"x": x.astype(float)})
    for text, got, expected in zip(SUMS, evaluate(SUMS, {"x": x}, compiled), exact):
        tolerance = roundings * float(ml_dtypes.finfo(dtype).eps)
        assert got.dtype == dtype, text
        np.testing.assert_allclose(got.astype(np.float64), expected, tolerance, err_msg=text)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.int32])
@pytest.mark.parametrize(
    "batch, rows, length, columns", [(2, 3, 5003, 4), (1, 70, 9000, 64), (0, 1, 5000, 1)]
)
def test_an_eager_product_in_blocks_has_every_term(dtype, batch, rows, length, columns):
    rng = np.random.default_rng(0)
    x, y = (rng.integers(-3, 4, (batch, length, n)).astype(dtype) for n in (rows, columns))
    (product,) = evaluate(["x.mT @ y"], {"x": x, "y": y})
    np.testing.assert_array_equal(product, x.swapaxes(1, 2) @ y, strict=True)
