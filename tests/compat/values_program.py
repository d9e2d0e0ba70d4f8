"""JAX's values and dtypes where tracejit's own are others, eagerly and jitted. It passes on JAX too."""

import dataclasses
import operator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def check(function, *args, value=None, dtype=None, weak=False):
    for run in function, jax.jit(function):
        result = run(*args)
        if value is not None:
            np.testing.assert_array_equal(result, np.asarray(value, result.dtype))
        if dtype is not None:
            assert (result.dtype, result.weak_type) == (dtype, weak), (result.dtype, result.weak_type)


# Python numbers are rounded to 32 bits before a function that jumps.
check(lambda: jnp.nextafter(1.0, 0.0), value=0.99999994, dtype="float32", weak=True)
check(lambda: lax.nextafter(1.0, 0.0), value=0.99999994)
check(lambda x: jnp.nextafter(x, 0.0), jnp.int32(1), value=0.99999994)
check(lambda: jnp.spacing(1.0), value=2.0**-23)
check(lambda: jnp.floor(1 - 1e-12), value=1)
check(lambda: jnp.equal(0.1, 0.1 + 1e-12), value=True)
check(lambda: lax.bitcast_convert_type(1.0, jnp.int32), value=0x3F800000)
check(lambda: lax.shift_right_logical(-1, 28), value=15)
check(lambda: lax.population_count(-1), value=32)

# NumPy's functions convert an array, and its operators defer to one.
wide, narrow = np.array([1e8 + 1]), jnp.float32(1e8)
for function, operation, ours in (np.subtract, operator.sub, 0), (np.greater, operator.gt, False):
    assert (type(function(wide, narrow)), function(wide, narrow)[0]) == (np.ndarray, 1)
    check(lambda x, operation=operation: operation(wide, x), narrow, value=[ours])
total = wide
total -= narrow
assert (total.tolist(), wide[0]) == ([0], 1e8 + 1)
counts = jnp.arange(1, 4)
for name in (
    "sum",
    "prod",
    "mean",
    "std",
    "var",
    "max",
    "min",
    "any",
    "all",
    "cumsum",
    "argmax",
    "ptp",
    "round",
):
    np.testing.assert_allclose(getattr(np, name)(counts), getattr(np, name)([1, 2, 3]), 1e-6)
assert np.sum(counts, keepdims=True).dtype == np.int32
assert np.clip(np.reshape(counts, (3, 1)), 2, 2).tolist() == [[2]] * 3
assert np.concatenate([np.sort(counts), np.take(counts, [0])]).tolist() == [1, 2, 3, 1]

check(operator.truediv, counts, counts, dtype="float32")
for reduction in jnp.sum, jnp.mean, jnp.max, jnp.linalg.norm, jax.nn.logsumexp, lambda x: x.prod():
    check(reduction, jnp.full(3, 1.5), dtype="float32")
check(jnp.cumsum, jnp.int8([100, 100]), value=[100, -56], dtype="int8")
check(lambda x: x.cumprod(dtype=int), jnp.int8([100, 100]), value=[100, 10000], dtype="int32")
check(lambda x: jnp.histogram(x, 2)[0], counts, value=[1, 2], dtype="float32")
check(jnp.convolve, jnp.int8([100]), jnp.int8([100]), value=[10000], dtype="float32")
check(jnp.left_shift, jnp.array(True), jnp.array(True), value=2, dtype="int32")
check(lax.select, jnp.uint8([0, 1, 2]), counts, -counts, value=[-1, 2, 3])

# A read by an array of indices clamps, and only its transpose drops. One by a scalar is a slice.
x, outside = jnp.arange(3.0), jnp.array([0, 7, -7])
for read, slope in [
    (lambda x, i: x[np.array([0, 7, -7])], [1, 0, 0]),
    (lambda x, i: x[i], [1, 0, 0]),
    (lambda x, i: jax.vmap(lambda j: x[j[None]])(i), [1, 0, 0]),
    (lambda x, i: x.at[i].get(mode="clip"), [2, 0, 1]),
    (lambda x, i: x[i[1]], [0, 0, 1]),
]:
    check(jax.grad(lambda x, i, read=read: read(x, i).sum()), x, outside, value=slope)
