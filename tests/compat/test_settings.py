"""The two settings behind JAX's rules, without `install()`."""

import numpy as np

import tracejit.numpy as tnp
from tests.probes import raises
from tracejit import config, jit, typeof


def test_narrow_inputs():
    f = jit(lambda x, s: (x * s, s + 1))

    def kinds():
        return {tuple((str(y.dtype), y.weak_type) for y in f(np.ones(2), 0.5)) for _ in range(4)}

    wide = kinds()
    with config.override(narrow_inputs=True):
        assert kinds() == {(("float32", False), ("float32", True))}
        assert (typeof(1).dtype, typeof(1).weak_type, typeof(np.ones(2, ">i8")).dtype) == (
            np.int32,
            True,
            np.int32,
        )
        with raises(OverflowError, "2147483648", "int32"):
            f(np.ones(2), 2**31)
    assert kinds() == wide == {(("float64", False), ("float64", True))}


def test_bad_index():
    x, f = tnp.arange(3), jit(lambda x, i: (x[i], x.at[i].add(5)))
    with config.override(bad_index="clamp_or_drop"):
        assert [y.tolist() for y in f(x, 3)] == [2, [0, 1, 2]]
        with raises(IndexError, "0"):
            x[:0][0]
    with raises(IndexError, "3"):
        f(x, 3)
