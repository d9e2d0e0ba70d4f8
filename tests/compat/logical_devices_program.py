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
        jax.make_array_from_single_device_arrays(X.shape, sharding, [x + 0 for x in reversed(parts)]),
        jax.make_array_from_process_local_data(sharding, X),
    ):
        assert_array_equal(x, X)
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


def check_arrays_know_their_shardings():
    x = jax.device_put(X, NamedSharding(MESH, P("b", "a")))
    assert jnp.sin(x).T.sharding == NamedSharding(MESH, P("a", "b")) and x.devices() == set(jax.devices())
    assert jax.jit(lambda x: 2 * x)(x).sharding == jnp.copy(x).sharding == x.sharding
    assert not x.is_fully_replicated and x.committed and x.is_fully_addressable
    for shard, device in zip(x.addressable_shards, jax.devices(), strict=True):
        assert shard.device == shard.data.device == device and shard.data.shape == (2, 4)
        assert_array_equal(shard.data, X[shard.index])
    assert jax.device_put(x, jax.devices()[0]).sharding == jnp.ones(1).sharding
    rows, columns = NamedSharding(MESH, P("a", None)), NamedSharding(MESH, P(None, "b"))
    compiled = jax.jit(jnp.negative, in_shardings=rows, out_shardings=columns).lower(X).compile()
    assert compiled.input_shardings == ((rows,), {}) and compiled(X).sharding == columns
    assert compiled.output_shardings == compiled.output_formats.sharding == columns
    assert jax.device_put(X, rows.with_memory_kind("pinned_host")).sharding.memory_kind == "pinned_host"


def check_explicit_shardings_are_part_of_a_type():
    def types(x):
        sums = jnp.dot(x, x.T, out_sharding=P("b"))
        made = jax.nn.initializers.ones(None, (2, 2), jnp.float32, P(None, "a"))
        results = x.sum(0), jnp.zeros_like(x)[None], jax.grad(jnp.sum)(x), sums, made
        return " ".join(str(jax.typeof(y)).removeprefix("float32") for y in results)

    with jax.set_mesh(jax.make_mesh((2, 2), ("a", "b"))):
        x, seen = jax.device_put(X, P("a", "b")), []
        jax.jit(lambda x: seen.append(types(x)))(x)
        assert seen == [types(x)] == ["[8@b] [1,4@a,8@b] [4@a,8@b] [4@b,4] [2,2@a]"]
        assert jax.typeof(jax.vmap(lambda row: jnp.ones(3))(x)).sharding.spec == P("a", None)
        summands = jax.reshard(x, P("a", None, unreduced={"b"})).addressable_shards
        assert_array_equal(sum(np.asarray(shard.data) for shard in summands[:2]), X[:2])


def check_in_specs_follow_the_arguments():
    @jax.jit
    @jax.shard_map(out_specs=P("a", "b"))
    def rows_seen(x):
        assert jax.typeof(lax.psum(x, "a")).manual_axis_type.varying == {"b"}
        return jnp.zeros_like(x[:1, :1]) + lax.axis_index("a") * 0 + len(x)

    with jax.set_mesh(jax.make_mesh((2, 2), ("a", "b"))):
        for spec, rows in 3 * [(P("a", "b"), 2)] + [(P(None, "b"), 4), (P("b", "a"), 2)]:
            assert_array_equal(rows_seen(jax.device_put(X, spec) + 1), np.full((2, 2), rows))


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
    print("passed")
