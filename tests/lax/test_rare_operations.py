"""Operations that JAX cannot run on a CPU, or has only there, against values made with NumPy."""

import numpy as np
import pytest

import tracejit
from tests.numpy.tables import assert_same, every_way, normal, refuses
from tracejit import lax, nn
from tracejit.scipy import special

X, SCALES = normal(2, 3, 4, dtype=np.float32), normal(2, 3, 2, dtype=np.float32)


def exchange(x):
    """Member 0 keeps its first row and sends its other two. Member 1 sends its last, and keeps none."""
    tables = np.array([[[0, 1], [2, 0]], [[1, 2], [1, 0]], [[0, 1], [2, 0]], [[1, 1], [2, 0]]])
    send = lambda x, *vectors: lax.ragged_all_to_all(x, 0 * x - 1, *vectors, axis_name="i")
    return tracejit.vmap(send, axis_name="i")(x, *tables)


@every_way
def test_values_and_gradients(compiled):
    def run(x, scales):
        slope = tracejit.grad(lambda y: nn.scaled_matmul(y, x, scales, scales[..., :1]).sum())(x)
        sent = tracejit.grad(lambda x: exchange(x).sum())(x)[..., 0]
        return [
            nn.scaled_matmul(x, x, scales, scales[..., :1]),
            slope,
            exchange(x),
            sent,
        ]

    left, right, blank = X * SCALES.repeat(2, -1), X * SCALES[..., :1], np.full(4, -1, np.float32)
    expected = [
        left @ right.swapaxes(1, 2),
        right.sum(1, keepdims=True) * SCALES.repeat(2, -1),
        np.array([[X[0, 0], blank, X[1, 2]], [blank, X[0, 1], X[0, 2]]]),
        np.float32([[1, 1, 1], [0, 0, 1]]),
    ]
    with tracejit.default_device("gpu-sim" if compiled == "gpu-sim" else "cpu"):
        assert_same((tracejit.jit(run) if compiled else run)(X, SCALES), expected)


def test_legendre_slopes_at_the_ends_are_their_limits():
    at_ends, near = (np.asarray(special.lpmn(3, 4, np.array([-1, 1]) * z)[1]) for z in (1.0, 1 - 1e-15))
    np.testing.assert_allclose(at_ends.clip(-1e3, 1e3), near.clip(-1e3, 1e3), atol=1e-4)


def test_errors():
    table = """
    lax.linalg.qdwh(x[0]) => ValueError no more columns
    lax.scaled_dot(x, x[0]) => TypeError dimension_numbers
    nn.scaled_matmul(x, x[0], x, x) => ValueError B, M, K
    nn.scaled_matmul(x, x, x[..., :3], x) => TypeError a divisor
    nn.scaled_dot_general(x, x, (1, 1)) => TypeError dimension_numbers
    """
    refuses(table, {"x": X})
    with pytest.raises(ValueError, match="ragged_all_to_all: expected four vectors"):
        tracejit.vmap(lambda x: lax.ragged_all_to_all(x, x, *[[0]] * 4, axis_name="i"), axis_name="i")(X)
