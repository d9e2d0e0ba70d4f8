"""Several CPU devices in one process. A plain JAX program, which passes on JAX too."""

import functools
import os

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax
from jax.sharding import Mesh, NamedSharding
from numpy.testing import assert_array_equal, assert_raises

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=3"
jax.config.update("jax_num_cpu_devices", 4)

X = np.arange(32, dtype=np.float32).reshape(4, 8)
MESH = Mesh(np.reshape(jax.devices(), (2, 2)), ("a", "b"))


def check_devices():
    assert list(map(str, jax.local_devices())) == ["cpu:0", "cpu:1", "cpu:2", "cpu:3"]
    assert jax.device_count("cpu") == MESH.size == 4 and jax.process_count() == 1
    assert_array_equal(jax.device_put(X, jax.devices()[2]) + 1, X + 1)


def check_pmap():
    @functools.partial(
        jax.pmap, axis_name="i", in_axes=(0, None, None), out_axes=(1, None), static_broadcasted_argnums=2
    )
    def step(x, w, power):
        slope = jax.grad(lambda w: (w * x**power).sum())(w)
        return x + lax.axis_index("i"), lax.psum(slope, "i")

    shifted, slope = step(X, 1.0, 2)
    assert_array_equal(shifted, X.T + np.arange(4))
    assert slope == (X**2).sum()
    assert_array_equal(jax.pmap(jax.grad(lambda x: lax.psum(x, "i")), "i")(X[:3, 0]), [3, 3, 3])
    assert_raises(ValueError, jax.pmap(jnp.sin), X.T)


def check_arrays_on_a_mesh():
    sharding = NamedSharding(MESH, P("b", "a"))
    places = sharding.devices_indices_map(X.shape)
    assert sharding.shard_shape(X.shape) == (2, 4) and places[jax.devices()[1]] == (slice(2, 4), slice(0, 4))
    parts = [jax.device_put(X[index], device) for device, index in places.items()]
    for x in (
        jax.device_put(X, sharding),
        jax.make_array_from_callback(X.shape, sharding, X.__getitem__),
        jax.make_array_from_single_device_arrays(X.shape, sharding, parts),
        jax.make_array_from_process_local_data(sharding, X),
    ):
        assert_array_equal(jax.jit(lambda x: x @ x.T, out_shardings=sharding)(x), X @ X.T)
    with jax.set_mesh(jax.make_mesh((4,), ("x",))):
        assert_array_equal(jnp.arange(8, out_sharding=P("x")), X[0])
    assert_array_equal(jnp.arange(8, device=jax.devices()[1]), X[0])


def check_shard_map():
    def mapped(function, given, made):
        return jax.shard_map(function, mesh=MESH, in_specs=given, out_specs=made)

    rank = lambda x: x + 2 * lax.axis_index("a") + lax.axis_index("b")
    assert_array_equal(mapped(rank, P(("b", "a")), P(("b", "a")))(X), X + np.c_[[0, 2, 1, 3]])
    assert_array_equal(mapped(jnp.transpose, P("b", "a"), P("a", "b"))(X), X.T)
    product = mapped(lambda x, y: lax.psum(x @ y, "b"), (P("a", "b"), P("b")), P("a"))
    assert_array_equal(product(X, X.T), X @ X.T)
    assert_array_equal(jax.grad(lambda y: product(X, y).sum())(X.T), X.T @ np.ones((4, 4)))

    def descend(w, x):
        return lax.fori_loop(0, 2, lambda _, w: w - jax.grad(lambda w: (w * x).sum())(w), w)

    assert mapped(descend, (P(), P("a", "b")), P())(1.0, X) == 1 - 2 * X.sum()


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
    print("passed")
