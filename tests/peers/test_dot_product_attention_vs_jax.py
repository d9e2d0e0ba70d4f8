"""`nn.dot_product_attention` against JAX's, over its options."""

import jax
import numpy as np
import pytest

import tracejit
from tests.numpy.tables import lines, normal

Q, K, V = normal(2, 4, 4, 3, dtype=np.float32), *normal(2, 2, 5, 2, 3, dtype=np.float32)
BIAS = normal(4, 4, 5, dtype=np.float32)
MASK = (normal(2, 1, 4, 5) > 0) & (np.arange(4) != 1)[:, None]
CALLS = """
    q, k, v; q[0], k[0], v[0], bias, scale=0.3; q[:, :, :2], k, v, is_causal=True; q, k, v, bias[0], mask
    q, k, v, mask=mask, is_causal=True, return_residual=True; q, k, v, local_window_size=1
    q[0], k[0], v[0], bias, local_window_size=(2, 0), return_residual=True, implementation='xla'
    q, k, v, query_seq_lengths=lengths, key_value_seq_lengths=lengths[::-1] - 2, return_residual=True
    q, k, v, key_value_seq_lengths=lengths, is_causal=True, local_window_size=(1, 3)
"""


def outcome(library, call):
    def total(q, k, v, bias):
        given = {"q": q, "k": k, "v": v, "bias": bias, "mask": MASK, "lengths": np.array([2, 4], np.int32)}
        results = library.tree.leaves(eval(f"nn.dot_product_attention({call})", {"nn": library.nn, **given}))
        return (results[0] ** 2).sum() + results[-1].max(), results

    return library.tree.leaves(library.jit(library.grad(total, (0, 1, 2, 3), has_aux=True))(Q, K, V, BIAS))


@pytest.mark.parametrize("call", lines(CALLS))
def test_values_and_gradients(call):
    for got, expected in zip(outcome(tracejit, call), outcome(jax, call), strict=True):
        np.testing.assert_allclose(np.asarray(got), np.asarray(expected), 1e-5, 1e-5, strict=True)
