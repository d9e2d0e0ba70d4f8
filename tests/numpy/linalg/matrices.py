"""Test matrices, and tables of expressions on them."""

import numpy as np
import pytest

import tracejit
from tests.numpy.tables import evaluate, lines, oracle


def random(*shape, dtype=np.float64, seed=0):
    real, imaginary = np.random.default_rng([seed, *shape]).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def adjoint(x):
    return x.swapaxes(-1, -2).conj()


def operands(n, dtype=np.float64, stack=()):
    """`a` needs pivoting but is well conditioned, and `p` is positive definite."""
    a = random(*stack, n, n, dtype=dtype) + 3 * n**0.5 * np.roll(np.eye(n, dtype=dtype), 1, 0)
    arrays = {"a": a, "p": a @ adjoint(a) / n, "v": random(n, dtype=dtype)}
    shapes = {"b": (n, 2), "tall": (n + 1, n), "wide": (n, n + 1)}
    return arrays | {name: random(*stack, *shape, dtype=dtype) for name, shape in shapes.items()}


def assert_close(got, expected, label=""):
    """Equal types, and values within some roundings of the largest."""
    got, expected = tracejit.tree.leaves(got), tracejit.tree.leaves(expected)
    assert len(got) == len(expected), label
    for x, y in zip(map(np.asarray, got), map(np.asarray, expected)):
        assert (x.shape, x.dtype) == (y.shape, y.dtype), label
        error = 200 * np.finfo(x.dtype).eps if x.dtype.kind in "fc" else 0
        scale = np.abs(y[np.isfinite(y)]).max(initial=1)
        np.testing.assert_allclose(x * 1, y * 1, 0, error * scale, err_msg=label)


def check(table, arrays, way="jit", **modules):
    """Check expressions against NumPy. `ours => theirs` gives the oracle an expression of its own."""
    rows = [row.replace("la.", "np.linalg.").split(" => ") for row in lines(table)]
    with tracejit.default_device("gpu-sim" if way == "gpu" else "cpu"):
        results = evaluate([row[0].replace("sl.", SCIPY) for row in rows], arrays, way != "eager")
    for row, got in zip(rows, results):
        assert_close(got, oracle(row[-1], arrays, **modules), row[0])


SCIPY = "__import__('tracejit').scipy.linalg."


def cases(*rows):
    return pytest.mark.parametrize(("way", "n", "dtype", "stack"), rows, ids=str)


every_lowering = cases(
    ("eager", 1, "float64", ()),
    ("eager", 4, "complex64", (2,)),
    ("jit", 3, "float32", (9,)),
    ("jit", 2, "complex128", ()),
    ("jit", 10, "float64", ()),
    ("jit", 9, "complex64", (2, 1)),
    ("gpu", 2, "float64", (3,)),
)