check(lambda x: jax.jvp(lambda x: x[outside], (x,), (x + 1,))[1], x, value=[1, 3, 1])
check(jax.hessian(lambda x: (x[outside] ** 2).sum()), x, value=np.diag([2, 0, 0]))

with jax.enable_x64(True):
    for seed, words in (2**32 + 7, [1, 7]), (-1, [2**32 - 1] * 2), (np.int32(-1), [0, 2**32 - 1]):
        check(lambda seed: jax.random.key_data(jax.random.key(seed)), seed, value=words)
    for function in jnp.sqrt, jnp.mean, lambda x: x / 2, lambda x: x / x:
        check(function, counts, dtype="float32")
        check(function, jnp.arange(1, 4), dtype="float64")
    check(lambda x: x * 0.5, counts, dtype="float64", weak=True)
    check(lambda x: jnp.clip(x, max=2.1), counts, value=[1, 2, 2.1])
    check(lambda x: lax.cond(x[0] > 0, lambda: 0.1, lambda: 0.2), counts, dtype="float64", weak=True)
    check(jnp.rint, jnp.int32(2**24 + 1), value=2**24 + 1, dtype="float64")
    check(jnp.searchsorted, counts, 2, dtype="int32")


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Wrapped:
    value: jax.Array

    def __jax_array__(self):
        return self.value


class Foreign:
    def __array_ufunc__(self, ufunc, method, *inputs):
        return "ufunc"

    def __radd__(self, other):
        return "reflected"


for function in (
    jnp.asarray,
    jnp.abs,
    lambda w: jnp.stack([w, w])[0],
    lambda w: jnp.maximum(0, w),
    lambda w: x * 0 + w,
):
    check(lambda x, function=function: function(Wrapped(x)), x, value=x)


def meets_foreign(x):
    assert (x + Foreign(), np.add(x, Foreign())) == ("reflected", "ufunc")


meets_foreign(x)
jax.jit(meets_foreign)(x)

# A loop's body is traced again only if the dtype of its carry changes.
traced = []
step = lambda total, x: (traced.append(total.dtype) or total + x, total * jnp.float16(2))
total, doubled = lax.scan(step, 0.0, jnp.ones(3))
assert len(traced) == 1 and (total, total.weak_type, doubled.dtype) == (3, False, jnp.float16)
assert lax.while_loop(lambda total: total < 2, lambda total: step(total, jnp.ones(()))[0], 0) == 2
assert traced[1:] == [jnp.int32, jnp.float32]

# nan_to_num replaces its own replacements, and device_get passes tracers on.
odd, largest = np.array([np.nan, np.inf, -np.inf, 1], np.float32), np.finfo(np.float32).max
check(lambda x: jnp.nan_to_num(x, nan=-np.inf), odd, value=[-largest, largest, -largest, 1], dtype="float32")
check(lambda x: jnp.nan_to_num(x, posinf=-np.inf, neginf=np.inf), odd, value=[0, np.inf, np.inf, 1])
check(lambda: jnp.nan_to_num(np.inf), value=largest)
check(lambda x: jax.device_get({"x": x})["x"] + 1, jnp.ones(2), value=[2, 2])
assert type(jax.device_get([jnp.ones(2)])[0]) is np.ndarray

# A mask removes what is not finite.
for product in operator.mul, jnp.multiply, lambda x, mask: mask * x:
    check(product, jnp.asarray(odd), jnp.arange(4) == 3, value=[0, 0, 0, 1], dtype="float32")
check(lambda mask: np.inf * mask, jnp.array([False, True]), value=[0, np.inf], dtype="float32", weak=True)
check(jax.grad(lambda x: (x * (x > 0)).sum()), jnp.array([-1.0, 2.0]), value=[0, 1])

# Refs hold 32 bits too.
total, rows = jax.new_ref(0), jax.new_ref(np.zeros(2))
count = jax.jit(lambda total, rows: lax.fori_loop(0, 4, lambda i, _: total.addupdate(i), None))
count.lower(total, rows).compile()(total, rows)
count(total, rows)
rows[...] += 2
assert isinstance(jax.typeof(total), jax.ref.AbstractRef)
check(lambda: total[...], value=12, dtype="int32", weak=True)
check(lambda: jax.ref.get(rows, 1), value=2, dtype="float32")

print("passed")
