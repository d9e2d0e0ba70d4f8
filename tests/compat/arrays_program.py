"""The dtypes and the refusals of single functions of JAX's libraries. It passes on JAX too."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import fft, linalg, signal, special
from numpy.testing import assert_array_equal, assert_raises


def check(result, value, dtype, weak=False):
    assert_array_equal(result, np.asarray(value, dtype), strict=True)
    assert result.weak_type == weak


small, half, one = jnp.int8([1, 2, 5]), jnp.float16([1, 2, 3]), jnp.asarray(1.0)

check(jnp.array([one, 2]), [1, 2], "float32")
check(jnp.asarray(np.arange(2), copy=False), [0, 1], "int32")
check(jnp.ldexp(one, 2), 4, "float32")
check(jnp.spacing(-half[1]), 2.0**-10, "float16")
check(jnp.var(half, ddof=3), np.nan, "float16")
check(jnp.unwrap(jnp.int16([0, 3, 6]), period=4), [0, -1, -2], "int16")
check(jax.nn.hard_tanh(small), [1, 1, 1], "int8")
check(jax.nn.one_hot([1], 2), [[0, 1]], "float32")
check(special.erf(x=jnp.zeros(())), 0, "float32")
check(signal.convolve(small * 20, small[2:]), [100, 200, 500], "float32")
check(fft.dct(half[:1]), [2], "float32")
check(linalg.toeplitz(one[None]), [[1]], "float32")
check(jnp.nan_to_num(one), 1, "float32")
with jax.enable_x64(True):
    check(jnp.linspace(jnp.int32(0), 2, 3), [0, 1, 2], "float32")
    check(jnp.linspace(0, 2, 3), [0, 1, 2], "float64")
assert jnp.float_ is jnp.float64
assert jnp.stack([small, small]).tobytes("F") == bytes([1, 1, 2, 2, 5, 5])

# Counts and positions.
check(jnp.bincount(small - 2, small), [3, 0, 0, 5], "int8")
check(jnp.unravel_index(small, (2, 3))[1], [1, 2, 2], "int8")
check(jnp.ravel_multi_index((small, small), (6, 6)), [7, 14, 35], "int8")
for result, value in zip(jnp.histogram(half, 2), ([1, 2], [1, 2, 3])):
    check(result, value, "float16")
check(jnp.histogram(half.astype("float32"), 2, weights=half)[0], [1, 5], "float32")
check(jnp.histogram2d(half, half, 1)[0], [[3]], "int32")
check(jnp.histogramdd(small[:, None], 2, weights=small)[0], [3, 5], "float32")
check(jnp.histogram_bin_edges(half, 1), [1, 3], "float16")

# Likely mistakes.
assert 2 in small
assert_raises(ValueError, lambda: small in small)
assert_raises(ValueError, jnp.cumulative_sum, one)
assert_raises(ValueError, jnp.std, small * 1j, dtype="float32")
assert_raises(IndexError, jnp.take, small[:0], small)
jax.config.update("jax_check_static_indices", True)
assert_raises(IndexError, lambda: small[None, 3])
assert_raises(IndexError, jax.jit(lambda x: x.at[-4].get()), small)
assert small[-3] == 1 and small[jnp.asarray(3)] == small.at[3].get(mode="clip") == 5
jax.config.update("jax_check_static_indices", False)
assert small[3] == 5

print("passed")
